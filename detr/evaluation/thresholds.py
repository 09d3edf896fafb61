"""The score thresholds to predict with.

On few boxes the threshold with the best F1 is mostly luck: one late hit can take it deep among the noise. So every
threshold is weighed by how near its F1 is to the best, and by a prior, and the median is taken: a Gibbs posterior.
A class's prior is centred on the shared threshold. As the boxes grow, the weight gathers at the best F1.
"""

import numpy as np
from scipy.special import expit, logit

from detr.evaluation.curves import best_f1
from detr.evaluation.matching import ANY_SIZE, HIT, IGNORED, Matches

# The priors are logistic distributions of a threshold's logit. `benchmarks/evaluation_thresholds.py` tries these.
_USUAL = 0.35
_SPREAD_OF_MODELS, _SPREAD_OF_CLASSES = 0.6, 0.5
# The weight is exp(4 n^(2/3) F1) for n boxes: at that power it is as wide as the best threshold's scatter, n^(-1/3).
_SHARPNESS, _GROWTH = 4.0, 2 / 3
_LOGITS = np.linspace(-12, 12, 4801)
_CANDIDATES = expit(_LOGITS)


def choose_thresholds(matches: Matches) -> tuple[float | None, dict[str, float]]:
    """The shared threshold, and that of each class of which something was found. None if nothing was."""
    scores, outcomes, counts = matches.table.scores, matches.outcomes[ANY_SIZE, 0], matches.box_counts()
    order = np.argsort(-scores)
    shared = _weighed(scores[order], outcomes[order], counts.sum(), _USUAL, _SPREAD_OF_MODELS)
    if shared is None:
        return None, {}
    own = {
        name: _weighed(scores[rows], outcomes[rows], boxes, shared, _SPREAD_OF_CLASSES)
        for name, rows, boxes in zip(matches.split.classes.names, matches.class_rows(), counts, strict=True)
    }
    return shared, {name: threshold for name, threshold in own.items() if threshold is not None}


def _weighed(
    scores: np.ndarray, outcomes: np.ndarray, boxes: int, centre: float, spread: float
) -> float | None:
    """Of detections that come best first."""
    scores, outcomes = scores[outcomes != IGNORED], outcomes[outcomes != IGNORED]
    best = best_f1(scores, outcomes, boxes)
    if best is None:
        return None
    if not (0 <= scores[-1] <= scores[0] <= 1 and 0 < centre < 1):  # a results file may score on any scale
        return best.threshold
    kept = np.searchsorted(-scores, -_CANDIDATES, side="right")
    f1 = 2 * np.append(0, np.cumsum(outcomes == HIT))[kept] / (kept + boxes)
    distance = np.abs(_LOGITS - logit(centre)) / spread
    log_weights = _SHARPNESS * boxes**_GROWTH * f1 - distance - 2 * np.log1p(np.exp(-distance))
    weights = np.exp(log_weights - log_weights.max()).cumsum()
    return float(_CANDIDATES[np.searchsorted(weights, weights[-1] / 2)])
