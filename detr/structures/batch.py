"""What a model is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from detr.runtime.devices import send
from detr.structures.instances import Instances

if TYPE_CHECKING:
    from detr.tasks import ShapeTask

CONTEXT_STRIDE = 16  # at which a frozen ViT's features join a backbone's others


def context_cells(pixels: int) -> int:
    """Rounded up, as strided convolutions do."""
    return (pixels + CONTEXT_STRIDE - 1) // CONTEXT_STRIDE


@dataclass(frozen=True, eq=False)
class Targets(Instances):
    """The objects on one image."""

    boxes: Tensor  # (n, 4) float32: cx, cy, w, h as fractions of the unpadded image
    labels: Tensor  # (n,) int64
    unlabelled: tuple[int, ...] = ()  # classes whose objects may be on the image without a box
    doubtful: "Targets | None" = None  # on the host: places that are no background for their class

    def with_made_up_shapes(self, tasks: Sequence["ShapeTask"]) -> "Targets":
        return replace(self, by_task={task.name: task.made_up_targets(self.boxes) for task in tasks})


def image_of_each_box(targets: Sequence[Targets]) -> Tensor:
    """(n,) int64, for the rows of `Targets.join(targets)`."""
    images = torch.repeat_interleave(torch.tensor([len(each) for each in targets]))
    return send(images, targets[0].boxes.device)


@dataclass
class Batch:
    """Images padded on the right and below to one size."""

    images: Tensor  # (B, 3, H, W): uint8 from a collate function; normalised float32 for a model
    sizes: Tensor  # (B, 2) int64: height and width before padding
    targets: list[Targets] = field(default_factory=list)  # one for each image, in training only
    indices: list[int] = field(default_factory=list)  # each image's index in its split
    # The part of each image that is shown: `Sample.view`.
    views: list[tuple[float, ...]] = field(default_factory=list)
    context: Tensor | None = None  # (B, C, H/16, W/16) the backbone's frozen features, if they were cached

    @staticmethod
    def of_noise(count: int, size: tuple[int, int], boxes: int, tasks: Sequence["ShapeTask"]) -> "Batch":
        """To try or to measure a step: `count` images, each with so many random objects of class 0."""
        sides = 0.02 + 0.3 * torch.rand(count, boxes, 2)
        places = torch.cat([sides / 2 + (1 - sides) * torch.rand(sides.shape), sides], -1)
        targets = [
            Targets(own, torch.zeros(boxes, dtype=torch.int64)).with_made_up_shapes(tasks) for own in places
        ]
        return Batch(torch.randn(count, 3, *size), torch.tensor([size] * count), targets)

    def __len__(self) -> int:
        return len(self.images)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """The batch with `change` applied to every tensor."""
        targets = [each.map(change) for each in self.targets]
        context = None if self.context is None else change(self.context)
        return replace(
            self, images=change(self.images), sizes=change(self.sizes), targets=targets, context=context
        )

    def to(self, device: torch.device) -> "Batch":
        """It does not wait for a GPU. Each column of the targets goes in one copy, and not in one for each image."""
        moved = replace(self, targets=[]).map(lambda tensor: send(tensor, device))
        if not self.targets:
            return moved
        counts = [len(each) for each in self.targets]
        parts = {
            name: send(column, device).split(counts)
            for name, column in Targets.join(self.targets).columns().items()
        }
        moved.targets = [
            each.with_columns({name: rows[image] for name, rows in parts.items()})
            for image, each in enumerate(self.targets)
        ]
        return moved

    def part(self, rows: slice, height: int, width: int) -> "Batch":
        """Some of the images, padded to no more than this size."""
        context = self.context
        if context is not None:
            context = context[rows, :, : context_cells(height), : context_cells(width)]
        return Batch(
            self.images[rows, :, :height, :width],
            self.sizes[rows],
            self.targets[rows],
            self.indices[rows],
            self.views[rows],
            context,
        )

    def pin_memory(self) -> "Batch":
        """Called by torch's DataLoader. The rest is too small to gain from it."""
        return replace(self, images=self.images.pin_memory())
