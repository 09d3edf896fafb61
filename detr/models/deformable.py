"""The one deformable detector. A family is a choice of its parts: backbone, encoder, queries and decoder."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.errors import InputError
from detr.models.backbones import Backbone
from detr.models.decoders import build_decoder
from detr.models.denoising import Denoising, denoising_attn_mask
from detr.models.dense_queries import DenseQueries
from detr.models.detector import Detector
from detr.models.edge_search import EdgeSearch
from detr.models.encoders import ENCODERS
from detr.models.grid import Grid
from detr.models.group_queries import GroupQueries
from detr.models.neck import NECKS
from detr.models.queries import AnchorQueries, BoxQueries, ProposedQueries, Queries
from detr.models.scoring import SigmoidScoring
from detr.structures.batch import Batch, Targets
from detr.structures.predictions import HungarianMatching, Outputs, Predictions

QUERY_SOURCES: dict[str, Callable[[ModelConfig, int], nn.Module]] = {
    "mixed": ProposedQueries,
    "tokens": ProposedQueries,
    "anchors": AnchorQueries,
    "boxes": BoxQueries,
    "dense": DenseQueries,
    "groups": GroupQueries,
}


class DeformableDetector(Detector):
    pad_multiple = 32
    scoring = SigmoidScoring()

    def __init__(self, config: ModelConfig, classes: int, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        if config.levels < len(backbone.channels):
            raise InputError(f"The backbone gives {len(backbone.channels)} maps. Raise model.levels to that.")
        further = range(1, 1 + config.levels - len(backbone.strides))
        self.strides = [*backbone.strides, *(backbone.strides[-1] * 2**level for level in further)]
        self._dense = config.query_source == "dense"  # then tokens must lie exactly
        self.pad_multiple = backbone.pad_multiple or self.pad_multiple
        if self._dense:
            self.pad_multiple = max(self.pad_multiple, self.strides[-1])
        self.neck = NECKS[config.neck](config, backbone.channels)
        self.encoder = ENCODERS[config.encoder](config)
        self.queries = QUERY_SOURCES[config.query_source](config, classes)
        self.decoder = build_decoder(config, classes)
        denoise = config.denoising.kind != "none"
        self.denoising = (
            Denoising(config.denoising, config.width, classes, self.decoder.blank_box) if denoise else None
        )
        self.edge_search = EdgeSearch(config.width, config.edge_search) if config.edge_search else None
        self._one_to_many = HungarianMatching(repeats=config.hybrid_repeats)

    def forward(self, batch: Batch) -> Predictions:
        levels = self.neck(self.backbone.maps_of(batch))
        grid = Grid.of(batch, levels, exact=self._dense)
        memory = self.encoder(levels, grid)
        queries, *hybrid = self.queries(memory, grid)
        values = self.decoder.values(memory, grid)

        auxiliary = {"proposals": queries.proposals}
        if self.training and self.denoising and batch.targets:
            outputs, auxiliary["denoising"] = self._decode_with_denoising(
                queries, values, grid, batch.targets
            )
        else:
            outputs = self.decoder(queries, values, grid)
        for extra in hybrid:
            decoded = self.decoder(extra, values, grid, relate=False)
            auxiliary["hybrid"] = replace(decoded, matching=self._one_to_many)
            auxiliary["hybrid_proposals"] = replace(extra.proposals, matching=self._one_to_many)
        if self.edge_search and not self.training:
            outputs = self.edge_search(outputs, memory, grid)
        elif self.edge_search and batch.targets:
            auxiliary["edges"] = self.edge_search.denoise(batch.targets, memory, grid)
        return Predictions(outputs, {name: each for name, each in auxiliary.items() if each is not None})

    def _decode_with_denoising(
        self, queries: Queries, values: list[Tensor], grid: Grid, targets: list[Targets]
    ) -> tuple[Outputs, Outputs]:
        """The outputs of `queries`, and those of the noisy boxes that are decoded beside them."""
        assert self.denoising is not None
        noisy, matching = self.denoising(targets)
        count = noisy.content.shape[1]
        joined = Queries(
            content=torch.cat([noisy.content, queries.content], 1),
            references=torch.cat([noisy.references, queries.references], 1),
        )
        attn_mask = denoising_attn_mask(count, matching.groups, queries.content.shape[1], grid.padding.device)
        outputs = self.decoder(joined, values, grid, attn_mask)
        return outputs.queries(slice(count, None)), replace(outputs.queries(slice(count)), matching=matching)
