"""Which images calibrate a model, which guide the search, and on which the result is reported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from detr.config import DataConfig
from detr.data.datasets import Dataset, chosen_classes, open_dataset
from detr.data.formats.detect import has_labels
from detr.data.splitting.copies import originals
from detr.data.splitting.identifying import identified
from detr.errors import InputError
from detr.io.events import log
from detr.media.images import UnreadableImage, read_image
from detr.media.sources import find_sources
from detr.structures.classes import Classes
from detr.structures.identity import Lineage
from detr.structures.split import Annotations, Split
from detr.tasks import ShapeTask

_REPORTED_PHOTOS = 200


def shuffled(count: int) -> np.ndarray:
    """Neighbouring files are often alike. The order is the same every time."""
    return np.random.default_rng(0).permutation(count)


@dataclass(frozen=True)
class QuantizationImages:
    spare: Split  # never reported on; in a random order
    reported: Split


def any_images(config: DataConfig, most: int) -> Split:
    """Up to `most` photos of a bare folder, or images of a dataset that an evaluation will not see."""
    if photos := _bare_photos(config.roots):
        return _unlabelled(photos, most)
    spare, reported = _spare_and_reported(config, "val", Lineage())
    if spare is None:
        log.info(
            "%s has one split. Images of it that calibrate a model should not also score it.",
            config.root_name,
        )
        spare = reported.select(shuffled(len(reported)))
    return _readable(spare, most)


def scored_images(config: DataConfig, most: int) -> Split:
    """Up to `most` photos of a bare folder, or validation images of a dataset."""
    if photos := _bare_photos(config.roots):
        return _unlabelled(photos, most)
    reported = _opened(config, "val", Lineage())[1]
    return _readable(reported.select(shuffled(len(reported))), most)


def divide_images(
    config: DataConfig, split: str, most_spare: int, lineage: Lineage | None, tasks: Sequence[ShapeTask] = ()
) -> QuantizationImages:
    if photos := _bare_photos(config.roots):
        whole = _unlabelled(photos, most_spare + _REPORTED_PHOTOS)
    else:
        spare, whole = _spare_and_reported(config, split, lineage, tasks)
        whole = _readable(whole, len(whole))
        if spare is not None:
            return QuantizationImages(_readable(spare, most_spare), whole)
    if len(whole) < 2:
        raise InputError(
            f"{config.root_name} has one image, which cannot both calibrate and be reported on. Add more."
        )
    order, count = shuffled(len(whole)), min(most_spare, len(whole) // 2)
    log.info("There is no other split, so %d of the %d images are set aside to calibrate.", count, len(whole))
    spare, rest = whole.select(order[:count]), whole.select(np.sort(order[count:]))
    return QuantizationImages(spare, _apart(rest, spare) or rest)


def first(split: Split, most: int) -> Split:
    return split.select(np.arange(min(most, len(split))))


def _readable(split: Split, most: int) -> Split:
    return split.select(list(_first_sizes(split.picture, len(split), most)))


def _first_sizes(read: Callable[[int], Image.Image], count: int, most: int) -> dict[int, tuple[int, int]]:
    """The height and width of the first images that can be decoded. Two models compare as well without the rest."""
    sizes, errors = {}, []
    for image in range(count):
        try:
            sizes[image] = read(image).size[::-1]
        except UnreadableImage as error:
            errors.append(error)
        if len(sizes) == most:
            break
    if not sizes:
        raise errors[0]
    if errors:
        log.warning(
            "Unreadable images left out: %d, first %s (%s).", len(errors), errors[0].path, errors[0].reason
        )
    return sizes


def _opened(
    config: DataConfig, name: str, lineage: Lineage | None, tasks: Sequence[ShapeTask] = ()
) -> tuple[Dataset, Split]:
    """The dataset, and the split that is reported on, with the chosen classes."""
    # Set only now: while the dataset is opened, that key would have every one of its images decoded.
    dataset = replace(open_dataset(config, tasks=tasks), config=replace(config, skip_unreadable=True))
    reported = dataset.split(name, lineage)
    return dataset, reported.with_classes(chosen_classes(dataset.classes, config.classes or None))


def _spare_and_reported(
    config: DataConfig, name: str, lineage: Lineage | None, tasks: Sequence[ShapeTask] = ()
) -> tuple[Split | None, Split]:
    dataset, reported = _opened(config, name, lineage, tasks)
    reported = identified(reported)
    for split in dataset.splits.values():  # the training split comes first, and may hold the reported images
        if len(free := _apart(split.select(shuffled(len(split))), reported)):
            return free.with_classes(reported.classes), reported
    return None, reported


def _apart(split: Split, others: Split) -> Split:
    """Without its copies of `others`."""
    split = identified(split)
    return split.select(np.flatnonzero(originals(split, others) < 0))


def _bare_photos(paths: Sequence[str]) -> list[Path]:
    """The photos, shuffled, if `paths` are folders with no labels."""
    folders = [Path(path).expanduser() for path in paths]
    if not all(folder.is_dir() and not has_labels(folder) for folder in folders):
        return []
    photos = [source.path for source in find_sources(paths) if not source.is_video]
    if not photos:
        raise InputError(
            f"{folders[0]} holds only videos. Save some of their frames as images, and name those."
        )
    return [photos[place] for place in shuffled(len(photos))]


def _unlabelled(photos: Sequence[Path], most: int) -> Split:
    sizes = _first_sizes(lambda image: read_image(photos[image]), len(photos), most)
    return Split.of_images(
        "photos",
        Classes((), ()),
        files=[str(photos[image].absolute()) for image in sizes],
        sizes=list(sizes.values()),
        objects=[Annotations.of_boxes(np.zeros((0, 4)), np.zeros(0, np.int64))] * len(sizes),
    )
