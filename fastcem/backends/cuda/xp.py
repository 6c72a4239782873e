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
    return tl.sqrt_rn(x)  # tl.sqrt is approximate, even for a square


@triton.jit
def floor(x: tl.tensor) -> tl.tensor:
    return tl.floor(x)


@triton.jit
def divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.div_rn(tl.cast(x, tl.float32), tl.cast(y, tl.float32))  # with `/`, 41 / 41 is below 1


@triton.jit
def _divmod(x: tl.tensor, y: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """As Python's. A quotient that was rounded up to a whole number leaves a rest of the wrong sign."""
    x, y = tl.cast(x, tl.float32), tl.cast(y, tl.float32)
    quotient = tl.floor(divide(x, y))
    rest = tl.fma(-quotient, y, x)
    too_high = rest * y < 0
    return tl.where(too_high, quotient - 1, quotient), tl.where(too_high, rest + y, rest)


@triton.jit
def floor_divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return _divmod(x, y)[0]


@triton.jit
def remainder(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return _divmod(x, y)[1]


@triton.jit
def look_up(table: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.load(table + index.to(tl.int32))
