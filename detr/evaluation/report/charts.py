"""The precision-recall curves and the confusion matrix."""

import numpy as np

from detr.evaluation.confusion import Confusion
from detr.evaluation.curves import RECALLS
from detr.evaluation.report.markup import Markup, tag

CURVES = {"iou50": (0, "IoU 0.5"), "iou75": (5, "IoU 0.75"), "iou90": (8, "IoU 0.9")}
MATRIX_CLASSES = 100


def curve_chart(
    precision: np.ndarray, width: int, height: int, point: tuple[float, float] | None = None
) -> Markup:
    """`precision` is (IoUs, recalls); `point` is a recall and a precision to mark."""
    left, top, right, bottom = 40, 8, width - 12, height - 34

    def x(recall: float) -> float:
        return round(left + recall * (right - left), 1)

    def y(value: float) -> float:
        return round(bottom - value * (bottom - top), 1)

    parts = [
        tag("text", "recall", x=x(0.5), y=height - 4, text_anchor="middle"),
        tag("text", "precision", transform=f"translate(10 {y(0.5)}) rotate(-90)", text_anchor="middle"),
    ]
    for tick in np.linspace(0, 1, 6 if width > 300 else 3).tolist():
        parts += [
            tag("path", d=f"M{left} {y(tick)}H{right}M{x(tick)} {top}V{bottom}", class_="grid"),
            tag("text", f"{100 * tick:.0f}", x=x(tick), y=bottom + 15, text_anchor="middle"),
            tag("text", f"{100 * tick:.0f}", x=left - 5, y=y(tick) + 4, text_anchor="end"),
        ]
    for style, (iou, _) in reversed(CURVES.items()):
        line = " ".join(f"{x(r)},{y(p)}" for r, p in zip(RECALLS, precision[iou], strict=True))
        parts.append(tag("polyline", points=line, class_=style))
    if point:
        parts.append(tag("circle", cx=x(point[0]), cy=y(point[1]), r=4))
    return tag(
        "svg", parts, viewBox=f"0 0 {width} {height}", role="img", aria_label="Precision against recall"
    )


def confusion_matrix(confusion: Confusion) -> Markup:
    """The classes that occur; of very many, those with the most mistakes."""
    names, cells = confusion.split.classes.names, confusion.cells
    counts = {(truth, predicted): count for truth, predicted, count in cells.tolist()}
    # Label -1, for nothing, indexes the extra last place.
    totals, mistakes = np.zeros((2, len(names) + 1), int)
    np.add.at(totals, cells[:, 0], cells[:, 2])
    wrong = cells[cells[:, 0] != cells[:, 1]]
    np.add.at(mistakes, wrong[:, :2], wrong[:, 2:])
    present = np.setdiff1d(cells[:, :2], [-1])
    labels = [*sorted(present[np.argsort(-mistakes[present], kind="stable")[:MATRIX_CLASSES]].tolist()), -1]

    def cell(truth: int, predicted: int) -> Markup:
        if not (count := counts.get((truth, predicted))):
            return tag("td")
        strength = 0.15 + 0.6 * count / totals[truth]
        colour = "--right" if truth == predicted else "--wrong"
        style = f"background: rgb(var({colour}) / {strength:.2f})"
        text = f"{count // 1000}k" if count > 999 and len(labels) > 30 else str(count)
        return tag("td", text, style=style, title=f"{mistake_text(names, truth, predicted)}: {count}")

    def heading(label: int, nothing: str) -> Markup:
        name = names[label] if label >= 0 else nothing
        return tag("th", tag("span", name, title=name), class_="class" if label >= 0 else "nothing")

    head = tag("tr", tag("td"), (heading(label, "missed") for label in labels))
    rows = (tag("tr", heading(truth, "false"), (cell(truth, other) for other in labels)) for truth in labels)
    density = "dense" if len(labels) > 30 else "roomy" if len(labels) < 10 else ""
    matrix = tag("table", tag("thead", head), tag("tbody", rows), class_=f"matrix {density}")
    return tag("div", matrix, class_="scroll")


def mistake_text(names: tuple[str, ...], truth: int, predicted: int) -> str:
    if truth < 0:
        return f"false {names[predicted]}"
    if predicted < 0:
        return f"{names[truth]} missed"
    return f"{names[truth]} found" if truth == predicted else f"{names[truth]} taken for {names[predicted]}"
