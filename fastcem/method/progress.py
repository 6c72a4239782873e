"""The numbers that describe runs as they go. Each field has an entry for each run, on the host."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

PerRun: TypeAlias = Any  # a NumPy array


class Progress(NamedTuple):
    # Totals so far.
    env_steps: PerRun
    elite_steps: PerRun
    updates: PerRun
    best_reward_mean: PerRun
    worst_return: PerRun  # of any episode, in training or evaluation
    room: PerRun  # the steps of an episode that the buffer has grown to hold, or 0
    next_scout: PerRun  # the iteration from which an episode that is cut is played on again
    measured_batches: PerRun  # by the normalisation, in this run and any that it was started from
    # For `restarts.py`.
    window_sum: PerRun
    best_window: PerRun
    gained_at: PerRun
    restarted_at: PerRun
    restarts: PerRun
    # Of the latest batch.
    episodes: PerRun
    steps: PerRun
    elites: PerRun
    loss: PerRun  # 0 when there were no elites
    reward_mean: PerRun
    reward_bound: PerRun

    @classmethod
    def start(cls, runs: int) -> "Progress":
        zeros = cls(*np.zeros((len(cls._fields), runs)))
        lowest = np.full(runs, -np.inf)
        return zeros._replace(best_reward_mean=lowest, best_window=lowest, worst_return=-lowest)

    @property
    def mean_length(self) -> PerRun:
        return self.steps / np.maximum(self.episodes, 1)

    def is_stuck(self, target: float | None) -> PerRun:
        """Whether all returns tied, below the target or, with none, while better ones may exist."""
        if not np.count_nonzero(tied := self.elites == 0):
            return tied
        tied &= self.steps > 0
        if target is not None:
            return tied & (self.reward_mean < target)
        return tied & ((self.reward_mean < self.best_reward_mean) | (self.updates == 0))


class EvalHistory(NamedTuple):
    """What evaluations have found and cost."""

    eval_steps: PerRun
    best_return: PerRun  # -inf before the first
    # The schedule, which an evaluation at the end of a budget leaves alone, so that a resumed run keeps to it.
    scheduled_steps: PerRun
    evaluated_at: PerRun
    steps_at_evaluation: PerRun
    backoff: PerRun  # iterations that a promising batch must wait for its evaluation

    @classmethod
    def start(cls, runs: int) -> "EvalHistory":
        zeros = np.zeros(runs)
        return cls(zeros, zeros - np.inf, zeros, zeros, zeros, zeros + 1)
