"""The kernel for the cross-entropy of the elites' steps and its gradient.

It takes LANES steps at a time, which keeps their activations in the first-level cache. Vectors run along
the hidden units here, not the samples, so that a weight's gradient needs no sum across lanes.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastcem.kernels.cpu.jit import helper, kernel
from fastcem.kernels.cpu.layers import (
    ROWS,
    Array,
    Layers,
    add_product,
    aligned_zeros,
    exponentiate,
    flatten_gradient,
    relu,
    row_length,
    store_tile,
    unflatten,
)
from fastcem.kernels.cpu.maths import log
from fastcem.kernels.cpu.vector import (
    LANES,
    Lanes,
    as_lanes,
    copy,
    load,
    select,
    splat,
    store,
    sum_lanes,
    take_ticket,
)

SAMPLES = LANES
NO_ACTION = 255


class Scratch(NamedTuple):
    """One thread's working memory."""

    observations: Array  # [sample, feature]
    actions: Array  # [1, sample]; NO_ACTION where a chunk's steps ran out
    activations: Array  # [layer, sample, unit]; on the way back, the loss's slope at each unit
    logits: Array  # [action, sample]; on the way back, the loss's slope at each logit
    transposed: Array  # [layer - 1, unit, input]: the weights between hidden layers

    @classmethod
    def zeros(cls, sizes: tuple[int, ...]) -> "Scratch":
        depth, widest = len(sizes) - 2, max(sizes[1:-1])
        return cls(
            aligned_zeros(SAMPLES + ROWS, sizes[0]),
            aligned_zeros(1, SAMPLES, dtype=np.uint8),
            aligned_zeros(depth, SAMPLES, row_length(widest)),
            aligned_zeros(sizes[-1], SAMPLES),
            aligned_zeros(depth - 1, widest, row_length(widest)),
        )


@helper
def _forward(layers: Layers, layer: int, inputs: Array, input_count: int, outputs: Array, units: int) -> None:
    for unit in range(0, units, LANES):
        bias = load(layers.biases, layer, unit)
        for sample in range(0, SAMPLES, ROWS):
            tile = add_product(
                (bias, bias, bias, bias), inputs.T, sample, layers.hidden[layer], unit, input_count
            )
            store_tile(outputs, sample, unit, relu(tile))


@helper
def _head_forward(layers: Layers, hidden: Array, units: int, logits: Array, actions: int) -> None:
    zero = as_lanes(0, np.float32)
    store(logits, 0, 0, 0)
    for action in range(1, actions):
        for sample in range(0, SAMPLES, ROWS):
            first, second, third, fourth = zero, zero, zero, zero
            for unit in range(0, units, LANES):
                head = load(layers.head, action - 1, unit)
                first += head * load(hidden, sample, unit)
                second += head * load(hidden, sample + 1, unit)
                third += head * load(hidden, sample + 2, unit)
                fourth += head * load(hidden, sample + 3, unit)
            logits[action, sample] = sum_lanes(first)
            logits[action, sample + 1] = sum_lanes(second)
            logits[action, sample + 2] = sum_lanes(third)
            logits[action, sample + 3] = sum_lanes(fourth)
        store(
            logits, action, 0, load(logits, action, 0) + splat(layers.biases, len(layers.hidden), action - 1)
        )


@helper
def _cross_entropy(logits: Array, actions: int, taken: Lanes) -> Lanes:
    """Each sample's loss. The logits become its slopes: the probabilities, less 1 at the action taken."""
    taken_logit = as_lanes(0, np.float32)
    for action in range(1, actions):
        taken_logit = select(taken == action, load(logits, action, 0), taken_logit)
    total, top = exponentiate(logits, actions)
    for action in range(1, actions):
        probability = load(logits, action, 0) / total
        slope = select(taken == action, probability - 1, probability)
        store(logits, action, 0, select(taken == NO_ACTION, 0, slope))
    return select(taken == NO_ACTION, 0, top - taken_logit + log(total))


@helper
def _head_gradient(sums: Layers, hidden: Array, units: int, slopes: Array, actions: int) -> None:
    for action in range(1, actions):
        sums.biases[len(sums.hidden), action - 1] += sum_lanes(load(slopes, action, 0))
        for unit in range(0, units, LANES):
            even = odd = as_lanes(0, np.float32)
            for sample in range(0, SAMPLES, 2):
                even += splat(slopes, action, sample) * load(hidden, sample, unit)
                odd += splat(slopes, action, sample + 1) * load(hidden, sample + 1, unit)
            store(sums.head, action - 1, unit, load(sums.head, action - 1, unit) + (even + odd))


@helper
def _backward(
    sums: Layers, layer: int, slopes: Array, weights: Array, outputs: int, hidden: Array, units: int
) -> None:
    """Replace a layer's activations by its slopes, from the [output, sample] slopes of the next."""
    zero = as_lanes(0, np.float32)
    for unit in range(0, units, LANES):
        bias_sum = zero
        for sample in range(0, SAMPLES, ROWS):
            tile = add_product((zero, zero, zero, zero), slopes, sample, weights, unit, outputs)
            tile_sum = zero
            for index in range(ROWS):
                slope = select(load(hidden, sample + index, unit) > 0, tile[index], 0)
                store(hidden, sample + index, unit, slope)
                tile_sum += slope
            bias_sum += tile_sum
        store(sums.biases, layer, unit, load(sums.biases, layer, unit) + bias_sum)


@helper
def _weight_gradient(sums: Array, inputs: Array, input_count: int, slopes: Array, units: int) -> None:
    zero = as_lanes(0, np.float32)
    for unit in range(0, units, LANES):
        for row in range(0, input_count, ROWS):
            tile = add_product((zero, zero, zero, zero), inputs, row, slopes, unit, SAMPLES)
            for index in range(ROWS):
                store(sums, row + index, unit, load(sums, row + index, unit) + tile[index])


@helper
def _learn(
    layers: Layers, sums: Layers, sizes: Array, scratch: Scratch, features: int, actions: int
) -> Lanes:
    """Add the gathered samples' gradient to `sums`, and return their losses."""
    hidden, logits, last = scratch.activations, scratch.logits, len(sizes) - 3
    _forward(layers, 0, scratch.observations, features, hidden[0], sizes[1])
    for layer in range(1, last + 1):
        _forward(layers, layer, hidden[layer - 1], sizes[layer], hidden[layer], sizes[layer + 1])
    _head_forward(layers, hidden[last], sizes[last + 1], logits, actions)

    losses = _cross_entropy(logits, actions, as_lanes(load(scratch.actions, 0, 0), np.int32))

    _head_gradient(sums, hidden[last], sizes[last + 1], logits, actions)
    _backward(sums, last, logits[1:], layers.head, actions - 1, hidden[last], sizes[last + 1])
    for layer in range(last, 0, -1):
        below, slopes, inputs, units = hidden[layer - 1], hidden[layer], sizes[layer], sizes[layer + 1]
        _weight_gradient(sums.hidden[layer], below, inputs, slopes, units)
        _backward(sums, layer - 1, slopes.T, scratch.transposed[layer - 1], units, below, inputs)
    _weight_gradient(sums.hidden[0], scratch.observations, features, hidden[0], sizes[1])
    return losses


@helper
def _transpose(layers: Layers, sizes: Array, transposed: Array) -> None:
    for layer in range(1, len(sizes) - 2):
        for row in range(sizes[layer]):
            for unit in range(sizes[layer + 1]):
                transposed[layer - 1, unit, row] = layers.hidden[layer, row, unit]


@cache
def gradient_kernel(features: int, action_count: int) -> Any:
    """The kernel for one shape of input and output. Hidden widths and depth are arguments."""

    def sum_gradients(
        layers: Layers,
        sums: Layers,
        scratch: Scratch,
        tickets: Array,
        weights: Array,
        sizes: Array,
        observations: Array,
        actions: Array,
        starts: Array,
        lengths: Array,
        elite: Array,
        gradients: Array,
        losses: Array,
    ) -> None:
        (runs, episodes), chunks = lengths.shape, losses.shape[1]
        for run in range(runs):
            chunk = take_ticket(tickets, run)
            if chunk < chunks:
                unflatten(weights[run], sizes, layers)
                _transpose(layers, sizes, scratch.transposed)
            while chunk < chunks:
                episode, stop = episodes * chunk // chunks, episodes * (chunk + 1) // chunks
                row = end = 0
                loss = as_lanes(0, np.float64)
                while True:
                    store(scratch.actions, 0, 0, NO_ACTION)
                    count = 0
                    while count < SAMPLES and (row < end or episode < stop):
                        if row == end:
                            if elite[run, episode]:
                                row = starts[run, episode]
                                end = row + lengths[run, episode]
                            episode += 1
                            continue
                        taken = min(end - row, SAMPLES - count)
                        copy(scratch.observations[count:], observations[run, row:], taken * features)
                        copy(scratch.actions[0, count:], actions[run, row:], taken)
                        row += taken
                        count += taken
                    if count == 0:
                        break
                    loss += _learn(layers, sums, sizes, scratch, features, action_count)
                losses[run, chunk] = sum_lanes(loss)
                flatten_gradient(sums, sizes, gradients[run, chunk])
                chunk = take_ticket(tickets, run)

    return kernel(sum_gradients, f"{features}-{action_count}")
