"""Tuples of scalars or vectors. Their loops are unrolled, so each item has registers of its own."""

import triton
import triton.language as tl

# Triton's time to compile each load or store of a vector grows as the square of the kernel's length. So a tuple of any
# length goes through a loop that moves this many items at once, and rotates the rest.
_AT_ONCE = tl.constexpr(4)
_LONGEST_TILE = tl.constexpr(16)


@triton.jit
def repeat(value: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    values: tl.tuple = ()
    for _ in tl.static_range(COUNT):
        values += (value,)
    return values


@triton.jit
def load_each(pointer: tl.tensor, STRIDE: tl.constexpr, COUNT: tl.constexpr, mask: tl.tensor) -> tl.tuple:
    """Items STRIDE apart, which are zero where `mask` is false."""
    values: tl.tuple = ()
    for index in tl.static_range(COUNT):
        values += (tl.load(pointer + index * STRIDE, mask, 0.0),)
    return values


@triton.jit
def load_pairs(pointer: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """An even COUNT of float32 scalars, two to a load. Triton itself never joins loads of scalars."""
    values: tl.tuple = ()
    for index in tl.static_range(COUNT // 2):
        pair = tl.load(pointer.to(tl.pointer_type(tl.int64)) + index)
        low, high = pair.to(tl.int32), (pair >> 32).to(tl.int32)
        values += (low.to(tl.float32, bitcast=True), high.to(tl.float32, bitcast=True))
    return values


@triton.jit
def store_each(pointer: tl.tensor, STRIDE: tl.constexpr, values: tl.tuple, mask: tl.tensor) -> None:
    for index in tl.static_range(len(values)):
        tl.store(pointer + index * STRIDE, values[index], mask)


@triton.jit
def load_many(pointer: tl.tensor, STRIDE: tl.constexpr, COUNT: tl.constexpr) -> tl.tuple:
    queue = repeat(tl.zeros(pointer.shape, tl.float32), (COUNT + _AT_ONCE - 1) // _AT_ONCE * _AT_ONCE)
    for first in range(0, COUNT, _AT_ONCE):
        loaded: tl.tuple = ()
        for index in tl.static_range(_AT_ONCE):
            loaded += (tl.load(pointer + (first + index) * STRIDE, first + index < COUNT, 0.0),)
        queue = (queue + loaded)[_AT_ONCE:]
    return queue[:COUNT]


@triton.jit
def store_many(pointer: tl.tensor, STRIDE: tl.constexpr, values: tl.tuple, mask: tl.tensor) -> None:
    queue = values + repeat(values[0], _AT_ONCE)
    for first in range(0, len(values), _AT_ONCE):
        for index in tl.static_range(_AT_ONCE):
            tl.store(pointer + (first + index) * STRIDE, queue[index], (first + index < len(values)) & mask)
        queue = queue[_AT_ONCE:] + queue[:_AT_ONCE]


@triton.jit
def store_rows(matrix: tl.tensor, rows: tl.tensor, columns: tl.tuple, mask: tl.tensor) -> None:
    if len(columns) > _LONGEST_TILE:
        store_many(matrix + rows * len(columns), 1, columns, mask)
    else:  # as one tile, so that a thread writes a short row in one instruction
        indices = tl.arange(0, _power_of_two(len(columns)))[None, :]
        tile = columns[0][:, None]
        for index in tl.static_range(1, len(columns)):
            tile = tl.where(indices == index, columns[index][:, None], tile)
        tl.store(matrix + rows[:, None] * len(columns) + indices, tile, mask[:, None] & (indices < len(columns)))


@triton.constexpr_function
def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


@triton.jit
def add_dot(total: tl.tensor, left: tl.tuple, right: tl.tuple) -> tl.tensor:
    for index in tl.static_range(len(left)):
        total += left[index] * right[index]
    return total


@triton.jit
def add_scaled(totals: tl.tuple, factors: tl.tuple, value: tl.tensor) -> tl.tuple:
    sums: tl.tuple = ()
    for index in tl.static_range(len(totals)):
        sums += (totals[index] + factors[index] * value,)
    return sums


@triton.jit
def select(mask: tl.tensor, if_true: tl.tuple, if_false: tl.tuple) -> tl.tuple:
    chosen: tl.tuple = ()
    for index in tl.static_range(len(if_true)):
        chosen += (tl.where(mask, if_true[index], if_false[index]),)
    return chosen
