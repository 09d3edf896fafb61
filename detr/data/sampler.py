"""Which images make up each optimizer step of an epoch."""

import numpy as np

from detr.structures.split import Split

_FEW_IMAGES, _MOST_REPEATS = 10, 4  # or the model would learn a stray label's image by heart
MOST_MODEL_LABELLED = 0.67  # of the samples
_EMPTY = 0.25  # the weight of an image on which a model is sure of nothing, as most frames of a video may be
_BINS_PER_DOUBLING = 3  # of the aspect ratio: 4:3, 16:9 and their portraits each have their own


def repeat_factors(split: Split, balance: float) -> np.ndarray:
    """(N,) how often each image is drawn in an epoch, on average: by its rarest class (LVIS, arXiv 1908.03195)."""
    images, labels = np.unique(np.stack([split.box_images(), split.labels])[:, ~split.crowd], axis=1)
    holders = np.bincount(labels, minlength=1).clip(_FEW_IMAGES)  # of each class
    factors = np.ones(len(split))
    np.maximum.at(factors, images, (holders.max() / holders[labels]) ** balance)
    factors = factors.clip(max=_MOST_REPEATS)
    return factors / factors.mean()


def mixed_factors(split: Split, balance: float, labelled: int) -> np.ndarray:
    """Likewise where a model labelled all but the first `labelled` images. They add up to that number."""
    own, others = np.split(repeat_factors(split, balance), [labelled])
    others[split.box_counts()[labelled:] == 0] *= _EMPTY
    share = min(MOST_MODEL_LABELLED, others.sum() / (own.sum() + others.sum()))
    return labelled * np.concatenate([(1 - share) * own / own.sum(), share * others / others.sum()])


def shuffle_epoch(
    sizes: np.ndarray, batch: int, seed: int, epoch: int, repeats: np.ndarray | None = None
) -> np.ndarray:
    """(steps, batch) indices of images of (N, 2) `sizes`. Each occurs, and a step's have similar shapes.

    The images left over from every group share steps by nearest shape, and repeats fill the last of those.
    With `repeats`, an image occurs that often, rounded up or down; but once in the first epoch, which fills the caches.
    """
    rng = np.random.default_rng([seed, epoch])
    order = rng.permutation(len(sizes))
    if repeats is not None and epoch:
        marks = np.arange(round(repeats.sum())) + rng.random()
        order = rng.permutation(order[np.searchsorted(repeats[order].cumsum()[:-1], marks)])
    bins = np.rint(np.log2(sizes[order, 1] / sizes[order, 0]).clip(-1.4, 1.4) * _BINS_PER_DOUBLING)
    groups = [order[bins == value] for value in np.unique(bins)]
    if rng.random() < 0.5:  # so that the repeats are not always of the widest images
        groups.reverse()
    full = [group[len(group) % batch :] for group in groups]
    left = np.concatenate([group[: len(group) % batch] for group in groups])
    fillers = np.resize(np.concatenate(groups)[::-1], -len(left) % batch)
    return rng.permutation(np.concatenate([*full, left, fillers]).reshape(-1, batch))
