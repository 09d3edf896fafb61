from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real datasets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real datasets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def few_shapes(tmp_path_factory):
    """8 training and 5 validation images of 64×64, with two boxes each."""
    from detr.data.synthetic import write_shapes

    folder = tmp_path_factory.mktemp("few_shapes")
    write_shapes(folder, train=8, val=5, size=(64, 64), boxes=(2, 2))
    return folder
