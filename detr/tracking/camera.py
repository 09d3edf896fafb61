"""How far the camera has moved, from the background's optical flow."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

_SIDE = 320  # of the small copy that is looked at
_CORNERS, _FEWEST_AGREEING = 120, 10
_AGREEMENT = 1.5  # pixels of that copy


class CameraMotion:
    """Only a shift. Turning and zooming are slow enough to pass for the objects' own motion."""

    def __init__(self) -> None:
        self.shift = np.zeros(2)  # of the scene in the picture, since the first frame
        self._before: tuple[np.ndarray, np.ndarray | None] | None = None  # the small copy, and its corners

    def update(self, picture: Image.Image, boxes: np.ndarray) -> None:
        """`boxes` may move by themselves, and are not looked at."""
        factor = max(1, round(max(picture.size) / _SIDE))
        grey = np.asarray(picture.reduce(factor).convert("L"))
        if self._before and self._before[0].shape == grey.shape:
            self.shift = self.shift + factor * _flow(*self._before, grey)
        background = np.full_like(grey, 255)
        for left, top, right, bottom in (boxes / factor + (-4, -4, 5, 5)).clip(0).astype(int).tolist():
            background[top:bottom, left:right] = 0
        self._before = grey, cv2.goodFeaturesToTrack(grey, _CORNERS, 0.01, 10, mask=background)


def _flow(before: np.ndarray, corners: np.ndarray | None, after: np.ndarray) -> np.ndarray:
    """Zero where the points disagree, as on water, or after a cut."""
    if corners is None or len(corners) < _FEWEST_AGREEING:
        return np.zeros(2)
    flow = _common_flow(before, after, corners, guess=(0, 0))
    if flow is None:  # a jerk is beyond the reach of optical flow
        flow = _common_flow(
            before, after, corners, cv2.phaseCorrelate(before.astype(float), after.astype(float))[0]
        )
    return np.zeros(2) if flow is None else flow


def _common_flow(
    before: np.ndarray, after: np.ndarray, corners: np.ndarray, guess: Sequence[float]
) -> np.ndarray | None:
    start = corners + np.array(guess, np.float32)
    moved, is_found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, corners, start, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    flows = (moved - corners)[is_found == 1]
    if len(flows) < _FEWEST_AGREEING:
        return None
    flow = np.median(flows, axis=0)
    agreeing = (np.linalg.norm(flows - flow, axis=1) < _AGREEMENT + 0.2 * np.linalg.norm(flow)).sum()
    return flow if agreeing >= max(_FEWEST_AGREEING, len(flows) / 2) else None
