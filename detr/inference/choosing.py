"""Which images to label next: those that a model doubts, or without a model a varied batch."""

import numpy as np

from detr.inference.selection import FAINTEST

_MOST_COMPARED = 2000


def doubt(scores: np.ndarray, thresholds: np.ndarray) -> float:
    """A detection counts 1 at its threshold, and falls to 0 at half of that and at a score of 1."""
    reach = np.where(scores < thresholds, (1 - FAINTEST) * thresholds, 1 - thresholds)
    return float(((1 - np.abs(scores - thresholds) / reach.clip(1e-9)).clip(0) ** 2).sum())


def varied(count: int, looks: np.ndarray) -> list[int]:
    """The places of `count` of the embeddings (N, channels).

    Each brings all images nearest to a chosen one (MaxHerding, arXiv 2407.12212). So an image that stands for many
    comes before a freak, and a copy of a chosen one comes last.
    """
    looks = looks - looks.mean(0)
    looks /= np.linalg.norm(looks, axis=1, keepdims=True).clip(1e-6)
    compared = np.random.default_rng(0).permutation(len(looks))[:_MOST_COMPARED]
    likeness = (looks @ looks[compared].T).clip(0) ** 2
    covered, chosen = np.zeros(len(compared), likeness.dtype), list[int]()
    for _ in range(min(count, len(looks))):
        gains = (likeness - covered).clip(0).sum(1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, likeness[chosen[-1]])
    return chosen
