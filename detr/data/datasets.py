"""Opening a dataset in any format, and choosing what to train and validate on."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from detr.config import DataConfig
from detr.console import log, silenced
from detr.data.formats.class_lists import offered_classes
from detr.data.formats.detect import home_of, read_drafts
from detr.data.formats.draft import Draft
from detr.data.formats.layout import REVIEW_FILE, stem_of, usual_name
from detr.data.joining import join_datasets
from detr.data.problems import BLOCKING, Problem, remedy, summarise, warn_of
from detr.data.repair import build_split
from detr.errors import InputError, did_you_mean, some_of
from detr.structures.classes import Classes
from detr.structures.split import Split

_ORDER = {"train": 0, "trainval": 1, "val": 2, "test": 3}


@dataclass(frozen=True)
class Dataset:
    config: DataConfig
    classes: Classes
    splits: dict[str, Split]  # the usable images of each
    problems: list[Problem]
    lone_file: bool

    def split(self, name: str) -> Split:
        """The split to evaluate or look at. Where `val` is lacking, it is what training holds out."""
        if name == "val" and usual_name(self.config.val_split) == usual_name(self.config.train_split):
            return self.split_of_a_run(name)
        name = self.config.val_split if name == "val" else name
        name = name if name in self.splits else usual_name(name)
        if name in self.splits:
            return self.whole(name)
        if len(self.splits) == 1 and name in _ORDER:
            (only,) = self.splits
            if self.lone_file or (name == "val" and only == "test"):
                return self.whole(only)
        if name == "val" and (source := usual_name(self.config.train_split)) in self.splits:
            return hold_out(self.whole(source), self.config.hold_out)[1]
        return self.whole(name)

    def training_names(self) -> tuple[str, str | None]:
        """The split that a run trains on, and the one it validates on; None if it holds out a part of the first."""
        source, checked = (
            name if name in self.splits else usual_name(name)
            for name in (self.config.train_split, self.config.val_split)
        )
        if self.lone_file:
            (source,) = self.splits
        if source not in self.splits:
            raise InputError(
                f"{self.config.root_name} has no split {source}. Set data.train_split to: {', '.join(self.splits)}."
            )
        holds_out = checked == source or (checked == "val" and checked not in self.splits)
        return source, None if holds_out else checked

    def split_of_a_run(self, name: str) -> Split:
        """`train` and `val` are what a run with this config trains and validates on."""
        if usual_name(name) not in ("train", "val"):
            return self.whole(name if name in self.splits else usual_name(name))
        (source, checked), is_val = self.training_names(), usual_name(name) == "val"
        if checked is None:
            return hold_out(self.whole(source), self.config.hold_out)[is_val]
        return self.whole(checked if is_val else source)

    def whole(self, name: str) -> Split:
        """A split that the files hold, unless images of it are unusable and may not be skipped."""
        if name not in self.splits:
            raise InputError(
                f"{self.config.root_name} has no split {name}. It has: {', '.join(self.splits)}."
            )
        blocking = [
            problem for problem in self.problems if problem.split == name and problem.kind in BLOCKING
        ]
        if blocking and not self.config.skip_unreadable:
            listed = summarise(blocking, 5)
            raise InputError(
                f"The {name} split has images that cannot be used.\n{listed}\n{remedy(blocking)}"
            )
        if not len(self.splits[name]):
            raise InputError(
                f"The {name} split of {self.config.root_name} has no usable image. Run `detr data check`."
            )
        if blocking:
            log.warning("Unusable images left out of the %s split: %d.", name, len(blocking))
        return self.splits[name]


def open_dataset(
    config: DataConfig, *, need_images: bool = True, given: Sequence[Draft] = (), outlines: bool = False
) -> Dataset:
    """Read every split. With `need_images=False`, an image is only opened if the labels lack its size.

    `given` are splits from Python, which take the place of the root's. Outlines are only read if asked for.
    """
    if len(config.roots) > 1:
        if given:
            raise InputError(
                "A dataset from Python cannot be joined to a list in data.root. Use torch's ConcatDataset."
            )
        return _open_joined(config, need_images, outlines)
    return dataset_of(*read_drafts(config, given, outlines), config, need_images, outlines)


def dataset_of(
    drafts: list[Draft], lone_file: bool, config: DataConfig, need_images: bool, outlines: bool = False
) -> Dataset:
    drafts.sort(key=lambda draft: _ORDER.get(draft.name, len(_ORDER)))
    if "trainval" not in (config.train_split, config.val_split):
        drafts = _without_trainval(drafts)
    for draft in drafts:
        if not draft.ids or (not draft.boxes and draft.name == "val"):
            draft.note(
                "empty_split", config.root_name, f"{draft.name} has no {'boxes' if draft.ids else 'images'}"
            )
    classes = _join_classes(drafts, config.root_name)
    splits = {draft.name: build_split(draft, classes, config, need_images, outlines) for draft in drafts}
    return Dataset(
        config, classes, splits, [problem for draft in drafts for problem in draft.problems], lone_file
    )


def _open_joined(config: DataConfig, need_images: bool, outlines: bool = False) -> Dataset:
    """Each dataset is split as it would be alone, so that no image changes sides when another is added."""
    first, *others = config.roots
    unset: dict[str, Any] = dict.fromkeys(
        ("train_annotations", "train_images", "val_annotations", "val_images")
    )
    configs = [replace(config, root=first), *(replace(config, root=root, **unset) for root in others)]
    datasets = [open_dataset(each, need_images=need_images, outlines=outlines) for each in configs]
    for wanted in {usual_name(config.train_split), usual_name(config.val_split)} - {"train", "val"}:
        if not any(wanted in map(usual_name, dataset.splits) for dataset in datasets):
            raise InputError(f"None of {config.root_name} has a split {wanted}. Correct its name.")
    roles = list(map(_roles, datasets))
    has_one_to_validate_on = any("val" in own and "train" not in own for own in roles)

    parts, problems = [], []
    for dataset, own in zip(datasets, roles, strict=True):
        splits = {role: dataset.splits[name] for role, name in own.items()}
        held_out = (
            {}
            if "val" in splits or has_one_to_validate_on
            else _held_out_of(splits.get("train"), dataset.config)
        )
        splits |= held_out
        counts = ", ".join(f"{len(split):,} {role}" for role, split in splits.items())
        log.info("Images of %s: %s%s.", dataset.config.root_name, counts, " (held out)" * bool(held_out))
        parts.append(splits)
        problems += [
            replace(each, split=role) for role in own for each in dataset.problems if each.split == own[role]
        ]
    classes, splits, withheld = join_datasets(parts, [offered_classes(_folder_of(each)) for each in configs])
    config = replace(config, train_split="train", val_split="val")
    return Dataset(config, classes, splits, problems + withheld, lone_file=False)


def _folder_of(config: DataConfig) -> Path:
    root = Path(config.roots[0]).expanduser()
    return home_of(root) if root.is_file() else root


def _roles(dataset: Dataset) -> dict[str, str]:
    """Which of its splits serves as train, as val and as test."""
    config, roles = dataset.config, {}
    for role, wanted in (("train", config.train_split), ("val", config.val_split), ("test", "test")):
        if name := next(
            (name for name in (wanted, usual_name(wanted), role) if name in dataset.splits), None
        ):
            roles[role] = name
    if roles.get("val") == roles.get("train"):
        roles.pop("val", None)
    if not roles:
        raise InputError(
            f"{config.root_name} has no split train. Set data.train_split to: {', '.join(dataset.splits)}."
        )
    return roles


def _held_out_of(train: Split | None, config: DataConfig) -> dict[str, Split]:
    """A model's own labels would flatter it, so a dataset that `detr label` wrote only trains."""
    if train is None or not config.hold_out or (_folder_of(config) / REVIEW_FILE).is_file():
        return {}
    try:
        with silenced():
            train, val = hold_out(train, config.hold_out)
    except InputError:  # it has one picture
        return {}
    return {"train": train, "val": val}


def training_splits(
    config: DataConfig, given: Sequence[Draft] = (), outlines: bool = False
) -> tuple[Split, Split]:
    """What to train and to validate on, with the same classes."""
    dataset = open_dataset(config, given=given, outlines=outlines)
    source, checked = dataset.training_names()
    train = dataset.whole(source)
    train, val = hold_out(train, config.hold_out) if checked is None else (train, dataset.whole(checked))
    if config.classes is not None:
        classes = chosen_classes(dataset.classes, config.classes)
        train, val = train.with_classes(classes), val.with_classes(classes)
    counts = train.box_counts()
    if not counts.any():
        raise InputError(
            f"The {source} split of {config.root_name} has no boxes to train on. Run `detr data check`."
        )
    if not config.keep_empty:
        train = train.select(np.flatnonzero(counts))

    kinds = "1 class" if len(train.classes) == 1 else f"{len(train.classes):,} classes"
    log.info(
        f"Data: {kinds}; {len(train):,} training images with {counts.sum():,} boxes; "
        f"{len(val):,} validation images with {val.box_counts().sum():,} boxes."
    )
    if outlines:
        count_outlines(train, val, config)
    warn_of([problem for problem in dataset.problems if problem.split in (source, checked)])
    return train, val


def count_outlines(train: Split, val: Split, config: DataConfig) -> None:
    outlined, objects = train.outlined().sum(), train.box_counts().sum()
    if not outlined:
        raise InputError(
            f"No training object of {config.root_name} has an outline, so masks cannot be learned. Export polygons "
            "or masks as COCO, YOLO, labelme, CVAT or Label Studio; or set model.masks=false."
        )
    if outlined < objects:
        log.warning(
            f"{objects - outlined:,} of {objects:,} training objects have no outline, and only train their boxes."
        )
    if not val.outlined().any():
        log.warning("No validation object has an outline, so only the boxes are scored.")


def hold_out(split: Split, share: float) -> tuple[Split, Split]:
    """Divide a split by a hash of its file names, so that neither their order nor a seed matters."""
    if share == 0:
        log.warning("data.hold_out is 0, so validation uses the training images.")
        return split, replace(split, name="val")
    # Roboflow's augmented copies of a picture share the name before ".rf.", and stay on one side.
    names = (stem_of(split.files[image]).partition(".rf.")[0] for image in range(len(split)))
    hashes = np.array([hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()[:8] for name in names])
    groups, group_of = np.unique(hashes, return_inverse=True)
    if len(groups) < 2:
        raise InputError("One picture cannot both train and validate. Add more, or set data.hold_out=0.")
    held = group_of < min(max(1, round(share * len(groups))), len(groups) - 1)
    log.info(
        "There is no validation split, so %d of %d images are held out, the same every time.",
        held.sum(),
        len(held),
    )
    return split.select(np.flatnonzero(~held)), replace(split.select(np.flatnonzero(held)), name="val")


def limited(split: Split, most: int | None) -> Split:
    return split if most is None or most >= len(split) else split.select(within_limit(split, most))


def within_limit(split: Split, most: int | None) -> np.ndarray:
    """At most so many of the images, chosen at random but the same every time. Those with boxes are never all lost."""
    order = np.random.default_rng(0).permutation(len(split))
    first_with_boxes = int(np.argmax(split.box_counts()[order] > 0))
    return np.sort(np.roll(order, -first_with_boxes)[:most])


def _without_trainval(drafts: list[Draft]) -> list[Draft]:
    """VOC's `trainval` repeats two other splits. Where both are lacking, it is the training split."""
    names = {draft.name for draft in drafts}
    if "train" in names:
        drafts = [draft for draft in drafts if draft.name != "trainval"]
        drafts[0].problems = [problem for problem in drafts[0].problems if problem.split != "trainval"]
    elif "trainval" in names and "val" not in names:
        drafts[0].name = "train"
        drafts[0].problems = [
            replace(p, split="train") if p.split == "trainval" else p for p in drafts[0].problems
        ]
    return drafts


def _join_classes(drafts: list[Draft], root: str) -> Classes:
    """All splits' classes, by name. The first split to list one numbers it."""
    ids: dict[str, int | None] = {}
    taken: set[int] = set()
    for draft in drafts:
        source = draft.sources[0] if draft.sources else root
        repeated = [name for name, times in Counter(name for name, _ in draft.classes).items() if times > 1]
        for name in repeated:
            draft.note("repeated_class", source, f"{name} has several ids")
        for name, own in draft.classes:
            if name not in ids:
                ids[name] = None if own in taken else own
                taken.add(-1 if own is None else own)
            if ids[name] != own and name not in repeated:
                draft.note("renumbered_class", source, f"{name} is {own} here, but not in an earlier split")
    free = count(max(taken | {0}) + 1)
    numbered = sorted((next(free) if own is None else own, name) for name, own in sorted(ids.items()))
    spellings: dict[str, str] = {}
    for _, name in numbered:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            drafts[0].note("similar_classes", root, f"{other} and {name} are kept as two classes")
    return Classes(tuple(name for _, name in numbered), tuple(own for own, _ in numbered))


def chosen_classes(known: Classes, names: list[str] | None) -> Classes:
    """Those that `data.classes` names."""
    for name in names or ():
        if name not in known.names:
            hint = did_you_mean(name, known.names) or f" It has {some_of(known.names, 30)}."
            raise InputError(f"data.classes names {name}, which the dataset lacks.{hint}")
    labels = [label for label, name in enumerate(known.names) if names is None or name in names]
    return Classes(tuple(known.names[label] for label in labels), tuple(known.ids[label] for label in labels))
