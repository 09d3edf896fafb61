"""Training: `session` builds a run from what `planning` decides, and `loop` runs it."""
