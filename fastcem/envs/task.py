"""What is to be learned, and what can play it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gymnasium import Space

from fastcem.envs.dynamics import Dynamics

if TYPE_CHECKING:
    from fastcem.envs.sources import Source

DEFAULT_TIME_LIMIT = 1000  # where episodes that never end are cut, if neither the environment nor the user says


@dataclass(frozen=True)
class Task:
    name: str
    observation_space: Space[Any]
    action_space: Space[Any]
    time_limit: int
    played_by: "Dynamics | Source"
    library_id: str | None = None  # if it is Gymnasium's or EnvPool's own, and so may have a preset
    # Targets are set for the registered task, and mean nothing under other options or another time limit.
    is_stock: bool = False
    reward_threshold: float | None = None
    note: str | None = None
    is_cut: bool = False  # whether the limit is only fastcem's, and so no part of the task
    is_masked: bool = False  # whether it says, at each step, which actions are legal

    @property
    def may_outlast_cut(self) -> bool:
        """A library's own environments state their limit, if they have one."""
        return self.is_cut and not self.library_id

    @property
    def stated_limit(self) -> int | None:
        return None if self.is_cut else self.time_limit
