"""What is measured: a model with random weights, on a batch of noise with random boxes."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from detr.config import Config
from detr.errors import InputError
from detr.losses import LOSS_PREFIX, Criterion, Totals
from detr.models import build_model
from detr.runtime.precision import HALF_TYPES, autocast
from detr.structures.batch import Batch
from detr.structures.detections import Decoded
from detr.tasks import tasks_of
from detr.training.planning.initial_model import freeze
from detr.training.stepping.average import Average
from detr.training.stepping.step import Stepper, build_accelerator, save_memory

CLASSES = 91  # as in the paper's checkpoints
_SMALLEST_SIDE = 64


@dataclass(frozen=True)
class Case:
    config: Config
    size: tuple[int, int]  # height and width
    boxes: int  # on each image
    device: torch.device

    def __post_init__(self) -> None:
        if min(self.size) < _SMALLEST_SIDE:
            raise InputError(
                f"--size is {self.size[0]} {self.size[1]}. Give sides of {_SMALLEST_SIDE} or more."
            )
        if self.boxes < 0:
            raise InputError(f"--boxes is {self.boxes}. Give 0 or more.")
        if self.config.train.batch_size == "auto":
            raise InputError("A benchmark needs a known batch. Give train.batch_size a number.")
        if self.device.type not in ("cpu", "cuda", "mps"):
            raise InputError(f"Cannot measure on {self.device}. Give --device cpu, cuda or mps.")
        if self.dtype == torch.float16 and self.device.type == "cpu":
            raise InputError("train.precision=fp16 needs a GPU. On a CPU, set bf16 or fp32.")

    @property
    def dtype(self) -> torch.dtype:
        return HALF_TYPES.get(self.config.train.precision, torch.float32)

    def batch(self, pad_multiple: int) -> Batch:
        count, (height, width) = int(self.config.train.batch_size), (n + -n % pad_multiple for n in self.size)
        batch = Batch.of_noise(count, (height, width), self.boxes, tasks_of(self.config.model))
        return replace(batch, sizes=torch.tensor([self.size] * count)).to(self.device)


class Workload:
    """Training's own step, and the inference, of one case. Build it inside `processes.join`."""

    def __init__(self, case: Case) -> None:
        self.case, config = case, case.config
        torch.manual_seed(config.train.seed)
        self.model = build_model(config.model, CLASSES).to(case.device)
        freeze(self.model, config.train)
        save_memory(self.model, config.train)
        self.batch = case.batch(self.model.pad_multiple)
        self._precision = config.train.precision
        self._average = Average(self.model, config.train.ema) if config.train.ema else None
        accelerator = build_accelerator(self.model, case.device, self._precision)
        self._stepper = Stepper(accelerator, self.model, Criterion(config.model.loss), config.train)
        self._steps = 0

    def step(self) -> Tensor:
        """Forward, matching, loss, backward, clipping, the optimizer and the moving average. Returns the loss."""
        self.model.train()
        figures = self._stepper([self.batch], Totals.of(self.batch.targets), self._steps)
        self._steps += 1
        if self._average:
            self._average.update(self._steps)
        return (
            torch.stack([x for name, x in figures.items() if name.startswith(LOSS_PREFIX)]).sum()
            if figures
            else torch.tensor(torch.nan)
        )

    def infer(self) -> Decoded[Tensor]:
        self.model.eval()
        with torch.inference_mode(), autocast(self.case.device, self._precision):
            return self.model.decode(self.model(self.batch))

    def parameters(self) -> int:
        """How many there are. A frozen batch norm is a constant of the model, and is not counted."""
        return sum(
            parameter.numel()
            for module in self.model.modules()
            for parameter in module.parameters(recurse=False)
            if parameter.requires_grad or not isinstance(module, torch.nn.BatchNorm2d)
        )
