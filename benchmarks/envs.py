"""Plain Python environments, with no vectorized form, for `--env-id benchmarks.envs:Id`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class SlowCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        sum(number * number for number in range(3000))  # about 0.1 ms of Python
        return super().step(action)  # type: ignore[no-untyped-call]


class Dispatch(gymnasium.Env[Any, Any]):
    """Order ten jobs on one machine, for the least weighted lateness. A random order gives -6.8, a good rule -2.6."""

    observation_space = Dict(
        duration=Box(0, 1, (10,)), weight=Box(0, 1, (10,)), slack=Box(-10, 10, (10,)), waiting=MultiBinary(10)
    )
    action_space = Discrete(10)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.duration, self.weight = self.np_random.uniform(0.1, 1, (2, 10))
        self.due, self.waiting, self.clock, self.late = self.np_random.uniform(0.5, 4, 10), np.ones(10, np.int8), 0.0, 0
        return self._show(), {}

    def action_masks(self) -> Any:
        return self.waiting.astype(bool)

    def _show(self) -> dict[str, Any]:
        parts = dict(duration=self.duration, weight=self.weight, slack=self.due - self.clock - self.duration)
        return {name: np.float32(part * self.waiting) for name, part in parts.items()} | {
            "waiting": self.waiting.copy()
        }

    def step(self, action: Any) -> Any:
        if not self.waiting[action]:
            raise ValueError(f"job {action} is already done")
        self.clock += self.duration[action]
        self.waiting[action] = 0
        lateness = max(0.0, self.clock - self.due[action])
        self.late += lateness > 0
        info = {"late_jobs": int(self.late), "is_success": bool(self.late <= 4)}
        return self._show(), -self.weight[action] * lateness, not self.waiting.any(), False, info


class Maze(gymnasium.Env[Any, Any]):
    """Sparse: walk to a goal on a 10 by 10 floor, through the one door in a wall. Only arriving pays."""

    observation_space, action_space = Box(0, 9, (4,)), Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.integers([0, 0], [5, 10]), self.np_random.integers([6, 0], [10, 10])
        return np.array([*self.place, *self.goal], np.float32), {}

    def step(self, action: Any) -> Any:
        x, y = place = np.clip(self.place + [(1, 0), (-1, 0), (0, 1), (0, -1)][action], 0, 9)
        self.place = self.place if x == 5 and y != 4 else place
        arrived = bool((self.place == self.goal).all())
        return np.array([*self.place, *self.goal], np.float32), float(arrived), arrived, False, {}


class Bidding(gymnasium.Env[Any, Any]):
    """One step: bid for three items against uniform rivals. Half of each value is best, and gives a third."""

    observation_space, action_space = Box(0, 2, (3,)), Box(0, 2, (3,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.values = 2 * self.np_random.random(3, np.float32)
        return self.values, {}

    def step(self, action: Any) -> Any:
        return (
            self.values,
            float(((self.values - action) * (action > self.np_random.random(3))).mean()),
            True,
            False,
            {},
        )


gymnasium.register("Dispatch-v0", f"{__name__}:Dispatch", max_episode_steps=10, reward_threshold=-3.0)
gymnasium.register("Maze-v0", f"{__name__}:Maze", max_episode_steps=100)
gymnasium.register("Bidding-v0", f"{__name__}:Bidding", max_episode_steps=1)
# By its own entry point, it would be recognised and compiled.
gymnasium.register("PlainAcrobot-v1", lambda **options: AcrobotEnv(**options), max_episode_steps=500)
KINDS: dict[str, Any] = {"PlainCartPole-v1": CartPoleEnv, "SlowCartPole-v1": SlowCartPole}
for env_id, kind in KINDS.items():
    gymnasium.register(env_id, kind, reward_threshold=475, max_episode_steps=500)
