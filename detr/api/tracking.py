"""`detr.track`."""

import importlib.util
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from detr.api.inference import loaded
from detr.api.prediction import checked_places
from detr.errors import InputError
from detr.inference.predictor import Predictor
from detr.inference.selection import FAINTEST, least_scores, wanted
from detr.io import events
from detr.io.events import log, show_table
from detr.media.drawn_files import Drawings
from detr.media.frames import Frame
from detr.media.levels import Contrast
from detr.media.live import Camera, Stream, is_url, public_name
from detr.media.sources import Source
from detr.media.styles import Style, check_style
from detr.media.video import Video, is_video
from detr.runtime.processes import handling_stop_signals
from detr.structures.detections import Detections
from detr.structures.settings import Threshold
from detr.structures.tables import writing_counts, writing_detections
from detr.tracking.counting import OBJECTS, Census
from detr.tracking.overlay import draw_frame
from detr.tracking.places import Points, check_inside, places_of


def track(
    model: str | Path | Predictor,
    video: str | Path | int,
    output: str | Path | None = None,
    *,
    lines: Sequence[Points] = (),
    zones: Sequence[Points] = (),
    json: str | Path | None = None,
    csv: str | Path | None = None,
    counts: str | Path | None = None,
    on_frame: Callable[[Detections], object] | None = None,
    captions: bool = True,
    legend: bool = True,
    style: Style = "boxes",
    threshold: Threshold = None,
    classes: Sequence[str] | None = None,
    nms: float | None = None,
    tile: int | None = None,
    batch_size: int | None = None,
    **loading: Any,
) -> dict[str, Counter[str]]:
    """Follow the objects of a video file, a camera by its number, or a stream's URL, and count them by class.

    The result has the keys `objects`, `line 1 leftward` and the like, and `zone 1` and the like.

    lines, zones: each is x1, y1, x2, y2 and so on, in the picture's pixels.
    on_frame: it is given each frame's `Detections`, whose `tracks` number the objects.
    The others are as for `predict`. Ctrl-C ends a camera or a stream, and keeps the results.
    """
    if not importlib.util.find_spec("norfair"):
        raise InputError('Tracking takes a further package: pip install "relation-detr[track]"')
    from detr.tracking.tracker import ObjectTracker

    check_style(style)
    places, (name, open_video) = places_of(lines, zones), _source(video)
    folder, tables = checked_places(output, json, csv, counts)
    predictor = loaded(model, **loading)
    least = least_scores(predictor.settings, threshold, classes)
    faintest = wanted(predictor.classes, FAINTEST * least)
    names = list(faintest)
    options: dict[str, Any] = {
        "threshold": faintest,
        "classes": classes,
        "nms": nms,
        "tile": tile,
        "batch_size": batch_size,
    }
    predictor.stream([], **options)  # checks them before anything is written

    with ExitStack() as stack:
        source = stack.enter_context(closing(open_video(predictor.settings.preprocessing.contrast)))
        stop = threading.Event()
        frames = (Frame(picture, None, number, time) for number, time, picture in source)
        if (first := next(frames, None)) is None:
            raise InputError(f"{name} gives no picture. Check that it is running.")
        check_inside(places, first.picture.size)
        is_live = type(source) is not Video
        if is_live:
            stack.enter_context(handling_stop_signals(lambda *_: stop.set()))
            log.info("Tracking on %s. Ctrl-C ends it.", name)
        film = None
        if folder:  # each recording of a live source is another, and replaces none
            path = Path(re.sub(r"\W+", "-", f"{name} {datetime.now():%Y-%m-%d %H%M%S}") if is_live else name)
            own = Source(path, path.parent)
            film = stack.enter_context(Drawings(folder, [own], tables).filming(own, source.rate))
        add = stack.enter_context(writing_detections(json, csv, ["track"], predictor.backend.tasks))

        tracker = ObjectTracker(least, source.rate)
        census = Census(places, tracker.patience)
        detected = predictor.stream(takewhile(lambda _: not stop.is_set(), chain([first], frames)), **options)
        for seen in events.track(tracker.follow(detected), Path(name).name, source.length):
            found = replace(seen[np.flatnonzero(np.asarray(seen.tracks))], file=name)  # type: ignore[arg-type]
            census.add(found)
            add(found)
            if film:
                # A face that is seen only once must be hidden too.
                marked = seen if style == "blur" else found
                picture = draw_frame(marked, census, captions=captions, legend=legend, style=style)
                film(picture, found.time, source.pixel_shape)
            if on_frame:
                on_frame(found)

    result = census.counts()
    with writing_counts(counts, names) as add_counts:
        for event, own_counts in result.items():
            add_counts(str(name) if event == OBJECTS else event, own_counts)
    present = [each for each in names if result[OBJECTS][each]]
    rows = [
        [event, *(f"{own[each]:,}" for each in present), f"{own.total():,}"] for event, own in result.items()
    ]
    show_table(["", *present, "total"], rows, f"In {census.frames:,} frames")
    log.info("Wrote %s.", " and ".join(str(path) for path in (folder, *tables) if path))
    return result


def _source(video: str | Path | int) -> tuple[str | Path, Callable[[Contrast], Video | Camera]]:
    """Its name in messages and tables, and what opens it."""
    text = str(video)
    if is_url(text):
        return public_name(text), lambda contrast: Stream(text, contrast)
    if text.isdecimal() and len(text) < 4 and not os.path.lexists(text):
        return f"camera {text}", lambda _: Camera(int(text))
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises on a name like ~a.mp4)
    if not path.is_file() or not is_video(path):
        raise InputError(
            f"{video} is no video. Name a video file, a camera's number such as 0, or a stream's URL."
        )
    return path, lambda contrast: Video(path, contrast)
