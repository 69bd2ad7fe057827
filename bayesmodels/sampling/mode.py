"""The mode of a log density and the curvature there, whatever the scales of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesmodels.errors import InputError

type WithGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class Laplace:
    """The normal N(centre, spread · spread′) that fits a density where the search stopped."""

    centre: np.ndarray
    spread: np.ndarray
    is_mode: bool
    """False at a wall, or in a funnel whose density grows without bound."""


def valid_start(with_gradient: WithGradient, start: np.ndarray) -> np.ndarray:
    """Return the start, or a point near it, at which the density and its gradient are finite."""
    rng = np.random.default_rng(0)
    for attempt in range(200):
        z = start + attempt / 50 * rng.standard_normal(len(start))
        if _is_finite(*with_gradient(z)):
            return z
    raise InputError(
        "The model's log density or its gradient is not finite at its initial point, or near it. "
        "Check the data against the likelihood with model.debug(), or set initval."
    )


def find_mode(with_gradient: WithGradient, start: np.ndarray) -> Laplace:
    """Run Newton's method, measuring the curvature afresh in the units that the last step found."""
    z, spread = valid_start(with_gradient, start), np.eye(len(start))
    log, gradient = with_gradient(z)
    for _ in range(_MOST_STEPS):
        values, vectors = np.linalg.eigh(_curvature(with_gradient, z, gradient, spread))
        floor = max(1e-10 * np.abs(values).max(), 1e-4)
        spread = spread @ vectors / np.sqrt(np.maximum(np.abs(values), floor))
        step = spread @ (gradient @ spread)
        if gradient @ step < 1e-3 and values.min() > 1e-2 and values.max() < 1e4:
            return Laplace(z, spread, True)
        found = _line_search(with_gradient, z, log, step)
        if found is not None:
            z, log, gradient = found
        elif gradient @ step >= 1e-3:
            break
    return Laplace(z, spread, False)


def _is_finite(log: float, gradient: np.ndarray) -> bool:
    return bool(np.isfinite(log) and np.isfinite(gradient).all())


def _curvature(
    with_gradient: WithGradient, z: np.ndarray, gradient: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Difference the gradient along each column of ``spread``, stepping back from any wall."""
    rows = np.zeros_like(spread)
    for i, direction in enumerate(spread.T):
        for step in 1e-4, -1e-4, 1e-8, -1e-8, 1e-13, -1e-13:
            log, moved = with_gradient(z + step * direction)
            if _is_finite(log, moved) and np.abs(moved).max() < 1e100:
                rows[i] = (gradient - moved) @ spread / step
                break
    return (rows + rows.T) / 2


def _line_search(
    with_gradient: WithGradient, z: np.ndarray, log: float, step: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Halve a step until it gains, or double it while it does."""
    best, length = None, 1.0
    for _ in range(50):
        found, gradient = with_gradient(z + length * step)
        if _is_finite(found, gradient) and found > log:
            best, log = (z + length * step, found, gradient), found
            if length < 1 or gradient @ step < 0.1:
                break
            length *= 2
        elif best:
            break
        else:
            length /= 2
    return best
