"""Each operator in plain PyTorch: its specification, what its kernels are tested against, and what is exported."""
