"""The NVIDIA cards as their driver sees them, whatever build of torch there is, and the build that suits them.

`tools/bootstrap.py` imports this before anything is installed, so it uses the standard library alone.
"""

import csv
import re
import shutil
import subprocess
from dataclasses import dataclass

# By CUDA's major version, the oldest driver that runs it.
OLDEST_DRIVERS = {12: 525, 13: 580}
# Builds after CUDA 12.6 have no kernels for cards before Turing: the GTX 10 series, P100 and V100.
_TURING, _LAST_BUILD_BEFORE_TURING = 7.5, "cu126"
_QUERY = ("--query-gpu=name,driver_version,compute_cap,memory.total", "--format=csv,noheader")


@dataclass(frozen=True)
class Card:
    name: str
    driver: str
    capability: float
    memory: str  # with its unit, or "[N/A]" where it is shared with the host

    @property
    def driver_series(self) -> int:
        return int(self.driver.partition(".")[0])


@dataclass(frozen=True)
class Survey:
    cards: tuple[Card, ...] = ()
    complaint: str | None = None  # of an nvidia-smi that is there, and does not list the cards

    @property
    def torch_backend(self) -> str:
        """For uv's --torch-backend, whose own choice looks at the driver and not at the cards."""
        is_old = any(card.capability < _TURING for card in self.cards)
        return _LAST_BUILD_BEFORE_TURING if is_old else "auto"


def survey() -> Survey:
    program = shutil.which("nvidia-smi")
    if program is None:
        return Survey()
    try:
        answer = subprocess.run(
            [program, *_QUERY], capture_output=True, encoding="utf-8", errors="replace", timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Survey(complaint=str(error))
    # A card that has failed gets a line of prose among the rows of the others.
    cards = tuple(
        Card(name=row[0], driver=row[1], capability=float(row[2]), memory=row[3])
        for row in csv.reader(answer.stdout.splitlines(), skipinitialspace=True)
        if len(row) == 4 and all(re.fullmatch(r"\d+(\.\d+)+", version) for version in row[1:3])
    )
    if cards:
        return Survey(cards)
    return Survey(complaint=f"{answer.stdout}\n{answer.stderr}".strip().partition("\n")[0] or "no answer")
