"""The likelihood, through the PyMC model and through `classical`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.tsa.statespace.sarimax import SARIMAX

import bayesmodels as bm
from bayesmodels.backend.density import ModelDensity
from bayesmodels.backend.graphs import INTERPRETED, interpret
from bayesmodels.models.arma import lag_polynomials as lags
from bayesmodels.models.arma.distributions import _factors
from bayesmodels.models.arma.filter import run_filter
from tests.models.arma.oracles import covariance, log_marginal, simulate

pytestmark = pytest.mark.filterwarnings("ignore::bayesmodels.errors.DataWarning")
partials = st.lists(st.floats(-0.95, 0.95), max_size=3)


def coefficients(values):
    return lags.from_partials(np.array([values], dtype=float), lags.whole(len(values)))[0]


def log_likelihood(model, **values):
    fixed = pm.do(model, {name: np.array(value, dtype=float) for name, value in values.items()})
    return float(pm.logp(fixed["y"], model["y_data"].get_value()).sum().eval(mode=INTERPRETED))


@given(partials, partials, st.sets(st.integers(1, 59), max_size=15))
def test_collapsed_likelihood_is_that_of_a_dense_normal(ar, ma, gaps):
    ar, ma, y = coefficients(ar), -coefficients(ma), simulate([0.5], [], 60)
    y[list(gaps)] = np.nan
    seen, process = ~np.isnan(y), bm.arma(y, len(ar), len(ma)).spec.process
    expected = log_marginal(y[seen], covariance(ar, ma, 60)[np.ix_(seen, seen)])
    assert process.log_marginal(np.r_[ar, -ma][None])[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("ar", "ma"), [([0.9999], [-0.5]), ([0.3], [-0.9999]), ([1.2, -0.999], [0.4, 0.3, 0.1])]
)
def test_density_matches_statsmodels_near_the_unit_circle_and_with_gaps(ar, ma):
    y = simulate([0.6], [0.3], 700)
    y[[1, 2, 300, 301, 302, 650, 699]] = np.nan
    expected = SARIMAX(y - 5.2, order=(len(ar), 0, len(ma)), tolerance=0).loglike([*ar, *ma, 1.69])
    found = log_likelihood(bm.arma(y, len(ar), len(ma)), ar=ar, ma=ma, mu=5.2, sigma=1.3)
    assert found == pytest.approx(expected, abs=1e-5)


def test_differencing_keeps_the_change_across_a_gap():
    x = np.random.default_rng(1).normal(size=50)
    y = np.cumsum(simulate([0.5], [], 50, mean=0.2)) + 2 * x
    y[[7, 20, 21]] = np.nan
    model, seen = bm.arma(y, 1, 1, d=1, exog=x), ~np.isnan(y[1:])
    sums = np.tri(49)[seen]
    mean = y[0] + 0.3 * np.arange(1, 50) + 1.9 * (x[1:] - x[0])
    dense = stats.multivariate_normal(mean[seen], sums @ covariance([0.4], [0.2], 49) @ sums.T)
    found = log_likelihood(model, ar=[0.4], ma=[0.2], mu=0.3, beta=[1.9], sigma=1)
    assert found == pytest.approx(dense.logpdf(y[1:][seen]))
    best = bm.classical(model)
    ar, ma, mu, beta, sigma = best.table.estimate
    at_best = log_likelihood(model, ar=[ar], ma=[ma], mu=mu, beta=[beta], sigma=sigma)
    assert best.log_likelihood == pytest.approx(at_best)


def test_conditional_likelihood_integrates_the_first_errors(lh):
    x = lh.to_numpy() - 2.3
    filtered = x[2:] - 0.5 * x[1:-1] + 0.2 * x[:-2]
    expected = stats.multivariate_normal(cov=0.25 * covariance([], [0.7], 46)).logpdf(filtered)
    model = bm.arma(lh, 2, 1, likelihood="conditional")
    found = log_likelihood(model, ar=[0.5, -0.2], ma=[0.7], mu=2.3, sigma=0.5)
    assert found == pytest.approx(expected)


def test_first_value_has_the_stationary_variance_and_the_intercept_its_own_name():
    y = simulate([0.8], [], 12, mean=100)
    steps = stats.norm(20 + 0.8 * y[:-1]).logpdf(y[1:]).sum()
    expected = stats.norm(100, 1 / 0.6).logpdf(y[0]) + steps
    assert log_likelihood(bm.ar(y, 1), ar=[0.8], mu=100, sigma=1) == pytest.approx(expected)
    draws = bm.fit(bm.ar(y, 1), seed=1).idata.posterior
    np.testing.assert_allclose(draws["intercept"], draws["mu"] * (1 - draws["ar"][..., 0]))


def test_gradient_matches_differences():
    y, x = np.cumsum(simulate([0.5], [], 60, mean=0)), np.random.default_rng(1).normal(size=60)
    y[30] = np.nan
    options = {"seasonal": (1, 0, 0, 4), "likelihood": "conditional", "prior": bm.InverseRoots()}
    model = bm.arma(y, 3, 2, d=1, exog=x, **options)
    density, slopes = ModelDensity(model), interpret(model.value_vars, [model.dlogp()])
    z = np.random.default_rng(2).normal(0, 0.5, density.size)
    expected = optimize.approx_fprime(z, density.once, 1e-7)
    np.testing.assert_allclose(
        slopes(*density.split(z))[0], expected, rtol=1e-4, atol=1e-3, equal_nan=False
    )


@pytest.mark.parametrize(
    ("name", "p", "q", "estimates", "variance", "maximum"),
    [
        ("lh", 1, 0, [0.5739, 2.4133], 0.19749, -29.3792),
        ("lh", 3, 0, [0.6448, -0.0634, -0.2198, 2.3931], 0.17866, -27.0924),
        ("lh", 1, 1, [0.4522, 0.1982, 2.4101], 0.19231, -28.7620),
        ("lh", 0, 1, [0.4810, 2.4050], 0.21235, -31.0519),
        ("lake", 2, 0, [1.0436, -0.2495, 579.0473], 0.47882, -103.6332),
    ],
)
def test_maximum_likelihood_matches_r(request, name, p, q, estimates, variance, maximum):
    found = bm.classical(bm.arma(request.getfixturevalue(name), p, q))
    np.testing.assert_allclose(found.table.estimate, [*estimates, variance**0.5], atol=1e-4)
    assert found.log_likelihood == pytest.approx(maximum, abs=1e-4)


def test_seasonal_estimates_and_standard_errors_match_statsmodels():
    x = pd.DataFrame(np.random.default_rng(3).normal(size=(200, 2)), columns=["a", "b"])
    noise = simulate([0.5, 0, 0, 0.3, -0.15], [0, 0, 0, 0.4], 200, mean=0)
    y = np.cumsum(noise) + x.a
    found = bm.classical(bm.ar(y, 1, d=1, seasonal=(1, 0, 1, 4), exog=x, mean=False))
    peer = SARIMAX(y, x, order=(1, 1, 0), seasonal_order=(1, 0, 1, 4), simple_differencing=True)
    table = found.table.iloc[[3, 4, 0, 1, 2, 5]]
    at = peer.smooth([*table.estimate[:5], table.estimate["sigma"] ** 2], cov_type="approx")
    assert found.log_likelihood == pytest.approx(at.llf, abs=1e-6)
    assert np.abs(peer.score(at.params)).max() < 1e-2
    np.testing.assert_allclose(table.se[:5], at.bse[:5], rtol=1e-3)


def test_classical_tests(lh):
    model = bm.ar(lh, 3)
    ratio = bm.classical(model, "ar[2] = 0, ar[3] = 0")
    assert ratio.p_value == pytest.approx(stats.chi2(2).sf(2 * (29.3792 - 27.0924)), rel=1e-3)
    wald = bm.classical(model, "ar[2] = 0")
    estimate, se = wald.table.loc["ar[2]", ["estimate", "se"]]
    assert wald.p_value == pytest.approx(2 * stats.norm.sf(abs(estimate) / se))
    assert bm.classical(bm.ar(lh, 0)).table.se["mu"] == pytest.approx(np.std(lh) / 48**0.5)


@given(
    st.lists(st.floats(-0.8, 0.8), min_size=6, max_size=6),
    st.integers(2, 24),
    st.sets(st.integers(1, 119), max_size=3),
)
def test_a_seasonal_likelihood_is_that_of_a_dense_normal(values, period, gaps):
    row, y = (
        lags.from_partials(np.array([values]), np.array([0, 2, 4, 5, 6])),
        simulate([0.5], [], 120),
    )
    ar, ma = (
        np.convolve(np.r_[1, -short], np.r_[1, np.zeros(period - 1), -long])[1:]
        for short, long in ((row[0, :2], row[0, 4]), (row[0, 2:4], row[0, 5]))
    )
    y[list(gaps)] = np.nan
    seen, process = ~np.isnan(y), bm.arma(y, 2, 2, seasonal=(1, 0, 1, period)).spec.process
    expected = log_marginal(y[seen], covariance(-ar, ma, 120)[np.ix_(seen, seen)])
    assert process.log_marginal(row)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("root", [0.6, 0.9, 0.999, 0.999999])
def test_rounding_does_not_pile_up_on_a_long_overdifferenced_series(root):
    noise = np.random.default_rng(0).normal(size=(50_013, 1))
    y, form = np.diff(noise[12:] - noise[:-12], axis=0), np.array([0, 0, 1, 1, 2, 12, 0, 0])
    # A gap before the first value tells nothing, but makes the filter keep all of its covariance.
    runs = (
        run_filter(np.full((1, 2), root), form, np.empty(0), values)
        for values in (y, np.vstack([[np.nan], y]))
    )
    direct, late = (2 * len(y) * np.log(root.item()) + log.item() for root, log, _ in runs)
    assert direct == pytest.approx(late, abs=1e-6)


@pytest.mark.parametrize("row", [[0.5, 0.2, -0.3, 0.6], [0.4, 0.4, 0.0, 0.0]])
def test_imaginary_parts_carry_the_slopes_of_a_large_state(row):
    y, form = simulate([0.5], [], 400, mean=0)[:, None], np.array([0, 1, 2, 3, 4, 12, 0, 0])
    y[350] = np.nan

    up, down = (run_filter(row + h * np.eye(4), form, np.empty(0), y)[0] for h in (1e-5, -1e-5))
    found = _factors(row + 1e-20j * np.eye(4), y, form.astype(float), np.empty(0)).imag / 1e-20
    np.testing.assert_allclose(found, (up - down) / 2e-5, rtol=1e-5)


def test_a_row_gives_the_same_beside_any_others():
    """Its neighbours settle early or never, need the full recursion, or are not stationary."""
    rng, y = np.random.default_rng(0), simulate([0.5], [], 400, mean=0)[:, None]
    rows, form = rng.uniform(-0.5, 0.5, (100, 4)), np.array([0, 1, 2, 3, 4, 4, 0, 0])
    rows[3, 0], rows[40, 1] = 1.5, 0.999999
    together = run_filter(rows, form, np.empty(0), y, 5)
    alone = [run_filter(row[None], form, np.empty(0), y, 5) for row in rows]
    for found, expected in zip(together, zip(*alone, strict=True), strict=True):
        np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-8)
    assert np.flatnonzero(np.isnan(together[1])).tolist() == [3]
