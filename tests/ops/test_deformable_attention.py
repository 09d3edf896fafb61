import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detr.ops.deformable_attention import deformable_attention
from tests.inference.messages import naming
from tests.ops.cases import assert_attention_matches, attention_inputs, results

sides = st.integers(1, 12)


@pytest.mark.parametrize("kernels", ["auto", "reference"])
def test_a_sample_blends_its_four_cells_and_fades_outside(kernels):
    values = torch.tensor([1.0, 2, 3, 4]).view(1, 4, 1, 1)
    locations = torch.tensor([[0.25, 0.25], [0.75, 0.25], [0.5, 0.5], [1, 0.75], [1.25, 0.5]]).view(
        1, 5, 1, 1, 1, 2
    )
    out = deformable_attention(values, [(2, 2)], locations, torch.full((1, 5, 1, 1, 1), 2.0), kernels)
    assert out.flatten().tolist() == [2, 4, 5, 4, 0]


@given(
    shapes=st.lists(st.tuples(sides, sides), min_size=1, max_size=5),
    batch=st.integers(1, 3),
    queries=st.integers(1, 20),
    heads=st.integers(1, 5),
    depth=st.sampled_from([1, 3, 8, 16, 17, 32, 48, 70]),
    points=st.integers(1, 5),
    seed=st.integers(0, 1000),
)
def test_kernel_matches_the_definition(**sizes):
    assert_attention_matches(attention_inputs(**sizes))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_come_back_in_the_dtype_of_the_values(dtype):
    inputs = attention_inputs()
    inputs[0], inputs[3] = inputs[0].to(dtype), inputs[3].to(dtype)
    assert deformable_attention(*inputs).dtype == dtype
    assert_attention_matches(inputs)


@given(st.sampled_from([float("nan"), float("inf"), -float("inf")]), st.integers(0, 1))
def test_a_location_that_is_no_number_spoils_its_own_output_only(bad, axis):
    inputs = attention_inputs()
    expected = deformable_attention(*inputs)
    inputs[2][1, 3, 1, 0, 2, axis] = bad
    expected[1, 3, 16:] = float("nan")
    out, d_values, _, d_weights = results(deformable_attention, inputs)
    torch.testing.assert_close(out, expected, equal_nan=True)
    assert d_weights[1, 3, 1, 0, 2].isnan()
    assert d_values[0].isfinite().all()


@given(st.floats(5, 2.0**120, width=32), st.sampled_from([-1, 1]), st.integers(0, 1))
def test_far_locations_sample_zero(distance, sign, axis):
    inputs = attention_inputs()
    inputs[0][:] = float("nan")  # so that reading any cell shows
    inputs[2][..., axis] = sign * distance
    assert not any(result.any() for result in results(deformable_attention, inputs))


@pytest.mark.parametrize("empty", ["batch", "queries"])
def test_empty_inputs(empty):
    inputs = attention_inputs(**{empty: 0})
    out, d_values, *_ = results(deformable_attention, inputs)
    assert out.shape == (*inputs[2].shape[:2], 32)
    assert torch.equal(d_values, torch.zeros_like(inputs[0]))


@pytest.mark.parametrize(
    ("index", "spoil"),
    [
        (0, lambda values: values[:, 1:]),
        (0, lambda values: values[:1]),
        (0, lambda values: values[:, :, :1]),
        (0, lambda values: values.flatten(2)),
        (1, lambda shapes: [(-7, -9), (4, 5)]),
        (1, lambda shapes: [(83, 1)]),
        (2, lambda locations: locations[..., :1]),
        (3, lambda weights: weights[:, 1:]),
    ],
)
def test_shapes_that_do_not_fit_are_refused(index, spoil):
    inputs = attention_inputs()
    inputs[index] = spoil(inputs[index])
    shapes = [tuple(x.shape) if torch.is_tensor(x) else x for x in inputs]
    with pytest.raises(ValueError, match=naming(*shapes)):
        deformable_attention(*inputs)
