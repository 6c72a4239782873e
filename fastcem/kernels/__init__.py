"""Compiled kernels, a package for each kind of device."""
