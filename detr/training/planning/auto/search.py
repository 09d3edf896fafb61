"""Finding the largest model that meets a latency, with few of the slow measurements."""

from collections.abc import Callable

_AIM, _NEAR = 0.94, 0.88  # of the limit
_MOST_TRIES = 5


def largest_within(limit: float, ms: Callable[[float], float], least: float, most: float) -> float | None:
    """About the largest amount from `least` to `most` that takes at most `limit`; None if the least takes more.

    The time should grow about linearly with the amount, as it does with pixels.
    """
    tried, amount = {0.0: 0.0}, most
    while True:
        tried[amount] = ms(amount)
        fitting = max(each for each in tried if tried[each] <= limit)
        if fitting == most or tried[fitting] >= _NEAR * limit or (fitting and len(tried) > _MOST_TRIES):
            return fitting
        if amount == least and not fitting:
            return None
        # Between the two tries around the limit; or else onward from the last two, which tell the fixed cost.
        above = sorted(each for each in tried if each > fitting)
        low, high = (fitting, above[0]) if fitting or len(above) == 1 else above[:2]
        slope = (tried[high] - tried[low]) / (high - low)
        if not fitting and (slope <= 0 or len(tried) > _MOST_TRIES):
            amount = least
        else:
            amount = max(least, low + (_AIM * limit - tried[low]) / slope)
