"""Plain Python environments, with no vectorized form, for `--env-id benchmarks.envs:Id`."""

from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class SlowCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        sum(number * number for number in range(3000))  # about 0.2 ms of Python
        return super().step(action)


gymnasium.register("PlainCartPole-v1", CartPoleEnv, 475, max_episode_steps=500)
gymnasium.register("SlowCartPole-v1", SlowCartPole, 475, max_episode_steps=500)
