"""The `data.*` keys."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from detr.config.setting import setting
from detr.structures.resize import Fit, Resize, ShortSide, Stretch


@dataclass(slots=True)
class DataConfig:
    root: str = setting("datasets/coco", "The dataset's folder, annotation file or data.yaml.")
    format: Literal["auto", "coco", "yolo", "voc"] = setting("auto", "The format of the labels.")
    train_annotations: str | None = setting(None, "The training labels, where they cannot be detected.")
    train_images: str | None = setting(None, "The folder of the training images, likewise.")
    val_annotations: str | None = setting(None, "The validation labels, where they cannot be detected.")
    val_images: str | None = setting(None, "The folder of the validation images, likewise.")
    train_split: str = setting("train", "The split to train on.")
    val_split: str = setting("val", "The split to validate on.")
    hold_out: float = setting(
        0.1,
        "The share held out if there is no validation split; 0 validates on the training images.",
        least=0,
        most=0.9,
    )
    skip_unreadable: bool = setting(
        False, "Leave out and count images that cannot be used, in place of stopping."
    )
    wrong_size: Literal["stop", "scale_boxes", "keep_boxes"] = setting(
        "stop", "What to do where the labels declare another size than the image has."
    )
    classes: list[str] | None = setting(None, "Train on the classes of these names only.")
    keep_empty: bool = setting(True, "Train on images without boxes, as negatives.")
    preset: str = setting("detr", "The training augmentation.")
    flip: bool = setting(True, "Let the preset mirror images.")
    albumentations: list[dict[str, Any]] = setting([], "Added transforms, such as [{name: Blur, p: 0.2}].")
    transforms: list[str] = setting([], "Import paths of your own transforms.")
    plain_epochs: int = setting(0, "The last epochs, in which heavy augmentation is off.", least=0)
    collate: str = setting(
        "pad", "pad (to the batch's largest image), fixed (to one size) or an import path."
    )
    image_size: int = setting(800, "The short side at evaluation. Training sizes scale with it.", least=16)
    max_size: int | None = setting(
        None, "The limit on the long side; null is 1333/800 of image_size.", least=16
    )
    resize: Literal["short_side", "fit", "stretch"] = setting(
        "short_side",
        "short_side keeps the aspect ratio. fit (which pads) and stretch give every image the height "
        "data.image_size and the width data.max_size, or a square if that is null.",
    )
    workers: int | None = setting(
        None, "Loading workers for each process; null shares out the cores.", least=0
    )
    start_method: Literal["auto", "spawn", "fork", "forkserver"] = setting("auto", "How workers are started.")

    @property
    def long_side(self) -> int:
        return self.max_size or self.image_size * 1333 // 800

    def resize_rule(self) -> Resize:
        if self.resize == "short_side":
            return ShortSide(self.image_size, self.long_side)
        size = self.image_size, self.max_size or self.image_size
        return Stretch(size) if self.resize == "stretch" else Fit(size)

    def with_resize_rule(self, rule: Resize) -> Self:
        image_size, max_size = rule.size or rule.sides
        kind: Any = {ShortSide: "short_side", Fit: "fit", Stretch: "stretch"}[type(rule)]
        return replace(self, resize=kind, image_size=image_size, max_size=max_size)
