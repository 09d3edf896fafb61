"""The data layer under the real training loop."""

import pytest
import torch
from safetensors.torch import load_file

import detr
from detr.config import read_config
from detr.config.loading import shipped_configs
from detr.data.transforms.presets import PRESETS
from tests.data.files import picture, write
from tests.data.naming import names
from tests.tiny import tiny_config

SPAWNED = {"data.workers": 2, "data.start_method": "spawn"}


def trained(root, output, overrides, name="relation_detr"):
    run = {"data.root": str(root), "train.output_dir": str(output), "train.max_steps": 3}
    detr.train(tiny_config(name, run | overrides))
    weights = load_file(output / "last.safetensors")
    assert all(tensor.isfinite().all() for tensor in weights.values())
    return weights


def assert_workers_change_nothing(root, folder, overrides):
    alone, spawned = (
        trained(root, folder / "alone", overrides),
        trained(root, folder / "spawned", overrides | SPAWNED),
    )
    assert alone.keys() == spawned.keys()
    assert all(torch.equal(alone[name], spawned[name]) for name in alone)
    return alone


def test_0_and_2_spawned_workers_give_the_same_weights(shapes_root, tmp_path):
    overrides = {
        "data.albumentations": [{"name": "Affine", "rotate": [-10, 10], "p": 0.5}],
        "data.transforms": ["tests.data.own:Speckle"],
        "data.preset": "mosaic_mixup",
    }
    weights = assert_workers_change_nothing(shapes_root, tmp_path, overrides)
    other = trained(shapes_root, tmp_path / "other", overrides | {"data.preset": "basic"})
    assert not all(torch.equal(weights[name], other[name]) for name in weights)


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "collate"), [*((preset, "pad") for preset in PRESETS), ("lsj", "fixed")])
def test_every_preset_and_collate_function_trains_under_spawn(shapes_root, tmp_path, preset, collate):
    assert_workers_change_nothing(shapes_root, tmp_path, {"data.preset": preset, "data.collate": collate})


def test_batches_of_random_sizes_are_the_same_under_spawn(shapes_root, tmp_path):
    stretched = {"data.resize": "stretch", "data.image_size": 128}
    weights = assert_workers_change_nothing(shapes_root, tmp_path, stretched | {"data.collate": "multiscale"})
    other = trained(shapes_root, tmp_path / "other", stretched)
    assert not all(torch.equal(weights[name], other[name]) for name in weights)


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_use_only_what_is_tested_above(name):
    data = read_config(name).data
    assert data.preset in PRESETS and data.collate in ("pad", "fixed", "multiscale")
    assert data.albumentations == data.transforms == []


def test_thin_tiny_empty_and_crowded_images_train(tmp_path, messages):
    crowd = "".join(f"0 {(n % 50 + 0.5) / 50} {(n // 50 + 0.5) / 30} 0.015 0.025\n" for n in range(1500))
    one = "1 0.5 0.5 0.4 0.4"
    for name, size, rows in (
        ("thin", (7350, 150), one),
        ("tiny", (20, 20), one),
        ("empty", (40, 60), ""),
        ("crowded", (400, 300), crowd),
    ):
        picture(tmp_path / "data" / f"{name}.jpg", size)
        write(tmp_path / "data" / f"{name}.txt", rows)
    overrides = {"data.hold_out": 0, "data.preset": "detr", "train.batch_size": 1, "train.max_steps": 4}
    trained(tmp_path / "data", tmp_path / "run", overrides)
    assert any(names(message, "model.queries") for message in messages)
