"""Which images train and which validate, going by their content."""
