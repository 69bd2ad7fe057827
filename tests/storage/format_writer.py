"""Writes files in the installed release's format, with the numbers that they give on loading.

``python format_writer.py [name ...]``. The folder format_1 came from release 0.2.0, with every case
here; later releases refuse many of them. A format's files are never written again.
"""

# ruff: noqa: E501

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bayesmodels as bm
from bayesmodels.storage.files import FORMAT

HERE = Path(__file__).parent / f"format_{FORMAT}"
rng = np.random.default_rng(12)
N = 36
x, z, noise = rng.normal(size=(3, N)).round(3)
rows = pd.DataFrame(
    {
        "y": (5 + x + 0.5 * z + noise).round(3),
        "x": x,
        "z": z,
        "pre": rng.normal(5, 1, N).round(3),
        "k": np.arange(N) % 3 + 1,
        "group": np.repeat(["a", "b", "c"], N // 3),
        "hit": (x + rng.logistic(size=N) > 0).astype(int),
        "events": rng.poisson(np.exp(2 + 0.3 * x)),
        "tries": 40,
        "hours": rng.uniform(1, 2, N).round(2),
    },
    index=[f"id-{i:03}" for i in range(N)],
)
NEW = {"x": [0.5], "z": [-1.0], "k": [2], "group": ["b"], "hours": [1.5], "tries": [10]}
few = rows[["y", "x", "z"]]
gappy = rows.assign(x=rows.x.mask(np.arange(N) % 9 == 2)).reindex([*rows.index, "blank"])
typo = rows.assign(group=["control."] + ["control"] * 17 + ["treated"] * 18)
table = pd.DataFrame([[12, 5, 9], [7, 14, 6]], ["men", "women"], ["low", "mid", "high"])
totals = table.assign(Overall=table.sum(axis=1))
totals.loc["Overall"] = totals.sum()
long = table.rename_axis(index="a", columns="b").stack().rename("count").reset_index()
long_totals = totals.rename_axis(index="a", columns="b").stack().rename("count").reset_index()
holed = long.assign(count=[0, 5, 9, 7, 14, 6])
people = long.loc[long.index.repeat(long["count"]), ["a", "b"]].reset_index(drop=True)
series = pd.Series(np.convolve(rng.normal(size=60), [1, 0.6, 0.3], "same").round(3))
days = pd.date_range("2020-01-01", periods=60)
shuffled = rng.permutation(60)
text_dated = series.set_axis(days.strftime("%d/%m/%Y")).iloc[shuffled]
trend = pd.DataFrame({"t": np.arange(60.0)})
levels = pd.Series((np.tile([0, 0, 0, 4, 4], 12) + rng.normal(size=60)).round(3))
weather = pd.Series(rng.choice(["dry", "wet"], 60))
SYSTEM = ["y ~ x", "pre ~ x + z"]


def own():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        p = pm.Beta("p", 1, 1, dims="arm")
        pm.Binomial("y", 10, p, observed=[3, 6], dims="arm")
    return model


def lm(formula, data=rows, **options):
    return lambda: bm.regression(formula, data, **options)


def glm(formula, family, data=rows, **options):
    return lambda: bm.glm(formula, data, family=family, **options)


def cells(formula, data, **options):
    return lambda: bm.loglinear(formula, data, **options)


def system(formulas=SYSTEM, data=rows, **options):
    return lambda: bm.multi_output(formulas, data, **options)


PREDICT, FITTED, FORECAST = (
    ["predict", {"new_data": NEW}],
    ["predict", {}],
    ["forecast", {"steps": 2}],
)
AHEAD = ["forecast", {"steps": 2, "exog": {"t": [60, 61]}}]

# By name: the model, a hypothesis, and a prediction.
FITS = {
    "proportion": (lambda: bm.proportion({"A": 26, "B": 41}, 100), "p[A] = p[B]", FITTED),
    "proportion_pymc": (lambda: bm.proportion(3, 9, prior=pm.Triangular.dist(0, 1, 0.3)), "p < 0.5", FITTED),
    "mean": (lambda: bm.normal_mean(gappy.x, missing="drop"), "mu = 0", FITTED),
    "mean_known_sigma": (lambda: bm.normal_mean(bm.Summary(32, 12), sigma=2), None, FITTED),
    "welch": (lambda: bm.mean_difference(rows.y, bm.Summary(4, 9, 1), equal_variance=False), "delta = 0", FITTED),
    "paired_by_label": (lambda: bm.mean_difference(rows.y, rows.pre[::-1], paired=True), "delta = 0", FITTED),
    "paired_text_labels": (lambda: bm.mean_difference(pd.Series(x), pd.Series(z).rename(str)[::-1], paired=True), "delta = 0", FITTED),
    "correlation": (lambda: bm.correlation(gappy.y, gappy.x, given=gappy[["z", "group"]], missing="drop"), "rho = 0", None),
    "kendall": (lambda: bm.correlation(r=0.3, n=40, method="kendall"), "tau = 0", None),
    "kendall_strong": (lambda: bm.correlation(x, x + z / 5, method="kendall"), "tau > 0.8", None),
    "pearson_near_line": (lambda: bm.correlation(r=0.995, n=12), "rho > 0.99", None),
    "ranks": (lambda: bm.rank_test("y ~ hit", rows, prior=bm.EffectSize(0.2, -0.5, 3)), "delta = 0", None),
    "ab_test": (lambda: bm.ab_test({"A": 26, "B": 41}, 100), "p[A] = p[B]", FITTED),
    "meta_analysis": (lambda: bm.meta_analysis(rows.x, rows.hours / 2, measure="smd", moderators=rows.z), "z = 0", PREDICT),
    "contingency": (lambda: bm.contingency(table, sampling="fixed-rows"), "independence", FITTED),
    "contingency_diagonal": (lambda: bm.contingency(40 * np.eye(5) + np.eye(5, k=1)), "independence", None),
    "contingency_totals": (lambda: bm.contingency(totals), "independence", FITTED),
    "contingency_typo": (lambda: bm.contingency(table.set_axis(["control", "control."])), "independence", FITTED),
    "regression": (lm("log(y) ~ poly(x, 2) + C(group, contr.sum) + z", weights="hours"), "z = 0", PREDICT),
    "regression_gaps": (lm("y ~ . - pre", gappy[["y", "x", "z", "pre"]], missing="drop", prior=bm.GPrior()), "z = 0", PREDICT),
    "regression_normal": (lm("y ~ x", prior=bm.Normal({"Intercept": 5}, 2), weights=rows.hours[::-1]), "x = 0", PREDICT),
    "mixed": (lm("y ~ x + z + (x | group) + (1 | k)", sd_prior={"k": bm.HalfNormal(2)}), "z = 0", PREDICT),
    "var": (lambda: bm.var(rows[["y", "x"]].reset_index(drop=True), 2), "y:x = 0", None),
    "glmm": (glm("events ~ x + z + (1 | group)", "poisson"), "z = 0", PREDICT),
    "anova": (lambda: bm.anova("y ~ C(k) + x", rows, subject="group", prior=bm.TermScales(1)), "k = 0", PREDICT),
    "anova_unlike_subjects": (lambda: bm.anova("I(y + 50 * sin(s)) ~ group", rows.assign(s=np.arange(N) // 3), subject="s"), "group = 0", None),
    "left_difference": (lm("y - pre ~ x"), "x = 0", PREDICT),
    "left_power": (lm("y^2 ~ x", prior=bm.HyperG()), "x = 0", PREDICT),
    "right_power": (lm("y ~ x + x**2"), "x = 0", PREDICT),
    "right_ratio": (lm("y ~ x + 1/z"), "z = 0", PREDICT),
    "minus_typo": (lm("y ~ . - typo", few), "z = 0", PREDICT),
    "factor_elsewhere": (lm("y ~ C(k) + k:x"), None, PREDICT),
    "exclusive_or": (lm("y ~ x + I((x > 0) ^ (z > 0))"), "x = 0", PREDICT),
    "sum_of_truths": (lm("y ~ I((x > 0) + (z > 0)) + exp10(hours) + 2:x"), None, PREDICT),
    "rare_readings": (lm("hours ~ x:hours + I(-(z > 0)) + {`pre` + 1}"), None, FITTED),
    "nested": (lm("y ~ x %in% group"), None, PREDICT),
    "level_omitted": (lm("y ~ x + C(group, levels=['b', 'a'])"), "x = 0", PREDICT),
    "column_named_1": (lm("y ~ .", few.rename(columns={"z": 1})), "x = 0", PREDICT),
    "awkward_names": (lm("y ~ log(M.F) + `a b`", few.assign(**{"M.F": rows.hours, "a b": z})), "a b = 0", FITTED),
    "cell_means": (lm("y ~ 0 + group"), "group[a] = group[b], group[b] = group[c]", PREDICT),
    "cell_means_g": (lm("y ~ 0 + group + x", prior=bm.GPrior()), "x = 0", PREDICT),
    "cell_means_hyper_g": (lm("y ~ 0 + group + x", prior=bm.HyperG()), "x = 0", PREDICT),
    "through_origin": (lm("y ~ 0 + x + z"), "z = 0", PREDICT),
    "level_typo": (lm("y ~ group + x", typo), "x = 0", FITTED),
    "logistic": (glm("hit ~ x + z", "binomial"), "z = 0", PREDICT),
    "probit_grouped": (glm("events ~ x + z", "binomial", link="probit", trials="tries"), "z = 0", PREDICT),
    "poisson": (glm("events ~ x + z", "poisson", gappy, exposure="hours", missing="drop"), "z = 0", PREDICT),
    "poisson_g": (glm("events ~ x + z", "poisson", prior=bm.GPrior()), "z = 0", PREDICT),
    "poisson_cell_means": (glm("events ~ 0 + group + z", "poisson"), "z = 0", PREDICT),
    "negative_binomial": (glm("events ~ x + z", "negative_binomial"), "z = 0", PREDICT),
    "negative_binomial_spread": (glm("events ~ x", "negative_binomial", rows.assign(events=rows.events**3 * (z > 0.3))), None, None),
    "normal_log": (glm("y ~ x + z", "normal", link="log"), "z = 0", PREDICT),
    "ordinal": (glm("events ~ x + z", "ordinal", rows.assign(events=pd.Categorical(rows.events.clip(0, 2), [0, 1, 2, 3], ordered=True)), frequencies="tries"), "z = 0", PREDICT),
    "student": (glm("y ~ x + z", "student"), "z = 0", PREDICT),
    "zero_part": (glm("events ~ x | z", "zero_inflated_poisson"), "x = 0", PREDICT),
    "loglinear": (cells("count ~ a*b", table.rename_axis(index="a", columns="b"), fixed="a"), "a:b = 0", FITTED),
    "loglinear_records": (cells("count ~ a*b", people), "a:b = 0", FITTED),
    "loglinear_array": (cells("~ a*b", table.to_numpy()), "a:b = 0", FITTED),
    "loglinear_stray_count": (cells("~ a + b", long), None, None),
    "loglinear_totals": (cells("count ~ a + b", long_totals), "b = 0", FITTED),
    "loglinear_zeros": (cells("count ~ a + b", holed, structural_zeros=pd.Series([True] + [False] * 5, range(5, -1, -1))), "b = 0", FITTED),
    "ar_monthly": (lambda: bm.ar(series.set_axis(pd.period_range("2020-01", periods=60, freq="M")), 1), "ar[1] = 0", FORECAST),
    "ar_two_regressors": (lambda: bm.ar(series + 0.05 * trend.t, 1, exog=trend.assign(s=np.sin(trend.t), u=trend.t > 30)), "s = 0", None),
    "ar_exog": (lambda: bm.ar(series + 0.05 * trend.t, 1, exog=trend), "t = 0", AHEAD),
    "ma_exog_roots": (lambda: bm.ma(series, 1, exog=trend, prior=bm.InverseRoots()), "t = 0", AHEAD),
    "two_differences": (lambda: bm.arma(series.cumsum(), 0, 1, d=1, seasonal=(0, 1, 0, 4)), "ma[1] = 0", FORECAST),
    "ar_text_dates": (lambda: bm.ar(text_dated, 1), "ar[1] = 0", FORECAST),
    "ar_iso_dates": (lambda: bm.ar(series.set_axis(days.strftime("%Y-%m-%d")), 1), "ar[1] = 0", FORECAST),
    "chain": (lambda: bm.markov_chain({"north": weather[:30], "south": weather[30:]}), "independence", FORECAST),
    "chain_shuffled_dates": (lambda: bm.markov_chain(weather.set_axis(days.date[shuffled])), "independence", FORECAST),
    "chain_shuffled_rows": (lambda: bm.markov_chain(weather.iloc[shuffled]), "independence", FORECAST),
    "chain_three_states": (lambda: bm.markov_chain(rows.k.to_numpy()[shuffled % N].reshape(20, 3)), "independence", FORECAST),
    "chain_typo": (lambda: bm.markov_chain(["wet.", *weather]), "independence", FORECAST),
    "hmm_normal": (lambda: bm.hmm(levels.set_axis(days), 2), "mu[1] > 4", FORECAST),
    "hmm_matrix": (lambda: bm.hmm(levels.to_numpy().reshape(15, 4), 2, prior=bm.Dirichlet(2)), None, FORECAST),
    "hmm_text_dates": (lambda: bm.hmm(levels.set_axis(text_dated.index), 2, prior={"mu": bm.Normal(2, 5)}), None, FORECAST),
    "hmm_three_states": (lambda: bm.hmm(levels + np.tile([0, 0, -5, 0, 0], 12), 3), None, FORECAST),
    "hmm_poisson": (lambda: bm.hmm((2 * levels.abs()).round(), 2, emission="poisson"), "rate[1] > 8", FORECAST),
    "hmm_categorical": (lambda: bm.hmm(levels.gt(2).map({True: "hi", False: "lo"}), 2, emission="categorical"), None, FORECAST),
    "system_default": (system({"y": "x", "pre": "x + x**2 + z"}, gappy, missing="drop"), "pre:z = 0", PREDICT),
    "system_known": (system(covariance=np.eye(2), shared=["x"]), "pre:z = 0", PREDICT),
    "system_g": (system(["y ~ 0 + group", "pre ~ z"], covariance=np.eye(2), prior=bm.GPrior()), "pre:z = 0", PREDICT),
    "system_nonlinear": (system(["y ~ x"], mean=lambda x, a: [5 + a * x["x"]], prior={"a": bm.Normal(0, 2)}), None, None),
    "unsafe_formula": (lm("y ~ np.cumsum(z)"), None, None),
    "own_with_coords": (own, None, None),
}  # fmt: skip

# By name: the model, and the options of the search. Each also gives an average and a best model.
SELECTIONS = {
    "terms": (lm("y - hours ~ x + z + pre + x**2"), {"keep": "x"}),
    "terms_mcmc": (
        lm("y ~ x + z + pre + group"),
        {"method": "mcmc", "model_prior": bm.Bernoulli(0.3)},
    ),
    "terms_poisson": (glm("events ~ x + z", "poisson"), {}),
    "terms_table": (cells("count ~ a*b", long), {"score": "bic"}),
    "lags_exog": (lambda: bm.ar(series, 2, exog=trend), {}),
    "hidden_states": (lambda: bm.hmm(levels, 2), {}),
    "equation_terms": (system(covariance=np.eye(2)), {}),
}
EARLIER = [
    "arma",
    "equations",
    "fit",
    "hmm",
    "orders",
    "orders_average",
    "own",
    "selection",
    "states",
    "system",
]


def numbers_of(name, hypothesis=None, prediction=None):
    """Load a file, and record what it answers."""
    result = bm.load(HERE / f"{name}.nc")
    if isinstance(result, bm.Selection):
        best = bm.evidence(result.best(), seed=1)
        return {
            "models": dict(zip(result.models.model, result.models.probability, strict=True)),
            "best": [best.log, best.error],
        }
    found = {
        "whole": result.model is not None,
        "summary": result.summary()[["mean", "lower", "upper"]].T.to_dict("list"),
    }
    try:
        found["evidence"] = result.evidence().log
    except bm.InputError:
        found["evidence"] = None
    if found["whole"] and result.method != "exact" and "Average:" not in repr(result):
        again = bm.evidence(result.model, seed=1)
        found["model_evidence"] = [again.log, again.error]
    if hypothesis:
        factor = result.bayes_factor(hypothesis)
        found["bayes_factor"] = [hypothesis, factor.log, factor.error]
    if prediction:
        verb, options = prediction
        predicted = getattr(result, verb)(**options).select_dtypes(float)
        found["prediction"] = [verb, options, predicted.iloc[:3, 0].tolist()]
    return found


def write(name):
    """Write one case's files, and return their numbers."""
    options = {"draws": 100, "chains": 2, "seed": 1}
    if name in EARLIER:
        return {name: numbers_of(name)}
    if name in FITS:
        model, *questions = FITS[name]
        bm.fit(model(), **options).save(HERE / f"{name}.nc")
        return {name: numbers_of(name, *questions)}
    model, search = SELECTIONS[name]
    selection = bm.select(model(), seed=1, **search)
    selection.save(HERE / f"{name}.nc")
    selection.average(draws=100, chains=2).save(HERE / f"{name}_average.nc")
    bm.fit(selection.best(), **options).save(HERE / f"{name}_best.nc")
    return {each: numbers_of(each) for each in (name, f"{name}_average", f"{name}_best")}


if __name__ == "__main__":
    HERE.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    record = HERE / "numbers.json"
    numbers = json.loads(record.read_text()) if record.exists() else {}
    for name in sys.argv[1:] or [*FITS, *SELECTIONS, *EARLIER]:
        numbers |= write(name)
        lines = (f"{json.dumps(key)}: {json.dumps(numbers[key])}" for key in sorted(numbers))
        record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
