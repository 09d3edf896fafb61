"""Time, memory, operators and arithmetic."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch.autograd.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

from detr.benchmarks.workload import CLASSES, Case
from detr.models import build_model
from detr.ops.products import as_on, product
from detr.training.planning.initial_model import freeze

_MATRIX_SIDE = 4096
_LEAST_SECONDS = 0.3
# Beside views. What they call still counts.
_LAUNCH_NOTHING = re.compile(
    r"empty|_unsafe_view|scalar_tensor|_local_scalar_dense|::(item|is_|dropout|result_type)"
)


def seconds(work: Callable[[], object], device: torch.device, runs: int) -> float:
    """The shortest of at least `runs` runs, after one to warm up. Quick work is run more often."""

    def timed() -> float:
        start = time.perf_counter()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter() - start

    timed()
    times: list[float] = []
    while len(times) < runs or sum(times) < _LEAST_SECONDS:
        times.append(timed())
    return min(times)


def peak_memory(device: torch.device) -> int:
    """Bytes: on a GPU the most that tensors have held, or else the most that this process has had in RAM."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if device.type == "mps":  # it keeps what it has once needed
        return torch.mps.driver_allocated_memory()
    if sys.platform == "linux":  # getrusage would start from the parent's peak
        status = Path("/proc/self/status").read_text(encoding="utf-8", errors="replace")
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
    elif sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def product_rate(device: torch.device, dtype: torch.dtype, runs: int) -> float:
    """FLOP/s in multiplying two large square matrices, by the faster of torch's way and ours."""
    a, b = torch.rand(2, _MATRIX_SIDE, _MATRIX_SIDE, device=device, dtype=dtype)
    least = min(seconds(partial(multiply, a, b), device, runs) for multiply in (torch.mm, product))
    return 2 * _MATRIX_SIDE**3 / least


def count_operators(work: Callable[[], object]) -> int:
    """How many operators `work` would launch on a GPU, where each costs the host some microseconds."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler writes to the terminal
    with as_on("cuda"), profile() as trace:
        work()
    return _outermost(event for event in trace.function_events if event.cpu_parent is None)


def _outermost(events: Iterable[Any]) -> int:
    """What an operator calls to do its work on a CPU is not counted again."""
    return sum(1 if _launches(event.name) else _outermost(event.cpu_children) for event in events)


@cache
def _launches(name: str) -> bool:
    library, _, name_there = name.partition("::")
    operator = getattr(getattr(torch.ops, library), name_there, None) if library in ("aten", "detr") else None
    if operator is None or _LAUNCH_NOTHING.search(name):
        return False
    return not any(getattr(operator, overload).is_view for overload in operator.overloads())


def count_flops(case: Case) -> tuple[int, int]:
    """The FLOPs of the products and convolutions in a training step, and in inference.

    Counted on tensors without data, through the plain definitions, and without `train.activation_checkpointing`.
    """
    model = build_model(case.config.model, CLASSES).to("meta")
    freeze(model, case.config.train)
    batch = case.batch(model.pad_multiple).map(lambda x: x.to("meta"))
    with as_on(case.device.type), FlopCounterMode(display=False) as step:
        sets = model.train()(batch).by_name().values()
        torch.stack([each.logits.sum() + each.boxes.sum() for each in sets]).sum().backward()
    with FlopCounterMode(display=False) as inference:
        model.requires_grad_(False).eval()(batch)
    return step.get_total_flops(), inference.get_total_flops()
