"""The smaller models that equalities name, and the prior probability of inequalities.

Setting a polynomial's last lags to 0 names the model of lower order, with its own prior. Equalities
on the regressors are substituted into the series: β = offset + basis γ.

The Bayes factor of inequalities against the full model is their posterior probability over their
prior probability (the encompassing prior). This module gives the second.

References
----------
Klugkist, I. and Hoijtink, H. (2007). The Bayes factor for inequality and about equality constrained
models. Computational Statistics and Data Analysis 51, 6367-6379.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.models.arma.lag_polynomials import (
    BLOCKS,
    SIGNS,
    Orders,
    draw_slots,
    from_partials,
    from_slots,
    whole,
)
from bayesmodels.models.arma.process import Process
from bayesmodels.models.arma.regressors import (
    IndependentNormal,
    WhitenedStudent,
    Zellner,
)
from bayesmodels.models.linear import coefficients
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.least_squares import invert_triangular
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.polytope import polytope_probability
from bayesmodels.spec.posterior import share_of_draws, share_of_points

# An average over the prior on the lags is made so many times, to measure its error.
_REPLICATES = 16
# Each replicate takes at most so many draws of that prior, as each needs a pass of the filter.
_DRAWS_PER_REPLICATE = 128


def _betas(process: Process, parameters: Parameters, region: Region) -> slice:
    """Return where β lies among the parameters, refusing a hypothesis about mu or sigma."""
    for name in "mu", "missing", "sigma":
        if name in parameters.variables and set(parameters.names[name]) & set(region.involved):
            raise UndefinedBayesFactor(
                f"There is no Bayes factor for a hypothesis about {name}, whose prior is improper. "
                "Use fit.probability or fit.interval."
            )
    return slice(-1 - process.exog.shape[1], -1)


def restricted(
    process: Process, parameters: Parameters, equalities: Region
) -> tuple[Process, list[int]]:
    """Drop trailing lags, and substitute linear constraints on the regressors.

    Returns the smaller process, and the positions of the regressors that stay free.
    """
    betas = _betas(process, parameters, equalities)
    labels = parameters.labels
    offset, basis, free = equalities.solve()
    lags = dict.fromkeys(BLOCKS, 0)
    for name, place in process.orders.blocks.items():
        is_kept = np.isin(np.arange(place.start, place.stop), free)
        is_tied = np.count_nonzero(basis[:, np.isin(free, range(place.start, place.stop))])
        if offset[place].any() or basis[place][~is_kept].any() or is_tied > is_kept.sum():
            raise InputError(
                f"An equality can only set the last lags of {name} to 0, which names a lower "
                "order. For other values, test an interval such as '0.4 < ar[1] < 0.6'."
            )
        lags[name] = int(is_kept.sum())
        if not is_kept[: lags[name]].all():
            raise InputError(
                f"{labels[place][is_kept.argmin()]} cannot be zero while a later lag is free, as "
                f"the prior has no such model. Set the lags up to {labels[place][-1]} to 0 too."
            )
    smaller = process.with_lags(tuple(lags.values()))
    if process.beta_prior is None:
        return smaller, []
    positions = np.arange(len(labels))[betas]
    is_free = np.isin(positions, free)
    offset, basis = offset[betas], basis[betas][:, np.isin(free, positions)]
    kept = np.flatnonzero(is_free)
    return smaller.substituted(offset, basis, kept), kept.tolist()


def prior_probability(
    process: Process,
    parameters: Parameters,
    on_roots: bool,
    region: Region,
    rng: np.random.Generator,
) -> Estimate:
    """Count draws of the lags' prior, and integrate that of the regressors given the lags."""
    betas = _betas(process, parameters, region)
    prior = process.beta_prior
    on_lags, on_betas = region.rows[:, : process.orders.size].any(1), region.rows[:, betas].any(1)
    if (on_lags & on_betas).any():
        raise coefficients.no_prior_probability(
            "one inequality compares a lag with a regressor, which has other units",
            "give each an inequality of its own",
        )
    of_lags, of_betas = _part(region, on_lags), _part(region, on_betas)
    of_betas = replace(of_betas, rows=of_betas.rows[:, betas])
    found = Estimate(0.0)
    if prior is not None and len(of_betas):
        if not (
            isinstance(prior, IndependentNormal) or coefficients.centred_on(of_betas, prior.mean)
        ):
            raise coefficients.no_prior_probability(
                "the prior on beta scales with sigma, whose prior is improper",
                "compare coefficients with the prior's mean or with each other, or pass "
                "prior={'beta': Normal(mean, sd)}",
            )
        if isinstance(prior, Zellner | IndependentNormal):
            cov_factor = invert_triangular(prior.precision_chol)
        elif len(of_betas) == 1:
            cov_factor = np.eye(len(prior.mean))  # One sign has the probability 1/2 at any scale.
        else:
            return _averaged_over_lags(process, on_roots, of_lags, of_betas, rng)
        found = coefficients.elliptical_probability(of_betas, prior.mean, cov_factor, rng)
    if len(of_lags):
        found *= share_of_draws(
            of_lags, parameters, partial(draw_lags, process.orders, on_roots, rng)
        )
    return found


def _part(region: Region, is_kept: Array) -> Region:
    constraints = (constraint for constraint, on in zip(region, is_kept, strict=True) if on)
    return Region.of(constraints, region.rows.shape[1])


def _averaged_over_lags(
    process: Process, on_roots: bool, of_lags: Region, of_betas: Region, rng: np.random.Generator
) -> Estimate:
    """Return P(lags in A) E[P(β in B | lags) | lags in A], where the lags shape the prior on β."""
    wanted = _REPLICATES * _DRAWS_PER_REPLICATE
    if not process.orders.size:
        chols = process.regressions(process.factors(np.empty((1, 0)))[0]).root
        return _cone_probability(process, of_betas, chols, rng)
    of_rows = replace(of_lags, rows=of_lags.rows[:, : process.orders.size] * process.orders.signs)
    inside: list[Array] = []

    def draw_and_keep(count: int) -> Array:
        rows = np.hstack(
            [SIGNS[name] * a for name, a in draw_lags(process.orders, on_roots, rng, count).items()]
        )
        if sum(map(len, inside)) < wanted:
            inside.append(rows[of_rows.contains(rows)])
        return rows

    share = Estimate(0.0)
    if len(of_rows):
        share = share_of_points(of_rows, draw_and_keep)
    else:
        draw_and_keep(wanted)
    chols = process.regressions(process.factors(np.vstack(inside)[:wanted])[0]).root
    chols = chols[np.isfinite(chols).all(axis=(1, 2))]
    if len(chols) < 2:
        # Too few draws fell in A, so its probability serves as an upper bound.
        return replace(share, side=-1)
    parts = np.array_split(chols, min(_REPLICATES, len(chols)))
    logs = [_cone_probability(process, of_betas, part, rng).log for part in parts]
    return share * Estimate.mean(np.array(logs))


def _cone_probability(
    process: Process, cone: Region, chols: Array, rng: np.random.Generator
) -> Estimate:
    """Average the probability of a cone over some Cholesky factors of the information about β.

    Neither g nor σ changes that probability, so a normal stands for each Student.
    """
    prior = process.beta_prior
    assert isinstance(prior, WhitenedStudent)
    weights = np.append(np.full(len(chols), prior.weights[0] / len(chols)), prior.weights[1])
    loadings = cone.rows @ invert_triangular(np.vstack([chols, prior.gram_chol[None]]))
    lower, upper = (np.tile(end, (len(weights), 1)) for end in (cone.lower, cone.upper))
    return polytope_probability(np.log(weights), loadings, lower, upper, np.inf, rng)


def draw_lags(orders: Orders, on_roots: bool, rng: np.random.Generator, count: int) -> Draws:
    """Draw the coefficients of each polynomial from their prior."""

    def polynomials(order: int) -> np.ndarray:
        if on_roots:
            return from_slots(draw_slots(rng, (count,), order))
        return from_partials(rng.uniform(-1, 1, (count, order)), whole(order))

    blocks = orders.blocks.items()
    return {name: SIGNS[name] * polynomials(at.stop - at.start) for name, at in blocks}
