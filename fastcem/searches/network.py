"""The policy, as CPU kernels. It sees the symbols so far and a one-hot position, and gives the next symbol's odds.

So its hidden layer is a running sum plus one row, and no observation is ever built. The weights are [row, unit]: first
the head's row for each value, and then for each slot a row for the position and one for each value but 0. Value 0 has a
logit of 0, and adds nothing to the sum.
"""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.cpu.access import load, splat, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.jit import kernel
from fastcem.backends.cpu.layers import Array, add_to
from fastcem.backends.cpu.maths import at_least, exp
from fastcem.backends.cpu.vector import LANES, Lanes, as_lanes, select

HIDDEN = 32  # a whole number of vectors on every CPU


def first_rows(sizes: Array) -> Array:
    """[slot + 1]: where each slot's rows begin."""
    return np.cumsum([sizes.max(), *sizes])


def initial_weights(sizes: Array, random: np.random.Generator) -> Array:
    inputs = np.repeat([HIDDEN, 2 * len(sizes)], [sizes.max(), sizes.sum()])[:, None]
    return np.asarray(random.uniform(-1, 1, (len(inputs), HIDDEN)) / np.sqrt(inputs), np.float32).ravel()


class KernelNetworks:
    """`weights` are [network, weight], and `symbols` are [network, episode, slot]."""

    def __init__(self, sizes: Array) -> None:
        self._sizes, self._rows = sizes, first_rows(sizes)

    def sample(self, weights: Tensor, chances: Array) -> Array:
        """The symbols that these uniform [network, slot, episode] numbers choose."""
        chosen, sums = np.empty_like(chances), np.empty((HIDDEN, LANES), np.float32)
        odds = np.empty((self._rows[0], LANES), np.float32)
        for index, own in enumerate(weights.numpy().reshape(len(chances), -1, HIDDEN)):
            _sample(own, self._rows, chances[index], chosen[index], sums, odds)
        return chosen.transpose(0, 2, 1)

    def cross_entropy(self, weights: Tensor, symbols: Array, elite: Array) -> tuple[float, Tensor]:
        """Summed over the elites' symbols, with its gradient."""
        matrices, loss = weights.numpy().reshape(len(symbols), -1, HIDDEN), 0.0
        gradient = np.full_like(matrices, 1e-10)  # at 0, Adam's idle averages would fade to slow subnormal numbers
        activations, errors = np.empty((len(self._sizes) + 1, HIDDEN), np.float32), np.empty(self._rows[0], np.float32)
        for index, own in enumerate(matrices):
            loss += _add_gradient(own, self._rows, symbols[index, elite[index]], gradient[index], activations, errors)
        return loss, torch.from_numpy(gradient.reshape(len(symbols), -1))


@helper
def _choose(weights: Array, row: int, size: int, chance: Lanes, sums: Array, odds: Array) -> Lanes:
    top = total = chosen = zero = as_lanes(0, np.float32)
    store(odds, 0, 0, zero)
    for value in range(1, size):
        logit = zero
        for unit in range(HIDDEN):
            logit += at_least(load(sums, unit, 0) + splat(weights, row, unit), 0) * splat(weights, value, unit)
        store(odds, value, 0, logit)
        top = at_least(top, logit)
    for value in range(size):
        total += exp(load(odds, value, 0) - top)
        store(odds, value, 0, total)
    for value in range(size - 1):
        chosen = select(chance * total >= load(odds, value, 0), chosen + 1, chosen)
    return chosen


def sample(weights: Array, rows: Array, chances: Array, chosen: Array, sums: Array, odds: Array) -> None:
    """Fill [slot, episode] `chosen`, with an episode in each lane."""
    zero = as_lanes(0, np.float32)
    for first in range(0, chances.shape[1], LANES):
        for unit in range(HIDDEN):
            store(sums, unit, 0, zero)
        for slot in range(len(chances)):
            row, size = rows[slot], rows[slot + 1] - rows[slot]
            symbol = _choose(weights, row, size, load(chances, slot, first), sums, odds)
            store(chosen, slot, first, symbol)
            for value in range(1, size):
                taken = select(symbol == value, zero + 1, zero)
                for unit in range(HIDDEN):
                    add_to(sums, unit, 0, taken * splat(weights, row + value, unit))


@helper
def _loss_of(symbol: int, weights: Array, activations: Array, slot: int, size: int, errors: Array) -> float:
    """One symbol's cross-entropy. It leaves in `errors` the slope for each logit."""
    top = total = errors[0] = np.float32(0)
    for value in range(1, size):
        logit = np.float32(0)
        for unit in range(HIDDEN):
            logit += activations[slot, unit] * weights[value, unit]
        errors[value], top = logit, max(top, logit)
    shortfall = top - errors[symbol]
    for value in range(size):
        errors[value] = math.exp(max(errors[value] - top, np.float32(-20)))  # whose square is not subnormal
        total += errors[value]
    for value in range(size):
        errors[value] = errors[value] / total - np.float32(value == symbol)
    return float(shortfall + math.log(total))


def add_gradient(
    weights: Array, rows: Array, elites: Array, gradient: Array, activations: Array, errors: Array
) -> float:
    """Of the summed cross-entropy, which it returns. A symbol feeds every later slot, so its row takes a suffix sum."""
    length, loss, zero = len(rows) - 1, 0.0, as_lanes(0, np.float32)
    suffix = length  # the spare row of `activations`
    for elite in range(len(elites)):
        for unit in range(0, HIDDEN, LANES):
            store(activations, suffix, unit, zero)
            running = zero
            for slot in range(length):
                row, symbol = rows[slot], elites[elite, slot]
                store(activations, slot, unit, at_least(running + load(weights, row, unit), 0))
                running += load(weights, row + symbol, unit) * np.float32(symbol > 0)
        for slot in range(length - 1, -1, -1):
            row, size, symbol = rows[slot], rows[slot + 1] - rows[slot], elites[elite, slot]
            loss += _loss_of(symbol, weights, activations, slot, size, errors)
            for unit in range(0, HIDDEN, LANES):
                active, back = load(activations, slot, unit), zero
                for value in range(1, size):
                    add_to(gradient, value, unit, active * errors[value])
                    back += load(weights, value, unit) * errors[value]
                back = select(active > 0, back, zero)
                add_to(gradient, row + symbol, unit, load(activations, suffix, unit) * np.float32(symbol > 0))
                add_to(gradient, row, unit, back)
                add_to(activations, suffix, unit, back)
    return loss


_sample, _add_gradient = (kernel(each, Path(__file__).read_bytes()) for each in (sample, add_gradient))
