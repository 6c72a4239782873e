"""Environments that are not compiled, with default flags, against Stable-Baselines3's PPO."""

import json
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import gymnasium
import tyro

from benchmarks.measure import run_module
from benchmarks.report import describe_machine
from fastcem import Policy, load_policy

TASKS: dict[str, dict[str, float]] = {
    "tuned": {
        "InvertedPendulum-v5": 950,
        "InvertedDoublePendulum-v5": 9100,
        "Reacher-v5": -5,
        "benchmarks.envs:Dispatch-v0": -3.0,
        "LunarLander-v3": 200,
        "LunarLanderContinuous-v3": 200,
    },
    "untuned": {
        "Blackjack-v1": -0.08,
        "benchmarks.envs:PlainAcrobot-v1": -100,
        "benchmarks.envs:Maze-v0": 0.9,
        "benchmarks.envs:Bidding-v0": 0.3,
    },
    "reach": {"Hopper-v5": 2000, "HalfCheetah-v5": 2000},
}


class Attempt(NamedTuple):
    reached: bool
    seconds: float
    steps: int
    command_seconds: float
    mean_return: float


def mean_return(env_id: str, policy: Policy) -> float:
    """By the peer's rule: 100 episodes, or 40,000 steps if that is more."""
    env, total, episodes, steps = gymnasium.make(env_id, disable_env_checker=True), 0.0, 0, 0
    masks = getattr(env.unwrapped, "action_masks", lambda: None)
    while episodes < 100 or steps < 40_000:
        observation, over, episodes = env.reset(seed=episodes)[0], False, episodes + 1
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation, masks()))
            total, steps, over = total + float(reward), steps + 1, terminated or truncated
    return total / episodes


def ours(env_id: str, target: float, seed: int, max_seconds: float) -> Attempt:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--env-id={env_id} --target-return={target} --seed={seed} --max-seconds={max_seconds}".split()
        _, command_seconds = run_module(["fastcem.train", *flags, f"--run-dir={folder}"], {})
        summary, mean = json.loads(Path(folder, "summary.json").read_bytes()), mean_return(env_id, load_policy(folder))
    seconds = summary["train_seconds"] - summary["last_eval_seconds"]
    return Attempt(mean >= target, seconds, summary["env_steps"], command_seconds, mean)


def ppo(env_id: str, target: float, seed: int, max_seconds: float) -> Attempt:
    output, seconds = run_module(["benchmarks.peers.ppo_peer", *map(str, (env_id, target, seed, max_seconds))], {})
    return Attempt(**json.loads(output.splitlines()[-1]), command_seconds=seconds)


def main(
    tasks: tuple[str, ...] = tuple(TASKS), only: tuple[str, ...] = ("",), seeds: int = 5, max_seconds: float = 120
) -> None:
    """Run nothing else meanwhile.

    Args:
        tasks: Which sets: tuned, untuned or reach.
        only: Leave out the tasks whose id has none of these in it.
        seeds: How many times to run each trainer.
        max_seconds: After so long, a run counts as not having got there.
    """
    ours("Blackjack-v1", -1, 0, 1)  # fills the kernel cache
    print(describe_machine("stable_baselines3"))
    for name in tasks:
        columns = "reached | s | thousand steps | command, s"
        print(f"\n| task | target | fastcem: {columns} | PPO: {columns} | time over PPO's |")
        print("|---" * 11 + "|")
        ratios = []
        for env_id, target in TASKS[name].items():
            if not any(part in env_id for part in only):
                continue
            turns = [[each(env_id, target, seed, max_seconds) for each in (ours, ppo)] for seed in range(seeds)]
            both = list(zip(*turns, strict=True))
            ratios.append(median(each.seconds for each in both[0]) / median(each.seconds for each in both[1]))
            cells = [
                env_id.rpartition(":")[2],
                f"{target:g}",
                *(cell for attempts in both for cell in _cells(attempts)),
            ]
            print(f"| {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
        print(f"\nGeometric mean: {geometric_mean(ratios):.2f}")


def _cells(attempts: tuple[Attempt, ...]) -> list[str]:
    reached, seconds, steps, command_seconds, returns = zip(*attempts, strict=True)
    missed = "" if all(reached) else f" (down to {min(returns):.4g})"
    return [
        f"{sum(reached)}/{len(attempts)}{missed}",
        f"{median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})",
        f"{median(steps) / 1000:.0f}",
        f"{median(command_seconds):.1f}",
    ]


if __name__ == "__main__":
    tyro.cli(main)
