"""Cases of time series, Markov models and systems, under the same rules as `cases`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, signal

import bayesmodels as bm
from calibration.trials import Case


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
    else:
        mu, sigma = np.sort(rng.normal(0, 1.5, states)), rng.gamma(3, 1 / 2, states) ** -0.5
        truth, prior = {"mu": mu, "sigma": sigma}, {"mu": bm.Normal(0, 1.5), "variance": (3, 2)}
        y = rng.normal(mu[visited], sigma[visited])
    return bm.hmm(y, 2, emission=emission, prior=prior), truth | {"transition": transition}


def state_count(rng, null):
    states = rng.integers(1, 3)
    return hidden("poisson", rng, null, states)[0], {"states": states}


def system(covariance, rows, rng, null):
    beta, known = rng.normal(size=4) * [1, 1, 1, not null], np.array([[1, 0.7], [0.7, 1]])
    x = rng.normal(size=(2, rows))
    errors = rng.multivariate_normal([0, 0], np.eye(2) if covariance == "diagonal" else known, rows)
    y = beta[::2] + x.T * beta[1::2] + errors
    y[0, 0] = y[1:3, 1] = np.nan
    data = pd.DataFrame(np.hstack([x.T, y]), columns=["a", "b", "u", "v"])
    is_known = covariance == "known"
    options = {"covariance": known, "prior": bm.Normal(0, 1)} if is_known else {}
    options = {"covariance": covariance, "prior": bm.Flat()} | options
    return bm.multi_output(["u ~ a", "v ~ b"], data, **options), {"beta": beta}


CASES = {
    "ARMA(1,1), 40 points with gaps": Case(arma, "ma[1] = 0"),
    "AR(2) by reversible jump, 40 points": Case(inverse_roots, method="reversible-jump"),
    "Search of ARMA orders, 40 points": Case(orders, search="auto"),
    "Markov chain, 20 steps": Case(chain, "independence"),
    "Normal HMM, overlapping states": Case(partial(hidden, "normal")),
    "Poisson HMM, overlapping states": Case(partial(hidden, "poisson")),
    "Search of state counts": Case(state_count, search="auto"),
    "System with a known covariance, 8 rows": Case(partial(system, "known", 8), "v:b = 0"),
    "System with a diagonal covariance, 8 rows": Case(partial(system, "diagonal", 8)),
    "System with a full covariance, 80 rows": Case(partial(system, "full", 80)),
}
