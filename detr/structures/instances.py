"""What every table of objects shares: its columns are selected, joined and converted together."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

Rows = np.ndarray | slice | Sequence[int]


@dataclass(frozen=True, eq=False, repr=False)
class Instances:
    """The base of a frozen dataclass with one row for each object.

    Every field that holds an array or a tensor is a column, and so is every entry of `by_task`. Other fields, such
    as the image, describe the whole table and are carried along.
    """

    by_task: Mapping[str, Any] = field(default_factory=dict, kw_only=True)  # see `tasks/interface.py`

    @property
    def corners(self) -> np.ndarray | None:
        """(n, 4, 2) x and y, clockwise, if the objects have rotated boxes. NMS, tiles and drawing then go by those."""
        each = (getattr(shapes, "corners", None) for shapes in self.by_task.values())
        return next((corners for corners in each if corners is not None), None)

    def columns(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {**{name: value for name, value in values.items() if hasattr(value, "shape")}, **self.by_task}

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        """In place of all its `columns()`."""
        own = {name: column for name, column in columns.items() if name not in self.by_task}
        return replace(self, **own, by_task={name: columns[name] for name in self.by_task})

    def map(self, change: Callable[[Any], Any]) -> Self:
        """The table with `change` applied to every column."""
        return self.with_columns({name: change(column) for name, column in self.columns().items()})

    def map_shapes(self, change: Callable[[Any], Any]) -> Self:
        """Likewise for those of `by_task` alone."""
        return replace(self, by_task={name: change(column) for name, column in self.by_task.items()})

    def for_tasks(self, names: Collection[str] = ()) -> Self:
        """Without the shapes of any other."""
        return replace(self, by_task={name: column for name, column in self.by_task.items() if name in names})

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def __getitem__(self, rows: Rows | int | Any) -> Self:
        """The objects that a mask, a slice or indices select. One index gives a table of one object."""
        rows = [int(rows)] if isinstance(rows, int | np.integer) else rows
        return self.map(lambda column: column[rows])

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        """The rows of all `tables`, in order. What is no column comes from the first."""
        each = [table.columns() for table in tables]
        return tables[0].with_columns({name: _concatenate([own[name] for own in each]) for name in each[0]})


def object_array(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if hasattr(parts[0], "join"):  # a task's own kind of column
        return parts[0].join(parts)
    import torch  # only tables of tensors need it, and scoring a results file should not wait for it

    return torch.cat(parts)
