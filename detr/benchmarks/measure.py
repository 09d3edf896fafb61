"""All the figures of one case."""

import platform
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import torch

from detr.benchmarks.meters import count_flops, count_operators, peak_memory, product_rate, seconds
from detr.benchmarks.operators import time_operators
from detr.benchmarks.workload import Case, Workload
from detr.errors import RunError
from detr.io.events import log
from detr.runtime.precision import precision_name, tensor_cores
from detr.runtime.processes import ProcessDied, join, launch

T = TypeVar("T")
_USE_LESS = "Lower --size or train.batch_size, or set train.activation_checkpointing=true."


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    """A process's peak memory never falls, so each case needs a process of its own."""
    try:
        return launch(1, _as_in_training, function, arguments)
    except ProcessDied as error:
        raise RunError(
            f"The measuring process died. If it gave no reason, memory ran out. {_USE_LESS}"
        ) from error


def _as_in_training(function: Callable[..., T], arguments: tuple) -> T:
    cases = [each for each in arguments if isinstance(each, Case)]
    with ExitStack() as stack:
        # Joining sets the threads and the allocator as training has them.
        stack.enter_context(join(cpu=any(case.device.type == "cpu" for case in cases)))
        for case in cases:
            stack.enter_context(tensor_cores(case.device, case.config.train.precision))
        try:
            return function(*arguments)
        except torch.OutOfMemoryError as error:
            raise RunError(f"The GPU ran out of memory. {_USE_LESS}") from error


def measure(case: Case, runs: int, operators: bool = False) -> dict[str, Any]:
    """The figures of `detr bench --json`. Each time is the shortest of `runs`, after a warm-up."""
    device, train = case.device, case.config.train
    workload = Workload(case)
    log.info("Timing the training step with model.kernels=%s.", case.config.model.kernels)
    step = seconds(workload.step, device, runs)
    memory = peak_memory(device)
    launches = count_operators(workload.step)
    rate = product_rate(device, case.dtype, runs)
    log.info("Timing inference.")
    inference = seconds(workload.infer, device, runs)
    parameters = workload.parameters()
    del workload
    step_flops, inference_flops = count_flops(case)
    figures = {
        "train_step_s": step,
        "peak_memory_gb": memory / 1e9,
        "infer_s": inference,
        "floor_s": step_flops / rate,
        "train_gflop": step_flops / 1e9,
        "infer_gflop": inference_flops / 1e9,
        "matmul_gflop_per_s": rate / 1e9,
        "operator_count": launches,
        "parameters": parameters,
        "size": list(case.size),
        "batch_size": train.batch_size,
        "boxes": case.boxes,
        "precision": precision_name(train.precision, device),
        "kernels": case.config.model.kernels,
        "device": torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{platform.machine()} {device.type.upper()}",
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
    }
    if operators:
        log.info("Timing the operators.")
        figures["operators_s"] = time_operators(case, runs)
    return figures
