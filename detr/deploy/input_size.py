"""How a picture gets to be an export's input."""

import numpy as np

from detr.inference.canvas import Canvas
from detr.structures.resize import Fit, Resize, ShortSide, Stretch
from detr.structures.settings import InferenceSettings
from detr.structures.split import Split


def export_resize(
    settings: InferenceSettings,
    images: Split | None,
    size: tuple[int, int] | None,
    *,
    fixed: bool,
    keep_aspect: bool,
    stretch: bool,
) -> Resize:
    """The model's own rule, as far as the options allow. `fixed` asks for one size, without saying which."""
    own = settings.preprocessing.resize
    if stretch or (isinstance(own, Stretch) and not keep_aspect):
        return Stretch(size or usual_size(settings, images))
    if not isinstance(own, ShortSide):
        return Fit(size or own.size)
    if size:
        return Fit(size) if keep_aspect else Canvas(size, own)
    return Canvas(_room_for_all(settings, images), own) if fixed or keep_aspect else own


def view_sizes(settings: InferenceSettings, split: Split | None) -> np.ndarray:
    """(N, 2) the sizes of what the model is shown of each image; without `split`, of a large 4:3 photo."""
    sizes = split.sizes if split else np.array([[30_000, 40_000]])
    return sizes.clip(max=settings.tiling.side) if settings.tiling else sizes


def usual_size(settings: InferenceSettings, split: Split | None) -> tuple[int, int]:
    """The input's size, before padding, for the median shape of those."""
    shapes = sorted(view_sizes(settings, split).tolist(), key=lambda size: size[0] / size[1])
    return settings.preprocessing.resized(*shapes[len(shapes) // 2])


def _room_for_all(settings: InferenceSettings, split: Split | None) -> tuple[int, int]:
    """The least size that holds every resized view of these images; without `split`, of photos either way up."""
    steps = settings.preprocessing
    if not split:
        _, side = steps.resized(1, 2)  # not `long_side`, which may be out of reach
        return side, side
    sizes = view_sizes(settings, split).tolist()
    if settings.tiling and settings.tiling.whole_picture:
        sizes += split.sizes.tolist()
    heights, widths = zip(*(steps.resized(*size) for size in sizes), strict=True)
    return max(heights), max(widths)
