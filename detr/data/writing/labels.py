"""The label files of each format. A writer is given splits whose images already lie in the dataset's folder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from detr.data.formats.yolo_rows import box_as_polygon
from detr.data.writing.label_studio import write_label_studio
from detr.data.writing.parts import polygons, xml_text
from detr.errors import InputError
from detr.io.files import write_json, write_text
from detr.structures.split import Split
from detr.tasks.masks.polygons import NO_OUTLINE, polygons_of, rle_of
from detr.tasks.masks.rle import for_json


@dataclass(frozen=True, kw_only=True)
class Writer:
    images: str  # their folder, which may name the {split}
    write: Callable[[Sequence[Split], Path], None]
    has_crowds: bool
    declares_sizes: bool  # by which a reader sees that an EXIF rotation is to be ignored


def write_coco(splits: Sequence[Split], root: Path) -> None:
    for split in splits:
        numbered = split.numeric_ids.all()  # most other tools take nothing else
        ids = [split.image_id(image) if numbered else image + 1 for image in range(len(split))]
        columns = (split.box_images(), split.labels, split.boxes, split.areas, split.crowd)
        classes = zip(split.classes.ids, split.classes.names, strict=True)
        document = {
            "info": {},
            "licenses": [],
            "categories": [{"id": own, "name": name} for own, name in classes],
            "images": [
                {"id": ids[image], "file_name": split.path(image).name, "height": height, "width": width}
                | _lvis_lists(split, image)
                for image, (height, width) in enumerate(split.sizes.tolist())
            ],
            "annotations": [
                {
                    "id": row,
                    "image_id": ids[image],
                    "category_id": split.classes.ids[label],
                    "bbox": box,
                    "area": area,
                    "iscrowd": int(crowd),
                    "segmentation": _segmentation(split, row - 1, image),
                }
                for row, (image, label, box, area, crowd) in enumerate(
                    zip(*(column.tolist() for column in columns), strict=True), 1
                )
            ],
        }
        write_json(root / "annotations" / f"instances_{split.name}.json", document, None)


def _segmentation(split: Split, row: int, image: int) -> Any:
    """Polygons; or RLE for a crowd, as in COCO. CVAT refuses an annotation without the key, even if it is empty."""
    outlines = split.annotations.by_task.get("masks")
    outline = NO_OUTLINE if outlines is None else outlines[row : row + 1].points
    if split.crowd[row] and len(outline):
        return for_json(rle_of(outline, split.sizes[image].tolist()))
    return [polygon.ravel().tolist() for polygon in polygons_of(outline)]


def _lvis_lists(split: Split, image: int) -> dict[str, list[int]]:
    """Which classes were looked for on the image, where that is not all."""
    if split.unlabelled is None:
        return {}
    ids, unlabelled = np.array(split.classes.ids), split.unlabelled[image]
    present = np.isin(np.arange(len(ids)), split.labels[split.rows(image)])
    return {
        "neg_category_ids": ids[~unlabelled & ~present].tolist(),
        "not_exhaustive_category_ids": ids[unlabelled & present].tolist(),
    }


def write_yolo(splits: Sequence[Split], root: Path) -> None:
    names, has_polygons = splits[0].classes.names, any(split.labelled("masks").any() for split in splits)

    def row(label: int, box: list[float], polygon: np.ndarray) -> str:
        x, y, w, h = box
        if has_polygons and not len(polygon):
            polygon = box_as_polygon(x, y, x + w, y + h)
        numbers = polygon.ravel().tolist() or (x + w / 2, y + h / 2, w, h)
        return " ".join([str(label), *(f"{number:.8f}" for number in numbers)]) + "\n"

    for split in splits:
        (folder := root / "labels" / split.name).mkdir(parents=True)
        for image in range(len(split)):
            rows = (row(*each) for each in _fractions(split, image))
            (folder / f"{split.path(image).stem}.txt").write_text(
                "".join(rows), encoding="utf-8", newline="\n"
            )
    places: dict[str, Any] = {split.name: f"images/{split.name}" for split in splits}
    write_text(
        root / "data.yaml",
        yaml.safe_dump(places | {"names": dict(enumerate(names))}, allow_unicode=True, sort_keys=False),
    )


def write_voc(splits: Sequence[Split], root: Path) -> None:
    (folder := root / "Annotations").mkdir()
    for split in splits:
        stems = [split.path(image).stem for image in range(len(split))]
        write_text(root / "ImageSets" / "Main" / f"{split.name}.txt", "".join(f"{stem}\n" for stem in stems))
        for image, (height, width) in enumerate(split.sizes.tolist()):
            objects = split.annotations[split.rows(image)]
            annotation = _element("annotation", filename=split.path(image).name)
            annotation.append(_element("size", width=width, height=height, depth=3))
            for label, crowd, (x, y, w, h), polygon in zip(
                objects.labels,
                objects.crowd,
                objects.boxes.tolist(),
                polygons(objects, (height, width)),
                strict=True,
            ):
                item = _element("object", name=split.classes.names[label], difficult=int(crowd))
                item.append(_element("bndbox", xmin=x, ymin=y, xmax=x + w, ymax=y + h))
                if len(polygon):  # as Roboflow extends the format
                    corners = enumerate(polygon.tolist(), 1)
                    points = {
                        f"{axis}{n}": value
                        for n, corner in corners
                        for axis, value in zip("xy", corner, strict=True)
                    }
                    item.append(_element("polygon", **points))
                annotation.append(item)
            (folder / f"{stems[image]}.xml").write_text(xml_text(annotation), encoding="utf-8", newline="\n")
    # Without it, CVAT expects the twenty classes of the Pascal challenge.
    write_json(root / "dataset_meta.json", {"labels": splits[0].classes.names})


def _fractions(split: Split, image: int) -> Iterator[tuple[int, list[float], np.ndarray]]:
    """Each label with its box and its one polygon, if any, as fractions of the image. Crowds are left out."""
    objects, sides = split.annotations[split.rows(image)], split.sizes[image][::-1]
    objects = objects[~objects.crowd]
    outlines = [polygon / sides for polygon in polygons(objects, sides[::-1].tolist())]
    return zip(objects.labels.tolist(), (objects.boxes / np.tile(sides, 2)).tolist(), outlines, strict=True)


def _element(tag: str, **children: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(
            round(value, 6) if isinstance(value, float) else value
        )
    return element


WRITERS = {
    "coco": Writer(images="images/{split}", write=write_coco, has_crowds=True, declares_sizes=True),
    "yolo": Writer(images="images/{split}", write=write_yolo, has_crowds=False, declares_sizes=False),
    "voc": Writer(images="JPEGImages", write=write_voc, has_crowds=True, declares_sizes=True),
    "label_studio": Writer(
        images="images/{split}", write=write_label_studio, has_crowds=False, declares_sizes=False
    ),
}


def writer_of(format_name: str) -> Writer:
    if format_name not in WRITERS:
        raise InputError(f"The format cannot be {format_name!r}. Choose from {', '.join(WRITERS)}.")
    return WRITERS[format_name]
