"""What every table of objects shares: its columns are selected, joined and converted together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

Rows = np.ndarray | slice | Sequence[int]


@dataclass(frozen=True, eq=False, repr=False)
class Instances:
    """The base of a frozen dataclass with one row for each object.

    Every field that holds an array, a tensor or `Outlines` is a column. Other fields, such as the image, describe
    the whole table and are carried along. So a new column needs a new field, and no other change.
    """

    def columns(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if hasattr(value, "shape")}

    def map(self, change: Callable[[Any], Any]) -> Self:
        """The table with `change` applied to every column."""
        return replace(self, **{name: change(column) for name, column in self.columns().items()})

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def __getitem__(self, rows: Rows | int | Any) -> Self:
        """The objects that a mask, a slice or indices select. One index gives a table of one object."""
        rows = [int(rows)] if isinstance(rows, int | np.integer) else rows
        return self.map(lambda column: column[rows])

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        """The rows of all `tables`, in order. What is no column comes from the first."""
        columns = {name: [getattr(table, name) for table in tables] for name in tables[0].columns()}
        return replace(tables[0], **{name: _concatenate(parts) for name, parts in columns.items()})


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if hasattr(parts[0], "join"):  # a column of its own kind, such as `Outlines`
        return parts[0].join(parts)
    import torch  # only tables of tensors need it, and scoring a results file should not wait for it

    return torch.cat(parts)
