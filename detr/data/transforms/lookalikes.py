"""Hard negatives with no model: the places of a picture that stand out from their surroundings as an object does.

A model's own mistakes would be harder, but a sample would then depend on the weights, and no run could be repeated.
"""

import numpy as np
from scipy.ndimage import uniform_filter

from detr.data.transforms.sample import Sample

_CELLS_A_SIDE, _SURROUNDINGS = 2, 6  # an object spans this many cells, and is compared with this many
_MOST_CELLS = 250_000
_COLOUR_WEIGHT = 0.5  # beside the contrast
_CHOICES = 20


def centre_of_a_lookalike(sample: Sample, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """y and x, as fractions of the picture, of a place outside all boxes that resembles `box`."""
    side, pixels = np.sqrt(np.prod(box[2:] - box[:2])), np.prod(sample.size)
    cell = max(1, round(side / _CELLS_A_SIDE), int(np.ceil(np.sqrt(pixels / _MOST_CELLS))))
    colours = np.asarray(sample.image.reduce(cell), np.float32)  # (rows, columns, 3)
    contrast = colours - uniform_filter(colours, (_SURROUNDINGS, _SURROUNDINGS, 1))
    features = np.concatenate([contrast, _COLOUR_WEIGHT * colours], -1)

    def cells_of(corners: np.ndarray, margin: int) -> tuple[slice, slice]:
        left, top = (corners[:2] // cell - margin).clip(0).astype(int)
        right, bottom = np.ceil(corners[2:] / cell + margin).astype(int)
        return slice(top, bottom), slice(left, right)

    own = features[cells_of(box, 0)].reshape(-1, features.shape[-1])
    distances = np.square(features - own[np.square(own[:, :3]).sum(1).argmax()]).sum(-1)
    for corners in sample.boxes:
        distances[cells_of(corners, 1)] = np.inf
    count = min(_CHOICES, distances.size)
    nearest = np.sort(np.argpartition(distances, count - 1, axis=None)[:count])
    place = np.array(np.unravel_index(rng.choice(nearest), distances.shape))
    return (place + 0.5) * cell / sample.size
