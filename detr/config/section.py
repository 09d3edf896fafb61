"""Which keys the user has stated. A run chooses values only for the others."""

from copy import deepcopy
from dataclasses import fields
from typing import Any, Self


class Section:
    """The base of every config class. A key is stated by assigning it or passing it, whatever its value.

    `_open` has the other keys with their values, so that a list that is changed in place shows too.
    """

    __slots__ = ("_open", "_passed")
    _open: dict[str, Any]
    _passed: frozenset[str]

    def __new__(cls, **named: Any) -> Self:
        self = super().__new__(cls)
        self._open, self._passed = {}, frozenset(named)
        return self

    def __post_init__(self) -> None:
        own = self._values()
        if len(self._passed) == len(own):  # as by `dataclasses.replace`, where only the values can tell
            self._open = type(self)()._values()
        else:
            self._open = deepcopy({name: own[name] for name in own.keys() - self._passed})

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Section) and isinstance(old := getattr(self, name, None), Section):
            value._take_the_place_of(old)
        if not name.startswith("_"):
            self._open = {key: each for key, each in self._open.items() if key != name}
        object.__setattr__(self, name, value)

    def states(self, name: str) -> bool:
        return name not in self._open or self._open[name] != getattr(self, name)

    def leave_open(self, name: str) -> None:
        """Keep the key's value, but as a default."""
        self._open = self._open | {name: deepcopy(getattr(self, name))}

    def _take_the_place_of(self, old: "Section") -> None:
        """Whatever differs from the section that is replaced is meant."""
        for name, value in self._values().items():
            if isinstance(value, Section):
                value._take_the_place_of(getattr(old, name))
        self._open = {name: value for name, value in old._open.items() if name in self._open}

    def _values(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}  # type: ignore[arg-type]
