"""The label files of each format. A writer is given splits whose images already lie in the dataset's folder."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from detr.data.formats.yolo_rows import box_as_polygon
from detr.data.writing.label_studio import write_label_studio
from detr.data.writing.parts import polygons, rotated_boxes, with_skeletons, xml_text
from detr.errors import InputError
from detr.io.events import log
from detr.io.files import write_json, write_text
from detr.structures.quadrilaterals import of_corners, sides_of
from detr.structures.split import Split
from detr.tasks.keypoints.skeleton import Skeleton, most_points
from detr.tasks.masks.polygons import NO_OUTLINE, outline_of, polygons_of, rle_of
from detr.tasks.masks.rle import for_json
from detr.tasks.rotated.found import FoundRotated


@dataclass(frozen=True, kw_only=True)
class Writer:
    images: str  # their folder, which may name the {split}
    write: Callable[[Sequence[Split], Path], None]
    has_crowds: bool
    declares_sizes: bool  # by which a reader sees that an EXIF rotation is to be ignored


def write_coco(splits: Sequence[Split], root: Path) -> None:
    splits, skeletons = with_skeletons(splits)
    for split in splits:
        numbered = split.numeric_ids.all()  # most other tools take nothing else
        ids = [split.image_id(image) if numbered else image + 1 for image in range(len(split))]
        columns = (split.box_images(), split.labels, split.boxes, split.areas, split.crowd)
        classes = zip(split.classes.ids, split.classes.names, skeletons, strict=True)
        further = list(_further_shapes(split))
        document = {
            "info": {},
            "licenses": [],
            "categories": [{"id": own, "name": name} | _coco_skeleton(each) for own, name, each in classes],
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
                | further[row - 1]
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
    if not len(outline) and (corners := split.annotations.corners) is not None:
        outline = outline_of([corners[row]])  # for the tools that know no rotated boxes
    if split.crowd[row] and len(outline):
        return for_json(rle_of(outline, split.sizes[image].tolist()))
    return [polygon.ravel().tolist() for polygon in polygons_of(outline)]


def _further_shapes(split: Split) -> Iterator[dict[str, Any]]:
    poses = split.annotations.by_task.get("keypoints")
    lists = [[]] * len(split.boxes) if poses is None else poses.lists()
    for corners, points in zip(rotated_boxes(split.annotations), lists, strict=True):
        entry: dict[str, Any] = (
            {"rotated": FoundRotated(corners[None]).as_array()[0].tolist()} if len(corners) else {}
        )
        if points:
            points[2::3] = flags = list(map(int, points[2::3]))
            entry |= {"keypoints": points, "num_keypoints": sum(map(bool, flags))}
        yield entry


def _coco_skeleton(skeleton: Skeleton) -> dict[str, Any]:
    if not (entry := skeleton.to_json()):
        return {}
    links = [[a + 1, b + 1] for a, b in entry.pop("links", ())]
    return {"keypoints": entry.pop("names"), "skeleton": links} | entry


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
    splits, skeletons = with_skeletons(splits)
    names = splits[0].classes.names
    has_rotated = any(split.labelled("rotated").any() for split in splits)
    has_polygons = has_rotated or any(split.labelled("masks").any() for split in splits)
    if has_rotated and not any(skeletons):
        log.info(
            "Some boxes are rotated, so every row has corners. model.rotated=false leaves the angles out."
        )
    if has_polygons and any(skeletons):
        log.warning(
            "YOLO's rows hold keypoints or polygons, so the polygons are left out. --format coco keeps both."
        )

    def row(label: int, box: list[float], polygon: np.ndarray, points: np.ndarray) -> str:
        x, y, w, h = box
        numbers = [x + w / 2, y + h / 2, w, h, *points.ravel().tolist()]
        if has_polygons and not any(skeletons):
            upright = (
                of_corners(np.array([x, y, x + w, y + h]))
                if has_rotated
                else box_as_polygon(x, y, x + w, y + h)
            )
            numbers = (polygon if len(polygon) else upright).ravel().tolist()
        return " ".join([str(label), *(f"{number:.8f}" for number in numbers)]) + "\n"

    for split in splits:
        (folder := root / "labels" / split.name).mkdir(parents=True)
        for image in range(len(split)):
            rows = (row(*each) for each in _fractions(split, image))
            (folder / f"{split.path(image).stem}.txt").write_text(
                "".join(rows), encoding="utf-8", newline="\n"
            )
    places: dict[str, Any] = {split.name: f"images/{split.name}" for split in splits}
    described = places | {"names": dict(enumerate(names))} | _yolo_skeletons(skeletons)
    write_text(root / "data.yaml", yaml.safe_dump(described, allow_unicode=True, sort_keys=False))


def _yolo_skeletons(skeletons: Sequence[Skeleton]) -> dict[str, Any]:
    """The format has one `flip_idx` and one list of sigmas for all classes."""
    if not any(skeletons):
        return {}
    entry: dict[str, Any] = {"kpt_shape": [most_points(skeletons), 3]}
    entry["kpt_names"] = {label: list(each.names) for label, each in enumerate(skeletons)}
    shared, *others = {each for each in skeletons if each}
    optional = {"flip_idx": shared.mirror(), "kpt_oks_sigmas": list(shared.sigmas)}
    return entry | {key: value for key, value in optional.items() if value and not others}


def write_voc(splits: Sequence[Split], root: Path) -> None:
    (folder := root / "Annotations").mkdir()
    if any(split.labelled("keypoints").any() for split in splits):
        log.warning("voc has no keypoints, so they are left out. Every other --format keeps them.")
    for split in splits:
        stems = [split.path(image).stem for image in range(len(split))]
        write_text(root / "ImageSets" / "Main" / f"{split.name}.txt", "".join(f"{stem}\n" for stem in stems))
        for image, (height, width) in enumerate(split.sizes.tolist()):
            objects = split.annotations[split.rows(image)]
            annotation = _element("annotation", filename=split.path(image).name)
            annotation.append(_element("size", width=width, height=height, depth=3))
            for label, crowd, (x, y, w, h), polygon, rotated in zip(
                objects.labels,
                objects.crowd,
                objects.boxes.tolist(),
                polygons(objects, (height, width)),
                rotated_boxes(objects),
                strict=True,
            ):
                item = _element("object", name=split.classes.names[label], difficult=int(crowd))
                item.append(_element("bndbox", xmin=x, ymin=y, xmax=x + w, ymax=y + h))
                if len(rotated) and np.array_equal(polygon, rotated):  # as roLabelImg does
                    cx, cy, across, down, degrees = sides_of(rotated).tolist()
                    item.append(
                        _element(
                            "robndbox", cx=cx, cy=cy, w=across, h=down, angle=math.radians(degrees % 360)
                        )
                    )
                elif len(polygon):  # as Roboflow extends the format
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


def _fractions(split: Split, image: int) -> Iterator[tuple[int, list[float], np.ndarray, np.ndarray]]:
    """Each label with its box, any polygon and any keypoints, as fractions of the image. Crowds are left out."""
    objects, sides = split.annotations[split.rows(image)], split.sizes[image][::-1]
    objects = objects[~objects.crowd]
    outlines = [polygon / sides for polygon in polygons(objects, sides[::-1].tolist())]
    poses = objects.by_task.get("keypoints")
    points = np.zeros((len(objects), 0)) if poses is None else poses.triples() / (*sides, 1)
    return zip(
        objects.labels.tolist(), (objects.boxes / np.tile(sides, 2)).tolist(), outlines, points, strict=True
    )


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
