"""Writing a dataset again, in COCO's layout."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from detr.console import track
from detr.data.datasets import Dataset
from detr.errors import InputError, RunError
from detr.files import make_folder, write_json
from detr.structures.split import Split


def write_coco(dataset: Dataset, folder: Path) -> None:
    """Each split as `annotations/instances_SPLIT.json`, with copies of its images in `SPLIT/`."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already holds something. Name a new or empty folder.")
    splits = [dataset.whole(name) for name in dataset.splits]
    make_folder(folder)
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
            for split in splits:
                names = _copy_images(split, Path(partial, split.name))
                write_json(
                    Path(partial, "annotations", f"instances_{split.name}.json"),
                    _document(split, names),
                    None,
                )
            for made in list(Path(partial).iterdir()):
                made.rename(folder / made.name)
    except OSError as error:
        raise RunError(f"Cannot write {folder}: {error}") from error


def _copy_images(split: Split, folder: Path) -> list[str]:
    folder.mkdir()
    names, taken = [], set()
    for image in track(range(len(split)), f"Copying {split.name} images", len(split)):
        name = split.path(image).name
        while name.casefold() in taken:  # namesakes from different folders
            name = f"{image}_{name}"
        taken.add(name.casefold())
        names.append(name)
        shutil.copyfile(split.path(image), folder / name)
    return names


def _document(split: Split, names: list[str]) -> dict[str, Any]:
    numbered = split.numeric_ids.all()  # most other tools take nothing else
    ids = [split.image_id(image) if numbered else image + 1 for image in range(len(split))]
    columns = (split.box_images(), split.labels, split.boxes, split.areas, split.crowd)
    return {
        "info": {},
        "licenses": [],
        "categories": [
            {"id": own, "name": name}
            for own, name in zip(split.classes.ids, split.classes.names, strict=True)
        ],
        "images": [
            {"id": own, "file_name": name, "height": height, "width": width}
            for own, name, (height, width) in zip(ids, names, split.sizes.tolist(), strict=True)
        ],
        "annotations": [
            {
                "id": row,
                "image_id": ids[image],
                "category_id": split.classes.ids[label],
                "bbox": box,
                "area": area,
                "iscrowd": int(crowd),
            }
            for row, (image, label, box, area, crowd) in enumerate(
                zip(*(c.tolist() for c in columns), strict=True), 1
            )
        ],
    }
