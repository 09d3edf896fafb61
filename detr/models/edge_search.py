"""Moving each edge of a box to where the features show it (after LocNet, arXiv 1511.07763).

A head that regresses a box must learn every distance from examples. This one scores positions along each axis with
a convolution, so that what it learns about an edge holds at every position and size. With few images that gives far
tighter boxes, above all around large objects.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.grid import Grid
from detr.ops.boxes import to_centres, to_corners
from detr.runtime.devices import send
from detr.structures.batch import Targets
from detr.structures.predictions import DenoisingMatching, EdgeDistributions, Outputs
from detr.tasks.regions import RegionReader

_CHANNELS = 32
_POSITIONS, _REACH = 24, 0.8  # along the axis, up to this many sides from the box's centre
_LINES = 6  # across it, inside the box
_PRIOR_WIDTH = 0.15  # of a side: at first an edge is expected about this near to where it is
_NOISY_BOXES, _NOISE, _MOST_NOISE = 10, 0.1, 0.35  # for each image; the others are shares of a side
_LOSS_WEIGHT = 2.0
_USUAL_DOUBT = 0.08  # given back to every logit, so that the scores keep about their range


class EdgeSearch(RegionReader):
    positions: Tensor
    offsets: Tensor

    def __init__(self, config: ModelConfig, finest_channels: int) -> None:
        super().__init__(config, _CHANNELS, finest_channels if config.edge_detail else None)
        self.rounds, self.doubt = config.edge_search, config.edge_doubt
        self.identity = nn.Linear(_CHANNELS, _CHANNELS)
        self.axes = nn.ModuleList(_profile_to_logits() for _ in "xy")

        positions = ((torch.arange(_POSITIONS) + 0.5) / _POSITIONS * 2 - 1) * _REACH
        along, across = torch.meshgrid(positions, (torch.arange(_LINES) + 0.5) / _LINES - 0.5, indexing="ij")
        offsets = torch.stack([torch.stack([along, across], -1), torch.stack([across, along], -1)])
        self.register_buffer("positions", positions, persistent=False)
        # (axes · positions · lines, 2)
        self.register_buffer("offsets", offsets.view(-1, 2), persistent=False)
        self.prior = nn.Parameter(-(((positions - 0.5) / _PRIOR_WIDTH) ** 2) / 2)

    def forward(self, outputs: Outputs, memory: Tensor, finest: Tensor, grid: Grid) -> Outputs:
        """The last layer of `outputs`, with better boxes and scores."""
        features, boxes = self.features(memory, finest, grid), outputs.boxes[-1]
        for _ in range(self.rounds):
            boxes, edges = self._search(features, boxes, grid)
        logits = self._doubted(outputs.logits[-1:], edges) if self.doubt else outputs.logits[-1:]
        return Outputs(logits, boxes[None], content=outputs.content)

    def _doubted(self, logits: Tensor, edges: EdgeDistributions) -> Tensor:
        """A box whose edges are sharp is likely to be tight (GFLv2, arXiv 2011.12885), and should rank higher."""
        means = (edges.probabilities * edges.bins).sum(-1, keepdim=True)
        variances = (edges.probabilities * (edges.bins - means) ** 2).sum(-1)
        spread = variances.sqrt().mean(-1, keepdim=True)  # (1, B, Q, 1), as a share of a side
        # The logit of score · exp(-doubt). Through a sigmoid, a runtime's rounding would reorder the lowest scores.
        doubt = self.doubt * spread
        return _USUAL_DOUBT * self.doubt - (doubt.exp() - 1 + (doubt - logits.clamp(-40, 40)).exp()).log()

    def _search(self, features: Tensor, boxes: Tensor, grid: Grid) -> tuple[Tensor, EdgeDistributions]:
        """Better boxes (B, N, 4) for `boxes`, both as cx, cy, w, h; and the distributions whose means they are."""
        centres, sides = boxes[..., :2], torch.maximum(boxes[..., 2:], grid.least_sides())
        places = centres[:, :, None] + self.offsets * sides[:, :, None]
        samples = self.sample(features, places, grid).reshape(-1, 2, _POSITIONS, _LINES, _CHANNELS)

        # The middle of the box tells its object from a neighbour of the same class.
        middle = samples[:, :, _POSITIONS // 2 - 3 : _POSITIONS // 2 + 3, 1:-1].mean((2, 3))
        samples = (samples + self.identity(middle)[:, :, None, None]).relu_()
        # (B·N, axes, ·, positions)
        profiles = torch.cat([samples.amax(3), samples.mean(3)], -1).transpose(2, 3)
        x, y = (head(profiles[:, axis]).float() for axis, head in enumerate(self.axes))
        # As distances from the centre outward, so the left and the top edge read their profile backward.
        logits = torch.stack([x[:, 0].flip(-1), y[:, 0].flip(-1), x[:, 1], y[:, 1]], 1) + self.prior
        edges = EdgeDistributions(
            logits=logits.unflatten(0, boxes.shape[:2])[None],
            bins=self.positions,
            origins=centres,
            units=sides,
        )
        return to_centres(edges.corners()[0]), edges

    def denoise(self, targets: Sequence[Targets], memory: Tensor, finest: Tensor, grid: Grid) -> Outputs:
        """What it learns from: true boxes with noise on their edges. On the training images, the proposals soon
        become too good to teach it anything."""
        counts = torch.tensor([len(own) for own in targets])[:, None]
        first_rows = counts.cumsum(0) - counts
        drawn = first_rows + torch.randint(2**31, [len(targets), _NOISY_BOXES]) % counts.clamp(min=1)
        images, queries = (counts > 0).expand_as(drawn).nonzero(as_tuple=True)
        images, queries, rows = send(torch.stack([images, queries, drawn[images, queries]]), memory.device)
        # An image without boxes keeps these, which are never matched.
        true = torch.full((*drawn.shape, 4), 0.5, device=memory.device)
        true[images, queries] = torch.cat([own.boxes for own in targets])[rows]
        strength = 2 * _NOISE * torch.rand_like(true[..., :1])
        noise = (strength * torch.randn_like(true)).clamp(-_MOST_NOISE, _MOST_NOISE) * true[..., [2, 3, 2, 3]]
        boxes, edges = self._search(
            self.features(memory, finest, grid), to_centres(to_corners(true) + noise), grid
        )

        coverage = len(rows) / max(1, int(counts.sum()))
        matching = DenoisingMatching(
            groups=1, images=images, queries=queries, targets=rows, coverage=coverage
        )
        return Outputs(boxes[None, ..., :0], boxes[None], matching, edges, weight=_LOSS_WEIGHT)


def _profile_to_logits() -> nn.Module:
    """From the features along one axis to the logits of its two edges."""
    return nn.Sequential(
        nn.Conv1d(2 * _CHANNELS, _CHANNELS, 3, padding=1),
        nn.ReLU(),
        nn.Conv1d(_CHANNELS, _CHANNELS, 3, padding=2, dilation=2),
        nn.ReLU(),
        nn.Conv1d(_CHANNELS, 2, 3, padding=1),
    )
