"""What the recipe needs to know about the machine."""

from dataclasses import dataclass
from typing import Self

from accelerate import PartialState
from accelerate.utils import gather_object

from detr.ops.products import product
from detr.runtime.memory import host_memory
from detr.runtime.precision import fast_precision, matrix_rate

_EFFICIENCY = {"cpu": 0.75, "cuda": 0.3}  # of the matrix rate; small batches do not fill a GPU
_HALF_GAIN = {"cpu": 1.3, "cuda": 2.0}  # of a whole run, which is more than matrices


@dataclass(frozen=True, kw_only=True)
class Machine:
    device: str  # its type
    processes: int
    matrix_rate: float  # FLOP/s in float32, of all processes together
    fast_precision: str | None  # a half precision in which all processes are much faster
    memory: float  # bytes for each process

    @classmethod
    def measure(cls, state: PartialState) -> Self:
        """All processes call this together, and get the same."""
        side = 1024 if state.device.type == "cpu" else 4096
        own = matrix_rate(state.device, side, multiply=product), fast_precision(state.device), host_memory()
        rates, halves, memories = zip(*gather_object([own]), strict=True)
        return cls(
            device=state.device.type,
            processes=state.num_processes,
            matrix_rate=sum(rates),
            fast_precision=halves[0] if len(set(halves)) == 1 else None,
            memory=min(memories),
        )

    def flop_in(self, minutes: float, precision: str) -> float:
        """About how much useful arithmetic it does."""
        kind = "cpu" if self.device == "cpu" else "cuda"
        gain = _HALF_GAIN[kind] if precision == self.fast_precision else 1
        return 60 * minutes * self.matrix_rate * gain * _EFFICIENCY[kind]
