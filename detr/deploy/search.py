"""Finding how few blocks must leave int8."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from detr.console import track
from detr.deploy.qdq import Plan, Precision

_MOST_IN_FLOAT = 1 / 3  # of the weights: the file is then half as large as the original


class Ladder:
    """Plans from the fastest to the most exact.

    Step 0 is all int8. Each further step gives float activations to the next most sensitive block. Once all
    have them, each returns one block's weights to float. Blocks are only ranked when a step needs it.

    weights: how many each block has.
    error: the damage that a plan does.
    """

    def __init__(self, weights: Mapping[str, int], error: Callable[[Plan], float]) -> None:
        self._weights, self._error = weights, error

    def plan(self, step: int) -> Plan:
        count = len(self._weights)
        if step < count:
            eased = self._by_activations[:step] if step else []
            return dict.fromkeys(self._weights, Precision.INT8) | dict.fromkeys(eased, Precision.WEIGHTS)
        restored = self._by_weights[: step - count] if step > count else []
        return dict.fromkeys(self._weights, Precision.WEIGHTS) | dict.fromkeys(restored, Precision.FLOAT)

    def lowest(self, passes: Callable[[Plan], bool]) -> int:
        """The first step that `passes`, by bisection; or else the last one with int8 weights throughout."""
        if passes(self.plan(0)):
            return 0
        return bisect_left(range(len(self._weights)), True, lo=1, key=lambda step: passes(self.plan(step)))

    def climb(self, step: int) -> Iterator[Plan]:
        """This step's plan, and then a few ever safer ones, to fall back on."""
        count = len(self._weights)
        yield from map(self.plan, sorted({step, (step + count + 1) // 2, count}))
        more = len(self._by_weights)
        yield from (self.plan(count + extra) for extra in sorted({min(1, more), (more + 1) // 2, more} - {0}))

    @cached_property
    def _by_activations(self) -> list[str]:
        errors = self._errors(Precision.INT8)
        return sorted(errors, key=lambda block: -errors[block])

    @cached_property
    def _by_weights(self) -> list[str]:
        """By the damage for each byte saved, and only those for which the file has room."""
        errors, room, chosen = (
            self._errors(Precision.WEIGHTS),
            _MOST_IN_FLOAT * sum(self._weights.values()),
            [],
        )
        for block in sorted(errors, key=lambda block: -errors[block] / self._weights[block]):
            if self._weights[block] <= room:
                room -= self._weights[block]
                chosen.append(block)
        return chosen

    def _errors(self, precision: Precision) -> dict[str, float]:
        """Of each block alone at this precision, in a model that is otherwise float."""
        blocks = track(self._weights, f"Trying each block alone in {precision.value}", len(self._weights))
        return {block: self._error({block: precision}) for block in blocks}
