"""Makes Triton functions of the code that the other back ends run: the dynamics and the random streams."""

import inspect
import sys
from functools import cache
from types import FunctionType
from typing import Any, get_origin

import triton
import triton.language as tl

import fastcem.xp
from fastcem.kernels.cuda import xp


def ported(function: Any) -> Any:
    """The function compiled from its own source, in a namespace where `xp` is Triton's."""
    return _namespace(function.__module__)[function.__name__]


@cache
def _namespace(module_name: str) -> dict[str, Any]:
    namespace: dict[str, Any] = {"tl": tl, "abs": xp.absolute}
    for name, value in vars(sys.modules[module_name]).items():
        if value is fastcem.xp:
            value = xp
        elif isinstance(value, int | float):
            value = tl.constexpr(value)  # the only kind of global that a kernel may read
        elif inspect.isfunction(value) and value.__module__ == module_name:
            value = triton.jit(FunctionType(value.__code__, namespace, name, value.__defaults__))
        elif inspect.isfunction(value) and value.__module__ == "fastcem.streams":
            value = ported(value)
        elif value is Any or get_origin(value):
            value = tl.tensor  # Triton evaluates annotations, and refuses aliases such as `State`
        namespace[name] = value
    return namespace
