"""Randomness that depends on a sample's place in the run, and on nothing else."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_sample(seed: int, epoch: int, position: int) -> np.random.Generator:
    """The sample's own generator. The global ones are seeded too, since torchvision draws from them."""
    rng = np.random.default_rng([seed, epoch, position, 1])  # the 1 sets it apart from the epoch's order
    for_torch, for_numpy, for_random = rng.integers(2**32, size=3).tolist()
    torch.default_generator.manual_seed(for_torch)
    np.random.seed(for_numpy)
    random.seed(for_random)
    return rng


@contextmanager
def global_generators_restored() -> Iterator[None]:
    """Without workers, loading shares these with the model, whose draws must not depend on that."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
