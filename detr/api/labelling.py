"""A model labels images and videos: a dataset, with the images that it is least sure of first."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detr.api.inference import loaded
from detr.data.formats.layout import REVIEW_FILE
from detr.data.writing.folder import ImageFolder, new_dataset, refuse_occupied
from detr.data.writing.labels import WRITERS, writer_of
from detr.errors import InputError
from detr.inference.predictor import Predictor
from detr.inference.selection import FAINTEST, least_scores
from detr.io.events import log, show_table, track
from detr.io.files import write_csv
from detr.media.frames import Frame, frames_in
from detr.media.images import opened
from detr.media.sources import Paths, Source, find_sources
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import Detections
from detr.structures.settings import Threshold
from detr.structures.split import Annotations, Split

_SPLIT = "train"
_LISTED = 10
_SHOWN_BY_BROWSERS = ("JPEG", "MPO", "PNG", "BMP", "WEBP")


@dataclass(frozen=True, kw_only=True)
class _Labelled:
    file: Path  # in the new dataset
    origin: str
    size: tuple[int, int]  # height and width
    objects: Annotations
    doubt: float


def label(
    model: str | Path | Predictor,
    sources: Paths,
    output: str | Path,
    *,
    format: str = "coco",
    every: float = 1.0,
    threshold: Threshold = None,
    classes: Sequence[str] | None = None,
    nms: float | None = None,
    tile: int | None = None,
    batch_size: int | None = None,
    **loading: Any,
) -> Path:
    """Have `model` label images, videos, folders or patterns, as a new dataset in `output` to correct and train on.

    every: the seconds between the frames that are taken from a video; 0 takes all.
    The others are as for `Predictor.predict`, and `loading` as for `load`.
    """
    if not every >= 0:
        raise InputError(f"--every is {every:g}. Give 0 or more seconds.")
    files, _ = find_sources(sources), writer_of(format)
    refuse_occupied(Path(output))
    predictor = loaded(model, **loading)
    labeller = _Labeller(
        predictor, threshold=threshold, classes=classes, nms=nms, tile=tile, batch_size=batch_size
    )
    labeller.write(files, Path(output), format, every=every)
    return Path(output)


class _Labeller:
    def __init__(
        self, predictor: Predictor, *, threshold: Any, classes: Sequence[str] | None, **options: Any
    ) -> None:
        """The arguments are those of `Predictor.stream`."""
        self._predictor, self._least = predictor, least_scores(predictor.settings, threshold, classes)
        own = predictor.classes
        wanted = [label for label, name in enumerate(own.names) if name != UNUSED and self._least[label] <= 1]
        faintest = {own.names[label]: FAINTEST * self._least[label] for label in wanted}
        self._options = {"threshold": faintest, "classes": classes, **options}
        predictor.stream([], **self._options)  # checks the options before anything is written
        shift = max(0, 1 - min(own.ids))  # CVAT takes category 0 for no class
        self._classes = Classes(
            tuple(own.names[n] for n in wanted), tuple(own.ids[n] + shift for n in wanted)
        )

    def write(self, sources: Sequence[Source], folder: Path, format_name: str, *, every: float) -> None:
        writer, read = WRITERS[format_name], set[Path | None]()
        with new_dataset(folder) as root:
            images, labelled = ImageFolder(root / writer.images.format(split=_SPLIT)), []
            frames = frames_in(
                track(sources, "Labelling", len(sources)), self._predictor.settings.preprocessing.contrast
            )
            for found in self._predictor.stream(_spaced(frames, every), **self._options):
                labelled.append(self._labelled(found, images))
                read.add(found.file)
            labelled.sort(key=lambda each: -each.doubt)
            split = self._split(labelled)
            writer.write([split], root)
            rows = [
                (each.file.name, round(each.doubt, 2), len(each.objects), each.origin) for each in labelled
            ]
            write_csv(root / REVIEW_FILE, ("image", "doubt", "found", "source"), rows)

        show_table(("image", "doubt", "found"), [row[:3] for row in rows[:_LISTED]], "Correct these first:")
        log.info(
            f"Wrote {len(split):,} images with {len(split.boxes):,} boxes to {folder}. {REVIEW_FILE} ranks them all."
        )
        if unread := [source.path for source in sources if source.path not in read]:
            raise InputError(
                f"Could not read {len(unread):,} of {len(sources):,} files, first {unread[0]}. The rest are labelled."
            )

    def _labelled(self, found: Detections, images: ImageFolder) -> _Labelled:
        least = self._least[found.labels]
        picture, objects = found.image, Annotations.of_detections(found[found.scores >= least])
        objects = replace(objects, labels=np.array(found.classes.labels_in(self._classes))[objects.labels])
        return _Labelled(
            file=_keep_image(found, picture, images),
            origin=found.origin,
            size=(picture.height, picture.width),
            objects=objects,
            doubt=doubt(found.scores, least),
        )

    def _split(self, labelled: Sequence[_Labelled]) -> Split:
        return Split.of_images(
            _SPLIT,
            self._classes,
            files=[str(each.file) for each in labelled],
            sizes=[each.size for each in labelled],
            objects=[each.objects for each in labelled],
        )


def doubt(scores: np.ndarray, thresholds: np.ndarray) -> float:
    """A detection counts 1 at its threshold, and falls to 0 at half of that and at a score of 1."""
    reach = np.where(scores < thresholds, (1 - FAINTEST) * thresholds, 1 - thresholds)
    return float(((1 - np.abs(scores - thresholds) / reach.clip(1e-9)).clip(0) ** 2).sum())


def _spaced(frames: Iterable[Frame], seconds: float) -> Iterator[Frame]:
    """Every image, and of a video the first frame in each period."""
    last: tuple[Path | None, int] | None = None
    for frame in frames:
        if frame.time is None or not seconds:
            yield frame
        elif (period := (frame.file, math.floor(frame.time / seconds + 1e-6))) != last:
            last = period
            yield frame


def _keep_image(found: Detections, picture: Image.Image, images: ImageFolder) -> Path:
    """A copy of the file; or what the model saw, where a labelling tool could not show the file."""
    assert found.file is not None
    if found.frame is not None:
        return images.save(picture, f"{found.file.stem}_{found.frame:06d}", lossless=found.time is None)
    with opened(found.file) as stored:
        kind, mode = (stored.image.format, stored.image.mode) if stored.image else (None, "")
    if kind in _SHOWN_BY_BROWSERS and not mode.startswith("I"):
        return images.copy(found.file)
    return images.save(picture, found.file.stem, lossless=kind not in ("HEIF", "AVIF"))
