"""A user's function that is told of each iteration, and may end the run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from fastcem.method.state import TrainState
from fastcem.method.stopping import Verdict
from fastcem.policy.policy import Policy
from fastcem.runs.listener import Listener
from fastcem.runs.metrics import Row
from fastcem.runs.plan import Plan


@dataclass(frozen=True)
class Report:
    """The figures of an iteration, as in `metrics.csv`."""

    iteration: int
    env_steps: int
    loss: float
    reward_mean: float
    reward_bound: float
    elites: int
    eval_return: float | None
    seconds: float
    info: dict[str, float]  # the means of the numbers in the episodes' last `info`
    _copy_policy: Callable[[], Policy] = field(repr=False)

    @cached_property
    def policy(self) -> Policy:
        return self._copy_policy()

    def as_dict(self) -> dict[str, float]:
        """Flat, and without what is missing, as loggers take it."""
        numbers = {name: value for name, value in vars(self).items() if isinstance(value, int | float)}
        return numbers | {f"info/{name}": value for name, value in self.info.items()}


Callback: TypeAlias = Callable[[Report], object]


class CallbackListener(Listener):
    """Only the first rank calls it."""

    def __init__(self, plan: Plan, callback: Callback) -> None:
        self._plan, self._callback = plan, callback

    def on_iteration(self, state: TrainState, verdict: Verdict, seconds: float) -> None:
        plan, row = self._plan, Row.of(state, verdict.eval_returns, seconds).alone()
        figures = row._asdict() | {"env_steps": int(row.env_steps), "elites": int(row.elites)}
        figures["eval_return"] = None if math.isnan(row.eval_return) else row.eval_return
        report = Report(**figures, info=state.info_of(0), _copy_policy=lambda: plan.policy_of(state))
        self.asks_to_stop = plan.ranks.from_first(plan.ranks.rank == 0 and bool(self._callback(report)))
