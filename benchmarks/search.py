"""Search among many predictors against R's BMS, and stepwise selection against R's ``step``."""

import numpy as np

import bayesmodels as bm
from benchmarks.measure import in_r, regression_data, time_line, timed


def sampling(rows, count, steps, runs=4):
    """Time both sides to one error: the largest standard deviation of an inclusion probability."""
    data = regression_data(rows, count)

    def search(seed):
        return bm.select(bm.regression("y ~ .", data, prior=bm.GPrior()), seed=seed).inclusion

    search(0)
    seconds, found = timed(lambda: [search(seed).posterior for seed in range(runs)], 1)
    chain = (
        f"bms(d[c({count + 1}, 1:{count})], g='UIP', mprior='random', mcmc='rev.jump', "
        f"burn={steps // 20}, iter={steps}, nmodel=0, start.value=0, user.int=FALSE)"
    )
    theirs, expected = in_r(
        "library(BMS)",
        f"replicate({runs}, {chain}, simplify=FALSE)",
        "t(sapply(result, function(fit) coef(fit, order.by.pip=FALSE)[, 'PIP']))",
        data,
    )
    # The five largest spreads are pooled, as one alone is too noisy in so few runs.
    error, their_error = (
        np.sqrt(np.sort(np.var(a, axis=0, ddof=1))[-5:].mean()) for a in (found, expected)
    )
    agreement = (
        f"inclusion to {np.abs(np.mean(found, axis=0) - expected.mean(0)).max():.3f}; BMS took "
        f"{theirs / runs:.2g} s for an error of {their_error:.4f}, scaled to our {error:.4f}"
    )
    scaled = theirs / runs * (their_error / error) ** 2
    return time_line(
        f"`select` by MCMC, {count} predictors", "BMS", scaled, seconds / runs, agreement
    )


def run():
    yield sampling(200, 60, 200_000)
    yield sampling(600, 500, 200_000)
    data = regression_data(10_000, 50)
    for direction, start in ("both", "y ~ 1"), ("backward", "y ~ ."):
        ours, found = timed(
            lambda d=direction: bm.stepwise(bm.regression("y ~ .", data), direction=d)
        )
        theirs, expected = in_r(
            "scope <- formula(lm(y ~ ., d))",
            f"step(lm({start}, d), scope, direction='{direction}', k=log(nrow(d)), trace=0)",
            "labels(terms(result))",
            data,
        )
        agreement = "same terms" if set(found.terms) == set(expected) else "different terms"
        yield time_line(f"`stepwise` {direction}, 10,000 × 50", "`step`", theirs, ours, agreement)
