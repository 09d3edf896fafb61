"""The work of `detr data`. `data` is a path or a list of them, and `overrides` holds keys such as `data.format`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from detr.config import Config, DataConfig, load_config
from detr.config.loading import Overrides, override_pairs
from detr.config.schema import stated_values
from detr.data.check import examine, report, show_report
from detr.data.datasets import Dataset, open_dataset
from detr.data.problems import BLOCKING, Problem, remedy, summarise
from detr.data.provenance import uncorrected
from detr.data.rival_labels import disagreements
from detr.data.scored_split import DatasetPaths, root_of
from detr.data.show import draw_sheet
from detr.data.writing.convert import convert
from detr.data.writing.labels import writer_of
from detr.errors import InputError
from detr.io.events import log
from detr.io.files import write_json, write_picture
from detr.io.outputs import DATA_CHECK, SHEET, check_outputs
from detr.tasks import SHAPE_TASKS, tasks_of

_EXAMPLES = 10  # of each kind of problem, on the screen
_MOST_PICTURES = 400


def check_data(
    data: DatasetPaths, overrides: Overrides = (), *, json: str | Path | None = None
) -> dict[str, Any]:
    """Count a dataset's images and boxes, and list every problem. The result is what `json` gets.

    If it could not be trained on as it is, this raises InputError, once `json` is written.
    """
    config = _config(data, overrides)
    check_outputs([(json, DATA_CHECK)])
    dataset = examine(_opened(config), stated_values(config).get("model.queries"))
    problems, name = [*dataset.problems, *disagreements(config.data)], config.data.root_name
    problems += [problem for folder in dataset.folders for problem in uncorrected(folder, dataset.splits)]
    has_boxes = any(split.box_counts().any() for split in dataset.splits.values())
    if not has_boxes and not any(problem.kind == "empty_split" for problem in problems):
        problems += [Problem("empty_split", split, name, f"{split} has no boxes") for split in dataset.splits]
    dataset = replace(dataset, problems=problems)
    show_report(dataset, _EXAMPLES)
    findings = report(dataset)
    if json:
        write_json(Path(json), findings)
    elif len(problems) > _EXAMPLES:
        log.info("--json FILE lists all %d problems.", len(problems))
    blocking = [problem for problem in problems if problem.kind in BLOCKING]
    if blocking and not config.data.skip_unreadable:
        raise InputError(
            f"{len(blocking):,} of the images cannot be used, first {blocking[0]}. {remedy(blocking)}"
        )
    if not has_boxes:
        raise InputError(f"{name} has no boxes at all. Mend the problems above, or export the labels again.")
    return findings


def show_data(
    data: DatasetPaths,
    output: str | Path = "samples.jpg",
    overrides: Overrides = (),
    *,
    split: str | None = None,
    preset: str | None = None,
    count: int = 12,
    seed: int = 0,
    captions: bool = True,
) -> Path:
    """Draw a sheet of `count` images with their labels; with a `preset`, as training would see them."""
    output = Path(output)
    if not 1 <= count <= _MOST_PICTURES or seed < 0:
        raise InputError(f"--count must be from 1 to {_MOST_PICTURES}, and --seed at least 0.")
    if output.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise InputError(f"Cannot draw to {output}. Name a .jpg or .png file.")
    config, keys = _config(data, overrides), dict(override_pairs(overrides)).keys()
    augmented = preset or keys & {"data.preset", "data.albumentations", "data.transforms"}
    config.data.preset = preset or config.data.preset
    check_outputs([(output, SHEET)])
    # A transform for boxes need not carry other shapes.
    dataset = _opened(config, only_asked=bool(augmented))
    shown = dataset.split(split or next(iter(dataset.splits)))
    write_picture(
        output, draw_sheet(shown, config.data if augmented else None, count, seed, captions), *SHEET.marks
    )
    log.info("Drew the %s split to %s.", shown.name, output)
    return output


def convert_data(
    data: DatasetPaths, output: str | Path, overrides: Overrides = (), *, format: str = "coco"
) -> Path:
    """Write the dataset into a new folder, as coco, yolo, voc or label_studio, with copies of its images."""
    config, _ = _config(data, overrides), writer_of(format)
    dataset = _opened(config)
    convert(dataset, Path(output), format)
    if dataset.problems:
        log.warning("The labels had faults.\n%s", summarise(dataset.problems, 1))
    log.info("Wrote %s to %s.", ", ".join(dataset.splits), output)
    return Path(output)


def download_coco(
    output: str | Path = "datasets/coco", *, split: str | None = None, mirror: str | None = None
) -> Path:
    """Fetch COCO 2017, or only its train or val `split`. A second call goes on where the first was cut off."""
    from detr.data import coco_download  # which imports the network's libraries

    if split not in (None, "train", "val"):
        raise InputError(f"COCO has no split {split!r} to download. Give train or val.")
    splits = [split] if split else ["val", "train"]
    coco_download.download_coco(Path(output), splits, mirror or coco_download.COCO_SITE)
    return Path(output)


def _config(data: DatasetPaths, overrides: Overrides) -> Config:
    return load_config(Config(data=DataConfig(root=root_of(data))), overrides)


def _opened(config: Config, only_asked: bool = False) -> Dataset:
    """With all shapes but those that the user has switched off, as with model.masks=false."""
    asked, stated = tasks_of(config.model), stated_values(config)
    others = [task for task in SHAPE_TASKS if f"model.{task.name}" not in stated and not only_asked]
    return open_dataset(config.data, tasks=[*asked, *others])
