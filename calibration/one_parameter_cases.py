"""Cases of correlations, rank tests and A/B tests, under the same rules as `cases`."""

from functools import partial

import numpy as np
from scipy import special

import bayesmodels as bm
from calibration.trials import Case


def pearson(rows, controls, rng, null):
    rho = 0.0 if null else rng.uniform(-1, 1)
    x, noise, *given = rng.normal(size=(2 + controls, rows))
    y = rho * x + np.sqrt(1 - rho**2) * noise
    shared = 3 * sum(given)
    model = bm.correlation(x + shared, y - shared, given=given or None, prior=bm.Beta(1, 1))
    return model, {"rho": rho}


def kendall(rng, null, rows=50):
    """Normal pairs, which test the normal approximations for tau-b too."""
    rho = 0.0 if null else rng.uniform(-1, 1)
    x, noise = rng.normal(size=(2, rows))
    model = bm.correlation(x, rho * x + np.sqrt(1 - rho**2) * noise, method="kendall")
    return model, {"tau": 2 / np.pi * np.arcsin(rho)}


def rank_sum(values, rng, null):
    """The values, which may tie, are dealt out in the order of the scores."""
    delta = 0.0 if null else 0.5**0.5 * rng.standard_cauchy()
    scores = rng.normal(np.repeat([delta, 0], [4, len(values) - 4]))
    dealt = np.array(values)[scores.argsort().argsort()]
    return bm.rank_test(dealt[:4], dealt[4:]), {"delta": delta}


def signed_rank(magnitudes, rng, null):
    delta = 0.0 if null else 0.5**0.5 * rng.standard_cauchy()
    scores = rng.normal(delta, 1, len(magnitudes))
    dealt = np.sign(scores) * np.array(magnitudes)[np.abs(scores).argsort().argsort()]
    return bm.rank_test(dealt), {"delta": delta}


def two_arms(rng, null):
    psi = 0.0 if null else rng.standard_t(3)
    p = special.expit(rng.normal(0, 5) + np.array([-psi, psi]) / 2)
    return bm.ab_test(rng.binomial([15, 40], p), [15, 40]), {"log_odds_ratio": psi, "p": p}


CASES = {
    "Correlation, 5 pairs": Case(partial(pearson, 5, 0), "rho = 0"),
    "Correlation, 8 pairs given 3 controls": Case(partial(pearson, 8, 3), "rho = 0"),
    "Correlation, Kendall's": Case(kendall, "tau = 0"),
    "Rank-sum, 4 and 6 values": Case(partial(rank_sum, range(10)), "delta = 0"),
    "Rank-sum, 12 values on 3 levels": Case(
        partial(rank_sum, np.repeat([1, 2, 3], 4)), "delta = 0"
    ),
    "Signed-rank, ties and zeros": Case(
        partial(signed_rank, [0, 0, 1, 1, 1, 2, 3, 3]), "delta = 0"
    ),
    "A/B test, 15 and 40 trials": Case(two_arms, "log_odds_ratio = 0"),
}
