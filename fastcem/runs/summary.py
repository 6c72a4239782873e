"""How a run ended: what `Trainer.run` returns and `summary.json` holds."""

import math
from dataclasses import dataclass
from pathlib import Path

from fastcem.plan import Plan
from fastcem.referee import Final, Stop
from fastcem.runs.folder import as_json
from fastcem.stack import Stack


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
    updates: int
    elite_steps: int
    eval_steps: int
    backend: str
    device: str
    run_dir: Path

    @classmethod
    def of(
        cls, plan: Plan, stack: Stack, run: int, stop: Stop, final: Final, seconds: float, folder: Path
    ) -> "Summary":
        env_steps, last = int(stack.progress.env_steps[run]), final.take(run)
        return cls(
            solved=None if plan.target is None else stop == Stop.solved,
            stop_reason=stop.name,
            iterations=stack.iterations,
            env_steps=env_steps,
            train_seconds=seconds,
            steps_per_second=env_steps / seconds if seconds else 0,
            eval_return=_number(last.mean),
            eval_ci_low=_number(last.mean - last.margin),
            eval_ci_high=_number(last.mean + last.margin),
            eval_episodes=int(_number(last.episodes) or 0),
            eval_episodes_cut=int(_number(last.cut) or 0),
            best_return=_number(last.best_mean),
            updates=int(stack.progress.updates[run]),
            elite_steps=int(stack.progress.elite_steps[run]),
            eval_steps=int(stack.judged.eval_steps[run]),
            backend=plan.backend.name,
            device=str(plan.backend.device),
            run_dir=folder,
        )

    def as_json(self) -> bytes:
        return as_json({name: value for name, value in vars(self).items() if name != "run_dir"})


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
