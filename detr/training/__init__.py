"""Training: `session` sets a run up, `engine` is its loop, and `step` one update."""
