"""`train.minutes`: changing a run's length as it goes, so that it ends on time at whatever speed the machine has."""

import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

_WINDOW = 0.03  # of the run's time: the pace is that of the steps within it
_FEWEST_TIMED_STEPS = 3
# A length stands while it would end this near the deadline: a share of the run's time, and of the time left.
_TOLERANCE, _TOLERANCE_AHEAD = 0.005, 0.1


@dataclass(frozen=True, kw_only=True)
class Deadline:
    end: float  # of the last evaluation, by `time.monotonic`
    seconds: float  # of the whole run
    step: float  # seconds, as timed before the run, with full caches
    evaluation: float  # likewise
    fewest_steps: int
    most_steps: int
    labelling: tuple[float, ...] = ()  # the seconds of each round


class Clock:
    """`evaluations(step, length)` counts those that are still to come after `step`, in a run of `length` steps."""

    def __init__(
        self,
        deadline: Deadline,
        steps_per_epoch: int,
        evaluations: Callable[[int, int], int],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._deadline, self._epoch, self._evaluations, self._now = (
            deadline,
            steps_per_epoch,
            evaluations,
            now,
        )
        self._recent: deque[float] = deque()
        self._since = now()
        self._pace, self._rounds = deadline.step, 0
        self._evaluation = deadline.evaluation / deadline.step  # in steps, since other load slows both

    def stepped(self, step: int) -> None:
        """After step `step`, counted from 1."""
        if step == self._epoch + 1:  # the first epoch also fills the caches, and says little of the others
            self._recent.clear()
        self._recent.append(self._lap())
        while (
            len(self._recent) > _FEWEST_TIMED_STEPS and sum(self._recent) > _WINDOW * self._deadline.seconds
        ):
            self._recent.popleft()

    def evaluated(self) -> None:
        self._evaluation = self._lap() / self._pace

    def labelled(self, rounds: int) -> None:
        self._lap()
        self._rounds = rounds

    def length(self, step: int, planned: int) -> int:
        """How many steps the run should have, when `step` of `planned` are done. One more is always taken."""
        deadline, left = self._deadline, self._deadline.end - self._now()
        left -= sum(deadline.labelling[self._rounds :])
        if len(self._recent) < _FEWEST_TIMED_STEPS:
            return planned
        recent = sum(self._recent) / len(self._recent)
        self._pace = recent if step > self._epoch else deadline.step

        def seconds(length: int) -> float:
            in_first_epoch = max(0, min(length, self._epoch) - step)
            others = length - step - in_first_epoch + self._evaluation * self._evaluations(step, length)
            return in_first_epoch * recent + others * self._pace

        if abs(seconds(planned) - left) <= _TOLERANCE * deadline.seconds + _TOLERANCE_AHEAD * left:
            return planned
        fitting = step + bisect_right(range(step + 1, deadline.most_steps + 1), left, key=seconds)
        fitting = max(fitting, step + 1, min(planned, deadline.fewest_steps))
        # The end may be out of reach, for want of time for one more evaluation. Then small changes gain nothing.
        return fitting if abs(fitting - planned) > _TOLERANCE_AHEAD / 2 * (planned - step) else planned

    def _lap(self) -> float:
        before, self._since = self._since, self._now()
        return self._since - before
