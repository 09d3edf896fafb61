"""What all backbones share."""

from collections.abc import Sequence
from typing import ClassVar, Self

from torch import Tensor, nn

from detr.io.events import log
from detr.ops.attention import fast_attention
from detr.structures.batch import Batch
from detr.structures.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from detr.structures.roles import Role


class Backbone(nn.Module):
    """`body` is the pretrained network. Anything else in a subclass starts fresh, at the full learning rate."""

    roles: ClassVar = {"body": Role.PRETRAINED}

    body: nn.Module
    channels: list[int]  # of each map, finest first
    strides: list[int]  # likewise, in pixels of the input
    # False only where that is known, since DDP's search for them costs time.
    may_have_unused_parameters = True
    pad_multiple: int | None = None  # of the input's sides, if it needs one of its own
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD

    def maps_of(self, batch: Batch) -> list[Tensor]:
        with fast_attention(batch.images):
            return self(batch.images)

    def depths(self) -> dict[str, int]:
        """For the layer-wise decay of the learning rate: by a module's or tensor's path, the blocks that follow it."""
        return {}

    def pretrained_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each tensor that comes from published weights."""
        tensors = self.state_dict().items()
        return {name: tuple(x.shape) for name, x in tensors if name.partition(".")[0] in self.roles}

    def freeze_norms(self) -> None:
        for norm in self._batch_norms():
            norm.requires_grad_(False)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """A batch norm whose weights are frozen keeps its statistics too."""
        super().train(mode)
        for norm in self._batch_norms():
            if norm.affine and not norm.weight.requires_grad:
                norm.eval()
        return self

    def recompute_activations(self) -> None:
        try:
            self.body.set_grad_checkpointing(True)  # type: ignore[operator]
        except (AttributeError, AssertionError):
            log.warning("This backbone has no activation checkpointing; only the transformer is recomputed.")

    def _batch_norms(self) -> list[nn.BatchNorm2d]:
        return [module for module in self.body.modules() if isinstance(module, nn.BatchNorm2d)]
