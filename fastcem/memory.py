"""Refuses a run that could exhaust the device's memory, before it allocates any."""

from bisect import bisect_right

from fastcem.backends import Backend
from fastcem.buffer import bytes_per_step, room_for
from fastcem.devices import free_bytes
from fastcem.envs import Task
from fastcem.errors import InputError
from fastcem.network import Network

_BYTES_PER_EPISODE = 64  # start, length, return, and the copies that ranking makes
_BYTES_PER_WEIGHT = 64  # Adam's state and temporaries


def require_memory(backend: Backend, task: Task, network: Network, episodes: int, eval_episodes: int) -> None:
    def needed(episodes: int) -> int:
        """In the worst case, which is where training leads: every episode reaches the time limit."""
        return (
            room_for(episodes) * task.time_limit * bytes_per_step(task, backend.collector.layout)
            + (episodes + eval_episodes) * _BYTES_PER_EPISODE
            + network.weight_count * _BYTES_PER_WEIGHT
            + backend.collector.scratch_bytes(max(episodes, eval_episodes))
            + backend.cross_entropy.scratch_bytes(episodes)
        )

    free = free_bytes(backend.device)
    if needed(episodes) <= free:
        return
    # Suggest a little less than fits now, since free memory moves.
    fitting = bisect_right(range(1, episodes), 0.9 * free, key=needed)
    mend = (
        f"--episodes {fitting} would fit" if fitting > 1 else "Lower --hidden, --max-episode-steps or --eval-episodes"
    )
    raise InputError(
        f"{episodes:,} episodes of up to {task.time_limit:,} steps with a {network} network need "
        f"{needed(episodes) / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free on {backend.device}. {mend}."
    )
