"""The per-env accumulator of collectors that advance their environments a step at a time."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from fastcem.episodes.buffer import OF_STEPS, Batch, EpisodeBuffer, Layout, empty_batch, ragged_range


class Finished(NamedTuple):
    numbers: Tensor
    episodes: Batch[Tensor]  # end to end


class Played(NamedTuple):
    """Some copies' next steps, as [step, copy] tensors."""

    observations: Tensor
    actions: Tensor
    masks: Tensor
    rewards: Tensor
    terminated: Tensor


class EpisodeAccumulator:
    """Gathers the episode that each copy is playing. In `held`, copy c has the rows from `starts[c]` on."""

    def __init__(self, layout: Layout, copies: int, device: torch.device, *, keep_steps: bool) -> None:
        # Steps that were not played are written past the episode's end, so that no write needs a mask.
        room = (layout.time_limit + 1 | 15) * keep_steps  # off a power of two, to spread over the cache's sets
        self.time_limit = layout.time_limit
        self.held = empty_batch(layout, (copies * room,), (copies,), device)
        torch.mul(torch.arange(copies, device=device), room, out=self.held.starts)
        self.episodes = torch.zeros_like(self.held.starts)  # the number of each copy's

    def begin(self, copies: Tensor, episodes: Tensor) -> None:
        self.episodes[copies] = episodes
        for total in (self.held.lengths, self.held.returns, self.held.scores, self.held.losses):
            total.index_fill_(0, copies, 0)

    def add(self, copies: Tensor, new: Played, gamma: float) -> Tensor:
        """Record the steps up to each episode's end, and say whose episodes have ended."""
        held = self.held
        numbers = held.lengths[copies] + torch.arange(len(new.rewards), device=copies.device)[:, None]
        stops = new.terminated | ~new.rewards.isfinite()
        ends = stops | (numbers + 1 >= self.time_limit)
        played = ends.cumsum(0) == ends.long()
        steps = held.lengths[copies] + played.cumsum(0) - played.long()
        if len(held.actions):
            rows = held.starts[copies] + steps
            held.observations[rows] = new.observations
            held.actions[rows] = new.actions.to(held.actions.dtype)
            if held.masks.shape[1]:
                held.masks[rows] = new.masks
            if held.rewards.shape[1]:
                held.rewards[rows] = new.rewards.float()[..., None]
        if held.rewards.shape[1]:
            held.truncated[copies] = (played & ends & ~stops).any(0).to(torch.uint8)
        rewards = torch.where(played, new.rewards, 0)
        # In order, so that equal episodes tie exactly wherever they stand.
        held.returns[copies] += rewards.cumsum(0)[-1]
        held.scores[copies] += (rewards * gamma ** steps.to(rewards.dtype)).cumsum(0)[-1]
        held.lengths[copies] += played.sum(0)
        return ends.any(0)

    def emit(self, copies: Tensor) -> Finished:
        starts, lengths = self.held.starts[copies], self.held.lengths[copies]
        rows = ragged_range(starts, lengths) if len(self.held.actions) else starts[:0]
        fields = {
            name: held.index_select(0, rows if name in OF_STEPS else copies)
            for name, held in self.held._asdict().items()
        }
        return Finished(self.episodes[copies], Batch(**fields | {"starts": lengths.cumsum(0) - lengths}))


def fill(buffer: EpisodeBuffer, run: int, emitted: Iterable[Finished]) -> None:
    """Pack finished episodes, from any device, into one run of a buffer."""
    row = 0
    for episodes, finished in emitted:
        episodes, rows = episodes.to(buffer.lengths.device), slice(row, row + len(finished.actions))
        for name, source in finished._replace(starts=row + finished.starts)._asdict().items():
            target = getattr(buffer, name)
            target[run, rows if name in OF_STEPS else episodes] = source.to(target)
        row = rows.stop
