import os
import subprocess
import sys
import threading

import pytest
import torch
from torch.utils.data import DataLoader

from detr.ops.cpu import openmp, runtime
from detr.ops.deformable_attention import deformable_attention
from detr.ops.relation_bias import relation_bias
from tests.ops.cases import attention_inputs, relation_inputs, results


@pytest.fixture(params=["torch's team", "a pool, as on Windows"])
def threads(request, monkeypatch):
    """Sets the number of threads for one test."""
    if "pool" in request.param:
        monkeypatch.setattr(openmp, "available", False)
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_results_are_the_same_bits_on_any_number_of_threads(threads):
    runs = []
    for count in (1, 2, 5, 5):
        threads(count)
        attention = results(deformable_attention, attention_inputs(queries=2000, heads=3))
        runs.append(attention + results(relation_bias, relation_inputs(2, 300, 300)))
    for run in runs[1:]:
        torch.testing.assert_close(run, runs[0], rtol=0, atol=0)


@pytest.mark.parametrize("count", [1, 3])
def test_tasks_run_once_each_on_as_many_threads_as_torch_has(threads, count):
    threads(count)
    together, seen = threading.Barrier(count, timeout=60), []

    def task(index):
        together.wait()
        seen.append((index, threading.get_ident()))

    runtime.run_tasks(task, 6)
    assert sorted(index for index, _ in seen) == list(range(6))
    assert len({thread for _, thread in seen}) == count


def test_an_interrupt_reaches_the_caller(threads):
    def task(index):
        if index == 3:
            raise KeyboardInterrupt

    threads(2)
    with pytest.raises(KeyboardInterrupt):
        runtime.run_tasks(task, 8)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_workers_can_run_a_kernel_after_their_parent(threads):
    threads(2)
    expected = deformable_attention(*attention_inputs())
    loader = DataLoader(
        [attention_inputs()],
        batch_size=None,
        collate_fn=lambda inputs: deformable_attention(*inputs),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert torch.equal(next(iter(loader)), expected)


def test_a_kernel_with_nowhere_to_cache_still_compiles():
    homeless = eval(compile("lambda x: x + 1", "no such file", "eval"))
    assert runtime.kernel("i8(i8)")(homeless)(1) == 2


@pytest.mark.slow
def test_processes_fill_the_cache_together_and_survive_a_torn_one(tmp_path):
    code = "from detr.ops.cpu.relation_bias import _rows; print(len(_rows.stats.cache_hits))"

    def cache_hits(processes):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", code]
        started = [
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(processes)
        ]
        return [int(process.communicate()[0]) for process in started]

    assert 0 in cache_hits(3)
    assert cache_hits(1) == [1]
    for file in tmp_path.rglob("*.nbc"):
        file.write_bytes(file.read_bytes()[:100])
    assert cache_hits(1) == [0]
