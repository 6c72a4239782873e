"""What the commands other than `train` and `sweep` do."""
