"""Newton's method from many starts at once, for a function that is cheapest in large batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesmodels.numerics.arrays import Array

STEP = 2e-4
_LENGTHS = np.array([2.0, 1.0, 0.5, 0.2, 0.05, 0.01, 0.001])
_LONGEST, _MOST_STEPS = 1.0, 200


@dataclass(frozen=True, eq=False)
class Summits:
    """Where each climb ended, the highest first, with minus the Hessian at its last step."""

    points: Array
    heights: Array
    curvatures: Array


@cache
def stencil(size: int) -> tuple[Array, Array, Array]:
    """Return offsets, and the weights that turn values there into a gradient and a Hessian."""
    unit, (first, second) = np.eye(size), np.triu_indices(size, 1)
    both = unit[first] + unit[second]
    offsets = np.vstack([np.zeros(size), unit, -unit, both, -both])
    centre, up, down, both_up, both_down = np.split(
        np.eye(len(offsets)), np.cumsum([1, size, size, len(both)])
    )
    bends, hessian = up + down - 2 * centre, np.zeros((size, size, len(offsets)))
    hessian[range(size), range(size)] = bends
    mixed = (both_up + both_down - 2 * centre - bends[first] - bends[second]) / 2
    hessian[first, second] = hessian[second, first] = mixed
    return STEP * offsets, (up - down).T / (2 * STEP), hessian.reshape(size**2, -1).T / STEP**2


def climb(function: Callable[[Array], Array], starts: Array, tolerance: float) -> Summits:
    """Climb until a step gains less than ``tolerance``. Coordinates should be of order 1."""
    points, (count, size) = starts.copy(), starts.shape
    heights, curvatures = np.full(count, -np.inf), np.tile(np.eye(size), (count, 1, 1))
    offsets, to_gradient, to_hessian = stencil(size)
    active = np.arange(count)

    def around(centres: Array, steps: Array) -> Array:
        return function((centres[:, None] + steps).reshape(-1, size)).reshape(len(centres), -1)

    for _ in range(_MOST_STEPS):
        values = around(points[active], offsets)
        heights[active], is_smooth = values[:, 0], np.isfinite(values).all(axis=1)
        active, values = active[is_smooth], values[is_smooth] - values[is_smooth, :1]
        if not len(active):
            break
        curvatures[active] = -(values @ to_hessian).reshape(-1, size, size)
        bends, axes = np.linalg.eigh(curvatures[active])
        slopes = np.vecmat(values @ to_gradient, axes)
        # Damping by the slope bounds the step along each axis, and turns it away from saddles.
        steps = np.matvec(axes, slopes / (np.hypot(bends, slopes / _LONGEST) + 1e-12))
        trials = around(points[active], _LENGTHS[:, None] * steps[:, None])
        gains = trials.max(axis=1) - heights[active]
        points[active] += ((gains > 0) * _LENGTHS[trials.argmax(axis=1)])[:, None] * steps
        heights[active] += np.maximum(gains, 0)
        active = active[gains > tolerance]
        if not len(active):
            break
    order = np.argsort(-heights, kind="stable")
    return Summits(points[order], heights[order], curvatures[order])
