"""Training on CUDA. `pytest -m gpu` runs these with the prefetcher's and the kernels' tests."""

import pytest
import torch
from safetensors.torch import load_file

import detr
from detr.config import load_config
from detr.inference.torch_backend import TorchBackend
from detr.runtime.precision import tensor_cores
from detr.training.stepping.device_check import fault_in_a_step
from tests.tiny import REAL_TIME, lively_model, tiny_config, tiny_model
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


@pytest.mark.parametrize(
    "name", ["relation_detr", "deformable_detr", "dn_deformable_pp", "detr", "auto", *REAL_TIME]
)
def test_a_gpu_takes_the_step_that_a_cpu_does(name):
    gpu, keys = torch.device("cuda"), {"model.masks": name in ("auto", "rf_detr_n")}
    with tensor_cores(gpu, "fp32"):
        assert (
            fault_in_a_step(tiny_model(name=name, overrides=keys).module, tiny_config(name, keys), gpu)
            is None
        )


def test_the_automatic_batch_is_written_down(tmp_path):
    from detr.data.synthetic import write_shapes

    write_shapes(tmp_path / "data", train=64, val=2, size=(64, 64))
    result = train(tmp_path / "data", tmp_path / "run", {"train.batch_size": "auto", "train.max_steps": 2})
    assert load_config(result.folder / "config.yaml").train.batch_size == 4


@pytest.fixture
def one_gigabyte():
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.get_device_properties(0).total_memory)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_batch_too_large_for_the_gpu_is_made_to_fit(few_shapes, tmp_path, one_gigabyte, capsys):
    keys = {"data.image_size": 1024, "data.max_size": None, "train.batch_size": 8, "train.max_steps": 2}
    assert train(few_shapes, tmp_path, keys).steps == 2
    assert "Memory" in capsys.readouterr().out


def test_an_image_too_large_for_the_gpu_is_found_at_the_start(few_shapes, tmp_path, one_gigabyte):
    with pytest.raises(detr.InputError, match=r"memory.*train\.batch_size"):
        train(few_shapes, tmp_path, {"data.image_size": 4800, "data.max_size": None})


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("auto", 0.01), ("fp16", 0.03)])
def test_a_gpu_predicts_what_a_cpu_does(precision, tolerance):
    image = torch.randint(256, (3, 64, 96), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    on_cpu = TorchBackend(lively_model(), "cpu").run([image], 10)
    on_gpu = TorchBackend(lively_model(), "cuda", precision).run([image], 10)
    assert on_gpu.scores == pytest.approx(on_cpu.scores, abs=tolerance)
