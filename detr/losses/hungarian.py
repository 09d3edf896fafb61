"""Hungarian matching: the assignment of queries to true boxes that has the least total cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from detr.config import LossConfig
from detr.losses.classification import CLASS_LOSSES
from detr.losses.matches import Matches
from detr.ops.boxes import iou_and_giou, to_corners
from detr.ops.cpu.runtime import run_tasks
from detr.runtime.devices import send
from detr.structures.batch import Targets, image_of_each_box
from detr.structures.predictions import Outputs

_PAIRS_AT_ONCE = 1_000_000  # bounds the memory of the costs on a crowded image


@dataclass(frozen=True)
class AssignmentProblem:
    outputs: Outputs
    targets: Sequence[Targets]  # one for each image; only their labels may differ between problems
    repeats: int = 1  # how many queries each box gets
    groups: int = 1  # sets of queries that are matched apart


@torch.no_grad()
def hungarian_matches(problems: Sequence[AssignmentProblem], config: LossConfig) -> list[Matches]:
    """The matches of each problem, solved separately for every layer and image.

    No query is used twice. Every box gets `repeats` queries, as far as there are enough of them. All problems are
    taken together so that their costs reach the host in one transfer, and are solved side by side.
    """
    costs = _costs(problems, config)
    # A NaN is left for the loss to show, so that the step is skipped.
    flat = torch.cat([cost.flatten() for cost in costs]).nan_to_num(1e6, 1e6, -1e6).cpu()
    tasks = [
        _tasks(part.view(cost.shape).numpy(), problem)
        for part, cost, problem in zip(
            flat.split([cost.numel() for cost in costs]), costs, problems, strict=True
        )
    ]
    waiting = list(chain.from_iterable(tasks))
    run_tasks(lambda number: waiting[number].solve(), len(waiting))  # neither solver holds Python's lock
    pairs = (torch.from_numpy(np.concatenate([task.pairs for task in own], 1)) for own in tasks)
    return [Matches(*send(each, costs[0].device).unbind()) for each in pairs]


@dataclass
class _Task:
    """One set of queries, of one layer, on one image."""

    cost: np.ndarray  # (queries, boxes)
    repeats: int
    first: tuple[int, int, int, int]  # its layer and image, and the index of its first query and box
    pairs: np.ndarray = field(init=False)  # (4, pairs) likewise

    def solve(self) -> None:
        queries, boxes = assign(self.cost, self.repeats)
        zeros = np.zeros_like(queries)
        self.pairs = np.stack([zeros, zeros, queries, boxes]) + np.array(self.first)[:, None]


def assign(cost: np.ndarray, repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """The rising indices of the matched queries, and the box of each, for a `cost` (queries, boxes)."""
    queries, boxes = cost.shape
    if repeats == 1 or not 0 < boxes * repeats <= queries:
        rows, columns = linear_sum_assignment(np.tile(cost, repeats))
        return rows, columns % max(1, boxes)
    from detr.losses.transport import box_of_each_query  # which compiles it

    owners = box_of_each_query(np.ascontiguousarray(cost.T, np.float32), repeats)
    rows = np.flatnonzero(owners >= 0)
    return rows, owners[rows]


def _tasks(costs: np.ndarray, problem: AssignmentProblem) -> list[_Task]:
    first_boxes = np.cumsum([0, *map(len, problem.targets)])
    return [
        _Task(part, problem.repeats, first=(layer, image, group * len(part), first_boxes[image]))
        for image, own in enumerate(np.split(costs, first_boxes[1:-1]))
        for layer, cost in enumerate(own.transpose(1, 2, 0))
        for group, part in enumerate(np.split(cost, problem.groups))
    ]


def _costs(problems: Sequence[AssignmentProblem], config: LossConfig) -> list[Tensor]:
    """For each problem (boxes, layers, queries): every box of the batch against the queries of its own image.

    A cost is a weighted sum of the class cost, the L1 distance and -GIoU.
    """
    # The problems share their true boxes, and a GPU is quicker at one large operation than at several small ones.
    truth, images = Targets.join(problems[0].targets).boxes[:, None], image_of_each_box(problems[0].targets)
    each = [problem.outputs.boxes.transpose(0, 1).flatten(1, 2) for problem in problems]
    predicted = torch.cat(each, 1)  # (B, the queries of all layers and problems, 4)
    step, parts = max(1, _PAIRS_AT_ONCE // predicted.shape[1]), []
    for true, own in zip(truth.split(step), images.split(step), strict=True):
        boxes = predicted[own]
        _, giou = iou_and_giou(to_corners(boxes), to_corners(true))
        parts.append(config.l1_weight * (boxes - true).abs().sum(-1) - config.giou_weight * giou)

    costs = []
    for problem, box_cost in zip(
        problems, torch.cat(parts).split([x.shape[1] for x in each], 1), strict=True
    ):
        labels = torch.cat([own.labels for own in problem.targets])
        class_cost = CLASS_LOSSES[config.classification].cost(problem.outputs.logits, images, labels)
        costs.append(box_cost.view(class_cost.shape).add(class_cost, alpha=config.class_cost))
    return costs
