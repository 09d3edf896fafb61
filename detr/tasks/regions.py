"""What the heads share that look again at the features around a box, as the second stage of an R-CNN does.

They learn from the true boxes with noise on their edges. So they learn from the first step on, and need no matching.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.ops.boxes import to_centres, to_corners
from detr.ops.deformable_attention import deformable_attention
from detr.ops.layers import conv_norm
from detr.ops.products import runs_on_cpu
from detr.structures.batch import Batch, Targets, image_of_each_box
from detr.structures.matched import Matched

if TYPE_CHECKING:
    from detr.models.grid import Grid

_NOISE, _MOST_NOISE = 0.05, 0.2  # shares of a side
_PIXELS_A_SHARE, _MOST_SHARES = 120_000, 8  # a larger image gives more examples


class RegionReader(nn.Module):
    def __init__(self, config: ModelConfig, channels: int, finest_channels: int | None) -> None:
        super().__init__()
        self.kernels: str = config.kernels
        self.projection = nn.Linear(config.width, channels)
        self.detail = conv_norm(finest_channels, channels, kernel=1) if finest_channels else None

    def features(self, memory: Tensor, finest: Tensor, grid: "Grid") -> Tensor:
        """(B, channels, h, w): the finest level, and perhaps the backbone's finest map."""
        height, width = grid.shapes[0]
        tokens = self.projection(memory[:, : height * width]) * ~grid.padding[:, : height * width, None]
        level = tokens.transpose(1, 2).unflatten(2, (height, width)).float()
        if self.detail is None:
            return level
        return F.interpolate(level, finest.shape[-2:], mode="bilinear") + self.detail(finest)

    def sample(self, features: Tensor, places: Tensor, grid: "Grid") -> Tensor:
        """The channels at `places` (B, N, points, 2), which are fractions of the image, on the last axis."""
        locations = places * grid.ratios[:, None, :1]
        if self.kernels == "reference" or not runs_on_cpu(features):
            return F.grid_sample(features, 2 * locations - 1, align_corners=False).permute(0, 2, 3, 1)
        # The same as attention with one point, whose kernel reads all channels at once.
        values, (height, width) = features.flatten(2).mT[:, :, None], features.shape[2:]
        points = locations.reshape(len(locations), -1, 1, 1, 1, 2)
        return deformable_attention(values, [(height, width)], points, torch.ones_like(points[..., 0]))


def cell_centres(side: int, reach: float) -> Tensor:
    """(side², 2): x and y, row after row, of a grid from -`reach` to `reach`."""
    steps = ((torch.arange(side) + 0.5) / side * 2 - 1) * reach
    return torch.cartesian_prod(steps, steps).flip(1)


@dataclass(frozen=True)
class Examples:
    """On each of B images, N random objects that have a task's shape."""

    boxes: Tensor  # (B, N, 4): cx, cy, w, h, with noise
    labels: Tensor  # (B, N)
    shapes: Tensor  # (B, N, ...)
    weights: Tensor  # (B, N): they add up to 1 on an image, or to 0 if it has no such object

    @classmethod
    def of(cls, batch: Batch, task: str, count: int) -> Self:
        """An object whose target is all zeros has no such shape."""
        objects, images = Targets.join(batch.targets), image_of_each_box(batch.targets)
        count *= min(_MOST_SHARES, max(1, batch.images[0, 0].numel() // _PIXELS_A_SHARE))
        is_own = images == torch.arange(len(batch), device=images.device)[:, None, None]
        chances = torch.rand(len(batch), count, len(objects), device=images.device)
        chances = chances * (is_own & objects.by_task[task].flatten(1).any(1))
        rows = F.pad(chances, (1, 0)).argmax(2)  # 0 stands for none
        boxes, labels, shapes = (
            torch.cat([column.new_zeros(1, *column.shape[1:]), column])[rows]
            for column in (objects.boxes, objects.labels, objects.by_task[task])
        )
        noise = (2 * _NOISE * torch.rand_like(boxes[..., :1]) * torch.randn_like(boxes)).clamp(
            -_MOST_NOISE, _MOST_NOISE
        )
        boxes = to_centres(to_corners(boxes) + noise * boxes[..., [2, 3, 2, 3]])
        return cls(boxes, labels, shapes, (rows > 0) / count)


def in_last_layer(terms: dict[str, Tensor], weights: Tensor, matched: Matched) -> dict[str, Tensor]:
    """From a loss for each of the `Examples`, what `Task.losses` gives."""
    earlier = len(matched.outputs.logits) - 1
    return {
        name: F.pad((values * weights).sum()[None] / matched.totals.images, (earlier, 0))
        for name, values in terms.items()
    }
