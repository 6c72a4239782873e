"""The tensors that hold a batch of finished episodes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcem import xp
from fastcem.envs import Task
from fastcem.errors import TrainingError

# Threads take episodes in shares of this many, and rows of the buffer in stretches with room for a share.
SHARE = 32

Array = TypeVar("Array")


class Layout(NamedTuple):
    """What a collector puts in a buffer, and where."""

    slopes: bool  # whether it fills `slopes` and `losses`
    time_major: bool  # whether the episodes lie side by side, not end to end


class Batch(NamedTuple, Generic[Array]):
    """An `EpisodeBuffer`'s tensors, as one argument of a kernel."""

    observations: Array
    actions: Array
    starts: Array
    lengths: Array
    returns: Array
    slopes: Array
    losses: Array


def room_for(episodes: int) -> int:
    return episodes if episodes <= SHARE else math.ceil(episodes / SHARE) * SHARE


def action_dtype(task: Task) -> torch.dtype:
    return torch.uint8 if task.dynamics.ACTIONS <= 256 else torch.int32


def bytes_per_step(task: Task, layout: Layout) -> int:
    floats = task.dynamics.FEATURES + layout.slopes * (task.dynamics.ACTIONS - 1)
    return floats * torch.float32.itemsize + action_dtype(task).itemsize


def ragged_range(starts: Tensor, lengths: Tensor, stride: int = 1) -> Tensor:
    """Ranges end to end: starts [10, 20] and lengths [2, 3] give [10, 11, 20, 21, 22]."""
    offsets = (starts - stride * (lengths.cumsum(0) - lengths)).repeat_interleave(lengths)
    return offsets + torch.arange(0, stride * len(offsets), stride, device=offsets.device)


def _empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    # NumPy asks for huge pages and torch does not. Each `Trainer.step` takes a new buffer, and its page faults.
    return torch.from_numpy(np.empty(shape, str(dtype).removeprefix("torch.")))


@dataclass(frozen=True)
class EpisodeBuffer:
    """Episode e of run r fills `lengths[r, e]` rows, `stride` apart, from `starts[r, e]` on. Other rows hold no data.

    There is room for every episode to reach the time limit, but on a CPU they are packed end to end, so
    the operating system backs only the rows that were played.
    """

    observations: Tensor  # [run, row, feature]
    actions: Tensor  # [run, row]
    starts: Tensor  # [run, episode]
    lengths: Tensor  # [run, episode]
    returns: Tensor  # [run, episode]
    # What the policy that played already knew about the loss, for a gradient kernel to start from.
    slopes: Tensor  # [run, row, action - 1]: of each step's cross-entropy, at the logits of actions 1 and up
    losses: Tensor  # [run, episode]: the sum of its steps' cross-entropies
    stride: int

    @classmethod
    def empty(
        cls, task: Task, runs: int, episodes: int, device: torch.device, layout: Layout, *, keep_steps: bool
    ) -> "EpisodeBuffer":
        rows = room_for(episodes) * task.time_limit if keep_steps else 0
        features, actions, real = task.dynamics.FEATURES, task.dynamics.ACTIONS, xp.real_dtype(device)
        return cls(
            observations=_empty((runs, rows, features), torch.float32, device),
            actions=_empty((runs, rows), action_dtype(task), device),
            starts=_empty((runs, episodes), torch.int64, device),
            lengths=_empty((runs, episodes), torch.int64, device),
            returns=_empty((runs, episodes), real, device),
            slopes=_empty((runs, rows * layout.slopes, actions - 1), torch.float32, device),
            losses=_empty((runs, episodes), real, device),
            stride=episodes if layout.time_major else 1,
        )

    @property
    def keeps_steps(self) -> bool:
        return self.actions.shape[1] > 0

    @cached_property
    def tensors(self) -> Batch[Tensor]:
        return Batch(*(getattr(self, name) for name in Batch._fields))

    @cached_property
    def arrays(self) -> Batch[NDArray[Any]]:
        return Batch(*(tensor.numpy() for tensor in self.tensors))

    def pairs(self, run: int, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The observations and actions of the chosen episodes (a mask, or indices), end to end."""
        rows = ragged_range(self.starts[run, chosen], self.lengths[run, chosen], self.stride)
        return self.observations[run].index_select(0, rows), self.actions[run].index_select(0, rows).long()


def require_finite_returns(buffer: EpisodeBuffer, task: Task) -> None:
    """Collectors end an episode at its first non-finite observation or reward, and spoil its return."""
    if len(spoilt := (~buffer.returns.isfinite()).nonzero()):
        run, episode = spoilt[0].tolist()
        raise TrainingError(
            f"{task.env_id} gave a non-finite observation or reward at step "
            f"{int(buffer.lengths[run, episode])} of episode {episode} of a batch."
        )
