"""Users' own dynamics, registered as Gymnasium environments."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

from fastcem.envs.dynamics import Dynamics
from fastcem.envs.parameters import changed_options, defaults_of, given
from fastcem.errors import InputError
from fastcem.policy.heads import head_for
from fastcem.tracing.streams import interpreted, open_stream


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
    render: Callable[..., Any] | None = None,
    render_fps: float = 30,
) -> None:
    """Make dynamics known by an id, to every back end and to `gymnasium.make`."""
    dynamics = Dynamics(reset, observe, step, observation_space, action_space, action_mask=action_mask)
    maker = EnvMaker(dynamics, render, render_fps)
    gymnasium.register(env_id, maker, max_episode_steps=max_episode_steps, reward_threshold=reward_threshold)


class EnvMaker:
    """The entry point by which fastcem knows an id to have dynamics."""

    def __init__(self, dynamics: Dynamics, render: Callable[..., Any] | None, render_fps: float) -> None:
        functions = [dynamics.reset, dynamics.observe, dynamics.step]
        functions += [function for function in (dynamics.action_mask, render) if function is not None]
        if not all(map(callable, functions)):
            raise InputError("reset, observe, step, action_mask and render must be functions.")
        self.dynamics, self._render, self._defaults = dynamics, render, defaults_of(functions)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": render_fps}  # Gymnasium adds "human" to it
        self._variants = {b"": dynamics}  # so that many copies share one trace

    def with_options(self, options: dict[str, Any]) -> Dynamics:
        """With these parameters. If all are at their defaults, it is `dynamics` itself."""
        changed = changed_options(self._defaults, options)
        dynamics = self._variants.setdefault(
            cloudpickle.dumps(changed) if changed else b"", replace(self.dynamics, options=changed)
        )
        dynamics.trace  # noqa: B018 (refuses values that cannot be compiled)
        return dynamics

    def __call__(self, render_mode: str | None = None, **options: Any) -> gymnasium.Env[Any, Any]:
        if render_mode and not self._render:
            raise InputError("These dynamics cannot be drawn. Give fastcem.register a `render` function.")
        if render_mode not in (None, "rgb_array"):
            raise InputError(f'Registered dynamics are drawn with render_mode="rgb_array", not {render_mode!r}.')
        dynamics = self.with_options(options)
        env = (MaskedDynamicsEnv if dynamics.is_masked else DynamicsEnv)(dynamics)
        if self._render:
            env.metadata, env.render_mode, env.draw = (
                dict(self.metadata),
                render_mode,
                given(self._render, dynamics.options),
            )
        return env


class DynamicsEnv(gymnasium.Env[Any, Any]):
    """Runs the traced source on NumPy's numbers, so that it is the very task that the kernels play."""

    draw: Callable[..., Any]

    def __init__(self, dynamics: Dynamics) -> None:
        self._sources, self._tables, self._head = (
            dynamics.sources,
            dynamics.all_tables,
            head_for(dynamics.action_space, 1),
        )
        self._types = [bool if holds else float for holds in dynamics.trace.is_condition]
        self.observation_space, self.action_space = dynamics.observation_space, dynamics.action_space

    @np.errstate(all="ignore")  # the streams' integers are meant to wrap
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._stream, self._steps = open_stream(self.np_random.integers(2**63), np.int64(0)), np.int64(0)
        self.state = interpreted(self._sources.reset)(self._stream, self._tables)
        return self._observation(), {}

    @np.errstate(all="ignore")
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        parts = self._head.unscaled(np.ravel(action).astype(np.float64))
        self.state, reward, terminated = interpreted(self._sources.step)(
            self.state, parts, self._stream, self._steps, self._tables
        )
        self._steps += 1
        return self._observation(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return np.asarray(self.draw(tuple(kind(value) for kind, value in zip(self._types, self.state, strict=True))))

    def _observation(self) -> Any:
        space, values = self.observation_space, interpreted(self._sources.observe)(self.state, self._tables)
        if np.dtype(str(space.dtype)).kind != "f" and np.isnan(values).any():
            return np.reshape(values, space.shape or ())  # to be refused if it is used, which an episode's last is not
        if isinstance(space, Discrete):
            return int(space.start) + int(values[0])
        return np.array(values, space.dtype).reshape(space.shape or ())


class MaskedDynamicsEnv(DynamicsEnv):
    @np.errstate(all="ignore")
    def action_masks(self) -> NDArray[np.bool_]:
        return np.array(interpreted(self._sources.mask)(self.state, self._tables), bool)
