"""A shortcut through backpropagation for one hidden layer and one free output, at two thirds of the time.

With a 1 appended to the observation x, the logit is the sum of head[u] * relu(W[:, u] . x), and the
loss has some slope s at it. Let T[:, u] be the sum of s * x over the samples at which unit u is on.
Then the gradient is T[:, u] * head[u] for W[:, u], and W[:, u] . T[:, u] for head[u]. T takes only
additions, which run beside the multiply-adds of the forward pass, and no activation is ever stored.
"""

import numpy as np

from fastcem.kernels.cpu.gradient import Backpropagation, Block
from fastcem.kernels.cpu.jit import helper
from fastcem.kernels.cpu.layers import Array, Layers, add_to, aligned_zeros
from fastcem.kernels.cpu.vector import LANES, Lanes, as_lanes, load, registers, select, splat, store, sum_lanes
from fastcem.network import Network

SAMPLES = 256
MOST_FEATURES = 6  # beyond which W and T no longer fit in the registers


def applies_to(network: Network) -> bool:
    return len(network.sizes) == 3 and network.sizes[0] <= MOST_FEATURES and network.free_outputs == 1


@helper
def add_gradient(
    layers: Layers, sums: Layers, sizes: Array, block: Block, scaled: Array, count: int, features: int, outputs: int
) -> None:
    observations, slopes, matrix = block.observations, block.slopes, layers.hidden[0]
    _scale(observations, slopes, scaled, count, features)
    totals = registers(MOST_FEATURES)
    for unit in range(0, sizes[1], LANES):
        bias, bias_total = load(layers.biases, 0, unit), as_lanes(0, np.float32)
        for feature in range(features):
            store(totals, feature, 0, 0)
        activation = _weighted_sum(observations, 0, matrix, unit, bias, features)
        for sample in range(count):
            on = activation > 0
            # A sample ahead, so that the additions below need not wait for this chain of multiply-adds.
            activation = _weighted_sum(observations, sample + 1, matrix, unit, bias, features)
            bias_total = select(on, bias_total + splat(slopes, sample, 0), bias_total)
            for feature in range(features):
                total = load(totals, feature, 0)
                store(totals, feature, 0, select(on, total + splat(scaled, sample, feature), total))

        head, head_gradient = load(layers.head, 0, unit), bias * bias_total
        add_to(sums.biases, 0, unit, head * bias_total)
        for feature in range(features):
            add_to(sums.hidden[0], feature, unit, head * load(totals, feature, 0))
            head_gradient += load(matrix, feature, unit) * load(totals, feature, 0)
        add_to(sums.head, 0, unit, head_gradient)

    slope_total = as_lanes(0, np.float32)
    for sample in range(0, count, LANES):
        slope_total += load(slopes, sample, 0)  # there is one column, so this reads down it
    sums.biases[1, 0] += sum_lanes(slope_total)


@helper
def _scale(observations: Array, slopes: Array, scaled: Array, count: int, features: int) -> None:
    """`scaled = slopes * observations`, with flat indices, whose constant stride lets LLVM vectorise."""
    for sample in range(count):
        for feature in range(features):
            index = sample * features + feature
            scaled.flat[index] = slopes.flat[sample] * observations.flat[index]


@helper
def _weighted_sum(observations: Array, sample: int, matrix: Array, unit: int, bias: Lanes, features: int) -> Lanes:
    total = bias
    for feature in range(features):
        total += splat(observations, sample, feature) * load(matrix, feature, unit)
    return total


@helper
def _nothing_to_prepare(layers: Layers, sizes: Array, scaled: Array) -> None:
    pass


SHALLOW = Backpropagation(SAMPLES, lambda sizes: aligned_zeros(SAMPLES, sizes[0]), _nothing_to_prepare, add_gradient)
