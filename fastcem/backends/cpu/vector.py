"""A SIMD vector type for Numba, over LLVM's portable vectors.

Numba's auto-vectoriser gives up on some shapes and leaves the multiply-add units half idle on the
rest. A `Vector` is always in registers, and behaves like a tensor of LANES numbers: operators work lane
by lane, and a scalar operand stands for itself in every lane. Every lane runs the same instructions,
so a result never depends on the lane that computed it.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Any  # a Vector, in a kernel's annotations

# Two AVX-512 or AVX2 registers, or four of NEON: four such accumulators then hide the latency of a
# multiply-add and still leave registers for the operands.
CPU_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 32 if "+avx512f" in CPU_FEATURES else 16


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _common_element(*operands: Any) -> Any:
    """As in torch: floats win over integers, and a scalar does not widen a vector."""
    elements = [operand.element for operand in operands if isinstance(operand, Vector)]
    floats = [element for element in elements if isinstance(element, types.Float)]
    if floats or not elements or any(isinstance(operand, types.Float) for operand in operands):
        return max(floats, default=types.float64)
    return max(elements, key=lambda element: getattr(element, "bitwidth", 1))


def constant_indices(numbers: Iterable[int]) -> Any:
    return ir.Constant(ir.VectorType(cgutils.int32_t, len(listed := list(numbers))), listed)


def convert(context: Any, builder: Any, value: Any, source: Any, element: Any) -> Any:
    """A scalar or a vector as a vector of `element`."""
    target = context.get_value_type(Vector(element))
    if not isinstance(source, Vector):
        scalar = context.cast(builder, value, source, element)
        first = builder.insert_element(target(ir.Undefined), scalar, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))
    if source.element == element:
        return value
    signed = getattr(source.element, "signed", False)
    widens = getattr(source.element, "bitwidth", 1) < element.bitwidth
    match isinstance(source.element, types.Float), isinstance(element, types.Float):
        case True, True:
            cast = builder.fpext if widens else builder.fptrunc
        case True, False:
            cast = builder.fptosi
        case False, True:
            cast = builder.sitofp if signed else builder.uitofp
        case _:
            cast = (builder.sext if signed else builder.zext) if widens else builder.trunc
    return cast(value, target)


def _define_operator(function: Callable[..., Any], on_floats: str | None, on_integers: str | None) -> None:
    """Give Vector a binary operator, from the names of LLVM's instructions or comparisons."""
    compares = on_floats is not None and not on_floats.isalpha()

    def instruction_for(element: Any) -> str | None:
        return on_floats if isinstance(element, types.Float) else on_integers

    def result_type(left: Any, right: Any) -> Vector | None:
        if not (isinstance(left, Vector) or isinstance(right, Vector)):
            return None
        element = _common_element(left, right)
        return Vector(types.boolean if compares else element) if instruction_for(element) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = _common_element(*signature.args)
        operands = [convert(context, builder, *pair, element) for pair in zip(values, signature.args, strict=True)]
        instruction = instruction_for(element)
        if not isinstance(element, types.Float):
            if compares:
                return builder.icmp_signed(instruction, *operands)
            return getattr(builder, str(instruction))(*operands)
        if compares:
            compare = builder.fcmp_unordered if instruction == "!=" else builder.fcmp_ordered
            return compare(instruction, *operands)
        # "contract" fuses multiply-adds. Unlike full fast-math, it keeps NaNs and the order of sums.
        return getattr(builder, str(instruction))(*operands, flags=["contract"])

    type_callable(function)(lambda context: result_type)
    for pattern in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(function, *pattern)(generate)


for _name, _on_floats, _on_integers in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", None),
    ("and", None, "and_"),
    ("or", None, "or_"),
    ("xor", None, "xor"),
    ("lshift", None, "shl"),
    ("rshift", None, "ashr"),
]:
    _define_operator(getattr(operator, f"__{_name}__"), _on_floats, _on_integers)
    _define_operator(getattr(operator, f"__i{_name}__"), _on_floats, _on_integers)

for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _symbol, _symbol)


def _define_unary(function: Callable[..., Any], kind: Any, build: Callable[[Any, Any], Any]) -> None:
    def result_type(operand: Any) -> Any:
        return operand if isinstance(operand, Vector) and isinstance(operand.element, kind) else None

    type_callable(function)(lambda context: result_type)
    lower_builtin(function, Vector)(lambda context, builder, signature, values: build(builder, values[0]))


def _call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    """Call a built-in whose result is typed as its first operand, and whose last is a vector."""
    full_name = f"llvm.{name}.v{LANES}{operands[-1].type.element.intrinsic_name}"
    function_type = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), operands)


_define_unary(operator.neg, types.Float, lambda builder, value: builder.fneg(value))
_define_unary(operator.invert, types.Boolean, lambda builder, value: builder.not_(value))
_define_unary(abs, types.Float, lambda builder, value: _call_llvm(builder, "fabs", value))
_define_unary(math.sqrt, types.Float, lambda builder, value: _call_llvm(builder, "sqrt", value))
_define_unary(math.floor, types.Float, lambda builder, value: _call_llvm(builder, "floor", value))


@intrinsic
def as_lanes(typing: Any, value: Any, dtype: Any) -> Any:
    """A scalar in every lane, or a vector converted, as a vector of `dtype`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return convert(context, builder, values[0], value, dtype.dtype)

    return Vector(dtype.dtype)(value, dtype), generate


@intrinsic
def as_reals(typing: Any, value: Any) -> Any:
    """As float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return convert(context, builder, values[0], value, types.float64)

    return Vector(types.float64)(value), generate


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, rounded only once on any CPU."""
    element = _common_element(left, right, addend)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [convert(context, builder, *pair, element) for pair in zip(values, signature.args, strict=True)]
        return _call_llvm(builder, "fma", *operands)

    return Vector(element)(left, right, addend), generate


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as another type of the same width."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return Vector(dtype.dtype)(vector, dtype), generate


@intrinsic
def select(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Choose lane by lane between two vectors or scalars, or between two like tuples of vectors."""
    of_tuples = isinstance(if_true, types.BaseTuple)
    result = if_true if of_tuples else Vector(_common_element(if_true, if_false))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        condition, first, second = values
        if of_tuples:
            pairs = zip(*(cgutils.unpack_tuple(builder, each) for each in (first, second)), strict=True)
            return context.make_tuple(builder, result, [builder.select(condition, *pair) for pair in pairs])
        first = convert(context, builder, first, if_true, result.element)
        return builder.select(condition, first, convert(context, builder, second, if_false, result.element))

    return result(mask, if_true, if_true if of_tuples else if_false), generate


@intrinsic(prefer_literal=True)
def zero_vectors(typing: Any, count: Any) -> Any:
    """A tuple of them, in float64."""
    result = types.UniTuple(Vector(types.float64), count.literal_value)
    return result(count), lambda context, builder, signature, values: context.get_value_type(result)(None)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    vector = Vector(types.int64)
    return vector(), lambda context, builder, signature, values: context.get_value_type(vector)(list(range(LANES)))


@intrinsic
def lane_bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with bit i for lane i."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def lowest_lane(typing: Any, bits: Any) -> Any:
    """The index of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), generate
