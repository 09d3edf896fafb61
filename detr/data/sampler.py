"""Which images make up each optimizer step of an epoch."""

import numpy as np

_BINS_PER_DOUBLING = 3  # of the aspect ratio: 4:3, 16:9 and their portraits each have their own


def shuffle_epoch(sizes: np.ndarray, batch: int, seed: int, epoch: int) -> np.ndarray:
    """(steps, batch) indices of images of (N, 2) `sizes`. Each occurs, and a step's have similar shapes.

    The images left over from every group share steps by nearest shape, and repeats fill the last of those.
    """
    rng = np.random.default_rng([seed, epoch])
    order = rng.permutation(len(sizes))
    bins = np.rint(np.log2(sizes[order, 1] / sizes[order, 0]).clip(-1.4, 1.4) * _BINS_PER_DOUBLING)
    groups = [order[bins == value] for value in np.unique(bins)]
    if rng.random() < 0.5:  # so that the repeats are not always of the widest images
        groups.reverse()
    full = [group[len(group) % batch :] for group in groups]
    left = np.concatenate([group[: len(group) % batch] for group in groups])
    repeats = np.resize(np.concatenate(groups)[::-1], -len(left) % batch)
    return rng.permutation(np.concatenate([*full, left, repeats]).reshape(-1, batch))
