"""What is wrong with a dataset, each fault with its file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from detr.io.events import log

MEANINGS = {
    "missing_image": "images not found",
    "unreadable_image": "images that cannot be read",
    "wrong_size": "images of another size than declared",
    "resized_image": "images of another size than declared, settled by data.wrong_size",
    "further_pages": "images with several pages or frames, of which the first is used",
    "guessed_columns": "files whose columns could mean something else",
    "clipped_box": "boxes clipped to the image",
    "swapped_corners": "boxes whose corners were put in order",
    "empty_box": "boxes of no area, dropped",
    "outside_box": "boxes wholly outside the image, dropped",
    "invalid_box": "boxes that are not four finite numbers, dropped",
    "unread_shape": "shapes that give no box, such as points and lines, dropped",
    "bad_outline": "outlines that cannot be read, or do not fit their box or image; only the box is used",
    "bad_angle": "rotated boxes that cannot be read, or do not fit their box or image; only the upright box is used",
    "bad_keypoint": "objects whose keypoints cannot be read, or do not fit their class or image; only the box is used",
    "emptied_image": "images of whose labels no box is left, left out",
    "repeated_image": "images listed several times with different boxes, left out",
    "other_labels": "labels in a second format that disagree with those that are read",
    "several_annotations": "images annotated several times, of which the ground truth or the latest is used",
    "orphan_box": "boxes of an image that is not listed, dropped",
    "unknown_class": "boxes of a class that is not listed, dropped",
    "unnamed_class": "classes without a name, called by their number",
    "repeated_class": "classes listed twice, merged",
    "renumbered_class": "classes numbered differently between splits, joined by name",
    "similar_classes": "class names that differ only in letter case",
    "unlabelled_image": "images without a label file, taken to be empty",
    "unlisted_image": "images without a label file, left out",
    "orphan_labels": "label files without an image, left out",
    "shared_labels": "label files that fit two images, left out with both",
    "unused_labels": "label files of no split, left out",
    "missing_split": "splits whose folder is not there, left out",
    "empty_split": "splits without images or boxes",
    "withheld_image": "training images that another dataset validates or tests on, left out",
    "repeated_box": "boxes given twice",
    "crowded_image": "images with more boxes than queries",
    "duplicate_image": "copies of another image in the same split",
    "leaked_image": "images that are also in another split",
    "uncorrected_image": "images whose labels are still as a model wrote them",
    "untrained_class": "classes with boxes, but none in the training split",
}
BLOCKING = frozenset({"missing_image", "unreadable_image", "wrong_size"})
"""These stop training and evaluation, unless `data.skip_unreadable` is set."""


@dataclass(frozen=True, slots=True)
class Problem:
    kind: str  # a key of MEANINGS
    split: str
    file: str
    detail: str

    def __str__(self) -> str:
        return f"{self.file}: {self.detail}"


def remedy(blocking: Iterable[Problem]) -> str:
    text = "Repair them, or set data.skip_unreadable=true to leave them out."
    if any(problem.kind == "wrong_size" for problem in blocking):
        text += (
            " If the images were resized after labelling, set data.wrong_size=scale_boxes;"
            " if only the declared sizes are wrong, data.wrong_size=keep_boxes."
        )
    return text


def warn_of(problems: Sequence[Problem]) -> None:
    if problems:
        log.warning("The labels have faults; `detr data check` lists them all.\n%s", summarise(problems, 1))


def summarise(problems: Iterable[Problem], examples: int) -> str:
    """A line for each kind with its count, and under it the first few."""
    kinds: dict[str, list[Problem]] = {kind: [] for kind in MEANINGS}
    for problem in problems:
        kinds[problem.kind].append(problem)
    lines = []
    for kind, found in kinds.items():
        if found:
            lines.append(f"  {MEANINGS[kind]}: {len(found):,}")
            lines += [f"    {problem}" for problem in found[:examples]]
    return "\n".join(lines)
