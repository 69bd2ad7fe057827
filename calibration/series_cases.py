"""Cases of time series, under the same rules as `cases`."""

import numpy as np
from scipy import linalg, signal
from statsmodels.tsa.arima_process import arma_acovf

import bayesmodels as bm
from calibration.trials import Case, on_one_side


def stationary_coefficients(rng, order):
    """Turn uniform partial autocorrelations into coefficients, by Durbin and Levinson."""
    coefficients = np.empty(0)
    for partial_correlation in rng.uniform(-1, 1, order):
        coefficients = coefficients - partial_correlation * coefficients[::-1]
        coefficients = np.append(coefficients, partial_correlation)
    return coefficients


def series(rng, ar, ma, length=40):
    """Draw from the stationary distribution, through the state's own covariance."""
    size = max(len(ar), len(ma) + 1)
    step, loading = np.eye(size, k=1), np.pad([1, *ma], (0, size - len(ma) - 1))
    step[: len(ar), 0] = ar
    covariance = linalg.solve_discrete_lyapunov(step, np.outer(loading, loading))
    start = step @ rng.multivariate_normal(np.zeros(size), covariance, check_valid="ignore")
    sides = np.append(loading, 0), np.append(1, -step[:, 0])
    return signal.lfilter(*sides, rng.normal(size=length), zi=start)[0]


def arma(rng, null):
    ar, ma = stationary_coefficients(rng, 1), -stationary_coefficients(rng, 1) * (not null)
    y = series(rng, ar, ma)
    y[[7, 20, 21]] = np.nan
    return bm.arma(y, 1, 1), {"ar": ar, "ma": ma, "mu": 0, "sigma": 1}


def zellner_siow(rng, columns, ar, ma, has_mean=True):
    """Draw coefficients from the default prior, through the dense covariance of the errors."""
    rows, size = len(columns), columns[0].size
    if rng.random() < size / (size + 9):
        ar, ma = [1 - 1 / rows], []
    covariance = linalg.toeplitz(arma_acovf(np.r_[1, -np.array(ar)], np.r_[1, ma], rows))
    design = np.column_stack([np.ones((rows, int(has_mean))), columns])
    shape = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))[has_mean:, has_mean:]
    return rng.multivariate_normal(np.zeros(len(shape)), rows / rng.chisquare(1) * shape)


def seasonal_with_a_regressor(rng, null):
    ar, seasonal = rng.uniform(-1, 1, 2)
    x, ma = rng.normal(size=41).cumsum(), [0, 0, 0, seasonal]
    beta = 0.0 if null else zellner_siow(rng, np.diff(x), [ar], ma)[0]
    y = np.append(0, series(rng, [ar], ma).cumsum()) + beta * x
    model = bm.ar(y, 1, d=1, seasonal=(0, 0, 1, 4), exog=x)
    return model, {"ar": ar, "seasonal_ma": seasonal, "mu": 0, "beta": beta, "sigma": 1}


def trend_and_step(rng, null):
    ar, t = rng.uniform(-1, 1, 1), np.arange(40)
    columns = np.column_stack([t, t >= 20])
    beta, free = np.zeros(2), 1 if null else 2
    beta[:free] = zellner_siow(rng, columns[:, :free], ar, [])
    y = series(rng, ar, []) + columns @ beta
    return bm.ar(y, 1, exog=columns), {"ar": ar, "mu": 0, "beta": beta, "sigma": 1}


def inverse_roots(rng, null):
    roots = rng.uniform(-1, 1, 2) * [1, not null]
    if not null and rng.random() < 0.5:
        roots = np.sqrt(rng.random()) * np.exp(np.array([1j, -1j]) * np.pi * rng.random())
    ar = -np.poly(roots)[1:].real
    return bm.ar(series(rng, ar, []), 2, prior=bm.InverseRoots()), {"ar": ar, "sigma": 1}


def orders(rng, null):
    p, q = rng.integers(3), rng.integers(2)
    y = series(rng, stationary_coefficients(rng, p), -stationary_coefficients(rng, q))
    return bm.arma(y, 2, 1), {"p": p, "q": q}


def unit_root_and_trend(rng, null):
    p, d, trend = rng.integers(2, size=3)
    ar, rows = stationary_coefficients(rng, p), 40 - d
    column = np.ones(rows) if d else np.arange(rows)
    y = series(rng, ar, [], rows) + trend * zellner_siow(rng, column, ar, [], not d) * column
    y = np.append(0, y.cumsum()) if d else y
    return bm.ar(y, 1, d=(0, 1)), {"p": p, "d": d, "trend": trend}


CASES = {
    "ARMA(1,1), 40 points with gaps": Case(arma, "ma[1] = 0"),
    "ARMA(1,1), the sign of a lag": Case(on_one_side(arma, lambda t: t["ar"][0] > 0), "ar[1] > 0"),
    "Seasonal ARIMA with a regressor": Case(seasonal_with_a_regressor, "x1 = 0"),
    "AR(1) with a trend and a step": Case(trend_and_step, "x2 = 0"),
    "AR(2) by reversible jump, 40 points": Case(inverse_roots, method="reversible-jump"),
    "Search of ARMA orders, 40 points": Case(orders, search="auto"),
    "Search of a unit root and a trend, 40 points": Case(unit_root_and_trend, search="auto"),
}
