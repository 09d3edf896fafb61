"""Try the Windows paths on Linux: Windows Python and Windows wheels, under Wine.

    .venv/bin/python tools/wine.py FOLDER

It needs wine (8 or later), micromamba and binutils on PATH, and 2.5 GB in FOLDER, which it reuses.
It installs the Windows wheels of the versions in this environment.
"""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from safetensors.numpy import load_file

from detr.data.synthetic import write_shapes

ROOT = Path(__file__).resolve().parents[1]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
WINDOWS = {
    "sys_platform": "win32",
    "platform_system": "Windows",
    "os_name": "nt",
    "platform_machine": "AMD64",
}
TINY = """
data.image_size=64 data.preset=detr data.workers=0 model.backbone.name=test_resnet
model.backbone.pretrained=false model.width=64 model.feedforward=64 model.encoder_layers=1
model.decoder_layers=2 model.queries=12 model.hybrid_queries=18 model.denoising.queries=6
train.epochs=2 train.batch_size=2 train.ema=0.99
"""


def requirements(name: str, found: dict[str, str]) -> dict[str, str]:
    """What `name` needs on Windows, at the versions here. pip would read the markers as Linux."""
    for requirement in map(Requirement, metadata.requires(name) or []):
        wanted = not requirement.marker or requirement.marker.evaluate({**WINDOWS, "extra": ""})
        if wanted and requirement.name not in found:
            try:
                found[requirement.name] = (
                    f"{requirement.name}=={metadata.version(requirement.name).partition('+')[0]}"
                )
                requirements(requirement.name, found)
            except metadata.PackageNotFoundError:  # for Windows alone, such as colorama
                found[requirement.name] = requirement.name
    return found


def set_up(folder: Path, environment: dict[str, str]) -> None:
    def run(*command: object) -> None:
        subprocess.run([str(word) for word in command], check=True, env=environment, stdin=subprocess.DEVNULL)

    python = folder / "python"
    if not (python / "python.exe").exists():
        create = f"micromamba create -qy --platform win-64 -c conda-forge python={PYTHON} -p"
        run(*create.split(), python)
        shutil.rmtree(python / "lib", ignore_errors=True)  # laid out for Linux, and hides Lib
    pip = "-m pip install -q --no-compile --no-deps --upgrade --only-binary :all: --platform win_amd64"
    run(
        sys.executable,
        *pip.split(),
        "--target",
        python / "Lib" / "site-packages",
        *requirements("relation-detr", {}).values(),
    )
    run("wine", "wineboot", "-i")
    run("wine", "winecfg", "-v", "win10")
    # Wine 8 lacks this DLL, from which Rust extensions take their random numbers.
    exports = folder / "random.def"
    exports.write_text(
        "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n", encoding="ascii"
    )
    run("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", python / "bcryptprimitives.dll", exports)
    (folder / "ready").touch()


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    environment = {
        **os.environ,
        "LC_ALL": "C.UTF-8",
        "MAMBA_ROOT_PREFIX": str(folder / "mamba"),
        "WINEPREFIX": str(folder / "prefix"),
        "WINEARCH": "win64",
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
    }
    if not (folder / "ready").exists():
        set_up(folder, environment)
    # Microsoft's own runtimes. Wine's ucrtbase lacks functions that numpy needs, and with Wine's msvcp140
    # gloo's threads never wake each other, so every exchange between processes times out.
    environment["WINEDLLOVERRIDES"] += (
        ";ucrtbase,msvcp140,msvcp140_atomic_wait,vcruntime140,vcruntime140_1=n,b"
    )
    environment |= {"KMP_AFFINITY": "disabled", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": f"Z:{ROOT}"}
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"Z:{folder / 'bytecode'}"}
    work, data = folder / "work", "données 数据"
    shutil.rmtree(work, ignore_errors=True)
    write_shapes(work / data, train=8, val=5, size=(64, 64))

    def detr(*words: str) -> str:
        command = ["wine", str(folder / "python" / "python.exe"), "-m", "detr", *words]
        done = subprocess.run(command, cwd=work, env=environment, input=b"", capture_output=True, timeout=900)
        output = (done.stdout + done.stderr).decode("utf-8", "replace")
        if done.returncode:
            sys.exit(f"{output}\nFailed with status {done.returncode}: detr {' '.join(words)}")
        return output

    def train(run: str, *words: str) -> str:
        return detr(
            "train",
            "relation_detr",
            *TINY.split(),
            f"data.root={data}",
            f"train.output_dir=résultats\\{run}",
            *words,
        )

    def report(what: str, holds: bool) -> None:
        print(f"{'ok' if holds else 'FAILED'}: {what}", flush=True)
        if not holds:
            sys.exit(1)

    output = train("工人", "data.workers=2")
    report(
        "2 workers, with a non-ASCII path and piped output",
        "résultats\\工人" in output and "workers 2" in output,
    )
    train("resumed", "train.max_steps=3")
    output = train("resumed", "train.resume=true")
    whole, resumed = (load_file(work / "résultats" / run / "last.safetensors") for run in ("工人", "resumed"))
    same = all((whole[name] == resumed[name]).all() for name in whole)
    report("a resumed run with no workers ends bit for bit as that one", "Resuming" in output and same)
    output = train("two", "--processes", "2")
    report(
        "2 processes", "processes 2" in output and (work / "résultats" / "two" / "best.safetensors").is_file()
    )
    detr("predict", "résultats\\two", f"{data}\\val", "--output", "图片")
    report("prediction into a non-ASCII folder", len(list((work / "图片").glob("*.jpg"))) == 5)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    if missing := [tool for tool in ("wine", "micromamba", "ld") if not shutil.which(tool)]:
        sys.exit(f"Install {', '.join(missing)} first.")
    main(Path(sys.argv[1]).resolve())
