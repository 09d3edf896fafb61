"""From an upright box to a rotated one: a first guess, and then a search for each edge, with points that turn with it.

A `frame` (..., 3, 2) is a centre, and the vectors from there to the middles of two neighbouring edges, as fractions of
the image. It is a parallelogram, as a rectangle is on a stretched picture. No angle appears, and nothing that is learnt
depends on which edge is the first. So the losses are smooth where an angle would wrap, and for squares.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.ops.layers import take
from detr.structures.batch import Batch
from detr.structures.predictions import Outputs
from detr.tasks.regions import Examples, RegionReader, cell_centres

if TYPE_CHECKING:
    from detr.models.grid import Grid

_CHANNELS, _HIDDEN = 32, 128
_SIDE, _REACH = 10, 1.4  # the first guess reads so many cells, over so many times the upright box
_POSITIONS, _NEAREST, _FARTHEST = 14, 0.15, 1.85  # from the centre outward, where the edge is at 1
_LINES = 6  # along the edge. Each half of them finds it at one place, which also gives its tilt.
_PRIOR_WIDTH, _MOST_TILT = 0.25, 0.7
_ROUNDS = 2
_EXAMPLES, _NOISE, _MOST_NOISE = 8, 0.15, 0.45
_GUESS_WEIGHT = 1.0


@dataclass(frozen=True)
class Parallelograms:
    frames: Tensor  # (B, Q, 3, 2)

    def decoded(self, queries: Tensor, labels: Tensor) -> dict[str, Tensor]:
        centre, u, v = take(self.frames.flatten(2), queries[..., None]).chunk(3, -1)
        return {
            "parallelograms": torch.stack([centre - u - v, centre + u - v, centre + u + v, centre - u + v], 2)
        }


@dataclass(frozen=True)
class Attempts:
    """Of both stages on the `Examples`, and what they should have been."""

    codes: Tensor  # (B, N, 7)
    true_codes: Tensor
    logits: Tensor  # (B, N, 4 edges, 2 halves, positions)
    true_shares: Tensor
    weights: Tensor

    def losses(self) -> dict[str, Tensor]:
        guess = F.smooth_l1_loss(self.codes, self.true_codes, reduction="none", beta=0.1).sum(-1)
        edges = -(self.logits.log_softmax(-1) * self.true_shares).sum(-1).mean((2, 3))
        return {"rotated_guess": _GUESS_WEIGHT * guess, "rotated_edges": edges}


class RotatedHead(RegionReader):
    cells: Tensor
    positions: Tensor
    lines: Tensor

    def __init__(self, config: ModelConfig, finest_channels: int) -> None:
        super().__init__(config, _CHANNELS, finest_channels)
        self.region = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(_CHANNELS, 2 * _CHANNELS, 3, 2, 1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(2 * _CHANNELS * (_SIDE // 2) ** 2, _HIDDEN),
        )
        self.size, self.code = nn.Linear(2, _HIDDEN), nn.Linear(_HIDDEN, 7)
        self.identity, self.bearing = nn.Linear(_CHANNELS, _CHANNELS), nn.Linear(3, _CHANNELS)
        self.edge = nn.Sequential(
            nn.Conv1d(4 * _CHANNELS, _CHANNELS, 3, padding=1),
            nn.ReLU(),
            nn.Conv1d(_CHANNELS, _CHANNELS, 3, padding=2, dilation=2),
            nn.ReLU(),
            nn.Conv1d(_CHANNELS, 2, 3, padding=1),
        )
        positions = torch.linspace(_NEAREST, _FARTHEST, _POSITIONS)
        self.register_buffer("cells", cell_centres(_SIDE, _REACH), persistent=False)
        self.register_buffer("positions", positions, persistent=False)
        self.register_buffer("lines", (torch.arange(_LINES) + 0.5) / _LINES * 2 - 1, persistent=False)
        self.prior = nn.Parameter(-(((positions - 1) / _PRIOR_WIDTH) ** 2) / 2)
        with torch.no_grad():  # at first, the upright box
            self.code.weight.mul_(0.01)
            self.code.bias.copy_(torch.tensor([0, 0, 0, 0, 0, 1, 0]))

    def forward(
        self, outputs: Outputs, memory: Tensor, finest: Tensor, grid: "Grid", batch: Batch
    ) -> Parallelograms | Attempts:
        features = self.features(memory, finest, grid)
        if self.training and batch.targets:
            return self._attempts(features, Examples.of(batch, "rotated", _EXAMPLES), grid)
        centres, halves = _centres_and_halves(outputs.boxes[-1], grid)
        centre, u, v = decode(self._guess(features, centres, halves, grid))
        frames = torch.stack([centres + centre * halves, u * halves, v * halves], 2)
        for _ in range(_ROUNDS):
            distances = (self._search(features, frames, grid).softmax(-1) * self.positions).sum(-1)
            frames = _with_edges_at(distances, frames)
        return Parallelograms(frames)

    def _guess(self, features: Tensor, centres: Tensor, halves: Tensor, grid: "Grid") -> Tensor:
        """The codes (B, N, 7) of frames, in units of these upright boxes."""
        samples = self.sample(features, centres[:, :, None] + self.cells * halves[:, :, None], grid)
        hidden = self.region(samples.reshape(-1, _SIDE, _SIDE, _CHANNELS).permute(0, 3, 1, 2))
        hidden = hidden.unflatten(0, centres.shape[:2]) + self.size((halves / grid.finest_cell()).log())
        return self.code(hidden.relu()).float()

    def _search(self, features: Tensor, frames: Tensor, grid: "Grid") -> Tensor:
        """The logits (B, N, 4, 2, positions) of where each half of each edge lies. All edges share the weights."""
        outward, along = (each[:, :, :, None, None] for each in _edges(frames))
        offsets = self.positions[:, None, None] * outward + self.lines[:, None] * along
        samples = self.sample(features, frames[:, :, :1] + offsets.flatten(2, 4), grid)
        samples = samples.reshape(-1, 4, _POSITIONS, _LINES, _CHANNELS)

        # The middle tells the object from its neighbours. Features do not turn, so the edge's bearing is given too.
        cells = outward.flatten(2).unflatten(2, (4, 2)) / grid.finest_cell()[:, None]
        bearings = self.bearing(torch.cat([_unit(cells), _length(cells).log()], -1)).flatten(0, 1)
        context = self.identity(samples[:, :, :3, 1:-1].mean((1, 2, 3)))[:, None] + bearings
        halves = (samples + context[:, :, None, None]).relu_().flatten(0, 1).unflatten(2, (2, -1))
        profiles = torch.cat([halves.amax(3), halves.mean(3)], -1).flatten(2).transpose(1, 2)
        return (self.edge(profiles).float() + self.prior).unflatten(0, (*frames.shape[:2], 4))

    def _attempts(self, features: Tensor, examples: Examples, grid: "Grid") -> Attempts:
        centres, halves = _centres_and_halves(examples.boxes, grid)
        upright = torch.stack([centres, *torch.diag_embed(halves).unbind(2)], 2)
        true = torch.where(examples.weights[..., None, None] > 0, examples.shapes, upright)
        centre, u, v = true.unbind(2)
        codes = encode((centre - centres) / halves, u / halves, v / halves)

        strength = 2 * _NOISE * torch.rand_like(true[:, :, :1, :1])
        noise = (strength * torch.randn_like(true)).clamp(-_MOST_NOISE, _MOST_NOISE)
        frames = true + noise[..., :1] * u[:, :, None] + noise[..., 1:] * v[:, :, None]
        distances = _distances_to(true, frames).clamp(_NEAREST, _FARTHEST)[..., None]
        shares = (1 - (distances - self.positions).abs() / (self.positions[1] - self.positions[0])).relu()
        guesses, logits = self._guess(features, centres, halves, grid), self._search(features, frames, grid)
        return Attempts(guesses, codes, logits, shares, examples.weights)


def encode(centre: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """(..., 7): the centre, the logarithm of the size, the elongation, and the phase.

    As complex numbers u = α + β and v = i(α − β), where α turns a square and β stretches it. Beginning at the next
    edge turns α by a quarter and β back by one, so neither the phase α⁴ nor the elongation αβ changes.
    """
    alpha, beta = (u - _quarter_turned(v)) / 2, (u + _quarter_turned(v)) / 2
    size, turn = _cross(u, v).clamp(min=1e-6).sqrt()[..., None], _unit(alpha)
    double = _times(turn, turn)
    return torch.cat([centre, size.log(), _times(beta, turn) / size, _times(double, double)], -1)


def decode(codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    centre, size, elongation, phase = codes.split([2, 1, 2, 2], -1)
    size, turn = size.clamp(-5, 2).exp(), _half_turned(_half_turned(phase))
    alpha = size * (1 + (elongation * elongation).sum(-1, keepdim=True)).sqrt() * turn
    beta = size * _times(elongation, turn * turn.new_tensor([1, -1]))
    return centre, alpha + beta, _quarter_turned(alpha - beta)


def _centres_and_halves(boxes: Tensor, grid: "Grid") -> tuple[Tensor, Tensor]:
    return boxes[..., :2], torch.maximum(boxes[..., 2:], grid.least_sides()) / 2


def _edges(frames: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N, 4, 2) twice: from the centre to each edge's middle, and from there along the edge to its end."""
    u, v = frames[:, :, 1], frames[:, :, 2]
    return torch.stack([u, v, -u, -v], 2), torch.stack([v, -u, -v, u], 2)


def _distances_to(true: Tensor, frames: Tensor) -> Tensor:
    """(B, N, 4, 2): where the true edges lie, from the middle of each half of the frames' edges."""
    (outward, along), (true_outward, true_along) = _edges(frames), _edges(true)
    gaps = true[:, :, :1] + true_outward - frames[:, :, :1]
    crossings = torch.stack([_cross(gaps - half * along, true_along) for half in (-0.5, 0.5)], -1)
    return crossings / _cross(outward, true_along)[..., None].clamp(min=1e-12)


def _with_edges_at(distances: Tensor, frames: Tensor) -> Tensor:
    """The inverse of `_distances_to`. Opposite edges share their tilt."""
    middles, tilts = distances.mean(-1), distances[..., 1] - distances[..., 0]
    first, second = ((tilts[..., :2] + tilts[..., 2:]) / 2).clamp(-_MOST_TILT, _MOST_TILT).chunk(2, -1)
    centre, u, v = frames[:, :, 0], frames[:, :, 1], frames[:, :, 2]
    axes = torch.stack([u - second * v, v + first * u], 2) / (1 + first * second)[..., None]
    shifts, sizes = (middles[..., :2] - middles[..., 2:]) / 2, (middles[..., :2] + middles[..., 2:]) / 2
    return torch.cat([(centre + (shifts[..., None] * axes).sum(2))[:, :, None], sizes[..., None] * axes], 2)


# Complex arithmetic on the last axis, since neither ONNX nor every device has that type.
def _times(a: Tensor, b: Tensor) -> Tensor:
    return a[..., :1] * b + a[..., 1:] * _quarter_turned(b)


def _quarter_turned(z: Tensor) -> Tensor:
    return torch.cat([-z[..., 1:], z[..., :1]], -1)


def _half_turned(z: Tensor) -> Tensor:
    """The direction at half its angle."""
    z, one = _unit(z), z.new_tensor([1, 0])
    # Both are along it, and the first vanishes as z nears -1.
    return _unit(z + one + _quarter_turned(one - z) * torch.where(z[..., 1:] < 0, -1.0, 1.0))


def _length(z: Tensor) -> Tensor:
    return (z * z).sum(-1, keepdim=True).clamp(min=1e-7).sqrt()


def _unit(z: Tensor) -> Tensor:
    return z / _length(z)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
