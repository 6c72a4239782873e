"""Plain Python environments, with no vectorized form, for `--env-id benchmarks.envs:Id`."""

from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class SlowCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        sum(number * number for number in range(3000))  # about 0.1 ms of Python
        return super().step(action)  # type: ignore[no-untyped-call]


KINDS: dict[str, Any] = {"PlainCartPole-v1": CartPoleEnv, "SlowCartPole-v1": SlowCartPole}
for env_id, kind in KINDS.items():
    gymnasium.register(env_id, kind, reward_threshold=475, max_episode_steps=500)
