"""The kernel that plays whole episodes: policy, sampling, physics and recording, a copy to a lane."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastcem.backends import traced
from fastcem.backends.cpu import pivoted
from fastcem.backends.cpu.access import load, load_rows, store, store_rows, take_ticket, transpose
from fastcem.backends.cpu.accumulator import Accumulator, accumulate, accumulate_rewards, emit, prefetch_rows, put_down
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.forward import LAYERS, LINEAR, TABLE, Forward
from fastcem.backends.cpu.jit import kernel
from fastcem.backends.cpu.layers import Array
from fastcem.backends.cpu.lowering import traced_helper
from fastcem.backends.cpu.sampling import Draw, Scratch, choose, choose_reals, open_stream
from fastcem.backends.cpu.vector import Lanes, as_lanes, lane_bits, lane_numbers, lowest_lane, select, zero_vectors
from fastcem.backends.packing import Packing
from fastcem.envs.dynamics import Dynamics, Sources
from fastcem.episodes.buffer import SHARE, Batch
from fastcem.policy.agent import Agent

IDLE = -1  # in place of an episode's number


class RolloutSettings(NamedTuple):
    first_serial: int
    group_size: int
    gamma: float
    greedy: bool
    time_limit: int
    lanes: int
    reach: float


@helper
def _poison(inputs: Array, columns: int) -> Lanes:
    """Zero, or NaN in a lane where one of the network's inputs is not finite."""
    poison = as_lanes(0, np.float32)
    for column in range(columns):
        poison += 0 * load(inputs, column, 0)
    return poison


@helper
def _forbid(masks: Array, logits: Array, first: int) -> None:
    """Leave no chance for the illegal choices, whose logits are the rows from `first` on."""
    for choice in range(len(masks)):
        store(
            logits, first + choice, 0, select(load(masks, choice, 0) == 0, -math.inf, load(logits, first + choice, 0))
        )


@helper
def _next_episode(last: int, tickets: Array, run: int) -> int:
    """The episode after `last` in this thread's share, or else the first of a new share."""
    return last + 1 if (last + 1) % SHARE else take_ticket(tickets, run) * SHARE


@helper
def _next_stretch(stretches: Array, run: int, time_limit: int) -> tuple[int, int]:
    """Rows for this thread alone. Any SHARE episodes fit, so it never needs more stretches than shares."""
    first = take_ticket(stretches, run) * SHARE * time_limit
    return first, first + SHARE * time_limit


def forward_for(packing: Packing) -> Forward:
    if not packing.has_layers:
        return TABLE if packing.is_table else LINEAR
    return pivoted.PIVOTED if pivoted.applies_to(packing) else LAYERS


def rollout_kernel(dynamics: Dynamics, agent: Agent, packing: Packing) -> Any:
    """The kernel for one environment and one way forward. Hidden widths are arguments, and need no compiling."""
    sizes = len(dynamics.trace.is_condition), agent.features.columns, packing.free_outputs, packing.slopes
    return _rollout_kernel(dynamics.sources, forward_for(packing), *sizes, agent.head.choices, agent.mask_size)


@cache
def _rollout_kernel(
    sources: Sources,
    forward: Forward,
    state_size: int,
    columns: int,
    outputs: int,
    slopes: int,
    choices: tuple[int, ...],
    masks: int,
) -> Any:
    reset, observe, step, mask = map(traced_helper, sources)
    prepare, compute_logits, gaussian = forward.prepare, forward.compute, not choices
    parts, first_logit, masked = len(choices) or outputs, int(len(choices) > 1), masks > 0
    counts = choices or (0,)  # Numba types the branch that is not taken too

    def play(
        policy: Any,
        scratch: Scratch,
        accumulator: Accumulator,
        tickets: Array,
        weights: Array,
        sizes: Array,
        seeds: Array,
        sticky: Array,
        noise: Array,
        settings: RolloutSettings,
        tables: tuple[Array, ...],
        batch: Batch[Array],
        stretches: Array,
    ) -> int:
        """Returns how many steps its lanes took together."""
        (runs, episode_count), zero, rounds = batch.lengths.shape, as_lanes(0, np.float64), 0
        fresh_totals = as_lanes(0, np.int64), zero, zero, as_lanes(0, np.float32), zero + 1
        for run in range(runs):
            if tickets[run] * SHARE >= episode_count:
                continue  # other threads have taken all of this run
            own_weights = weights[run]
            prepare(own_weights, sizes, policy, columns, outputs)
            episodes = firsts = as_lanes(IDLE, np.int64)  # each lane's episode, and the first of its group
            seed = as_lanes(seeds[run], np.int64)
            stream = world = seed, seed
            state = zero_vectors(state_size)
            length, total, score, loss, discount = fresh_totals
            playing = ended = length == 0
            free_lanes, last_started = (1 << settings.lanes) - 1, IDLE
            row = stretch_end = reserved = 0

            while True:
                if free_lanes:
                    # Emit the episodes that have ended, and start the next ones in their lanes at once.
                    put_down(accumulator, episodes, length, total, score, loss)
                    while free_lanes:
                        lane = lowest_lane(free_lanes)
                        free_lanes &= free_lanes - 1
                        if accumulator.episodes[0, lane] != IDLE:
                            steps = accumulator.lengths[0, lane]
                            if row + steps > stretch_end:
                                row, stretch_end = _next_stretch(stretches, run, settings.time_limit)
                            emit(accumulator, lane, batch, run, row)
                            row += steps
                        if last_started < episode_count:
                            last_started = _next_episode(last_started, tickets, run)
                        is_free = lane_numbers() == lane
                        episodes = select(is_free, last_started if last_started < episode_count else IDLE, episodes)
                        firsts = select(is_free, last_started - last_started % settings.group_size, firsts)
                    playing = episodes != IDLE
                    if not lane_bits(playing):
                        break
                    totals = length, total, score, loss, discount
                    length, total, score, loss, discount = select(ended, fresh_totals, totals)
                    if lane_bits(ended & playing):
                        stream = world = open_stream(seed, settings.first_serial + episodes)
                        if settings.group_size > 1:
                            world = open_stream(seed, settings.first_serial + firsts)
                        state = select(ended, reset(world, tables), state)

                store_rows(scratch.activations[0], observe(state, tables))
                poison = _poison(scratch.activations[0], columns)
                compute_logits(own_weights, sizes, policy, scratch.activations, scratch.logits, columns, outputs)
                if masked:
                    store_rows(accumulator.latest_masks, mask(state, tables))
                    _forbid(accumulator.latest_masks, scratch.logits, first_logit)
                draw = Draw(stream, length, sticky[run], settings.greedy)
                if gaussian:
                    loss += choose_reals(scratch, 0, 1, draw, noise[run], settings.reach)
                else:
                    first = first_logit
                    for part in range(parts):
                        loss += choose(scratch, part, first, counts[part], draw, masked)
                        first += counts[part]
                state, reward, terminated = step(state, load_rows(scratch.actions, parts), world, length, tables)
                if batch.actions.size:
                    # Stored, so that LLVM starts the physics now, and the recording runs while its long chains wait.
                    store_rows(accumulator.states, state)
                    transpose(accumulator.latest_observations, scratch.activations[0], columns)
                    accumulate(accumulator, length, scratch, columns, parts, slopes, masks)
                    reserved = prefetch_rows(batch, run, reserved if reserved > row else row, columns, parts, slopes)
                if batch.rewards.size:
                    accumulate_rewards(accumulator, reward + poison)
                total, score, discount = total + reward + poison, score + discount * reward, discount * settings.gamma
                # An idle lane steps on with the rest, and its length must stay inside the accumulator.
                length = select(playing, length + 1, 0)
                stopped = terminated | (0 * total != 0)
                ended = playing & (stopped | (length == settings.time_limit))
                if batch.rewards.shape[2]:
                    store(accumulator.truncated, 0, 0, ~stopped)
                free_lanes, rounds = lane_bits(ended), rounds + 1
        return rounds

    return kernel(play, (sources, traced.SOURCES, compute_logits.__name__, columns, outputs, choices, masks))
