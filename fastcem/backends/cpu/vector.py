"""A SIMD vector type for Numba, over LLVM's portable vectors. All LLVM code lives here.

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
# The numbers that one instruction can choose among, lane by lane, and its name. Any CPU can choose between two.
ENTRIES, _PERMUTE = (
    (16, "avx512.permvar.sf.512") if LANES == 32 else (8, "avx2.permps") if "+avx2" in CPU_FEATURES else (2, None)
)
CACHE_LINE = 64  # bytes
_WIDEST_SHUFFLE = 16  # vectors; more take LLVM seconds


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


def _indices(numbers: Iterable[int]) -> Any:
    return ir.Constant(ir.VectorType(cgutils.int32_t, len(listed := list(numbers))), listed)


def _convert(context: Any, builder: Any, value: Any, source: Any, element: Any) -> Any:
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
        operands = [_convert(context, builder, *pair, element) for pair in zip(values, signature.args, strict=True)]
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
        return _convert(context, builder, values[0], value, dtype.dtype)

    return Vector(dtype.dtype)(value, dtype), generate


@intrinsic
def as_reals(typing: Any, value: Any) -> Any:
    """As float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _convert(context, builder, values[0], value, types.float64)

    return Vector(types.float64)(value), generate


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, rounded only once on any CPU."""
    element = _common_element(left, right, addend)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [_convert(context, builder, *pair, element) for pair in zip(values, signature.args, strict=True)]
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
        first = _convert(context, builder, first, if_true, result.element)
        return builder.select(condition, first, _convert(context, builder, second, if_false, result.element))

    return result(mask, if_true, if_true if of_tuples else if_false), generate


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    """Of `matrix[row, column]`, the first three arguments, with no check for negative indices."""
    matrix_type = signature.args[0]
    matrix = context.make_array(matrix_type)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, matrix_type, matrix, values[1:3])
    return builder.bitcast(pointer, context.get_value_type(pointee).as_pointer())


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`."""
    vector = Vector(matrix.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    return vector(matrix, types.intp, types.intp), generate


def _row_addresses(context: Any, builder: Any, matrix: Any, value: Any, count: int) -> list[Any]:
    """Of the first rows of a [row, lane] matrix."""
    data = context.make_array(matrix)(context, builder, value).data
    first = builder.bitcast(data, context.get_value_type(Vector(matrix.dtype)).as_pointer())
    return [builder.gep(first, [cgutils.intp_t(row)]) for row in range(count)]


@intrinsic(prefer_literal=True)
def load_rows(typing: Any, matrix: Any, count: Any) -> Any:
    """The first rows of a [row, lane] matrix, as a tuple of float64 vectors."""
    result = types.UniTuple(Vector(types.float64), count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = [
            builder.load(each, align=1) for each in _row_addresses(context, builder, matrix, values[0], len(result))
        ]
        rows = [_convert(context, builder, row, Vector(matrix.dtype), types.float64) for row in rows]
        return context.make_tuple(builder, result, rows)

    return result(matrix, count), generate


@intrinsic(prefer_literal=True)
def zero_vectors(typing: Any, count: Any) -> Any:
    """A tuple of them, in float64."""
    result = types.UniTuple(Vector(types.float64), count.literal_value)
    return result(count), lambda context, builder, signature, values: context.get_value_type(result)(None)


@intrinsic
def gather(typing: Any, array: Any, indices: Any) -> Any:
    """`array[indices[lane]]` in each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        places = _convert(context, builder, values[1], indices, types.int32)
        vector = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane in map(cgutils.int32_t, range(LANES)):
            item = builder.load(builder.gep(data, [builder.extract_element(places, lane)]))
            vector = builder.insert_element(vector, item, lane)
        return vector

    return Vector(array.dtype)(array, indices), generate


@intrinsic
def permute(typing: Any, matrix: Any, row: Any, column: Any, indices: Any) -> Any:
    """`matrix[row, column + indices[lane]]` in each lane, for float32 numbers and int32 indices below ENTRIES."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, kind = (
            _address(context, builder, signature, values, types.float32),
            ir.VectorType(ir.FloatType(), ENTRIES),
        )
        table, chosen = builder.load(builder.bitcast(first, kind.as_pointer()), align=4), values[3]
        if not _PERMUTE:
            options = (builder.shuffle_vector(table, table, _indices([entry] * LANES)) for entry in (0, 1))
            return builder.select(builder.icmp_signed("==", chosen, chosen.type(None)), *options)
        halves = [builder.shuffle_vector(chosen, chosen, _indices(range(at, at + ENTRIES))) for at in (0, ENTRIES)]
        function_type = ir.FunctionType(kind, [kind, halves[0].type])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.x86.{_PERMUTE}")
        return builder.shuffle_vector(
            *(builder.call(function, [table, half]) for half in halves), _indices(range(LANES))
        )

    return Vector(types.float32)(matrix, types.intp, types.intp, indices), generate


@intrinsic
def splat(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = builder.load(_address(context, builder, signature, values, matrix.dtype))
        return _convert(context, builder, scalar, matrix.dtype, matrix.dtype)

    return Vector(matrix.dtype)(matrix, types.intp, types.intp), generate


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`matrix[row, column : column + LANES] = value`, converted to the matrix's type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _convert(context, builder, values[3], value, matrix.dtype)
        builder.store(vector, _address(context, builder, signature, values, Vector(matrix.dtype)), align=1)

    return types.void(matrix, types.intp, types.intp, value), generate


@intrinsic
def store_rows(typing: Any, matrix: Any, vectors: Any) -> Any:
    """A tuple of vectors as the first rows of a [row, lane] matrix."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = _row_addresses(context, builder, matrix, values[0], len(vectors))
        for address, value, kind in zip(addresses, cgutils.unpack_tuple(builder, values[1]), vectors, strict=True):
            builder.store(_convert(context, builder, value, kind, matrix.dtype), address, align=1)

    return types.void(matrix, vectors), generate


@intrinsic(prefer_literal=True)
def transpose(typing: Any, matrix: Any, source: Any, count: Any) -> Any:
    """From the first rows of a [row, lane] source to a [lane, count] matrix."""
    width = count.literal_value

    def by_numbers(matrix: Any, source: Any, count: int) -> None:
        for lane in range(LANES):
            for row in range(count):
                matrix[lane, row] = source[row, lane]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if width > _WIDEST_SHUFFLE:
            context.compile_internal(builder, by_numbers, types.void(matrix, source, types.intp), values)
            return
        columns = [builder.load(each, align=1) for each in _row_addresses(context, builder, source, values[1], width)]
        while len(columns) > 1:  # join them end to end, in pairs of equal length
            columns += columns[-1:] * (len(columns) % 2)
            both = _indices(range(2 * columns[0].type.count))
            columns = [builder.shuffle_vector(*pair, both) for pair in zip(columns[::2], columns[1::2], strict=True)]
        order = _indices(index * LANES + lane for lane in range(LANES) for index in range(width))
        rows = builder.shuffle_vector(columns[0], columns[0], order)
        data = context.make_array(matrix)(context, builder, values[0]).data
        builder.store(rows, builder.bitcast(data, rows.type.as_pointer()), align=1)

    return types.void(matrix, source, count), generate


@intrinsic
def copy(typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """`target.flat[to : to + count] = source.flat[start : start + count]`."""
    if target.dtype != source.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        places = [
            builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
            for kind, array, offset in [(target, *values[:2]), (source, *values[2:4])]
        ]
        cgutils.raw_memcpy(builder, *places, values[4], target.dtype.bitwidth // 8)

    return types.void(target, types.intp, source, types.intp, types.intp), generate


@intrinsic
def clear(typing: Any, array: Any, start: Any) -> Any:
    """`array.flat[start:] = 0`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        own = context.make_array(array)(context, builder, values[0])
        size = builder.mul(builder.sub(own.nitems, values[1]), own.itemsize)
        cgutils.memset(builder, builder.gep(own.data, [values[1]]), size, 0)

    return types.void(array, types.intp), generate


@intrinsic
def prefetch(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Start to bring `array.flat[start : start + count]` into the cache. It may reach past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data, options = context.make_array(array)(context, builder, values[0]).data, [0, 2, 1]  # read, level 2, data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        stop, line = builder.add(*values[1:]), cgutils.intp_t(8 * CACHE_LINE // array.dtype.bitwidth)
        with cgutils.for_range_slice(builder, values[1], stop, line) as (offset, _):
            place = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
            builder.call(function, [place, *map(cgutils.int32_t, options)])

    return types.void(array, types.intp, types.intp), generate


@intrinsic
def lane_numbers(typing: Any) -> Any:
    vector = Vector(types.int64)
    return vector(), lambda context, builder, signature, values: context.get_value_type(vector)(list(range(LANES)))


@intrinsic(prefer_literal=True)
def registers(typing: Any, rows: Any) -> Any:
    """A [rows, LANES] float32 matrix on the stack. Indexed by unrolled loops, it ends up in registers."""
    matrix_type = types.Array(types.float32, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.ArrayType(ir.FloatType(), rows.literal_value * LANES))
        matrix = context.make_array(matrix_type)(context, builder)
        data = builder.bitcast(memory, matrix.data.type)
        shape, strides = [rows.literal_value, LANES], [4 * LANES, 4]
        shape, strides = ([cgutils.intp_t(number) for number in each] for each in (shape, strides))
        context.populate_array(matrix, data=data, shape=shape, strides=strides, itemsize=4, meminfo=None)
        return matrix._getvalue()

    return matrix_type(rows), generate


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


@intrinsic
def take_ticket(typing: Any, counters: Any, index: Any) -> Any:
    """Add one to `counters[index]` atomically and return the old value: how threads share out work."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), ir.IntType(64)(1), "monotonic")

    return types.int64(counters, types.intp), generate
