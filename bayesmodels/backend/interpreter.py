"""Evaluates a PyTensor graph at many points at once with NumPy, and so compiles nothing.

Numba takes seconds to compile a model, which is longer than all the evaluations that its evidence
needs. PyTensor can vectorise a graph too, but without its rewrites and compiler it then loops in
Python over every use of an index.

Every value gets one more axis, at the end. Its length is the number of points, or 1 if the value
is the same at all of them. An Op's own axes and indices then keep their meaning, and NumPy's inner
loops run along the points, however small the model's own arrays are. An Op that has no rule here
is run point by point.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial, reduce, singledispatch
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor import TensorType, basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg import Cholesky, SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from scipy.linalg import blas

from bayesmodels.internals.pytensor import HasInnerGraph, unflatten_index_variables
from bayesmodels.numerics.arrays import Array

type Rule = Callable[..., Any]
"""Maps the values of a node's inputs to that of its output, or to a list if it has several."""

# Up to this size, a matrix's rows are fewer than the calls of LAPACK that a loop over points makes.
_SMALL_MATRIX = 12


class NeedsCompiling(NotImplementedError):
    """The graph has a loop, which would take far too long in Python."""


@dataclass(frozen=True)
class Source:
    """Stands for every random generator in a graph, and says how many points to draw."""

    rng: np.random.Generator
    count: int


class Interpreter:
    """A graph as a function of arrays that have the points along their last axis."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        inputs, outputs = without_dims(inputs, outputs)
        self._values: list[Any] = [None] * (len(inputs) + 1)
        """A slot for the source of random numbers, then for each input, constant and result."""
        self._slots: dict[Hashable, int] = {v: i + 1 for i, v in enumerate(inputs)}
        steps: dict[Hashable, tuple[Rule, list[int], list[int]]] = {}
        for node in toposort(outputs, blockers=inputs):
            taken = [self._slot(variable) for variable in node.inputs]
            # A gradient repeats much of its function, which is computed once.
            key = node if 0 in taken else (node.op, *taken)
            if key not in steps:
                steps[key] = _rule(node.op, node), taken, [self._add(None) for _ in node.outputs]
            for variable, slot in zip(node.outputs, steps[key][2], strict=True):
                self._slots.setdefault(variable, slot)
        self._results = [self._slot(variable) for variable in outputs]
        # Each array is let go after its last use, so that the next takes its place in the cache.
        last_use = {slot: key for key, (_, taken, _) in steps.items() for slot in taken}
        self._steps = [
            (rule, taken, made, {s for s in taken if last_use[s] == key} - {0, *self._results})
            for key, (rule, taken, made) in steps.items()
        ]

    def _add(self, value: Any) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _slot(self, variable: Variable) -> int:
        if isinstance(variable.type, RandomType):
            return 0
        if variable not in self._slots:
            is_shared = isinstance(variable, SharedVariable)
            value = variable.get_value(borrow=True) if is_shared else variable.data
            key: Hashable = variable
            if _is_array(variable):
                value = np.asarray(value)[..., None]
                key = (value.dtype, value.shape, value.item()) if value.size == 1 else variable
            if key not in self._slots:
                self._slots[key] = self._add(value)
            self._slots[variable] = self._slots[key]
        return self._slots[variable]

    def width(self, *inputs: Any, source: Source | None = None) -> int:
        """Count the numbers for each point in the largest array, given inputs at two points."""
        sizes = [1]

        def watch(x: Array) -> None:
            sizes.append(x.size // 2 if x.shape[-1] == 2 else 1)

        self(*inputs, source=source, watch=watch)
        return max(sizes)

    def __call__(
        self, *inputs: Any, source: Source | None = None, watch: Rule | None = None
    ) -> list[Any]:
        values = [source, *inputs, *self._values[len(inputs) + 1 :]]
        with np.errstate(all="ignore"):
            for rule, taken, made, spent in self._steps:
                result = rule(*[values[slot] for slot in taken])
                if watch and isinstance(result, np.ndarray):
                    watch(result)
                for slot in spent:
                    values[slot] = None
                if len(made) == 1:
                    values[made[0]] = result
                else:
                    for slot, part in zip(made, result, strict=True):
                        values[slot] = part
        return [values[slot] for slot in self._results]

    def on_rows(self, count: int, *inputs: Array, source: Source | None = None) -> list[Array]:
        """Evaluate at so many points, which lie along the first axis of inputs and results."""
        results = self(*(np.moveaxis(values, 0, -1) for values in inputs), source=source)
        return [np.moveaxis(spread(values, count), -1, 0) for values in results]


def has_dims(variable: Variable) -> bool:
    """Tell whether a variable is one of ``pymc.dims``, whose axes have names."""
    return hasattr(variable.type, "dims")


def without_dims(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """Restate a graph from ``pymc.dims`` in plain tensors. Any other comes back as it is."""
    if not any(map(has_dims, [*inputs, *ancestors(outputs, blockers=inputs)])):
        return list(inputs), list(outputs)
    from pytensor.xtensor import as_xtensor  # It registers rewrites that other models do without.

    plain = [TensorType(v.dtype, v.type.shape)() if has_dims(v) else v.type() for v in inputs]
    named = {
        old: as_xtensor(new, dims=old.dims) if has_dims(old) else new
        for old, new in zip(inputs, plain, strict=True)
    }
    for leaf in ancestors(outputs, blockers=inputs):
        if has_dims(leaf) and isinstance(leaf, SharedVariable) and leaf not in named:
            named[leaf] = as_xtensor(leaf.get_value(), dims=leaf.dims)
    outputs = [named.get(variable, variable) for variable in outputs]
    outputs = [variable.values if has_dims(variable) else variable for variable in outputs]
    outputs = graph_replace(outputs, named, strict=False)
    return plain, list(rewrite_graph(outputs, include=("lower_xtensor",), clone=True))


def _is_array(variable: Variable) -> bool:
    return isinstance(variable.type, TensorType | ps.ScalarType)


def spread(values: Array, count: int) -> Array:
    """Repeat a value that is the same at all points, so that there are so many."""
    if values.shape[-1] == count:
        return values
    return np.broadcast_to(values, (*values.shape[:-1], count))


def _count(arrays: Sequence[Array]) -> int:
    return max([values.shape[-1] for values in arrays])


def _perform(op: Op, node: Apply, inputs: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


def _point_by_point(node: Apply) -> Rule:
    are_arrays = [_is_array(variable) for variable in node.inputs]

    def rule(*inputs: Any) -> Any:
        count = _count([np.empty(1), *(x for x, a in zip(inputs, are_arrays, strict=True) if a)])
        by_point = [
            [x[..., i % x.shape[-1]].copy() for i in range(count)] if is_array else [x] * count
            for x, is_array in zip(inputs, are_arrays, strict=True)
        ]
        found = [_perform(node.op, node, each) for each in zip(*by_point, strict=True)]
        results = [
            np.stack(parts, axis=-1) if _is_array(variable) else parts[0]
            for variable, parts in zip(node.outputs, zip(*found, strict=True), strict=True)
        ]
        return results if len(results) > 1 else results[0]

    return rule


@singledispatch
def _rule(op: Op, node: Apply) -> Rule:
    if isinstance(op, HasInnerGraph) or type(op).perform is Op.perform:
        raise NeedsCompiling(str(op))
    return _point_by_point(node)


@_rule.register
def _inner_graph(op: OpFromGraph, node: Apply) -> Rule:
    inner = Interpreter(op.inner_inputs, op.inner_outputs)

    def rule(*inputs: Any) -> Any:
        results = inner(*inputs, source=next((x for x in inputs if isinstance(x, Source)), None))
        return results if len(results) > 1 else results[0]

    return rule


@_rule.register
def _random(op: RandomVariable, node: Apply) -> Rule:
    def rule(source: Source, size: Array | None, *parameters: Array) -> list[Any]:
        by_point = [np.moveaxis(values, -1, 0) for values in parameters]
        batch = op.batch_ndim(node)
        implied = np.broadcast_shapes(*(values.shape[1 : 1 + batch] for values in by_point))
        own = implied if size is None else size[:, 0]
        draws = op.rng_fn(source.rng, *by_point, (source.count, *map(int, own)))
        return [source, np.moveaxis(np.asarray(draws, dtype=op.dtype), 0, -1)]

    return rule


@_rule.register
def _categorical(op: CategoricalRV, node: Apply) -> Rule:
    """PyTensor's own draws search for each category in a Python loop."""

    def rule(source: Source, size: Array | None, p: Array) -> list[Any]:
        uniforms = source.rng.random(
            (*(p.shape[:-2] if size is None else size[:, 0]), 1, source.count)
        )
        return [
            source,
            (np.cumsum(p[..., :-1, :], axis=-2) <= uniforms).sum(axis=-2, dtype=op.dtype),
        ]

    return rule


# Elementwise functions and reductions


def _softplus(x: Array) -> Array:
    result = np.abs(x, dtype=float)
    np.negative(result, out=result)
    np.log1p(np.exp(result, out=result), out=result)
    return np.add(result, np.maximum(x, 0), out=result)


def _sigmoid(x: Array) -> Array:
    """SciPy's ``expit`` takes its exponentials one at a time."""
    result = np.negative(x, dtype=float)
    np.exp(result, out=result)
    return np.reciprocal(np.add(result, 1, out=result), out=result)


def _log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _power(x: Array, y: Array) -> Array:
    """Nearly every power is a square, or the first power in the gradient of one."""
    if y.size == 1 and y.item() in (1, 2) and x.dtype == float:
        return x if y.item() == 1 else x * x
    return np.power(x, y, dtype=float)


def _second(first: Array, second: Array) -> Array:
    if first.shape[:-1] == second.shape[:-1]:
        return second
    if second.size == 1:  # A gradient is full of these, and NumPy's own functions check much.
        return np.ndarray((*first.shape[:-1], 1), second.dtype, second.copy(), 0, (0,) * first.ndim)
    return np.broadcast_to(second, np.broadcast_shapes((*first.shape[:-1], 1), second.shape))


_FUNCTIONS: dict[type, Rule] = {
    ps.Softplus: _softplus,
    ps.Sigmoid: _sigmoid,
    ps.Log1mexp: _log1mexp,
    ps.Second: _second,
    ps.Clip: np.clip,
    ps.Identity: lambda x: x,
}


@_rule.register
def _elementwise(op: Elemwise, node: Apply) -> Rule:
    scalar, dtype = op.scalar_op, node.outputs[0].dtype
    if isinstance(scalar, ScalarLoop):
        raise NeedsCompiling(str(op))
    if isinstance(scalar, ps.Switch):
        return _switch(node)
    if isinstance(scalar, ps.Cast):
        return lambda x: x.astype(dtype)
    if isinstance(scalar, ps.Pow) and dtype == "float64":
        return _power
    if type(scalar) in _FUNCTIONS:
        return _FUNCTIONS[type(scalar)]
    if known := getattr(scalar, "nfunc_spec", None):
        module, _, name = known[0].rpartition(".")
        function = getattr(import_module(module or "numpy"), name)
        if isinstance(function, np.ufunc):
            # Without it, NumPy takes the log of a small integer in half precision.
            is_float = dtype.startswith("float")
            is_cast = is_float and any(variable.dtype != dtype for variable in node.inputs)
            is_whole = function.nin == len(node.inputs)
            function = partial(function, dtype=dtype) if is_cast else function
            if is_whole:
                return function
            return lambda *inputs: reduce(function, sorted(inputs, key=attrgetter("size")))
    return np.vectorize(scalar.impl, otypes=[variable.dtype for variable in node.outputs])


def _switch(node: Apply) -> Rule:
    """Most switches check a parameter, and so choose the same side everywhere."""
    (output,) = node.outputs
    is_whole = [
        (side.dtype, side.type.broadcastable) == (output.dtype, output.type.broadcastable)
        for side in node.inputs[1:]
    ]

    def rule(condition: Array, if_true: Array, if_false: Array) -> Array:
        if is_whole[0] and condition.all():
            return if_true
        if is_whole[1] and not condition.any():
            return if_false
        return np.where(condition, if_true, if_false).astype(output.dtype, copy=False)

    return rule


@_rule.register
def _reduction(op: CAReduce, node: Apply) -> Rule:
    axes = tuple(range(node.inputs[0].ndim)) if op.axis is None else op.axis
    return lambda x: op.ufunc.reduce(x, axis=axes, dtype=node.outputs[0].dtype)


@_rule.register
def _cumulative(op: CumOp, node: Apply) -> Rule:
    return lambda x: _perform(op, node, [x])[0]


@_rule.register
def _check(op: CheckAndRaise, node: Apply) -> Rule:
    def rule(value: Array, *conditions: Array) -> Array:
        is_valid = reduce(np.logical_and, conditions)
        if is_valid.all():
            return value
        if is_valid.size == 1 or value.dtype.kind != "f":
            raise op.exc_type(op.msg)
        return np.where(is_valid, value, np.nan)  # One invalid point must not stop the others.

    return rule


# Shapes


@_rule.register(ViewOp)
@_rule.register(DeepCopyOp)
@_rule.register(SpecifyShape)
@_rule.register(basic.ScalarFromTensor)
@_rule.register(basic.TensorFromScalar)
def _unchanged(op: Op, node: Apply) -> Rule:
    return lambda x, *_: x


@_rule.register
def _shape(op: Shape, node: Apply) -> Rule:
    if not _is_array(node.inputs[0]):
        return _point_by_point(node)
    return lambda x: np.array(x.shape[:-1], dtype=np.int64)[:, None]


@_rule.register
def _length(op: Shape_i, node: Apply) -> Rule:
    if not _is_array(node.inputs[0]):
        return _point_by_point(node)
    return lambda x: np.array([x.shape[op.i]])


@_rule.register
def _shuffle(op: DimShuffle, node: Apply) -> Rule:
    order = (*op.shuffle, *op.drop, op.input_ndim)
    index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *[0] * len(op.drop))
    return lambda x: x.transpose(order)[index]


@_rule.register
def _reshape(op: Reshape, node: Apply) -> Rule:
    return lambda x, lengths: x.reshape(*lengths[:, 0], x.shape[-1])


@_rule.register
def _fill(op: basic.Alloc, node: Apply) -> Rule:
    return lambda x, *lengths: np.broadcast_to(x, (*[n[0] for n in lengths], x.shape[-1]))


@_rule.register
def _vector(op: basic.MakeVector, node: Apply) -> Rule:
    if not node.inputs:
        return lambda: np.empty((0, 1), op.dtype)
    return lambda *parts: np.array([spread(x, _count(parts)) for x in parts], op.dtype)


@_rule.register
def _join(op: basic.Join, node: Apply) -> Rule:
    return lambda *parts: np.concatenate([spread(x, _count(parts)) for x in parts], op.axis)


@_rule.register
def _split(op: basic.Split, node: Apply) -> Rule:
    def rule(x: Array, lengths: Array) -> Any:
        return np.split(x, np.cumsum(lengths[:-1]), op.axis) if len(lengths) > 1 else x

    return rule


@_rule.register
def _diagonal(op: basic.ExtractDiag, node: Apply) -> Rule:
    return lambda x: x.diagonal(op.offset, op.axis1, op.axis2).swapaxes(-1, -2)


# Indices


def _indexed(op: Op, node: Apply, arrays: int, apply: Rule) -> Rule:
    """Call ``apply`` with an index and so many arrays, unless the index differs between points."""
    otherwise = _point_by_point(node)

    def rule(*inputs: Array) -> Array:
        parts = inputs[arrays:]
        if parts and _count(parts) > 1:
            return otherwise(*inputs)
        index = unflatten_index_variables([part[..., 0][()] for part in parts], op.idx_list)
        return apply(index, *inputs[:arrays])

    return rule


@_rule.register(subtensor.Subtensor)
@_rule.register(subtensor.AdvancedSubtensor)
def _take(op: Op, node: Apply) -> Rule:
    return _indexed(op, node, 1, lambda index, x: x[index])


@_rule.register(subtensor.IncSubtensor)
@_rule.register(subtensor.AdvancedIncSubtensor)
def _put(op: Op, node: Apply) -> Rule:
    may_repeat = not getattr(op, "ignore_duplicates", True)

    def apply(index: tuple[Any, ...], x: Array, y: Array) -> Array:
        result = np.array(spread(x, _count([x, y])), dtype=node.outputs[0].dtype, order="C")
        if op.set_instead_of_inc:
            result[index] = y
        elif may_repeat and result.dtype.kind == "f":  # np.add.at is ten times as slow.
            places = np.arange(result.size).reshape(result.shape)[index]
            terms = np.broadcast_to(y, places.shape).ravel()
            result += np.bincount(places.ravel(), terms, result.size).reshape(result.shape)
        elif may_repeat:
            np.add.at(result, index, y)
        else:
            result[index] += y
        return result

    return _indexed(op, node, 2, apply)


# Linear algebra


@_rule.register
def _dot(op: Dot, node: Apply) -> Rule:
    def rule(x: Array, y: Array) -> Array:
        if x.shape[-1] == 1:
            return (x[..., 0] @ y.reshape(len(y), -1)).reshape(len(x), *y.shape[1:])
        if y.shape[-1] == 1:
            return y[..., 0].T @ x
        if min(*x.shape[:2], y.shape[1]) <= 4:  # BLAS gains nothing on so thin a matrix.
            return np.einsum("ijp,jkp->ikp", x, y)
        return np.moveaxis(_stacked(x) @ _stacked(y), 0, -1)

    return rule


def _stacked(x: Array) -> Array:
    return np.ascontiguousarray(x.transpose(-1, *range(x.ndim - 1)))


def _cholesky(op: Cholesky, matrices: Array) -> Array | None:
    try:
        return np.linalg.cholesky(matrices, upper=not op.lower)
    except np.linalg.LinAlgError:
        return None


def _substitute(op: SolveTriangular, matrices: Array, right: Array) -> Array | None:
    size = matrices.shape[-1]
    if op.unit_diagonal:
        return None
    right = right if op.b_ndim == 2 else right[..., None]
    stack = np.broadcast_shapes(matrices.shape[:-2], right.shape[:-2])
    solution = np.array(np.broadcast_to(right, (*stack, *right.shape[-2:])), dtype=float)
    if size > _SMALL_MATRIX:
        matrices = np.broadcast_to(matrices, (*stack, size, size))
        for at in np.ndindex(stack):
            solution[at] = blas.dtrsm(1.0, matrices[at].T, solution[at].T, 1, not op.lower).T
    else:
        for i in range(size) if op.lower else reversed(range(size)):
            later = slice(i + 1, None) if op.lower else slice(i)
            solution[..., i, :] /= matrices[..., i, i, None]
            solution[..., later, :] -= matrices[..., later, i, None] * solution[..., i, None, :]
    return solution if op.b_ndim == 2 else solution[..., 0]


_ON_STACKS: dict[type, Rule] = {
    Dot: lambda op, x, y: x @ y,
    Cholesky: _cholesky,
    SolveTriangular: _substitute,
}
"""Functions of stacks of matrices. One that returns None leaves the work to a loop."""


@_rule.register(Blockwise)
@_rule.register(Cholesky)
@_rule.register(SolveTriangular)
def _on_stacks(op: Op, node: Apply) -> Rule:
    core = getattr(op, "core_op", op)
    if isinstance(op, Blockwise) and type(core) not in _ON_STACKS and not op.batch_ndim(node):
        return _rule(core, Apply(core, node.inputs, [output.type() for output in node.outputs]))
    if isinstance(core, HasInnerGraph):
        raise NeedsCompiling(str(op))
    otherwise = _point_by_point(node)
    if type(core) not in _ON_STACKS:
        return otherwise

    def rule(*inputs: Array) -> Array:
        result = _ON_STACKS[type(core)](core, *map(_stacked, inputs))
        return otherwise(*inputs) if result is None else np.moveaxis(result, 0, -1)

    return rule
