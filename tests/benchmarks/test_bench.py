import json
import os

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from detr.benchmarks import Case, in_fresh_process, meters
from detr.benchmarks.operators import time_operators
from detr.benchmarks.workload import Workload
from detr.cli import main
from detr.config import load_config
from detr.config.loading import save_config
from detr.errors import RunError
from detr.runtime.processes import join
from tests.tiny import tiny_config

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def joined():
    """Accelerate's state is process-wide, and leaving `join` resets it."""
    with join():
        yield


def tiny_case(name="relation_detr", overrides=None, boxes=3):
    return Case(tiny_config(name, overrides), (70, 100), boxes, CPU)


def bench(tmp_path, *options):
    save_config(tiny_config(), tmp_path / "tiny.yaml")
    file = tmp_path / "new" / "bench.json"
    command = ["bench", str(tmp_path / "tiny.yaml"), *options, "--size", "64", "96", "--runs", "1"]
    assert main([*command, "--device", "cpu", "--json", str(file)]) == 0
    return json.loads(file.read_text(encoding="utf-8"))


def test_the_command_reports_its_figures(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("detr.benchmarks.in_fresh_process", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(meters, "_MATRIX_SIDE", 256)
    monkeypatch.setattr(meters, "_LEAST_SECONDS", 0)
    figures = bench(tmp_path, "train.batch_size=3")
    assert figures["train_step_s"] > 0 and figures["infer_s"] > 0
    assert figures["floor_s"] == pytest.approx(figures["train_gflop"] / figures["matmul_gflop_per_s"])
    assert (figures["batch_size"], figures["size"], figures["kernels"]) == (3, [64, 96], "auto")
    assert list(figures["operators_s"]) == ["encoder_attention", "decoder_attention", "relation_bias"]
    printed = capsys.readouterr().out
    assert f"{figures['parameters']:,}" in printed and f"{figures['operator_count']:,}" in printed


@pytest.mark.slow
def test_kernels_and_definitions_are_measured_in_processes_of_their_own(tmp_path):
    torch.ones(500_000_000)  # 2 GB that must not be counted
    figures = bench(tmp_path, "--reference")
    assert 0.1 < figures["peak_memory_gb"] < 2
    assert (figures["batch_size"], figures["reference"]["kernels"]) == (1, "reference")
    assert figures["reference"]["train_gflop"] == figures["train_gflop"]


@pytest.mark.slow
def test_a_process_that_dies_is_explained():
    with pytest.raises(RunError, match="memory"):
        in_fresh_process(os._exit, 1)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--size", "0", "100"], "64 or more"),
        (["--boxes", "-1"], "0 or more"),
        (["--runs", "0"], "1 or more"),
        (["--json", "."], "Name a file"),
        (["--device", "abacus"], "cpu"),
        (["train.batch_size=auto"], "a number"),
        (["train.precision=fp16", "--device", "cpu"], "bf16"),
        (["model.kernel=auto"], "model.kernels"),
    ],
)
def test_mistakes_are_refused_before_measuring(options, remedy, capsys):
    assert main(["bench", *options]) == 2
    assert remedy in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "overrides", "boxes"),
    [
        ("relation_detr", {"train.activation_checkpointing": True}, 3),
        ("relation_detr", {"train.precision": "bf16"}, 0),
        ("detr", {}, 3),
    ],
)
def test_the_step_really_trains(name, overrides, boxes):
    workload = Workload(tiny_case(name, overrides, boxes))
    losses = [workload.step() for _ in range(4)]
    assert losses[-1] < losses[0]
    assert workload.infer().scores.isfinite().all()


def test_flops_are_those_of_a_real_step():
    case = tiny_case(overrides={"model.kernels": "reference"})
    workload = Workload(case)
    # The counter cannot see into the CPU's fused attention.
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as real,
    ):
        workload.step()
    step, inference = meters.count_flops(case)
    assert step == real.get_total_flops()
    assert 0 < inference < step / 2


def test_the_papers_model_has_the_papers_parameters():
    assert Workload(Case(load_config("relation_detr"), (64, 64), 1, CPU)).parameters() == 48_869_312


def test_a_step_of_the_papers_model_launches_few_operators():
    workload = Workload(Case(load_config("relation_detr", {"train.batch_size": 2}), (64, 64), 7, CPU))
    workload.step()
    assert 2000 < meters.count_operators(workload.step) < 3500


def test_the_dense_model_has_no_operators_to_time():
    assert time_operators(tiny_case("detr"), runs=1) == {}


@pytest.mark.parametrize("name", ["relation_detr", "auto"])
def test_a_larger_batch_launches_hardly_more_operators(name):
    counts = []
    for images in (2, 12):
        workload = Workload(tiny_case(name, {"train.batch_size": images}))
        workload.step()
        counts.append(meters.count_operators(workload.step))
    assert counts[1] - counts[0] <= 2 * 10
