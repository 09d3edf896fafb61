"""Cameras and network streams, which are read as a `Video` is."""

import re
import time
from collections.abc import Iterator
from fractions import Fraction
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from detr.errors import InputError
from detr.media.video import USUAL_RATE, Video

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
_PROTOCOLS = "http,https,tcp,tls,udp,rtp,rtsp,rtmp,rtmps,crypto"  # a playlist may name no local file
_TIMEOUT = 15  # seconds


def is_url(name: str) -> bool:
    return bool(re.match(r"[A-Za-z]{2,}://", name))


def public_name(url: str) -> str:
    """Without the password, the token or the key that any other part may hold."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{re.split('[/?#]', rest.rpartition('@')[2])[0]}"


class Stream(Video):
    def _open(self) -> Any:
        import av

        url, self._path = str(self._path), public_name(str(self._path))
        try:
            if urlsplit(url).scheme not in _SCHEMES:
                raise ValueError(f"it should begin with one of {', '.join(_SCHEMES)}")
            options = {"protocol_whitelist": _PROTOCOLS, "rtsp_transport": "tcp"}  # UDP drops parts of frames
            return av.open(url, "r", container_options=options, timeout=_TIMEOUT, metadata_errors="ignore")
        except (av.FFmpegError, OSError, ValueError) as error:
            raise InputError(
                f"Cannot open the stream at {self._path} ({getattr(error, 'strerror', None) or error}). "
                "Check its address and password, and that it is running."
            ) from None


class Camera:
    """Through OpenCV, which knows a camera by its number on every system."""

    length, pixel_shape = None, Fraction(1)

    def __init__(self, number: int) -> None:
        import cv2

        self._capture = cv2.VideoCapture(number)
        if not self._capture.isOpened():
            raise InputError(
                f"Cannot open camera {number}. The first is 0. Close other programs that use it, and allow "
                "this terminal to use it."
            )
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < 1000 else USUAL_RATE

    def __iter__(self) -> Iterator[tuple[int, float, Image.Image]]:
        started = time.monotonic()
        for number in count():
            is_read, pixels = self._capture.read()
            if not is_read:
                return
            yield number, round(time.monotonic() - started, 3), Image.fromarray(pixels[:, :, ::-1])

    def close(self) -> None:
        self._capture.release()
