"""Correlations, rank tests and A/B tests."""

from functools import partial

import numpy as np
from scipy import special

import bayesmodels as bm
from calibration.sweep import Sweep


def correlation(method, rng, effect, rows, **options):
    """The effect is the slope of y on x, so the correlation comes within 5e-7 of 1."""
    x = rng.normal(size=rows)
    model = bm.correlation(x, rng.normal(effect * x), method=method, **options)
    rho = effect / np.hypot(effect, 1)
    return model, {"rho": rho} if method == "pearson" else {"tau": 2 / np.pi * np.arcsin(rho)}


def rank_sum(rng, effect, rows):
    x, y = np.exp(rng.normal([[effect], [0]], 1, (2, rows // 2)))
    return bm.rank_test(x, y), {"delta": effect}


def signed_rank(rng, effect, rows):
    return bm.rank_test(rng.normal(effect, 1, rows) ** 3), {"delta": effect}


def two_arms(rate, rng, effect, rows):
    """The odds ratio is ``effect``, and about ``rows`` of the rarest outcome occur."""
    p = special.expit(special.logit(rate) + np.log([1, effect]))
    trials = np.round(rows / np.minimum(p, 1 - p)).astype(int)
    truth = {"log_odds_ratio": np.log(effect), "p[0]": p[0], "p[1]": p[1]}
    return bm.ab_test(rng.binomial(trials, p), trials), truth


# Ranks cannot measure an effect so large that no two values are out of order.
SWEEPS = {
    "correlation, Pearson's": Sweep(
        partial(correlation, "pearson"),
        rows=(20, 200, 2000),
        control=partial(correlation, "pearson", prior=bm.Beta(1, 1)),
    ),
    "correlation, Kendall's": Sweep(
        partial(correlation, "kendall"),
        rows=(20, 200, 2000),
        control=partial(correlation, "kendall", variance="null"),
    ),
    "rank-sum test": Sweep(rank_sum, rows=(200,), effects=(0.1, 1, 3)),
    "signed-rank test": Sweep(signed_rank, rows=(200,), effects=(0.1, 1, 2)),
    "A/B test, common events": Sweep(partial(two_arms, 0.3), rows=(10, 200)),
    "A/B test, rare events": Sweep(partial(two_arms, 1e-6), rows=(10, 200)),
}
