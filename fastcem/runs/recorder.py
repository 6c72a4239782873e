"""Keeps the record of a run, on disk and on screen, however the run ends."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Protocol

from fastcem.errors import InputError, RunsFailed
from fastcem.plan import Plan
from fastcem.progress import PerRun
from fastcem.referee import Final, Stop, Verdict
from fastcem.runs import folder as files
from fastcem.runs.checkpoint import Checkpoint, checkpoint_writer
from fastcem.runs.display import Display
from fastcem.runs.logs import Logs, Row
from fastcem.runs.metrics import metrics_up_to
from fastcem.runs.summary import Summary
from fastcem.stack import Stack
from fastcem.stopwatch import Stopwatch

# Saves are at least a second apart, and take about a hundredth of the time at most.
_SECONDS_BETWEEN_SAVES = 1
_TRAINING_PER_SAVING = 100


class Recorder(Protocol):
    stopwatch: Stopwatch

    def log(self, stack: Stack, verdict: Verdict) -> None: ...

    def finish(self, stack: Stack, final: Final, stops: PerRun) -> None: ...

    def fail(self, stack: Stack, failure: RunsFailed) -> None: ...


def next_save(seconds: float, seconds_saving: float) -> float:
    return seconds + max(_SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVING * seconds_saving)


def _steps_of(stack: Stack) -> float:
    return float(stack.progress.env_steps[0] + stack.judged.eval_steps[0])


class RunRecorder:
    """A context manager. If its block raises, it still saves the last iteration that was logged.

    Only the first rank writes and prints.
    """

    summary: Summary

    def __init__(self, plan: Plan, stack: Stack, stopwatch: Stopwatch) -> None:
        self._plan, self.latest, self.stopwatch = plan, stack, stopwatch
        self._display, self._writes = Display(plan), plan.team.rank == 0
        self._save_at = next_save(stopwatch.seconds, 0)
        self._ending: tuple[Stop, Final] | None = None

    def __enter__(self) -> None:
        plan = self._plan
        with ExitStack() as cleanup:
            self._folder = plan.team.from_first(self._open_folder(cleanup) if self._writes else Path())
            self._display.introduce(self.latest.iterations)
            plan.load_kernels(self._display.announce_compilation)
            if self._writes:
                earlier_rows = metrics_up_to(self._folder, self.latest.iterations)  # it may refuse the file
                self._write_checkpoint(self.stopwatch.seconds, solved=False)  # from here on, it can be resumed
                files.record_provenance(self._folder)
                files.write_whole(self._folder / files.CONFIG, files.as_json(files.settings_of(plan)))
                (self._folder / files.SUMMARY).unlink(missing_ok=True)
                self._logs = Logs(self._folder, self.latest.iterations, earlier_rows)
                cleanup.callback(self._logs.close)
                if plan.profile:
                    self._earlier_steps, plan.backend.collector.lane_steps = _steps_of(self.latest), 0
                    plan.backend.collector.counts_lanes = True
                    plan.profile.start()
            self._display.open()
            self._cleanup = cleanup.pop_all()
        self.stopwatch.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.stopwatch.__exit__()
        plan, stack, seconds = self._plan, self.latest, self.stopwatch.seconds
        stop, final = self._ending or (Stop.interrupted if kind is KeyboardInterrupt else Stop.failed, Final.none(1))
        self.summary = summary = Summary.of(plan, stack, 0, stop, final, seconds, self._folder)
        with self._cleanup:
            self._display.close(Row.of(stack, None, seconds))
            if not self._writes:
                return
            self._logs.flush()
            self._write_checkpoint(seconds, solved=stop == Stop.solved)  # first, as the thing most worth keeping
            files.write_whole(self._folder / files.SUMMARY, summary.as_json())
            if plan.profile:
                useful = (_steps_of(stack) - self._earlier_steps) / plan.team.size
                useful_lanes = useful / max(int(plan.backend.collector.lane_steps), 1)
                report = plan.profile.finish(self._folder / "trace.json", useful_lanes)
                files.write_whole(self._folder / "profile.json", files.as_json(report))
                self._display.show_profile(report)
        self._display.conclude(summary, Row.of(stack, None, seconds))

    def log(self, stack: Stack, verdict: Verdict) -> None:
        if not self._writes:
            self.latest = stack
            return
        row = Row.of(stack, verdict.eval_returns, seconds := self.stopwatch.seconds)
        self._logs.add(row)
        self.latest = stack  # only now, so that a checkpoint is never ahead of the logs
        self._display.update(row, verdict.budget_spent)
        if seconds >= self._save_at and not verdict.stops.any():  # a checkpoint would lose the verdict
            self._logs.flush()
            began = time.perf_counter()
            with suppress(PermissionError):  # on Windows, a reader has it open; the next save will do
                self._write_checkpoint(seconds, solved=False, patience=0)
            self._save_at = next_save(seconds, time.perf_counter() - began)

    def finish(self, stack: Stack, final: Final, stops: PerRun) -> None:
        self.latest, self._ending = stack, (Stop(stops[0]), final)
        if self._writes:
            self._logs.flush()  # while the clock still runs

    def fail(self, stack: Stack, failure: RunsFailed) -> None:
        raise failure

    def _open_folder(self, cleanup: ExitStack) -> Path:
        plan = self._plan
        if not plan.config.resume:
            folder = files.create_folder(plan.config.run_dir, plan.task.name, plan.seed, files.settings_of(plan))
            cleanup.callback(files.lock(folder).release)
            return folder
        cleanup.callback(files.lock(folder := Path(plan.config.resume)).release)
        if Checkpoint.load(folder).contents["iterations"] > self.latest.iterations:
            raise InputError(f"Another process has trained {str(folder)!r} further since it was read. Resume it anew.")
        return folder

    def _write_checkpoint(self, seconds: float, *, solved: bool, patience: float = 60) -> None:
        contents = checkpoint_writer(self._plan, self.latest, seconds)(0, files.settings_of(self._plan), solved)
        files.write_whole(
            self._folder / files.CHECKPOINT, contents, durable=self.latest.iterations > 0, patience=patience
        )
