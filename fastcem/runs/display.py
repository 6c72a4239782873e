"""What a run prints: a live line on a terminal, and plain lines elsewhere."""

import math
import sys
import threading
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TextIO

from fastcem.config import flag
from fastcem.envs.dynamics import Dynamics
from fastcem.method.state import TrainState
from fastcem.method.stopping import Verdict
from fastcem.runs import advice
from fastcem.runs.listener import Listener
from fastcem.runs.metrics import Row
from fastcem.runs.plan import Plan
from fastcem.runs.summary import Summary
from fastcem.system.console import as_command, say

if TYPE_CHECKING:
    from rich.live import Live


class StatusLine:
    """One line that is rewritten on a terminal, and printed now and then elsewhere."""

    _live: "Live | None" = None

    def __init__(self) -> None:
        self._shown_at = -math.inf
        if sys.stdout and sys.stdout.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live = Live(console=Console(markup=False, highlight=False), auto_refresh=False)
            self._live.start()
            self._shown_at = 0  # a run of a few milliseconds should not wait for the screen

    def is_due(self, seconds: float) -> bool:
        return seconds - self._shown_at >= (0.1 if self._live else 1.0)

    def show(self, line: str, seconds: float) -> None:
        self._shown_at = seconds
        if self._live:
            self._live.update(line, refresh=True)
        else:
            say(line)

    def close(self) -> None:
        if self._live:
            self._live.stop()


class Display(Listener):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._quiet = plan, plan.config.quiet or plan.ranks.rank > 0
        self._as_tutorial = plan.config.preset == "tutorial"
        self._status: StatusLine | None = None
        self._compiling_since: float | None = None
        self._restarts: float | None = None

    def introduce(self, iterations: int = 0) -> None:
        plan, backend, method = self._plan, self._plan.backend, self._plan.method
        goal = "no target" if plan.target is None else f"target {plan.target:g}"
        threads = f" ({count(backend.threads, 'thread')})" if backend.device.type == "cpu" else ""
        ranks = f", in each of {plan.ranks.size} ranks" if plan.ranks.size > 1 else ""
        groups = f" in groups of {method.group_size}" if method.group_size else ""
        self._print(
            f"Training on {plan.task.name} with the {backend.name} back end on {backend.device}{threads}{ranks}."
        )
        for note in plan.notes:
            self._print(note)
        batch = (
            "Batches of a size that suits the episodes"
            if "episodes" in method.adaptive
            else f"{count(method.episodes, 'episode')} a batch"
        )
        model = "a table of probabilities" if method.is_tabular else f"{plan.agent.model} network"
        chosen = "your own elites" if method.has_own_selection else f"percentile {method.percentile:g} of 100"
        self._print(f"{batch}{groups}, {chosen}, {model}, seed {plan.seed}, {goal}.")
        departures = {
            "steps are ranked by their advantage, and weighted by it": method.rank == "steps",
            f"{method.updates} updates a batch": method.updates > 1,
            f"{method.keep_elites} elites are kept": method.keep_elites,
            "the noise is learned": plan.agent.head.reals and "noise" in method.adaptive,
            "illegal actions are masked": plan.agent.is_masked,
            "observations are normalised": method.normalize,
            "actions are sticky": method.always_sticky,
            f"it starts from {plan.config.init_from}": plan.config.init_from,
        }
        if any(departures.values()):
            self._print(f"Beyond the tutorial: {'; '.join(name for name, holds in departures.items() if holds)}.")
        if plan.task.is_cut:
            self._print(
                "The environment states no time limit. Episodes that never end are cut after "
                f"{plan.task.time_limit:,} steps, and do not count toward a target."
            )
        if iterations:
            self._print(f"Going on after iteration {iterations:,}.")

    def announce_compilation(self, stream: TextIO | None = None) -> None:
        on_cpu, played_by = self._plan.backend.device.type == "cpu", self._plan.task.played_by
        size = played_by.size if isinstance(played_by, Dynamics) else 0
        # By the size of the dynamics, as measured on a desktop core.
        wait = f"about {7 + size // 1000 if on_cpu else 2 + size // 200} seconds" if size > 1000 else "a few seconds"
        kind = "CPU" if on_cpu else "GPU, unless they are cached"
        self._print(f"Compiling kernels for this {kind}. It takes {wait}, and later runs skip it.", stream)
        self._compiling_since = time.perf_counter() if size > 1000 else None

    def load_kernels(self) -> None:
        """A long compilation shows the seconds as they pass."""
        done, self._compiling_since = threading.Event(), None

        def count_seconds() -> None:
            while not done.wait(3):
                if self._compiling_since:
                    self._print(f"  compiling, {time.perf_counter() - self._compiling_since:.0f} s so far")

        counter = threading.Thread(target=count_seconds, daemon=True)
        counter.start()
        try:
            self._plan.load_kernels(self.announce_compilation)
        finally:
            done.set()
            counter.join()

    def open(self) -> None:
        if not (self._quiet or self._as_tutorial):
            self._status = StatusLine()

    def on_iteration(self, state: TrainState, verdict: Verdict, seconds: float) -> None:
        progress = state.progress
        if self._restarts not in (None, restarts := progress.restarts[0]):
            self._print(
                f"The policy has stalled below the target, so iteration {state.iterations + 1:,} starts a new one."
            )
        elif state.iterations == advice.TIED_FOR_LONG and progress.updates[0] == 0:
            self._print(advice.on_ties(self._plan, state))
        self._restarts = restarts
        if not (self._as_tutorial or (self._status and self._status.is_due(seconds))):
            return
        row = Row.of(state, None, seconds).alone()
        if not self._status:
            self._print(
                f"{row.iteration}: loss={row.loss:.3f}, reward_mean={row.reward_mean:.1f}, "
                f"reward_bound={row.reward_bound:.1f}"
            )
        else:
            # Until the budget is spent, at the pace so far. The target may come sooner.
            left = timedelta(seconds=round(min(row.seconds * max(1 / verdict.budget_spent - 1, 0), 1e9)))
            self._status.show(f"{_line(row)}  {left} left", row.seconds)

    def close(self, state: TrainState, seconds: float) -> None:
        if self._status:
            if state.iterations:
                self._status.show(_line(Row.of(state, None, seconds).alone()), seconds)
            self._status.close()

    def show_profile(self, report: dict[str, Any]) -> None:
        total, megabytes = sum(report["seconds"].values()) or 1, report["peak_bytes"] / 1e6
        self._print(f"Time by phase, over {count(report['timed_iterations'], 'iteration')}:")
        for name, seconds in report["seconds"].items():
            self._print(f"  {name:<9}{seconds * 1000:>12,.1f} ms {seconds / total:>6.1%}")
        self._print(
            f"{report['useful_lanes']:.0%} of lanes did useful work. Peak memory: {megabytes:,.0f} MB. "
            "The folder has profile.json, and trace.json for Perfetto."
        )

    def conclude(self, summary: Summary, state: TrainState) -> None:
        plan, folder = self._plan, summary.run_dir.as_posix()
        work = (
            f"{count(summary.iterations, 'iteration')}, {summary.env_steps:,} steps and "
            f"{summary.train_seconds:.3f} s of training"
        )
        go_on: list[str] | None = None
        if summary.solved:
            judge = "A batch's mean" if plan.method.stop_on == "batch" else "An evaluation"
            self._print(f"Solved! {judge} reached the target after {work}.")
        elif summary.stop_reason in ("interrupted", "failed", "callback"):
            self._print(f"{summary.stop_reason.replace('callback', 'stopped as asked').capitalize()} after {work}.")
            go_on = []
        elif summary.stop_reason == "batch_mean":
            self._print(f"Not solved: a batch's mean reached the target after {work}, but the saved policy did not.")
            go_on = ["--stop-on=eval"]
        else:
            outcome, budget = "Finished" if summary.solved is None else "Not solved", flag(summary.stop_reason)
            self._print(f"{outcome}: {budget} was spent after {work}.")
            go_on = [f"{budget}={2 * (getattr(plan.config, summary.stop_reason) or summary.iterations)}"]
            if summary.solved is False:
                self._print(advice.on_missing_the_target(plan, state))
            elif summary.updates == 0 and state.progress.elites[0] == 0:
                self._print(advice.on_ties(plan, state))
        if summary.eval_return is not None:
            low, high = (as_return(each or 0) for each in (summary.eval_ci_low, summary.eval_ci_high))
            self._print(
                f"The saved policy's mean return is {as_return(summary.eval_return)} (95% interval {low} to {high}) "
                f"over {summary.eval_episodes:,} fresh episodes."
            )
        if summary.solved and plan.target is not None and state.progress.reward_mean[0] < plan.target:
            self._print("That is with greedy actions. Training samples its actions, so its returns can be lower.")
        if summary.eval_episodes_cut:
            self._print(
                f"{summary.eval_episodes_cut:,} of them did not end and were cut, so they cannot show that a target "
                "is reached. If the task has a length, give it with --max-episode-steps."
            )
        if summary.sampled_return is not None:
            self._print(
                f"It does clearly better with sampled actions, {as_return(summary.sampled_return)} on the same "
                "episodes. Use act(observation, sample=True), and eval --sampled."
            )
        if summary.best_return is not None:
            self._print(
                f"An earlier policy is clearly better, with {as_return(summary.best_return)} on the same episodes. "
                "Take it with --best, or best=True."
            )

        is_plain = not plan.agent.has_module
        arguments = (
            "observation" + ", mask" * plan.agent.is_masked + ", sample=True" * (summary.sampled_return is not None)
        )
        self._print(
            f"Use the policy:  fastcem.load_policy({folder!r}{'' if is_plain else ', module=module'}).act({arguments})"
        )
        python, named = [sys.executable, "-m"], [f"--env-id={plan.task.name}"] * (":" in plan.task.name)
        if is_plain and not plan.has_own_env:
            self._print(f"Judge it:        {as_command([*python, 'fastcem', 'eval', folder, *named])}")
            if go_on is not None:
                self._print(
                    f"Train on:        {as_command([*python, 'fastcem.train', f'--resume={folder}', *named, *go_on])}"
                )
        self._print(f"See the curves:  {as_command([*python, 'tensorboard.main', f'--logdir={folder}'])}")

    def _print(self, line: str, stream: TextIO | None = None) -> None:
        if not self._quiet:
            say(line, stream)


def _line(row: Row) -> str:
    return (
        f"{row.iteration:5d}  return {as_return(row.reward_mean):>6}  bound {as_return(row.reward_bound):>6}  "
        f"loss {row.loss:.3f}  {as_speed(row.steps_per_second):>6} steps/s"
    )


def as_return(value: float) -> str:
    if 0 < abs(value) < 0.01:
        return f"{value:.2g}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3f}"


def as_speed(rate: float) -> str:
    return f"{rate / 1e6:.1f}M" if rate >= 1e6 else f"{rate / 1e3:.0f}k" if rate >= 1e4 else f"{rate:.0f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
