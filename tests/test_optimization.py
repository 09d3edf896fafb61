import pytest

from detr.config import TrainConfig
from detr.optimization import Schedule, build_optimizer
from tests.tiny import tiny_model


def test_the_papers_schedule():
    epoch = 11_727
    rate = Schedule(TrainConfig(), 12 * epoch, 10).learning_rate
    steps = [0, 500, 1000, 10 * epoch - 1, 10 * epoch]
    assert list(map(rate, steps)) == pytest.approx([1e-7, 0.5005e-4, 1e-4, 1e-4, 1e-5])


def test_cosine_is_flat_and_then_falls_to_a_hundredth():
    rate = Schedule(TrainConfig(lr=1, schedule="cosine", decay_at=[0.5]), 100, 10).learning_rate
    assert list(map(rate, [5, 10, 50, 75, 100])) == pytest.approx([0.5005, 1, 1, 0.505, 0.01])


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
