"""The means of the steps' figures between two entries in the log."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class Meter:
    """Sums on the device, so that the figures are read back only for an entry."""

    def __init__(self, names: Sequence[str], device: torch.device) -> None:
        self.names = list(names)
        self._sums = torch.zeros(len(names) + 1, device=device)  # the last counts the steps

    def add(self, figures: Mapping[str, Tensor]) -> None:
        self._sums[:-1] += torch.stack([figures[name] for name in self.names])
        self._sums[-1] += 1

    def take(self) -> dict[str, float]:
        """The means since the last call; empty if there was no step."""
        *sums, steps = self._sums.tolist()
        self._sums.zero_()
        return {name: total / steps for name, total in zip(self.names, sums, strict=True) if steps}

    def state_dict(self) -> dict[str, Tensor]:
        return {"sums": self._sums}

    def load_state_dict(self, tensors: dict[str, Tensor], names: Sequence[str]) -> None:
        """`names` are those of the meter that was saved, which may have had other figures."""
        *sums, steps = tensors["sums"].tolist()
        saved = dict(zip(names, sums, strict=True))
        self._sums.copy_(torch.tensor([*(saved.get(name, 0.0) for name in self.names), steps]))
