"""Elementary functions on vectors, as polynomials: a call to libm would go lane by lane."""

import math

import numpy as np

from fastcem.backends.cpu import vector
from fastcem.backends.cpu.lowering import on_operands, stands_in_for, straight_line
from fastcem.backends.cpu.vector import Lanes
from fastcem.tracing import xp

as_lanes, multiply_add, reinterpret, select = map(
    on_operands, (vector.as_lanes, vector.multiply_add, vector.reinterpret, vector.select)
)

# Taylor coefficients, highest first, and enough of them for the precision of the type.
_SIN = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(10)))
_COS = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(11)))
_EXP_64 = tuple(1 / math.factorial(k) for k in reversed(range(13)))
_ATANH_64 = tuple(1 / (2 * k + 1) for k in reversed(range(10)))
_EXP, _ATANH = _EXP_64[-7:], _ATANH_64[-7:]

# Adding one of these rounds to a whole number, and leaves that number in the low bits.
_ROUND_64 = 1.5 * 2**52
_ROUND_32 = 1.5 * 2**23
_PI_REMAINDER = math.sin(math.pi)  # what float64's pi falls short by
_LN_2 = math.log(2)


def _polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _remove_half_turns(angle: Lanes) -> tuple[Lanes, Lanes]:
    """The angle within [-pi/2, pi/2], and the sign that the half turns give its sine and cosine."""
    rounded = angle * (1 / math.pi) + _ROUND_64
    half_turns = rounded - _ROUND_64
    odd = (reinterpret(rounded, np.int64) & 1) == 1
    return angle - half_turns * math.pi - half_turns * _PI_REMAINDER, odd


@stands_in_for(xp.sin)
def _sin(x: Lanes) -> Lanes:
    rest, flipped = _remove_half_turns(x)
    value = rest * _polynomial(rest * rest, _SIN)
    return select(flipped, -value, value)


@stands_in_for(xp.cos)
def _cos(x: Lanes) -> Lanes:
    rest, flipped = _remove_half_turns(x)
    value = _polynomial(rest * rest, _COS)
    return select(flipped, -value, value)


def _divmod(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """As Python's. A quotient that was rounded up to a whole number leaves a rest of the wrong sign."""
    quotient = math.floor(x / y)
    rest = multiply_add(-quotient, y, x)
    too_high = rest * y < 0
    return select(too_high, quotient - 1, quotient), select(too_high, rest + y, rest)


@stands_in_for(xp.floor_divide)
def _floor_divide(x: Lanes, y: Lanes) -> Lanes:
    return _divmod(x, y)[0]


@stands_in_for(xp.remainder)
def _remainder(x: Lanes, y: Lanes) -> Lanes:
    return _divmod(x, y)[1]


@stands_in_for(xp.exp)
def _exp(x: Lanes) -> Lanes:
    rounded = at_least(x, -700.0) * (1 / _LN_2) + _ROUND_64
    power_of_two = reinterpret((reinterpret(rounded, np.int64) + 1023) << 52, np.float64)
    value = power_of_two * _polynomial(x - (rounded - _ROUND_64) * _LN_2, _EXP_64)
    return select(x > 709, math.inf, select(x < -700, 0, value))


@stands_in_for(xp.log)
def _log(x: Lanes) -> Lanes:
    exponent = (reinterpret(x * math.sqrt(2), np.int64) >> 52) - 1023
    mantissa = reinterpret(reinterpret(x, np.int64) - (exponent << 52), np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    value = as_lanes(exponent, np.float64) * _LN_2 + 2 * ratio * _polynomial(ratio * ratio, _ATANH_64)
    return select(x > 0, select(x < math.inf, value, x), select(x == 0, -math.inf, math.nan))


@straight_line
def at_least(x: Lanes, floor: Lanes) -> Lanes:
    """The maximum, written so that a NaN in `x` comes through."""
    return select(x < floor, floor, x)


@straight_line
def exp(x: Lanes) -> Lanes:
    """Of float32 up to 0. It levels off at e^-60, since smaller numbers lead to slow subnormal ones."""
    x = at_least(x, -60.0)
    rounded = x * (1 / _LN_2) + _ROUND_32
    power_of_two = reinterpret((reinterpret(rounded, np.int32) + 127) << 23, np.float32)
    return power_of_two * _polynomial(x - (rounded - _ROUND_32) * _LN_2, _EXP)


@straight_line
def log(x: Lanes) -> Lanes:
    """Of positive float32: the exponent, plus 2 atanh((m - 1) / (m + 1)) of the mantissa m."""
    exponent = (reinterpret(x, np.int32) >> 23) - 127
    mantissa = x * reinterpret((127 - exponent) << 23, np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    return as_lanes(exponent, np.float32) * _LN_2 + 2 * ratio * _polynomial(ratio * ratio, _ATANH)
