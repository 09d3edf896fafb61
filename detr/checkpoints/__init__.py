"""Trained models on disk: our weights file, the importers, and the one function that resolves a MODEL."""

from detr.checkpoints.sources import load_model, locate
from detr.checkpoints.trained import TrainedModel
from detr.checkpoints.weights import save_weights

__all__ = ["TrainedModel", "load_model", "locate", "save_weights"]
