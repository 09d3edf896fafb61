"""What we rely on in Accelerate beyond its public API. Check these when its version is raised."""

import os


def reset_state() -> None:
    """Accelerate's state is process-wide, and would refuse a second run with another precision."""
    from accelerate.state import AcceleratorState  # it imports torch

    AcceleratorState._reset_state(reset_partial_state=True)


def started_by_its_launcher() -> bool:
    """`accelerate launch` sets this variable whatever its options are."""
    return "ACCELERATE_DYNAMO_BACKEND" in os.environ


def launcher_repeats_stderr() -> bool:
    """When a lone process fails, `accelerate launch` prints all that it wrote there once more."""
    return started_by_its_launcher() and "WORLD_SIZE" not in os.environ
