"""What the engine expects of every detector."""

from torch import nn

from detr.models.backbones import Backbone
from detr.models.layers import Layer


class Detector(nn.Module):
    """Maps a `Batch` to `Predictions`. In training mode the batch's targets may add denoising slots."""

    pad_multiple: int  # of the input's sides

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def transformer_layers(self) -> list[Layer]:
        return [module for module in self.modules() if isinstance(module, Layer)]

    def compile_layers(self) -> None:
        for layer in self.transformer_layers():
            layer.compile(dynamic=True)

    def recompute_activations(self) -> None:
        """Keep only each layer's inputs for backward."""
        self.backbone.recompute_activations()
        for layer in self.transformer_layers():
            layer.recompute = True
