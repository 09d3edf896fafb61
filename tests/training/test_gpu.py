"""Training on CUDA. `pytest -m gpu` runs these with the prefetcher's and the kernels' tests."""

import pytest
import torch
from safetensors.torch import load_file

import detr
from detr.config import load_config
from tests.training.runs import checkpoints, entries, train

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_training_lowers_the_loss_and_resumes(few_shapes, tmp_path, precision):
    settings = {
        "train.precision": precision,
        "train.epochs": 30,
        "train.eval_every": 30,
        "train.ema": 0.99,
        "data.workers": 2,
    }
    train(few_shapes, tmp_path, settings | {"train.max_steps": 50})
    before = load_file(checkpoints(tmp_path)[-1])
    train(few_shapes, tmp_path, settings | {"train.resume": True, "train.max_steps": 51})
    if precision == "fp16":
        ratio = (
            load_file(checkpoints(tmp_path)[-1])["training/optimizer/scaler/scale"]
            / before["training/optimizer/scaler/scale"]
        )
        assert ratio in (0.5, 1)
    assert train(few_shapes, tmp_path, settings | {"train.resume": True}).steps == 120
    losses = [entry["loss"] for entry in entries(tmp_path, "loss")]
    assert losses[-1] < 0.8 * losses[0]


def test_the_automatic_batch_is_written_down(tmp_path):
    from detr.data.synthetic import write_shapes

    write_shapes(tmp_path / "data", train=64, val=2, size=(64, 64))
    result = train(tmp_path / "data", tmp_path / "run", {"train.batch_size": "auto", "train.max_steps": 2})
    assert load_config(result.folder / "config.yaml").train.batch_size == 4


def test_a_batch_too_large_for_the_gpu_is_found_at_the_start(few_shapes, tmp_path):
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        with pytest.raises(detr.InputError, match="does not fit in memory"):
            train(few_shapes, tmp_path, {"data.image_size": 2400, "data.max_size": None})
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
