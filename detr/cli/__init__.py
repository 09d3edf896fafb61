"""The `detr` command. No module here imports torch before a command runs."""

import argparse
import errno
import sys
from collections.abc import Sequence

from detr import __version__
from detr.cli import data, detecting, listing, shipping, training
from detr.cli.printer import print_events, printable, use_utf8
from detr.errors import InputError, RunError
from detr.io.files import DISK_FULL
from detr.runtime import accelerate_internals

# What any command can meet at any file. Other system errors keep their traceback.
_FILE_REMEDIES = {
    errno.EACCES: "Check its permissions, close any program that holds it, or name another place.",
    errno.EROFS: "Name another place to write.",
    errno.ENAMETOOLONG: "Give a shorter name.",
    **dict.fromkeys(DISK_FULL, "Make room, or name another place to write."),
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="detr", description="Train, evaluate and ship DETR-family detectors."
    )
    parser.add_argument("--version", action="version", version=f"relation-detr {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (training, detecting, shipping, data, listing):
        module.add_to(commands)
    return parser


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse ends a list of positionals at the first option, but key=value and sources may stand anywhere.
    listed = next((name for name in ("overrides", "sources") if hasattr(arguments, name)), None)
    if rest and (not listed or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if listed:
        setattr(arguments, listed, [*getattr(arguments, listed), *vars(arguments).pop("set", []), *rest])
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    use_utf8()
    print_events()
    arguments = parse(argv)
    try:
        return arguments.run(arguments) or 0
    except (InputError, RunError) as error:
        _report(str(error))
        return 2 if isinstance(error, InputError) else 1
    except OSError as error:
        if error.errno not in _FILE_REMEDIES:
            raise
        where = f" at {error.filename}" if error.filename else ""
        _report(f"{error.strerror}{where}. {_FILE_REMEDIES[error.errno]}")
        return 1 if error.errno in DISK_FULL else 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 1


def _report(message: str) -> None:
    stream = sys.stdout if accelerate_internals.launcher_repeats_stderr() else sys.stderr
    print(printable(f"Error: {message}"), file=stream, flush=True)
