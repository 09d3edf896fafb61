"""Trained models on disk: our weights file, the importers, and the one function that resolves a MODEL."""

from detr.weights.file import save_weights
from detr.weights.sources import load_model, locate
from detr.weights.trained import TrainedModel

__all__ = ["TrainedModel", "load_model", "locate", "save_weights"]
