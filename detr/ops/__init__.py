"""Tensor operations. Each custom one has a plain definition, with fast kernels behind one dispatch."""
