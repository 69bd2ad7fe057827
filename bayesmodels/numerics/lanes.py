"""A kind of number for kernels that is really `WIDTH` floats, which are all worked on at once.

A recursion cannot be vectorised along its steps, but it can across many sets of parameters. Written
for one set, a kernel serves `WIDTH` of them when it is given lanes in place of floats. That
compiles and runs faster than an innermost loop over the sets, which is left to the vectoriser.

Lanes have + − × /, ``np.sqrt`` and ``np.log``, and mix with plain numbers. They cannot be compared.
`above` and `largest` stand in for that, and take floats and complex numbers too.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from bayesmodels.internals.numba import Conversion, array_at, call_llvm
from bayesmodels.numerics.arrays import Array, blocks

WIDTH = 32
"""Several of the processor's vectors, so that one is worked on while another waits for a result."""

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_SUFFIX = f"v{WIDTH}f64"
_REALS = types.Integer, types.Float


def pack(rows: Array) -> Array:
    """Turn (rows, ...) into (groups, ..., `WIDTH`). Copies of the last row fill the last group."""
    groups = -(-len(rows) // WIDTH)
    filled = rows.take(np.arange(groups * WIDTH), axis=0, mode="clip")
    return np.ascontiguousarray(filled.reshape(groups, WIDTH, rows.shape[1]).mT, dtype=float)


def unpack(groups: Array, count: int) -> Array:
    """Undo `pack`, for so many rows."""
    rows = groups.transpose(0, -1, *range(1, groups.ndim - 1))
    return rows.reshape(len(groups) * WIDTH, *groups.shape[1:-1])[:count]


def whole_groups(count: int, width: int, limit: int) -> Iterator[slice]:
    """Cut rows as `arrays.blocks` does, but only between groups, so that no lanes lie idle."""
    for part in blocks(-(-count // WIDTH), width * WIDTH, limit):
        yield slice(part.start * WIDTH, part.stop * WIDTH)


class _Lanes(types.Type):
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, _REALS) else None


_LANES = _Lanes(f"lanes{WIDTH}")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    """In an array the vector is a packed structure, so that it may lie at any address."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)

    def get_data_type(self) -> Any:
        return ir.LiteralStructType([_VECTOR], packed=True)

    def as_data(self, builder: Any, value: Any) -> Any:
        return builder.insert_value(self.get_data_type()(ir.Undefined), value, 0)

    def from_data(self, builder: Any, value: Any) -> Any:
        return builder.extract_value(value, 0)


@lower_cast(types.Number, _Lanes)
def _repeat(context: Any, builder: Any, kind: Any, _: Any, value: Any) -> Any:
    index, value = ir.IntType(32), context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))


def _define(function: Callable[..., Any], count: int, instruction: str) -> None:
    """Let a function of one or two numbers take lanes, by an instruction or intrinsic of LLVM."""

    def result(*kinds: Any) -> Any:
        is_served = all(isinstance(kind, (_Lanes, *_REALS)) for kind in kinds)
        return _LANES if is_served and _LANES in kinds else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        values = [context.cast(builder, value, kind, _LANES) for value, kind in pairs]
        if instruction.startswith("llvm."):
            return call_llvm(builder, f"{instruction}.{_SUFFIX}", _VECTOR, *values)
        return getattr(builder, instruction)(*values)

    typer = (lambda x: result(x)) if count == 1 else (lambda x, y: result(x, y))
    type_callable(function)(lambda context: typer)
    mixed = [(_Lanes, types.Number), (types.Number, _Lanes)] if count == 2 else []
    for kinds in [(_Lanes,) * count, *mixed]:
        lower_builtin(function, *kinds)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _instruction)
    _define(getattr(operator, f"i{_name}"), 2, _instruction)
_define(operator.neg, 1, "fneg")
_define(np.sqrt, 1, "llvm.sqrt")
_define(np.log, 1, "llvm.log")


@intrinsic
def as_lanes(context: Any, array: Any) -> Any:
    """View a contiguous array as `pack` makes it, whose owner stays alive, as one of lanes."""
    result = types.Array(_LANES, array.ndim - 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(array)(context, builder, args[0])
        shape = [builder.extract_value(whole.shape, axis) for axis in range(result.ndim)]
        return array_at(context, builder, result, shape, whole.data)

    return (result(array), generate) if array.layout == "C" else None


def _real(builder: Any, kind: Any, value: Any) -> Any:
    return builder.extract_value(value, 0) if isinstance(kind, types.Complex) else value


@intrinsic
def above(context: Any, x: Any, bound: Any) -> Any:
    """Return x where its real part exceeds a float, and NaN elsewhere."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = context.cast(builder, args[1], types.float64, x)
        nan = context.cast(builder, ir.DoubleType()(np.nan), types.float64, x)
        is_above = builder.fcmp_ordered(">", _real(builder, x, args[0]), _real(builder, x, limit))
        return builder.select(is_above, args[0], nan)

    return x(x, types.float64), generate


@intrinsic
def largest(context: Any, x: Any) -> Any:
    """Return the largest real part in x, or NaN if there is any."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if x != _LANES:
            return _real(builder, x, args[0])
        return call_llvm(builder, f"llvm.vector.reduce.fmaximum.{_SUFFIX}", ir.DoubleType(), *args)

    return types.float64(x), generate
