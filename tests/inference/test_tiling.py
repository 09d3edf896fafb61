import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from detr.inference.predictor import Predictor
from detr.structures.tiling import Tiling
from tests.inference.blocks import BlockFinder, picture


def boxes_found(size, blocks, tile=128):
    found = Predictor(BlockFinder()).predict(picture(size, *blocks), tile=tile, batch_size=3)
    return np.array(sorted(found.boxes.round().tolist())).reshape(-1, 4)


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 400))
def test_tiles_cover_the_picture_and_overlap(width, height, tile):
    windows = Tiling(tile).windows(height, width)
    assert windows[0].tolist() == [0, 0, width, height]
    tiles = windows[1:] if len(windows) > 1 else windows
    for axis, length in enumerate((width, height)):
        spans = np.unique(tiles[:, [axis, axis + 2]], axis=0)
        assert (spans[0, 0], spans[-1, 1]) == (0, length)
        assert (spans[:, 1] - spans[:, 0] == min(tile, length)).all()
        assert (spans[:-1, 1] - spans[1:, 0] >= 0.2 * tile - 1).all()


def test_tiles_find_what_is_too_small_for_the_whole_picture():
    blocks = [("red", 100 + 97 * n, 60 * n + 5, 106 + 97 * n, 60 * n + 11) for n in range(8)]
    assert len(boxes_found((1000, 700), blocks, tile=None)) == 0
    assert boxes_found((1000, 700), blocks).tolist() == [list(block[1:]) for block in blocks]


def test_a_thin_object_is_joined_across_many_seams():
    assert boxes_found((1000, 700), [("red", 30, 300, 900, 305)]).tolist() == [[30, 300, 900, 305]]


def test_objects_of_two_classes_in_one_place_stay_two():
    assert len(boxes_found((400, 300), [("yellow", 90, 90, 150, 150)])) == 2


@given(seed=st.integers(0, 10**6))
def test_each_object_is_found_once_wherever_the_seams_fall(seed):
    random, blocks = np.random.default_rng(seed), []
    for column, row in np.ndindex(3, 2):
        sides = random.choice([8, 20, 60, 170], 2)
        corner = random.integers(0, 185 - sides) + 200 * np.array([column, row])
        blocks.append(("red", *corner.tolist(), *(corner + sides).tolist()))
    found = boxes_found((600, 400), blocks)
    assert len(found) == len(blocks)
    for block in blocks:
        assert np.abs(found - block[1:]).max(1).min() <= 3  # a pixel of the shrunken whole picture


def test_a_small_or_empty_picture_is_fine():
    assert boxes_found((128, 128), [("red", 0, 0, 128, 20)]).tolist() == [[0, 0, 128, 20]]
    assert len(boxes_found((300, 300), [])) == 0


def test_the_model_does_not_look_at_blank_tiles():
    finder = BlockFinder()
    found = Predictor(finder).predict(picture((1000, 700), ("red", 10, 10, 30, 30)), tile=128)
    assert len(found) == 1
    assert len(finder.batches) == 2  # the whole picture, and one of its 70 tiles
