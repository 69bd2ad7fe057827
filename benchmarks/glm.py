"""Logistic and Poisson regression: least effective draws per second, and the first answer."""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats

import bayesmodels as bm
from benchmarks.measure import in_r, least_effective, predictors, rate_line, time_line, timed

PRIOR = bm.Normal(0, 5)
R_PEERS = {
    "rstanarm": (
        "library(rstanarm)",
        "as.array(stan_glm(y ~ ., {family}, d, prior=normal(0, 5), prior_intercept=normal(0, 5),"
        " chains={chains}, iter={iterations}, refresh=0))",
        "aperm(result, c(2, 1, 3))",
    ),
    "MCMCpack": (
        "library(MCMCpack)",
        "MCMC{model}(y ~ ., d, B0=1/25, burnin=200, mcmc={steps}, tune=0.72)",
        "array(result, c(1, dim(result)))",
    ),
}
FIRST = """
import numpy as np, pandas as pd
rng = np.random.default_rng(); x = rng.normal(size=(1000, 5)); y = rng.random(1000) < 0.4
"""
FIRST_OURS = """
import bayesmodels as bm
bm.fit(bm.glm("y ~ .", pd.DataFrame(x).assign(y=y), family="binomial")).summary()
"""
FIRST_PYMC = """
import arviz as az, pymc as pm
with pm.Model():
    eta = pm.Normal("a", 0, 5) + pm.Data("x", x) @ pm.Normal("b", 0, 5, shape=5)
    pm.Bernoulli("y", logit_p=eta, observed=pm.Data("hits", y))
    az.summary(pm.sample(chains=4, cores=1, quiet=True))
"""


def simulate(rows, family):
    rng, data = np.random.default_rng(rows), predictors(rows, 10, seed=rows)
    eta = data @ rng.normal(0, 0.25, 10)
    y = (
        rng.random(rows) < 1 / (1 + np.exp(-eta))
        if family == "binomial"
        else rng.poisson(np.exp(eta))
    )
    return data.assign(y=y.astype(int))


def with_nutpie(data, family, draws):
    with pm.Model() as model:
        design = np.column_stack([np.ones(len(data)), data.iloc[:, :-1]])
        eta = pm.Data("X", design) @ pm.Normal("beta", 0, 5, shape=11)
        if family == "binomial":
            pm.Bernoulli("y", logit_p=eta, observed=pm.Data("seen", data.y))
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=pm.Data("seen", data.y))
    return sampled(model, draws)


def sampled(model, draws):
    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": 4 if draws >= 1000 else 1, "cores": 1, "seed": 1, "progress_bar": False}
    seconds, idata = timed(lambda: nutpie.sample(compiled, draws=draws, **options), 1)
    return seconds, idata.posterior["beta"].values


def compared(ours, theirs):
    mcse = np.hypot(*(array_stats.mcse(draws.transpose(2, 0, 1)) for draws in (ours, theirs)))
    gap = np.abs((ours.mean((0, 1)) - theirs.mean((0, 1))) / mcse).max()
    return f"means within {gap:.1f} MCSE"


def many_levels(levels):
    """The peer looks up each row's level, as an expert would, and multiplies no dummies."""
    rng, data = np.random.default_rng(levels), predictors(20 * levels, 1)
    codes = np.arange(len(data)) % levels
    rates = np.exp(rng.normal(1, 0.5, levels)[codes] + 0.1 * data.x0)
    data = data.assign(g=pd.Categorical(codes), y=rng.poisson(rates))
    model = partial(bm.glm, "y ~ 0 + g + x0", data, family="poisson", prior=PRIOR)
    seconds, idata = timed(lambda: bm.fit(model(), seed=1).idata, 3)
    ours = idata.posterior["beta"].values
    with pm.Model() as by_hand:
        beta = pm.Normal("beta", 0, 5, shape=levels + 1)
        pm.Poisson("y", pm.math.exp(beta[codes] + beta[-1] * data.x0.values), observed=data.y)
    took, theirs = sampled(by_hand, 1000)
    job = f"Poisson, a factor of {levels} levels: least effective draws"
    rates = least_effective(theirs) / took, least_effective(ours) / seconds
    return rate_line(job, "nutpie", *rates, compared(ours, theirs))


def run():
    warnings.simplefilter("ignore")
    for family, name in ("binomial", "Logistic"), ("poisson", "Poisson"):
        for rows in 1000, 10_000, 100_000:
            data, is_large = simulate(rows, family), rows > 10_000

            def call(data=data, family=family):
                return bm.fit(bm.glm("y ~ .", data, family=family, prior=PRIOR), seed=1).idata

            call()
            seconds, idata = timed(call, 3)
            ours = idata.posterior["beta"].values
            # On the largest size each peer runs one chain, which leaves its rate as it is.
            peers = {"nutpie": with_nutpie(data, family, 999 if is_large else 1000)}
            fields = {"family": family, "model": "logit" if family == "binomial" else "poisson"}
            fields |= {"chains": 1 if rows > 1000 else 4, "iterations": 2000}
            fields |= {"steps": 4000 if is_large else 20_000}
            for peer, (setup, code, answer) in R_PEERS.items():
                peers[peer] = in_r(setup, code.format(**fields), answer, data)
            rates = {peer: least_effective(draws) / took for peer, (took, draws) in peers.items()}
            best = max(rates, key=rates.get)
            others = ", ".join(
                f"{peer} {rate:,.0f}/s" for peer, rate in rates.items() if peer != best
            )
            job = f"{name}, {rows:,} × 10: least effective draws"
            rate = least_effective(ours) / seconds
            agreement = compared(ours, peers[best][1])
            yield rate_line(job, f"{best} ({others})", rates[best], rate, agreement)
    yield from map(many_levels, (25, 100, 400))

    def script(body):
        return subprocess.run([sys.executable, "-c", FIRST + body], check=True, capture_output=True)

    script(FIRST_OURS), script(FIRST_PYMC)
    ours, theirs = (
        timed(lambda body=body: script(body), 3)[0] for body in (FIRST_OURS, FIRST_PYMC)
    )
    yield time_line(
        "First GLM in a new process, warm cache", "plain PyMC", theirs, ours, "4,000 draws each"
    )
