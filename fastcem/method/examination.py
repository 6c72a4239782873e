"""The evaluations after one iteration: whether the target is reached, which policy is best, and what to report."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastcem.method.evaluation import Evaluation, evaluate
from fastcem.method.evidence import episodes_needed, is_convincing, is_hopeful, most_episodes, reaches, usual_episodes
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
    sampled_mean: PerRun  # likewise, of the same policy with sampled actions
    seconds: PerRun  # of all evaluations after the last iteration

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
        self._proof_sizes = np.zeros(state.size, int)

    def look(self, due: PerRun, *, glance: bool) -> PerRun:
        """Says which of these runs have shown that they reach the target.

        A `glance` starts with a few episodes, and grows for as long as it may yet be convincing.
        """
        method, target, state = self._method, self._target, self._state
        serial = Serial.EVALUATION + state.iterations * (method.eval_episodes + method.proof_episodes)
        first = 2 ** int(np.log2(max(state.progress.episodes[0] / 4, 2))) if glance else method.eval_episodes
        proven, sizes = np.zeros(state.size, bool), due * first
        for runs, latest in self._evaluations(sizes, serial):
            self.mean[runs], near = latest.mean, reaches(latest.mean + latest.standard_error, target)
            # The best one's figure may be luck, so it must beat the latest on these very episodes.
            in_doubt = latest.mean < self.best_return[runs]
            self.best_return[runs[~in_doubt]] = -np.inf
            if in_doubt.any():
                self.best_return[runs[in_doubt]] = self._play(runs[in_doubt], serial, first, best=True).mean
            self.is_best[runs] = latest.mean >= self.best_return[runs]
            self.best_return[runs] = np.maximum(self.best_return[runs], latest.mean)
            proven[runs], sizes[runs] = self._weigh(runs, latest)
            if method.proof_episodes > method.eval_episodes:
                proven[runs], sizes[runs] = False, np.maximum(sizes[runs], near * method.proof_episodes)
        while method.stop_on == "eval" and sizes.any():
            for runs, proof in self._evaluations(sizes.copy(), Serial.PROOF + (state.iterations << 32), apart=True):
                self.mean[runs], self._proof_sizes[runs] = proof.mean, proof.returns.shape[1]
                proven[runs], sizes[runs] = self._weigh(runs, proof)
        return proven & (method.stop_on == "eval")

    def _weigh(self, runs: PerRun, evaluation: Evaluation) -> tuple[PerRun, PerRun]:
        """Whether it proves the target, and if not, the size of a larger one that might, or 0."""
        size, trained_steps = evaluation.returns.shape[1], self._state.progress.env_steps[runs]
        convincing = is_convincing(evaluation, self._target) & (size >= self._method.eval_episodes)
        if not convincing.any():
            return convincing, self._grown(evaluation, trained_steps) if self._method.rank == "steps" else 0
        needed = episodes_needed(evaluation, self._target, self.worst_return[runs], trained_steps)
        enough = needed <= size
        return convincing & enough, (convincing & ~enough) * 2 ** np.ceil(np.log2(np.maximum(needed, 1)))

    def _grown(self, evaluation: Evaluation, trained_steps: PerRun) -> PerRun:
        """Four times its size, if the largest affordable one would be convincing with such returns; else 0."""
        size, least = evaluation.returns.shape[1], self._method.eval_episodes
        most = np.maximum(most_episodes(evaluation, trained_steps), least)
        larger = least if size < least <= 4 * size else np.minimum(4 * size, most // 1)
        has_room = size < 0.8 * most + 0.2 * least
        return larger * (is_hopeful(evaluation, self._target, most) & has_room)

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
        progress, final = self._state.progress, self.final
        for runs, latest in self._last_evaluations(unsolved, solved=False):
            rivals = ~self.is_best[runs] & (self.best_return[runs] > -np.inf)
            final.best_mean[runs[rivals]], best = self._mean_if_better(runs, rivals, latest, best=True)
            doubtful = progress.reward_mean[runs] > latest.mean + latest.margin
            final.sampled_mean[runs[doubtful]], _ = self._mean_if_better(runs, doubtful, latest, greedy=False)
            is_beaten = ~np.isnan(final.best_mean[runs])
            self.is_best[runs] |= ~is_beaten
            self.best_return[runs] = np.fmax(final.best_mean[runs], latest.mean)
            restarted = (is_beaten & (progress.restarts[runs] > 0))[rivals]
            if best and restarted.any():  # such a run saves its best policy, so it reports that one
                self._report(saving := runs[rivals][restarted], best.take(restarted))
                final.best_mean[saving] = final.sampled_mean[saving] = np.nan

    def _mean_if_better(
        self, runs: PerRun, chosen: PerRun, latest: Evaluation, **how: bool
    ) -> tuple[PerRun, Evaluation | None]:
        """Of the chosen runs, played in another way on the same episodes. NaN unless that is clearly better."""
        if not chosen.any():
            return np.nan, None
        other = self._play(runs[chosen], self._last_serial, latest.returns.shape[1], **how)
        lead = other._replace(returns=other.returns - latest.returns[chosen])
        return np.where(lead.mean > lead.margin, other.mean, np.nan), other

    def _report(self, runs: PerRun, evaluation: Evaluation) -> None:
        final = self.final
        final.mean[runs], final.margin[runs], final.cut[runs] = evaluation.mean, evaluation.margin, evaluation.cut
        final.episodes[runs] = evaluation.returns.shape[1]

    @property
    def _last_serial(self) -> int:
        return Serial.FINAL_EVALUATION + (self._state.iterations << 32)

    def _last_evaluations(self, chosen: PerRun, *, solved: bool) -> Iterator[tuple[PerRun, Evaluation]]:
        method, progress = self._method, self._state.progress
        usual = usual_episodes(progress.mean_length, 4 * progress.env_steps) / 4
        sizes = np.maximum(method.final_episodes(solved=solved), 2 ** np.floor(np.log2(np.maximum(usual, 1))))
        sizes = np.maximum(sizes, self._proof_sizes * solved)
        for runs, latest in self._evaluations(chosen * sizes.astype(int), self._last_serial):
            self._report(runs, latest)
            yield runs, latest

    def _evaluations(self, sizes: PerRun, serial: int, *, apart: bool = False) -> Iterator[tuple[PerRun, Evaluation]]:
        """Of each run on its own number of episodes. With `apart`, each size has other episodes."""
        for size in sorted(set(sizes.tolist()) - {0}):
            runs, at_once = np.flatnonzero(sizes == size), max(1, _EPISODES_AT_ONCE // size)
            for first in range(0, len(runs), at_once):
                own = runs[first : first + at_once]
                yield own, self._play(own, serial + size * apart, size)

    def _play(self, runs: PerRun, serial: int, episodes: int, *, best: bool = False, greedy: bool = True) -> Evaluation:
        state = self._state if len(runs) == self._state.size else self._state.at(*runs)
        state = state._replace(policy=state.best_policy) if best else state
        may_scout = episodes >= self._method.eval_episodes  # it would cost many times a glance
        evaluation = evaluate(self._sampler, state, serial, episodes, greedy=greedy, may_scout=may_scout)
        self.steps[runs] += evaluation.steps
        self.worst_return[runs] = np.minimum(self.worst_return[runs], evaluation.returns.min(1))
        return evaluation
