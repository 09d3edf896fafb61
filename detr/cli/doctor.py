"""`detr doctor`."""

import argparse
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

from detr.io.console import log
from detr.io.files import write_json
from detr.io.outputs import FINDINGS, check_outputs

_TOPIC_WIDTH = 15


def add_to(commands: Any) -> None:
    summary = "Show what this machine will train on, and what to install for more."
    parser = commands.add_parser("doctor", help=summary, description=summary)
    parser.add_argument("--json", metavar="FILE", type=Path, help="write the findings to this file")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    check_outputs([(arguments.json, FINDINGS)])

    from detr.api.doctor import examine

    findings = list(examine())
    for finding in findings:
        log.info("%s%s", finding.topic.ljust(_TOPIC_WIDTH), finding.found)
        if finding.remedy:
            log.info("%s", textwrap.indent(finding.remedy, " " * _TOPIC_WIDTH))
    if arguments.json:
        write_json(arguments.json, {"findings": [asdict(finding) for finding in findings]})
