"""The public functions, which `detr` exposes and the commands call."""
