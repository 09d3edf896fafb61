"""The small typed values that pass between layers. Only `batch` and `predictions` import torch."""
