"""A network's forward and backward passes on any rows and at any weights, for updates on minibatches."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fastcem.backends.cpu import backprop
from fastcem.backends.cpu.access import clear, copy
from fastcem.backends.cpu.forward import compute_logits, lanes_to_rows, rows_to_lanes
from fastcem.backends.cpu.gradient import Block
from fastcem.backends.cpu.jit import kernel
from fastcem.backends.cpu.layers import ROWS, Array, Layers, aligned_zeros, flatten_gradient, unflatten
from fastcem.backends.cpu.vector import LANES
from fastcem.backends.packing import Packing
from fastcem.policy.network import Network


def _forward(
    weights: Array, sizes: Array, layers: Layers, activations: Array, logits: Array, rows: Array, outputs: Array
) -> None:
    unflatten(weights, sizes, layers)
    features, width = rows.shape[1], outputs.shape[1]
    for first in range(0, len(rows), LANES):
        count = min(LANES, len(rows) - first)
        rows_to_lanes(rows, first, count, features, activations)
        compute_logits(layers, sizes, activations, logits, width)
        lanes_to_rows(outputs, first, count, width, logits)


def _backward(
    sizes: Array,
    layers: Layers,
    sums: Layers,
    block: Block,
    workspace: backprop.Workspace,
    rows: Array,
    slopes: Array,
    gradient: Array,
) -> None:
    backprop.transpose(layers, sizes, workspace)
    features, outputs = rows.shape[1], slopes.shape[1]
    for first in range(0, len(rows), backprop.SAMPLES):
        count = min(backprop.SAMPLES, len(rows) - first)
        copy(block.observations, 0, rows, first * features, count * features)
        copy(block.slopes, 0, slopes, first * outputs, count * outputs)
        clear(block.slopes, count * outputs)
        backprop.add_gradient(layers, sums, sizes, block, workspace, count, features, outputs)
    flatten_gradient(sums, sizes, gradient)


# Every size is an argument, so one compilation serves all networks.
forward, backward = kernel(_forward, ()), kernel(_backward, ())


class CpuPasses:
    def __init__(self, network: Network) -> None:
        self._network, self._sizes = network, np.array(network.sizes)

    @cached_property
    def _memory(self) -> tuple[Layers, Array, Array, Layers, Block, backprop.Workspace]:
        """Taken at first use, after a network that cannot fit has been refused."""
        packing, sizes = Packing(self._network, 0), self._network.sizes
        return (
            Layers.zeros(packing),
            aligned_zeros(len(sizes) - 2, max(sizes[:-2]) + 2 * ROWS, LANES),
            aligned_zeros(1 + sizes[-1], LANES),
            Layers.zeros(packing),
            Block.zeros(packing, backprop.SAMPLES),
            backprop.Workspace.zeros(sizes),
        )

    def __call__(self, weights: Tensor, rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        inputs, outputs = rows.contiguous().numpy(), np.empty((len(rows), self._network.sizes[-1]), np.float32)
        layers, activations, logits, sums, block, workspace = self._memory
        forward(weights.numpy(), self._sizes, layers, activations, logits, inputs, outputs)

        def gradient_of(slopes: Tensor) -> Tensor:
            gradient = np.empty(len(weights), np.float32)
            backward(self._sizes, layers, sums, block, workspace, inputs, slopes.contiguous().numpy(), gradient)
            return torch.from_numpy(gradient)

        return torch.from_numpy(outputs), gradient_of
