"""The mass of a region that a sampler seldom or never visits."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.chains import HEAVIEST_TAIL
from bayesmodels.sampling.density import LogDensity
from bayesmodels.sampling.importance import Student, Weights, adapt


def region_integral(
    density: LogDensity,
    margins: Callable[[np.ndarray], np.ndarray],
    bulk: Student,
    rng: np.random.Generator,
    error: float,
) -> Estimate | None:
    """Integrate the density where all ``margins`` are positive, or return None if that fails.

    The proposal starts at the region's most probable point, with the spread of the ``bulk`` of
    the posterior, and is adapted to the density within the region.
    """
    size = density.size
    probes = np.vstack([np.zeros(size), 1e-5 * np.eye(size)])

    def place(u: np.ndarray) -> np.ndarray:
        return bulk.centre + u @ bulk.spread.T

    def slopes(u: np.ndarray) -> np.ndarray:
        values = margins(place(u + probes))
        return (values[1:] - values[0]).T / 1e-5

    def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
        log, gradient = density.with_gradient(place(u))
        if not (np.isfinite(log) and np.isfinite(gradient).all()):
            return 1e100, np.zeros(size)
        return peak - log, -gradient @ bulk.spread

    def within(points: np.ndarray) -> np.ndarray:
        inside, logs = (margins(points) >= 0).all(axis=1), np.full(len(points), -np.inf)
        logs[inside] = density(points[inside])
        return logs

    peak = float(density(bulk.centre[None])[0])
    units = np.maximum(np.linalg.norm(slopes(np.zeros(size)), axis=1), 1e-300)
    constraint = {
        "type": "ineq",
        "fun": lambda u: margins(place(u[None]))[0] / units,
        "jac": lambda u: slopes(u) / units[:, None],
    }
    with np.errstate(all="ignore"):
        best = optimize.minimize(
            loss, np.zeros(size), jac=True, constraints=constraint, method="SLSQP"
        )
    if not np.isfinite(best.x).all():
        return None
    proposal, efficiency = adapt(within, Student.around(place(best.x), bulk.spread), rng)
    if efficiency < 0.01:
        return None
    weights = Weights(proposal)
    integral = weights.refine(within, rng, error)
    return integral if weights.tail_shape <= HEAVIEST_TAIL else None
