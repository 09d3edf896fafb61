"""Comparing an exported graph with PyTorch.

Rounding may swap two near-tied proposals, and since each rank has its own learned query, that changes the
detections by far more than rounding. So PyTorch is made to follow the graph's choice at every top-k, which
must be as good as its own. The outputs can then be compared row by row, and tightly.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor
from torch.overrides import TorchFunctionMode

from detr.deploy.graph import Feed, open_session, with_outputs
from detr.deploy.tracing import detect
from detr.errors import RunError, first_line
from detr.inference.onnx_metadata import IMAGES, output_names
from detr.inference.selection import least_scores
from detr.structures.detections import Decoded
from detr.weights.trained import TrainedModel

TOLERANCE, HALF_TOLERANCE = 2e-3, 5e-2  # in scores, and in fractions of the picture's sides
_OTHER_LABELS = 0.05  # the share that may differ: under a softmax, two classes can be tied too


class _Following(TorchFunctionMode):
    def __init__(self, choices: Sequence[np.ndarray]) -> None:
        super().__init__()
        self._choices = (indices for indices in choices if indices.ndim == 2)
        self.shortfall = 0.0  # of the chosen values against the best, relative to their size

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in (Tensor.topk, torch.topk) or result.indices.ndim != 2:  # only rankings of queries
            return result
        indices = torch.from_numpy(next(self._choices))
        if indices.shape != result.indices.shape:
            raise ValueError(f"it selects {tuple(indices.shape)} and PyTorch {tuple(result.indices.shape)}")
        values = args[0].gather(-1, indices)
        gap = (result.values - values).abs() / (1 + result.values.abs())
        self.shortfall = max(self.shortfall, _largest(gap.numpy(), _leading(gap.shape)))
        return torch.return_types.topk((values, indices))


def verify(graph: ModelProto, model: TrainedModel, examples: Iterable[Feed], tolerance: float) -> float:
    """The largest difference on `examples`; or a RunError, if that is beyond `tolerance`."""
    choices = [node.output[1] for node in graph.graph.node if node.op_type == "TopK"]
    names = output_names(model.module.tasks)
    session = open_session(with_outputs(graph, [*names, *choices]))
    largest = 0.0
    for inputs in examples:
        where = f"on an input of {'x'.join(map(str, inputs[IMAGES].shape))}"
        try:
            values = session.run(None, inputs)
            found, chosen = Decoded.of(names, values[: len(names)]), values[len(names) :]
            with torch.no_grad(), _Following(chosen) as following:
                outputs = detect(model, *map(torch.from_numpy, inputs.values()))
            expected = Decoded.of(names, [x.numpy() for x in outputs])
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise RunError(f"The export fails {where} ({first_line(error)})") from error
        if not all(np.isfinite(x).all() for x in (*found, *expected)):
            raise RunError(f"The outputs are not finite {where}: the training may have diverged")
        gaps = np.maximum(
            np.abs(found.scores - expected.scores), np.abs(found.boxes - expected.boxes).max(-1)
        )
        for task in model.module.tasks:
            gaps = np.maximum(gaps, task.gaps(found.further, expected.further))
        shown = np.maximum(found.scores, expected.scores) >= least_scores(model.settings)[expected.labels]
        difference = max(_largest(gaps, shown | _leading(gaps.shape)), following.shortfall)
        if difference > tolerance:
            raise RunError(
                f"The export differs from PyTorch by {difference:.2g} {where}; {tolerance} is allowed"
            )
        other = found.labels != expected.labels
        cannot_be_tied = expected.scores > 0.5 + tolerance
        if other.sum() > 1 + _OTHER_LABELS * other.size or other[cannot_be_tied].any():
            raise RunError(
                f"The export gives {other.sum()} of {other.size} labels otherwise than PyTorch {where}"
            )
        largest = max(largest, difference)
    return largest


def _leading(shape: Sequence[int]) -> np.ndarray:
    """The best tenth of the ranks along the last axis, and at least five."""
    return np.broadcast_to(np.arange(shape[-1]) < max(5, shape[-1] // 10), shape)


def _largest(gaps: np.ndarray, matter: np.ndarray) -> float:
    """A query that hesitates between two objects magnifies any rounding. So one in fifty may stray, of those
    that do not `matter`."""
    return float(max(np.quantile(gaps, 0.98, method="higher"), gaps[matter].max(initial=0)))
