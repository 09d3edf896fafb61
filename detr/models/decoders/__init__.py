"""The values of `model.decoder`.

A decoder is built from the `ModelConfig` and the number of classes. Its `values` projects the memory for each layer,
and its `forward` maps `Queries` and those values to `Outputs`.
"""

from collections.abc import Callable
from typing import Any

from torch import nn

from detr.config import ModelConfig
from detr.models.decoders.deformable import Decoder, RealtimeDecoder
from detr.models.decoders.distribution import DistributionDecoder
from detr.models.decoders.fixed import FixedDecoder
from detr.models.decoders.residual import ResidualDecoder

_DECODERS: dict[str, Callable[[ModelConfig, int], nn.Module]] = {
    "deformable": Decoder,
    "realtime": RealtimeDecoder,
    "distribution": DistributionDecoder,
    "fixed": FixedDecoder,
}


def build_decoder(config: ModelConfig, classes: int) -> Any:
    kind = ResidualDecoder if config.query_source == "dense" else _DECODERS[config.decoder]
    return kind(config, classes)
