import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detr.evaluation.analysis import analyse
from detr.evaluation.bootstrap import resampled_ap
from detr.evaluation.matching import match
from detr.evaluation.metrics import score
from detr.structures.detections import DetectionTable
from tests.evaluation.cases import make_split, make_table, random_case

# Two objects of class a, and one of b. Each case adds to a hit on the first and a hit on the last.
TRUTH = [(0, 0, 0, 0, 100, 100), (0, 0, 200, 0, 100, 100), (0, 1, 400, 0, 100, 100)]
FOUND = [(0, 0, 0, 0, 100, 100, 0.8), (0, 1, 400, 0, 100, 100, 0.8)]
SECOND = (0, 0, 200, 0, 100, 100, 0.5)


@pytest.mark.parametrize(
    ("cause", "more"),
    [
        ("miss", []),
        ("wrong_class", [(0, 1, 200, 0, 100, 100, 0.9)]),
        ("loose_box", [(0, 0, 200, 0, 100, 30, 0.9)]),
        ("duplicate", [SECOND, (0, 0, 0, 0, 100, 90, 0.7)]),
        ("background", [SECOND, (0, 0, 0, 300, 100, 100, 0.9)]),
        ("class_and_box", [SECOND, (0, 0, 400, 0, 100, 30, 0.9)]),
    ],
)
def test_a_lone_mistake_is_given_all_the_loss(cause, more):
    evaluation = analyse(make_split(TRUTH), make_table(FOUND + more))
    lost = 1 - evaluation["AP50"]
    assert lost > 0.05
    for name, cost in evaluation.causes.items():
        assert (cost.AP50, cost.count) == ((pytest.approx(lost), 1) if name == cause else (0, 0))


def test_without_detections_everything_is_missed():
    evaluation = analyse(random_case(0)[0], DetectionTable.empty())
    assert (evaluation["AP"], evaluation.interval, evaluation.causes["miss"].AP50) == (0, (0, 0), 1)


def test_a_detection_on_a_crowd_is_no_mistake():
    split = make_split([(0, 0, 0, 0, 50, 50), (0, 0, 100, 100, 300, 300)], crowd=[False, True])
    evaluation = analyse(split, make_table([(0, 0, 0, 0, 50, 50, 0.5), (0, 0, 150, 150, 20, 20, 0.9)]))
    assert not any(cost.count for cost in evaluation.causes.values())
    assert evaluation.confusion.worst_images(5) == []


@given(seed=st.integers(0, 10**6))
def test_a_resample_scores_as_the_images_repeated(seed):
    split, table = random_case(seed, grid=0)
    chosen = np.random.default_rng(seed).integers(len(split), size=len(split))
    parts = [table[table.images == image] for image in chosen]
    repeated = DetectionTable.join(
        [
            DetectionTable(np.full(len(one), place), one.labels, one.scores, one.boxes)
            for place, one in enumerate(parts)
        ]
    )
    copies = np.bincount(chosen, minlength=len(split))[:, None]
    expected = score(split.select(chosen), repeated).figures["AP"]
    assert resampled_ap(match(split, table), copies) == pytest.approx([expected], abs=1e-9)


def test_the_interval_is_as_wide_as_the_spread_between_samples():
    cases = [random_case(seed, images=40, guesses=14, grid=0) for seed in range(40)]
    spread = np.std([score(*case).figures["AP"] for case in cases])
    evaluation = analyse(*cases[0])
    low, high = evaluation.interval
    assert low < evaluation["AP"] < high
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.35)
    assert analyse(*cases[0]).interval == (low, high)


def test_a_few_images_give_no_interval():
    assert analyse(*random_case(0, images=3))["AP_interval"] is None


def test_confusion_pairs_a_false_detection_with_the_box_that_it_covers():
    mistakes = [(0, 1, 200, 0, 100, 100, 0.9), (1, 2, 0, 0, 10, 10, 0.9), (0, 2, 0, 0, 10, 10, 0.1)]
    confusion = analyse(make_split([*TRUTH, (1, 1, 50, 50, 9, 9)]), make_table(FOUND + mistakes)).confusion
    assert sorted(confusion.cells.tolist()) == [[-1, 2, 1], [0, 0, 1], [0, 1, 1], [1, -1, 1], [1, 1, 1]]
    assert confusion.worst_images(5) == [(0, 1, 1), (1, 1, 1)]


@given(seed=st.integers(0, 10**6))
def test_confusion_counts_each_box_and_detection_once(seed):
    split, table = random_case(seed)
    confusion = analyse(split.select(range(4)), table[table.images < 4]).confusion
    truth, predicted, counts = confusion.cells.T
    assert counts[truth >= 0].sum() == split.box_counts()[:4].sum()
    assert counts[predicted >= 0].sum() == len(confusion.shown)
    assert counts[truth == predicted].sum() == confusion.right.sum()
