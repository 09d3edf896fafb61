"""What every detector declares about itself. Code outside `models/` asks here, and does not know the family."""

from typing import Self

import torch
from torch import Tensor, nn

from detr.config import ModelConfig
from detr.models.backbones import Backbone
from detr.ops.boxes import to_corners
from detr.ops.layers import TransformerLayer, take
from detr.structures.detections import Decoded
from detr.structures.predictions import Predictions
from detr.structures.roles import Role, is_inside, paths_with
from detr.tasks import tasks_of


class Detector(nn.Module):
    """Maps a `Batch` to `Predictions`. In training mode the batch's targets may add denoising queries."""

    pad_multiple: int  # of the input's sides
    has_no_object_row = False  # whether the class heads have one more row, the last
    keeps_statistics = False  # whether batch norms use their running statistics in training too
    recomputes = False  # whether backward repeats parts of the forward pass

    def __init__(self, config: ModelConfig, classes: int, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.detections, self.tasks = config.detections, tasks_of(config, classes)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.keeps_statistics:
            for norm in self.modules():
                if isinstance(norm, nn.BatchNorm2d):
                    norm.eval()
        return self

    def decode(self, predictions: Predictions, at_least: int = 0) -> Decoded[Tensor]:
        """The last layer's best detections: `model.detections` of them, or `at_least`. No NMS, and no clipping."""
        logits, boxes = predictions.decoder.logits[-1], predictions.decoder.boxes[-1]
        scores, labels, queries = self._best(logits, max(at_least, self.detections))
        corners, heads = to_corners(take(boxes, queries[..., None])), predictions.decoder.by_task.values()
        return Decoded(
            scores,
            labels,
            corners,
            {name: x for head in heads for name, x in head.decoded(queries, labels).items()},
        )

    def _best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """From logits (B, Q, rows), the scores, labels and queries (B, count) of the best detections, best first.

        Under a sigmoid, every pair of a query and a class is a detection.
        """
        classes, flat = logits.shape[-1], logits.flatten(1)
        best, pairs = flat.topk(torch.sym_min(count, flat.shape[1]))
        scores, queries = best.sigmoid(), torch.div(pairs, classes, rounding_mode="trunc")
        return scores, pairs - queries * classes, queries

    def tensors_with(self, role: Role) -> set[str]:
        """The names, as in the state dict, of the tensors that have this role."""
        paths = list(paths_with(role, self))
        return {name for name in self.state_dict() if any(is_inside(name, path) for path in paths)}

    @property
    def float_only_modules(self) -> tuple[str, ...]:
        present = dict(self.named_modules())
        return tuple(path for path in paths_with(Role.FLOAT_ONLY, self) if path in present)

    @property
    def may_have_unused_parameters(self) -> bool:
        """Whether a step may leave a parameter without a gradient. DDP must then search for those."""
        return self.backbone.may_have_unused_parameters

    def compile_layers(self) -> None:
        # Not the `forward` that all layers share: torch allows each function only eight variants.
        for layer in self._transformer_layers():
            layer.compute = torch.compile(layer.compute, dynamic=True)

    def recompute_activations(self) -> None:
        """Keep only each layer's inputs for backward."""
        self.recomputes = True
        self.backbone.recompute_activations()
        for layer in self._transformer_layers():
            layer.recompute = True

    def _transformer_layers(self) -> list[TransformerLayer]:
        return [module for module in self.modules() if isinstance(module, TransformerLayer)]
