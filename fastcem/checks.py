"""Checks of settings. Each gives the value as a plain Python one, since NumPy's numbers cannot be saved.

One that fails raises a ValueError with what the value must be.
"""

import json
import re
from collections.abc import Callable
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, get_args

Check: TypeAlias = Callable[[Any], Any]


def whole(low: int, high: int = 2**31 - 1) -> Check:
    def check(value: Any) -> int:
        if not _is_whole(value) or value < low:
            _refuse(f"a whole number, {low} or more")
        return int(value) if value <= high else _refuse(f"at most {high}")

    return check


def real(accepts: Callable[[float], bool], requirement: str) -> Check:
    def check(value: Any) -> float:
        value = float(value) if value == "inf" else value  # as JSON has it
        return float(value) if _is_number(value) and accepts(value) else _refuse(requirement)

    return check


def one_of(literal: Any) -> Check:
    return lambda value: value if value in get_args(literal) else _refuse(f"one of {', '.join(get_args(literal))}")


def truth(value: Any) -> bool:
    return bool(value) if value in (True, False) else _refuse("True or False")


def widths(value: Any) -> tuple[int, ...]:
    given = tuple(value) if hasattr(value, "__iter__") else (value,)
    if given == (0,):
        return ()
    if not all(_is_whole(width) and 0 < width < 2**31 for width in given):
        _refuse("whole numbers above 0, or a lone 0 for no hidden layer")
    return tuple(map(int, given))


def device(value: Any) -> str:
    known = re.fullmatch(r"cpu|mps|auto|cuda(:(0|[1-9][0-9]?))?", str(value))
    return str(value) if known else _refuse("cpu, cuda, cuda:N, mps or auto")


def path(value: Any) -> Path:
    is_path = isinstance(value, str | PathLike) and str(value) and "\0" not in str(value)
    return Path(value) if is_path else _refuse("a path")


def env_id(value: Any) -> str:
    return value.strip() if isinstance(value, str) and value.strip() else _refuse("a Gymnasium id")


def json_object(value: Any) -> dict[str, Any]:
    try:
        options = json.loads(value if isinstance(value, str) else json.dumps(value))
        json.dumps(options, allow_nan=False)
    except (TypeError, ValueError):
        options = None
    wanted = """a JSON object such as '{"is_slippery": false}', with its double quotes kept from the shell"""
    return options if isinstance(options, dict) else _refuse(wanted)


def _refuse(requirement: str) -> NoReturn:
    raise ValueError(requirement)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and (isinstance(value, Integral) or float(value).is_integer())
