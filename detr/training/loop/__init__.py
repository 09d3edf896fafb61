"""The loop: step, validate, save, stop."""
