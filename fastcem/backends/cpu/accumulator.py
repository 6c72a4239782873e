"""The rollout kernel's per-env accumulator: it gathers each lane's episode, and emits it when it ends."""

from typing import NamedTuple

import numpy as np

from fastcem.backends.cpu.access import copy, load, prefetch, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.layers import Array, aligned_zeros
from fastcem.backends.cpu.sampling import Scratch
from fastcem.backends.cpu.vector import LANES, Lanes, lane_numbers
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
    states: Array  # [part of the state, lane]
    rows: Array  # [1, lane]: of the latest step, counting through all lanes
    episodes: Array  # [1, lane]
    lengths: Array  # [1, lane]
    totals: Array  # [3, lane]: return, score and loss

    @classmethod
    def zeros(cls, layout: Layout, state_size: int) -> "Accumulator":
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
            states=aligned_zeros(state_size, LANES, dtype=np.float64),
            rows=aligned_zeros(1, LANES, dtype=np.int64),
            episodes=aligned_zeros(1, LANES, dtype=np.int64),
            lengths=aligned_zeros(1, LANES, dtype=np.int64),
            totals=aligned_zeros(3, LANES, dtype=np.float64),
        )


@helper
def accumulate(
    accumulator: Accumulator, steps: Lanes, scratch: Scratch, columns: int, parts: int, slopes: int, masks: int
) -> None:
    """Record, for each lane, the step of its episode with that number. `latest_observations` must hold it."""
    store(accumulator.rows, 0, 0, lane_numbers() * accumulator.rewards.shape[1] + steps)
    for part in range(parts):
        store(accumulator.latest_actions, part, 0, load(scratch.actions, part, 0))
    for lane in range(LANES):
        row = accumulator.rows[0, lane]
        copy(accumulator.observations, row * columns, accumulator.latest_observations, lane * columns, columns)
        _copy_column(accumulator.actions, row, accumulator.latest_actions, lane, parts)
        _copy_column(accumulator.slopes, row, scratch.slopes, LANES + lane, slopes)
        _copy_column(accumulator.masks, row, accumulator.latest_masks, lane, masks)


@helper
def _copy_column(target: Array, row: int, vectors: Array, first: int, count: int) -> None:
    for index in range(count):
        copy(target, row * count + index, vectors, first + index * LANES, 1)


@helper
def accumulate_rewards(accumulator: Accumulator, rewards: Lanes) -> None:
    """Of the steps that were recorded last."""
    store(accumulator.latest_rewards, 0, 0, rewards)
    for lane in range(LANES):
        copy(accumulator.rewards, accumulator.rows[0, lane], accumulator.latest_rewards, lane, 1)


@helper
def prefetch_rows(batch: Batch[Array], run: int, row: int, columns: int, parts: int, slopes: int) -> int:
    """Ask the memory for a row of the batch for each lane, so that `emit` does not wait. Returns the next row."""
    first = run * batch.actions.shape[1] + row
    prefetch(batch.observations, first * columns, LANES * columns)
    prefetch(batch.actions, first * parts, LANES * parts)
    prefetch(batch.slopes, first * slopes, LANES * slopes)
    return row + LANES


@helper
def put_down(
    accumulator: Accumulator, episodes: Lanes, lengths: Lanes, returns: Lanes, scores: Lanes, losses: Lanes
) -> None:
    """Leave every lane's totals where `emit` finds them."""
    store(accumulator.episodes, 0, 0, episodes)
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
    if batch.actions.size:
        to, start = run * batch.actions.shape[1] + row, lane * accumulator.rewards.shape[1]
        columns, parts, slopes = batch.observations.shape[2], batch.actions.shape[2], batch.slopes.shape[2]
        masks, rewards = batch.masks.shape[2], batch.rewards.shape[2]
        copy(batch.observations, to * columns, accumulator.observations, start * columns, length * columns)
        copy(batch.actions, to * parts, accumulator.actions, start * parts, length * parts)
        copy(batch.slopes, to * slopes, accumulator.slopes, start * slopes, length * slopes)
        copy(batch.masks, to * masks, accumulator.masks, start * masks, length * masks)
        copy(batch.rewards, to * rewards, accumulator.rewards, start * rewards, length * rewards)
