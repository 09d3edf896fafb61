"""A backend whose right answers are known: it finds blocks of pure red, green and blue."""

import numpy as np
from PIL import Image
from scipy import ndimage

from detr.structures.classes import Classes
from detr.structures.detections import Decoded
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from detr.structures.settings import InferenceSettings

COLOURS = ("red", "lime", "blue")


def picture(size, *blocks):
    """`blocks` are (colour, x1, y1, x2, y2)."""
    image = Image.new("RGB", size)
    for colour, *corners in blocks:
        image.paste(colour, corners)
    return image


class BlockFinder:
    """Red scores 0.9, lime 0.6 and blue 0.3. It overlooks what is under 3 pixels across after resizing."""

    batch_size, tasks = 1, ()

    def __init__(self, names=COLOURS, side=128, threshold=0.1, class_thresholds=None):
        self.settings = InferenceSettings(
            classes=Classes(tuple(names), (10, 20, 30)),
            preprocessing=Preprocessing(ShortSide(side, 2 * side)),
            threshold=threshold,
            class_thresholds=class_thresholds or {},
        )
        self.batches = []

    def run(self, images, limit):
        self.batches.append([self.settings.preprocessing.padded(*image.shape[1:]) for image in images])
        rows = np.zeros((len(images), 40, 6), np.float32)
        for mine, image in zip(rows, images, strict=True):
            _, height, width = image.shape
            found = [
                (0.9 - 0.3 * label, label, x.start / width, y.start / height, x.stop / width, y.stop / height)
                for label, channel in enumerate(image)
                for y, x in ndimage.find_objects(ndimage.label(channel > 127)[0])
                if min(x.stop - x.start, y.stop - y.start) >= 3
            ]
            mine[: len(found)] = np.reshape(found, (-1, 6))
        return Decoded(scores=rows[..., 0], labels=rows[..., 1].astype(int), boxes=rows[..., 2:])
