"""Why a run stops."""

import time
from enum import Enum

_SECONDS_TO_INSIST = 2  # a launcher passes on the Ctrl-C that this process has already had


class Stop(Enum):
    COMPLETE = "the schedule is complete"
    MAX_STEPS = "train.max_steps is reached"
    PATIENCE = "train.patience evaluations in a row brought no better AP"
    CALLBACK = "a callback has asked for it"
    MAX_MINUTES = "train.max_minutes has passed"


class Stopping:
    """What comes from outside the loop: a signal, and the clock."""

    def __init__(self, max_minutes: float | None) -> None:
        self._started, self._max_minutes = time.monotonic(), max_minutes
        self._signalled: float | None = None

    def on_signal(self) -> None:
        """The first signal asks for a checkpoint after this step. A later one stops at once."""
        if self._signalled is None:
            self._signalled = time.monotonic()
        elif time.monotonic() - self._signalled > _SECONDS_TO_INSIST:
            raise KeyboardInterrupt

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def interrupted(self) -> bool:
        return self._signalled is not None

    @property
    def out_of_time(self) -> bool:
        return self._max_minutes is not None and self.seconds >= 60 * self._max_minutes
