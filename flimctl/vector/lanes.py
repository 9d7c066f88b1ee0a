"""A numba type for one float32 from each of `LANES` pixels, with ordinary operators.

It is generic LLVM IR, so each processor gets its own vector instructions. A plain number in an
expression applies to every lane. Comparisons give a `Mask`. `Rows` is a buffer of such vectors:
``rows[i]`` is a vector, ``rows[i, lane]`` one number, and ``rows + i`` the buffer from row i on.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model
from numpy.typing import NDArray

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8

# For annotations: these types exist only inside compiled code.
type Lanes = Any
type Mask = Any
type Rows = Any

FLOAT, INT = ir.FloatType(), ir.IntType(32)
FLOATS, INTS, BITS = (ir.VectorType(item, LANES) for item in (FLOAT, INT, ir.IntType(1)))


class _Type(types.Type):
    def can_convert_from(self, context: Any, other: Any) -> Conversion | None:
        return Conversion.safe if self.name == "Lanes" and isinstance(other, types.Number) else None


lanes_type, mask_type, rows_type = _Type("Lanes"), _Type("Mask"), _Type("Rows")


@register_model(_Type)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Type) -> None:
        layouts = {"Lanes": FLOATS, "Mask": BITS, "Rows": FLOATS.as_pointer()}
        super().__init__(manager, numba_type, layouts[numba_type.name])


def lowered(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn ``emit(builder, *values)``, which writes LLVM IR, into a function that kernels can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def handle(*arguments: Any) -> Any:
            raise TypeError(f"{emit.__name__} works only inside a kernel")

        _define(handle, result, parameters, emit)
        return handle

    return define


def _define(function: Any, result: Any, parameters: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    is_operator = function in vars(operator).values()

    class Template(AbstractTemplate):
        key = function

        def generic(self, given: Any, keywords: Any) -> Any:
            # Operators on plain numbers stay numba's own.
            if is_operator and not any(isinstance(item, _Type) for item in given):
                return None
            fits = len(given) == len(parameters) and all(
                map(self.context.can_convert, given, parameters, strict=True)
            )
            return result(*parameters) if fits else None

    infer_global(function, types.Function(Template))

    @lower_builtin(function, *parameters)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(builder, *values)
        return context.get_dummy_value() if result == types.void else value


@lower_cast(types.Number, _Type)
def _broadcast(context: Any, builder: Any, number_type: Any, target: Any, value: Any) -> Any:
    single = builder.insert_element(
        FLOATS(None), context.cast(builder, value, number_type, types.float32), INT(0)
    )
    return builder.shuffle_vector(single, single, INTS(None))


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`."""
    declared = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}"), values)


def _define_operators() -> None:
    pair, masks = (lanes_type, lanes_type), (mask_type, mask_type)
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        for function in (getattr(operator, name), getattr(operator, f"i{name}")):
            # "contract" lets a * b + c fuse, and keeps NaN meaningful.
            _define(
                function,
                lanes_type,
                pair,
                lambda b, x, y, i=instruction: getattr(b, i)(x, y, flags=["contract"]),
            )
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        _define(getattr(operator, name), mask_type, pair, lambda b, x, y, s=symbol: b.fcmp_ordered(s, x, y))
    for function in (operator.and_, operator.iand):
        _define(function, mask_type, masks, lambda b, x, y: b.and_(x, y))
    for function in (operator.or_, operator.ior):
        _define(function, mask_type, masks, lambda b, x, y: b.or_(x, y))
    _define(operator.invert, mask_type, (mask_type,), lambda b, x: b.xor(x, BITS([1] * LANES)))
    _define(operator.neg, lanes_type, (lanes_type,), lambda b, x: b.fneg(x))

    def row(builder: Any, rows: Any, index: Any) -> Any:
        return builder.gep(rows, [index], source_etype=FLOATS)

    def number(builder: Any, rows: Any, place: Any) -> Any:
        first = builder.bitcast(row(builder, rows, builder.extract_value(place, 0)), FLOAT.as_pointer())
        return builder.gep(first, [builder.extract_value(place, 1)], source_etype=FLOAT)

    at_row, at_lane = (rows_type, types.intp), (rows_type, types.UniTuple(types.intp, 2))
    _define(operator.add, rows_type, at_row, row)
    _define(operator.getitem, lanes_type, at_row, lambda b, r, i: b.load(row(b, r, i), align=4, typ=FLOATS))
    _define(operator.getitem, types.float32, at_lane, lambda b, r, i: b.load(number(b, r, i), typ=FLOAT))
    _define(
        operator.setitem, types.void, (*at_row, lanes_type), lambda b, r, i, x: b.store(x, row(b, r, i), 4)
    )
    _define(
        operator.setitem,
        types.void,
        (*at_lane, types.float32),
        lambda b, r, i, x: b.store(x, number(b, r, i)),
    )


_define_operators()


@lowered(lanes_type, lanes_type)
def splat(builder: Any, value: Any) -> Any:
    """Return a number in every lane."""
    return value


@lowered(lanes_type, mask_type, lanes_type, lanes_type)
def where(builder: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose lane by lane."""
    return builder.select(mask, chosen, otherwise)


@lowered(types.intp, mask_type)
def count(builder: Any, mask: Any) -> Any:
    """Return how many lanes are true."""
    bits = builder.bitcast(mask, ir.IntType(LANES))
    return builder.zext(builder.ctpop(bits), ir.IntType(64))


@lowered(types.float32, lanes_type)
def lowest(builder: Any, value: Any) -> Any:
    """Return the smallest lane that is not NaN."""
    return call_llvm(builder, f"vector.reduce.fmin.v{LANES}f32", FLOAT, value)


@lowered(lanes_type, lanes_type)
def sqrt(builder: Any, value: Any) -> Any:
    """Return the square root."""
    return call_llvm(builder, f"sqrt.v{LANES}f32", FLOATS, value)


@lowered(lanes_type, lanes_type)
def magnitude(builder: Any, value: Any) -> Any:
    """Return the absolute value."""
    return call_llvm(builder, f"fabs.v{LANES}f32", FLOATS, value)


@lowered(lanes_type, lanes_type)
def nearest(builder: Any, value: Any) -> Any:
    """Round to the nearest whole number."""
    return call_llvm(builder, f"rint.v{LANES}f32", FLOATS, value)


@lowered(lanes_type, lanes_type)
def power_of_two(builder: Any, whole: Any) -> Any:
    """Return 2 ** whole, for whole numbers from −126 to 127."""
    # Adding 2 ** 23 leaves the biased exponent in the lowest bits.
    biased = builder.bitcast(builder.fadd(whole, FLOATS([2.0**23 + 127] * LANES)), INTS)
    return builder.bitcast(builder.shl(biased, INTS([23] * LANES)), FLOATS)


@lowered(lanes_type, lanes_type)
def binary_exponent(builder: Any, positive: Any) -> Any:
    """Return floor(log2(positive))."""
    biased = builder.lshr(builder.bitcast(positive, INTS), INTS([23] * LANES))
    return builder.sitofp(builder.sub(biased, INTS([127] * LANES)), FLOATS)


@lowered(rows_type, types.intp)
def rows_at(builder: Any, address: Any) -> Any:
    """Return the rows that start at a memory address."""
    return builder.inttoptr(address, FLOATS.as_pointer())


@lowered(rows_type)
def registers(builder: Any) -> Any:
    """Return 128 rows local to the function. Those indexed by constants stay in registers."""
    return cgutils.alloca_once(builder, FLOATS, size=128)


def scratch(rows: int) -> NDArray[np.float32]:
    """Return zeroed memory for `rows` rows, aligned to cache lines."""
    memory = np.zeros(rows * LANES + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: rows * LANES]
