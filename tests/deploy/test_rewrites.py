import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from detr.deploy.rewrites import Rewrites

sides = st.integers(1, 40)


def assert_unchanged(function, tolerance=1e-5):
    expected = function()
    with Rewrites(portable=True):
        torch.testing.assert_close(function(), expected, atol=tolerance, rtol=0)


@given(sides, sides)
def test_sampling_by_lookups_inside_and_outside_the_map(height, width):
    torch.manual_seed(0)
    cells, grid = torch.randn(2, 3, height, width), torch.randn(2, 50, 4, 2)
    grid[0, :2] = torch.tensor([[-1, 1], [1e6, 0], [0, -1e6], [1, 1]])
    assert_unchanged(lambda: F.grid_sample(cells, grid, align_corners=False), 1e-4)


@given(st.integers(1, 1400), st.sampled_from([4, 8, 16, 32, 64]))
def test_nearest_resizing_picks_the_same_cells(side, stride):
    x = torch.arange(side).float().view(1, 1, side, 1)
    assert_unchanged(lambda: F.interpolate(x, size=(-(-side // stride), 1)), 0)


@given(sides, st.integers(2, 40), st.integers(2, 40))
def test_antialiased_bicubic_resizing(old, height, width):
    torch.manual_seed(0)
    x = torch.randn(1, 2, old, old)
    assert_unchanged(lambda: F.interpolate(x, size=(height, width), mode="bicubic", antialias=True), 1e-4)


@given(sides, sides, st.integers(1, 2))
def test_running_sums(height, width, dim):
    x = (torch.arange(2 * height * width) % 3).float().view(2, height, width)
    assert_unchanged(lambda: x.cumsum(dim), 0)
