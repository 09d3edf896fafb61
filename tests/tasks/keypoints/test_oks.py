"""Keypoint AP against pycocotools."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detr
from tests.data.files import write

PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
PERSON = ["nose", *(f"{side}_{part}" for part in PARTS for side in ("left", "right"))]


def made_up(folder, seed, category, with_boxes=True):
    """With crowds, objects without points, and more than 20 detections on an image."""
    rng, objects, results, count = np.random.default_rng(seed), [], [], len(category["keypoints"])
    for image in np.repeat(np.arange(1, 7), 6).tolist():
        box = np.r_[rng.uniform(0, 200, 2), rng.uniform(20, 190, 2)]
        points = box[:2] + box[2:] * rng.random((count, 2))
        flags = rng.integers(3, size=count) * (rng.random() < 0.8)
        common, crowd = {"image_id": image, "category_id": int(rng.integers(1, 3))}, int(rng.random() < 0.1)
        objects.append(
            common
            | {
                "id": len(objects) + 1,
                "bbox": box.tolist(),
                "area": 0.6 * box[2] * box[3],
                "iscrowd": crowd,
                "keypoints": np.c_[points * (flags > 0)[:, None], flags].ravel().tolist(),
                "num_keypoints": int((flags > 0).sum()),
            }
        )
        for _ in range(rng.choice([0, 1, 3, 25])):
            found = points + box[2:] * rng.normal(0, rng.choice([0.02, 0.05, 0.3]), points.shape)
            row = {"keypoints": np.c_[found, rng.random(count)].ravel().tolist(), "score": rng.random()}
            results.append(common | row | ({"bbox": box.tolist()} if with_boxes else {}))
    document = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 400, "height": 400} for n in range(1, 7)],
        "categories": [category | {"id": n, "name": f"kind{n}"} for n in (1, 2)],
        "annotations": objects,
    }
    return write(folder / "val.json", document), write(folder / "results.json", results)


@pytest.mark.parametrize(
    ("category", "sigmas"),
    [
        ({"keypoints": PERSON}, None),
        ({"keypoints": ["head", "tail"]}, [0.05, 0.05]),
        ({"keypoints": ["a", "b", "c"], "sigmas": [0.02, 0.1, 0.2]}, [0.02, 0.1, 0.2]),
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_the_figures_are_pycocotools(tmp_path, seed, category, sigmas):
    labels, results = made_up(tmp_path, seed, category, with_boxes=seed % 2)
    truth = COCO(str(labels))
    expected = COCOeval(truth, truth.loadRes(str(results)), "keypoints")
    if sigmas:
        expected.params.kpt_oks_sigmas = np.array(sigmas)
    expected.evaluate(), expected.accumulate(), expected.summarize()
    found = detr.evaluate(data=labels, results=results)["keypoints"]
    keys = "AP", "AP50", "AP75", "APm", "APl", "AR100", "ARm", "ARl"
    assert [found[key] for key in keys] == pytest.approx(expected.stats[[0, 1, 2, 3, 4, 5, 8, 9]], abs=1e-6)
    assert 0.02 < found["AP"] < 0.9 and found["max_detections"] == 20


def scored(folder, keypoints):
    common = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 50, 50]}
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 99, "height": 99}],
        "categories": [{"id": 1, "name": "a", "keypoints": list("wxyz")}],
        "annotations": [common | {"id": 1, "keypoints": [20, 20, 2, 30, 30, 1, 40, 40, 2, 0, 0, 0]}],
    }
    results = write(folder / "r.json", [common | {"score": 1, "keypoints": keypoints}])
    return detr.evaluate(data=write(folder / "val.json", document), results=results)


def test_the_error_in_pixels_is_of_the_labelled_points(tmp_path):
    error = scored(tmp_path, [23, 24, 1, 31, 30, 1, 40, 40, 1, 90, 90, 1])["keypoints"]["error"]
    assert error == {"unit": "pixels", "median": 1, "mean": 2}


def test_other_points_than_the_labels_have_are_refused(tmp_path):
    with pytest.raises(detr.InputError, match="same points"):
        scored(tmp_path, [20, 20, 1])
