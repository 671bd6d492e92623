"""A Numba type for eight float32 values in one vector register.

LLVM will not reliably vectorise loops as short as a Gaussian is wide, so the compositing kernels
are written on this type. It lowers to AVX, SSE or NEON, whichever the processor has.
"""

# Intrinsics describe LLVM code in terms of Numba's types, which a type checker cannot follow.
# pyright: basic, reportCallIssue=false, reportArgumentType=false

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
# 2^x on [0, 1], highest power first; the relative error is under 3e-6.
_EXP2 = (0.01353417, 0.05201146, 0.24144276, 0.69300383, 1.00000259)

Lanes = Any
Emitter = Callable[..., Any]


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"Lanes[{__name__}]")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _constant(value: float) -> ir.Constant:
    return ir.Constant(_FLOATS, [value] * WIDTH)


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v8f32")
    return builder.call(function, arguments, **options)


def _typed(emit: Emitter, result: types.Type, *kinds: types.Type) -> tuple[Any, Emitter]:
    """The signature and code of `emit(builder, *vectors)`. Numbers fill every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        vectors = []
        for value, kind in zip(values, signature.args, strict=True):
            if kind != _LANES:
                number = context.cast(builder, value, kind, types.float32)
                first = builder.insert_element(_constant(0), number, ir.IntType(32)(0))
                value = builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, [0] * WIDTH))
            vectors.append(value)
        return emit(builder, *vectors)

    return result(*kinds), generate


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=("contract",))

    apply = intrinsic(lambda _, a, b: _typed(emit, _LANES, a, b))
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _address(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _FLOATS.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=_FLOATS)

    return _LANES(array, types.intp), generate


def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: list[Any]) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, _LANES), generate


def _exp2(builder: Any, x: Any) -> Any:
    x = _select(builder, x, _constant(-30), x, _constant(-30))
    whole = _call(builder, "floor", _FLOATS, x)
    fraction, power = builder.fsub(x, whole), _constant(_EXP2[0])
    for coefficient in _EXP2[1:]:
        power = _call(builder, "fmuladd", _FLOATS, power, fraction, _constant(coefficient))
    exponent = builder.shl(builder.fptosi(whole, _INTEGERS), ir.Constant(_INTEGERS, [23] * WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(power, _INTEGERS), exponent), _FLOATS)


def _select(builder: Any, a: Any, b: Any, above: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), above, otherwise)


def _total(builder: Any, x: Any) -> Any:
    zero = ir.FloatType()(-0.0)
    return _call(builder, "vector.reduce.fadd", ir.FloatType(), zero, x, fastmath=("reassoc",))


def _ramp(builder: Any, start: Any) -> Any:
    return builder.fadd(start, ir.Constant(_FLOATS, [float(lane) for lane in range(WIDTH)]))


# load(array, i) and store(array, i, x) take a flat index into a contiguous float32 array.
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
filled: Any = intrinsic(lambda _, x: _typed(lambda builder, x: x, _LANES, x))
ramp: Any = intrinsic(lambda _, start: _typed(_ramp, _LANES, start))  # start, start + 1, ...
exp2: Any = intrinsic(lambda _, x: _typed(_exp2, _LANES, x))
total: Any = intrinsic(lambda _, x: _typed(_total, types.float32, x))
# if_above(a, b, x, y) is x in the lanes where a > b, and y in the others.
if_above: Any = intrinsic(lambda _, a, b, x, y: _typed(_select, _LANES, a, b, x, y))
