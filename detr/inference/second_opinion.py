"""What is in a box, to a classifier that has not seen that image's labels.

A detector repeats the errors of the labels that it has learnt by heart. Cross-validating a detector would take
several trainings; a linear layer on frozen features takes seconds.
"""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from detr.inference.embeddings import Embedder
from detr.io.events import track
from detr.structures.split import Split

_PATCHES, _RIM = 7, 1  # along a crop, and of those on each side of the box
_FOLDS, _FEWEST_EXAMPLES, _MOST_FITTED = 5, 5, 30_000
_PENALTY = 10.0  # on the squared weights, for features of unit variance


def second_opinion(
    embed: Embedder, split: Split, images: np.ndarray, boxes: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """(n, classes + 1) probabilities for boxes (n, 4) on `images`. The last label is the background's."""
    return cross_validated(
        features_of(embed, split, images, boxes), labels, images % _FOLDS, len(split.classes) + 1
    )


def features_of(embed: Embedder, split: Split, images: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    order, parts = np.argsort(images, kind="stable"), []
    owners, starts = np.unique(images[order], return_index=True)
    for image, rows in track(
        zip(owners, np.split(order, starts[1:]), strict=True), "Checking labels", len(owners)
    ):
        picture = split.picture(image)
        parts.append(embed([_around(picture, box) for box in boxes[rows]], _PATCHES, _RIM).astype(np.float16))
    shapes = np.log(
        (boxes[:, 2:] + 1) / np.sqrt(split.sizes[images].prod(1, keepdims=True))
    )  # which stretching hides
    return np.hstack([np.concatenate(parts)[np.argsort(order)], shapes.astype(np.float16)])


def _around(picture: Image.Image, box: np.ndarray) -> Image.Image:
    margin = box[2:] * _RIM / (_PATCHES - 2 * _RIM) + 1
    return picture.crop(tuple(np.rint([*(box[:2] - margin), *(box[:2] + box[2:] + margin)]).astype(int)))


def cross_validated(features: np.ndarray, labels: np.ndarray, folds: np.ndarray, classes: int) -> np.ndarray:
    probabilities, rng = np.full((len(labels), classes), 1 / classes, np.float32), np.random.default_rng(0)
    for fold in np.unique(folds):
        if len(fitted := rng.permutation(np.flatnonzero(folds != fold))[:_MOST_FITTED]):
            known, asked = (
                torch.tensor(features[rows], dtype=torch.float32) for rows in (fitted, folds == fold)
            )
            mean, spread = known.mean(0), known.std(0, correction=0) + 1e-4
            layer = _logistic_regression((known - mean) / spread, torch.tensor(labels[fitted]), classes)
            probabilities[folds == fold] = layer((asked - mean) / spread).softmax(1).detach().numpy()
        # Of a class that it has hardly seen, the classifier has no opinion.
        unseen = (folds == fold) & (np.bincount(labels[fitted], minlength=classes) < _FEWEST_EXAMPLES)[labels]
        probabilities[unseen] = labels[unseen, None] == np.arange(classes)
    return probabilities


@torch.enable_grad()
def _logistic_regression(features: torch.Tensor, labels: torch.Tensor, classes: int) -> torch.nn.Linear:
    layer = torch.nn.utils.skip_init(torch.nn.Linear, features.shape[1], classes)
    optimizer = torch.optim.LBFGS(
        [torch.nn.init.zeros_(each) for each in layer.parameters()],
        max_iter=60,
        line_search_fn="strong_wolfe",
    )
    # Or a rare class's own boxes would be taken for the common class that is most like it.
    weights = torch.bincount(labels, minlength=classes).clamp(min=1) ** -0.5

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(
            layer(features), labels, weights
        ) + _PENALTY * layer.weight.square().sum() / len(labels)
        value.backward()
        return value

    optimizer.step(loss)
    return layer
