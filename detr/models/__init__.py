"""The detectors. A model takes a `Batch` and returns `Predictions`; loss and decoding stand outside it."""

from detr.config import ModelConfig
from detr.models.backbones import build_backbone
from detr.models.deformable import DeformableDetector
from detr.models.dense import DenseDetector
from detr.models.detector import Detector

__all__ = ["Detector", "build_model"]


def build_model(config: ModelConfig, classes: int, *, pretrained: bool = False) -> Detector:
    """A new detector. Only `pretrained`, which loads the backbone's published weights, may download."""
    backbone = build_backbone(config.backbone, pretrained)
    kind = DenseDetector if config.architecture == "dense" else DeformableDetector
    return kind(config, classes, backbone)
