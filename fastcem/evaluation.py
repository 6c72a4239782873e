"""Judges policies on fresh episodes, played with their greedy actions."""

from typing import NamedTuple

import numpy as np
import torch

from fastcem.buffer import EpisodeBuffer
from fastcem.collect import Request
from fastcem.devices import fetch
from fastcem.errors import RunsFailed
from fastcem.plan import Plan
from fastcem.progress import PerRun
from fastcem.stack import Stack


class Evaluation(NamedTuple):
    steps: PerRun
    mean: PerRun
    standard_error: PerRun


def evaluate(plan: Plan, stack: Stack, first_serial: int, episodes: int, *, greedy: bool = True) -> Evaluation:
    team, share = plan.team, plan.team.share(episodes)
    buffer = plan.new_buffer(stack.size, len(share), keep_steps=False)
    request = Request(stack.policy, stack.seeds, torch.zeros_like(stack.seeds), first_serial + share.start)
    plan.backend.collector.play(request._replace(greedy=greedy), buffer)
    returns = team.join_shares(buffer.returns, share, episodes)
    steps, mean, deviation = fetch(*team.add_up(buffer.lengths.sum(1)), returns.mean(1), returns.std(1))
    require_finite(plan, stack, buffer, mean)
    return Evaluation(steps, mean, deviation / episodes**0.5)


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
