"""One interface to many copies of an external environment, whichever library steps them."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from fastcem.envs.infos import info_of
from fastcem.envs.masks import MaskPlace, MaskReader, mask_reader
from fastcem.policy.agent import Agent
from fastcem.policy.features import item_of
from fastcem.policy.heads import for_env
from fastcem.policy.masks import as_masks

Indices: TypeAlias = NDArray[np.int64]


class Copies(ABC):
    """Its arrays have a row for each copy. `step` reads `actions`, and writes the rest."""

    restarts_singly = True  # whether a copy can begin an episode while others play on

    def __init__(self, agent: Agent, count: int) -> None:
        self._features, self._head, self.count = agent.features, agent.head, count
        self.observations = np.zeros((count, agent.features.columns), np.float32)
        self.actions = np.zeros((count, agent.head.parts), np.float32)
        self.masks = np.zeros((count, agent.mask_size), bool)
        self.rewards, self.terminated, self.truncated = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)
        # As the environment gave them. A mask is read only if its episode goes on, and an info only if it does not.
        self._given_masks: list[Any] = [None] * count
        self._infos: list[Any] = [None] * count

    @abstractmethod
    def reset(self, copies: Indices, seeds: Indices) -> None: ...

    @abstractmethod
    def step(self, copies: Indices) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def suits(self, count: int) -> bool:
        return self.count >= count

    def check_masks(self, copies: Indices) -> None:
        given = [self._given_masks[copy] for copy in copies.tolist()]
        self.masks[copies] = as_masks(given, self._head.choices, len(given))

    def last_info(self, copy: int) -> Any:
        return self._infos[copy]


class PlainCopies(Copies):
    """Ordinary environments, in a loop that skips the finished ones. Each episode has a seed of its own."""

    def __init__(self, agent: Agent, count: int, make: Callable[[], Env[Any, Any]], masks: MaskPlace | None) -> None:
        super().__init__(agent, count)
        self._make, self._mask_place = make, masks if agent.is_masked else None
        self._envs: list[Env[Any, Any]] = []
        self._mask_readers: list[MaskReader] = []
        self._closing = ExitStack()  # which closes them all, even if one raises
        weakref.finalize(self, self._closing.close)
        space = agent.features.space
        # Such an observation is assigned as it is, since even a call takes as long as many a step.
        self._row_shape = space.shape if isinstance(space, Box) and len(space.shape) == 1 else None

    def reset(self, copies: Indices, seeds: Indices) -> None:
        for copy, seed in zip(copies.tolist(), seeds.tolist(), strict=True):
            while len(self._envs) <= copy:
                self._envs.append(env := self._make())
                self._closing.callback(env.close)
                self._mask_readers += [mask_reader(self._mask_place, env)] if self._mask_place else []
            observation, info = self._envs[copy].reset(seed=seed)
            self._features.write(observation, self.observations[copy])
            if self._mask_readers:
                self._given_masks[copy] = self._mask_readers[copy](observation, info)

    def step(self, copies: Indices) -> None:
        space, actions = self._head.space, for_env(self._head, self.actions.take(copies, 0))
        if isinstance(space, Discrete):
            actions = actions.tolist()
        elif isinstance(space, Dict | Tuple) or actions.ndim == 1:  # a space of shape () wants arrays too
            actions = [item_of(space, actions, index) for index in range(len(copies))]
        envs, observations, infos, readers = self._envs, self.observations, self._infos, self._mask_readers
        row_shape, write, rewards = self._row_shape, self._features.write, []
        self.terminated[:] = self.truncated[:] = False
        for copy, action in zip(copies.tolist(), actions, strict=True):
            observation, reward, terminated, truncated, infos[copy] = envs[copy].step(action)
            rewards.append(reward)
            if terminated or truncated:
                (self.terminated if terminated else self.truncated)[copy] = True
                continue
            if getattr(observation, "shape", ()) == row_shape:
                observations[copy] = observation
            else:
                write(observation, observations[copy])
            if readers:
                self._given_masks[copy] = readers[copy](observation, infos[copy])
        try:
            self.rewards[copies] = rewards
        except (ValueError, TypeError):  # an environment may give arrays of one number, at some steps or at all
            if len(numbers := np.hstack(rewards)) != len(copies):
                raise ValueError(f"a reward must be one number, not {max(rewards, key=np.size)!r}") from None
            self.rewards[copies] = numbers

    def close(self) -> None:
        self._closing.close()


class VectorCopies(Copies):
    """A `VectorEnv` in any autoreset mode. All copies begin together, and what follows an end is ignored."""

    restarts_singly = False

    def __init__(self, agent: Agent, envs: VectorEnv[Any, Any, Any], masks: MaskPlace | None, *, is_ours: bool) -> None:
        super().__init__(agent, envs.num_envs)
        self._envs, self._is_ours = envs, is_ours
        self._read_masks = mask_reader(masks, envs) if masks and agent.is_masked else None
        # Gymnasium 1.3 shares `metadata` among instances, so there it tells of the last one that was made.
        mode = getattr(envs.unwrapped, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        self._resets_itself = mode != AutoresetMode.DISABLED

    def suits(self, count: int) -> bool:
        """Every copy takes every step, so many spare ones are slow."""
        return not self._is_ours or count <= self.count <= 2 * count

    def reset(self, copies: Indices, seeds: Indices) -> None:
        self.terminated[:] = self.truncated[:] = False
        observations, infos = self._envs.reset(seed=int(seeds[0]))
        self.observations[:] = self._features.of_batch(observations, self.count)
        self._note_masks(observations, infos, np.arange(self.count))

    def step(self, copies: Indices) -> None:
        if not self._resets_itself and (ended := self.terminated | self.truncated).any():
            self._note_masks(*self._envs.reset(options={"reset_mask": ended}), np.flatnonzero(ended))
        if self._read_masks:
            self._give_idle_copies_legal_actions(copies)
        observations, rewards, terminated, truncated, infos = self._envs.step(for_env(self._head, self.actions))
        if np.size(rewards) != self.count:
            raise ValueError(f"a reward must be one number, but {self.count} copies gave {np.size(rewards)}")
        self.rewards[:], self.terminated[:], self.truncated[:] = np.ravel(rewards), terminated, truncated
        going = copies[~(self.terminated | self.truncated)[copies]]
        self.observations[:] = self._features.of_batch(observations, self.count, going)
        self._note_masks(observations, infos, np.arange(self.count))
        for copy in copies.tolist() if infos else []:
            self._infos[copy] = infos

    def last_info(self, copy: int) -> Any:
        info, self._infos[copy] = info_of(self._infos[copy] or {}, copy), None
        return info.get("final_info", info)  # where the same step has also begun the next episode

    def _note_masks(self, observations: Any, infos: Any, copies: Indices) -> None:
        if self._read_masks:
            masks = self._read_masks(observations, infos)
            for copy in copies.tolist():
                self._given_masks[copy] = masks[copy]

    def _give_idle_copies_legal_actions(self, playing: Indices) -> None:
        ends = np.cumsum(choices := self._head.choices)
        for copy in np.setdiff1d(np.arange(self.count), playing).tolist():
            with suppress(ValueError):  # one that has just ended may have none, and its action is ignored
                parts = np.split(as_masks(self._given_masks[copy], choices, 1)[0], ends[:-1])
                self.actions[copy, : len(choices)] = [part.argmax() for part in parts]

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
        self.terminated[copies], self.truncated[copies], ended = terminated, truncated, terminated | truncated
        self.observations[copies] = self._features.of_batch(observations, len(copies), np.flatnonzero(~ended))

    def close(self) -> None:
        self._pool = None  # only its destructor ends its threads
