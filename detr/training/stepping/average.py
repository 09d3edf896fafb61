"""The copy of the model that is evaluated and saved."""

from copy import deepcopy

import torch
from torch import Tensor

from detr.models import Detector
from detr.training.stepping.batch_norm import running_statistics


class Average:
    """A moving average of the weights; with a decay of 0, the weights themselves.

    Being a copy, it is free of the wrappers of training, so it scores what its file will score.
    """

    def __init__(self, module: Detector, decay: float) -> None:
        self._module, self._decay = deepcopy(module).eval(), decay
        self._live = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}
        self._live |= running_statistics(module.train())
        copies = self._module.state_dict()
        self._copies = {name: copies[name] for name in self._live}
        # Batch norm's step counters are copied, never averaged.
        self._averaged = {name: x for name, x in self._copies.items() if decay and x.is_floating_point()}

    def update(self, step: int) -> None:
        """After optimizer step `step`, counted from 1."""
        if self._decay:
            # Early on it spans about the last ninth of the steps, so it suits a run of any length.
            decay = min(self._decay, step / (step + 9))
            update = torch.optim.swa_utils.get_ema_multi_avg_fn(decay)
            update(list(self._averaged.values()), [self._live[name] for name in self._averaged], step)

    def module(self) -> Detector:
        """All processes call this together. Each has its own batch-norm statistics, and takes the first one's."""
        for name, copy in self._copies.items():
            if name not in self._averaged:
                copy.copy_(self._live[name])
            if "running_" in name and torch.distributed.is_available() and torch.distributed.is_initialized():
                torch.distributed.broadcast(copy, 0)
        return self._module

    def state_dict(self) -> dict[str, Tensor]:
        return self._averaged

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        self._module.load_state_dict(tensors, strict=False)  # what was not averaged starts from the weights
