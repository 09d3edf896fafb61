from dataclasses import dataclass

import numpy as np
import pytest
import torch

from detr.structures.instances import Instances


@dataclass(frozen=True, eq=False)
class Outlined(Instances):
    """A table with a column that no code of ours knows."""

    name: str
    labels: object
    masks: object
    absent: None = None


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_a_new_column_is_selected_and_joined_with_the_others(array):
    table = Outlined("first", array([0, 1, 2]), array([[[0]], [[10]], [[20]]]))
    joined = Outlined.join([table[table.labels > 0], table[0], table[:0], table[[2, 2]]])
    assert (len(joined), joined.name, joined.absent) == (5, "first", None)
    assert joined.labels.tolist() == [1, 2, 0, 2, 2]
    assert joined.masks[:, 0, 0].tolist() == [10, 20, 0, 20, 20]
