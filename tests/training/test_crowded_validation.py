"""What validation logs and keeps when COCO's cap would cut detections."""

import json

import numpy as np
import pytest
from PIL import Image

import detr
from detr.runs.position import Position
from detr.structures.migrations import current_training
from tests.evaluation.cases import as_coco, make_split, perfect_table
from tests.training.runs import train


def test_the_best_weights_are_those_with_the_best_ap_of_every_detection():
    first = Position(step=1).after_evaluation({"AP": 0.5}, 100, 0.5)
    second = first.after_step(1, 9, False).after_evaluation({"AP": 0.4}, 100, 0.7)
    third = second.after_step(1, 9, False).after_evaluation({"AP": 0.6}, 100, 0.6)
    assert (third.best_step, third.best, third.stale) == (2, {"AP": 0.4}, 1)
    figures_alone = {"step": 2, "best_step": 1, "best": {"AP": 0.5}}
    older = Position(**current_training({"position": figures_alone, "used": {}})["position"])
    assert older.after_evaluation({"AP": 0.4}, 100, 0.4).best_step == 1


def test_a_run_logs_the_cap_and_the_figures_that_eval_gives(tmp_path):
    split = make_split([(0, 0, 40 * (n % 15), 40 * (n // 15), 36, 36) for n in range(150)], names=["a"])
    for seed, name in enumerate(("train", "val")):
        (tmp_path / "data" / name).mkdir(parents=True)
        noise = np.random.default_rng(seed).integers(256, size=(480, 640, 3), dtype=np.uint8)
        Image.fromarray(noise).save(tmp_path / "data" / name / "0.png")
        labels = json.dumps(as_coco(split, perfect_table(split))[0])
        (tmp_path / "data" / name / "_annotations.coco.json").write_text(labels, encoding="utf-8")
    run = train(tmp_path / "data", tmp_path / "run", {"train.epochs": 1, "train.batch_size": 1})
    logged = json.loads((run.folder / "metrics.jsonl").read_text(encoding="utf-8").splitlines()[-1])
    figures = detr.evaluate(run.folder)
    assert logged["max_detections"] == figures["max_detections"] == 1000
    assert run.metrics == pytest.approx(figures.metrics.figures)
    assert detr.load(run.best).settings.threshold == pytest.approx(figures["threshold"])
