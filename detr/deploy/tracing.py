"""From a PyTorch model to a first ONNX graph, by torch.export."""

import ast
import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from onnxscript import ir
from torch import Tensor, nn
from torch.export import Dim

from detr.checkpoints import TrainedModel
from detr.deploy.names import ROOT, prefix_of
from detr.deploy.rewrites import Rewrites
from detr.errors import RunError, first_line
from detr.inference.onnx_metadata import IMAGES, SIZES, decoded_type
from detr.structures.batch import Batch

OPSET = 18  # the exporter's lowest
_MODULES = "pkg.torch.onnx.name_scopes"  # those that were running, the outermost first; and then the operator


def detect(model: TrainedModel, images: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, ...]:
    """What an export computes."""
    height, width = images.shape[2:]
    if sizes is None:
        sizes = torch.tensor([[height, width]])
    # As in training: a model that has always seen some padding misplaces its boxes without it.
    # A dynamic export's input comes padded.
    if isinstance(height, int) and model.preprocessing.size != (height, width):
        padded = model.preprocessing.rounded_up(height, width)
        if padded != (height, width):
            images = F.pad(images, (0, padded[1] - width, 0, padded[0] - height))
    # Tools try a graph on zeros, which would give NaN, and from that an index out of range.
    return model.module.decode(model.module(Batch(images, sizes.clamp(min=1))))


class _Traced(nn.Module):
    def __init__(self, model: TrainedModel, rewrites: Rewrites) -> None:
        super().__init__()
        self.model, self._trained, self._rewrites = model.module, model, rewrites

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, ...]:
        with self._rewrites:
            return tuple(detect(self._trained, images, sizes))


def trace(model: TrainedModel, inputs: Mapping[str, Tensor], dynamic: bool, portable: bool) -> ir.Model:
    """Each tensor is named after the module that made it."""
    axes = {IMAGES: {0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}, SIZES: {0: Dim.AUTO}}
    try:
        with torch.no_grad():
            program = torch.onnx.export(
                _Traced(model, Rewrites(portable)).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(decoded_type(model.module.masks)._fields),
                dynamic_shapes=axes if dynamic else None,
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except Exception as error:  # a backbone may use any operator, and the exporter raises many kinds
        raise RunError(
            f"The model cannot be written in this form ({first_line(error.__cause__ or error)}). "
            "Try without --portable and --dynamic, or with another backbone."
        ) from error
    assert program is not None
    _name_after_modules(program.model.graph)
    return program.model


def _name_after_modules(graph: ir.Graph) -> None:
    """The tensors, since an optimizer replaces nodes and keeps the names of their results."""
    used: Counter[str] = Counter()
    for node in graph:
        modules = ast.literal_eval(node.metadata_props.get(_MODULES, "[]"))[:-1]
        path = next((each for each in reversed(modules) if each.partition(".")[0] == ROOT), ROOT)
        stem = prefix_of(path.removeprefix(ROOT).removeprefix(".")) + node.op_type
        for value in node.outputs:
            if not value.is_graph_output():
                value.name = f"{stem}_{used[stem]}" if used[stem] else stem
                used[stem] += 1
        if node.op_type == "BatchNormalization" and (source := node.predecessors()[0]).op_type == "Conv":
            before, after = source.outputs[0], node.outputs[0]  # the two become one convolution
            before.name, after.name = after.name, before.name


@contextmanager
def quietly() -> Iterator[None]:
    """The check against PyTorch finds whatever matters of what the exporter and the optimizer warn of."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
