"""Functions of values that are written once, and run on tensors, arrays and in every kernel."""
