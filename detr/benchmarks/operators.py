"""Each custom operator alone, forward and backward, at the sizes that a case gives it."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from detr.benchmarks.meters import seconds
from detr.benchmarks.workload import CLASSES, Case
from detr.models import build_model
from detr.models.deformable import DeformableDetector
from detr.ops.deformable_attention import deformable_attention
from detr.ops.dispatch import KERNELS
from detr.ops.relation_bias import FEATURES, relation_bias


def time_operators(case: Case, runs: int) -> dict[str, dict[str, float]]:
    """Seconds for each operator that the model has, under each value of `model.kernels`."""
    return {
        name: {kernels: _time(operator, inputs, kernels, runs) for kernels in KERNELS}
        for name, operator, inputs in _calls(case)
    }


def _time(operator: Callable, inputs: list, kernels: str, runs: int) -> float:
    leaves = [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]

    def both_ways() -> None:
        out = operator(*inputs, kernels)
        torch.autograd.grad(out, leaves, out.detach())

    return seconds(both_ways, leaves[0].device, runs)


def _calls(case: Case) -> Iterator[tuple[str, Callable, list]]:
    model, batch, device = case.config.model, int(case.config.train.batch_size), case.device
    detector = build_model(model, CLASSES)
    if not isinstance(detector, DeformableDetector):
        return
    height, width = (side + -side % detector.pad_multiple for side in case.size)
    strides = detector.strides
    shapes = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in strides]
    queries = model.queries + (0 if model.denoising.kind == "none" else 2 * model.denoising.queries)

    def attention(references: Tensor) -> list:
        """Sampling locations scattered by about two cells around `references` (Q, 2)."""
        values = torch.randn(batch, sum(h * w for h, w in shapes), model.heads, model.width // model.heads)
        offsets = 2 * torch.randn(batch, len(references), model.heads, model.levels, model.points, 2)
        locations = references[:, None, None, None] + offsets / torch.tensor(shapes).flip(1)[:, None]
        tensors = values.to(case.dtype), locations, torch.rand(locations.shape[:-1])
        values, locations, weights = (x.to(device).requires_grad_() for x in tensors)
        return [values, shapes, locations, weights]

    centres = [
        torch.cartesian_prod(*((torch.arange(n) + 0.5) / n for n in shape)).flip(1) for shape in shapes
    ]
    if model.encoder == "deformable":
        yield "encoder_attention", deformable_attention, attention(torch.cat(centres))
    yield "decoder_attention", deformable_attention, attention(torch.rand(queries, 2))
    if model.relation:
        boxes = torch.rand(2, batch, queries, 4, device=device)
        projection = torch.nn.Linear(4 * FEATURES, model.heads, device=device)
        yield "relation_bias", relation_bias, [*boxes, projection.weight, projection.bias]
