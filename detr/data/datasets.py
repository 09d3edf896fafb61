"""Opening a dataset in any format, and choosing what to train and validate on."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from detr.config import DataConfig
from detr.data.formats.class_lists import offered_classes
from detr.data.formats.detect import home_of, read_drafts
from detr.data.formats.draft import Draft
from detr.data.formats.layout import usual_name
from detr.data.joining import join_datasets
from detr.data.problems import BLOCKING, Problem, remedy, summarise, warn_of
from detr.data.provenance import OUTLINES_FILE, REVIEW_FILE
from detr.data.repair import build_split
from detr.data.scale import measured_scale
from detr.data.splitting.pool import NEVER, Pool, Sides
from detr.errors import InputError, did_you_mean, some_of
from detr.io.events import log
from detr.structures.classes import Classes
from detr.structures.identity import Lineage
from detr.structures.split import Split
from detr.tasks import SHAPE_TASKS, ShapeTask, tasks_named

_ORDER = {"train": 0, "trainval": 1, "val": 2, "test": 3}
_UNTRAINED = Lineage()


@dataclass(frozen=True)
class Dataset:
    config: DataConfig
    classes: Classes
    splits: dict[str, Split]  # the usable images of each
    problems: list[Problem]
    lone_file: bool = False
    own_ids: Mapping[str, Mapping[str, int | None]] = field(default_factory=dict)  # by split, then class
    homes: np.ndarray | None = None  # as in `Pool`, for joined datasets that are not `divided` yet
    stated: frozenset[str] = frozenset()  # the tasks whose shapes the files mean to have

    @property
    def folders(self) -> list[Path]:
        return list(map(_folder_of, self.config.roots))

    def split(self, name: str, model: Lineage | None = _UNTRAINED) -> Split:
        """The split to evaluate or look at. Where `val` is lacking, it is what the model's run holds out."""
        own = self.name_of(name)
        return self.pool().divide_as(model).val.with_classes(self.classes) if own is None else self.whole(own)

    def name_of(self, name: str) -> str | None:
        """The split of the files that `name` stands for; None for what training holds out."""
        return _name_among(self.splits, name, self.config, self.lone_file)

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

    def pool(self) -> Pool:
        """What a run with this config trains and validates on. This reads every image."""
        source, checked = self.training_names()
        holds_out = self.homes is not None and bool((self.homes != NEVER).any())
        pool = self._pool_of(
            self.whole(source),
            self.whole(checked, may_be_empty=holds_out) if checked else None,
            None if "test" in (source, checked) else self.splits.get("test"),
        )
        classes = chosen_classes(self.classes, self.config.classes)
        return pool if classes == self.classes else pool.with_each(lambda split: split.with_classes(classes))

    def divided(self) -> Self:
        """Joined datasets get the splits that a run from scratch has. Any other stays as it is."""
        if self.homes is None or ("val" not in self.splits and (self.homes == NEVER).all()):
            return self
        pool = self._pool_of(self.splits["train"], self.splits.get("val"), self.splits.get("test"))
        try:
            sides = pool.divide()
        except InputError:  # nothing can be held out, which only matters to a run
            return self
        for home, images in Counter(self.homes[sides.held & (self.homes != NEVER)].tolist()).items():
            log.info("%s images of %s are held out.", f"{images:,}", self.config.roots[home])
        test = {"test": self.splits["test"]} if "test" in self.splits else {}
        splits = {"train": sides.train, "val": sides.val, **test}
        return replace(self, splits=splits, problems=self.problems + sides.copies, homes=None)

    def _pool_of(self, train: Split, val: Split | None, test: Split | None) -> Pool:
        homes = np.full(len(train), NEVER) if self.homes is None else self.homes
        return Pool(
            train=train, val=val, test=test, homes=homes, share=self.config.hold_out, stated=self.stated
        )

    def whole(self, name: str, may_be_empty: bool = False) -> Split:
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
        if not len(self.splits[name]) and not may_be_empty:
            raise InputError(
                f"The {name} split of {self.config.root_name} has no usable image. Run `detr data check`."
            )
        if blocking:
            log.warning("Unusable images left out of the %s split: %d.", name, len(blocking))
        return self.splits[name]


def open_dataset(config: DataConfig, *, tasks: Sequence[ShapeTask] = ()) -> Dataset:
    """Every split, to look at or to write again. Objects get the shapes of `tasks`."""
    return read_dataset(config, tasks=tasks).divided()


def read_dataset(
    config: DataConfig,
    *,
    given: Sequence[Draft] = (),
    tasks: Sequence[ShapeTask] = (),
    labels_of: str | None = None,
) -> Dataset:
    """The splits as the files give them. `given` are splits from Python, which take the place of the root's.

    `labels_of` names a split of which only the labels are wanted. An image is then only opened if they lack its
    size, unless the images' content decides what is in that split.
    """
    for root in config.roots if tasks else ():
        if (_folder_of(root) / OUTLINES_FILE).is_file():
            log.info(
                "Outlines of %s are model-labelled, so mask AP only tells how well a model agrees with SAM.",
                root,
            )
    if len(config.roots) > 1:
        if given:
            raise InputError(
                "A dataset from Python cannot be joined to a list in data.root. Use torch's ConcatDataset."
            )
        return _read_joined(config, tasks, labels_of)
    drafts, lone_file = read_drafts(config, given, tasks)
    drafts = _in_order(drafts, config)
    names = {draft.name for draft in drafts}
    need_images = labels_of is None or _name_among(names, labels_of, config, lone_file) is None
    dataset = dataset_of(drafts, config, need_images, tasks)
    return replace(dataset, splits=_on_one_scale(dataset.splits, config, need_images), lone_file=lone_file)


def _name_among(splits: Collection[str], name: str, config: DataConfig, lone_file: bool) -> str | None:
    if name == "val" and usual_name(config.val_split) == usual_name(config.train_split):
        return None
    name = config.val_split if name == "val" else name
    name = name if name in splits else usual_name(name)
    if name in splits:
        return name
    if len(splits) == 1 and name in _ORDER:
        (only,) = splits
        if lone_file or (name == "val" and only == "test"):
            return only
    return None if name == "val" and usual_name(config.train_split) in splits else name


def _on_one_scale(splits: dict[str, Split], config: DataConfig, need_images: bool) -> dict[str, Split]:
    """It is measured on the first split, which is the training split wherever there is one."""
    measures = config.contrast == "auto" and need_images and splits
    contrast = measured_scale(next(iter(splits.values()))) if measures else config.contrast_rule
    return {name: replace(split, contrast=contrast) for name, split in splits.items()}


def dataset_of(
    drafts: list[Draft], config: DataConfig, need_images: bool = True, tasks: Sequence[ShapeTask] = ()
) -> Dataset:
    for draft in drafts:
        if not draft.ids or (not draft.boxes and draft.name == "val"):
            draft.note(
                "empty_split", config.root_name, f"{draft.name} has no {'boxes' if draft.ids else 'images'}"
            )
    classes = _join_classes(drafts, config.root_name)
    stated = frozenset(
        task.name for task in SHAPE_TASKS if any(task.is_stated(draft.by_task) for draft in drafts)
    )
    splits = {draft.name: build_split(draft, classes, config, need_images, tasks, stated) for draft in drafts}
    problems = [problem for draft in drafts for problem in draft.problems]
    own_ids = {draft.name: dict(draft.classes) for draft in drafts}
    return Dataset(config, classes, _unified(splits, tasks), problems, own_ids=own_ids, stated=stated)


def _unified(splits: dict[str, Split], tasks: Sequence[ShapeTask]) -> dict[str, Split]:
    for task in tasks if splits else ():
        splits = dict(zip(splits, task.unified(list(splits.values())), strict=True))
    return splits


def _read_joined(config: DataConfig, tasks: Sequence[ShapeTask], labels_of: str | None) -> Dataset:
    """Each dataset keeps its own splits. Those that have no validation split give their share to one hold-out."""
    first, *others = config.roots
    unset: dict[str, Any] = dict.fromkeys(
        ("train_annotations", "train_images", "val_annotations", "val_images")
    )
    configs = [replace(config, root=first), *(replace(config, root=root, **unset) for root in others)]
    drafts = [_in_order(read_drafts(each, (), tasks)[0], each) for each in configs]
    for wanted in {usual_name(config.train_split), usual_name(config.val_split)} - {"train", "val"}:
        if not any(usual_name(draft.name) == wanted for own in drafts for draft in own):
            raise InputError(f"None of {config.root_name} has a split {wanted}. Correct its name.")
    roles = list(map(_roles, drafts, configs))
    has_one_to_validate_on = any("val" in own and "train" not in own for own in roles)
    # A model's own labels would flatter it, so a dataset that `detr label` wrote only trains.
    holds_out = [
        bool(config.hold_out)
        and not has_one_to_validate_on
        and "train" in own
        and "val" not in own
        and not (_folder_of(each.roots[0]) / REVIEW_FILE).is_file()
        for each, own in zip(configs, roles, strict=True)
    ]
    config, names = replace(config, train_split="train", val_split="val"), set().union(*roles)
    need_images = labels_of is None or any(holds_out) or _name_among(names, labels_of, config, False) is None

    parts: list[dict[str, Split]] = []
    problems: list[Problem] = []
    stated: frozenset[str] = frozenset()
    for each, own_drafts, own in zip(configs, drafts, roles, strict=True):
        dataset = dataset_of(own_drafts, each, need_images, tasks)
        stated |= dataset.stated
        parts.append({role: dataset.splits[name] for role, name in own.items()})
        for role, name in own.items():
            problems += [
                replace(problem, split=role) for problem in dataset.problems if problem.split == name
            ]
        counts = ", ".join(f"{len(split):,} {role}" for role, split in parts[-1].items())
        log.info("Images of %s: %s.", each.root_name, counts)
    classes, splits = join_datasets(parts, [offered_classes(_folder_of(each.roots[0])) for each in configs])
    homes = np.where(holds_out, range(len(parts)), NEVER).repeat([len(own.get("train", ())) for own in parts])
    splits = _on_one_scale(_unified(splits, tasks), config, need_images)
    return Dataset(
        config, classes, splits, problems, homes=homes if need_images and len(homes) else None, stated=stated
    )


def _folder_of(name: str) -> Path:
    root = Path(name).expanduser()
    return home_of(root) if root.is_file() else root


def _roles(drafts: list[Draft], config: DataConfig) -> dict[str, str]:
    """Which of a dataset's splits serves as train, as val and as test."""
    names, roles = [draft.name for draft in drafts], {}
    for role, wanted in (("train", config.train_split), ("val", config.val_split), ("test", "test")):
        if name := next((name for name in (wanted, usual_name(wanted), role) if name in names), None):
            roles[role] = name
    if roles.get("val") == roles.get("train"):
        roles.pop("val", None)
    if not roles:
        raise InputError(
            f"{config.root_name} has no split train. Set data.train_split to: {', '.join(names)}."
        )
    return roles


def training_pool(config: DataConfig, given: Sequence[Draft] = (), tasks: Sequence[ShapeTask] = ()) -> Pool:
    dataset = read_dataset(config, given=given, tasks=tasks)
    names, pool = dataset.training_names(), dataset.pool()
    if not pool.train.box_counts().any():
        raise InputError(
            f"The {names[0]} split of {config.root_name} has no boxes to train on. Run `detr data check`."
        )
    warn_of([problem for problem in dataset.problems if problem.split in names])
    return pool


def to_train_on(sides: Sides, config: DataConfig) -> tuple[Split, Split]:
    """The two splits, as they are announced."""
    sides.report()
    train, val, counts = sides.train, sides.val, sides.train.box_counts()
    if not counts.any():
        raise InputError(
            f"Every training image of {config.root_name} that has boxes is a copy of a validation or test image. "
            "Add others, or remove those splits."
        )
    if not config.keep_empty:
        train = train.select(np.flatnonzero(counts))

    kinds = "1 class" if len(train.classes) == 1 else f"{len(train.classes):,} classes"
    log.info(
        f"Data: {kinds}; {len(train):,} training images with {counts.sum():,} boxes; "
        f"{len(val):,} validation images with {val.box_counts().sum():,} boxes."
    )
    for task in tasks_named(train.annotations.by_task):
        _count_shapes(task, train, val, config)
    return train, val


def _count_shapes(task: ShapeTask, train: Split, val: Split, config: DataConfig) -> None:
    labelled, objects = train.labelled(task.name).sum(), train.box_counts().sum()
    if not labelled:
        raise InputError(
            f"The training objects of {config.root_name} have no {task.label}s, which model.{task.name} needs. "
            f"{task.how_to_label}; or set model.{task.name}=false."
        )
    if labelled < objects:
        log.warning(
            f"{objects - labelled:,} of {objects:,} training objects have no {task.label}, and only train their boxes."
        )
    if not val.labelled(task.name).any():
        log.warning("The validation objects have no %ss, so only the boxes are scored.", task.label)


def limited(split: Split, most: int | None) -> Split:
    return split if most is None or most >= len(split) else split.select(within_limit(split, most))


def within_limit(split: Split, most: int | None) -> np.ndarray:
    """At most so many of the images, chosen at random but the same every time. Those with boxes are never all lost."""
    order = np.random.default_rng(0).permutation(len(split))
    first_with_boxes = int(np.argmax(split.box_counts()[order] > 0))
    return np.sort(np.roll(order, -first_with_boxes)[:most])


def _in_order(drafts: list[Draft], config: DataConfig) -> list[Draft]:
    """VOC's `trainval` repeats two other splits. Where both are lacking, it is the training split."""
    drafts = sorted(drafts, key=lambda draft: _ORDER.get(draft.name, len(_ORDER)))
    if "trainval" in (config.train_split, config.val_split):
        return drafts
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
