import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detr.ops.relation_bias import definition, relation_bias
from tests.inference.messages import naming
from tests.ops.cases import assert_relation_matches, relation_inputs, results


@given(
    batch=st.integers(1, 3),
    sources=st.integers(1, 20),
    targets=st.sampled_from([1, 15, 16, 127, 128, 129, 300]),
    heads=st.integers(1, 9),
    seed=st.integers(0, 1000),
)
def test_kernel_matches_the_definition(**sizes):
    assert_relation_matches(relation_inputs(**sizes))


def test_every_feature_is_as_accurate_as_the_definition():
    source, target, _, _ = relation_inputs(1, 60, 300)
    source[..., 2:] **= 8  # sides down to nothing, where the angles pass 1,000
    source[0, 0, 2:], target[0, 0, 2:], target[0, 1] = 0, 0, source[0, 1]
    inputs = source, target, torch.eye(64), torch.ones(64)
    exact = definition(*(x.double() for x in inputs))
    errors = [
        (relation_bias(*inputs, kernels) - exact).abs().amax((0, 2, 3)) for kernels in ("auto", "reference")
    ]
    assert (errors[0] <= 2 * errors[1] + 3e-7).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_are_computed_in_float32(dtype):
    inputs = [x.to(dtype) for x in relation_inputs()]
    out = relation_bias(*inputs)
    assert out.dtype == torch.float32
    assert torch.equal(out, relation_bias(*(x.float() for x in inputs)))


def test_only_the_inputs_are_kept_for_backward():
    inputs = [x.requires_grad_() for x in relation_inputs(1, 200, 200)]
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()), lambda x: x):
        relation_bias(*inputs)
    assert sum(kept) == sum(x.numel() for x in inputs)


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("coordinate", range(4))
def test_a_box_that_is_no_number_spoils_its_own_pairs_only(bad, coordinate):
    inputs = relation_inputs()
    inputs[0][0, 2, coordinate] = inputs[1][1, 5, coordinate] = bad
    spoiled = relation_bias(*inputs).isnan()
    assert spoiled.sum() == 4 * (9 + 13)
    assert torch.equal(spoiled, definition(*inputs).isnan())


@pytest.mark.parametrize("empty", ["batch", "sources", "targets"])
def test_empty_inputs(empty):
    inputs = relation_inputs(**{empty: 0})
    out, d_weight, _ = results(relation_bias, inputs)
    assert out.shape == (len(inputs[0]), 4, inputs[0].shape[1], inputs[1].shape[1])
    assert torch.equal(d_weight, torch.zeros(4, 64))


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("spoil", [lambda x: x[1:], lambda x: x[..., 1:], lambda x: x[None]])
def test_shapes_that_do_not_fit_are_refused(index, spoil):
    inputs = relation_inputs()
    inputs[index] = spoil(inputs[index])
    with pytest.raises(ValueError, match=naming(*(tuple(x.shape) for x in inputs))):
        relation_bias(*inputs)
