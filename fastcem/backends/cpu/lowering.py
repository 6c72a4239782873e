"""Lets kernels call a traced source, by running it on stand-ins that write LLVM's instructions.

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

from fastcem.backends.cpu.compiler import make_callable
from fastcem.backends.cpu.vector import as_reals, gather, select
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


for _name in "neg abs invert lt le gt ge eq ne".split():
    _define_method(_name, abs if _name == "abs" else getattr(operator, _name))
for _name in "add sub mul and or xor lshift rshift".split():
    _define_method(_name, getattr(operator, f"__{_name}__"))
    _define_method(f"r{_name}", getattr(operator, f"__{_name}__"), order=-1)


class Lowering:
    def __init__(self, typing: Any, context: Any = None, builder: Any = None) -> None:
        self._typing, self._context, self.builder = typing, context, builder
        self._known: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        self._frequent: set[Callable[..., Any]] = set()

    def run(self, source: str, kinds: Any, values: Any) -> Operand:
        long = {name: getattr(xp, name) for name in re.findall(r"xp\.(\w+)", source) if name not in _INSTRUCTIONS}
        long["to_chance"] = _to_chance
        self._frequent = {function for name, function in long.items() if source.count(f"{name}(") > _MOST_INLINED}
        calls = {name: partial(self.call, function) for name, function in (_INSTRUCTIONS | long).items()}
        arguments = [Operand(self, *pair) for pair in zip(kinds, values, strict=True)]
        return self._operand(define(source, xp=SimpleNamespace(**calls), to_chance=calls["to_chance"])(*arguments))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Operand:
        operands = list(map(self._operand, arguments))
        kinds = tuple(operand.kind for operand in operands)
        if (function, kinds) not in self._known:
            callee = self._typing.resolve_value_type(function)
            signature = self._typing.resolve_function_type(callee, kinds, {})
            generate = self.builder and self._context.get_function(callee, signature)
            if generate and function in self._frequent:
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
def traced_helper(source: str) -> Any:
    """A plain function, since Numba's cache key holds a kernel's closure, and an intrinsic differs in each process."""
    function = define(source)

    @cache
    def signature_of(typing: Any, kinds: tuple[Any, ...]) -> Any:
        return Lowering(typing).run(source, kinds, [None] * len(kinds)).kind(*kinds)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Lowering(context.typing_context, context, builder).run(source, signature.args, values).value

    make_callable(function, signature_of, generate)
    return function


_to_chance = traced_helper(TO_CHANCE)
