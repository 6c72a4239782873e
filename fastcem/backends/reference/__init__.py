"""Plain tensor code for any device, which the kernels are tested against."""
