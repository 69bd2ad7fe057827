"""Seemingly unrelated regression (SUR), in two steps or iterated, and tests on the errors.

The estimate minimises Σ e′D⁻¹e over the rows' residuals e. An unknown D is E′E / n, from the
residuals of the step before. One step from least squares gives Zellner's estimator, and iterating
gives maximum likelihood (Oberhofer and Kmenta).

References
----------
Zellner (1962). An efficient method of estimating seemingly unrelated regressions and tests for
aggregation bias. Journal of the American Statistical Association 57, 348–368.

Oberhofer and Kmenta (1974). A general procedure for obtaining maximum likelihood estimates in
generalized regression models. Econometrica 42, 579–590.

Breusch and Pagan (1980). The Lagrange multiplier test and its applications to model specification
in econometrics. Review of Economic Studies 47, 239–253.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.options import choice, no_options
from bayesmodels.models.linear.adequacy import approximation_error, r_squared
from bayesmodels.models.multi_output.distributions import row_gradients
from bayesmodels.models.multi_output.noise import KnownNoise, Noise, UnknownNoise
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular
from bayesmodels.spec import frequentist
from bayesmodels.spec.checks import LEVEL, Check, at_level
from bayesmodels.spec.frequentist import Estimates, Test

_METHODS = {
    "iterated": "iterated SUR, which is maximum likelihood",
    "two-step": "two-step SUR",
    "ols": "least squares, as if the errors were independent",
}
# Convergence is linear, and slow where the residuals' covariance is nearly singular.
_MAX_ROUNDS = 5000


@dataclass(frozen=True, eq=False)
class Equations:
    """What the classical estimators need of a system, whether its means are linear or not."""

    values: Array
    """The outputs, which are NaN where they are missing."""
    noise: Noise
    variances: Array
    """Rough ones of the errors, which weight the first step."""
    residuals: Callable[[Array], Array]
    """From coefficients to the residuals of `values`."""
    solve: Callable[[Array], tuple[Array, LeastSquares]]
    """From covariances to the generalised least-squares estimate, and the whitened problem."""
    tolerance: float
    """How closely `solve` finds its estimate, in standard errors."""


def estimates(
    equations: Equations,
    labels: list[str],
    null: Region | None,
    quantiles: Array,
    method: str = "iterated",
    **options: Any,
) -> Estimates:
    """Estimate a system by generalised least squares.

    Parameters
    ----------
    equations : Equations
        The system.
    labels : list of str
        Those of the coefficients, then those of the covariance if it is unknown.
    null : Region or None
        Equalities on the coefficients, for a Wald test.
    quantiles : ndarray
        The probabilities at the ends of each interval.
    method : {"iterated", "two-step", "ols"}
        How an unknown covariance is estimated.
    **options
        Refused by name.

    Returns
    -------
    Estimates
        The table, the log likelihood and the test.
    """
    no_options("classical", options, "method")
    choice(method, "method", tuple(_METHODS))
    noise = equations.noise
    if isinstance(noise, KnownNoise):
        name = "generalised least squares"
        estimate, squares = equations.solve(noise.matrices)
        deviance = squares.rows * np.log(2 * np.pi) + squares.residual_squares - squares.log_weight
        log_likelihood = -float(deviance) / 2
        rest = []
    else:
        name = _METHODS[method]
        estimate, squares = _iterate(equations, noise.independent(), None)
        if method != "ols":
            rounds = 1 if method == "two-step" else _MAX_ROUNDS
            estimate, squares = _iterate(equations, noise, estimate, rounds)
        log_likelihood, covariance = noise.estimate(equations.residuals(estimate))
        rest = [_covariance_table(equations.values, covariance, labels[len(estimate) :], quantiles)]
    cov_factor = invert_triangular(squares.root)
    se = np.linalg.norm(cov_factor, axis=1)
    table = pd.concat(
        [
            frequentist.estimate_table(labels[: len(estimate)], estimate, se, np.inf, quantiles),
            *rest,
        ]
    )
    test = None if null is None else _wald(null, estimate, cov_factor)
    return Estimates(name, table, float(log_likelihood), test, _details(equations, estimate))


def _details(equations: Equations, estimate: Array) -> dict[str, float]:
    values = equations.values
    fitted = values - equations.residuals(estimate)
    details = {"r_squared": r_squared(values, fitted)[-1]}
    error = approximation_error(values, fitted)
    return details if error is None else details | {"approximation_error": error}


def _iterate(
    equations: Equations, noise: UnknownNoise, start: Array | None, rounds: int = _MAX_ROUNDS
) -> tuple[Array, LeastSquares]:
    """Alternate between the covariance and the coefficients."""
    estimate = equations.solve(np.diag(equations.variances)[None])[0] if start is None else start
    for _ in range(rounds):
        log_likelihood, covariance = noise.estimate(equations.residuals(estimate))
        exact = np.diag(covariance) <= 1e-24 * np.nanmean(equations.values**2, axis=0)
        if not np.isfinite(log_likelihood) or exact.any():
            raise InputError(
                "The residuals' covariance is singular, so the likelihood has no maximum: there "
                "are too few rows for these outputs and inputs. Use method='two-step' or 'ols', "
                "covariance='diagonal', or bm.fit."
            )
        last = estimate
        estimate, squares = equations.solve(covariance[None])
        rounding = 1e-13 * np.linalg.norm(squares.root * estimate)
        if (
            rounds == 1
            or np.linalg.norm(squares.root @ (estimate - last)) < equations.tolerance + rounding
        ):
            return estimate, squares
    raise InputError(f"Iterated SUR did not settle in {rounds} rounds. Use method='two-step'.")


def _covariance_table(
    values: Array, covariance: Array, labels: list[str], quantiles: Array
) -> pd.DataFrame:
    """Use the variance (σ_ij² + σ_ii σ_jj) / n, and χ² intervals on the diagonal."""
    seen = (~np.isnan(values)).astype(float)
    variances = np.diag(covariance)
    rows = seen.T @ seen
    with np.errstate(divide="ignore"):  # Two outputs may never be observed together.
        se = np.sqrt((covariance**2 + np.outer(variances, variances)) / rows) * (covariance != 0)
    table = frequentist.estimate_table(labels, covariance.ravel(), se.ravel(), np.inf, quantiles)
    ends = frequentist.sigma_table(
        labels[:: len(rows) + 1], variances**0.5, np.diag(rows), quantiles
    )
    table.loc[ends.index, ["lower", "upper"]] = ends[["lower", "upper"]] ** 2
    return table


def _wald(null: Region, estimate: Array, cov_factor: Array) -> Test:
    if null.involved[-1] >= len(estimate):
        raise InputError("The classical tests of a system are of coefficients, or 'independence'.")
    return frequentist.wald_test(null.leading(len(estimate)), estimate, cov_factor)


def separate_residuals(equations: Equations) -> Array:
    """Return the residuals of least squares with independent errors."""
    assert isinstance(equations.noise, UnknownNoise)
    return equations.residuals(_iterate(equations, equations.noise.independent(), None)[0])


def breusch_pagan(residuals: Array) -> Test:
    """Test for correlated errors by Σ n r² over the pairs of outputs (Breusch and Pagan, 1980)."""
    seen, filled = ~np.isnan(residuals) * 1.0, np.nan_to_num(residuals)
    rows, squares = seen.T @ seen, (filled**2).T @ seen
    pairs = np.triu(squares * squares.T > 0, 1)
    if not pairs.any():
        raise InputError("A test of independence needs two outputs that are observed together.")
    statistic = float(
        np.sum((rows * (filled.T @ filled) ** 2)[pairs] / (squares * squares.T)[pairs])
    )
    df = int(pairs.sum())
    return Test("Breusch-Pagan test", float(special.chdtrc(df, statistic)), statistic, (df,))


def noise_checks(noise: Noise, residuals: Array, coefficients: int) -> list[Check]:
    """Test what was assumed of the covariance: its known value, or that it is diagonal."""
    seen = ~np.isnan(residuals)
    if isinstance(noise, KnownNoise) and (df := int(seen.sum()) - coefficients) > 0:
        gradient = row_gradients(residuals, noise.matrices, np.ones(len(residuals)))[0]
        statistic = float(-np.nansum(gradient * residuals))
        p = float(2 * min(special.chdtr(df, statistic), special.chdtrc(df, statistic)))
        size = "as large as" if p >= LEVEL else "larger than" if statistic > df else "smaller than"
        verdict = f"the residuals are {size} the covariance says (χ² = {statistic:.4g} on {df} df)"
        return [Check("χ² test p-value", p, f"{verdict}, {at_level(LEVEL)}", p >= LEVEL)]
    if isinstance(noise, UnknownNoise) and noise.is_diagonal and (seen.sum(axis=1) > 1).any():
        p = breusch_pagan(residuals).p_value
        verdict = "no sign of correlated errors" if p >= LEVEL else "the errors are correlated"
        return [Check("independence p-value", p, f"{verdict}, {at_level(LEVEL)}", p >= LEVEL)]
    return []
