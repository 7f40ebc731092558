"""A search over sums and products of kernels, and what it found in words."""
