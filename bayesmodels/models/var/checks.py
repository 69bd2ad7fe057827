"""Checks of a VAR by its one-step errors, which are independent and normal, and by its roots."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from bayesmodels.models.arma.prediction import ljung_box
from bayesmodels.models.var.dynamics import largest_roots
from bayesmodels.models.var.lags import lagged_blocks
from bayesmodels.models.var.posterior import as_stacked
from bayesmodels.numerics.arrays import Array, Draws, thinned
from bayesmodels.spec.checks import LEVEL, Check, at_level

# The roots of so many draws give a share to within 0.035. Each costs the cube of its state's size.
_ROOT_DRAWS = 200
_ROOT_WORK = 2**29


def residuals(draws: Draws, values: Array) -> Array:
    """Return the errors at the posterior mean, in their standard deviations, by row and series."""
    mean = {name: each.mean(axis=0, keepdims=True) for name, each in draws.items()}
    lags, stacked = draws["coefficients"].shape[1], as_stacked(mean)[0]
    errors = np.vstack([y - design @ stacked for design, y in lagged_blocks(values, lags)])
    return errors / np.sqrt(np.diag(mean["covariance"][0]))


def _ljung_box(errors: Array, lags: int) -> Array:
    """Shrinkage fits less than a whole coefficient for each lag, so no df are taken off."""
    return np.array([ljung_box(column, lags) for column in errors.T])


def check_fit(draws: Draws, values: Array, names: Sequence[str]) -> list[Check]:
    """Test each series' errors, and report the worst series by Bonferroni's rule."""
    errors = residuals(draws, values)
    lags = max(min(12, len(errors) // 4), 1)
    tests = {
        "residual autocorrelation (Ljung-Box p)": (
            _ljung_box(errors, lags),
            f"none is found at lags 1 to {lags}",
            "are still correlated: raise the lags, or take out the season",
        ),
        "changing variance (Ljung-Box p of squares)": (
            _ljung_box(errors**2, lags),
            "no change in the size of the residuals is found",
            "are larger at some times than at others, when the intervals are too narrow",
        ),
        "normal residuals (Jarque-Bera p)": (
            stats.jarque_bera(errors, axis=0).pvalue,
            "no departure from normality is found",
            "are skewed or have outliers, which the intervals do not allow for",
        ),
    }
    checks = []
    for name, (p_values, fine, trouble) in tests.items():
        p = float(min(len(names) * p_values.min(), 1.0))
        verdict = f"the residuals of {names[p_values.argmin()]} {trouble}"
        verdict = f"{fine}, {at_level(LEVEL)}" if p >= LEVEL else verdict
        checks.append(Check(name, p, verdict, p >= LEVEL))
    coefficients = draws["coefficients"]
    count = np.clip(_ROOT_WORK // coefficients[0, :, 0].size ** 3, 20, _ROOT_DRAWS)
    roots = largest_roots(thinned(coefficients, count))
    verdict = f"the series are stationary in {np.mean(roots < 1):.0%} of the draws"
    return [*checks, Check("largest root", float(np.median(roots)), verdict, None)]
