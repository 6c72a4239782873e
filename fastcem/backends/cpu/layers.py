"""What the rollout and the gradient share: the weights' layout, and one matrix product."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastcem.backends.cpu.access import CACHE_LINE, clear, copy, load, splat, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.maths import at_least
from fastcem.backends.cpu.vector import LANES, Lanes
from fastcem.backends.packing import Packing

Array: TypeAlias = NDArray[Any]
Tile: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]

ROWS = 4  # of a Tile


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    offset = -memory.ctypes.data % CACHE_LINE
    return memory[offset : offset + size].view(dtype).reshape(shape)


def row_length(width: int) -> int:
    """Whole vectors, and an odd number of cache lines, so that a column spreads over all cache sets."""
    floats_a_line = CACHE_LINE // 4
    return (-(-width // LANES) * LANES // floats_a_line | 1) * floats_a_line


class Layers(NamedTuple):
    """One run's weights, or their gradient, padded with zeros to whole tiles. The head gives the free outputs."""

    hidden: Array  # [layer, input, unit]
    biases: Array  # [layer, unit]; the last row is the head's
    head: Array  # [free output, unit]

    @staticmethod
    def shapes(packing: Packing) -> list[tuple[int, ...]]:
        sizes = (1, 1, 1) if packing.is_table else packing.network.sizes
        depth, width = len(sizes) - 2, row_length(max(*sizes[1:], sizes[-2]))
        inputs = max(sizes[:-2], default=0) + 2 * ROWS
        return [(depth, inputs, width), (depth + 1, width), (packing.free_outputs, width)]

    @classmethod
    def zeros(cls, packing: Packing) -> "Layers":
        return cls(*(aligned_zeros(*shape) for shape in cls.shapes(packing)))

    @classmethod
    def bytes_for(cls, packing: Packing) -> int:
        return sum(4 * math.prod(shape) for shape in cls.shapes(packing))


@helper
def _move_hidden(flat: Array, sizes: Array, layers: Layers, into_layers: bool) -> int:
    """Copy the hidden layers one way or the other. Returns where the head begins in the flat order."""
    depth, width, offset = len(layers.hidden), layers.hidden.shape[2], 0
    for layer in range(depth):
        inputs, units = sizes[layer], sizes[layer + 1]
        for row in range(inputs + 1):
            own, first = (layers.hidden[layer], row * width) if row < inputs else (layers.biases, layer * width)
            if into_layers:
                copy(own, first, flat, offset, units)
            else:
                copy(flat, offset, own, first, units)
            offset += units
    return offset


@helper
def unflatten(weights: Array, sizes: Array, layers: Layers) -> None:
    """Copy a `Network`'s flat weights into `layers`."""
    depth, offset = len(layers.hidden), _move_hidden(weights, sizes, layers, True)
    units, outputs = sizes[depth], sizes[depth + 1]
    skipped = outputs - len(layers.head)
    for unit in range(units + 1):
        for output in range(outputs - skipped):
            weight = weights[offset + skipped + output] - (weights[offset] if skipped else np.float32(0))
            if unit < units:
                layers.head[output, unit] = weight
            else:
                layers.biases[depth, output] = weight
        offset += outputs


@helper
def flatten_gradient(layers: Layers, sizes: Array, gradient: Array) -> None:
    """Move a gradient from `layers` into the flat order, and leave zeros behind."""
    depth, offset = len(layers.hidden), _move_hidden(gradient, sizes, layers, False)
    units, outputs = sizes[depth], sizes[depth + 1]
    skipped = outputs - len(layers.head)
    for unit in range(units + 1):
        total = np.float32(0)
        for output in range(outputs - skipped):
            slope = layers.head[output, unit] if unit < units else layers.biases[depth, output]
            gradient[offset + skipped + output], total = slope, total + slope
        if skipped:
            gradient[offset] = -total
        offset += outputs
    clear(layers.hidden, 0)
    clear(layers.biases, 0)
    clear(layers.head, 0)


@helper
def add_product(tile: Tile, left: Array, row: int, right: Array, column: int, terms: int) -> Tile:
    """`tile + left[:terms, row : row + ROWS].T @ right[:terms, column : column + LANES]`.

    Each vector that is loaded serves four multiply-adds.
    """
    for term in range(terms):
        tile = _add_term(tile, left, term, row, load(right, term, column))
    return tile


@helper
def add_two_products(
    upper: Tile, lower: Tile, left: Array, row: int, right: Array, column: int, terms: int
) -> tuple[Tile, Tile]:
    """`add_product` for a tile and the one below it. With enough registers, they share each vector that is loaded."""
    if LANES < 32:
        return add_product(upper, left, row, right, column, terms), add_product(
            lower, left, row + ROWS, right, column, terms
        )
    for term in range(terms):
        vector = load(right, term, column)
        upper, lower = _add_term(upper, left, term, row, vector), _add_term(lower, left, term, row + ROWS, vector)
    return upper, lower


@helper
def _add_term(tile: Tile, left: Array, term: int, row: int, vector: Lanes) -> Tile:
    return (
        tile[0] + splat(left, term, row) * vector,
        tile[1] + splat(left, term, row + 1) * vector,
        tile[2] + splat(left, term, row + 2) * vector,
        tile[3] + splat(left, term, row + 3) * vector,
    )


@helper
def relu(tile: Tile) -> Tile:
    return at_least(tile[0], 0), at_least(tile[1], 0), at_least(tile[2], 0), at_least(tile[3], 0)


@helper
def load_tile(matrix: Array, row: int, column: int) -> Tile:
    return (
        load(matrix, row, column),
        load(matrix, row + 1, column),
        load(matrix, row + 2, column),
        load(matrix, row + 3, column),
    )


@helper
def store_tile(matrix: Array, row: int, column: int, tile: Tile) -> None:
    for index in range(ROWS):
        store(matrix, row + index, column, tile[index])


@helper
def add_to(matrix: Array, row: int, column: int, vector: Lanes) -> None:
    store(matrix, row, column, load(matrix, row, column) + vector)
