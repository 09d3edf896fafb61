"""The named augmentations. Their sizes are stated for a short side of 800, and scale with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detr.config import DataConfig
from detr.data.transforms.crops import AimedCrop, Exposure, Prescaled
from detr.data.transforms.libraries import Albumentations, Torchvision, UserTransform
from detr.data.transforms.sample import Sample, Transform
from detr.data.transforms.sources import CopyPaste, Either, Mixup, Mosaic, Single, Source
from detr.data.transforms.steps import (
    Chain,
    IfCroppable,
    Maybe,
    RandomResize,
    ResizeAndCrop,
    ScaleJitter,
    Turn,
    ZoomOut,
    mirror,
)
from detr.errors import InputError, did_you_mean
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import Fit, Resize, ShortSide, Stretch
from detr.structures.split import Split
from detr.structures.tiling import InputScale

# Each preset, and the one that takes its place in the plain last epochs.
PRESETS = {
    "basic": "basic",
    "hflip": "hflip",
    "multiscale": "multiscale",
    "detr": "multiscale",
    "lsj": "hflip",
    "ssd": "hflip",
    "ssdlite": "hflip",
    "rtdetr": "multiscale",
    "strong_album": "multiscale",
    "mosaic": "hflip",
    "mixup": "hflip",
    "mosaic_mixup": "hflip",
    "copy_paste": "hflip",
    "crops": "crops",
}
_MIXING = ("mosaic", "mixup", "mosaic_mixup", "copy_paste")

_STRONG: list[dict[str, Any]] = [
    {"name": "Affine", "translate_percent": (-0.06, 0.06), "p": 0.5},
    {"name": "RandomBrightnessContrast", "p": 0.4},
    {"name": "OneOf", "transforms": [{"name": "HueSaturationValue"}, {"name": "RGBShift"}], "p": 0.3},
    {"name": "ImageCompression", "quality_range": (60, 95), "p": 0.2},
    {"name": "ChannelShuffle", "p": 0.1},
    {
        "name": "OneOf",
        "transforms": [{"name": n, "blur_limit": (3, 3)} for n in ("Blur", "MedianBlur")],
        "p": 0.1,
    },
]


@dataclass(frozen=True)
class Augmentation:
    source: Source
    transform: Transform
    limit: Resize  # no sample is larger than this would resize it to
    crop_aspect: float | None = None  # a sample has its image's shape, or one no more oblong than this

    def __call__(self, split: Split, index: int, rng: np.random.Generator) -> Sample:
        return self.transform(self.source(split, index, rng), rng).clipped()

    def largest_sizes(self, image_sizes: np.ndarray) -> list[tuple[int, int]]:
        """Sizes (height, width) such that every sample of these images fits into one."""
        shapes = np.unique(image_sizes, axis=0).tolist()
        if self.crop_aspect:
            short, long = min(self.limit.sides), self.limit.sides[1]
            long = min(long, int(short * self.crop_aspect + 1e-6))
            shapes += [[short, long], [long, short]]
        return [self.limit(*shape) for shape in shapes]


def build_augmentation(
    config: DataConfig,
    preprocessing: Preprocessing,
    plain: bool = False,
    *,
    class_counts: Sequence[int] = (),
    cache_bytes: float = 0,
) -> Augmentation:
    """The user's transforms, then a tile if there are any, then the preset.

    plain: leave out the preset's heavy steps, turns and albumentations.
    class_counts: the boxes of each label, by which crops and tiles favour the rare ones.
    cache_bytes: memory for the decoded images from which those are cut.
    """
    if config.preset not in PRESETS:
        raise InputError(
            f"data.preset cannot be {config.preset!r}.{did_you_mean(config.preset, PRESETS)} "
            f"The presets are: {', '.join(PRESETS)}."
        )
    added: list[Transform] = [UserTransform(path) for path in config.transforms]
    reshapes = bool(added)
    if config.albumentations and not plain:
        listed = Albumentations(config.albumentations)
        added, reshapes = [listed, *added], reshapes or listed.moves_boxes
    name = PRESETS[config.preset] if plain else config.preset
    turn = Turn(0 if plain else config.rotation)
    if name != "crops" and not config.tile_side:
        # The user's transforms may count in pixels, so they are given the image at its full size.
        preset = _preset(name, preprocessing, config.flip, reduce=not reshapes)
        crop_aspect = preprocessing.long_side if reshapes else preset.crop_aspect
        return replace(preset, transform=Chain(*added, turn, preset.transform), crop_aspect=crop_aspect)

    resize, scale = preprocessing.resize, InputScale(preprocessing.resize, config.tile_side)
    source = Single(None) if reshapes else Prescaled(scale, cache_bytes)
    crop = AimedCrop(
        side=preprocessing.short_side if config.tile_side else None,
        scale=scale if reshapes else None,
        class_counts=tuple(class_counts),
        whole=resize if config.tile_side else None,
        negatives=config.negatives,
        turn=turn,
    )
    if name == "crops":
        # A crop is no larger than the input.
        side = min(config.crop, resize.sides[0 if resize.size else 1]) if config.crop else crop.side
        flip = Maybe(0.5 if config.flip else 0, mirror)
        more = config.distortion
        crop = replace(crop, side=side, zoom=1.3 + 0.2 * more, stretch=1 + 0.16 * more)
        steps = Chain(*added, crop, Exposure(0.2 + 0.1 * more, gamma=0.25 * more), flip)
        if side and not config.tile_side:
            return Augmentation(source, steps, limit=Stretch((side, side)))
        return Augmentation(source, steps, resize, preprocessing.long_side if reshapes or side else None)
    if name in _MIXING:
        raise InputError(
            f"data.preset={name} mixes whole images, and cannot be used with data.tile. Choose another, such as crops."
        )
    preset = _preset(name, preprocessing, config.flip, reduce=False)
    return replace(preset, source=source, transform=Chain(*added, crop, preset.transform), crop_aspect=1)


def _preset(name: str, preprocessing: Preprocessing, flips: bool, reduce: bool) -> Augmentation:
    resize = preprocessing.resize
    # What crops and mixes images keeps their aspect ratio. Only the last step may stretch.
    size = (
        ShortSide(preprocessing.long_side, 4 * preprocessing.long_side)
        if isinstance(resize, Stretch)
        else resize
    )
    short_side, long_side = size.sides

    def scaled(*sides: int) -> tuple[int, ...]:
        return tuple(round(side * short_side / 800) for side in sides)

    def single(detail: Resize = size) -> Single:
        return Single(detail if reduce else None)

    flip = Maybe(0.5 if flips else 0, mirror)
    as_in_evaluation = RandomResize((resize,))
    # A stretched image fills the input. data.collate=multiscale varies its size without padding.
    sides = (800,) if isinstance(resize, Stretch) else range(480, 801, 32)
    multiscale = RandomResize(tuple(resize.scaled(side, 800) for side in sides))

    if name in ("detr", "strong_album"):
        least, most = scaled(384, 600)
        crop = Maybe(0.5, ResizeAndCrop(scaled(400, 500, 600), least, most))
        strong = [Albumentations(_STRONG)] if name == "strong_album" else []
        source = single(ShortSide(short_side, long_side=2**31))
        return Augmentation(source, Chain(crop, multiscale, flip, *strong), resize, most / least)

    if name == "lsj":
        (side,) = scaled(1024)
        source, jitter = single(Fit((2 * side, 2 * side))), Chain(ScaleJitter(side), flip)
        if resize.size:
            return Augmentation(source, Chain(jitter, as_in_evaluation), resize, crop_aspect=1)
        return Augmentation(source, jitter, Fit((side, side)), crop_aspect=1)

    if name in ("ssd", "ssdlite", "rtdetr"):
        from torchvision.transforms import v2  # slow to import, and only these need it

        # The smallest crop has 0.3 of each side, so no finer detail than this reaches the model.
        detail = ShortSide(short_side * 10 // 3, long_side * 10 // 3)
        zoom_out = Maybe(0.5, ZoomOut(detail, fill=tuple(round(255 * mean) for mean in preprocessing.mean)))
        iou_crop = IfCroppable(Torchvision(v2.RandomIoUCrop()))
        colour = Torchvision(v2.RandomPhotometricDistort())
        steps = {
            "ssd": Chain(zoom_out, iou_crop, as_in_evaluation, colour, flip),
            "ssdlite": Chain(iou_crop, as_in_evaluation, flip),
            "rtdetr": Chain(zoom_out, Maybe(0.8, iou_crop), multiscale, colour, flip),
        }
        return Augmentation(single(detail), steps[name], resize, crop_aspect=2)

    one = single()
    mosaic = Either(Mosaic(size), one)
    sources: dict[str, Source] = {
        "mosaic": mosaic,
        "mixup": Either(Mixup(one, size), one),
        "mosaic_mixup": Either(Mixup(mosaic, size), mosaic),
        "copy_paste": Either(CopyPaste(one, size), one),
    }
    last = multiscale if name == "multiscale" else as_in_evaluation
    return Augmentation(sources.get(name, one), last if name == "basic" else Chain(last, flip), resize)
