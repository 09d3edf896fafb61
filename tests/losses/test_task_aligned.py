import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detr.losses import task_aligned
from detr.losses.task_aligned import TOKENS_A_BOX, task_aligned_matches
from detr.ops.boxes import pairwise_iou, to_corners
from detr.structures.predictions import Outputs, TaskAlignedMatching
from tests.tiny import random_batch

SIDE = 16


def problem(counts, seed):
    """Random outputs on a grid whose last columns are padding."""
    generator = torch.Generator().manual_seed(seed)
    steps = (torch.arange(SIDE) + 0.5) / SIDE
    centres = torch.cartesian_prod(steps, steps).expand(len(counts), -1, -1)
    tokens = TaskAlignedMatching(centres, torch.full_like(centres, 1 / SIDE), centres[..., 0] > 0.7)
    boxes = torch.cat([centres, 0.1 + 0.2 * torch.rand(centres.shape, generator=generator)], -1)
    logits = torch.randn(*centres.shape[:2], 3, generator=generator)
    return Outputs(logits[None], boxes[None], tokens), tokens, random_batch(counts, seed=seed).targets


def by_the_definition(outputs, tokens, targets, image):
    """{token: (box, quality)}, one box at a time."""
    own, claims = targets[image], {}
    ious = pairwise_iou(to_corners(own.boxes), to_corners(outputs.boxes[0, image]))
    for box, (cx, cy, w, h) in enumerate(own.boxes):
        offsets = (tokens.centres[image] - torch.stack([cx, cy])).abs()
        inside = (offsets < torch.stack([w, h]) / 2).all(1) & ~tokens.padding[image]
        alignment = outputs.logits[0, image, :, own.labels[box]].sigmoid().sqrt() * ious[box] ** 6
        for token in sorted(inside.nonzero()[:, 0].tolist(), key=lambda t: -alignment[t])[:TOKENS_A_BOX]:
            if token not in claims or ious[box, token] > claims[token][1]:
                claims[token] = box, ious[box, token].item(), alignment[token].item()

    def best(box, column):
        return max(claim[column] for claim in claims.values() if claim[0] == box)

    return {token: (box, a / best(box, 2) * best(box, 1)) for token, (box, _, a) in claims.items()}


@given(st.lists(st.integers(0, 8), min_size=1, max_size=3), st.integers(0, 10**6))
def test_the_assignment_is_the_papers(counts, seed):
    outputs, tokens, targets = problem(counts, seed)
    matches = task_aligned_matches(outputs, tokens, targets)
    for image in range(len(counts)):
        own, expected = matches[matches.images == image], by_the_definition(outputs, tokens, targets, image)
        boxes = (own.targets - sum(counts[:image])).tolist()
        assert len(own) == len(expected)
        for token, box, quality in zip(own.queries.tolist(), boxes, own.quality.tolist(), strict=True):
            assert (box, quality) == pytest.approx(expected[token], abs=1e-5)


def test_a_box_between_the_tokens_centres_is_still_learned():
    outputs, tokens, targets = problem([1], seed=0)
    targets[0].boxes[:] = torch.tensor([0.5, 0.5, 0.01, 0.01])
    assert len(task_aligned_matches(outputs, tokens, targets)) == 4


def test_a_crowded_image_is_assigned_in_parts_with_the_same_result(monkeypatch):
    whole = task_aligned_matches(*problem([30], seed=0))
    monkeypatch.setattr(task_aligned, "_PAIRS_AT_ONCE", 7 * SIDE**2)
    torch.testing.assert_close(task_aligned_matches(*problem([30], seed=0)).columns(), whole.columns())
