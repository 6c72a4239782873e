"""Each environment's preset, scored by Gymnasium, and whole-batch against grouped ranking on the same budget."""

import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import tyro

import fastcem
from benchmarks.measure import Peer
from benchmarks.report import describe_machine, spread
from benchmarks.scoring import TARGETS, true_return
from fastcem import Config, Trainer
from fastcem.presets import BY_ENVIRONMENT


def main(seeds: int = 10, picture: Path = Path("presets.png")) -> None:
    """Run nothing else meanwhile. The presets were tuned on seeds from 1,000 up, and these count from 0.

    Args:
        seeds: How many runs to train on each environment.
        picture: Where to draw the learning curves.
    """
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        tutorial = [Peer("tutorial", 16).measure(seed).train_seconds for seed in range(5)]
        print(f"\nThe tutorial's loop brings CartPole to 475 in {spread(tutorial)} s.\n")
        print("| environment | target | seeds that reach it | return | million steps | loop, s |\n" + "|---" * 6 + "|")
        budgets = {}
        for env_id, target in TARGETS.items():
            configs = [
                Config(env_id=env_id, seed=seed, run_dir=Path(folder, f"{env_id}-{seed}"), quiet=True)
                for seed in range(seeds)
            ]
            runs = [Trainer(config).run() for config in configs]
            with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
                scores = [mean for mean, _ in pool.map(true_return, [env_id] * seeds, [run.run_dir for run in runs])]
            budgets[env_id] = 2 * median(run.env_steps for run in runs)
            reached = sum(score >= target - 1e-9 for score in scores)
            steps, seconds = [run.env_steps / 1e6 for run in runs], [run.train_seconds for run in runs]
            print(
                f"| {env_id} | {target} | {reached}/{seeds} | {spread(scores)} | {spread(steps)} | {spread(seconds)} |",
                flush=True,
            )

        print("\n| environment | million steps | whole batch | groups |\n|---|---|---|---|")
        for env_id, budget in budgets.items():
            config = Config(
                env_id=env_id,
                target_return=math.inf,
                total_timesteps=int(budget),
                eval_episodes=2000,
                run_dir=Path(folder, env_id),
                quiet=True,
            )
            runs_by_size = fastcem.sweep(config, seeds=5, group_size=[0, BY_ENVIRONMENT[env_id].group_size or 8]).runs
            whole, grouped = ([run["eval_return"] for run in half] for half in (runs_by_size[:5], runs_by_size[5:]))
            print(f"| {env_id} | {budget / 1e6:.3g} | {spread(whole)} | {spread(grouped)} |", flush=True)
        fastcem.plot([Path(folder, env_id) for env_id in TARGETS], output=picture)


if __name__ == "__main__":
    tyro.cli(main)
