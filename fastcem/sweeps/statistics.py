"""Estimates over seeds, with 95% intervals. No run is dropped for having stopped early or late."""

from functools import lru_cache
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_RESAMPLES = 1000
_TAILS = (0.025, 0.975)


@lru_cache(1)
def _resampled(count: int) -> Array:
    """[resample, seed]: how often each seed is drawn. It is seeded, so that a table can be made again."""
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)


def bootstrap_mean(values: Array) -> tuple[Any, Any, Any]:
    """The mean over the first axis, and its percentile interval."""
    low, high = np.quantile(_resampled(len(values)) @ values / len(values), _TAILS, axis=0)
    return values.mean(0), low, high


def censored_median(steps: Array, solved: Array) -> tuple[float, float, float]:
    """The steps by which half the runs are solved, and its bootstrap interval. Infinite where fewer ever are.

    An unsolved run counts as needing more than any solved one. Kaplan and Meier's estimate would flatter a
    setting here, since the worst runs have the shortest episodes, and so are cut off after the fewest steps.
    """
    ordered, half = np.sort(np.where(solved, steps, np.inf)), len(steps) / 2
    medians = ordered[(_resampled(len(steps)).cumsum(1) >= half).argmax(1)]
    low, high = np.quantile(medians, _TAILS, method="inverted_cdf")
    return float(ordered[(len(steps) - 1) // 2]), float(low), float(high)


def solve_rate(solved: Array) -> tuple[float, float, float]:
    """With Wilson's interval: a bootstrap's would have no width when all are solved."""
    rate, pull = float(solved.mean()), NormalDist().inv_cdf(_TAILS[1]) ** 2 / len(solved)
    margin = (pull * rate * (1 - rate) + pull**2 / 4) ** 0.5
    return rate, max((rate + pull / 2 - margin) / (1 + pull), 0), min((rate + pull / 2 + margin) / (1 + pull), 1)


def carried_forward(curves: list[Array], steps: Array) -> Array:
    """[run, step]: each run's latest return at each of the steps, which start at or after every run's first."""
    return np.array([values[np.searchsorted(own, steps, side="right") - 1] for own, values in curves])
