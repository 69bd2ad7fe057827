"""Seemingly unrelated regression in five equations: least effective draws per second."""

import numpy as np
import pandas as pd

import bayesmodels as bm
from benchmarks.measure import in_r, least_effective, rate_line, timed

EQUATIONS = 5
FORMULAS = [f"y{j} ~ u{j} + v{j}" for j in range(EQUATIONS)]
SETUP = """
    library(bayesm)
    inputs <- function(j) cbind(1, as.matrix(d[paste0(c("u", "v"), j)]))
    equation <- function(j) list(y=d[[paste0("y", j)]], X=inputs(j))
"""


def simulate(rows):
    rng = np.random.default_rng(rows)
    u, v, own = rng.normal(size=(3, EQUATIONS, rows))
    y = 1 + u - 0.5 * v + np.sqrt(0.5) * (own + rng.normal(size=rows))
    named = zip("yuv", (y, u, v), strict=True)
    return pd.DataFrame({f"{k}{j}": values[j] for k, values in named for j in range(EQUATIONS)})


def ours(data, draws):
    model = bm.multi_output(FORMULAS, data)
    return bm.fit(model, draws=draws // 4, seed=1).idata.posterior


def run():
    ours(simulate(20), 4000)  # Compiles.
    # The peer's rate does not depend on the length of its run, which is cut short on many rows.
    for rows, draws, their_draws in (
        (20, 100_000, 100_000),
        (500, 10_000, 10_000),
        (20_000, 10_000, 2000),
    ):
        data = simulate(rows)
        seconds, posterior = timed(lambda data=data, draws=draws: ours(data, draws), 3)
        parts = posterior.beta.values, posterior.covariance.values.reshape(4, -1, EQUATIONS**2)
        own = np.concatenate(parts, axis=2)
        call = (
            f"rsurGibbs(list(regdata=lapply(0:4, equation)), Mcmc=list(R={their_draws}, nprint=0))"
        )
        their_seconds, theirs = in_r(SETUP, call, "cbind(result$betadraw, result$Sigmadraw)", data)
        theirs = theirs[None, 20:]
        size = 3 * EQUATIONS
        gap = np.abs(own.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) / own.std(axis=(0, 1))
        yield rate_line(
            f"SUR, 5 equations, {rows:,} rows, {draws:,} draws",
            "bayesm::rsurGibbs" + f", {their_draws:,} draws" * (their_draws != draws),
            least_effective(theirs) / their_seconds,
            least_effective(own) / seconds,
            f"coefficients within {gap[:size].max():.2f} sd, each under its default prior",
        )
