"""The one deformable detector. A family is a choice of its parts: backbone, encoder, queries and decoder."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
from detr.structures.batch import Batch
from detr.structures.predictions import DenoisingMatching, HungarianMatching, Outputs, Predictions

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

    def __init__(self, config: ModelConfig, classes: int, backbone: Backbone) -> None:
        super().__init__(config, classes, backbone)
        self._details = int(config.edge_detail)  # the maps before the first level
        channels, strides = backbone.channels[self._details :], backbone.strides[self._details :]
        if config.levels < len(channels):
            raise InputError(f"The backbone gives {len(channels)} maps. Raise model.levels to that.")
        further = range(1, 1 + config.levels - len(strides))
        self.strides = [*strides, *(strides[-1] * 2**level for level in further)]
        self._dense = config.query_source == "dense"  # then tokens must lie exactly
        self.pad_multiple = backbone.pad_multiple or self.pad_multiple
        if self._dense:
            self.pad_multiple = max(self.pad_multiple, self.strides[-1])
        self.neck = NECKS[config.neck](config, channels)
        self.encoder = ENCODERS[config.encoder](config)
        self.queries = QUERY_SOURCES[config.query_source](config, classes)
        self.decoder = build_decoder(config, classes)
        denoise = config.denoising.kind != "none"
        self.denoising = (
            Denoising(config.denoising, config.width, classes, self.decoder.blank_box) if denoise else None
        )
        self.edge_search = EdgeSearch(config, backbone.channels[0]) if config.edge_search else None
        for task in self.tasks:
            self.add_module(f"{task.singular}_head", task.head(config, backbone.channels[0]))
        self._one_to_many = HungarianMatching(repeats=config.hybrid_repeats)

    def forward(self, batch: Batch) -> Predictions:
        maps = self.backbone.maps_of(batch)
        levels = self.neck(maps[self._details :])
        grid = Grid.of(batch, levels, exact=self._dense)
        memory = self.encoder(levels, grid)
        queries, *hybrid = self.queries(memory, grid)
        values = self.decoder.values(memory, grid)

        noisy = self.denoising(batch.targets) if self.training and self.denoising and batch.targets else None
        auxiliary: dict[str, Outputs | None] = {"proposals": queries.proposals}
        if noisy or hybrid:
            outputs, further = self._decode_together(noisy, queries, hybrid, values, grid)
            auxiliary |= further
        else:
            outputs = self.decoder(queries, values, grid)
        if self.edge_search and not self.training:
            outputs = self.edge_search(outputs, memory, maps[0], grid)
        elif self.edge_search and batch.targets:
            auxiliary["edges"] = self.edge_search.denoise(batch.targets, memory, maps[0], grid)
        for task in self.tasks:
            shapes = self.get_submodule(f"{task.singular}_head")(outputs, memory, maps[0], grid, batch)
            outputs = replace(outputs, by_task=outputs.by_task | {task.name: shapes})
        return Predictions(outputs, {name: each for name, each in auxiliary.items() if each is not None})

    def _decode_together(
        self,
        noisy: tuple[Queries, DenoisingMatching] | None,
        queries: Queries,
        hybrid: list[Queries],
        values: list[Tensor],
        grid: Grid,
    ) -> tuple[Outputs, dict[str, Outputs]]:
        """The outputs of `queries`, and those of the sets that only training has.

        They stand in one row, in this order. A pass for each would launch twice as many operators.
        """
        sets = [noisy[0], queries, *hybrid] if noisy else [queries, *hybrid]
        joined = Queries(
            content=torch.cat([each.content for each in sets], 1),
            references=torch.cat([each.references for each in sets], 1),
        )
        first = noisy[0].content.shape[1] if noisy else 0
        end = first + queries.content.shape[1]
        options: dict[str, Any] = {"hybrid": joined.content.shape[1] - end} if hybrid else {}
        if noisy:
            options["attn_mask"] = denoising_attn_mask(
                first, noisy[1].groups, end - first, grid.padding.device
            )
        outputs = self.decoder(joined, values, grid, **options)

        further = {}
        if noisy:
            further["denoising"] = replace(outputs.queries(slice(first)), matching=noisy[1])
        for extra in hybrid:
            assert extra.proposals is not None
            further["hybrid"] = replace(outputs.queries(slice(end, None)), matching=self._one_to_many)
            further["hybrid_proposals"] = replace(extra.proposals, matching=self._one_to_many)
        return outputs.queries(slice(first, end)), further
