import torch
from hypothesis import given
from hypothesis import strategies as st

from detr.ops.duplicates import overlap_with_earlier


def test_a_box_is_compared_only_with_those_before_it():
    corners = torch.tensor([[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [0, 0, 2, 2]]])
    assert overlap_with_earlier(corners.float()).tolist() == [[0, 0.5, 0, 1]]


@given(images=st.integers(1, 3), boxes=st.integers(1, 70), seed=st.integers(0, 1000))
def test_the_kernel_is_the_definition_on_inverted_boxes_too(images, boxes, seed):
    corners = torch.rand(images, boxes, 4, generator=torch.Generator().manual_seed(seed))
    corners[..., 2:] += 0.3
    torch.testing.assert_close(overlap_with_earlier(corners), overlap_with_earlier(corners, "reference"))
