"""From a PyTorch model to a first ONNX graph, by torch.export."""

import ast
import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from onnxscript import ir
from torch import Tensor, nn
from torch.export import Dim
from torch.overrides import TorchFunctionMode

from detr.deploy.graph import Feed
from detr.deploy.names import ROOT, prefix_of
from detr.deploy.rewrites import Rewrites
from detr.errors import RunError, first_line
from detr.inference.onnx_metadata import IMAGES, SIZES, output_names
from detr.structures.batch import Batch
from detr.structures.detections import Decoded
from detr.structures.preprocessing import Preprocessing
from detr.weights.trained import TrainedModel

OPSET = 18  # the exporter's lowest
_THINNEST = 32  # a thinner picture is padded to this, in every model that selects tokens
_MODULES = "pkg.torch.onnx.name_scopes"  # those that were running, the outermost first; and then the operator


def detect(model: TrainedModel, images: Tensor, sizes: Tensor | None = None) -> Decoded[Tensor]:
    """What an export computes."""
    height, width = images.shape[2:]
    if sizes is None:
        sizes = torch.tensor([[height, width]])
    # As in training: a model that has always seen some padding misplaces its boxes without it.
    multiple = model.preprocessing.pad_multiple
    is_own_size = isinstance(height, int) and model.preprocessing.size == (height, width)
    if multiple > 1 and not is_own_size:
        # As products, so that the tracer can halve a free side exactly.
        below, beside = ((side + multiple - 1) // multiple * multiple - side for side in (height, width))
        if not isinstance(height, int) or below or beside:
            images = F.pad(images, (0, beside, 0, below))
    # Tools try a graph on zeros, which would give NaN, and from that an index out of range.
    return model.module.decode(model.module(Batch(images, sizes.clamp(min=1))))


class Traced(nn.Module):
    def __init__(self, model: TrainedModel, rewrites: Rewrites) -> None:
        super().__init__()
        self.model, self._trained, self._rewrites = model.module, model, rewrites

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, ...]:
        with self._rewrites:
            return tuple(detect(self._trained, images, sizes))


class _Selections(TorchFunctionMode):
    """Notes how many of the best a model asks for, and where there are fewer."""

    def __init__(self) -> None:
        super().__init__()
        self.asked, self.missed = set[int](), set[int]()

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        if func is torch.sym_min:
            (self.asked if args[0] <= args[1] else self.missed).add(args[0])
        return func(*args, **(kwargs or {}))


def _always_reached(model: TrainedModel) -> set[int]:
    """Of those numbers, the ones that even the smallest resized pictures have enough tokens for.

    Tracing costs most where shapes are free, and with a constant number of queries the decoder's are not.
    """
    steps = model.preprocessing
    square, (_, length) = steps.resized(1, 1), steps.resized(1, 4)  # a thinner picture is no shorter
    with _Selections() as selections:
        for size in (square, (_THINNEST, length)):
            detect(model, torch.zeros(1, 3, *size))
    return selections.asked - selections.missed


def trace(model: TrainedModel, inputs: Feed, steps: Preprocessing, batches: bool, portable: bool) -> ir.Model:
    """The sides are free unless `steps` fixes them. Each tensor is named after the module that made it."""
    batch = {0: Dim.AUTO} if batches else {}
    axes = None if steps.size else {IMAGES: batch | {2: Dim.AUTO, 3: Dim.AUTO}, SIZES: batch or None}
    try:
        with torch.no_grad():
            reached = () if steps.size or batches else _always_reached(model)
            program = torch.onnx.export(
                Traced(model, Rewrites(portable, reached)).eval(),
                tuple(map(torch.from_numpy, inputs.values())),
                input_names=list(inputs),
                output_names=output_names(model.module.tasks),
                dynamic_shapes=axes,
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except Exception as error:  # a backbone may use any operator, and the exporter raises many kinds
        reason = first_line(error.__cause__ or error)
        raise RunError(f"The model cannot be written in this form ({reason})") from error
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
