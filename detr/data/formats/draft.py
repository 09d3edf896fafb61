"""A split as its files state it, before anything is checked against the images."""

from array import array
from dataclasses import dataclass, field

from detr.data.formats.finder import ImageFinder
from detr.data.problems import Problem


@dataclass
class Draft:
    name: str
    finder: ImageFinder
    relative: bool = False  # boxes are fractions of the image, not pixels
    classes: list[tuple[str, int | None]] = field(default_factory=list)  # name, and id if the format has one
    problems: list[Problem] = field(default_factory=list)

    # One entry for each image.
    files: list[tuple[str, ...]] = field(default_factory=list)  # what it may be called, likeliest first
    sources: list[str] = field(default_factory=list)  # the file that labels it
    ids: list[int | str] = field(default_factory=list)
    sizes: array = field(default_factory=lambda: array("d"))  # height and width; 0 if not declared

    # Seven numbers for each box, in any order of images: no Python object outlives the reading.
    boxes: array = field(default_factory=lambda: array("d"))  # image, label, x, y, width, height, crowd
    areas: array = field(default_factory=lambda: array("d"))  # NaN if not declared

    def add_image(
        self, names: tuple[str, ...], source: str, key: int | str, height: float, width: float
    ) -> int:
        self.files.append(names)
        self.sources.append(source)
        self.ids.append(key)
        self.sizes.extend((height, width))
        return len(self.ids) - 1

    def add_box(
        self, image: int, label: int, box: tuple[float, ...], crowd: bool = False, area: float = float("nan")
    ) -> None:
        self.boxes.extend((image, label, *box, crowd))
        self.areas.append(area)

    def note(self, kind: str, file: object, detail: str) -> None:
        self.problems.append(Problem(kind, self.name, str(file), detail))
