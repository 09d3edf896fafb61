import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from detr.media.drawing import colour_of, draw_boxes


def test_a_box_is_drawn_on_a_copy_in_its_labels_colour():
    image = Image.new("RGB", (200, 100))
    drawn = draw_boxes(image, np.array([[20, 30, 120, 80]]), np.array([3]), [""])
    assert drawn.getbbox() == (20, 30, 121, 81)
    assert (drawn.getpixel((20, 50)), drawn.getpixel((70, 50))) == (colour_of(3), (0, 0, 0))
    assert image.getbbox() is None


def test_captions_of_boxes_in_one_place_are_both_seen():
    boxes = np.array([[50, 50, 150, 150]] * 2)
    pixels = np.asarray(draw_boxes(Image.new("RGB", (200, 200)), boxes, np.arange(2), ["one", "two"]))
    for label in range(2):
        assert (np.abs(pixels - 0.9 * np.array(colour_of(label))).max(2) < 2).sum() > 50


def test_each_of_many_labels_has_its_own_colour():
    assert len({colour_of(label) for label in range(200)}) == 200


@given(st.text(), st.lists(st.floats(), min_size=4, max_size=4), st.sampled_from(["1", "L", "RGBA"]))
@example("猫 🐈 قط \ud800\n" * 30, [5, 5, 1, 1], "L")
def test_any_caption_and_box_can_be_drawn(caption, box, mode):
    drawn = draw_boxes(Image.new(mode, (30, 7)), np.array([box]), np.array([0]), [caption])
    assert (drawn.mode, drawn.size) == ("RGB", (30, 7))
    assert drawn.getbbox()


@given(
    st.lists(st.tuples(st.integers(0, 190), st.integers(0, 140), st.integers(4, 20)), min_size=1, max_size=12)
)
def test_a_caption_never_covers_a_small_box(squares):
    boxes = np.array([(x, y, x + side, y + side) for x, y, side in squares])
    image, labels = Image.new("RGB", (200, 150)), np.arange(len(boxes))
    bare, captioned = (
        np.asarray(draw_boxes(image, boxes, labels, [text] * len(boxes))) for text in ("", "ball 0.91")
    )
    assert len(boxes) > 1 or (bare != captioned).any()
    for left, top, right, bottom in boxes:
        assert np.array_equal(*(each[top : bottom + 1, left : right + 1] for each in (bare, captioned)))
