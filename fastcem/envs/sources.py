"""Where the copies of an external environment come from, and what they can do."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, TypeAlias

import gymnasium
import numpy as np
from gymnasium import Env
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from fastcem.envs.copies import Copies, PlainCopies, PoolCopies, VectorCopies
from fastcem.envs.trial import Traits, fingerprint, try_out, try_out_vector
from fastcem.errors import TrainingError
from fastcem.policy.agent import Agent


@dataclass(frozen=True)
class PlainSource:
    make: Callable[[], Env[Any, Any]]
    time_limit: int
    may_make_two: bool
    # Registered here, perhaps in a notebook, and so unknown to a worker in which `make` may ask for them.
    specs: dict[str, EnvSpec] = field(default_factory=dict)

    backend: ClassVar = "gymnasium"
    default_copies: ClassVar = 64  # in each process

    def open(self, agent: Agent, threads: int, count: int) -> Copies:
        gymnasium.registry.update(self.specs)
        return PlainCopies(agent, count, self.make, self.traits.masks)

    @cached_property
    def traits(self) -> Traits:
        return try_out(self.make, self.time_limit, may_make_two=self.may_make_two)

    def check_in_worker(self) -> None:
        """A script may have changed a library in a way that the pickle does not carry."""
        gymnasium.registry.update(self.specs)
        if self.traits.fingerprint:
            with closing(self.make()) as env:
                if fingerprint(env, self.time_limit, self.traits.masks) != self.traits.fingerprint:
                    raise TrainingError("The same seed and actions give another episode there.")


@dataclass(frozen=True)
class VectorSource:
    """An environment's own vectorized form, or a `VectorEnv` that the user has made."""

    envs: Callable[[int], VectorEnv[Any, Any, Any]] | VectorEnv[Any, Any, Any]

    backend: ClassVar = "gymnasium"
    default_copies: ClassVar = 4096

    @cached_property
    def traits(self) -> Traits:
        with nullcontext(self.envs) if isinstance(self.envs, VectorEnv) else closing(self.envs(1)) as envs:
            return try_out_vector(envs)

    def open(self, agent: Agent, threads: int, count: int) -> Copies:
        if isinstance(self.envs, VectorEnv):
            return VectorCopies(agent, self.envs, self.traits.masks, is_ours=False)
        return VectorCopies(agent, self.envs(count), self.traits.masks, is_ours=True)


@dataclass(frozen=True)
class PoolSource:
    make: Callable[..., Any]

    backend: ClassVar = "envpool"
    default_copies: ClassVar = 4096
    traits: ClassVar = Traits("EnvPool takes no seed for each episode")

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
