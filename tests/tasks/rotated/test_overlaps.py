"""Polygon IoU against shapely, and what goes by it: AP, NMS and the joining of tiles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import Polygon, box

import detr
from detr.inference.selection import suppress
from detr.inference.tiling import merge
from detr.structures import quadrilaterals
from detr.structures.classes import Classes
from detr.structures.detections import Detections
from detr.structures.quadrilaterals import bounds, ious, of_corners, of_sides
from detr.tasks.rotated.found import FoundRotated
from tests.data.files import picture, write
from tests.tasks.bars import corner_gap

# Whole numbers and round angles give edges and corners in common.
places, lengths = st.integers(0, 6) | st.floats(0, 6), st.integers(1, 6) | st.floats(0.01, 6)
angles = st.sampled_from([0, 45, 90, 180, 1e-6]) | st.floats(-180, 180)
boxes = st.lists(st.tuples(places, places, lengths, lengths, angles), min_size=1, max_size=4).map(of_sides)


def shared(*polygons):
    first, *others = polygons
    for other in others:
        first = first.intersection(other, grid_size=1e-11)
    return first.area


@settings(max_examples=300)
@given(boxes, boxes, st.sampled_from([0, 20_000]), st.sampled_from([None, (1, 2, 5, 4)]))
def test_iou_is_shapelys(first, second, offset, region):
    within = box(*(region or (-99, -99, 99, 99)))
    a, b = (list(map(Polygon, each)) for each in (first, np.concatenate([second, first[:1]])))
    common = np.array([[shared(one, other, within) for other in b] for one in a])
    own, others = (np.array([shared(each, within) for each in side]) for side in (a, b))
    unions = own[:, None] + others - common
    found = ious(
        first + offset,
        np.concatenate([second, first[:1]]) + offset,
        within=region and of_corners(np.array(region)) + offset,
    )
    assert (np.abs(found * unions - common) < 1e-6 * unions.clip(1)).all()


@given(boxes)
def test_the_visible_part_is_shapelys(corners):
    for own, seen in zip(corners, bounds(quadrilaterals.visible(corners, (4, 5))), strict=True):
        if (part := Polygon(own).intersection(box(0, 0, 5, 4))).area > 1e-3:
            assert seen == pytest.approx(
                part.bounds, abs=0.02
            )  # an edge along the border crosses it anywhere


def test_a_crowd_counts_the_share_inside_and_a_line_overlaps_nothing():
    small, large, line = of_sides([[5, 5, 2, 1, 30], [5, 5, 9, 9, 10], [5, 5, 3, 0, 20]])
    assert ious(np.array([small, line]), np.array([large, large]), np.array([True, False])) == pytest.approx(
        np.array([[1, 2 / 81], [0, 0]]), abs=1e-6
    )


def detections(*sides):
    corners, count = of_sides(sides), len(sides)
    scores, classes = np.linspace(0.9, 0.5, count), Classes(("a",), (1,))
    shapes = {"rotated": FoundRotated(corners)}
    return Detections(bounds(corners), scores, np.zeros(count, int), classes, by_task=shapes)


def test_nms_keeps_boxes_that_only_share_their_upright_box():
    found = detections([50, 50, 80, 8, 45], [50, 50, 80, 8, -45], [51, 51, 80, 8, 45], [57, 43, 80, 8, 45])
    assert suppress(found, 0.5).scores.tolist() == found.scores[[0, 1, 3]].tolist()


def test_tiles_join_the_pieces_of_each_of_two_crossing_objects():
    windows, parts = np.array([[0, 0, 100, 200], [80, 0, 180, 200]]), []
    for window, side, turns in zip(windows, (-1, 1), ((30, -30), (-30, 30)), strict=True):
        centres = [side * 24 * np.exp(1j * np.radians(turn)) + 90 + 100j for turn in turns]
        found = detections(*([z.real, z.imag, 72, 4, turn] for z, turn in zip(centres, turns, strict=True)))
        found.boxes[:] = (found.boxes - window[[0, 1, 0, 1]]).clip(0, (100, 200) * 2)
        parts.append(found)
    joined = merge(windows, parts).rotated
    assert joined[np.argsort(joined[:, 4])] == pytest.approx(
        np.array([[90, 100, 120, 4, -30], [90, 100, 120, 4, 30]])
    )


@given(st.floats(1, 50), st.floats(1, 50), angles)
def test_the_angle_is_that_of_the_long_side_and_gives_the_corners_again(width, height, degrees):
    corners = of_sides([[7, 9, width, height, degrees]])
    found = FoundRotated.nearest(corners)
    ((_, _, long, short, angle),) = found.as_array()
    assert long >= short and -90 <= angle < 90
    assert corner_gap(of_sides(found.as_array()), corners) < 1e-6 > corner_gap(found.corners, corners)


def test_ap_goes_by_the_polygons(tmp_path):
    picture(tmp_path / "train" / "a.png", (100, 100))
    (true,) = of_sides([[50, 50, 60, 10, 45]])
    write(tmp_path / "train" / "a.txt", " ".join(map(str, true.ravel())) + " ship 0")
    upright = [*true.min(0), *np.ptp(true, axis=0)]
    # Moved along itself by a fifth, it has an IoU of 2/3, which passes four of the ten thresholds.
    for rotated, expected, error in (
        ([50, 50, 60, 10, -40], 0, 85),
        ([50, 50, 60, -10, 45], 0, 0),
        ([50 + 72**0.5] * 2 + [10, 60, 135], 0.4, 0),
    ):
        row = {"file": "a.png", "name": "ship", "score": 0.9, "bbox": upright, "rotated": rotated}
        scored = detr.evaluate(data=tmp_path, split="train", results=write(tmp_path / "r.jsonl", row))
        assert (scored["AP"], scored["rotated"]["AP"]) == pytest.approx((1, expected))
        assert scored["rotated"]["error"]["median"] == pytest.approx(error, abs=1e-6)
