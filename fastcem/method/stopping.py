"""Decides when to evaluate and when to stop."""

import math
import time
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

from fastcem.config import Config
from fastcem.errors import RunsFailed
from fastcem.method.evidence import USUAL_STEPS
from fastcem.method.examination import Examination, Final
from fastcem.method.progress import PerRun
from fastcem.method.sampler import Sampler
from fastcem.method.state import TrainState
from fastcem.presets import Method
from fastcem.system.devices import upload
from fastcem.system.profile import Phases

# A routine evaluation waits for this many iterations, and until training has taken this many steps for
# each of evaluation's.
_ROUTINE_GAP = 10
_TRAINING_STEPS_PER_EVAL_STEP = 12


class Stop(IntEnum):
    """Why a run stops."""

    going = 0
    solved = 1
    max_iterations = 2
    total_timesteps = 3
    max_seconds = 4
    interrupted = 5
    failed = 6
    batch_mean = 7  # it reached the target under `--stop-on batch`, and the saved policy did not
    callback = 8


class Outcome(NamedTuple):
    stops: PerRun
    final: Final
    failure: RunsFailed | None = None

    @classmethod
    def cut_short(cls, stop: Stop, runs: int, failure: RunsFailed | None = None) -> "Outcome":
        return cls(np.full(runs, stop), Final.none(runs), failure)

    def take(self, mask: PerRun) -> "Outcome":
        return Outcome(self.stops[mask], self.final.take(mask))


class Verdict(NamedTuple):
    budget_spent: float  # the share of the budget that is nearest its end, for the first run
    eval_returns: PerRun | None = None  # NaN for a run that was not evaluated
    outcome: Outcome | None = None  # if any run stops


class Stopping:
    def __init__(self, config: Config, method: Method, target: float | None, sampler: Sampler, phase: Phases) -> None:
        self._config, self._method, self._sampler, self._phase = config, method, sampler, phase
        self._target = math.inf if target is None else target
        self._early_target = self._target if (method.rank, method.stop_on) == ("episodes", "eval") else math.inf
        # Where steps are dear, looks at the target are frequent and start small.
        # The first few episodes of an environment with history would say nothing of the rest.
        self._glances = method.rank == "steps" and not (config.eval_every or sampler.backend.collector.evaluates_alone)

    def spend(self, state: TrainState, seconds: float) -> tuple[PerRun, float]:
        """Each run's budget that is spent, if any, and how near the first run is to that."""
        config = self._config
        by_iterations = state.iterations / (config.iteration_budget or math.inf)
        by_seconds = self._sampler.ranks.from_first(seconds) / config.max_seconds if config.max_seconds else 0
        spent, stops = max(by_iterations, by_seconds), np.zeros(state.size, int)
        if spent >= 1:
            stops[:] = Stop.max_iterations if by_iterations >= 1 else Stop.max_seconds
        if config.total_timesteps:
            stops[state.progress.env_steps >= config.total_timesteps] = Stop.total_timesteps
            spent = max(spent, state.progress.env_steps[0] / config.total_timesteps)
        return stops, spent

    def judge(self, state: TrainState, seconds: float, *, asked_to_stop: bool = False) -> tuple[TrainState, Verdict]:
        with self._phase("evaluate"):
            stops, spent = self.spend(state, seconds)
            if asked_to_stop:
                stops[:] = Stop.callback
            promising, on_batch = state.progress.reward_mean >= self._target, self._method.stop_on == "batch"
            scheduled = self._is_scheduled(state, promising)
            if not (
                np.count_nonzero(stops) or np.count_nonzero(scheduled) or (on_batch and np.count_nonzero(promising))
            ):
                return state, Verdict(spent)
            began, claims = time.perf_counter(), promising & on_batch
            exam = Examination(self._method, self._sampler, state, self._target)
            claims |= exam.look((scheduled | (stops > 0)) & ~claims, glance=self._glances)
            scheduled_steps = exam.steps * scheduled
            stops[claims & on_batch] = Stop.batch_mean
            stops[exam.confirm(claims)] = Stop.solved
            exam.conclude(stops > Stop.solved)
            exam.final.seconds[:] = time.perf_counter() - began

        # An evaluation at a budget's end changes no schedule, so that a resumed run is the unbroken one.
        history = state.eval_history._replace(
            eval_steps=state.eval_history.eval_steps + exam.steps,
            best_return=exam.best_return,
            scheduled_steps=state.eval_history.scheduled_steps + scheduled_steps,
            evaluated_at=np.where(scheduled, state.iterations, state.eval_history.evaluated_at),
            steps_at_evaluation=np.where(scheduled, state.progress.env_steps, state.eval_history.steps_at_evaluation),
            backoff=state.eval_history.backoff * (1 + (scheduled & promising)),  # so their share of a long run vanishes
        )
        progress = state.progress._replace(
            worst_return=np.where(scheduled, exam.worst_return, state.progress.worst_return)
        )
        best_policy = torch.where(upload(exam.is_best, state.policy.device)[:, None], state.policy, state.best_policy)
        verdict = Verdict(spent, exam.mean, Outcome(stops, exam.final) if stops.any() else None)
        return state._replace(eval_history=history, best_policy=best_policy, progress=progress), verdict

    def _is_scheduled(self, state: TrainState, promising: PerRun) -> PerRun:
        progress, history = state.progress, state.eval_history
        if every := self._config.eval_every:
            return (history.evaluated_at < state.iterations) & (state.iterations % every == 0)
        if self._glances:  # one that grew long and failed delays the next, but only until training is a fifth longer
            affordable = history.scheduled_steps * _TRAINING_STEPS_PER_EVAL_STEP <= progress.env_steps
            overdue = progress.env_steps >= 1.2 * history.steps_at_evaluation
            return (history.evaluated_at < state.iterations) & (affordable | (overdue & (self._target < math.inf)))
        likely_steps = progress.steps * (self._method.eval_episodes / progress.episodes[0])
        affordable = (history.scheduled_steps + likely_steps) * _TRAINING_STEPS_PER_EVAL_STEP <= progress.env_steps
        # Greedy actions do about as well as the elites, long before the batch's mean does.
        elites_reach = progress.reward_bound >= self._early_target
        if not np.count_nonzero(is_wanted := promising | affordable | elites_reach):
            return is_wanted
        gap = state.iterations - history.evaluated_at
        # Such looks grow rarer. None comes so early that its evaluation would be smaller than usual, and prove less.
        overdue = progress.env_steps >= np.maximum(1.5 * history.steps_at_evaluation, USUAL_STEPS)
        return (promising & (gap >= history.backoff)) | (elites_reach & overdue) | (affordable & (gap >= _ROUTINE_GAP))
