"""Functions of values. `fastcem.xp` has those that users' dynamics may call.

A value holds one number for each copy of the environment: it is a tensor, a NumPy number or array, or a symbol that
is being traced. Each back end's kernels have their own forms of the functions up to `look_up`.
The rest are made of those.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from fastcem.tracing.symbols import Literals, Symbol, as_condition, as_real, is_condition

Values: TypeAlias = Any
State: TypeAlias = tuple[Values, ...]

_POWER_BITS = 6  # whole powers below 2^6 are products, and so exact
_ARCTAN = [(-1) ** k / (2 * k + 1) for k in reversed(range(11))]  # Taylor coefficients, enough up to tan(pi / 16)


def real_dtype(device: torch.device) -> torch.dtype:
    """Physics is float64, as in Gymnasium, except on Apple's GPUs, which lack it."""
    return torch.float32 if device.type == "mps" else torch.float64


def real(x: Values) -> Values:
    """Integers or booleans as floating-point numbers."""
    if isinstance(x, Tensor):
        return x.to(real_dtype(x.device))
    return as_real(x) if isinstance(x, Symbol) else np.float64(x)


def _elementwise(name: str) -> Callable[[Values], Values]:
    def function(x: Values) -> Values:
        if isinstance(x, Symbol):
            return Symbol("real", f"xp.{name}({{}})", as_real(x))
        return getattr(torch if isinstance(x, Tensor) else np, name)(x)

    return function


sin, cos, exp, log, sqrt, floor = map(_elementwise, ("sin", "cos", "exp", "log", "sqrt", "floor"))


def _division(operation: Callable[[Values, Values], Values]) -> Callable[[Values, Values], Values]:
    def function(x: Values, y: Values) -> Values:
        # Between a tensor and a plain number, torch would multiply by a reciprocal, and 49 / 49 would be below 1.
        if isinstance(x, Tensor) and not isinstance(y, Tensor):
            y = x.new_full((), y)
        elif isinstance(y, Tensor) and not isinstance(x, Tensor):
            x = y.new_full((), x)
        return operation(x, y)

    return function


# What a trace makes of `/`, `//` and `%`.
divide, floor_divide, remainder = map(_division, (operator.truediv, operator.floordiv, operator.mod))


def where(condition: Values, if_true: Values, if_false: Values) -> Values:
    if (
        type(condition) is np.bool_ and type(if_true) is type(if_false) is np.float64
    ):  # most of a Gymnasium step's calls
        return if_true if condition else if_false
    of_conditions = is_condition(if_true) and is_condition(if_false)
    if not isinstance(condition, Symbol | Tensor):
        chosen = if_true if condition else if_false
        return chosen if of_conditions else real(chosen)
    if of_conditions:
        return (condition & if_true) | (~condition & if_false)
    if isinstance(condition, Symbol):
        return Symbol("real", "xp.where({}, {}, {})", as_condition(condition), as_real(if_true), as_real(if_false))
    # Left to itself, torch would round a pair of plain numbers to float32.
    if not isinstance(if_true, Tensor):
        if_true = torch.full_like(condition, if_true, dtype=real_dtype(condition.device))
    return torch.where(condition, if_true, if_false)


def look_up(table: Values, index: Values) -> Values:
    """`table[index]` of an array that kernels are given. The index is a whole real, and is not checked."""
    if isinstance(table, Symbol):
        return Symbol("real", "xp.look_up({}, {})", table, as_real(index))
    return table[index.long() if isinstance(index, Tensor) else int(index)]


def take(values: Sequence[Any], index: Values) -> Values:
    """`values[floor(index)]` of numbers, values or rows of them. Outside, it is NaN, or false among conditions."""
    if not isinstance(values, Sequence | np.ndarray) or not len(values):
        raise TypeError("xp.take needs a tuple, list or array that is not empty, and then an index")
    if isinstance(values[0], Sequence | np.ndarray) and not isinstance(values[0], str):
        if len(set(map(len, values))) > 1:
            raise TypeError("xp.take needs rows of one length")
        return tuple(take(column, index) for column in zip(*values, strict=True))
    if all(map(is_condition, values)):
        return take([real(value) for value in values], index) == 1
    index = floor(index)
    inside = (index >= 0) & (index < len(values))
    if not isinstance(index, Symbol | Tensor):
        return real(values[int(index)] if inside else math.nan)
    if isinstance(index, Symbol) and not any(isinstance(value, Symbol) for value in values):
        return look_up(Literals((*map(float, values), math.nan)), where(inside, index, len(values)))
    taken = math.nan
    for place, value in enumerate(values):
        taken = where(index == place, value, taken)
    return taken


def minimum(x: Values, y: Values) -> Values:
    return np.minimum(x, y) if isinstance(x, np.ndarray) else where(x > y, y, x)


def maximum(x: Values, y: Values) -> Values:
    return np.maximum(x, y) if isinstance(x, np.ndarray) else where(x < y, y, x)


def clip(x: Values, low: Values, high: Values) -> Values:
    return minimum(maximum(x, low), high)


def tanh(x: Values) -> Values:
    return x.tanh() if isinstance(x, Tensor) else 1 - 2 / (exp(2 * clip(x, -20, 20)) + 1)


def sign(x: Values) -> Values:
    return where(x > 0, 1, where(x < 0, -1, x + 0.0))


def round(x: Values) -> Values:
    """To the nearest whole number, and a half to the even one, as in Python."""
    below = floor(x)
    return below + where(x - below == 0.5, below % 2, real(x - below > 0.5))


def arctan2(y: Values, x: Values) -> Values:
    """From -pi to pi. A zero counts as positive, whatever its sign."""
    steep = abs(y) > abs(x)
    shorter, longer = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    tangent = shorter / where(longer == 0, 1, longer)
    for _ in range(2):  # halve the angle
        tangent = tangent / (1 + sqrt(1 + tangent * tangent))
    series = _ARCTAN[0]
    for coefficient in _ARCTAN[1:]:
        series = series * (tangent * tangent) + coefficient
    angle = 4 * tangent * series
    angle = where(steep, math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where(y < 0, -angle, angle)


def _power(base: Values, exponent: Values) -> Values:
    """As `math.pow`, with NaN or infinity where that raises an error."""
    if isinstance(exponent, Symbol):
        return _varying_power(base, exponent)
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent % 1:
        return sqrt(base) if exponent == 0.5 else exp(exponent * log(base))
    if exponent < 2:
        return base if exponent else 1.0
    return base * _power(base, exponent - 1) if exponent % 2 else _power(base * base, exponent // 2)


def _varying_power(base: Values, exponent: Values) -> Values:
    whole = floor(abs(exponent)) % 2**_POWER_BITS
    rest, square = abs(exponent) - whole, real(base)
    result = where(rest == 0, 1, exp(rest * log(abs(square))))
    for _ in range(_POWER_BITS):
        half = floor(whole * 0.5)
        result, square, whole = where(whole > 2 * half, result * square, result), square * square, half
    return where((base < 0) & (exponent % 1 != 0), math.nan, where(exponent < 0, 1 / result, result))


def _rounded(x: Values, digits: int | None = None) -> Values:
    if digits:
        raise TypeError("a value can be rounded only to a whole number. Scale it before and after")
    return round(x)


for _name, _method in {"pow": _power, "rpow": lambda x, base: _power(base, x), "round": _rounded}.items():
    setattr(Symbol, f"__{_name}__", _method)
