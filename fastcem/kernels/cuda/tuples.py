"""Tuples of scalars or vectors. Their loops are unrolled, so each item has registers of its own."""

import triton
import triton.language as tl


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
