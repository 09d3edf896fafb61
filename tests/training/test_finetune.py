import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

import detr
from detr.config.loading import shipped_configs
from detr.data.synthetic import write_shapes
from detr.structures.classes import Classes
from detr.training import session
from detr.weights.file import save_weights
from detr.weights.sources import load_model
from detr.weights.transfer import transfer
from tests.tiny import tiny_model
from tests.training.runs import OVERFITTING, assert_same_end, checkpoints, entries, train

# 91 rows, as a published model has, two of which the shapes have too.
NAMES = ["", *(f"class {number}" for number in range(1, 91))]
NAMES[20], NAMES[80] = "Triangle", "circle"
COCO_LIKE = Classes(tuple(NAMES), tuple(range(91)))


@pytest.mark.parametrize("name", ["relation_detr", "dn_deformable_pp", "detr"])
def test_class_rows_are_kept_by_name_and_query_tables_are_cut_or_grown(name):
    source = tiny_model(COCO_LIKE, name, seed=1)
    old = source.module.state_dict()
    for queries in (5, 20):
        target = tiny_model(name=name, overrides={"model.queries": queries})
        fresh = {key: tensor.clone() for key, tensor in target.module.state_dict().items()}
        report = transfer(source, target)
        assert (report.kept_classes, report.new_classes, report.fresh) == (
            ["circle", "triangle"],
            ["square"],
            [],
        )
        by_class = []
        for key, new in target.module.state_dict().items():
            if old[key].shape[:1] in ((91,), (92,)):
                by_class.append(key)
                assert new[[0, 2]].equal(old[key][[80, 20]]) and new[1].equal(fresh[key][1])
                assert new[3:].equal(old[key][91:])  # "no object"
            elif old[key].shape != new.shape:
                assert new[:12].equal(old[key][:queries]) and new[12:].equal(fresh[key][12:])
            else:
                assert new.equal(old[key])
        assert len(by_class) == {"relation_detr": 9, "dn_deformable_pp": 5, "detr": 2}[name]


def finetune(data, folder, source, overrides=None):
    settings = {
        "data.root": data,
        "train.output_dir": folder,
        "train.init_from": source,
        "train.max_steps": 2,
    }
    return detr.train("finetune", settings | {"train.trackers": []} | (overrides or {}))


@pytest.mark.parametrize("name", ["dab_deformable_pp", "detr"])
def test_finetune_takes_the_architecture_and_resumes_without_its_source(few_shapes, tmp_path, capsys, name):
    source, file = tiny_model(COCO_LIKE, name), tmp_path / "source.safetensors"
    save_weights(source, file)
    whole = finetune(few_shapes, tmp_path / "whole", file, {"model.queries": 7})
    assert re.search(r"2 \(circle, triangle\).* 1 \(square\)", capsys.readouterr().out)
    tuned = load_model(whole.folder)
    source.config.queries = 7
    assert (tuned.config, tuned.preprocessing) == (source.config, source.preprocessing)
    assert tuned.classes.names == ("circle", "square", "triangle")

    finetune(few_shapes, tmp_path / "halves", file, {"model.queries": 7, "train.max_steps": 1})
    file.unlink()
    finetune(few_shapes, tmp_path / "halves", file, {"model.queries": 7, "train.resume": True})
    assert_same_end(tmp_path / "halves", whole.folder)


def test_old_classes_can_be_kept_beside_the_new(few_shapes, tmp_path):
    source = tiny_model(Classes(("star", "", "circle", "moon"), (1, 5, 6, 9)))
    save_weights(source, tmp_path / "source.safetensors")
    settings = {"train.keep_classes": True, "train.weight_decay": 0}
    tuned = load_model(finetune(few_shapes, tmp_path / "run", tmp_path / "source.safetensors", settings).best)
    assert tuned.classes == Classes(("circle", "square", "triangle", "star", "moon"), (1, 2, 3, 10, 9))
    old, new = (model.module.decoder.class_heads[1].weight for model in (source, tuned))
    assert new[3:].equal(old[[0, 3]]) and not new[0].equal(old[2])


def test_the_old_model_labels_kept_classes_so_that_they_last_and_a_resume_needs_no_source(tmp_path):
    data = tmp_path / "data"
    write_shapes(data, train=4, val=1, size=(64, 64), boxes=(2, 2))
    usual = {"data.val_split": "train", "data.hold_out": 0, "data.preset": "basic", "train.batch_size": 4}
    # From this start no duplicate scores near the threshold, where a machine's rounding would decide the count.
    usual |= {"train.seed": 2, "train.epochs": 180, "train.eval_every": 180, "train.backbone_lr_factor": 1}
    source = train(data, tmp_path / "source", usual | {"data.classes": ["circle"]}).best

    def circles(model):
        return detr.evaluate(model, data, split="train")["per_class"]["circle"]

    before = circles(source)
    assert before["AP50"] > 0.99
    usual |= {"data.classes": ["square", "triangle"], "train.keep_classes": True, "train.init_from": source}
    usual |= {"train.checkpoint_every": 175}
    tuned = train(data, tmp_path / "tuned", usual | {"train.keep_checkpoints": 9})
    assert circles(tuned.last)["AP50"] > 0.9
    for model in (source, tuned.last):  # at the thresholds that they hold
        found = detr.load(model).predict(sorted((data / "train").iterdir()))
        assert sum(each.names.count("circle") for each in found) == before["boxes"]
    of_the_new = detr.evaluate(
        tuned.last, data, split="train", overrides={"data.classes": usual["data.classes"]}
    )
    assert load_model(tuned.last).settings.threshold == pytest.approx(of_the_new["threshold"], abs=1e-4)
    earlier = checkpoints(tuned.folder)[0]
    assert len(load_file(earlier)["training/old_classes/boxes"]) == before["boxes"]

    source.unlink()
    assert_same_end(
        train(data, tmp_path / "resumed", usual | {"train.resume": str(earlier)}).folder, tuned.folder
    )


def test_a_kept_class_that_validation_does_not_see_keeps_its_threshold(few_shapes, tmp_path):
    source = tiny_model(("star", "moon", "circle")).with_settings(
        threshold=0.6, class_thresholds={"moon": 0.7}
    )
    save_weights(source, tmp_path / "source.safetensors")
    tuned = finetune(
        few_shapes, tmp_path / "run", tmp_path / "source.safetensors", {"train.keep_classes": True}
    )
    thresholds = load_model(tuned.last).settings.class_thresholds
    assert (thresholds["star"], thresholds["moon"]) == pytest.approx((0.6, 0.7))


def test_the_old_models_labels_stay_on_their_images_when_one_is_deleted(few_shapes, tmp_path, monkeypatch):
    def recording(*arguments):
        plan = make_plan(*arguments)
        split = plan.train
        boxes.append({split.path(n).name: split.boxes[split.rows(n)].tolist() for n in range(len(split))})
        return plan

    boxes, make_plan, data = [], session.make_plan, shutil.copytree(few_shapes, tmp_path / "data")
    monkeypatch.setattr(session, "make_plan", recording)
    save_weights(tiny_model(("star",)).with_settings(threshold=0.001), source := tmp_path / "m.safetensors")
    run = finetune(data, tmp_path / "run", source, {"train.keep_classes": True}).folder
    (gone := sorted((data / "train").iterdir())[2]).unlink()
    detr.train(run, {"data.skip_unreadable": True, "train.max_steps": 3})
    assert len(boxes[0].pop(gone.name)) > 2 and boxes[1] == boxes[0]


def test_a_checkpoint_as_the_source_starts_optimizer_and_epoch_anew(few_shapes, tmp_path):
    first = train(few_shapes, tmp_path / "first", {"train.max_steps": 5})
    train(
        few_shapes,
        tmp_path / "second",
        {"train.init_from": checkpoints(first.folder)[-1], "train.max_steps": 1},
    )
    assert load_file(checkpoints(tmp_path / "second")[-1])["training/optimizer/decoder.norm.bias/step"] == 1
    assert entries(tmp_path / "second", "loss")[0]["epoch"] == 0.25


@pytest.mark.parametrize(("name", "mode"), [("detr", "weights"), ("relation_detr", "backbone")])
def test_a_backbone_can_be_taken_alone_with_no_download(few_shapes, tmp_path, name, mode):
    source = tiny_model(name=name, seed=1)
    save_weights(source, tmp_path / "source.safetensors")
    settings = {
        "train.init_from": tmp_path / "source.safetensors",
        "train.init_mode": mode,
        "train.max_steps": 1,
    }
    settings |= {"train.freeze": ["backbone", "decoder"], "model.backbone.pretrained": True}
    tuned = load_model(train(few_shapes, tmp_path / "run", settings).last)
    torch.testing.assert_close(
        tuned.module.backbone.state_dict(), source.module.backbone.state_dict(), atol=0, rtol=0
    )
    assert tuned.module.decoder.position.layers[0].weight.equal(
        tiny_model().module.decoder.position.layers[0].weight
    )
    assert tuned.preprocessing.mean == source.preprocessing.mean


def test_a_source_of_which_next_to_nothing_fits_stops_the_run(few_shapes, tmp_path):
    other = tiny_model(overrides={"model.width": 96, "model.backbone.name": "test_convnext"})
    save_weights(other, tmp_path / "other.safetensors")
    with pytest.raises(detr.InputError, match=r"train\.init_from.*`finetune`"):
        train(few_shapes, tmp_path / "run", {"train.init_from": tmp_path / "other.safetensors"})


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "relation_detr" else [pytest.mark.slow])
        for name in shipped_configs()
        if name != "finetune" and not name.endswith("_2x")
    ],
)
def test_every_shipped_model_overfits_a_few_images(tmp_path, name):
    write_shapes(tmp_path / "data", train=4, val=1, size=(64, 64), boxes=(1, 2))
    steps = 400 if name == "detr" else 120  # dense attention must first learn where to look
    settings = OVERFITTING | {"train.epochs": steps, "train.eval_every": steps}
    assert train(tmp_path / "data", tmp_path / "run", settings, name).metrics["AP50"] >= 0.9
