"""The checks that Apple's GPU must pass. The CPU stands in for it here, sound or with a fault planted."""

from dataclasses import replace
from itertools import count

import pytest
import torch
from safetensors.torch import load_file

from detr.inference.torch_backend import TorchBackend
from detr.training.stepping.device_check import fault_in_a_step
from tests.tiny import REAL_TIME, lively_model, tiny_config, tiny_model
from tests.training.runs import train

CPU = torch.device("cpu")


def on_every_second_call(monkeypatch, owner, name, wrong):
    """The CPU goes first, and then the device."""
    right, calls = getattr(owner, name), count()
    monkeypatch.setattr(owner, name, lambda *args: (wrong(right) if next(calls) % 2 else right)(*args))


@pytest.mark.parametrize("name", ["relation_detr", "detr", "auto", *REAL_TIME])
def test_a_sound_device_passes_and_nothing_is_changed(name):
    module = tiny_model(name=name).module
    before, random = {key: x.clone() for key, x in module.state_dict().items()}, torch.get_rng_state()
    assert fault_in_a_step(module, tiny_config(name), CPU) is None
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize(
    ("owner", "name", "wrong", "named"),
    [
        (torch.Tensor, "backward", lambda right: lambda loss: right(loss / 2), "gradient"),
        (torch.optim.AdamW, "step", lambda right: lambda optimizer: None, "update"),
    ],
)
def test_a_silent_fault_is_found(owner, name, wrong, named, monkeypatch):
    on_every_second_call(monkeypatch, owner, name, wrong)
    assert named in fault_in_a_step(tiny_model().module, tiny_config(), CPU)


def test_a_run_on_a_device_without_an_operator_starts_again_on_the_cpu(
    few_shapes, tmp_path, monkeypatch, capsys
):
    train(few_shapes, tmp_path / "plain", {"train.max_steps": 2})

    def missing(_):
        raise NotImplementedError("aten::grid_sampler_2d_backward is not implemented")

    on_every_second_call(monkeypatch, torch.Tensor, "backward", lambda right: missing)

    def checked_once(device, verdicts=iter([True, False])):  # noqa: B008
        if not (verdict := next(verdicts)):
            monkeypatch.undo()
        return verdict

    monkeypatch.setattr("detr.training.stepping.device_check.is_checked_first", checked_once)
    assert train(few_shapes, tmp_path / "again", {"train.max_steps": 2}).steps == 2
    assert "grid_sampler_2d_backward" in "".join(capsys.readouterr())
    plain, again = (load_file(tmp_path / name / "last.safetensors") for name in ("plain", "again"))
    torch.testing.assert_close(again, plain, rtol=0, atol=0)


@pytest.mark.parametrize("shift", [0, 0.1])
def test_the_first_prediction_is_compared_with_the_cpu(shift, monkeypatch, capsys):
    model, image = lively_model(), torch.full((3, 64, 64), 99, dtype=torch.uint8)
    expected = TorchBackend(model).run([image], 10)

    def shifted(right):
        return lambda *args: replace(found := right(*args), boxes=found.boxes + shift)

    monkeypatch.setattr("detr.inference.torch_backend.is_checked_first", lambda device: True)
    on_every_second_call(monkeypatch, TorchBackend, "_run", shifted)
    assert TorchBackend(model, CPU).run([image], 10).boxes.tolist() == expected.boxes.tolist()
    assert ("CPU" in "".join(capsys.readouterr())) == bool(shift)
