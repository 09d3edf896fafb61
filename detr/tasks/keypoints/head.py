"""A heatmap for each point over its object's box, and from every cell an offset to the point (arXiv 1701.01779).

Both are learnt in cells of the box, so training needs no OKS sigmas. Classes share the points that share a name.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.ops.layers import take
from detr.structures.batch import Batch
from detr.structures.predictions import Outputs
from detr.structures.roles import Role
from detr.tasks.keypoints.skeleton import Skeleton, most_points
from detr.tasks.regions import Examples, RegionReader, cell_centres

if TYPE_CHECKING:
    from detr.models.grid import Grid

_SIDE, _REACH = 16, 1.25  # so many cells, over so many times the box
_SPREAD = 0.7  # cells, of a true heatmap
_SHARPENING = (
    3  # of the logits, so that a point with two likely places takes the likelier, and not their mean
)
_EXAMPLES = 4
_MOST_CHANNELS = 64


@dataclass(frozen=True)
class NamedPoints:
    triples: Tensor  # (B, Q, names, 3): x and y as fractions of the image, and a score
    places: Tensor  # (classes, k): where each class's points are among the names

    def decoded(self, queries: Tensor, labels: Tensor) -> dict[str, Tensor]:
        rows = (queries[..., None] * self.triples.shape[2] + self.places[labels]).flatten(1)
        return {
            "poses": take(self.triples.flatten(1, 2), rows[..., None]).unflatten(
                1, (-1, self.places.shape[1])
            )
        }


@dataclass(frozen=True)
class Attempts:
    """On the `Examples`. Places are in cells from the box's centre."""

    logits: Tensor  # (B, N, k, cells)
    votes: Tensor  # (B, N, k, 2, cells): where each cell puts the point
    presence: Tensor  # (B, N, k) logits
    cells: Tensor  # (2, cells)
    true: Tensor  # (B, N, k, 2)
    is_labelled: Tensor  # (B, N, k) 0 or 1
    exists: Tensor  # likewise: whether the class has the point
    weights: Tensor

    def losses(self) -> dict[str, Tensor]:
        true = self.true[..., None]
        heatmaps = (-((true - self.cells) ** 2).sum(3) / (2 * _SPREAD**2)).softmax(-1)
        entropy = -(heatmaps * self.logits.log_softmax(-1)).sum(-1)
        misses = (heatmaps * (self.votes - true).abs().sum(3)).sum(-1)
        presence = F.binary_cross_entropy_with_logits(self.presence, self.is_labelled, reduction="none")
        return {
            name: (values * counted).sum(2) / counted.sum(2).clamp(min=1)
            for name, values, counted in (
                ("keypoint_heatmap", entropy, self.is_labelled),
                ("keypoint_offset", misses, self.is_labelled),
                ("keypoint_presence", presence, self.exists),
            )
        }


class KeypointHead(RegionReader):
    roles: ClassVar = {"maps": Role.NAMED_ROWS, "presence": Role.NAMED_ROWS}
    cells: Tensor
    places: Tensor
    exists: Tensor

    def __init__(self, config: ModelConfig, skeletons: Sequence[Skeleton], finest_channels: int) -> None:
        channels = min(_MOST_CHANNELS, config.width // 2)
        super().__init__(config, channels, finest_channels)
        names = list(dict.fromkeys(name for skeleton in skeletons for name in skeleton.names)) or [""]
        places = torch.full((len(skeletons), most_points(skeletons)), -1)
        for row, skeleton in zip(places, skeletons, strict=True):
            row[: len(skeleton)] = torch.tensor([names.index(name) for name in skeleton.names])
        self.register_buffer("places", places.clamp(min=0), persistent=False)
        self.register_buffer("exists", (places >= 0).float(), persistent=False)
        self.register_buffer("cells", cell_centres(_SIDE, _SIDE / 2).T.contiguous(), persistent=False)

        # An hourglass, since a leg's name depends on where the head is.
        wide = 2 * channels
        self.position = nn.Linear(2, channels)
        self.down = nn.ModuleList(
            [_convolution(channels, wide, stride=2), _convolution(wide, wide, stride=2)]
        )
        self.whole, self.middle = nn.Linear(wide, wide), _convolution(wide, wide)
        self.up = nn.ModuleList([_convolution(wide, channels), _convolution(channels, channels)])
        self.maps, self.presence = nn.Conv2d(channels, 3 * len(names), 1), nn.Linear(wide, len(names))
        self.row_names = {"maps": list(product(names, range(3))), "presence": names}

    def forward(
        self, outputs: Outputs, memory: Tensor, finest: Tensor, grid: "Grid", batch: Batch
    ) -> NamedPoints | Attempts:
        examples = Examples.of(batch, "keypoints", _EXAMPLES) if self.training and batch.targets else None
        boxes = examples.boxes if examples else outputs.boxes[-1]
        centres = boxes[:, :, None, :2]
        cell = torch.maximum(boxes[..., 2:], grid.least_sides())[:, :, None] * (_REACH / _SIDE)
        samples = self.sample(self.features(memory, finest, grid), centres + self.cells.T * cell, grid)
        maps, presence = (each.float().unflatten(0, boxes.shape[:2]) for each in self._hourglass(samples))
        if examples:
            own = self.places[examples.labels]
            maps = maps.gather(2, own[..., None, None].expand(-1, -1, -1, *maps.shape[3:]))
            return Attempts(
                logits=maps[:, :, :, 0],
                votes=self.cells + maps[:, :, :, 1:],
                presence=presence.gather(2, own),
                cells=self.cells,
                true=((examples.shapes[..., :2] - centres) / cell).clamp(-_SIDE, _SIDE),
                is_labelled=examples.shapes[..., 2],
                exists=self.exists[examples.labels],
                weights=examples.weights,
            )
        shares = (_SHARPENING * maps[:, :, :, :1]).softmax(-1)
        points = centres + cell * (shares * (self.cells + maps[:, :, :, 1:])).sum(-1)
        return NamedPoints(torch.cat([points, presence.sigmoid()[..., None]], -1), self.places)

    def _hourglass(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """For each box: (names, 3, cells) a logit and an offset; and (names,) the logit of each point's presence."""
        position = self.position(self.cells.T * (2 / _SIDE))
        fine = (samples.reshape(-1, *position.shape) + position).relu()
        fine = fine.unflatten(1, (_SIDE, _SIDE)).permute(0, 3, 1, 2)
        medium = self.down[0](fine)
        coarse = self.down[1](medium)
        coarse = coarse + self.middle(coarse + self.whole(coarse.mean((2, 3)))[..., None, None])
        medium = self.up[0](medium + F.interpolate(coarse, scale_factor=2.0))
        fine = fine + F.interpolate(medium, scale_factor=2.0)
        maps = self.maps(fine + self.up[1](fine))
        return maps.flatten(2).unflatten(1, (-1, 3)), self.presence(coarse.mean((2, 3)))


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="linear")
    return nn.Sequential(convolution, nn.ReLU())
