"""The classes that a labelling tool offered, for formats whose labels only name those that occur."""

import re
from pathlib import Path

from detr.data.formats.label_studio import INTERFACE_FILE, MAX_INTERFACE_BYTES
from detr.data.formats.text import class_name, json_values, lone_cell, read_lines
from detr.data.formats.xml_text import elements
from detr.errors import InputError

# CVAT writes name:r,g,b:parts:actions. A spreadsheet quotes that, or has cut it into cells at the colons.
_FIRST_FIELD = re.compile(r""""(?:[^"]|"")*"|[^:]*(?=:)|.*?(?=[\t;]|,(?! )|$)""")


def offered_classes(folder: Path) -> list[str]:
    """From Label Studio's interface, or the list beside a VOC dataset. `detr label` and CVAT write these."""
    names: list[object] = []
    if (file := folder / INTERFACE_FILE).is_file():
        names += [
            each.get("value", "") for each in elements(file, MAX_INTERFACE_BYTES) if each.tag == "label"
        ]
    if (file := folder / "labelmap.txt").is_file():
        fields = (
            lone_cell(_FIRST_FIELD.findall(line.lstrip(",;"))[0]).partition(":")[0]
            for _, line in read_lines(file)
        )
        names += [name for name in fields if name and name[0] != "#"]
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
