"""The `detr` command. Each subcommand's module has `add_to(commands)`, and imports torch only when it runs."""

import argparse
import io
import sys
from collections.abc import Sequence

from detr import __version__
from detr.cli import data
from detr.console import printable
from detr.errors import InputError, RunError

COMMANDS: tuple = (data,)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="detr", description="Train, evaluate and ship DETR-family detectors.")
    parser.add_argument("--version", action="version", version=f"relation-detr {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.add_to(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows would otherwise be cp1252
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        return arguments.run(arguments) or 0
    except (InputError, RunError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 1
