"""Times users' dynamics in CPU seconds on one thread: `python -m benchmarks.dynamics`.

It compiles each from an empty cache, and trains the worked examples beside their plain Python versions.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from gymnasium.spaces import Box, Discrete

import fastcem
from benchmarks.measure import ROOT
from fastcem.runs.plan import make_plan

FEATURES = 250
SEEDS = range(3)
EXAMPLES = {
    "examples.snake:Snake-v0": "examples.plain_envs:PlainSnake-v0",
    "examples.boat:Boat-v0": "examples.plain_envs:PlainBoat-v0",
}


def step(state: tuple[Any, ...], action: Any, stream: Any) -> tuple[Any, ...]:
    """Heat spreads around a ring."""
    state = tuple(0.9 * state[index] + 0.1 * state[index - 1] + 0.01 * (action - 1) for index in range(FEATURES))
    return state, -abs(state[0]), state[1] > 5


fastcem.register(
    "Ring-v0",
    reset=lambda stream: tuple(fastcem.uniform(stream, index, -1, 1) for index in range(FEATURES)),
    observe=lambda state: state,
    step=step,
    observation_space=Box(-9, 9, (FEATURES,)),
    action_space=Discrete(3),
    max_episode_steps=50,
)


def load_kernels(env_id: str) -> float:
    began = time.process_time()
    make_plan(fastcem.Config(env_id=env_id, threads=1)).sampler.load_kernels()
    return time.process_time() - began


def cold_compilation(env_id: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.dynamics", env_id]
        return float(subprocess.check_output(command, cwd=ROOT, env=os.environ | {"NUMBA_CACHE_DIR": cache}))


def training(env_id: str, seed: int) -> tuple[bool, int, float]:
    with tempfile.TemporaryDirectory() as folder:
        trainer = fastcem.Trainer(fastcem.Config(env_id=env_id, seed=seed, threads=1, quiet=True, run_dir=Path(folder)))
        began = time.process_time()
        summary = trainer.run()
        return bool(summary.solved), summary.env_steps, time.process_time() - began


def main() -> None:
    for env_id in ("Ring-v0", *EXAMPLES):
        print(f"{env_id} compiles in {cold_compilation(env_id):.1f} s", flush=True)
    for env_id in (each for pair in EXAMPLES.items() for each in pair):
        load_kernels(env_id)
        solved, steps, seconds = zip(*(training(env_id, seed) for seed in SEEDS), strict=True)
        print(
            f"{env_id}: {sum(solved)} of {len(SEEDS)} seeds solved, in a median of {median(seconds):.2f} s, "
            f"at {sum(steps) / sum(seconds):,.0f} steps a second",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(load_kernels(sys.argv[1]))
    else:
        main()
