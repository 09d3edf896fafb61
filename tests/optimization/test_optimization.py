import pytest
import torch

from detr.config import TrainConfig
from detr.optimization import Schedule, build_optimizer
from detr.optimization.muon import MuonWithAdamW, orthogonalised
from tests.tiny import tiny_config, tiny_model


def test_the_papers_schedule():
    epoch = 11_727
    rate = Schedule(TrainConfig(), 12 * epoch, 10).learning_rate
    steps = [0, 500, 1000, 10 * epoch - 1, 10 * epoch]
    assert list(map(rate, steps)) == pytest.approx([1e-7, 0.5005e-4, 1e-4, 1e-4, 1e-5])


def test_cosine_is_flat_and_then_falls_to_a_hundredth():
    rate = Schedule(TrainConfig(lr=1, schedule="cosine", decay_at=[0.5]), 100, 10).learning_rate
    assert list(map(rate, [5, 10, 50, 75, 100])) == pytest.approx([0.5005, 1, 1, 0.505, 0.01])


def test_linear_is_flat_and_then_falls_evenly():
    rate = Schedule(TrainConfig(lr=1, schedule="linear", decay_at=[0.2]), 100, 10).learning_rate
    assert list(map(rate, [10, 20, 40, 100])) == pytest.approx([1, 1, 0.7525, 0.01])


def test_the_rate_follows_the_total_batch_only_when_asked():
    assert Schedule(TrainConfig(), 10**5, 40).learning_rate(2000) == pytest.approx(1e-4)
    assert Schedule(TrainConfig(lr_batch=10), 10**5, 40).learning_rate(2000) == pytest.approx(2e-4)


@pytest.mark.parametrize(
    ("name", "rate", "decay"),
    [
        ("backbone.body.layer2.0.conv1.weight", 1e-5, 1e-4),
        ("encoder.layers.0.attention.offsets.weight", 1e-5, 1e-4),
        ("encoder.layers.0.attention.offsets.bias", 1e-5, 0),
        ("neck.levels.0.1.weight", 1e-4, 0),
        ("queries.contents.0", 1e-4, 1e-4),
    ],
)
def test_the_papers_groups(name, rate, decay):
    groups = build_optimizer(tiny_model().module, TrainConfig()).param_groups
    (group,) = [group for group in groups if name in group["param_names"]]
    assert (group["lr"], group["weight_decay"]) == pytest.approx((rate, decay))


@pytest.mark.parametrize("shape", [(64, 64), (64, 576), (384, 96)])
def test_orthogonalising_keeps_the_singular_vectors_and_applies_the_quintic_to_the_values(shape):
    matrices = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    u, values, v = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalised(matrices), (u * values[:, None] @ v).float(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("shape", [(64, 64), (64, 576), (384, 96)])
def test_orthogonalising_in_bf16_gives_nearly_the_same_direction(shape):
    torch.manual_seed(0)
    matrices = torch.randn(2, *shape) * torch.logspace(0, -2, shape[1])
    exact, rounded = orthogonalised(matrices), orthogonalised(matrices.bfloat16()).float()
    assert (exact - rounded).norm() < 0.1 * exact.norm()


def test_muon_steps_along_the_orthogonalised_gradient_and_leaves_the_rest_to_adamw():
    torch.manual_seed(0)
    kernel, bias = torch.nn.Parameter(torch.zeros(8, 4, 3, 3)), torch.nn.Parameter(torch.zeros(8))
    groups = [
        {"params": [parameter], "lr": 0.1, "weight_decay": 0.0, "muon": parameter is kernel}
        for parameter in (kernel, bias)
    ]
    gradients = torch.randn_like(kernel), torch.randn_like(bias)
    kernel.grad, bias.grad = (gradient.clone() for gradient in gradients)
    MuonWithAdamW(groups, "fp32").step()
    expected = -0.1 * orthogonalised(gradients[0].flatten(1)[None]).view_as(kernel)
    torch.testing.assert_close(kernel.detach(), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(bias.detach(), -0.1 * gradients[1].sign())


def test_muon_takes_only_wide_layers_that_start_from_random_weights():
    groups = build_optimizer(tiny_model(name="auto").module, tiny_config("auto").train).param_groups
    names = {name for group in groups if group["muon"] for name in group["param_names"]}
    assert "encoder.layers.0.0.branch.0.weight" in names
    assert not [name for name in names if "body" in name or "class_head" in name or name.endswith("bias")]
