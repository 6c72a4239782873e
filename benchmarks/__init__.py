"""Measures fastcem against other trainers. Run `python -m benchmarks` from the repository's root."""
