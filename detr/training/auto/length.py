"""`train.minutes`: choosing the epochs and the evaluations that fill the time."""

import math
import time

import numpy as np
from accelerate.utils import gather_object

from detr.console import duration, log
from detr.data.datasets import limited
from detr.structures.split import Split
from detr.training.auto.choices import Choices
from detr.training.auto.timings import Timings, Trial

_USED = 0.96  # of the time; the rest is for a machine that slows down
_FIXED_SECONDS = 6  # starting Python, building the run, and closing it
_SECONDS_TO_SAVE = 2  # the checkpoints, weights and plots around an evaluation
_TRIAL_SHARE = 0.008
_EVALUATION_SHARE, _MOST_EVALUATION_SHARE, _MOST_EVALUATIONS = 0.06, 0.2, 6
_FEWEST_VAL_IMAGES = 10
_MOST_CACHING_SHARE = 0.55  # of the time for training; beyond it, more passes over fewer images teach more
_FEWEST_STEPS = 10
_MOST_PASSES = 300  # over all the pixels; a run that could make more ends early


def fit_length(choices: Choices, trial: Trial, train: Split, val: Split, spent: float) -> Choices:
    """`spent` seconds have passed already. All processes call this together."""
    seconds, started = 60 * (choices.config.train.minutes or 0), time.monotonic()
    own = trial.timings(train, val, _TRIAL_SHARE * seconds)
    everyone = gather_object([(own, spent + time.monotonic() - started)])
    timings, spent = max(
        everyone, key=lambda each: each[0].step
    )  # all go by the slowest, and so choose alike

    per_val_image = timings.evaluation / len(everyone)
    if (affordable := max(_FEWEST_VAL_IMAGES, int(_MOST_EVALUATION_SHARE * seconds / per_val_image))) < len(
        val
    ):
        reason = f"Validating on all {len(val):,} images would take {duration(len(val) * per_val_image)}."
        choices = choices.choose({"data.val_limit": affordable}, reason)
    evaluation = len(limited(val, choices.config.data.val_limit)) * per_val_image + _SECONDS_TO_SAVE
    left = _USED * seconds - spent - _FIXED_SECONDS
    return _fit_epochs(choices, timings, train, processes=len(everyone), evaluation=evaluation, left=left)


def _fit_epochs(
    choices: Choices, timings: Timings, train: Split, *, processes: int, evaluation: float, left: float
) -> Choices:
    """One evaluation takes `evaluation` seconds, and `left` remain for all of them and the training."""
    config = choices.config.train
    total_batch = int(config.batch_size) * config.accumulate * processes
    # For each image. Every process decodes all images for itself, but they share the features.
    once = timings.decoding * timings.cached_pictures + timings.features * timings.cached_features / processes
    again = timings.decoding * (1 - timings.cached_pictures) + timings.features * (
        1 - timings.cached_features
    )
    step = timings.step + again * total_batch / processes

    if once and (affordable := max(total_batch, int(_MOST_CACHING_SHARE * (left - evaluation) / once))) < len(
        train
    ):
        reason = f"Preparing all {len(train):,} images would take {duration(len(train) * once)}."
        choices = choices.choose({"data.train_limit": affordable}, reason)
    images = len(limited(train, choices.config.data.train_limit))
    steps_an_epoch = math.ceil(images / total_batch)
    evaluations = int(np.clip(_EVALUATION_SHARE * left / evaluation, 1, _MOST_EVALUATIONS))
    left -= images * once
    if choices.leaves_open("train.eval_every") or not config.eval_every:
        epochs = (left - evaluations * evaluation) / (step * steps_an_epoch)
    else:
        epochs = (left - evaluation) / (step * steps_an_epoch + evaluation / config.eval_every)
    if epochs * steps_an_epoch < _FEWEST_STEPS:
        log.warning("train.minutes=%g is too short for this model here, and will be overrun.", config.minutes)
    most = math.ceil(_MOST_PASSES / timings.coverage)
    epochs = min(most, float(f"{max(epochs, _FEWEST_STEPS / steps_an_epoch):.3g}"))

    reason = f"A step takes {step:.2g} s and an evaluation {evaluation:.0f} s"
    if timings.features:
        reason += f", and the ViT {duration(images * timings.features / processes)} in the first epoch"
    reason += ". More epochs would add little." if epochs == most else "."
    return choices.choose(
        {"train.epochs": epochs, "train.eval_every": math.ceil(epochs / evaluations)}, reason
    )
