"""The means of the steps' figures between two entries in the log."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class Meter:
    """Sums on the device, so that the figures are read back only for an entry."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._steps = device, 0
        self._sums: dict[str, Tensor] = {}

    @property
    def names(self) -> list[str]:
        return list(self._sums)

    def add(self, figures: Mapping[str, Tensor]) -> None:
        self._sums |= {name: self._sums.get(name, 0) + value for name, value in figures.items()}
        self._steps += 1

    def take(self) -> dict[str, float]:
        """The means since the last call; empty if there was no step."""
        *sums, steps = self.state_dict()["sums"].tolist()
        means = {name: total / steps for name, total in zip(self.names, sums, strict=True) if steps}
        self._sums, self._steps = {}, 0
        return means

    def state_dict(self) -> dict[str, Tensor]:
        """One sum for each of `names`, and then the steps."""
        return {
            "sums": torch.stack([*self._sums.values(), torch.tensor(float(self._steps), device=self._device)])
        }

    def load_state_dict(self, tensors: dict[str, Tensor], names: Sequence[str]) -> None:
        *sums, steps = tensors["sums"].to(self._device)
        self._sums, self._steps = dict(zip(names, sums, strict=True)), int(steps)
