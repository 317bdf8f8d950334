"""Sparse graph algebra and eigensolvers. Knows arrays and tensors, but nothing of PyG."""
