import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detr
from detr.data.synthetic import write_shapes
from detr.weights.file import save_weights
from tests.tiny import lively_model

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "onnx_predict.py")
SIZE = (64, 96)
PHOTO_SIZES = [(48, 64), (90, 50), (70, 70), (20, 200), (133, 101), (64, 96), (31, 45)]


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), train=6, val=4, size=SIZE)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("照片"), np.random.default_rng(0)
    for number, size in enumerate(PHOTO_SIZES):
        patches = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
        patches.resize(size[::-1]).save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """The file of a tiny model of this config."""
    folder = tmp_path_factory.mktemp("weights")

    def get(name="relation_detr"):
        if not (path := folder / f"{name}.safetensors").exists():
            save_weights(lively_model(name), path)
        return path

    return get


@pytest.fixture(scope="session")
def exported(tmp_path_factory, weights):
    """Its export with these flags, made once for all of pytest's processes.

    It has a fixed size, which is quick to write, unless a flag is "free". With no flag it also stretches.
    """
    own = tmp_path_factory.getbasetemp()
    (folder := (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "exports").mkdir(exist_ok=True)

    def get(name="relation_detr", *flags):
        if not (path := folder / f"{'-'.join([name, *flags])}.onnx").exists():
            options = {"size": SIZE} | dict.fromkeys(flags or ["stretch"], True)
            if options.pop("free", False):
                del options["size"]
            detr.export(weights(name), own / path.name, **options).replace(path)
        return path

    return get
