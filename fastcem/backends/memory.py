"""Refuses a run that could exhaust the device's memory, before it allocates any."""

from bisect import bisect_right

from fastcem.backends.choice import Backend
from fastcem.episodes.buffer import room_for
from fastcem.errors import InputError, TrainingError
from fastcem.system.free_memory import free_bytes

_BYTES_PER_EPISODE = 80  # its totals, and the copies that ranking makes
_BYTES_PER_WEIGHT = 80  # Adam's state and temporaries
# Room for episodes that are longer than this is made when one is played. Compiled dynamics come in large
# batches and usually learn to reach their limit, so it is kinder to refuse those at the start.
_FIRST_ROOM = 1000
_LEAST_EXTERNAL_ROOM = 16


def bytes_per_run(backend: Backend, episodes: int, eval_episodes: int, room: int) -> int:
    """In the worst case, where every episode fills its room."""
    return (
        room_for(episodes) * room * backend.collector.layout.bytes_per_step
        + (episodes + eval_episodes) * _BYTES_PER_EPISODE
        + backend.agent.model.weight_count * _BYTES_PER_WEIGHT
        + backend.collector.scratch_bytes(episodes, room)
        + backend.recorded_cross_entropy.scratch_bytes(episodes)
    )


def first_room(backend: Backend, episodes: int, eval_episodes: int) -> int:
    """How many steps of each episode the first buffer holds."""
    room, free = min(backend.collector.layout.time_limit, _FIRST_ROOM), free_bytes(backend.device)

    def needed(episodes: int) -> int:
        return bytes_per_run(backend, episodes, eval_episodes, room)

    while backend.name not in ("fused", "torch") and room > _LEAST_EXTERNAL_ROOM and needed(episodes) > free / 2:
        room //= 2
    if needed(episodes) <= free:
        return room
    # Suggest a little less than fits now, since free memory moves.
    fitting = bisect_right(range(1, episodes), 0.9 * free, key=needed)
    fitting -= fitting % 32 if fitting > 32 else 0  # whole groups
    mend = (
        f"--episodes {fitting} would fit" if fitting > 1 else "Lower --hidden, --max-episode-steps or --eval-episodes"
    )
    raise InputError(f"{_shortage(backend, episodes, room, needed(episodes))} {mend}.")


def require_room(backend: Backend, runs: int, episodes: int, room: int) -> None:
    if (needed := runs * bytes_per_run(backend, episodes, 0, room)) > free_bytes(backend.device):
        shortage = _shortage(backend, runs * episodes, room, needed)
        raise TrainingError(f"The episodes have grown long. {shortage} Lower --episodes or --max-episode-steps.")


def _shortage(backend: Backend, episodes: int, room: int, needed: int) -> str:
    return (
        f"{episodes:,} episodes of up to {room:,} steps with a {backend.agent.model} network need "
        f"{needed / 1e9:,.1f} GB of memory, and {free_bytes(backend.device) / 1e9:,.1f} GB is free on {backend.device}."
    )
