"""The tensors that hold a batch of finished episodes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcem.policy.agent import Agent
from fastcem.tracing import xp

# Threads take episodes in shares of this many, and rows of the buffer in stretches with room for a share.
SHARE = 32

Array = TypeVar("Array")


class Layout(NamedTuple):
    """What a collector puts in a buffer's rows, and where."""

    time_limit: int
    columns: int  # of an observation
    parts: int  # of an action
    action_dtype: torch.dtype
    slopes: int
    masks: int  # a column for each choice, if some can be illegal
    time_major: bool  # whether the episodes lie side by side, not end to end
    rewards: int = 0  # 1 if each step's is kept

    @classmethod
    def of(cls, agent: Agent, time_limit: int, slopes: int = 0, *, time_major: bool = False) -> "Layout":
        head = agent.head
        return cls(time_limit, agent.features.columns, head.parts, head.dtype, slopes, agent.mask_size, time_major)

    @property
    def bytes_per_step(self) -> int:
        reals = self.columns + self.slopes + self.rewards
        return reals * torch.float32.itemsize + self.parts * self.action_dtype.itemsize + self.masks


class Batch(NamedTuple, Generic[Array]):
    """Episodes as tensors or arrays. In a buffer, each has a leading run axis."""

    observations: Array  # [row, column]
    actions: Array  # [row, part]
    # What the policy that played already knew about the loss, for a gradient kernel to start from.
    slopes: Array  # [row, output]: of each step's cross-entropy, at the network's free outputs
    masks: Array  # [row, choice]: 1 where it was legal
    rewards: Array  # [row, 1 or 0]
    starts: Array  # [episode]
    lengths: Array  # [episode]
    returns: Array  # [episode]
    scores: Array  # [episode]: the discounted returns, which are ranked
    losses: Array  # [episode]: the sum of its steps' cross-entropies, if there are slopes
    truncated: Array  # [episode]: 1 if it was stopped, not terminated; only where rewards are kept


OF_STEPS = ("observations", "actions", "slopes", "masks", "rewards")  # the other fields are of episodes


def empty_batch(
    layout: Layout, rows: tuple[int, ...], episodes: tuple[int, ...], device: torch.device
) -> Batch[Tensor]:
    return Batch(
        _empty((*rows, layout.columns), torch.float32, device),
        _empty((*rows, layout.parts), layout.action_dtype, device),
        _empty((*rows, layout.slopes), torch.float32, device),
        _empty((*rows, layout.masks), torch.uint8, device),
        _empty((*rows, layout.rewards), torch.float32, device),
        *(_empty(episodes, dtype, device) for dtype in [torch.int64] * 2 + [xp.real_dtype(device)] * 3 + [torch.uint8]),
    )


def _empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    # NumPy asks for huge pages and torch does not. Each `Trainer.step` takes a new buffer, and its page faults.
    return torch.from_numpy(np.empty(shape, str(dtype).removeprefix("torch.")))


def room_for(episodes: int) -> int:
    return episodes if episodes <= SHARE else math.ceil(episodes / SHARE) * SHARE


def ragged_range(starts: Tensor, lengths: Tensor, stride: int = 1) -> Tensor:
    """Ranges end to end: starts [10, 20] and lengths [2, 3] give [10, 11, 20, 21, 22]."""
    offsets = (starts - stride * (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)
    return offsets + torch.arange(0, stride * len(offsets), stride, device=offsets.device)


@dataclass(frozen=True)
class EpisodeBuffer:
    """Episode e of run r fills `lengths[r, e]` rows, `stride` apart, from `starts[r, e]` on. Other rows hold no data.

    There is room for every episode to reach the time limit, but on a CPU they are packed end to end, so
    the operating system backs only the rows that were played.
    """

    observations: Tensor
    actions: Tensor
    slopes: Tensor
    masks: Tensor
    rewards: Tensor
    starts: Tensor
    lengths: Tensor
    returns: Tensor
    scores: Tensor
    losses: Tensor
    truncated: Tensor
    layout: Layout

    @classmethod
    def empty(
        cls, layout: Layout, runs: int, episodes: int, device: torch.device, *, keep_steps: bool = True
    ) -> "EpisodeBuffer":
        rows = room_for(episodes) * layout.time_limit * keep_steps
        return cls(*empty_batch(layout, (runs, rows), (runs, episodes), device), layout)

    @property
    def stride(self) -> int:
        return self.lengths.shape[1] if self.layout.time_major else 1

    @property
    def time_limit(self) -> int:
        return self.layout.time_limit

    @property
    def keeps_steps(self) -> bool:
        return self.actions.shape[1] > 0

    @cached_property
    def tensors(self) -> Batch[Tensor]:
        return Batch(*(getattr(self, name) for name in Batch._fields))

    @cached_property
    def arrays(self) -> Batch[NDArray[Any]]:
        return Batch(*(tensor.numpy() for tensor in self.tensors))

    def holds(self, runs: int, episodes: int, time_limit: int) -> bool:
        return runs <= (shape := self.lengths.shape)[0] and episodes == shape[1] and time_limit == self.time_limit

    def first(self, runs: int) -> "EpisodeBuffer":
        """The same memory, for fewer runs."""
        if runs == self.lengths.shape[0]:
            return self
        return EpisodeBuffer(*Batch(*(tensor[:runs] for tensor in self.tensors)), self.layout)

    def rows(self, run: int, chosen: Tensor | slice) -> Tensor:
        """Of the chosen episodes (a mask, or indices), end to end."""
        return ragged_range(self.starts[run, chosen], self.lengths[run, chosen], self.stride)

    def pairs(self, run: int, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The observations and actions of the chosen episodes."""
        rows = self.rows(run, chosen)
        return self.observations[run].index_select(0, rows), self.actions[run].index_select(0, rows)
