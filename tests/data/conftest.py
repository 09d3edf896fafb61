import pytest

from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.data.synthetic import write_shapes
from tests.data.naming import logged


@pytest.fixture
def messages():
    """What is logged during the test."""
    with logged() as lines:
        yield lines


@pytest.fixture(scope="session")
def shapes_root(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), train=11, val=3, size=(64, 96))


@pytest.fixture(scope="session")
def shapes_split(shapes_root):
    return open_dataset(DataConfig(root=str(shapes_root))).split("train")
