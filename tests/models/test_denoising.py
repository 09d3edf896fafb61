import pytest
import torch

from detr.config import DenoisingConfig
from detr.losses import Criterion, total_loss
from detr.models.denoising import Denoising, denoising_attn_mask
from detr.ops.boxes import to_corners
from detr.structures.batch import Targets
from tests.tiny import random_batch, tiny_model

BOX = torch.tensor([0.5, 0.5, 0.2, 0.1])


def slots_of(config, counts, classes=1000):
    torch.manual_seed(0)
    module = Denoising(config, 8, classes)
    targets = [Targets(BOX.repeat(count, 1), torch.full((count,), 7)) for count in counts]
    return module, *module(targets)


def test_positives_come_first_and_move_by_less_than_half_a_side():
    _, queries, slots = slots_of(DenoisingConfig(queries=2000, box_noise=0.5), [2])
    assert slots.groups == 1000
    assert slots.queries[:4].tolist() == [0, 1, 4, 5] and slots.targets[:4].tolist() == [0, 1, 0, 1]
    moves = (to_corners(queries.references[0]) - to_corners(BOX)) / (0.5 * BOX[2:].repeat(2) / 2)
    positive, negative = moves.view(1000, 2, 2, 4).unbind(1)
    for half, low in ((positive, 0), (negative, 1)):
        assert half.abs().min() == pytest.approx(low, abs=0.01) and half.abs().max() == pytest.approx(
            low + 1, abs=0.01
        )
        assert half.abs().mean() == pytest.approx(low + 0.5, abs=0.02) and abs(half.sign().mean()) < 0.05


def test_a_quarter_of_the_labels_is_drawn_anew():
    module, queries, _ = slots_of(DenoisingConfig(queries=2000), [1])
    kept = (queries.content[0] == module.labels.weight[7]).all(1)
    assert kept.float().mean() == pytest.approx(0.75, abs=0.02)


def test_simple_noise_moves_the_centre_by_a_fifth_and_the_sides_by_two():
    _, queries, slots = slots_of(DenoisingConfig(kind="simple", groups=2000, box_noise=0.4), [1])
    moves = ((queries.references[0] - BOX) / BOX[2:].repeat(2)).abs().amax(0)
    assert moves.tolist() == pytest.approx([0.2, 0.2, 0.4, 0.4], abs=0.005)
    assert len(slots.queries) == 2000 and queries.content[0, :, -1].eq(1).all()


def test_a_slot_without_a_box_is_blank():
    _, queries, slots = slots_of(DenoisingConfig(queries=2), [2, 0])
    assert (
        not queries.content[1].any()
        and queries.references[1].eq(0.5).all()
        and slots.images.tolist() == [0, 0]
    )


def test_each_positive_is_a_copy_of_the_box_that_it_is_matched_to():
    boxes = torch.rand(12, 4, generator=torch.Generator().manual_seed(0)) / 4 + 0.3
    targets = [Targets(own, torch.zeros(len(own), dtype=torch.int64)) for own in boxes.split([2, 0, 9, 1])]
    queries, slots = Denoising(DenoisingConfig(queries=8, box_noise=0, max_boxes=4), 8, 1)(targets)
    torch.testing.assert_close(queries.references[slots.images, slots.queries], boxes[slots.targets])
    assert slots.images.bincount().tolist() == [4, 0, 8, 2] and len(slots.targets.unique()) == 7


def test_a_slot_is_seen_by_its_own_group_alone():
    seen = ~denoising_attn_mask(4, 2, 1, torch.device("cpu"))
    assert seen.int().tolist() == [[1, 1, 0, 0, 1]] * 2 + [[0, 0, 1, 1, 1]] * 2 + [[0, 0, 0, 0, 1]]


def test_1500_boxes_get_a_bounded_number_of_slots_at_the_usual_weight():
    model, losses = tiny_model(overrides={"model.denoising.box_noise": 0.3}), {}
    for count in (100, 1500):
        batch = random_batch((count,))
        predictions = model.module.train()(batch)
        assert predictions.auxiliary["denoising"].boxes.shape[2] == 200
        losses[count] = Criterion(model.config.loss)(predictions, batch.targets)
    assert total_loss(losses[1500]).isfinite()
    crowded, usual = (sum(losses[count]["denoising"].values()).sum().item() for count in (1500, 100))
    assert crowded == pytest.approx(usual, rel=0.2)
