"""What the interface offers that neither boxes nor masks use."""

import torch

from detr.config import LossConfig
from detr.losses import Criterion
from detr.structures.batch import Targets
from detr.structures.predictions import Outputs, Predictions
from detr.tasks import Task


class Angles(Task):
    name = "angles"

    def costs(self, sets, targets, config):
        true = Targets.join(targets).by_task[self.name]
        return [(true[:, None, None] - each.by_task[self.name][:, 0]).abs() for each in sets]

    def losses(self, matched, targets, config):
        true = Targets.join(targets).by_task[self.name][matched.matches.targets]
        return {
            "angle": matched.mean_by_layer(matched.outputs.by_task[self.name][matched.matches.index] - true)
        }

    def similarity(self, found, objects, size):
        raise AssertionError("the loss has no use for it")


def test_a_task_has_a_say_in_matching_and_adds_its_terms(monkeypatch):
    monkeypatch.setattr("detr.tasks.SHAPE_TASKS", (Angles(),))
    angles = torch.tensor([[[0.0, 3.0, 1.25]]])  # of three queries with one box
    outputs = Outputs(torch.zeros(1, 1, 3, 2), torch.full((1, 1, 3, 4), 0.5), by_task={"angles": angles})
    targets = Targets(torch.full((1, 4), 0.5), torch.tensor([0]), by_task={"angles": torch.tensor([1.0])})
    assert Criterion(LossConfig())(Predictions(outputs), [targets])["decoder"]["angle"].tolist() == [0.25]
