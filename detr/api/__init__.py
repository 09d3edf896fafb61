"""The public functions, which `detr` exposes and the commands call."""


class _Unstated(int):
    """A default that can be told from the same number given by a user."""


ONE_PROCESS = _Unstated(1)  # unless a run is resumed that had more
