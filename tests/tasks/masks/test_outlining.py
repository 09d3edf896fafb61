"""`detr data outline`. The quick tests have a stand-in for SAM that outlines whatever is bright in a box."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image, ImageDraw

import detr
from detr.cli import main
from tests.data.files import load, masks, snapshot

SIZE = (2048, 1200)
DISCS = [[100, 100, 600, 400], [900, 700, 300, 300], [1900, 30, 24, 24], [1940, 60, 20, 20]]
OWN = {"bbox": [1300, 100, 200, 200], "segmentation": [[1300, 100, 1500, 100, 1300, 300]]}
EMPTY, CROWD = {"bbox": [20, 900, 100, 100]}, {"bbox": [1500, 900, 200, 200], "iscrowd": 1}


class BrightFinder(torch.nn.Module):
    config = SimpleNamespace(prompt_encoder_config=SimpleNamespace(image_size=1024))

    def __init__(self):
        super().__init__()
        self.encoded, self.most = 0, np.inf

    def get_image_embeddings(self, pixels):
        if self.encoded >= self.most:
            raise KeyboardInterrupt
        self.encoded += 1
        return [F.avg_pool2d(pixels[:, :1], 4)]

    def forward(self, image_embeddings, input_boxes, multimask_output):
        logits = torch.full((input_boxes.shape[1], 256, 256), -2.0)
        for own, (left, top, right, bottom) in zip(logits, (input_boxes[0] / 4).int().tolist(), strict=True):
            inside = slice(top, bottom + 1), slice(left, right + 1)
            own[inside] = image_embeddings[0][0, 0][inside]
        return SimpleNamespace(
            pred_masks=logits[None, :, None], iou_scores=torch.full((1, len(logits), 1), 0.75)
        )


@pytest.fixture
def sam(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(transformers.Sam2Model, "from_pretrained", lambda *_, **__: finder)
    return (finder := BrightFinder())


def discs(boxes):
    image = Image.new("L", SIZE)
    for x, y, width, height in boxes:
        ImageDraw.Draw(image).ellipse((x, y, x + width - 1, y + height - 1), 255)
    return image


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data" / "train").mkdir(parents=True)
    discs(DISCS).save(folder / "1.png")
    discs(DISCS[:1]).save(folder / "2.png")
    first = [*({"bbox": box} for box in DISCS), OWN, EMPTY, CROWD]
    document = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": SIZE[0], "height": SIZE[1]} for n in (1, 2)],
        "categories": [{"id": 1, "name": "disc"}],
        "annotations": [
            {"image_id": 1 + (n == 7), "category_id": 1} | each for n, each in enumerate([*first, first[0]])
        ],
    }
    (folder / "labels.json").write_text(json.dumps(document), encoding="utf-8")
    return folder.parent


def ious(folder):
    found = masks(load(folder, outlines=True).split("train"))
    return [
        (own & true).sum() / (own | true).sum()
        for own, true in zip(found, (np.array(discs([box])) > 0 for box in DISCS), strict=False)
    ]


def test_boxes_get_masks_and_all_else_stays(data, sam, tmp_path):
    before, out = snapshot(data), tmp_path / "out"
    assert main(["data", "outline", str(data), "-o", str(out), "--model", str(tmp_path)]) == 0

    assert min(ious(out)) > 0.85
    assert sam.encoded == 3  # each image, and one tile for both small discs
    old, new = (load(each, outlines=True) for each in (data, out))
    assert new.problems == [] and snapshot(data) == before
    old, new = old.split("train"), new.split("train")
    assert new.boxes.tolist() == old.boxes.tolist() and new.crowd.tolist() == old.crowd.tolist()
    assert new.labelled("masks").tolist() == (~old.crowd).tolist()
    assert np.array_equal(masks(new)[4], masks(old)[4]) and masks(new)[5].sum() == 100 * 100
    with (out / "model_outlines.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["confidence"]) for row in rows] == [0] + [0.75] * 5 and float(rows[0]["x"]) == 20
    assert (detr.convert_data(out, tmp_path / "yolo", format="yolo") / "model_outlines.csv").is_file()


def test_it_goes_on_after_an_interruption(data, sam, tmp_path):
    sam.most = 2
    with pytest.raises(KeyboardInterrupt):
        detr.outline_data(data, tmp_path / "out", model=tmp_path)
    sam.most = 3
    assert min(ious(detr.outline_data(data, tmp_path / "out", model=tmp_path))) > 0.85
    assert not list((tmp_path / "cache").rglob("*.npz"))


def test_a_folder_without_a_model_is_refused(data, tmp_path):
    with pytest.raises(detr.InputError, match="--model"):
        detr.outline_data(data, tmp_path / "out", model=data)


@pytest.mark.slow
def test_the_real_sam_outlines_large_and_small_discs(data, tmp_path):
    assert min(ious(detr.outline_data(data, tmp_path / "out"))) > 0.8


def test_a_second_round_keeps_the_marks_of_the_first(data, sam, tmp_path):
    first = detr.outline_data(data, tmp_path / "first", model=tmp_path)
    labels = json.loads((file := first / "annotations" / "instances_train.json").read_bytes())
    labels["annotations"].append({"id": 99, "image_id": 2, "category_id": 1, "bbox": [5, 5, 90, 90]})
    file.write_text(json.dumps(labels), encoding="utf-8")
    second = detr.outline_data(first, tmp_path / "second", model=tmp_path)
    assert len((second / "model_outlines.csv").read_bytes().splitlines()) == 1 + 7
