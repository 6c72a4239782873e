"""Turns the network's outputs into an action for each lane.

The loss is the action's cross-entropy. Its slopes at the outputs are at hand now, and would cost the
gradient a second pass through the head, so they are kept too.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcem.backends import traced
from fastcem.backends.cpu.access import load, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.layers import ROWS, Array, aligned_zeros
from fastcem.backends.cpu.lowering import traced_helper
from fastcem.backends.cpu.maths import at_least, exp, log
from fastcem.backends.cpu.vector import LANES, Lanes, as_lanes, select
from fastcem.episodes.interfaces import Request
from fastcem.policy.agent import Agent
from fastcem.policy.heads import Head
from fastcem.tracing.streams import Stream

open_stream, action_chance, action_noise, gaussian_step = map(traced_helper, traced.SOURCES)


class Draw(NamedTuple):
    """Which random numbers sample each lane's action."""

    stream: Stream
    step: Lanes
    sticky: int
    greedy: bool


class Scratch(NamedTuple):
    activations: Array  # [layer, unit, lane]; layer 0 is the observation
    logits: Array  # [1 + free output, lane]; row 0 is the first logit of a lone softmax
    slopes: Array  # likewise
    actions: Array  # [part, lane]

    @classmethod
    def zeros(cls, agent: Agent, *, runs_layers: bool) -> "Scratch":
        inputs = agent.model.sizes[:-2] if runs_layers else (agent.features.columns,)
        rows = agent.head.outputs + 1
        shapes = [(len(inputs), max(inputs) + 2 * ROWS), (rows,), (rows,), (agent.head.parts,)]
        return cls(*(aligned_zeros(*shape, LANES) for shape in shapes))


def noise_of(request: Request, head: Head) -> Array:
    """[run, real part]."""
    shape = request.seeds.shape[0], head.reals
    if request.noise is None:
        return np.full(shape, float(head.noise)) if head.reals else np.empty(shape)
    return request.noise.numpy().astype(np.float64)


@helper
def choose(scratch: Scratch, part: int, first: int, count: int, draw: Draw, masked: bool) -> Lanes:
    """One choice from `count` rows of logits: the first at which the cumulative probability passes a chance.

    If `masked`, the logits of illegal choices are minus infinity.
    """
    logits = numerators = scratch.logits  # overwritten in place
    top, chosen = load(logits, first, 0), as_lanes(0, np.float32)
    if draw.greedy:
        for action in range(1, count):
            logit = load(logits, first + action, 0)
            top, chosen = select(logit > top, logit, top), select(logit > top, action, chosen)
        store(scratch.actions, part, 0, chosen)
        return as_lanes(0, np.float32)

    total = _exponentiate(logits, first, count, masked)
    remaining = as_lanes(action_chance(draw.stream, draw.step, draw.sticky, part), np.float32) * total
    for action in range(1, count):
        remaining -= load(numerators, first + action - 1, 0)
        reached = remaining >= 0
        if masked:  # rounding can leave something after the last legal one
            reached &= load(numerators, first + action, 0) > 0
        chosen = select(reached, action, chosen)
    store(scratch.actions, part, 0, chosen)
    return _cross_entropy(scratch, first, count, chosen, total)


@helper
def loss_of_choice(scratch: Scratch, part: int, first: int, count: int, masked: bool) -> Lanes:
    """As `choose`, for the action that the scratch holds."""
    total = _exponentiate(scratch.logits, first, count, masked)
    return _cross_entropy(scratch, first, count, load(scratch.actions, part, 0), total)


@helper
def _exponentiate(logits: Array, first: int, count: int, masked: bool) -> Lanes:
    """Replace them by the softmax's numerators, and return the sum of those."""
    top, total = load(logits, first, 0), as_lanes(0, np.float32)
    for action in range(1, count):
        top = at_least(load(logits, first + action, 0), top)
    for action in range(count):
        numerator = exp(load(logits, first + action, 0) - top)
        if masked:  # `exp` levels off above 0
            numerator = select(load(logits, first + action, 0) == -math.inf, 0, numerator)
        store(logits, first + action, 0, numerator)
        total += numerator
    return total


@helper
def _cross_entropy(scratch: Scratch, first: int, count: int, chosen: Lanes, total: Lanes) -> Lanes:
    scale, chosen_numerator = 1 / total, load(scratch.logits, first, 0)
    for action in range(first == 0, count):
        numerator = load(scratch.logits, first + action, 0)
        probability, is_chosen = numerator * scale, chosen == action
        chosen_numerator = select(is_chosen, numerator, chosen_numerator)
        store(scratch.slopes, first + action, 0, select(is_chosen, probability - 1, probability))
    return -log(chosen_numerator * scale)


@helper
def choose_reals(scratch: Scratch, first_part: int, first: int, draw: Draw, noise: Array, reach: float) -> Lanes:
    """A part for each `noise`, from the rows of outputs from `first` on."""
    total = as_lanes(0, np.float32)
    for index in range(len(noise)):
        part = first_part + index
        deviation = as_lanes(0, np.float64) if draw.greedy else action_noise(draw.stream, draw.step, draw.sticky, part)
        output = as_lanes(load(scratch.logits, first + index, 0), np.float64)
        action, loss, slope = gaussian_step(output, deviation, noise[index], reach)
        store(scratch.actions, part, 0, action)
        store(scratch.slopes, first + index, 0, slope)
        total += as_lanes(loss, np.float32)
    return total


@helper
def loss_of_reals(scratch: Scratch, first_part: int, first: int, noise: Array, reach: float) -> Lanes:
    """As `choose_reals`, for the actions that the scratch holds."""
    total = as_lanes(0, np.float32)
    for index in range(len(noise)):
        output = as_lanes(load(scratch.logits, first + index, 0), np.float64)
        mean = gaussian_step(output, as_lanes(0, np.float64), noise[index], reach)[0]
        deviation = (load(scratch.actions, first_part + index, 0) - mean) / noise[index]
        _, loss, slope = gaussian_step(output, deviation, noise[index], reach)
        store(scratch.slopes, first + index, 0, slope)
        total += as_lanes(loss, np.float32)
    return total
