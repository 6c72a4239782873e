"""Functions of values. `fastcem.xp` has those that users' dynamics may call.

A value holds one number for each copy of the environment: it is a tensor, a NumPy number or array, or a symbol that
is being traced. Each back end's kernels have their own forms of the functions up to `take`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from fastcem.tracing.symbols import Symbol, as_condition, as_real

Values: TypeAlias = Any
State: TypeAlias = tuple[Values, ...]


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
    if isinstance(condition, Symbol):
        return Symbol("real", "xp.where({}, {}, {})", as_condition(condition), as_real(if_true), as_real(if_false))
    if not isinstance(condition, Tensor):
        return real(if_true if condition else if_false)
    # Left to itself, torch would round a pair of plain numbers to float32.
    if not isinstance(if_true, Tensor):
        if_true = torch.full_like(condition, if_true, dtype=real_dtype(condition.device))
    return torch.where(condition, if_true, if_false)


def take(table: Values, index: Values) -> Values:
    """`table[index]`, for the table-driven environment. The index is a whole real, and is not checked."""
    if isinstance(table, Symbol):
        return Symbol("real", "xp.take({}, {})", table, as_real(index))
    return table[index.long()]


def minimum(x: Values, y: Values) -> Values:
    return np.minimum(x, y) if isinstance(x, np.ndarray) else where(x > y, y, x)


def maximum(x: Values, y: Values) -> Values:
    return np.maximum(x, y) if isinstance(x, np.ndarray) else where(x < y, y, x)


def clip(x: Values, low: Values, high: Values) -> Values:
    return minimum(maximum(x, low), high)


def tanh(x: Values) -> Values:
    return x.tanh() if isinstance(x, Tensor) else 1 - 2 / (exp(2 * clip(x, -20, 20)) + 1)
