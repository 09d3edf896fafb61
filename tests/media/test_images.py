import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from detr.data.headers import read_header
from detr.data.preprocessing import normalise, pad_batch, resize
from detr.errors import InputError
from detr.media import images
from detr.media.images import read_image, read_reduced
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from tests.data.files import picture
from tests.data.naming import refused

ORANGE = (200, 100, 50)


def plain(mode):
    return Image.new("RGB", (24, 16), ORANGE).convert(mode, palette=Image.Palette.ADAPTIVE)


@pytest.mark.parametrize(
    ("image", "form", "colour"),
    [
        (Image.new("L", (24, 16), 77), "JPEG", (77,) * 3),
        (Image.new("1", (24, 16), 1), "PNG", (255,) * 3),
        (Image.new("LA", (24, 16), (77, 255)), "PNG", (77,) * 3),
        (plain("P"), "PNG", ORANGE),
        (plain("P"), "GIF", ORANGE),
        (plain("RGBA"), "PNG", ORANGE),
        # Nothing is opaque, so it is a fourth band.
        (Image.new("RGBA", (24, 16), (*ORANGE, 0)), "PNG", ORANGE),
        (plain("CMYK"), "JPEG", ORANGE),
        (plain("CMYK"), "TIFF", ORANGE),
        (plain("RGB"), "BMP", ORANGE),
        (plain("RGB"), "WEBP", ORANGE),
        (Image.fromarray(np.full((16, 24), 4000, np.uint16)), "PNG", (16,) * 3),
        (Image.fromarray(np.full((16, 24), 40000, ">u2")), "TIFF", (156,) * 3),
        (Image.fromarray(np.full((16, 24), 0.25, np.float32)), "TIFF", (64,) * 3),
    ],
)
def test_every_kind_is_decoded_whatever_its_name(tmp_path, image, form, colour):
    path = tmp_path / "图片.jpg"
    image.save(path, form)
    read = read_image(path)
    assert (read.mode, read.size) == ("RGB", (24, 16))
    assert np.abs(np.asarray(read, int) - colour).max() <= (3 if form in ("JPEG", "WEBP") else 0)
    assert read_header(str(path)) == (16, 24, False, 1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(tmp_path, suffix, orientation):
    path = tmp_path / f"photo.{suffix}"
    stored = np.asarray(read_image(picture(path)))
    picture(path, orientation=orientation)
    reference = Image.fromarray(stored)
    reference.getexif()[0x0112] = orientation
    assert np.array_equal(read_image(path), ImageOps.exif_transpose(reference))
    assert np.array_equal(read_image(path, upright=False), stored)
    assert read_header(str(path)) == (40, 80, orientation > 4, 1)
    assert ImageOps.exif_transpose(read_image(path)).size == read_image(path).size  # never turned twice


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp"])
def test_a_cut_file_is_named_but_trailing_bytes_are_fine(tmp_path, suffix):
    path = picture(tmp_path / f"photo.{suffix}")
    whole = path.read_bytes()
    path.write_bytes(whole + b"a phone's own data")
    assert read_header(str(path)) == (40, 80, False, 1)
    path.write_bytes(whole[: len(whole) * 3 // 4])
    for read in (read_image, read_header):
        with pytest.raises(InputError, match=f"photo.{suffix}"):
            read(str(path))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_the_header_of_a_whole_file_is_read_without_decoding(tmp_path, suffix, monkeypatch):
    path = picture(tmp_path / f"photo.{suffix}")
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("the image was decoded"))
    assert read_header(str(path)) == (40, 80, False, 1)


def test_a_rotation_after_the_pixels_of_a_png_is_found(tmp_path):
    path = picture(tmp_path / "photo.png", orientation=6)
    content = path.read_bytes()
    start, end = content.index(b"eXIf") - 4, content.index(b"IDAT") - 4
    path.write_bytes(content[:start] + content[end:-12] + content[start:end] + content[-12:])
    assert read_header(str(path)) == (40, 80, True, 1)
    assert read_image(path).size == (40, 80)


def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    path = picture(tmp_path / "huge.jpg")
    frame = path.read_bytes().index(b"\xff\xc0") + 5
    path.write_bytes(path.read_bytes()[:frame] + b"\xf0\x00\xf0\x00" + path.read_bytes()[frame + 4 :])
    for read in (read_image, read_header):
        with refused("huge.jpg", images.MAX_PIXELS):
            read(str(path))


def test_postscript_is_no_image(tmp_path):
    plain("RGB").save(tmp_path / "program.jpg", "EPS")
    with refused("program.jpg", UnidentifiedImageError):
        read_image(tmp_path / "program.jpg")


@pytest.mark.parametrize(
    ("size", "orientation", "factor"), [((80, 40), 1, 4), ((81, 43), 1, 4), ((82, 42), 6, 2)]
)
def test_reduced_decoding(tmp_path, size, orientation, factor):
    path = picture(tmp_path / "photo.jpg", size, orientation)
    image, found = read_reduced(path, True, 7.9)
    assert (found, image.size) == (factor, read_image(path).reduce(factor).size)


def test_preprocessing_normalises_and_pads_with_zeros():
    pixels = [resize(plain("RGB"), size) for size in ((8, 12), (20, 5))]
    batch = pad_batch(pixels, (32, 32))
    preprocessing = Preprocessing(ShortSide(800, 1333))
    result = normalise(batch, preprocessing)
    value = (torch.tensor(ORANGE) / 255 - torch.tensor(preprocessing.mean)) / torch.tensor(preprocessing.std)
    expected = torch.zeros(2, 3, 32, 32)
    expected[0, :, :8, :12] = expected[1, :, :20, :5] = value[:, None, None]
    torch.testing.assert_close(result.images, expected)
    assert torch.equal(result.images == 0, expected == 0)
    assert (batch.images.dtype, result.sizes.tolist()) == (torch.uint8, [[8, 12], [20, 5]])
    assert normalise(pad_batch([], (32, 32)), preprocessing).images.shape == (0, 3, 32, 32)
