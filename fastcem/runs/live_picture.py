"""In a notebook: the learning curve, and the latest batch's returns with their bound."""

import base64
import io
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fastcem.method.state import TrainState
from fastcem.method.stopping import Outcome, Verdict
from fastcem.runs.listener import Listener
from fastcem.runs.metrics import Row
from fastcem.runs.plan import Plan
from fastcem.system.notebook import show
from fastcem.system.stopwatch import Stopwatch

_SECONDS_BETWEEN_FRAMES = 0.7


class LivePicture(Listener):
    def __init__(self, plan: Plan, stopwatch: Stopwatch) -> None:
        self._plan, self._stopwatch, self._drawn_at = plan, stopwatch, -math.inf
        self._rows: list[Row] = []
        self._place: Any = None

    def on_iteration(self, state: TrainState, verdict: Verdict, seconds: float) -> None:
        self._rows.append(Row.of(state, verdict.eval_returns, seconds))
        if seconds - self._drawn_at >= _SECONDS_BETWEEN_FRAMES:
            self._draw(state)

    def on_stop(self, state: TrainState, outcome: Outcome) -> None:
        self._draw(state)

    def _draw(self, state: TrainState) -> None:
        if not self._rows or state.returns is None:
            return
        with self._stopwatch.paused():
            figure = self._figure([row.alone() for row in self._rows], state.returns[0].cpu().numpy())
            figure.savefig(file := io.BytesIO(), format="png", dpi=90)
            self._place = show({"image/png": base64.b64encode(file.getvalue()).decode()}, self._place)
        self._drawn_at = self._stopwatch.seconds

    def _figure(self, rows: list[Row], returns: Any) -> Figure:
        method, last, steps = self._plan.method, rows[-1], [row.env_steps for row in rows]
        curve, histogram = (figure := Figure(figsize=(9, 3), layout="constrained")).subplots(1, 2)
        curve.plot(steps, [row.reward_mean for row in rows], label="mean return")
        curve.plot(steps, [row.eval_return for row in rows], ".", color="C2", label="greedy evaluation")
        histogram.hist(returns[np.isfinite(returns)], bins=20)
        if method.rank == "episodes" and method.gamma == 1:  # otherwise the bound is not a return
            label = "mean bound of the groups" if method.group_size else "bound"
            curve.plot(steps, [row.reward_bound for row in rows], color="C3", linewidth=1, label=label)
            histogram.axvline(last.reward_bound, color="C3", label=label)
            histogram.legend(fontsize="small")
        if self._plan.target is not None:
            curve.axhline(self._plan.target, color="gray", linestyle=":", label="target")
        curve.set(xlabel="environment steps", ylabel="return")
        curve.xaxis.set_major_formatter(EngFormatter(sep=""))
        curve.legend(fontsize="small")
        histogram.set(xlabel=f"return in iteration {last.iteration:,}", ylabel="episodes")
        return figure
