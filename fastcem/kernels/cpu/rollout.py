"""The kernel that plays whole episodes: policy, sampling, physics and recording, a copy to a lane."""

import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastcem.envs import Dynamics
from fastcem.kernels.cpu.jit import helper, kernel, register_helpers
from fastcem.kernels.cpu.layers import (
    ROWS,
    Array,
    Layers,
    Tile,
    add_product,
    aligned_zeros,
    exponentiate,
    relu,
    store_tile,
    unflatten,
)
from fastcem.kernels.cpu.vector import (
    LANES,
    Lanes,
    as_lanes,
    copy,
    lane_bits,
    load,
    lowest_lane,
    select,
    splat,
    store,
    store_interleaved,
    take_ticket,
)
from fastcem.streams import draw, open_stream
from fastcem.xp import State

# Threads take episodes in shares of this many, and pack each share into its own stretch of the buffer.
SHARE = 32
IDLE = -1


class Scratch(NamedTuple):
    """One thread's working memory."""

    activations: Array  # [layer, unit, lane]; layer 0 is the observation
    logits: Array  # [action, lane]
    episodes: Array  # [1, lane]: what each lane is playing, or IDLE
    lengths: Array  # [1, lane]
    returns: Array  # [1, lane]
    # The per-env accumulator: the latest steps of every lane, in a ring that outlasts any episode.
    recent_observations: Array  # [tick, lane, feature]
    recent_actions: Array  # [tick, lane]

    @classmethod
    def zeros(cls, sizes: tuple[int, ...], time_limit: int, action_dtype: Any) -> "Scratch":
        ticks = 1 << (time_limit - 1).bit_length()
        return cls(
            aligned_zeros(len(sizes) - 2, max(sizes[:-2]) + ROWS, LANES),
            aligned_zeros(sizes[-1], LANES),
            aligned_zeros(1, LANES, dtype=np.int64),
            aligned_zeros(1, LANES, dtype=np.int64),
            aligned_zeros(1, LANES, dtype=np.float64),
            aligned_zeros(ticks, LANES + 4, sizes[0]),
            aligned_zeros(ticks, LANES, dtype=action_dtype),
        )


@helper
def _hidden_units(layers: Layers, layer: int, unit: int, inputs: Array, input_count: int) -> Tile:
    biases = layers.biases
    tile = (
        splat(biases, layer, unit),
        splat(biases, layer, unit + 1),
        splat(biases, layer, unit + 2),
        splat(biases, layer, unit + 3),
    )
    return relu(add_product(tile, layers.hidden[layer], unit, inputs, 0, input_count))


@helper
def _add_last_layer(
    layers: Layers, layer: int, inputs: Array, input_count: int, units: int, logits: Array, actions: int
) -> None:
    """The last hidden layer goes from registers straight into the logits."""
    for unit in range(0, units, ROWS):
        tile = _hidden_units(layers, layer, unit, inputs, input_count)
        for action in range(1, actions):
            # Summed apart, so that one pass waits for one addition of the last, and not for four.
            part = splat(layers.head, action - 1, unit) * tile[0]
            for index in range(1, ROWS):
                part += splat(layers.head, action - 1, unit + index) * tile[index]
            store(logits, action, 0, load(logits, action, 0) + part)


@helper
def _compute_logits(layers: Layers, sizes: Array, scratch: Scratch, features: int, actions: int) -> None:
    activations, logits, last = scratch.activations, scratch.logits, len(sizes) - 3
    for layer in range(last):
        for unit in range(0, sizes[layer + 1], ROWS):
            tile = _hidden_units(layers, layer, unit, activations[layer], sizes[layer])
            store_tile(activations[layer + 1], unit, 0, tile)

    store(logits, 0, 0, 0)
    for action in range(1, actions):
        store(logits, action, 0, splat(layers.biases, last + 1, action - 1))
    if last == 0:
        # Given a constant count, the compiler unrolls the product.
        _add_last_layer(layers, 0, activations[0], features, sizes[1], logits, actions)
    else:
        _add_last_layer(layers, last, activations[last], sizes[last], sizes[last + 1], logits, actions)


@helper
def _sample(logits: Array, actions: int, chance: Lanes) -> Lanes:
    """The first action at which the cumulative probability passes `chance`."""
    total, _ = exponentiate(logits, actions)
    remaining = as_lanes(chance, np.float32) * total
    chosen = as_lanes(0, np.int32)
    for action in range(1, actions):
        remaining -= load(logits, action - 1, 0)
        chosen = select(remaining >= 0, action, chosen)
    return chosen


@helper
def _best(logits: Array, actions: int) -> Lanes:
    top, chosen = load(logits, 0, 0), as_lanes(0, np.int32)
    for action in range(1, actions):
        logit = load(logits, action, 0)
        top, chosen = select(logit > top, logit, top), select(logit > top, action, chosen)
    return chosen


@helper
def _accumulate(scratch: Scratch, tick: int, observation: State, action: Lanes) -> None:
    slot = tick & (len(scratch.recent_actions) - 1)
    store_interleaved(scratch.recent_observations[slot], observation)
    store(scratch.recent_actions, slot, 0, action)


@helper
def _emit(scratch: Scratch, lane: int, tick: int, features: int, observations: Array, actions: Array) -> None:
    """Copy the episode that has just ended in a lane into its rows of the buffer."""
    length = len(actions)
    for step in range(length):
        slot = (tick - length + step) & (len(scratch.recent_actions) - 1)
        copy(observations[step], scratch.recent_observations[slot, lane], features)
        actions[step] = scratch.recent_actions[slot, lane]


@cache
def rollout_kernel(dynamics: Dynamics) -> Any:
    """The kernel for one environment. Hidden widths and depth are arguments, and need no compiling."""
    register_helpers(sys.modules[dynamics.__name__])
    reset, observe, step = dynamics.reset, dynamics.observe, dynamics.step
    features, action_count = dynamics.FEATURES, dynamics.ACTIONS

    def play(
        layers: Layers,
        scratch: Scratch,
        tickets: Array,
        weights: Array,
        sizes: Array,
        seeds: Array,
        first_serial: int,
        time_limit: int,
        lanes: int,
        greedy: bool,
        next_rows: Array,
        observations: Array,
        actions: Array,
        starts: Array,
        lengths: Array,
        returns: Array,
    ) -> None:
        runs, episode_count = lengths.shape
        keep_steps = actions.shape[1] > 0
        for run in range(runs):
            upcoming = take_ticket(tickets, run) * SHARE
            if upcoming >= episode_count:
                continue
            share_end = upcoming + SHARE
            unflatten(weights[run], sizes, layers)
            seed = as_lanes(seeds[run], np.int64)
            store(scratch.episodes, 0, 0, IDLE)
            stream = seed, seed
            state = reset(stream)
            length, total = as_lanes(0, np.int64), as_lanes(0, np.float64)
            ended, playing = length == 0, length != 0
            free_lanes, tick = (1 << lanes) - 1, 0

            while True:
                if free_lanes:
                    store(scratch.lengths, 0, 0, length)
                    store(scratch.returns, 0, 0, total)
                    while free_lanes:
                        lane = lowest_lane(free_lanes)
                        free_lanes &= free_lanes - 1
                        episode = scratch.episodes[0, lane]
                        if episode != IDLE:
                            start = next_rows[run, episode // SHARE]
                            end = start + scratch.lengths[0, lane]
                            next_rows[run, episode // SHARE] = end
                            starts[run, episode] = start
                            lengths[run, episode] = end - start
                            returns[run, episode] = scratch.returns[0, lane]
                            if keep_steps:
                                _emit(
                                    scratch,
                                    lane,
                                    tick,
                                    features,
                                    observations[run, start:end],
                                    actions[run, start:end],
                                )
                        if upcoming == share_end:
                            upcoming = take_ticket(tickets, run) * SHARE
                            share_end = upcoming + SHARE
                        if upcoming < episode_count:
                            scratch.episodes[0, lane] = upcoming
                            upcoming += 1
                        else:
                            scratch.episodes[0, lane] = IDLE
                    episodes = load(scratch.episodes, 0, 0)
                    playing = episodes != IDLE
                    if not lane_bits(playing):
                        break
                    stream = open_stream(seed, episodes + first_serial)
                    state = select(ended, reset(stream), state)
                    length, total = select(ended, 0, length), select(ended, 0, total)

                observation = observe(state)
                poison = as_lanes(0, np.float32)
                for feature in range(features):
                    value = as_lanes(observation[feature], np.float32)
                    store(scratch.activations[0], feature, 0, value)
                    poison += 0 * value
                _compute_logits(layers, sizes, scratch, features, action_count)
                if greedy:
                    action = _best(scratch.logits, action_count)
                else:
                    action = _sample(scratch.logits, action_count, draw(stream, length))
                _accumulate(scratch, tick, observation, action)
                state, reward, terminated = step(state, as_lanes(action, np.float64))
                tick, length, total = tick + 1, length + 1, total + reward + poison
                ended = playing & (terminated | (length >= time_limit) | (0 * total != 0))
                free_lanes = lane_bits(ended)

    return kernel(play, dynamics.__name__, [dynamics.__name__])
