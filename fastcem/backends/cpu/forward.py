"""The policy's network for LANES observations at once, one to a lane."""

import numpy as np

from fastcem.backends.cpu.jit import helper
from fastcem.backends.cpu.layers import ROWS, Array, Layers, Tile, add_two_products, relu, store_tile
from fastcem.backends.cpu.vector import as_lanes, gather, load, registers, select, splat, store

_MOST_SUMS = 8


@helper
def compute_logits(
    layers: Layers, sizes: Array, activations: Array, logits: Array, features: int, outputs: int
) -> None:
    """From the observations in `activations[0]`, of [layer, unit, lane], to the free outputs in `logits[1:]`."""
    last = len(sizes) - 3
    for layer in range(last):
        for unit in range(0, sizes[layer + 1], 2 * ROWS):
            upper, lower = _hidden_units(layers, layer, unit, activations[layer], sizes[layer])
            store_tile(activations[layer + 1], unit, 0, upper)
            store_tile(activations[layer + 1], unit + ROWS, 0, lower)

    store(logits, 0, 0, 0)
    if last == 0:
        # Given a constant count of inputs, the compiler unrolls the product.
        _add_last_layer(layers, 0, activations[0], features, sizes[1], logits, outputs)
    else:
        _add_last_layer(layers, last, activations[last], sizes[last], sizes[last + 1], logits, outputs)


@helper
def look_up_logits(table: Array, inputs: Array, logits: Array, outputs: int) -> None:
    """The same from a `Packing`'s free table, for the states in `inputs[0]`. One that is NaN reads state 0."""
    state = load(inputs, 0, 0)
    first = as_lanes(select(state == state, state, 0), np.int32) * outputs
    store(logits, 0, 0, 0)
    for output in range(outputs):
        store(logits, 1 + output, 0, gather(table, first + output))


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
