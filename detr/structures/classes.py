"""The classes of a dataset or a model."""

from dataclasses import dataclass

from detr.errors import InputError, did_you_mean

UNUSED = ""
"""The name of a row that stands for no class, as 11 of a published COCO model's 91 do."""


@dataclass(frozen=True)
class Classes:
    """Label `i` is the class `names[i]`, which its dataset numbers `ids[i]`."""

    names: tuple[str, ...]
    ids: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.names) != len(self.ids):
            raise ValueError(f"{len(self.names)} class names but {len(self.ids)} ids")

    def __len__(self) -> int:
        return len(self.names)

    def labels_in(self, other: "Classes") -> list[int]:
        """For each of these classes, the label of the one with the same name in `other`, or -1.

        Letter case is ignored where that leaves one class on each side.
        """
        exact = {name: label for label, name in enumerate(other.names)}
        mine, theirs = self._by_folded_name(), other._by_folded_name()

        def find(name: str) -> int:
            if name in exact:
                return exact[name]
            candidates = theirs.get(name.casefold(), [])
            return candidates[0] if len(candidates) == len(mine[name.casefold()]) == 1 else -1

        return [-1 if name == UNUSED else find(name) for name in self.names]

    def label_of(self, name: str) -> int:
        """Of a class that a user names."""
        (label,) = Classes((str(name),), (0,)).labels_in(self)
        if label < 0:
            known = [known for known in self.names if known != UNUSED]
            hint = did_you_mean(str(name), known) or f" There are: {', '.join(known)}."
            raise InputError(f"There is no class named {name}.{hint}")
        return label

    def joined(self, other: "Classes") -> "Classes":
        """These, then those of `other` that they lack, each with its own id where that is free."""
        names, ids = list(self.names), list(self.ids)
        spare = max((*self.ids, *other.ids), default=0) + 1
        for name, number, label in zip(other.names, other.ids, other.labels_in(self), strict=True):
            if label < 0 and name != UNUSED:
                names.append(name)
                ids.append(number if number not in ids else max(spare, max(ids) + 1))
        return Classes(tuple(names), tuple(ids))

    def _by_folded_name(self) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for label, name in enumerate(self.names):
            groups.setdefault(name.casefold(), []).append(label)
        return groups
