"""`detr data`: check, show, convert, outline and download datasets."""

import argparse
from pathlib import Path
from typing import Any

from detr.cli.command import DATASET, Command, calling


def add_to(commands: Any) -> None:
    parser = commands.add_parser("data", help="Check, show, convert, outline or download a dataset.")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def on_dataset(name: str, summary: str) -> Command:
        command = Command(actions, name, calling(f"{name}_data"), summary)
        command.add("data", "PATH", DATASET)
        command.overrides("such as data.format=voc")
        command.set_option()
        return command

    on_dataset("check", "count images and boxes, and list every problem").json("the figures and all problems")

    show = on_dataset("show", "draw a sheet of images with their boxes")
    show.output("FILE", "default: samples.jpg", default=Path("samples.jpg"))
    show.add("--split", None, "default: the first that the dataset has")
    show.add("--preset", None, "show the images after this augmentation")
    show.count("--count", "how many images", 12)
    show.count("--seed", "another number picks other images", 0)
    show.switch("--no-captions", "draw boxes without names")

    on_dataset(
        "convert", "write the dataset again in another format, with copies of its images"
    ).new_dataset()

    outline = on_dataset("outline", "write the dataset again, with a mask from SAM 2.1 for every box")
    outline.output("DIR", "a new or empty folder; run it again to go on after a break", required=True)
    meaning = "a SAM 2 on the Hugging Face hub, or its folder (default: facebook/sam2.1-hiera-tiny)"
    outline.add("--model", "NAME", meaning, default=argparse.SUPPRESS)
    outline.add("--device", None, "cpu, cuda:N or mps (default: a GPU if there is one)")

    summary = "download a dataset; run it again to go on after a break"
    download = Command(actions, "download", calling("download_coco", "name"), summary)
    download.add("name", None, "COCO 2017: 20 GB, and 40 GB while it is unpacked", choices=["coco"])
    download.output("DIR", "default: datasets/coco", default=Path("datasets/coco"))
    download.add("--split", None, "only this one; val is 1 GB", choices=["train", "val"])
    download.add("--mirror", "URL", "a site with the same paths as COCO's own")
