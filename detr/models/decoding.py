"""From a model's last layer to detections. No NMS, and no clipping."""

import torch
from torch import Tensor

from detr.config import ModelConfig
from detr.ops.boxes import to_corners
from detr.structures.predictions import Predictions


def decode(
    predictions: Predictions, config: ModelConfig, limit: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores (B, K), labels (B, K) and corners (B, K, 4) as fractions of the unpadded image, best first."""
    logits, boxes = predictions.decoder.logits[-1], predictions.decoder.boxes[-1]
    limit = limit or config.detections
    if config.loss.classification == "softmax":  # one detection for each query
        scores, labels = logits.softmax(-1)[..., :-1].max(-1)
        scores, queries = scores.topk(torch.sym_min(limit, scores.shape[1]))
        labels = labels.gather(1, queries)
    else:  # one for each pair of query and class
        classes, flat = logits.shape[-1], logits.flatten(1)
        best, pairs = flat.topk(torch.sym_min(limit, flat.shape[1]))
        scores, queries = best.sigmoid(), torch.div(pairs, classes, rounding_mode="trunc")
        labels = pairs - queries * classes
    return scores, labels, to_corners(boxes.gather(1, queries[..., None].expand(-1, -1, 4)))
