"""Where results may go. An output replaces only a file of its own kind that we wrote, and never an input."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from detr.errors import InputError
from detr.io.files import make_writable_folder

_SAMPLED_BYTES = 2**16


@dataclass(frozen=True)
class Kind:
    """Our files of one kind are known by how they begin and end. Those of earlier releases must still fit."""

    title: str
    suffix: str
    head: bytes = b""  # patterns
    tail: bytes = b""

    def describes(self, path: Path) -> bool:
        if not path.is_file():
            return False
        size = path.stat().st_size
        if size == 0:  # as a script makes one to have a name. An empty .txt is an image's labels.
            return path.suffix.lower() == self.suffix
        with path.open("rb") as file:
            head = file.read(_SAMPLED_BYTES)
            file.seek(max(0, size - _SAMPLED_BYTES))
            return bool(re.match(self.head, head, re.DOTALL) and re.search(self.tail, file.read()))


EVALUATION = Kind("an evaluation's figures", ".json", rb'\{\n  "AP": .*\n  "AP_interval": ')
COMPARISON = Kind("a comparison's figures", ".json", rb'\{\n  "differences": \[\n    \{\n      "model": ')
REPORT_PAGE = Kind(
    "an evaluation's page", ".html", rb"\s*<!doctype html>.{,200}default-src \S+; img-src data:; style"
)
CLASS_TABLE = Kind("a table of classes", ".csv", rb"\xef\xbb\xbfclass,id,boxes,AP,AP50,")
RESULTS = Kind(
    "saved detections",
    ".json",
    rb'\[(\]|\{"image_id":[^ ].*?,"category_id":-?\d+,"bbox":\[)',
    rb'(^\[|,"score":[^,]+\})\]\n\Z',
)
PREDICTIONS = Kind("predictions", ".json", rb'\[\n(\]\n|\{"file": )', rb"\n\]\n\Z")
DATA_CHECK = Kind(
    "a dataset's check",
    ".json",
    rb'\{\n  "classes": \[',
    rb'(\n  "problems": \[|"detail": .*\n    \}\n  )\]\n\}\n\Z',
)
BENCHMARK = Kind("a benchmark's figures", ".json", rb'\{\n  "(train_step_s|latency_ms)": ')
FINDINGS = Kind("a machine's findings", ".json", rb'\{\n  "findings": \[\n    \{\n      "topic": "System"')
QUANTIZATION = Kind("a quantization's figures", ".json", rb'\{\n  "float": \{.*\n  "int8": \{')
SHEET_MARK = b"Drawn by detr data show"  # the first release's sheets lack it, and look like any photo
SHEET = Kind("a sheet of samples", ".jpg", rb".{,128}" + SHEET_MARK)
# Protobuf writes a model's metadata after its graph.
FLOAT_EXPORT = Kind("a float export", ".onnx", tail=rb'"precision": "float(16|32)"[,}]')
INT8_EXPORT = Kind("an int8 export", ".onnx", tail=rb'"precision": "int8(-symmetric)?"[,}]')
RUN_CONFIG = Kind(
    "a run's config",
    ".yaml",
    rb"(\xef\xbb\xbf)?(#[^\n]*\n|\s)*data:.*\n  root:\s.*\nmodel:\r?\n.*\ntrain:\r?\n",
)
RUN_LOG = Kind("a run's log", ".log", rb"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [A-Z]+ .*Run folder: ")
RUN_METRICS = Kind("a run's metrics", ".jsonl", rb'\{"step": \d+, "epoch": ')
RUN_RECORD = Kind("a run's record", ".json", rb'\{"started_in": ')


def check_outputs(outputs: Iterable[tuple[str | Path | None, Kind]], inputs: Iterable[object] = ()) -> None:
    """Refuse, before the work is done, files that cannot be written or whose writing would lose something.

    An output of None is not wanted, and an input that is no path is passed over.
    """
    wanted = [(Path(path), kind) for path, kind in outputs if path]
    reading = {file_identity(Path(path).expanduser()) for path in inputs if isinstance(path, str | Path)}
    writing = set()
    for path, kind in wanted:
        if file_identity(path) in writing:
            raise InputError(f"Two outputs would be written to {path}. Name another file for one.")
        writing.add(file_identity(path))
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a device. Name a file to write.")
        if file_identity(path) in reading:
            raise InputError(f"{path} is an input of this command. Name another file to write.")
        refuse_to_replace(path, kind, "Name another file to write")
    for path, _ in wanted:
        make_writable_folder(path.parent)


def refuse_to_replace(path: Path, kind: Kind, remedy: str) -> None:
    if os.path.lexists(path) and not kind.describes(path):
        raise InputError(
            f"{path} would be lost: it holds something other than {kind.title} from detr. {remedy}, or move it away."
        )


def file_identity(path: Path) -> str:
    return os.path.realpath(path).casefold()  # many file systems ignore case
