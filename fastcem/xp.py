"""The functions that dynamics may call, beside arithmetic, comparisons, `&`, `|`, `~` and `abs`."""

from fastcem.tracing.xp import clip, cos, exp, floor, log, maximum, minimum, sin, sqrt, tanh, where

__all__ = ["clip", "cos", "exp", "floor", "log", "maximum", "minimum", "sin", "sqrt", "tanh", "where"]
