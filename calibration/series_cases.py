"""Cases of time series and Markov models, under the same rules as `cases`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, signal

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


def seasonal_with_a_regressor(rng, null):
    ar, seasonal = rng.uniform(-1, 1, 2)
    x = rng.normal(size=41).cumsum()
    beta = 0.0 if null else rng.normal() / np.diff(x).std()
    y = np.append(0, series(rng, [ar], [0, 0, 0, seasonal]).cumsum()) + beta * x
    model = bm.ar(y, 1, d=1, seasonal=(0, 0, 1, 4), exog=x)
    return model, {"ar": ar, "seasonal_ma": seasonal, "mu": 0, "beta": beta, "sigma": 1}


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


def path(rng, initial, transition, length):
    states = [rng.choice(len(initial), p=initial)]
    for _ in range(length - 1):
        states.append(rng.choice(len(initial), p=transition[states[-1]]))
    return np.array(states)


def chain(rng, null):
    transition = rng.dirichlet(np.ones(3), 3)[[0, 0, 0] if null else [0, 1, 2]]
    model = bm.markov_chain(path(rng, [1, 0, 0], transition, 20), states=[0, 1, 2])
    return model, {"transition": transition}


def hidden(emission, rng, null, states=2):
    initial, transition = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    visited = path(rng, initial, transition, 40)
    if emission == "poisson":
        truth, prior = {"rate": np.sort(rng.gamma(2, 2, states))}, {"rate": (2, 0.5)}
        y = rng.poisson(truth["rate"][visited])
    elif emission == "categorical":
        shares = rng.dirichlet(np.ones(3), states)
        truth, prior = {"emission": shares[np.argsort(shares @ np.arange(3))]}, None
        y = pd.Categorical([rng.choice(3, p=p) for p in truth["emission"][visited]], range(3))
    else:
        mu, sigma = np.sort(rng.normal(0, 1.5, states)), rng.gamma(3, 1 / 2, states) ** -0.5
        truth, prior = {"mu": mu, "sigma": sigma}, {"mu": bm.Normal(0, 1.5), "variance": (3, 2)}
        y = rng.normal(mu[visited], sigma[visited])
    return bm.hmm(y, max(states, 2), emission=emission, prior=prior), truth | {
        "transition": transition
    }


def state_count(rng, null):
    states = rng.integers(1, 3)
    return hidden("poisson", rng, null, states)[0], {"states": states}


CASES = {
    "ARMA(1,1), 40 points with gaps": Case(arma, "ma[1] = 0"),
    "ARMA(1,1), the sign of a lag": Case(on_one_side(arma, lambda t: t["ar"][0] > 0), "ar[1] > 0"),
    "Seasonal ARIMA with a regressor": Case(seasonal_with_a_regressor, "x1 = 0"),
    "AR(2) by reversible jump, 40 points": Case(inverse_roots, method="reversible-jump"),
    "Search of ARMA orders, 40 points": Case(orders, search="auto"),
    "Markov chain, 20 steps": Case(chain, "independence"),
    "Normal HMM, overlapping states": Case(partial(hidden, "normal")),
    "Poisson HMM, overlapping states": Case(
        on_one_side(partial(hidden, "poisson"), lambda t: t["rate"][1] > 5), "rate[1] > 5"
    ),
    "Poisson HMM, 3 states": Case(partial(hidden, "poisson", states=3)),
    "Categorical HMM": Case(partial(hidden, "categorical")),
    "Search of state counts": Case(state_count, search="auto"),
}
