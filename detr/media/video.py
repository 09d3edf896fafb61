"""Reading and writing video a frame at a time, with the FFmpeg inside OpenCV."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detr.errors import InputError, RunError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".mts", ".3gp"}
)
_USUAL_RATE = 25.0


class Video:
    """An open video file. Its frames come upright, in RGB."""

    def __init__(self, path: Path) -> None:
        self._cv2 = cv2 = _opencv()
        self._capture = cv2.VideoCapture(_name(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate, count = self._capture.get(cv2.CAP_PROP_FPS), self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.rate = rate if 0 < rate < 1000 else _USUAL_RATE
        self.length = int(count) if count > 0 else None  # what the file declares, which may be an estimate
        if not self._capture.grab():
            self.close()
            raise InputError(
                f"Cannot read the video {path}: it is empty, damaged or in an unknown format. "
                "Convert it to H.264 MP4 or leave it out."
            )

    def __iter__(self) -> Iterator[Image.Image]:
        good, frame = self._capture.retrieve()
        while good:
            yield Image.fromarray(self._cv2.cvtColor(frame, self._cv2.COLOR_BGR2RGB))
            good, frame = self._capture.read()

    def close(self) -> None:
        self._capture.release()


@contextmanager
def writing_video(path: Path, rate: float) -> Iterator[Callable[[Image.Image], None]]:
    """Yield a function that adds a frame to an MP4 file."""
    cv2 = _opencv()
    writer = cv2.VideoWriter()

    def add(frame: Image.Image) -> None:
        # MPEG-4 part 2, since OpenCV's wheels have no H.264 encoder.
        settings = cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), round(rate, 2), frame.size
        if not writer.isOpened() and not writer.open(_name(path), *settings):
            raise RunError(f"Cannot write video of {frame.width}x{frame.height} pixels in {path.parent}.")
        writer.write(cv2.cvtColor(np.asarray(frame), cv2.COLOR_RGB2BGR))

    try:
        yield add
    finally:
        writer.release()
    try:  # OpenCV says nothing of a failed write, but it leaves an MP4 without its index
        Video(path).close()
    except InputError:
        raise RunError(f"Could not finish a video in {path.parent}. Is the disk full?") from None


def _name(path: Path) -> str:
    name = str(path.absolute())  # FFmpeg could take a relative one for a protocol
    if any("\ud800" <= letter <= "\udfff" for letter in name):
        raise InputError(f"OpenCV cannot open {path}, whose name is not valid Unicode. Rename it.")
    return name


def _opencv() -> Any:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # we name a damaged file ourselves
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
    import cv2

    return cv2
