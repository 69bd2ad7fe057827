"""The mass of a region that a sampler seldom or never visits, by importance sampling within it."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.evidence import Weights, importance_sampling
from bayesmodels.sampling.modes import LogDensity
from bayesmodels.sampling.proposals import Adaptation, Mixture, fit_mixture

type Margins = Callable[[Array], Array]
"""For points in rows, how far each is inside each of a region's edges."""

# Of forward differences, in posterior standard deviations.
_DIFFERENCE_STEP = 1e-5
# A proposal loses the draws that fall outside the region, so less is asked of it than usual.
_WORKABLE_EFFICIENCY = 0.3
# Below this, a handful of weights make the whole sum.
_MIN_EFFICIENCY = 0.002
# A larger error comes of a tail so heavy that the error itself is in doubt.
_MAX_ERROR = 0.1
# A first proposal can be far off in a tail, so it gets more rounds of adaptation than usual.
_ROUNDS = 12


def region_integral(
    logp: LogDensity,
    margins: Margins,
    points: Array,
    bulk: Mixture | None,
    rng: np.random.Generator,
    target_se: float,
) -> Estimate | None:
    """Integrate the density where all margins are positive, or return None if that fails.

    ``points`` are draws of the whole density, and ``bulk`` is any better fit to it than their
    moments give. The proposal starts from the draws in the region or, if those are too few, at its
    most probable point. It is then adapted.
    """

    def within(points: Array) -> Array:
        inside, logs = (margins(points) >= 0).all(axis=1), np.full(len(points), -np.inf)
        if inside.any():
            logs[inside] = logp(points[inside])
        return logs

    hits = np.unique(points[(margins(points) >= 0).all(axis=1)], axis=0)
    if len(hits) >= 10 * points.shape[1]:
        start = fit_mixture(hits, np.ones(len(hits)), 1, rng)
    else:
        bulk = bulk or fit_mixture(points, np.ones(len(points)), 1, rng)
        start = _at_highest_point(logp, margins, bulk)
        if not np.isfinite(start.means).all():
            return None
    adaptation = Adaptation.start(within, start, rng).improved(rng, _ROUNDS, _WORKABLE_EFFICIENCY)
    weights = Weights(adaptation.proposal)
    found = importance_sampling(within, weights, rng, target_se, _MIN_EFFICIENCY)
    return found if found and found.error <= _MAX_ERROR else None


def _at_highest_point(logp: LogDensity, margins: Margins, bulk: Mixture) -> Mixture:
    """Fit a proposal to the region's peak. Gradients are differences, so nothing is compiled.

    From an edge whose Lagrange multiplier is λ the density falls as exp(−λx), so the proposal
    is moved 1/λ inside that edge, and narrowed to the same width.
    """
    size, (mean, cov_factor) = bulk.size, bulk.main_component()
    probes = np.vstack([np.zeros(size), _DIFFERENCE_STEP * np.eye(size)])
    peak = float(logp(mean[None])[0])

    def place(u: Array) -> Array:
        return mean + u @ cov_factor.T

    def jacobian(u: Array) -> Array:
        values = margins(place(u + probes))
        return (values[1:] - values[0]).T / _DIFFERENCE_STEP

    def loss(u: Array) -> tuple[float, Array]:
        logs = logp(place(u + probes))
        if not np.isfinite(logs).all():
            return 1e100, np.zeros(size)
        return peak - logs[0], (logs[0] - logs[1:]) / _DIFFERENCE_STEP

    units = np.maximum(np.linalg.norm(jacobian(np.zeros(size)), axis=1), 1e-300)
    constraint = {
        "type": "ineq",
        "fun": lambda u: margins(place(u[None]))[0] / units,
        "jac": lambda u: jacobian(u) / units[:, None],
    }
    with np.errstate(all="ignore"):
        best = optimize.minimize(
            loss, np.zeros(size), jac=True, constraints=constraint, method="SLSQP", tol=1e-3
        )
        pulls = np.nan_to_num(best.multipliers[:, None] * jacobian(best.x) / units[:, None])
    narrowing = np.linalg.inv(np.linalg.qr(np.vstack([np.eye(size), pulls]), mode="r"))
    centre = place(best.x + narrowing @ (pulls.sum(axis=0) @ narrowing))
    return Mixture.student(centre, cov_factor @ narrowing, bulk.dfs.min())
