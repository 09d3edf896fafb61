"""All of a dataset's images of more than 8 bits share one scale, which the weights keep."""

import numpy as np
import pytest
from PIL import Image

import detr
from detr import InputError
from detr.config import load_config
from tests.data.files import load, picture, write
from tests.training.runs import assert_same_end, config_for, train


def shot(number, warm, hot, background, dtype):
    values = np.full((64, 64), background, dtype)
    values[20:50, 2 * (number // 2) :][:, :30] = (warm, hot)[number % 2]
    return values


def thermal(root, warm=30000, hot=37000, background=29500, dtype=np.uint16):
    for split, numbers in (("train", range(8)), ("val", (8, 9))):
        rows = [f"{n}.tif,{('warm', 'hot')[n % 2]},{n // 2 * 2},20,{n // 2 * 2 + 30},50" for n in numbers]
        write(root / split / "boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
        for number in numbers:
            Image.fromarray(shot(number, warm, hot, background, dtype)).save(root / split / f"{number}.tif")
    return root


def seen(model, *pictures):
    return [found.image.getpixel((20, 35))[0] for found in detr.load(model).predict(list(pictures))]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = thermal(tmp_path_factory.mktemp("thermal"))
    return root, train(root, tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ((30000, 37000, 29500, np.uint16), [17, 255]),
        ((25.5, 60.5, 20.5, np.float32), [32, 255]),
        ((40000, 50000, 10000, np.uint16), [156, 195]),  # they fill their type, which stays their scale
    ],
)
def test_a_value_has_one_level_in_every_image(tmp_path, values, levels):
    val = load(thermal(tmp_path, *values)).splits["val"]
    assert [val.picture(image).getpixel((20, 35))[0] for image in (0, 1)] == levels


def test_a_rare_and_tiny_target_is_not_clipped(tmp_path):
    for number in range(150):
        values = np.random.default_rng(number).integers(29450, 29550, (16, 16), np.uint16)
        values[4:6, 4:6], values[12, 12] = 37000 if number == 77 else 30000, 65535  # and a dead pixel
        Image.fromarray(values).save(tmp_path / f"{number}.png")
    rows = [f"{n}.png,{'hot' if n == 77 else 'warm'},3,3,7,7" for n in range(150)]
    write(tmp_path / "boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    assert load(tmp_path).splits["train"].contrast == pytest.approx((29450, 37000), abs=30)


def test_the_weights_keep_it_for_files_and_arrays(run):
    root, result = run
    array = shot(8, 30000, 37000, 29500, np.uint16)
    assert seen(result.best, root / "val" / "8.tif", root / "val" / "9.tif", array) == [17, 255, 17]
    photo = picture(root.parent / "photo.png", (64, 64))
    assert seen(result.best, photo) == [Image.open(photo).getpixel((20, 35))[0]]


def test_a_resume_keeps_it(run, tmp_path):
    train(run[0], tmp_path, {"train.max_steps": 3})
    assert_same_end(train(run[0], tmp_path, {"train.resume": True}).folder, run[1].folder)


@pytest.mark.parametrize(("hot", "expected"), [(36000, (29500, 37000)), (45000, (29500, 45000))])
def test_fine_tuning_keeps_a_scale_that_suits_the_new_images(run, tmp_path, hot, expected):
    keys = {"train.init_from": run[1].best, "train.max_steps": 1}
    tuned = train(thermal(tmp_path / "data", 30100, hot), tmp_path / "run", keys)
    assert detr.load(tuned.last).settings.preprocessing.contrast == expected


def test_a_dataset_from_python_is_measured_too(tmp_path):
    data = [
        (shot(n, 30000, 37000, 29500, np.uint16), {"boxes": [[2, 20, 30, 50]], "labels": ["a"]})
        for n in range(8)
    ]
    result = detr.train(config_for("none", tmp_path, {"train.max_steps": 1}), train_data=data)
    assert detr.load(result.last).settings.preprocessing.contrast == (29500, 37000)


def test_the_user_may_state_it(run):
    assert load(run[0], contrast=[29500, 30000]).splits["val"].picture(0).getpixel((20, 35))[0] == 255
    for text in ("[5,1]", "[1,2,3]"):
        with pytest.raises(InputError, match=r"data\.contrast"):
            load_config("auto", [f"data.contrast={text}"])
