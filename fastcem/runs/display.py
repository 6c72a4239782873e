"""What a run prints: a live line on a terminal, and plain lines elsewhere."""

import math
import os
import shlex
import sys
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from fastcem.plan import Plan
from fastcem.progress import Progress
from fastcem.runs.summary import Summary

if TYPE_CHECKING:
    from rich.live import Live


class Display:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._quiet = plan, plan.config.quiet
        self._as_tutorial = plan.config.preset == "tutorial"
        self._live: Live | None = None
        self._shown_at = -math.inf
        self._shown_iteration = 0

    def introduce(self) -> None:
        plan, backend = self._plan, self._plan.backend
        goal = "no target" if plan.target is None else f"target {plan.target:g}"
        threads = f" ({_count(backend.threads, 'thread')})" if backend.device.type == "cpu" else ""
        if plan.note:
            self._print(plan.note)
        self._print(f"Training on {plan.task.env_id} with the {backend.name} back end on {backend.device}{threads}.")
        self._print(
            f"{_count(plan.method.episodes, 'episode')} a batch, percentile {plan.method.percentile:g} of 100, "
            f"{plan.network} network, seed {plan.config.seed}, {goal}."
        )

    def announce_compilation(self) -> None:
        kind = "CPU" if self._plan.backend.device.type == "cpu" else "GPU, unless they are cached"
        self._print(f"Compiling kernels for this {kind}. It takes a few seconds, and later runs skip it.")

    def open(self) -> None:
        if not (self._quiet or self._as_tutorial) and sys.stdout and sys.stdout.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live = Live(console=Console(markup=False, highlight=False), auto_refresh=False)
            self._live.start()
            self._shown_at = 0  # a run of a few milliseconds should not wait for the screen

    def update(self, progress: Progress, seconds: float, steps_per_second: float, budget_spent: float) -> None:
        if self._as_tutorial:
            self._print(
                f"{progress.iterations}: loss={progress.loss:.3f}, reward_mean={progress.reward_mean:.1f}, "
                f"reward_bound={progress.reward_bound:.1f}"
            )
        elif seconds - self._shown_at >= (0.1 if self._live else 1.0):
            # Until the budget is spent, at the pace so far. The target may come sooner.
            left = timedelta(seconds=round(min(seconds * max(1 / budget_spent - 1, 0), 1e9)))
            self._show(progress, steps_per_second, f"  {left} left")
            self._shown_at = seconds

    def close(self, progress: Progress, steps_per_second: float) -> None:
        if not self._as_tutorial and progress.iterations > (0 if self._live else self._shown_iteration):
            self._show(progress, steps_per_second)
        if self._live:
            self._live.stop()

    def conclude(self, summary: Summary, progress: Progress) -> None:
        work = (
            f"{_count(summary.iterations, 'iteration')}, {summary.env_steps:,} steps and "
            f"{summary.train_seconds:.3f} s of training"
        )
        if summary.solved:
            judge = "A batch's mean" if self._plan.method.stop_on == "batch" else "An evaluation"
            self._print(f"Solved! {judge} reached the target after {work}.")
        elif summary.stop_reason in ("interrupted", "failed"):
            self._print(f"{summary.stop_reason.capitalize()} after {work}.")
        else:
            outcome = "Finished" if summary.solved is None else "Not solved"
            self._print(f"{outcome}: --{summary.stop_reason.replace('_', '-')} was spent after {work}.")
            if progress.elites == 0 and (summary.solved is False or summary.updates == 0):
                self._print(
                    f"Every episode of the last batch returned {progress.reward_mean:g}, so none was elite and "
                    "there was nothing to learn from. Try more --episodes or a higher --max-episode-steps."
                )
        if summary.eval_return is not None:
            episodes = self._plan.config.eval_episodes
            self._print(
                f"The saved policy's mean return is {summary.eval_return:.1f} over {episodes:,} fresh episodes."
            )

        folder = summary.run_dir.as_posix()
        self._print(f"Use the policy:  fastcem.load_policy({folder!r}).act(observation)")
        if folder.isprintable():
            command = _as_command([sys.executable, "-m", "tensorboard.main", f"--logdir={folder}"])
            self._print(f"See the curves:  {command}")

    def _show(self, progress: Progress, steps_per_second: float, ending: str = "") -> None:
        speed = f"{steps_per_second / 1e6:.1f}M" if steps_per_second >= 1e6 else f"{steps_per_second / 1e3:.0f}k"
        line = (
            f"{progress.iterations:5d}  return {progress.reward_mean:5.1f}  bound {progress.reward_bound:5.1f}  "
            f"loss {progress.loss:.3f}  {speed:>6} steps/s{ending}"
        )
        self._shown_iteration = progress.iterations
        if self._live:
            self._live.update(line, refresh=True)
        else:
            self._print(line)

    def _print(self, line: str) -> None:
        if not self._quiet:
            # A folder's name may hold letters that the console's code page lacks.
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            with suppress(BrokenPipeError):  # a reader that has gone, as with `| head`, is no reason to stop
                print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _as_command(words: list[str]) -> str:
    if os.name != "nt":
        return shlex.join(words)
    return "& " + " ".join("'" + word.replace("'", "''") + "'" for word in words)  # for PowerShell


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
