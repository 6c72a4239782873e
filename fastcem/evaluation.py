"""Judges a policy on fresh episodes, played with its greedy actions."""

import math
from typing import NamedTuple

from torch import Tensor

from fastcem.buffer import require_finite_returns
from fastcem.devices import fetch
from fastcem.plan import Plan
from fastcem.streams import Serial

# Standard errors below the mean. More than the usual two, as a run takes several looks and returns are skewed.
_CAUTION = 4


class Evaluation(NamedTuple):
    weights: Tensor  # [run, weight]
    mean: float
    lower_bound: float


class Evaluator:
    def __init__(self, plan: Plan, seeds: Tensor) -> None:
        backend, task, episodes = plan.backend, plan.task, plan.config.eval_episodes
        self._collector, self._task, self._seeds, self._episodes = backend.collector, task, seeds, episodes
        self._buffer = plan.new_buffer(len(seeds), episodes, keep_steps=False)
        self.most_steps = episodes * task.time_limit  # of one evaluation
        self.steps = 0
        self.count = 0
        self.best: Evaluation | None = None

    def evaluate(self, weights: Tensor) -> Evaluation:
        """An evaluation that may decide something: it can stop the run, or pick the best policy."""
        evaluation = self._play(weights, Serial.EVALUATION + self.count * self._episodes)
        self.count += 1
        if self.best is None or evaluation.mean >= self.best.mean:
            self.best = evaluation
        return evaluation

    def final_return(self, weights: Tensor) -> float:
        """The mean to report. It decides nothing, so no choice has biased it upward."""
        return self._play(weights, Serial.FINAL_EVALUATION).mean

    def _play(self, weights: Tensor, first_serial: int) -> Evaluation:
        self._collector.play(weights, self._seeds, first_serial, self._buffer, greedy=True)
        steps, mean, deviation = fetch(
            self._buffer.lengths.sum(), self._buffer.returns.mean(), self._buffer.returns.std()
        )
        self.steps += int(steps)
        if not math.isfinite(mean):
            require_finite_returns(self._buffer, self._task)
        return Evaluation(weights, mean, mean - _CAUTION * deviation / self._episodes**0.5)
