"""Try on a GPU all that a CPU cannot test, and write one report. It takes under eight minutes, and needs no network.

Without a GPU it runs what it can, on a small model. The tests need pytest, which `bootstrap.py check` installs.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

ROOT = Path(__file__).resolve().parents[1]
DETR = ["-m", "detr"]
SECONDS = 460  # leaves a little of the eight minutes for starting and ending
SMALL = """
data.image_size=64 model.backbone.name=test_resnet model.width=64 model.feedforward=64 model.encoder_layers=1
model.decoder_layers=2 model.queries=12 model.hybrid_queries=18 model.denoising.queries=6 data.workers=0
"""


@dataclass(frozen=True)
class Step:
    name: str
    arguments: list[str]  # of Python
    seconds: float  # which the steps before it must leave; it also gets what they did not use
    skipped_because: str = ""


def steps(folder: Path, has_gpu: bool) -> list[Step]:
    run, needs_gpu = str(folder / "run"), "" if has_gpu else "there is no GPU"
    model = [str(ROOT / "configs" / "relation_detr.py"), "model.backbone.pretrained=false"]
    model += [] if has_gpu else SMALL.split()
    launch = ["-m", "accelerate.commands.launch", str(ROOT / "tools" / "train.py"), *model]
    training = [f"data.root={folder / 'shapes'}", f"train.output_dir={run}", "train.max_steps=10"]
    size = ["--size", "64", "96", "--runs", "1"] if not has_gpu else ["--runs", "5"]

    def bench(name: str, precision: str, skipped_because: str = "") -> Step:
        keys = ["train.batch_size=2", f"train.precision={precision}"]
        arguments = [*DETR, "bench", *model, *keys, *size, "--reference"]
        return Step(f"bench in {name}, fused and plain", arguments, 45, skipped_because)

    export = ["export", run, "-o", str(folder / "model.onnx"), "--size", "256", "320"]
    return [
        Step("doctor", [*DETR, "doctor"], 15),
        Step("training", [*launch, *training], 50),
        Step("resume", [*DETR, "resume", run, "train.max_steps=15"], 35),
        Step("evaluation", [*DETR, "eval", run], 20),
        bench("fp32", "fp32"),
        bench("TF32", "auto", needs_gpu),
        bench("bf16", "bf16"),
        Step("export", [*DETR, *export], 45),
        Step(
            "GPU tests",
            ["-m", "pytest", "-m", "gpu", "-v", "--tb=short", str(ROOT / "tests")],
            130,
            needs_gpu,
        ),
    ]


def attempt(step: Step, folder: Path, seconds: float) -> tuple[str, str]:
    """Its outcome and its output."""
    if step.skipped_because:
        return f"skipped: {step.skipped_because}", ""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONPATH": paths,
    }
    log = folder / "output.txt"
    with log.open("wb") as output:
        process = psutil.Popen(
            [sys.executable, *step.arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        try:
            status = process.wait(seconds)
            outcome = f"FAILED with status {status}" if status else "ok"
        except psutil.TimeoutExpired:
            outcome = "FAILED: out of time"
            for each in [*process.children(recursive=True), process]:  # or they would keep the GPU's memory
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
    return outcome, log.read_text(encoding="utf-8", errors="replace")


def check(planned: list[Step], folder: Path, report: Path, seconds: float) -> bool:
    """Whether no step failed. The report is renewed after each, so that an interruption loses little."""
    deadline, summary, details = time.monotonic() + seconds, [], []
    for number, step in enumerate(planned, 1):
        reserved = sum(later.seconds for later in planned[number:] if not later.skipped_because)
        start = time.monotonic()
        outcome, output = attempt(step, folder, max(step.seconds, deadline - reserved - start))
        summary.append(f"{step.name:<32}{time.monotonic() - start:5.0f} s  {outcome}")
        print(summary[-1], flush=True)
        if not step.skipped_because:
            details.append(
                f"\n===== {step.name}\npython {subprocess.list2cmdline(step.arguments)}\n\n{output}"
            )
        report.write_text("\n".join([*summary, *details]), encoding="utf-8")
    return not any("FAILED" in line for line in summary)


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, nargs="?", default=Path("gpu-report.txt"), help="a new file")
    report = parser.parse_args().report
    if report.exists() or not report.parent.is_dir():
        parser.error(f"{report} exists, or its folder does not. Name a new file in a folder that exists.")

    sys.path.insert(0, str(ROOT))
    import torch

    from detr.data.synthetic import write_shapes

    with TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        write_shapes(folder / "shapes", train=64, val=8, size=(240, 320))
        planned = steps(folder, has_gpu=torch.cuda.is_available())
        passed = check(planned, folder, report, SECONDS - (time.monotonic() - started))
    print(f"The report is {report}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
