"""The parameters of users' dynamics: their functions' keyword-only arguments."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from fastcem.errors import InputError


def defaults_of(functions: Iterable[Callable[..., Any]]) -> dict[str, Any]:
    """Functions that name one parameter share it."""
    defaults: dict[str, Any] = {}
    for function in functions:
        for name, default in _keywords(function).items():
            if default is inspect.Parameter.empty:
                raise InputError(f"The dynamics' parameter {name} needs a default.")
            if _plain(defaults.setdefault(name, default)) != _plain(default):
                raise InputError(
                    f"The dynamics' parameter {name} has two defaults, {defaults[name]!r} and {default!r}. Give it one."
                )
    return defaults


def changed_options(defaults: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Checked, in the types of their defaults, and without those that repeat them."""
    if unknown := sorted(set(options) - set(defaults)):
        known = f"They have {', '.join(defaults)}" if defaults else "Make it a keyword-only argument of their functions"
        raise InputError(f"The dynamics have no parameter {unknown[0]!r}. {known}.")
    checked = {name: _like(_plain(defaults[name]), _plain(options[name]), name) for name in sorted(options)}
    changed = {name: value for name, value in checked.items() if value != _plain(defaults[name])}
    return {
        name: np.array(value) if isinstance(defaults[name], np.ndarray) else value for name, value in changed.items()
    }


def given(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """The function with those of the options that it takes."""
    return partial(function, **{name: value for name, value in options.items() if name in _keywords(function)})


def _keywords(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in, such as `tuple`
        return {}
    return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


def _plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _like(default: Any, value: Any, name: str) -> Any:
    def require(holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"The dynamics' parameter {name} must be {wanted}, like {default!r}, not {value!r}.")

    if isinstance(default, bool):
        require(isinstance(value, bool), "true or false without quotes")
    elif isinstance(default, Real):
        require(isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value), "a number")
        return int(value) if isinstance(default, int) and value % 1 == 0 else float(value)
    elif isinstance(default, str):
        require(isinstance(value, str), "a string")
    elif isinstance(default, tuple):
        require(isinstance(value, tuple), "a list")
        patterns = default if len(default) == len(value) else (default[0] if default else None,) * len(value)
        return tuple(_like(*pair, f"{name}[{index}]") for index, pair in enumerate(zip(patterns, value, strict=True)))
    return value
