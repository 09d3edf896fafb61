"""How a training step of the small model grows with pixels and with the batch.

    python benchmarks/scaling.py

Times are one thread's CPU time, which other jobs disturb least: the shorter of two steps after a warm-up.
"""

import time

import torch

from detr.benchmarks.workload import Case, Workload
from detr.cli.printer import print_events
from detr.config import load_config
from detr.io.events import show_table
from detr.runtime.memory import keep_freed_memory

CASES = [(1, (256, 384)), (1, (512, 384)), (1, (512, 768)), (2, (256, 384)), (4, (256, 384))]


def step_seconds(batch: int, size: tuple[int, int]) -> float:
    config = load_config("relation_detr_small", {"train.batch_size": batch})
    workload, times = Workload(Case(config, size, 7, torch.device("cpu"))), []
    for _ in range(3):
        start = time.process_time()
        workload.step()
        times.append(time.process_time() - start)
    return min(times[1:])


if __name__ == "__main__":
    print_events()
    torch.set_num_threads(1)
    keep_freed_memory()
    rows = [[f"{batch} × {h}×{w}", f"{step_seconds(batch, (h, w)):.2f}"] for batch, (h, w) in CASES]
    show_table(["Batch", "Step, s"], rows)
