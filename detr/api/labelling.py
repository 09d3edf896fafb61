"""A model labels images and videos: a dataset, with the images that are most worth correcting first."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detr.api.inference import loaded
from detr.config import DataConfig
from detr.data.datasets import open_dataset, read_dataset
from detr.data.provenance import REVIEW_FILE, checksum
from detr.data.scored_split import DatasetPaths, data_config
from detr.data.splitting.identifying import identities_of
from detr.data.writing.folder import ImageFolder, new_dataset, refuse_occupied
from detr.data.writing.labels import writer_of
from detr.errors import InputError
from detr.inference.choosing import doubt, varied
from detr.inference.embeddings import Embedder
from detr.inference.predictor import Predictor
from detr.inference.selection import FAINTEST, least_scores, wanted
from detr.io.events import log, show_table, silenced, track
from detr.io.files import write_csv
from detr.media.frames import Frame, frames_in, spaced
from detr.media.images import opened
from detr.media.sources import Paths, Source, find_sources
from detr.runs.folder import RunFolder
from detr.structures.classes import Classes
from detr.structures.identity import digest_of
from detr.structures.settings import Threshold
from detr.structures.split import Annotations, Split

_SPLIT = "train"
_LISTED = 10
_SHOWN_BY_BROWSERS = ("JPEG", "MPO", "PNG", "BMP", "WEBP")
_PATCHES = 16  # along each side of an image, for the ViT

_Origin = tuple[Path | None, int | None]  # a file, and a frame of it


@dataclass(frozen=True, kw_only=True)
class _Labelled:
    size: tuple[int, int]  # height and width
    objects: Annotations
    doubt: float


def label(
    model: str | Path | Predictor | None,
    sources: Paths,
    output: str | Path,
    *,
    format: str = "coco",
    every: float = 1.0,
    top: int | None = None,
    data: DatasetPaths | None = None,
    threshold: Threshold = None,
    classes: Sequence[str] | None = None,
    nms: float | None = None,
    tile: int | None = None,
    batch_size: int | None = None,
    **loading: Any,
) -> Path:
    """Have `model` label images, videos, folders or patterns, as a new dataset in `output` to correct and train on.

    every: the seconds between the frames that are taken from a video; 0 takes all.
    top: write only so many, the most doubtful. `model` may then be None, for a varied first batch.
    data: with `top`, a dataset whose images are left out. By default the dataset of the model's run.
    The others are as for `Predictor.predict`, and `loading` as for `load`.
    """
    if not every >= 0:
        raise InputError(f"--every is {every:g}. Give 0 or more seconds.")
    if top is None and (model is None or data):
        raise InputError("Name a model and then the images; or give --top N, to have N of the images chosen.")
    if top is not None and top < 1:
        raise InputError(f"--top is {top}. Give 1 or more.")
    files, writer = find_sources(sources), writer_of(format)
    refuse_occupied(Path(output))
    predictor = None if model is None else loaded(model, **loading)
    labeller = _Labeller(
        predictor, every, threshold=threshold, classes=classes, nms=nms, tile=tile, batch_size=batch_size
    )

    with new_dataset(Path(output)) as root:
        folder = ImageFolder(root / writer.images.format(split=_SPLIT))
        if top:
            files = _without_copies(files, _splits_with_labels(data, predictor))
            labelled, order = labeller.chosen(
                files, top, None if predictor else Embedder(loading.get("device"))
            )
            best, paths = set(order), {path for path, _ in order}
            again = labeller.frames([file for file in files if file.path in paths], "Copying")
            kept = {_origin(frame): _keep_image(frame, folder) for frame in again if _origin(frame) in best}
        else:
            labelled, kept = {}, {}
            for frame, own in labeller.labelled(files):
                labelled[_origin(frame)], kept[_origin(frame)] = own, _keep_image(frame, folder)
            order = _by_doubt(labelled)
        split = Split.of_images(
            _SPLIT,
            labeller.classes,
            files=[str(kept[origin]) for origin in order],
            sizes=[labelled[origin].size for origin in order],
            objects=[labelled[origin].objects for origin in order],
        )
        writer.write([split], root)
        if predictor:
            _rank(split, order, [labelled[origin].doubt for origin in order], root, format)

    ranked = f" {REVIEW_FILE} ranks them all." if predictor else ""
    log.info(f"Wrote {len(split):,} images with {len(split.boxes):,} boxes to {output}.{ranked}")
    if unread := sorted({file.path for file in files} - {path for path, _ in labelled}):
        raise InputError(
            f"Could not read {len(unread):,} of {len(files):,} files, first {unread[0]}. The rest are labelled."
        )
    return Path(output)


class _Labeller:
    def __init__(
        self,
        predictor: Predictor | None,
        every: float,
        *,
        threshold: Any,
        classes: Sequence[str] | None,
        **options: Any,
    ) -> None:
        """The keywords are those of `Predictor.stream`. Without a model, `classes` are the new dataset's."""
        self._predictor, self._every = predictor, every
        if predictor is None:
            names = tuple(dict.fromkeys([classes] if isinstance(classes, str) else classes or ()))
            self.classes = Classes(names, tuple(range(1, len(names) + 1)))
            return
        own, self._least = predictor.classes, least_scores(predictor.settings, threshold, classes)
        faintest = wanted(own, FAINTEST * self._least)
        self._options = {"threshold": faintest, "classes": classes, **options}
        predictor.stream([], **self._options)  # checks the options before anything is written
        shift = max(0, 1 - min(own.ids))  # CVAT takes category 0 for no class
        self.classes = Classes(
            tuple(faintest), tuple(own.ids[own.names.index(name)] + shift for name in faintest)
        )

    def frames(self, sources: Sequence[Source], title: str) -> Iterator[Frame]:
        contrast = self._predictor.settings.preprocessing.contrast if self._predictor else "stretch"
        return spaced(frames_in(track(sources, title, len(sources)), contrast), self._every)

    def labelled(self, sources: Sequence[Source]) -> Iterator[tuple[Frame, _Labelled]]:
        frames = self.frames(sources, "Labelling")
        if self._predictor is None:
            nothing = Annotations.of_boxes(np.zeros((0, 4)), np.zeros(0, np.int64))
            nothing = replace(nothing, scores=np.zeros(0))
            for frame in frames:
                yield frame, _Labelled(size=frame.picture.size[::-1], objects=nothing, doubt=0)
            return
        labels = np.array(self._predictor.classes.labels_in(self.classes))
        for found in self._predictor.stream(frames, **self._options):
            least = self._least[found.labels]
            objects = Annotations.of_detections(found[found.scores >= least])
            own = _Labelled(
                size=found.size,
                objects=replace(objects, labels=labels[objects.labels]),
                doubt=doubt(found.scores, least),
            )
            yield Frame(found.image, found.file, found.frame, found.time), own

    def chosen(
        self, sources: Sequence[Source], top: int, embed: Embedder | None
    ) -> tuple[dict[_Origin, _Labelled], list[_Origin]]:
        """All images, and the best of them: by their looks if there is `embed`."""
        labelled, looks = {}, []
        for frame, own in self.labelled(sources):
            labelled[_origin(frame)] = own
            looks += [embed([frame.picture], _PATCHES)] if embed else []
        origins = _by_doubt(labelled)
        return labelled, [origins[n] for n in varied(top, np.concatenate(looks))] if embed else origins[:top]


def _by_doubt(labelled: dict[_Origin, _Labelled]) -> list[_Origin]:
    return sorted(labelled, key=lambda origin: -labelled[origin].doubt)


def _splits_with_labels(data: DatasetPaths | None, predictor: Predictor | None) -> list[Split]:
    run = RunFolder.of(predictor.file) if predictor else None
    if not (dataset := data or (run and run.read_config().data)):
        return []
    try:
        with silenced():
            return list(open_dataset(data_config(dataset, ["data.skip_unreadable=true"])).splits.values())
    except InputError as error:
        raise InputError(f"{error} --data names the dataset that is labelled already.") from error


def _without_copies(sources: Sequence[Source], splits: Sequence[Split]) -> list[Source]:
    """Of these splits' files."""
    known = {digest for split in splits for digest in identities_of(split).digests.tolist()}

    def is_new(source: Source) -> bool:
        with suppress(OSError), source.path.open("rb") as file:
            return source.is_video or digest_of(hashlib.file_digest(file, "sha256")) not in known
        return True  # it is reported when it is read

    new = list(filter(is_new, sources) if known else sources)
    if not new:
        raise InputError("All of these images are labelled already. Name others.")
    if len(new) < len(sources):
        log.info("Left out, since they are labelled already: %d images.", len(sources) - len(new))
    return new


def _origin(frame: Frame) -> _Origin:
    return frame.file, frame.number


def _rank(
    split: Split, origins: Sequence[_Origin], doubts: Sequence[float], root: Path, format_name: Any
) -> None:
    with silenced():  # as they are read back: some formats hold an outline in place of its box
        (written,) = read_dataset(
            DataConfig(root=str(root), format=format_name), labels_of=_SPLIT
        ).splits.values()
    rows, sums = [], {written.path(image).name: checksum(written, image) for image in range(len(written))}
    for image, ((file, frame), count) in enumerate(zip(origins, split.box_counts().tolist(), strict=True)):
        source = f"{file}" if frame is None else f"{file}, frame {frame}"
        rows.append(
            (
                split.path(image).name,
                round(doubts[image], 2),
                count,
                source,
                sums.get(split.path(image).name),
            )
        )
    write_csv(root / REVIEW_FILE, ("image", "doubt", "found", "source", "checksum"), rows)
    show_table(("image", "doubt", "found"), [row[:3] for row in rows[:_LISTED]], "Correct these first:")


def _keep_image(frame: Frame, images: ImageFolder) -> Path:
    """A copy of the file; or what the model saw, where a labelling tool could not show the file."""
    assert frame.file is not None
    if frame.number is not None:
        return images.save(
            frame.picture, f"{frame.file.stem}_{frame.number:06d}", lossless=frame.time is None
        )
    with opened(frame.file) as stored:
        kind, mode = (stored.image.format, stored.image.mode) if stored.image else (None, "")
    if kind in _SHOWN_BY_BROWSERS and not mode.startswith("I"):
        return images.copy(frame.file)
    return images.save(frame.picture, frame.file.stem, lossless=kind not in ("HEIF", "AVIF"))
