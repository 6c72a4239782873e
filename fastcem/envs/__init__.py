"""The built-in environments, and the lookup from a Gymnasium id to one of them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

import gymnasium

from fastcem.envs import cartpole
from fastcem.errors import InputError
from fastcem.streams import Stream
from fastcem.xp import State, Values


class Dynamics(Hashable, Protocol):
    """A module of branch-free functions over many copies at once, which every back end runs."""

    __name__: str
    FEATURES: int
    ACTIONS: int

    def reset(self, stream: Stream) -> State: ...

    def observe(self, state: State) -> State: ...

    def step(self, state: State, action: Values) -> tuple[State, Values, Values]:
        """Return the next state, the reward, and whether the episode terminated."""


@dataclass(frozen=True)
class Task:
    env_id: str
    dynamics: Dynamics
    time_limit: int
    # Targets are set for the registered time limit, and mean nothing under another.
    is_stock: bool
    reward_threshold: float | None


# By entry point, so that an id which someone has registered anew is not taken for Gymnasium's.
BUILT_IN: dict[str, Dynamics] = {"gymnasium.envs.classic_control.cartpole:CartPoleEnv": cartpole}


def find_task(env_id: str, time_limit: int | None = None) -> Task:
    playable = {
        spec.id: (spec, BUILT_IN[spec.entry_point], spec.max_episode_steps)
        for spec in gymnasium.registry.values()
        if isinstance(spec.entry_point, str)
        and spec.entry_point in BUILT_IN
        and spec.max_episode_steps
        and not (spec.kwargs or spec.additional_wrappers)
    }
    if env_id not in playable:
        cause = "has no built-in dynamics" if env_id in gymnasium.registry else "is not a known environment"
        raise InputError(f"--env-id {env_id!r} {cause}. Choose from {', '.join(playable)}.")
    spec, dynamics, stock_limit = playable[env_id]
    time_limit = time_limit or stock_limit
    return Task(env_id, dynamics, time_limit, time_limit == stock_limit, spec.reward_threshold)
