"""`data.unlabelled`: photos and frames of videos, as a split without objects."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock

from detr.data.headers import read_header
from detr.data.joining import concatenated
from detr.data.splitting.copies import originals
from detr.data.splitting.identifying import identified, identities_of
from detr.data.splitting.scenes import Scenes
from detr.errors import InputError
from detr.io.events import log, track
from detr.io.files import cache_folder, make_folder, write_picture
from detr.media.frames import spaced, video_frames
from detr.media.images import UnreadableImage
from detr.media.levels import Contrast
from detr.media.sources import find_sources
from detr.media.video import Video
from detr.structures.identity import hash_of
from detr.structures.split import Split

_MOST_FRAMES = 500  # of one video
_LONG_VIDEO = 10_000  # frames. Of a longer one only the key frames are decoded.


def unlabelled_files(paths: Sequence[str], contrast: Contrast) -> list[Path]:
    """In an order that is random, and the same every time."""
    try:
        files, sources = [], find_sources(paths)
    except InputError as error:
        raise InputError(f"data.unlabelled: {error}") from error
    for source in sources:
        try:
            files += _frames_of(source.path, contrast) if source.is_video else [source.path.absolute()]
        except InputError as error:
            log.warning("%s", error)
    return [files[place] for place in np.random.default_rng(0).permutation(len(files))]


def unlabelled_split(files: Sequence[Path], most: int | None, train: Split, unseen: Sequence[Split]) -> Split:
    """The first `most` that are no copies, and in no scene of `unseen`. It has `train`'s classes and tasks."""
    labelled = [identified(each.with_classes(train.classes)) for each in (train, *unseen) if files]
    sized, split, read = _with_sizes(files), identified(train.select([])), 0
    while chunk := list(islice(sized, None if most is None else most - len(split))):
        names, sizes = zip(*chunk, strict=True)
        objects = [train.annotations[:0]] * len(chunk)
        new = Split.of_images("unlabelled", train.classes, files=names, sizes=sizes, objects=objects)
        new, read = identified(replace(new, contrast=train.contrast)), read + len(chunk)
        for known in labelled:
            new = new.select(np.flatnonzero(originals(new, known, has_labels=False) < 0))
        split = concatenated("unlabelled", {0: split, 1: new})
        identities = identities_of(split)
        firsts = np.sort(np.unique(identities.digests, return_index=True)[1])
        is_sound = identities.thumbnails[firsts].any((1, 2, 3))  # neither damaged nor black
        split = split.select(firsts[is_sound])
        split = split.select(np.flatnonzero(~_beside_unseen(split, labelled)))
    if read > len(split):
        log.info(
            "Left out of data.unlabelled, as copies or as scenes of validation or test images: %d.",
            read - len(split),
        )
    return split


def _beside_unseen(split: Split, labelled: Sequence[Split]) -> np.ndarray:
    """(N,) bool: of the labelled images in its scene, the most alike is not in the first split, which trains."""
    everything = concatenated("all", dict(enumerate([*labelled, split])))
    patterns, first = identities_of(everything).patterns(), len(everything) - len(split)
    beside = np.zeros(len(split), bool)
    for scene in Scenes(everything).groups()[0]:
        known = scene[scene < first]
        if (is_unseen := known >= len(labelled[0])).any():
            theirs = patterns[known]
            for image in scene[scene >= first]:
                beside[image - first] = is_unseen[(theirs @ patterns[image]).argmax()]
    return beside


def _with_sizes(files: Sequence[Path]) -> Iterator[tuple[str, tuple[int, int]]]:
    for file in files:
        try:
            height, width, sideways, _ = read_header(str(file))
        except UnreadableImage as error:
            log.warning("%s", error)
        else:
            yield str(file), (width, height) if sideways else (height, width)


def _frames_of(path: Path, contrast: Contrast) -> list[Path]:
    """One a second, or fewer. They are kept as files, since training reads them in any order."""
    stamp = path.resolve(), path.stat().st_size, path.stat().st_mtime_ns, contrast
    folder = cache_folder() / "frames" / f"{hash_of(stamp):016x}"
    make_folder(folder.parent)
    with FileLock(f"{folder}.lock"):  # a run's processes all ask at once
        if not folder.is_dir():
            with suppress(FileNotFoundError):
                shutil.rmtree(partial := folder.with_suffix(".partial"))
            with closing(Video(path, contrast)) as video:
                if video.seconds * video.rate > _LONG_VIDEO:
                    video.keep_key_frames()
                frames = spaced(video_frames(video, path), max(1, video.seconds / _MOST_FRAMES))
                for frame in track(islice(frames, _MOST_FRAMES), f"Taking frames of {path.name}", None):
                    write_picture(partial / f"{frame.number:08d}.jpg", frame.picture, b"")
            partial.rename(folder)
    return sorted(folder.iterdir())
