"""What the kernels add to Numba: one compile policy, explicit vectors, and calls by address."""
