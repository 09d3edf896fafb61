"""Writing datasets, in forms that we and the labelling tools read."""
