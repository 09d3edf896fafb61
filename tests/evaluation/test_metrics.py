import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detr.evaluation.metrics import score
from detr.structures.detections import DetectionTable
from tests.evaluation.cases import (
    as_coco,
    make_split,
    make_table,
    perfect_table,
    pycocotools_evaluation,
    random_case,
)


def figures(metrics):
    return [-1 if value is None else value for value in metrics.figures.values()]


@given(
    seed=st.integers(0, 10**6),
    images=st.integers(1, 12),
    classes=st.integers(1, 4),
    guesses=st.sampled_from([2, 25, 130]),
    grid=st.sampled_from([0, 16, 32]),
    text_ids=st.booleans(),
)
def test_equals_pycocotools_with_crowds_and_ties(seed, images, classes, guesses, grid, text_ids):
    split, table = random_case(seed, images, classes, guesses=guesses, grid=grid, text_ids=text_ids)
    metrics, reference = score(split, table), pycocotools_evaluation(*as_coco(split, table))
    assert figures(metrics) == pytest.approx(reference.stats, abs=1e-12)
    for label, row in enumerate(metrics.per_class.values()):
        precision = reference.eval["precision"][:, :, label, 0, -1]
        expected = (precision.mean(), precision[0].mean()) if row.boxes else (None, None)
        assert pytest.approx(expected, abs=1e-12) == (row.AP, row.AP50)


@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), step=st.sampled_from([0, 16]), cap=st.sampled_from([None, 150]))
def test_a_crowded_image_scores_as_in_pycocotools_at_the_same_cap(seed, step, cap):
    split, table = random_case(seed, images=1, classes=1, boxes=150, guesses=260, grid=step, crowds=0.05)
    metrics = score(split, table, max_detections=cap)
    reference = pycocotools_evaluation(*as_coco(split, table), metrics.max_detections)
    assert metrics.max_detections == (cap or 1000)
    # Its summary has no AP at another cap than 100.
    expected = [reference.eval["precision"][:, :, 0, 0, -1].mean(), *reference.stats[1:]]
    assert figures(metrics) == pytest.approx(expected, abs=1e-12)


def test_the_truth_scores_one():
    split, _ = random_case(0, grid=0)
    assert score(split, perfect_table(split)).figures["AP"] == 1


def test_no_detections_score_zero():
    metrics = score(make_split([(0, 0, 0, 0, 50, 50)]), DetectionTable.empty())
    assert (metrics.figures["AP"], metrics.figures["AR100"], metrics.figures["APs"]) == (0, 0, None)
    assert (metrics.threshold, metrics.class_thresholds) == (None, {})
    assert (metrics.per_class["a"].recall, metrics.per_class["b"].recall) == (0, None)


def test_no_boxes_leave_every_figure_undefined():
    metrics = score(make_split([], images=2), make_table([(0, 0, 0, 0, 50, 50, 0.9)]))
    assert set(metrics.figures.values()) == {None}


def test_a_raised_limit_holds_for_every_figure():
    split = make_split([(0, 0, 20 * (n % 15), 20 * (n // 15), 10, 10) for n in range(150)])
    truth = perfect_table(split)
    assert score(split, truth, max_detections=100).figures["AR100"] == pytest.approx(100 / 150)
    raised = score(split, truth, max_detections=150)
    assert [raised.figures[key] for key in ("AP", "AP50", "AP75", "APs", "AR100", "ARs")] == [1] * 6
    assert "AR150" in raised.headings()


@given(seed=st.integers(0, 10**6))
def test_no_threshold_has_a_better_f1(seed):
    split, table = random_case(seed, images=4, classes=1, crowds=0)
    boxes = len(split.labels)

    def f1_at(threshold):
        kept = table[table.scores >= threshold]
        hits = (score(split, kept).curves["class 0"][0] > 0).sum() - 1  # in hundredths of recall
        return 2 * max(0, round(hits / 100 * boxes + 0.1)) / (len(kept) + boxes)

    metrics = score(split, table)
    best = max(map(f1_at, np.unique(table.scores)))
    assert metrics.per_class["class 0"].f1 == pytest.approx(best)
    assert f1_at(metrics.per_class["class 0"].threshold) == pytest.approx(best)
