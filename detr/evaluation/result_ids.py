"""Which image and which class of a split each row of a results file means."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from detr.errors import InputError, some_of
from detr.evaluation.result_fit import covered_boxes, fits_its_images
from detr.io.events import log
from detr.structures.classes import Classes
from detr.structures.detections import DetectionTable
from detr.structures.split import Split


def images_of(path: Path, split: Split, ids: list[Any] | None, files: list[Any] | None) -> np.ndarray:
    """(D,) by file name wherever the rows carry names, since two tools seldom number images alike."""
    if files and (places := _by_file(list(map(str, files)), split)):
        return _each(map(str, files), places)
    stems = {_portable(file).stem for file in split.files} if files else set()
    strangers = [name for name in dict.fromkeys(map(str, files or ())) if _portable(name).stem not in stems]
    keys = list(map(key_of, ids or files or ()))
    known = _index(key_of(split.image_id(image)) for image in range(len(split)))
    if not split.numeric_ids.any():  # Ultralytics writes the stem 000007 as the number 7
        known = _index(own.lstrip("0") or "0" if own.isdecimal() else own for own in split.ids) | known
    unknown = [key for key in dict.fromkeys(keys) if known.get(key) is None]
    if not unknown:
        return _each(keys, known)
    # A number is never taken for a stem where the images have numbers: 12 could be another split's image.
    if ids and all(isinstance(value, str) for value in ids) and (places := _by_file(keys, split)):
        return _each(keys, places)
    unknown = strangers or unknown
    raise InputError(
        f"{path} names {len(unknown)} of its {len(set(keys))} images by {'names' if strangers else 'ids'} that "
        f'{split.name} does not have, such as "{unknown[0][:80]}". Check --split and --data.'
    )


def check_file_names(path: Path, split: Split, files: list[Any], table: DetectionTable) -> None:
    """Where rows were joined by id in spite of their names, the images were renamed, or are others."""
    pairs = set(zip(map(str, files), table.images.tolist(), strict=True))
    strangers = sorted(
        name
        for name, image in pairs
        if _portable(split.files[image]).stem not in (_portable(name).name, _portable(name).stem)
    )
    if not strangers:
        return
    facts = (
        f"{path} names {len(strangers):,} of its images otherwise than {split.name}, such as {strangers[0]}"
    )
    if 2 * len(strangers) >= len(pairs) and not fits_its_images(split, table):
        raise InputError(
            f"{facts}, and its boxes do not fit the images with the same ids either. Check --split and --data; "
            "or, if the ids are right, take the file names out."
        )
    log.info("%s, so it is joined by image_id.", facts)


def labels_by_name(path: Path, names: list[str], classes: Classes) -> np.ndarray:
    """(D,) with -1 for a class that the dataset lacks."""
    tidied = {name: name if name in classes.names else " ".join(name.split()) for name in set(names)}
    names = [tidied[name] for name in names]
    distinct = tuple(dict.fromkeys(names))
    labels = Classes(distinct, (0,) * len(distinct)).labels_in(classes)
    return _known_labels(path, names, dict(zip(distinct, labels, strict=True)), classes)


def labels_by_id(path: Path, values: list[Any], split: Split, table: DetectionTable) -> np.ndarray:
    """Tools count classes from 0 or from 1. The labelled boxes under the detections of `table` tell which."""
    keys, classes = list(map(key_of, values)), split.classes
    distinct = set(keys)
    numberings = {shift: {str(own + shift): n for n, own in enumerate(classes.ids)} for shift in (0, 1, -1)}
    fitting = [shift for shift, numbering in numberings.items() if distinct <= numbering.keys()]
    if set(fitting) - {0}:
        rows, boxes = covered_boxes(split, table)
        pairs = [(keys[row], label) for row, label in zip(rows, split.labels[boxes], strict=True)]
        votes = {
            shift: sum(numberings[shift].get(key) == label for key, label in pairs) for shift in {0, *fitting}
        }
        shift = max(votes, key=votes.__getitem__)
        if 0 not in fitting and votes[shift] > 2 * votes[0]:
            side = "higher" if shift > 0 else "lower"
            log.warning(
                "%s seems to number each class 1 %s than the dataset does, and is read so.", path, side
            )
            return _each(keys, numberings[shift])
    if distinct.isdisjoint(numberings[0]):
        return labels_by_name(path, keys, classes)
    return _known_labels(
        path, keys, {key: numberings[0].get(key, -1) for key in dict.fromkeys(keys)}, classes
    )


def key_of(value: Any) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _known_labels(path: Path, keys: list[str], label_of: dict[str, int], classes: Classes) -> np.ndarray:
    labels = _each(keys, label_of)
    if unknown := [key for key, label in label_of.items() if label < 0]:
        known = [f"{number} {name}" for number, name in zip(classes.ids, classes.names, strict=True)]
        facts = f"classes that the dataset lacks ({some_of(unknown)}). The dataset has {some_of(known)}"
        if len(unknown) == len(label_of):
            raise InputError(f"{path} has only {facts}. Use those ids.")
        log.warning("%s: left out %d detections of %s.", path, (labels < 0).sum(), facts)
    return labels


def _by_file(names: Sequence[str], split: Split) -> dict[str, int | None] | None:
    """By the file's path, name or stem, as tools write them. One way must fit all."""
    distinct = list(dict.fromkeys(names))
    files, given = list(map(_portable, split.files)), list(map(_portable, distinct))
    stems = [file.stem for file in files]
    ways = [
        *(
            tuple(["/".join(file.parts[-depth:]) for file in some] for some in (files, given))
            for depth in (1, 2, 3)
        ),
        (stems, [file.name for file in given]),
        (stems, [file.stem for file in given]),
    ]
    for known, wanted in ways:
        places = list(map(_index(known).get, wanted))
        if None not in places and len(set(places)) == len(places):
            return dict(zip(distinct, places, strict=True))
    return None


def _each(keys: Iterable[str], places: dict[str, Any]) -> np.ndarray:
    return np.array([places[key] for key in keys], np.int64)


def _index(keys: Iterable[str]) -> dict[str, int | None]:
    """The place of each key; None for one that occurs twice."""
    places: dict[str, int | None] = {}
    for place, key in enumerate(keys):
        places[key] = None if key in places else place
    return places


def _portable(file: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", file).replace("\\", "/"))
