"""What a GPU's owner is told, and given. A script stands in for nvidia-smi."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest
import torch

import detr
from detr.cli import main
from tests.training.runs import train
from tools import bootstrap

EXPORT = Path(__file__).parents[1] / "fixtures" / "format_1" / "exports" / "stretch.onnx"
RTX = "NVIDIA GeForce RTX 4070, 580.95.05, 8.9, 12282 MiB"
RTX_ON_AN_OLDER_DRIVER = "NVIDIA GeForce RTX 4070, 552.44, 8.9, 12282 MiB"
V100 = "Tesla V100-SXM2-16GB, 580.95.05, 7.0, 16384 MiB"
LOST = "Unable to determine the device handle for GPU1: Unknown Error"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Call it with the lines that nvidia-smi prints, and with torch's version of CUDA. torch sees no GPU."""
    assert not torch.cuda.is_available()
    torch.cuda.device_count()  # so that CUDA has read the variable before it goes
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    for name in ("CUDA_VISIBLE_DEVICES", "ACCELERATE_USE_CPU", "UV_TORCH_BACKEND", "CC"):
        monkeypatch.delenv(name, raising=False)
    (programs := tmp_path / "programs").mkdir()
    monkeypatch.setenv("PATH", str(programs))

    def having(*lines, cuda="13.0", also=()):
        monkeypatch.setattr(torch.version, "cuda", cuda)
        for name in [*["nvidia-smi"] * bool(lines), *also]:
            if os.name == "nt":
                script, text = programs / f"{name}.bat", "".join(f"@echo {line}\n" for line in lines)
            else:
                script, text = programs / name, "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines)
            script.write_text(text, encoding="utf-8")
            script.chmod(0o755)

    return having


@pytest.fixture
def doctor(tmp_path):
    def findings():
        assert main(["doctor", "--json", str(tmp_path / "machine.json")]) == 0
        found = json.loads((tmp_path / "machine.json").read_text(encoding="utf-8"))["findings"]
        return {each["topic"]: SimpleNamespace(**each) for each in found}

    return findings


def test_a_machine_without_a_card_needs_nothing(machine, doctor):
    machine()
    found = doctor()
    assert found["Training"].found == "on the CPU" and found["NVIDIA driver"].found == "none"
    assert [topic for topic, each in found.items() if each.remedy and topic != "Shared memory"] == []


@pytest.mark.parametrize(
    ("lines", "cuda", "words"),
    [
        ([RTX], None, ["has no CUDA", "--torch-backend=auto"]),
        ([RTX, V100], None, ["has no CUDA", "--torch-backend=cu126"]),
        ([RTX_ON_AN_OLDER_DRIVER], "13.0", ["needs driver 580", "552.44", "--torch-backend=auto"]),
        ([RTX_ON_AN_OLDER_DRIVER], "12.6", ["restart"]),
        ([RTX.replace("580.95.05", "515.65.01")], "12.6", ["515.65.01, is too old"]),
    ],
)
def test_an_unused_card_gets_its_cause_and_remedy(machine, doctor, capsys, lines, cuda, words):
    machine(*lines, cuda=cuda)
    remedy, printed = doctor()["Training"].remedy, capsys.readouterr().out
    assert all(word in remedy and word in printed for word in words), remedy
    with pytest.raises(detr.InputError, match=words[0]):
        detr.load(EXPORT.parents[1] / "last.safetensors", device="cuda")


def test_sound_cards_are_listed_beside_one_that_has_failed(machine, doctor):
    machine(RTX, LOST, V100)
    found = doctor()
    assert [each.found for topic, each in found.items() if topic.startswith("Card")] == [
        "NVIDIA GeForce RTX 4070, 12282 MiB, compute capability 8.9",
        "Tesla V100-SXM2-16GB, 16384 MiB, compute capability 7.0",
    ]
    assert found["NVIDIA driver"].found == "580.95.05"


@pytest.mark.parametrize(("cuda", "package"), [("12.6", "onnxruntime-gpu<1.27"), ("13.0", None)])
def test_onnx_runtime_must_be_built_for_torchs_cuda(machine, doctor, monkeypatch, cuda, package):
    machine(RTX, cuda=cuda)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.1")
    found = doctor()["ONNX Runtime"]
    assert "13.1" in found.found and (package in found.remedy if package else found.remedy is None)


def test_a_broken_driver_is_quoted(machine, doctor):
    machine(MISMATCH)
    driver = doctor()["NVIDIA driver"]
    assert MISMATCH in driver.found and "restart" in driver.remedy


def test_a_card_for_which_torch_has_no_kernels_gets_the_build_that_has(machine, doctor, monkeypatch):
    machine(V100)

    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    training = doctor()["Training"]
    assert training.found == "would fail" and "--torch-backend=cu126" in training.remedy
    with pytest.raises(detr.InputError, match="--torch-backend=cu126"):
        detr.load(EXPORT.parents[1] / "last.safetensors")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch comes without Triton")
def test_what_triton_lacks_is_named(machine, doctor, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    get_path = sysconfig.get_path
    monkeypatch.setattr(
        sysconfig,
        "get_path",
        lambda name, *rest: str(tmp_path) if name == "include" else get_path(name, *rest),
    )
    machine(RTX)
    assert "build-essential" in doctor()["Triton"].remedy
    machine(RTX, also=["clang"])
    assert doctor()["Triton"].found == "has no Python.h"
    (tmp_path / "Python.h").touch()
    assert doctor()["Triton"].remedy is None


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="this system has no /dev/shm")
def test_a_containers_small_shared_memory_is_named(doctor, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    memory = doctor()["Shared memory"]
    assert memory.found.startswith("0.07 GB") and "--shm-size" in memory.remedy


def test_training_on_the_cpu_beside_a_card_says_so_first(machine, few_shapes, tmp_path, capsys, monkeypatch):
    machine(RTX, cuda=None)
    train(few_shapes, tmp_path / "run", {"train.max_steps": 1})
    printed = capsys.readouterr().out
    assert printed.index("RTX 4070") < printed.index(str(tmp_path / "run"))
    assert re.search("Warning: .*CPU", printed) and "CUDA" in printed

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    train(few_shapes, tmp_path / "chosen", {"train.max_steps": 1})
    printed = capsys.readouterr().out
    assert "CUDA_VISIBLE_DEVICES" in printed and not re.search("Warning: .*CPU", printed)


@pytest.mark.parametrize("fails_loudly", [False, True])
def test_onnx_runtime_does_not_fall_back_to_the_cpu_unnoticed(monkeypatch, capsys, fails_loudly):
    session = onnxruntime.InferenceSession

    def without_cuda(model, options, providers, **rest):
        if fails_loudly and len(providers) > 1:
            raise RuntimeError("CUDA failure 100: no CUDA-capable device is detected")
        return session(model, options, ["CPUExecutionProvider"], **rest)

    monkeypatch.setattr(onnxruntime, "InferenceSession", without_cuda)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert len(detr.load(EXPORT).predict(EXPORT.with_name("picture.png"), threshold=0)) > 0
    assert re.search("Warning: .*CUDA", capsys.readouterr().out)
    with pytest.raises(detr.InputError, match=r"ONNX Runtime.*CUDA"):
        detr.load(EXPORT, device="cuda")


@pytest.mark.parametrize(
    ("lines", "system", "reachable", "backend", "triton"),
    [
        ([], "win32", True, "auto", False),
        ([RTX], "linux", True, "auto", False),
        ([RTX], "win32", True, "auto", True),
        ([V100], "linux", True, "cu126", False),
        ([RTX], "win32", False, "auto", False),
    ],
)
def test_bootstrap_asks_for_the_build_that_suits(
    machine, monkeypatch, capsys, lines, system, reachable, backend, triton
):
    machine(*lines)
    commands = []
    monkeypatch.setattr(
        bootstrap, "run", lambda *words: commands.append(words) or reachable or words[0] != "uv"
    )
    monkeypatch.setattr(bootstrap, "sys", SimpleNamespace(platform=system, path=[]))
    bootstrap.install_torch()
    (uv,) = [words for words in commands if words[0] == "uv"]
    assert uv[3] == f"--torch-backend={backend}"
    assert [word.partition(">")[0] for word in uv[4:]] == ["torch", "torchvision"]
    assert (("pip", "install", "triton-windows") in commands) == triton
    assert ("default" in capsys.readouterr().out) != reachable


def test_the_cards_can_be_listed_before_anything_is_installed():
    code = "from detr.runtime import nvidia; print(nvidia.survey().torch_backend)"
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", code], cwd=bootstrap.ROOT, encoding="utf-8"
    )
    assert printed.strip() in ("auto", "cu126")
