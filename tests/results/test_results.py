import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx

import bayesmodels as bm
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.hypotheses import Comparison
from bayesmodels.numerics.logspace import Estimate


def test_a_bayes_factor_says_which_side_it_favours():
    factor = bm.fit(bm.proportion(8, 10)).bayes_factor("p <= 0.6")
    verdict = "The data favour its complement over p <= 0.6 by a factor of 11.11: strong evidence."
    assert verdict in repr(factor)
    assert verdict in repr(factor.inverse())
    assert "p &lt;= 0.6" in factor._repr_html_()
    assert factor.value * factor.inverse().value == approx(1)
    assert "do not clearly favour" in repr(bm.fit(bm.proportion(0, 0)).bayes_factor("p = 0.5"))


@pytest.mark.parametrize(
    ("trials", "label"), [(3, "weak"), (5, "substantial"), (7, "strong"), (11, "decisive")]
)
def test_labels_follow_jeffreys(trials, label):
    factor = bm.fit(bm.proportion(0, trials)).bayes_factor("p = 0.5")
    assert factor.value == approx((trials + 1) / 2**trials)
    assert factor.label == factor.inverse().label == label


def test_an_unseen_region_gives_a_bound():
    factor = bm.fit(bm.proportion([10, 90, 10], 100)).bayes_factor("p[0] + p[2] > 2*p[1]")
    assert (factor.bound, factor.inverse().bound, factor.error) == ("upper", "lower", np.inf)
    assert "at least" in repr(factor)


def test_a_point_has_no_continuous_probability():
    with pytest.raises(bm.InputError, match="bayes_factor"):
        bm.fit(bm.proportion(3, 10)).probability("p = 0.5")


def test_users_text_stays_text(table):
    name = "<script>alert(1)</script>"
    model = bm.regression("y ~ .", table.rename(columns={"x1": name}))
    fit = bm.fit(model)
    for result in (
        model,
        fit,
        fit.bayes_factor(f"`{name}` = 0"),
        bm.select(model),
        bm.classical(model),
    ):
        assert name in repr(result)
        assert "<script>" not in result._repr_html_()
        assert "&lt;script&gt;" in result._repr_html_()


def test_the_same_seed_gives_the_same_draws_and_leaves_global_state(table):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    model = bm.regression("y ~ .", table)
    first = bm.fit(model, draws=50, chains=2)
    again = bm.fit(model, draws=50, chains=2, seed=first.seed)
    assert first.idata.posterior.beta.shape == (2, 50, 6)
    assert first.idata.equals(again.idata)
    assert not first.idata.equals(bm.fit(model, draws=50, chains=2).idata)
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_compare_weighs_by_evidence_and_prior(table):
    small, large = (bm.regression(formula, table) for formula in ("y ~ x1", "y ~ x1 + x3"))
    factor = bm.fit(large).bayes_factor("x3 = 0").value
    found = bm.compare({"large": bm.fit(large), "small": small}, prior={"small": 1, "large": 3})
    assert found.probability["small"] == approx(factor / (factor + 3))
    assert found.log_bf["small"] - found.log_bf["large"] == approx(np.log(factor))


def test_compare_accepts_the_same_rows_in_another_order(table):
    models = {"a": bm.regression("y ~ x1", table), "b": bm.regression("y ~ x1", table[::-1])}
    assert bm.compare(models).probability.tolist() == approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda t: bm.regression("y ~ x1", t[1:]), "rows"),
        (lambda t: bm.regression("y ~ x1", t), "30 values"),
        (lambda t: bm.regression("exp(y) ~ x1", t[:-1]), "transforms"),
        (lambda t: bm.regression("y ~ 0 + x1", t[:-1]), "flat prior"),
        (lambda t: bm.regression("y ~ x1", t[:-1], prior=bm.Flat()), "flat prior on x1"),
        (lambda t: bm.regression("y ~ x1", t[:-1], prior=bm.InverseG()), "improper"),
    ],
)
def test_compare_refuses_what_has_no_ratio(table, other, message):
    with pytest.raises(bm.UndefinedBayesFactor, match=message):
        bm.compare({"a": bm.regression("y ~ x1", table[:-1]), "b": other(table)})


def test_compare_refuses_other_numbers_of_trials():
    with pytest.raises(bm.UndefinedBayesFactor, match="trials"):
        bm.compare({"a": bm.proportion(3, 10), "b": bm.proportion(3, 20)})


@pytest.mark.parametrize(
    "call",
    [
        lambda m: bm.fit("model"),
        lambda m: bm.fit(m, draws=0),
        lambda m: bm.fit(m, method="magic"),
        lambda m: bm.fit(m, seed=-1),
        lambda m: bm.fit(m).summary(prob=95),
        lambda m: bm.fit(m).interval("p", kind="hpd"),
        lambda m: bm.fit(m).predict(2.5),
        lambda m: bm.select(m),
        lambda m: bm.compare([m, m]),
        lambda m: bm.classical(m, starts=3),
        lambda m: bm.classical(m, "0.2 < p < 0.4"),
        lambda m: bm.datasets.load("../README"),
        lambda m: bm.Beta(0, 1),
        lambda m: bm.Beta.from_moments(0.2, 0.8),
        lambda m: bm.Normal(0, -1),
        lambda m: bm.Piecewise([1, 0], [1, 1]),
        lambda m: bm.Discrete([1, 2], [1]),
        lambda m: bm.HyperG(2),
        lambda m: bm.GPrior("n"),
        lambda m: bm.NormalInverseGamma(0, [[1, 2], [2, 1]], 1, 1),
        lambda m: bm.Bernoulli(1),
    ],
)
def test_bad_arguments_raise_input_errors(call):
    with pytest.raises(bm.InputError):
        call(bm.proportion(3, 10))


def test_priors_are_values():
    assert bm.Normal(pd.Series({"x": 1}), np.array([2])) == bm.Normal({"x": 1.0}, [2.0])
    assert len({bm.Discrete([1, 2]), bm.Discrete((1.0, 2.0))}) == 1


def test_every_data_set_loads():
    rows = {name: len(bm.datasets.load(name)) for name in bm.datasets.names()}
    assert rows.items() >= {"uscrime": 47, "snoring": 4, "geyser": 299, "grunfeld": 20}.items()


def test_importing_is_silent_and_exact_work_compiles_nothing():
    script = (
        "import sys, bayesmodels as bm\n"
        "assert 'pymc' not in sys.modules\n"
        "model = bm.regression('log(y) ~ .', bm.datasets.load('uscrime'))\n"
        "bm.fit(model).summary(), bm.select(model).inclusion\n"
        "assert 'numba' not in sys.modules\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("ratio", "problems"),
    [
        (Estimate(9.0, np.inf), ()),
        (Estimate(9.0, np.nan), ()),
        (Estimate(9.0, 0.01), ("R-hat is 1.4",)),
        (Estimate(9.0, side=-1), ()),
        (Estimate(0.5, 3.0), ()),
    ],
)
def test_a_failed_computation_gives_no_verdict(ratio, problems, monkeypatch):
    comparison = Comparison(ratio, "p = 0.5", "its complement", "bridge sampling", problems)
    monkeypatch.setattr(Fitted, "compare", lambda *_: comparison)
    fit = bm.fit(bm.proportion(8, 10))
    factor = fit.bayes_factor("p = 0.5")
    assert factor.label == factor.inverse().label == "undetermined"
    for text in repr(factor), repr(factor.inverse()), factor._repr_html_(), fit.report("p = 0.5"):
        assert "no verdict" in text
        assert "favour" not in text
        assert "evidence" not in text


@pytest.mark.parametrize(
    ("build", "hypothesis"),
    [
        (lambda _: bm.proportion([3, 5, 7], 10), "p[0] + p[2] > 2*p[1], p[2] > p[0]"),
        (lambda _: bm.contingency([[3, 9], [8, 2]]), "p[0, 0] + 2*p[1, 1] > p[0, 1]"),
        (lambda table: bm.regression("y ~ x1 + x2 + x3", table), "x1 > x3 > 0, x2 < x3"),
    ],
)
def test_other_seeds_show_the_error_of_a_monte_carlo_answer(table, build, hypothesis):
    fits = [bm.fit(build(table), seed=seed) for seed in range(6)]
    shares = [fit.probability(hypothesis) for fit in fits]
    factors = [fit.bayes_factor(hypothesis) for fit in fits]
    for values, found in (shares, shares), ([factor.log for factor in factors], factors):
        assert 0.25 < np.std(values, ddof=1) / np.mean([each.error for each in found]) < 2.5
    assert bm.fit(build(table), seed=0).bayes_factor(hypothesis).log == factors[0].log


def test_a_printed_fit_explains_a_moment_that_does_not_exist():
    heavy, usual = (bm.fit(bm.normal_mean(y, prior=bm.Jeffreys())) for y in ([1, 3], [1, 3, 2, 5]))
    assert np.isinf(heavy.summary()["mean"]["sigma"])
    assert "too heavy for it to exist" in repr(heavy)
    assert "too heavy" not in repr(usual)


@pytest.mark.parametrize("family", [None, "normal"])
def test_results_survive_plain_pickle_once_their_model_is_declared(table, family):
    model = bm.glm("y ~ x1", table, family=family) if family else bm.regression("y ~ x1", table)
    fit, selection = bm.fit(model, seed=1), bm.select(model, seed=1)
    assert "beta" in model.named_vars
    back, other = pickle.loads(pickle.dumps((fit, selection)))
    assert back.bayes_factor("x1 = 0").log == fit.bayes_factor("x1 = 0").log
    assert other.models.equals(selection.models)
    assert bm.fit(back.model, seed=1).summary().equals(fit.summary())


def test_an_added_deterministic_can_be_plotted_and_reported():
    with bm.proportion(26, 100) as model:
        pm.Deterministic("odds", model["p"] / (1 - model["p"]))
    fit = bm.fit(model, seed=1)
    assert fit.plot("odds").axes[0].get_xlabel() == "odds"
    assert "odds is above 0.3" in fit.report("odds > 0.3")


def test_ordinary_slips_are_understood_or_named():
    fit = bm.fit(bm.proportion(8, 10))
    assert f"{fit.bayes_factor('p > 0.6'):.2f}" == "11.11"
    assert fit.sensitivity("p = 0.5", widths=2).table.index.tolist() == [1, 2]
    with pytest.raises(bm.InputError, match="Each width must lie between"):
        fit.sensitivity("p = 0.5", widths=[1e200])
    with pytest.raises(bm.InputError, match=r"Pass its \.model"):
        bm.classical(fit)
    with pytest.raises(bm.InputError, match="stopping"):
        bm.design(bm.proportion, "p = 0.5", truth={"p": 0.8}, stopping="no")
    fits = bm.fit_each(lambda hits: bm.proportion(hits, 10), {"a": 11})
    assert str(fits.failures["a"]) in repr(fits)
    with pytest.raises(KeyError, match="could not be fitted"):
        fits["a"]
