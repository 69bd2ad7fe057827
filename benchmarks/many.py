"""Ten thousand small fits against a loop over ``pm.sample``, and a second core on sampled ones."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pymc as pm

import bayesmodels as bm
from benchmarks.measure import predictors, regression_data, time_line, timed

GROUPS, LOOPED = 10_000, 5


def proportion(successes):
    return bm.proportion(successes, 50)


def against_a_loop(name, factory, groups):
    def loop():
        models = (factory(groups[key]) for key in range(LOOPED))
        return [pm.sample(model=m, chains=4, cores=1, random_seed=1, quiet=True) for m in models]

    ours, summary = timed(lambda: bm.fit_each(factory, groups).summary(), 1)
    theirs, samples = timed(loop, 2)
    label, first = summary.loc[0].index[0], summary.loc[0].iloc[0]
    mean = samples[0].posterior[label.partition("[")[0]].mean(("chain", "draw")).values.flat[0]
    agreement = f"means within {abs(mean - first['mean']) / first['sd']:.2f} sd; {LOOPED} looped"
    job = f"`fit_each`, {GROUPS:,} {name}"
    return time_line(job, "A loop over `pm.sample`", theirs * GROUPS / LOOPED, ours, agreement)


def second_core(count=400):
    rng = np.random.default_rng(0)
    groups = {key: predictors(300, 4, key).assign(y=rng.poisson(2, 300)) for key in range(count)}
    factory, results = partial(bm.glm, "y ~ .", family="poisson"), []
    cores = os.sched_setaffinity, (0, range(os.cpu_count()))
    for workers in (1, 2):
        with ProcessPoolExecutor(workers, get_context("spawn"), *cores) as pool:
            call = partial(bm.fit_each, factory, groups, executor=pool, seed=1)
            results.append(timed(lambda call=call: call().summary(), 3))
    (one, first), (two, second) = results
    agreement = "identical results" if first.equals(second) else "different results"
    return time_line(f"`fit_each`, {count} GLMs on two cores", "One core", one, two, agreement)


def run():
    successes = np.random.default_rng(0).binomial(50, 0.3, GROUPS)
    yield against_a_loop("proportions", proportion, dict(enumerate(successes)))
    rows = regression_data(30 * GROUPS, 5)
    groups = dict(list(rows.groupby(rows.index // 30)))
    yield against_a_loop("regressions", partial(bm.regression, "y ~ x0 + x1"), groups)
    yield second_core()
