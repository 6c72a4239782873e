"""The kernel that plays whole episodes: policy, sampling, physics and recording, a copy to a lane."""

import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastcem.buffer import SHARE, Batch
from fastcem.envs import Dynamics
from fastcem.kernels.cpu.accumulator import Accumulator, accumulate, emit, put_down
from fastcem.kernels.cpu.forward import compute_logits
from fastcem.kernels.cpu.jit import helper, kernel, register_helpers
from fastcem.kernels.cpu.layers import ROWS, Array, Layers, aligned_zeros, unflatten
from fastcem.kernels.cpu.sampling import best_action, sample_action
from fastcem.kernels.cpu.vector import LANES, Lanes, as_lanes, lane_bits, load, lowest_lane, select, store, take_ticket
from fastcem.streams import draw, open_stream
from fastcem.xp import State

IDLE = -1  # in place of an episode's number


class Scratch(NamedTuple):
    activations: Array  # [layer, unit, lane]; layer 0 is the observation
    logits: Array  # [action, lane]
    slopes: Array  # [action - 1, lane]

    @classmethod
    def zeros(cls, sizes: tuple[int, ...]) -> "Scratch":
        activations = aligned_zeros(len(sizes) - 2, max(sizes[:-2]) + ROWS, LANES)
        return cls(activations, aligned_zeros(sizes[-1], LANES), aligned_zeros(sizes[-1] - 1, LANES))


@helper
def _present(observation: State, inputs: Array) -> Lanes:
    """Give the network its inputs. Returns zero, or NaN in a lane where one of them is not finite."""
    poison = as_lanes(0, np.float32)
    for feature in range(len(observation)):
        value = as_lanes(observation[feature], np.float32)
        store(inputs, feature, 0, value)
        poison += 0 * value
    return poison


@helper
def _next_episode(last: int, tickets: Array, run: int) -> int:
    """The episode after `last` in this thread's share, or else the first of a new share."""
    return last + 1 if (last + 1) % SHARE else take_ticket(tickets, run) * SHARE


@helper
def _next_stretch(stretches: Array, run: int, time_limit: int) -> tuple[int, int]:
    """Rows for this thread alone. Any SHARE episodes fit, so it never needs more stretches than shares."""
    first = take_ticket(stretches, run) * SHARE * time_limit
    return first, first + SHARE * time_limit


@cache
def rollout_kernel(dynamics: Dynamics) -> Any:
    """The kernel for one environment. Hidden widths and depth are arguments, and need no compiling."""
    register_helpers(sys.modules[dynamics.__name__])
    reset, observe, step = dynamics.reset, dynamics.observe, dynamics.step
    features, actions = dynamics.FEATURES, dynamics.ACTIONS

    def play(
        layers: Layers,
        scratch: Scratch,
        accumulator: Accumulator,
        tickets: Array,
        weights: Array,
        sizes: Array,
        seeds: Array,
        first_serial: int,
        time_limit: int,
        lanes: int,
        greedy: bool,
        batch: Batch[Array],
        stretches: Array,
    ) -> None:
        runs, episode_count = batch.lengths.shape
        fresh_totals = as_lanes(0, np.int64), as_lanes(0, np.float64), as_lanes(0, np.float64)
        for run in range(runs):
            if tickets[run] * SHARE >= episode_count:
                continue  # other threads have taken all of this run
            unflatten(weights[run], sizes, layers)
            store(accumulator.episodes, 0, 0, IDLE)
            seed = as_lanes(seeds[run], np.int64)
            stream = seed, seed
            state = reset(stream)
            length, total, loss = fresh_totals
            playing = ended = length == 0
            free_lanes, last_started = (1 << lanes) - 1, IDLE
            row = stretch_end = 0

            while True:
                if free_lanes:
                    # Emit the episodes that have ended, and start the next ones in their lanes at once.
                    put_down(accumulator, length, total, loss)
                    while free_lanes:
                        lane = lowest_lane(free_lanes)
                        free_lanes &= free_lanes - 1
                        if accumulator.episodes[0, lane] != IDLE:
                            steps = accumulator.lengths[0, lane]
                            if row + steps > stretch_end:
                                row, stretch_end = _next_stretch(stretches, run, time_limit)
                            emit(accumulator, lane, batch, run, row)
                            row += steps
                        if last_started < episode_count:
                            last_started = _next_episode(last_started, tickets, run)
                        accumulator.episodes[0, lane] = last_started if last_started < episode_count else IDLE
                    episodes = load(accumulator.episodes, 0, 0)
                    playing = episodes != IDLE
                    if not lane_bits(playing):
                        break
                    stream = open_stream(seed, first_serial + episodes)
                    state = select(ended, reset(stream), state)
                    length, total, loss = select(ended, fresh_totals, (length, total, loss))

                observation = observe(state)
                poison = _present(observation, scratch.activations[0])
                compute_logits(layers, sizes, scratch.activations, scratch.logits, features, actions)
                if greedy:
                    action = best_action(scratch.logits, actions)
                else:
                    chance = draw(stream, length)
                    action, step_loss = sample_action(scratch.logits, actions, chance, scratch.slopes)
                    loss += step_loss
                state, reward, terminated = step(state, as_lanes(action, np.float64))
                if batch.actions.size:
                    accumulate(accumulator, length, observation, action, scratch.slopes, actions)
                # An idle lane steps on with the rest, and its length must stay inside the accumulator.
                length, total = select(playing, length + 1, 0), total + reward + poison
                spoilt = 0 * total != 0
                ended = playing & (terminated | (length == time_limit) | spoilt)
                free_lanes = lane_bits(ended)

    return kernel(play, f"{dynamics.__name__} {SHARE}", [dynamics.__name__])
