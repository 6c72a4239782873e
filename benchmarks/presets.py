"""Each environment's preset, scored by Gymnasium, and whole-batch against grouped ranking on the same budget."""

import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Literal

import tyro

import fastcem
from benchmarks.measure import Peer
from benchmarks.report import describe_machine, spread
from benchmarks.scoring import TARGETS, true_return
from fastcem import Config, Summary, Trainer
from fastcem.presets import BY_ENVIRONMENT


def print_scores(runs_of: dict[str, list[Summary]]) -> None:
    tutorial = [Peer("tutorial", 16).measure(seed).train_seconds for seed in range(5)]
    print(f"\nThe tutorial's loop brings CartPole to 475 in {spread(tutorial)} s.\n")
    print("| environment | target | seeds that reach it | return | million steps | loop, s |\n" + "|---" * 6 + "|")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for env_id, runs in runs_of.items():
            scores = [mean for mean, _ in pool.map(true_return, [env_id] * len(runs), [run.run_dir for run in runs])]
            reached = f"{sum(score >= TARGETS[env_id] - 1e-9 for score in scores)}/{len(runs)}"
            figures = scores, [run.env_steps / 1e6 for run in runs], [run.train_seconds for run in runs]
            print(f"| {env_id} | {TARGETS[env_id]} | {reached} | {' | '.join(map(spread, figures))} |", flush=True)


def compare_rankings(runs_of: dict[str, list[Summary]], folder: Path, picture: Path | None) -> None:
    print("\n| environment | million steps | whole batch | groups |\n|---|---|---|---|")
    for env_id, runs in runs_of.items():
        budget = int(2 * median(run.env_steps for run in runs))
        config = Config(env_id=env_id, target_return=math.inf, total_timesteps=budget, eval_episodes=2000, quiet=True)
        sizes = [0, BY_ENVIRONMENT[env_id].group_size or 8]
        rows = fastcem.sweep(replace(config, run_dir=folder / env_id), seeds=5, group_size=sizes).runs
        whole, grouped = ([row["eval_return"] for row in half] for half in (rows[:5], rows[5:]))
        print(f"| {env_id} | {budget / 1e6:.3g} | {spread(whole)} | {spread(grouped)} |", flush=True)
    if picture:
        fastcem.plot([folder / env_id for env_id in runs_of], output=picture)


def main(
    seeds: int = 10,
    parts: tuple[Literal["scores", "rankings"], ...] = ("scores", "rankings"),
    picture: Path | None = None,
) -> None:
    """Run nothing else meanwhile. The presets were tuned on seeds from 1,000 up, and these count from 0.

    Args:
        seeds: How many runs to train on each environment.
        parts: The tables to make.
        picture: Where to draw the rankings' learning curves, if anywhere.
    """
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:

        def train(env_id: str, seed: int) -> Summary:
            return Trainer(Config(env_id=env_id, seed=seed, run_dir=Path(folder, f"{env_id}-{seed}"), quiet=True)).run()

        runs_of = {env_id: [train(env_id, seed) for seed in range(seeds)] for env_id in TARGETS}
        if "scores" in parts:
            print_scores(runs_of)
        if "rankings" in parts:
            compare_rankings(runs_of, Path(folder), picture)


if __name__ == "__main__":
    tyro.cli(main)
