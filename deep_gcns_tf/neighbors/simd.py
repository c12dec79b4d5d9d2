"""Vector instructions for Numba, which has no way to write them by hand.

Each is portable LLVM IR: a vector wider than the processor's registers is split, and an
instruction that the processor lacks is emulated. None checks its bounds. Offsets count elements
from the start of a contiguous array, whatever its shape.

Numba's disk cache does not notice edits here: delete `__pycache__` after one.
"""

from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, models, register_model

from deep_gcns_tf.compat.numba_internals import declare_function, define_constant

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
HAS_AVX512, _HAS_AVX2 = "+avx512f" in _FEATURES, "+avx2" in _FEATURES
REGISTER_BYTES = 64 if HAS_AVX512 else 32


class Vector(types.Type):
    """The Numba type of `lanes` numbers held in registers."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        is_mask = vector.dtype == types.boolean
        element = ir.IntType(1) if is_mask else manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _get_address(context: Any, builder: Any, signature: Any, args: Any, vector_type: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), vector_type.as_pointer())


def _call_intrinsic(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    vector = args[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    function = declare_function(builder.module, function_type, name.format(suffix))
    return builder.call(function, args)


def _splat_scalar(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, lanes), None))


def _make_lane_indices(lanes: int) -> Any:
    return ir.Constant(ir.VectorType(_INT32, lanes), list(range(lanes)))


def _mask_first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    limit = _splat_scalar(builder, builder.trunc(count, _INT32), lanes)
    return builder.icmp_signed("<", _make_lane_indices(lanes), limit)


def _count_bits(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.ctpop(builder.zext(bits, _INT64))


@intrinsic(prefer_literal=True)
def load_vector(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Returns array[offset : offset + lanes]."""
    vector = Vector(array.dtype, lanes.literal_value)

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(vector)
        address = _get_address(context, builder, signature, args, vector_type)
        return builder.load(address, typ=vector_type, align=4)

    return vector(array, types.int64, lanes), generate_ir


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Assigns array[offset : offset + lanes] = vector."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], _get_address(context, builder, signature, args, args[2].type), align=4
        )

    return types.void(array, types.int64, vector), generate_ir


@intrinsic
def store_first_lanes(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Assigns array[offset : offset + count] = vector[:count]."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _get_address(context, builder, signature, args, args[2].type)
        operands = [args[2], address, _INT32(4), _mask_first_lanes(builder, args[3], vector.lanes)]
        _call_intrinsic(builder, "llvm.masked.store.{}.p0", ir.VoidType(), operands)

    return types.void(array, types.int64, vector, types.int64), generate_ir


@intrinsic
def multiply_add(_: Any, scalar: Any, vector: Any, total: Any) -> Any:
    """Returns scalar * vector + total."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [_splat_scalar(builder, args[0], vector.lanes), args[1], args[2]]
        return _call_intrinsic(builder, "llvm.fmuladd.{}", args[1].type, operands)

    return vector(vector.dtype, vector, total), generate_ir


@intrinsic
def select_minimum(_: Any, left: Any, right: Any) -> Any:
    """Returns the smaller of two floats in each lane."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return left(left, right), generate_ir


@intrinsic
def select_maximum(_: Any, left: Any, right: Any) -> Any:
    """Returns the larger of two floats in each lane."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return left(left, right), generate_ir


@intrinsic
def set_bits(_: Any, vector: Any, mask: Any, bits: Any) -> Any:
    """Returns each float64 with its bits under `mask` replaced by `bits`."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.bitcast(args[0], ir.VectorType(_INT64, vector.lanes))
        cleared = builder.and_(words, _splat_scalar(builder, builder.not_(args[1]), vector.lanes))
        merged = builder.or_(cleared, _splat_scalar(builder, args[2], vector.lanes))
        return builder.bitcast(merged, args[0].type)

    return vector(vector, types.int64, types.int64), generate_ir


@intrinsic
def compare_less_equal(_: Any, vector: Any, bound: Any) -> Any:
    """Returns the mask vector <= bound."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = isinstance(vector.dtype, types.Float)
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        return compare("<=", args[0], _splat_scalar(builder, args[1], vector.lanes))

    return Vector(types.boolean, vector.lanes)(vector, vector.dtype), generate_ir


@intrinsic
def split_mask(_: Any, mask: Any, count: Any) -> Any:
    """Returns two masks: the first `count` lanes where `mask` is set, and those where it is not."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        valid = _mask_first_lanes(builder, args[1], mask.lanes)
        halves = [builder.and_(valid, args[0]), builder.and_(valid, builder.not_(args[0]))]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(mask, 2)(mask, types.int64), generate_ir


@intrinsic
def count_set_lanes(_: Any, mask: Any) -> Any:
    """Returns the number of lanes that are set."""
    return types.int64(mask), lambda context, builder, signature, args: _count_bits(
        builder, args[0]
    )


def _compress_by_table(builder: Any, vector: Any, mask: Any) -> Any:
    """Emulates compress on AVX2, by looking up a permutation of eight words for each mask."""
    lanes, words = mask.type.count, ir.VectorType(_INT32, 8)
    orders = [
        sorted(range(8), key=lambda word: not bits >> (word * lanes // 8) & 1)
        for bits in range(2**lanes)
    ]
    values = ir.Constant(ir.ArrayType(words, len(orders)), [words(order) for order in orders])
    table = define_constant(builder, builder.module.get_unique_name("orders"), values)
    row = builder.zext(builder.bitcast(mask, ir.IntType(lanes)), _INT64)
    order = builder.load(builder.gep(table, [_INT64(0), row]), align=4)
    permuted = _call_intrinsic(
        builder, "llvm.x86.avx2.permd", words, [builder.bitcast(vector, words), order]
    )
    return builder.bitcast(permuted, vector.type)


@intrinsic
def compress_lanes(_: Any, vector: Any, mask: Any) -> Any:
    """Moves vector[mask] to the first lanes of a REGISTER_BYTES vector. The rest is undefined."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _HAS_AVX2 and not HAS_AVX512:
            return _compress_by_table(builder, *args)
        # Passing the vector as the filler avoids a false dependency on AMD processors.
        operands = [args[0], args[1], args[0]]
        return _call_intrinsic(
            builder, "llvm.experimental.vector.compress.{}", args[0].type, operands
        )

    return vector(vector, mask), generate_ir


@intrinsic(prefer_literal=True)
def broadcast_scalar(_: Any, value: Any, lanes: Any) -> Any:
    """Returns a vector with `value` in each lane."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _splat_scalar(builder, args[0], lanes.literal_value)

    dtype = types.unliteral(value)
    return Vector(dtype, lanes.literal_value)(dtype, lanes), generate_ir


@intrinsic
def add_squares(_: Any, vector: Any, total: Any) -> Any:
    """Returns vector * vector + total."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[0]), args[1])

    return vector(vector, total), generate_ir


@intrinsic
def merge_bits(_: Any, left: Any, right: Any) -> Any:
    """Returns the union of two float64 vectors' bits."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), left.lanes)
        union = builder.or_(*(builder.bitcast(arg, words) for arg in args))
        return builder.bitcast(union, args[0].type)

    return left(left, right), generate_ir


@intrinsic
def increment_where_less(_: Any, value: Any, vector: Any, counts: Any) -> Any:
    """Returns counts + (value < vector)."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_less = builder.fcmp_ordered("<", _splat_scalar(builder, args[0], vector.lanes), args[1])
        return builder.add(args[2], builder.zext(is_less, args[2].type))

    return counts(vector.dtype, vector, counts), generate_ir
