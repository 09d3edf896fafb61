"""What the recipe needs to know about the machine."""

import time
from dataclasses import dataclass
from typing import Self

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from detr.training.memory import host_memory

_EFFICIENCY = {"cpu": 0.75, "cuda": 0.3}  # of the matrix rate; small batches do not fill a GPU
_BF16_GAIN = 2.0  # of a whole run, which is more than matrices


@dataclass(frozen=True, kw_only=True)
class Machine:
    device: str  # its type
    processes: int
    matrix_rate: float  # FLOP/s in float32, of all processes together
    has_fast_bf16: bool
    memory: float  # bytes for each process

    @classmethod
    def measure(cls, state: PartialState) -> Self:
        """All processes call this together, and get the same."""
        side = 1024 if state.device.type == "cpu" else 4096
        own = _matrix_rate(state.device, side), _has_fast_bf16(state.device), host_memory()
        rates, bf16, memories = zip(*gather_object([own]), strict=True)
        return cls(
            device=state.device.type,
            processes=state.num_processes,
            matrix_rate=sum(rates),
            has_fast_bf16=all(bf16),
            memory=min(memories),
        )

    def flop_in(self, minutes: float, precision: str) -> float:
        """About how much useful arithmetic it does."""
        gain = _BF16_GAIN if precision == "bf16" and self.has_fast_bf16 else 1
        return 60 * minutes * self.matrix_rate * gain * _EFFICIENCY.get(self.device, _EFFICIENCY["cuda"])


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Small matrices, since a CPU that only emulates it can be a hundred times slower.
    return device.type == "cpu" and _matrix_rate(device, 256, torch.bfloat16) > 1.5 * _matrix_rate(
        device, 256
    )


def _matrix_rate(device: torch.device, side: int, dtype: torch.dtype = torch.float32) -> float:
    matrix, times = torch.ones(side, side, device=device, dtype=dtype), []
    for _ in range(8):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()  # which waits for a GPU
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)
