"""Thermal, 12-bit, float, four-band, HEIC and many-paged images."""

import io
import runpy
import struct
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detr.cli import main
from detr.errors import InputError
from detr.media.images import read_image, read_pages
from detr.media.levels import to_rgb
from tests.data.files import content, kinds, load, picture, write
from tests.data.naming import Not, names, refused

ROW = "0 0.5 0.5 0.4 0.25\n"
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "onnx_predict.py"))


def bar(outside, inside, dtype):
    array = np.empty((80, 100, *np.shape(outside)), dtype)
    array[:], array[30:50, 30:70] = outside, inside
    return array


def levels(image):
    """Outside the bar, and in it."""
    return image.getpixel((5, 5)), image.getpixel((50, 40))


def labelled(folder, *stems):
    write(folder / "classes.txt", "bar\n")
    for stem in stems:
        write(folder / f"{stem}.txt", ROW)


@pytest.mark.parametrize(
    ("outside", "inside", "dtype", "stretched", "fixed"),
    [
        (7500, 7580, np.uint16, (0, 255), (29, 29)),  # thermal counts
        (100, 4000, np.uint16, (0, 255), (0, 16)),  # 12 bits
        (10000, 50000, np.uint16, (39, 195), (39, 195)),  # it fills its type
        (40 * 257, 60 * 257, np.uint16, (40, 60), (40, 60)),  # 8 bits, saved as 16
        (21.5, 36.6, np.float32, (0, 255), (22, 37)),  # degrees
        (-20.0, -4.5, np.float32, (0, 255), (0, 0)),
        (0.2, 0.8, np.float32, (51, 204), (51, 204)),
        (-1000, 400, np.int16, (0, 255), (0, 2)),
    ],
)
def test_a_narrow_range_is_stretched_unless_the_rule_is_fixed(
    tmp_path, outside, inside, dtype, stretched, fixed
):
    cv2.imwrite(str(tmp_path / "a.tif"), bar(outside, inside, dtype))
    labelled(tmp_path, "a")
    for contrast, expected in (("stretch", stretched), ("fixed", fixed)):
        seen = load(tmp_path, contrast=contrast).splits["train"].picture(0)
        assert levels(seen) == tuple((level,) * 3 for level in expected)
        assert EXAMPLE["to_rgb"](Image.open(tmp_path / "a.tif"), contrast).tobytes() == seen.tobytes()


@given(st.integers(0, 60000), st.integers(1, 30000), st.integers(0, 99), st.booleans())
def test_the_example_follows_the_same_rule_and_order_is_kept(low, span, seed, floats):
    values = np.random.default_rng(seed).integers(low, min(65535, low + span) + 1, (9, 7))
    image = Image.fromarray((values / 7).astype(np.float32) if floats else values.astype(np.uint16))
    ours = np.asarray(to_rgb(image, "stretch"), int)
    assert np.abs(ours - np.asarray(EXAMPLE["to_rgb"](image, "stretch"))).max() <= 1
    scaled = np.asarray(to_rgb(image, (900.0, 20000.0)), int)
    assert np.abs(scaled - np.asarray(EXAMPLE["to_rgb"](image, [900, 20000]))).max() <= 1
    assert (np.diff(ours[:, :, 0].ravel()[np.argsort(values.ravel())]) >= 0).all()


def test_dead_pixels_and_gaps_do_not_set_the_range(tmp_path):
    values = bar(20.0, 24.5, np.float32)
    values[2, 2], values[70, 2], values[:10, 80:] = 250, np.nan, -9999
    cv2.imwrite(str(tmp_path / "a.tif"), values)
    assert levels(read_image(tmp_path / "a.tif")) == ((0,) * 3, (255,) * 3)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_12_bit_colour_keeps_its_contrast_and_hue(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), bar((1, 1, 1), (1, 1001, 4001), np.uint16))
    assert levels(read_image(tmp_path / f"a.{suffix}")) == ((0, 0, 0), (255, 64, 0))
    assert levels(read_image(tmp_path / f"a.{suffix}", contrast="fixed")) == ((0, 0, 0), (15, 3, 0))


def test_a_tiff_of_three_float_bands_is_read(tmp_path):
    values = bar((0.2, 0.2, 0.2), (0.2, 0.4, 0.8), np.float32)
    cv2.imwrite(str(tmp_path / "a.tif"), values, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    labelled(tmp_path, "a")
    dataset = load(tmp_path)
    assert (kinds(dataset), content(dataset.splits["train"])) == ([], {"a": [("bar", 30, 30, 40, 20)]})
    assert levels(dataset.splits["train"].picture(0)) == ((51, 51, 51), (204, 102, 51))


def test_a_tiff_of_many_bands_is_named_as_such(tmp_path):
    whole = picture(tmp_path / "a.tif").read_bytes()
    three, five = (struct.pack("<HHIH", 277, 3, 1, bands) for bands in (3, 5))
    with refused("a.tif", 5):
        read_image(write(tmp_path / "a.tif", whole.replace(three, five)))


def test_infrared_is_no_transparency(tmp_path):
    Image.fromarray(bar((30, 40, 50, 25), (220, 70, 50, 200), np.uint8)).save(tmp_path / "infrared.tif")
    Image.fromarray(bar((30, 40, 50, 0), (220, 70, 50, 255), np.uint8)).save(tmp_path / "cut-out.png")
    assert levels(read_image(tmp_path / "infrared.tif")) == ((30, 40, 50), (220, 70, 50))
    assert min(levels(read_image(tmp_path / "infrared.tif", contrast="fixed"))[0]) > 200
    for contrast in ("stretch", "fixed"):
        assert levels(read_image(tmp_path / "cut-out.png", contrast=contrast)) == (
            (255, 255, 255),
            (220, 70, 50),
        )


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_further_pages_are_read_or_named(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (100, 80), (level,) * 3) for level in (10, 90, 170))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest)
    pages = list(read_pages(tmp_path / f"a.{suffix}", "stretch"))
    assert [(number, page.getpixel((0, 0))[0]) for number, page in pages] == [(0, 10), (1, 90), (2, 170)]
    labelled(tmp_path, "a")
    assert kinds(load(tmp_path)) == ["further_pages"]


def test_a_preview_is_no_page(tmp_path):
    preview = Image.new("RGB", (10, 8))
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    Image.new("RGB", (100, 80)).save(tmp_path / "a.tif", save_all=True, append_images=[preview])
    assert [number for number, _ in read_pages(tmp_path / "a.tif", "stretch")] == [None]


def heic(path):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.fromarray(bar((30, 40, 50), (220, 70, 50), np.uint8))).save(
        path, quality=95
    )


def test_heic_photos_are_read_or_named(tmp_path, capsys):
    heic(tmp_path / "a.heic")
    Image.new("RGB", (100, 80)).save(jpeg := io.BytesIO(), "JPEG")
    write(tmp_path / "b.HEIC", jpeg.getvalue())
    write(tmp_path / "c.heic", (tmp_path / "a.heic").read_bytes()[:24])
    labelled(tmp_path, "a", "b", "c")
    dataset = load(tmp_path)
    assert content(dataset.splits["train"]) == {stem: [("bar", 30, 30, 40, 20)] for stem in "ab"}
    assert np.allclose(levels(dataset.splits["train"].picture(0)), [(30, 40, 50), (220, 70, 50)], atol=4)
    assert main(["data", "check", str(tmp_path)]) == 2
    assert names(capsys.readouterr().err, "c.heic", "HEIC", Not("pip"))


def test_heic_without_its_package_gives_the_command(tmp_path, monkeypatch):
    heic(tmp_path / "a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"pip install .relation-detr\[heic\]"):
        read_image(tmp_path / "a.heic")


def test_a_heic_photo_beside_its_copy_is_no_second_image(tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "a.HEIC", b"")
    labelled(tmp_path, "a")
    dataset = load(tmp_path)
    assert (kinds(dataset), dataset.splits["train"].path(0).name) == ([], "a.jpg")
