"""Measures a run's peak memory against the raw size of its largest batch."""

import csv
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import tyro

from fastcem import Config, Trainer

RAW_BYTES_PER_STEP = 17  # four float32 numbers and an action


def main(episodes: int = 65536, time_limit: int = 500) -> None:
    """Train to a batch mean of 475, and sample the resident memory every 2 ms.

    Args:
        episodes: Episodes in a batch.
        time_limit: The most steps of an episode.
    """
    process = psutil.Process()
    Trainer(Config(episodes=1, quiet=True)).step()  # loads the kernels
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        config = Config(episodes=episodes, max_episode_steps=time_limit, stop_on="batch", target_return=475)
        trainer = Trainer(replace(config, run_dir=folder, quiet=True))
        idle = peak = process.memory_info().rss
        run = pool.submit(trainer.run)
        while not run.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.002)
        with (run.result().run_dir / "metrics.csv").open(newline="") as file:
            longest = max(float(row["reward_mean"]) for row in csv.DictReader(file))  # a step pays 1
    raw = RAW_BYTES_PER_STEP * episodes * longest
    print(f"{(peak - idle) / 1e6:.0f} MB above idle, {(peak - idle) / raw:.2f} times the raw {raw / 1e6:.0f} MB.")


if __name__ == "__main__":
    tyro.cli(main)
