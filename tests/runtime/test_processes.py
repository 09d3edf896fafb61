import json
import re
import socket
import subprocess
import sys

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import detr
from detr.cli import main
from detr.data.synthetic import write_shapes
from detr.runtime.processes import cores, join, launch
from detr.weights.file import save_weights
from tests.tiny import REAL_TIME, lively_model
from tests.training import scenarios
from tests.training.runs import ENVIRONMENT, ROOT, assert_same_end, checkpoints, config_file, entries, train

ACCELERATE = [sys.executable, "-m", "accelerate.commands.launch"]


@pytest.fixture(autouse=True, scope="module")
def on_the_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCELERATE_USE_CPU", "true")
        yield


@pytest.fixture(scope="module")
def two(few_shapes, stand_in_weights, tmp_path_factory):
    """The folder of the runs that two processes made."""
    folder = tmp_path_factory.mktemp("two")
    write_shapes(folder / "data", train=4, val=1, size=(64, 64))
    (file,) = [file for file in (folder / "data").rglob("*.json") if "train" in str(file.relative_to(folder))]
    labels = json.loads(file.read_text(encoding="utf-8"))
    file.write_text(json.dumps(labels | {"annotations": labels["annotations"][:1]}), encoding="utf-8")
    # A fresh box head leaves noiseless slots on their truth, where rounding decides the sign of L1's gradient.
    save_weights(lively_model(), folder / "start.safetensors")
    launch(2, scenarios.run_all, few_shapes, folder / "data", folder, stand_in_weights)
    return folder


@pytest.mark.parametrize(
    "division", [{"train.batch_size": 2}, {"train.batch_size": 1, "train.accumulate": 2}]
)
def test_the_update_is_the_same_however_the_batch_is_divided(few_shapes, two, tmp_path, division):
    train(
        few_shapes, tmp_path, scenarios.DIVISIBLE | division | {"train.init_from": two / "start.safetensors"}
    )
    ours, theirs = entries(tmp_path, "loss"), entries(two / "divided", "loss")
    assert [entry["lr"] for entry in ours] == [entry["lr"] for entry in theirs]
    assert ours[0] == pytest.approx(theirs[0], rel=1e-5)
    # AdamW's first moment is the gradient itself, where its update would blow up the rounding of a zero.
    a, b = (load_file(checkpoints(folder)[0]) for folder in (tmp_path, two / "divided"))
    moments = [name for name in a if name.endswith("/exp_avg")]
    first, second = (torch.cat([tensors[name].flatten() for name in moments]) for tensors in (a, b))
    assert first.norm() > 0 and (first - second).norm() < 1e-4 * first.norm()


def test_two_processes_divide_their_batches_alike_when_one_is_short_of_memory(few_shapes, two, tmp_path):
    assert "in parts of 1" in (two / "short_of_memory" / "train.log").read_text(encoding="utf-8")
    keys = {"train.batch_size": 4, "train.init_from": two / "start.safetensors"}
    train(few_shapes, tmp_path, scenarios.DIVISIBLE | keys)
    whole, divided = (entries(folder, "loss")[0] for folder in (tmp_path, two / "short_of_memory"))
    assert divided == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize(("words", "processes"), [([], 2), (["--processes", "1"], 1)])
def test_a_run_that_is_named_to_train_goes_on_with_its_own_processes(two, monkeypatch, words, processes):
    started = []
    monkeypatch.setattr("detr.api.training.launch", lambda count, *_: started.append(count))
    monkeypatch.setattr("detr.training.session.run", lambda *_: started.append(1))
    assert main(["train", str(two / "divided"), *words]) == 0
    assert started == [processes]


def test_the_weights_that_two_processes_save_are_the_trained_ones(two):
    last, checkpoint = (
        load_file(two / "divided" / "last.safetensors"),
        load_file(checkpoints(two / "divided")[-1]),
    )
    assert all(last[name].equal(checkpoint[name]) for name in last)


def test_an_own_backbone_may_have_unused_parameters(two):
    assert entries(two / "own_backbone", "AP")[-1]["step"] == 3


def test_two_processes_agree_on_an_automatic_plan_which_then_repeats_exactly(two):
    assert "processes 2" in (two / "auto" / "train.log").read_text(encoding="utf-8")
    assert_same_end(two / "auto", two / "auto_again")


@pytest.mark.parametrize("name", REAL_TIME)
def test_a_real_time_model_trains_on_two_processes_and_resumes_exactly(two, name):
    assert "processes 2" in (two / name / "train.log").read_text(encoding="utf-8")
    assert_same_end(two / name, two / f"{name}_halves")


def test_a_signal_to_one_process_stops_both_and_the_resume_is_exact(two):
    assert "Resuming from" in (two / "broken" / "train.log").read_text(encoding="utf-8")
    assert_same_end(two / "broken", two / "unbroken")
    assert entries(two / "broken") == entries(two / "unbroken")


def test_another_number_of_processes_resumes_and_says_that_it_is_not_exact(few_shapes, two, tmp_path, capsys):
    result = train(
        few_shapes, tmp_path, scenarios.NOISY | {"train.resume": str(checkpoints(two / "unbroken")[0])}
    )
    assert re.search("Warning: .* 1 processes .* 2", capsys.readouterr().out)
    assert result.steps == 3 + (16 - 6) and entries(tmp_path, "AP")[-1]["epoch"] == 2


@pytest.mark.parametrize("run", ["learned", "sparse"])
def test_five_images_or_one_on_two_processes_score_as_they_do_alone(few_shapes, two, run):
    alone = detr.evaluate(
        two / run / "last.safetensors", few_shapes if run == "learned" else two / "data"
    ).metrics
    logged = entries(two / run, "AP")[-1]
    assert alone.figures == pytest.approx({key: logged[key] for key in alone.figures}, abs=1e-9)
    assert run == "sparse" or alone.figures["AR100"] > 0


def test_processes_without_boxes_keep_in_step(two):
    assert [entry["step"] for entry in entries(two / "sparse", "loss")] == [1, 2]
    assert all(tensor.isfinite().all() for tensor in load_file(two / "sparse" / "last.safetensors").values())


def test_a_step_that_is_not_finite_on_one_process_is_skipped_by_both(two):
    first, second, third = map(load_file, checkpoints(two / "poisoned"))
    assert all(first[name].equal(second[name]) for name in first)
    assert all(tensor.isfinite().all() for tensor in third.values())
    assert not third["decoder.norm.bias"].equal(second["decoder.norm.bias"])
    assert re.search(
        r"Step 2 is skipped.*\.jpg, .*\.jpg", (two / "poisoned" / "train.log").read_text(encoding="utf-8")
    )


def test_when_one_process_dies_the_other_ends_with_a_message(few_shapes, tmp_path):
    with pytest.raises(detr.RunError, match=r"Process 1 .*status 9"):
        launch(2, scenarios.second_dies, few_shapes, tmp_path)


def test_a_worker_that_is_killed_on_the_second_process_is_named_and_the_first_saves(few_shapes, tmp_path):
    with pytest.raises(detr.RunError, match=r"worker.*memory"):
        launch(2, scenarios.worker_of_second_dies, few_shapes, tmp_path)
    assert "Saved at step" in (tmp_path / "train.log").read_text(encoding="utf-8") and checkpoints(tmp_path)


def test_unconnected_copies_are_refused(few_shapes, tmp_path, monkeypatch):
    with (
        FileLock(tmp_path / ".lock"),
        pytest.raises(detr.InputError, match=r"--processes.*train\.output_dir"),
    ):
        train(few_shapes, tmp_path)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.raises(detr.InputError, match=r"2 .*--processes"):
        train(few_shapes, tmp_path)


@pytest.mark.parametrize("call", ["processes=2", "overrides=['data.workers=1', 'data.start_method=spawn']"])
def test_a_script_without_a_main_guard_is_told_so(few_shapes, tmp_path, call):
    script = tmp_path / "script.py"
    script.write_text(
        f"import detr\ndetr.print_events()\ndetr.train({config_file(few_shapes, tmp_path / 'run')!r}, {call})\n",
        encoding="utf-8",
    )
    done = subprocess.run(
        [sys.executable, script], env=ENVIRONMENT, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 1 and 'under `if __name__ == "__main__":`' in done.stderr
    # No copy of the script gets as far as a run. With two processes, neither does the first.
    assert done.stdout.count("Data:") == (call != "processes=2") and not checkpoints(tmp_path / "run")


def test_accelerate_launch_trains_on_all_cores(few_shapes, tmp_path):
    config = config_file(few_shapes, tmp_path / "run", {"train.max_steps": 1})
    subprocess.run(
        [*ACCELERATE, "--num_processes=1", ROOT / "tools" / "train.py", config],
        env=ENVIRONMENT,
        check=True,
        timeout=300,
    )
    threads = re.search(r"threads (\d+)", (tmp_path / "run" / "train.log").read_text(encoding="utf-8"))
    assert int(threads[1]) >= max(cores() - 2, min(cores(), 2))
    assert (tmp_path / "run" / "best.safetensors").is_file()


def test_the_papers_command_without_a_dataset_says_so_once(tmp_path):
    words = [*ACCELERATE, ROOT / "tools" / "train.py", ROOT / "configs" / "relation_detr.py"]
    ended = subprocess.run(words, env=ENVIRONMENT, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert ended.returncode and (ended.stdout + ended.stderr).count("detr data download coco") == 1


def test_two_processes_show_no_warning_of_a_library(few_shapes, tmp_path):
    settings = {"train.max_steps": 2, "model.backbone.name": "resnet18"}
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "detr",
            "train",
            config_file(few_shapes, tmp_path / "run", settings),
            "--processes=2",
        ],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=300,
        check=True,
    )
    assert "step 2 " in done.stdout and "Warning" not in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(
    sys.platform == "win32", reason="torch's own launcher needs libuv, which its Windows build lacks"
)
def test_two_launches_on_loopback_act_as_two_machines(few_shapes, two, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--multi_gpu --num_machines=2 --num_processes=2 --main_process_ip=127.0.0.1 --main_process_port={port}"
    command = [ROOT / "tools" / "train.py", config_file(few_shapes, tmp_path / "run", scenarios.NOISY)]
    environment = ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    machines = [
        subprocess.Popen([*ACCELERATE, *flags.split(), f"--machine_rank={rank}", *command], env=environment)
        for rank in range(2)
    ]
    try:
        assert [machine.wait(300) for machine in machines] == [0, 0]
    finally:
        for machine in machines:
            machine.terminate()
    ours, theirs = entries(tmp_path / "run", "loss"), entries(two / "unbroken", "loss")
    assert [entry["step"] for entry in ours] == [entry["step"] for entry in theirs]
    assert ours[0] == pytest.approx(theirs[0], rel=1e-4)


def test_an_interface_that_gloo_cannot_use_is_named_as_the_cause(few_shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "none-such")
    with pytest.raises(detr.RunError, match="GLOO_SOCKET_IFNAME"):
        train(few_shapes, tmp_path, processes=2)


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (
            "Error while creating shared memory segment /dev/shm/nccl-Ab3 (size 9637888), error: No space left",
            "No space left.*--shm-size",
        ),
        ("Cuda failure 2 'out of memory'", "programs that fill the GPU"),
        ("socketProgress: Connection closed by remote peer node2<4711>", "Another process has ended.*node2"),
        ("Duplicate GPU detected : rank 0 and rank 1", r"(?s)NCCL_DEBUG.*Duplicate GPU detected"),
    ],
)
def test_nccls_own_cause_is_passed_on(monkeypatch, cause, expected):
    def fail(**_):
        raise torch.distributed.DistBackendError(
            f"NCCL error in: NCCLUtils.cpp:77, unhandled system error. NCCL version 2.27.5\nLast error:\n{cause}"
        )

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr("accelerate.PartialState", fail)
    monkeypatch.setattr("detr.runtime.accelerate_internals.reset_state", lambda: None)
    with pytest.raises(detr.RunError, match=expected), join():
        pass
