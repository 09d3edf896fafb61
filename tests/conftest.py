import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import detr

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    detr.print_events()
    # The other tests demand equal bits, which a GPU does not give. Windows would drop an empty value.
    if not config.option.markexpr.startswith("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        if sys.platform == "darwin":
            os.environ["ACCELERATE_USE_CPU"] = "true"
    # Tiny models gain nothing from threads, which would wait for each other.
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device, and -m gpu")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real datasets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real datasets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def stand_in_weights(tmp_path_factory):
    """Keys that give `auto` two tiny networks in place of its published ones, so that nothing is downloaded."""
    import timm
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("stand_in_weights")
    torch.manual_seed(0)
    for name in ("test_resnet", "test_vit"):
        save_file(timm.create_model(name).state_dict(), folder / f"{name}.safetensors")
    return {
        "model.backbone.pretrained": True,
        "model.backbone.name": "test_resnet",
        "model.backbone.weights": folder / "test_resnet.safetensors",
        "model.backbone.context": "test_vit",
        "model.backbone.context_weights": folder / "test_vit.safetensors",
        "model.backbone.context_blocks": [1, 2],
    }


@pytest.fixture
def stand_in_vit(stand_in_weights, monkeypatch):
    """Likewise for the ViT that compares images and checks labels."""
    from detr.config import BackboneConfig

    tiny = BackboneConfig(name="test_vit", weights=stand_in_weights["model.backbone.context_weights"])
    monkeypatch.setattr("detr.inference.embeddings._VIT", tiny)


@pytest.fixture(scope="session")
def few_shapes(tmp_path_factory):
    """8 training and 5 validation images of 64×64, with two boxes each."""
    from detr.data.synthetic import write_shapes

    folder = tmp_path_factory.mktemp("few_shapes")
    write_shapes(folder, train=8, val=5, size=(64, 64), boxes=(2, 2))
    return folder
