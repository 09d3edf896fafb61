"""What an exported file says about itself. docs/deployment.md describes the format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from detr import __version__
from detr.errors import InputError, first_line
from detr.structures.classes import Classes
from detr.structures.preprocessing import Preprocessing

FORMAT_VERSION = 1
KEY = "relation_detr"
IMAGES, SIZES = "images", "sizes"
OUTPUTS = ("scores", "labels", "boxes")


@dataclass(frozen=True)
class Metadata:
    classes: Classes
    preprocessing: Preprocessing
    threshold: float | None
    class_thresholds: dict[str, float]
    precision: str = "float32"  # or float16, int8, int8-symmetric

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, "written_by": __version__, **asdict(self)})

    @classmethod
    def of(cls, properties: Mapping[str, str], file: object) -> "Metadata":
        """From the `metadata_props` of `file`."""
        if KEY not in properties:
            raise InputError(
                f"{file} does not name its classes and preprocessing: `detr export` did not write it, or "
                f"another tool dropped its metadata. Export it again, or copy the original's entry {KEY}."
            )
        try:
            header = json.loads(properties[KEY])
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{file} has format version {header['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade relation-detr."
                )
            names, ids = header["classes"]["names"], header["classes"]["ids"]
            return cls(
                Classes(tuple(map(str, names)), tuple(map(int, ids))),
                Preprocessing.from_json(header["preprocessing"]),
                header["threshold"],
                dict(header["class_thresholds"]),
                str(header["precision"]),
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"The metadata of {file} is damaged ({first_line(error)}). Export it again."
            ) from error
