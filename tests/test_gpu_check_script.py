"""tools/gpu_check.py, as far as a CPU goes."""

import subprocess
import sys

import psutil
import pytest

from detr.cli import parse
from tests.training.runs import ENVIRONMENT, ROOT
from tools.gpu_check import SECONDS, Step, check, steps

SCRIPT = [sys.executable, str(ROOT / "tools" / "gpu_check.py")]
HANGS_WITH_A_CHILD = """
import subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print("child", child.pid)
child.wait()
"""


def test_it_goes_on_past_a_failure_and_a_hang(tmp_path):
    planned = [
        Step("fails", ["-c", "raise SystemExit('no card')"], 60),
        Step("hangs", ["-c", HANGS_WITH_A_CHILD], 3),
        Step("impossible", [], 60, "there is no GPU"),
        Step("works", ["-c", "print('déjà')"], 60),
    ]
    assert not check(planned, tmp_path, tmp_path / "report.txt", seconds=0)
    report = (tmp_path / "report.txt").read_text(encoding="utf-8")
    outcomes = [line.partition(" s  ")[2] for line in report.splitlines()[:4]]
    assert outcomes == ["FAILED with status 1", "FAILED: out of time", "skipped: there is no GPU", "ok"]
    assert "\nno card" in report and "\ndéjà" in report
    child = int(report.rpartition("\nchild ")[2].split()[0])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_the_steps_for_a_gpu_are_valid_commands_that_fit_the_time(tmp_path):
    planned = steps(tmp_path, has_gpu=True)
    assert not any(step.skipped_because for step in planned)
    assert sum(step.seconds for step in planned) <= SECONDS < 8 * 60
    commands = [parse(step.arguments[2:]) for step in planned if step.arguments[1] == "detr"]
    assert len(commands) == 7


def test_an_existing_file_is_not_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine", encoding="utf-8")
    assert subprocess.run([*SCRIPT, tmp_path / "notes.txt"], capture_output=True).returncode == 2
    assert (tmp_path / "notes.txt").read_text(encoding="utf-8") == "mine"


@pytest.mark.slow
def test_on_a_cpu_it_runs_all_that_needs_no_gpu(tmp_path):
    done = subprocess.run(SCRIPT, cwd=tmp_path, env=ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": "-1"})
    report = (tmp_path / "gpu-report.txt").read_text(encoding="utf-8")
    assert done.returncode == 0, report
    assert (report.count(" s  ok"), report.count("skipped: there is no GPU")) == (7, 2)
    assert "Resuming" in report and report.count("Operators in a step") == 2
