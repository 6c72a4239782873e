"""What `Trainer.step` returns: one run's view of an iteration."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.policy.agent import Agent


class Episode(NamedTuple):
    """Also several end to end."""

    observations: Tensor  # [step, feature]: what the policy saw before each action; [step] indices if Discrete
    actions: Tensor  # [step] if Discrete, else [step, part]; choices count from 0, and reals are scaled to [-1, 1]


class Episodes:
    """The episodes of a batch, in the order in which they were started."""

    def __init__(self, buffer: EpisodeBuffer, agent: Agent) -> None:
        self._buffer, self._agent = buffer, agent
        self.lengths = buffer.lengths[0]

    def __repr__(self) -> str:
        return f"Episodes({len(self)} episodes, {int(self.lengths.sum())} steps)"

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Episode:
        if not isinstance(index, int) and (isinstance(index, slice) or np.ndim(index) > 0):
            raise TypeError("Index episodes one at a time. For several, use episodes.pairs(mask or indices).")
        start, stride = int(self._buffer.starts[0, index]), self._buffer.stride
        rows = slice(start, start + int(self.lengths[index]) * stride, stride)
        # A view would keep the whole batch alive, and torch.save would write all of it.
        return self._episode(self._buffer.observations[0, rows].clone(), self._buffer.actions[0, rows].clone())

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def pairs(self, chosen: Tensor) -> Episode:
        """The observations and actions of the chosen episodes (a mask, or indices), or of a mask of all their steps."""
        if getattr(chosen, "dtype", None) == torch.bool and len(chosen) != len(self):
            return Episode(*(column[chosen] for column in self.pairs(self.lengths > 0)))
        return self._episode(*self._buffer.pairs(0, chosen))

    def _episode(self, observations: Tensor, actions: Tensor) -> Episode:
        observations = observations[:, 0].long() if self._agent.features.indexed else observations
        actions = actions if actions.is_floating_point() else actions.long()
        return Episode(observations, actions[:, 0] if isinstance(self._agent.head.space, Discrete) else actions)


@dataclass(frozen=True)
class Iteration:
    episodes: Episodes
    returns: Tensor  # [episode]
    bound: float
    elite: Tensor  # [episode], or [step] where steps are ranked; boolean
    loss: float
