"""The per-env accumulator of collectors that advance their environments a step at a time."""

import torch
from torch import Tensor

from fastcem.buffer import EpisodeBuffer, ragged_range


class EpisodeAccumulator:
    """Gathers the episode that each copy is playing, and emits finished ones into one run of a buffer."""

    def __init__(self, buffer: EpisodeBuffer, run: int, copies: int, time_limit: int) -> None:
        self._buffer, self._run, self._next_row = buffer, run, 0
        self.lengths = buffer.lengths.new_zeros(copies)
        self._returns = buffer.returns.new_zeros(copies)
        # Steps that were not played are written past the episode's end, so that no write needs a mask.
        self._room = time_limit + 1 if buffer.keeps_steps else 0
        self._observations = buffer.observations.new_empty(copies * self._room, buffer.observations.shape[2])
        self._actions = buffer.actions.new_empty(copies * self._room)

    def add(self, copies: Tensor, observations: Tensor, actions: Tensor, rewards: Tensor, played: Tensor) -> None:
        """Record [step, copy] tensors of these copies' next steps. `played` is false after an episode's end."""
        if self._buffer.keeps_steps:
            steps = self.lengths[copies] + played.cumsum(0) - played.long()
            rows = copies * self._room + steps
            self._observations[rows] = observations
            self._actions[rows] = actions.to(self._actions.dtype)
        self._returns[copies] += torch.where(played, rewards, 0).sum(0)
        self.lengths[copies] += played.sum(0)

    def emit(self, copies: Tensor, episodes: Tensor) -> None:
        """Move these copies' episodes into the buffer under these numbers, and start the copies afresh."""
        buffer, run, lengths = self._buffer, self._run, self.lengths[copies]
        buffer.starts[run, episodes] = self._next_row + lengths.cumsum(0) - lengths
        buffer.lengths[run, episodes] = lengths
        buffer.returns[run, episodes] = self._returns[copies]
        if buffer.keeps_steps:
            sources = ragged_range(copies * self._room, lengths)
            rows = slice(self._next_row, self._next_row + len(sources))
            torch.index_select(self._observations, 0, sources, out=buffer.observations[run, rows])
            torch.index_select(self._actions, 0, sources, out=buffer.actions[run, rows])
            self._next_row = rows.stop
        self.lengths.index_fill_(0, copies, 0)
        self._returns.index_fill_(0, copies, 0)
