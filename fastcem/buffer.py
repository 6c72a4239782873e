"""The tensors that hold a batch of finished episodes."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcem import xp
from fastcem.envs import Task
from fastcem.errors import TrainingError


def action_dtype(task: Task) -> torch.dtype:
    return torch.uint8 if task.dynamics.ACTIONS <= 256 else torch.int32


def bytes_per_step(task: Task, *, keep_slopes: bool) -> int:
    floats = task.dynamics.FEATURES + keep_slopes * (task.dynamics.ACTIONS - 1)
    return floats * torch.float32.itemsize + action_dtype(task).itemsize


def ragged_range(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """(owner, step) for every step of every episode: [2, 1] gives [0, 0, 1] and [0, 1, 0]."""
    owners = torch.repeat_interleave(lengths)
    firsts = lengths.cumsum(0) - lengths
    return owners, torch.arange(len(owners), device=lengths.device) - firsts[owners]


@dataclass(frozen=True)
class EpisodeBuffer:
    """Episode e of run r fills `lengths[r, e]` rows from `starts[r, e]` on. Other rows hold no data.

    There is room for every episode to reach the time limit, but collectors pack episodes end to end,
    so the operating system backs only the rows that were played.
    """

    observations: Tensor  # [run, row, feature]
    actions: Tensor  # [run, row]
    starts: Tensor  # [run, episode]
    lengths: Tensor  # [run, episode]
    returns: Tensor  # [run, episode]
    # What the policy that played already knew about the loss, for a gradient kernel to start from.
    slopes: Tensor  # [run, row, action - 1]: of each step's cross-entropy, at the logits of actions 1 and up
    losses: Tensor  # [run, episode]: the sum of its steps' cross-entropies

    @classmethod
    def empty(
        cls,
        task: Task,
        runs: int,
        episodes: int,
        device: torch.device,
        *,
        keep_steps: bool,
        keep_slopes: bool,
    ) -> "EpisodeBuffer":
        rows = episodes * task.time_limit if keep_steps else 0
        return cls(
            observations=torch.empty(runs, rows, task.dynamics.FEATURES, dtype=torch.float32, device=device),
            actions=torch.empty(runs, rows, dtype=action_dtype(task), device=device),
            starts=torch.empty(runs, episodes, dtype=torch.int64, device=device),
            lengths=torch.empty(runs, episodes, dtype=torch.int64, device=device),
            returns=torch.empty(runs, episodes, dtype=xp.real_dtype(device), device=device),
            slopes=torch.empty(
                runs, rows * keep_slopes, task.dynamics.ACTIONS - 1, dtype=torch.float32, device=device
            ),
            losses=torch.empty(runs, episodes, dtype=xp.real_dtype(device), device=device),
        )

    @property
    def keeps_steps(self) -> bool:
        return self.actions.shape[1] > 0

    @cached_property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """The tensors as NumPy views, in order, for the CPU kernels."""
        return tuple(getattr(self, field.name).numpy() for field in fields(self))

    def pairs(self, run: int, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The observations and actions of the chosen episodes (a mask, or indices), end to end."""
        owners, steps = ragged_range(self.lengths[run, chosen])
        rows = self.starts[run, chosen][owners] + steps
        return self.observations[run, rows], self.actions[run, rows].long()


def require_finite_returns(buffer: EpisodeBuffer, task: Task) -> None:
    """Collectors end an episode at its first non-finite observation or reward, and spoil its return."""
    if len(spoilt := (~buffer.returns.isfinite()).nonzero()):
        run, episode = spoilt[0].tolist()
        raise TrainingError(
            f"{task.env_id} gave a non-finite observation or reward at step "
            f"{int(buffer.lengths[run, episode])} of episode {episode} of a batch."
        )
