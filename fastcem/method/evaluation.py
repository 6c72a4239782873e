"""Judges policies on fresh episodes, played with their greedy actions."""

from statistics import NormalDist
from typing import NamedTuple

from fastcem.episodes.interfaces import Request
from fastcem.method.progress import PerRun
from fastcem.method.sampler import Sampler
from fastcem.method.state import TrainState
from fastcem.system.devices import fetch


class Evaluation(NamedTuple):
    returns: PerRun  # [run, episode]
    steps: PerRun
    cut: PerRun  # how many episodes were ended by fastcem's own limit
    info: PerRun | None

    def take(self, mask: PerRun) -> "Evaluation":
        return Evaluation(*(None if field is None else field[mask] for field in self))

    @property
    def mean(self) -> PerRun:
        return self.returns.mean(1)

    @property
    def standard_error(self) -> PerRun:
        return self.returns.std(1, ddof=1) / self.returns.shape[1] ** 0.5

    @property
    def margin(self) -> PerRun:
        """Half the width of the mean's 95% interval."""
        return student_quantile(self.returns.shape[1] - 1) * self.standard_error


def evaluate(
    sampler: Sampler,
    state: TrainState,
    first_serial: int,
    episodes: int,
    *,
    greedy: bool = True,
    may_scout: bool = True,
) -> Evaluation:
    seeds = state.constants.seeds
    request = Request(state.policy, seeds, 0 * seeds, int(first_serial), greedy=greedy, noise=state.noise)
    played = sampler.play(request, episodes, int(state.progress.room.max()), keep_steps=False, may_scout=may_scout)
    returns, lengths = fetch(played.returns, played.lengths)
    sampler.require_finite(state, played, returns.sum(1))
    cut = (lengths == played.buffer.time_limit).sum(1) * sampler.task.is_cut
    return Evaluation(returns, lengths.sum(1) + played.spare_steps, cut, played.info)


def student_quantile(freedom: int) -> float:
    """At 97.5%, by the Cornish-Fisher expansion, which is within 0.1% from 4 degrees of freedom up."""
    if freedom < 4:
        return (12.706, 4.303, 3.182)[freedom - 1]
    z = NormalDist().inv_cdf(0.975)
    terms = z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return float(sum(term / freedom**power for power, term in enumerate(terms)))
