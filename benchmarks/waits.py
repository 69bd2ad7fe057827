"""How long each family keeps its user waiting: ``python -m benchmarks.waits [family ...]``.

Each family runs in a process with empty compiler caches, and then in a new one that has them.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import signal

import bayesmodels as bm
from benchmarks.measure import regression_data, timed

ROWS = 500
FAMILIES = {
    "proportion": (lambda d: bm.proportion((d.y > 0).sum(), len(d)), "p = 0.5"),
    "mean_difference": (lambda d: bm.mean_difference(d.y, d.x0), "delta = 0"),
    "regression": (lambda d: bm.regression("y ~ .", d), "x5 = 0"),
    "glm": (lambda d: bm.glm("I(y > 0) ~ .", d, family="binomial"), "x5 = 0"),
    "loglinear": (lambda d: bm.loglinear("~ (x0 + x1 + x2)**2", d > 0), "x0:x1 = 0"),
    "contingency": (lambda d: bm.contingency(pd.crosstab(d.x0 > 0, d.y > 0)), "independence"),
    "arma": (lambda d: bm.arma(signal.lfilter([1, 0.4], [1, -0.6], d.y), 2, 1), "ar[2] = 0"),
    "markov_chain": (lambda d: bm.markov_chain(d.y.clip(-1, 1).round()), "independence"),
    "hmm": (lambda d: bm.hmm(d.y + 4 * (d.index % 50 < 20), 2), "transition[0, 0] > 0.95"),
    "multi_output": (lambda d: bm.multi_output(["y ~ x0 + x1", "x5 ~ x2 + x3"], d), "y:x1 = 0"),
}
VERBS = {
    "bayes_factor": lambda fit, hypothesis: fit.bayes_factor(hypothesis),
    "predict": lambda fit, _: fit.predict(),
    "forecast": lambda fit, _: fit.forecast(12),
    "check": lambda fit, _: fit.check(),
    "plot": lambda fit, _: fit.plot(),
    "sensitivity": lambda fit, hypothesis: fit.sensitivity(hypothesis),
    "sequential": lambda fit, hypothesis: fit.sequential(hypothesis),
    "simulate": lambda fit, _: bm.simulate(fit),
    "classical": lambda fit, _: bm.classical(fit.model).table,
    "stepwise": lambda fit, _: bm.stepwise(fit.model),
    "select": lambda fit, _: bm.select(fit.model, seed=1).average().summary(),
}


def measure(family, with_verbs):
    factory, hypothesis = FAMILIES[family]
    bm.fit, bm.regression  # noqa: B018  The names are imported lazily, and that is not timed.

    def answer(rows, seed):
        data = regression_data(rows, 6, seed)
        return timed(lambda: (fit := bm.fit(factory(data), seed=1), fit.summary())[0], 1)

    found = {"first": answer(ROWS, 1)[0]}
    if with_verbs:
        (found["repeat"], small), (found["large"], large) = answer(ROWS, 2), answer(10 * ROWS, 3)
        for name, verb in VERBS.items():
            with suppress(bm.InputError):
                verb(small, hypothesis)
                found[name] = timed(lambda verb=verb: verb(large, hypothesis), 1)[0]
    return found | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def line(family):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        environment = os.environ | settings | {"OPENBLAS_NUM_THREADS": "1", "MPLBACKEND": "agg"}
        cold, warm = (
            json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))
            for code in (
                f"from benchmarks.waits import *; print(json.dumps(measure({family!r}, {verbs})))"
                for verbs in (False, True)
            )
        )
    seconds = cold["first"], warm["first"], warm["repeat"], warm["large"]
    slowest = sorted(VERBS.keys() & warm.keys(), key=warm.get, reverse=True)[:3]
    cells = [f"`{family}`", *(np.format_float_positional(s, 2, False, False, "-") for s in seconds)]
    cells += [", ".join(f"`{v}` {warm[v]:.2f}" for v in slowest), f"{warm['memory']:.0f}"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Family | Cold | New process | Repeat | 10× rows | Slowest verbs at 10× | Peak MB |")
    print("|---" * 7 + "|")
    for name in sys.argv[1:] or FAMILIES:
        print(line(name), flush=True)
