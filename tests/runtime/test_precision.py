"""TF32 and half precision outside the training step."""

import json
import re

import numpy as np
import pytest
import torch

import detr
from detr.cli import main
from detr.inference.torch_backend import TorchBackend
from detr.runtime.precision import fast_precision, tensor_cores
from detr.weights.file import save_weights
from tests.tiny import REAL_TIME, lively_model
from tests.training.runs import train


def uses_tf32():
    """Products and convolutions, by torch's old switches, which raise if its new ones disagree with them."""
    return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("precision", "on"), [("auto", True), ("bf16", True), ("fp32", False)])
def test_cuda_uses_tf32_unless_fp32_is_asked_for(precision, on):
    before = uses_tf32()
    with tensor_cores(torch.device("cuda"), precision):
        assert uses_tf32() == (on, on)
        with tensor_cores(torch.device("cuda"), "fp32"):  # as validation may be
            assert uses_tf32() == (False, False)
        assert uses_tf32() == (on, on)
        assert torch.backends.cuda.matmul.fp32_precision == ("tf32" if on else "ieee")
        assert torch.backends.mkldnn.matmul.fp32_precision != "tf32"
    assert uses_tf32() == before


@pytest.mark.parametrize(
    ("claims_bf16", "bf16", "fp16", "chosen"),
    [(True, 14, 14, "bf16"), (False, 0.5, 5, "fp16"), (True, 0.6, 2, "fp16"), (False, 0.5, 1, None)],
    ids=["Ampere", "Turing", "emulated on ROCm", "Pascal"],
)
def test_a_gpu_gets_the_half_precision_that_it_is_faster_in(claims_bf16, bf16, fp16, chosen, monkeypatch):
    rates = {torch.float32: 1, torch.bfloat16: bf16, torch.float16: fp16}
    monkeypatch.setattr(
        "detr.runtime.precision.matrix_rate", lambda _, side, dtype=torch.float32: rates[dtype]
    )
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation: claims_bf16)
    assert fast_precision(torch.device("cuda")) == chosen


@pytest.mark.parametrize("name", ["relation_detr", "deformable_detr", "detr", "auto", *REAL_TIME])
def test_every_family_predicts_in_half_precision(name):
    image = torch.randint(256, (3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    single, half = (
        TorchBackend(lively_model(name), "cpu", each).run([image], 10) for each in ("auto", "bf16")
    )
    assert [each.dtype for each in half] == [np.float32, np.int64, np.float32]
    # Not the largest difference: rounding may choose another of two proposals with nearly equal scores.
    assert 0 < np.median(np.abs(half.scores / single.scores - 1)) < 0.05
    assert np.isfinite(half.boxes).all()


@pytest.fixture
def weights(tmp_path):
    save_weights(lively_model(), tmp_path / "model.safetensors")
    return str(tmp_path / "model.safetensors")


@pytest.mark.parametrize("command", ["predict", "eval"])
def test_the_commands_take_a_precision(weights, few_shapes, tmp_path, capsys, command):
    def found(precision):
        file = tmp_path / f"{precision}.json"
        words = {
            "predict": [str(next(few_shapes.rglob("*.jpg"))), "--json"],
            "eval": ["--data", str(few_shapes), "--save-results"],
        }[command]
        assert main([command, weights, *words, str(file), "--precision", precision]) == 0
        return json.loads(file.read_text(encoding="utf-8"))

    assert found("bf16") != found("fp32") == found("fp16")
    assert re.search("Warning: .*fp16.*fp32", capsys.readouterr().out)


def test_a_precision_that_cannot_apply_is_refused(weights, few_shapes, tmp_path):
    with pytest.raises(detr.InputError, match="auto, fp32, bf16, fp16"):
        detr.load(weights, precision="half")
    with pytest.raises(detr.InputError, match=r"detr\.load"):
        detr.evaluate(detr.load(weights), few_shapes, precision="bf16")
    (tmp_path / "model.onnx").touch()
    with pytest.raises(detr.InputError, match=r"\.onnx.*--precision"):
        detr.load(tmp_path / "model.onnx", precision="fp16")


@pytest.mark.parametrize(("asked", "dtype"), [("auto", None), ("bf16", torch.bfloat16)])
def test_validation_has_a_precision_of_its_own(few_shapes, tmp_path, monkeypatch, asked, dtype):
    from detr.models import Detector

    seen, decode = set(), Detector.decode

    def watched(*arguments, **options):
        seen.add(torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None)
        return decode(*arguments, **options)

    monkeypatch.setattr(Detector, "decode", watched)
    train(
        few_shapes, tmp_path, {"train.precision": "bf16", "train.eval_precision": asked, "train.max_steps": 1}
    )
    assert seen == {dtype}
