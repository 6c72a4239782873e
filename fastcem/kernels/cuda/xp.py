"""Triton's forms of the functions in `fastcem.xp`. Physics is float32: most cards run float64 32 times slower."""

import triton
import triton.language as tl

sin, cos, where = tl.sin, tl.cos, tl.where


@triton.jit
def real(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float32)
