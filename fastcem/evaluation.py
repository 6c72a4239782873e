"""Judges policies on fresh episodes, played with their greedy actions."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch

from fastcem.buffer import EpisodeBuffer
from fastcem.collect import Request
from fastcem.devices import fetch
from fastcem.errors import RunsFailed
from fastcem.horizon import play_to_the_end
from fastcem.plan import Plan
from fastcem.progress import PerRun
from fastcem.stack import Stack


class Evaluation(NamedTuple):
    returns: PerRun  # [run, episode]
    steps: PerRun
    cut: PerRun  # how many episodes were ended by fastcem's own limit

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


def evaluate(plan: Plan, stack: Stack, first_serial: int, episodes: int, *, greedy: bool = True) -> Evaluation:
    team, task = plan.team, plan.task
    share = range(episodes * (team.rank == 0)) if plan.backend.collector.evaluates_alone else team.share(episodes)
    time_limit = max(task.time_limit, int(stack.progress.room.max()))
    request = Request(
        stack.policy, stack.seeds, torch.zeros_like(stack.seeds), first_serial + share.start, greedy=greedy
    )
    buffer = plan.new_buffer(stack.size, len(share), time_limit, keep_steps=False)
    buffer, _, spare_steps = play_to_the_end(plan, request, buffer, share, episodes)
    returns, lengths = fetch(*(team.join_shares(each, share, episodes) for each in (buffer.returns, buffer.lengths)))
    require_finite(plan, stack, buffer, returns.sum(1))
    return Evaluation(returns, lengths.sum(1) + spare_steps, (lengths == buffer.time_limit).sum(1) * task.is_cut)


def student_quantile(freedom: int) -> float:
    """At 97.5%, by the Cornish-Fisher expansion, which is within 0.1% from 4 degrees of freedom up."""
    z = NormalDist().inv_cdf(0.975)
    terms = z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return float(sum(term / freedom**power for power, term in enumerate(terms)))


def require_finite(plan: Plan, stack: Stack, buffer: EpisodeBuffer, mean_returns: PerRun) -> None:
    """Collectors end an episode at its first non-finite observation or reward, and spoil its return."""
    if np.isfinite(mean_returns).all():
        return
    place = "on another rank"
    for run, episode in (~buffer.returns.isfinite()).nonzero()[:1].tolist():
        place = f"at step {int(buffer.lengths[run, episode])} of episode {episode} of a batch"
    fault = (
        "non-finite reward, or a state outside its space"
        if plan.agent.features.indexed
        else "non-finite observation or reward"
    )
    raise RunsFailed(f"{plan.task.name} gave a {fault} {place}.", stack.numbers[~np.isfinite(mean_returns)].tolist())
