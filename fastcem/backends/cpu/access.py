"""How kernels move vectors and numbers to and from arrays. Nothing here checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastcem.backends.cpu.vector import CPU_FEATURES, LANES, Vector, constant_indices, convert

# The numbers that one instruction can choose among, lane by lane, and its name. Any CPU can choose between two.
ENTRIES, _PERMUTE = (
    (16, "avx512.permvar.sf.512") if LANES == 32 else (8, "avx2.permps") if "+avx2" in CPU_FEATURES else (2, None)
)
CACHE_LINE = 64  # bytes
_WIDEST_SHUFFLE = 16  # vectors; more take LLVM seconds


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
        rows = [convert(context, builder, row, Vector(matrix.dtype), types.float64) for row in rows]
        return context.make_tuple(builder, result, rows)

    return result(matrix, count), generate


@intrinsic
def gather(typing: Any, array: Any, indices: Any) -> Any:
    """`array[indices[lane]]` in each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        places = convert(context, builder, values[1], indices, types.int32)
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
            options = (builder.shuffle_vector(table, table, constant_indices([entry] * LANES)) for entry in (0, 1))
            return builder.select(builder.icmp_signed("==", chosen, chosen.type(None)), *options)
        halves = [
            builder.shuffle_vector(chosen, chosen, constant_indices(range(at, at + ENTRIES))) for at in (0, ENTRIES)
        ]
        function_type = ir.FunctionType(kind, [kind, halves[0].type])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.x86.{_PERMUTE}")
        return builder.shuffle_vector(
            *(builder.call(function, [table, half]) for half in halves), constant_indices(range(LANES))
        )

    return Vector(types.float32)(matrix, types.intp, types.intp, indices), generate


@intrinsic
def splat(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = builder.load(_address(context, builder, signature, values, matrix.dtype))
        return convert(context, builder, scalar, matrix.dtype, matrix.dtype)

    return Vector(matrix.dtype)(matrix, types.intp, types.intp), generate


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`matrix[row, column : column + LANES] = value`, converted to the matrix's type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = convert(context, builder, values[3], value, matrix.dtype)
        builder.store(vector, _address(context, builder, signature, values, Vector(matrix.dtype)), align=1)

    return types.void(matrix, types.intp, types.intp, value), generate


@intrinsic
def store_rows(typing: Any, matrix: Any, vectors: Any) -> Any:
    """A tuple of vectors as the first rows of a [row, lane] matrix."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = _row_addresses(context, builder, matrix, values[0], len(vectors))
        for address, value, kind in zip(addresses, cgutils.unpack_tuple(builder, values[1]), vectors, strict=True):
            builder.store(convert(context, builder, value, kind, matrix.dtype), address, align=1)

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
            both = constant_indices(range(2 * columns[0].type.count))
            columns = [builder.shuffle_vector(*pair, both) for pair in zip(columns[::2], columns[1::2], strict=True)]
        order = constant_indices(index * LANES + lane for lane in range(LANES) for index in range(width))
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
def take_ticket(typing: Any, counters: Any, index: Any) -> Any:
    """Add one to `counters[index]` atomically and return the old value: how threads share out work."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), ir.IntType(64)(1), "monotonic")

    return types.int64(counters, types.intp), generate
