"""The mass of a region that a sampler seldom or never visits."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
from scipy import optimize

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.chains import HEAVIEST_TAIL
from bayesmodels.sampling.importance import Student, Target, Weights, adapt, pilot

type Margins = Callable[[Array], Array]
"""For points in rows, how far each is inside each of a region's edges."""

_STEP, _WORKABLE = 1e-5, 0.3


class JointDensity(Protocol):
    """Prior × likelihood with all its constants, on points of any convenient coordinates."""

    def __call__(self, points: Array) -> Array:
        """Return the log density of points in rows; −inf for those that mean nothing."""

    def constrain(self, points: Array) -> dict[str, Array]:
        """Turn points into draws of the parameters."""

    def unconstrain(self, draws: Mapping[str, Array]) -> Array:
        """Turn draws into points."""


def region_integral(
    density: Target,
    margins: Margins,
    points: Array,
    bulk: Student | None,
    rng: np.random.Generator,
    error: float,
) -> Estimate | None:
    """Integrate the density where all margins are positive, or return None if that fails.

    ``points`` are draws of the whole density, and ``bulk`` is any better fit to it than their
    moments give. The proposal starts from the draws in the region or, if those are too few, at its
    most probable point. It is then adapted.
    """

    def within(points: Array) -> Array:
        inside, logs = (margins(points) >= 0).all(axis=1), np.full(len(points), -np.inf)
        if inside.any():
            logs[inside] = density(points[inside])
        return logs

    hits = np.unique(points[(margins(points) >= 0).all(axis=1)], axis=0)
    is_visited = len(hits) >= 10 * points.shape[1]
    known = hits if is_visited else points
    start = Student.matching(known, np.full(len(known), 1 / len(known)))
    if not is_visited:
        start = _at_highest_point(density, margins, bulk or start)
        if not np.isfinite(start.centre).all():
            return None
    proposal, efficiency = start, pilot(within, start, rng)
    if efficiency < _WORKABLE:
        proposal, efficiency = adapt(within, start, rng, efficiency)
    if efficiency < 0.01:
        return None
    weights = Weights(proposal)
    integral = weights.refine(within, rng, error)
    return integral if weights.tail_shape <= HEAVIEST_TAIL else None


def _at_highest_point(density: Target, margins: Margins, bulk: Student) -> Student:
    """Fit a proposal to the region's peak. Slopes are differences, so nothing is compiled.

    From an edge whose Lagrange multiplier is λ the density falls as exp(−λx), so the proposal
    is moved 1/λ inside that edge, and narrowed to the same width.
    """
    size = len(bulk.centre)
    probes = np.vstack([np.zeros(size), _STEP * np.eye(size)])

    def place(u: Array) -> Array:
        return bulk.centre + u @ bulk.spread.T

    def slopes(u: Array) -> Array:
        values = margins(place(u + probes))
        return (values[1:] - values[0]).T / _STEP

    def loss(u: Array) -> tuple[float, Array]:
        logs = density(place(u + probes))
        if not np.isfinite(logs).all():
            return 1e100, np.zeros(size)
        return peak - logs[0], (logs[0] - logs[1:]) / _STEP

    peak = float(density(bulk.centre[None])[0])
    units = np.maximum(np.linalg.norm(slopes(np.zeros(size)), axis=1), 1e-300)
    constraint = {
        "type": "ineq",
        "fun": lambda u: margins(place(u[None]))[0] / units,
        "jac": lambda u: slopes(u) / units[:, None],
    }
    with np.errstate(all="ignore"):
        best = optimize.minimize(
            loss, np.zeros(size), jac=True, constraints=constraint, method="SLSQP", tol=1e-3
        )
        pulls = np.nan_to_num(best.multipliers[:, None] * slopes(best.x) / units[:, None])
    inverse = np.linalg.inv(np.linalg.qr(np.vstack([np.eye(size), pulls]), mode="r"))
    centre = place(best.x + inverse @ (pulls.sum(axis=0) @ inverse))
    return Student(centre, bulk.spread @ inverse, bulk.df)
