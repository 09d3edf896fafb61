"""`train.compile`."""

from collections import Counter
from functools import partial

import pytest
import torch

from detr.losses import Criterion, total_loss
from detr.training.stepping.step import _can_compile
from detr.weights.file import save_weights
from tests.tiny import lively_model, random_batch
from tests.training.runs import entries, train
from tests.training.scenarios import DIVISIBLE


def test_a_gpu_without_triton_is_told_that_nothing_is_compiled(monkeypatch, capsys):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert _can_compile(torch.device("cpu")) and not _can_compile(torch.device("cuda"))
    assert "needs Triton" in "".join(capsys.readouterr())


@pytest.mark.slow
def test_batches_of_every_shape_stay_far_from_the_limit_on_recompiling(monkeypatch):
    graphs = Counter()

    def backend(graph, _):
        graphs["decoder" if "self_attention" in graph.code else "encoder"] += 1
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    model = lively_model(overrides={"model.encoder_layers": 2, "model.decoder_layers": 3})
    model.module.compile_layers()
    for counts, size in [
        ((3, 1), (96, 128)),
        ((2, 5), (160, 96)),
        ((1, 0), (128, 192)),
        ((4, 4), (224, 224)),
    ]:
        batch = random_batch(counts, size)
        total_loss(Criterion(model.config.loss)(model.module.train()(batch), batch.targets)).backward()
    assert 1 <= graphs["encoder"] <= 2 and 1 <= graphs["decoder"] <= 3


@pytest.mark.slow
def test_two_processes_take_the_same_steps_compiled(few_shapes, tmp_path):
    save_weights(lively_model(), tmp_path / "start.safetensors")
    keys = DIVISIBLE | {"train.init_from": tmp_path / "start.safetensors"}
    train(few_shapes, tmp_path / "plain", keys, processes=2)
    train(few_shapes, tmp_path / "compiled", keys | {"train.compile": True}, processes=2)
    plain, compiled = (entries(tmp_path / name, "loss") for name in ("plain", "compiled"))
    assert len(compiled) == 3 and compiled[0] == pytest.approx(plain[0], rel=1e-4)
    assert compiled[-1]["loss"] == pytest.approx(plain[-1]["loss"], rel=0.02)
