"""What the main process works out for all."""

from collections.abc import Callable
from typing import Any, TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from detr.errors import InputError, RunError

T = TypeVar("T")


def from_main_process(work: Callable[[], T], state: PartialState) -> T:
    """All processes call this together, and get its result or its error."""
    outcome: Any = None
    if state.is_main_process:
        try:
            outcome = work()
        except (InputError, RunError) as error:  # passed on to the others, who would wait for ever
            outcome = error
    (outcome,) = broadcast_object_list([outcome])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
