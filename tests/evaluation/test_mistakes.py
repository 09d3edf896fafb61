"""What an evaluation says at the thresholds of `predict`, and what it advises."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detr.evaluation.analysis import analyse
from detr.evaluation.mistakes import Mistakes
from detr.structures.classes import Classes
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from detr.structures.settings import InferenceSettings
from tests.data.naming import Not, names
from tests.evaluation.cases import make_split, make_table, random_case
from tests.evaluation.test_report import Page

BOXES = [(image, label, 100 * label, 0, 40, 40) for image in range(12) for label in (0, 1)]
SPLIT = make_split(BOXES)
PETS = replace(
    SPLIT, classes=Classes(("cat", "dog", "owl"), (1, 2, 3))
)  # no sentence has these words by chance
HITS = [(*box, 0.8) for box in BOXES]


def model(side=480, **settings):
    classes = Classes(("B", "a", "other"), (1, 2, 3))
    return InferenceSettings(
        classes=classes, preprocessing=Preprocessing(ShortSide(side, 2 * side)), **settings
    )


def test_the_table_and_the_matrix_use_the_models_own_thresholds():
    table = make_table([(*box, 0.9 if box[1] == 0 else 0.1 + box[0] / 100) for box in BOXES])
    for settings, found in (
        (model(), 0),
        (model(threshold=0.7, class_thresholds={"B": 0.185}), 3),
        (None, 12),
    ):
        evaluation = analyse(SPLIT, table, model=settings)
        cells = {(truth, predicted): count for truth, predicted, count in evaluation.confusion.cells.tolist()}
        assert (cells.get((1, 1), 0), cells.get((1, -1), 0), cells[0, 0]) == (found, 12 - found, 12)
        assert evaluation.class_cells("b")[6] == f"{100 * found / 12:.1f}"
        assert evaluation["per_class"]["b"]["recall"] == 1


@given(st.integers(0, 999))
def test_the_table_agrees_with_the_matrix(seed):
    split, table = random_case(seed, images=4, boxes=9)
    evaluation = analyse(split, table)
    cells = evaluation.confusion.cells
    for name in evaluation.metrics.curves:
        label = split.classes.names.index(name)
        point = evaluation.confusion.operating_point(label)
        row, column = (cells[:, side] == label for side in (0, 1))
        assert point.recall == pytest.approx(cells[row & column, 2].sum() / cells[row, 2].sum())
        assert point.precision == pytest.approx(cells[row & column, 2].sum() / max(1, cells[column, 2].sum()))


def test_each_mistake_says_what_is_beside_it():
    false = [
        (3, 0, 300, 300, 40, 40, 0.95),
        (4, 0, 100, 0, 40, 40, 0.9),
        (5, 0, 0, 0, 40, 38, 0.79),
        (6, 0, 20, 0, 40, 40, 0.99),
        (7, 0, 300, 300, 40, 40, 0.6),
    ]
    mistakes = Mistakes(analyse(PETS, make_table(HITS[:9] + HITS[10:] + false), model=model()).confusion)
    loose, bare, misnamed, second = all_four = mistakes.false(0, 4)
    assert (bare.image, bare.other) == (3, None) and names(bare.caption, "cat", 0.95, Not("dog"))
    assert misnamed.other.tolist() == [100, 0, 40, 40] and names(misnamed.caption, "cat", 0.9, "dog")
    assert [each.image for each in all_four] == [6, 3, 4, 5]
    assert names(loose.caption, "IoU", 0.33) and names(second.caption, "duplicate")
    (missed,) = mistakes.missed(1, 6)
    assert missed.image == 4 and names(missed.caption, "cat")


@pytest.mark.parametrize("corner", [(300, 200), (0, 0), (632, 472)])
def test_a_crop_enlarges_its_object(tmp_path, corner):
    picture = Image.new("RGB", (640, 480))
    picture.paste("lime", (*corner, corner[0] + 8, corner[1] + 8))
    page = Page(tmp_path, make_split([(0, 0, *corner, 8, 8)]), make_table([]), lambda image: picture)
    source = next(attributes["src"] for tag, attributes in page.tags if tag == "img")
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))), int)
    lime, orange = (np.argwhere(pixels[:, :, own] - pixels[:, :, 1 - own] > 100) for own in (1, 0))
    assert np.ptp(orange, axis=0) == pytest.approx([48, 48], abs=2)
    assert lime.mean(0) == pytest.approx(orange.mean(0), abs=2)


@pytest.mark.parametrize(
    ("rows", "settings", "facts"),
    [
        (
            [(*box, 0.9 - box[0] / 20 - n / 100) for box in BOXES for n in (0, 1)],
            model(),
            ["duplicate", "--nms 0.5"],
        ),
        (HITS + [(n, 0, 300, 300, 40, 40, 0.9) for n in range(12)], model(), ["background", "--output"]),
        ([(image, 0, *rest) for image, _, *rest in HITS], model(), ["wrong class", "dog", "cat"]),
        (HITS[::2], model(side=96), ["miss", 8, "data.tile=auto"]),
        (HITS[::2], model(), ["miss", "train.epochs", "dog", Not("cat")]),
        ([(*box[:5], 25, 0.8) for box in BOXES], None, [70, "data.image_size"]),
    ],
)
def test_advice_follows_the_largest_cause(rows, settings, facts):
    (sentence,) = analyse(PETS, make_table(rows), model=settings).advice()
    assert names(sentence, *facts)


def test_a_perfect_model_gets_no_advice():
    assert analyse(SPLIT, make_table(HITS)).advice() == []
