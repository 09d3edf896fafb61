"""How a config key is declared: its default, its meaning and its range, in one place."""

from copy import deepcopy
from dataclasses import field
from typing import Any


def setting(
    default: Any,
    meaning: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
) -> Any:
    """A dataclass field. `meaning` goes into errors and the manual; the bounds also hold for a list's items."""
    metadata = {"meaning": meaning, "least": least, "above": above, "most": most}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)
