"""Writing a dataset again in another format."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from detr.console import log, track
from detr.data.datasets import Dataset
from detr.data.writing.folder import ImageFolder, new_dataset
from detr.data.writing.labels import WRITERS, Writer
from detr.structures.split import Split, Strings


def convert(dataset: Dataset, folder: Path, format_name: str) -> None:
    splits, writer = [dataset.whole(name) for name in dataset.splits], WRITERS[format_name]
    if format_name == "coco":  # as in COCO itself, where each split's images lie beside `annotations`
        writer = replace(writer, images="{split}")
    with new_dataset(folder) as root:
        images = cache(ImageFolder)  # VOC's splits share one
        copies = [
            _copied(split, images(root / writer.images.format(split=split.name)), writer) for split in splits
        ]
        writer.write(copies, root)
    if not writer.has_crowds and (crowds := sum(split.crowd.sum() for split in splits)):
        log.warning("%s has no crowds or difficult boxes, so %d are left out.", format_name, crowds)
    if format_name != "coco" and any(split.unlabelled is not None for split in splits):
        log.warning("Some classes were not looked for on some images. Only --format coco keeps which.")


def _copied(split: Split, folder: ImageFolder, writer: Writer) -> Split:
    def copy(image: int) -> Path:
        if split.upright[image] or writer.declares_sizes:
            return folder.copy(split.path(image))
        return folder.save(split.picture(image), split.path(image).stem, lossless=True)

    images = track(range(len(split)), f"Copying {split.name} images", len(split))
    return replace(split, files=Strings(str(copy(image)) for image in images))
