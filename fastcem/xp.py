"""The functions that dynamics may call, beside arithmetic, comparisons, `&`, `|`, `~` and `abs`."""

from math import pi

from fastcem.tracing.xp import (
    arctan2,
    clip,
    cos,
    exp,
    floor,
    log,
    maximum,
    minimum,
    round,
    sign,
    sin,
    sqrt,
    take,
    tanh,
    where,
)

__all__ = [
    "arctan2",
    "clip",
    "cos",
    "exp",
    "floor",
    "log",
    "maximum",
    "minimum",
    "pi",
    "round",
    "sign",
    "sin",
    "sqrt",
    "take",
    "tanh",
    "where",
]
