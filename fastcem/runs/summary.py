"""How a run ended: what `Trainer.run` returns and `summary.json` holds."""

import math
from dataclasses import dataclass
from pathlib import Path

from fastcem.method.state import TrainState
from fastcem.method.stopping import Outcome, Stop
from fastcem.runs.plan import Plan
from fastcem.system.files import as_json


@dataclass(frozen=True)
class Summary:
    solved: bool | None  # None when there is no target
    stop_reason: str  # the name of a `Stop`
    iterations: int
    env_steps: int  # of the episodes in training batches
    train_seconds: float  # with logging and evaluation, without imports and compilation
    steps_per_second: float
    eval_return: float | None  # None when the run was cut short
    eval_ci_low: float | None  # its 95% interval
    eval_ci_high: float | None
    eval_episodes: int
    eval_episodes_cut: int  # by fastcem's own limit
    best_return: float | None  # of an earlier policy on the same episodes, if that is clearly better
    sampled_return: float | None  # likewise, of the saved policy with sampled actions
    last_eval_seconds: float  # the part of `train_seconds` that came after the last iteration
    restarts: int
    updates: int
    elite_steps: int
    eval_steps: int
    backend: str
    device: str
    run_dir: Path

    @classmethod
    def of(cls, plan: Plan, state: TrainState, outcome: Outcome, run: int, seconds: float) -> "Summary":
        env_steps, stop, last = int(state.progress.env_steps[run]), Stop(outcome.stops[run]), outcome.final.take(run)
        return cls(
            solved=None if plan.target is None else stop == Stop.solved,
            stop_reason=stop.name,
            iterations=state.iterations,
            env_steps=env_steps,
            train_seconds=seconds,
            steps_per_second=env_steps / seconds if seconds else 0,
            eval_return=_number(last.mean),
            eval_ci_low=_number(last.mean - last.margin),
            eval_ci_high=_number(last.mean + last.margin),
            eval_episodes=int(_number(last.episodes) or 0),
            eval_episodes_cut=int(_number(last.cut) or 0),
            best_return=_number(last.best_mean),
            sampled_return=_number(last.sampled_mean),
            last_eval_seconds=_number(last.seconds) or 0.0,
            restarts=int(state.progress.restarts[run]),
            updates=int(state.progress.updates[run]),
            elite_steps=int(state.progress.elite_steps[run]),
            eval_steps=int(state.eval_history.eval_steps[run]),
            backend=plan.backend.name,
            device=str(plan.backend.device),
            run_dir=Path(),
        )

    def as_json(self) -> bytes:
        return as_json({name: value for name, value in vars(self).items() if name != "run_dir"})


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
