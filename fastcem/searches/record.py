"""Keeps a search's folder: the finds at once, and the logs, the picture and the checkpoint now and then."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastcem.backends.cpu.layers import Array
from fastcem.runs.curves import Curves
from fastcem.runs.folder import SUMMARY, record_provenance
from fastcem.runs.metrics import Row, as_lines
from fastcem.runs.writer import RunFiles
from fastcem.searches.checkpoint import SearchCheckpoint
from fastcem.searches.state import SearchState
from fastcem.system.files import as_json

_SEARCHING_PER_SAVING = 50


class SearchRecord:
    def __init__(self, folder: Path, config: dict[str, Any], start: SearchCheckpoint, hashes: Array) -> None:
        """`hashes` is the collector's own array."""
        self._folder, self._config, self._settings, self._hashes = folder, as_json(config), start.settings, hashes
        self.state, self.finds, self._drawn_score = start.state, start.finds, -float("inf")
        self._rows: list[Row] = []
        self._saved_iteration, self._rows_are_in_step, self._save_at = start.state.iterations, False, start.seconds + 1
        self._curves = Curves(folder, start.state.iterations)
        record_provenance(folder)
        (folder / SUMMARY).unlink(missing_ok=True)

    def keep(self, objects: Array, scores: Array) -> None:
        before, self.finds = self.finds, self.finds.including(objects, scores)
        if self.finds is not before:
            with suppress(PermissionError):  # on Windows, a reader has a file open; the next save will do
                self.finds.write(self._folder)

    def on_iteration(self, state: SearchState, seconds: float) -> None:
        self.state = state
        # Only iterations with three significant digits are logged, or an hour would take a gigabyte.
        if state.iterations % 10 ** max(len(str(state.iterations)) - 3, 0) == 0:
            self._log(seconds)
        if seconds >= self._save_at:
            began = time.perf_counter()
            with suppress(PermissionError):
                self.save(seconds, patience=0)
            self._save_at = seconds + max(1, _SEARCHING_PER_SAVING * (time.perf_counter() - began))

    def _log(self, seconds: float) -> None:
        if self.state.row:
            self._rows.append(row := self.state.row._replace(eval_return=self.finds.best_score, seconds=seconds))
            self._curves.add(row)

    def save(self, seconds: float, patience: float = 60) -> None:
        state, finds = self.state, self.finds
        if state.iterations > (self._rows[-1].iteration if self._rows else self._saved_iteration):
            self._log(seconds)
        checkpoint = SearchCheckpoint(self._settings, state, self._hashes[: state.remembered], finds, seconds)
        appends, self._rows_are_in_step = self._rows_are_in_step, False  # unless this save ends
        rows, after = "".join(f"{line}\n" for line in as_lines(self._rows)), None if appends else self._saved_iteration
        files = RunFiles(0, rows, after, checkpoint.as_bytes(), self._config, summary=None, failure=None)
        files.write(self._folder, durable=True, patience=patience)
        self._rows, self._saved_iteration, self._rows_are_in_step = [], state.iterations, True
        self._curves.flush()
        if len(finds.scores):
            finds.write(self._folder)  # an interrupt may have cut that short
        if finds.best_score > self._drawn_score:
            finds.draw(self._folder)
            self._drawn_score = finds.best_score

    def close(self) -> None:
        self._curves.close()
