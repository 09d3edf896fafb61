import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detr.config import DataConfig
from detr.data.seeding import global_generators_restored, seed_sample
from detr.data.transforms import libraries, presets
from detr.data.transforms.presets import PRESETS, build_augmentation
from detr.errors import did_you_mean
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from tests.data.files import load, write
from tests.data.naming import Not, refused

SIZE = Preprocessing(ShortSide(160, 266))
# Height, width and the boxes, as fractions. Class n is painted in channel n, on black.
SCENES = [
    (200, 300, [(0, 0.1, 0.1, 0.3, 0.4), (1, 0.55, 0.5, 0.4, 0.5)]),
    (301, 203, [(2, 0.0, 0.6, 0.5, 0.3), (0, 0.6, 0.05, 0.3, 0.3)]),
    (960, 1280, [(1, 0.3, 0.2, 0.25, 0.35)]),  # large enough to be decoded at a reduced size
    (250, 250, []),
]
AWKWARD = [
    (150, 7350, [(0, 0.5, 0.2, 0.0005, 0.02)]),
    (20, 20, [(1, 0, 0, 1, 1)]),
    (1, 9, [(2, 0, 0, 0.5, 1)]),
]


def paint(root, scenes):
    for name, (height, width, boxes) in enumerate(scenes):
        pixels, rows = np.zeros((height, width, 3), np.uint8), []
        for label, x, y, w, h in boxes:
            left, top, right, bottom = np.rint(np.multiply((x, y, x + w, y + h), (width, height) * 2)).astype(
                int
            )
            pixels[top:bottom, left:right, label] = 255
            centre = (left + right) / 2 / width, (top + bottom) / 2 / height
            rows.append(" ".join(map(str, (label, *centre, (right - left) / width, (bottom - top) / height))))
        Image.fromarray(pixels).save(root / f"{name}.jpg", quality=100, subsampling=0)
        write(root / f"{name}.txt", "\n".join(rows))
    write(root / "classes.txt", "red\ngreen\nblue")
    return load(root).split("train")


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    return paint(tmp_path_factory.mktemp("painted"), SCENES)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return paint(tmp_path_factory.mktemp("awkward"), AWKWARD + SCENES[:1])


def draw(augmentation, split, index, seed):
    with global_generators_restored():
        return augmentation(split, index, seed_sample(seed, 0, 0))


def augmentation_of(plain=False, size=SIZE, **keys):
    return build_augmentation(DataConfig(**keys), size, plain)


def inside(sample, box, margin):
    left, top, right, bottom = box
    y, x = np.ogrid[: sample.image.height, : sample.image.width]
    return (
        (x + 0.5 > left - margin)
        & (x + 0.5 < right + margin)
        & (y + 0.5 > top - margin)
        & (y + 0.5 < bottom + margin)
    )


@pytest.fixture(scope="module", params=PRESETS)
def keeping_colours(request):
    """Each preset, but for the steps that move paint from one channel to another."""
    from torchvision.transforms import v2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(v2, "RandomPhotometricDistort", v2.Identity)
        patch.setattr(presets, "_STRONG", presets._STRONG[:2])
        return request.param, augmentation_of(preset=request.param)


@given(index=st.integers(0, len(SCENES) - 1), seed=st.integers(0, 10**6))
def test_a_box_still_covers_its_pixels(painted, keeping_colours, index, seed):
    name, augmentation = keeping_colours
    sample = draw(augmentation, painted, index, seed)
    pixels = np.asarray(sample.image, int)
    # The grey of a zoomed-out canvas is no paint. In a mixup, two paints may overlap at half strength.
    painted_in = pixels > 60 if "mixup" in name else pixels - pixels.min(2, keepdims=True) > 100
    for box, label in zip(sample.boxes, sample.labels, strict=True):
        core = inside(sample, box, -1.5)
        assert painted_in[core, label].sum() >= (0.9 if name == "copy_paste" else 1) * core.sum() - 1e-9
    # And all paint has a box, but in the presets that leave small remnants at a cut unlabelled.
    if name in ("basic", "hflip", "multiscale", "detr", "lsj", "strong_album"):
        for label in range(3):
            stray = painted_in[:, :, label].copy()
            for box in sample.boxes[sample.labels == label]:
                stray &= ~inside(sample, box, 1.5)
            assert not stray[3:-3, 3:-3].any()


@pytest.mark.parametrize("preset", PRESETS)
def test_no_box_is_empty_or_outside_and_no_sample_too_large(awkward, preset):
    augmentation = pickle.loads(pickle.dumps(augmentation_of(preset=preset)))
    largest = np.array(augmentation.largest_sizes(awkward.sizes))
    boxes = 0
    for seed in range(32):
        sample = draw(augmentation, awkward, seed % len(awkward), seed)
        assert sample.image.mode == "RGB" and len(sample.boxes) == len(sample.labels)
        assert (sample.boxes[:, 2:] > sample.boxes[:, :2]).all()
        assert (sample.boxes >= 0).all() and (sample.boxes <= sample.image.size * 2).all()
        assert (sample.size <= largest).all(1).any()
        boxes += len(sample.boxes)
    assert boxes >= 16


@pytest.mark.parametrize("preset", PRESETS)
def test_a_sample_is_a_function_of_its_seed(painted, preset):
    one, other = augmentation_of(preset=preset), augmentation_of(preset=preset)
    pictures = [draw(one, painted, 0, seed).image.tobytes() for seed in range(8)]
    assert pictures[::-1] == [draw(other, painted, 0, seed).image.tobytes() for seed in reversed(range(8))]
    assert (len(set(pictures)) == 1) == (preset == "basic")


@pytest.mark.parametrize("preset", ["mosaic", "mixup", "mosaic_mixup", "copy_paste"])
def test_mixing_brings_in_other_images_until_the_plain_epochs(painted, preset):
    def boxes_on_the_empty_image(plain):
        augmentation = augmentation_of(plain, preset=preset)
        return sum(len(draw(augmentation, painted, 3, seed).boxes) for seed in range(12))

    assert boxes_on_the_empty_image(plain=False) > 0
    assert boxes_on_the_empty_image(plain=True) == 0


def test_basic_is_the_preprocessing_of_evaluation(painted):
    from detr.data.preprocessing import resize
    from detr.media.images import read_image

    expected = resize(read_image(painted.path(1)), SIZE.resized(301, 203)).permute(1, 2, 0)
    assert np.array_equal(draw(augmentation_of(preset="basic"), painted, 1, 0).image, expected)


@pytest.mark.parametrize(
    ("size", "step"), [(Preprocessing(ShortSide(800, 1333)), 32), (Preprocessing(ShortSide(100, 166)), 4)]
)
def test_the_papers_sizes_scale(painted, size, step):
    augmentation = augmentation_of(size=size, preset="detr")
    sides = {min(draw(augmentation, painted, 0, seed).size) for seed in range(70)}
    assert sides == set(range(15 * step, 26 * step, step))


def test_flips_can_be_turned_off(painted):
    def left_edges(flip):
        augmentation = augmentation_of(preset="hflip", flip=flip)
        return {round(draw(augmentation, painted, 0, seed).boxes[0, 0]) for seed in range(12)}

    assert (left_edges(True), left_edges(False)) == ({24, 144}, {24})


def test_listed_albumentations_draw_independently(painted):
    listed = [
        {"name": "HorizontalFlip", "p": 0.5},
        {"name": "OneOf", "transforms": [{"name": "VerticalFlip"}]},
    ]
    augmentation = pickle.loads(pickle.dumps(augmentation_of(preset="basic", albumentations=listed)))
    samples = [draw(augmentation, painted, 0, seed) for seed in range(30)]
    assert {tuple(sample.boxes[0, :2].round()) for sample in samples} == {
        (24, 16),
        (144, 16),
        (24, 80),
        (144, 80),
    }
    assert all(np.asarray(s.image)[inside(s, s.boxes[0], -1.5), 0].min() > 200 for s in samples)
    assert draw(augmentation, painted, 3, 0).boxes.shape == (0, 4)
    plain = augmentation_of(plain=True, preset="basic", albumentations=listed)
    assert len({draw(plain, painted, 0, seed).image.tobytes() for seed in range(8)}) == 1


def test_albumentations_stays_offline():
    libraries.Albumentations([{"name": "Blur"}])
    assert libraries.os.environ["NO_ALBUMENTATIONS_UPDATE"]


def test_own_torchvision_transform(painted):
    sample = draw(augmentation_of(preset="basic", transforms=["tests.data.own:upside_down"]), painted, 0, 0)
    assert sample.boxes[0].round().tolist() == [24, 80, 96, 144]
    assert np.asarray(sample.image)[inside(sample, sample.boxes[0], -1.5), 0].min() > 200


@pytest.mark.parametrize(
    ("keys", "facts"),
    [
        ({"preset": "mosiac"}, ["data.preset", did_you_mean("mosiac", ["mosaic"]).strip()]),
        ({"albumentations": [{"name": "Blurr"}]}, ["data.albumentations", "Blurr", "Blur"]),
        ({"albumentations": [{"p": 1}]}, ["data.albumentations", "name", {"p": 1}]),
        ({"albumentations": [{"name": "GaussNoise", "var_limit": 3}]}, ["var_limit"]),
        ({"albumentations": [{"name": "RandomCrop"}]}, ["RandomCrop"]),
        ({"albumentations": [{"name": "Normalize"}]}, ["data.albumentations", "Normalize"]),
        ({"transforms": ["no_such_module:step"]}, ["no_such_module"]),
        ({"transforms": ["math:pi"]}, ["data.transforms", "math:pi", Not(AttributeError)]),
    ],
)
def test_mistakes_show_at_once(keys, facts):
    with refused(*facts):
        augmentation_of(**keys)
