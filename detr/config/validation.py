"""A config key's annotation and range as a pydantic type, which converts and checks its values."""

import dataclasses
from functools import cache
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BeforeValidator, Field, InstanceOf, TypeAdapter

from detr.config.annotations import alternatives

Bounds = tuple[float | None, float | None, float | None]  # least, above, most


def validate(field: dataclasses.Field, value: Any) -> Any:
    """`value` in the field's type. Raises ValueError if it has no such form, or is out of range."""
    annotation: Any = field.type
    if value == "" or (value == [] and str in alternatives(annotation)):
        raise ValueError("it is empty")
    bounds = field.metadata["least"], field.metadata["above"], field.metadata["most"]
    # A key that takes text converts nothing: in `train.resume=1`, the 1 is a folder and not true.
    strict = str in alternatives(annotation)
    return _adapter(annotation, bounds).validate_python(value, strict=strict)


@cache
def _adapter(annotation: Any, bounds: Bounds) -> TypeAdapter:
    return TypeAdapter(_constrained(annotation, bounds))


def _constrained(annotation: Any, bounds: Bounds) -> Any:
    """`annotation`, with the bounds on every number in it."""
    if len(kinds := alternatives(annotation)) > 1:
        members = tuple(_constrained(kind, bounds) for kind in kinds)
        return Union[members]  # noqa: UP007 (built at run time)
    if get_origin(annotation) is list:
        return list[_constrained(get_args(annotation)[0], bounds)]  # type: ignore[misc]
    if annotation in (int, float):
        least, above, most = bounds
        in_range = Field(ge=least, gt=above, le=most, allow_inf_nan=False if annotation is float else None)
        return Annotated[annotation, in_range, BeforeValidator(_refuse_bool)]
    if annotation is str:
        return InstanceOf[str]  # pydantic's own str may refuse a file name that is not valid Unicode
    return annotation


def _refuse_bool(value: Any) -> Any:
    """pydantic would take `train.epochs=yes` for 1."""
    if isinstance(value, bool):
        raise ValueError("true and false are no numbers")
    return value
