"""The `data.*` keys."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from detr.config.section import Section
from detr.config.setting import setting
from detr.structures.resize import Fit, Resize, ShortSide, Stretch
from detr.structures.tiling import SMALLEST_TILE, InputScale

if TYPE_CHECKING:
    from detr.media.levels import Contrast


@dataclass(slots=True, kw_only=True)
class DataConfig(Section):
    root: str | list[str] = setting(
        "datasets/coco",
        "The dataset's folder, annotation file or data.yaml; or a list of datasets to join, as [a,b].",
    )
    format: Literal[
        "auto", "coco", "yolo", "voc", "labelme", "cvat", "label_studio", "csv", "imagefolder", "dota"
    ] = setting("auto", "The format of the labels.")
    train_annotations: str | None = setting(None, "The training labels, where they cannot be detected.")
    train_images: str | None = setting(
        None, "The folder of the training images, where it cannot be detected."
    )
    val_annotations: str | None = setting(None, "The validation labels, where they cannot be detected.")
    val_images: str | None = setting(
        None, "The folder of the validation images, where it cannot be detected."
    )
    train_split: str = setting("train", "The split to train on.")
    val_split: str = setting("val", "The split to validate on.")
    hold_out: float | Literal["auto"] = setting(
        "auto",
        "The fraction of images held out if there is no validation split. auto is a tenth, and up to a quarter of a "
        "tiny set; 0 validates on the training images.",
        least=0,
        most=0.9,
    )
    skip_unreadable: bool = setting(False, "Skip and count images that cannot be used, instead of stopping.")
    wrong_size: Literal["stop", "scale_boxes", "keep_boxes"] = setting(
        "stop", "What to do when the size declared in the labels is not the image's."
    )
    classes: list[str] | None = setting(None, "Train only on the classes with these names.")
    keep_empty: bool = setting(True, "Train on images without boxes, as negatives.")
    preset: str = setting("detr", "The augmentation preset for training.")
    flip: bool = setting(True, "Let the preset flip images horizontally.")
    rotation: float = setting(
        0.0,
        "Turn half of the samples by up to so many degrees. With rotated boxes or keypoints, a run chooses it.",
        least=0,
        most=180,
    )
    albumentations: list[dict[str, Any]] = setting(
        [], "Extra albumentations transforms, such as [{name: Blur, p: 0.2}]."
    )
    transforms: list[str] = setting([], "Import paths of your own transforms.")
    plain_epochs: int = setting(0, "The number of final epochs without heavy augmentation.", least=0)
    collate: str = setting(
        "pad",
        "How images are batched: pad (to the largest in the micro-batch), fixed (to one size), multiscale (stretched "
        "images get one random size for each micro-batch; others are padded) or an import path.",
    )
    image_size: int = setting(800, "The short side at evaluation. Training sizes scale with it.", least=16)
    max_size: int | None = setting(
        None, "The limit on the long side; null is 1333/800 of image_size.", least=16
    )
    workers: int | None = setting(
        None, "Data-loading workers per process; null chooses by the number of cores.", least=0
    )
    start_method: Literal["auto", "spawn", "fork", "forkserver"] = setting(
        "auto", "The multiprocessing start method of the workers."
    )
    resize: Literal["short_side", "fit", "stretch"] = setting(
        "short_side",
        "short_side keeps the aspect ratio. fit (which pads) and stretch give every image the height "
        "data.image_size and the width data.max_size, or a square if that is null.",
    )
    tile: int | Literal["auto"] | None = setting(
        None,
        "Train on crops, and predict on tiles, of this side in the image's own pixels; data.image_size is then "
        "unused. auto does so if objects would be too small otherwise.",
        least=SMALLEST_TILE,
    )
    tile_scale: float = setting(
        1.0, "The factor by which a tile is resized for the model; 1 is full resolution.", least=0.01, most=16
    )
    crop: int | None = setting(
        None, "For the preset crops: their side in input pixels; null is the whole input.", least=32
    )
    distortion: float = setting(
        0.0,
        "For the preset crops: from mild zoom and exposure at 0, to more of both, stretching and colour casts at 1.",
        least=0,
        most=2,
    )
    cache_gb: float = setting(
        0.0,
        "Memory for each process in which to keep decoded images (for crops and tiles) and the features of a frozen "
        "model.backbone.context.",
        least=0,
    )
    train_limit: int | None = setting(
        None, "Train on at most this many images, the same ones every time.", least=1
    )
    val_limit: int | None = setting(None, "Likewise for the validation during training.", least=1)
    contrast: Literal["auto", "stretch", "fixed"] | list[float] = setting(
        "auto",
        "For thermal, 12-bit and float images: the values that become [black,white]. auto measures them on the "
        "dataset, stretch on each image, and fixed goes by the file's type. It is saved with the weights.",
    )
    val_tiles: int | None = setting(
        None,
        "With tiles: validate during training on at most this many, from the middle of each image.",
        least=4,
    )
    negatives: float = setting(
        0.0,
        "Of the crops and tiles that are aimed at an object, the share that go to a lookalike with no box instead.",
        least=0,
        most=0.9,
    )
    balance: float = setting(
        0.0,
        "Draw the images of rare classes more often: 0 draws all alike, and 1 tries to make all classes as common.",
        least=0,
        most=1,
    )
    unlabelled: str | list[str] | None = setting(
        None,
        "Photos and videos without labels to learn from too: a folder, a file, a pattern, or a list as [a,b].",
    )
    unlabelled_limit: int | None = setting(None, "Use at most this many of those images and frames.", least=0)

    def conflict(self) -> str | None:
        """What is wrong with these values, and the remedy."""
        if isinstance(scale := self.contrast, list) and (len(scale) != 2 or scale[0] >= scale[1]):
            return (
                f"data.contrast cannot be {scale}. Give black and then a higher white, such as [29000,37000]."
            )
        return None

    @property
    def contrast_rule(self) -> "Contrast":
        """`stretch` while `auto` has not been measured."""
        if isinstance(self.contrast, list):
            return self.contrast[0], self.contrast[1]
        return "stretch" if self.contrast == "auto" else self.contrast

    @property
    def roots(self) -> list[str]:
        return list(map(str, self.root)) if isinstance(self.root, list) else [str(self.root)]

    @property
    def unlabelled_paths(self) -> list[str]:
        paths = self.unlabelled if isinstance(self.unlabelled, list) else [self.unlabelled]
        return [str(path) for path in paths if path]

    @property
    def root_name(self) -> str:
        """For messages."""
        is_from_python = self.train_annotations == placeholder("train")
        return "train_data" if is_from_python else " + ".join(self.roots)

    @property
    def long_side(self) -> int:
        return self.max_size or self.image_size * 1333 // 800

    @property
    def tile_side(self) -> int | None:
        """None too while `auto` has not been planned."""
        return self.tile if isinstance(self.tile, int) else None

    @property
    def scales_batches(self) -> bool:
        return (
            self.collate == "multiscale"
            and self.preset != "crops"
            and isinstance(self.resize_rule(), Stretch)
        )

    def input_scale(self) -> InputScale:
        return InputScale(self.resize_rule(), self.tile_side)

    def resize_rule(self) -> Resize:
        """How a picture, or with `tile` one tile, becomes the model's input."""
        if self.tile_side:
            side = max(SMALLEST_TILE, round(self.tile_side * self.tile_scale))
            return ShortSide(side, side)
        if self.resize == "short_side":
            return ShortSide(self.image_size, self.long_side)
        size = self.image_size, self.max_size or self.image_size
        return Stretch(size) if self.resize == "stretch" else Fit(size)

    def with_resize_rule(self, rule: Resize) -> Self:
        image_size, max_size = rule.size or rule.sides
        kind: Any = {ShortSide: "short_side", Fit: "fit", Stretch: "stretch"}[type(rule)]
        return replace(self, resize=kind, image_size=image_size, max_size=max_size)


def placeholder(split: str) -> str:
    """What stands for a dataset from Python in `data.SPLIT_annotations`, so that a resume cannot take other data."""
    return f"({split}_data)"
