"""`detr train`."""

import argparse
import json
from pathlib import Path
from typing import Any

from detr.cli.options import add_set_option, calling
from detr.config import Config, load_config
from detr.config.loading import shipped_configs
from detr.config.schema import keys_of
from detr.errors import InputError
from detr.io.events import log

_EXAMPLES = """examples:
  detr train auto data.root=my_dataset train.minutes=30
  detr train finetune data.root=my_dataset train.init_from=facebook/detr-resnet-50
  detr train relation_detr --processes 4"""


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="Train or fine-tune a detector.",
        description="Train or fine-tune a detector.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    shipped = ", ".join(shipped_configs())
    parser.add_argument("config", nargs="?", metavar="CONFIG", help=f"a Python file, or one of: {shipped}")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the config")
    parser.add_argument(
        "--processes",
        type=int,
        metavar="N",
        help="one for each GPU, or any number on a CPU",
    )
    parser.add_argument(
        "--keys", action="store_true", help="list every key with its value and meaning, and stop"
    )
    add_set_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.keys:
        config = load_config(arguments.config or Config(), arguments.overrides)
        for key in keys_of(config):
            log.info(
                "%s=%s\n    %s",
                key.name,
                json.dumps(key.value, ensure_ascii=False),
                key.field.metadata["meaning"],
            )
        return
    source = arguments.config
    if not source or ("=" in source and not source.endswith((".py", ".yaml")) and not Path(source).exists()):
        raise InputError("Name a config or a run's folder first, as in: detr train auto data.root=my_dataset")
    calling("train", "keys")(arguments)
