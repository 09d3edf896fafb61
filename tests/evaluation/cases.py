"""Splits and detections to score, and pycocotools' opinion of them."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detr.structures.classes import Classes
from detr.structures.detections import DetectionTable
from detr.structures.split import Annotations, Split, Strings


def make_split(rows, images=None, names=("a", "b", "c"), crowd=None, areas=None, ids=None, files=None):
    """`rows` are (image, label, x, y, w, h), in the order of their images."""
    rows = np.array(rows, float).reshape(-1, 6)
    owners = rows[:, 0].astype(int)
    count = images or owners.max() + 1
    ids = list(range(count)) if ids is None else ids
    return Split(
        name="val",
        classes=Classes(tuple(names), tuple(range(1, len(names) + 1))),
        files=Strings(map(str, files or (f"{image}.png" for image in range(count)))),
        ids=Strings(map(str, ids)),
        numeric_ids=np.array([not isinstance(one, str) for one in ids]),
        sizes=np.tile([480, 640], (count, 1)),
        upright=np.ones(count, bool),
        offsets=np.searchsorted(owners, np.arange(count + 1)),
        annotations=Annotations(
            boxes=rows[:, 2:],
            labels=rows[:, 1].astype(int),
            crowd=np.zeros(len(rows), bool) if crowd is None else np.array(crowd, bool),
            areas=rows[:, 4] * rows[:, 5] if areas is None else areas,
        ),
    )


def make_table(rows):
    """`rows` are (image, label, x, y, w, h, score)."""
    rows = np.array(rows, float).reshape(-1, 7)
    return DetectionTable(rows[:, 0].astype(int), rows[:, 1].astype(int), rows[:, 6], rows[:, 2:6])


def random_case(seed, images=8, classes=3, boxes=6, guesses=25, grid=16, crowds=0.15, text_ids=False):
    """A detector of middling skill. On a coarse `grid`, scores, IoUs and size limits all tie often."""
    random = np.random.default_rng(seed)

    def snapped(values):
        return np.round(values / grid) * grid if grid else values

    def anywhere(count, room):
        return np.hstack([random.uniform(0, room, (count, 2)), 16 * 10 ** random.uniform(0, 1, (count, 2))])

    room = 64 if grid else 480
    owners = np.sort(random.integers(images, size=images * boxes))
    truth = np.column_stack(
        [owners, random.integers(classes, size=len(owners)), snapped(anywhere(len(owners), room))]
    )
    rows = []
    for image in range(images):
        own = truth[owners == image]
        near = own[random.integers(len(own), size=min(guesses // 2, 3 * len(own)))] if len(own) else own
        slip = random.uniform(0, 0.3, (len(near), 1))
        near[:, 2:] += random.normal(size=(len(near), 4)) * slip * near[:, [4, 5, 4, 5]]
        near[:, 1] = np.where(
            random.random(len(near)) < 0.15, random.integers(classes, size=len(near)), near[:, 1]
        )
        rest = guesses - len(near)
        stray = np.column_stack(
            [np.full(rest, image), random.integers(classes, size=rest), anywhere(rest, room)]
        )
        scores = np.r_[random.random(len(near)) * (1 - 3 * slip[:, 0]), 0.4 * random.random(rest) ** 4]
        rows.append(np.column_stack([np.vstack([near, stray]), scores.round(1) if grid else scores]))
    found = random.permutation(np.vstack(rows))
    found[:, 2:6] = snapped(np.abs(found[:, 2:6]))
    ids = (random.permutation(images) * 7).tolist()
    split = make_split(
        truth,
        images,
        names=[f"class {label}" for label in range(classes)],
        crowd=random.random(len(truth)) < crowds,
        areas=truth[:, 4] * truth[:, 5] * random.choice([1, 0.6], len(truth)),
        ids=[f"n{one}" for one in ids] if text_ids else ids,
    )
    return split, make_table(found)


def as_coco(split, table):
    """The annotation file's content, and the results file's."""
    ids, categories = [split.image_id(image) for image in range(len(split))], split.classes.ids
    columns = (
        split.box_images(),
        split.labels,
        split.boxes.tolist(),
        split.areas.tolist(),
        split.crowd.tolist(),
    )
    truth = {
        "info": {},
        "images": [
            {"id": one, "file_name": split.files[image], "height": 480, "width": 640}
            for image, one in enumerate(ids)
        ],
        "categories": [
            {"id": one, "name": name} for one, name in zip(categories, split.classes.names, strict=True)
        ],
        "annotations": [
            {
                "id": n,
                "image_id": ids[image],
                "category_id": categories[label],
                "bbox": box,
                "area": area,
                "iscrowd": int(crowd),
            }
            for n, (image, label, box, area, crowd) in enumerate(zip(*columns, strict=True), 1)
        ],
    }
    columns = table.images, table.labels, table.boxes.tolist(), table.scores.tolist()
    results = [
        {"image_id": ids[image], "category_id": categories[label], "bbox": box, "score": score}
        for image, label, box, score in zip(*columns, strict=True)
    ]
    return truth, results


def pycocotools_evaluation(truth, results, max_detections=100):
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = truth
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluation.params.maxDets = [1, 10, max_detections]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def perfect_table(split):
    """The split's own boxes, crowds left out, as detections."""
    return DetectionTable(split.box_images(), split.labels, np.ones(len(split.labels)), split.boxes)[
        ~split.crowd
    ]
