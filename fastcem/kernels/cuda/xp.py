"""Triton's forms of the functions in `fastcem.xp`. Physics is float32: most cards run float64 32 times slower."""

import triton
import triton.language as tl


# Not aliases: the interpreter replaces the members of `tl` while it runs.
@triton.jit
def sin(x: tl.tensor) -> tl.tensor:
    return tl.sin(x)


@triton.jit
def cos(x: tl.tensor) -> tl.tensor:
    return tl.cos(x)


@triton.jit
def absolute(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def where(condition: tl.tensor, if_true: tl.tensor, if_false: tl.tensor) -> tl.tensor:
    return tl.where(condition, if_true, if_false)


@triton.jit
def real(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float32)


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    return tl.exp(x)


@triton.jit
def log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def floor(x: tl.tensor) -> tl.tensor:
    return tl.floor(x)


@triton.jit
def take(table: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.load(table + index.to(tl.int32))
