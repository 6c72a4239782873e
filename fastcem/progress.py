"""The numbers that describe a run as it goes."""

from typing import NamedTuple


class Progress(NamedTuple):
    """Totals so far, and the figures of the latest batch."""

    iterations: int = 0
    env_steps: int = 0
    elite_steps: int = 0
    updates: int = 0
    loss: float = 0.0  # 0 when there were no elites
    reward_mean: float = 0.0
    reward_bound: float = 0.0
    elites: int = 0
