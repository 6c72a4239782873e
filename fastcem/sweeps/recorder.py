"""Keeps the record of one stack of a sweep, with no work for each run until its folder is written."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastcem.errors import RunsFailed
from fastcem.plan import Plan
from fastcem.progress import PerRun
from fastcem.referee import Final, Stop, Verdict
from fastcem.runs import folder as files
from fastcem.runs.checkpoint import checkpoint_writer
from fastcem.runs.logs import Row
from fastcem.runs.recorder import next_save
from fastcem.runs.summary import Summary
from fastcem.stack import Member, Stack
from fastcem.stopwatch import Stopwatch

_FIRST_SAVE_SECONDS = 10


class Record(NamedTuple):
    """A run's files."""

    number: int
    new_rows: str
    after_iteration: int
    files: dict[str, bytes]  # in the order in which to write them
    failure: str | None


class StackRecorder:
    def __init__(
        self,
        plan: Plan,
        stack: Stack,
        member_of: Callable[[int], Member],
        seconds: float,
        on_iteration: Callable[[int, float], None],
        save: Callable[[Iterator[Record]], None] | None,
    ) -> None:
        """`on_iteration` is told how many runs have stopped, and a batch's steps. `save` is called now and then."""
        self._plan, self._member_of, self._on_iteration, self._save = plan, member_of, on_iteration, save
        self.stopwatch, self._latest = Stopwatch(seconds), stack
        self._save_at = seconds + _FIRST_SAVE_SECONDS
        self._after_iteration, self._logged = stack.iterations, list[PerRun]()
        self._ended: list[tuple[Stack, PerRun, Final, float, str | None]] = []
        self._stopped = np.zeros(0, int)

    def log(self, stack: Stack, verdict: Verdict) -> None:
        seconds, progress = self.stopwatch.seconds, stack.progress
        eval_returns = math.nan if verdict.eval_returns is None else verdict.eval_returns
        figures = [getattr(progress, name) for name in Row._fields[1:-2]]
        self._logged.append(
            np.stack(np.broadcast_arrays(stack.numbers, stack.iterations, *figures, eval_returns, seconds), 1)
        )
        self._latest = stack
        self._on_iteration(len(self._stopped), float(progress.steps.sum()))
        if self._save and seconds >= self._save_at and not verdict.stops.any():  # a checkpoint would lose the verdict
            began = time.perf_counter()
            self._save(self.records())
            self._logged, self._ended, self._after_iteration = [], [], stack.iterations
            self._save_at = next_save(seconds + _FIRST_SAVE_SECONDS, time.perf_counter() - began)

    def finish(self, stack: Stack, final: Final, stops: PerRun, failure: str | None = None) -> None:
        self._ended.append((stack, stops, final, self.stopwatch.seconds, failure))
        self._stopped = np.concatenate([self._stopped, stack.numbers])

    def fail(self, stack: Stack, failure: RunsFailed) -> None:
        self.finish(stack, Final.none(stack.size), np.full(stack.size, Stop.failed), str(failure))

    def records(self) -> Iterator[Record]:
        """Of the runs that have changed since the last save. One that goes on gets no summary."""
        logged = np.concatenate([np.zeros((0, 1 + len(Row._fields))), *self._logged])
        logged = logged[logged[:, 0].argsort(stable=True)]
        going = self._latest.take(~np.isin(self._latest.numbers, self._stopped))
        nothing, settings = np.zeros(going.size), files.settings_of(self._plan)
        for stack, stops, final, seconds, failure in [
            *self._ended,
            (going, nothing, Final.none(going.size), self.stopwatch.seconds, None),
        ]:
            checkpoint_of = checkpoint_writer(self._plan, stack, seconds)
            for run, number in enumerate(stack.numbers.tolist()):
                own = settings | self._member_of(number)._asdict()
                contents = {
                    files.CONFIG: files.as_json(own),
                    files.CHECKPOINT: checkpoint_of(run, own, stops[run] == Stop.solved),
                }
                if stops[run]:
                    summary = Summary.of(self._plan, stack, run, Stop(stops[run]), final, seconds, Path())
                    contents[files.SUMMARY] = summary.as_json()
                rows = logged[slice(*logged[:, 0].searchsorted([number, number + 1])), 1:].tolist()
                lines = "".join(Row._make(row).as_line() for row in rows if row[0] <= stack.iterations)
                yield Record(number, lines, self._after_iteration, contents, failure)
