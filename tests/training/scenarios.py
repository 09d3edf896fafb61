"""What two real processes do for test_processes. One launch serves all, since starting torch is slow."""

import multiprocessing
import os
import signal
from contextlib import suppress
from unittest.mock import patch

import torch

import detr
from detr.training.stepping.memory import MemoryProbe
from detr.training.stepping.step import Stepper
from tests.tiny import REAL_TIME, own_backbone
from tests.training.runs import train, train_auto

# With no noise and no batch statistics, a step depends only on its images.
DIVISIBLE = {
    "model.denoising.label_noise": 0.0,
    "model.denoising.box_noise": 0.0,
    "train.freeze": ["backbone"],
    "train.log_every": 1,
    "train.max_steps": 3,
    "train.checkpoint_every": 1,
    "train.keep_checkpoints": 3,
}
NOISY = {"data.preset": "detr", "train.ema": 0.99, "train.log_every": 3, "train.batch_size": 1}
LEARNING = {"train.batch_size": 4, "train.epochs": 25, "train.eval_every": 25, "train.lr": 2e-3}
ONE_EACH = {"train.batch_size": 1}
# Its name tells nothing of whether all its parameters are used.
OWN_BACKBONE = {"model.backbone.name": "tests.training.scenarios:my_resnet", "train.max_steps": 3}


def my_resnet(pretrained):
    backbone = own_backbone(pretrained)
    backbone.classifier = torch.nn.Linear(8, 10)  # left over, as in a network made for classifying
    return backbone


def run_all(shapes, sparse, folder, stand_in_weights):
    torch.distributed.init_process_group("gloo")
    second = torch.distributed.get_rank() == 1
    train(
        shapes, folder / "divided", DIVISIBLE | ONE_EACH | {"train.init_from": folder / "start.safetensors"}
    )
    train(shapes, folder / "unbroken", NOISY | {"train.checkpoint_every": 3, "train.keep_checkpoints": 9})
    train(shapes, folder / "learned", LEARNING)
    train(shapes, folder / "own_backbone", OWN_BACKBONE)
    train_auto(shapes, folder / "auto", stand_in_weights)
    detr.train(folder / "auto" / "config.yaml", {"train.output_dir": folder / "auto_again"})
    train(
        sparse,
        folder / "sparse",
        ONE_EACH | {"data.keep_empty": True, "train.epochs": 1, "train.log_every": 1},
    )
    for name in REAL_TIME:
        train(shapes, folder / name, NOISY | {"train.max_steps": 3}, name)
        train(shapes, folder / f"{name}_halves", NOISY | {"train.max_steps": 1}, name)
        train(shapes, folder / f"{name}_halves", NOISY | {"train.max_steps": 3, "train.resume": True}, name)

    # Each process finds another limit, and the lower must hold for both.
    with patch.object(MemoryProbe, "fits", lambda _, images, size: images <= (1 if second else 2)):
        keys = {"train.batch_size": 2, "train.init_from": folder / "start.safetensors"}
        train(shapes, folder / "short_of_memory", DIVISIBLE | keys)

    step = Stepper.__call__

    def signalled(self, batches, totals, done):
        if second and done == 3:
            signal.raise_signal(signal.SIGTERM)
        return step(self, batches, totals, done)

    with patch.object(Stepper, "__call__", signalled), suppress(detr.RunError):
        train(shapes, folder / "broken", NOISY)
    train(shapes, folder / "broken", NOISY | {"train.resume": True})

    def poisoned(self, batches, totals, done):
        if done == 1 and second:
            batches[0].images[..., 5, 5] = torch.nan
        return step(self, batches, totals, done)

    with patch.object(Stepper, "__call__", poisoned):
        train(shapes, folder / "poisoned", DIVISIBLE | ONE_EACH | {"train.freeze": []})


def second_dies(shapes, folder):
    if os.environ["RANK"] == "1":
        Stepper.__call__ = lambda *_: os._exit(9)
    train(shapes, folder)


def worker_of_second_dies(shapes, folder):
    step = Stepper.__call__

    def killing(self, batches, totals, done):
        if done == 1 and os.environ["RANK"] == "1":
            multiprocessing.active_children()[0].kill()
        return step(self, batches, totals, done)

    Stepper.__call__ = killing
    train(shapes, folder, ONE_EACH | {"data.workers": 1, "train.epochs": 9, "train.eval_every": 9})
