"""The modes of a log density, by Newton's method from many starts at once.

With the gradient g and the negative Hessian H = V diag(λ) V′, a step is V diag(1/|λ|) V′g. Taking
|λ| turns it away from saddles (Dauphin et al., 2014), and a line search then picks its length.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from bayesmodels.numerics.arrays import Array

type LogDensity = Callable[[Array], Array]
"""A log density, evaluated on points in rows."""

type WithGradient = Callable[[Array], tuple[float, Array]]
"""A log density at one point, with its gradient there."""

# Near the fourth root of the machine's precision, which is best for second differences.
_DIFFERENCE_STEP = 2e-4
# Tried in turn for a difference of gradients, until one stays inside the support.
_GRADIENT_STEPS = (1e-4, -1e-4, 1e-8, -1e-8, 1e-13, -1e-13)
# The multiples of a Newton step that a line search tries, all in one batch.
_STEP_LENGTHS = np.array([2.0, 1.0, 0.5, 0.2, 0.05, 0.01, 0.001])
# A line search that gains nothing is repeated on these scales, if the units are unknown.
_BACKTRACKING = (1.0, 1e-4, 1e-8, 1e-12)
# Enough to cross from σ = 1 to σ = 1e30, which a step does by about one unit of log σ.
_MAX_STEPS = 100
# Up to so many coordinates, a dense matrix turns differences into a Hessian the faster.
_MAX_DENSE_SIZE = 16
# A flat direction is stretched by at most 1/√this in one step.
_MIN_CURVATURE = 1e-4


@dataclass(frozen=True, eq=False)
class Modes:
    """Where each search ended, the highest first, with Laplace's approximation there."""

    points: Array
    logp: Array
    cov_factors: Array
    """Each is an L for which LL′ is the covariance."""
    is_mode: Array
    """False at the edge of the support, or in a funnel whose density grows without bound."""


def maximize(
    logp: LogDensity,
    starts: Array,
    tolerance: float,
    with_gradient: WithGradient | None = None,
    widening: float = 1.0,
) -> Modes:
    """Search from each start until a step gains less than ``tolerance``.

    Without ``with_gradient``, derivatives are differences of ``logp``. Its coordinates must then be
    of order 1: no step is longer, and no approximation wider. With it they may have any units,
    because each step measures the Hessian in the units that the last one found. ``widening``
    lengthens the steps of the differences, for a density that has a numerical error of its own.
    """
    count, size = starts.shape
    points, heights = starts.copy(), np.full(count, -np.inf)
    cov_factors = np.tile(np.eye(size), (count, 1, 1))
    is_mode, active = np.zeros(count, dtype=bool), np.arange(count)
    for _ in range(_MAX_STEPS):
        if with_gradient is None:
            units = np.tile(np.eye(size), (len(active), 1, 1))
            values, gradients, hessians = finite_differences(logp, points[active], widening)
        else:
            units = cov_factors[active]
            values, gradients, hessians = _gradient_differences(
                with_gradient, points[active], units
            )
        heights[active] = values
        is_smooth = np.isfinite(hessians).all(axis=(1, 2))
        active, units, gradients = active[is_smooth], units[is_smooth], gradients[is_smooth]
        if not len(active):
            break
        curvatures, axes = np.linalg.eigh(-hessians[is_smooth])
        gradients, axes = np.vecmat(gradients, axes), units @ axes
        if with_gradient is None:
            precisions = np.maximum(np.abs(curvatures), 1.0)
            damped = np.hypot(curvatures, gradients) + 1e-12
            is_resolved = np.ones(len(active), dtype=bool)
        else:
            floors = np.maximum(1e-10 * np.abs(curvatures).max(axis=1), _MIN_CURVATURE)
            precisions = damped = np.maximum(np.abs(curvatures), floors[:, None])
            # Curvatures far from 1 were measured in the wrong units, and are measured again.
            is_resolved = (curvatures[:, 0] > 1e-2) & (curvatures[:, -1] < 1e4)
        cov_factors[active] = axes / np.sqrt(precisions)[:, None]
        is_level = np.vecdot(gradients, gradients / damped) / 2 < tolerance
        is_mode[active] = is_level & is_resolved & (curvatures[:, 0] > 0)
        steps = np.matvec(axes, gradients / damped)
        for scale in _BACKTRACKING if with_gradient else _BACKTRACKING[:1]:
            moves, gains = _line_search(logp, points[active], heights[active], scale * steps)
            if (is_level | (gains > 0)).all():
                break
        points[active] += moves
        heights[active] += gains
        if with_gradient is None:
            active = active[gains > tolerance]
        else:
            active = active[np.where(is_level, ~is_resolved, gains > 0)]
        if not len(active):
            break
    order = np.argsort(-heights, kind="stable")
    return Modes(points[order], heights[order], cov_factors[order], is_mode[order])


def _around(logp: LogDensity, points: Array, offsets: Array) -> Array:
    return logp((points[:, None] + offsets).reshape(-1, points.shape[1])).reshape(len(points), -1)


def _line_search(logp: LogDensity, points: Array, now: Array, steps: Array) -> tuple[Array, Array]:
    """Return the best multiple of each step and what it gains; both are 0 if none gains."""
    trials = _around(logp, points, _STEP_LENGTHS[:, None] * steps[:, None])
    gains = np.maximum(trials.max(axis=1) - now, 0)
    lengths = np.where(gains > 0, _STEP_LENGTHS[trials.argmax(axis=1)], 0.0)
    return lengths[:, None] * steps, gains


@cache
def stencil(size: int, widening: float = 1.0) -> tuple[Array, Array, Any]:
    """Return offsets, and the weights that turn values there into a gradient and a Hessian."""
    unit = np.eye(size)
    first, second = np.triu_indices(size, 1)
    both = unit[first] + unit[second]
    offsets = np.vstack([np.zeros(size), unit, -unit, both, -both])
    # Whole, the weights would take memory as the fourth power of the size.
    is_small = size <= _MAX_DENSE_SIZE
    picks = np.eye(len(offsets)) if is_small else sparse.eye_array(len(offsets), format="csr")
    axes, pairs = 1 + np.arange(size), 1 + 2 * size + np.arange(len(both))
    up, down = picks[axes], picks[axes + size]
    diagonal = up + down - 2 * picks[0 * axes]
    mixed = picks[pairs] + picks[pairs + len(both)] - 2 * picks[0 * pairs]
    mixed = (mixed - diagonal[first] - diagonal[second]) / 2
    places = np.diag(np.arange(size))
    places[first, second] = places[second, first] = size + np.arange(len(both))
    hessian = (np.vstack if is_small else sparse.vstack)([diagonal, mixed])[places.ravel()]
    step = widening * _DIFFERENCE_STEP
    return step * offsets, (up - down).T @ unit / (2 * step), hessian.T / step**2


def finite_differences(
    logp: LogDensity, points: Array, widening: float = 1.0
) -> tuple[Array, Array, Array]:
    """Return the value, gradient and Hessian at each point. Beside an edge they are not finite."""
    size = points.shape[1]
    offsets, to_gradient, to_hessian = stencil(size, widening)
    values = _around(logp, points, offsets)
    with np.errstate(invalid="ignore"):
        changes = values - values[:, :1]
        return values[:, 0], changes @ to_gradient, (changes @ to_hessian).reshape(-1, size, size)


def _gradient_differences(
    with_gradient: WithGradient, points: Array, units: Array
) -> tuple[Array, Array, Array]:
    """Return the value, gradient and Hessian at each point, along the columns of its ``units``."""
    values, gradients, hessians = np.empty(len(points)), np.empty(points.shape), 0 * units
    for i, point in enumerate(points):
        values[i], gradient = with_gradient(point)
        gradients[i] = gradient @ units[i]
        for j, direction in enumerate(units[i].T):
            for step in _GRADIENT_STEPS:
                value, moved = with_gradient(point + step * direction)
                if np.isfinite(value) and np.abs(moved).max() < 1e100:
                    hessians[i, j] = (moved - gradient) @ units[i] / step
                    break
    return values, gradients, (hessians + hessians.mT) / 2
