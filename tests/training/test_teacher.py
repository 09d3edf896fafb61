from dataclasses import replace

import numpy as np
import pytest

from detr.structures.classes import Classes
from detr.structures.split import Annotations, Split
from detr.training.planning.teacher import missed_objects
from tests.inference.blocks import COLOURS, BlockFinder, picture

BLOCKS = [("red", 10, 10, 30, 30), ("lime", 60, 60, 90, 80)]


class Teacher(BlockFinder):
    @property
    def module(self):
        return self

    @property
    def classes(self):
        return self.settings.classes

    def cpu(self):
        pass


def labelled(rows):
    """Ten pictures of the two blocks. `rows(image)` are the (label, x, y, width, height) of each."""
    tables = [np.reshape(rows(image), (-1, 5)) for image in range(10)]
    objects = [Annotations.of_boxes(table[:, 1:].astype(float), table[:, 0].astype(int)) for table in tables]
    files, classes = list(map(str, range(10))), Classes(COLOURS, (1, 2, 3))
    split = Split.of_images("train", classes, files=files, sizes=[(128, 128)] * 10, objects=objects)
    return replace(split, pictures=lambda *_: picture((128, 128), *BLOCKS))


RED, LIME = (0, 10, 10, 20, 20), (1, 60, 60, 30, 20)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (lambda image: [RED] if image == 7 else [RED, LIME], [(7, *LIME)]),
        (
            lambda image: [RED, (0, 50, 50, 70, 70) if image == 7 else LIME],
            [],
        ),  # the user saw something there
        (lambda image: [RED] if image > 4 else [RED, LIME], []),  # the user means something else by lime
    ],
)
def test_it_adds_only_the_odd_object_that_no_label_touches(rows, expected):
    found = missed_objects(Teacher(), labelled(rows), None, "cpu")
    assert [
        (image, label, *box)
        for image, label, box in zip(found.images, found.labels, found.boxes.round().tolist(), strict=True)
    ] == expected
