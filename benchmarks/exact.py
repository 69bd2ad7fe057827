"""Exact fits against sampling the same model, and a large regression against statsmodels."""

import tracemalloc

import arviz as az
import numpy as np
import pymc as pm
import statsmodels.formula.api as smf

import bayesmodels as bm
from benchmarks.measure import regression_data, time_line, timed

SLEEP, CRIME = bm.datasets.load("sleep").extra, bm.datasets.load("uscrime")
MODELS = {
    "proportion": lambda: bm.proportion(26, 100),
    "t test": lambda: bm.mean_difference(SLEEP[:10], SLEEP[10:]),
    "t test with unequal variances": lambda: bm.mean_difference(
        SLEEP[:10], SLEEP[10:], equal_variance=False
    ),
    "regression on 15 predictors": lambda: bm.regression("log(y) ~ .", CRIME),
}


def sampled(build):
    idata = pm.sample(model=build(), chains=4, cores=1, random_seed=1, quiet=True)
    return az.summary(idata, round_to="none")


def run():
    for name, build in MODELS.items():
        ours, exact = timed(lambda build=build: bm.fit(build()).summary())
        theirs, draws = timed(lambda build=build: sampled(build), 3)
        gap = ((exact["mean"] - draws["mean"]) / draws["mcse_mean"]).abs().max()
        peer, agreement = "`pm.sample`, `az.summary`", f"means within {gap:.1f} MCSE"
        yield time_line(f"Factory, `fit`, `summary`: {name}", peer, theirs, ours, agreement)

    data = regression_data(10**6, 20)
    formula = f"y ~ {' + '.join(data.columns[:-1])}"
    ours, _ = timed(lambda: bm.fit(bm.regression(formula, data)).summary(), 3)
    theirs, expected = timed(lambda: smf.ols(formula, data).fit().conf_int(), 3)
    tracemalloc.start()
    summary = bm.fit(bm.regression(formula, data, prior=bm.Flat())).summary()
    peak = tracemalloc.get_traced_memory()[1] / data.memory_usage().sum()
    tracemalloc.stop()
    gap = np.abs(summary.iloc[:-1, 2:].to_numpy() - expected.to_numpy()).max()
    agreement = f"flat-prior intervals to {gap:.0e}; allocates {peak:.1f}× the data"
    yield time_line("Regression, 1,000,000 × 20", "statsmodels OLS", theirs, ours, agreement)
