"""The classes that a labelling tool offered, for formats whose labels only name those that occur."""

from pathlib import Path

from detr.data.formats.text import class_name, json_values, read_lines
from detr.data.formats.xml_text import elements
from detr.errors import InputError

_MAX_BYTES = 8 * 2**20


def offered_classes(folder: Path) -> list[str]:
    """From Label Studio's interface, or the list beside a VOC dataset. `detr label` and CVAT write these."""
    names: list[object] = []
    if (file := folder / "label_config.xml").is_file():
        names += [each.get("value", "") for each in elements(file, _MAX_BYTES) if each.tag == "label"]
    if (file := folder / "labelmap.txt").is_file():
        names += [line.partition(":")[0] for _, line in read_lines(file)]
    if (file := folder / "dataset_meta.json").is_file():
        match next(json_values(file)):
            case {"labels": list(listed)}:
                names += listed
            case {"label_map": dict(numbered)}:
                names += numbered.values()
            case dict():
                pass
            case _:
                raise InputError(f'{file} should hold {{"labels": [names]}}. Correct it, or remove it.')
    return list(dict.fromkeys(class_name(str(name)) for name in names))
