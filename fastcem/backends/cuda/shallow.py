"""The gradient for one hidden layer, which never writes an activation to memory.

A program is one warp. Its vectors run along BLOCK hidden units, whose weights and sums stay in registers
while it takes its samples as scalars, so the loop needs no sum across threads.
"""

import triton
import triton.language as tl

from fastcem.backends.cuda.samples import episode_of, own_share, row_of
from fastcem.backends.cuda.tuples import add_dot, add_scaled, load_each, repeat, store_each

_AT_ONCE = tl.constexpr(4)  # samples, so that their loads wait for memory together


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
    FEATURES: tl.constexpr = SIZES[0]
    UNITS: tl.constexpr = SIZES[1]
    OUTPUTS: tl.constexpr = SIZES[2]
    BIASES: tl.constexpr = FEATURES * UNITS
    HEAD: tl.constexpr = BIASES + UNITS
    run, units = tl.program_id(1).to(tl.int64), tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    exists = units < UNITS
    weights += run * WEIGHTS
    matrix, bias = load_each(weights + units, UNITS, FEATURES, exists), tl.load(weights + BIASES + units, exists, 0.0)
    head = load_each(weights + HEAD + units * OUTPUTS, 1, OUTPUTS, exists)

    zero = tl.zeros((BLOCK,), tl.float32)
    matrix_sums, bias_sum = repeat(zero, FEATURES), zero
    head_sums, head_bias_sums = repeat(zero, OUTPUTS), repeat(tl.zeros((), tl.float32), OUTPUTS)
    ends += run * episode_count
    starts, lengths = batch.starts + run * episode_count, batch.lengths + run * episode_count
    sample, stop = own_share(ends, episode_count)
    episode = episode_of(sample, ends, episode_count)
    while sample < stop:
        remaining = (tl.minimum(tl.load(ends + episode), stop) - sample).to(tl.int32)  # 0 unless it is elite
        row = run * rows + row_of(sample, episode, ends, starts, lengths, stride)
        sample += remaining
        episode += 1
        while remaining > 0:
            for ahead in tl.static_range(_AT_ONCE):
                observation = load_each(batch.observations + row * FEATURES, 1, FEATURES, ahead < remaining)
                slopes = load_each(batch.slopes + row * OUTPUTS, 1, OUTPUTS, ahead < remaining)
                hidden = tl.maximum(add_dot(bias, observation, matrix), 0.0)
                unit_slope = tl.where(hidden > 0, add_dot(zero, slopes, head), 0.0)
                matrix_sums, bias_sum = add_scaled(matrix_sums, observation, unit_slope), bias_sum + unit_slope
                head_sums = add_scaled(head_sums, slopes, hidden)
                head_bias_sums = add_scaled(head_bias_sums, slopes, 1.0)
                row += stride
            remaining -= _AT_ONCE

    gradients += (run * tl.num_programs(0) + tl.program_id(0)) * WEIGHTS
    store_each(gradients + units, UNITS, matrix_sums + (bias_sum,), exists)  # noqa: RUF005 (Triton has no *)
    store_each(gradients + HEAD + units * OUTPUTS, 1, head_sums, exists)
    store_each(gradients + HEAD + UNITS * OUTPUTS, 1, head_bias_sums, tl.program_id(2) == 0)
