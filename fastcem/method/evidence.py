"""What an evaluation must show before a run is called solved."""

import numpy as np

from fastcem.method.evaluation import Evaluation
from fastcem.method.progress import PerRun

# n episodes without a disaster show only that disasters are rarer than this many in n.
_UNSEEN_DISASTERS = 3
USUAL_STEPS = 40_000  # so short episodes come in thousands, which also finds disasters that training has not met
_MOST_EPISODES = 2**20


def reaches(value: PerRun, target: float) -> PerRun:
    """But for rounding, which could keep a sum of rewards from its own optimum."""
    return value >= target - 1e-6 * abs(target)


def _caution(episodes: PerRun) -> PerRun:
    """Standard errors below the mean. More than the usual two, as a run takes several looks, and more again for
    the skew of a mean of few returns."""
    return 3 + np.sqrt(128 / episodes)


def is_convincing(evaluation: Evaluation, target: float) -> PerRun:
    return is_hopeful(evaluation, target, evaluation.returns.shape[1])


def is_hopeful(evaluation: Evaluation, target: float, most: PerRun) -> PerRun:
    """Whether `most` episodes like these would be convincing."""
    error = evaluation.standard_error * np.sqrt(evaluation.returns.shape[1] / most)
    return reaches(evaluation.mean - _caution(most) * error, target) & (evaluation.cut == 0)


def most_episodes(evaluation: Evaluation, trained_steps: PerRun) -> PerRun:
    """That an evaluation may grow to, where that would make it convincing."""
    length = evaluation.steps / evaluation.returns.shape[1]
    return np.minimum(np.maximum(2 * USUAL_STEPS, trained_steps / 2) / length, _MOST_EPISODES)


def usual_episodes(mean_length: PerRun, affordable_steps: PerRun) -> PerRun:
    return np.minimum(USUAL_STEPS, affordable_steps) / np.maximum(mean_length, 1)


def episodes_needed(evaluation: Evaluation, target: float, worst_return: PerRun, trained_steps: PerRun) -> PerRun:
    """So many that the mean would still reach the target with the disasters that they may have missed.

    A disaster is as bad as the worst return that the run has seen. No number is enough for a mean that only equals
    the target, as at a deterministic task's optimum. That is tried for a sixteenth of the steps that training took.
    """
    mean, length = evaluation.mean, evaluation.steps / evaluation.returns.shape[1]
    to_spare = np.where(reaches(-mean, -target), np.nan, mean - target)
    needed = np.where(to_spare > 0, _UNSEEN_DISASTERS * (mean - worst_return) / to_spare, trained_steps / 16 / length)
    most = np.minimum(np.maximum(10 * trained_steps, 1e6) / length, _MOST_EPISODES)
    return np.minimum(np.maximum(needed, usual_episodes(length, 16 * trained_steps)), most)
