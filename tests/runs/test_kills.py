"""A run that is killed, or loses a worker, loses little and ends as the unbroken one."""

import multiprocessing
import os
import random
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch

import detr
from detr.cli import main
from detr.runtime.processes import handling_stop_signals, join
from detr.training.stepping.step import Stepper
from tests.training.runs import ROOT, assert_same_end, checkpoints, config_file, entries, train

SETTINGS = {"data.preset": "detr", "train.ema": 0.99, "train.log_every": 3, "train.eval_every": 2}
# A step that outlasts the five seconds that the launcher leaves after a Ctrl-C.
SLOW_THIRD_STEP = """
import pathlib, sys, time
import detr.runtime.processes
from detr.cli import main
from detr.losses import Criterion

losses, calls = Criterion.__call__, []

def slowly(*arguments):
    calls.append(None)
    if len(calls) == 3:
        pathlib.Path(sys.argv[1]).with_name("slow").touch()
        time.sleep(60)
    return losses(*arguments)

Criterion.__call__ = slowly
detr.runtime.processes._threads = lambda cpu: int(sys.argv[2])  # under a launcher, OMP_NUM_THREADS cannot ask for one
sys.exit(main(["train", sys.argv[1]]))
"""


@pytest.fixture(scope="module")
def unbroken(few_shapes, tmp_path_factory):
    return train(few_shapes, tmp_path_factory.mktemp("unbroken"), SETTINGS).folder


def wait_for(condition, is_alive):
    while not condition():
        assert is_alive(), "the run ended before it was killed"
        time.sleep(0.001)


def test_a_checkpoint_is_written_when_the_last_is_old(few_shapes, tmp_path):
    for minutes, steps in [(10, [3]), (1e-9, [1, 2, 3])]:
        settings = {"train.checkpoint_minutes": minutes, "train.max_steps": 3, "train.keep_checkpoints": 9}
        folder = train(few_shapes, tmp_path / str(minutes), settings).folder
        assert [int(file.stem[-8:]) for file in checkpoints(folder)] == steps


@pytest.mark.skipif(sys.platform == "win32", reason="there the launcher ends its child at once")
def test_ctrl_c_under_accelerate_launch_saves_amid_a_long_step(few_shapes, unbroken, tmp_path):
    (script := tmp_path / "slow.py").write_text(SLOW_THIRD_STEP, encoding="utf-8")
    run = tmp_path / "run"
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes=1", script]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with join():
        command += [config_file(few_shapes, run, SETTINGS), str(torch.get_num_threads())]
    with (
        # A background job ignores SIGINT, and so would its child.
        handling_stop_signals(signal.default_int_handler),
        subprocess.Popen(command, env=environment, start_new_session=True) as launcher,
    ):
        wait_for((tmp_path / "slow").exists, lambda: launcher.poll() is None)
        os.killpg(launcher.pid, signal.SIGINT)  # as a terminal does
    assert [file.stem for file in checkpoints(run)] == ["step-00000002"]
    assert main(["resume", str(run)]) == 0
    assert_same_end(run, unbroken)


def test_a_killed_worker_ends_the_run_with_a_checkpoint_and_its_likely_cause(
    few_shapes, unbroken, tmp_path, monkeypatch, capfd
):
    step, others = Stepper.__call__, set(multiprocessing.active_children())

    def killing(self, batches, totals, done):
        if done == 1:
            (worker,) = set(multiprocessing.active_children()) - others
            worker.kill()
        return step(self, batches, totals, done)

    run = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", killing)
        assert main(["train", config_file(few_shapes, run, SETTINGS | {"data.workers": 1})]) == 1
    printed = " ".join("".join(capfd.readouterr()).split())
    assert "memory" in printed and "data.workers" in printed and "Traceback" not in printed
    (saved,) = (int(file.stem[-8:]) for file in checkpoints(run))
    assert saved >= 2 and re.search(rf"step {saved}\b.*detr resume", printed)
    assert detr.train(run, {"data.workers": 0}).steps == 8
    assert_same_end(run, unbroken)


def train_on_one_thread(config):
    os.environ["OMP_NUM_THREADS"] = "1"
    sys.exit(main(["train", config]))


@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_a_run_killed_at_random_moments_ends_as_the_unbroken_one(few_shapes, tmp_path, monkeypatch, kills):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    settings = SETTINGS | {"train.resume": True, "train.epochs": 2 * kills, "train.checkpoint_every": 2}
    settings |= {"train.trackers": ["tensorboard"], "train.eval_every": 1}
    folder, chance = tmp_path / "killed", random.Random(0)
    config = config_file(few_shapes, folder, settings | {"data.workers": 1})
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["detr.training.session", "timm"])  # or most of the time would be imports

    def kill(process, when):
        before = checkpoints(folder)
        if when == "starting":
            return time.sleep(chance.uniform(0, 1))
        wait_for(lambda: checkpoints(folder) != before, process.is_alive)
        if when == "saving":
            return wait_for(lambda: any(folder.rglob(".partial-*.safetensors")), process.is_alive)
        time.sleep(chance.uniform(0, 0.2))
        if when == "a worker":  # the youngest child; an older one may be multiprocessing's own
            max(psutil.Process(process.pid).children(), key=psutil.Process.create_time).kill()
            process.join(60)
            assert process.exitcode == 1

    for number in range(kills):
        (process := context.Process(target=train_on_one_thread, args=(config,))).start()
        try:
            kill(process, ["training", "saving", "a worker", "starting"][number % 4])
        finally:
            process.kill()
            process.join()
    train(few_shapes, folder, settings)
    unbroken = train(few_shapes, tmp_path / "unbroken", settings).folder
    assert_same_end(folder, unbroken)
    assert (folder / "best.safetensors").read_bytes() == (unbroken / "best.safetensors").read_bytes()
    assert entries(folder) == entries(unbroken) and not list((folder / "checkpoints").glob(".*"))
