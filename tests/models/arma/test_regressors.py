"""The priors on the regressors, against dense matrices and quadrature, and at fixed truths."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesmodels as bm
from bayesmodels.backend.graphs import INTERPRETED
from bayesmodels.hypotheses.parsing import parse_hypothesis
from calibration import sweep
from calibration.sweeps import arma as cases
from tests.models.arma.oracles import assert_means, assert_within_error, covariance, nodes, simulate

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.errors.DataWarning")

N = 30
X = pd.DataFrame({"t": np.arange(N) / 10, "x": np.random.default_rng(1).normal(size=N)})
Y = simulate([0.4], [], N) + X.to_numpy() @ [1.5, -0.6]
PRIORS = [
    bm.ZellnerSiow(),
    bm.ZellnerSiow(0.5, df=3),
    bm.GPrior(),
    bm.GPrior(4, mean={"t": 1}),
    bm.Normal({"t": 1}, [0.5, 2]),
]


def precision(matrix):
    """Invert covariance matrices, and integrate a flat mean out."""
    inverse = np.linalg.inv(matrix)
    sums = inverse.sum(axis=-1, keepdims=True)
    return inverse - sums * sums.mT / sums.sum(axis=-2, keepdims=True)


def student_shapes(x, ar):
    """Return the weight and the shape matrix of each part of the default prior."""
    walk = x.shape[1] / (x.shape[1] + 9)
    parts = (1 - walk, ar), (walk, 1 - 1 / N)
    return [(w, np.linalg.inv(x.T @ precision(covariance([a], [], N)) @ x)) for w, a in parts]


def normal_parts(prior, x, ar):
    """Write a prior as normals on a grid of σ: log weights, σ², covariances, and their mean."""
    if isinstance(prior, bm.Normal):
        noise = np.exp(np.arange(-3, 4, 0.1))
        spread = np.diag(np.square(prior.sd))[: x.shape[1], : x.shape[1]]
        return np.full(70, np.log(0.1)), noise, np.tile(spread, (70, 1, 1)), np.eye(x.shape[1])[0]
    if isinstance(prior, bm.GPrior):
        centred = x - x.mean(axis=0)
        spread = (prior.g or N) * np.linalg.inv(centred.T @ centred)
        return np.zeros(1), None, spread[None], np.eye(x.shape[1])[0] * bool(prior.mean)
    g = np.exp(np.arange(-3, 18, 0.5))
    mixing = stats.invgamma(prior.df / 2, scale=prior.df * N * prior.scale**2 / 2)
    weights, shapes = zip(*student_shapes(x, ar), strict=True)
    logs = np.concatenate([np.log(w * g / 2) + mixing.logpdf(g) for w in weights])
    return logs, None, np.vstack([g[:, None, None] * s for s in shapes]), np.zeros(x.shape[1])


def quadrature(prior, x):
    """Return the log evidence of Y under AR(1) errors, and the posterior means of ar and β."""
    logs, values = [], []
    for ar, weight in zip(*nodes(40), strict=True):
        log_weights, noise, spreads, mean = normal_parts(prior, x, ar)
        errors = covariance([ar], [], N) * (1 if noise is None else noise[:, None, None])
        matrix, gaps = errors + x @ spreads @ x.T, Y - x @ mean
        pulls = precision(matrix) @ gaps
        volume = np.linalg.slogdet(matrix).logabsdet + np.log(np.linalg.inv(matrix).sum((1, 2)))
        if noise is None:
            fit = special.gammaln((N - 1) / 2) - (N - 1) / 2 * np.log(np.pi * pulls @ gaps)
        else:
            fit = -(pulls @ gaps + (N - 1) * np.log(2 * np.pi)) / 2
        logs.append(np.log(weight) + log_weights + fit - volume / 2)
        values.append(np.insert(mean + np.matvec(spreads, pulls @ x), 0, ar, axis=1))
    logs = np.concatenate(logs)
    return special.logsumexp(logs), special.softmax(logs) @ np.vstack(values)


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_posterior_evidence_and_bayes_factor_match_quadrature(prior):
    log_evidence, means = quadrature(prior, X.to_numpy())
    fit = bm.fit(bm.ar(Y, 1, exog=X, prior={"beta": prior}), seed=1)
    assert_means(fit, dict(zip(["ar[1]", "beta[t]", "beta[x]"], means, strict=True)))
    assert_within_error(fit.evidence().log, log_evidence, fit.evidence().error, 0.015)
    factor, smaller = fit.bayes_factor("x = 0"), quadrature(prior, X[["t"]].to_numpy())[0]
    assert_within_error(factor.log, smaller - log_evidence, factor.error, 0.02)


def test_many_regressors_match_quadrature():
    x = np.column_stack([X, np.arange(N)[:, None] % 5 == np.arange(1, 5)])
    log_evidence, means = quadrature(bm.ZellnerSiow(), x)
    model, (points, weights) = bm.ar(Y, 1, exog=x), nodes(40)
    logs = model.spec.process.log_marginal(points[:, None])
    # The oracle's lattice of g has the step 0.5.
    assert special.logsumexp(logs, b=weights) == pytest.approx(log_evidence, abs=1e-3)
    labels = ["ar[1]", *(f"beta[x{j}]" for j in range(1, 7))]
    assert_means(bm.fit(model, seed=1), dict(zip(labels, means, strict=True)))


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_the_pymc_model_and_the_joint_density_have_that_prior(prior):
    model, x = bm.ar(Y, 1, exog=X, prior={"beta": prior}), X.to_numpy()
    ar, mu, beta, sigma = 0.7, 4.0, np.array([2.0, -0.3]), 1.3
    if isinstance(prior, bm.ZellnerSiow):
        variance = N * (prior.scale * sigma) ** 2
        density = sum(
            weight * stats.multivariate_t(shape=variance * shape, df=prior.df).pdf(beta)
            for weight, shape in student_shapes(x, ar)
        )
    else:
        _, noise, spreads, mean = normal_parts(prior, x, ar)
        variance = sigma**2 if noise is None else 1
        density = stats.multivariate_normal(mean, variance * spreads[0]).pdf(beta)
    fixed = pm.do(model, {"ar": np.array([ar]), "sigma": np.float64(sigma)})
    assert pm.logp(fixed["beta"], beta).eval(mode=INTERPRETED) == pytest.approx(np.log(density))
    likelihood = stats.multivariate_normal(mu + x @ beta, sigma**2 * covariance([ar], [], N))
    joint = model.spec.target("auto").joint().logp(np.array([[ar, mu, *beta, np.log(sigma)]]))
    # The factor 1/2 of the lag's prior cancels the 2 of that on log σ.
    assert joint[0] == pytest.approx(np.log(density) + likelihood.logpdf(Y))


def test_without_lags_the_spreads_match_quadrature():
    # Given g, β is Student, and the law of total variance mixes those.
    x, prior = X.to_numpy(), bm.ZellnerSiow(0.1)
    log_weights, _, spreads, _ = normal_parts(prior, x, 0.0)
    matrix = np.eye(N) + x @ spreads @ x.T
    weights, squares = precision(matrix), precision(matrix) @ Y @ Y
    volume = np.linalg.slogdet(matrix).logabsdet + np.log(np.linalg.inv(matrix).sum((1, 2)))
    mass = special.softmax(log_weights - volume / 2 - (N - 1) / 2 * np.log(squares))
    means = np.matvec(spreads, weights @ Y @ x)
    within = np.diagonal(spreads - spreads @ x.T @ weights @ x @ spreads, axis1=1, axis2=2)
    second = mass @ (within * squares[:, None] / (N - 3) + means**2)
    fit = bm.fit(bm.ar(Y, 0, exog=X, prior={"beta": prior}), draws=5000, seed=1)
    found = fit.summary()["sd"][["beta[t]", "beta[x]"]]
    np.testing.assert_allclose(found, np.sqrt(second - (mass @ means) ** 2), rtol=4 / 36_000**0.5)
    assert_means(fit, {"mu": Y.mean() - x.mean(axis=0) @ (mass @ means)})


@pytest.mark.parametrize(("lags", "least"), [("", -1), (", ar[1] > 0.6", 0.6)])
def test_a_region_has_its_prior_probability_averaged_over_the_lags(lags, least):
    x = np.column_stack([X.t, X.t + X.x / 2])
    family = bm.ar(Y, 1, exog=x).spec
    region = parse_hypothesis("x1 > 0, x2 > 0" + lags, family.parameters)
    found = family.prior_probability(region, np.random.default_rng(1))

    def orthant(ar):
        return sum(
            weight * (1 / 4 + np.arcsin(c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])) / (2 * np.pi))
            for weight, c in student_shapes(x, ar)
        )

    points, weights = nodes(40)
    share = (1 - least) / 2
    expected = share * weights @ [orthant(least + share * (u + 1)) for u in points]
    assert_within_error(found.log, np.log(expected), found.error, 0.02)


def test_a_region_that_the_draws_of_the_lags_miss_is_only_bounded():
    family = bm.ar(Y, 1, exog=X).spec
    region = parse_hypothesis("t > 0, x > 0, ar[1] > 0.9999999999", family.parameters)
    found = family.prior_probability(region, np.random.default_rng(1))
    assert found.side == -1
    assert np.log(5e-11) < found.log < np.log(1e-4)


def test_a_normal_prior_gives_any_interval_a_probability():
    fit = bm.fit(bm.ar(Y, 1, exog=X, prior={"beta": bm.Normal(0, 2)}), seed=1)
    region = parse_hypothesis("t > 1", fit.model.spec.parameters)
    found = fit.model.spec.prior_probability(region, np.random.default_rng(1))
    assert found.log == pytest.approx(stats.norm.logsf(0.5))


def test_simulated_coefficients_follow_the_prior():
    model = pm.do(bm.ar(Y, 1, exog=X), {"ar": np.array([0.5]), "sigma": np.float64(2)})
    drawn = pm.draw(model["beta"], 2000, 1, mode=INTERPRETED)[:, 0]

    def cdf(value):
        parts = student_shapes(X.to_numpy(), 0.5)
        return sum(w * stats.cauchy.cdf(value, scale=2 * np.sqrt(N * c[0, 0])) for w, c in parts)

    assert stats.kstest(drawn, cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("prior", "wider"),
    [
        (bm.ZellnerSiow(), bm.ZellnerSiow(3)),
        (bm.GPrior(4), bm.GPrior(36)),
        (bm.Normal(1, 2), bm.Normal(1, 6)),
    ],
)
def test_sensitivity_widens_the_prior(prior, wider):
    narrow, wide = (bm.ar(Y, 1, exog=X, prior={"beta": p}).spec for p in (prior, wider))
    rows = np.array([[-0.3], [0.8]])
    expected = wide.process.log_marginal(rows)
    np.testing.assert_allclose(narrow.scale_prior(3).process.log_marginal(rows), expected)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.floats(-6, 6))
def test_the_default_ignores_the_units_origins_and_coding_of_the_regressors(seed, power):
    rng, rows = np.random.default_rng(seed), np.array([[-0.5, 0.2], [0.99, -0.3]])
    rotation = stats.ortho_group.rvs(2, random_state=rng)
    recoded = (X.to_numpy() @ rotation + rng.normal(0, 100, 2)) * [10**power, 1]
    logs = [bm.arma(Y, 1, 1, exog=x).spec.process.log_marginal(rows) for x in (X, recoded)]
    np.testing.assert_allclose(*logs, atol=1e-7)


def test_jumps_and_integrals_agree_on_the_orders():
    model = bm.arma(Y, 1, 1, exog=X, prior={"lags": bm.InverseRoots()})
    found = bm.select(model, method="reversible-jump", seed=1).models.set_index(["p", "q"])
    lowest = bm.evidence(bm.ar(Y, 0, exog=X)).log
    expected = quadrature(bm.ZellnerSiow(), X.to_numpy())[0] - lowest
    assert found.jumps.min() > 200
    assert_within_error(found.log_bf[1, 0], expected, found.error[1, 0], 0.06)


def test_a_trend_is_not_taken_for_a_unit_root():
    t = np.arange(200)
    fit = bm.fit(bm.ar(0.5 * t + np.random.default_rng(0).normal(size=200), 1, exog=t), seed=1)
    assert fit.summary()["mean"]["beta[x1]"] == pytest.approx(0.499, abs=0.0005)
    assert fit.summary()["mean"]["ar[1]"] == pytest.approx(0.05, abs=0.01)
    assert fit.bayes_factor("x1 = 0").log < -50


def test_consumption_follows_income():
    data = 100 * np.log(sm.datasets.macrodata.load_pandas().data[["realcons", "realdpi"]])
    fit = bm.fit(bm.ar(data.realcons, 1, exog=data.realdpi), seed=1)
    assert fit.summary()["mean"]["beta[realdpi]"] == pytest.approx(0.66, abs=0.01)


def test_a_steep_trend_beside_dummies_does_not_pass_for_autocorrelation():
    t = np.arange(120)
    exog = pd.get_dummies(t % 12, prefix="m", drop_first=True).assign(t=t)
    fit = bm.fit(bm.ar(10 * t + np.random.default_rng(0).normal(size=120), 1, exog=exog), seed=1)
    assert fit.bayes_factor("ar[1] = 0").log > 0


@pytest.mark.parametrize(
    ("case", "effect", "rows"),
    [(cases.trend, 1000, 200), (cases.step, 50, 80), (cases.trend_beside_months, 10, 120)],
)
def test_the_default_yields_to_the_data_where_a_fixed_g_does_not(case, effect, rows):
    table = sweep.cell(case, effect, rows, trials=5)
    assert table.is_sharp.any()
    assert not table.fails.any()
    control = sweep.cell(lambda *a: case(*a, prior=cases.CONTROL), effect, rows, trials=3)
    assert control.fails.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": bm.ZellnerSiow()}, r"prior=\{'beta'"),
        ({"prior": {"slopes": bm.GPrior()}}, "'lags'"),
        ({"prior": {"walk": 1}}, "between 0 and 1"),
        ({"prior": {"walk": 0.5, "beta": bm.GPrior()}}, "under ZellnerSiow"),
        ({"prior": {"beta": bm.Flat()}}, "not a prior for the regressors"),
        ({"prior": {"beta": bm.GPrior(intercept="shrunk")}}, "always flat"),
        ({"prior": {"beta": bm.Normal({"z": 0}, 1)}}, "no coefficient 'z'"),
        ({"prior": {"beta": bm.GPrior()}, "exog": None}, "there are none"),
        ({"exog": X.assign(const=1), "mean": False}, "add up to a constant"),
        ({"exog": np.eye(N)[0], "likelihood": "conditional"}, "constant in these rows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.ar(Y, 1, **{"exog": X} | options)
