"""The paths that AMD's processors take, run on whichever this is, against float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite.binding import get_host_cpu_features
from timm.layers import Attention
from torch.autograd.profiler import profile

from detr.ops import products
from detr.ops.attention import attention, fast_attention
from detr.ops.layers import MLP

pytestmark = pytest.mark.usefixtures("as_on_amd")


@pytest.fixture(scope="module")
def as_on_amd():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_has_slow_mkl", lambda: True)
        yield


def operators_of(work):
    with profile(use_kineto=False) as trace:
        result = work()
    return result, {event.name for event in trace.function_events}


def output_and_gradients(module, x):
    x = x.clone().requires_grad_()
    y = module(x).relu_()
    (y * torch.linspace(-1, 1, y.shape[-1], dtype=y.dtype)).sum().backward()
    return [y, x.grad, *(each.grad for each in module.parameters() if each.requires_grad)]


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (lambda: torch.nn.Linear(64, 300), (3, 211, 64)),
        (lambda: torch.nn.Linear(300, 64, bias=False), (1001, 300)),
        (lambda: torch.nn.Linear(128, 128).requires_grad_(False), (2, 3, 100, 128)),
        (lambda: MLP(8, 4096, 12), (2, 600, 8)),  # in parts, whose hidden values are computed again
    ],
)
def test_convolved_products_have_the_same_values_and_gradients(module, shape):
    torch.manual_seed(0)
    module, x = module(), torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    expected = output_and_gradients(copy.deepcopy(module).double(), x.double())
    products.use_fast_products(module)
    found, operators = operators_of(lambda: output_and_gradients(module, x))
    assert "aten::convolution" in operators and not {"aten::mm", "aten::addmm"} & operators
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() <= 1e-3 * exact.norm()  # a ReLU's input may change its sign
        assert (ours - exact).abs().median() <= 1e-5 * exact.abs().mean()


def test_a_product_follows_autocast():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(600, 512), torch.randn(512, 512) / 20, torch.randn(512)
    with torch.no_grad(), torch.autocast("cpu"):
        found = products.product(x, weight, bias)
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found.float(), F.linear(x, weight, bias), atol=0.05, rtol=0)


def test_an_export_keeps_its_matrix_products():
    products.use_fast_products(layer := torch.nn.Linear(256, 256))
    graph = torch.export.export(layer, (torch.zeros(1000, 256),)).graph
    assert [node.target for node in graph.nodes if node.op == "call_function"] == [
        torch.ops.aten.linear.default
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.03)])
@settings(max_examples=15, deadline=None)
@given(
    st.integers(1, 2),
    st.integers(1, 3),
    st.integers(128, 420),
    st.sampled_from([4, 20, 64]),
    st.floats(0.1, 4),
)
def test_the_attention_kernel_is_attention(dtype, tolerance, images, heads, tokens, depth, sharpness):
    if dtype == torch.bfloat16 and not get_host_cpu_features().get("avx512bf16"):
        pytest.skip("This processor has no AVX512-BF16.")
    torch.manual_seed(tokens)
    q, k, v = torch.randn(images, tokens, 3, heads, depth).to(dtype).permute(2, 0, 3, 1, 4)
    q, k = q * sharpness, k * sharpness
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double())
    found = attention(q, k, v)
    assert found.dtype == dtype
    torch.testing.assert_close(found.double(), expected, atol=tolerance, rtol=0)


def test_another_librarys_attention_takes_the_kernel_unless_it_needs_a_gradient():
    torch.manual_seed(0)
    layer, x = Attention(32, 2), torch.randn(1, 200, 32)
    expected = layer(x)
    with fast_attention(x):
        assert layer(x).requires_grad and torch.equal(layer(x), expected)
        with torch.no_grad():
            found, operators = operators_of(lambda: layer(x))
    assert "aten::scaled_dot_product_attention" not in operators
    torch.testing.assert_close(found, expected)
