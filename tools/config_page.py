"""Write docs/config.md from the config's own declarations. A test fails if the page is out of date."""

import json
from itertools import groupby
from pathlib import Path

from detr.config import Config
from detr.config.schema import keys_of
from detr.config.values import describe

PAGE = Path(__file__).resolve().parents[1] / "docs" / "config.md"
INTRODUCTION = """# Config keys

A CONFIG is a Python file that defines `config`, the name of a [shipped one](models.md), or a run's `config.yaml`.
Overrides follow it as `key=value`: `train.lr=2e-4`, `train.epochs=null`, `train.freeze=[backbone,encoder]`. Text is
taken as it is typed, so a path needs no quoting beyond the shell's. A config holds plain values; your own code is named
by its import path.

The defaults below are the paper's. `detr train CONFIG --keys` shows a config's own values.
This page is written by `python tools/config_page.py`.
"""


def page() -> str:
    lines = [INTRODUCTION]
    for section, keys in groupby(keys_of(Config()), lambda key: key.name.partition(".")[0]):
        lines += [f"## {section}", "", "| key | default | takes | meaning |", "|---|---|---|---|"]
        for key in keys:
            lines.append(
                f"| `{key.name}` | `{json.dumps(key.value)}` | {describe(key)} | {key.field.metadata['meaning']} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
