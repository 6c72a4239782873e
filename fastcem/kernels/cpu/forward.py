"""The policy's network for LANES observations at once, one to a lane."""

from fastcem.kernels.cpu.jit import helper
from fastcem.kernels.cpu.layers import ROWS, Array, Layers, Tile, add_product, relu, store_tile
from fastcem.kernels.cpu.vector import load, splat, store


@helper
def compute_logits(
    layers: Layers, sizes: Array, activations: Array, logits: Array, features: int, actions: int
) -> None:
    """From the observations in `activations[0]`, of [layer, unit, lane], to [action, lane] logits."""
    last = len(sizes) - 3
    for layer in range(last):
        for unit in range(0, sizes[layer + 1], ROWS):
            tile = _hidden_units(layers, layer, unit, activations[layer], sizes[layer])
            store_tile(activations[layer + 1], unit, 0, tile)

    store(logits, 0, 0, 0)
    for action in range(1, actions):
        store(logits, action, 0, splat(layers.biases, last + 1, action - 1))
    if last == 0:
        # Given a constant count of inputs, the compiler unrolls the product.
        _add_last_layer(layers, 0, activations[0], features, sizes[1], logits, actions)
    else:
        _add_last_layer(layers, last, activations[last], sizes[last], sizes[last + 1], logits, actions)


@helper
def _hidden_units(layers: Layers, layer: int, unit: int, inputs: Array, input_count: int) -> Tile:
    biases = layers.biases
    tile = (
        splat(biases, layer, unit),
        splat(biases, layer, unit + 1),
        splat(biases, layer, unit + 2),
        splat(biases, layer, unit + 3),
    )
    return relu(add_product(tile, layers.hidden[layer], unit, inputs, 0, input_count))


@helper
def _add_last_layer(
    layers: Layers, layer: int, inputs: Array, input_count: int, units: int, logits: Array, actions: int
) -> None:
    """The last hidden layer goes from registers straight into the logits."""
    for unit in range(0, units, ROWS):
        tile = _hidden_units(layers, layer, unit, inputs, input_count)
        for action in range(1, actions):
            # Summed apart, so that each pass waits for one addition of the pass before, not four.
            part = splat(layers.head, action - 1, unit) * tile[0]
            for index in range(1, ROWS):
                part += splat(layers.head, action - 1, unit + index) * tile[index]
            store(logits, action, 0, load(logits, action, 0) + part)
