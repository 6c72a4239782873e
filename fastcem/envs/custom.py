"""Users' own dynamics, registered as Gymnasium environments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from fastcem.envs.dynamics import Dynamics
from fastcem.streams import at_step, open_stream


def register(
    env_id: str,
    *,
    reset: Callable[..., Any],
    observe: Callable[..., Any],
    step: Callable[..., Any],
    observation_space: Box | Discrete[Any],
    action_space: Box | Discrete[Any],
    max_episode_steps: int | None = None,
    reward_threshold: float | None = None,
) -> None:
    """Make dynamics known by an id, to every back end and to `gymnasium.make`."""
    maker = EnvMaker(Dynamics(reset, observe, step, observation_space, action_space))
    gymnasium.register(env_id, maker, max_episode_steps=max_episode_steps, reward_threshold=reward_threshold)


@dataclass(frozen=True)
class EnvMaker:
    """The entry point by which fastcem knows an id to have dynamics."""

    dynamics: Dynamics

    def __call__(self, **options: Any) -> gymnasium.Env[Any, Any]:
        if any(value is not None for value in options.values()):
            raise TypeError(f"registered dynamics take no {' or '.join(options)}")
        return DynamicsEnv(self.dynamics)


class DynamicsEnv(gymnasium.Env[Any, Any]):
    """Calls the functions as they were written, on NumPy's numbers, so that `print` and a debugger work in them."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = dynamics
        self.observation_space, self.action_space = dynamics.observation_space, dynamics.action_space

    @np.errstate(over="ignore")  # the streams' integers are meant to wrap
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._stream, self._steps = open_stream(self.np_random.integers(2**63), np.int64(0)), np.int64(0)
        self.state = tuple(map(np.float64, self._dynamics.reset(self._stream)))
        return self._observation(), {}

    @np.errstate(over="ignore")
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(space := self.action_space, Box):
            action = tuple(np.clip(np.ravel(action), space.low.ravel(), space.high.ravel(), dtype=np.float64))
        else:
            action = np.float64(action)
        state, reward, terminated = self._dynamics.step(self.state, action, at_step(self._stream, self._steps))
        self.state, self._steps = tuple(map(np.float64, state)), self._steps + 1
        return self._observation(), float(reward), bool(terminated), False, {}

    def _observation(self) -> Any:
        space = self.observation_space
        return np.array(self._dynamics.observe(self.state), space.dtype).reshape(space.shape or ())[()]
