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

_USED = 0.92  # of the time; the rest is for a machine that is slower than it was timed
_FIXED_SECONDS = 6  # starting Python, building the run, and closing it
_SECONDS_TO_SAVE = 2  # the checkpoints, weights and plots around an evaluation
_TRIAL_SHARE = 0.008
_EVALUATION_SHARE, _MOST_EVALUATION_SHARE, _MOST_EVALUATIONS = 0.06, 0.2, 6
_FEW_VAL_IMAGES = 10  # to reach this many, an evaluation may take twice its share
_MOST_CACHING_SHARE = 0.55  # of the time for training; beyond it, more passes over fewer images teach more
_FEWEST_STEPS = 10
_MOST_PASSES = 300  # over all the pixels; a run that could make more ends early


def fit_length(choices: Choices, trial: Trial, train: Split, val: Split, spent: float) -> Choices:
    """`spent` seconds have passed already. All processes call this together."""
    seconds, started = 60 * (choices.config.train.minutes or 0), time.monotonic()
    own = trial.timings(train, val, _TRIAL_SHARE * seconds)
    everyone = gather_object([(own, spent + time.monotonic() - started)])
    # All go by the slowest, and so choose alike.
    timings, spent = max(everyone, key=lambda each: each[0].step)

    per_val_image = timings.evaluation / len(everyone)
    choices = _limit_val(choices, val, per_val_image, seconds)
    evaluation = len(limited(val, choices.config.data.val_limit)) * per_val_image + _SECONDS_TO_SAVE
    left = _USED * seconds - spent - _FIXED_SECONDS

    choices = _limit_train(choices, timings, train, processes=len(everyone), left=left - evaluation)
    images = len(limited(train, choices.config.data.train_limit))
    return _fit_epochs(choices, timings, images, processes=len(everyone), evaluation=evaluation, left=left)


def _limit_val(choices: Choices, val: Split, per_image: float, seconds: float) -> Choices:
    fitting = _MOST_EVALUATION_SHARE * seconds / per_image
    affordable = max(1, int(fitting), min(_FEW_VAL_IMAGES, int(2 * fitting)))
    if affordable >= len(val):
        return choices
    reason = f"Validating on all {len(val):,} images would take {duration(len(val) * per_image)}."
    return choices.choose({"data.val_limit": affordable}, reason)


def _limit_train(choices: Choices, timings: Timings, train: Split, *, processes: int, left: float) -> Choices:
    """Fewer images only help if they can be kept. Otherwise a second pass costs as much as new images do."""
    per_image = timings.decoding + timings.features / processes
    if not per_image:
        return choices
    affordable = max(_total_batch(choices, processes), int(_MOST_CACHING_SHARE * left / per_image))
    room = timings.room_for_features if timings.features else timings.room_for_pictures
    if affordable >= len(train) or affordable > room:
        return choices
    reason = f"Preparing all {len(train):,} images would take {duration(len(train) * per_image)}."
    return choices.choose({"data.train_limit": affordable}, reason)


def _fit_epochs(
    choices: Choices, timings: Timings, images: int, *, processes: int, evaluation: float, left: float
) -> Choices:
    """One evaluation takes `evaluation` seconds, and `left` remain for all of them and the training."""
    config, total_batch = choices.config.train, _total_batch(choices, processes)
    steps_an_epoch = math.ceil(images / total_batch)
    pictures, features = (
        min(images, room) for room in (timings.room_for_pictures, timings.room_for_features)
    )
    # Every process decodes the pictures that it keeps for itself, but they share the features.
    once = pictures * timings.decoding + features * timings.features / processes
    again = ((images - pictures) * timings.decoding + (images - features) * timings.features) / processes
    step = timings.step + again / steps_an_epoch

    evaluations = int(np.clip(_EVALUATION_SHARE * left / evaluation, 1, _MOST_EVALUATIONS))
    if choices.leaves_open("train.eval_every") or not config.eval_every:
        left, epoch = left - evaluations * evaluation, step * steps_an_epoch
    else:
        left, epoch = left - evaluation, step * steps_an_epoch + evaluation / config.eval_every
    epochs = (left - once) / epoch if left > once + epoch else left / (once + epoch)
    if epochs * steps_an_epoch < _FEWEST_STEPS:
        log.warning("train.minutes=%g is too short for this model here, and will be overrun.", config.minutes)
    most = math.ceil(_MOST_PASSES / timings.coverage)
    epochs = min(most, float(f"{max(epochs, _FEWEST_STEPS / steps_an_epoch):.3g}"))

    reason = f"A step takes {step:.2g} s and an evaluation {evaluation:.0f} s"
    if timings.features:
        reason += (
            f", and the ViT {duration(min(1, epochs) * features * timings.features / processes)} at first"
        )
    reason += ". More epochs would add little." if epochs == most else "."
    return choices.choose(
        {"train.epochs": epochs, "train.eval_every": math.ceil(epochs / evaluations)}, reason
    )


def _total_batch(choices: Choices, processes: int) -> int:
    config = choices.config.train
    return int(config.batch_size) * config.accumulate * processes
