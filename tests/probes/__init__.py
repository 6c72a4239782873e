"""Tiny dynamics, each of which isolates one way for a back end to go wrong."""

import gymnasium

from fastcem.envs import BUILT_IN
from tests.probes import bandit, coin, faulty, spinner

for env_id, dynamics, time_limit in [
    ("Bandit-v0", bandit, 3),
    ("Coin-v0", coin, 200),
    ("Faulty-v0", faulty, 10),
    ("Spinner-v0", spinner, 37),
]:
    gymnasium.register(env_id, dynamics.__name__, max_episode_steps=time_limit)
    BUILT_IN[dynamics.__name__] = dynamics
