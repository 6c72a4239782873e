"""A shortcut through backpropagation for one hidden layer and few inputs and outputs.

With a 1 appended to the observation x, an output is the sum of head[u] * relu(W[:, u] . x), and the
loss has some slope s at it. Let T[:, u] be the sum of s * x over the samples at which unit u is on.
Then the gradient is T[:, u] * head[u] for W[:, u], and W[:, u] . T[:, u] for head[u]. Each output has
a T of its own, and no activation is ever stored.

T is summed a group of samples at a time, as in the method of the Four Russians. A small table holds the sum of every
subset of the group, and the bits that say where a unit is on are its index into that table.
"""

import numpy as np

from fastcem.backends.cpu.access import ENTRIES, copy, load, permute, registers, splat, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.gradient import Backpropagation, Block, nothing_to_prepare
from fastcem.backends.cpu.layers import Array, Layers, add_to, aligned_zeros
from fastcem.backends.cpu.vector import LANES, Lanes, as_lanes, lane_numbers, reinterpret
from fastcem.backends.packing import Packing

SAMPLES = 96
GROUP = ENTRIES.bit_length() - 1  # samples
MOST_TOTALS = 8 * GROUP  # rows of T, beyond which the general way is as fast


def applies_to(packing: Packing) -> bool:
    sizes = packing.network.sizes
    return len(sizes) == 3 and (sizes[0] + 1) * packing.free_outputs <= MOST_TOTALS


@helper
def add_gradient(
    layers: Layers, sums: Layers, sizes: Array, block: Block, tables: Array, count: int, features: int, outputs: int
) -> None:
    groups, rows = (count + GROUP - 1) // GROUP, outputs * (features + 1)
    _fill_tables(block, tables, groups, features, outputs)
    totals, negated = registers(MOST_TOTALS), registers(MOST_TOTALS)
    for unit in range(0, sizes[1], LANES):
        for row in range(rows):
            store(totals, row, 0, 0)
        for feature in range(features + 1):
            weights = load(layers.hidden[0], feature, unit) if feature < features else load(layers.biases, 0, unit)
            store(negated, feature, 0, 0 - weights)
        index = _where_on(block.observations, 0, negated, features)
        for group in range(groups):
            # A group ahead, so that the additions below need not wait for its chains of multiply-adds.
            following = _where_on(block.observations, group + 1, negated, features)
            for row in range(rows):
                store(totals, row, 0, load(totals, row, 0) + permute(tables, 0, (group * rows + row) * ENTRIES, index))
            index = following

        for output in range(outputs):
            head, head_gradient = load(layers.head, output, unit), load(sums.head, output, unit)
            for feature in range(features + 1):
                total = load(totals, output * (features + 1) + feature, 0)
                head_gradient -= load(negated, feature, 0) * total
                if feature < features:
                    add_to(sums.hidden[0], feature, unit, head * total)
                else:
                    add_to(sums.biases, 0, unit, head * total)
            store(sums.head, output, unit, head_gradient)

    for output in range(outputs):
        bias_sum = np.float32(0)
        for group in range(groups):  # the last entry of a table is the sum of the whole group
            bias_sum += tables[0, (group * rows + (output + 1) * (features + 1)) * ENTRIES - 1]
        sums.biases[1, output] += bias_sum


@helper
def _where_on(observations: Array, group: int, negated: Array, features: int) -> Lanes:
    """A bit for each sample of the group, the first highest. It is the sign of the unit's negated level."""
    bits = as_lanes(0, np.int32)
    for member in range(GROUP):
        level, first = load(negated, features, 0), (group * GROUP + member) * features
        for feature in range(features):
            level += splat(observations, 0, first + feature) * load(negated, feature, 0)
        bits = (bits << 1) | ((reinterpret(level, np.int32) >> 31) & 1)
    return bits


@helper
def _fill_tables(block: Block, tables: Array, groups: int, features: int, outputs: int) -> None:
    """[group, output, feature or the 1, entry]."""
    slopes, table = registers(GROUP), registers(1)
    for group in range(groups):
        for output in range(outputs):
            sample, first = group * GROUP, (group * outputs + output) * (features + 1) * ENTRIES
            total = as_lanes(0, np.float32)
            for member in range(GROUP):
                is_in = as_lanes((lane_numbers() >> (GROUP - 1 - member)) & 1, np.float32)
                slope = is_in * splat(block.slopes, 0, (sample + member) * outputs + output)
                store(slopes, member, 0, slope)
                total += slope
            store(table, 0, 0, total)
            copy(tables, first + features * ENTRIES, table, 0, ENTRIES)
            for feature in range(features):
                total = as_lanes(-0.0, np.float32)
                for member in range(GROUP):
                    total += load(slopes, member, 0) * splat(
                        block.observations, 0, (sample + member) * features + feature
                    )
                store(table, 0, 0, total)
                copy(tables, first + feature * ENTRIES, table, 0, ENTRIES)


SHALLOW = Backpropagation(
    SAMPLES, lambda sizes: aligned_zeros(1, SAMPLES // GROUP * MOST_TOTALS * ENTRIES), nothing_to_prepare, add_gradient
)
