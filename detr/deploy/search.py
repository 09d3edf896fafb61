"""Finding how few blocks must leave int8."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from detr.deploy.qdq import Precision, Precisions
from detr.io.events import track

_MOST_IN_FLOAT = 1 / 3  # of the weights: the file is then half as large as the original
_SMALL = 0.01  # of the weights: a block with fewer saves too little to keep them in int8


class MixedPrecisionSearch:
    """Orders the blocks' precisions into steps, from the fastest model to the most exact.

    Step 0 is all int8. Each further step gives float activations to the next most sensitive block, and to a
    small one its float weights too. After that, each returns one more block's weights to float.
    Blocks are only ranked when a step needs it.

    weights: how many each block has.
    error: the damage that a choice of precisions does.
    """

    def __init__(self, weights: Mapping[str, int], error: Callable[[Precisions], float]) -> None:
        self._weights, self._total, self._error = weights, sum(weights.values()), error
        small, room = {}, _MOST_IN_FLOAT / 4 * self._total
        for block in sorted(weights, key=lambda block: weights[block]):
            room -= weights[block]
            if room >= 0 and weights[block] < _SMALL * self._total:
                small[block] = Precision.FLOAT
        self._eased = dict.fromkeys(weights, Precision.WEIGHTS) | small

    def precisions(self, step: int) -> Precisions:
        count = len(self._weights)
        if step < count:
            eased = self._by_activations[:step] if step else []
            return dict.fromkeys(self._weights, Precision.INT8) | {
                block: self._eased[block] for block in eased
            }
        restored = self._by_weights[: step - count] if step > count else []
        return self._eased | dict.fromkeys(restored, Precision.FLOAT)

    def first_passing(self, passes: Callable[[Precisions], bool]) -> int:
        """The first step that `passes`, by bisection; or else the last one with int8 weights throughout."""
        if passes(self.precisions(0)):
            return 0
        return bisect_left(
            range(len(self._weights)), True, lo=1, key=lambda step: passes(self.precisions(step))
        )

    def fallbacks(self, step: int) -> Iterator[Precisions]:
        """This step's precisions, and then a few ever safer ones, to fall back on."""
        count = len(self._weights)
        yield from map(self.precisions, sorted({step, (step + count + 1) // 2, count}))
        more = len(self._by_weights)
        yield from (
            self.precisions(count + extra) for extra in sorted({min(1, more), (more + 1) // 2, more} - {0})
        )

    @cached_property
    def _by_activations(self) -> list[str]:
        errors = self._errors(list(self._weights), Precision.INT8)
        return sorted(errors, key=lambda block: -errors[block])

    @cached_property
    def _by_weights(self) -> list[str]:
        """By the damage for each byte saved, and only those for which the file has room."""
        rounded = [block for block, precision in self._eased.items() if precision is Precision.WEIGHTS]
        errors, chosen = self._errors(rounded, Precision.WEIGHTS), []
        room = sum(self._weights[block] for block in rounded) - (1 - _MOST_IN_FLOAT) * self._total
        for block in sorted(errors, key=lambda block: -errors[block] / self._weights[block]):
            if self._weights[block] <= room:
                room -= self._weights[block]
                chosen.append(block)
        return chosen

    def _errors(self, blocks: list[str], precision: Precision) -> dict[str, float]:
        """Of each block alone at this precision, in a model that is otherwise float."""
        trials = track(blocks, f"Trying each block alone in {precision.value}", len(blocks))
        return {block: self._error({block: precision}) for block in trials}
