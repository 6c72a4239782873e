"""Lets kernels call straight-line code, such as a traced source, by running it on operands that write LLVM's code.

Numba would infer the types of the whole source, and make machine code of it alone before inlining it. For large
dynamics that takes most of a minute. Here it is asked only about each kind of operation, once.
"""

import math
import operator
import re
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import typeof, types

from fastcem.backends.cpu.access import gather
from fastcem.backends.cpu.compiler import Function, make_callable
from fastcem.backends.cpu.vector import as_reals, select
from fastcem.tracing import xp
from fastcem.tracing.streams import TO_CHANCE
from fastcem.tracing.symbols import define

# These take a few instructions. The other functions of `xp` have stand-ins in `maths`.
_INSTRUCTIONS = {
    "where": select,
    "look_up": gather,
    "real": as_reals,
    "sqrt": math.sqrt,
    "floor": math.floor,
    "divide": operator.truediv,
}
_MOST_INLINED = 32  # calls of one long function in a source


class Operand:
    """A Numba type, and its LLVM value unless only types are being worked out."""

    def __init__(self, lowering: "Lowering", kind: Any, value: Any) -> None:
        self.lowering, self.kind, self.value = lowering, kind, value

    def __getitem__(self, index: int) -> "Operand":
        builder = self.lowering.builder
        return Operand(self.lowering, self.kind[index], builder and builder.extract_value(self.value, index))


def _define_method(name: str, function: Callable[..., Any], order: int = 1) -> None:
    setattr(Operand, f"__{name}__", lambda *operands: operands[0].lowering.call(function, *operands[::order]))


for _name in "neg invert lt le gt ge eq ne".split():
    _define_method(_name, getattr(operator, _name))
_define_method("abs", abs)
_define_method("floor", math.floor)
for _name in "add sub mul truediv and or xor lshift rshift".split():
    _define_method(_name, getattr(operator, f"__{_name}__"))
    _define_method(f"r{_name}", getattr(operator, f"__{_name}__"), order=-1)


class Lowering:
    def __init__(self, typing: Any, context: Any = None, builder: Any = None) -> None:
        self._typing, self._context, self.builder = typing, context, builder
        self._known: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        self.frequent: set[Callable[..., Any]] = set()

    def run(self, function: Callable[..., Any], kinds: Any, values: Any) -> Operand:
        return self._operand(function(*(Operand(self, *pair) for pair in zip(kinds, values, strict=True))))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Operand:
        operands = list(map(self._operand, arguments))
        kinds = tuple(operand.kind for operand in operands)
        if (function, kinds) not in self._known:
            callee, signature = _resolved(self._typing, function, kinds)
            generate = self.builder and self._context.get_function(callee, signature)
            if generate and function in self.frequent:
                generate = self._out_of_line(generate, signature)
            self._known[function, kinds] = signature, generate
        signature, generate = self._known[function, kinds]
        if not self.builder:
            return Operand(self, signature.return_type, None)
        pairs = zip(operands, signature.args, strict=True)
        values = [self._context.cast(self.builder, operand.value, operand.kind, kind) for operand, kind in pairs]
        return Operand(self, signature.return_type, generate(self.builder, values))

    def _out_of_line(self, generate: Callable[..., Any], signature: Any) -> Callable[..., Any]:
        """The same instructions, written once and then called."""
        convention, module, kinds = (
            self._context.call_conv,
            self.builder.module,
            (signature.return_type, signature.args),
        )
        function = ir.Function(module, convention.get_function_type(*kinds), module.get_unique_name("routine"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        inside = ir.IRBuilder(function.append_basic_block())
        convention.return_value(inside, generate(inside, convention.decode_arguments(inside, signature.args, function)))
        return lambda builder, values: convention.call_function(builder, function, *kinds, values)[1]

    def _operand(self, value: Any) -> Operand:
        if isinstance(value, Operand):
            return value
        if not isinstance(value, tuple):
            return Operand(self, typeof(value), self.builder and self._context.get_constant(typeof(value), value))
        items = list(map(self._operand, value))
        kind, values = types.Tuple([item.kind for item in items]), [item.value for item in items]
        return Operand(self, kind, self.builder and self._context.make_tuple(self.builder, kind, values))


@cache
def _resolved(typing: Any, function: Callable[..., Any], kinds: tuple[Any, ...]) -> tuple[Any, Any]:
    callee = typing.resolve_value_type(function)
    return callee, typing.resolve_function_type(callee, kinds, {})


def on_operands(function: Callable[..., Any]) -> Callable[..., Any]:
    """Something that kernels can call, for straight-line code to call."""

    def call(*arguments: Any) -> Operand:
        return next(each for each in arguments if isinstance(each, Operand)).lowering.call(function, *arguments)

    return call


def stands_in_for(original: Callable[..., Any]) -> Callable[[Function], Function]:
    """Compile a kernel's calls to `original` by running the decorated function on operands."""

    def register(function: Function) -> Function:
        @cache
        def signature_of(typing: Any, kinds: tuple[Any, ...]) -> Any:
            return Lowering(typing).run(function, kinds, [None] * len(kinds)).kind(*kinds)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return Lowering(context.typing_context, context, builder).run(function, signature.args, values).value

        make_callable(original, signature_of, generate)
        return function

    return register


def straight_line(function: Function) -> Function:
    """Let kernels call it."""
    return stands_in_for(function)(function)


@cache
def traced_helper(source: str) -> Any:
    """A plain function, since Numba's cache key holds a kernel's closure, and an intrinsic differs in each process."""

    @stands_in_for(function := define(source))
    def run(*operands: Operand) -> Any:
        lowering = operands[0].lowering
        long = {name: getattr(xp, name) for name in re.findall(r"xp\.(\w+)", source) if name not in _INSTRUCTIONS}
        long["to_chance"] = _to_chance
        lowering.frequent = {function for name, function in long.items() if source.count(f"{name}(") > _MOST_INLINED}
        calls = {name: partial(lowering.call, function) for name, function in (_INSTRUCTIONS | long).items()}
        return define(source, xp=SimpleNamespace(**calls), to_chance=calls["to_chance"])(*operands)

    return function


_to_chance = traced_helper(TO_CHANCE)
