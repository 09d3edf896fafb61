import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_iou, generalized_box_iou

from detr.config import LossConfig
from detr.losses import Criterion, Totals, total_loss
from detr.losses.hungarian import AssignmentProblem, assign, hungarian_matches
from detr.ops.boxes import iou_and_giou, to_centres, to_corners
from detr.structures.batch import Targets
from detr.structures.predictions import Outputs, Predictions
from tests.tiny import random_batch

seeds = st.integers(0, 2**31)


def guesses(seed, images=1, queries=5, classes=3):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(2, images, queries, classes, generator=generator)
    return Outputs(logits, torch.rand(2, images, queries, 4, generator=generator) * 0.8 + 0.1)


@given(seeds)
def test_overlaps_equal_torchvisions(seed):
    a, b = to_corners(guesses(seed).boxes[:, 0])
    iou, giou = iou_and_giou(a[:, None], b)
    torch.testing.assert_close((iou, giou), (box_iou(a, b), generalized_box_iou(a, b)))
    torch.testing.assert_close(to_corners(to_centres(a)), a)


@given(seeds, st.integers(0, 2), st.integers(1, 2))
def test_matching_finds_the_cheapest_assignment(seed, count, repeats):
    guessed, (target,) = guesses(seed), random_batch((count,), seed=seed).targets
    (matches,) = hungarian_matches(
        [AssignmentProblem(guessed, [target], repeats)], LossConfig(class_cost=0, giou_weight=0)
    )
    wanted = sorted(list(range(count)) * repeats)
    for layer, boxes in enumerate(guessed.boxes[:, 0]):
        cost = torch.cdist(boxes, target.boxes, p=1).tolist()
        own = matches[matches.layers == layer]
        queries, rows = own.queries.tolist(), own.targets.tolist()
        orders = itertools.permutations(range(5), len(wanted))
        least = min(sum(cost[q][row] for q, row in zip(order, wanted, strict=True)) for order in orders)
        assert sorted(rows) == wanted and len(set(queries)) == len(queries)
        assert sum(cost[q][row] for q, row in zip(queries, rows, strict=True)) == pytest.approx(
            least, abs=1e-5
        )


@pytest.mark.parametrize("kind", ["uniform", "ties", "every box wants the same queries"])
@given(seeds, st.integers(0, 12), st.integers(1, 6), st.integers(-3, 40))
def test_one_to_many_matching_costs_what_the_tiled_matrix_does(kind, seed, boxes, repeats, spare):
    random, queries = np.random.default_rng(seed), max(1, boxes * repeats + spare)
    cost = random.normal(size=(queries, boxes))
    if kind == "ties":
        cost = cost.round()
    elif kind != "uniform":
        cost = 0.01 * cost + random.random((queries, 1)) * random.random(boxes)
    cost = cost.astype(np.float32)
    rows, columns = assign(cost, repeats)
    tiled = np.tile(cost, repeats).astype(np.float64)
    assert len(set(rows)) == len(rows) == min(queries, boxes * repeats)
    assert np.bincount(columns, minlength=1).max() <= repeats
    assert cost[rows, columns].sum(dtype=np.float64) == pytest.approx(
        tiled[linear_sum_assignment(tiled)].sum(), abs=1e-9
    )


def test_matches_are_the_same_on_any_number_of_threads():
    targets = random_batch((2,)).targets
    problems = [AssignmentProblem(guesses(seed), targets, repeats) for seed, repeats in enumerate((1, 2, 1))]
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append([vars(each) for each in hungarian_matches(problems, LossConfig())])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*found)


@given(seeds, st.sampled_from(["varifocal", "focal", "matchability", "softmax"]), st.integers(0, 4))
def test_the_shares_of_two_batches_add_up_to_the_loss_of_both(seed, kind, count):
    criterion = Criterion(LossConfig(classification=kind))
    both, targets = guesses(seed, images=2, classes=4), random_batch((count, 1), seed=seed).targets
    shares = [
        criterion(
            Predictions(Outputs(both.logits[:, [i]], both.boxes[:, [i]])), [targets[i]], Totals.of(targets)
        )
        for i in range(2)
    ]
    torch.testing.assert_close(
        sum(map(total_loss, shares)), total_loss(criterion(Predictions(both), targets))
    )


def one_guess(logits):
    """It has an IoU of a half with the one box, of class 0."""
    predictions = Predictions(Outputs(logits[None, None, None], torch.tensor([[[[0.5, 0.5, 0.2, 0.4]]]])))
    return predictions, [Targets(torch.tensor([[0.5, 0.5, 0.4, 0.4]]), torch.tensor([0]))]


def test_the_matchability_loss_has_its_formula():
    losses = Criterion(LossConfig(classification="matchability"))(
        *one_guess(torch.tensor([0.8, 0.3]).logit())
    )
    q = 0.5**1.5
    expected = -q * math.log(0.8) - (1 - q) * math.log(0.2) - 0.3**1.5 * math.log(0.7)
    assert {term: value.item() for term, value in losses["decoder"].items()} == pytest.approx(
        {"class": expected, "l1": 5 * 0.2, "giou": 2 * 0.5}
    )


def test_a_class_that_the_dataset_does_not_label_is_not_trained_as_absent():
    logits = torch.zeros(3, requires_grad=True)
    total_loss(Criterion(LossConfig(), unlabelled=(2,))(*one_guess(logits))).backward()
    assert logits.grad[1] > 0 and logits.grad[2] == 0


@pytest.mark.parametrize("kind", ["varifocal", "focal", "matchability", "quality", "iou_aware", "softmax"])
def test_a_class_is_background_only_on_the_images_where_it_was_looked_for(kind):
    logits = torch.zeros(1, 2, 2, 4, requires_grad=True)  # a layer, two images, two queries
    boxes = torch.tensor([[0.5, 0.5, 0.2, 0.4], [0.1, 0.1, 0.1, 0.1]]).expand(1, 2, 2, 4)
    wanted = torch.tensor([[0.5, 0.5, 0.22, 0.4]]), torch.tensor([0])
    targets = [Targets(*wanted, unlabelled=(0, 2)), Targets(*wanted)]
    total_loss(
        Criterion(LossConfig(classification=kind))(Predictions(Outputs(logits, boxes)), targets)
    ).backward()
    assert logits.grad[0, :, :, :3].sign().tolist() == [[[-1, 1, 0], [0, 1, 0]], [[-1, 1, 1], [1, 1, 1]]]
