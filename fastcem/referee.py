"""Decides when to evaluate and when to stop."""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

from fastcem.devices import upload
from fastcem.evaluation import Evaluation, evaluate
from fastcem.evidence import episodes_needed, is_convincing, reaches, usual_episodes
from fastcem.plan import Plan
from fastcem.progress import PerRun
from fastcem.stack import Stack
from fastcem.streams import Serial

# A routine evaluation waits for this many iterations, and until training has taken this many steps for
# each of evaluation's.
_ROUTINE_GAP = 10
_TRAINING_STEPS_PER_EVAL_STEP = 12
_EPISODES_AT_ONCE = 2**21  # of all the runs in one evaluation


class Stop(IntEnum):
    """Why a run stops. 0 stands for going on."""

    solved = 1
    max_iterations = 2
    total_timesteps = 3
    max_seconds = 4
    interrupted = 5
    failed = 6
    batch_mean = 7  # it reached the target under `--stop-on batch`, and the saved policy did not


class Final(NamedTuple):
    """The last evaluation of runs that have stopped."""

    mean: PerRun
    margin: PerRun
    episodes: PerRun
    cut: PerRun
    best_mean: PerRun  # of an earlier policy on the same episodes, if that is clearly better; else NaN

    @classmethod
    def none(cls, runs: int) -> "Final":
        return cls(*np.full((len(cls._fields), runs), np.nan))

    def take(self, mask: PerRun) -> "Final":
        return Final(*(field[mask] for field in self))


class Verdict(NamedTuple):
    stops: PerRun
    eval_returns: PerRun | None  # NaN for a run that was not evaluated
    budget_spent: float  # the share of the budget that is nearest its end, for the first run
    final: Final | None = None  # if any run stops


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
    target = math.inf if plan.target is None else plan.target
    stops, spent = spend(plan, stack, seconds)
    promising = stack.progress.reward_mean >= target
    scheduled = _is_scheduled(plan, stack, promising)
    claims = promising & (plan.method.stop_on == "batch")
    if not np.count_nonzero(stops | scheduled | claims):
        return stack, Verdict(stops, None, spent)

    exam = _Examination(plan, stack, target)
    claims |= exam.look((scheduled | (stops > 0)) & ~claims)
    scheduled_steps = exam.steps * scheduled
    solved = exam.confirm(claims)
    stops[claims & (plan.method.stop_on == "batch")] = Stop.batch_mean
    stops[solved] = Stop.solved
    exam.conclude((stops > 0) & ~solved)
    judged = stack.judged._replace(
        eval_steps=stack.judged.eval_steps + exam.steps,
        best_return=exam.best_return,
        scheduled_steps=stack.judged.scheduled_steps + scheduled_steps,
        evaluated_at=np.where(scheduled, stack.iterations, stack.judged.evaluated_at),
        # Looks that hope prompts get rarer, so that their share of a long run vanishes.
        hopeful_gap=stack.judged.hopeful_gap * (1 + (scheduled & promising)),
    )
    best_policy = torch.where(upload(exam.is_best, stack.policy.device)[:, None], stack.policy, stack.best_policy)
    # An evaluation at a budget's end leaves no trace, so that a resumed run is the unbroken one.
    worst_return = np.where(scheduled, exam.worst_return, stack.progress.worst_return)
    progress = stack.progress._replace(worst_return=worst_return)
    verdict = Verdict(stops, exam.mean, spent, exam.final if stops.any() else None)
    return stack._replace(judged=judged, best_policy=best_policy, progress=progress), verdict


class _Examination:
    """The evaluations after one iteration, with what they have cost and found."""

    def __init__(self, plan: Plan, stack: Stack, target: float) -> None:
        self._plan, self._stack, self._target = plan, stack, target
        self.steps, self.mean, self.final = np.zeros(stack.size), np.full(stack.size, np.nan), Final.none(stack.size)
        self.worst_return, self.best_return = stack.progress.worst_return.copy(), stack.judged.best_return.copy()
        self.is_best = np.zeros(stack.size, bool)  # whether the latest policy is

    def look(self, due: PerRun) -> PerRun:
        """Says which of these runs have shown that they reach the target."""
        method, target, stack = self._plan.method, self._target, self._stack
        serial = Serial.EVALUATION + stack.iterations * (method.eval_episodes + method.proof_episodes)
        proven, sizes = np.zeros(stack.size, bool), due * method.eval_episodes
        for runs, latest in self._evaluations(sizes, serial):
            self.mean[runs], near = latest.mean, reaches(latest.mean + latest.standard_error, target)
            # The best one's figure may be luck, so it must beat the latest on these very episodes.
            in_doubt = latest.mean < self.best_return[runs]
            self.best_return[runs[~in_doubt]] = -np.inf
            if in_doubt.any():
                self.best_return[runs[in_doubt]] = self._play(
                    runs[in_doubt], serial, method.eval_episodes, best=True
                ).mean
            self.is_best[runs] = latest.mean >= self.best_return[runs]
            self.best_return[runs] = np.maximum(self.best_return[runs], latest.mean)
            proven[runs], sizes[runs] = self._weigh(runs, latest)
            if method.proof_episodes > method.eval_episodes:
                proven[runs], sizes[runs] = False, np.maximum(sizes[runs], near * method.proof_episodes)
        while method.stop_on == "eval" and sizes.any():
            for runs, proof in self._evaluations(sizes.copy(), Serial.PROOF + (stack.iterations << 32), apart=True):
                self.mean[runs] = proof.mean
                proven[runs], sizes[runs] = self._weigh(runs, proof)
        return proven & (method.stop_on == "eval")

    def _weigh(self, runs: PerRun, evaluation: Evaluation) -> tuple[PerRun, PerRun]:
        """Whether it proves the target, and if not, the size of a larger one that might, or 0."""
        convincing = is_convincing(evaluation, self._target)
        if not convincing.any():
            return convincing, 0
        trained_steps = self._stack.progress.env_steps[runs]
        needed = episodes_needed(evaluation, self._target, self.worst_return[runs], trained_steps)
        enough = needed <= evaluation.returns.shape[1]
        return convincing & enough, (convincing & ~enough) * 2 ** np.ceil(np.log2(np.maximum(needed, 1)))

    def confirm(self, claims: PerRun) -> PerRun:
        """A claim stands only if the mean that is reported beside it reaches the target too."""
        solved = np.zeros_like(claims)
        for runs, latest in self._last_evaluations(claims, solved=True):
            solved[runs] = reaches(latest.mean, self._target) & (latest.cut == 0)
        self.is_best |= solved
        self.best_return[solved] = self.final.mean[solved]
        return solved

    def conclude(self, unsolved: PerRun) -> None:
        """An earlier policy stays the best only if it is clearly better than the last."""
        for runs, latest in self._last_evaluations(unsolved, solved=False):
            if (rivals := ~self.is_best[runs] & (self.best_return[runs] > -np.inf)).any():
                best = self._play(runs[rivals], self._last_serial, latest.returns.shape[1], best=True)
                lead = best._replace(returns=best.returns - latest.returns[rivals])
                self.final.best_mean[runs[rivals]] = np.where(lead.mean > lead.margin, best.mean, np.nan)
            self.is_best[runs] |= np.isnan(self.final.best_mean[runs])
            self.best_return[runs] = np.fmax(self.final.best_mean[runs], latest.mean)

    @property
    def _last_serial(self) -> int:
        return Serial.FINAL_EVALUATION + (self._stack.iterations << 32)

    def _last_evaluations(self, chosen: PerRun, *, solved: bool) -> Iterator[tuple[PerRun, Evaluation]]:
        method, progress = self._plan.method, self._stack.progress
        usual = usual_episodes(progress.steps / method.episodes, 4 * progress.env_steps) / 4
        sizes = np.maximum(method.final_episodes(solved=solved), 2 ** np.floor(np.log2(np.maximum(usual, 1))))
        for runs, latest in self._evaluations(chosen * sizes.astype(int), self._last_serial):
            final = self.final
            final.mean[runs], final.margin[runs], final.cut[runs] = latest.mean, latest.margin, latest.cut
            final.episodes[runs] = latest.returns.shape[1]
            yield runs, latest

    def _evaluations(self, sizes: PerRun, serial: int, *, apart: bool = False) -> Iterator[tuple[PerRun, Evaluation]]:
        """Of each run on its own number of episodes. With `apart`, each size has other episodes."""
        for size in sorted(set(sizes.tolist()) - {0}):
            runs, at_once = np.flatnonzero(sizes == size), max(1, _EPISODES_AT_ONCE // size)
            for first in range(0, len(runs), at_once):
                own = runs[first : first + at_once]
                yield own, self._play(own, serial + size * apart, size)

    def _play(self, runs: PerRun, serial: int, episodes: int, *, best: bool = False) -> Evaluation:
        stack = self._stack if len(runs) == self._stack.size else self._stack.at(*runs)
        evaluation = evaluate(self._plan, stack._replace(policy=stack.best_policy) if best else stack, serial, episodes)
        self.steps[runs] += evaluation.steps
        self.worst_return[runs] = np.minimum(self.worst_return[runs], evaluation.returns.min(1))
        return evaluation


def _is_scheduled(plan: Plan, stack: Stack, promising: PerRun) -> PerRun:
    progress, judged, gap = stack.progress, stack.judged, stack.iterations - stack.judged.evaluated_at
    if every := plan.config.eval_every:
        return (gap > 0) & (stack.iterations % every == 0)
    hopeful = promising & (gap >= judged.hopeful_gap)
    likely_steps = progress.steps * (plan.method.eval_episodes / plan.method.episodes)
    affordable = (judged.scheduled_steps + likely_steps) * _TRAINING_STEPS_PER_EVAL_STEP <= progress.env_steps
    return hopeful | (affordable & (gap >= _ROUTINE_GAP))
