"""A shortcut through the forward pass, for one hidden layer and few inputs and outputs.

Divide a unit's weights w by the first of them, its pivot p. Then w . x + b is p * (a - t), where t is -b / p, and a is
the first input as it stands, plus the others times their ratios. That spares a multiply-add, as

    relu(p * (a - t)) = |p| * max(a, t) + (b if p > 0 else w . x).

The last terms of all units add up to one linear function of x, for each output.
"""

from typing import NamedTuple

import numpy as np

from fastcem.backends.cpu.access import load, registers, splat, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.forward import Forward
from fastcem.backends.cpu.layers import Array, aligned_zeros
from fastcem.backends.cpu.maths import at_least
from fastcem.backends.cpu.vector import Lanes
from fastcem.backends.packing import Packing

_MOST_FEATURES, _MOST_OUTPUTS = 16, 8
_MOST_SUMS = 2 * _MOST_OUTPUTS  # two for each output, so that neither waits
_AS_GOOD_AS_ZERO, _SMALL_PIVOT = 1e-30, 1e-20  # the second stands in for the first, whose ratios could overflow


class Pivoted(NamedTuple):
    units: Array  # [1, unit * (features + outputs)]: the threshold, the ratios, and the head's weights times |p|
    linear: Array  # [output, feature + 1], with the constant last

    @classmethod
    def zeros(cls, packing: Packing) -> "Pivoted":
        (features, units, _), outputs = packing.network.sizes, packing.free_outputs
        return cls(aligned_zeros(1, (units + 1) * (features + outputs)), np.zeros((outputs, features + 1), np.float32))


def applies_to(packing: Packing) -> bool:
    sizes = packing.network.sizes
    return len(sizes) == 3 and sizes[0] <= _MOST_FEATURES and packing.free_outputs <= _MOST_OUTPUTS


@helper
def _prepare(weights: Array, sizes: Array, pivoted: Pivoted, features: int, outputs: int) -> None:
    units, skipped = sizes[1], sizes[2] - outputs
    head = (features + 1) * units
    for output in range(outputs):
        for feature in range(features + 1):
            pivoted.linear[output, feature] = 0
    for unit in range(units + 1):  # the last stands for the head's biases
        pivot = weights[unit] if abs(weights[unit]) > _AS_GOOD_AS_ZERO else np.float32(_SMALL_PIVOT)
        first, row = unit * (features + outputs), head + unit * sizes[2]
        for output in range(outputs):
            weight = weights[row + skipped + output] - (weights[row] if skipped else np.float32(0))
            if unit == units:
                pivoted.linear[output, features] += weight
                continue
            pivoted.units[0, first + features + output] = weight * abs(pivot)
            for feature in range(features + 1):
                is_linear = (pivot > 0) == (feature == features)
                pivoted.linear[output, feature] += weight * np.float32(is_linear) * weights[feature * units + unit]
        if unit < units:
            pivoted.units[0, first] = -weights[features * units + unit] / pivot
            for feature in range(1, features):
                pivoted.units[0, first + feature] = weights[feature * units + unit] / pivot


@helper
def _run_pivoted(
    weights: Array, sizes: Array, pivoted: Pivoted, activations: Array, logits: Array, features: int, outputs: int
) -> None:
    inputs, sums = activations[0], registers(_MOST_SUMS)
    for output in range(outputs):
        total = splat(pivoted.linear, output, features)
        for feature in range(features):
            total += splat(pivoted.linear, output, feature) * load(inputs, feature, 0)
        store(sums, 2 * output, 0, total)
        store(sums, 2 * output + 1, 0, 0)
    for pair in range((sizes[1] + 1) >> 1):
        for which in range(2):
            first = (2 * pair + which) * (features + outputs)
            level: Lanes = load(inputs, 0, 0)
            for feature in range(1, features):
                level += splat(pivoted.units, 0, first + feature) * load(inputs, feature, 0)
            level = at_least(level, splat(pivoted.units, 0, first))
            for output in range(outputs):
                row = 2 * output + which
                store(sums, row, 0, load(sums, row, 0) + splat(pivoted.units, 0, first + features + output) * level)
    store(logits, 0, 0, 0)
    for output in range(outputs):
        store(logits, 1 + output, 0, load(sums, 2 * output, 0) + load(sums, 2 * output + 1, 0))


PIVOTED = Forward(Pivoted.zeros, _prepare, _run_pivoted)
