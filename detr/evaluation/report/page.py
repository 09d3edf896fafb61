"""The report's page. It has no scripts and loads nothing, so it can be mailed or archived."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from detr.evaluation.analysis import CLASS_HEADINGS, Evaluation, class_cells
from detr.evaluation.causes import CAUSES
from detr.evaluation.confusion import Confusion
from detr.evaluation.metrics import Metrics, points
from detr.evaluation.report.charts import CURVES, MATRIX_CLASSES, confusion_matrix, curve_chart, mistake_text
from detr.evaluation.report.gallery import ReadPicture, worst_images
from detr.evaluation.report.markup import Markup, table, tag
from detr.files import write_text

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_page(path: Path, evaluation: Evaluation, title: str, read: ReadPicture) -> None:
    """Write the report of a split that has boxes."""
    metrics, confusion, split = evaluation.metrics, evaluation.confusion, evaluation.split
    sections = {
        "Figures": _figures(evaluation),
        "Causes": _causes(evaluation),
        "Classes": _classes(metrics),
        "Curves": _curves(metrics),
        "Confusion": _confusion(confusion),
        "Worst images": _gallery(confusion, read),
    }
    anchors = {name: name.lower().replace(" ", "-") for name in sections}
    facts = f"{len(split):,} images, {split.box_counts().sum():,} boxes, {len(metrics.curves):,} classes"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Markup(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))),
    )
    body = tag(
        "body",
        tag("h1", title),
        tag("p", f"Split {split.name}: {facts}. Figures are in points, out of 100."),
        tag("nav", (tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items())),
        (tag("section", tag("h2", name), parts, id=anchors[name]) for name, parts in sections.items()),
    )
    write_text(path, f"<!doctype html>\n{tag('html', head, body, lang='en')}\n")


def _figures(evaluation: Evaluation) -> list[Markup]:
    metrics = evaluation.metrics
    pairs = zip(metrics.headings(), metrics.figures.values(), strict=True)
    tiles = (tag("div", tag("small", heading), tag("b", points(value))) for heading, value in pairs)
    spread = "There are too few images for an interval on AP."
    if evaluation.interval:
        low, high = map(points, evaluation.interval)
        spread = f"The 95% interval on AP, from resampling the images, is {low} to {high}."
    sizes = "Small objects (s) cover under 32² pixels, and large ones (l) over 96²."
    return [tag("div", tiles, class_="tiles"), tag("p", f"{spread} {sizes}")]


def _causes(evaluation: Evaluation) -> list[Markup]:
    ranked = sorted(evaluation.causes.items(), key=lambda item: -item[1].AP50)
    most = ranked[0][1].AP50 or 1
    rows = (
        (cause.replace("_", " "), points(cost.AP50), _bar(cost.AP50 / most, "wrong"), CAUSES[cause])
        for cause, cost in ranked
    )
    return [
        tag("p", "The AP50 that would be gained by putting right one kind of mistake, and no other."),
        table(("cause", "AP50 lost", "", "meaning"), rows, class_="list causes"),
    ]


def _classes(metrics: Metrics) -> list[Markup]:
    ranked = sorted(metrics.curves, key=lambda name: metrics.per_class[name].AP or 0)
    rows = (
        (*class_cells(name, metrics.per_class[name]), _bar(metrics.per_class[name].AP or 0, "right"))
        for name in ranked
    )
    parts = [
        tag(
            "p",
            "Worst first. Precision, recall and F1 are at IoU 0.5 and the score threshold with the best F1.",
        ),
        table((*CLASS_HEADINGS, "AP"), rows, class_="list"),
    ]
    if absent := [name for name in metrics.per_class if name not in metrics.curves]:
        parts.append(tag("p", f"Not scored, having no boxes in this split: {', '.join(absent)}."))
    return parts


def _curves(metrics: Metrics) -> list[Markup]:
    def small(name: str) -> Markup:
        row = metrics.per_class[name]
        point = (row.recall, row.precision) if row.recall and row.precision else None
        caption = tag("figcaption", tag("b", name), " ", tag("small", f"AP {points(row.AP)}"), title=name)
        return tag("figure", caption, curve_chart(metrics.curves[name], 210, 160, point))

    legend = (tag("span", name, class_=f"key {style}") for style, (_, name) in CURVES.items())
    mean = curve_chart(np.mean(list(metrics.curves.values()), axis=0), 560, 320)
    return [
        tag("p", legend, "A dot marks a class's best F1."),
        tag("figure", tag("figcaption", tag("b", "Mean of all classes")), mean, class_="mean"),
        tag("div", map(small, metrics.curves), class_="multiples"),
    ]


def _confusion(confusion: Confusion) -> list[Markup]:
    names = confusion.split.classes.names
    text = (
        f"At IoU 0.5 and a score of {confusion.threshold:.3f} or more. "
        "Rows are the labels, and columns the detections. A cell's shade is its share of the row."
    )
    if len(np.setdiff1d(confusion.cells[:, :2], [-1])) > MATRIX_CLASSES:
        text += f" Only the {MATRIX_CLASSES} classes with the most mistakes are shown."
    mistakes = [
        (mistake_text(names, truth, predicted), f"{count:,}")
        for truth, predicted, count in confusion.cells.tolist()
        if truth != predicted
    ]
    commonest = table(("commonest mistakes", "times"), mistakes[:10], class_="list") if mistakes else ""
    return [tag("p", text), tag("div", confusion_matrix(confusion), commonest, class_="beside")]


def _gallery(confusion: Confusion, read: ReadPicture) -> list[Markup]:
    if not (figures := worst_images(confusion, read)):
        return [tag("p", "No image has a mistake at that threshold.")]
    keys = {"wrong": "missed or false", "right": "found", "crowd": "a crowd, which is not scored"}
    legend = (tag("span", name, class_=f"key {style}") for style, name in keys.items())
    return [tag("p", legend, f"At a score of {confusion.threshold:.3f} or more."), *figures]


def _bar(share: float, style: str) -> Markup:
    return tag("div", tag("div", class_=style, style=f"width: {100 * share:.1f}%"), class_="bar")
