"""Objects as Label Studio's regions: for a project that we write, and for the interface of a user's own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from detr.data.formats.label_studio import INTERFACE_FILE
from detr.data.writing.parts import polygons, rotated_boxes, xml_text
from detr.errors import InputError, some_of
from detr.io.files import write_json, write_text
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import xywh_to_corners
from detr.structures.quadrilaterals import of_corners, sides_of
from detr.structures.split import Annotations, Split
from detr.tasks.keypoints import skeletons_of

_SHAPES = ("rectangle", "polygon", "keypoint")
_DOT = 0.5  # percent of the width


class Tool(NamedTuple):
    """How an object of one class is drawn in one shape."""

    name: str  # of the tag that draws
    label: str
    labels_name: str | None = None  # of the tag with the labels, if that is another


@dataclass(frozen=True)
class Interface:
    image: str  # its tag's name
    field: str  # of a task's data, with the image's address
    tools: Sequence[dict[str, Tool]]  # for each class, by shape
    point_tools: Mapping[str, Tool]  # by a keypoint's name, in lower case

    @classmethod
    def parse(cls, config: str, classes: Classes) -> Self:
        """A label stands for the class of its name, in any letter case, and for those in its `predicted_values`."""
        try:
            if "<!ENTITY" in config:
                raise ElementTree.ParseError("it declares entities")
            tags = list(ElementTree.fromstring(config.strip()).iter())
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"The labelling interface cannot be read ({error}). Repair it.") from None
        for image in (tag for tag in tags if tag.tag.lower() == "image" and tag.get("value")):
            controls = [tag for tag in tags if image.get("name") in tag.get("toName", "").split(",")]
            tools: list[dict[str, Tool]] = [{} for _ in classes.names]
            point_tools: dict[str, Tool] = {}
            for shape, choices in _choices(controls):
                if shape == "keypoint":
                    point_tools |= {name.casefold(): tool for name, tool in choices.items()}
                    continue
                names = Classes(tuple(choices), (0,) * len(choices))
                for own, place in zip(tools, classes.labels_in(names), strict=True):
                    if place >= 0:
                        own.setdefault(shape, choices[names.names[place]])
            if any(tools):
                return cls(image.attrib["name"], image.attrib["value"].lstrip("$"), tools, point_tools)
        raise InputError(
            "The labelling interface has no rectangles or polygons on an image for any class of the model: "
            f"{some_of([name for name in classes.names if name != UNUSED], 20)}. Name a label as a class, "
            'or give it predicted_values="CLASS".'
        )

    def regions(self, objects: Annotations, size: Sequence[int]) -> list[dict[str, Any]]:
        """An outline becomes a polygon, and a box a rectangle, unless only the other is on offer. Keypoints are its
        children."""
        height, width = size
        results, percent = [], 100 / np.array([width, height])
        common = {"to_name": self.image, "original_width": width, "original_height": height}
        for row, (polygon, rotated) in enumerate(
            zip(polygons(objects, size), rotated_boxes(objects), strict=True)
        ):
            if objects.crowd[row] or not (tools := self.tools[objects.labels[row]]):
                continue
            own: dict[str, Any] = {"id": f"box{row}", **common}
            if objects.scores is not None:
                own["score"] = round(float(objects.scores[row]), 4)
            corners = rotated if len(rotated) else of_corners(xywh_to_corners(objects.boxes[[row]])[0])
            has_outline = len(polygon) and not np.array_equal(polygon, rotated)
            if "rectangle" not in tools or (has_outline and "polygon" in tools):
                points = (polygon if len(polygon) else corners) * percent
                results += _results(
                    tools["polygon"], "polygon", own, {"points": points.tolist(), "closed": True}
                )
            else:  # it turns about its first corner
                sides = sides_of(corners)
                numbers = (
                    *(corners[0] * percent).tolist(),
                    *(sides[2:4] * percent).tolist(),
                    float(sides[4] % 360),
                )
                value = dict(zip(("x", "y", "width", "height", "rotation"), numbers, strict=True))
                results += _results(tools["rectangle"], "rectangle", own, value)
            if (poses := objects.by_task.get("keypoints")) is not None:
                names = poses.skeletons[poses.kinds[row]].names
                results += self._children(own, names, poses.points[row] * percent)
        return results

    def _children(
        self, parent: dict[str, Any], names: Sequence[str], points: np.ndarray
    ) -> Iterator[dict[str, Any]]:
        for place, (name, (x, y)) in enumerate(zip(names, points.tolist(), strict=False)):
            if np.isfinite(x) and (tool := self.point_tools.get(name.casefold())):
                child = parent | {"id": f"{parent['id']}point{place}", "parentID": parent["id"]}
                yield from _results(tool, "keypoint", child, {"x": x, "y": y, "width": _DOT})


def _results(tool: Tool, shape: str, region: dict[str, Any], value: dict[str, Any]) -> list[dict[str, Any]]:
    """One, or two where another tag holds the labels."""
    kind = "labels" if tool.labels_name else f"{shape}labels"
    labelled = region | {
        "type": kind,
        "from_name": tool.labels_name or tool.name,
        "value": value | {kind: [tool.label]},
    }
    return (
        [region | {"type": shape, "from_name": tool.name, "value": value}, labelled]
        if tool.labels_name
        else [labelled]
    )


def _choices(controls: Sequence[ElementTree.Element]) -> Iterator[tuple[str, dict[str, Tool]]]:
    """For each tag that draws: its shape, and its tools by the names that mean them."""
    for control in controls:
        if (shape := control.tag.lower().removesuffix("labels")) not in _SHAPES:
            continue
        holders = (
            [control]
            if shape != control.tag.lower()
            else [tag for tag in controls if tag.tag.lower() == "labels"]
        )
        choices: dict[str | None, Tool] = {}
        for holder in holders:
            apart = None if holder is control else holder.get("name")
            for label in holder.iter("Label"):
                value, alias = label.get("value", ""), label.get("alias")
                meant = [each.strip() for each in label.get("predicted_values", "").split(",")]
                choices |= dict.fromkeys(
                    [value, alias, *meant], Tool(control.get("name", ""), alias or value, apart)
                )
        yield shape, {name: tool for name, tool in choices.items() if name}


def prediction(interface: Interface, objects: Annotations, size: Sequence[int]) -> dict[str, Any]:
    """With the mean of the regions' scores, by which Label Studio can sort its tasks."""
    result = interface.regions(objects, size)
    scores = [region["score"] for region in result if "parentID" not in region]
    return {"result": result, "score": float(np.mean(scores or 0))}


def write_label_studio(splits: Sequence[Split], root: Path, suggested: Split | None = None) -> None:
    """Objects with scores are written as predictions, which leave their tasks open. So are those of `suggested`."""
    names, tags = splits[0].classes.names, {"rectangle": "label"}
    if any(split.labelled("masks").any() for split in splits):
        tags["polygon"] = "outline"
    points = dict.fromkeys(name for skeleton in skeletons_of(splits) for name in skeleton.names)
    tools = [{shape: Tool(tags[shape], name) for shape in tags} for name in names]
    interface = Interface("image", "image", tools, {name.casefold(): Tool("point", name) for name in points})

    def task(split: Split, image: int) -> dict[str, Any]:
        address = f"/data/local-files/?d={quote(split.path(image).relative_to(root).as_posix())}"
        entry: dict[str, Any] = {"data": {"image": address, "split": split.name}}
        for own in filter(None, (split, suggested)):
            objects, size = own.annotations[own.rows(image)], own.sizes[image].tolist()
            if objects.scores is None:
                entry["annotations"] = [{"result": interface.regions(objects, size)}]
            else:
                entry["predictions"] = [
                    prediction(interface, objects, size) | {"model_version": "relation-detr"}
                ]
        return entry

    write_json(
        root / "tasks.json", [task(split, image) for split in splits for image in range(len(split))], None
    )
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    for shape, name in tags.items():
        labels = ElementTree.SubElement(view, f"{shape.title()}Labels", name=name, toName="image")
        labels.extend([ElementTree.Element("Label", value=each) for each in names])
    if points:
        labels = ElementTree.SubElement(view, "KeyPointLabels", name="point", toName="image")
        labels.extend([ElementTree.Element("Label", value=each) for each in points])
    write_text(root / INTERFACE_FILE, xml_text(view))
