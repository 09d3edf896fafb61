"""Thresholds for a target, and the error of counts, on detectors whose true precision is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from detr.evaluation.analysis import analyse
from detr.evaluation.confusion import confusion_at
from detr.evaluation.matching import match
from detr.evaluation.targets import Target, choose_for, fewest_for, interval
from tests.evaluation.cases import make_split, make_table, random_case

OWN = np.full(3, 0.5)


def calibrated(seed, detections=1500):
    """Scores are uniform, and each is its chance to be right. So above T the precision is (1 + T) / 2, and the
    recall 1 - T²."""
    rng = np.random.default_rng(seed)
    scores = rng.random(detections)
    places = [(number // 10, 0, 30 * (number % 10), 0, 20, 20) for number in range(detections)]
    right = [place for place, score in zip(places, scores, strict=True) if rng.random() < score]
    table = make_table([(*place, score) for place, score in zip(places, scores, strict=True)])
    return match(make_split(right, detections // 10), table)


def test_a_target_that_is_claimed_holds_in_truth_and_with_little_to_spare():
    samples = [calibrated(seed) for seed in range(25)]
    precise, complete = (
        [choose_for(each, target, OWN)["a"] for each in samples]
        for target in (Target("precision", 0.8), Target("recall", 0.8))
    )
    assert all(each.reached for each in precise + complete)
    for truth in (
        [(1 + each.threshold) / 2 for each in precise],
        [1 - each.threshold**2 for each in complete],
    ):
        assert min(truth) >= 0.8 and np.mean(truth) < 0.88


def test_the_best_count_lets_the_false_make_up_for_the_missed():
    choice = choose_for(calibrated(0), Target("counts"), OWN)["a"]
    assert choice.threshold == pytest.approx(0.5, abs=0.06) and abs(choice.bias) < 0.5


@pytest.mark.parametrize("kind", ["precision", "recall"])
def test_a_faultless_class_is_claimed_only_with_enough_boxes(kind):
    for count, reached in ((fewest_for(0.9) - 1, False), (fewest_for(0.9), True)):
        boxes = [(image, 0, 0, 0, 9, 9) for image in range(count)]
        matches = match(make_split(boxes), make_table([(*box, 0.8) for box in boxes]))
        choices = choose_for(matches, Target(kind, 0.9), OWN)
        assert (choices["a"].reached, choices["a"].precision, choices["a"].recall) == (reached, 1, 1)
        assert (choices["b"].reached, choices["b"].threshold) == (False, 0.5)


def test_the_interval_is_that_of_half_the_sample_and_widens_where_mistakes_come_together():
    singly = interval(np.array([[1] * 160 + [0] * 40]), np.ones((1, 200)))[0]
    assert singly == pytest.approx(binomtest(80, 100).proportion_ci())
    in_tens = interval(np.array([[10] * 16 + [0] * 4]), np.full((1, 20), 10))[0]
    assert in_tens == pytest.approx(binomtest(8, 10).proportion_ci())


@settings(max_examples=25, deadline=None)
@given(
    st.integers(0, 1000), st.sampled_from([Target("precision", 0.2), Target("recall", 0.2), Target("counts")])
)
def test_the_figures_are_those_that_an_evaluation_gives_at_the_thresholds(seed, target):
    split, table = random_case(seed)
    choices = choose_for(matches := match(split, table), target, OWN)
    confusion = confusion_at(matches, np.array([each.threshold for each in choices.values()]))
    counts = analyse(split, table, threshold={name: each.threshold for name, each in choices.items()})[
        "counts"
    ]
    for label, (name, choice) in enumerate(choices.items()):
        point = confusion.operating_point(label)
        assert (choice.precision or 0, choice.recall or 0) == pytest.approx((point.precision, point.recall))
        assert counts["per_class"][name] == pytest.approx(
            {"mean_error": choice.mean_error, "bias": choice.bias}
        )


def test_the_error_of_the_count_is_a_mean_over_all_images():
    split = make_split([(0, 0, 0, 0, 9, 9), (0, 0, 20, 0, 9, 9), (1, 1, 0, 0, 9, 9)], images=4)
    found = [(0, 0, 0, 0, 9, 9, 0.9), (0, 0, 20, 0, 9, 9, 0.2), (1, 0, 0, 0, 9, 9, 0.9)]
    found += [(2, 1, 30 * place, 0, 9, 9, 0.9) for place in range(3)]
    counts = analyse(split, make_table(found), threshold=0.5)["counts"]
    assert (counts["mean_error"], counts["bias"]) == (1, 0.5)  # off by -1, 0, 3 and 0
    assert counts["per_class"]["a"] == {"mean_error": 0.5, "bias": 0}
    assert counts["per_class"]["b"] == {"mean_error": 1, "bias": 0.5}
