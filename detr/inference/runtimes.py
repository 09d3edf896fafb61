"""What runs an exported file on each `--device`: ONNX Runtime with one of its providers, or OpenVINO."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from detr.errors import InputError, first_line
from detr.io.events import log

_CPU = "CPUExecutionProvider"
_GPUS = {"cuda": ("CUDA", "CUDAExecutionProvider"), "tensorrt": ("TensorRT", "TensorrtExecutionProvider")}


def has_cuda() -> bool:
    """Whether this is the build for CUDA, which may yet lack a card or its libraries."""
    return _GPUS["cuda"][1] in onnxruntime.get_available_providers()


def _threads() -> int:
    """As many as torch uses, or would. 0 leaves it to the runtime."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) if stated.isdecimal() else 0


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors reach us as exceptions too
    options.intra_op_num_threads = _threads()
    # Between runs the cores are needed for decoding pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


class OpenVinoSession:
    """With the two methods of ONNX Runtime's session that a backend calls."""

    def __init__(self, model: Path | bytes, target: str, name: object) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type] # or the import reports home
        try:
            import openvino
        except ImportError:
            raise InputError('The device openvino takes: pip install "relation-detr[openvino]"') from None
        core = openvino.Core()
        if target.partition(".")[0] not in {each.partition(".")[0] for each in core.available_devices}:
            raise InputError(
                f"OpenVINO finds no {target}. Name one of: openvino:{', openvino:'.join(core.available_devices)}."
            )
        # It would choose bfloat16 where the CPU has it, which is too coarse for boxes.
        settings: dict[str, Any] = {"EXECUTION_MODE_HINT": "ACCURACY"}
        if target == "CPU":
            settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": _threads()}
        try:
            self._compiled = core.compile_model(core.read_model(model), target, settings)
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[-1]  # after the places in its own source
            raise InputError(f"OpenVINO cannot run {name} ({reason}). Try the device cpu.") from error

    def run(self, names: Sequence[str], inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        outputs = self._compiled(inputs)
        return [outputs[name] for name in names]

    def get_providers(self) -> list[str]:
        return ["OpenVINO"]


def open_runtime(model: Path | bytes, device: object, precision: str, name: object) -> Any:
    """A session for a file or its bytes. `precision` is that of its metadata, and `name` is for messages."""
    kind, _, index = str(device or ("cuda" if has_cuda() else "cpu")).partition(":")
    if kind == "openvino":
        return OpenVinoSession(model, index.upper() or "CPU", name)
    if kind != "cpu" and not (kind in _GPUS and (index or "0").isdecimal()):
        raise InputError(
            f"An export cannot run on the device {device}. Name cpu, cuda, tensorrt or openvino."
        )

    options = session_options()
    if precision == "int8-symmetric":  # its 8-bit weights would saturate on a CPU without VNNI
        options.add_session_config_entry("session.x64quantprecision", "1")

    def on_cpu() -> onnxruntime.InferenceSession:
        try:
            return onnxruntime.InferenceSession(model, options, [_CPU], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(
                f"{name} is cut short, or is no model that ONNX Runtime reads ({first_line(error)}). "
                "Copy or export it again."
            ) from error

    if kind == "cpu":
        return on_cpu()
    (title, provider), providers = _GPUS[kind], _gpu_providers(kind, int(index or 0), precision)
    if "torch" not in sys.modules:  # which would have loaded CUDA's libraries from its wheels
        onnxruntime.preload_dlls()
    try:
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    except Exception:  # if the CPU can open it, the fault is the provider's
        session = on_cpu()
    if provider not in session.get_providers():  # it also drops a provider whose libraries do not load
        failure = (
            f"ONNX Runtime could not start {title}. It needs the card, and an onnxruntime-gpu that was built for "
            "torch's version of CUDA; `detr doctor` shows both."
        )
        if device:
            raise InputError(f"{failure} The device cpu needs neither.")
        log.warning("%s The CPU is used.", failure)
    return session


def _gpu_providers(kind: str, card: int, precision: str) -> list:
    providers = [(_GPUS["cuda"][1], {"device_id": card}), _CPU]
    if kind == "tensorrt" and precision == "int8":
        raise InputError(
            "TensorRT only takes symmetric int8. Quantize the float model again with --symmetric."
        )
    if _GPUS[kind][1] not in onnxruntime.get_available_providers():
        raise InputError(
            f"This ONNX Runtime has no {_GPUS[kind][0]}. Name cpu; or run `pip uninstall onnxruntime` after "
            f'`pip install "relation-detr[{kind}]"`, and then `pip install --force-reinstall onnxruntime-gpu`.'
        )
    if kind == "cuda":
        return providers
    with suppress(ImportError):  # it loads the libraries, unless they are installed on the system's path
        import tensorrt  # noqa: F401
    # trt_fp16_enable stays off: it would let TensorRT compute boxes in float16 too.
    return [
        (_GPUS[kind][1], {"device_id": card, "trt_int8_enable": precision == "int8-symmetric"}),
        *providers,
    ]
