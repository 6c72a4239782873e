"""An environment as three functions of values, traced once for all back ends."""

import operator
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

from fastcem.errors import PACKAGE, InputError
from fastcem.policy.features import Features
from fastcem.policy.heads import head_for
from fastcem.tracing import xp
from fastcem.tracing.streams import STREAM, Stream, at_step
from fastcem.tracing.symbols import Shape, Symbol, as_condition, as_real, trace
from fastcem.tracing.xp import State, Values


class Sources(NamedTuple):
    """Every value in them is a real, but for the stream, the step's number and `terminated`."""

    reset: str  # (stream, tables) to state
    observe: str  # (state) to observation
    step: str  # (state, the action's parts, stream, number, tables) to (state, reward, terminated)
    mask: str  # (state) to 1 or 0 for each choice, or to nothing if there is no mask


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`reset(stream)`, `observe(state)` and `step(state, action, stream)`, as docs/dynamics.md describes."""

    reset: Callable[..., State]
    observe: Callable[[State], State]
    step: Callable[..., tuple[State, Values, Values]]
    observation_space: Box | Discrete[Any]
    action_space: Box | Discrete[Any] | MultiDiscrete
    tables: tuple[NDArray[np.float64], ...] = ()  # further arguments of `reset` and `step`
    action_mask: Callable[..., State] | None = None

    @property
    def is_masked(self) -> bool:
        return self.action_mask is not None

    @cached_property
    def sources(self) -> Sources:
        observations, actions = self.observation_space, self.action_space
        if not (isinstance(observations, Box | Discrete) and isinstance(actions, Box | Discrete | MultiDiscrete)):
            raise InputError(
                "Dynamics take Box and Discrete spaces, and MultiDiscrete actions. "
                "For others, write a Gymnasium environment."
            )
        if self.is_masked and isinstance(actions, Box):
            raise InputError("An action_mask needs Discrete or MultiDiscrete actions, not a Box.")
        sources = self._trace()
        if sources != self._trace():
            raise InputError(
                f"{_place(self.step)}: the dynamics differ from call to call, so they cannot be compiled. "
                "Draw random numbers with fastcem.uniform or fastcem.normal, and keep what changes in the state."
            )
        return sources

    def _trace(self) -> Sources:
        head, columns = head_for(self.action_space, 1), Features(self.observation_space).columns
        tables: Shape = ("table",) * len(self.tables)
        size = 0

        def reset(stream: Stream, tables: State) -> State:
            nonlocal size
            state = self.reset(stream, *tables)
            size = len(state) if isinstance(state, tuple | list) else 0
            return _reals(state, max(size, 1), "reset's state", stream[1])

        def observe(state: State) -> State:
            observation = _reals(self.observe(state), columns, "the observation", state[0])
            if not isinstance(space := self.observation_space, Discrete):
                return tuple(_cast(value, np.dtype(space.dtype)) for value in observation)
            # Kernels index tables with it, and check no bounds.
            index = xp.floor(observation[0] - int(space.start) if space.start else observation[0])
            return (xp.where((index >= 0) & (index < int(space.n)), index, np.nan),)

        def legal(state: State) -> State:
            if self.action_mask is None:
                return ()
            mask = _reals(self.action_mask(state), head.outputs, "the action mask", state[0])
            return tuple(value != 0 for value in mask)

        def mask(state: State) -> State:
            return tuple(map(as_real, legal(state)))

        def step(state: State, parts: State, stream: Stream, number: Values, tables: State) -> tuple[Any, ...]:
            action = tuple(head.scaled(part, *scaling) for part, *scaling in zip(parts, *head.scaling, strict=True))
            action = action[0] if isinstance(self.action_space, Discrete) else action
            conditions = legal(state)
            state, reward, terminated = self.step(state, action, at_step(stream, number), *tables)
            if not isinstance(terminated, Symbol):
                terminated = _reals((terminated,), 1, "", stream[1])[0] != 0
            (reward,) = _reals((reward,), 1, "the reward", stream[1])
            # A reward that is not finite ends the episode, on every back end.
            for first, end in pairwise(accumulate(head.choices, initial=0)) if conditions else ():
                reward = xp.where(reduce(operator.or_, conditions[first:end]), reward, np.nan)
            return _reals(state, size, "step's state", stream[1]), reward, as_condition(terminated)

        reset_source = _traced(self.reset, reset, STREAM, tables)
        state: Shape = ("real",) * size
        mask_source = _traced(self.action_mask or mask, mask, state)
        step_source = _traced(self.step, step, state, ("real",) * head.parts, STREAM, "int", tables)
        return Sources(reset_source, _traced(self.observe, observe, state), step_source, mask_source)


def box(*highs: float) -> Box:
    """From -high to high."""
    return Box(-np.array(highs, np.float32), np.array(highs, np.float32))


def _cast(value: Values, dtype: np.dtype[Any]) -> Values:
    """As NumPy casts to a Box's type, but with NaN for a number that would wrap."""
    if dtype.kind == "f":
        return value
    if dtype.kind == "b":
        return (value != 0) + 0 * value
    whole = xp.where(value < 0, -xp.floor(-value), xp.floor(value))
    return xp.where((whole >= float(np.iinfo(dtype).min)) & (whole <= float(np.iinfo(dtype).max)), whole, np.nan)


def _reals(values: Any, count: int, name: str, any_value: Values) -> State:
    """Plain numbers are spread over the copies too, since a kernel's variables cannot change their type."""
    if not isinstance(values, tuple | list) or len(values) != count:
        raise TypeError(f"{name} must be a tuple of {count} value{'s' * (count > 1)}")
    reals = map(as_real, values)
    return tuple(each if isinstance(each, Symbol) else xp.where(any_value == any_value, each, each) for each in reals)


def _traced(original: Callable[..., Any], wrapped: Callable[..., Any], *shapes: Shape) -> str:
    try:
        # A user's comparisons must come out as in Python. The built-in physics has no exact ties, and takes the speed.
        return trace(wrapped, *shapes, fuse=getattr(original, "__module__", "").startswith("fastcem.envs."))
    except Exception as error:
        libraries = [PACKAGE, Path(np.__file__).parent]
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, libraries))]
        place = f"{own[-1].filename}, line {own[-1].lineno}" if own else _place(original)
        line = f"\n    {own[-1].line}" if own else ""
        raise InputError(f"{place} cannot be compiled: {error}.{line}") from error


def _place(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)
