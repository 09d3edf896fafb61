"""From a draft to a split: find each image, hold its declared size against it, and repair the boxes."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from detr.config import DataConfig
from detr.data.formats.draft import Draft
from detr.data.headers import read_header
from detr.io.events import track
from detr.media.images import UnreadableImage
from detr.structures.box_forms import refuse_other_forms, suspected_form
from detr.structures.classes import Classes
from detr.structures.split import Annotations, Split, Strings
from detr.tasks import ShapeTask

ROUNDING = 0.02  # pixels: a box that juts out by less was rounded, and is scored as it is written
_UNREMARKABLE = 1.01  # pixels: by as much a box juts out where a tool counts from 1, or rounds its sides


def build_split(
    draft: Draft,
    classes: Classes,
    config: DataConfig,
    need_images: bool,
    tasks: Sequence[ShapeTask] = (),
    stated: Collection[str] = (),
) -> Split:
    """The usable images and boxes. What is left out or changed is noted in the draft's problems.

    `stated` are the tasks whose shapes any split of the dataset has.
    """
    declared = np.frombuffer(draft.sizes).reshape(-1, 2)
    known = np.asarray(((declared >= 1) & (declared < 2**31)).all(1))
    declared = np.rint(np.where(known[:, None], declared, 0)).astype(np.int64)
    required = (need_images or draft.relative) and not draft.pictures
    listed = ~np.isin(np.arange(len(known)), list(draft.left_out))
    files = _find_images(draft, listed & (~known | required), required)
    sizes, upright, usable = _measure(draft, files, declared, required, config)
    usable &= listed & ~_contested(draft, files)

    rows = np.frombuffer(draft.boxes).reshape(-1, 7)
    images = rows[:, 0].astype(np.int64)
    order = np.argsort(images, kind="stable")
    order = order[usable[images[order]]]
    images, boxes, areas = images[order], rows[order, 2:6], np.frombuffer(draft.areas)[order]
    scales = None
    if draft.relative or config.wrong_size == "scale_boxes":
        scales = (sizes if draft.relative else np.where(known[:, None], sizes / declared.clip(1), 1))[images]
        boxes *= scales[:, [1, 0, 1, 0]]
        areas *= scales.prod(1)
    if draft.unnamed_numbers and not draft.relative:
        _check_form(draft, boxes, sizes[images])
    label_of = {name: label for label, name in enumerate(classes.names)}
    labels = np.array([label_of[name] for name, _ in draft.classes], np.int64)
    unread = np.asarray(~(np.abs(boxes) < 1e100).all(1))
    for image, label in rows[order[unread], :2].astype(int).tolist():
        draft.lose(image, draft.classes[label][0])
    # Where areas are declared, as in COCO, two objects may share a box, and pycocotools would score both.
    repeated = _repeated(rows[order], np.isnan(areas))
    kept = _repair_boxes(draft, files, images, boxes, areas, sizes, unread)
    for row in np.flatnonzero(repeated & kept).tolist():
        detail = f"{_box_on(draft, files, images[row], boxes[row])} counts once"
        draft.note("repeated_box", draft.sources[images[row]], detail)
    kept &= ~repeated

    # An image that had objects is no example of their absence.
    counts = np.bincount(images[kept], minlength=len(usable))
    emptied = usable & (counts == 0) & np.isin(np.arange(len(usable)), [*images[~kept], *draft.lost])
    for image in np.flatnonzero(emptied).tolist():
        draft.note(
            "emptied_image", draft.sources[image], f"{_name(draft, files, image)} would pass for empty"
        )
        draft.lose(image, None)
    if need_images:  # else it stays, with no class looked for, since a file of results may name it
        usable &= ~emptied

    chosen, order, images = np.flatnonzero(usable).tolist(), order[kept], images[kept]
    boxes, crowd, by_task = boxes[kept], rows[order, 6] > 0, {}
    if len(crowd) and crowd.all():
        detail = (
            f"every box of {draft.name} is marked iscrowd or difficult; clear that mark on single objects"
        )
        draft.note("empty_split", draft.sources[0], detail)
    for task in tasks:
        by_task[task.name], faults = task.labelled(
            draft.by_task,
            task.name in stated,
            order,
            boxes,
            None if scales is None else scales[kept],
            sizes[images],
        )
        for row, fault in faults.items():
            detail = f"the {task.label} of {_box_on(draft, files, images[row], boxes[row])} {fault}"
            draft.note(f"bad_{task.label}", draft.sources[images[row]], detail)
    return Split(
        name=draft.name,
        classes=classes,
        files=Strings(files[image] or draft.files[image][0] for image in chosen),
        ids=Strings(str(draft.ids[image]) for image in chosen),
        numeric_ids=np.array([type(draft.ids[image]) is int for image in chosen], bool),
        sizes=sizes[usable],
        upright=upright[usable],
        contrast=config.contrast_rule,
        pictures=draft.pictures,
        unlabelled=_unlabelled(draft, usable, labels, classes),
        offsets=np.concatenate([[0], counts[usable].cumsum()]),
        annotations=Annotations(
            boxes=boxes,
            labels=labels[rows[order, 1].astype(np.int64)],
            crowd=crowd,
            areas=areas[kept],
            by_task=by_task,
        ),
    )


def _repeated(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(rows,) bool: those of `among` that equal an earlier one."""
    repeated, places = among.copy(), np.flatnonzero(among)
    repeated[places[np.unique(rows[places], axis=0, return_index=True)[1]]] = False
    return repeated


def _check_form(draft: Draft, boxes: np.ndarray, sizes: np.ndarray) -> None:
    sound = np.isfinite(boxes).all(1) & (boxes[:, 2:] > 0).all(1) & (sizes > 0).all(1)
    if not sound.any():
        return
    boxes, sizes = (boxes, sizes) if sound.all() else (boxes[sound], sizes[sound])
    refuse_other_forms(draft.sources[0], boxes, sizes[:, ::-1])
    if form := suspected_form(boxes, sizes[:, ::-1]):
        draft.note(
            "guessed_columns", draft.sources[0], f"boxes are read as x, y, width, height, but may be {form}"
        )


def _unlabelled(draft: Draft, usable: np.ndarray, labels: np.ndarray, classes: Classes) -> np.ndarray | None:
    """(usable images, classes) bool: objects of the class may be on the image without a box."""
    if draft.exhaustive is None and not draft.lost:
        return None
    mask = np.full((len(usable), len(classes)), draft.exhaustive is not None)
    for row, own in zip(mask, draft.exhaustive or (), strict=False):
        row[labels[own]] = False
    for image, names in draft.lost.items():
        mask[image] |= None in names or np.array([name in names for name in classes.names], bool)
    return mask[usable] if draft.exhaustive is not None or mask[usable].any() else None


def _find_images(draft: Draft, wanted: np.ndarray, required: bool) -> list[str | None]:
    finder = draft.finder
    files = [
        finder.exact(names[0]) if want else None for names, want in zip(draft.files, wanted, strict=True)
    ]
    owners = {file: names for file, names in zip(files, draft.files, strict=True) if file}
    guesses: dict[str, list[int]] = {}
    for image in np.flatnonzero(wanted).tolist():
        if files[image]:
            continue
        names = draft.files[image]
        found = next(filter(None, map(finder.search, names)), [])
        if len(found) == 1 and owners.get(found[0], names) == names:
            guesses.setdefault(found[0], []).append(image)
        elif required:
            absent = f"is not under {finder.root}{draft.where_images_are}"
            why = f"may be {found[0]} or {found[1]}" if len(found) > 1 else absent
            draft.note("missing_image", draft.sources[image], f"the image {names[-1]} {why}")
    for file, claimants in guesses.items():
        alone = len({draft.files[image] for image in claimants}) == 1
        for image in claimants:
            if alone:
                files[image] = file
            elif required:
                detail = f"the image {draft.files[image][-1]} is not there, and {file} fits other names too"
                draft.note("missing_image", draft.sources[image], detail)
    return files


def _contested(draft: Draft, files: list[str | None]) -> np.ndarray:
    """(images,) bool: one file has several entries, with different boxes. It may have overwritten a namesake."""
    entries: dict[str | None, list[int]] = {}
    for image, file in enumerate(files):
        entries.setdefault(file, []).append(image)
    repeated = {file: images for file, images in entries.items() if file and len(images) > 1}
    boxes: dict[int, set[bytes]] = {image: set() for images in repeated.values() for image in images}
    rows, contested = np.frombuffer(draft.boxes).reshape(-1, 7), np.zeros(len(files), bool)
    for row in rows[np.isin(rows[:, 0], list(boxes))]:
        boxes[int(row[0])].add(row[1:].tobytes())
    for file, images in repeated.items():
        if any(boxes[image] != boxes[images[0]] for image in images):
            draft.note(
                "repeated_image",
                draft.sources[images[0]],
                f"{file} has several entries; rename the pictures, or export them apart",
            )
            contested[images] = True
    return contested


def _measure(
    draft: Draft, files: list[str | None], declared: np.ndarray, required: bool, config: DataConfig
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's size, whether it is to be turned upright, and whether it can be used."""
    sizes, upright = declared.copy(), np.ones(len(files), bool)
    usable = np.full(len(files), not required)
    declared_sizes = declared.tolist()
    present = [(image, file) for image, file in enumerate(files) if file]
    for image, file in track(present, f"Checking {draft.name} images", len(present)):
        try:
            height, width, sideways, pages = read_header(file, decode=config.skip_unreadable)
        except UnreadableImage as error:
            draft.note("unreadable_image", file, error.reason)
            continue
        if pages > 1:
            draft.note("further_pages", file, f"{pages:,} pages; save each as an image of its own")
        shown = [width, height] if sideways else [height, width]
        stated = declared_sizes[image]
        if stated == [height, width] != shown:
            upright[image] = False  # the labelling tool ignored the rotation
        elif stated != shown:
            sizes[image] = shown
            if stated[0]:
                detail = (
                    f"it is {shown[1]}x{shown[0]}, but {draft.sources[image]} says {stated[1]}x{stated[0]}"
                )
                draft.note("wrong_size" if config.wrong_size == "stop" else "resized_image", file, detail)
                if config.wrong_size == "stop":
                    continue
        usable[image] = True
    return sizes, upright, usable


def _repair_boxes(
    draft: Draft,
    files: list[str | None],
    images: np.ndarray,
    boxes: np.ndarray,
    areas: np.ndarray,
    sizes: np.ndarray,
    unread: np.ndarray,
) -> np.ndarray:
    """Repair `boxes` and `areas` in place, and say which to keep. A sound box is not touched."""

    def note(kind: str, rows: np.ndarray) -> None:
        for image, box in zip(images[rows].tolist(), boxes[rows].tolist(), strict=True):
            draft.note(kind, draft.sources[image], _box_on(draft, files, image, box))

    kept = ~unread
    note("invalid_box", unread)
    boxes[unread] = 1
    corner, sides = boxes[:, :2], boxes[:, 2:]
    empty = (np.abs(sides) < 1e-6).any(1)
    note("empty_box", empty)
    kept &= ~empty

    swapped = kept & (sides < 0).any(1)
    note("swapped_corners", swapped)
    corner[swapped] += sides[swapped].clip(max=0)
    sides[swapped] = np.abs(sides[swapped])

    limits = np.where(sizes > 0, sizes, np.inf)[:, ::-1][images]  # no size is known without the image
    end = corner + sides
    outside = kept & ((corner >= limits) | (end <= 0)).any(1)
    note("outside_box", outside)
    kept &= ~outside

    jutting = kept & ((corner < -ROUNDING) | (end > limits + ROUNDING)).any(1)
    clipped = jutting & ((corner < -_UNREMARKABLE) | (end > limits + _UNREMARKABLE)).any(1)
    note("clipped_box", clipped)
    corner[jutting] = corner[jutting].clip(0)
    sides[jutting] = np.minimum(end[jutting], limits[jutting]) - corner[jutting]

    whole = sides[:, 0] * sides[:, 1]
    np.copyto(areas, whole, where=~((areas > 0) & np.isfinite(areas)))
    np.minimum(areas, whole, out=areas, where=clipped)  # mere rounding must not change an object's size class
    return kept


def _box_on(draft: Draft, files: list[str | None], image: int, box: Iterable[float]) -> str:
    return "the box x={:g} y={:g} w={:g} h={:g} on ".format(*box) + _name(draft, files, image)


def _name(draft: Draft, files: list[str | None], image: int) -> str:
    return (files[image] or draft.files[image][0]).replace("\\", "/").rpartition("/")[2]
