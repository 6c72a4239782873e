"""torch, as a user would write it on each stock library: `tutorial`, `gym-sync`, `gym-numpy` and `envpool`."""

import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from benchmarks.peers import TIME_LIMIT, time_to_target

# The elites' observations and actions, and all returns.
Batches: TypeAlias = Iterator[tuple[Tensor, Tensor, NDArray[Any]]]


def one_at_a_time(net: nn.Module, episodes: int, seed: int) -> Batches:
    env = gym.make("CartPole-v1")
    env.reset(seed=seed)
    rng = np.random.default_rng(seed)
    while True:
        obs_log, action_log, lengths = [], [], []
        for _ in range(episodes):
            obs, done, length = env.reset()[0], False, 0
            while not done:
                with torch.no_grad():
                    probabilities = net(torch.from_numpy(obs)).softmax(0).numpy()
                action = rng.choice(2, p=probabilities)
                obs_log.append(obs)
                action_log.append(action)
                obs, _, terminated, truncated, _ = env.step(action)
                done, length = terminated or truncated, length + 1
            lengths.append(length)
        returns = np.array(lengths)
        keep = np.repeat(returns >= np.percentile(returns, 70), returns)
        yield torch.from_numpy(np.array(obs_log)[keep]), torch.from_numpy(np.array(action_log)[keep]), returns


def make_vector_env(kind: str, episodes: int, seed: int) -> Any:
    if kind == "envpool":
        import envpool

        return envpool.make_gymnasium("CartPole-v1", num_envs=episodes, seed=seed, num_threads=1)
    mode = {"gym-sync": "sync", "gym-numpy": "vector_entry_point"}[kind]
    env = gym.make_vec("CartPole-v1", episodes, vectorization_mode=mode)
    env.reset(seed=seed)
    return env


def all_at_once(net: nn.Module, episodes: int, env: Any) -> Batches:
    obs_log, action_log = torch.empty(TIME_LIMIT, episodes, 4), torch.empty(TIME_LIMIT, episodes, dtype=torch.int64)
    while True:
        obs, alive, returns = env.reset()[0], np.ones(episodes, bool), np.zeros(episodes, int)
        for t in range(TIME_LIMIT):
            obs_log[t] = torch.from_numpy(obs)
            with torch.no_grad():
                logits = net(obs_log[t])
            action_log[t] = torch.rand(episodes) < (logits[:, 1] - logits[:, 0]).sigmoid()
            obs, _, terminated, truncated, _ = env.step(action_log[t].numpy())
            returns += alive
            alive &= ~(terminated | truncated)
            if not alive.any():
                break
        keep = torch.from_numpy((np.arange(t + 1)[:, None] < returns) & (returns >= np.percentile(returns, 70)))
        yield obs_log[: t + 1][keep], action_log[: t + 1][keep], returns


def train(net: nn.Module, adam: torch.optim.Adam, batches: Batches) -> Iterator[int]:
    for obs, actions, returns in batches:
        adam.zero_grad()
        for obs_chunk, action_chunk in zip(obs.split(4096), actions.split(4096), strict=True):  # stays in cache
            (nn.functional.cross_entropy(net(obs_chunk), action_chunk, reduction="sum") / len(obs)).backward()
        adam.step()
        yield int(returns.sum())


def main(kind: str, episodes: int, seed: int) -> None:
    torch.manual_seed(seed)
    if kind != "gym-numpy":
        torch.set_num_threads(1)  # on two cores, a second thread only slows these down
    net = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2))
    adam = torch.optim.Adam(net.parameters(), lr=0.01)
    if kind == "tutorial":
        batches = one_at_a_time(net, episodes, seed)
    else:
        batches = all_at_once(net, episodes, make_vector_env(kind, episodes, seed))
    time_to_target(train(net, adam, batches), episodes)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
