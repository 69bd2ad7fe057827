"""Predictions and forecasts of a series, and checks of a fit by its prediction errors and roots.

Given a draw, a value is normal about its prediction from the past, and the Kalman filter gives both
moments. The posterior predictive distribution is the equal mixture of those normals over the draws,
so no noise is simulated. A forecast is the prediction of a missing value after the series' end.
Under a log transform those normals are of log y. Joint paths let the filter draw each error
in turn.

Under the model the standardised one-step errors are independent N(0, 1), which the checks test.

References
----------
Ljung, G. M. and Box, G. E. P. (1978). On a measure of lack of fit in time series models.
Biometrika 65, 297-303.

Jarque, C. M. and Bera, A. K. (1987). A test for normality of observations and regression
residuals. International Statistical Review 55, 163-172.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import listing
from bayesmodels.models.arma.filter import run_filter
from bayesmodels.models.arma.lag_polynomials import SIGNS, inverse_roots
from bayesmodels.models.arma.process import Process, as_rows
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.lanes import WIDTH, whole_groups
from bayesmodels.numerics.mixtures import normal_mixture_summary
from bayesmodels.spec.checks import LEVEL, Check, at_level
from bayesmodels.spec.posterior import SUMMARY_COLUMNS, summarise_draws, thinned_draws
from bayesmodels.spec.scores import score_normals

# Draws are thinned until times × draws is about this, which bounds the time of a summary.
_MAX_VALUES = 2**20
# However long the series, a mixture keeps so many draws.
_MIN_DRAWS = 200
# One run of the filter records about so many predictions (32 MB), if the series allows.
_MAX_PATH_VALUES = 2**22
# The search for quantiles keeps many arrays of this size, which should fit in the cache.
_MAX_SUMMARY_VALUES = 2**16
# Residuals vary little between draws, so a few give their average.
_RESIDUAL_DRAWS = 200


def moments(
    process: Process, draws: Draws, future: Array, recorded: int, z: Array | None = None
) -> tuple[Array, Array]:
    """Return the mean and sd of the last values given their past, by time and draw.

    The series is first extended by one value for each row of the future's regressors. Those are
    missing or, if there are standard normal ``z`` for them, are their mean plus z times their sd.
    """
    if "d" not in draws:
        return _filtered_moments(process, draws, future, recorded, z)
    means, sds = np.empty((2, recorded, len(draws["d"])))
    for is_own, own, its_draws in by_differencing(process, draws):
        shocks = None if z is None else z[:, is_own]
        found = _filtered_moments(own, its_draws, future, recorded, shocks)
        means[:, is_own], sds[:, is_own] = found
    return means, sds


def by_differencing(process: Process, draws: Draws) -> Iterator[tuple[Array, Process, Draws]]:
    """Split an average over unit roots: yield which draws have each d, their process, and them."""
    assert process.stationary is not None
    for own in process.stationary, process:
        is_own = draws["d"] == own.orders.d
        if is_own.any():
            names = [name for name in draws if name != "mu" or own.has_mean]
            yield is_own, own, {name: draws[name][is_own] for name in names}


def _filtered_moments(
    process: Process, draws: Draws, future: Array, recorded: int, z: Array | None
) -> tuple[Array, Array]:
    rows, linear, sigma = as_rows(process, draws)
    fixed, design = process.undifferenced(np.vstack([process.exog, future]))
    unseen = np.full(len(future), np.nan if z is None else 0.0)
    response = np.append(process.y[process.orders.lost :], unseen) - fixed
    difference, width = -process.orders.differencing[1:], design.shape[1]
    means, sds = np.zeros((2, recorded, len(rows)))
    for part in whole_groups(len(rows), recorded * (width + 2), _MAX_PATH_VALUES):
        shocks = None if z is None else (z[:, part] * sigma[part]).T
        # The filter treats each column alone, so those of a long series are taken a few at a time.
        for some in blocks(max(width, 1), recorded * WIDTH, _MAX_PATH_VALUES):
            columns = np.ascontiguousarray(np.column_stack([design[:, some], response]))
            path = run_filter(rows[part], process.form, difference, columns, recorded, shocks)[2]
            unforeseen = design[-recorded:, some] - path[..., :-2]
            means[:, part] += np.einsum("dtc,dc->td", unforeseen, linear[part, some])
        means[:, part] += path[..., -2].T
        sds[:, part] = np.sqrt(path[..., -1].T) * sigma[part]
    means += fixed[-recorded:, None]
    return means, sds


def _summary(process: Process, means: Array, sds: Array, quantiles: Array) -> Array:
    """Summarise each time's mixture on the scale of y, in blocks so that memory stays bounded."""
    weights = np.full(means.shape[1], 1 / means.shape[1])
    parts = blocks(len(means), len(weights), _MAX_SUMMARY_VALUES)
    table = np.vstack([normal_mixture_summary(weights, means[t], sds[t], quantiles) for t in parts])
    if process.is_log:
        with np.errstate(over="ignore", invalid="ignore"):  # Far ahead, the moments overflow.
            levels = np.exp(means + sds**2 / 2)
            variances = levels.var(axis=1) + np.mean(levels**2 * np.expm1(sds**2), axis=1)
            table[:, 0] = levels.mean(axis=1)
            table[:, 1] = np.sqrt(np.where(np.isnan(variances), np.inf, variances))
            table[:, 2:] = np.exp(table[:, 2:])
    return table


def predict(
    process: Process, index: pd.Index, draws: Draws, quantiles: Array, with_noise: bool
) -> pd.DataFrame:
    """Predict each value from those before it. Values that are only given have no prediction."""
    count = len(process.y) - process.orders.lost - process.given
    draws = thinned_draws(draws, max(_MAX_VALUES // count, _MIN_DRAWS))
    means, sds = moments(process, draws, process.exog[:0], count)
    table = np.full((len(index), 4), np.nan)
    if with_noise:
        table[-count:] = _summary(process, means, sds, quantiles)
    else:
        levels = np.exp(means + sds**2 / 2) if process.is_log else means
        table[-count:] = summarise_draws(levels, quantiles)
    return pd.DataFrame(table, index=index, columns=SUMMARY_COLUMNS)


def _ahead(process: Process, draws: Draws, future: Array) -> tuple[Array, Array]:
    draws = thinned_draws(draws, max(4 * _MAX_VALUES // len(future), _MIN_DRAWS))
    return moments(process, draws, future, len(future))


def forecast(
    process: Process, draws: Draws, future: pd.DataFrame, quantiles: Array
) -> pd.DataFrame:
    """Forecast the series on its own scale, at the times and regressors of ``future``."""
    table = _summary(process, *_ahead(process, draws, future.to_numpy(float)), quantiles)
    return pd.DataFrame(table, index=future.index, columns=SUMMARY_COLUMNS)


def paths(
    process: Process, draws: Draws, future: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Draw one future path for each posterior draw."""
    z = rng.standard_normal((len(future), len(draws["sigma"])))
    means, sds = moments(process, draws, future.to_numpy(float), len(future), z)
    values = (means + sds * z).T
    index = pd.RangeIndex(len(values), name="draw")
    return pd.DataFrame(np.exp(values) if process.is_log else values, index, future.index)


def score(
    process: Process,
    draws: Draws,
    future: pd.DataFrame,
    observed: pd.Series,
    quantiles: Array,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Score the forecast of each later value, from the end of the series."""
    if process.is_log:
        require_positive(observed, "new_data")
    means, sds = _ahead(process, draws, future.to_numpy(float))
    return score_normals(observed, means, sds, quantiles, rng, process.is_log)


def require_positive(series: pd.Series, name: str) -> None:
    """Refuse values that have no log."""
    if (series <= 0).any():
        times = listing(map(str, series.index[series <= 0]), 5)
        raise InputError(f"transform='log' needs values above 0, and {name} is not at {times}.")


def residuals(process: Process, draws: Draws) -> Array:
    """Return the standardised prediction errors, averaged over the draws; NaN at gaps."""
    y = process.y[process.orders.lost + process.given :]
    means, sds = moments(process, thinned_draws(draws, _RESIDUAL_DRAWS), process.exog[:0], len(y))
    return np.mean((y[:, None] - means) / sds, axis=1)


def autocorrelations(values: Array, lags: int) -> tuple[Array, Array]:
    """Return the autocorrelations from lag 1, and their variances under independence."""
    seen, centred = 1.0 * ~np.isnan(values), np.nan_to_num(values - np.nanmean(values))
    sums, pairs = (np.array([x[k:] @ x[:-k] for k in range(1, lags + 1)]) for x in (centred, seen))
    return sums / (centred @ centred), np.maximum(pairs, 1) / (seen.sum() * (seen.sum() + 2))


def checked_lags(process: Process) -> int:
    """Choose how many autocorrelations to look at."""
    wanted = min(max(10, 2 * process.orders.period), process.count // 4)
    return min(max(wanted, process.orders.size + 3), process.count - 1)


def ljung_box(values: Array, lags: int, fitted: int = 0) -> float:
    """Return the p-value of Ljung and Box's test, after ``fitted`` coefficients."""
    correlations, variances = autocorrelations(values, lags)
    return float(special.chdtrc(max(lags - fitted, 1), np.sum(correlations**2 / variances)))


def roots_of(process: Process, draws: Draws) -> dict[str, Array]:
    """Return each polynomial's inverse roots, by draw."""
    return {name: inverse_roots(SIGNS[name] * draws[name]) for name in process.orders.blocks}


def count_complex_roots(process: Process, draws: Draws) -> pd.DataFrame:
    """Tabulate the probability of each number of complex roots, for each polynomial."""
    counts = np.arange(0, max(process.orders.lags) + 1, 2)
    columns = {
        name: np.mean((roots.imag != 0).sum(axis=1)[:, None] == counts, axis=0)
        for name, roots in roots_of(process, draws).items()
    }
    return pd.DataFrame(columns, index=pd.Index(counts, name="complex_roots"))


def check_fit(process: Process, draws: Draws) -> list[Check]:
    """Test the residuals, and look for roots at the unit circle."""
    errors, lags = residuals(process, draws), checked_lags(process)
    z = errors[~np.isnan(errors)]
    z = (z - z.mean()) / z.std()
    jarque_bera = len(z) * (np.mean(z**3) ** 2 / 6 + (np.mean(z**4) - 3) ** 2 / 24)
    # An average over orders has fitted only the lags that are not zero.
    fitted = round(sum((draws[name] != 0).sum(axis=1).mean() for name in process.orders.blocks))
    tests = {
        "residual autocorrelation (Ljung-Box p)": (
            ljung_box(errors, lags, fitted),
            f"none is found at lags 1 to {lags}, {at_level(LEVEL)}",
            "the residuals are still correlated: raise the orders, or add seasonal terms",
        ),
        "changing variance (Ljung-Box p of squares)": (
            ljung_box(errors**2, lags),
            f"no change in the size of the residuals is found, {at_level(LEVEL)}",
            "large residuals cluster, so intervals are too narrow at times: try a transform of y",
        ),
        "normal residuals (Jarque-Bera p)": (
            float(special.chdtrc(2, jarque_bera)),
            f"no departure from normality is found, {at_level(LEVEL)}",
            "the residuals are skewed or have outliers, which the intervals do not allow for",
        ),
    }
    checks = [
        Check(name, p, good if p >= LEVEL else bad, p >= LEVEL)
        for name, (p, good, bad) in tests.items()
    ]
    for name, roots in roots_of(process, draws).items():
        checks.append(_check_largest_root(process, name, roots))
    return checks


def _check_largest_root(process: Process, name: str, roots: Array) -> Check:
    """Judge a polynomial's largest inverse root. Differencing bears only on one that lies at 1."""
    largest = roots[np.arange(len(roots)), np.abs(roots).argmax(axis=1)]
    margin = min(5 / process.count, 0.05)
    check = partial(Check, f"largest {name} root", float(np.median(np.abs(largest))))
    is_near = np.abs(largest) >= 1 - margin
    if is_near.mean() < 0.25:
        return check("clear of the unit circle", True)
    angle = float(np.median(np.abs(np.angle(largest[is_near]))))
    is_seasonal = name.startswith("seasonal")
    step = process.orders.period if is_seasonal else 1
    # A cycle that the series is too short to show twice cannot be told from a trend.
    is_at_one = angle * process.count < 4 * np.pi * step
    if SIGNS[name] < 0:
        advice = ": y may be differenced too often" if is_at_one else ""
        return check(f"near the unit circle{advice}", False)
    if is_at_one:
        remedy = "a seasonal difference" if is_seasonal else "differencing"
        return check(f"near the unit circle: try {remedy}", False)
    period = 2 * np.pi / angle * step
    return check(f"near the unit circle: a lasting cycle of about {period:.3g} steps", None)
