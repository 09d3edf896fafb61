"""A split as its files state it, before anything is checked against the images."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from detr.data.formats.finder import ImageFinder
from detr.data.problems import Problem
from detr.structures.split import PictureSource
from detr.tasks import SHAPE_TASKS


@dataclass
class Draft:
    name: str
    finder: ImageFinder
    relative: bool = False  # boxes are fractions of the image, not pixels
    unnamed_numbers: bool = False  # each box was a bare list, which may not have been x, y, width, height
    classes: list[tuple[str, int | None]] = field(default_factory=list)  # name, and id if the format has one
    problems: list[Problem] = field(default_factory=list)
    pictures: PictureSource | None = None
    where_images_are: str = ""  # advice for an image that is not found

    # One entry for each image.
    files: list[tuple[str, ...]] = field(default_factory=list)  # what it may be called, likeliest first
    sources: list[str] = field(default_factory=list)  # the file that labels it
    ids: list[int | str] = field(default_factory=list)
    sizes: array = field(default_factory=lambda: array("d"))  # height and width; 0 if not declared
    subsets: list[str] = field(default_factory=list)  # its split, where one file holds several; or else empty
    # Where classes were only looked for on some images, as in LVIS: the labels of which all boxes are there.
    exhaustive: list[list[int]] | None = None

    # By the image's place.
    left_out: set[int] = field(default_factory=set)  # for a reason that the reader has noted
    lost: dict[int, set[str | None]] = field(default_factory=dict)  # the classes of objects that gave no box

    # Seven numbers for each box, in any order of images: no Python object outlives the reading.
    boxes: array = field(default_factory=lambda: array("d"))  # image, label, x, y, width, height, crowd
    areas: array = field(default_factory=lambda: array("d"))  # NaN if not declared
    by_task: dict[str, Any] = field(default_factory=lambda: {t.name: t.stated_shapes() for t in SHAPE_TASKS})

    def add_image(
        self, names: tuple[str, ...], source: str, key: int | str, height: float, width: float
    ) -> int:
        self.files.append(names)
        self.sources.append(source)
        self.ids.append(key)
        self.sizes.extend((height, width))
        return len(self.ids) - 1

    def add_box(
        self,
        image: int,
        label: int,
        box: tuple[float, ...],
        crowd: bool = False,
        area: float = float("nan"),
        **shapes: Any,
    ) -> None:
        """`shapes` are the object's others, by task and in the units of its box. None is as good as left out."""
        for task, shape in shapes.items():
            if shape is not None:
                self.by_task[task].add(len(self.areas), shape)
        self.boxes.extend((image, label, *box, crowd))
        self.areas.append(area)

    def note(self, kind: str, file: object, detail: str) -> None:
        self.problems.append(Problem(kind, self.name, str(file), detail))

    def lose(self, image: int, name: str | None) -> None:
        """The image has an object that could not be read, of this class or, with None, of any."""
        self.lost.setdefault(image, set()).add(name)

    def by_subset(self, image_folders: Mapping[str, Path]) -> list["Draft"]:
        """One draft for each split that its images name. `image_folders` are those that the user gave."""
        drafts: list[Draft] = []
        rows, subsets = np.frombuffer(self.boxes).reshape(-1, 7), np.array(self.subsets)
        for name in dict.fromkeys(self.subsets):
            chosen = subsets == name
            own, images = chosen[rows[:, 0].astype(int)], np.flatnonzero(chosen).tolist()
            boxes, folder = rows[own], image_folders.get(name)
            boxes[:, 0] = (chosen.cumsum() - 1)[boxes[:, 0].astype(int)]
            places = {image: place for place, image in enumerate(images)}
            drafts.append(
                replace(
                    self,
                    name=name,
                    finder=ImageFinder(folder, [folder], name) if folder else self.finder.for_split(name),
                    problems=[] if drafts else [replace(problem, split=name) for problem in self.problems],
                    files=[self.files[image] for image in images],
                    sources=[self.sources[image] for image in images],
                    ids=[self.ids[image] for image in images],
                    sizes=array("d", np.frombuffer(self.sizes).reshape(-1, 2)[chosen].tobytes()),
                    subsets=[],
                    left_out={places[image] for image in self.left_out & places.keys()},
                    lost={places[image]: self.lost[image] for image in self.lost.keys() & places.keys()},
                    boxes=array("d", boxes.tobytes()),
                    areas=array("d", np.frombuffer(self.areas)[own].tobytes()),
                    by_task={task: shapes.only(own) for task, shapes in self.by_task.items()},
                )
            )
        return drafts or [self]
