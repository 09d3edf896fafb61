"""The values of `model.encoder`.

An encoder is built from the `ModelConfig`. It maps the levels (B, C, h, w) and their `Grid` to the memory
(B, S, C), whose tokens are in the grid's order.
"""

from collections.abc import Callable

from torch import nn

from detr.config import ModelConfig
from detr.models.encoders.convolutional import ConvolutionalEncoder
from detr.models.encoders.deformable import DeformableEncoder
from detr.models.encoders.hybrid import HybridEncoder
from detr.models.encoders.none import NoEncoder

ENCODERS: dict[str, Callable[[ModelConfig], nn.Module]] = {
    "deformable": DeformableEncoder,
    "convolutional": ConvolutionalEncoder,
    "hybrid": HybridEncoder,
    "none": NoEncoder,
}
