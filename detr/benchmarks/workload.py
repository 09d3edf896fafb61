"""What is measured: a model with random weights, on a batch of noise with random boxes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detr.allocator import return_large_blocks
from detr.config import Config
from detr.errors import InputError
from detr.losses import Criterion, total_loss
from detr.models import build_model
from detr.models.decoding import decode
from detr.optimization import build_optimizer
from detr.structures.batch import Batch, Targets

CLASSES = 91  # as in the paper's checkpoints
_SMALLEST_SIDE = 64
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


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
        if self.device.type not in ("cpu", "cuda"):
            raise InputError(f"Cannot measure on {self.device}. Give --device cpu or cuda.")
        if self.dtype == torch.float16 and self.device.type == "cpu":
            raise InputError("train.precision=fp16 needs a GPU. On a CPU, set bf16 or fp32.")

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES.get(self.config.train.precision, torch.float32)

    def batch(self, pad_multiple: int) -> Batch:
        count, random = int(self.config.train.batch_size), torch.Generator().manual_seed(0)
        images = torch.randn(count, 3, *(side + -side % pad_multiple for side in self.size), generator=random)
        sides = 0.02 + 0.3 * torch.rand(count, self.boxes, 2, generator=random)
        centres = sides / 2 + (1 - sides) * torch.rand(sides.shape, generator=random)
        labels = torch.randint(CLASSES, (count, self.boxes), generator=random)
        targets = [Targets(*each) for each in zip(torch.cat([centres, sides], -1), labels, strict=True)]
        return Batch(images, torch.tensor([self.size] * count), targets).map(lambda x: x.to(self.device))


class Workload:
    """The training step and the inference of one case."""

    def __init__(self, case: Case) -> None:
        self.case, config = case, case.config
        torch.manual_seed(config.train.seed)
        self.model = build_model(config.model, CLASSES).to(case.device)
        if config.train.activation_checkpointing:
            self.model.recompute_activations()
            return_large_blocks()
        if config.train.compile:
            self.model.compile_layers()
        self.batch = case.batch(self.model.pad_multiple)
        self._criterion = Criterion(config.model)
        self._optimizer = build_optimizer(self.model, config.train)
        self._scaler = torch.amp.GradScaler(case.device.type, enabled=case.dtype == torch.float16)

    def step(self) -> Tensor:
        """Forward, matching, loss, backward, clipping and AdamW. Returns the loss."""
        self.model.train()
        with self._autocast():
            loss = total_loss(self._criterion(self.model(self.batch), self.batch.targets))
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.case.config.train.clip_norm or torch.inf)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return loss.detach()

    def infer(self) -> tuple[Tensor, Tensor, Tensor]:
        self.model.eval()
        with torch.inference_mode(), self._autocast():
            return decode(self.model(self.batch), self.case.config.model)

    def parameters(self) -> int:
        """How many there are. A frozen batch norm is a constant of the model, and is not counted."""
        return sum(
            parameter.numel()
            for module in self.model.modules()
            for parameter in module.parameters(recurse=False)
            if parameter.requires_grad or not isinstance(module, torch.nn.BatchNorm2d)
        )

    def _autocast(self) -> torch.autocast:
        half = self.case.dtype != torch.float32
        return torch.autocast(self.case.device.type, self.case.dtype if half else None, enabled=half)
