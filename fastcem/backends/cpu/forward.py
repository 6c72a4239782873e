"""The policy's network for LANES observations at once, one to a lane."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastcem.backends.cpu.access import copy, gather, load, registers, splat, store
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.layers import ROWS, Array, Layers, Tile, add_two_products, relu, store_tile, unflatten
from fastcem.backends.cpu.vector import LANES, as_lanes, select
from fastcem.backends.packing import Packing

_MOST_SUMS = 8


class Forward(NamedTuple):
    """A way for the rollout to run a policy. The last two arguments of each helper are the features and outputs."""

    allocate: Callable[[Packing], Any]  # a thread's own form of the weights
    prepare: Callable[[Array, Array, Any, int, int], None]  # that form, from a run's flat weights and the sizes
    compute: Callable[[Array, Array, Any, Array, Array, int, int], None]  # likewise, and as `compute_logits`


@helper
def rows_to_lanes(rows: Array, first: int, count: int, features: int, activations: Array) -> None:
    """Make `count` rows from `first` on the network's inputs."""
    for lane in range(count):
        for feature in range(features):
            copy(activations, feature * LANES + lane, rows, (first + lane) * features + feature, 1)


@helper
def lanes_to_rows(rows: Array, first: int, count: int, outputs: int, logits: Array) -> None:
    """Put the free outputs, or their slopes, in `count` rows from `first` on."""
    for lane in range(count):
        for output in range(outputs):
            copy(rows, (first + lane) * outputs + output, logits, (1 + output) * LANES + lane, 1)


@helper
def compute_logits(layers: Layers, sizes: Array, activations: Array, logits: Array, outputs: int) -> None:
    """From the observations in `activations[0]`, of [layer, unit, lane], to the free outputs in `logits[1:]`."""
    last = len(sizes) - 3
    for layer in range(last):
        for unit in range(0, sizes[layer + 1], 2 * ROWS):
            upper, lower = _hidden_units(layers, layer, unit, activations[layer], sizes[layer])
            store_tile(activations[layer + 1], unit, 0, upper)
            store_tile(activations[layer + 1], unit + ROWS, 0, lower)

    store(logits, 0, 0, 0)
    _add_last_layer(layers, last, activations[last], sizes[last], sizes[last + 1], logits, outputs)


@helper
def _hidden_units(layers: Layers, layer: int, unit: int, inputs: Array, input_count: int) -> tuple[Tile, Tile]:
    upper, lower = _biases(layers.biases, layer, unit), _biases(layers.biases, layer, unit + ROWS)
    upper, lower = add_two_products(upper, lower, layers.hidden[layer], unit, inputs, 0, input_count)
    return relu(upper), relu(lower)


@helper
def _biases(biases: Array, layer: int, unit: int) -> Tile:
    return (
        splat(biases, layer, unit),
        splat(biases, layer, unit + 1),
        splat(biases, layer, unit + 2),
        splat(biases, layer, unit + 3),
    )


@helper
def _add_last_layer(
    layers: Layers, layer: int, inputs: Array, input_count: int, units: int, logits: Array, outputs: int
) -> None:
    """The last hidden layer goes from registers straight into the logits."""
    # Unlike the logits, these cannot overlap the inputs, so the compiler keeps both in registers.
    sums = registers(_MOST_SUMS) if outputs <= _MOST_SUMS else logits[1:]
    for output in range(outputs):
        store(sums, output, 0, splat(layers.biases, layer + 1, output))
    for unit in range(0, units, 2 * ROWS):
        upper, lower = _hidden_units(layers, layer, unit, inputs, input_count)
        for output in range(outputs):
            total = load(sums, output, 0)
            for index in range(ROWS):
                total += splat(layers.head, output, unit + index) * upper[index]
                total += splat(layers.head, output, unit + ROWS + index) * lower[index]
            store(sums, output, 0, total)
    for output in range(outputs):
        store(logits, 1 + output, 0, load(sums, output, 0))


@helper
def _unflatten(weights: Array, sizes: Array, layers: Layers, features: int, outputs: int) -> None:
    unflatten(weights, sizes, layers)


@helper
def _run_layers(
    weights: Array, sizes: Array, layers: Layers, activations: Array, logits: Array, features: int, outputs: int
) -> None:
    compute_logits(layers, sizes, activations, logits, outputs)


@helper
def _nothing_to_prepare(weights: Array, sizes: Array, nothing: None, features: int, outputs: int) -> None:
    pass


@helper
def _look_up(
    table: Array, sizes: Array, nothing: None, activations: Array, logits: Array, features: int, outputs: int
) -> None:
    """From a `Packing`'s free table. A state that is NaN reads state 0."""
    state = load(activations[0], 0, 0)
    first = as_lanes(select(state == state, state, 0), np.int32) * outputs
    store(logits, 0, 0, 0)
    for output in range(outputs):
        store(logits, 1 + output, 0, gather(table, first + output))


@helper
def _run_linear(
    weights: Array, sizes: Array, nothing: None, activations: Array, logits: Array, features: int, outputs: int
) -> None:
    """With no hidden layer, straight from the flat weights."""
    skipped = sizes[1] - outputs
    store(logits, 0, 0, 0)
    for output in range(skipped, sizes[1]):
        total = as_lanes(0, np.float32)
        for feature in range(features + 1):
            weight = weights[feature * sizes[1] + output] - weights[feature * sizes[1]] * np.float32(skipped)
            total = total + weight * load(activations[0], feature, 0) if feature < features else total + weight
        store(logits, 1 + output - skipped, 0, total)


LAYERS = Forward(Layers.zeros, _unflatten, _run_layers)
LINEAR = Forward(lambda packing: None, _nothing_to_prepare, _run_linear)
TABLE = Forward(lambda packing: None, _nothing_to_prepare, _look_up)
