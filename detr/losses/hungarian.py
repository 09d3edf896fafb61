"""Hungarian matching: the assignment of queries to true boxes that has the least total cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from detr.config import LossConfig
from detr.losses.classification import CLASS_LOSSES
from detr.losses.matched import Matches
from detr.ops.boxes import iou_and_giou, to_corners
from detr.structures.batch import Targets
from detr.structures.predictions import Outputs

_PAIRS_AT_ONCE = 2_000_000  # bounds the memory of the costs on a crowded image


@dataclass(frozen=True)
class AssignmentProblem:
    outputs: Outputs
    targets: Sequence[Targets]  # one for each image
    repeats: int = 1  # how many queries each box gets
    groups: int = 1  # sets of queries that are matched apart


@torch.no_grad()
def hungarian_matches(problems: Sequence[AssignmentProblem], config: LossConfig) -> list[Matches]:
    """The matches of each problem, solved separately for every layer and image.

    No query is used twice. Every box gets `repeats` queries, as far as there are enough of them. All problems are
    taken together so that their costs reach the host in one transfer.
    """
    costs = [
        _costs(problem.outputs, image, targets, config)
        for problem in problems
        for image, targets in enumerate(problem.targets)
    ]
    # A NaN is left for the loss to show, so that the step is skipped.
    flat = torch.cat([cost.flatten() for cost in costs]).nan_to_num(1e6, 1e6, -1e6).cpu()
    parts = flat.split([cost.numel() for cost in costs])
    on_host = (part.view(cost.shape).numpy() for part, cost in zip(parts, costs, strict=True))
    return [
        _solve([next(on_host) for _ in problem.targets], problem, costs[0].device) for problem in problems
    ]


def _solve(costs: Sequence[np.ndarray], problem: AssignmentProblem, device: torch.device) -> Matches:
    """`costs` holds (layers, queries, boxes) for each image."""
    pairs, first_box = [], 0
    for image, layers in enumerate(costs):
        boxes = layers.shape[-1]
        for layer, cost in enumerate(layers):
            groups = np.split(np.tile(cost, problem.repeats), problem.groups)
            rows, columns = np.stack([linear_sum_assignment(group) for group in groups], 1)  # (groups, pairs)
            queries = (rows + len(groups[0]) * np.arange(len(groups))[:, None]).ravel()
            targets = first_box + columns.ravel() % max(1, boxes)
            pairs.append(
                np.stack([np.full_like(queries, layer), np.full_like(queries, image), queries, targets])
            )
        first_box += boxes
    return Matches(*torch.from_numpy(np.concatenate(pairs, 1)).to(device, non_blocking=True).unbind())


def _costs(outputs: Outputs, image: int, targets: Targets, config: LossConfig) -> Tensor:
    """(layers, queries, boxes): a weighted sum of the class cost, the L1 distance and the negative GIoU."""
    logits, boxes = outputs.logits[:, image].flatten(0, 1), outputs.boxes[:, image].flatten(0, 1)
    rows = max(1, _PAIRS_AT_ONCE // max(1, len(targets)))
    parts = []
    for some_logits, some_boxes in zip(logits.split(rows), boxes[:, None].split(rows), strict=True):
        distance = (some_boxes - targets.boxes).abs().sum(-1)
        _, giou = iou_and_giou(to_corners(some_boxes), to_corners(targets.boxes))
        class_cost = CLASS_LOSSES[config.classification].cost(some_logits, targets.labels)
        parts.append(config.class_cost * class_cost + config.l1_weight * distance - config.giou_weight * giou)
    return torch.cat(parts).view(len(outputs.logits), outputs.logits.shape[2], len(targets))
