"""`detr data`: check, show, convert and download datasets."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from detr.cli.options import add_dataset_output, add_set_option
from detr.config import Config, DataConfig, ModelConfig
from detr.config.loading import load_config
from detr.config.schema import stated_values
from detr.errors import InputError
from detr.io.console import log
from detr.io.files import write_json, write_picture
from detr.io.outputs import DATA_CHECK, SHEET, SHEET_MARK, check_outputs
from detr.tasks import SHAPE_TASKS, tasks_of

_EXAMPLES = 10  # of each kind of problem, on the screen
_MOST_PICTURES = 400


def add_to(commands: Any) -> None:
    parser = commands.add_parser("data", help="Check, show, convert or download a dataset.")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def on_dataset(name: str, run: Any, meaning: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=meaning, description=meaning)
        action.add_argument(
            "path",
            metavar="PATH",
            help="the dataset's folder, annotation file or data.yaml; or [a,b] to join",
        )
        action.add_argument("overrides", nargs="*", metavar="key=value", help="such as data.format=voc")
        add_set_option(action)
        action.set_defaults(run=run)
        return action

    action = on_dataset("check", check, "count images and boxes, and list every problem")
    action.add_argument("--json", type=Path, metavar="FILE", help="write the figures and all problems here")

    action = on_dataset("show", show, "draw a sheet of images with their boxes")
    action.add_argument(
        "-o", "--output", type=Path, default=Path("samples.jpg"), metavar="FILE", help="(samples.jpg)"
    )
    action.add_argument("--split", help="(the first that the dataset has)")
    action.add_argument("--preset", help="show the images after this augmentation")
    action.add_argument("--count", type=int, default=12, help="how many images (12)")
    action.add_argument("--seed", type=int, default=0, help="another number picks other images (0)")
    action.add_argument(
        "--no-captions", dest="captions", action="store_false", help="draw boxes without names"
    )

    action = on_dataset(
        "convert", convert, "write the dataset again in another format, with copies of its images"
    )
    add_dataset_output(action)

    meaning = "download a dataset; run it again to go on after a break"
    action = actions.add_parser("download", help=meaning, description=meaning)
    action.add_argument("name", choices=["coco"], help="COCO 2017: 20 GB, and 40 GB while it is unpacked")
    action.add_argument(
        "-o", "--output", type=Path, default=Path("datasets/coco"), metavar="DIR", help="(datasets/coco)"
    )
    action.add_argument("--split", choices=["train", "val"], help="only this one; val is 1 GB")
    action.add_argument("--mirror", metavar="URL", help="a site with the same paths as COCO's own")
    action.set_defaults(run=download)


def check(arguments: argparse.Namespace) -> None:
    from detr.data.check import examine, report, show_report
    from detr.data.datasets import open_dataset
    from detr.data.problems import BLOCKING, Problem, remedy
    from detr.data.rival_labels import disagreements

    config = _config(arguments)
    check_outputs([(arguments.json, DATA_CHECK)])
    dataset = examine(
        open_dataset(config.data, tasks=SHAPE_TASKS), stated_values(config).get("model.queries")
    )
    problems = [*dataset.problems, *disagreements(config.data)]
    has_boxes = any(split.box_counts().any() for split in dataset.splits.values())
    if not has_boxes and not any(problem.kind == "empty_split" for problem in problems):
        problems += [
            Problem("empty_split", name, config.data.root_name, f"{name} has no boxes")
            for name in dataset.splits
        ]
    dataset = replace(dataset, problems=problems)
    show_report(dataset, _EXAMPLES)
    if arguments.json:
        write_json(arguments.json, report(dataset))
    elif len(dataset.problems) > _EXAMPLES:
        log.info("--json FILE lists all %d problems.", len(dataset.problems))
    blocking = [problem for problem in dataset.problems if problem.kind in BLOCKING]
    if blocking and not config.data.skip_unreadable:
        raise InputError(
            f"{len(blocking):,} of the images cannot be used, first {blocking[0]}. {remedy(blocking)}"
        )
    if not has_boxes:
        raise InputError(
            f"{config.data.root_name} has no boxes at all. Mend the problems above, or export the labels again."
        )


def show(arguments: argparse.Namespace) -> None:
    from detr.data.datasets import open_dataset
    from detr.data.show import draw_sheet

    if not 1 <= arguments.count <= _MOST_PICTURES or arguments.seed < 0:
        raise InputError(f"--count must be from 1 to {_MOST_PICTURES}, and --seed at least 0.")
    if arguments.output.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise InputError(f"Cannot draw to {arguments.output}. Name a .jpg or .png file.")
    keys = ("data.preset=", "data.albumentations=", "data.transforms=")
    augmented = arguments.preset or any(override.startswith(keys) for override in arguments.overrides)
    whole = _config(arguments, masks=not augmented)  # a transform for boxes need not carry outlines
    config = whole.data
    config.preset = arguments.preset or config.preset
    check_outputs([(arguments.output, SHEET)])
    dataset = open_dataset(config, tasks=tasks_of(whole.model))
    split = dataset.split(arguments.split or next(iter(dataset.splits)))
    sheet = draw_sheet(
        split, config if augmented else None, arguments.count, arguments.seed, arguments.captions
    )
    write_picture(arguments.output, sheet, SHEET_MARK)
    log.info("Drew the %s split to %s.", split.name, arguments.output)


def convert(arguments: argparse.Namespace) -> None:
    from detr.data.datasets import open_dataset
    from detr.data.problems import summarise
    from detr.data.writing.convert import convert

    config = _config(arguments, masks=True)
    dataset = open_dataset(config.data, tasks=tasks_of(config.model))
    convert(dataset, arguments.output, arguments.format)
    if dataset.problems:
        log.warning("The labels had faults.\n%s", summarise(dataset.problems, 1))
    log.info("Wrote %s to %s.", ", ".join(dataset.splits), arguments.output)


def download(arguments: argparse.Namespace) -> None:
    from detr.data.coco_download import COCO_SITE, download_coco

    splits = [arguments.split] if arguments.split else ["val", "train"]
    download_coco(arguments.output, splits, arguments.mirror or COCO_SITE)


def _config(arguments: argparse.Namespace, masks: bool = False) -> Config:
    """`masks` holds unless the user sets model.masks."""
    from detr.data.scored_split import root_of

    base = Config(data=DataConfig(root=root_of(arguments.path)), model=ModelConfig(masks=masks))
    return load_config(base, arguments.overrides)
