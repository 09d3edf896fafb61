"""Images with more objects than COCO's cap, and with very many."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco

from detr.evaluation.analysis import analyse
from detr.evaluation.comparison import Comparison
from detr.evaluation.matching import overlaps
from detr.evaluation.metrics import score, score_shapes
from detr.evaluation.neighbours import overlapping
from detr.structures.detections import DetectionTable
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from detr.structures.settings import InferenceSettings
from detr.tasks.masks import Masks
from detr.tasks.masks.found import FoundMasks
from detr.tasks.masks.outlines import Outlines
from detr.tasks.masks.polygons import outline_of, rle_of
from tests.evaluation.cases import as_coco, make_split, make_table, perfect_table, pycocotools_evaluation


def grid(count, classes=1):
    return make_split([(0, n % classes, 12 * (n % 50), 12 * (n // 50), 10, 10) for n in range(count)])


def behind_false_ones(split, count):
    """Every object is found, with a lower score than `count` false detections."""
    hits = replace(perfect_table(split), scores=np.full(len(split.labels), 0.6))
    return DetectionTable.join([hits, make_table([(0, 0, 0, 400, 10, 10, 0.9)] * count)])


@pytest.mark.parametrize(
    ("boxes", "classes", "cap"),
    [(100, 1, 100), (300, 3, 100), (101, 1, 1000), (333, 1, 1000), (334, 1, 10000)],
)
def test_the_labels_decide_the_cap(boxes, classes, cap):
    split = grid(boxes, classes)
    metrics = score(split, perfect_table(split))
    assert (metrics.max_detections, metrics.figures["AP"]) == (cap, 1)
    assert score(split, DetectionTable.empty()).max_detections == cap


def test_hits_that_rank_below_the_cap_count_in_all_but_cocos_figures():
    split = grid(95)
    table = behind_false_ones(split, 40)
    usual, low, high = (analyse(split, table, max_detections=cap) for cap in (None, 10, 1000))
    assert usual["AP"] == pytest.approx(pycocotools_evaluation(*as_coco(split, table)).stats[0])
    assert (usual["AR100"], high["AR100"]) == (pytest.approx(60 / 95), 1)
    for each in (usual, low, high):
        row = each["per_class"]["a"]
        assert (each["AP_uncapped"], row["precision"], row["recall"]) == pytest.approx(
            (95 / 135, 95 / 135, 1)
        )
        assert each.causes["miss"].count == each.confusion.missed.sum() == 0
        assert (each["threshold"], each.advice()) == (high["threshold"], high.advice())


def test_a_comparison_is_of_every_detection():
    split = grid(95)
    late, partial = behind_false_ones(split, 40), perfect_table(split)[:55]
    comparison = Comparison({"partial": analyse(split, partial), "late": analyse(split, late)})
    assert comparison["differences"][0]["AP"] == pytest.approx(95 / 135 - 58 / 101)


def test_a_model_with_too_few_detections_is_told_so():
    split = grid(300)
    model = InferenceSettings(classes=split.classes, preprocessing=Preprocessing(ShortSide(480, 640)))
    assert "model.queries" in analyse(split, perfect_table(split)[:100], model=model).advice()[0]


@given(seed=st.integers(0, 10**6), least=st.sampled_from([0, 0.1, 0.5]), digits=st.sampled_from([-1, 3]))
def test_the_overlapping_pairs_are_those_of_the_whole_matrix(seed, least, digits):
    random = np.random.default_rng(seed)
    one, other = (
        np.hstack([random.uniform(0, 500, (n, 2)), 10 ** random.uniform(0, 2.5, (n, 2))]).round(digits)
        for n in random.integers(1, 900, 2)
    )
    ious = coco.iou(one, other, [0] * len(other))
    pairs = np.nonzero((ious >= least) & (ious > 0))
    assert all(map(np.array_equal, overlapping(one, other, least), (*pairs, ious[pairs])))


def test_the_masks_of_a_crowded_image_all_count():
    split = grid(400)
    triangles = [outline_of([[x, y, x + w, y, x, y + h]]) for x, y, w, h in split.boxes]
    split = replace(split, annotations=replace(split.annotations, by_task={"masks": Outlines.of(triangles)}))
    masks = FoundMasks.of([rle_of(each, (480, 640)) for each in triangles])
    # Masks are matched by their own pixels, wherever the boxes are.
    table = replace(perfect_table(split), by_task={"masks": masks}, boxes=split.boxes[::-1])
    assert score_shapes(split, table)["masks"].figures["AP"] == 1
    assert overlaps(split, table, 0.1, Masks())[1].tolist() == list(range(400))


def test_memory_grows_with_the_boxes_and_not_their_square():
    peaks = []
    for count in (2000, 8000):
        split = grid(count)
        tracemalloc.start()
        assert analyse(split, perfect_table(split))["AP"] == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 5 * peaks[0]
