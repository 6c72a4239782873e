"""The kernel for the gradient of the elites' summed cross-entropy.

It gathers the elites' steps a block at a time, and hands each block to a way of backpropagating. In
those, vectors run along the hidden units, not the samples, so a weight's gradient needs no sum of lanes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from fastcem.backends.cpu.access import clear, copy, prefetch, take_ticket
from fastcem.backends.cpu.compiler import helper
from fastcem.backends.cpu.forward import TABLE, Forward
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
def nothing_to_prepare(layers: Layers, sizes: Array, scratch: Any) -> None:
    pass


class Slopes(NamedTuple):
    """Where a block's slopes come from."""

    forward: Forward
    allocate: Callable[[int], Any]  # a thread's scratch memory, for so many samples
    fill: Callable[..., tuple[int, tuple[int, int], float]]  # as `gather`, and any loss that the batch does not hold


@helper
def gather(
    batch: Batch[Array],
    elite: Array,
    run: int,
    place: tuple[int, int],
    stop: int,
    observations: Array,
    field: Array,
    beside: Array,
) -> tuple[int, tuple[int, int]]:
    """The elites' observations, and `beside` them another field, from an episode and step on.

    Returns their count, and the place to go on from. It walks on through a second block, which it only asks the
    memory for. That arrives while this one is worked on.
    """
    room, features, width = len(beside), observations.shape[1], beside.shape[1]
    count, (episode, step) = 0, place
    while count < 2 * room and episode < stop:
        remaining = batch.lengths[run, episode] - step if elite[run, episode] else 0
        taken = min(remaining, room - count % room)
        row = run * field.shape[1] + batch.starts[run, episode] + step
        episode, step = (episode + 1, 0) if taken == remaining else (episode, step + taken)
        if count < room:
            copy(observations, count * features, batch.observations, row * features, taken * features)
            copy(beside, count * width, field, row * width, taken * width)
            place = episode, step
        else:
            prefetch(batch.observations, row * features, taken * features)
            prefetch(field, row * width, taken * width)
        count += taken
    count = min(count, room)
    # So that the rest of a short block adds nothing.
    clear(beside, count * width)
    clear(observations, count * features)
    return count, place


@helper
def _fill_as_recorded(
    batch: Batch[Array],
    elite: Array,
    run: int,
    place: tuple[int, int],
    stop: int,
    block: Block,
    weights: Array,
    sizes: Array,
    run_policy: Any,
    policy: None,
    replay: None,
    features: int,
    outputs: int,
) -> tuple[int, tuple[int, int], float]:
    count, place = gather(batch, elite, run, place, stop, block.observations, batch.slopes, block.slopes)
    return count, place, 0.0


RECORDED = Slopes(TABLE, lambda samples: None, _fill_as_recorded)  # it runs no policy, and a table needs no preparing


def gradient_kernel(way: Backpropagation, slopes: Slopes, features: int, outputs: int) -> Any:
    """The kernel for one size of observation and action. Hidden widths and depth are arguments."""
    return _gradient_kernel(way, slopes.forward, slopes.fill, features, outputs)


@cache
def _gradient_kernel(way: Backpropagation, forward: Forward, fill: Any, features: int, outputs: int) -> Any:
    prepare, add_gradient = way.prepare, way.add_gradient
    prepare_policy, run_policy = forward.prepare, forward.compute

    def sum_gradients(
        layers: Layers,
        sums: Layers,
        block: Block,
        scratch: Any,
        policy: Any,
        replay: Any,
        tickets: Array,
        weights: Array,
        sizes: Array,
        batch: Batch[Array],
        elite: Array,
        losses: Array,
        gradients: Array,
    ) -> int:
        (runs, episodes), chunks = elite.shape, gradients.shape[1]
        for run in range(runs):
            chunk, own = take_ticket(tickets, run), weights[run]
            if chunk < chunks:
                unflatten(own, sizes, layers)
                prepare(layers, sizes, scratch)
                prepare_policy(own, sizes, policy, features, outputs)
            while chunk < chunks:
                place, stop = (episodes * chunk // chunks, 0), episodes * (chunk + 1) // chunks
                while place[0] < stop:
                    count, place, loss = fill(
                        batch, elite, run, place, stop, block, own, sizes, run_policy, policy, replay, features, outputs
                    )
                    losses[run, chunk] += loss
                    if count:
                        add_gradient(layers, sums, sizes, block, scratch, count, features, outputs)
                flatten_gradient(sums, sizes, gradients[run, chunk])
                chunk = take_ticket(tickets, run)
        return 0  # it has nothing for the workers to add up

    return kernel(sum_gradients, (add_gradient.__module__, run_policy.__name__, features, outputs))
