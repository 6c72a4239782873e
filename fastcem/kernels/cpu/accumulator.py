"""The rollout kernel's per-env accumulator: it gathers each lane's episode, and emits it when it ends."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastcem.buffer import Batch
from fastcem.kernels.cpu.jit import helper
from fastcem.kernels.cpu.layers import Array, aligned_zeros
from fastcem.kernels.cpu.vector import LANES, Lanes, copy, store, store_interleaved
from fastcem.xp import State


class Accumulator(NamedTuple):
    observations: Array  # [lane, step, feature]
    actions: Array  # [lane, step]
    slopes: Array  # [lane, step, action - 1]
    # The rest are where vectors are put down, to be read lane by lane.
    latest_observations: Array  # [lane, feature]
    latest_actions: Array  # [1, lane]
    episodes: Array  # [1, lane]
    lengths: Array  # [1, lane]
    returns: Array  # [1, lane]
    losses: Array  # [1, lane]

    @classmethod
    def zeros(cls, sizes: tuple[int, ...], time_limit: int, action_dtype: DTypeLike) -> "Accumulator":
        steps = time_limit | 15  # off a power of two, or all lanes would write to the same cache sets
        return cls(
            observations=aligned_zeros(LANES, steps, sizes[0]),
            actions=aligned_zeros(LANES, steps, dtype=action_dtype),
            slopes=aligned_zeros(LANES, steps, sizes[-1] - 1),
            latest_observations=aligned_zeros(LANES, sizes[0]),
            latest_actions=aligned_zeros(1, LANES, dtype=np.int32),
            episodes=aligned_zeros(1, LANES, dtype=np.int64),
            lengths=aligned_zeros(1, LANES, dtype=np.int64),
            returns=aligned_zeros(1, LANES, dtype=np.float64),
            losses=aligned_zeros(1, LANES, dtype=np.float64),
        )


@helper
def accumulate(
    accumulator: Accumulator, steps: Lanes, observation: State, action: Lanes, slopes: Array, actions: int
) -> None:
    """Record, for each lane, the step of its episode with that number."""
    store(accumulator.lengths, 0, 0, steps)
    store(accumulator.latest_actions, 0, 0, action)
    store_interleaved(accumulator.latest_observations, observation)
    for lane in range(LANES):
        step = np.uint64(accumulator.lengths[0, lane])  # unsigned, to skip Numba's test for a negative index
        copy(accumulator.observations[lane, step], accumulator.latest_observations[lane], len(observation))
        accumulator.actions[lane, step] = accumulator.latest_actions[0, lane]
        for index in range(actions - 1):
            accumulator.slopes[lane, step, index] = slopes[index, lane]


@helper
def put_down(accumulator: Accumulator, lengths: Lanes, returns: Lanes, losses: Lanes) -> None:
    """Leave every lane's totals where `emit` finds them."""
    store(accumulator.lengths, 0, 0, lengths)
    store(accumulator.returns, 0, 0, returns)
    store(accumulator.losses, 0, 0, losses)


@helper
def emit(accumulator: Accumulator, lane: int, batch: Batch[Array], run: int, row: int) -> None:
    """Move the episode that has ended in a lane into the batch, from `row` on."""
    episode, length = accumulator.episodes[0, lane], accumulator.lengths[0, lane]
    batch.starts[run, episode] = row
    batch.lengths[run, episode] = length
    batch.returns[run, episode] = accumulator.returns[0, lane]
    batch.losses[run, episode] = accumulator.losses[0, lane]
    if batch.actions.size:
        copy(batch.observations[run, row], accumulator.observations[lane], length * batch.observations.shape[2])
        copy(batch.actions[run, row:], accumulator.actions[lane], length)
        copy(batch.slopes[run, row], accumulator.slopes[lane], length * batch.slopes.shape[2])
