"""Trains many seeds with the default settings, and scores each saved policy in Gymnasium's own CartPole-v1."""

import tempfile
from statistics import median

import tyro

from benchmarks.scoring import true_return
from fastcem import Config, Trainer


def main(seeds: int = 100, episodes: int = 1000) -> None:
    """Count the seeds that are solved, and score their policies.

    Args:
        seeds: How many runs to train.
        episodes: How many Gymnasium episodes score each policy.
    """
    summaries, scores = [], []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            summaries.append(Trainer(Config(seed=seed, run_dir=folder, quiet=True)).run())
            scores.append(true_return("CartPole-v1", folder, episodes)[0])
    iterations = [summary.iterations for summary in summaries]
    print(f"Solved {sum(bool(summary.solved) for summary in summaries)} of {seeds} seeds.")
    print(f"Iterations: median {median(iterations):g}, most {max(iterations)}.")
    print(f"Mean return in Gymnasium: median {median(scores):.1f}, lowest {min(scores):.1f}.")


if __name__ == "__main__":
    tyro.cli(main)
