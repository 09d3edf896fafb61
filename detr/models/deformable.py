"""The one deformable detector: Relation-DETR, and by config its four siblings."""

import torch
from torch import Tensor

from detr.config import ModelConfig
from detr.models.backbones import Backbone
from detr.models.decoder import Decoder
from detr.models.denoising import Denoising, hidden_pairs
from detr.models.detector import Detector
from detr.models.encoder import Encoder
from detr.models.grid import Grid
from detr.models.neck import Neck
from detr.models.queries import Queries, build_queries
from detr.structures.batch import Batch, Targets
from detr.structures.predictions import Predictions


class DeformableDetector(Detector):
    pad_multiple = 32

    def __init__(self, config: ModelConfig, classes: int, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.neck = Neck(backbone.channels, config.width, config.levels)
        self.encoder = Encoder(config)
        self.queries = build_queries(config, classes)
        self.decoder = Decoder(config, classes)
        denoise = config.denoising.kind != "none"
        self.denoising = Denoising(config.denoising, config.width, classes) if denoise else None

    def forward(self, batch: Batch) -> Predictions:
        levels = self.neck(self.backbone(batch.images))
        grid = Grid.of(batch, levels)
        memory = self.encoder(levels, grid)
        queries, *hybrid = self.queries(memory, grid)
        values = self.decoder.values(memory, grid)

        if self.training and self.denoising and batch.targets:
            predictions = self._decode_with_slots(queries, values, grid, batch.targets)
        else:
            predictions = Predictions(self.decoder(queries, values, grid))
        predictions.proposals = queries.proposals
        if hybrid:
            predictions.hybrid = self.decoder(hybrid[0], values, grid, relate=False)
            predictions.hybrid_proposals = hybrid[0].proposals
        return predictions

    def _decode_with_slots(
        self, queries: Queries, values: list[Tensor], grid: Grid, targets: list[Targets]
    ) -> Predictions:
        assert self.denoising is not None
        noisy, slots = self.denoising(targets)
        count = noisy.content.shape[1]
        joined = Queries(
            torch.cat([noisy.content, queries.content], 1),
            torch.cat([noisy.references, queries.references], 1),
        )
        hidden = hidden_pairs(count, slots.groups, queries.content.shape[1], grid.padding.device)
        guesses = self.decoder(joined, values, grid, hidden)
        return Predictions(
            guesses.queries(slice(count, None)), denoising=guesses.queries(slice(count)), slots=slots
        )
