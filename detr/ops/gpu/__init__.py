"""Triton kernels. They take contiguous, non-empty tensors whose shapes the dispatch has checked."""
