"""Training speed wherever a user may go: by environment, network, batch, back end and thread count."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, Literal, get_args
from unittest.mock import patch

import numpy as np
import tyro
from torch import nn

import fastcem
from benchmarks.measure import ROOT, Fastcem
from benchmarks.report import describe_machine, spread
from benchmarks.scoring import TARGETS
from fastcem import Config, Trainer
from fastcem.runs.curves import Curves
from fastcem.runs.display import Display
from fastcem.runs.writer import RunWriter
from fastcem.tools.bench import measure_speed

CLASSIC = ["CartPole-v1", *list(TARGETS)[:4]]
NETWORKS = [(32,), (100,), (128,), (512,), (64, 64), (256, 256)]
Part = Literal["networks", "batches", "interfaces", "variants", "waits"]


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _header(*cells: object) -> None:
    print()
    _row(*cells)
    print("|---" * len(cells) + "|")


def _speed(config: Config, iterations: int, repeats: int = 3) -> float:
    return median(measure_speed(config, 0, iterations=iterations).steps_per_second for _ in range(repeats))


def networks() -> None:
    """Million steps/s at 4,096 episodes ranked whole, and the ratio to plain JAX over the same iterations."""
    from benchmarks.peers import jax_peer

    _header("environment", *("x".join(map(str, hidden)) for hidden in NETWORKS))
    for env_id in CLASSIC:
        cells = []
        for hidden in NETWORKS:
            iterations, is_large = 10 if env_id == "CartPole-v1" else 1, sum(hidden) > 500
            config = Config(env_id=env_id, hidden=hidden, episodes=4096, group_size=0, normalize=False)
            batches = jax_peer.train("jax-plain", 4096, 0, env_id=env_id, hidden=hidden)
            next(batches)  # as ours, the first iteration only warms up
            began, steps = time.perf_counter(), sum(itertools.islice(batches, iterations))
            theirs, ours = steps / (time.perf_counter() - began), _speed(config, iterations, 1 if is_large else 3)
            cells.append(f"{ours / 1e6:.3g} ({ours / theirs:.1f}x)")
        _row(env_id, *cells)


def batches() -> None:
    """Million steps/s with each preset's network, and the least share of the best thread count's that auto gets."""
    sizes = (16, 256, 4096, 65536)
    _header("environment", *(f"fused, {size:,}" for size in sizes), "torch, 4,096", "gymnasium, 16", "auto's threads")
    for env_id in ["CartPole-v1", *TARGETS]:
        base, cells, shares = Config(env_id=env_id, group_size=0), [], []
        for size in sizes:
            config, iterations = replace(base, episodes=size), max(1, min(20, 8192 // size))
            if size > 4096:
                cells.append(_speed(config, iterations, 1))
                continue
            pairs = [
                (_speed(config, iterations, 1), _speed(replace(config, threads=1), iterations, 1)) for _ in range(5)
            ]
            cells.append(median(auto for auto, _ in pairs))
            shares.append(min(1, median(auto / alone for auto, alone in pairs)))
        cells += [
            _speed(replace(base, backend="torch", episodes=4096), 1, 1),
            _speed(replace(base, backend="gymnasium", episodes=16), 2, 1),
        ]
        _row(env_id, *(f"{speed / 1e6:.3g}" for speed in cells), f"{min(shares):.0%}")


def _share_of_recording(episodes: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(Config(episodes=episodes, target_return=np.inf, max_seconds=5, run_dir=folder, quiet=True))
        seconds: list[float] = []

        def timed(listen: Any) -> Any:
            def listen_timed(*arguments: Any) -> None:
                began = time.perf_counter()
                listen(*arguments)
                seconds.append(time.perf_counter() - began)

            return listen_timed

        with ExitStack() as patches:
            for listener in (RunWriter, Curves, Display):
                patches.enter_context(patch.object(listener, "on_iteration", timed(listener.on_iteration)))
            summary = trainer.run()
    return sum(seconds) / summary.train_seconds


def interfaces() -> None:
    _header("what", "figure")
    with tempfile.TemporaryDirectory() as folder:
        summary = Trainer(Config(episodes=4096, stop_on="batch", run_dir=folder, quiet=True)).run()
        trainer, began = Trainer(Config(episodes=4096, quiet=True)), time.perf_counter()
        steps = sum(int(trainer.step().episodes.lengths.sum()) for _ in range(summary.iterations))
        stepping, command = steps / (time.perf_counter() - began), Fastcem("--episodes 4096 --stop-on batch").measure(0)
        speeds = (command.steps_per_second, summary.steps_per_second, stepping)
        _row(
            "4,096 episodes by the command, `run` and `step`",
            ", ".join(f"{x / 1e6:.0f}" for x in speeds) + " million steps/s",
        )
        policy, many = fastcem.load_policy(folder), np.zeros((10**6, 4), np.float32)
        one, all_of_them = (
            timeit.timeit(lambda: policy.act(many[0]), number=2000),
            timeit.timeit(lambda: policy.act(many), number=1),
        )
        _row("`act` on one observation, and on a million", f"{one / 2000 * 1e6:.0f} µs, {all_of_them * 1e3:.0f} ms")
        seconds = min(timeit.repeat(lambda: fastcem.evaluate(folder, episodes=1000), number=1, repeat=2))
        _row("`evaluate` on 1,000 episodes in Gymnasium", f"{seconds * 1e3:.0f} ms")
    for episodes in (32, 4096):
        _row(
            f"logs and checkpoints, in 5 s of CartPole at {episodes:,} episodes", f"{_share_of_recording(episodes):.1%}"
        )
    short = Config(env_id="Pendulum-v1", episodes=2048)
    for name, longer in [
        ("batch", replace(short, episodes=20480)),
        ("time limit", replace(short, max_episode_steps=2000)),
    ]:
        _row(f"Pendulum's steps/s at ten times the {name}", f"{_speed(longer, 2) / _speed(short, 20):.2f} times")


def variants() -> None:
    """Million steps/s over half a second of training, at the usual batch and at 10 and 100 times that."""

    def speed(config: Config, **own: Any) -> str:
        with tempfile.TemporaryDirectory() as folder:
            timed = replace(config, target_return=np.inf, max_seconds=0.5, run_dir=folder, quiet=True)
            summary = Trainer(timed, **own).run()
        return f"{summary.env_steps / (summary.train_seconds - summary.last_eval_seconds) / 1e6:.3g}"

    def module() -> nn.Module:
        return nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2))

    ways: dict[str, Callable[[int], str]] = {
        "CartPole's preset": lambda n: speed(Config(episodes=n)),
        "`select`": lambda n: speed(Config(episodes=n), select=lambda returns: returns > returns.median()),
        "`--keep-elites`, a quarter of the batch": lambda n: speed(Config(episodes=n, keep_elites=n // 4)),
        "`--updates 4`": lambda n: speed(Config(episodes=n, updates=4)),
        "`--hidden 0`": lambda n: speed(Config(episodes=n, hidden=[0])),
        "`--rank steps`": lambda n: speed(Config(episodes=n, rank="steps")),
        "a `module` of the preset's shape": lambda n: speed(Config(episodes=n), module=module),
        "`--preset tabular` on Taxi": lambda n: speed(Config(episodes=n, env_id="Taxi-v4", preset="tabular")),
    }
    sizes = (32, 320, 3200)
    _header("with", *(f"{size:,} episodes" for size in sizes))
    for name, way in ways.items():
        _row(name, *map(way, sizes))


def waits() -> None:
    """Seconds of whole commands, taking turns."""
    with tempfile.TemporaryDirectory() as folder:
        Trainer(Config(run_dir=Path(folder, "run"), quiet=True)).run()
        fastcem.evaluate(Path(folder, "run"))  # fills the kernel cache
        commands = {'python -c "import torch"': ["-c", "import torch"]} | {
            f"fastcem {words}": ["-m", "fastcem", *words.split()]
            for words in ("train", "eval run", "plot run", "envs", "--help")
        }
        variables = os.environ | {"PYTHONPATH": str(ROOT)}

        def seconds(words: list[str]) -> float:
            began = time.perf_counter()
            subprocess.run([sys.executable, *words], cwd=folder, env=variables, check=True, capture_output=True)
            return time.perf_counter() - began

        turns = [list(map(seconds, commands.values())) for _ in range(7)]
    _header("command", "s")
    for name, times in zip(commands, zip(*turns, strict=True), strict=True):
        _row(f"`{name}`", spread(list(times)))


def main(parts: tuple[Part, ...] = get_args(Part)) -> None:
    """Run nothing else meanwhile.

    Args:
        parts: The tables to make.
    """
    print(describe_machine("jax"))
    for part in parts:
        {each.__name__: each for each in (networks, batches, interfaces, variants, waits)}[part]()


if __name__ == "__main__":
    tyro.cli(main)
