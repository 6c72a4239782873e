"""Decides when to evaluate and when to stop."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

from fastcem.devices import upload
from fastcem.evaluation import evaluate
from fastcem.plan import Plan
from fastcem.progress import Judged, PerRun
from fastcem.stack import Stack
from fastcem.streams import Serial

# Standard errors below the mean. More than the usual two, as a run takes several looks and returns are skewed.
_CAUTION = 4
# A routine evaluation waits for this many iterations, and until training has taken this many steps for
# each of evaluation's.
_ROUTINE_GAP = 10
_TRAINING_STEPS_PER_EVAL_STEP = 12


class Stop(IntEnum):
    """Why a run stops. 0 stands for going on."""

    solved = 1
    max_iterations = 2
    total_timesteps = 3
    max_seconds = 4
    interrupted = 5
    failed = 6


class Verdict(NamedTuple):
    stops: PerRun
    eval_returns: PerRun | None  # NaN for a run that was not evaluated
    budget_spent: float  # the share of the budget that is nearest its end, for the first run


def spend(plan: Plan, stack: Stack, seconds: float) -> tuple[PerRun, float]:
    """Each run's budget that is spent, if any, and how near the first run is to that."""
    config = plan.config
    by_iterations = stack.iterations / (config.iteration_budget or math.inf)
    by_seconds = plan.team.from_first(seconds) / config.max_seconds if config.max_seconds else 0
    spent = max(by_iterations, by_seconds)
    stops = np.zeros(stack.size, int)
    if spent >= 1:
        stops[:] = Stop.max_iterations if by_iterations >= 1 else Stop.max_seconds
    if config.total_timesteps:
        stops[stack.progress.env_steps >= config.total_timesteps] = Stop.total_timesteps
        spent = max(spent, stack.progress.env_steps[0] / config.total_timesteps)
    return stops, spent


def judge(plan: Plan, stack: Stack, seconds: float) -> tuple[Stack, Verdict]:
    method, judged, target = plan.method, stack.judged, math.inf if plan.target is None else plan.target
    stops, spent = spend(plan, stack, seconds)
    promising = stack.progress.reward_mean >= target
    due = scheduled = _is_scheduled(plan, stack, promising)
    if np.count_nonzero(stops | promising):
        if method.stop_on == "batch":
            stops[promising] = Stop.solved
        due = (scheduled | (stops > 0)) & (stops != Stop.solved)
    if not np.count_nonzero(due):
        return stack, Verdict(stops, None, spent)

    steps, mean, error = np.zeros(stack.size), np.full(stack.size, np.nan), np.zeros(stack.size)
    first_serial = Serial.EVALUATION + stack.iterations * (method.eval_episodes + method.proof_episodes)
    steps[due], mean[due], error[due] = evaluate(plan, stack.take(due), first_serial, method.eval_episodes)
    if method.stop_on == "eval":
        if method.proof_episodes > method.eval_episodes and (near := mean + error >= target).any():
            proof = evaluate(plan, stack.take(near), first_serial + method.eval_episodes, method.proof_episodes)
            steps[near], mean[near], error[near] = steps[near] + proof.steps, proof.mean, proof.standard_error
        stops[mean - _CAUTION * error >= target] = Stop.solved
    is_best = upload(mean >= judged.best_return, stack.policy.device)
    judged = Judged(
        eval_steps=judged.eval_steps + steps,
        best_return=np.fmax(judged.best_return, mean),
        scheduled_steps=judged.scheduled_steps + steps * scheduled,
        evaluated_at=np.where(scheduled, stack.iterations, judged.evaluated_at),
        # Looks that hope prompts get rarer, so that their share of a long run vanishes.
        hopeful_gap=judged.hopeful_gap * (1 + (scheduled & promising)),
    )
    best_policy = torch.where(is_best[:, None], stack.policy, stack.best_policy)
    return stack._replace(judged=judged, best_policy=best_policy), Verdict(stops, mean, spent)


def final_returns(plan: Plan, stack: Stack, stops: PerRun) -> tuple[Stack, PerRun]:
    """The means to report. They decide nothing, so no choice has biased them upward."""
    steps, mean = np.zeros((2, stack.size))
    for solved in (False, True):
        if (chosen := (stops == Stop.solved) == solved).any():
            episodes = plan.method.final_episodes(solved=solved)
            steps[chosen], mean[chosen], _ = evaluate(plan, stack.take(chosen), int(Serial.FINAL_EVALUATION), episodes)
    return stack._replace(judged=stack.judged._replace(eval_steps=stack.judged.eval_steps + steps)), mean


def _is_scheduled(plan: Plan, stack: Stack, promising: PerRun) -> PerRun:
    progress, judged, gap = stack.progress, stack.judged, stack.iterations - stack.judged.evaluated_at
    if every := plan.config.eval_every:
        return (gap > 0) & (stack.iterations % every == 0)
    hopeful = promising & (gap >= judged.hopeful_gap)
    likely_steps = progress.steps * (plan.method.eval_episodes / plan.method.episodes)
    affordable = (judged.scheduled_steps + likely_steps) * _TRAINING_STEPS_PER_EVAL_STEP <= progress.env_steps
    return hopeful | (affordable & (gap >= _ROUTINE_GAP))
