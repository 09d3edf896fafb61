"""The training loss: class, L1 and GIoU terms for every set of guesses that a model returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from detr.config import ModelConfig
from detr.losses.classification import sigmoid_loss, softmax_loss
from detr.losses.matching import Task, match
from detr.ops.boxes import iou_and_giou, to_corners
from detr.structures.batch import Targets
from detr.structures.predictions import Predictions, Slots

Losses = dict[str, Tensor]
"""For each set of guesses, named as in `Predictions`, the weighted class, L1 and GIoU terms: (3, layers)."""


@dataclass(frozen=True)
class Totals:
    """What one optimizer step sees, over all its batches and processes, divided by the number of processes."""

    boxes: float
    images: float

    @classmethod
    def of(cls, targets: Sequence[Targets]) -> "Totals":
        return cls(sum(map(len, targets)), len(targets))


def total_loss(losses: Losses) -> Tensor:
    return torch.cat([terms.flatten() for terms in losses.values()]).sum()


@dataclass(frozen=True)
class Criterion:
    config: ModelConfig
    unlabelled: tuple[int, ...] = ()  # classes that the dataset does not label, and so cannot call absent

    def __call__(
        self, predictions: Predictions, targets: Sequence[Targets], totals: Totals | None = None
    ) -> Losses:
        """This batch's share of the step's loss. Without `totals`, the batch is the whole step."""
        totals = totals or Totals.of(targets)
        with torch.autocast(predictions.decoder.logits.device.type, enabled=False):
            tasks = self._tasks(predictions, targets)
            matches = match(list(tasks.values()), self.config.loss)
            losses = {
                name: self._terms(task, pairs, max(1, totals.boxes * task.repeats), totals)
                for (name, task), pairs in zip(tasks.items(), matches, strict=True)
            }
            if predictions.denoising and predictions.slots:
                task, slots = Task(predictions.denoising, targets), predictions.slots
                boxes = max(1, totals.boxes * slots.coverage) * slots.groups
                losses["denoising"] = self._terms(task, _slot_pairs(task, slots), boxes, totals)
        return losses

    def _tasks(self, predictions: Predictions, targets: Sequence[Targets]) -> dict[str, Task]:
        tasks = {"decoder": Task(predictions.decoder, targets)}
        if predictions.proposals:
            agnostic = self.config.query_source == "boxes"
            wanted = [Targets(t.boxes, torch.zeros_like(t.labels)) for t in targets] if agnostic else targets
            tasks["proposals"] = Task(predictions.proposals, wanted)
        if predictions.hybrid and predictions.hybrid_proposals:
            tasks["hybrid"] = Task(predictions.hybrid, targets, self.config.hybrid_repeats)
            tasks["hybrid_proposals"] = Task(
                predictions.hybrid_proposals, targets, self.config.hybrid_repeats
            )
        return tasks

    def _terms(self, task: Task, pairs: Tensor, boxes: float, totals: Totals) -> Tensor:
        config, logits = self.config.loss, task.guesses.logits
        if self.unlabelled:
            logits = logits.index_fill(-1, torch.tensor(self.unlabelled, device=logits.device), -1e4)
        matched, rows = tuple(pairs[:3]), pairs[3]
        labels = torch.cat([target.labels for target in task.targets])[rows]
        true = torch.cat([target.boxes for target in task.targets])[rows]
        guessed = task.guesses.boxes[matched]
        iou, giou = iou_and_giou(to_corners(guessed), to_corners(true))

        if config.classification == "softmax":  # a weighted mean over queries, not a sum for each box
            queries = totals.images * logits.shape[2]
            found = min(totals.boxes, queries)
            weights = found + config.no_object_weight * (queries - found)
            classes = softmax_loss(logits, matched, labels, config.no_object_weight) / weights
        else:
            classes = sigmoid_loss(config.classification, logits, matched, labels, iou.detach()) / boxes
        in_layer = pairs[0] == torch.arange(len(logits), device=logits.device)[:, None]  # (layers, pairs)
        l1 = (in_layer * (guessed - true).abs().sum(-1)).sum(1) / boxes
        gap = (in_layer * (1 - giou)).sum(1) / boxes
        return torch.stack([config.class_weight * classes, config.l1_weight * l1, config.giou_weight * gap])


def _slot_pairs(task: Task, slots: Slots) -> Tensor:
    """As `match` gives them: in every layer, a positive slot is matched to its own box."""
    pairs, first_box = [], 0
    for image, (own, rows, target) in enumerate(zip(slots.slots, slots.targets, task.targets, strict=True)):
        pairs.append(torch.stack([torch.full_like(own, image), own, first_box + rows]))
        first_box += len(target)
    one_layer = torch.cat(pairs, 1)
    layers = torch.arange(len(task.guesses.logits), device=one_layer.device)
    return torch.cat([layers.repeat_interleave(one_layer.shape[1])[None], one_layer.repeat(1, len(layers))])
