"""What the head is taught has no seam."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detr.losses import Criterion
from detr.structures.batch import Batch, Targets
from detr.structures.quadrilaterals import bounds, of_sides
from detr.tasks.rotated.head import decode, encode
from detr.tasks.rotated.labelled import RotatedBoxes
from tests.tasks.bars import corner_gap
from tests.tiny import lively_model


def frames(corners, size=(100, 100)):
    return torch.from_numpy(RotatedBoxes(corners).clipped(size).targets(bounds(corners), size))


@given(st.floats(0.02, 0.5), st.floats(0.02, 0.5), st.floats(-180, 180), st.floats(0.5, 1))
def test_a_code_is_the_same_from_any_corner_and_gives_the_shape_back(width, height, degrees, stretch):
    corners = of_sides([[0.5, 0.5, width, height, degrees]]) * (1, stretch)
    codes = [encode(*frames(100 * np.roll(corners, first, 1)).double().unbind(1)) for first in range(4)]
    assert np.ptp(codes, axis=0).max() < 1e-4
    centre, u, v = decode(codes[0])
    assert (
        corner_gap(torch.stack([centre - u - v, centre + u - v, centre + u + v, centre - u + v], 1), corners)
        < 2e-3
    )


@pytest.mark.parametrize("sides", [(40, 12), (25, 25)])
@pytest.mark.parametrize("seam", [0, 45, 90])
def test_the_losses_are_smooth_where_an_angle_wraps(sides, seam):
    model = lively_model("auto", {"model.rotated": True, "model.backbone.context": None})
    images = torch.randn(1, 3, 64, 64)

    def loss(degrees):
        corners = of_sides([[32, 32, *sides, degrees]])
        box = torch.tensor(np.c_[[[0.5, 0.5]], np.ptp(corners, axis=1) / 64], dtype=torch.float32)
        targets = [Targets(box, torch.tensor([0]), by_task={"rotated": frames(corners, (64, 64))})]
        torch.manual_seed(0)
        predictions = model.module.train()(Batch(images, torch.tensor([[64, 64]]), targets))
        terms = Criterion(model.config.loss)(predictions, targets)["decoder"]
        return np.array([terms[name].sum().item() for name in ("rotated_guess", "rotated_edges")])

    assert loss(seam - 0.05) == pytest.approx(loss(seam + 0.05), abs=0.03)
    assert loss(seam)[0] == pytest.approx(loss(seam - 180)[0], abs=1e-4)
    assert abs(loss(seam)[0] - loss(seam + 20)[0]) > 0.03


def test_a_box_that_the_picture_cuts_keeps_its_angle_and_ends_with_what_is_seen():
    ((centre, u, v),) = frames(of_sides([[0, 50, 80, 10, 0]]), (100, 100)).numpy() * 100
    assert [*centre, *u, *v] == pytest.approx([20, 50, 20, 0, 0, 5], abs=1e-4)
