"""A model's log density on one flat vector of unconstrained numbers."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from bayesmodels.backend.graphs import Graphs
from bayesmodels.backend.interpreter import Interpreter, spread
from bayesmodels.backend.structure import Structure
from bayesmodels.errors import InputError
from bayesmodels.inputs.options import listing

_MAX_STRUCTURES = 64
"""Bounds the memory that a thread's compiled functions hold; the least recently used goes first."""
_BATCH_VALUES = 2**16
"""Numbers in the largest array of one batch: 512 kB, so that it stays in the processor's cache."""
_MIN_COMPILED_BATCH = 16
"""Points that share the cost of one call of a compiled function."""
_MIN_FUSED_BATCH = 256
"""A fused Op blocks its rows itself, and the interpreted graph around it costs more to call."""
_CONSTRAIN_BATCH = 4096
"""Points constrained at once, which bounds the memory of a deterministic's intermediate arrays."""
_INTERPRETED_VALUES = 2**15
"""Numbers in the largest array of one interpreted batch, which keeps several arrays at a time."""
_MIN_INTERPRETED_BATCH = 32
"""Points that share the cost of NumPy's calls, unless one fills a batch by itself."""
_MAX_DIFFERENCED_SIZE = 10
"""Up to this many parameters, differences cost less than compiling a gradient would."""
_DIFFERENCE_STEP = 1e-7
"""Near the root of the machine's precision, which is best for a forward difference."""


class _Compiled(threading.local):
    """The structures that a thread has met. A compiled function serves one call at a time."""

    def __init__(self) -> None:
        self.graphs: OrderedDict[Hashable, Graphs | None] = OrderedDict()


_compiled = _Compiled()


def _graphs_and_numbers(model: pm.Model) -> tuple[Graphs, list[np.ndarray]]:
    known = _compiled.graphs
    for keep_constants in False, True:
        structure = Structure(model, keep_constants)
        if structure.key not in known:
            try:
                known[structure.key] = Graphs(structure.symbolic())
            except (TypeError, ValueError, NotImplementedError, AssertionError, AttributeError):
                # Some distributions derive their density only from constant parameters.
                if keep_constants:
                    raise
                known[structure.key] = None
            if len(known) > _MAX_STRUCTURES:
                known.popitem(last=False)
        known.move_to_end(structure.key)
        if graphs := known[structure.key]:
            break
    assert graphs is not None
    return graphs, structure.numbers


class ModelDensity:
    """The log of prior × likelihood × Jacobian, with all its constants.

    A point z holds the model's value variables one after another.
    """

    def __init__(self, model: pm.Model) -> None:
        if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
            raise InputError(
                f"This needs continuous parameters, but the model has the discrete variable(s) "
                f"{listing(discrete)}. Sum them out, for instance with pm.Mixture."
            )
        self.model = model
        self._graphs, self._numbers = _graphs_and_numbers(model)
        # One memory layout for every model means one compilation.
        fixed = self._graphs.prepare(*self._numbers)
        self._fixed = [np.require(part, requirements=["C", "W"]) for part in fixed]
        if any(initval is not None for initval in model.rvs_to_initial_values.values()):
            start = list(model.initial_point(random_seed=0).values())
        else:
            start = self._graphs.start(*self._numbers)
        ends = np.cumsum([0, *(np.size(part) for part in start)]).tolist()
        self.parts = [(slice(*ends[i : i + 2]), np.shape(part)) for i, part in enumerate(start)]
        """Where each value variable lies in a point, and its shape."""
        # Equal values are no valid start for an ordered variable, but any finite point is.
        self.start = np.nan_to_num(np.concatenate([[], *map(np.ravel, start)]), posinf=0, neginf=0)
        self.size = len(self.start)
        self.data_size = sum(part.size for part in self._fixed)
        self._interpreted_batches: dict[Interpreter, int] = {}

    @cached_property
    def _batch(self) -> int:
        longest = max([self.size, 1, *(n for part in self._fixed for n in part.shape)])
        if self._graphs.widest > 1:
            min_batch = 1
        else:
            min_batch = _MIN_COMPILED_BATCH if self._graphs.fused is None else _MIN_FUSED_BATCH
        return max(_BATCH_VALUES // longest**self._graphs.widest, min_batch)

    @property
    def has_gradient(self) -> bool:
        return self._graphs.has_gradient

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelDensity, (self.model,)

    def split(self, z: np.ndarray) -> list[np.ndarray]:
        """Cut a point, or a batch of points in rows, into the value variables."""
        return [
            np.array(z[..., part].reshape((*z.shape[:-1], *shape)), order="C")
            for part, shape in self.parts
        ]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Evaluate points in rows, a block at a time. What cannot be evaluated is −inf."""
        function = self._graphs.batched
        logp = np.empty(len(points))
        for start in range(0, len(points), self._batch):
            block = slice(start, start + self._batch)
            (logp[block],) = function(*self.split(points[block]), *self._fixed)
        return np.where(logp < np.inf, logp, -np.inf)

    def once(self, z: np.ndarray) -> float:
        """Evaluate one point without compiling anything."""
        return float(self._graphs.once(*self.split(z), *self._fixed)[0])

    def with_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Evaluate one point, with the gradient there."""
        values = [z[part].reshape(shape) for part, shape in self.parts]
        logp, gradient = self._graphs.with_gradient(*values, *self._fixed)
        return float(logp), np.ascontiguousarray(gradient)

    def _interpret(
        self, function: Interpreter, points: np.ndarray, numbers: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Evaluate points in rows, and return the flattened results side by side."""
        numbers, rows = [number[..., None] for number in numbers], []

        def inputs(block: np.ndarray) -> list[np.ndarray]:
            columns = np.ascontiguousarray(block.T)
            return [
                *(columns[at].reshape(*shape, len(block)) for at, shape in self.parts),
                *numbers,
            ]

        if function not in self._interpreted_batches:
            batch = _INTERPRETED_VALUES // function.width(*inputs(points[[0, -1]]))
            # NumPy's inner loops run along the points, so a few are slower than one.
            self._interpreted_batches[function] = max(batch, _MIN_INTERPRETED_BATCH) if batch else 1
        # A block a little too large for the cache costs less than a second round of calls.
        count = max(round(len(points) / self._interpreted_batches[function]), 1)
        for block in np.array_split(points, count) if count > 1 else [points]:
            results = [each.reshape(-1, each.shape[-1]) for each in function(*inputs(block))]
            rows.append(np.concatenate([spread(each, len(block)) for each in results]).T)
        return np.concatenate(rows)

    def interpreted(self, points: np.ndarray) -> np.ndarray:
        """Evaluate as a call does, but compile nothing unless the graph has a loop."""
        if not len(points):
            return np.empty(0)
        if function := self._graphs.interpreted:
            logp = self._interpret(function, points, self._fixed)[:, 0]
        elif self._graphs.has_gradient:  # Its gradient's code serves, so that one is compiled.
            logp = np.array([self.with_gradient(point)[0] for point in points])
        else:
            logp = self(points)
        return np.where(logp < np.inf, logp, -np.inf)

    def with_gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate points in rows, with their gradients. What is not finite in those is 0."""
        graphs = self._graphs
        if not len(points):
            return np.empty(0), points
        is_small = graphs.interpreted is not None and self.size <= _MAX_DIFFERENCED_SIZE
        if function := graphs.interpreted_gradients:
            found = self._interpret(function, points, self._fixed)
        elif graphs.has_gradient and not is_small:
            found = np.array([np.append(*self.with_gradient(point)) for point in points])
        else:
            found = self._differences(points)
        logp, gradients = found[:, 0], found[:, 1:]
        gradients[~np.isfinite(gradients)] = 0
        return np.where(logp < np.inf, logp, -np.inf), gradients

    def _differences(self, points: np.ndarray) -> np.ndarray:
        found = np.empty((len(points), 1 + self.size))
        found[:, 0] = self.interpreted(points)
        for j, column in enumerate(points.T):
            moved, steps = points.copy(), _DIFFERENCE_STEP * np.maximum(np.abs(column), 1e-2)
            moved[:, j] += steps
            with np.errstate(invalid="ignore", over="ignore"):
                found[:, 1 + j] = (self.interpreted(moved) - found[:, 0]) / steps
        return found

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """Evaluate the free variables' part of the density, or raise `NeedsCompiling`."""
        return self._interpret(self._graphs.prior, points, self._numbers)[:, 0]

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """Evaluate the rest, with all the Potentials, or raise `NeedsCompiling`."""
        return self._interpret(self._graphs.likelihood, points, self._numbers)[:, 0]

    @cached_property
    def names(self) -> list[str]:
        """The free variables, then the deterministics."""
        return [variable.name for variable in (*self.model.free_RVs, *self.model.deterministics)]

    def constrain(
        self, points: np.ndarray, names: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Turn points in rows into draws of the named variables, or of all."""
        names = self.names if names is None else names
        function = self._graphs.constrain(tuple(map(self.names.index, names)))
        blocks = np.split(points, range(_CONSTRAIN_BATCH, len(points), _CONSTRAIN_BATCH))
        results = [function(*self.split(block), *self._numbers) for block in blocks]
        return {
            name: np.ascontiguousarray(np.concatenate(parts))
            for name, *parts in zip(names, *results, strict=True)
        }

    def unconstrain(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """Turn draws of the free variables into points in rows."""
        free = (np.asarray(draws[rv.name], dtype=rv.dtype) for rv in self.model.free_RVs)
        parts = self._graphs.unconstrain(*free, *self._numbers)
        return np.hstack([part.reshape(len(part), -1) for part in parts])
