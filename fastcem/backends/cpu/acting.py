"""The kernels on either side of an external environment's step. They write straight into an `EpisodeAccumulator`."""

from typing import NamedTuple

import numpy as np

from fastcem.backends import traced
from fastcem.backends.cpu.access import load, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.forward import compute_logits
from fastcem.backends.cpu.jit import kernel
from fastcem.backends.cpu.layers import Array, Layers, unflatten
from fastcem.backends.cpu.sampling import Draw, Scratch, choose, choose_reals, open_stream
from fastcem.backends.cpu.vector import LANES, as_lanes
from fastcem.episodes.buffer import Batch


class ActingSettings(NamedTuple):
    seed: int
    sticky: int
    first_serial: int
    greedy: bool
    noise: Array
    reach: float


def _load_weights(weights: Array, sizes: Array, layers: Layers) -> None:
    unflatten(weights, sizes, layers)


def _act(
    layers: Layers,
    scratch: Scratch,
    numbers: Array,
    sizes: Array,
    choices: Array,
    settings: ActingSettings,
    playing: Array,
    observations: Array,
    masks: Array,
    given_outputs: Array,
    episodes: Array,
    held: Batch[Array],
    actions: Array,
) -> None:
    """Choose and record the actions of the playing copies. Outputs that are given stand in for the network's.

    `numbers` is [2, lane] scratch.
    """
    inputs, columns, parts = scratch.activations[0], observations.shape[1], actions.shape[1]
    first_logit = 0 if len(choices) == parts == 1 else 1
    for first in range(0, len(playing), LANES):
        copies = playing[first : first + LANES]
        for lane, copy in enumerate(copies):
            numbers[0, lane], numbers[1, lane] = episodes[copy], held.lengths[copy]
            poison = np.float32(0)
            for column in range(columns):
                inputs[column, lane] = observations[copy, column]
                poison += np.float32(0) * observations[copy, column]
            held.returns[copy] += poison
            for output in range(given_outputs.shape[1]):
                scratch.logits[first_logit + output, lane] = given_outputs[first + lane, output]
        if not given_outputs.size:
            compute_logits(layers, sizes, scratch.activations, scratch.logits, len(layers.head))
        for lane, copy in enumerate(copies):
            for choice in range(masks.shape[1]):
                logit = scratch.logits[first_logit + choice, lane]
                # Even from broken weights, a legal choice must beat an illegal one.
                scratch.logits[first_logit + choice, lane] = (
                    (logit if np.isfinite(logit) else 0) if masks[copy, choice] else -np.inf
                )

        stream = open_stream(as_lanes(settings.seed, np.int64), settings.first_serial + load(numbers, 0, 0))
        draw = Draw(stream, load(numbers, 1, 0), settings.sticky, settings.greedy)
        loss, row = as_lanes(0, np.float32), first_logit
        for part, count in enumerate(choices):
            loss += choose(scratch, part, row, count, draw, masks.size > 0)
            row += count
        loss += choose_reals(scratch, len(choices), row, draw, settings.noise, settings.reach)
        store(scratch.logits, 0, 0, loss)

        for lane, copy in enumerate(copies):
            held.losses[copy] += scratch.logits[0, lane]
            for part in range(parts):
                action = scratch.actions[part, lane]
                actions[copy, part] = action if np.isfinite(action) else 0  # so that it stays inside the space
            if held.actions.size:
                _record(held, held.starts[copy] + held.lengths[copy], observations[copy], masks[copy], scratch, lane)


@helper
def _record(held: Batch[Array], row: int, observation: Array, mask: Array, scratch: Scratch, lane: int) -> None:
    for column in range(len(observation)):
        held.observations[row, column] = observation[column]
    for choice in range(len(mask)):
        held.masks[row, choice] = mask[choice]
    for part in range(held.actions.shape[1]):
        held.actions[row, part] = scratch.actions[part, lane]
    for output in range(held.slopes.shape[1]):
        held.slopes[row, output] = scratch.slopes[1 + output, lane]


def _settle(
    playing: Array,
    rewards: Array,
    terminated: Array,
    truncated: Array,
    held: Batch[Array],
    gamma: float,
    time_limit: int,
) -> int:
    """Add up a step. The copies that play on move to the front of `playing`, and their count is returned."""
    count = 0
    for copy in playing:
        held.returns[copy] += rewards[copy]
        held.scores[copy] += rewards[copy] * (1 if gamma == 1 else gamma ** held.lengths[copy])
        if held.rewards.size:
            held.rewards[held.starts[copy] + held.lengths[copy], 0] = rewards[copy]
        held.lengths[copy] += 1
        held.truncated[copy] = not terminated[copy]
        playing[count] = copy
        ended = terminated[copy] or truncated[copy] or held.lengths[copy] >= time_limit
        count += not ended and np.isfinite(held.returns[copy])
    return count


load_weights, act, settle = kernel(_load_weights, ()), kernel(_act, traced.SOURCES), kernel(_settle, ())
