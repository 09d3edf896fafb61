"""Reading back what `detr predict --json` or `detr track --json` wrote."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from detr.errors import InputError
from detr.evaluation.results import load_rows
from detr.inference.selection import least_among
from detr.media.frames import Frame
from detr.structures.classes import Classes
from detr.structures.detections import Detections, xywh_to_corners
from detr.structures.settings import Threshold
from detr.tasks import SHAPE_TASKS
from detr.tasks.interface import UnusableShape

_REMEDY = "Name a file from `detr predict --json` or `detr track --json`."


class _Row(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    file: Any  # pydantic takes no name that is not valid Unicode
    name: Any
    category_id: int
    score: float
    bbox: tuple[float, float, float, float]
    frame: int | None = None
    track: int | None = None


class SavedDetections:
    """It stands in for a model."""

    def __init__(self, path: Path, threshold: Threshold, names: Sequence[str] | None) -> None:
        try:
            rows = TypeAdapter(list[_Row]).validate_python(load_rows(path))
        except ValidationError as error:
            place, *key = (fault := error.errors()[0])["loc"]
            where = " ".join([f"detection {int(place) + 1}", *map(str, key[:1])])
            raise InputError(f"{path}: {where}: {fault['msg']}. {_REMEDY}") from None
        if not rows:
            raise InputError(f"{path} holds no detections. {_REMEDY}")
        ids = {str(row.name): row.category_id for row in rows}
        self._path, self.classes = path, Classes(tuple(ids), tuple(ids.values()))
        self._least = least_among(self.classes, [-math.inf] * len(ids), threshold, names)
        # A name is taken from here, as it was written; or else from beside the file, with which it may have moved.
        files = {
            name: Path(name)
            if Path(name).exists() or not (path.parent / name).exists()
            else path.parent / name
            for name in dict.fromkeys(str(row.file) for row in rows)
        }
        self.files = list(dict.fromkeys(files.values()))
        self._rows: dict[tuple[Path | None, int | None], list[_Row]] = defaultdict(list)
        for row in rows:
            self._rows[files[str(row.file)], row.frame].append(row)

    def stream(self, frames: Iterable[Frame]) -> Iterator[Detections]:
        for frame in frames:
            rows, size = self._rows.get((frame.file, frame.number), []), frame.picture.size[::-1]
            found = Detections(
                boxes=xywh_to_corners(np.reshape([row.bbox for row in rows], (-1, 4))),
                scores=np.array([row.score for row in rows]),
                labels=np.array([self.classes.names.index(str(row.name)) for row in rows], np.int64),
                classes=self.classes,
                _picture=frame.picture.copy,
                file=frame.file,
                frame=frame.number,
                time=frame.time,
                size=size,
                tracks=np.array([row.track for row in rows])
                if rows and all(row.track for row in rows)
                else None,
                by_task=self._shapes(rows, frame),
            )
            yield found[found.scores >= self._least[found.labels]]

    def _shapes(self, rows: list[_Row], frame: Frame) -> dict[str, Any]:
        sizes = np.tile(frame.picture.size[::-1], (len(rows), 1))
        values = {task: [getattr(row, task.result_key, None) for row in rows] for task in SHAPE_TASKS}
        try:
            return {task.name: task.from_results(own, sizes) for task, own in values.items() if any(own)}
        except UnusableShape:
            raise InputError(
                f"The shapes in {self._path} do not fit {frame.file}. If the picture has changed, predict again."
            ) from None
