"""Inputs for the operators, and the comparison of a kernel with its definition."""

import torch

from detr.ops.deformable_attention import deformable_attention
from detr.ops.relation_bias import relation_bias


def attention_inputs(shapes=((7, 9), (4, 5)), batch=2, queries=11, heads=2, depth=16, points=4, seed=0):
    """Locations reach past every edge, and keep off the cell centres, where the gradient jumps."""
    random = torch.Generator().manual_seed(seed)
    values = torch.randn(batch, sum(h * w for h, w in shapes), heads, depth, generator=random)
    size = batch, queries, heads, len(shapes), points, 2
    sides = torch.tensor([(w, h) for h, w in shapes])[:, None]
    cells = (torch.rand(size, generator=random) * (sides + 7) - 4).floor()
    locations = (cells + 0.51 + 0.98 * torch.rand(size, generator=random)) / sides
    return [values, list(shapes), locations, torch.rand(size[:-1], generator=random)]


def relation_inputs(batch=2, sources=9, targets=13, heads=4, seed=0):
    random = torch.Generator().manual_seed(seed)
    source, target = (torch.rand(batch, count, 4, generator=random) for count in (sources, targets))
    return [
        source,
        target,
        torch.randn(heads, 64, generator=random) / 8,
        torch.randn(heads, generator=random),
    ]


OPERATORS = {
    "deformable_attention": (deformable_attention, attention_inputs),
    "relation_bias": (relation_bias, relation_inputs),
}


def on(device, inputs):
    return [x.to(device) if torch.is_tensor(x) else x for x in inputs]


def results(operator, inputs, *kernels, where=True):
    """The output, and the gradients that a fixed random one causes through the outputs `where`."""
    inputs = [x.detach().requires_grad_() if torch.is_tensor(x) else x for x in inputs]
    out = operator(*inputs, *kernels)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    out.backward(grad * where)
    return [out.detach(), *(x.grad for x in inputs if torch.is_tensor(x) and x.grad is not None)]


def assert_near(found, expected, tolerance):
    """Within `tolerance` of each expected tensor's largest magnitude."""
    for a, b in zip(found, expected, strict=True):
        scale = max(1.0, b.abs().max().item()) if b.numel() else 1.0
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * scale)


def assert_attention_matches(inputs, operator=deformable_attention):
    tolerance = max(2e-5, 2 * torch.finfo(inputs[0].dtype).eps)
    assert_near(results(operator, inputs), results(deformable_attention, inputs, "reference"), tolerance)


def assert_relation_matches(inputs, operator=relation_bias):
    where = away_from_the_kink(inputs)
    expected = results(relation_bias, inputs, "reference", where=where)
    assert_near(results(operator, inputs, where=where), expected, 2e-4)


def away_from_the_kink(inputs):
    """Where rounding cannot decide which side of the ReLU a pair falls on."""
    source, target, weight, bias = inputs
    sides = (relation_bias(source, target, sign * weight, sign * bias, "reference") for sign in (1, -1))
    return sum(sides) > 1e-3
