"""Backpropagation through a network of any shape, BLOCK samples at a time.

A program has activations of its own, [unit of any layer, sample], and adds to a gradient of its own. Its
threads meet at a barrier before they read what others wrote, and before they overwrite what others read.
"""

import triton
import triton.language as tl

from fastcem.backends.cuda.layers import TILE, apply_layers, product, size_of, tile_of
from fastcem.backends.cuda.samples import episode_of, own_share, row_of


@triton.jit(do_not_specialize=["episode_count", "rows", "stride"])
def sum_gradients(
    weights: tl.tensor,
    activations: tl.tensor,
    batch: tl.tuple,
    ends: tl.tensor,
    gradients: tl.tensor,
    episode_count: tl.int64,
    rows: tl.int64,
    stride: tl.int64,
    SIZES: tl.constexpr,
    WEIGHTS: tl.constexpr,
    ACTIVATIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    run = tl.program_id(1).to(tl.int64)
    program = run * tl.num_programs(0) + tl.program_id(0)
    weights += run * WEIGHTS
    gradients += program * WEIGHTS
    activations += program * ACTIVATIONS
    last_layer = activations + ACTIVATIONS - SIZES[len(SIZES) - 1] * BLOCK

    ends += run * episode_count
    starts, lengths = batch.starts + run * episode_count, batch.lengths + run * episode_count
    first, stop = own_share(ends, episode_count)
    while first < stop:
        samples = first + tl.arange(0, BLOCK)
        row = run * rows + row_of(samples, episode_of(samples, ends, episode_count), ends, starts, lengths, stride)
        _gather(batch.observations, row, samples < stop, activations, SIZES[0])
        _gather(batch.slopes, row, samples < stop, last_layer, SIZES[len(SIZES) - 1])
        _add_gradient(weights, activations, gradients, SIZES, BLOCK)
        first += BLOCK


@triton.jit
def _gather(source: tl.tensor, rows: tl.tensor, exists: tl.tensor, target: tl.tensor, COLUMNS: tl.constexpr) -> None:
    """Missing samples get zeros, which add nothing to the gradient."""
    BLOCK: tl.constexpr = rows.shape[0]
    for column in range(COLUMNS):
        tl.store(target + column * BLOCK + tl.arange(0, BLOCK), tl.load(source + rows * COLUMNS + column, exists, 0.0))


@triton.jit
def _add_gradient(
    weights: tl.tensor, activations: tl.tensor, sums: tl.tensor, SIZES: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    offset, activations = apply_layers(weights, activations, len(SIZES) - 2, SIZES, BLOCK)
    for layer in range(len(SIZES) - 2, -1, -1):
        height, width = size_of(layer, SIZES), size_of(layer + 1, SIZES)
        _add_layer_gradient(sums + offset, activations, height, width, BLOCK)
        if layer > 0:
            _backward(weights + offset, activations, height, width, BLOCK)
            offset -= (size_of(layer - 1, SIZES) + 1) * height
            activations -= size_of(layer - 1, SIZES) * BLOCK


@triton.jit
def _add_layer_gradient(
    sums: tl.tensor, inputs: tl.tensor, height: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """From a layer's inputs, and the slopes at its units, which follow them in memory."""
    slopes, first_unit = inputs + height * BLOCK, 0
    while first_unit < width:
        units, first_row = tl.arange(0, TILE) + first_unit, 0
        while first_row < height:
            rows = tl.arange(0, TILE) + first_row
            tile = product(inputs, slopes, rows, units, height, BLOCK, width, FLIP_RIGHT=True)
            pointers, inside = tile_of(sums, rows, units, height, width)
            tl.store(pointers, tl.load(pointers, inside) + tile, inside)
            first_row += TILE
        own_slopes, exists = tile_of(slopes, units, tl.arange(0, BLOCK), width, BLOCK)
        biases = sums + height * width + units
        tl.store(biases, tl.load(biases, units < width) + tl.sum(tl.load(own_slopes, exists, 0.0), 1), units < width)
        first_unit += TILE
    tl.debug_barrier()


@triton.jit
def _backward(matrix: tl.tensor, inputs: tl.tensor, height: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Replace a layer's inputs by the slopes at them."""
    samples, first = tl.arange(0, BLOCK), 0
    while first < height:
        rows = tl.arange(0, TILE) + first
        slopes = product(matrix, inputs + height * BLOCK, rows, samples, height, width, BLOCK)
        pointers, inside = tile_of(inputs, rows, samples, height, BLOCK)
        tl.store(pointers, tl.where(tl.load(pointers, inside, 0.0) > 0, slopes, 0.0), inside)
        first += TILE
    tl.debug_barrier()
