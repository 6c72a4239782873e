"""Percentile filtering: which episodes the policy learns from."""

import math

from torch import Tensor


def select_elites(returns: Tensor, percentile: float, *, keep_worst: bool = False) -> tuple[Tensor, Tensor]:
    """From [run, episode] returns, each run's bound and its [run, episode] mask of elites.

    The bound is interpolated as by `numpy.percentile`. Unless `keep_worst`, an episode that ties with
    the worst is never elite: with sparse rewards the bound is often the return of a failure.
    """
    position = percentile * (returns.shape[1] - 1) / 100
    below, above = _at_ranks(returns, math.floor(position), math.ceil(position))
    bound = below.lerp(above, position % 1)
    # No return lies between the two, so this is "reaches the bound" with no rounding to go wrong.
    elite = returns >= above.unsqueeze(1)
    if not keep_worst:
        elite &= returns > returns.amin(1, keepdim=True)
    return bound, elite


def _at_ranks(returns: Tensor, *ranks: int) -> list[Tensor]:
    if returns.is_cpu:
        return [returns.kthvalue(rank + 1).values for rank in ranks]
    ordered = returns.sort().values  # on a GPU, kthvalue gives a whole row to one block of threads
    return [ordered[..., rank] for rank in ranks]
