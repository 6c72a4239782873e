"""Backpropagation through a network of any shape, in blocks that stay in the first-level cache."""

from typing import NamedTuple

import numpy as np

from fastcem.backends.cpu.access import load, splat, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.gradient import Backpropagation, Block
from fastcem.backends.cpu.layers import (
    ROWS,
    Array,
    Layers,
    Tile,
    add_product,
    add_to,
    add_two_products,
    aligned_zeros,
    load_tile,
    relu,
    row_length,
    store_tile,
)
from fastcem.backends.cpu.vector import LANES, Lanes, as_lanes, select

SAMPLES = 32


class Workspace(NamedTuple):
    activations: Array  # [layer, sample, unit]; on the way back, the loss's slope at each unit
    transposed: Array  # [layer - 1, unit, input]: the weights between hidden layers

    @classmethod
    def zeros(cls, sizes: tuple[int, ...]) -> "Workspace":
        depth, widest = len(sizes) - 2, max(sizes[1:-1])
        width = row_length(widest)
        return cls(aligned_zeros(depth, SAMPLES, width), aligned_zeros(depth - 1, widest, width))


@helper
def add_gradient(
    layers: Layers,
    sums: Layers,
    sizes: Array,
    block: Block,
    workspace: Workspace,
    count: int,
    features: int,
    outputs: int,
) -> None:
    hidden, last = workspace.activations, len(sizes) - 3
    _forward(layers, 0, block.observations, features, hidden[0], sizes[1])
    for layer in range(1, last + 1):
        _forward(layers, layer, hidden[layer - 1], sizes[layer], hidden[layer], sizes[layer + 1])

    _head_gradient(sums, hidden[last], sizes[last + 1], block.slopes, outputs)
    _backward(sums, last, block.slopes, layers.head, outputs, hidden[last], sizes[last + 1])
    for layer in range(last, 0, -1):
        below, slopes, inputs, units = hidden[layer - 1], hidden[layer], sizes[layer], sizes[layer + 1]
        _weight_gradient(sums.hidden[layer], below, inputs, slopes, units)
        _backward(sums, layer - 1, slopes, workspace.transposed[layer - 1], units, below, inputs)
    _weight_gradient(sums.hidden[0], block.observations, features, hidden[0], sizes[1])


@helper
def _forward(layers: Layers, layer: int, inputs: Array, input_count: int, outputs: Array, units: int) -> None:
    matrix = layers.hidden[layer]
    for unit in range(0, units, LANES):
        bias = load(layers.biases, layer, unit)
        biases = bias, bias, bias, bias
        for sample in range(0, SAMPLES, 2 * ROWS):
            upper, lower = add_two_products(biases, biases, inputs.T, sample, matrix, unit, input_count)
            store_tile(outputs, sample, unit, relu(upper))
            store_tile(outputs, sample + ROWS, unit, relu(lower))


@helper
def _head_gradient(sums: Layers, hidden: Array, units: int, slopes: Array, outputs: int) -> None:
    for output in range(outputs):
        bias_sum = 0.0
        for sample in range(SAMPLES):
            bias_sum += slopes[sample, output]
        sums.biases[len(sums.hidden), output] += bias_sum
        for unit in range(0, units, LANES):
            even = odd = as_lanes(0, np.float32)  # two sums, so that one runs while the other waits
            for sample in range(0, SAMPLES, 2):
                even += splat(slopes, sample, output) * load(hidden, sample, unit)
                odd += splat(slopes, sample + 1, output) * load(hidden, sample + 1, unit)
            add_to(sums.head, output, unit, even + odd)


@helper
def _backward(sums: Layers, layer: int, slopes: Array, matrix: Array, outputs: int, hidden: Array, units: int) -> None:
    """Replace a layer's activations by its slopes, from those of the next, and sum them for its biases."""
    zero = as_lanes(0, np.float32)
    zeros = zero, zero, zero, zero
    for unit in range(0, units, LANES):
        bias_sum = zero
        for sample in range(0, SAMPLES, 2 * ROWS):
            upper, lower = add_two_products(zeros, zeros, slopes.T, sample, matrix, unit, outputs)
            bias_sum += _through_relu(upper, hidden, sample, unit) + _through_relu(lower, hidden, sample + ROWS, unit)
        add_to(sums.biases, layer, unit, bias_sum)


@helper
def _through_relu(tile: Tile, hidden: Array, sample: int, unit: int) -> Lanes:
    total = as_lanes(0, np.float32)
    for index in range(ROWS):
        slope = select(load(hidden, sample + index, unit) > 0, tile[index], 0)
        store(hidden, sample + index, unit, slope)
        total += slope
    return total


@helper
def _weight_gradient(sums: Array, inputs: Array, input_count: int, slopes: Array, units: int) -> None:
    for unit in range(0, units, LANES):
        for row in range(0, input_count, 2 * ROWS):
            upper = load_tile(sums, row, unit)
            if input_count - row <= ROWS:
                store_tile(sums, row, unit, add_product(upper, inputs, row, slopes, unit, SAMPLES))
            else:
                upper, lower = add_two_products(
                    upper, load_tile(sums, row + ROWS, unit), inputs, row, slopes, unit, SAMPLES
                )
                store_tile(sums, row, unit, upper)
                store_tile(sums, row + ROWS, unit, lower)


@helper
def transpose(layers: Layers, sizes: Array, workspace: Workspace) -> None:
    for layer in range(1, len(sizes) - 2):
        for row in range(sizes[layer]):
            for unit in range(sizes[layer + 1]):
                workspace.transposed[layer - 1, unit, row] = layers.hidden[layer, row, unit]


GENERAL = Backpropagation(SAMPLES, Workspace.zeros, transpose, add_gradient)
