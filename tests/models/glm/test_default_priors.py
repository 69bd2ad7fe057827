"""The default priors of GLMs and tables are the stated ones, and give way to the data."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from scipy import special, stats

import bayesmodels as bm
from calibration import sweep
from calibration.sweeps.linear import SWEEPS
from tests.oracles import Grid, assert_log_close

X = np.linspace(-1, 1, 10)


@pytest.mark.parametrize(
    ("name", "effect", "rows"),
    [
        ("GLM, logistic", 100, 1000),
        ("GLM, Poisson", 100, 10),
        ("GLM, Poisson without an intercept", 1000, 10),
        ("GLM, normal cell means", 1, 12),
        ("GLM, the negative binomial's alpha", 10, 1000),
        ("Log-linear association", 1000, 15),
    ],
)
def test_the_default_agrees_with_a_sharp_likelihood_where_a_light_tail_does_not(name, effect, rows):
    default = sweep.cell(SWEEPS[name].simulate, effect, rows, trials=5)
    assert default.is_sharp.any()
    assert not default.fails.any()
    assert sweep.cell(SWEEPS[name].control, effect, rows, trials=5).fails.any()


@pytest.mark.parametrize("prior", [None, bm.GPrior()])
def test_a_poisson_prior_is_worth_one_event(prior):
    y = np.random.default_rng(0).poisson(np.exp(8 + X))
    fit = bm.fit(bm.glm("y ~ x", {"x": X, "y": y}, family="poisson", prior=prior), seed=1)
    slope = stats.norm(0, 1 / X.std()) if prior else stats.t(3, 0, 1 / X.std())

    def log_density(a, b):
        means = np.exp(a[..., None] + b[..., None] * X)
        return stats.poisson.logpmf(y, means).sum(axis=-1) + slope.logpdf(b)

    grid = Grid(log_density, (7.95, 8.05), (0.92, 1.08), 101)
    grid.assert_matches(fit, "beta[Intercept]", "beta[x]")
    assert_log_close(fit.evidence(), grid.log_total)


def test_complete_separation_leaves_a_posterior_with_the_priors_tail():
    x = np.arange(12.0) - 5
    data = {"x": x, "y": x > 1}
    with pytest.warns(bm.DataWarning, match="separated"):
        fit = bm.fit(bm.glm("y ~ x", data, family="binomial"), seed=1)
    prior = stats.t(3, 0, (x.var() * 5 / 12 * 7 / 12) ** -0.5)

    def log_density(place, log_slope):
        """The intercept is measured from the gap in the data, in units that grow with the slope."""
        b = np.exp(log_slope)
        eta = (place * (1 + b))[..., None] + b[..., None] * (x - 1.5)
        fits = special.log_expit(np.where(x > 1, eta, -eta)).sum(axis=-1)
        return fits + prior.logpdf(b) + log_slope + np.log1p(b)

    grid = Grid(log_density, (-5, 5), (-6, 8))
    assert (fit.method, fit.problems) == ("metropolis", ())
    assert_log_close(fit.evidence(), grid.log_total)
    beyond = Grid(log_density, (-5, 5), (3 + 5 / 801, 8)).log_total - grid.log_total
    odds = special.logit(np.exp(beyond)) - special.logit(prior.sf(np.exp(3)))
    assert_log_close(fit.bayes_factor(f"x > {np.exp(3)}"), odds)
    with pytest.raises(bm.InputError, match=r"no posterior. Use ZellnerSiow\(scale=1, df=3\)"):
        bm.glm("y ~ x", data, family="binomial", prior=bm.ZellnerSiow())


def test_a_group_without_events():
    data = {"x": [0, 1], "y": [0, 8]}
    with pytest.warns(bm.DataWarning, match="separated"):
        model = bm.glm("y ~ x", data, family="poisson")

    def log_density(log_rate, root_slope):
        b = np.sinh(root_slope)
        fits = stats.poisson.logpmf(8, np.exp(log_rate)) - np.exp(np.minimum(log_rate - b, 50))
        return fits + stats.t.logpdf(b, 3, 0, 2) + np.log(np.cosh(root_slope))

    fit = bm.fit(model, seed=1)
    assert fit.method == "metropolis"
    assert_log_close(fit.evidence(), Grid(log_density, (-1, 4), (-3, 8)).log_total)
    # The stretched variable maps back to the coefficients that it came from.
    transform, beta = model.rvs_to_transforms[model["beta"]], np.array([-40.0, 42.0])
    assert transform.backward(transform.forward(beta)).eval(mode="FAST_COMPILE") == approx(beta)


def test_a_wider_prior_keeps_its_degrees_of_freedom():
    data = {"x": X, "y": np.random.default_rng(1).poisson(np.exp(1 + X / 2))}
    fit = bm.fit(bm.glm("y ~ x", data, family="poisson"), seed=1)
    wide = bm.glm("y ~ x", data, family="poisson", prior=bm.ZellnerSiow(4, df=3))
    expected = bm.fit(wide, seed=2).bayes_factor("x = 0")
    row = fit.sensitivity("x = 0", widths=[4]).table.loc[4]
    assert row.error < 0.02
    assert_log_close(expected, row.log_bf, known_to=row.error)


def test_draws_from_the_prior_are_student():
    data = {"x": X, "y": -2 * X**3 + 4 * np.cos(9 * X) < X}
    prior = bm.ZellnerSiow(df=3, intercept="shrunk")
    model = bm.glm("y ~ x", data, family="binomial", prior=prior)
    share = data["y"].mean()
    draws = pm.draw(model["beta"], 2000, random_seed=1, mode="FAST_COMPILE")
    squares = share * (1 - share) * np.mean((draws[:, :1] + draws[:, 1:] * X) ** 2, axis=1)
    assert stats.kstest(squares / 2, stats.f(2, 3).cdf).pvalue > 0.001


def test_counts_beyond_32_bits():
    counts = pd.DataFrame({"a": list("xxyy"), "b": list("xyxy"), "n": [1e10, 1e6, 2e6, 3e10]})
    row = bm.fit(bm.loglinear("n ~ a*b", counts), seed=1).summary().iloc[-1]
    se = np.sqrt(np.sum(1 / counts.n))
    assert row["mean"] == approx(np.log(1.5e8), abs=0.1 * se)
    with pytest.raises(bm.InputError, match="the limit is 1e"):
        bm.loglinear("n ~ a*b", counts.assign(n=counts.n * 1e4))


@pytest.mark.parametrize(
    ("family", "message"), [("poisson", "takes no alpha_prior"), ("negative_binomial", "Lomax")]
)
def test_a_wrong_prior_on_alpha_is_refused(family, message):
    with pytest.raises(bm.InputError, match=message):
        bm.glm("y ~ 1", {"y": [1, 5, 2]}, family=family, alpha_prior=bm.Normal(0, 1))
