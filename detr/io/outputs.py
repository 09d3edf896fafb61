"""Where results may go. An output never replaces an input, nor any file that lacks the marks of its own kind."""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

from detr.errors import InputError
from detr.io.files import make_writable_folder


class Kind:
    """`marks` are plain text that every such file has, in every release."""

    def __init__(self, title: str, *marks: bytes) -> None:
        self.title, self.marks = title, marks

    def describes(self, path: Path) -> bool:
        if not path.is_file() or not path.stat().st_size:
            return False
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return all(content.find(mark) >= 0 for mark in self.marks)


EVALUATION = Kind("an evaluation's figures", b'\n  "AP_interval": ')
COMPARISON = Kind("a comparison's figures", b'\n  "differences": [')
REPORT_PAGE = Kind("an evaluation's page", b"; img-src data:; style")
CLASS_TABLE = Kind("a table of classes", b"class,id,boxes,AP,AP50,")
SUSPECTS = Kind("suspect labels", b"\xef\xbb\xbffile,kind,name,x,y,width,height,confidence")
RESULTS = Kind("saved detections", b'[{"image_id":', b',"score":', b"}]\n")
PREDICTIONS = Kind("predictions", b'[\n{"file": ')
DETECTION_TABLE = Kind("a table of detections", b"\xef\xbb\xbffile,frame,time,name,category_id,score,")
COUNTS = Kind("a table of counts", b"\xef\xbb\xbffile,", b",total\r\n")
THRESHOLDS = Kind("chosen thresholds", b'\n      "precision_interval": ')
DATA_CHECK = Kind("a dataset's check", b'\n      "median_side": ')
STEP_TIMES = Kind("a benchmark's figures", b'\n  "train_step_s": ')
LATENCY = Kind("a model's latency", b'\n  "predict_ms": ')
FINDINGS = Kind("a machine's findings", b'\n      "topic": "System"')
QUANTIZATION = Kind("a quantization's figures", b'\n  "candidates_reported": ')
SHEET = Kind("a sheet of samples", b"Drawn by detr data show")
FLOAT_EXPORT = Kind("a float export", b"relation_detr", b'"precision": "float')
INT8_EXPORT = Kind("an int8 export", b"relation_detr", b'"precision": "int8')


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
        if os.path.lexists(path) and not (kind.describes(path) or _holds_nothing(path)):
            raise InputError(
                f"{path} would be lost: it holds something other than {kind.title} from detr. "
                "Name another file to write, or move it away."
            )
    for path, _ in wanted:
        make_writable_folder(path.parent)


def _holds_nothing(path: Path) -> bool:
    """As a script makes a file to have a name, or as no detections leave it. An empty .txt is an image's labels."""
    is_small = path.is_file() and path.stat().st_size < 8 and path.suffix.lower() != ".txt"
    return is_small and not path.read_bytes().strip(b"[]\n")


def file_identity(path: Path) -> str:
    return os.path.realpath(path).casefold()  # many file systems ignore case
