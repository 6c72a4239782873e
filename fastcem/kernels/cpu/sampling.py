"""Turns an [action, lane] matrix of logits into an action for each lane."""

import numpy as np

from fastcem.kernels.cpu.jit import helper
from fastcem.kernels.cpu.layers import Array
from fastcem.kernels.cpu.maths import at_least, exp, log
from fastcem.kernels.cpu.vector import Lanes, as_lanes, load, select, store


@helper
def best_action(logits: Array, actions: int) -> Lanes:
    top, chosen = load(logits, 0, 0), as_lanes(0, np.int32)
    for action in range(1, actions):
        logit = load(logits, action, 0)
        top, chosen = select(logit > top, logit, top), select(logit > top, action, chosen)
    return chosen


@helper
def sample_action(logits: Array, actions: int, chance: Lanes, slopes: Array) -> tuple[Lanes, Lanes]:
    """The first action at which the softmax's cumulative probability passes `chance`, and its loss.

    The loss is the cross-entropy, -log(probability). Its slopes at the logits of actions 1 and up go
    into `slopes`: they are at hand now, and would cost the gradient a second pass through the head.
    """
    numerators = logits  # overwritten in place
    top = load(logits, 0, 0)
    for action in range(1, actions):
        top = at_least(load(logits, action, 0), top)
    total = as_lanes(0, np.float32)
    for action in range(actions):
        numerator = exp(load(logits, action, 0) - top)
        store(numerators, action, 0, numerator)
        total += numerator

    remaining = as_lanes(chance, np.float32) * total
    chosen, chosen_numerator = as_lanes(0, np.int32), load(numerators, 0, 0)
    for action in range(1, actions):
        remaining -= load(numerators, action - 1, 0)
        chosen = select(remaining >= 0, action, chosen)
        chosen_numerator = select(remaining >= 0, load(numerators, action, 0), chosen_numerator)

    scale = 1 / total
    for action in range(1, actions):
        probability = load(numerators, action, 0) * scale
        store(slopes, action - 1, 0, select(chosen == action, probability - 1, probability))
    return chosen, -log(chosen_numerator * scale)
