"""Keeps the record of a single run, on disk and on screen, however the run ends."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from fastcem.errors import InputError
from fastcem.method.state import TrainState
from fastcem.method.stopping import Outcome, Stop
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.curves import Curves
from fastcem.runs.display import Display
from fastcem.runs.folder import SUMMARY, create_folder, lock, record_provenance
from fastcem.runs.listener import Listener
from fastcem.runs.plan import Plan
from fastcem.runs.summary import Summary
from fastcem.runs.writer import RunFiles, RunWriter
from fastcem.system.files import as_json, write_whole
from fastcem.system.notebook import is_in_notebook
from fastcem.system.stopwatch import Stopwatch


class RunRecord(Listener):
    """A context manager that gives the run's listeners. Only the first rank writes and prints."""

    summary: Summary

    def __init__(self, plan: Plan, state: TrainState, stopwatch: Stopwatch) -> None:
        self._plan, self._first, self._stopwatch, self._writes = plan, state, stopwatch, plan.ranks.rank == 0
        self._display, self._curves = Display(plan), list[Curves]()
        self.writer = RunWriter(plan, state, stopwatch, lambda files: self._write(files, patience=0), gap=1)

    def __enter__(self) -> list[Listener]:
        plan = self._plan
        with ExitStack() as cleanup:
            self._folder = plan.ranks.from_first(self._take_folder(cleanup) if self._writes else Path())
            self._display.introduce(self._first.iterations)
            with plan.sampler.reserving(plan.method.episodes, int(self._first.progress.room[0])):
                self._display.load_kernels()
                self.writer.save(self._write)
            if self._writes:
                record_provenance(self._folder)
                (self._folder / SUMMARY).unlink(missing_ok=True)
                self._curves.append(cleanup.enter_context(closing(Curves(self._folder, self._first.iterations))))
                if plan.profile:
                    plan.backend.collector.lane_steps, plan.backend.collector.counts_lanes = 0, True
                    plan.profile.start()
            pictures: list[Listener] = []
            if self._writes and not plan.config.quiet and is_in_notebook():
                from fastcem.runs.live_picture import LivePicture  # Matplotlib takes half a second to load

                pictures.append(LivePicture(plan, self._stopwatch))
            else:
                self._display.open()
            self._cleanup = cleanup.pop_all()
        self._stopwatch.__enter__()
        return [*self._curves, self.writer, self._display, *pictures, self]

    def on_stop(self, state: TrainState, outcome: Outcome) -> None:
        self.writer.latest = state
        if outcome.failure:
            raise outcome.failure

    def __exit__(self, kind: object, *_: object) -> None:
        self._stopwatch.__exit__()
        state = self.writer.latest
        if not len(self.writer.stopped):
            self.writer.on_stop(
                state, Outcome.cut_short(Stop.interrupted if kind is KeyboardInterrupt else Stop.failed, 1)
            )
        with self._cleanup:
            self._display.close(state, self._stopwatch.seconds)
            self.writer.save(self._write)
            if self._plan.profile and self._writes:
                useful = (state.steps_played - self._first.steps_played) / self._plan.ranks.size
                lanes = max(int(self._plan.backend.collector.lane_steps), 1)
                report = self._plan.profile.finish(self._folder / "trace.json", useful / lanes)
                write_whole(self._folder / "profile.json", as_json(report))
                self._display.show_profile(report)
        self._display.conclude(self.summary, state)

    def _write(self, files: RunFiles, patience: float = 60) -> None:
        if files.summary:
            self.summary = replace(files.summary, run_dir=self._folder)
        for curves in self._curves:
            curves.flush()
        if self._writes:
            files.write(self._folder, durable=True, patience=patience)

    def _take_folder(self, cleanup: ExitStack) -> Path:
        plan, config = self._plan, self._plan.config
        folder = Path(config.resume or create_folder(config.run_dir, plan.task.name, plan.seed, plan.settings))
        cleanup.callback(lock(folder).release)
        if config.resume and Checkpoint.load(folder).iterations > self._first.iterations:
            raise InputError(f"Another process has trained {str(folder)!r} further since it was read. Resume it anew.")
        return folder
