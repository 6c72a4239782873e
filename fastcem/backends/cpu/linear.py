"""The gradient of a network with no hidden layer: its head reads the observation."""

import numpy as np

from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.gradient import Backpropagation, Block, nothing_to_prepare
from fastcem.backends.cpu.layers import Array, Layers

SAMPLES = 96


@helper
def add_gradient(
    layers: Layers, sums: Layers, sizes: Array, block: Block, nothing: None, count: int, features: int, outputs: int
) -> None:
    for output in range(outputs):
        for feature in range(features + 1):
            total = np.float32(0)
            for sample in range(count):
                slope = block.slopes[sample, output]
                total += slope * block.observations[sample, feature] if feature < features else slope
            if feature < features:
                sums.head[output, feature] += total
            else:
                sums.biases[0, output] += total


LINEAR = Backpropagation(SAMPLES, lambda sizes: None, nothing_to_prepare, add_gradient)
