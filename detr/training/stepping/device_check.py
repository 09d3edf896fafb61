"""Apple's GPU has to take one step as the CPU does before a run uses it.

Its operators depend on the releases of torch and macOS, and some of those lack one, or get it wrong in silence.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from detr.config import Config
from detr.errors import RunError, first_line
from detr.losses import Criterion, total_loss
from detr.models import Detector
from detr.optimization import build_optimizer
from detr.runtime.devices import is_checked_first
from detr.structures.batch import Batch

_SIDE, _BOXES = 256, 5
# Rounding may swap two proposals whose scores are nearly tied, which moves the gradient a little.
_TOLERANCES = {"loss": 0.01, "gradient": 0.2, "update": 0.05}
_BATCHES = 2  # such a swap may also change a match, so a second batch gets its turn


class UnfitDevice(RunError):
    """The run should start again on the CPU."""


def require_fit_device(module: Detector, config: Config, device: torch.device) -> None:
    if is_checked_first(device) and (fault := fault_in_a_step(module, config, device)):
        raise UnfitDevice(fault)


def fault_in_a_step(module: Detector, config: Config, device: torch.device) -> str | None:
    """What goes wrong on `device`, in float32. The module is left as it is."""
    for seed in range(_BATCHES):
        expected, gradients = _step(module, config, torch.device("cpu"), seed)
        try:
            found, _ = _step(module, config, device, seed, gradients)
        except (RuntimeError, TypeError) as error:  # a missing operator, or a type that one does not take
            return first_line(error)
        errors = {name: float((found[name] - x).norm() / x.norm()) for name, x in expected.items()}
        wrong = [name for name, error in errors.items() if not error <= _TOLERANCES[name]]
        if not wrong:
            return None
    return f"its {wrong[0]} differs from the CPU's by {errors[wrong[0]]:.0%}"


def _step(
    module: Detector, config: Config, device: torch.device, seed: int, gradients: Sequence[Tensor] = ()
) -> tuple[dict[str, Tensor], list[Tensor]]:
    """What `_TOLERANCES` names, and the gradients. The update follows `gradients`, so that it is judged alone."""
    module = deepcopy(module).to(device).train()
    for part in module.modules():
        if isinstance(part, nn.Dropout | DropPath):
            part.eval()
    with torch.random.fork_rng(devices=[]), _DrawingOnTheHost():
        torch.default_generator.manual_seed(seed)
        side = _SIDE + -_SIDE % module.pad_multiple
        batch = Batch.of_noise(2, (side, side), _BOXES, module.tasks).to(device)
        batch.sizes[1, 1] -= 40  # so that one image is padded
        loss = total_loss(Criterion(config.model.loss)(module(batch), batch.targets))
    loss.backward()
    with torch.no_grad():  # validation's operators must be there too
        module.decode(module.eval()(replace(batch, targets=[])))

    trained = [parameter for parameter in module.parameters() if parameter.grad is not None]
    own = [parameter.grad.to("cpu", copy=True) for parameter in trained]  # type: ignore[union-attr]
    for parameter, gradient in zip(trained, gradients or own, strict=True):
        parameter.grad.copy_(gradient)  # type: ignore[union-attr]
    before = _joined(trained)
    build_optimizer(module, config.train).step()
    return {"loss": loss.detach().cpu(), "gradient": _joined(own), "update": _joined(trained) - before}, own


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().cpu().flatten() for tensor in tensors])


class _DrawingOnTheHost(TorchFunctionMode):
    """Each kind of device has a generator of its own, and both steps need the same noise."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.rand_like, torch.randn_like, torch.randint_like):
            return func(args[0].cpu().contiguous(), *args[1:], **kwargs).to(args[0].device)
        if func in (torch.rand, torch.randn, torch.randint, torch.randperm) and "device" in kwargs:
            return func(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        return func(*args, **kwargs)
