"""The whole cross-entropy method on CartPole, in plain torch. `fastcem train --preset tutorial` does the same.

Run it with `python examples/plain_cem.py`. docs/method.md walks through it.
"""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

EPISODES, PERCENTILE, LEARNING_RATE, TARGET = 16, 70, 0.01, 180


class Episode(NamedTuple):
    observations: Tensor  # [step, feature]
    actions: Tensor  # [step]
    total_reward: float  # its return


@torch.no_grad()
def play(env: gymnasium.Env[Any, Any], policy: nn.Module) -> Episode:
    """Step 1: one whole episode, with each action sampled from the policy."""
    observations, actions, total_reward = [], [], 0.0
    observation, over = env.reset()[0], False
    while not over:
        observations.append(torch.from_numpy(observation))
        actions.append(torch.distributions.Categorical(logits=policy(observations[-1])).sample())
        observation, reward, terminated, truncated, _ = env.step(int(actions[-1]))
        total_reward, over = total_reward + float(reward), terminated or truncated
    return Episode(torch.stack(observations), torch.stack(actions), total_reward)


def select(episodes: list[Episode]) -> tuple[float, list[Episode]]:
    """Steps 2 and 3: the bound is a percentile of the returns, and the episodes that reach it are the elites."""
    bound = float(np.percentile([episode.total_reward for episode in episodes], PERCENTILE))
    return bound, [episode for episode in episodes if episode.total_reward >= bound]


def imitate(policy: nn.Module, optimizer: torch.optim.Optimizer, elites: list[Episode]) -> float:
    """Step 4: one Adam step on the mean cross-entropy of the elites' (observation, action) pairs."""
    observations = torch.cat([episode.observations for episode in elites])
    actions = torch.cat([episode.actions for episode in elites])
    loss = nn.functional.cross_entropy(policy(observations), actions)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def main(seed: int = 0) -> None:
    torch.manual_seed(seed)
    (env := gymnasium.make("CartPole-v1")).reset(seed=seed)
    policy = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2))
    optimizer, reward_mean = torch.optim.Adam(policy.parameters(), LEARNING_RATE), 0.0
    while reward_mean <= TARGET:
        episodes = [play(env, policy) for _ in range(EPISODES)]
        bound, elites = select(episodes)
        loss = imitate(policy, optimizer, elites)
        reward_mean = float(np.mean([episode.total_reward for episode in episodes]))
        print(f"loss={loss:.3f}, reward_mean={reward_mean:.1f}, reward_bound={bound:.1f}")  # step 5


if __name__ == "__main__":
    main()
