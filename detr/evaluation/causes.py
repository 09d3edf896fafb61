"""The AP50 lost to each kind of mistake, after TIDE (Bolya et al., 2020).

Each cause is put right on its own, and its cost is the AP50 gained. So the costs are not additive.
"""

from dataclasses import dataclass

import numpy as np

from detr.evaluation.curves import precision_curve
from detr.evaluation.matching import ANY_SIZE, FALSE, HIT, IGNORED, IOUS, Matches, overlaps
from detr.evaluation.neighbours import best_of_each

CAUSES = {
    "wrong_class": "On an object, but with another class's name.",
    "loose_box": "The right class, but the IoU is only 0.1 to 0.5.",
    "class_and_box": "Near an object, with both the class and the box wrong.",
    "duplicate": "A second detection of an object that is already found.",
    "background": "Nothing is labelled there. If this is large, look for missing labels.",
    "miss": "An object with no detection that a better class or box would put right.",
}
_NEAR, _ON = 0.1, IOUS[0]


@dataclass(frozen=True)
class Cost:
    AP50: float  # what it would gain if this cause alone were put right
    count: int  # of detections, however low their scores; for a miss, of boxes


def costs(matches: Matches) -> dict[str, Cost]:
    """The cost of each of `CAUSES`, for a split that has boxes."""
    table, split = matches.table, matches.split
    outcomes, counts = matches.outcomes[ANY_SIZE, 0], matches.box_counts()
    causes, targets = _diagnose(matches)
    unfound = matches.wanted[ANY_SIZE].copy()
    unfound[matches.found[matches.found >= 0]] = False

    # Of the detections that nearly found one box, the best would become a hit, and the others be dropped.
    near = np.flatnonzero(targets >= 0)
    near = near[unfound[targets[near]]]
    rescuers = near[best_of_each(targets[near], table.scores[near])]
    unfound[targets[rescuers]] = False

    ranking = np.argsort(-table.scores, kind="stable")
    before = _ap50(table.labels[ranking], outcomes[ranking], counts)
    result = {}
    for cause, which in causes.items():
        labels, fixed = table.labels.copy(), np.where(which, np.int8(IGNORED), outcomes)
        hits = rescuers[which[rescuers]]
        labels[hits], fixed[hits] = split.labels[targets[hits]], HIT
        result[cause] = Cost(
            max(0, _ap50(labels[ranking], fixed[ranking], counts) - before), int(which.sum())
        )
    reachable = counts - np.bincount(split.labels[unfound], minlength=len(counts))
    after = _ap50(table.labels[ranking], outcomes[ranking], reachable)
    result["miss"] = Cost(max(0, after - before), int(unfound.sum()))
    return {cause: result[cause] for cause in CAUSES}


def _diagnose(matches: Matches) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """For each cause, (D,) which detections it explains; and (D,) the box that each nearly found, or -1."""
    table, split = matches.table, matches.split
    detections, boxes, ious = overlaps(split, table, least=_NEAR)

    def nearest(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = np.flatnonzero(pairs & ~split.crowd[boxes])
        best = pairs[best_of_each(detections[pairs], ious[pairs])]
        iou, box = np.zeros(len(table)), np.full(len(table), -1)
        iou[detections[best]], box[detections[best]] = ious[best], boxes[best]
        return iou, box

    same = table.labels[detections] == split.labels[boxes]
    (own_iou, own_box), (other_iou, other_box) = nearest(same), nearest(~same)
    tests = {  # the first that holds is the cause
        "loose_box": (own_iou >= _NEAR) & (own_iou < _ON),
        "wrong_class": other_iou >= _ON,
        "duplicate": own_iou >= _ON,
        "class_and_box": other_iou >= _NEAR,
        "background": np.ones(len(table), bool),
    }
    causes, unexplained = {}, matches.outcomes[ANY_SIZE, 0] == FALSE
    for cause, holds in tests.items():
        causes[cause], unexplained = unexplained & holds, unexplained & ~holds
    return causes, np.select([causes["loose_box"], causes["wrong_class"]], [own_box, other_box], -1)


def _ap50(labels: np.ndarray, outcomes: np.ndarray, counts: np.ndarray) -> float:
    """Of detections that come best first. With no box left to find, it is perfect."""
    each = [
        precision_curve(outcomes[labels == label], counts[label]).mean() for label in np.flatnonzero(counts)
    ]
    return float(np.mean(each)) if each else 1.0
