"""How large each class's boxes are, in the images and at a model's input."""

import numpy as np

from detr.errors import some_of
from detr.io.events import log
from detr.structures.split import Split
from detr.structures.tiling import InputScale

TOO_SMALL = 8  # pixels at the input: one cell of the finest level


def input_sizes(split: Split, scale: InputScale) -> np.ndarray:
    """(N, 2) the height and width of each image at the model's scale."""
    shapes, shape_of = np.unique(split.sizes, axis=0, return_inverse=True)
    return np.array([scale(*shape) for shape in shapes.tolist()])[shape_of.ravel()]


def median_boxes(split: Split, scale: InputScale | None = None) -> dict[str, tuple[float, float]]:
    """The median width and height of each class that has boxes: in the images' pixels, or at `scale`."""
    sides = split.boxes[:, 2:]
    if scale:
        sides = sides * (input_sizes(split, scale) / split.sizes)[split.box_images(), ::-1]
    sides, labels = sides[~split.crowd], split.labels[~split.crowd]
    order = np.argsort(labels, kind="stable")
    present, starts = np.unique(labels[order], return_index=True)
    medians = (np.median(sides[rows], axis=0) for rows in np.split(order, starts[1:]) if len(rows))
    return {
        split.classes.names[label]: (float(w), float(h))
        for label, (w, h) in zip(present, medians, strict=True)
    }


def report_input(split: Split, scale: InputScale) -> None:
    """Say at what size the model sees the images, and warn of classes that it can hardly see."""
    sizes = input_sizes(split, scale)
    typical = int(np.argsort(sizes.prod(1), kind="stable")[len(sizes) // 2])
    (height, width), (new_height, new_width) = split.sizes[typical], sizes[typical]
    tiles = f", in tiles of {scale.tile} of its own pixels" if scale.tile else ""
    log.info(
        "Input: a typical image of %d×%d is seen at %d×%d%s.", width, height, new_width, new_height, tiles
    )

    medians = median_boxes(split, scale).items()
    if small := [f"{name} ({w:.1f}×{h:.1f})" for name, (w, h) in medians if w * h < TOO_SMALL**2]:
        log.warning(
            "At that size the typical box of these classes is under %d pixels, and will seldom be found: %s. "
            "Raise %s.",
            TOO_SMALL,
            some_of(small),
            "data.tile_scale" if scale.tile else "data.image_size, or set data.tile=auto",
        )
