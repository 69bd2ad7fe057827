"""The PyMC model of every factory and prior describes the posterior that the shortcut computes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytest
from pytest import approx
from scipy import special, stats

import bayesmodels as bm
from tests.oracles import assert_sampled_matches, columns, model_log_density

rng = np.random.default_rng(0)
X, Y = rng.normal(1, 1, 9), rng.normal(0, 2, 7)
SCALAR_PRIORS = {
    "beta": lambda: bm.Beta(2, 3),
    "flat": bm.Flat,
    "jeffreys": bm.Jeffreys,
    "normal": lambda: bm.Normal(0.4, 0.5),
    "piecewise": lambda: bm.Piecewise([0, 0.2, 1], [0, 3, 1]),
    "pymc": lambda: pm.LogitNormal.dist(0, 1),
}


def implied_evidence(
    model, fit, name, points, integrate_out=lambda density, point: density(**point)
):
    """By Bayes' rule, joint density over posterior density is the evidence, at every point."""
    density, step = model_log_density(model), 1e-6
    for x in points:
        posterior = fit.probability(f"{x - step} < {name} < {x + step}") / (2 * step)
        yield integrate_out(density, {name: x}) - np.log(posterior)


@pytest.mark.parametrize("prior", SCALAR_PRIORS.values(), ids=SCALAR_PRIORS)
@pytest.mark.parametrize(
    ("factory", "name"),
    [
        (lambda prior: bm.proportion(3, 10, prior=prior), "p"),
        (lambda prior: bm.normal_mean(X, sigma=2, prior=prior), "mu"),
        (lambda prior: bm.normal_mean(bm.Summary(1, 5), sigma=2, prior=prior), "mu"),
    ],
)
def test_models_of_one_parameter(factory, name, prior):
    model = factory(prior())
    fit = bm.fit(model)
    implied = list(implied_evidence(model, fit, name, rng.uniform(0.05, 0.95, 3)))
    assert implied == approx([fit.evidence().log] * 3, abs=1e-6)


@pytest.mark.parametrize(
    "prior", [bm.EffectSize, *SCALAR_PRIORS.values()], ids=["effect", *SCALAR_PRIORS]
)
@pytest.mark.parametrize(
    "factory",
    [
        lambda prior: bm.normal_mean(X, reference=0.2, prior=prior),
        lambda prior: bm.normal_mean(bm.Summary(1, 6, 2), prior=prior),
        lambda prior: bm.mean_difference(X[:7], Y, paired=True, prior=prior),
        lambda prior: bm.mean_difference(X, bm.Summary(0, 6, 2), prior=prior),
        lambda prior: bm.mean_difference(X, Y, equal_variance=False, prior=prior),
    ],
)
def test_models_of_means(factory, prior):
    model = factory(prior())
    fit = bm.fit(model)
    free = {variable.name: variable for variable in model.free_RVs}
    tested = next(name for name in ("delta", "difference", "mu") if name in free)
    has_level = tested != "mu" and "mu" in free
    logs = np.arange(-1.8, 4.5, 0.3) if free["sigma"].ndim else np.arange(-1.5, 5, 0.15)

    def integrate_out(density, point):
        def at(sigma):
            if not has_level:
                return density(**point, sigma=sigma)
            # The log density is quadratic in the grand mean, so three values give its integral.
            low, middle, high = (density(**point, sigma=sigma, mu=mu) for mu in (-1.0, 0.0, 1.0))
            curvature = 2 * middle - low - high
            return middle + (high - low) ** 2 / (8 * curvature) + np.log(2 * np.pi / curvature) / 2

        grid = np.stack(np.meshgrid(logs, logs), -1).reshape(-1, 2) if free["sigma"].ndim else logs
        values = [at(np.exp(t)) + np.sum(t + np.log(logs[1] - logs[0])) for t in grid]
        return special.logsumexp(values)

    implied = list(implied_evidence(model, fit, tested, rng.uniform(0.1, 0.9, 2), integrate_out))
    assert implied == approx([fit.evidence().log] * 2, abs=2e-3 if free["sigma"].ndim else 1e-5)


@pytest.mark.parametrize("sigma", [1, None])
def test_discrete_priors(sigma):
    model = bm.normal_mean(X, sigma=sigma, prior=bm.Discrete([2, 0.5, 1], [1, 2, 3]))
    fit, density, logs = bm.fit(model), model_log_density(model), np.arange(-2, 4, 0.1)
    for index, value in enumerate([0.5, 1, 2]):
        if sigma:
            joint = density(mu_index=index)
        else:
            joint = special.logsumexp(
                [density(mu_index=index, sigma=np.exp(t)) + t for t in logs], b=0.1
            )
        assert joint == approx(fit.evidence().log + np.log(fit.probability(f"mu = {value}")))


@pytest.mark.parametrize(
    "prior",
    [
        bm.ZellnerSiow(0.5),
        bm.HyperG(),
        bm.GPrior(),
        bm.GPrior(7, mean=0.5),
        bm.GPrior(7, mean=[1, 0, 0.5], intercept="shrunk"),
        bm.InverseG(),
        bm.Flat(),
        bm.Jeffreys(),
        bm.Normal(0.3, [3, 1, 2]),
        bm.NormalInverseGamma(0.3, [[2, 1, 0], [1, 2, 0], [0, 0, 1]], 2, 3),
    ],
    ids=repr,
)
def test_regressions(table, prior):
    model = bm.regression("y ~ x1 + x2", table, prior=prior, weights=np.linspace(1, 2, 30))
    fit, density = bm.fit(model, seed=1, draws=5000), model_log_density(model)
    # Under the posterior, the mean of q / joint is 1 / evidence for any light-tailed density q.
    posterior = fit.idata.posterior
    scales = [name for name in ("sigma", "g") if name in posterior]
    draws = np.column_stack(
        [
            posterior.beta.values.reshape(-1, 3),
            *(np.log(posterior[s].values.ravel()) for s in scales),
        ]
    )
    q = stats.multivariate_normal(draws.mean(axis=0), 0.6 * np.cov(draws.T))
    joint = [
        density(beta=row[:3], **dict(zip(scales, np.exp(row[3:]), strict=True))) + row[3:].sum()
        for row in draws[:1500]
    ]
    ratios = np.exp(q.logpdf(draws[:1500]) - joint + fit.evidence().log)
    assert abs(ratios.mean() - 1) < 4.5 * ratios.std() / np.sqrt(1500) < 0.2


def test_the_g_prior_density_at_random_points(table):
    density = model_log_density(bm.regression("y ~ x1 + x2", table))
    design = columns(table, "x1", "x2")
    centred = design[:, 1:] - design[:, 1:].mean(axis=0)
    for _ in range(3):
        beta, (sigma, g) = rng.normal(size=3), rng.gamma(2, size=2)
        slopes = stats.multivariate_normal(cov=g * sigma**2 * np.linalg.inv(centred.T @ centred))
        expected = (
            stats.norm.logpdf(table.y, design @ beta, sigma).sum()
            + slopes.logpdf(beta[1:])
            + stats.invgamma.logpdf(g, 0.5, scale=15)
            + np.log(2 / sigma)
        )
        assert density(beta=beta, sigma=sigma, g=g) == approx(expected)


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(
            lambda table: bm.proportion([3, 9], 20, prior=bm.Piecewise([0, 0.2, 1], [0, 3, 1])),
            marks=pytest.mark.slow,
        ),
        lambda table: bm.mean_difference(1e10 * X, 1e10 * Y, equal_variance=False),
        pytest.param(
            lambda table: bm.regression("y ~ I(1e-10*x1) + x2 + f", table), marks=pytest.mark.slow
        ),
    ],
)
def test_pm_sample_agrees(table, build):
    model = build(table)
    idata = pm.sample(model=model, chains=4, random_seed=1, quiet=True)
    exact = bm.fit(model).summary().drop("g", errors="ignore")
    assert_sampled_matches(az.summary(idata, round_to="none"), exact)


def test_prior_draws_follow_the_declared_priors(table):
    def draw(model, name):
        return pm.draw(model[name], 2000, random_seed=1, mode="FAST_COMPILE")

    p = draw(bm.proportion(1, 2, prior=bm.Piecewise([0, 0.3, 1], [0, 1, 0])), "p")
    assert stats.kstest(p, stats.triang(0.3).cdf).pvalue > 1e-4
    model = bm.regression(
        "y ~ x1", table, prior=bm.NormalInverseGamma([1, 2], [[2, 1], [1, 1]], 3, 6)
    )
    assert stats.kstest(draw(model, "beta")[:, 1], stats.t(6, 2, 2).cdf).pvalue > 1e-4
    g = draw(bm.regression("y ~ x1", table, prior=bm.HyperG(5)), "g")
    assert stats.kstest(g, stats.lomax(1.5).cdf).pvalue > 1e-4


def test_a_changed_model_loses_its_shortcut():
    model = bm.normal_mean(X, sigma=2)
    with model:
        pm.Normal("more", model["mu"], 2, observed=Y)
    fit = bm.fit(model, seed=1)
    assert fit.method == "nuts"
    assert_sampled_matches(fit.summary(), bm.fit(bm.normal_mean([*X, *Y], sigma=2)).summary())


@pytest.mark.parametrize(
    "change",
    [
        lambda model: pm.set_data({"X": 2 * model["X"].get_value()}, model=model) or model,
        lambda model: pm.Potential("tilt", model["sigma"], model=model).name and model,
        lambda model: pm.do(model, {"sigma": 1.0}),
        lambda model: model.copy(),
    ],
)
def test_every_kind_of_change_is_noticed(table, change):
    changed = change(bm.regression("y ~ x1", table))
    with pytest.raises(bm.InputError, match="unchanged"):
        bm.fit(changed, method="exact")


def test_models_survive_pickling_and_stay_out_of_other_models(table):
    with pm.Model() as outer:
        model = bm.regression("y ~ x1", table)
    assert not outer.named_vars
    assert bm.evidence(cloudpickle.loads(cloudpickle.dumps(model))) == bm.evidence(model)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("averaged", [False, True])
def test_arviz_checks_work_on_an_exact_fit(table, averaged):
    model = bm.regression("y ~ x1 + f", table)
    fit = bm.select(model, seed=1).average() if averaged else bm.fit(model, seed=1)
    idata = fit.add_predictive_groups()
    assert set(az.summary(idata).index) == set(fit.summary().index)
    beta, sigma = idata.posterior.beta.values[0, 0], idata.posterior.sigma.values[0, 0]
    mean = beta[0] + beta[1] * table.x1 + beta[2] * (table.f == "b") + beta[3] * (table.f == "c")
    assert idata.log_likelihood.y.values[0, 0] == approx(stats.norm.logpdf(table.y, mean, sigma))
    assert 1 < az.loo(idata).p < 7
    replicates = idata.posterior_predictive.y.values[..., 0]
    assert replicates.mean() == approx(fit.predict()["mean"][0], abs=4.5 * replicates.std() / 63)
    assert (
        az.plot_ppc_dist(idata, num_samples=3, backend="matplotlib").get_viz("predictive_dist")
        is not None
    )


def test_a_model_is_whole_however_it_is_first_used():
    def fresh():
        return bm.proportion(26, 100)

    assert [rv.name for rv in pickle.loads(pickle.dumps(fresh())).free_RVs] == ["p"]
    assert fresh().p.name == fresh()["p"].name == fresh().copy().free_RVs[0].name == "p"
    with fresh() as extended:
        pm.Normal("more")
    assert [rv.name for rv in extended.free_RVs] == ["p", "more"]
    assert "more" in extended.str_repr()
    with pytest.raises(bm.InputError, match="no exact posterior"):
        bm.fit(extended, method="exact")
    with ThreadPoolExecutor(4) as pool:
        model = fresh()
        assert len(set(pool.map(lambda _: id(model.free_RVs[0]), range(4)))) == 1
    assert not hasattr(fresh(), "nothing")
