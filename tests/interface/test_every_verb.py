"""Every verb on every family: each pair works, or is refused for a reason given here."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesmodels as bm

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(rng.normal(size=(40, 4)), columns=["a", "b", "u", "v"])
ROWS = ROWS.assign(u=ROWS.u + ROWS.a, hits=rng.poisson(3, 40))
TABLE = pd.DataFrame([[12, 5], [7, 14]], pd.Index(["p", "q"], name="a"), pd.Index([0, 1], name="b"))
REGIMES = np.repeat([0, 6, 0, 6], 15) + rng.normal(size=60)


def own_model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=ROWS.a.to_numpy())
    return model


FAMILIES = {
    "proportion": (lambda: bm.proportion(26, 100), "p = 0.3"),
    "mean": (lambda: bm.normal_mean(ROWS.a), "delta = 0"),
    "difference": (lambda: bm.mean_difference(ROWS.a, ROWS.b), "delta = 0"),
    "regression": (lambda: bm.regression("u ~ a + b", ROWS), "b = 0"),
    "glm": (lambda: bm.glm("hits ~ a + b", ROWS, family="poisson"), "b = 0"),
    "loglinear": (lambda: bm.loglinear("~ a*b", TABLE), "a:b = 0"),
    "contingency": (lambda: bm.contingency(TABLE), "independence"),
    "arma": (lambda: bm.arma(ROWS.u, 1, 0, exog=ROWS[["b"]]), "b = 0"),
    "chain": (lambda: bm.markov_chain(REGIMES > 3), "independence"),
    "hmm": (lambda: bm.hmm(REGIMES, 2), "transition[0, 0] > 0.85"),
    "system": (lambda: bm.multi_output(["u ~ a", "v ~ b"], ROWS), "v:b = 0"),
    "own": (own_model, "mu = 0"),
}


@cache
def fit_of(family):
    return bm.fit(FAMILIES[family][0](), seed=1)


def is_finite(values):
    values = np.asarray(values, dtype=float)
    return values.size > 0 and np.isfinite(values).all()


def intervals_are_ordered(table):
    return is_finite(table[["lower", "upper"]]) and (table.lower <= table.upper).all()


def survives_saving(fit, hypothesis, folder):
    fit.save(folder / "fit.nc")
    loaded = bm.load(folder / "fit.nc")
    return loaded.summary().equals(fit.summary()) and loaded.evidence().log == fit.evidence().log


def selection_is_whole(fit, hypothesis, folder):
    selection = bm.select(fit.model, seed=1)
    selection.save(folder / "search.nc")
    return (
        selection.models.probability.sum() == pytest.approx(1)
        and bm.load(folder / "search.nc").models.equals(selection.models)
        and intervals_are_ordered(selection.average().summary())
        and selection.plot().axes
        and "most probable" in selection.report()
    )


def passes_through(curve, at, fit, hypothesis):
    return curve.table.log_bf.loc[at] == fit.bayes_factor(hypothesis).log and curve.plot().axes


def sequential(fit, hypothesis, folder):
    curve = fit.sequential(hypothesis, steps=2)
    return passes_through(curve, curve.table.index[-1], fit, hypothesis)


def forecast(fit, hypothesis, folder):
    future = {"exog": ROWS[["b"]].to_numpy()[:2]} if "ar" in fit.model.named_vars else {}
    return intervals_are_ordered(fit.forecast(2, **future))


VERBS = {
    "summary": lambda fit, *_: intervals_are_ordered(fit.summary()) and fit._repr_html_(),
    "interval": lambda fit, *_: is_finite(fit.interval(fit.summary().index[0], kind="hdi")),
    "probability": lambda fit, *_: 0 <= fit.probability(f"{fit.summary().index[0]} > 0.2") <= 1,
    "compare": lambda fit, *_: bm.compare({1: fit, 2: fit}).probability[1] == pytest.approx(0.5),
    "bayes_factor": lambda fit, hypothesis, _: is_finite(fit.bayes_factor(hypothesis).log),
    "predict": lambda fit, *_: intervals_are_ordered(fit.predict()),
    "forecast": forecast,
    "classical": lambda fit, *_: is_finite(bm.classical(fit.model).table.estimate),
    "select": selection_is_whole,
    "stepwise": lambda fit, *_: len(bm.stepwise(fit.model).path) > 0,
    "simulate": lambda fit, *_: repr(bm.simulate(fit, seed=1)) == repr(bm.simulate(fit, seed=1)),
    "check": lambda fit, *_: len(fit.check().verdict) > 0,
    "sensitivity": lambda fit, h, _: passes_through(fit.sensitivity(h, widths=[2]), 1, fit, h),
    "sequential": sequential,
    "plot": lambda fit, *_: fit.plot().axes and fit.plot("posterior").axes,
    "report": lambda fit, hypothesis, _: "Bayes factor" in fit.report(hypothesis),
    "save": survives_saving,
    "fit_each": lambda fit, *_: len(bm.fit_each(lambda _: fit.model, {"one": 1}).summary()) > 0,
}

NO_TERMS = ["proportion", "mean", "difference", "contingency", "chain", "own"]
REFUSALS = {
    "forecast": (set(FAMILIES) - {"arma", "chain", "hmm"}, "Only a model of a series"),
    "select": (NO_TERMS, "terms"),
    "stepwise": (NO_TERMS, "terms"),
    "sequential": (["proportion", "contingency", "loglinear", "own"], "order|factory"),
    "sensitivity": (["own"], "no single width"),
    "classical": (["own"], "factory"),
    "predict": (["chain", "hmm", "own"], "no predictors|sample_posterior_predictive"),
}


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_verb_works_or_says_why_not(family, verb, tmp_path):
    arguments = fit_of(family), FAMILIES[family][1], tmp_path
    refused, reason = REFUSALS.get(verb, ((), ""))
    if family in refused:
        with pytest.raises(bm.InputError, match=reason):
            VERBS[verb](*arguments)
    else:
        assert VERBS[verb](*arguments)
