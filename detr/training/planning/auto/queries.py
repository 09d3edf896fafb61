"""`model.queries` and `model.detections`: a model finds no more objects in one pass than the lesser of the two."""

import math
from bisect import bisect_left

from detr.inference.splits import DETECTIONS_A_BOX, boxes_in_view, most_boxes_in_view
from detr.io.events import log
from detr.structures.split import Split
from detr.structures.tiling import Tiling
from detr.training.planning.auto.choices import Choices

_SPARE_QUERIES = 50
_MANY_QUERIES = 900  # beyond these, self-attention is too dear for more than a small margin
_USUAL_DETECTIONS = 300
_BOXES_WITH_ROOM, _FEW_SPARE_QUERIES = 0.98, 10  # under train.latency_ms


def choose_queries(choices: Choices, train: Split, val: Split, least: int = 0) -> Choices:
    """For `auto`, which also takes fewer than its config has."""
    if choices.config.train.latency_ms:
        return _choose_few_queries(choices, train, least)
    most, reason = _most_boxes(choices, train, val)
    queries = max(least, _room_for(most))
    return choices.choose(
        {"model.queries": queries, "model.detections": max(_USUAL_DETECTIONS, queries, _with_a_margin(most))},
        reason,
    )


def _choose_few_queries(choices: Choices, train: Split, least: int) -> Choices:
    """Queries cost as the square of their number, so one crowded image must not take the pixels of all others."""
    tile = choices.config.data.tile_side
    counts = boxes_in_view(train, Tiling(tile) if tile else None)
    room = bisect_left(
        range(counts.max()), _BOXES_WITH_ROOM * counts.sum(), key=lambda n: counts.clip(max=n).sum()
    )
    queries = max(least, 10 * math.ceil((1.1 * room + _FEW_SPARE_QUERIES) / 10))
    reason = f"{'A tile' if tile else 'An image'} has up to {counts.max():,} boxes."
    if crowded := int((counts > queries).sum()):
        reason += f" To save time, the model cannot find all on the {crowded} most crowded."
    detections = max(_USUAL_DETECTIONS, _with_a_margin(queries))
    return choices.choose({"model.queries": queries, "model.detections": detections}, reason)


def make_room_for_boxes(choices: Choices, train: Split, val: Split) -> Choices:
    """For any config: either key rises if an image has too many boxes for it."""
    (most, reason), model = _most_boxes(choices, train, val), choices.config.model
    limits = {"model.queries": model.queries, "model.detections": model.detections}
    for key, limit in limits.items():
        if limit < most and not choices.leaves_open(key):
            log.warning("%s With your %s=%d, the model cannot find them all.", reason, key, limit)
    raised = {"model.queries": _room_for(most)} if model.queries < most else {}
    if model.detections < _with_a_margin(most):
        raised["model.detections"] = _with_a_margin(most)
    return choices if choices.config.train.latency_ms else choices.choose(raised, reason)


def _with_a_margin(boxes: int) -> int:
    """As many detections as validation asks for, so that a prediction or an export gives what was scored."""
    return math.ceil(DETECTIONS_A_BOX * boxes)


def _room_for(boxes: int) -> int:
    return 10 * math.ceil(min(1.5 * boxes + _SPARE_QUERIES, max(_MANY_QUERIES, 1.1 * boxes)) / 10)


def _most_boxes(choices: Choices, *splits: Split) -> tuple[int, str]:
    """In one pass of the model; and that as a sentence."""
    tile = choices.config.data.tile_side
    most = max(most_boxes_in_view(split, Tiling(tile) if tile else None) for split in splits)
    return most, f"{'A tile' if tile else 'An image'} has up to {most:,} boxes."
