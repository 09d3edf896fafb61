"""Outlines from the files to the targets."""

import base64
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw
from pycocotools import mask as coco
from torchvision.transforms import v2

import detr
from detr.cli import main
from detr.config import DataConfig
from detr.data.collate import Pad, with_shapes
from detr.data.datasets import open_dataset
from detr.data.seeding import global_generators_restored, seed_sample
from detr.data.transforms.presets import PRESETS, build_augmentation
from detr.structures.preprocessing import Preprocessing
from detr.tasks import SHAPE_TASKS
from detr.tasks.masks import Masks
from detr.tasks.masks.polygons import rle_of, traced
from detr.tasks.masks.rle import bitmap_of, checked_rle, for_json, patch_of, rle_of_patch, runs_of
from tests.data import files
from tests.data.files import (
    HEIGHT,
    WIDTH,
    coco_document,
    kinds,
    load,
    picture,
    training_splits,
    write,
    write_coco,
)

bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14))
CORNER = [10, 5, 50, 5, 50, 15, 20, 15, 20, 35, 10, 35]  # an L
PAIRS = np.reshape(CORNER, (-1, 2))
EXPECTED = np.zeros((HEIGHT, WIDTH), bool)
EXPECTED[5:15, 10:50] = EXPECTED[5:35, 10:20] = True


def encoded(bitmap):
    return coco.encode(np.asfortranarray(bitmap, np.uint8))


def masks_in(root):
    return files.masks(load(root, outlines=True).splits["train"])


@given(bitmaps)
def test_a_traced_outline_gives_back_every_pixel_and_hole(bitmap):
    assert (bitmap_of(rle_of(traced(bitmap), bitmap.shape)) == bitmap).all()


@given(bitmaps, st.tuples(*[st.integers(0, 2)] * 4))
def test_a_patch_is_encoded_as_its_whole_picture_would_be(patch, margins):
    whole = np.pad(patch, (margins[:2], margins[2:]))
    assert rle_of_patch(patch, margins[::2], whole.shape) == encoded(whole)
    again, corner = patch_of(encoded(whole))
    assert again.shape <= patch.shape and rle_of_patch(again, corner, whole.shape) == encoded(whole)


@given(st.text("0123456789:;<=>?@OPQo", max_size=8))
def test_only_runs_that_fill_their_picture_are_taken(counts):
    if rle := checked_rle(written := {"size": [3, 4], "counts": counts}):
        assert (bitmap_of(rle) == coco.decode(written)).all()
    else:
        assert counts not in ("<", "0<", "57")


def as_coco(root, segmentation):
    document = coco_document()
    document["annotations"] = [
        document["annotations"][0] | {"bbox": [10, 5, 40, 30], "segmentation": segmentation}
    ]
    write_coco(root, document)


def as_labelme(root, **shape):
    picture(root / "a.jpg")
    write(root / "a.json", {"shapes": [{"label": "cat", **shape}], "imagePath": "a.jpg"})


def as_cvat(root, shape):
    picture(root / "a.jpg")
    write(root / "annotations.xml", f'<annotations><image name="a.jpg">{shape}</image></annotations>')


def as_yolo(root):
    picture(root / "images" / "train" / "a.jpg")
    write(root / "labels" / "train" / "a.txt", " ".join(map(str, [0, *(PAIRS / (WIDTH, HEIGHT)).ravel()])))
    write(root / "data.yaml", "train: images/train\nnames: [cat]\n")


def as_label_studio(root):
    picture(root / "a.jpg")
    value = {"points": (100 * PAIRS / (WIDTH, HEIGHT)).tolist(), "polygonlabels": ["cat"]}
    write(
        root / "tasks.json", [{"data": {"image": "a.jpg"}, "annotations": [{"result": [{"value": value}]}]}]
    )


def png(bitmap):
    Image.fromarray(bitmap.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def runs(bitmap):
    return runs_of(encoded(bitmap)["counts"]).tolist()


ROW_RUNS = ", ".join(map(str, runs(EXPECTED[5:35, 10:50].T)))
WRITERS = {
    "coco": lambda root: as_coco(root, [CORNER]),
    "coco, overlapping parts": lambda root: as_coco(
        root, [[10, 5, 50, 5, 50, 15, 10, 15], [10, 5, 20, 5, 20, 35, 10, 35]]
    ),
    "coco, compressed": lambda root: as_coco(root, for_json(encoded(EXPECTED))),
    "coco, runs": lambda root: as_coco(root, {"size": [HEIGHT, WIDTH], "counts": runs(EXPECTED)}),
    "coco, runs as floats": lambda root: as_coco(
        root, {"size": [40.0, "80"], "counts": list(map(float, runs(EXPECTED)))}
    ),
    "coco, pairs": lambda root: as_coco(root, PAIRS.tolist()),
    "coco, a list of pairs": lambda root: as_coco(root, [PAIRS.tolist()]),
    "yolo": as_yolo,
    "labelme": lambda root: as_labelme(root, points=PAIRS.tolist()),
    "labelme, mask": lambda root: as_labelme(
        root, shape_type="mask", points=[[10, 5], [49, 34]], mask=png(EXPECTED[5:35, 10:50])
    ),
    "cvat": lambda root: as_cvat(
        root, f'<polygon label="cat" points="{";".join(f"{x},{y}" for x, y in PAIRS)}"/>'
    ),
    "cvat, mask": lambda root: as_cvat(
        root,
        f'<mask label="cat" left="10" top="5" width="40" height="30" rle="{ROW_RUNS}"/>',
    ),
    "label studio": as_label_studio,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_mask(tmp_path, name):
    WRITERS[name](tmp_path)
    (mask,) = masks_in(tmp_path)
    assert (mask == EXPECTED).all()
    assert open_dataset(DataConfig(root=str(tmp_path))).splits["train"].annotations.by_task == {}


def test_a_turned_ellipse_fills_its_area_and_its_box(tmp_path):
    as_cvat(tmp_path, '<ellipse label="cat" cx="40" cy="20" rx="20" ry="5" rotation="30"/>')
    (mask,) = masks_in(tmp_path)
    assert mask.sum() == pytest.approx(np.pi * 100, rel=0.05) and mask[28, 54] and not mask[12, 54]


@pytest.mark.parametrize("name", ["coco", "yolo", "voc", "label_studio"])
def test_converting_keeps_a_mask_with_a_hole(tmp_path, name):
    ring = EXPECTED.copy()
    ring[8:12, 30:40] = False
    as_coco(tmp_path / "data", for_json(encoded(ring)))
    options = ["-o", str(tmp_path / "out"), "--format", name]
    assert main(["data", "convert", str(tmp_path / "data"), *options]) == 0
    assert (masks_in(tmp_path / "out")[0] == ring).all()


@pytest.mark.parametrize("name", ["yolo", "label_studio"])
@pytest.mark.parametrize(
    "parts", [[[10, 5, 50, 5, 50, 15, 10, 15], [10, 5, 20, 5, 20, 35, 10, 35]], [[-20, 5, 50, 5, 10, 60]]]
)
def test_one_polygon_holds_parts_that_overlap_or_stick_out(tmp_path, name, parts):
    as_coco(tmp_path / "data", parts)
    options = ["-o", str(tmp_path / "out"), "--format", name]
    assert main(["data", "convert", str(tmp_path / "data"), *options]) == 0
    assert (masks_in(tmp_path / "out")[0] == masks_in(tmp_path / "data")[0]).all()
    written = (
        open_dataset(DataConfig(root=str(tmp_path / "out")), tasks=SHAPE_TASKS)
        .splits["train"]
        .annotations.by_task["masks"]
    )
    assert np.nanmin(written.points) >= 0 and np.nanmax(written.points[:, 1]) <= HEIGHT


@pytest.mark.parametrize(
    "spoilt", [[[1, 2]], [["a"] * 6], [[1, 2, 3, 4, 5]], {"size": [4, 4], "counts": "9"}, None]
)
def test_a_spoilt_outline_leaves_its_box_and_is_counted(tmp_path, capsys, spoilt):
    document = coco_document()
    for entry, segmentation in zip(document["annotations"], [[CORNER], spoilt, []], strict=True):
        entry["segmentation"] = segmentation
    document["annotations"][0]["bbox"] = [10, 5, 40, 30]
    write_coco(tmp_path, document)
    assert kinds(load(tmp_path, outlines=True)) == ["bad_outline"] * bool(spoilt)
    train, _ = training_splits(DataConfig(root=str(tmp_path), hold_out=0), tasks=[Masks()])
    assert train.labelled("masks").tolist() == [True, False, False]
    assert "Warning: 2 of 3 " in capsys.readouterr().out
    assert main(["data", "check", str(tmp_path), "--json", str(tmp_path / "check.json")]) == 0
    assert re.search(r"1 of 3 .*model\.masks=true", capsys.readouterr().out)
    assert json.loads((tmp_path / "check.json").read_bytes())["splits"]["train"]["outlines"] == 1


@pytest.mark.parametrize(
    "segmentation",
    [
        [(PAIRS * scale + shift).ravel().tolist()]
        for scale, shift in [(3, 0), (1.5, 0), (1, 20), (1 / WIDTH, 0), (0.1, 20), (1e9, 0)]
    ]
    + [for_json(encoded(EXPECTED[:, :60])), for_json(encoded(EXPECTED & False))],
)
def test_an_outline_that_does_not_fit_is_a_problem_and_leaves_its_box(tmp_path, segmentation):
    as_coco(tmp_path, segmentation)
    dataset = load(tmp_path, outlines=True)
    split = dataset.splits["train"]
    assert (kinds(dataset), split.boxes.tolist(), split.labelled("masks").any()) == (
        ["bad_outline"],
        [[10, 5, 40, 30]],
        False,
    )


@pytest.mark.parametrize(
    "write_dataset",
    [
        lambda root: as_cvat(root, '<mask label="cat" left="10" top="5" width="40" height="30" rle="1, 2"/>'),
        lambda root: as_labelme(root, shape_type="mask", points=[[10, 5], [49, 34]], mask="bm8="),
    ],
)
def test_a_tools_damaged_mask_is_a_problem_and_leaves_its_box(tmp_path, write_dataset):
    write_dataset(tmp_path)
    dataset = load(tmp_path, outlines=True)
    assert (kinds(dataset), dataset.splits["train"].boxes.tolist()) == (["bad_outline"], [[10, 5, 40, 30]])


def test_a_dataset_without_outlines_is_refused(tmp_path):
    write_coco(tmp_path / "data")
    with pytest.raises(detr.InputError, match=r"model\.masks=false"):
        detr.train(
            "auto",
            {"data.root": tmp_path / "data", "model.masks": True, "train.output_dir": tmp_path / "run"},
        )


@pytest.fixture(scope="module")
def triangles(tmp_path_factory):
    """Each image has one lopsided white triangle on black, so that a wrong turn or mirror shows."""
    root, rng, document = tmp_path_factory.mktemp("triangles"), np.random.default_rng(0), coco_document()
    document["images"], document["annotations"] = [], []
    for number in range(4):
        points = np.array([(0, 0), (110, 15), (25, 90)]) + rng.integers(10, 50, 2)
        ImageDraw.Draw(image := Image.new("RGB", (200, 160))).polygon(
            (points - 0.5).ravel().tolist(), "white"
        )
        image.save(root / f"{number}.png")
        document["images"].append({"id": number, "file_name": f"{number}.png", "width": 200, "height": 160})
        document["annotations"].append(
            {"image_id": number, "category_id": 1, "segmentation": [points.ravel().tolist()]}
        )
    return open_dataset(DataConfig(root=str(write(root / "train.json", document))), tasks=SHAPE_TASKS).splits[
        "train"
    ]


def shifted(sample, rng):
    canvas = Image.new("RGB", sample.image.size)
    canvas.paste(sample.image, (9, 0))
    return sample.moved(canvas, shift=(9, 0))


def careless(sample, rng):
    return type(sample)(sample.image, sample.boxes, sample.labels)


def half_shifted(sample, rng):
    return replace(sample, boxes=sample.boxes + 9).clipped()


TURNED = v2.Compose([v2.RandomRotation(40), v2.SanitizeBoundingBoxes()])
PADDED = v2.Pad(4, fill=(9, 8, 7))
WARPS = [{"name": "Rotate", "p": 1}, {"name": "Perspective", "p": 1}, {"name": "Transpose"}]
VARIANTS = {name: {"preset": name} for name in PRESETS if "mixup" not in name} | {
    "tiles": {"preset": "crops", "tile": 96},
    "albumentations": {"preset": "mosaic", "albumentations": WARPS},
    "own": {"preset": "hflip", "transforms": [f"{__name__}:shifted", f"{__name__}:TURNED"]},
}


def augmented(split, options, seed):
    config = DataConfig(image_size=160, max_size=260, **options)
    steps = Preprocessing(config.resize_rule())
    with global_generators_restored():
        sample = build_augmentation(config, steps)(split, seed % 4, seed_sample(seed, 0, 0))
    return sample, with_shapes(Pad()([sample], steps).targets[0], sample).by_task["masks"].numpy()


@pytest.mark.parametrize("name", VARIANTS)
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6))
def test_a_mask_still_covers_its_objects_pixels(triangles, name, seed):
    sample, masks = augmented(triangles, VARIANTS[name], seed)
    for box, mask in zip(sample.boxes, masks, strict=True):
        seen = np.asarray(
            sample.image.convert("L").resize(mask.shape, Image.Resampling.BILINEAR, tuple(box)), float
        )
        if (box[2:] - box[:2]).min() < 25 or np.ptp(seen) < 60:
            continue  # its edge is most of it, or no edge shows
        bright = seen > (seen.min() + seen.max()) / 2
        assert (mask & ~bright).mean() < 0.05
        assert len(masks) > 1 or (bright & ~mask).mean() < 0.05  # a box may also hold some of another object


@given(seed=st.integers(0, 10**6))
@settings(max_examples=12)
def test_a_blend_keeps_the_masks_of_both_pictures(triangles, seed):
    sample, masks = augmented(triangles, {"preset": "mosaic_mixup"}, seed)
    for box, mask in zip(sample.boxes, masks, strict=True):
        seen = np.asarray(sample.image.convert("L").resize(mask.shape, Image.Resampling.BILINEAR, tuple(box)))
        assert (box[2:] - box[:2]).min() < 25 or (mask & (seen < 40)).mean() < 0.05


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("careless", "careless.*sample.moved"),
        ("half_shifted", "half_shifted.*sample.moved"),
        ("PADDED", "give a colour as fill="),
    ],
)
def test_a_transform_that_cannot_carry_the_outlines_is_named(triangles, name, message):
    with pytest.raises(detr.InputError, match=message):
        augmented(triangles, {"transforms": [f"{__name__}:{name}"]}, 0)
