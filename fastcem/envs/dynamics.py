"""An environment as three functions of values, traced once for all back ends."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

from fastcem.envs.parameters import given
from fastcem.errors import PACKAGE, InputError
from fastcem.policy.features import Features
from fastcem.policy.heads import head_for
from fastcem.tracing import xp
from fastcem.tracing.streams import STREAM, Stream, at_step
from fastcem.tracing.symbols import Shape, Symbol, as_condition, as_real, is_condition, trace
from fastcem.tracing.xp import State, Values


class Sources(NamedTuple):
    """Every value in them is a real, but for the stream, the step's number and `terminated`."""

    reset: str  # (stream, tables) to state
    observe: str  # (state, tables) to observation
    step: str  # (state, the action's parts, stream, number, tables) to (state, reward, terminated)
    mask: str  # (state, tables) to 1 or 0 for each choice, or to nothing if there is no mask


class Trace(NamedTuple):
    sources: Sources
    constants: list[bytes]  # the tables of `xp.take`
    is_condition: list[bool]  # of each part of the state


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`reset(stream)`, `observe(state)` and `step(state, action, stream)`, as docs/dynamics.md describes."""

    reset: Callable[..., State]
    observe: Callable[..., State]
    step: Callable[..., tuple[State, Values, Values]]
    observation_space: Box | Discrete[Any]
    action_space: Box | Discrete[Any] | MultiDiscrete
    tables: tuple[NDArray[np.float64], ...] = ()  # further arguments of `reset` and `step`
    action_mask: Callable[..., State] | None = None
    options: dict[str, Any] = field(default_factory=dict)  # the parameters that differ from their defaults

    @property
    def is_masked(self) -> bool:
        return self.action_mask is not None

    @property
    def sources(self) -> Sources:
        return self.trace.sources

    @property
    def size(self) -> int:
        """How many operations were traced. The time to compile grows with it."""
        return "".join(self.sources).count("\n")

    @cached_property
    def all_tables(self) -> tuple[NDArray[np.float64], ...]:
        """The last argument of each source."""
        return (*self.tables, *(np.frombuffer(packed).copy() for packed in self.trace.constants))

    @cached_property
    def trace(self) -> Trace:
        observations, actions = self.observation_space, self.action_space
        if not (isinstance(observations, Box | Discrete) and isinstance(actions, Box | Discrete | MultiDiscrete)):
            raise InputError(
                "Dynamics take Box and Discrete spaces, and MultiDiscrete actions. "
                "For others, write a Gymnasium environment."
            )
        if self.is_masked and isinstance(actions, Box):
            raise InputError("An action_mask needs Discrete or MultiDiscrete actions, not a Box.")
        traced = _Tracer(self).trace()
        if traced != _Tracer(self).trace():
            raise InputError(
                f"{_place(self.step)}: the dynamics differ from call to call, so they cannot be compiled. "
                "Draw random numbers with fastcem.uniform or fastcem.normal, and keep what changes in the state."
            )
        return traced


class _Tracer:
    """Wraps the functions in the forms that `Sources` has."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics, self._head = dynamics, head_for(dynamics.action_space, 1)
        self._is_condition: list[bool] = []
        self._constants: list[bytes] = []

    def trace(self) -> Trace:
        dynamics, parts = self._dynamics, ("real",) * self._head.parts
        reset = self._traced(dynamics.reset, self._reset, STREAM)
        state: Shape = ("real",) * len(self._is_condition)
        assumed = None
        while assumed != self._is_condition:  # what starts as a condition is none if `step` makes a number of it
            assumed = self._is_condition
            mask = self._traced(dynamics.action_mask, self._mask, state)
            step = self._traced(dynamics.step, self._step, state, parts, STREAM, "int")
        observe = self._traced(dynamics.observe, self._observe, state)
        return Trace(Sources(reset, observe, step, mask), self._constants, self._is_condition)

    def _reset(self, stream: Stream, tables: State) -> State:
        state = self._call(self._dynamics.reset, stream, *tables)
        self._is_condition = list(map(is_condition, state)) if isinstance(state, tuple | list) else []
        return _reals(state, max(len(self._is_condition), 1), "reset's state", stream[1])

    def _observe(self, state: State, tables: State) -> State:
        space, observation = self._dynamics.observation_space, self._call(self._dynamics.observe, self._typed(state))
        observation = _reals(observation, Features(space).columns, "the observation", state[0])
        if not isinstance(space, Discrete):
            return tuple(_cast(value, np.dtype(space.dtype)) for value in observation)
        # Kernels index tables with it, and check no bounds.
        index = xp.floor(observation[0] - int(space.start) if space.start else observation[0])
        return (xp.where((index >= 0) & (index < int(space.n)), index, np.nan),)

    def _mask(self, state: State, tables: State) -> State:
        if self._dynamics.action_mask is None:
            return ()
        mask = self._call(self._dynamics.action_mask, self._typed(state))
        reals = _reals(mask, self._head.outputs, "the action mask", state[0])
        return tuple(
            value if is_condition(own) else as_real(value != 0) for value, own in zip(reals, mask, strict=True)
        )

    def _step(self, state: State, parts: State, stream: Stream, number: Values, tables: State) -> tuple[Any, ...]:
        head, dynamics, mask = self._head, self._dynamics, self._mask(state, tables)
        action = tuple(head.scaled(part, *scaling) for part, *scaling in zip(parts, *head.scaling, strict=True))
        action = action[0] if isinstance(dynamics.action_space, Discrete) else action
        after, reward, terminated = self._call(
            dynamics.step, self._typed(state), action, at_step(stream, number), *tables
        )
        if not isinstance(terminated, Symbol):
            terminated = _reals((terminated,), 1, "", stream[1])[0] != 0
        (reward,) = _reals((reward,), 1, "the reward", stream[1])
        # With no legal action the reward is not finite, which ends the episode on every back end.
        for first, end in pairwise(accumulate(head.choices, initial=0)) if mask else ():
            reward = xp.where(sum(mask[first:end]) > 0, reward, np.nan)
        reals = _reals(after, len(state), "step's state", stream[1])
        self._is_condition = [was and is_condition(now) for was, now in zip(self._is_condition, after, strict=True)]
        return reals, reward, as_condition(terminated)

    def _typed(self, state: State) -> State:
        return tuple(value != 0 if holds else value for value, holds in zip(state, self._is_condition, strict=True))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return given(function, self._dynamics.options)(*arguments)

    def _traced(self, original: Callable[..., Any] | None, wrapped: Callable[..., Any], *shapes: Shape) -> str:
        # A user's comparisons must come out as in Python. The built-in physics has no exact ties, and takes the speed.
        fuse = getattr(original, "__module__", "").startswith("fastcem.envs.")
        try:
            return trace(
                wrapped, *shapes, ("table",) * len(self._dynamics.tables), fuse=fuse, constants=self._constants
            )
        except Exception as error:
            libraries = [PACKAGE, Path(np.__file__).parent]
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, libraries))]
            place = f"{own[-1].filename}, line {own[-1].lineno}" if own else _place(original)
            options = f" with {self._dynamics.options}" if self._dynamics.options else ""
            line = f"\n    {own[-1].line}" if own else ""
            raise InputError(f"{place} cannot be compiled{options}: {error}.{line}") from error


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


def _place(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)
