"""The rollout kernel's per-env accumulator: it gathers each lane's episode, and emits it when it ends."""

from typing import NamedTuple

import numpy as np

from fastcem.backends.cpu.jit import helper
from fastcem.backends.cpu.layers import Array, aligned_zeros
from fastcem.backends.cpu.sampling import Scratch
from fastcem.backends.cpu.vector import LANES, Lanes, copy, load, store, transpose
from fastcem.episodes.buffer import Batch, Layout


class Accumulator(NamedTuple):
    observations: Array  # [lane, step, column]
    actions: Array  # [lane, step, part]
    slopes: Array  # [lane, step, free output]
    masks: Array  # [lane, step, choice]
    rewards: Array  # [lane, step]
    # The rest are where vectors are put down, to be read lane by lane.
    latest_observations: Array  # [lane, column]
    latest_actions: Array  # [part, lane]
    latest_masks: Array  # [choice, lane]
    latest_rewards: Array  # [1, lane]
    truncated: Array  # [1, lane]
    episodes: Array  # [2, lane]: the number of the episode, and of the first of its group
    lengths: Array  # [1, lane]
    totals: Array  # [3, lane]: return, score and loss

    @classmethod
    def zeros(cls, layout: Layout) -> "Accumulator":
        steps = layout.time_limit | 15  # off a power of two, or all lanes would write to the same cache sets
        action_dtype = str(layout.action_dtype).removeprefix("torch.")
        return cls(
            observations=aligned_zeros(LANES, steps, layout.columns),
            actions=aligned_zeros(LANES, steps, layout.parts, dtype=action_dtype),
            slopes=aligned_zeros(LANES, steps, layout.slopes),
            masks=aligned_zeros(LANES, steps, layout.masks, dtype=np.uint8),
            rewards=aligned_zeros(LANES, steps),
            latest_observations=aligned_zeros(LANES, layout.columns),
            latest_actions=aligned_zeros(layout.parts, LANES, dtype=action_dtype),
            latest_masks=aligned_zeros(layout.masks, LANES, dtype=np.uint8),
            latest_rewards=aligned_zeros(1, LANES),
            truncated=aligned_zeros(1, LANES, dtype=np.uint8),
            episodes=aligned_zeros(2, LANES, dtype=np.int64),
            lengths=aligned_zeros(1, LANES, dtype=np.int64),
            totals=aligned_zeros(3, LANES, dtype=np.float64),
        )


@helper
def accumulate(
    accumulator: Accumulator, steps: Lanes, scratch: Scratch, columns: int, parts: int, slopes: int, masks: int
) -> None:
    """Record, for each lane, the step of its episode with that number."""
    store(accumulator.lengths, 0, 0, steps)
    for part in range(parts):
        store(accumulator.latest_actions, part, 0, load(scratch.actions, part, 0))
    transpose(accumulator.latest_observations, scratch.activations[0], columns)
    for lane in range(LANES):
        step = np.uint64(accumulator.lengths[0, lane])  # unsigned, to skip Numba's test for a negative index
        copy(accumulator.observations[lane, step], accumulator.latest_observations[lane], columns)
        for part in range(parts):
            accumulator.actions[lane, step, part] = accumulator.latest_actions[part, lane]
        for output in range(slopes):
            accumulator.slopes[lane, step, output] = scratch.slopes[1 + output, lane]
        for choice in range(masks):
            accumulator.masks[lane, step, choice] = accumulator.latest_masks[choice, lane]


@helper
def accumulate_rewards(accumulator: Accumulator, rewards: Lanes) -> None:
    """Of the steps that were recorded last."""
    store(accumulator.latest_rewards, 0, 0, rewards)
    for lane in range(LANES):
        accumulator.rewards[lane, np.uint64(accumulator.lengths[0, lane])] = accumulator.latest_rewards[0, lane]


@helper
def put_down(accumulator: Accumulator, lengths: Lanes, returns: Lanes, scores: Lanes, losses: Lanes) -> None:
    """Leave every lane's totals where `emit` finds them."""
    store(accumulator.lengths, 0, 0, lengths)
    store(accumulator.totals, 0, 0, returns)
    store(accumulator.totals, 1, 0, scores)
    store(accumulator.totals, 2, 0, losses)


@helper
def emit(accumulator: Accumulator, lane: int, batch: Batch[Array], run: int, row: int) -> None:
    """Move the episode that has ended in a lane into the batch, from `row` on."""
    episode, length = accumulator.episodes[0, lane], accumulator.lengths[0, lane]
    batch.starts[run, episode] = row
    batch.lengths[run, episode] = length
    batch.returns[run, episode] = accumulator.totals[0, lane]
    batch.scores[run, episode] = accumulator.totals[1, lane]
    batch.losses[run, episode] = accumulator.totals[2, lane]
    batch.truncated[run, episode] = accumulator.truncated[0, lane]
    if batch.rewards.size:
        copy(batch.rewards[run, row], accumulator.rewards[lane], length)
    if batch.masks.size:
        copy(batch.masks[run, row], accumulator.masks[lane], length * batch.masks.shape[2])
    if batch.actions.size:
        copy(batch.observations[run, row], accumulator.observations[lane], length * batch.observations.shape[2])
        copy(batch.actions[run, row], accumulator.actions[lane], length * batch.actions.shape[2])
        copy(batch.slopes[run, row], accumulator.slopes[lane], length * batch.slopes.shape[2])
