"""How a run ended: what `Trainer.run` returns and `summary.json` holds."""

from dataclasses import dataclass
from pathlib import Path

from fastcem.referee import StopReason


@dataclass(frozen=True)
class Summary:
    solved: bool | None  # None when there is no target
    stop_reason: StopReason
    iterations: int
    env_steps: int  # of the episodes in training batches
    train_seconds: float  # with logging and evaluation, without imports and compilation
    steps_per_second: float
    eval_return: float | None  # None when the run was cut short
    updates: int
    elite_steps: int
    eval_steps: int
    backend: str
    device: str
    run_dir: Path
