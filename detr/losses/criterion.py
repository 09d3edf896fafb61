"""The training loss: every term, for every set of outputs that a model returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from detr.config import LossConfig
from detr.losses.classification import CLASS_LOSSES
from detr.losses.hungarian import AssignmentProblem, hungarian_matches
from detr.losses.task_aligned import TOKENS_A_BOX, task_aligned_matches
from detr.losses.union import with_union
from detr.ops.boxes import pairwise_iou, to_corners
from detr.runtime.devices import send
from detr.structures.batch import Targets
from detr.structures.matched import Matched, Matches, Totals
from detr.structures.predictions import (
    DenoisingMatching,
    HungarianMatching,
    Outputs,
    Predictions,
    RefinedEdges,
    TaskAlignedMatching,
)
from detr.tasks import BOXES, tasks_named

Losses = dict[str, dict[str, Tensor]]
"""By the outputs' name and then the term's, one weighted value for each layer: `losses["decoder"]["giou"]`."""

LOSS_PREFIX = "loss_"  # of each term's name among a step's figures
_CERTAINLY_ABSENT = -1e4  # a logit that gives neither loss nor gradient
_IN_DOUBT = 0.5  # IoU with a doubtful place
_ALIGNED_POSITIVES = TOKENS_A_BOX / 2  # about what the qualities of a box's matches add up to


def sum_by_term(losses: Losses) -> dict[str, Tensor]:
    """Each term that occurs, summed over all outputs and layers."""
    names = dict.fromkeys(term for terms in losses.values() for term in terms)
    return {
        term: torch.cat([terms[term] for terms in losses.values() if term in terms]).sum() for term in names
    }


def total_loss(losses: Losses) -> Tensor:
    return torch.cat([values for terms in losses.values() for values in terms.values()]).sum()


@dataclass(frozen=True)
class Criterion:
    config: LossConfig
    unlabelled: tuple[int, ...] = ()  # classes that the dataset does not label, and so cannot call absent

    def __call__(
        self, predictions: Predictions, targets: Sequence[Targets], totals: Totals | None = None
    ) -> Losses:
        """This micro-batch's share of the step's loss. Without `totals`, the micro-batch is the whole step."""
        with torch.autocast(predictions.decoder.logits.device.type, enabled=False):
            matched = self._match(predictions.by_name(), targets, totals or Totals.of(targets))
            if isinstance(predictions.decoder.edges, RefinedEdges):
                matched = with_union(matched, _boxes_alone(targets))
            return {name: self._terms(each, targets) for name, each in matched.items()}

    def _terms(self, matched: Matched, targets: Sequence[Targets]) -> dict[str, Tensor]:
        config, terms = self.config, {}
        if matched.outputs.has_classes:
            terms["class"] = config.class_weight * CLASS_LOSSES[config.classification].loss(matched, config)
        for task in (BOXES, *tasks_named(matched.outputs.by_task)):
            terms |= task.losses(matched, targets, config)
        return terms

    def _match(
        self, outputs: Mapping[str, Outputs], targets: Sequence[Targets], totals: Totals
    ) -> dict[str, Matched]:
        problems = {
            name: AssignmentProblem(
                each, _wanted(each.matching, targets), each.matching.repeats, each.matching.groups
            )
            for name, each in outputs.items()
            if isinstance(each.matching, HungarianMatching)
        }
        solved = dict(zip(problems, hungarian_matches(list(problems.values()), self.config), strict=True))

        matched = {}
        for name, each in outputs.items():
            wanted = targets
            match each.matching:
                case HungarianMatching(repeats=repeats, groups=groups):
                    matches, wanted = solved[name], problems[name].targets
                    positives = max(1, totals.boxes * repeats * groups)
                case DenoisingMatching() as known:
                    matches = Matches(
                        torch.zeros_like(known.images), known.images, known.queries, known.targets
                    )
                    matches = matches.in_every_layer(len(each.logits))
                    positives = max(1, totals.boxes * known.coverage) * known.groups
                case TaskAlignedMatching() as tokens:
                    matches = task_aligned_matches(each, tokens, targets)
                    positives = max(1, totals.boxes) * _ALIGNED_POSITIVES
            paired = Targets.join(_boxes_alone(wanted))[matches.targets]
            matched[name] = Matched(
                outputs=self._without_unlabelled(each, targets, (*matches.index, paired.labels)),
                matches=matches,
                targets=paired,
                normaliser=positives / each.weight,
                totals=totals,
            )
        return matched

    def _without_unlabelled(
        self, outputs: Outputs, targets: Sequence[Targets], positives: tuple[Tensor, ...]
    ) -> Outputs:
        """No background is taught for a class that nobody looked for, or where it is in doubt. Boxes still teach."""
        is_agnostic = isinstance(outputs.matching, HungarianMatching) and outputs.matching.class_agnostic
        is_open = self.unlabelled or any(each.unlabelled or each.doubtful for each in targets)
        if is_agnostic or not outputs.has_classes or not is_open:
            return outputs
        logits = outputs.logits  # (L, B, Q, classes)
        unknown = torch.zeros(len(targets), 1, logits.shape[-1], dtype=torch.bool)
        for row, each in zip(unknown, targets, strict=True):
            row[:, [*self.unlabelled, *each.unlabelled]] = True
        unknown = unknown.to(logits.device).expand_as(logits).clone()
        for image, each in enumerate(targets):
            if each.doubtful:
                unknown[:, image] |= _in_doubt(
                    outputs.boxes[:, image].detach(), each.doubtful, logits.shape[-1]
                )
        unknown[positives] = False
        return replace(outputs, logits=logits.masked_fill(unknown, _CERTAINLY_ABSENT))


def _in_doubt(boxes: Tensor, doubtful: Targets, classes: int) -> Tensor:
    """(L, Q, classes) bool, for the predicted boxes (L, Q, 4) of one image."""
    doubtful = doubtful.map(lambda column: send(column, boxes.device))
    near = pairwise_iou(to_corners(boxes), to_corners(doubtful.boxes)) > _IN_DOUBT
    return near.float() @ torch.eye(classes, device=boxes.device)[doubtful.labels] > 0


def _boxes_alone(targets: Sequence[Targets]) -> list[Targets]:
    """Or each match would copy its object's shapes."""
    return [each.for_tasks() for each in targets]


def _wanted(matching: HungarianMatching, targets: Sequence[Targets]) -> Sequence[Targets]:
    if not matching.class_agnostic:
        return targets
    zero = targets[0].labels.new_zeros(1)
    return [replace(each, labels=zero.expand(len(each))) for each in targets]
