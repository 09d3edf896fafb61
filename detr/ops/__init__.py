"""Tensor operations. Each custom one has a plain definition, with fast kernels behind one dispatch.

Three further fusions do not pay on a CPU. Attention with the relation bias saves 0.2% of a step; a sum compiled with
its norm takes twice as long; and packed weights gain nothing in inference.
"""
