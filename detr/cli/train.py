"""`detr train`."""

import argparse
import json
from typing import Any

from detr.config import Config, load_config
from detr.config.loading import shipped_configs
from detr.config.schema import keys_of
from detr.console import log
from detr.errors import InputError

_EXAMPLES = """examples:
  detr train auto data.root=my_dataset train.minutes=30
  detr train finetune data.root=my_dataset train.init_from=facebook/detr-resnet-50
  detr train relation_detr train.resume=true --processes 4"""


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
        "--processes", type=int, default=1, metavar="N", help="one for each GPU, or any number on a CPU"
    )
    parser.add_argument(
        "--keys", action="store_true", help="list every key with its value and meaning, and stop"
    )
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
    if arguments.config is None or (
        "=" in arguments.config and not arguments.config.endswith((".py", ".yaml"))
    ):
        raise InputError("Name a config first, as in: detr train auto data.root=my_dataset")

    from detr.api.training import train

    train(arguments.config, arguments.overrides, processes=arguments.processes)
