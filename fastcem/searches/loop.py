"""Iterates until a search has to stop, checks its winner, and keeps its record however it ends."""

import math
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

from fastcem.backends.cpu.jit import announcing_compilation
from fastcem.backends.cpu.layers import Array
from fastcem.errors import InputError
from fastcem.runs.folder import SUMMARY
from fastcem.searches.checkpoint import SearchCheckpoint
from fastcem.searches.display import SearchDisplay
from fastcem.searches.record import SearchRecord
from fastcem.searches.result import SearchResult
from fastcem.searches.scorer import BatchScorer
from fastcem.searches.spaces import Encoding
from fastcem.searches.steps import SearchSteps
from fastcem.system.files import write_whole
from fastcem.system.stopwatch import Stopwatch
from fastcem.trainer import iterate


class Search:
    def __init__(
        self, start: SearchCheckpoint, folder: Path, config: dict[str, Any], scorer: BatchScorer, display: SearchDisplay
    ) -> None:
        self._settings, self._folder, self._scorer, self._display = start.settings, folder, scorer, display
        self._stopwatch, encoding = Stopwatch(start.seconds), Encoding.of(start.finds.space)
        self._steps = SearchSteps(encoding, start.settings.seed, start.state, start.hashes, self._score)
        self._unlogged = 0  # objects scored in the batch under way
        if start.settings.resume:
            start = self._caught_up(start)
        self._record = SearchRecord(folder, config, start, self._steps.collector.hashes)

    def run(self) -> SearchResult:
        with closing(self._record) as record:
            try:
                record.save(self._stopwatch.seconds)
                with announcing_compilation(self._display.announce_compilation):
                    self._steps.load_kernels(record.state)
                with self._stopwatch, suppress(_OutOfTime):
                    self._iterate()
                reason, score = self._stop_reason() or "max_seconds", record.finds.best_score
                if len(record.finds.scores):
                    score = float(self._score_aside(record.finds.objects[:1])[0])
            except BaseException as error:
                reason = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
                self._finish(reason, record.finds.best_score)
                raise
            holds = _agree(score, record.finds.best_score) and (reason != "target" or score >= self._settings.target)
            return self._finish(reason if holds else "noisy", score)

    def _iterate(self) -> None:
        with event.install_listener("numba:compiler_lock", _Pause(self._stopwatch)):  # the score may compile
            if not self._stop_reason():
                self._step()
        while not self._stop_reason():
            self._step()

    def _step(self) -> None:
        state = iterate(self._steps, self._record.state)[0]
        self._unlogged = 0
        self._record.on_iteration(state, self._stopwatch.seconds)
        self._show()

    def _stop_reason(self) -> str | None:
        settings, scored = self._settings, self._record.state.scored
        if self._record.finds.best_score >= settings.target:
            return "target"
        if scored >= (self._steps.collector.members or math.inf):
            return "exhausted"
        if scored >= settings.most_scored:
            return "max_scored"
        return "max_seconds" if self._stopwatch.seconds >= (settings.max_seconds or math.inf) else None

    def _score(self, objects: Array) -> Array:
        return self._scorer.score(objects, self._keep, self._within_slow_batch)

    def _keep(self, objects: Array, scores: Array) -> None:
        self._unlogged += int((~np.isnan(scores)).sum())
        self._record.keep(objects, scores)

    def _within_slow_batch(self) -> None:
        if self._stopwatch.seconds >= (self._settings.max_seconds or math.inf):
            raise _OutOfTime
        self._show()

    def _show(self) -> None:
        self._display.show(self._record.finds, self._scored, self._stopwatch.seconds)

    @property
    def _scored(self) -> int:
        return self._record.state.scored + self._unlogged

    def _score_aside(self, objects: Array) -> Array:
        return self._scorer.score(objects, lambda *_: None, lambda: None)

    def _caught_up(self, start: SearchCheckpoint) -> SearchCheckpoint:
        """With what was found after the checkpoint, if the score is still the same."""
        finds, later = start.finds, start.finds.unsaved_in(self._folder)
        for score in self._score_aside(finds.objects[:1]).tolist():
            if not _agree(score, finds.best_score):
                raise InputError(
                    f"The best object in {str(self._folder)!r} scored {finds.best_score!r}, and now scores {score!r}. "
                    "Resume with the same score, or start a new search."
                )
        return start._replace(finds=finds.including(later, self._score_aside(later)))

    def _finish(self, reason: str, score: float) -> SearchResult:
        state, finds, seconds = self._record.state, self._record.finds, self._stopwatch.seconds
        result = SearchResult(
            best=finds.objects[0].copy() if len(finds.scores) else None,
            score=score,
            reached=reason == "target",
            stop_reason=reason,
            top=finds.objects,
            top_scores=finds.scores.tolist(),
            scored=self._scored,
            iterations=state.iterations,
            seconds=seconds,
            run_dir=self._folder,
        )
        self._display.close()
        self._record.save(seconds)
        write_whole(self._folder / SUMMARY, result.as_json())
        self._display.conclude(result, finds)
        return result


def _agree(first: float, second: float) -> bool:
    """Up to float32's rounding, which can differ between an object alone and in a batch."""
    return math.isclose(first, second, rel_tol=1e-4, abs_tol=1e-6)


class _OutOfTime(Exception):
    pass


class _Pause(event.Listener):  # type: ignore[misc]
    """Stops a stopwatch during events, which may be nested."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch, self._depth = stopwatch, 0

    def on_start(self, _: object) -> None:
        self._depth += 1
        self._stopwatch.__exit__()

    def on_end(self, _: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._stopwatch.__enter__()
