"""How the parts of a detector say what their tensors are for, so that no other code reads meaning into a name."""

from collections.abc import Iterator
from enum import Enum, auto

from torch import nn


class Role(Enum):
    """A module lists its children and tensors that have one in a class attribute: `roles = {"offsets": ...}`."""

    CLASS_ROWS = auto()  # one row for each class; fine-tuning carries them over by class name
    OBJECTNESS_ROW = auto()  # a class head of which only row 0 is used, and means "an object"
    QUERY_ROWS = auto()  # one row for each query; fine-tuning cuts or extends the table
    NAMED_ROWS = auto()  # fine-tuning carries them over by the `row_names` of the module that lists them
    PRETRAINED = auto()  # trains at the backbone's learning rate
    CONTEXT = auto()  # pretrained too, but a ViT, which needs a lower learning rate still
    SAMPLING_OFFSETS = auto()  # trains at the offsets' learning rate
    FLOAT_ONLY = auto()  # stays in float32 in half-precision and int8 exports


def paths_with(role: Role, root: nn.Module) -> Iterator[str]:
    """The dotted paths of all modules and tensors below `root` that were declared to have this role."""
    for prefix, module in root.named_modules():
        for name, declared in getattr(module, "roles", {}).items():
            if declared is role:
                yield f"{prefix}.{name}".removeprefix(".")


def is_inside(name: str, path: str) -> bool:
    """Whether the tensor or module `name` is `path`, or belongs to it."""
    return f"{name}.".startswith(f"{path}.")
