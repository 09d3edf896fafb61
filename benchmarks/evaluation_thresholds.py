"""How thresholds that are chosen on a few images do on the others, beside those with the best F1.

python benchmarks/evaluation_thresholds.py [RESULTS DATA]...

Without arguments, the detections are simulated. RESULTS is a file from `detr eval --save-results`, on DATA's val.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import expit

import detr
from detr.cli.printer import print_events
from detr.evaluation.curves import best_f1
from detr.evaluation.matching import ANY_SIZE, HIT, IGNORED, Matches, match
from detr.evaluation.metrics import summarise
from detr.io.events import silenced
from detr.structures.detections import DetectionTable
from detr.structures.settings import thresholds_of

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.evaluation.cases import make_split, make_table

SIZES, DRAWS = (2, 5, 10, 20, 50, 200, 1000), 60


def simulated(seed: int, images: int = 2000, classes: int = 5) -> Matches:
    """Models differ in skill and in how high they score, and a model's classes do so too. Some are rare."""
    random = np.random.default_rng(seed)
    level = random.normal(-1, 0.8) + random.normal(0, 0.4, classes)
    skill = random.uniform(0.8, 3) + random.normal(0, 0.4, classes)
    shares = 0.5 ** np.arange(classes)
    owners = np.sort(random.integers(images, size=4 * images))
    labels = random.choice(classes, len(owners), p=shares / shares.sum())
    places = 20.0 * (np.arange(len(owners)) - np.searchsorted(owners, owners))
    truth = np.column_stack([owners, labels, places, np.tile([0, 10, 10], (len(owners), 1))])
    hits = np.column_stack([truth, expit(random.normal(level[labels] + skill[labels] - 1, 1))])
    wrong = random.integers(classes, size=40 * images)
    false = np.column_stack(
        [
            random.integers(images, size=len(wrong)),
            wrong,
            np.tile([0, 100, 10, 10], (len(wrong), 1)),
            expit(random.normal(level[wrong] - 2.2, 0.8)),
        ]
    )
    split = make_split(truth, images, names=list(map(str, range(classes))))
    return match(split, make_table(np.vstack([hits[random.random(len(hits)) < 0.95], false])))


def on_images(matches: Matches, images: np.ndarray) -> Matches:
    table: DetectionTable = matches.table[np.isin(matches.table.images, images)]
    return match(matches.split.select(images), replace(table, images=np.searchsorted(images, table.images)))


def f1_on(matches: Matches, images: np.ndarray, thresholds: list[float]) -> tuple[float, float]:
    """The mean over the classes, and that of all boxes together."""
    table, outcomes, count = matches.table, matches.outcomes[ANY_SIZE, 0], len(thresholds)
    kept = np.isin(table.images, images) & (table.scores >= np.take(thresholds, table.labels))
    hits, shown = (
        np.bincount(table.labels[kept & rows], minlength=count)
        for rows in (outcomes == HIT, outcomes != IGNORED)
    )
    boxes = matches.split.select(images).class_counts()
    return np.mean(2 * hits[boxes > 0] / (shown + boxes)[boxes > 0]), 2 * hits.sum() / (shown + boxes).sum()


def rules(matches: Matches) -> Iterator[list[float]]:
    """The best F1, for a class from 10 boxes on; and the product's."""
    metrics, classes = summarise(matches, None), matches.split.classes
    order = np.argsort(-matches.table.scores)
    best = best_f1(
        matches.table.scores[order], matches.outcomes[ANY_SIZE, 0, order], matches.box_counts().sum()
    )
    own = {
        name: row.threshold for name, row in metrics.per_class.items() if row.threshold and row.boxes >= 10
    }
    yield thresholds_of(classes, best.threshold if best else None, own)
    yield thresholds_of(classes, metrics.threshold, metrics.class_thresholds)


def compare(title: str, models: list[Matches]) -> None:
    print(f"{title}\nimages   mean F1 of the classes: best F1, ours   F1 of all boxes: best F1, ours")
    random, count = np.random.default_rng(0), len(models[0].split)
    for size in (size for size in SIZES if size <= 0.6 * count):
        figures = []
        for draw in range(DRAWS):
            matches, (seen, unseen) = models[draw % len(models)], np.split(random.permutation(count), [size])
            figures.append(
                [f1_on(matches, unseen, each) for each in rules(on_images(matches, np.sort(seen)))]
            )
        print(
            f"{size:6}", *(f"{100 * value:14.1f}" for value in np.mean(figures, axis=0).T.ravel()), flush=True
        )


def main() -> None:
    if len(sys.argv) == 1:
        compare("Simulated", [simulated(seed) for seed in range(30)])
    for results, data in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        with silenced():
            matches = detr.evaluate(data=data, results=results).matches
        compare(results, [matches])


if __name__ == "__main__":
    print_events()
    main()
