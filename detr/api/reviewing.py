"""What `detr eval` does about wrong labels: it finds the suspects, and writes their images as a dataset."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from detr.data.writing.convert import copied_into, warn_of_lost_crowds
from detr.data.writing.folder import new_dataset
from detr.data.writing.label_studio import write_label_studio
from detr.data.writing.labels import WRITERS
from detr.errors import InputError
from detr.evaluation.analysis import Evaluation
from detr.evaluation.report.spreadsheet import SUSPECTS_FILE, write_suspects
from detr.evaluation.suspects import Suspects, find_suspects
from detr.io.events import log
from detr.structures.split import Annotations, Split

_LIKELY = 0.5  # the confidence from which an image is worth a person's time


def suspects_in(evaluation: Evaluation, is_learnt: bool, device: object) -> Suspects:
    """`is_learnt`: whether the model has trained on these images."""
    if not is_learnt:
        return find_suspects(evaluation.matches)
    from detr.inference.embeddings import Embedder  # which imports torch
    from detr.inference.second_opinion import second_opinion

    try:
        embed = Embedder(device)
    except InputError as error:
        log.warning("%s Without it, wrong labels that the model has learnt are not found.", error)
        return find_suspects(evaluation.matches)
    return find_suspects(evaluation.matches, partial(second_opinion, embed, evaluation.split))


def write_suspect_images(
    whole: Split, scored: Split, suspects: Suspects, folder: Path, format_name: str
) -> None:
    """With their labels as they are: of all classes, which `whole` has for the images of `scored`."""
    likely = suspects[suspects.confidence >= _LIKELY]
    if not len(likely):
        log.info("No label is likely to be wrong, so %s is not written.", folder)
        return
    images = list(dict.fromkeys(likely.images.tolist()))  # the likeliest first
    places = np.zeros(len(scored), np.int64)
    places[images] = np.arange(len(images))
    likely = replace(likely, images=places[likely.images])
    warn_of_lost_crowds(chosen := whole.select(images), format_name)
    with new_dataset(folder) as root:
        (split,) = copied_into(root, [chosen], format_name)
        if format_name == "label_studio":
            write_label_studio([split], root, _suggestions(split, scored, likely))
        else:
            WRITERS[format_name].write([split], root)
        write_suspects(
            root / SUSPECTS_FILE, scored.classes, [Path(file).name for file in split.files], likely
        )
    log.info(f"Wrote {len(split):,} images with {len(likely):,} suspects to {folder}.")


def _suggestions(split: Split, scored: Split, suspects: Suspects) -> Split:
    """Its images, with only what the model suggests for each suspect. For a spurious one that is the label."""
    labels = np.where(suspects.suggested_labels < 0, suspects.labels, suspects.suggested_labels)
    objects = Annotations.of_boxes(
        suspects.suggested_boxes, np.take(scored.classes.labels_in(split.classes), labels)
    )
    order = np.argsort(suspects.images, kind="stable")
    offsets = np.searchsorted(suspects.images[order], np.arange(len(split) + 1))
    return replace(split, offsets=offsets, annotations=replace(objects, scores=suspects.confidence)[order])
