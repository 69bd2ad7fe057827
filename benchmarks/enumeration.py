"""Exact search over all subsets, against R's BMS and BayesFactor."""

import tracemalloc

import numpy as np

import bayesmodels as bm
from benchmarks.measure import in_r, rate_line, regression_data, time_line, timed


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

    # BayesFactor takes over a quarter of an hour on 17 predictors, and longer for each model the
    # more there are. It is timed on 12, and both sides are counted in models per second.
    ours, _ = timed(lambda: select(regression_data(200, 17), bm.ZellnerSiow()))
    data = regression_data(200, 12)
    theirs, expected = in_r(
        "library(BayesFactor)",
        "regressionBF(y ~ ., d, rscaleCont=1, progress=FALSE)",
        "head(sort(result@bayesFactor$bf, decreasing=TRUE), 100)",
        data,
    )
    gap = np.abs(select(data, bm.ZellnerSiow())[1].log_bf[:100] - expected).max()
    job, peer = "`select`, 17 predictors, Zellner-Siow: models", "BayesFactor, on 12 predictors"
    yield rate_line(job, peer, 2**12 / theirs, 2**17 / ours, f"top 100 log BFs to {gap:.0e}")

    for count in 20, 25:
        data = regression_data(200, count)
        seconds, _ = timed(lambda data=data: select(data, bm.ZellnerSiow()), 1)
        tracemalloc.start()
        select(data, bm.ZellnerSiow())
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        job = f"`select`, {count} predictors, Zellner-Siow"
        yield f"| {job} | none | | {seconds:.2g} s | | peak memory {peak:.0f} MB |"
