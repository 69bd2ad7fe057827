"""Exact search over all subsets, against R's BMS and BayesFactor."""

import tracemalloc

import numpy as np

import bayesmodels as bm
from benchmarks.measure import in_r, regression_data, time_line, timed


def select(data, prior):
    selection = bm.select(bm.regression("y ~ .", data, prior=prior), model_prior=bm.Bernoulli(0.5))
    return selection.inclusion, selection.models


def run():
    data = regression_data(200, 20)
    ours, (inclusion, _) = timed(lambda: select(data, bm.GPrior()))
    theirs, expected = in_r(
        "library(BMS)",
        "bms(d[c(21, 1:20)], g='UIP', mprior='uniform', mcmc='enumerate', user.int=FALSE)",
        "coef(result, order.by.pip=FALSE)[, 'PIP']",
        data,
    )
    gap = np.abs(inclusion.posterior - expected).max()
    yield time_line(
        "`select`, 20 predictors, fixed g", "BMS", theirs, ours, f"inclusion to {gap:.0e}"
    )

    data = regression_data(200, 17)
    ours, (_, models) = timed(lambda: select(data, bm.ZellnerSiow()))
    theirs, expected = in_r(
        "library(BayesFactor); options(BFMaxModels=2^18)",
        "regressionBF(y ~ ., d, rscaleCont=1, progress=FALSE)",
        "head(sort(result@bayesFactor$bf, decreasing=TRUE), 100)",
        data,
    )
    agreement = f"top 100 log BFs to {np.abs(models.log_bf[:100] - expected).max():.0e}"
    yield time_line("`select`, 17 predictors, Zellner-Siow", "BayesFactor", theirs, ours, agreement)

    for count in 20, 25:
        data = regression_data(200, count)
        seconds, _ = timed(lambda data=data: select(data, bm.ZellnerSiow()), 1)
        tracemalloc.start()
        select(data, bm.ZellnerSiow())
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        job = f"`select`, {count} predictors, Zellner-Siow"
        yield f"| {job} | none | | {seconds:.2g} s | | peak memory {peak:.0f} MB |"
