"""Refuses a run that could exhaust the device's memory, before it allocates any."""

from bisect import bisect_right

from fastcem.agent import Agent
from fastcem.backends import Backend
from fastcem.buffer import room_for
from fastcem.devices import free_bytes
from fastcem.errors import InputError

_BYTES_PER_EPISODE = 80  # its totals, and the copies that ranking makes
_BYTES_PER_WEIGHT = 80  # Adam's state and temporaries


def bytes_per_run(backend: Backend, agent: Agent, episodes: int, eval_episodes: int) -> int:
    """In the worst case, which is where training leads: every episode reaches the time limit."""
    layout = backend.collector.layout
    return (
        room_for(episodes) * layout.time_limit * layout.bytes_per_step
        + (episodes + eval_episodes) * _BYTES_PER_EPISODE
        + agent.network.weight_count * _BYTES_PER_WEIGHT
        + backend.collector.scratch_bytes(episodes)
        + backend.cross_entropy.scratch_bytes(episodes)
    )


def require_memory(backend: Backend, agent: Agent, episodes: int, eval_episodes: int) -> None:
    def needed(episodes: int) -> int:
        return bytes_per_run(backend, agent, episodes, eval_episodes)

    free = free_bytes(backend.device)
    if needed(episodes) <= free:
        return
    # Suggest a little less than fits now, since free memory moves.
    fitting = bisect_right(range(1, episodes), 0.9 * free, key=needed)
    fitting -= fitting % 32 if fitting > 32 else 0  # whole groups
    mend = (
        f"--episodes {fitting} would fit" if fitting > 1 else "Lower --hidden, --max-episode-steps or --eval-episodes"
    )
    raise InputError(
        f"{episodes:,} episodes of up to {backend.collector.layout.time_limit:,} steps with a {agent.network} network "
        f"need {needed(episodes) / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free on {backend.device}. "
        f"{mend}."
    )
