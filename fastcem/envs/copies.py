"""One interface to many copies of an external environment, whichever library steps them."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from fastcem.policy.agent import Agent
from fastcem.policy.heads import for_env

Indices: TypeAlias = NDArray[np.int64]


class Copies(ABC):
    """Its arrays have a row for each copy. `step` reads `actions`, and writes the rest."""

    restarts_singly = True  # whether a copy can begin an episode while others play on

    def __init__(self, agent: Agent, count: int) -> None:
        self._features, self._head, self.count = agent.features, agent.head, count
        self.observations = np.zeros((count, agent.features.columns), np.float32)
        self.actions = np.zeros((count, agent.head.parts), np.float32)
        self.rewards, self.ended = np.zeros(count), np.zeros(count, bool)

    @abstractmethod
    def reset(self, copies: Indices, seeds: Indices) -> None: ...

    @abstractmethod
    def step(self, copies: Indices) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class PlainCopies(Copies):
    """Ordinary environments, in a loop that skips the finished ones. Each episode has a seed of its own."""

    def __init__(self, agent: Agent, count: int, make: Callable[[], Env[Any, Any]]) -> None:
        super().__init__(agent, count)
        self._make = make
        self._envs: list[Env[Any, Any]] = []
        self._closing = ExitStack()  # which closes them all, even if one raises
        weakref.finalize(self, self._closing.close)
        space = agent.features.space
        # Such an observation is assigned as it is, since even a call takes as long as many a step.
        self._is_row = isinstance(space, Box) and len(space.shape) == 1

    def reset(self, copies: Indices, seeds: Indices) -> None:
        for copy, seed in zip(copies.tolist(), seeds.tolist(), strict=True):
            while len(self._envs) <= copy:
                self._envs.append(env := self._make())
                self._closing.callback(env.close)
            observation, _ = self._envs[copy].reset(seed=seed)
            self._features.write(observation, self.observations[copy])

    def step(self, copies: Indices) -> None:
        actions: Any = for_env(self._head, self.actions.take(copies, 0))
        if isinstance(self._head.space, Discrete):
            actions = actions.tolist()
        elif actions.ndim == 1:  # a space of shape () wants arrays too
            actions = list(map(np.asarray, actions))
        envs, observations, rewards, ended = self._envs, self.observations, [], []
        is_row, write = self._is_row, self._features.write
        for copy, action in zip(copies.tolist(), actions, strict=True):
            observation, reward, terminated, truncated, _ = envs[copy].step(action)
            rewards.append(reward)
            ended.append(over := terminated or truncated)
            if over:
                continue
            if is_row and getattr(observation, "shape", None) == observations.shape[1:]:
                observations[copy] = observation
            else:
                write(observation, observations[copy])
        try:
            self.rewards[copies], self.ended[copies] = rewards, ended
        except (ValueError, TypeError):  # an environment may give arrays of one number, at some steps or at all
            if len(numbers := np.hstack(rewards)) != len(copies):
                raise ValueError(f"a reward must be one number, not {max(rewards, key=np.size)!r}") from None
            self.rewards[copies], self.ended[copies] = numbers, np.hstack(ended)

    def close(self) -> None:
        self._closing.close()


class VectorCopies(Copies):
    """A `VectorEnv` in any autoreset mode. All copies begin together, and what follows an end is ignored."""

    restarts_singly = False

    def __init__(self, agent: Agent, envs: VectorEnv[Any, Any, Any], *, is_ours: bool) -> None:
        super().__init__(agent, envs.num_envs)
        self._envs, self._is_ours = envs, is_ours
        # Gymnasium 1.3 shares `metadata` among instances, so there it tells of the last one that was made.
        mode = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        self._resets_itself = mode != AutoresetMode.DISABLED

    def reset(self, copies: Indices, seeds: Indices) -> None:
        self.ended[:] = False
        self.observations[:] = self._features.of_batch(self._envs.reset(seed=int(seeds[0]))[0], self.count)

    def step(self, copies: Indices) -> None:
        if not self._resets_itself and self.ended.any():
            self._envs.reset(options={"reset_mask": self.ended.copy()})
        observations, rewards, terminated, truncated, _ = self._envs.step(for_env(self._head, self.actions))
        if np.size(rewards) != self.count:
            raise ValueError(f"a reward must be one number, but {self.count} copies gave {np.size(rewards)}")
        self.rewards[:] = np.ravel(rewards)
        np.logical_or(terminated, truncated, self.ended)
        self.observations[:] = self._features.of_batch(observations, self.count, copies[~self.ended[copies]])

    def close(self) -> None:
        if self._is_ours:
            self._envs.close()


class PoolCopies(Copies):
    """An EnvPool, which steps any subset. It takes a seed only when it is made, so the first reset makes it."""

    def __init__(self, agent: Agent, count: int, make: Callable[..., Any]) -> None:
        super().__init__(agent, count)
        self._make = make
        self._pool: Any = None

    def reset(self, copies: Indices, seeds: Indices) -> None:
        if self._pool is None:
            # Its copies count up from the seed, within int32.
            self._pool = self._make(num_envs=self.count, seed=int(seeds[0]) % (2**31 - self.count))
        self.observations[copies] = self._features.of_batch(self._pool.reset(copies)[0], len(copies))

    def step(self, copies: Indices) -> None:
        actions = for_env(self._head, self.actions.take(copies, 0))
        observations, self.rewards[copies], terminated, truncated, _ = self._pool.step(actions, copies)
        self.ended[copies] = ended = terminated | truncated
        self.observations[copies] = self._features.of_batch(observations, len(copies), np.flatnonzero(~ended))

    def close(self) -> None:
        self._pool = None  # only its destructor ends its threads
