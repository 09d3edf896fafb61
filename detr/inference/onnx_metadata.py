"""What an exported file says about itself. docs/formats.md describes the format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from onnx import ModelProto, helper
from pydantic import PositiveInt

from detr import __version__
from detr.errors import InputError, first_line
from detr.inference.canvas import Canvas
from detr.structures.detections import BOX_OUTPUTS
from detr.structures.identity import Lineage
from detr.structures.resize import ShortSide
from detr.structures.settings import InferenceSettings
from detr.structures.settings_schema import Schema, validated
from detr.tasks import SHAPE_TASKS, ShapeTask

FORMAT_VERSION = 3
_MOST_LINEAGE_BYTES = 160_000  # 5,000 images
KEY = "relation_detr"
IMAGES, SIZES, RAW_IMAGE = "images", "sizes", "image"


def output_names(tasks: Sequence[ShapeTask]) -> list[str]:
    """The detector's, in their order."""
    return [*BOX_OUTPUTS, *(name for task in tasks for name in task.outputs)]


class _Version(Schema):
    format_version: PositiveInt


class _Export(Schema):
    precision: Literal["float32", "float16", "int8", "int8-symmetric"]
    float_only: list[str] | None = None  # the first release's files do not say
    raw: bool = False
    own_scale: bool = False


@dataclass(frozen=True)
class Metadata:
    settings: InferenceSettings
    trained_sides: tuple[int, int]  # the model's own short and long side, which a fixed size overrules
    float_only: tuple[str, ...] | None  # the paths of the modules that must stay in float32, if the file says
    precision: str = "float32"  # or float16, int8, int8-symmetric
    raw: bool = False  # whether the file takes a picture, and holds all that `settings` describes
    tasks: Sequence[ShapeTask] = ()  # beside boxes
    lineage: Lineage | None = None

    def write_into(self, model: ModelProto) -> None:
        header = {"format_version": FORMAT_VERSION, "written_by": __version__, **self.settings.to_json()}
        header["preprocessing"] |= dict(zip(("short_side", "long_side"), self.trained_sides, strict=True))
        header |= {"precision": self.precision, "float_only": self.float_only, "raw": self.raw}
        header["own_scale"] = isinstance(self.settings.preprocessing.resize, Canvas)
        header |= {task.name: task.to_json() for task in self.tasks}
        if self.lineage:  # a file to ship has no room for the hashes of a large dataset
            trained = self.lineage.trained if len(self.lineage.trained) <= _MOST_LINEAGE_BYTES else b""
            header["lineage"] = Lineage(trained, self.lineage.validated).to_json()
        helper.set_model_props(model, _properties(model) | {KEY: json.dumps(header)})

    @classmethod
    def of(cls, model: ModelProto, file: object) -> "Metadata":
        """`file` is for messages."""
        properties = _properties(model)
        if KEY not in properties:
            raise InputError(
                f"{file} does not name its classes and preprocessing: `detr export` did not write it, or "
                f"another tool dropped its metadata. Export it again, or copy the original's entry {KEY}."
            )
        try:
            header = json.loads(properties[KEY])
            if validated(_Version, header).format_version > FORMAT_VERSION:
                raise InputError(
                    f"{file} has format version {header['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade relation-detr."
                )
            export, settings = validated(_Export, header), InferenceSettings.from_json(header)
            sides = header["preprocessing"]["short_side"], header["preprocessing"]["long_side"]
            if export.own_scale and (steps := settings.preprocessing).size:
                steps = replace(steps, resize=Canvas(steps.size, ShortSide(*sides)))
                settings = replace(settings, preprocessing=steps)
            return cls(
                settings=settings,
                trained_sides=sides,
                float_only=None if export.float_only is None else tuple(export.float_only),
                precision=export.precision,
                raw=export.raw,
                tasks=tuple(
                    task.from_json(header[task.name]).asked() for task in SHAPE_TASKS if header.get(task.name)
                ),
                lineage=Lineage.from_json(header),
            )
        except (ValueError, RecursionError) as error:
            raise damaged_metadata(file, first_line(error)) from error

    def check_inputs(self, model: ModelProto, file: object) -> None:
        steps, inputs = self.settings.preprocessing, model.graph.input
        shapes = {each.name: [axis.dim_value for axis in each.type.tensor_type.shape.dim] for each in inputs}
        fixed = tuple(side for side in shapes.get(IMAGES, ())[2:] if side > 0)  # an open axis has 0
        if set(shapes) != ({IMAGES} if steps.stretch else {IMAGES, SIZES}) or fixed != (steps.size or ()):
            raise damaged_metadata(file, f"size and stretch do not fit the graph's inputs, {shapes}")


def _properties(model: ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def damaged_metadata(file: object, reason: str) -> InputError:
    return InputError(f"The metadata of {file} is damaged ({reason}). Export it again.")
