"""What a step keeps in memory, and what a run does when that is too much."""

import importlib
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import detr
from detr.config import load_config
from detr.data.loader import largest_input
from detr.models import build_model
from detr.runtime.processes import join
from detr.structures.preprocessing import Preprocessing
from detr.training.stepping.fitting import Division, fit_in_memory
from detr.training.stepping.memory import MemoryProbe, largest_fitting
from tests.tiny import random_batch
from tests.training.runs import entries, train

GIB = 2**30
COCO_SHAPES = SimpleNamespace(sizes=np.array([[480, 640], [640, 480], [200, 640], [640, 200]]))
LARGEST_BATCH = (1344, 1344)  # the tallest image that the recipe makes, beside the widest


class LiveBytes(TorchDispatchMode):
    """Of the tensors that are made within it. They need hold no data."""

    def __init__(self):
        super().__init__()
        self.storages, self.now, self.peak = weakref.WeakSet(), 0, 0

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        for tensor in tree_leaves(result):
            if not operator.is_view and isinstance(tensor, torch.Tensor):
                self._note(tensor.untyped_storage())
        return result

    def _note(self, storage):
        if storage not in self.storages:
            self.storages.add(storage)
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)
            weakref.finalize(storage, self._free, storage.nbytes())

    def _free(self, count):
        self.now -= count


def saved_and_peak_bytes(module, images, size):
    batch = random_batch((7,) * images, size).map(lambda tensor: tensor.to("meta"))
    with LiveBytes() as memory:
        loss = sum(each.logits.sum() + each.boxes.sum() for each in module.train()(batch).by_name().values())
        saved = memory.now
        loss.backward()
    module.zero_grad()
    return saved, memory.peak


def cudas_attention(q, k, v, bias):
    """What CUDA chooses in float32. The meta device would choose the plain formula, which keeps the logits."""
    bias = None if bias is None else bias.expand(*q.shape[:3], k.shape[2])
    return torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)[0]


@pytest.fixture(params=["kernels", "definitions"])
def papers_model(request, monkeypatch):
    """On the meta device, where the kernels' operators give their shapes, and keep what they would on a GPU."""
    monkeypatch.setattr(F, "scaled_dot_product_attention", cudas_attention)
    for operator in ("deformable_attention", "relation_bias"):
        module = importlib.import_module(f"detr.ops.{operator}")
        monkeypatch.setattr(module, "use_kernel", lambda *_: request.param == "kernels")
    config = load_config("relation_detr")
    return SimpleNamespace(config=config, module=build_model(config.model, 91).to("meta"), ops=request.param)


def test_the_papers_recipe_keeps_little_for_backward(papers_model):
    saved, _ = saved_and_peak_bytes(papers_model.module, 2, LARGEST_BATCH)
    assert 3 * GIB < saved <= {"kernels": 7, "definitions": 9}[papers_model.ops] * GIB


@dataclass(frozen=True)
class CardOf8Gigabytes(MemoryProbe):
    def fits(self, images, size):
        weights = sum(parameter.nbytes for parameter in self.module.parameters())
        peak = weights + saved_and_peak_bytes(self.module, images, size)[1]
        return self.leaves_room(peak, room=7 * GIB)  # CUDA's context and a desktop take the rest


def test_the_papers_recipe_runs_on_a_card_of_8_gigabytes(papers_model):
    config, module = papers_model.config, papers_model.module
    preprocessing = Preprocessing(config.data.resize_rule(), pad_multiple=module.pad_multiple)
    assert largest_input(COCO_SHAPES, config.data, preprocessing, 2) == LARGEST_BATCH
    probe = CardOf8Gigabytes(module=module, criterion=None, precision="auto", boxes=7)
    with join() as state:
        division = fit_in_memory(probe, config, COCO_SHAPES, preprocessing, state)
    assert (config.train.batch_size, division.images) == (2, 1)
    assert division.pixels > 0.67e6  # the median batch of COCO stays whole
    assert not module.recomputes


def test_a_large_batch_is_divided_and_loses_the_padding_of_the_other_images():
    batch = random_batch((3, 1, 2), (73, 116))  # the last two images have 64×96 pixels
    batch.indices, batch.context = [5, 6, 7], torch.randn(3, 2, 5, 8)
    preprocessing = Preprocessing(load_config("relation_detr").data.resize_rule(), pad_multiple=32)
    assert Division(73 * 116, 2, preprocessing)(batch) == [batch]
    first, second = Division(73 * 116 - 1, 2, preprocessing)(batch)
    assert first.images.equal(batch.images[:2]) and second.images.equal(batch.images[2:, :, :64, :96])
    assert second.context.equal(batch.context[2:, :, :4, :6])
    assert (first.indices, second.indices, second.targets) == ([5, 6], [7], batch.targets[2:])


def room_for(monkeypatch, kept, recomputed):
    """A device that holds so many images, with their activations kept or recomputed."""

    def fits(probe, images, size):
        return images <= (recomputed if probe.module.recomputes else kept)

    monkeypatch.setattr(MemoryProbe, "fits", fits)


@pytest.mark.parametrize(
    ("kept", "recomputed", "said"),
    [(3, 4, ["in parts of 2"]), (0, 4, ["recomputed"]), (0, 1, ["recomputed", "in parts of 1"])],
)
def test_a_batch_that_does_not_fit_takes_the_same_step(
    few_shapes, tmp_path, monkeypatch, capsys, kept, recomputed, said
):
    # Without what depends on the micro-batch: batch norm and the denoising groups.
    keys = {"train.freeze_norm": True, "model.denoising.kind": "none", "model.dropout": 0}
    keys |= {"train.batch_size": 4, "train.max_steps": 1, "train.trackers": []}
    train(few_shapes, tmp_path / "whole", keys)
    assert "Memory" not in capsys.readouterr().out
    room_for(monkeypatch, kept, recomputed)
    train(few_shapes, tmp_path / "short", keys)
    notices = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Memory")]
    assert len(notices) == len(said) and all(words in line for words, line in zip(said, notices, strict=True))
    whole, short = (entries(tmp_path / name, "loss")[0] for name in ("whole", "short"))
    for figure in ("loss", "gradient_norm"):
        assert short[figure] == pytest.approx(whole[figure], rel=1e-4)


def test_batch_norm_keeps_its_batch_if_recomputing_is_enough(few_shapes, tmp_path, monkeypatch):
    keys = {"train.batch_size": 4, "train.max_steps": 2}
    whole = train(few_shapes, tmp_path / "whole", keys)
    room_for(monkeypatch, kept=2, recomputed=4)
    short = train(few_shapes, tmp_path / "short", keys)
    torch.testing.assert_close(load_file(short.last), load_file(whole.last))


def test_a_cpu_with_little_memory_divides_its_batches(few_shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("detr.training.stepping.memory.host_memory", lambda: 40_000_000)
    keys = {"data.image_size": 256, "data.max_size": None, "train.batch_size": 8, "train.max_steps": 1}
    assert train(few_shapes, tmp_path, keys | {"train.freeze_norm": True}).steps == 1
    assert " parts " in capsys.readouterr().out


class TwentyHeads(torch.nn.Module):
    """Their outputs are dropped, as those of a detector's auxiliary heads are outside training."""

    tasks = ()

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, batch):
        for _ in range(20):
            (batch.images * self.weight).exp()


@pytest.mark.parametrize("spare", [-1, 1])
def test_a_cpus_estimate_counts_every_tensor_that_is_kept_once(spare, monkeypatch):
    kept = (1 + 20) * 3 * 4 * 1000 * 1000  # the image, and each head's result
    monkeypatch.setattr("detr.training.stepping.memory.host_memory", lambda: 1.5 * kept + spare)
    probe = MemoryProbe(module=TwentyHeads(), criterion=None, precision="no", boxes=1)
    assert probe.fits(1, (1000, 1000)) == (spare > 0)


def test_an_image_that_cannot_fit_is_found_before_the_first_step(few_shapes, tmp_path):
    with pytest.raises(detr.InputError, match=r"40000×40000.*data\.image_size"):
        train(few_shapes, tmp_path / "run", {"data.image_size": 40_000, "data.max_size": None})
    assert not (tmp_path / "run").exists()


def test_the_automatic_batch_is_the_largest_that_fits():
    found = [largest_fitting(lambda n, room=room: n <= room, 16) for room in (0, 1, 5, 16, 99)]
    assert found == [1, 1, 5, 16, 16]
