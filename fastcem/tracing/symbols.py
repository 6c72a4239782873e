"""Turns a function of values into straight-line source, which torch, Numba and Triton can all run.

The function is called once, on symbols that note what is done to them. Its loops, helpers and constants
vanish in the process, so the source is all that a kernel depends on, and its hash is a safe cache key.
"""

import hashlib
import itertools
import linecache
import math
from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

Kind: TypeAlias = Literal["bool", "int", "real", "table"]
Shape: TypeAlias = Any  # of a parameter: a Kind, or nested tuples of them

_numbers = itertools.count()


class Symbol:
    """One number for each copy of an environment, known only by the expression that computes it."""

    __array_priority__ = 1000  # so that NumPy's numbers leave the arithmetic to it

    def __init__(self, kind: Kind, template: str, *operands: "Symbol | float") -> None:
        self.kind, self.template, self.operands, self.number = kind, template, operands, next(_numbers)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a value holds a number for each copy, so `if`, `and`, `or`, `not`, `min` and `max` cannot test it. "
            "Use xp.where, &, |, ~, xp.minimum and xp.maximum"
        )

    def __float__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "a value holds a number for each copy, so math, NumPy and lists cannot take it. Use xp, such as xp.take"
        )

    __index__ = __array__ = __float__

    def __neg__(self) -> "Symbol":
        return Symbol("real", "-{}", as_real(self))

    def __abs__(self) -> "Symbol":
        return Symbol("real", "abs({})", as_real(self))

    def __invert__(self) -> "Symbol":
        return Symbol("bool", "~{}", as_condition(self))

    def __pos__(self) -> "Symbol":
        return self


class Literals(Symbol):
    """A table of plain numbers. It reaches a kernel as an array, so its length costs no time."""

    def __init__(self, numbers: tuple[float, ...]) -> None:
        super().__init__("table", "")
        self.packed = np.array(numbers, np.float64).tobytes()


def as_real(value: Any) -> Symbol | float:
    if not isinstance(value, Symbol):
        return float(value)
    return value if value.kind == "real" else Symbol("real", "xp.real({})", value)


def is_condition(value: Any) -> bool:
    return value.kind == "bool" if isinstance(value, Symbol) else isinstance(value, bool | np.bool_)


def as_condition(value: Any, beside: Symbol | None = None) -> Symbol:
    """A plain boolean is spread over the copies of the condition `beside` it."""
    if isinstance(value, Symbol) and value.kind == "bool":
        return value
    if is_condition(value) and beside is not None:
        never = Symbol("bool", "{0} ^ {0}", as_condition(beside))
        return ~never if value else never
    if type(value) is int and value in (~False, ~True):
        raise TypeError("a condition is needed here. Python's ~ makes a number of a plain True or False, so use `not`")
    raise TypeError(
        "a condition is needed here, not a number. Beside & and |, put each comparison in parentheses. "
        "A part of the state is a condition if both `reset` and `step` give it as one"
    )


# These are calls, since on some back ends the operators multiply by a rounded reciprocal, or round toward 0.
_DIVISIONS = {"/": "divide", "//": "floor_divide", "%": "remainder"}


def _combine(sign: str, *operands: Any) -> Symbol:
    if sign in _DIVISIONS:
        return Symbol("real", f"xp.{_DIVISIONS[sign]}({{}}, {{}})", *map(as_real, operands))
    template = f"{{}} {sign} {{}}"
    whole = all(each.kind == "int" if isinstance(each, Symbol) else type(each) is int for each in operands)
    if whole and sign in ("+", "-", "*", "&", "^", "<<", ">>"):
        return Symbol("int", template, *operands)
    if sign in ("&", "|", "^", "<<", ">>"):
        beside = next(each for each in operands if isinstance(each, Symbol))
        return Symbol("bool", template, *(as_condition(each, beside) for each in operands))
    return Symbol("real" if sign in "+-*" else "bool", template, *map(as_real, operands))


_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
for _name, _sign in (_OPERATORS | {"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}).items():
    setattr(Symbol, f"__{_name}__", lambda left, right, sign=_sign: _combine(sign, left, right))
    setattr(Symbol, f"__r{_name}__", lambda right, left, sign=_sign: _combine(sign, left, right))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    setattr(Symbol, f"__{_name}__", lambda left, right, sign=_sign: _combine(sign, left, right))


def trace(function: Callable[..., Any], *shapes: Shape, fuse: bool = True, constants: list[bytes] | None = None) -> str:
    """The source of a function named `traced`. `function` must return a symbol, or nested tuples of them.

    With `fuse`, a kernel may add to a product before rounding it, so that `x * x - y * y` is not 0 where x is y.
    The tables of `Literals` that it meets are added to `constants`. They follow the tables of its last parameter.
    """
    names = [f"p{index}" for index in range(len(shapes))]
    result = function(*map(_parameter, shapes, names))
    spelling: dict[int, str] = {}
    variables: dict[str, str] = {}  # by expression, so that each is computed once

    def spell(value: Any) -> str:
        if isinstance(value, tuple):
            return f"({''.join(f'{spell(item)}, ' for item in value)})"
        return spelling[value.number] if isinstance(value, Symbol) else f"({value!r})"

    for symbol in _needed_for(result):
        expression = symbol.template.format(*map(spell, symbol.operands))
        if isinstance(symbol, Literals) and constants is not None:
            if symbol.packed not in constants:
                constants.append(symbol.packed)
            expression = f"{names[-1]}[{len(shapes[-1]) + constants.index(symbol.packed)}]"
        if not fuse and (symbol.kind, symbol.template) == ("real", "{} * {}"):
            expression += " + 0.0"  # the product fuses with this sum, and so with no other
        spelling[symbol.number] = variables.setdefault(expression, f"v{len(variables)}")
    body = [f"{name} = {expression}" for expression, name in variables.items()] + [f"return {spell(result)}"]
    return "\n    ".join([f"def traced({', '.join(names)}):", *body]) + "\n"


def _parameter(shape: Shape, name: str) -> Any:
    if isinstance(shape, tuple):
        return tuple(_parameter(item, f"{name}[{index}]") for index, item in enumerate(shape))
    return Symbol(shape, name)


def _needed_for(result: Any) -> list[Symbol]:
    found, pending = {}, [result]
    while pending:
        value = pending.pop()
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, Symbol) and value.number not in found:
            found[value.number] = value
            pending += value.operands
    return [found[number] for number in sorted(found)]


def define(source: str, **namespace: Any) -> Any:
    """The function of a traced source, with these globals. It is named by its hash, and `inspect` can read it."""
    name = f"traced_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    source, file = source.replace("traced", name, 1), f"<{name}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"__name__": __name__, "nan": math.nan, "inf": math.inf} | namespace
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]
