"""The policy's network for a program's observations.

A shallow one gives a tuple with a vector of each output. The others leave their outputs in memory, and give a pointer
to each episode's first one, the stride to its next, and a pointer to the program's [row, episode] room for sampling.
"""

import triton
import triton.language as tl

from fastcem.backends.cuda.layers import GROUP, apply_layers
from fastcem.backends.cuda.tuples import add_scaled, load_each, load_pairs, repeat, store_many


@triton.jit
def shallow_outputs(weights: tl.tensor, activations: tl.tensor, observation: tl.tuple, SIZES: tl.constexpr) -> tl.tuple:
    """One hidden layer, all in registers. Each weight is a scalar that serves every episode of the program."""
    FEATURES: tl.constexpr = SIZES[0]
    UNITS: tl.constexpr = SIZES[1]
    OUTPUTS: tl.constexpr = SIZES[2]
    head = weights + (FEATURES + 1) * UNITS
    biases = load_each(head + UNITS * OUTPUTS, 1, OUTPUTS, True)
    outputs = add_scaled(repeat(tl.zeros_like(observation[0]), OUTPUTS), biases, 1.0)
    for unit in range(0, UNITS, GROUP):
        hidden = load_pairs(weights + unit + FEATURES * UNITS, GROUP)
        for feature in tl.static_range(FEATURES):
            hidden = add_scaled(hidden, load_pairs(weights + unit + feature * UNITS, GROUP), observation[feature])
        rows = load_pairs(head + unit * OUTPUTS, GROUP * OUTPUTS)
        for index in tl.static_range(GROUP):
            row = rows[index * OUTPUTS : (index + 1) * OUTPUTS]
            outputs = add_scaled(outputs, row, tl.maximum(hidden[index], 0.0))
    return outputs


@triton.jit
def general_outputs(weights: tl.tensor, activations: tl.tensor, observation: tl.tuple, SIZES: tl.constexpr) -> tl.tuple:
    """Any shape, through the program's own [unit of any layer, episode] activations."""
    BLOCK: tl.constexpr = observation[0].shape[0]
    store_many(activations + tl.arange(0, BLOCK), BLOCK, observation, True)
    _, outputs = apply_layers(weights, activations, len(SIZES) - 1, SIZES, BLOCK)
    outputs += tl.arange(0, BLOCK)
    return outputs, tl.full((), BLOCK, tl.int32), outputs + SIZES[len(SIZES) - 1] * BLOCK


@triton.jit
def table_outputs(table: tl.tensor, activations: tl.tensor, observation: tl.tuple, SIZES: tl.constexpr) -> tl.tuple:
    """From a `Packing`'s free table. A state that is NaN reads state 0."""
    OUTPUTS: tl.constexpr = SIZES[len(SIZES) - 1]
    state = tl.where(observation[0] == observation[0], observation[0], 0.0).to(tl.int64)
    return table + state * OUTPUTS, tl.full((), 1, tl.int32), activations + tl.arange(0, state.shape[0])
