"""Labels that are probably wrong: missing, spurious, of another class, or badly placed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from detr.evaluation.matching import ANY_SIZE, FALSE, HIT, Matches, overlaps
from detr.evaluation.neighbours import best_of_each, overlapping
from detr.structures.detections import DetectionTable
from detr.structures.instances import Instances
from detr.structures.split import Split

SecondOpinion = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From boxes' images, the boxes and their labels, to probabilities (n, classes + 1). The last is the background."""

KINDS = ("missing", "spurious", "class", "box")
_NEAR, _ON = 0.2, 0.5  # IoU
_LEAST_CONFIDENCE = 0.2
_FAINT, _FOUND = 0.3, 0.6  # of the usual score of a hit
_FEW_HITS = 5  # a class's usual score is that of all classes, until it has about so many


@dataclass(frozen=True, eq=False)
class Suspects(Instances):
    """The likeliest first. Each has the user's label; or for a missing one, the detection."""

    kinds: np.ndarray  # (n,) indices into KINDS
    images: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray  # (n, 4) x, y, width, height
    confidence: np.ndarray  # from 0 to 1. It ranks them, and is no probability.
    suggested_labels: np.ndarray  # -1 for a spurious one
    suggested_boxes: np.ndarray


def find_suspects(matches: Matches, second_opinion: SecondOpinion | None = None) -> Suspects:
    """`second_opinion` is for images whose labels the model has learnt."""
    split, table, outcomes = matches.split, matches.table, matches.outcomes[ANY_SIZE, 0]
    table = replace(
        table, scores=table.scores / _usual_scores(table, outcomes == HIT)[table.labels], by_task={}
    )
    evidence = _Evidence(split, table)
    loose = evidence.unexplained(np.flatnonzero((outcomes == FALSE) & (table.scores > _FAINT)))
    on_labels, on_loose = _opinions(split, table[loose], second_opinion) if second_opinion else (None, None)
    found = Suspects.join([evidence.of_labels(on_labels), _missing(table[loose], on_loose)])
    found = found[found.confidence >= _LEAST_CONFIDENCE]
    return found[np.argsort(-found.confidence, kind="stable")]


def _usual_scores(table: DetectionTable, is_hit: np.ndarray) -> np.ndarray:
    """By label. A model is less sure of some classes, and scores are compared with these."""
    labels, scores = table.labels[is_hit], table.scores[is_hit]
    count, shared = table.labels.max(initial=0) + 1, scores.mean() if len(scores) else 1
    total = np.bincount(labels, scores, count) + _FEW_HITS * shared
    return (total / (np.bincount(labels, minlength=count) + _FEW_HITS)).clip(1e-6)


def _sureness(scores: np.ndarray) -> np.ndarray:
    """From 0 to 1, for scores as multiples of the usual one."""
    return expit(6 * (scores - 0.8))


def _rate_among_peers(holds: np.ndarray, split: Split) -> np.ndarray:
    """For each label, the share of those of its class, and of about its size, of which this holds."""
    octaves = (
        np.log2(1 + split.boxes[:, 2:].prod(1) / split.sizes[split.box_images()].prod(1).clip(1) * 2**14) // 2
    )
    _, peers, counts = np.unique(
        np.c_[split.labels, octaves], axis=0, return_inverse=True, return_counts=True
    )
    of_class = (np.bincount(split.labels, holds) / np.bincount(split.labels).clip(1))[split.labels]
    return (np.bincount(peers, holds)[peers] - holds + _FEW_HITS * of_class) / (counts[peers] - 1 + _FEW_HITS)


class _Evidence:
    """The pairs of a detection and a label that are near each other."""

    def __init__(self, split: Split, table: DetectionTable) -> None:
        rows, boxes, ious = overlaps(split, table, least=_NEAR)
        self._split, self._table, kept = split, table, ~split.crowd[boxes]
        self._rows, self._boxes, self._ious = rows, boxes, ious = rows[kept], boxes[kept], ious[kept]
        self._is_own = table.labels[rows] == split.labels[boxes]
        self._is_nearest = np.isin(np.arange(len(rows)), best_of_each(rows, ious + 0.1 * self._is_own))
        self._placed = self._best(self._is_own & self._is_nearest, by_fit=True)
        self._own_scores = self._best(self._is_own & (ious >= _ON))[1]

    def _best(self, pairs: np.ndarray, by_fit: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each label, the detection, score and IoU of the best of these pairs; or -1, 0 and 0."""
        pairs, count = np.flatnonzero(pairs), len(self._split.boxes)
        scores = self._table.scores[self._rows[pairs]]
        pairs = pairs[best_of_each(self._boxes[pairs], scores * self._ious[pairs] ** by_fit)]
        rows, (scores, ious) = np.full(count, -1), np.zeros((2, count))
        rows[self._boxes[pairs]], ious[self._boxes[pairs]] = self._rows[pairs], self._ious[pairs]
        scores[self._boxes[pairs]] = self._table.scores[self._rows[pairs]]
        return rows, scores, ious

    def unexplained(self, rows: np.ndarray) -> np.ndarray:
        """Of these detections, one for each place that has no label."""
        # Another class's label explains it only if nothing else does that label, as a torso's may lie on a person's.
        is_open = self._own_scores < _FOUND
        on = (self._ious >= _ON) & (self._is_own | is_open[self._boxes])
        rows = np.setdiff1d(rows, np.r_[self._rows[on], self._placed[0]])
        rows = rows[np.lexsort((-self._table.scores[rows], self._table.images[rows]))]
        kept = []
        for own in np.split(rows, np.flatnonzero(np.diff(self._table.images[rows])) + 1):
            better, worse, _ = overlapping(self._table.boxes[own], self._table.boxes[own], _ON)
            kept.append(np.delete(own, worse[better < worse]))
        return np.concatenate(kept)

    def of_labels(self, opinions: np.ndarray | None) -> Suspects:
        """Each label, under its likeliest fault. The weights were set on planted errors: see docs/labelling.md."""
        split, table, on = self._split, self._table, self._ious >= _ON
        (placed, score, iou), own_score = self._placed, self._own_scores
        rival, rival_score, _ = self._best(~self._is_own & on & self._is_nearest)
        other = np.append(table.labels, -1)[rival]

        spurious = (1 - np.maximum(score, np.maximum(own_score, rival_score)) / _FOUND).clip(0)
        # A miss says little where the model often misses.
        spurious *= _rate_among_peers(own_score > _FAINT, split)
        misnamed = _sureness(rival_score) * expit(8 * (rival_score - own_score - 0.2))
        usual = np.median(iou[iou >= _ON]) if (iou >= _ON).any() else 1
        misplaced = _sureness(score) * expit(20 * (usual - 0.2 - iou))
        if opinions is not None:
            own = np.arange(len(opinions)), split.labels
            rest = np.where(np.arange(len(split.classes)) == split.labels[:, None], 0, opinions[:, :-1])
            other = np.where(misnamed > rest.max(1), other, rest.argmax(1))
            spurious = (2 * spurious + opinions[:, -1]) / 3 * (1 - opinions[own]) ** 0.5 * (1 - misplaced)
            misnamed = 1 - (1 - 0.8 * misnamed) * (1 - 0.8 * rest.max(1))  # either may be enough
            misplaced = misplaced ** (1 - 0.6 * opinions[:, -1])  # a box that is off looks like background
        confidence = np.stack([np.zeros(len(iou)), spurious, misnamed, misplaced])
        kinds = confidence.argmax(0)
        return Suspects(
            kinds=kinds,
            images=split.box_images(),
            labels=split.labels,
            boxes=split.boxes,
            confidence=confidence.max(0),
            suggested_labels=np.choose(kinds, [-1, -1, other, split.labels]),
            suggested_boxes=np.where(
                kinds[:, None] == KINDS.index("box"),
                np.vstack([table.boxes, np.zeros(4)])[placed],
                split.boxes,
            ),
        )[~split.crowd]


def _missing(loose: DetectionTable, opinions: np.ndarray | None) -> Suspects:
    confidence = _sureness(loose.scores)
    if opinions is not None:
        confidence = (2 * confidence + opinions[np.arange(len(loose)), loose.labels]) / 3
    return Suspects(
        kinds=np.zeros(len(loose), np.int64),
        images=loose.images,
        labels=loose.labels,
        boxes=loose.boxes,
        confidence=confidence,
        suggested_labels=loose.labels,
        suggested_boxes=loose.boxes,
    )


def _opinions(split: Split, loose: DetectionTable, second_opinion: SecondOpinion) -> list[np.ndarray]:
    """On the labels and on the loose detections. Those count as background, as do some labels moved at random."""
    rng, owners = np.random.default_rng(0), split.box_images()
    rows = rng.permutation(len(owners))[: len(owners) // 3]
    sides = split.boxes[rows, 2:]
    moved = np.hstack([rng.random(sides.shape) * (split.sizes[owners[rows], ::-1] - sides), sides])
    places = DetectionTable(images=owners[rows], labels=rows, scores=np.ones(len(rows)), boxes=moved)
    places = places[np.setdiff1d(np.arange(len(rows)), overlaps(split, places, least=_NEAR)[0])]
    opinions = second_opinion(
        np.r_[owners, loose.images, places.images],
        np.vstack([split.boxes, loose.boxes, places.boxes]),
        np.r_[split.labels, np.full(len(loose) + len(places), len(split.classes))],
    )
    return np.split(opinions, [len(owners), len(owners) + len(loose)])[:2]
