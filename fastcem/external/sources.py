"""Where the copies of an external environment come from, and what they can do."""

import time
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, TypeAlias

import gymnasium
import numpy as np
from gymnasium import Env
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from fastcem.agent import Agent
from fastcem.errors import TrainingError
from fastcem.external.copies import Copies, PlainCopies, PoolCopies, VectorCopies

_PROBE_STEPS = 25


@dataclass(frozen=True)
class PlainSource:
    make: Callable[[], Env[Any, Any]]
    # Registered here, perhaps in a notebook, and so unknown to a worker in which `make` may ask for them.
    specs: dict[str, EnvSpec] = field(default_factory=dict)

    backend: ClassVar = "gymnasium"
    default_copies: ClassVar = 64  # in each process

    def open(self, agent: Agent, threads: int, count: int) -> Copies:
        gymnasium.registry.update(self.specs)
        return PlainCopies(agent, count, self.make)

    @cached_property
    def seed_bits(self) -> int:
        """An environment that hands its seed to NumPy's old generator, or to C, refuses a wide one."""
        with closing(self.make()) as env:
            try:
                env.reset(seed=2**63 - 1)
            except Exception:
                return 31
        return 63

    @cached_property
    def _trial(self) -> list[tuple[Any, ...]] | str:
        """Plays one seed and the same actions on two copies side by side, and then again on the first."""
        gymnasium.registry.update(self.specs)
        with closing(self.make()) as first, closing(self.make()) as second:
            space = deepcopy(first.action_space)
            space.seed(0)
            actions = [space.sample() for _ in range(_PROBE_STEPS)]
            try:
                return [*_play([first, second], actions), *_play([first], actions)]
            except (Exception, SystemExit) as error:  # training will meet it too, and report it
                return f"it raised {error!r} when tried"

    @property
    def why_no_replay(self) -> str | None:
        if isinstance(self._trial, str):
            return self._trial
        if all(data_equivalence(self._trial[0], other, exact=True) for other in self._trial[1:]):
            return None
        return "its episodes differ with the same seed and actions (draw from `self.np_random`, and keep no history)"

    def check_in_worker(self) -> None:
        """A script may have changed a library in a way that the pickle does not carry."""
        if not self.why_no_replay and not data_equivalence(self._trial, replace(self)._trial, exact=True):
            raise TrainingError("The same seed and actions give another episode there.")


def _play(envs: list[Env[Any, Any]], actions: list[Any]) -> list[tuple[Any, ...]]:
    seen: list[list[Any]] = [[] for _ in envs]
    over, seed = True, 0
    for action in actions:
        results = [deepcopy(env.reset(seed=seed)[:1] if over else env.step(deepcopy(action))[:4]) for env in envs]
        over, seed = any(any(result[2:]) for result in results), seed + 1
        for own, result in zip(seen, results, strict=True):
            own.append(result)
    return [tuple(own) for own in seen]


@dataclass(frozen=True)
class VectorSource:
    """An environment's own vectorized form, or a `VectorEnv` that the user has made."""

    envs: Callable[[int], VectorEnv[Any, Any, Any]] | VectorEnv[Any, Any, Any]

    backend: ClassVar = "gymnasium"
    default_copies: ClassVar = 4096
    seed_bits: ClassVar = 31
    why_no_replay: ClassVar = "a vector environment takes no seed for each episode"

    def open(self, agent: Agent, threads: int, count: int) -> Copies:
        if isinstance(self.envs, VectorEnv):
            return VectorCopies(agent, self.envs, is_ours=False)
        return VectorCopies(agent, self.envs(count), is_ours=True)


@dataclass(frozen=True)
class PoolSource:
    make: Callable[..., Any]

    backend: ClassVar = "envpool"
    default_copies: ClassVar = 4096
    seed_bits: ClassVar = 31
    why_no_replay: ClassVar = "EnvPool takes no seed for each episode"

    def open(self, agent: Agent, threads: int, count: int) -> Copies:
        return PoolCopies(agent, count, partial(self.make, num_threads=min(threads, count)))

    def gains_from_threads(self, agent: Agent) -> bool:
        """On steps of a microsecond or two, its threads only fight over their queue. They change no result."""
        copies, indices, seconds = self.open(agent, 1, 64), np.arange(64), []
        copies.reset(indices, indices)
        for _ in range(5):
            began = time.perf_counter()
            copies.step(indices)
            seconds.append(time.perf_counter() - began)
        return min(seconds) / copies.count > 4e-6


Source: TypeAlias = PlainSource | VectorSource | PoolSource
