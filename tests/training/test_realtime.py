"""Fine-tuning D-FINE, RT-DETR and RF-DETR."""

import pytest
import torch
from safetensors.torch import load_file

import detr
from detr.config import load_config, read_config
from detr.optimization import build_optimizer
from detr.structures.classes import Classes
from detr.training.stepping.batch_norm import running_statistics, synchronise_batch_norms
from detr.weights.file import save_weights
from detr.weights.sources import load_model
from tests.tiny import REAL_TIME, lively_model, random_batch, tiny_config, tiny_model
from tests.training.runs import assert_same_end, train_auto

OLD = Classes(("star", "circle", "moon"), (1, 6, 9))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")

    def get(name):
        if not (path := folder / f"{name}.safetensors").exists():
            save_weights(lively_model(name).with_settings(classes=OLD, class_thresholds={}), path)
        return path

    return get


def finetune(data, folder, source, overrides=None):
    usual = {"data.root": data, "data.workers": 0, "train.output_dir": folder, "train.trackers": []}
    return detr.train(
        "finetune", usual | {"train.init_from": source, "train.max_steps": 2} | (overrides or {})
    )


@pytest.mark.parametrize("name", REAL_TIME)
def test_finetune_takes_the_familys_recipe_and_repeats_and_resumes_exactly(
    few_shapes, source, tmp_path, name
):
    whole = finetune(few_shapes, tmp_path / "whole", source(name)).folder
    ours, theirs = read_config(whole / "config.yaml"), read_config(name)
    assert ours.model == load_model(source(name)).config
    assert (ours.data.resize, ours.data.preset) == ("stretch", theirs.data.preset)
    for key in ("lr", "lr_batch", "backbone_lr_factor", "backbone_lr_decay", "weight_decay"):
        assert getattr(ours.train, key) == getattr(theirs.train, key), key

    detr.train(whole / "config.yaml", {"train.output_dir": tmp_path / "again"})
    assert_same_end(tmp_path / "again", whole)
    finetune(few_shapes, tmp_path / "halves", source(name), {"train.max_steps": 1})
    finetune(few_shapes, tmp_path / "halves", source(name), {"train.resume": True})
    assert_same_end(tmp_path / "halves", whole)


def test_the_users_keys_win_over_the_familys(few_shapes, source, tmp_path):
    # That rate is finetune's own, too.
    own = {"train.lr": 2e-4, "data.preset": "hflip", "data.image_size": 96}
    config = read_config(finetune(few_shapes, tmp_path, source("dfine_s"), own).folder / "config.yaml")
    assert (config.train.lr, config.train.lr_batch, config.data.preset) == (2e-4, None, "hflip")
    assert config.data.resize_rule().size == (96, 96)


@pytest.mark.parametrize(("images", "epochs"), [(6, 100), (100, 30), (5000, 4)])
def test_the_length_of_finetune_follows_the_data(images, epochs):
    assert read_config("finetune").train.epochs_for(images) == epochs


@pytest.mark.parametrize(("batch", "frozen"), [(2, True), (4, False)])
def test_batch_norm_keeps_its_statistics_in_tiny_batches(few_shapes, source, tmp_path, batch, frozen):
    run = finetune(few_shapes, tmp_path, source("dfine_s"), {"train.batch_size": batch})
    old, new = load_file(source("dfine_s")), load_file(run.last)
    assert {old[key].equal(new[key]) for key in old if key.endswith("running_mean")} == {frozen}
    assert not old[scale := "neck.projections.0.1.weight"].equal(new[scale])


@pytest.mark.parametrize("name", REAL_TIME)
def test_old_classes_are_kept_in_every_head(few_shapes, source, tmp_path, name):
    settings = {"train.keep_classes": True, "train.lr": 1e-9}
    tuned = load_model(finetune(few_shapes, tmp_path, source(name), settings).last)
    assert tuned.classes.names == ("circle", "square", "triangle", "star", "moon")
    old, new = load_model(source(name)).module.state_dict(), tuned.module.state_dict()
    by_class = [key for key in old if old[key].shape != new[key].shape]
    assert any("queries" in key for key in by_class) and any("decoder" in key for key in by_class)
    for key in by_class:
        torch.testing.assert_close(new[key][[3, 0, 4]], old[key][:3], msg=key)


@pytest.mark.parametrize("name", REAL_TIME)
def test_tiles_are_trained_on_and_then_predicted_on(few_shapes, source, tmp_path, name):
    run = finetune(few_shapes, tmp_path, source(name), {"data.tile": 40, "data.tile_scale": 1.6})
    assert load_model(run.best).settings.tiling.side == 40
    assert detr.evaluate(run.best, few_shapes).metrics.figures == pytest.approx(run.metrics, abs=1e-3)


@pytest.mark.parametrize("name", REAL_TIME)
def test_auto_starts_from_any_family(few_shapes, source, tmp_path, name):
    run = train_auto(few_shapes, tmp_path, {"train.init_from": source(name)})
    config = read_config(run.folder / "config.yaml")
    assert config.model == load_model(source(name)).config
    assert (config.train.lr, config.train.muon_lr) == (read_config(name).train.lr, 0)
    assert (config.data.preset, config.data.resize) == (read_config(name).data.preset, "stretch")


def test_each_block_of_a_windowed_vit_trains_more_slowly_than_the_next():
    config = load_config(tiny_config("rf_detr_n"), {"train.lr": 1, "train.backbone_lr_factor": 0.5})
    module = tiny_model(name="rf_detr_n").module
    rates = {
        id(p): group["lr"]
        for group in build_optimizer(module, config.train).param_groups
        for p in group["params"]
    }
    found = [
        rates[id(module.get_parameter(name))]
        for name in (
            "decoder.norm.weight",
            "backbone.body.blocks.3.attn.qkv.weight",
            "backbone.body.blocks.2.attn.qkv.weight",
            "backbone.body.patch_embed.proj.weight",
        )
    ]
    assert found == pytest.approx([1, 0.5, 0.5 * 0.8, 0.5 * 0.8**4])


def test_synchronised_norms_hold_the_same_tensors_and_compute_the_same():
    module = tiny_model(name="dfine_s", overrides={"model.backbone.name": "pp_hgnetv2_b0"}).module
    expected, before = module(random_batch()).decoder.logits, module.state_dict(keep_vars=True)
    assert running_statistics(module.train())
    synchronise_batch_norms(module)
    assert not any(isinstance(each, torch.nn.BatchNorm2d) for each in module.modules())
    after = module.state_dict(keep_vars=True)
    assert after.keys() == before.keys() and all(after[key] is before[key] for key in before)
    assert module.eval()(random_batch()).decoder.logits.equal(expected)
