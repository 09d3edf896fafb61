"""Hugging Face's ImageFolder: a `metadata.jsonl` beside the images, with a line for each."""

import re
from pathlib import Path

from detr.data.formats.collector import Collector, collecting_reader, file_by_file
from detr.data.formats.objects import BOX_KEYS, objects_in
from detr.data.formats.text import json_values, number, peek

_BOXES = re.compile(rb'"(objects|bbox|bboxes|boxes)"\s*:')


def claims(path: Path) -> bool:
    start = peek(path, 2**20)
    return b'"file_name"' in start and bool(_BOXES.search(start))


def collect(path: Path, collector: Collector) -> None:
    collector.numbered = collector.draft.unnamed_numbers = True
    for row in json_values(path):
        name = str(row["file_name"]).strip()
        image = collector.image(name, path, number(row.get("height")), number(row.get("width")))
        objects = row.get("objects", row if row.keys() & BOX_KEYS else ())
        for label, box, crowd in objects_in(objects, f"{path}, at {name}"):
            collector.box(image, label, box, crowd)


READERS = (
    collecting_reader(
        title="metadata.jsonl",
        precedence=90,
        suffixes=(".jsonl",),
        claims=claims,
        collect=file_by_file(collect),
    ),
)
