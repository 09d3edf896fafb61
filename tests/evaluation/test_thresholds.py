"""The thresholds to predict with, and when figures are called rough."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from detr.evaluation.bootstrap import why_rough
from detr.evaluation.metrics import score
from tests.data.naming import names
from tests.evaluation.cases import make_split, make_table


def scored(*classes):
    """Each class is the scores of its hits, and of its false detections."""
    truth, found = [], []
    for label, (hits, false) in enumerate(classes):
        truth += [(0, label, 20 * n, 40 * label, 10, 10) for n in range(len(hits))]
        found += [(0, label, 20 * n, 40 * label, 10, 10, value) for n, value in enumerate(hits)]
        found += [(0, label, 0, 400, 10, 10, value) for value in false]
    return make_split(truth), make_table(found)


def test_one_late_hit_does_not_take_a_class_into_the_noise():
    usual = np.linspace(0.5, 0.9, 30), np.linspace(0.01, 0.3, 60)
    metrics = score(*scored(usual, ([*np.linspace(0.5, 0.9, 9), 0.018], np.linspace(0.001, 0.016, 50))))
    assert metrics.per_class["b"].threshold == pytest.approx(0.017)
    assert 0.15 < metrics.class_thresholds["b"] < 0.5


@pytest.mark.parametrize(("least_hit", "most_false"), [(0.08, 0.05), (0.5, 0.3), (0.97, 0.95)])
def test_clear_evidence_is_followed_however_the_model_scores(least_hit, most_false):
    metrics = score(*scored((np.linspace(least_hit, 1.02 * least_hit, 30), np.linspace(0, most_false, 300))))
    assert most_false < metrics.threshold < least_hit
    assert most_false < metrics.class_thresholds["a"] < least_hit


def test_scores_on_another_scale_get_the_best_f1():
    metrics = score(*scored(([80, 70, 60], [40, 10])))
    assert (metrics.threshold, metrics.class_thresholds) == (50, {"a": 50})


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9), st.lists(st.floats(0, 1), max_size=9))
def test_a_threshold_can_always_be_saved(hits, false):
    metrics = score(*scored((hits, false)))
    assert 0 < metrics.threshold < 1 and 0 < metrics.class_thresholds["a"] < 1


@pytest.mark.parametrize(("boxes", "models", "least_gain"), [(3, 200, 0.01), (1000, 30, 0)])
def test_on_unseen_boxes_they_do_better_than_the_best_f1(boxes, models, least_gain):
    random, gains = np.random.default_rng(0), []

    def draw(count, level):
        return expit(random.normal(level + 1, 1, count)), expit(random.normal(level - 2, 0.8, 10 * count))

    for level in random.normal(-1, 0.7, models):
        metrics, (hits, false) = score(*scored(draw(boxes, level))), draw(5000, level)
        ours, best = (
            2 * (hits >= at).sum() / ((hits >= at).sum() + (false >= at).sum() + len(hits))
            for at in (metrics.class_thresholds["a"], metrics.per_class["a"].threshold)
        )
        gains.append(ours - best)
    assert np.mean(gains) > least_gain


def test_few_images_or_boxes_are_called_rough():
    def split(images, each):
        return make_split([(image, 0, 20 * n, 0, 10, 10) for image in range(images) for n in range(each)])

    assert names(why_rough(split(2, 300)), 600, 2)
    assert names(why_rough(split(40, 2)), 80, 40)
    enough = split(40, 3)
    assert why_rough(enough) is None and why_rough(make_split([], images=3)) is None
    labels = (np.arange(120) < 4).astype(int)
    assert names(
        why_rough(replace(enough, annotations=replace(enough.annotations, labels=labels))), 1, 2, "b"
    )
