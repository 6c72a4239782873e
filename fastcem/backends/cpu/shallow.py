"""A shortcut through backpropagation for one hidden layer and few inputs and outputs.

With a 1 appended to the observation x, an output is the sum of head[u] * relu(W[:, u] . x), and the
loss has some slope s at it. Let T[:, u] be the sum of s * x over the samples at which unit u is on.
Then the gradient is T[:, u] * head[u] for W[:, u], and W[:, u] . T[:, u] for head[u]. T takes only
additions, which run beside the multiply-adds of the forward pass, and no activation is ever stored.
Each output has a T of its own.
"""

import numpy as np

from fastcem.backends.cpu.gradient import Backpropagation, Block
from fastcem.backends.cpu.jit import helper
from fastcem.backends.cpu.layers import Array, Layers, add_to, aligned_zeros
from fastcem.backends.cpu.vector import LANES, Lanes, load, registers, select, splat, store
from fastcem.backends.packing import Packing

SAMPLES = 256
MOST_TOTALS = 8  # rows of T, beyond which it and W no longer fit in the registers


def applies_to(packing: Packing) -> bool:
    sizes = packing.network.sizes
    return len(sizes) == 3 and (sizes[0] + 1) * packing.free_outputs <= MOST_TOTALS


@helper
def add_gradient(
    layers: Layers, sums: Layers, sizes: Array, block: Block, scaled: Array, count: int, features: int, outputs: int
) -> None:
    observations, slopes, matrix = block.observations, block.slopes, layers.hidden[0]
    _scale(observations, slopes, scaled, count, features, outputs)
    totals, first_bias = registers(MOST_TOTALS), features * outputs  # a row for each output and feature, then the 1s
    for unit in range(0, sizes[1], LANES):
        bias = load(layers.biases, 0, unit)
        for row in range(first_bias + outputs):
            store(totals, row, 0, 0)
        activation = _weighted_sum(observations, 0, matrix, unit, bias, features)
        for sample in range(count):
            on = activation > 0
            # A sample ahead, so that the additions below need not wait for this chain of multiply-adds.
            activation = _weighted_sum(observations, sample + 1, matrix, unit, bias, features)
            for output in range(outputs):
                _add_where(on, totals, first_bias + output, splat(slopes, sample, output))
            for row in range(first_bias):
                _add_where(on, totals, row, splat(scaled, 0, sample * first_bias + row))

        for output in range(outputs):
            head, bias_total = load(layers.head, output, unit), load(totals, first_bias + output, 0)
            add_to(sums.biases, 0, unit, head * bias_total)
            head_gradient = bias * bias_total
            for feature in range(features):
                total = load(totals, output * features + feature, 0)
                add_to(sums.hidden[0], feature, unit, head * total)
                head_gradient += load(matrix, feature, unit) * total
            add_to(sums.head, output, unit, head_gradient)

    for output in range(outputs):
        first = second = third = fourth = np.float32(0)  # four sums, so that none waits; past `count` are zeros
        for sample in range(0, count, 4):
            first, second = first + slopes[sample, output], second + slopes[sample + 1, output]
            third, fourth = third + slopes[sample + 2, output], fourth + slopes[sample + 3, output]
        sums.biases[1, output] += (first + second) + (third + fourth)


@helper
def _add_where(on: Lanes, totals: Array, row: int, value: Lanes) -> None:
    total = load(totals, row, 0)
    store(totals, row, 0, select(on, total + value, total))


@helper
def _scale(observations: Array, slopes: Array, scaled: Array, count: int, features: int, outputs: int) -> None:
    """Each sample's slopes times its features, with flat indices, whose constant stride lets LLVM vectorise."""
    for sample in range(count):
        for output in range(outputs):
            for feature in range(features):
                product = slopes.flat[sample * outputs + output] * observations.flat[sample * features + feature]
                scaled.flat[(sample * outputs + output) * features + feature] = product


@helper
def _weighted_sum(observations: Array, sample: int, matrix: Array, unit: int, bias: Lanes, features: int) -> Lanes:
    total = bias
    for feature in range(features):
        total += splat(observations, sample, feature) * load(matrix, feature, unit)
    return total


@helper
def _nothing_to_prepare(layers: Layers, sizes: Array, scaled: Array) -> None:
    pass


SHALLOW = Backpropagation(
    SAMPLES, lambda sizes: aligned_zeros(1, SAMPLES * MOST_TOTALS), _nothing_to_prepare, add_gradient
)
