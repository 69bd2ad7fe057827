"""The mixed model's evidence, posterior and PyMC model, against dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, special, stats

import bayesmodels as bm
from bayesmodels.backend.factory_model import build
from bayesmodels.models.mixed import products, target
from bayesmodels.models.mixed.model import MixedModel
from tests.models.mixed.dense import grouped, half_cauchy, log_evidences, same, slope_covariance
from tests.oracles import Grid, assert_log_close, model_log_density, tolerance

DATA = grouped()
Y, X, ONES = DATA.y.to_numpy(), DATA[["x", "b"]].to_numpy(), np.ones((len(DATA), 1))
CENTRED, IDENTITY = X - X.mean(axis=0), np.eye(len(DATA))
STRUCTURES = [
    "(1 | g)",
    "(x | g)",
    "(x + f || g)",
    "(1 | g/room)",
    "(x | g) + (1 | g:room)",
    "(1 | g) + (1 | item)",
    "(x | g) + (x | item) + (1 | room)",
    "(f | g) + (0 + x | item)",
]


def indicators(term):
    picks = np.eye(term.grouping.count)[term.grouping.codes]
    return (picks[:, :, None] * term.matrix[:, None]).reshape(len(picks), -1)


def assert_reduces_as_dense(formula, data, rng):
    spec = bm.regression(formula, data, weights="weight").spec
    terms, fixed = spec.random.terms, data[["x", "y"]].to_numpy()
    roots = np.sqrt(data.weight.to_numpy())
    factors = spec.random.factors(rng.normal(0, 1.5, (2, spec.random.size)))
    found = products.CrossProducts.of(terms, fixed, roots).reduce(factors)
    for point in range(2):
        covariance = np.eye(len(data))
        for term, factor in zip(terms, factors, strict=True):
            z = indicators(term) @ np.kron(np.eye(term.grouping.count), factor[point])
            covariance += np.outer(roots, roots) * (z @ z.T)
        assert found.log_det[point] == pytest.approx(np.linalg.slogdet(covariance)[1])
        assert found.squares[point] == pytest.approx(fixed.T @ np.linalg.solve(covariance, fixed))


@given(st.integers(0, 10**6), st.sampled_from(STRUCTURES))
def test_eliminating_terms_gives_what_the_dense_covariance_does(seed, structure):
    data = grouped(seed, groups=5, rows=60)
    assert_reduces_as_dense(f"y ~ x + {structure}", data, np.random.default_rng(seed))


@pytest.mark.parametrize("stored", [0, 2**23])
@pytest.mark.parametrize("structure", ["(1 | g) + (1 | item)", "(x | g) + (x | item)"])
def test_so_it_does_with_many_sparsely_crossed_levels(structure, stored, monkeypatch):
    monkeypatch.setattr(products, "_MAX_STORED", stored)
    rng = np.random.default_rng(1)
    data = grouped(1, groups=70, rows=280).assign(item=rng.permutation(np.arange(280) % 50))
    assert_reduces_as_dense(f"y ~ x + {structure}", data, rng)


def intercept_evidences(x):
    """Tabulate prior × likelihood under the default priors, by sd and by g."""
    (sds, log_masses), log_g = half_cauchy(), np.arange(-4, 16, 0.5)
    between, centred = sds[:, None, None] ** 2 * same(DATA.g), x - x.mean(axis=0)
    of_slopes = centred @ slope_covariance(x, [(6, between)]) @ centred.T
    covariances = (IDENTITY + between)[:, None] + np.exp(log_g)[:, None, None] * of_slopes[:, None]
    of_g = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=0.5) + log_g + np.log(0.5)
    return sds, log_evidences(Y, covariances, ONES) + log_masses[:, None] + of_g


def test_default_priors_give_the_evidence_and_the_ratio_of_brute_force():
    fit = bm.fit(bm.regression("y ~ x + b + (1 | g)", DATA), seed=1)
    sds, logs = intercept_evidences(X)
    total = special.logsumexp(logs)
    assert_log_close(fit.evidence(), total, 0.002, known_to=2e-4)
    without = special.logsumexp(intercept_evidences(X[:, :1])[1])
    assert_log_close(fit.bayes_factor("b = 0"), without - total, 0.003, known_to=2e-4)
    icc = fit.intraclass_correlation().loc["g"]
    expected = np.exp(logs - total).sum(axis=1) @ (sds**2 / (1 + sds**2))
    assert abs(icc["mean"] - expected) < tolerance(icc.sd / np.sqrt(2000), 0.01)


def test_correlated_slopes_give_the_evidence_of_brute_force():
    fit = bm.fit(bm.regression("y ~ x + b + (x | g)", DATA, prior=bm.GPrior()), seed=1)
    (sds, masses), (rho, weights) = half_cauchy(0.7), special.roots_legendre(6)
    z, (a, b, r) = CENTRED[:, 0] / X[:, 0].std(), np.meshgrid(sds, sds, rho, indexing="ij")
    shapes = np.array([np.ones((30, 30)), np.outer(z, z), np.add.outer(z, z)]) * same(DATA.g)
    between = np.tensordot(np.stack([a**2, b**2, r * a * b], axis=-1), shapes, 1)
    of_slopes = CENTRED @ slope_covariance(X, [(6, between)]) @ CENTRED.T
    logs = log_evidences(Y, IDENTITY + between + of_slopes, ONES)
    logs += np.add.outer(np.add.outer(masses, masses), np.log(weights / 2))
    assert_log_close(fit.evidence(), special.logsumexp(logs), 0.01, known_to=0.003)


def test_priors_in_the_responses_units_give_the_posterior_of_brute_force():
    options = {"prior": bm.Normal(0, 2), "sd_prior": bm.HalfNormal(3)}
    fit = bm.fit(bm.regression("y ~ x + (1 | g)", DATA, **options), seed=1)
    design = np.column_stack([ONES, X[:, 0]])

    def log_density(sd, sigma):
        covariance = 4 * design @ design.T + np.multiply.outer(sd**2, same(DATA.g))
        covariance += np.multiply.outer(sigma**2, IDENTITY)
        squares = np.linalg.solve(covariance, Y) @ Y
        log_det = np.linalg.slogdet(2 * np.pi * covariance)[1]
        return stats.halfnorm.logpdf(sd, scale=3) + np.log(2 / sigma) - (squares + log_det) / 2

    grid = Grid(log_density, (0.1, 9.9), (0.5, 3), points=50)
    grid.assert_matches(fit, "sd[g]", "sigma")
    assert_log_close(fit.evidence(), grid.log_total, 0.01)


def test_without_its_variances_the_model_is_the_plain_regression():
    fit = bm.fit(bm.regression("y ~ x + b + (x | g)", DATA, weights="weight"), seed=1)
    for hypothesis, formula in {
        "sd = 0": "y ~ x + b",
        "sd[x|g] = 0": "y ~ x + b + (1 | g)",
    }.items():
        smaller = bm.fit(bm.regression(formula, DATA, weights="weight"), seed=2)
        expected = smaller.evidence().log - fit.evidence().log
        assert_log_close(fit.bayes_factor(hypothesis), expected, 0.01)


@pytest.mark.parametrize(
    ("random", "without", "with_days"),
    [
        ("(1 | Subject)", 24.541574, 78.831731),
        ("(Days || Subject)", 85.116969, 93.510455),
        ("(Days | Subject)", 87.710019, 96.585792),
    ],
)
def test_sleepstudy_has_its_exact_bayes_factors_under_inverse_gamma_priors(
    random, without, with_days
):
    data = bm.datasets.load("sleepstudy")
    anova = bm.anova(f"Reaction ~ Days + {random}", data).spec
    spec = MixedModel.of(anova.design, anova.squares, anova.prior, "", anova.random)
    null = bm.evidence(bm.regression("Reaction ~ 1", data)).log
    assert_log_close(bm.evidence(build(spec), seed=1), null + with_days, 0.01, 1e-5)
    assert_log_close(bm.evidence(build(spec.submodel([])), seed=1), null + without, 0.01, 1e-5)


@pytest.mark.parametrize("structure", ["(x | g) + (1 | g:room)", "(1 | g) + (x | item)"])
def test_groups_effects_are_drawn_from_their_normal_posterior(structure):
    spec = bm.regression(f"y ~ x + {structure}", DATA, weights="weight").spec
    count, random, beta = 4000, spec.random, np.array([0.5, 0.3])
    points = np.tile(np.linspace(-0.5, 1, random.size), (count, 1))
    draws = random.draws(points, np.ones(count)) | {"sigma": np.full(count, 1.3)}
    found = spec.with_latent(draws | {"beta": np.tile(beta, (count, 1))})["group_effect"]

    z = np.hstack([indicators(t) * np.tile(t.units, t.grouping.count) for t in random.terms])
    sds, rho = iter(draws["sd"][0]), draws["correlation"][0, 0]
    blocks = []
    for term in random.terms:
        own = np.array([next(sds) for _ in range(term.width)])
        blocks += [np.outer(own, own) * np.where(np.eye(term.width), 1, rho)] * term.grouping.count
    weighted = z.T * DATA.weight.to_numpy() / 1.3**2
    precision = weighted @ z + np.linalg.inv(linalg.block_diag(*blocks))
    mean = np.linalg.solve(precision, weighted @ (Y - beta[0] - beta[1] * X[:, 0]))
    white = (found - mean) @ np.linalg.cholesky(precision)
    assert np.abs(white.mean(axis=0)).max() < 4.5 / np.sqrt(count)
    assert np.abs(np.cov(white.T) - np.eye(len(mean))).max() < 4.5 * np.sqrt(2 / count)


def test_the_pymc_model_has_the_stated_density():
    model = bm.regression("y ~ x + b + (x | g) + (1 | item)", DATA)
    z = np.random.default_rng(0).normal(size=17)
    beta, sd, rho, sigma, g = np.array([1, 0.2, 0.7]), np.array([1.2, 0.3, 0.5]), 0.4, 1.1, 20.0
    of_g = np.outer(sd[:2], sd[:2]) * [[1, rho], [rho, 1]]
    columns = np.column_stack([ONES, CENTRED[:, 0]])
    effects = z[:12].reshape(6, 2) @ np.linalg.cholesky(of_g).T
    mean = (
        beta[0] + X @ beta[1:] + np.vecdot(columns, effects[DATA.g]) + sd[2] * z[12:][DATA["item"]]
    )
    terms = (6, columns @ of_g @ columns.T * same(DATA.g)), (5, sd[2] ** 2 * same(DATA["item"]))
    covariance = g / 30 * sigma**2 * slope_covariance(X, [(j, v / sigma**2) for j, v in terms])
    expected = (
        stats.norm.logpdf(Y, mean, sigma).sum()
        + stats.norm.logpdf(z).sum()
        + stats.multivariate_normal.logpdf(beta[1:], cov=covariance)
        + stats.halfcauchy.logpdf(sd, scale=sigma / np.array([1, X[:, 0].std(), 1])).sum()
        + stats.invgamma.logpdf(g, 0.5, scale=15)
        + np.log(2 / sigma)
    )
    point = {"beta": beta, "sd": sd, "sigma": sigma, "g": g, "group_z": z}
    assert model_log_density(model)(**point, correlation_shares=[0.7]) == pytest.approx(expected)


def test_each_of_four_effects_correlations_is_that_of_a_uniform_matrix():
    data = grouped(rows=60).assign(u=np.arange(60) % 7, v=np.arange(60) % 11)
    random = bm.regression("y ~ (x + u + v | g)", data).spec.random
    points = random.draw_points(np.random.default_rng(0), 4000, 1.0)
    correlations = random.draws(points, 1.0)["correlation"]
    assert stats.kstest(correlations, stats.beta(2, 2, -1, 2).cdf).pvalue.min() > 1e-4


def test_a_table_of_the_costly_terms_gives_the_same_evidence(monkeypatch):
    data, formula = grouped(groups=40, rows=200), "y ~ x + (1 | g) + (1 | item)"
    exact = bm.evidence(bm.regression(formula, data), seed=1)
    monkeypatch.setattr(target, "_TABULATED_FROM", {1: 0.0})
    model = bm.regression(formula, data)
    assert model.spec.density.fastest() is not model.spec.density
    assert_log_close(bm.evidence(model, seed=2), exact.log, 0.01, exact.error)


def test_a_contrast_has_the_bayes_factor_of_brute_force():
    """Between groups, the effect size is in units of √(σ² + sd²)."""
    data = grouped(rows=24).assign(g=np.arange(24) // 4, arm=np.repeat(["p", "q"], 12))
    found = bm.fit(bm.regression("y ~ arm + (1 | g)", data), seed=1).contrasts().iloc[0]
    (sds, masses), log_g = half_cauchy(), np.arange(-5, 16, 0.5)
    arm, y = (data.arm == "q").to_numpy() - 0.5, data.y.to_numpy()
    noise = np.eye(24) + np.multiply.outer(sds**2, same(data.g))
    effect = np.multiply.outer(np.outer(1 + sds**2, np.exp(log_g)), np.outer(arm, arm))
    of_g = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=0.25) + log_g + np.log(0.5)
    different = log_evidences(y, noise[:, None] + effect, ONES[:24]) + of_g + masses[:, None]
    equal = log_evidences(y, noise, ONES[:24]) + masses
    expected = special.logsumexp(different) - special.logsumexp(equal)
    assert abs(found.log_bf - expected) < tolerance(found.error, 0.01) + 1e-3
