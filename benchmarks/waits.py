"""How long each family keeps its user waiting: ``python -m benchmarks.waits [family ...]``.

Each family runs in a process with empty compiler caches, and then in a new one that has them. Both
are forked from one that has done the imports. A row of the table is printed as soon as it is known,
and every call's seconds go to standard error. A second table, named ``others``, has the calls that
start from no fit. A whole run ends by naming any public function or method that it did not time.
"""

import inspect
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, special

import bayesmodels as bm
from benchmarks.measure import regression_data

ROWS = 500
# Drawing a figure or opening a file has a cost of its own, which is no multiple of the fit's.
FIGURES_AND_FILES = ("plot", "save", "load")
# What `bm.fit` and `bm.regression` import, which is not timed.
IMPORTED = [
    "benchmarks.measure",
    "scipy.signal",
    "bayesmodels.api.fitting",
    "bayesmodels.models.regression.model",
]


def grouped(data):
    """Add 40 subjects, who differ in y, and two factors that vary within them."""
    subject = data.index % 40
    factors = {"a": np.where(data.x0 > 0, "on", "off"), "b": np.where(data.x5 > 0, "on", "off")}
    return data.assign(subject=subject, y=data.y + np.sin(subject), **factors)


def studies(data):
    """Make a study of every ten rows."""
    batches = data.y.groupby(data.index // 10)
    return batches.mean() + 1, batches.sem()


def counts(data, zeros=0.0):
    """Draw counts that vary more than Poisson's, and put zeros in a share of the rows."""
    rng = np.random.default_rng(0)
    return rng.poisson(np.exp(1 + data.y / 2)) * (rng.random(len(data)) >= zeros)


def glm(family, response):
    return lambda d: bm.glm("y ~ .", d.assign(y=response(d)), family=family), "x5 = 0", "x0 > 0"


# To add a family, add a line: a factory of the table (y, and x0 to x5 of which x5 has no effect),
# a hypothesis that the data leave open, and one whose complement is far in a tail.
FAMILIES = {
    "proportion": (lambda d: bm.proportion((d.y > 0).sum(), len(d)), "p = 0.5", "p > 0.1"),
    "normal_mean": (lambda d: bm.normal_mean(d.y), "delta = 0", "delta > -1"),
    "mean_difference": (lambda d: bm.mean_difference(d.y, d.x0), "delta = 0", "delta > -1"),
    "regression": (lambda d: bm.regression("y ~ .", d), "x5 = 0", "x0 > 0"),
    "correlation": (lambda d: bm.correlation(d.y, d.x0), "rho = 0", "rho > -0.5"),
    "rank_test": (lambda d: bm.rank_test(d.y, d.x0), "delta = 0", "delta > -1"),
    "ab_test": (
        lambda d: bm.ab_test([(d.y > 0).sum(), (d.x0 > 0).sum()], len(d)),
        "log_odds_ratio = 0",
        "log_odds_ratio > -2",
    ),
    "meta_analysis": (lambda d: bm.meta_analysis(*studies(d), measure="smd"), "mu = 0", "mu > 0"),
    "mixed": (
        lambda d: bm.regression("y ~ x0 + x5 + (1 | subject)", grouped(d)),
        "x5 = 0",
        "x0 > 0",
    ),
    "anova": (
        lambda d: bm.anova("y ~ a * b", grouped(d), subject="subject"),
        "a:b = 0",
        "mean(a[on]) > mean(a[off])",
    ),
    "var": (lambda d: bm.var(d[["y", "x0", "x5"]], 2), "y:x5 = 0", "coefficients[1, y, y] < 0.9"),
    "glm": (lambda d: bm.glm("I(y > 0) ~ .", d, family="binomial"), "x5 = 0", "x0 > 0"),
    "student": glm("student", lambda d: d.y + d.y**3 / 10),
    "gamma": glm("gamma", lambda d: np.exp(d.y / 2)),
    "beta": glm("beta", lambda d: special.expit(d.y)),
    "ordinal": glm("ordinal", lambda d: d.y.clip(-2, 2).round()),
    "negative_binomial": glm("negative_binomial", counts),
    "zero_inflated": glm("zero_inflated_poisson", lambda d: counts(d, 0.3)),
    "hurdle": glm("hurdle_negative_binomial", lambda d: counts(d, 0.3)),
    "glmm": (
        lambda d: bm.glm("I(y > 0) ~ x0 + x5 + (1 | subject)", grouped(d), family="binomial"),
        "x5 = 0",
        "x0 > 0",
    ),
    "loglinear": (lambda d: bm.loglinear("~ (x0 + x1 + y)**2", d > 0), "x0:x1 = 0", "x0:y > 0"),
    "contingency": (
        lambda d: bm.contingency(pd.crosstab(d.x0 > 0, d.y > 0)),
        "independence",
        "p[True, True] > p[True, False]",
    ),
    "arma": (
        lambda d: bm.arma(signal.lfilter([1, 0.4], [1, -0.6], d.y), 2, 1),
        "ar[2] = 0",
        "ar[1] > -0.5",
    ),
    "markov_chain": (
        lambda d: bm.markov_chain(d.y.clip(-1, 1).round()),
        "independence",
        "transition[0, 0] < 0.9",
    ),
    "hmm": (
        lambda d: bm.hmm(d.y + 4 * (d.index % 50 < 20), 2),
        "transition[0, 0] > 0.965",
        "transition[0, 0] > 0.8",
    ),
    "multi_output": (
        lambda d: bm.multi_output(["y ~ x0 + x1", "x5 ~ x2 + x3"], d),
        "y:x1 = 0",
        "y:x0 > 0",
    ),
}


def verbs(fit, data, hypothesis, far, path):
    """The calls that are timed after each fit. A result is made before its methods are called."""
    name, model = fit.summary().index[0], fit.model
    table = model.recipe.arguments.get("data")
    held_out = table[:100] if isinstance(table, pd.DataFrame) else data[:100]
    with suppress(bm.InputError):
        held_out = model.spec.history.to_numpy()[-12:]
    factor = cache(lambda: fit.bayes_factor(hypothesis))
    curve = cache(lambda: fit.sensitivity(hypothesis))
    classical = cache(lambda: bm.classical(model))
    selection = cache(lambda: bm.select(model, seed=1))
    backtest = cache(lambda: bm.backtest(model, horizon=4, origins=5, seed=1))
    plain = """
        evidence interactions predict predict_jointly impute correlation means contrasts effects
        group_effects variance_explained intraclass_correlation complex_roots granger_causality
        state_probabilities best_path stationary check plot report
    """
    ahead = "forecast forecast_draws impulse_response variance_decomposition n_step"
    return {
        "idata": lambda: fit.idata,
        "summary": fit.summary,
        "interval": lambda: fit.interval(name, kind="hdi"),
        "estimate": lambda: fit.estimate(f"exp({name})"),
        **{method: getattr(fit, method) for method in plain.split()},
        **{method: lambda m=method: getattr(fit, m)(12) for method in ahead.split()},
        "bayes_factor": factor,
        "BayesFactor.inverse": lambda: factor().inverse(),
        "Evidence.over": lambda: fit.evidence().over(fit.evidence(), ("a", "b")),
        "far bayes_factor": lambda: fit.bayes_factor(far),
        "probability": lambda: fit.probability(far),
        "compare": lambda: fit.compare([hypothesis, "unrestricted"]),
        "score": lambda: fit.score(held_out),
        "sensitivity": curve,
        "Curve.plot": lambda: curve().plot(),
        "sequential": lambda: fit.sequential(hypothesis),
        "save": lambda: fit.save(path),
        "bm.load": lambda: bm.load(path).summary(),
        "add_predictive_groups": fit.add_predictive_groups,
        "bm.simulate": lambda: bm.simulate(fit),
        "bm.evidence": lambda: bm.evidence(model, seed=1),
        "bm.compare": lambda: bm.compare({"a": fit, "b": fit}),
        "bm.classical": lambda: classical().table,
        "Classical.state_probabilities": lambda: classical().state_probabilities(),
        "Classical.best_path": lambda: classical().best_path(),
        "bm.stepwise": lambda: bm.stepwise(model),
        "bm.select": selection,
        "Selection.average": lambda: selection().average().summary(),
        **{
            f"Selection.{method}": lambda m=method: getattr(selection(), m)()
            for method in ("summary", "best", "median", "report", "plot")
        },
        "Selection.save": lambda: selection().save(path),
        "bm.backtest": lambda: backtest().table,
        "Backtest.plot": lambda: backtest().plot(),
    }


def others(data):
    """The calls that start from no fit. A design that fits every study simulates only a few."""

    def design(factory, hypothesis, truth, **options):
        return lambda: bm.design(factory, hypothesis, truth=truth, seed=1, **options)

    few = {"simulations": 10, "sizes": [20, 40]}
    layout = {"data": grouped(data).drop(columns="y"), **few}
    slope = {"beta": {"x0": 0.3}}
    plan = cache(design(bm.mean_difference, "delta = 0", {"delta": 0.5}))
    groups = data.groupby(data.index % 20)
    fits = cache(lambda: bm.fit_each(lambda rows: bm.regression("y ~ .", rows), groups, seed=1))
    chain = cache(lambda: bm.TransitionMatrix(special.softmax(data.to_numpy()[:7], axis=1)))
    return {
        "bm.design of a t test": plan,
        "Design.sample_size": lambda: plan().sample_size(),
        "Design.plot": lambda: plan().plot(),
        "bm.design of a mean": design(bm.normal_mean, "delta = 0", {"delta": 0.5}),
        "bm.design of a proportion": design(bm.proportion, "p = 0.5", {"p": 0.7}),
        "bm.design of a correlation": design(bm.correlation, "rho = 0", {"rho": 0.3}),
        "bm.design of an A/B test": design(bm.ab_test, "log_odds_ratio = 0", {"p": [0.2, 0.3]}),
        "bm.design of a table": design(
            bm.contingency, "independence", {"p": [[0.3, 0.2], [0.2, 0.3]]}
        ),
        "bm.design of 20 rank tests": design(bm.rank_test, "delta = 0", {"delta": 0.5}, **few),
        "bm.design of 20 meta-analyses": design(
            bm.meta_analysis, "mu = 0", {"mu": 0.2, "tau": 0.1}, se=0.2, measure="smd", **few
        ),
        "bm.design of 20 regressions": design(
            bm.regression, "x0 = 0", slope | {"sigma": 1}, formula="y ~ x0", **layout
        ),
        "bm.design of 20 GLMs": design(
            bm.glm, "x0 = 0", slope, formula="y ~ x0", family="poisson", **layout
        ),
        "bm.design of 20 ANOVAs": design(
            bm.anova, "a = 0", {"beta": [0, 0.3], "sigma": 1}, formula="y ~ a", **layout
        ),
        "bm.fit_each of 20 regressions": fits,
        "Fits.summary": lambda: fits().summary(),
        "Fits.bayes_factor": lambda: fits().bayes_factor("x5 = 0"),
        "bm.correlations of 7 columns": lambda: bm.correlations(data),
        "bm.ar and its fit": lambda: bm.fit(bm.ar(data.y, 2), seed=1),
        "bm.ma and its fit": lambda: bm.fit(bm.ma(data.y, 2), seed=1),
        "TransitionMatrix.n_step": lambda: chain().n_step(12),
        "TransitionMatrix.distribution": lambda: chain().distribution(0, 12),
        "TransitionMatrix.simulate": lambda: chain().simulate(len(data), seed=1),
        **{
            f"TransitionMatrix.{method}": lambda m=method: getattr(chain(), m)()
            for method in ("classes", "stationary_distributions", "stationary", "limiting")
        },
    }


def timed(call):
    """Time one call by the processor's clock, which other work on the machine disturbs least."""
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def measure(family, sizes, with_verbs):
    """For each size, time a fit with its summary, and then every verb that applies."""
    warnings.simplefilter("ignore")
    factory, *hypotheses = FAMILIES[family]
    rounds = []
    for seed, rows in enumerate(sizes, 1):
        data = regression_data(rows, 6, seed)
        seconds, fit = timed(lambda d=data: (f := bm.fit(factory(d), seed=1), f.summary())[0])
        found = {}
        with tempfile.TemporaryDirectory() as folder:
            calls = verbs(fit, data, *hypotheses, f"{folder}/fit.nc") if with_verbs else {}
            for name, verb in calls.items():
                with suppress(bm.InputError):
                    found[name] = timed(verb)[0]
        if with_verbs:
            listed = ", ".join(f"{name} {found[name]:.3f}" for name in by_time(found))
            print(f"{family}, {rows} rows: fit {seconds:.3f}, {listed}", file=sys.stderr)
        rounds.append((seconds, found))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return rounds, memory, f"bm.{fit.model.recipe.name}"


def measure_others():
    warnings.simplefilter("ignore")
    rounds = [others(regression_data(ROWS, 6, seed)) for seed in (1, 2)]
    return [{name: timed(call)[0] for name, call in calls.items()} for calls in rounds]


def by_time(seconds):
    return sorted(seconds, key=seconds.get, reverse=True)


def is_figure_or_file(name):
    return name.endswith(FIGURES_AND_FILES)


def two_figures(seconds):
    return np.format_float_positional(seconds, 2, False, False, "-")


def slowest(seconds, among=lambda _: True, fit=None):
    """Name the slowest of some calls, with its multiple of the ``fit`` if that is given."""
    name = next(filter(among, by_time(seconds)))
    multiple = f" ({seconds[name] / fit:.0f}×)" if fit else ""
    return f"`{name}` {two_figures(seconds[name])}{multiple}"


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def empty(caches):
    for folder in caches.glob("*/*"):
        if folder.is_dir():
            shutil.rmtree(folder)
            folder.mkdir()


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_family(family):
    """Print a family's row, and return the names of the calls that it timed."""
    rounds, memory, factory = in_new_process(measure, family, [ROWS, ROWS, 10 * ROWS], True)
    [warm], *_ = in_new_process(measure, family, [ROWS], False)
    cold, repeat, large = rounds
    print_row(
        f"`{family}`",
        *(two_figures(fit) for fit, _ in (cold, warm, repeat, large)),
        slowest(cold[1]),
        *(slowest(found, lambda n: not is_figure_or_file(n), fit) for fit, found in rounds[1:]),
        slowest(repeat[1], is_figure_or_file),
        f"{memory:.0f}",
    )
    return {"bm.fit", factory, *repeat[1]}


def print_others():
    cold, repeat = in_new_process(measure_others)
    print()
    print_head("Call", "Cold", "Repeat")
    for name in cold:
        call, *words = name.split()
        print_row(" ".join([f"`{call}`", *words]), *map(two_figures, (cold[name], repeat[name])))
    return {name.split()[0] for name in cold}


def public_calls():
    """Name every function, and the methods of results. Those of a fit go without the class."""
    for name in bm.__all__:
        if inspect.isfunction(found := getattr(bm, name)):
            yield f"bm.{name}"
        elif inspect.isclass(found) and found.__module__ != "bayesmodels.priors":
            prefix = "" if found is bm.Fit else f"{name}."
            methods = (key for key, value in vars(found).items() if inspect.isfunction(value))
            yield from (prefix + key for key in methods if not key.startswith("_"))


def main(names):
    print_head(
        *("Family", "Cold", "New process", "Repeat", "10× rows"),
        *("Slowest call: cold", "Verb: repeat", "Verb: 10× rows", "Figure or file", "Peak MB"),
    )
    seen = set()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)
        os.environ["NUMBA_CACHE_DIR"] = f"{folder}/numba"
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder}/pytensor"
        os.environ |= {"OPENBLAS_NUM_THREADS": "1", "MPLBACKEND": "agg"}
        multiprocessing.set_forkserver_preload(IMPORTED)
        for name in names or [*FAMILIES, "others"]:
            empty(Path(folder))
            seen |= print_others() if name == "others" else print_family(name)
    if not names:
        print("\nNot timed:", ", ".join(sorted(set(public_calls()) - seen)) or "nothing")


if __name__ == "__main__":
    main(sys.argv[1:])
