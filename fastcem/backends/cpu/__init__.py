"""Numba kernels: SIMD across environments or hidden units, on plain threads."""
