"""One optimizer step, the same however its images are divided among processes and micro-batches."""

import importlib.util
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor

from detr.config import TrainConfig
from detr.errors import InputError
from detr.io.events import log
from detr.losses import LOSS_PREFIX, Criterion, Totals, sum_by_term, total_loss
from detr.models import Detector
from detr.optimization import build_optimizer
from detr.runtime.memory import return_large_blocks
from detr.runtime.precision import HALF_TYPES
from detr.structures.batch import Batch
from detr.training.stepping.batch_norm import (
    running_statistics,
    shares_batch_norm,
    synchronise_batch_norms,
    unchanged,
)


def build_accelerator(module: Detector, device: torch.device, precision: str, **options: Any) -> Accelerator:
    exchange = DistributedDataParallelKwargs(
        broadcast_buffers=False, find_unused_parameters=module.may_have_unused_parameters
    )
    accelerator = Accelerator(
        cpu=device.type == "cpu",
        mixed_precision=precision if precision in HALF_TYPES else "no",
        device_placement=False,  # moving the model again could copy it away from under its average
        kwargs_handlers=[exchange],
        **options,
    )
    if accelerator.gradient_accumulation_steps != 1:
        raise InputError("Leave out accelerate's --gradient_accumulation_steps, and set train.accumulate.")
    return accelerator


def save_memory(module: Detector, config: TrainConfig) -> None:
    if config.activation_checkpointing:
        module.recompute_activations()
        return_large_blocks()


def _can_compile(device: torch.device) -> bool:
    if device.type == "cuda" and importlib.util.find_spec("triton") is None:
        log.warning(
            "train.compile needs Triton on a GPU, so nothing is compiled. `detr doctor` tells how to get it."
        )
        return False
    return True


def _nothing(_: Tensor) -> None:
    pass


class Stepper:
    def __init__(
        self, accelerator: Accelerator, module: Detector, criterion: Criterion, config: TrainConfig
    ) -> None:
        self._accelerator, self._criterion, self._config = accelerator, criterion, config
        self._statistics = running_statistics(module.train())
        # Recomputing a batch norm in backward would count its batch twice.
        self._recomputed = list(self._statistics.values()) if module.recomputes else []
        # What the last finished step left of those, until this one starts to change the weights.
        self.earlier_statistics: dict[str, Tensor] = {}
        self.before_update: Callable[[], None] = lambda: None
        self._parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        if accelerator.device.type == "cpu":
            # Python answers a signal only while Python code runs, and backward can take many seconds without any.
            for parameter in self._parameters.values():
                parameter.register_post_accumulate_grad_hook(_nothing)
        if shares_batch_norm(accelerator):
            synchronise_batch_norms(module)
        if config.compile and _can_compile(accelerator.device):
            module.compile_layers()
        optimizer = build_optimizer(module, config, accelerator.mixed_precision)
        self._model, self.optimizer = accelerator.prepare(module, optimizer)

    def __call__(self, micro_batches: Sequence[Batch], totals: Totals, step: int) -> dict[str, Tensor] | None:
        """Each loss term and the gradient's norm, the same on every process; or None if the step was skipped."""
        accelerator = self._accelerator
        statistics = self.earlier_statistics = {name: x.clone() for name, x in self._statistics.items()}
        terms: dict[str, Tensor] = {}
        for number, batch in enumerate(micro_batches):
            # The noise is a function of the step, so a checkpoint needs no random state.
            position = accelerator.process_index * len(micro_batches) + number
            torch.manual_seed(
                np.random.SeedSequence([self._config.seed, step, position]).generate_state(1)[0]
            )
            with accelerator.no_sync(self._model) if number + 1 < len(micro_batches) else nullcontext():
                losses = self._criterion(self._model(batch), batch.targets, totals)
                loss = total_loss(losses)
                with unchanged(self._recomputed):
                    # A loss that is not finite spoils the gradient, which every process then sees.
                    accelerator.backward(loss * (1 + 0 * loss.detach()))
            with torch.no_grad():
                terms = {term: terms.get(term, 0) + value for term, value in sum_by_term(losses).items()}

        norm = accelerator.clip_grad_norm_(self._parameters.values(), self._config.clip_norm or math.inf)
        finite = bool(norm.isfinite())
        self.before_update()
        self.earlier_statistics = {}
        if finite or accelerator.scaler:  # a scaler skips the step itself, and lowers its scale
            self.optimizer.step()
        self.optimizer.zero_grad()
        if finite:
            means = accelerator.reduce(torch.stack(list(terms.values())), "mean")
            figures = {LOSS_PREFIX + term: mean for term, mean in zip(terms, means, strict=True)}
            return figures | {"gradient_norm": norm}
        for name, buffer in self._statistics.items():
            buffer.copy_(statistics[name])
        return None

    def state_dict(self) -> dict[str, Tensor]:
        """The optimizer's moments by parameter name, and the fp16 scaler."""
        tensors = {
            f"{name}/{key}": value
            for name, parameter in self._parameters.items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }
        if scaler := self._accelerator.scaler:
            tensors |= {
                f"scaler/{key}": torch.tensor(v, dtype=torch.float64)
                for key, v in scaler.state_dict().items()
            }
        return tensors

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        for path, value in tensors.items():
            name, _, key = path.rpartition("/")
            if (parameter := self._parameters.get(name)) is not None:
                # The fused optimizer needs each moment laid out in memory as its parameter is.
                like = torch.empty_like(parameter) if value.ndim else parameter.new_empty(())
                self.optimizer.state[parameter][key] = like.copy_(value)
        if (scaler := self._accelerator.scaler) and "scaler/scale" in tensors:
            fresh = scaler.state_dict()
            scaler.load_state_dict(
                {key: type(value)(tensors[f"scaler/{key}"].item()) for key, value in fresh.items()}
            )
