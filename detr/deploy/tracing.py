"""From a PyTorch model to a first ONNX graph."""

import io
import warnings
from collections.abc import Mapping

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.checkpoints import TrainedModel
from detr.deploy.rewrites import Rewrites
from detr.errors import RunError, first_line
from detr.inference.onnx_metadata import IMAGES, OUTPUTS, SIZES
from detr.structures.batch import Batch
from detr.structures.detections import Decoded

OPSET, PORTABLE_OPSET = 17, 13


def detect(model: TrainedModel, images: Tensor, sizes: Tensor | None = None) -> Decoded[Tensor]:
    """What an export computes."""
    height, width = map(int, images.shape[2:])
    if sizes is None:
        sizes = torch.tensor([[height, width]])
    # As in training: a model that has always seen some padding misplaces its boxes without it.
    # A dynamic export's input comes padded.
    trained_at_this_size = model.preprocessing.size == (height, width)
    if not trained_at_this_size and (padded := model.preprocessing.rounded_up(height, width)) != (
        height,
        width,
    ):
        images = F.pad(images, (0, padded[1] - width, 0, padded[0] - height))
    # Tools try a graph on zeros, which would give NaN, and from that an index out of range.
    return model.module.decode(model.module(Batch(images, sizes.clamp(min=1))))


class _Traced(nn.Module):
    def __init__(self, model: TrainedModel, rewrites: Rewrites) -> None:
        super().__init__()
        self.model, self._trained, self._rewrites = model.module, model, rewrites

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with self._rewrites:
            return tuple(detect(self._trained, *inputs))


def trace(
    model: TrainedModel, inputs: Mapping[str, Tensor], dynamic: bool, portable: bool
) -> onnx.ModelProto:
    """Nodes are named after their modules, as /model/decoder/layers.0/feedforward/layers.1/MatMul."""
    axes = {name: {0: "batch"} for name in (SIZES, *OUTPUTS)} | {
        IMAGES: {0: "batch", 2: "height", 3: "width"}
    }
    file = io.BytesIO()
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # the check finds what they warn of
            torch.onnx.export(
                _Traced(model, Rewrites(dynamic, portable)).eval(),
                tuple(inputs.values()),
                file,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(OUTPUTS),
                dynamic_axes=axes if dynamic else None,
                opset_version=PORTABLE_OPSET if portable else OPSET,
                dynamo=False,  # the exporter on torch.export starts at opset 18, and is many times slower
            )
    except Exception as error:  # a backbone may use any operator, and the exporter raises many kinds
        raise RunError(
            f"The model cannot be written in this form ({first_line(error)}). "
            "Try without --portable and --dynamic, or with another backbone."
        ) from error
    return onnx.load_from_string(file.getvalue())
