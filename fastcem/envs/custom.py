"""Users' own dynamics, registered as Gymnasium environments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

from fastcem.envs.dynamics import Dynamics
from fastcem.policy.heads import head_for
from fastcem.tracing import xp
from fastcem.tracing.streams import open_stream
from fastcem.tracing.symbols import define


def register(
    env_id: str,
    *,
    reset: Callable[..., Any],
    observe: Callable[..., Any],
    step: Callable[..., Any],
    observation_space: Box | Discrete[Any],
    action_space: Box | Discrete[Any] | MultiDiscrete,
    action_mask: Callable[..., Any] | None = None,
    max_episode_steps: int | None = None,
    reward_threshold: float | None = None,
) -> None:
    """Make dynamics known by an id, to every back end and to `gymnasium.make`."""
    maker = EnvMaker(Dynamics(reset, observe, step, observation_space, action_space, action_mask=action_mask))
    gymnasium.register(env_id, maker, max_episode_steps=max_episode_steps, reward_threshold=reward_threshold)


@dataclass(frozen=True)
class EnvMaker:
    """The entry point by which fastcem knows an id to have dynamics."""

    dynamics: Dynamics

    def __call__(self, **options: Any) -> gymnasium.Env[Any, Any]:
        if any(value is not None for value in options.values()):
            raise TypeError(f"registered dynamics take no {' or '.join(options)}")
        return (MaskedDynamicsEnv if self.dynamics.is_masked else DynamicsEnv)(self.dynamics)


class DynamicsEnv(gymnasium.Env[Any, Any]):
    """Runs the traced source on NumPy's numbers, so that it is the very task that the kernels play."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._sources, self._head = dynamics.sources, head_for(dynamics.action_space, 1)
        self.observation_space, self.action_space = dynamics.observation_space, dynamics.action_space

    @np.errstate(all="ignore")  # the streams' integers are meant to wrap
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._stream, self._steps = open_stream(self.np_random.integers(2**63), np.int64(0)), np.int64(0)
        self.state = _function(self._sources.reset)(self._stream, ())
        return self._observation(), {}

    @np.errstate(all="ignore")
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        parts = self._head.unscaled(np.ravel(action).astype(np.float64))
        self.state, reward, terminated = _function(self._sources.step)(self.state, parts, self._stream, self._steps, ())
        self._steps += 1
        return self._observation(), float(reward), bool(terminated), False, {}

    def _observation(self) -> Any:
        space, values = self.observation_space, _function(self._sources.observe)(self.state)
        if np.dtype(str(space.dtype)).kind != "f" and np.isnan(values).any():
            raise ValueError(f"the observation is not finite, or lies outside {space}")
        if isinstance(space, Discrete):
            return int(space.start) + int(values[0])
        return np.array(values, space.dtype).reshape(space.shape or ())


class MaskedDynamicsEnv(DynamicsEnv):
    @np.errstate(all="ignore")
    def action_masks(self) -> NDArray[np.bool_]:
        return np.array(_function(self._sources.mask)(self.state), bool)


@cache
def _function(source: str) -> Any:
    return define(source, xp=xp)
