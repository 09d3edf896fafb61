"""Taking the type annotation of a config key apart."""

from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union; any other type alone."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def choices(annotation: Any) -> list[str]:
    """The words that the annotation's `Literal`s allow."""
    literals = (kind for kind in alternatives(annotation) if get_origin(kind) is Literal)
    return [word for literal in literals for word in get_args(literal)]
