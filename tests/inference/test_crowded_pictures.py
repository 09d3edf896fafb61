"""NMS and the joining of tiles, on more boxes than are compared at once."""

import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from detr.inference.selection import suppress
from detr.inference.tiling import merge
from detr.structures.classes import Classes
from detr.structures.detections import Detections
from detr.structures.tiling import Tiling

CLASSES = Classes(("a", "b"), (1, 2))


@pytest.mark.parametrize(("room", "iou"), [(900, 0.5), (900, 0), (30, 0.7), (300, 1)])
def test_nms_equals_torchvisions(room, iou):
    random = np.random.default_rng(room)
    corners = random.uniform(0, room, (5000, 2))
    boxes = np.hstack([corners, corners + random.uniform(0, 40, (5000, 2))]).round().astype(np.float32)
    scores, labels = np.linspace(1, 0, 5000), random.integers(2, size=5000)
    kept = batched_nms(torch.tensor(boxes).double(), torch.tensor(scores), torch.tensor(labels), iou)
    assert suppress(Detections(boxes, scores, labels, CLASSES), iou).scores.tolist() == scores[kept].tolist()


def test_each_of_many_objects_is_kept_once():
    corners = 14.0 * np.indices((70, 70)).reshape(2, -1).T
    boxes, windows, parts = np.hstack([corners, corners + 10]), Tiling(320).windows(980, 980), []
    for window in windows:
        seen = boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2)) - np.tile(window[:2], 2)
        seen = seen[(seen[:, 2:] > seen[:, :2]).all(1)].astype(np.float32)
        parts.append(Detections(seen, np.full(len(seen), 0.9), np.zeros(len(seen), int), CLASSES))
    assert sorted(merge(windows, parts).boxes.tolist()) == sorted(boxes.tolist())
