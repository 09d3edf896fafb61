"""The detectors. A model takes a `Batch` and returns `Predictions`; the loss stands outside it."""

from detr.config import ModelConfig
from detr.models.backbones import Backbone, build_backbone
from detr.models.deformable import DeformableDetector
from detr.models.dense import DenseDetector
from detr.models.detector import Detector
from detr.ops.products import use_fast_products
from detr.structures.roles import Role

__all__ = ["Backbone", "Detector", "Role", "build_backbone", "build_model"]

_ARCHITECTURES = {"deformable": DeformableDetector, "dense": DenseDetector}


def build_model(config: ModelConfig, classes: int, *, pretrained: bool = False) -> Detector:
    """A new detector. Only `pretrained`, which loads the backbone's published weights, may download."""
    backbone = build_backbone(config.backbone, pretrained)
    model = _ARCHITECTURES[config.architecture](config, classes, backbone)
    use_fast_products(model)
    return model
