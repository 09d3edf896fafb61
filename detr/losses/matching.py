"""Hungarian matching of guesses to true boxes, apart for every layer and image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from detr.config import LossConfig
from detr.ops.boxes import iou_and_giou, to_corners
from detr.structures.batch import Targets
from detr.structures.predictions import Guesses

_PAIRS_AT_ONCE = 2_000_000  # bounds the memory of the costs on a crowded image


@dataclass
class Task:
    """A set of guesses, and what it should find."""

    guesses: Guesses
    targets: Sequence[Targets]
    repeats: int = 1  # how many guesses each box is matched to


@torch.no_grad()
def match(tasks: Sequence[Task], config: LossConfig) -> list[Tensor]:
    """For each task (4, pairs): the layer, image and query of a guess, and its box among the batch's boxes."""
    costs = [
        _costs(task.guesses, image, target, config)
        for task in tasks
        for image, target in enumerate(task.targets)
    ]
    # One transfer to the host. A NaN is left for the loss to show, so that the step is skipped.
    flat = torch.cat([cost.flatten() for cost in costs]).nan_to_num(1e6, 1e6, -1e6).cpu()
    on_host = (
        part.view(cost.shape).numpy()
        for part, cost in zip(flat.split([c.numel() for c in costs]), costs, strict=True)
    )
    matches = []
    for task in tasks:
        pairs, first_box = [], 0
        for image, target in enumerate(task.targets):
            for layer, cost in enumerate(next(on_host)):
                queries, columns = linear_sum_assignment(np.tile(cost, task.repeats))
                boxes = first_box + columns % max(1, len(target))
                pairs.append(
                    np.stack([np.full_like(queries, layer), np.full_like(queries, image), queries, boxes])
                )
            first_box += len(target)
        matches.append(torch.from_numpy(np.concatenate(pairs, 1)).to(costs[0].device, non_blocking=True))
    return matches


def _costs(guesses: Guesses, image: int, target: Targets, config: LossConfig) -> Tensor:
    """(layers, queries, boxes)."""
    logits, boxes = guesses.logits[:, image].flatten(0, 1), guesses.boxes[:, image].flatten(0, 1)
    rows = max(1, _PAIRS_AT_ONCE // max(1, len(target)))
    parts = []
    for some_logits, some_boxes in zip(logits.split(rows), boxes[:, None].split(rows), strict=True):
        distance = (some_boxes - target.boxes).abs().sum(-1)
        _, giou = iou_and_giou(to_corners(some_boxes), to_corners(target.boxes))
        class_cost = _class_cost(some_logits, target.labels, config)
        parts.append(config.class_cost * class_cost + config.l1_weight * distance - config.giou_weight * giou)
    return torch.cat(parts).view(len(guesses.logits), guesses.logits.shape[2], len(target))


def _class_cost(logits: Tensor, labels: Tensor, config: LossConfig) -> Tensor:
    if config.classification == "softmax":
        return -logits.softmax(-1)[:, labels]
    p = logits[:, labels].sigmoid()
    return 0.75 * p**2 * torch.log(1 - p + 1e-6) - 0.25 * (1 - p) ** 2 * torch.log(p + 1e-6)
