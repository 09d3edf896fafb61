"""The first-use check, with the CPU's kernels standing in for a device's."""

import importlib
import re
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from detr.ops.gpu import check
from tests.inference.messages import warnings_naming
from tests.ops.cases import OPERATORS

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def first_use():
    yield
    check._verdict.cache_clear()
    check._warned.clear()


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_sound_kernel_passes_in_any_mode_and_draws_no_random_numbers(operator, capsys):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert check.passes(operator, CPU, torch.float32)
    assert torch.equal(state, torch.get_rng_state())
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "wrap",
    [
        lambda function: lambda x: checkpoint(function, x, use_reentrant=False),
        lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
    ],
)
def test_the_first_use_may_be_checkpointed_or_compiled(wrap):
    x = torch.tensor([3.0], requires_grad=True)
    wrap(lambda x: x * x if check.passes("relation_bias", x.device, x.dtype) else x)(x).backward()
    assert x.grad == 6


@pytest.mark.parametrize("factor", [1.01, float("nan")])
@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_wrong_kernel_fails_with_one_warning(operator, direction, factor, monkeypatch, capsys):
    module = importlib.import_module(f"detr.ops.cpu.{operator}")
    sound = getattr(module, direction)

    def wrong(*inputs):
        result = sound(*inputs)
        return result * factor if direction == "forward" else (*result[:-1], result[-1] * factor)

    monkeypatch.setattr(module, direction, wrong)
    assert not check.passes(operator, CPU, torch.float32)
    assert not check.passes(operator, CPU, torch.float32)
    (warning,) = warnings_naming(capsys.readouterr().out, operator)
    assert re.search(r"\b0\.0\d" if factor > 1 else r"\bnan\b", warning)  # the difference


def test_kernels_that_cannot_be_imported_fail_with_one_warning_in_all(monkeypatch, capsys):
    for operator in OPERATORS:
        monkeypatch.setitem(sys.modules, f"detr.ops.cpu.{operator}", None)
        assert not check.passes(operator, CPU, torch.float32)
    assert capsys.readouterr().out.count("model.kernels=reference") == 1
