"""What `Trainer.step` returns: one run's view of an iteration."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fastcem.buffer import EpisodeBuffer


class Episode(NamedTuple):
    observations: Tensor  # [step, feature]: what the policy saw before each action
    actions: Tensor  # [step]


class Episodes:
    """The episodes of a batch, in the order in which they were started."""

    def __init__(self, buffer: EpisodeBuffer, run: int) -> None:
        self._buffer, self._run = buffer, run
        self.lengths = buffer.lengths[run]

    def __repr__(self) -> str:
        return f"Episodes({len(self)} episodes, {int(self.lengths.sum())} steps)"

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Episode:
        if not isinstance(index, int) and (isinstance(index, slice) or np.ndim(index) > 0):
            raise TypeError("Index episodes one at a time. For several, use episodes.pairs(mask or indices).")
        start, stride = int(self._buffer.starts[self._run, index]), self._buffer.stride
        rows = slice(start, start + int(self.lengths[index]) * stride, stride)
        # A view would keep the whole batch alive, and torch.save would write all of it.
        observations = self._buffer.observations[self._run, rows].clone()
        return Episode(observations, self._buffer.actions[self._run, rows].long())

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def pairs(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The observations and actions of the chosen episodes (a mask, or indices), end to end."""
        return self._buffer.pairs(self._run, chosen)


@dataclass(frozen=True)
class Iteration:
    episodes: Episodes
    returns: Tensor  # [episode]
    bound: float
    elite: Tensor  # [episode], boolean
    loss: float
