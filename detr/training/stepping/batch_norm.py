"""The batch norms that train: their statistics, and sharing those among processes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from accelerate import Accelerator, PartialState
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn

FEWEST_FOR_STATISTICS = 4  # images in a batch; with fewer, its mean and variance are too noisy


def running_statistics(module: nn.Module) -> dict[str, Tensor]:
    """The buffers that a forward pass in training changes."""
    return {
        f"{prefix}.{name}": buffer
        for prefix, norm in module.named_modules()
        if isinstance(norm, nn.BatchNorm2d) and norm.training
        for name, buffer in norm.named_buffers()
    }


@contextmanager
def unchanged(statistics: Iterable[Tensor]) -> Iterator[None]:
    """Undoes what the forward passes within it do to these `running_statistics`."""
    before = [(buffer, buffer.clone()) for buffer in statistics]
    try:
        yield
    finally:
        for buffer, earlier in before:
            buffer.copy_(earlier)


def shares_batch_norm(state: PartialState | Accelerator) -> bool:
    """torch has no synchronised batch norm for CPUs."""
    return state.num_processes > 1 and state.device.type == "cuda"


def synchronise_batch_norms(module: nn.Module) -> None:
    """The new norms hold the very tensors of the old, so an optimizer or an average of those stays valid."""
    for parent in list(module.modules()):
        for name, norm in parent.named_children():
            if isinstance(norm, nn.BatchNorm2d) and norm.training:
                setattr(parent, name, convert_sync_batchnorm(norm))  # timm's keeps a fused activation
