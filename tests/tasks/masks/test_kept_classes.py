"""Masks from the model in `train.init_from`."""

import numpy as np
from pycocotools.mask import decode

import detr
from detr.tasks.masks.polygons import rle_of
from detr.training import session
from detr.weights.file import save_weights
from tests.tiny import tiny_model
from tests.training.runs import assert_same_end, entries, train, train_auto


def test_the_old_models_masks_are_trained_on_and_outlast_a_resume(few_shapes, tmp_path, monkeypatch):
    plans, make_plan = [], session.make_plan
    monkeypatch.setattr(session, "make_plan", lambda *given: plans.append(make_plan(*given)) or plans[-1])
    old = tiny_model(("star",), overrides={"model.masks": True}).with_settings(threshold=0.001)
    save_weights(old, source := tmp_path / "old.safetensors")
    keys = {"model.masks": True, "train.init_from": source, "train.keep_classes": True, "train.epochs": 1}
    whole = train(few_shapes, tmp_path / "whole", keys)

    split = plans[0].train
    kept = split.annotations[split.rows(0)][2:]  # after the image's own two
    ours = [decode(rle_of(outline, (64, 64))).sum() for outline in kept.by_task["masks"].each()]
    found = detr.load(source).predict(split.path(0))
    theirs = found.masks.sum((1, 2))
    assert np.count_nonzero(ours) >= 3 and set(ours) <= set(theirs)

    train(few_shapes, tmp_path / "cut", keys | {"train.max_steps": 2})
    source.unlink()
    assert_same_end(train(few_shapes, tmp_path / "cut", keys | {"train.resume": True}).folder, whole.folder)


def test_a_run_that_inherited_masks_resumes_with_them_where_its_source_is_not_named(few_shapes, tmp_path):
    save_weights(tiny_model(overrides={"model.masks": True}), source := tmp_path / "source.safetensors")
    train_auto(few_shapes, tmp_path / "run", {"train.init_from": source, "train.max_steps": 1})
    train_auto(few_shapes, tmp_path / "run", {"train.resume": True, "train.max_steps": 2})
    assert [entry["step"] for entry in entries(tmp_path / "run", "loss_mask")] == [1, 2]
