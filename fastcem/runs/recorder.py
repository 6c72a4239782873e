"""Keeps the record of a run, on disk and on screen, however the run ends."""

from dataclasses import asdict
from types import TracebackType

from fastcem.adam import Adam
from fastcem.evaluation import Evaluator
from fastcem.plan import Plan
from fastcem.progress import Progress
from fastcem.referee import StopReason, Verdict
from fastcem.runs.checkpoint import save_checkpoint
from fastcem.runs.display import Display
from fastcem.runs.folder import CONFIG, SUMMARY, as_json, create_run_folder, write_whole
from fastcem.runs.logs import Logs
from fastcem.runs.summary import Summary
from fastcem.stopwatch import Stopwatch

_FLUSH_SECONDS = 1
_CHECKPOINT_SECONDS = 10


class Recorder:
    """A context manager. If its block raises, it still saves the last iteration that was logged."""

    def __init__(self, plan: Plan, evaluator: Evaluator, stopwatch: Stopwatch, adam: Adam, progress: Progress) -> None:
        self._plan, self._evaluator, self._stopwatch = plan, evaluator, stopwatch
        self._latest = adam, progress
        self._display = Display(plan)
        self._flushed_at = self._saved_at = 0.0
        self._finished = False

    def __enter__(self) -> "Recorder":
        self._folder = create_run_folder(self._plan)
        try:
            self._display.introduce()
            self._plan.load_kernels(self._display.announce_compilation)
        except BaseException:
            (self._folder / CONFIG).unlink()  # nothing was trained, so the folder stays free for another try
            raise
        self._logs = Logs(self._folder)
        self._display.open()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not self._finished:
            self.finish("interrupted" if isinstance(error, KeyboardInterrupt) else "failed", None)

    def log(self, adam: Adam, progress: Progress, verdict: Verdict) -> None:
        self._latest = adam, progress
        seconds = self._stopwatch.seconds
        speed = progress.env_steps / seconds
        self._logs.write(progress, verdict.evaluation.mean if verdict.evaluation else None, seconds, speed)
        self._display.update(progress, seconds, speed, verdict.budget_spent)
        if seconds - self._flushed_at >= _FLUSH_SECONDS:
            self._logs.flush()
            self._flushed_at = seconds
            if seconds - self._saved_at >= _CHECKPOINT_SECONDS:
                self._save(seconds)

    def finish(self, stop_reason: StopReason, eval_return: float | None) -> Summary:
        plan, (_, progress), seconds = self._plan, self._latest, self._stopwatch.seconds
        summary = Summary(
            solved=None if plan.target is None else stop_reason == "solved",
            stop_reason=stop_reason,
            iterations=progress.iterations,
            env_steps=progress.env_steps,
            train_seconds=seconds,
            steps_per_second=progress.env_steps / seconds if seconds else 0,
            eval_return=eval_return,
            updates=progress.updates,
            elite_steps=progress.elite_steps,
            eval_steps=self._evaluator.steps,
            backend=plan.backend.name,
            device=str(plan.backend.device),
            run_dir=self._folder,
        )
        saved_summary = {name: value for name, value in asdict(summary).items() if name != "run_dir"}
        try:
            self._save(seconds)  # first, as the thing most worth keeping
            write_whole(self._folder / SUMMARY, as_json(saved_summary))
            self._finished = True
        finally:
            self._logs.close()
            self._display.close(progress, summary.steps_per_second)
        self._display.conclude(summary, progress)
        return summary

    def _save(self, seconds: float) -> None:
        save_checkpoint(self._folder, self._plan, *self._latest, self._evaluator, seconds)
        self._saved_at = seconds
