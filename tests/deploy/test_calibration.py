import pickle
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import detr
from detr.config import DataConfig
from detr.data.calibration_images import divide_images
from detr.data.synthetic import write_shapes
from detr.structures.identity import Lineage
from tests.deploy.conftest import PHOTO_SIZES, SIZE
from tests.inference.messages import naming


def files_of(split):
    return {split.path(image) for image in range(len(split))}


def test_photos_of_different_sizes_give_batches_of_one_size(exported, photos):
    loader = detr.calibration_loader(exported("detr"), photos)
    assert [batch.shape for batch in loader] == [(1, 3, *SIZE)] * len(PHOTO_SIZES)
    pixels = np.asarray(Image.open(loader.split.path(0)).resize(SIZE[::-1], Image.Resampling.BILINEAR)) / 255
    expected = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(loader[0][0].permute(1, 2, 0), expected, atol=1e-5)
    assert torch.equal(pickle.loads(pickle.dumps(loader))[-1], loader[len(loader) - 1])


def test_every_input_is_fed_by_name_in_whole_batches(exported, photos):
    file = exported("detr", "dynamic")
    forms = ("numpy", "named", "tuple")
    loaders = [detr.calibration_loader(file, photos, batch_size=3, form=form) for form in forms]
    session, shapes = onnxruntime.InferenceSession(file), []
    for arrays, named, (images, sizes) in zip(*loaders, strict=True):
        assert list(arrays) == list(named) == [each.name for each in session.get_inputs()]
        assert torch.equal(named["images"], images) and np.array_equal(arrays["sizes"], sizes)
        assert len(session.run(None, arrays)[0]) == 3
        assert not any(x[:, h:].any() or x[:, :, w:].any() for x, (h, w) in zip(images, sizes, strict=True))
        shapes.append(images.shape)
    assert len(shapes) == 2 and len(set(shapes)) == 1


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        (("dynamic",), {}, naming("tuple", "named", "--stretch")),
        (("dynamic",), {"form": "tuple", "batch_size": 8}, naming("batch_size", 8, len(PHOTO_SIZES))),
        ((), {"batch_size": 2}, naming("batch_size", "--dynamic")),
        ((), {"form": "list"}, naming("form", "list", "numpy")),
        ((), {"images": 0}, naming("images", 0, 1)),
    ],
)
def test_mistakes_are_named(exported, photos, flags, options, message):
    with pytest.raises(detr.InputError, match=message):
        detr.calibration_loader(exported("detr", *flags), photos, **options)


def test_a_damaged_photo_is_named_at_once_and_left_out(exported, photos, tmp_path, capsys):
    folder = shutil.copytree(photos, tmp_path / "photos")
    (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:200])
    assert len(detr.calibration_loader(exported("detr"), folder)) == len(PHOTO_SIZES)
    assert "cut.png" in capsys.readouterr().out
    for photo in folder.glob("?.png"):
        photo.unlink()
    with pytest.raises(detr.InputError, match=r"cut\.png"):
        detr.calibration_loader(exported("detr"), folder)


@pytest.mark.parametrize(("train", "val"), [(10, 4), (10, 0), (0, 10)])
def test_calibration_never_sees_the_reported_images(exported, tmp_path, train, val):
    data = write_shapes(tmp_path, train=train, val=val, size=(32, 32))
    images = divide_images(DataConfig(root=str(data)), "val", 100, Lineage())
    spare, reported = files_of(images.spare), files_of(images.reported)
    assert spare and reported and not spare & reported and len(spare | reported) == train + val
    if train:
        assert files_of(detr.calibration_loader(exported("detr"), data).split) == spare


def test_calibration_leaves_out_copies_of_the_reported_images(tmp_path):
    data = write_shapes(tmp_path, train=6, val=2, size=(32, 32))
    copy, *others = sorted((data / "train").iterdir())
    copy.write_bytes(next((data / "val").iterdir()).read_bytes())
    assert files_of(divide_images(DataConfig(root=str(data)), "val", 100, Lineage()).spare) == set(others)


def test_a_bare_folder_is_divided_too(photos):
    images = divide_images(DataConfig(root=str(photos)), "val", 100, Lineage())
    assert (len(images.spare), len(images.reported)) == (3, 4)
    assert files_of(images.spare) | files_of(images.reported) == set(photos.iterdir())
