"""The kernel for the gradient of the elites' summed cross-entropy.

It gathers the elites' steps a block at a time, and hands each block to a way of backpropagating. In
those, vectors run along the hidden units, not the samples, so a weight's gradient needs no sum of lanes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from fastcem.backends.cpu.jit import helper, kernel
from fastcem.backends.cpu.layers import ROWS, Array, Layers, aligned_zeros, flatten_gradient, unflatten
from fastcem.backends.cpu.vector import copy, take_ticket
from fastcem.backends.packing import Packing
from fastcem.episodes.buffer import Batch


class Block(NamedTuple):
    """Steps of elite episodes. Its spare rows let a tile reach past the last sample or feature."""

    observations: Array  # [sample, feature]
    slopes: Array  # [sample, free output]

    @classmethod
    def zeros(cls, packing: Packing, samples: int) -> "Block":
        return cls(
            aligned_zeros(samples + ROWS, packing.network.sizes[0]), aligned_zeros(samples, packing.free_outputs)
        )


class Backpropagation(NamedTuple):
    samples: int  # in a block
    allocate: Callable[[tuple[int, ...]], Any]  # a thread's scratch memory, from the network's sizes
    prepare: Callable[[Layers, Array, Any], None]  # called when the weights have changed
    add_gradient: Callable[[Layers, Layers, Array, Block, Any, int, int, int], None]


@helper
def _gather(
    batch: Batch[Array], elite: Array, run: int, episode: int, step: int, stop: int, block: Block
) -> tuple[int, int, int]:
    """Fill the block from this step of this episode on. Returns the count, and where to go on from."""
    count, room = 0, len(block.slopes)
    while count < room and episode < stop:
        remaining = batch.lengths[run, episode] - step if elite[run, episode] else 0
        taken = min(remaining, room - count)
        if taken:
            row = batch.starts[run, episode] + step
            copy(block.observations[count], batch.observations[run, row], taken * block.observations.shape[1])
            copy(block.slopes[count], batch.slopes[run, row], taken * block.slopes.shape[1])
            count += taken
        episode, step = (episode + 1, 0) if taken == remaining else (episode, step + taken)
    for index in range(count * block.slopes.shape[1], block.slopes.size):
        block.slopes.flat[index] = 0  # so that the rest of a short block adds nothing
    return count, episode, step


@cache
def gradient_kernel(way: Backpropagation, features: int, outputs: int) -> Any:
    """The kernel for one size of observation and action. Hidden widths and depth are arguments."""
    prepare, add_gradient = way.prepare, way.add_gradient

    def sum_gradients(
        layers: Layers,
        sums: Layers,
        block: Block,
        scratch: Any,
        tickets: Array,
        weights: Array,
        sizes: Array,
        batch: Batch[Array],
        elite: Array,
        gradients: Array,
    ) -> int:
        (runs, episodes), chunks = elite.shape, gradients.shape[1]
        for run in range(runs):
            chunk = take_ticket(tickets, run)
            if chunk < chunks:
                unflatten(weights[run], sizes, layers)
                prepare(layers, sizes, scratch)
            while chunk < chunks:
                episode, step, stop = episodes * chunk // chunks, 0, episodes * (chunk + 1) // chunks
                while episode < stop:
                    count, episode, step = _gather(batch, elite, run, episode, step, stop, block)
                    if count:
                        add_gradient(layers, sums, sizes, block, scratch, count, features, outputs)
                flatten_gradient(sums, sizes, gradients[run, chunk])
                chunk = take_ticket(tickets, run)
        return 0  # it has nothing for the workers to add up

    return kernel(sum_gradients, (add_gradient.__module__, features, outputs))
