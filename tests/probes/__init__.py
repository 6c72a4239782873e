"""Tiny dynamics, each of which isolates one way for a back end to go wrong."""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete

import fastcem
from tests.probes import bandit, coin, drone, faulty, ladder, plain, spinner  # noqa: F401 (`plain` registers its own)


def anything(count):
    return Box(-math.inf, math.inf, (count,))


for env_id, module, observations, actions, time_limit in [
    ("Bandit-v0", bandit, anything(2), Discrete(300), 3),
    ("Coin-v0", coin, anything(1), Discrete(3), 200),
    ("Drone-v0", drone, anything(3), Box(np.float32([-1, 0]), np.float32([3, 0.5])), 21),
    ("Faulty-v0", faulty, anything(3), Discrete(2), 10),
    ("Ladder-v0", ladder, Discrete(9, start=-4), Discrete(3, start=-1), 12),
    ("Spinner-v0", spinner, anything(7), Discrete(5), 37),
]:
    functions = {name: getattr(module, name) for name in ("reset", "observe", "step")}
    fastcem.register(
        env_id, **functions, observation_space=observations, action_space=actions, max_episode_steps=time_limit
    )
