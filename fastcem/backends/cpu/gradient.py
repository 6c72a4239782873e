"""The kernel for the gradient of the elites' summed cross-entropy.

It gathers the elites' steps a block at a time, and hands each block to a way of backpropagating. In
those, vectors run along the hidden units, not the samples, so a weight's gradient needs no sum of lanes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from fastcem.backends.cpu.access import clear, copy, prefetch, take_ticket
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.jit import kernel
from fastcem.backends.cpu.layers import ROWS, Array, Layers, aligned_zeros, flatten_gradient, unflatten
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
    """Fill the block from this step of this episode on. Returns the count, and where to go on from.

    It walks on through a second block, which it only asks the memory for. That arrives while this one is worked on.
    """
    room, features, outputs = len(block.slopes), block.observations.shape[1], block.slopes.shape[1]
    count, place = 0, (episode, step)
    while count < 2 * room and episode < stop:
        remaining = batch.lengths[run, episode] - step if elite[run, episode] else 0
        taken, row = (
            min(remaining, room - count % room),
            run * batch.slopes.shape[1] + batch.starts[run, episode] + step,
        )
        episode, step = (episode + 1, 0) if taken == remaining else (episode, step + taken)
        if count < room:
            copy(block.observations, count * features, batch.observations, row * features, taken * features)
            copy(block.slopes, count * outputs, batch.slopes, row * outputs, taken * outputs)
            place = episode, step
        else:
            prefetch(batch.observations, row * features, taken * features)
            prefetch(batch.slopes, row * outputs, taken * outputs)
        count += taken
    count = min(count, room)
    # So that the rest of a short block adds nothing.
    clear(block.slopes, count * outputs)
    clear(block.observations, count * features)
    return count, place[0], place[1]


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
