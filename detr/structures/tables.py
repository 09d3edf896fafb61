"""Detections and their counts as JSON and as spreadsheets, written a picture at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from detr.io.files import writing_csv, writing_json_list
from detr.structures.classes import UNUSED
from detr.structures.detections import Detections

if TYPE_CHECKING:
    from detr.tasks import ShapeTask

_COLUMNS = ("file", "frame", "time", "name", "category_id", "score", "x", "y", "width", "height")


@contextmanager
def writing_detections(
    json: str | Path | None,
    csv: str | Path | None,
    further: Sequence[str] = (),
    tasks: Sequence["ShapeTask"] = (),
) -> Iterator[Callable[[Detections], None]]:
    """Yield a function that adds a row for each detection. The spreadsheet also gets the keys `further`."""
    shapes = {task.result_key: task.headings() for task in tasks if task.headings()}
    headings = [*_COLUMNS, *further, *chain(*shapes.values())]
    with ExitStack() as stack:
        add_item = stack.enter_context(writing_json_list(Path(json))) if json else None
        add_row = stack.enter_context(writing_csv(Path(csv), headings)) if csv else None

        def add(found: Detections) -> None:
            origin = {"file": str(found.file), "frame": found.frame, "time": found.time}
            for item in found.to_list() if json or csv else ():
                if add_item:
                    add_item({key: value for key, value in origin.items() if value is not None} | item)
                if add_row:
                    figures = round(item["score"], 4), *(round(value, 2) for value in item["bbox"])
                    own = item["name"], item["category_id"], *figures, *(item[key] for key in further)
                    cells = (
                        round(item[key][place], 3) if place < len(item[key]) else None
                        for key, names in shapes.items()
                        for place in range(len(names))
                    )
                    add_row([*origin.values(), *own, *cells])

        yield add


@contextmanager
def writing_counts(
    path: str | Path | None, names: Sequence[str]
) -> Iterator[Callable[[str, Counter[str]], None]]:
    """Yield a function that adds a row: what was counted in, and how many of each class."""
    if not path:
        yield lambda place, counts: None
        return
    names = [name for name in dict.fromkeys(names) if name != UNUSED]
    headings = [f"{name} (class)" if name in ("file", "total") else name for name in names]
    with writing_csv(Path(path), ["file", *headings, "total"]) as add:
        yield lambda place, counts: add([place, *(counts[name] for name in names), counts.total()])
