"""Numba kernels. They take contiguous tensors whose shapes the dispatch has checked."""
