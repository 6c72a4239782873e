"""Local moves: small changes to a row of symbols. One that changes nothing leaves a duplicate, which is moved again."""

from typing import Any

import numpy as np

from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.layers import Array
from fastcem.searches.spaces import Encoding
from fastcem.tracing import streams

CHANGE, SWAP, STEP, COPY_VERTEX, NO_MOVE = range(5)
_ATTEMPTS = 32  # to find two symbols that differ

scramble = helper(streams.scramble)


def chances_of_moves(encoding: Encoding, tried: Array, paid: Array) -> Array:
    """Cumulative, for each population. A kind is drawn in proportion to how often it lately gave a better elite."""
    is_graph = encoding.vertices > 0
    allowed = [True, True, not is_graph and encoding.sizes.max() > 3, is_graph]
    totals = (allowed * (paid + 0.5) / (tried + 20)).cumsum(1)
    return np.asarray(totals / totals[:, -1:])


@helper
def subkey(key: int, index: int) -> Any:
    """Random numbers are hashes of a key and an index, so that kernels need no generator."""
    return scramble(key + index)


@helper
def uniform(key: int, index: int) -> Any:
    return (subkey(key, index) & (2**32 - 1)) * 2.0**-32


@helper
def below(key: int, index: int, limit: int) -> int:
    return int(uniform(key, index) * limit)


@helper
def _swap(key: int, symbols: Array, length: int, sizes: Array) -> None:
    first = below(key, 0, length)
    for attempt in range(_ATTEMPTS):
        second = below(key, 1 + attempt, length)
        fits = symbols[first] < sizes[second] and symbols[second] < sizes[first]
        if fits and symbols[first] != symbols[second]:
            symbols[first], symbols[second] = symbols[second], symbols[first]
            return


@helper
def _copy_vertex(key: int, symbols: Array, slots: Array, vertices: int) -> None:
    """Make one vertex the twin of another, as in Zykov's symmetrisation."""
    twin = below(key, 0, vertices)
    model = (twin + 1 + below(key, 1, vertices - 1)) % vertices
    for other in range(vertices):
        if other != twin and other != model:
            symbols[slots[twin * vertices + other]] = symbols[slots[model * vertices + other]]
            symbols[slots[other * vertices + twin]] = symbols[slots[other * vertices + model]]
    if below(key, 2, 2):
        symbols[slots[twin * vertices + model]] = symbols[slots[model * vertices + twin]] = 0


@helper
def make_move(key: int, chances: Array, symbols: Array, length: int, sizes: Array, slots: Array, vertices: int) -> int:
    """Make a random move in place, and return its kind."""
    move, chance = 0, uniform(key, -1)
    while chance >= chances[move]:
        move += 1
    if move == SWAP:
        _swap(key, symbols, length, sizes)
    elif move == COPY_VERTEX:
        _copy_vertex(key, symbols, slots, vertices)
    else:
        slot = below(key, 0, length)
        size = sizes[slot]
        # A step adds or takes 1, for values that are amounts.
        change = 2 * below(key, 1, 2) - 1 if move == STEP else 1 + below(key, 1, size - 1)
        symbols[slot] = (symbols[slot] + change) % size
    return move
