"""`detr models` and `doctor`: what there is to train, to start from, and to run on."""

import argparse
from typing import Any

from detr.cli.command import Command, calling
from detr.config import read_config
from detr.config.catalogue import PUBLISHED, SIZES
from detr.io.events import command, log, show_table


def add_to(commands: Any) -> None:
    summary = "List the shipped configs and the published weights, with their size, cost, licence and AP."
    Command(commands, "models", _models, summary)
    summary = "Show what this machine will train on, and what to install for more."
    Command(commands, "doctor", calling("doctor"), summary).json("the findings")


def _models(arguments: argparse.Namespace) -> None:
    configs = []
    for name, size in SIZES.items():
        config = read_config(name)
        sides = "×".join(map(str, config.data.resize_rule().sides))
        configs.append(
            [name, config.model.backbone.name, sides, f"{size.million_parameters:.1f}", size.gflop]
        )
    show_table(["config", "backbone", "input", "M parameters", "GFLOP"], configs, "Configs, as a CONFIG:")
    show_table(
        ["name", "config", "trained on", "authors' AP", "licence"],
        [
            [name, each.config, each.trained_on, each.ap or "", each.licence]
            for name, each in PUBLISHED.items()
        ],
        "Published weights, as a MODEL:",
    )
    log.info("A licence is that of the model's authors. Objects365 has terms of its own, for academic use.")
    log.info(
        "The config auto chooses its own size, and finetune takes that of a MODEL:\n  %s\n  %s",
        command("detr", "train", "auto", "data.root=YOUR_DATASET"),
        command("detr", "train", "finetune", "data.root=YOUR_DATASET", "train.init_from=dfine_s_coco"),
    )
