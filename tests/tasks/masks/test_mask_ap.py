"""Mask AP against pycocotools."""

import json
import re

import numpy as np
import pytest
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detr
from detr.tasks.masks.rle import for_json
from tests.data.files import write

SIZE = (150, 200)


def star(rng):
    angles, radius = np.sort(rng.uniform(0, 2 * np.pi, 9)), rng.choice([12, 35, 70])
    centre = rng.uniform(radius, np.subtract(SIZE[::-1], radius))
    return centre + radius * rng.uniform(0.6, 1, (9, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)


def rle(polygons):
    return coco.merge(coco.frPyObjects([each.ravel().tolist() for each in polygons], *SIZE))


def made_up(folder, seed):
    rng, objects, results = np.random.default_rng(seed), [], []
    for image in np.repeat(np.arange(1, 9), 5).tolist():
        polygons, kind = (
            [star(rng) for _ in range(rng.integers(1, 3))],
            rng.choice(["polygon", "rle", "crowd"], p=[0.6, 0.3, 0.1]),
        )
        common = {"image_id": image, "category_id": int(rng.integers(1, 3))}
        objects.append(
            common
            | {
                "id": len(objects) + 1,
                "iscrowd": int(kind == "crowd"),
                "bbox": coco.toBbox(rle(polygons)).tolist(),
            }
            | {"area": int(coco.area(rle(polygons)))}
            | {
                "segmentation": [each.ravel().tolist() for each in polygons]
                if kind == "polygon"
                else for_json(rle(polygons))
            }
        )
        for _ in range(rng.integers(4)):
            found = rle([each + rng.normal(0, rng.choice([0.5, 3, 9]), each.shape) for each in polygons])
            results.append(
                common
                | {
                    "bbox": coco.toBbox(found).tolist(),
                    "segmentation": for_json(found),
                    "score": round(rng.random(), 1),
                }
            )
    images = [{"id": n, "file_name": f"{n}.jpg", "height": SIZE[0], "width": SIZE[1]} for n in range(1, 9)]
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    return write(
        folder / "val.json", {"info": {}, "images": images, "annotations": objects, "categories": categories}
    ), results


def by_pycocotools(labels, results, kind):
    truth = COCO(labels)
    evaluation = COCOeval(truth, truth.loadRes(str(results)), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return [None if value < 0 else value for value in evaluation.stats]


@pytest.mark.parametrize("with_boxes", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_all_twelve_figures_are_pycocotools(tmp_path, seed, with_boxes):
    labels, rows = made_up(tmp_path, seed)
    rows = [{key: value for key, value in row.items() if with_boxes or key != "bbox"} for row in rows]
    found = detr.evaluate(data=labels, results=(results := write(tmp_path / "results.json", rows)))
    for metrics, kind in ((found.metrics, "bbox"), (found.by_task["masks"], "segm")):
        assert list(metrics.figures.values()) == pytest.approx(
            by_pycocotools(labels, results, kind), abs=1e-6
        )
    assert 0.05 < found["masks"]["AP"] < found["AP"]


def test_an_object_without_an_outline_is_not_a_miss(tmp_path, capsys):
    labels, _ = made_up(tmp_path, 0)
    document = json.loads(labels.read_bytes())
    objects = [each for each in document["annotations"] if not each["iscrowd"]]
    rows = [each | {"score": 1} for each in objects[1:]]
    del objects[0]["segmentation"]
    found = detr.evaluate(data=write(labels, document), results=write(tmp_path / "results.json", rows))
    assert found["masks"]["AP"] == pytest.approx(1) and found["AP"] < 0.99
    assert f"Warning: 1 of {len(objects)} " in capsys.readouterr().out


@pytest.mark.parametrize(
    "mask", [{"size": list(SIZE), "counts": "12"}, {"size": [3, 4], "counts": "<"}, "text"]
)
def test_a_mask_that_does_not_fit_its_image_is_named(tmp_path, capsys, mask):
    labels, rows = made_up(tmp_path, 0)
    rows[2]["segmentation"] = mask
    assert detr.evaluate(data=labels, results=write(tmp_path / "results.json", rows)).by_task == {}
    assert re.search("Warning: .*segmentation.* 3 ", capsys.readouterr().out)
    rows = [row | {"bbox": []} for row in rows]
    with pytest.raises(detr.InputError, match=r"segmentation.* 3 .* \[150, 200\]"):
        detr.evaluate(data=labels, results=write(tmp_path / "results.json", rows))
