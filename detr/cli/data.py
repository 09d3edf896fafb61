"""`detr data`: check, show, convert and download datasets."""

import argparse
from pathlib import Path
from typing import Any

from detr.cli.options import add_dataset_output, add_set_option, calling


def add_to(commands: Any) -> None:
    parser = commands.add_parser("data", help="Check, show, convert or download a dataset.")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def on_dataset(name: str, meaning: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=meaning, description=meaning)
        action.add_argument(
            "data",
            metavar="PATH",
            help="the dataset's folder, annotation file or data.yaml; or [a,b] to join",
        )
        action.add_argument("overrides", nargs="*", metavar="key=value", help="such as data.format=voc")
        add_set_option(action)
        action.set_defaults(run=calling(f"{name}_data"))
        return action

    action = on_dataset("check", "count images and boxes, and list every problem")
    action.add_argument("--json", type=Path, metavar="FILE", help="write the figures and all problems here")

    action = on_dataset("show", "draw a sheet of images with their boxes")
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

    action = on_dataset("convert", "write the dataset again in another format, with copies of its images")
    add_dataset_output(action)

    meaning = "download a dataset; run it again to go on after a break"
    action = actions.add_parser("download", help=meaning, description=meaning)
    action.add_argument("name", choices=["coco"], help="COCO 2017: 20 GB, and 40 GB while it is unpacked")
    action.add_argument(
        "-o", "--output", type=Path, default=Path("datasets/coco"), metavar="DIR", help="(datasets/coco)"
    )
    action.add_argument("--split", choices=["train", "val"], help="only this one; val is 1 GB")
    action.add_argument("--mirror", metavar="URL", help="a site with the same paths as COCO's own")
    action.set_defaults(run=calling("download_coco", "name"))
