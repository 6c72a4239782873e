"""Slopes for the gradient kernel at other weights than those that played: it runs the policy on the elites again."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcem.backends.cpu.access import clear, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.forward import lanes_to_rows, rows_to_lanes
from fastcem.backends.cpu.gradient import Block, Slopes, gather
from fastcem.backends.cpu.layers import Array, aligned_zeros
from fastcem.backends.cpu.rollout import forward_for
from fastcem.backends.cpu.sampling import Scratch, loss_of_choice, loss_of_reals
from fastcem.backends.cpu.vector import LANES
from fastcem.backends.packing import Packing
from fastcem.episodes.buffer import Batch
from fastcem.policy.agent import Agent


class Replay(NamedTuple):
    scratch: Scratch
    actions: Array  # [sample, part]
    masks: Array  # [sample, choice]
    choices: Array  # of each part that has them
    noise: Array  # of each real part
    reach: float


def replayed(agent: Agent, packing: Packing) -> Slopes:
    def allocate(samples: int) -> Replay:
        head = agent.head
        return Replay(
            Scratch.zeros(agent, runs_layers=packing.has_layers),
            aligned_zeros(samples, head.parts, dtype=str(head.dtype).removeprefix("torch.")),
            aligned_zeros(samples, agent.mask_size, dtype=np.uint8),
            np.array(head.choices, np.int64),
            np.full(head.reals, float(head.noise)),
            float(head.reach),
        )

    return Slopes(forward_for(packing), allocate, _fill)


@helper
def _fill(
    batch: Batch[Array],
    elite: Array,
    run: int,
    place: tuple[int, int],
    stop: int,
    block: Block,
    weights: Array,
    sizes: Array,
    run_policy: Any,
    policy: Any,
    replay: Replay,
    features: int,
    outputs: int,
) -> tuple[int, tuple[int, int], float]:
    scratch, loss = replay.scratch, 0.0
    if batch.masks.size:
        gather(batch, elite, run, place, stop, block.observations, batch.masks, replay.masks)
    count, place = gather(batch, elite, run, place, stop, block.observations, batch.actions, replay.actions)
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        rows_to_lanes(block.observations, first, LANES, features, scratch.activations)
        run_policy(weights, sizes, policy, scratch.activations, scratch.logits, features, outputs)
        _put_losses_in_logits(replay, first)
        lanes_to_rows(block.slopes, first, lanes, outputs, scratch.slopes)
        for lane in range(lanes):
            loss += scratch.logits[0, lane]
    clear(block.slopes, count * outputs)
    return count, place, loss


@helper
def _put_losses_in_logits(replay: Replay, first: int) -> None:
    """Of the samples from `first` on, in row 0. Their slopes are left in the scratch too."""
    scratch, parts = replay.scratch, replay.actions.shape[1]
    row = 0 if len(replay.choices) == parts == 1 else 1
    for part in range(parts):
        for lane in range(LANES):
            scratch.actions[part, lane] = replay.actions[first + lane, part]
    for choice in range(replay.masks.shape[1]):
        for lane in range(LANES):
            logit = scratch.logits[row + choice, lane]
            scratch.logits[row + choice, lane] = logit if replay.masks[first + lane, choice] else -math.inf
    loss = loss_of_reals(
        scratch, len(replay.choices), len(scratch.logits) - len(replay.noise), replay.noise, replay.reach
    )
    for part in range(len(replay.choices)):
        loss += loss_of_choice(scratch, part, row, replay.choices[part], replay.masks.size > 0)
        row += replay.choices[part]
    store(scratch.logits, 0, 0, loss)
