"""Kernels that come from neural networks."""
