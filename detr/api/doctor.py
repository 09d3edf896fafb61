"""What this machine will train on, and what to install for more."""

import importlib.util
import os
import platform
import shutil
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import onnxruntime
import torch

from detr import __version__
from detr.errors import InputError
from detr.io.events import command, log
from detr.io.files import write_json
from detr.io.outputs import FINDINGS, check_outputs
from detr.ops import deformable_attention, relation_bias  # noqa: F401 (they register the kernels to be checked)
from detr.ops.gpu import check
from detr.runtime import nvidia
from detr.runtime.devices import (
    UPDATE_DRIVER,
    choose_device,
    has_apple_gpu,
    launcher_asks_for_cpu,
    why_unused,
)
from detr.runtime.memory import host_memory
from detr.runtime.precision import fast_precision
from detr.runtime.processes import cores

_TOPIC_WIDTH = 15
_SHARED_MEMORY = Path("/dev/shm")
_LEAST_SHARED_GB = 1  # eight workers, each two batches of the paper's recipe ahead, with room to spare
_ONNX_RUNTIME_FOR_CUDA = {"12": "onnxruntime-gpu<1.27", "13": "onnxruntime-gpu>=1.27"}


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    remedy: str | None = None


def doctor(*, json: str | Path | None = None) -> list[Finding]:
    """What this machine will train on, and what to install for more."""
    check_outputs([(json, FINDINGS)])
    findings = list(examine())
    for finding in findings:
        log.info("%s%s", finding.topic.ljust(_TOPIC_WIDTH), finding.found)
        if finding.remedy:
            log.info("%s", textwrap.indent(finding.remedy, " " * _TOPIC_WIDTH))
    if json:
        write_json(Path(json), {"findings": [asdict(finding) for finding in findings]})
    return findings


def examine() -> Iterator[Finding]:
    survey = nvidia.survey()
    yield Finding(
        "System", f"relation-detr {__version__}, Python {platform.python_version()}, {platform.platform()}"
    )
    yield Finding("CPU", f"{cores()} cores, {host_memory() / 1e9:.0f} GB of memory")
    yield from _cards(survey)
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    yield Finding("torch", f"{torch.__version__}, {build}")
    training, gpu = _training_device(survey)
    yield training
    yield _triton(is_needed=bool(survey.cards or gpu), gpu=gpu)
    yield _shared_memory()
    yield _onnx_runtime(survey)


def _cards(survey: nvidia.Survey) -> Iterator[Finding]:
    for number, card in enumerate(survey.cards):
        yield Finding(f"Card {number}", f"{card.name}, {card.memory}, compute capability {card.capability}")
    if survey.complaint:
        yield Finding("NVIDIA driver", f"nvidia-smi fails: {survey.complaint}", UPDATE_DRIVER)
    else:
        yield Finding("NVIDIA driver", survey.cards[0].driver if survey.cards else "none")


def _training_device(survey: nvidia.Survey) -> tuple[Finding, torch.device | None]:
    """And the first GPU, if training would use it."""
    if has_apple_gpu():
        return Finding("Training", "on Apple's GPU, if a step of the model there agrees with the CPU's"), None
    if launcher_asks_for_cpu() or not torch.cuda.is_available():
        return Finding("Training", "on the CPU", why_unused(survey) if survey.cards else None), None
    try:
        gpus = [choose_device(f"cuda:{number}") for number in range(torch.cuda.device_count())]
    except InputError as error:
        return Finding("Training", "would fail", str(error)), None
    names = ", ".join(map(torch.cuda.get_device_name, gpus))
    advice = f"; train.precision={half} is the faster one" if (half := fast_precision(gpus[0])) else ""
    return Finding("Training", f"on {names}{advice}"), gpus[0]


def _triton(is_needed: bool, gpu: torch.device | None) -> Finding:
    """Without it a GPU runs the operators' definitions, which are slower and need more memory."""
    if not is_needed:
        return Finding("Triton", "not needed without an NVIDIA card")
    on_windows = sys.platform == "win32"
    if importlib.util.find_spec("triton") is None:
        install = command(
            sys.executable, "-m", "pip", "install", "triton-windows" if on_windows else "triton"
        )
        return Finding("Triton", "not installed", f"For faster kernels that need less memory:\n  {install}")
    # Triton builds its launchers as Python extensions. The one for Windows brings its own compiler.
    if not on_windows and not any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"])):
        return Finding(
            "Triton", "has no C compiler", "Install gcc: on Debian or Ubuntu, the package build-essential."
        )
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        package = f"python{sysconfig.get_python_version()}-dev"
        return Finding(
            "Triton", "has no Python.h", f"Install Python's headers: on Debian or Ubuntu, {package}."
        )
    if gpu is None:
        return Finding("Triton", "installed, with all that it needs")
    if all(check.passes(name, gpu, torch.float32) for name in ("deformable_attention", "relation_bias")):
        return Finding("Triton", "its kernels agree with their definitions")
    return Finding("Triton", "its kernels fail", "The warning above says why. Training works without them.")


def _shared_memory() -> Finding:
    if not _SHARED_MEMORY.is_dir():
        return Finding("Shared memory", "no limit of its own")
    free = shutil.disk_usage(_SHARED_MEMORY).free / 1e9
    remedy = (
        "Workers pass their batches through it, and GPUs their gradients. Start a container with "
        "--shm-size=8g or --ipc=host, or set data.workers=0."
    )
    return Finding(
        "Shared memory",
        f"{free:.2f} GB free in {_SHARED_MEMORY}",
        remedy if free < _LEAST_SHARED_GB else None,
    )


def _onnx_runtime(survey: nvidia.Survey) -> Finding:
    providers, remedy = onnxruntime.get_available_providers(), None
    # It uses the CUDA libraries that came with torch.
    wanted, own = (torch.version.cuda or "").partition(".")[0], onnxruntime.cuda_version
    if survey.cards and (
        "CUDAExecutionProvider" not in providers or (own and wanted != own.partition(".")[0])
    ):
        pip, package = (sys.executable, "-m", "pip"), _ONNX_RUNTIME_FOR_CUDA.get(wanted, "onnxruntime-gpu")
        steps = [
            command(*pip, "uninstall", "onnxruntime", "onnxruntime-gpu"),
            command(*pip, "install", package),
        ]
        remedy = "Only to run exported files on the GPU:\n  " + "\n  ".join(steps)
    build = f"{onnxruntime.__version__} for CUDA {own}" if own else onnxruntime.__version__
    return Finding("ONNX Runtime", f"{build}, with {', '.join(providers)}", remedy)
