"""The evaluations after one iteration: whether the target is reached, which policy is best, and what to report."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcem.method.evaluation import Evaluation, evaluate
from fastcem.method.evidence import episodes_needed, is_convincing, reaches, usual_episodes
from fastcem.method.progress import PerRun
from fastcem.method.sampler import Sampler
from fastcem.method.state import TrainState
from fastcem.presets import Method
from fastcem.tracing.streams import Serial

_EPISODES_AT_ONCE = 2**21  # of all the runs in one evaluation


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


class Examination:
    def __init__(self, method: Method, sampler: Sampler, state: TrainState, target: float) -> None:
        self._method, self._sampler, self._state, self._target = method, sampler, state, target
        self.steps, self.mean, self.final = np.zeros(state.size), np.full(state.size, np.nan), Final.none(state.size)
        self.worst_return, self.best_return = state.progress.worst_return.copy(), state.eval_history.best_return.copy()
        self.is_best = np.zeros(state.size, bool)  # whether the latest policy is

    def look(self, due: PerRun) -> PerRun:
        """Says which of these runs have shown that they reach the target."""
        method, target, state = self._method, self._target, self._state
        serial = Serial.EVALUATION + state.iterations * (method.eval_episodes + method.proof_episodes)
        proven, sizes = np.zeros(state.size, bool), due * method.eval_episodes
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
            for runs, proof in self._evaluations(sizes.copy(), Serial.PROOF + (state.iterations << 32), apart=True):
                self.mean[runs] = proof.mean
                proven[runs], sizes[runs] = self._weigh(runs, proof)
        return proven & (method.stop_on == "eval")

    def _weigh(self, runs: PerRun, evaluation: Evaluation) -> tuple[PerRun, PerRun]:
        """Whether it proves the target, and if not, the size of a larger one that might, or 0."""
        convincing = is_convincing(evaluation, self._target)
        if not convincing.any():
            return convincing, 0
        trained_steps = self._state.progress.env_steps[runs]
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
        return Serial.FINAL_EVALUATION + (self._state.iterations << 32)

    def _last_evaluations(self, chosen: PerRun, *, solved: bool) -> Iterator[tuple[PerRun, Evaluation]]:
        method, progress = self._method, self._state.progress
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
        state = self._state if len(runs) == self._state.size else self._state.at(*runs)
        evaluation = evaluate(
            self._sampler, state._replace(policy=state.best_policy) if best else state, serial, episodes
        )
        self.steps[runs] += evaluation.steps
        self.worst_return[runs] = np.minimum(self.worst_return[runs], evaluation.returns.min(1))
        return evaluation
