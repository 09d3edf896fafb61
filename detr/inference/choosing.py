"""Which images to label next: those that a model doubts, and that are unlike the labelled and the chosen ones."""

import numpy as np

from detr.inference.selection import FAINTEST

_FLOOR = (
    0.25  # of the mean worth: an image on which nothing is found may be one that the model knows nothing of
)
_MOST_COMPARED = 2000


def doubts(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """A detection counts 1 at its threshold, and falls to 0 at half of that and at a score of 1."""
    reach = np.where(scores < thresholds, (1 - FAINTEST) * thresholds, 1 - thresholds)
    return (1 - np.abs(scores - thresholds) / reach.clip(1e-9)).clip(0) ** 2


def choose(
    count: int, looks: np.ndarray, doubt: np.ndarray, labelled: np.ndarray, boxes: np.ndarray
) -> list[int]:
    """The places of `count` images, the best first.

    looks: (N, channels) their embeddings. `labelled` has those of the images with labels.
    doubt: (N, classes) on each image. `boxes` has the number of labels of each class.

    Novelty is how much nearer all images come to a labelled one (MaxHerding, arXiv 2407.12212). So an image that
    stands for many beats a freak, and a copy of a chosen one is worth nothing.
    """
    centre = looks.mean(0)
    looks, labelled = (_unit(each - centre) for each in (looks, labelled))
    compared = np.random.default_rng(0).permutation(len(looks))[:_MOST_COMPARED]
    likeness = _likeness(looks, looks[compared])
    covered = _likeness(looks, labelled).max(1, initial=0)
    chosen: list[int] = []
    for _ in range(min(count, len(looks))):
        novelty = np.maximum(1 - covered, (likeness - covered[compared]).clip(0).sum(1))
        # AP is a mean over the classes, and each gains about as the logarithm of its labels.
        worth = np.log1p(doubt / (1 + boxes)).sum(1)
        priority = (worth / (worth.mean() or 1) + _FLOOR) * np.sqrt(novelty.clip(0))
        priority[chosen] = -1
        chosen.append(best := int(priority.argmax()))
        covered, boxes = np.maximum(covered, _likeness(looks, looks[best, None])[:, 0]), boxes + doubt[best]
    return chosen


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)


def _likeness(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (some @ others.T).clip(0) ** 2
