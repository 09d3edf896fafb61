"""What both operators promise: when the kernel runs, and that it gets along with the rest of torch."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.inference.messages import naming
from tests.ops.cases import OPERATORS, results


@pytest.fixture(params=OPERATORS)
def case(request):
    operator, make_inputs = OPERATORS[request.param]
    return operator, make_inputs()


def assert_identical(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def as_module(operator, inputs):
    class Module(torch.nn.Module):
        def forward(self, first):
            return operator(first, *inputs[1:])

    return Module()


@pytest.mark.parametrize(("kernels", "fused"), [("auto", True), ("reference", False)])
def test_the_setting_chooses(case, kernels, fused):
    operator, inputs = case
    out = operator(*(x.requires_grad_() if torch.is_tensor(x) else x for x in inputs), kernels)
    assert (operator.__name__ in out.grad_fn.name()) == fused


def test_an_unknown_setting_is_refused(case):
    operator, inputs = case
    with pytest.raises(ValueError, match=naming("fast", "auto", "reference")):
        operator(*inputs, "fast")


@pytest.mark.parametrize("spoil", [lambda x: x.int(), lambda x: x.to("meta")])
def test_integers_and_mixed_devices_are_refused(case, spoil):
    operator, inputs = case
    odd = spoil(inputs[-1])
    with pytest.raises(TypeError, match=naming(operator.__name__, odd.dtype, odd.device)):
        operator(*inputs[:-1], odd)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("record", [torch.export.export, torch.jit.trace])
def test_recorded_graphs_hold_the_definition(case, record):
    recorded = record(as_module(*case), (case[1][0],))
    graph = str(recorded.graph if record is torch.jit.trace else recorded)
    assert "aten" in graph
    assert "detr." not in graph and "detr::" not in graph


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_into_one_graph(case, dynamic):
    operator, inputs = case
    torch.compiler.reset()
    compiled = torch.compile(operator, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_identical(results(compiled, inputs), results(operator, inputs))


@pytest.mark.slow
def test_compiles_with_inductor(case):
    operator, inputs = case
    assert_identical(results(torch.compile(operator, fullgraph=True), inputs), results(operator, inputs))


def test_checkpointing_changes_nothing(case):
    operator, inputs = case
    assert_identical(
        results(lambda *x: checkpoint(operator, *x, use_reentrant=False), inputs), results(*case)
    )


@pytest.mark.parametrize("mode", [lambda: FlopCounterMode(display=False), lambda: torch.autocast("cpu")])
def test_modes_change_nothing(case, mode):
    expected = results(*case)
    with mode():
        assert_identical(results(*case), expected)


def test_inference_mode_changes_nothing(case):
    operator, inputs = case
    expected = operator(*inputs)
    with torch.inference_mode():
        assert_identical(operator(*inputs), expected)


def test_strides_change_nothing(case):
    operator, inputs = case
    strided = [torch.stack([x, x], -1)[..., 0] if torch.is_tensor(x) else x for x in inputs]
    assert_identical(results(operator, strided), results(operator, inputs))
