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
from detr.ops.cpu.runtime import run_tasks
from detr.runtime.devices import send
from detr.structures.batch import Targets, image_of_each_box
from detr.structures.matched import Matches
from detr.structures.predictions import Outputs
from detr.tasks import BOXES, tasks_named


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
    """For each problem (boxes, layers, queries): the sum of the tasks' costs and the class cost."""
    sets, targets = [problem.outputs for problem in problems], problems[0].targets
    costs, images = BOXES.costs(sets, targets, config), image_of_each_box(targets)
    for place, problem in enumerate(problems):
        labels = torch.cat([own.labels for own in problem.targets])
        class_cost = CLASS_LOSSES[config.classification].cost(problem.outputs.logits, images, labels)
        tasks = tasks_named(problem.outputs.by_task)
        further = [cost for task in tasks for cost in task.costs([problem.outputs], targets, config)]
        costs[place] = sum(further, costs[place].add(class_cost, alpha=config.class_cost))
    return costs
