"""Triton kernels for NVIDIA GPUs. No program reads what another writes, and sums have a fixed order."""
