import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesmodels as bm
from tests.oracles import tolerance, within_error


def test_prior_and_posterior_replicates_of_a_proportion():
    model = bm.proportion(18, 20, prior=bm.Beta(2, 6))
    fit = bm.fit(model, seed=1)
    assert within_error([bm.simulate(model, seed=s) for s in range(150)], 5)
    replicates = np.array([bm.simulate(fit, seed=s) for s in range(1000)])
    assert within_error(replicates, 20 * 20 / 28)
    assert within_error((replicates - 20 * 20 / 28) ** 2, stats.betabinom.var(20, 20, 8))
    assert bm.simulate(bm.proportion({"a": 0, "b": 0}, 5), p={"b": 1, "a": 0}).to_dict() == {
        "a": 0,
        "b": 5,
    }


def test_given_values_are_recovered_through_the_factory():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=4000), "y": rng.poisson(3, 4000) + 1, "t": 2.0})
    original = data.copy()
    for build, values in [
        (lambda d: bm.regression("log(y) ~ x", d, weights="t"), {"beta": [1, -0.5], "sigma": 0.3}),
        (
            lambda d: bm.glm("y ~ x", d, family="negative_binomial", exposure="t"),
            {"beta": [1, -0.5], "alpha": 2},
        ),
    ]:
        table = bm.classical(build(bm.simulate(build(data), seed=1, **values))).table
        assert (
            np.abs(table.estimate - np.hstack(list(values.values()))) < tolerance(table.se, 0.1)
        ).all()
    x, y = bm.simulate(
        bm.mean_difference(data.x, data.y, equal_variance=False),
        difference=2,
        mu=0,
        sigma=[1, 3],
        seed=1,
    )
    assert within_error(x - y, 2)
    assert within_error((y + 1) ** 2, 9)
    pd.testing.assert_frame_equal(data, original)


def test_what_is_not_given_comes_from_the_prior_given_the_rest():
    model = bm.normal_mean(bm.Summary(0, 10**8, 1), reference=3, prior=bm.EffectSize(1))
    means = [bm.simulate(model, sigma=5, seed=s).mean for s in range(100)]
    assert stats.kstest(means, stats.cauchy(3, 5).cdf).pvalue > 1e-4
    with pytest.raises(bm.InputError, match="sigma is improper"):
        bm.simulate(model)


@pytest.mark.parametrize(
    ("plan", "axes"), [("joint", [None]), ("rows", [1]), ("columns", [0]), ("both", [0, 1])]
)
def test_tables_keep_the_totals_that_were_fixed(plan, axes):
    counts = np.array([[120, 70], [50, 90]])
    replicate = bm.simulate(
        bm.fit(bm.contingency(counts, sampling=plan), seed=1), seed=1
    ).to_numpy()
    assert (replicate != counts).any()
    assert all(np.array_equal(replicate.sum(axis), counts.sum(axis)) for axis in axes)
    cells = bm.simulate(bm.fit(bm.loglinear("count ~ a*b", counts, fixed="a"), seed=1), seed=1)
    assert cells.groupby("a", observed=True)["count"].sum().tolist() == [190, 140]


def test_any_pymc_model_gives_its_observed_variables():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=np.zeros(2000))
    assert within_error(bm.simulate(model, mu=4, seed=1)["y"], 4)


@pytest.mark.parametrize(
    ("values", "message"),
    [({"q": 0.5}, "no variable"), ({"p": 1.5}, "No data"), ({"p": [0.1, 0.2]}, "shape")],
)
def test_bad_values_are_refused(values, message):
    with pytest.raises(bm.InputError, match=message):
        bm.simulate(bm.proportion(1, 2), **values)


def failed(model):
    table = bm.fit(model, seed=1).check()
    assert table.verdict.str.len().min() > 0
    return set(table.index[~table.passed.fillna(True)])


def test_checks_of_means():
    normal = stats.norm.ppf(np.arange(0.5, 60) / 60)
    assert failed(bm.mean_difference(normal, normal + 1)) == set()
    assert failed(bm.mean_difference(normal, 3 * normal)) == {"ratio of the two sds"}
    assert failed(bm.normal_mean([*normal, 9])) == {"normality of y", "largest residual of y"}
    assert failed(bm.normal_mean(normal, sigma=3)) == {"sd over sigma"}


@pytest.mark.filterwarnings("ignore::bayesmodels.errors.DataWarning")
def test_checks_of_counts():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=400)})
    data["y"] = rng.negative_binomial(1, 1 / (1 + np.exp(1 + 0.5 * data.x)))
    assert {"dispersion", "zeros"} <= failed(bm.glm("y ~ x", data, family="poisson"))
    assert failed(bm.glm("y ~ x", data, family="negative_binomial")) == set()
    data["hit"] = rng.random(400) < stats.norm.cdf(2 * data.x**2 - 1 + data.x)
    assert failed(bm.glm("hit ~ x", data, family="binomial")) == {"misfit by fitted value"}
    students = bm.datasets.load("hair_eye_color")
    assert "largest residual" in failed(bm.loglinear("count ~ hair + eye + sex", students))
    assert failed(bm.loglinear("count ~ (hair + eye + sex)**2", students)) == set()


def test_checks_of_a_regression_notice_drift():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=100)})
    data["y"] = 50 + data.x * np.repeat([1, 3], 50) + 0.3 * rng.normal(size=100)
    assert "stability p-value" not in failed(bm.regression("y ~ x", data))
    series = data.set_axis(pd.date_range("2001", periods=100)).sample(frac=1, random_state=0)
    assert "stability p-value" in failed(bm.regression("y ~ x", series))


def test_verdicts_are_shown_whole():
    checks = bm.fit(bm.regression("waiting ~ eruptions", bm.datasets.load("faithful"))).check()
    failed = checks[~checks.passed.fillna(True)]
    assert len(advice := failed.verdict.iloc[0]) > 50
    assert advice in repr(failed)
    assert advice in failed._repr_html_()


def test_predictive_groups_follow_each_draw_across_blocks():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=300), "y": rng.normal(size=300)})
    tree = bm.fit(bm.regression("y ~ x", data), seed=1, draws=250).add_predictive_groups()
    beta, sigma = tree.posterior.beta.values, tree.posterior.sigma.values[..., None]
    means = beta[..., :1] + beta[..., 1:] * data.x.to_numpy()
    expected = stats.norm.logpdf(data.y, means, sigma)
    np.testing.assert_allclose(tree.log_likelihood.y, expected, rtol=1e-10)
    errors = (tree.posterior_predictive.y.values - means) / sigma
    assert stats.kstest(errors.ravel(), "norm").pvalue > 1e-4
    assert len(np.unique(errors[..., 0].round(9))) == 1000


@pytest.mark.parametrize("family", ["normal", "student", "gamma", "binomial", "ordinal"])
def test_a_glms_predictions_are_those_of_the_mixture_over_its_draws(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    latent, new = x + rng.logistic(size=60), np.array([-5.0, 0.0, 3.0])
    responses = {"gamma": np.exp(latent / 4), "binomial": latent > 0}
    y = (responses | {"ordinal": np.digitize(latent, [-1, 1])}).get(family, latent)
    fit = bm.fit(bm.glm("y ~ x", {"x": x, "y": y}, family=family), seed=1)
    draws = {name: np.concatenate(v.values) for name, v in fit.idata.posterior.items()}
    eta = np.outer(new, draws["beta"][:, -1]) + (family != "ordinal") * draws["beta"][:, 0]
    found = fit.predict({"x": new}, prob=0.8)
    ends = found[["lower", "upper"]].to_numpy().T[..., None]
    if family in ("binomial", "ordinal"):
        cuts = draws["cutpoints"].T if family == "ordinal" else [0.0]
        below = [stats.logistic.cdf(cut - eta).mean(axis=1) for cut in cuts]
        shares = np.diff(below, axis=0, prepend=0, append=1)
        for row, own in zip(found.to_numpy(), shares.T, strict=True):
            exact = stats.rv_discrete(values=(range(len(own)), own))
            assert row[:4] == pytest.approx([exact.mean(), exact.std(), *exact.ppf([0.1, 0.9])])
        return
    if family == "gamma":
        below = stats.gamma.cdf(ends, draws["shape"], scale=np.exp(eta) / draws["shape"])
    else:
        below = stats.t.cdf(ends, draws.get("nu", np.inf), eta, draws["sigma"])
    gaps = below.mean(axis=2) - np.array([[0.1], [0.9]])
    assert np.abs(gaps).max() < 4 * np.sqrt(0.1 * 0.9 / 4000)


def test_a_chains_replicates_step_from_each_observed_state():
    states = np.random.default_rng(0).choice(3, 40, p=[0.6, 0.3, 0.1])
    tree = bm.fit(bm.markov_chain(states), seed=1).add_predictive_groups()
    expected = tree.posterior.transition.mean(("chain", "draw")).values[states[:-1]]
    found = (tree.posterior_predictive.y.values[..., None] == np.arange(3)).mean(axis=(0, 1))
    assert np.abs(found - expected).max() < 4.5 * 0.5 / np.sqrt(4000)
