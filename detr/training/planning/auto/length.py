"""`train.minutes`: the epochs and the evaluations with which a run sets out. The clock then corrects them."""

import math
import time
from dataclasses import replace

import numpy as np
from accelerate.utils import gather_object

from detr.config import load_config
from detr.data.datasets import limited
from detr.data.sampler import MOST_MODEL_LABELLED
from detr.inference.middle_tiles import MiddleTiles
from detr.io.events import duration, log
from detr.structures.split import Split
from detr.training.planning.auto.choices import Choices
from detr.training.planning.auto.timings import Timings, Trial, passes_over
from detr.training.planning.clock import Deadline

_USED = 0.985  # of the time
_FIXED_SECONDS = 8  # starting Python, timing the model at the end, and closing the run
_SECONDS_TO_SAVE = 2  # the checkpoints, weights and plots around an evaluation
_TRIAL_SHARE = 0.008
_EVALUATION_SHARE, _MOST_EVALUATION_SHARE, _MOST_EVALUATIONS = 0.04, 0.11, 6
_FEWEST_TILES = 4
_MOST_CACHING_SHARE = 0.55  # of the time for training; beyond it, more passes over fewer images teach more
_LABELLING_SHARE = 0.35  # of that time, for data.unlabelled
_PASSES_BEFORE_UNLABELLED = 8  # over the labelled pixels: with fewer, a model still has them to learn
_STEPS_TO_TEACH, _LATEST_LABELLING = 900, 0.6  # by then a model has learnt most of what few labels hold
_FEWEST_STEPS = 10
_MOST_PASSES = 300  # over all the pixels; a run that could make more ends early


def fit_length(
    choices: Choices,
    trial: Trial,
    train: Split,
    val: Split,
    spent: float,
    evaluates_first: bool = False,
    unlabelled: int = 0,
) -> tuple[Choices, Deadline]:
    """`spent` seconds have passed already. All processes call this together."""
    seconds, started = 60 * (choices.config.train.minutes or 0), time.monotonic()
    own = trial.timings(train, val, _TRIAL_SHARE * seconds)
    everyone = gather_object([(own, spent + time.monotonic() - started)])
    # All go by the slowest, and so choose alike.
    timings, spent = max(everyone, key=lambda each: each[0].step)

    per_pass = timings.evaluation / len(everyone)
    choices = _limit_val(choices, val, per_pass, _MOST_EVALUATION_SHARE * seconds / (1 + evaluates_first))
    data = choices.config.data
    evaluation = passes_over(limited(val, data.val_limit), data) * per_pass + _SECONDS_TO_SAVE
    left = _USED * seconds - spent - _FIXED_SECONDS
    end, left = time.monotonic() + left, left - evaluates_first * evaluation

    choices = _limit_train(choices, timings, train, processes=len(everyone), left=left - evaluation)
    images = len(limited(train, choices.config.data.train_limit))
    labelling: tuple[float, ...] = ()
    if unlabelled:
        choices, labelling = _limit_unlabelled(
            choices, timings, images, unlabelled, processes=len(everyone), left=left - evaluation
        )
    if any(labelling):  # most samples are then of other images, so more epochs are worth making
        timings = replace(timings, coverage=timings.coverage * (1 - MOST_MODEL_LABELLED))
    choices, deadline = _fit_epochs(
        choices,
        timings,
        images,
        processes=len(everyone),
        evaluation=evaluation,
        left=left - sum(labelling),
        end=end,
    )
    share = min(_LATEST_LABELLING, round(_STEPS_TO_TEACH / choices.config.train.course[0][1], 2))
    if any(labelling) and share > max(choices.config.train.labelling_at):
        choices = choices.choose(
            {"train.labelling_at": [share]}, "Before that, the model knows too little to teach."
        )
    return choices, replace(deadline, labelling=labelling)


def _limit_unlabelled(
    choices: Choices, timings: Timings, images: int, unlabelled: int, *, processes: int, left: float
) -> tuple[Choices, tuple[float, ...]]:
    """As many as the time pays for, beside `images` with labels; and the seconds of each round of labelling."""
    rounds = len(choices.config.train.labelling_at)
    each = [
        (timings.labelling + timings.features * (not number)) / processes + timings.decoding
        for number in range(rounds)
    ]
    affordable = int(_LABELLING_SHARE * left / (sum(each) or 1))
    room = timings.room_for_features - images if timings.features else math.inf
    samples = (left - images * timings.features / processes) / timings.step * _total_batch(choices, processes)
    has_time = samples * timings.coverage / images >= _PASSES_BEFORE_UNLABELLED
    if not has_time or affordable < min(unlabelled, images / 2):
        reason = "In so short a time the labelled images teach more. Raise train.minutes to use the others."
        choices = choices.choose({"data.unlabelled_limit": 0}, reason)
    elif room < min(affordable, unlabelled):
        reason = "data.cache_gb holds the features of no more."
        choices = choices.choose({"data.unlabelled_limit": int(max(0, room))}, reason)
    elif affordable < unlabelled:
        reason = f"Labelling all {unlabelled:,} would take {duration(unlabelled * sum(each))}."
        choices = choices.choose({"data.unlabelled_limit": affordable}, reason)
    limit = choices.config.data.unlabelled_limit
    return choices, tuple(
        seconds * (unlabelled if limit is None else min(limit, unlabelled)) for seconds in each
    )


def _limit_val(choices: Choices, val: Split, per_pass: float, seconds: float) -> Choices:
    """So that an evaluation takes at most `seconds`: fewer tiles of each image first, and then fewer images."""
    data = choices.config.data
    whole = passes_over(val, data) * per_pass
    if whole <= seconds:
        return choices
    reason, values = f"Validating on all {len(val):,} images would take {duration(whole)}.", {}
    if data.tile_side and choices.leaves_open("data.val_tiles"):
        middle = MiddleTiles(data.tile_side, most=max(_FEWEST_TILES, int(seconds / per_pass / len(val)) - 1))
        fewer = replace(data, val_tiles=middle.most)
        if passes_over(val, fewer) < passes_over(val, data) and middle.labels_of(val).box_counts().any():
            data, values = fewer, {"data.val_tiles": middle.most}
    affordable = max(1, int(len(val) * seconds / per_pass / passes_over(val, data)))
    return choices.choose(values | ({"data.val_limit": affordable} if affordable < len(val) else {}), reason)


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
    choices: Choices,
    timings: Timings,
    images: int,
    *,
    processes: int,
    evaluation: float,
    left: float,
    end: float,
) -> tuple[Choices, Deadline]:
    """One evaluation takes `evaluation` seconds, and `left` remain for all of them and the training, until `end`."""
    config, total_batch = choices.config.train, _total_batch(choices, processes)
    steps_an_epoch = math.ceil(images / total_batch)
    pictures, features = (
        min(images, room) for room in (timings.room_for_pictures, timings.room_for_features)
    )
    # Every process decodes the pictures that it keeps for itself, but they share the features.
    once = pictures * timings.decoding + features * timings.features / processes
    again = ((images - pictures) * timings.decoding + (images - features) * timings.features) / processes
    step = timings.step + again / steps_an_epoch

    most = math.ceil(_MOST_PASSES / timings.coverage)
    deadline = Deadline(
        end=end,
        seconds=60 * (config.minutes or 0),
        step=step,
        evaluation=evaluation,
        fewest_steps=_FEWEST_STEPS,
        most_steps=most * steps_an_epoch,
    )

    evaluations = int(np.clip(_EVALUATION_SHARE * left / evaluation, 1, _MOST_EVALUATIONS))
    if choices.leaves_open("train.eval_every") or not config.eval_every:
        left, epoch = left - evaluations * evaluation, step * steps_an_epoch
    else:
        left, epoch = left - evaluation, step * steps_an_epoch + evaluation / config.eval_every
    epochs = (left - once) / epoch if left > once + epoch else left / (once + epoch)
    if epochs * steps_an_epoch < _FEWEST_STEPS:
        log.warning("train.minutes=%g is too short for this model here, and will be overrun.", config.minutes)
    epochs = min(most, float(f"{max(epochs, _FEWEST_STEPS / steps_an_epoch):.3g}"))

    reason = f"A step takes {step:.2g} s and an evaluation {evaluation:.0f} s"
    if timings.features:
        reason += (
            f", and the ViT {duration(min(1, epochs) * features * timings.features / processes)} at first"
        )
    reason += ". More epochs would add little." if epochs == most else "."
    values = {"train.epochs": epochs, "train.eval_every": math.ceil(epochs / evaluations)}
    choices, course = choices.choose(values, reason), [[0, max(1, round(epochs * steps_an_epoch))]]
    return replace(choices, config=load_config(choices.config, {"train.course": course})), deadline


def _total_batch(choices: Choices, processes: int) -> int:
    config = choices.config.train
    return int(config.batch_size) * config.accumulate * processes
