"""The Triton kernels against the definitions: on a CUDA device, and in Triton's interpreter.

Triton chooses between compiling and interpreting when it is imported, so `test_gpu_build.py` runs this file
in a process of its own.
"""

import importlib
import os

import pytest
import torch

from detr.ops import deformable_attention as attention
from detr.ops import relation_bias as relation
from detr.ops.gpu import check
from tests.ops.cases import (
    OPERATORS,
    assert_attention_matches,
    assert_relation_matches,
    attention_inputs,
    on,
    relation_inputs,
    results,
)

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
pytestmark = [] if INTERPRETED else [pytest.mark.gpu]


@pytest.fixture
def device(monkeypatch):
    if INTERPRETED:
        monkeypatch.setattr(
            "detr.ops.dispatch.kernel_module", lambda name, _: importlib.import_module(f"detr.ops.gpu.{name}")
        )
        return torch.device("cpu")
    monkeypatch.setattr(check, "passes", lambda *_: True)  # a fallback would pass every comparison
    return torch.device("cuda", 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operator", OPERATORS)
def test_the_first_use_check_passes(device, operator, dtype):
    assert check._verdict(operator, device, dtype if operator == "deformable_attention" else torch.float32)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "sizes",
    [
        {"shapes": [(1, 1)], "batch": 1, "queries": 1, "heads": 1, "depth": 1, "points": 1},
        {"shapes": [(5, 3), (1, 4), (2, 2)], "queries": 3, "heads": 3, "depth": 24, "points": 1},
        {"shapes": [(3, 4)], "queries": 4, "depth": 70, "points": 3},
    ],
)
def test_attention_matches(device, sizes, dtype):
    inputs = on(device, attention_inputs(**sizes))
    assert_attention_matches([inputs[0].to(dtype), *inputs[1:]])


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (2, 3, 70, 8), (1, 2, 32, 19)])
def test_relation_matches(device, sizes):
    assert_relation_matches(on(device, relation_inputs(*sizes)))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("location", [float("nan"), float("inf"), -1e30, 1e30, 2.0**31])
def test_wild_locations_stay_in_bounds(device, location):
    inputs = on(device, attention_inputs(queries=2, points=1))
    inputs[2][..., 0] = location
    out, d_values, *_ = results(attention.deformable_attention, inputs)
    assert (out == 0).all() if abs(location) < float("inf") else out.isnan().all()
    assert not d_values.any()


def test_a_box_that_is_no_number_spoils_its_pairs(device):
    inputs = on(device, relation_inputs(1, 3, 5))
    inputs[0][0, 1, 0] = inputs[1][0, 2, 3] = float("nan")
    assert torch.equal(relation.relation_bias(*inputs).isnan(), relation.definition(*inputs).isnan())


def test_empty_inputs(device):
    assert_attention_matches(on(device, attention_inputs(queries=0)))
    assert_relation_matches(on(device, relation_inputs(targets=0)))


@pytest.mark.gpu
def test_the_papers_sizes_match(device):
    shapes = [(100, 152), (50, 76), (25, 38), (13, 19)]
    assert_attention_matches(on(device, attention_inputs(shapes, 2, 20197, heads=8, depth=32)))
    assert_relation_matches(on(device, relation_inputs(2, 1100, 1100, heads=8)))
