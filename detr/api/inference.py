"""`detr.load`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

from detr.config import TrainConfig
from detr.config.annotations import choices
from detr.errors import InputError

if TYPE_CHECKING:
    import torch

    from detr.inference.predictor import Predictor

_PRECISIONS = choices(get_type_hints(TrainConfig)["precision"])


def load(
    model: str | Path,
    *,
    device: "str | torch.device | None" = None,
    backbone: str | None = None,
    precision: str = "auto",
) -> "Predictor":
    """A predictor for a weights file, a run folder, an exported .onnx, a URL or a published model's name.

    device: by default a GPU if there is one. An export also takes tensorrt and openvino.
    backbone: the import path of your own backbone, if the model was trained with one.
    precision: bf16 or fp16 for speed. The default is float32 with TF32 on a GPU, and fp32 turns TF32 off.
    """
    from detr.inference.predictor import Predictor
    from detr.weights.locating import locate

    if precision not in _PRECISIONS:
        raise InputError(f"The precision cannot be {precision!r}. Choose from {', '.join(_PRECISIONS)}.")
    path = locate(model)
    if path.suffix.lower() == ".onnx":
        from detr.inference.onnx_backend import OnnxBackend

        if precision != "auto":
            raise InputError(
                f"The precision of {path.name} was fixed when it was exported. Leave out --precision."
            )
        return Predictor(OnnxBackend(path, device), file=path)
    if str(device).startswith(("tensorrt", "openvino")):
        raise InputError(
            f"The device {device} runs exported files. Write one with `detr export`, and name it."
        )
    from detr.runtime.devices import choose_device
    from detr.weights.sources import load_model

    device = choose_device(device)
    return Predictor(load_model(path, backbone=backbone), device, file=path, precision=precision)


def loaded(model: "str | Path | Predictor", **options: Any) -> "Predictor":
    if isinstance(model, str | Path):
        return load(model, **options)
    if options:
        raise InputError(f"The model is loaded already. Give {' and '.join(options)} to detr.load.")
    return model
