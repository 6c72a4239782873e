"""Scores a saved policy with Gymnasium alone: exactly from a grid's tables, or else by playing."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from fastcem import Policy, load_policy

TARGETS = {
    "Acrobot-v1": -80,
    "MountainCar-v0": -105,
    "MountainCarContinuous-v0": 95,
    "Pendulum-v1": -160,
    "FrozenLake-v1": 0.72,
    "FrozenLake8x8-v1": 0.86,
    "Taxi-v4": 7.8,
    "CliffWalking-v1": -13,
}


def true_return(env_id: str, run_dir: Path | str, episodes: int = 1000) -> tuple[float, float]:
    """The mean return, and its standard error."""
    policy, env = load_policy(run_dir), gymnasium.make(env_id).unwrapped
    if hasattr(env, "P"):
        return _exact_return(policy, env, gymnasium.spec(env_id).max_episode_steps or 1000), 0
    envs = gymnasium.make_vec(env_id, episodes)
    observations, _ = envs.reset(seed=0)
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        observations, rewards, terminated, truncated, _ = envs.step(policy.act(observations))
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return float(returns.mean()), float(returns.std() / episodes**0.5)


def _exact_return(policy: Policy, grid: Any, time_limit: int) -> float:
    states = np.arange(len(grid.P))
    rewards, going_on = np.zeros(len(states)), np.zeros((len(states), len(states)))
    for state, action in zip(states, policy.act(states), strict=True):
        for chance, following, reward, terminated in grid.P[state][action]:
            rewards[state] += chance * reward
            going_on[state, following] += chance * (not terminated)
    values = np.zeros(len(states))
    for _ in range(time_limit):
        values = rewards + going_on @ values
    return float(grid.initial_state_distrib @ values)
