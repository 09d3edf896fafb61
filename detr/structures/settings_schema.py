"""What a weights file or an export may say about its way of predicting. Both are held against this."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from detr.structures.tiling import SMALLEST_TILE

SMALLEST_SIDE, LARGEST_SIDE = 16, 16_384
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Bound = Annotated[int, Field(ge=SMALLEST_SIDE, lt=2**31)]
_Side = Annotated[int, Field(ge=SMALLEST_SIDE, le=LARGEST_SIDE)]
_Three = Field(min_length=3, max_length=3)


class Schema(BaseModel):
    """Keys that it does not know are passed over, since a later release may add some."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Classes(Schema):
    names: Annotated[list[str], Field(min_length=1)]
    ids: list[Annotated[int, Field(ge=-(2**63), lt=2**63)]]

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.names) != len(self.ids):
            raise ValueError(f"{len(self.names)} class names but {len(self.ids)} ids")
        return self


class _Preprocessing(Schema):
    short_side: _Bound
    long_side: _Bound
    size: Annotated[list[_Side], Field(min_length=2, max_length=2)] | None
    stretch: bool
    mean: Annotated[list[Annotated[float, Field(ge=-255, le=255)]], _Three]
    std: Annotated[list[Annotated[float, Field(ge=1e-4, le=255)]], _Three]
    pad_multiple: Annotated[int, Field(ge=1, le=1024)]
    antialias: bool
    contrast: Literal["stretch", "fixed"] | Annotated[list[float], Field(min_length=2, max_length=2)]

    @model_validator(mode="after")
    def _of_a_possible_size(self) -> Self:
        # One of the two may be out of reach, which is how a config switches it off.
        if min(self.short_side, self.long_side) > LARGEST_SIDE:
            raise ValueError(f"short_side and long_side are both above {LARGEST_SIDE}")
        if self.stretch and self.size is None:
            raise ValueError("stretch needs a size")
        if isinstance(self.contrast, list) and self.contrast[0] >= self.contrast[1]:
            raise ValueError("contrast needs its black below its white")
        return self


class _Tiling(Schema):
    model_config = ConfigDict(extra="forbid")

    side: Annotated[int, Field(ge=SMALLEST_TILE, lt=2**31)]
    whole_picture: bool = True


class SettingsSchema(Schema):
    classes: _Classes
    preprocessing: _Preprocessing
    threshold: _Fraction | None
    class_thresholds: dict[str, _Fraction]
    tiling: _Tiling | None
    nms: _Fraction | None


class _Lineage(Schema):
    trained: str
    validated: str
    scenes: str


class LineageHeader(Schema):
    lineage: _Lineage | None = None


S = TypeVar("S", bound=Schema)


def validated(schema: type[S], values: Any) -> S:
    """Or a ValueError that names the first key that is wrong, and its value."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key, reason = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        value = "" if isinstance(first["input"], dict) else f" is {first['input']!r:.40}"
        raise ValueError(f"{key}{value}: {reason[0].lower()}{reason[1:]}") from None
