"""A teacher that is about two points better than the model itself: it votes over several views of a picture."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps
from pycocotools.mask import iou as iou_of
from torch import Tensor

from detr.data.transforms.sample import MIRRORED_VIEW, WHOLE_VIEW
from detr.inference.predictor import Predictor
from detr.inference.torch_backend import TorchBackend
from detr.structures.detections import Detections, corners_to_xywh
from detr.weights.trained import TrainedModel

ContextOfView = Callable[[Sequence[float], Sequence[int], Sequence[int]], Tensor]
"""From `Sample.view`, a size and the padded size, to the picture's cached features there: (h, w, C)."""

_ZOOMS = (80, 125)  # percent, of the views after the plain one
_SAME_OBJECT = 0.6  # IoU
_FAINTEST = 0.04


class Voters:
    def __init__(self, model: TrainedModel, precision: str, may_mirror: bool) -> None:
        steps = model.preprocessing
        rules = [steps.resize] if steps.size else [steps.resize.scaled(zoom, 100) for zoom in _ZOOMS]
        self._views = [
            (
                TorchBackend(
                    model.with_settings(preprocessing=replace(steps, resize=rule)), precision=precision
                ),
                mirrors,
            )
            for rule, mirrors in ((steps.resize, False), *((rule, may_mirror) for rule in rules))
        ]

    def __call__(self, picture: Image.Image, context: ContextOfView | None) -> Detections:
        """The objects of the plain view, each with the mean of its scores and of its boxes in all views."""
        views = [self._seen(*view, picture, context) for view in self._views]
        found = views[0]
        scores, sums, weights = np.zeros(len(found)), np.zeros((len(found), 4)), np.zeros((len(found), 1))
        for view in filter(len, views) if len(found) else ():
            ious = iou_of(corners_to_xywh(found.boxes), corners_to_xywh(view.boxes), [0] * len(view))
            votes = ((ious > _SAME_OBJECT) & (found.labels[:, None] == view.labels)) * view.scores
            scores += votes.max(1) / len(views)
            sums, weights = sums + votes**2 @ view.boxes, weights + (votes**2).sum(1, keepdims=True)
        return replace(found, scores=scores, boxes=sums / weights.clip(1e-9))[scores > 0]

    def _seen(
        self, backend: TorchBackend, mirrors: bool, picture: Image.Image, context: ContextOfView | None
    ) -> Detections:
        if context:
            size = backend.settings.preprocessing.resized(picture.height, picture.width)
            view = MIRRORED_VIEW if mirrors else WHOLE_VIEW
            backend.context = context(view, size, backend.settings.preprocessing.padded(*size)).permute(
                2, 0, 1
            )[None]
        shown = ImageOps.mirror(picture) if mirrors else picture
        found = Predictor(backend).predict(shown, threshold=_FAINTEST, nms=_SAME_OBJECT)
        if mirrors:
            found.boxes[:, ::2] = picture.width - found.boxes[:, 2::-2]
        return found
