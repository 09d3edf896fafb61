import base64
import csv
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image

from detr.errors import InputError
from detr.evaluation.analysis import analyse
from detr.evaluation.report import write_class_table, write_page
from detr.evaluation.suspects import find_suspects
from detr.structures.detections import DetectionTable
from tests.data.naming import names
from tests.evaluation.cases import make_split, make_table, perfect_table, random_case

NAMES = ("<script>alert(1)</script>", '" onload="x', "=1+1", "猫, &amp;")
SPLIT = make_split([(0, n, 100 * n, 0, 90, 90) for n in range(4)], names=NAMES, files=["<i>a&b.png"])
TABLE = make_table([(0, 0, 0, 0, 90, 90, 0.8), (0, 2, 100, 0, 90, 90, 0.9)])


class Page(HTMLParser):
    def __init__(self, folder, split, table, read=lambda image: Image.new("RGB", (640, 480), "green")):
        super().__init__()
        self.tags, self.texts = [], []
        evaluation = analyse(split, table)
        write_page(folder / "report.html", evaluation, find_suspects(evaluation.matches), "<u>title", read)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def count(self, wanted):
        return sum(name == wanted for name, _ in self.tags)


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    page = Page(tmp_path, SPLIT, TABLE)
    assert {*NAMES, "<i>a&b.png", "<u>title"} <= set(page.texts)
    assert page.count("script") == page.count("i") == page.count("u") == 0
    for _, attributes in page.tags:
        assert "onload" not in attributes
        assert attributes.get("src", attributes.get("href", "#")).startswith(("data:", "#"))


def test_the_worst_image_shows_found_boxes_blue_and_missed_ones_orange(tmp_path):
    source, _ = [attributes["src"] for tag, attributes in Page(tmp_path, SPLIT, TABLE).tags if tag == "img"][
        -2:
    ]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))
    bottom = pixels[round(90 * len(pixels) / 480)]
    assert (bottom[50].argmax(), bottom[160].argmax(), bottom[600].argmax()) == (2, 0, 1)


def test_absent_images_are_drawn_blank(tmp_path):
    def absent(image):
        raise InputError("not there")

    page = Page(tmp_path, SPLIT, DetectionTable.empty(), absent)
    assert page.count("img") == 2
    readable = Page(tmp_path, SPLIT, DetectionTable.empty())
    assert any(names(text, 4, 0) for text in set(page.texts) - set(readable.texts))  # its caption says more


def test_a_perfect_model_has_no_worst_images(tmp_path):
    assert Page(tmp_path, SPLIT, perfect_table(SPLIT)).count("img") == 0


def test_the_matrix_of_very_many_classes_is_bounded(tmp_path):
    page = Page(tmp_path, *random_case(0, images=4, classes=150, boxes=60, grid=0))
    assert 101 * 101 < page.count("td") < 101 * 101 + 2000


def test_the_csv_holds_no_formula(tmp_path):
    write_class_table(tmp_path / "classes.csv", analyse(SPLIT, TABLE).metrics)
    with (tmp_path / "classes.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows] == [NAMES[0], NAMES[1], "'=1+1", NAMES[3]]
    assert (rows[0]["AP"], rows[1]["AP"], rows[1]["threshold"]) == ("1.0", "0.0", "")
