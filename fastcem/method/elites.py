"""Percentile filtering: which episodes the policy learns from."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastcem.episodes.buffer import EpisodeBuffer
from fastcem.errors import InputError
from fastcem.system.small_ops import array_on_cpu, through_numpy_on_cpu
from fastcem.tracing import xp


class Percentiles(NamedTuple):
    """Where each run's percentile lies in a sorted group, as by `numpy.percentile`."""

    ranks: Tensor  # [run, 2]: of the two scores on either side of the bound
    fraction: Tensor  # [run, 1]: of the way from the one to the other

    @classmethod
    def of(cls, percentiles: Sequence[float], group_size: int, device: torch.device) -> "Percentiles":
        positions = [percentile * (group_size - 1) / 100 for percentile in percentiles]
        ranks = torch.tensor([[math.floor(each), math.ceil(each)] for each in positions], device=device)
        return cls(ranks, torch.tensor([[each % 1] for each in positions], dtype=xp.real_dtype(device), device=device))


@through_numpy_on_cpu
def select_elites(
    scores: Tensor, ranks: Tensor, fraction: Tensor, *, group_size: int, keep_worst: bool = False
) -> tuple[Tensor, Tensor]:
    """From [run, episode] scores, the mean of each run's bounds and its [run, episode] mask of elites.

    Unless `keep_worst`, an episode that ties with the worst of its group is never elite: with sparse
    rewards the bound is often the return of a failure.
    """
    groups = scores.reshape(scores.shape[0], -1, group_size)
    worst, below, above = _at_ranks(groups, ranks)
    # No score lies between the two, so this is "reaches the bound" with no rounding to go wrong.
    elite = groups >= above[..., None]
    if not keep_worst:
        elite &= groups > worst[..., None]
    return (below + fraction * (above - below)).sum(1) / groups.shape[1], elite.reshape(scores.shape)


def _at_ranks(groups: Any, ranks: Any) -> tuple[Any, Any, Any]:
    """Each group's worst score, and those at its run's two ranks."""
    if isinstance(groups, np.ndarray):
        ordered, runs = np.sort(groups), np.arange(len(groups))
    else:
        ordered, runs = groups.sort().values, torch.arange(len(groups), device=groups.device)  # type: ignore[assignment]
    around = ordered[runs[:, None], :, ranks]
    return ordered[..., 0], around[:, 0], around[:, 1]


def own_elites(function: Callable[[Tensor], Any], returns: Tensor) -> tuple[Tensor, Tensor]:
    """Steps 2 and 3 by the user's function. The bound is the lowest return that it keeps."""
    given = function(returns[0].to("cpu", copy=True))
    mask = np.asarray(given)
    if mask.dtype != bool or mask.shape != returns.shape[1:]:
        raise InputError(
            f"`select` must give a boolean for each of the {returns.shape[1]} episodes, as `returns >= bound` does, "
            f"not {mask.dtype} of shape {list(mask.shape)}."
        )
    elite = torch.tensor(mask[None], device=returns.device)
    return torch.where(elite, returns, returns.amax()).amin(1), elite


class Totals(NamedTuple):
    """Of a batch, for each run. On a CPU they may be arrays."""

    returns: Any
    steps: Any
    elite_steps: Any
    elites: Any


def add_up(buffer: EpisodeBuffer, elite: Tensor) -> Totals:
    chosen = array_on_cpu(elite)
    batch = buffer.tensors if chosen is elite else buffer.arrays
    return Totals(batch.returns.sum(1), batch.lengths.sum(1), (batch.lengths * chosen).sum(1), chosen.sum(1))
