"""The per-env accumulator of collectors that advance their environments a step at a time."""

import torch
from torch import Tensor

from fastcem.buffer import EpisodeBuffer, ragged_range


class EpisodeAccumulator:
    """Gathers the episode that each copy is playing, and emits finished ones into one run of a buffer."""

    def __init__(self, buffer: EpisodeBuffer, run: int, copies: int, time_limit: int) -> None:
        self._buffer, self._run, self._next_row = buffer, run, 0
        self.lengths = buffer.lengths.new_zeros(copies)
        self.returns = buffer.returns.new_zeros(copies)
        self._copies = torch.arange(copies, device=self.lengths.device)
        # A copy that waits to be emitted writes past its last step, so no write needs a mask.
        steps = time_limit + 1 if buffer.keeps_steps else 0
        self._observations = buffer.observations.new_empty(steps, copies, buffer.observations.shape[2])
        self._actions = buffer.actions.new_empty(steps, copies)

    def add(self, observations: Tensor, actions: Tensor, rewards: Tensor, playing: Tensor) -> None:
        """Record a step of the copies that are `playing`. All arguments have a row for every copy."""
        if self._buffer.keeps_steps:
            self._observations[self.lengths, self._copies] = observations
            self._actions[self.lengths, self._copies] = actions.to(self._actions.dtype)
        self.returns += torch.where(playing, rewards, 0)
        self.lengths += playing

    def emit(self, copies: Tensor, episodes: Tensor) -> None:
        """Move these copies' episodes into the buffer under these numbers, and start the copies afresh."""
        buffer, run, lengths = self._buffer, self._run, self.lengths[copies]
        buffer.starts[run, episodes] = self._next_row + lengths.cumsum(0) - lengths
        buffer.lengths[run, episodes] = lengths
        buffer.returns[run, episodes] = self.returns[copies]
        if buffer.keeps_steps:
            owners, steps = ragged_range(lengths)
            rows = slice(self._next_row, self._next_row + len(steps))
            buffer.observations[run, rows] = self._observations[steps, copies[owners]]
            buffer.actions[run, rows] = self._actions[steps, copies[owners]]
            self._next_row = rows.stop
        self.lengths[copies] = 0
        self.returns[copies] = 0
