"""Saves runs, for a trainer and a sweep alike. It does no work for each run until it saves."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastcem.envs.infos import MOST_NAMES
from fastcem.method.progress import PerRun
from fastcem.method.state import TrainState
from fastcem.method.stopping import Outcome, Stop, Verdict
from fastcem.runs.checkpoint import checkpoint_writer
from fastcem.runs.folder import CHECKPOINT, CONFIG, METRICS, SUMMARY
from fastcem.runs.listener import Listener
from fastcem.runs.metrics import Row, as_lines, metrics_up_to
from fastcem.runs.plan import Plan
from fastcem.runs.summary import Summary
from fastcem.system.files import as_json, write_whole
from fastcem.system.stopwatch import Stopwatch

_TRAINING_PER_SAVING = 100  # so saves take about a hundredth of the time at most


class RunFiles(NamedTuple):
    number: int
    new_rows: str
    after_iteration: int | None  # to which the earlier rows must be cut back; None if they end there
    checkpoint: bytes
    config: bytes
    summary: Summary | None  # if it has stopped
    failure: str | None
    info_names: Sequence[str] = ()

    def write(self, folder: Path, *, durable: bool = False, patience: float = 60) -> None:
        """A checkpoint is never ahead of its rows, and a summary comes last."""
        earlier = None if self.after_iteration is None else metrics_up_to(folder, self.after_iteration, self.info_names)
        if not self.new_rows:  # a new run can be resumed from its first file on
            write_whole(folder / CHECKPOINT, self.checkpoint, patience=patience)
        if earlier is None:
            with (folder / METRICS).open("a", encoding="utf-8", newline="") as file:
                file.write(self.new_rows)
        else:
            write_whole(folder / METRICS, (earlier + self.new_rows).encode())
            write_whole(folder / CONFIG, self.config)
        if self.new_rows:
            write_whole(folder / CHECKPOINT, self.checkpoint, durable=durable, patience=patience)
        if self.summary:
            write_whole(folder / SUMMARY, self.summary.as_json())


class _Logged(NamedTuple):
    numbers: PerRun
    row: Row  # of arrays
    info: PerRun | None


class RunWriter(Listener):
    def __init__(
        self, plan: Plan, state: TrainState, stopwatch: Stopwatch, write: Callable[[RunFiles], None] | None, gap: float
    ) -> None:
        """`write` is called for each run that has changed, at most every `gap` seconds."""
        self._plan, self._stopwatch, self._write, self._gap = plan, stopwatch, write, gap
        self.latest, self._save_at = state, stopwatch.seconds + gap
        self._quickest_save = math.inf
        self._logged: list[_Logged] = []
        self._ended: list[tuple[TrainState, Outcome, float]] = []
        self.stopped = np.zeros(0, int)  # their numbers
        self._saved_iteration, self._rows_are_in_step, self._info_names = state.iterations, False, list[str]()

    def on_iteration(self, state: TrainState, verdict: Verdict, seconds: float) -> None:
        with self._plan.phase("log"):
            self._logged.append(
                _Logged(state.constants.numbers, Row.of(state, verdict.eval_returns, seconds), state.info)
            )
            self.latest = state
            if self._write and seconds >= self._save_at and not verdict.outcome:  # a checkpoint would lose the verdict
                began = time.perf_counter()
                with suppress(PermissionError):  # on Windows, a reader has a file open; the next save will do
                    self.save(self._write)
                # Not the latest: that includes its rows' time, so each gap would lengthen the next.
                self._quickest_save = min(self._quickest_save, time.perf_counter() - began)
                self._save_at = seconds + max(self._gap, _TRAINING_PER_SAVING * self._quickest_save)

    def on_stop(self, state: TrainState, outcome: Outcome) -> None:
        self._ended.append((state, outcome, self._stopwatch.seconds))
        self.stopped = np.concatenate([self.stopped, state.constants.numbers])

    def save(self, write: Callable[[RunFiles], None]) -> None:
        appends, self._rows_are_in_step = self._rows_are_in_step, False  # unless this save ends
        seen = {name for each in self._logged if each.info is not None for info in each.info for name in info}
        if new_names := sorted(seen - {*self._info_names})[: MOST_NAMES - len(self._info_names)]:
            self._info_names, appends = self._info_names + new_names, False  # the header changes
        for files in self._unsaved(None if appends else self._saved_iteration):
            write(files)
        self._logged, self._ended = [], []
        self._saved_iteration, self._rows_are_in_step = self.latest.iterations, True

    def _unsaved(self, after_iteration: int | None) -> Iterator[RunFiles]:
        table = np.empty((sum(len(each.numbers) for each in self._logged), 1 + len(Row._fields)))
        first, infos = 0, dict[tuple[int, float], dict[str, float]]()
        for numbers, row, info in self._logged:
            if info is not None:
                infos |= {(number, row.iteration): own for number, own in zip(numbers.tolist(), info, strict=True)}
            for column, values in enumerate((numbers, *row)):
                table[first : first + len(numbers), column] = values
            first += len(numbers)
        table = table[table[:, 0].argsort(stable=True)]
        going = self.latest.take(~np.isin(self.latest.constants.numbers, self.stopped))
        unfinished = going, Outcome.cut_short(Stop.going, going.size), self._stopwatch.seconds
        for state, outcome, seconds in [*self._ended, unfinished]:
            checkpoint_of = checkpoint_writer(self._plan, state, seconds)
            for run, number in enumerate(state.constants.numbers.tolist()):
                own = {name: values[run].item() for name, values in state.constants.hyperparameters._asdict().items()}
                rows = table[slice(*table[:, 0].searchsorted([number, number + 1])), 1:]
                rows = rows[rows[:, 0] <= state.iterations].tolist()
                lines = as_lines(rows)
                for name in self._info_names:
                    cells = (infos.get((number, row[0]), {}).get(name, "") for row in rows)
                    lines = [f"{line},{cell}" for line, cell in zip(lines, cells, strict=True)]
                yield RunFiles(
                    number,
                    "\n".join([*lines, ""]),
                    after_iteration,
                    checkpoint_of(run, own, outcome.stops[run] == Stop.solved),
                    as_json(self._plan.settings | own),
                    Summary.of(self._plan, state, outcome, run, seconds) if outcome.stops[run] else None,
                    str(outcome.failure) if outcome.failure else None,
                    self._info_names,
                )
