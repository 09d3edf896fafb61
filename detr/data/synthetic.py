"""A small dataset of coloured shapes, drawn on the spot."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from detr.io.files import make_folder, write_json

SHAPES = ("circle", "square", "triangle")
_OVERSAMPLING = 4
_MAX_OVERLAP = 0.1  # of the smaller box


def write_shapes(
    folder: Path | str,
    *,
    train: int,
    val: int,
    size: tuple[int, int] = (128, 128),
    seed: int = 0,
    boxes: tuple[int, int] = (1, 4),
) -> Path:
    """Write pictures of `size` (height, width) in COCO's layout, each with `boxes` (least, most) shapes."""
    folder = Path(folder)
    for place, (split, count) in enumerate((("train", train), ("val", val))):
        if not count:
            continue
        make_folder(folder / split)
        images: list[dict] = []
        annotations: list[dict] = []
        for index in range(count):
            rng = np.random.default_rng([seed, place, index])
            picture, image_id = _background(size, rng), place * train + index + 1
            for left, top, side in _places(size, int(rng.integers(boxes[0], boxes[1] + 1)), rng):
                label = int(rng.integers(len(SHAPES)))
                colour = _colour(rng, saturation=(0.6, 0.95), value=(0.55, 0.9))
                picture.paste(colour, (left, top), _mask(SHAPES[label], side))
                box = {"bbox": [left, top, side, side], "area": side * side, "iscrowd": 0}
                box["segmentation"] = [
                    (_polygon(SHAPES[label]) * side + (left, top)).round(2).ravel().tolist()
                ]
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": image_id, "category_id": label + 1, **box}
                )
            name = f"{image_id:06}.jpg"
            picture.save(folder / split / name, quality=95, subsampling=0)
            images.append({"id": image_id, "file_name": name, "height": size[0], "width": size[1]})
        categories = [{"id": label + 1, "name": name} for label, name in enumerate(SHAPES)]
        document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        write_json(folder / "annotations" / f"instances_{split}.json", document, indent=None)
    return folder


def _colour(
    rng: np.random.Generator, saturation: tuple[float, float], value: tuple[float, float]
) -> tuple[int, ...]:
    channels = colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value))
    return tuple(round(255 * channel) for channel in channels)


def _background(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    corners = np.array([_colour(rng, saturation=(0.03, 0.18), value=(0.88, 1)) for _ in range(4)], np.uint8)
    return Image.fromarray(corners.reshape(2, 2, 3)).resize(size[::-1], Image.Resampling.BICUBIC)


def _places(size: tuple[int, int], count: int, rng: np.random.Generator) -> list[tuple[int, int, int]]:
    """Left, top and side of `count` squares. Where no room is free, the least covered place is taken."""
    places: list[tuple[int, int, int]] = []
    for _ in range(count):
        sides = np.maximum(2, min(size) * rng.uniform(0.2, 0.45, 50)).astype(int)
        lefts, tops = rng.integers(size[1] - sides + 1), rng.integers(size[0] - sides + 1)
        overlap = np.zeros(len(sides))
        for left, top, side in places:
            across = (np.minimum(lefts + sides, left + side) - np.maximum(lefts, left)).clip(0)
            down = (np.minimum(tops + sides, top + side) - np.maximum(tops, top)).clip(0)
            overlap = np.maximum(overlap, across * down / np.minimum(sides, side) ** 2)
        best = overlap.clip(_MAX_OVERLAP).argmin()
        places.append((int(lefts[best]), int(tops[best]), int(sides[best])))
    return places


def _polygon(shape: str) -> np.ndarray:
    """(points, 2) in the unit square."""
    if shape == "circle":
        angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
        return (1 + np.stack([np.cos(angles), np.sin(angles)], 1)) / 2
    return np.array(
        [(0, 1), (1, 1), (0.5, 0)] if shape == "triangle" else [(0, 0), (1, 0), (1, 1), (0, 1)], float
    )


def _mask(shape: str, side: int) -> Image.Image:
    end = side * _OVERSAMPLING - 1
    mask = Image.new("L", (end + 1, end + 1), 255 if shape == "square" else 0)
    if shape == "circle":
        ImageDraw.Draw(mask).ellipse((0, 0, end, end), fill=255)
    elif shape == "triangle":
        ImageDraw.Draw(mask).polygon([(0, end), (end, end), (end / 2, 0)], fill=255)
    return mask.reduce(_OVERSAMPLING)
