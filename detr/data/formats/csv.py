"""A table with a row for each box, whose columns are known by their names."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from detr.data.formats.collector import Collector, collecting_reader, file_by_file
from detr.data.formats.shapes import NO_BOX, Box, around, between
from detr.data.formats.text import coordinate, is_set, number, peek, read_text
from detr.errors import InputError

# suspects.csv and model_outlines.csv have boxes too.
_OUR_REPORTS = (
    "file,kind,name,x,y,width,height,confidence",
    "split,file,name,x,y,width,height,confidence,model",
)
# Names are compared without letter case, spaces and punctuation. The first that a table has counts.
_NAMES = {
    "file": "filename imagename imagepath filepath imagefile imgname imgpath image file path img imageid imgid "
    "frame id name",
    "class": "classname labelname categoryname class label labels category objectclass object species name type "
    "classid labelid categoryid cls",
    "split": "split subset set",
    "crowd": "iscrowd isgroupof difficult",
    "turn": "rotation angle theta",
    "height": "imageheight imgheight imgh height",
    "width": "imagewidth imgwidth imgw width",
}
_WIDTH, _HEIGHT = "bboxwidth boxwidth bboxw boxw w width", "bboxheight boxheight bboxh boxh h height"
_QUADRILATERAL = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_BOX_FORMS = (
    ("outline", _QUADRILATERAL),
    ("corners", ("x0", "y0", "x1", "y1")),
    (
        "corners",
        (
            "xmin minx x1 left xtl bboxxmin bboxx1",
            "ymin miny y1 top ytl bboxymin bboxy1",
            "xmax maxx x2 right xbr bboxxmax bboxx2",
            "ymax maxy y2 bottom ybr bboxymax bboxy2",
        ),
    ),
    (
        "centre",
        ("xcenter centerx xcentre centrex cx xc", "ycenter centery ycentre centrey cy yc", _WIDTH, _HEIGHT),
    ),
    ("corner", ("xmin minx x1 left bboxleft", "ymin miny y1 top bboxtop", _WIDTH, _HEIGHT)),
    ("unnamed", ("x bboxx boxx", "y bboxy boxy", _WIDTH, _HEIGHT)),
    ("unnamed", ("bbox box",)),
)
_TITLE_ROWS = 20
_LARGEST_FRACTION = 1.1
_ONLY_CLASS = "object"
_NO_NUMBER = ("nan", "na", "n/a", "null")
_WITH_DECIMALS = re.compile(r"^(\d+)[.,]0+$")  # pandas writes the class 1 as 1.0 beside a gap


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    names: list[str]
    form: str
    box: list[int]  # its columns
    columns: dict[str, int]  # the others, by the keys of _NAMES

    @classmethod
    def find(cls, text: str) -> Self | None:
        for line, written in enumerate(islice(io.StringIO(text, newline=""), _TITLE_ROWS), 1):
            for delimiter in ",;\t|":
                names = list(map(_plain, next(csv.reader([written], delimiter=delimiter), [])))
                for form, wanted in _BOX_FORMS:
                    box = [_place(names, choices, ()) for choices in wanted]
                    if min(box) < 0:
                        continue
                    columns: dict[str, int] = {}
                    for key, choices in _NAMES.items():
                        if (place := _place(names, choices, (*box, *columns.values()))) >= 0:
                            columns[key] = place
                    if "file" in columns:
                        return cls(line, delimiter, names, form, box, columns)
        return None


def claims(path: Path) -> bool:
    start = peek(path, 2**16).decode("ascii", "ignore")
    return not start.startswith(_OUR_REPORTS) and _Header.find(start) is not None


def collect(path: Path, collector: Collector) -> None:
    text = read_text(path)
    header = _Header.find(text[: 2**16])
    if header is None:
        raise InputError(
            f"{path} {'has no header that is understood' if text.strip() else 'is empty'}. Its first row should "
            "name the columns, such as filename,class,xmin,ymin,xmax,ymax."
        )
    draft = collector.draft
    collector.numbered, first_box = True, len(draft.boxes)
    draft.unnamed_numbers |= header.form == "unnamed"
    images: dict[tuple[str, str], int] = {}
    unboxed: list[tuple[int, str]] = []
    for cells, box in _rows(text, header, path):
        name, split = key = cells["file"], cells.get("split", "")
        if key not in images:
            height, width = number(cells.get("height")), number(cells.get("width"))
            images[key] = collector.image(name, path, height, width, split)
        label = _WITH_DECIMALS.sub(r"\1", cells.get("class", _ONLY_CLASS))
        if box:
            collector.box(images[key], label, box, is_set(cells.get("crowd")))
        elif cells.get("class"):  # a word such as "no finding", or else the class of a box that is missing
            unboxed.append((images[key], label))
    for image, label in unboxed:
        if collector.has_class(label):
            collector.box(image, label, NO_BOX)
    if "class" not in header.columns:
        draft.note(
            "unnamed_class", path, f"there is no column class or label, so all are called {_ONLY_CLASS}"
        )

    boxes = np.array(draft.boxes[first_box:]).reshape(-1, 7)[:, 2:6]
    relative = header.form != "unnamed" and 0 < np.nanmax(boxes, initial=0) <= _LARGEST_FRACTION
    if first_box and len(boxes) and relative != draft.relative:
        raise InputError(
            f"Of {path} and {draft.sources[0]}, one has pixels and one fractions. Make them alike."
        )
    draft.relative |= bool(relative)


def _rows(text: str, header: _Header, path: Path) -> Iterator[tuple[dict[str, str], Box | None]]:
    """Each row's cells by the keys of _NAMES, and its box. An image without boxes has a row without one."""
    lines = islice(io.StringIO(text, newline=""), header.line, None)
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for written in rows:
            row, where = [cell.strip() for cell in written], f"{path}, line {header.line + rows.line_num}"
            if not any(row) or (row[0][:1] == "#" and not any(row[1:])):
                continue
            if any(row[len(header.names) :]):
                raise InputError(
                    f"{where} has more cells than the header. Quote those that hold a {header.delimiter!r}."
                )
            is_short = len(row) <= max(*header.box, header.columns.get("class", 0))
            row += [""] * (len(header.names) - len(row))
            cells = {key: row[place] for key, place in header.columns.items()}
            numbers = [row[place] for place in header.box]
            if numbers[0][:1].isalpha() and _plain(numbers[0]) == header.names[header.box[0]]:
                continue  # the header again, where tables were pasted together
            if not cells["file"]:
                raise InputError(f"{where} names no image. Give one in every row.")
            has_box = any(cell.strip("[] ") and cell.lower() not in _NO_NUMBER for cell in numbers)
            if is_short and (has_box or cells.get("class")):
                raise InputError(f"{where} has too few cells, and may be cut off. Repair the file.")
            yield cells, _box(numbers, cells.get("turn"), header, where) if has_box else None
    except csv.Error as error:
        raise InputError(f"{path}, line {header.line + rows.line_num}: {error}. Repair its quotes.") from None


def _box(cells: list[str], turn: str | None, header: _Header, where: str) -> Box:
    if turn and coordinate(turn, where) != 0:
        raise InputError(
            f"{where} has a rotation, whose unit and pivot a table does not say. Give the box's four corners, "
            f"as {','.join(_QUADRILATERAL)}."
        )
    if len(cells) == 1:
        cells = cells[0].strip("[]() ").replace(",", " ").split()
    # Excel separates by semicolons where the comma marks decimals.
    values = [
        number(cell.replace(",", ".")) if header.delimiter == ";" else coordinate(cell, where)
        for cell in cells
    ]
    if header.form == "outline":
        return around(values)
    if len(values) != 4:
        return NO_BOX
    x, y, width, height = values
    if header.form == "centre":
        return x - width / 2, y - height / 2, width, height
    return between(*values) if header.form == "corners" else (x, y, width, height)


def _plain(name: str) -> str:
    return re.sub(r"\(.*?\)|[^a-z0-9]", "", name.lower())


def _place(names: list[str], choices: str, taken: tuple[int, ...]) -> int:
    places = (names.index(choice) for choice in choices.split() if choice in names)
    return next((place for place in places if place not in taken), -1)


READERS = (
    collecting_reader(
        title="CSV", precedence=80, suffixes=(".csv", ".tsv"), claims=claims, collect=file_by_file(collect)
    ),
)
