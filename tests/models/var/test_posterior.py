"""Evidence, posteriors and Bayes factors, against reference values and dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile.mode import Mode
from scipy import linalg, special, stats
from statsmodels.tsa.api import VAR

import bayesmodels as bm
from bayesmodels.models.var.lags import LagRegression, lagged_blocks
from bayesmodels.spec.base import spec_of
from calibration.sweeps.var import momentum, season
from tests.models.var.oracles import (
    LEVELS,
    RATES,
    SMALL,
    VARIANCES,
    chained_evidence,
    dense,
    proper,
    updated,
)
from tests.oracles import assert_draws_match_summary, log_integral, model_log_density, within_error

# By lags, on rows 9 to 203: the log evidence at a tightness of 0.2, which R's BVAR 1.0.5 confirms
# at 1, 2, 4 and 8 lags; that under BVAR's gamma prior, and the mean tightness there; and that at
# 0.2 with an intercept variance of 100.
REFERENCE = {
    1: (-725.714946, -725.655242, 0.1248, -713.4830),
    2: (-711.701278, -712.667936, 0.2785, -698.9782),
    3: (-702.563230, -702.609369, 0.3117, -689.3025),
    4: (-696.876361, -696.690082, 0.3173, -683.1269),
    5: (-695.209393, -696.346703, 0.2644, -681.2660),
    6: (-693.000302, -694.174897, 0.2642, -678.8627),
    7: (-691.706388, -693.167879, 0.2485, -677.4466),
    8: (-691.535711, -693.221528, 0.2345, -677.1505),
}


def as_bvar(lags, tightness=0.2, intercept_variance=1e7):
    prior = bm.Minnesota(1, tightness, 2, [0.75, 0.65, 0.75], intercept_variance)
    return bm.var(LEVELS[8 - lags :], lags, prior=prior)


def log_half_cauchy(t):
    return stats.halfcauchy.logpdf(np.exp(t), scale=0.5) + t


@pytest.mark.parametrize("lags", REFERENCE)
def test_reference_evidence(lags):
    fixed, integrated, mean, narrow = REFERENCE[lags]
    assert bm.evidence(as_bvar(lags)).log == pytest.approx(fixed, abs=1e-6)
    assert bm.evidence(as_bvar(lags, intercept_variance=100)).log == pytest.approx(narrow, abs=1e-4)
    fit = bm.fit(as_bvar(lags, bm.Gamma(1.640388, 1 / 0.312311)))
    assert fit.evidence().log == pytest.approx(integrated, abs=3e-6)
    assert fit.estimate("tightness")["mean"].item() == pytest.approx(mean, abs=1e-4)


def test_reference_posterior_and_forecast():
    fit = bm.fit(as_bvar(4), seed=1)
    own = fit.summary()["mean"][[f"coefficients[1, {name}, {name}]" for name in LEVELS]]
    assert own.tolist() == pytest.approx([1.126962, 1.196348, 0.924138], abs=1e-6)
    expected, forecast = [947.801334, 538.184735, 0.245099], fit.forecast(1)["mean"]
    for name, value in zip(LEVELS, expected, strict=True):
        terms = [
            f"{LEVELS[other].iloc[-lag]} * coefficients[{lag}, {name}, {other}]"
            for lag in range(1, 5)
            for other in LEVELS
        ]
        exact = fit.estimate(" + ".join([f"intercept[{name}]", *terms])).iloc[0]
        assert exact["mean"] == pytest.approx(value, abs=1e-6)
        assert forecast["2009Q4", name] == pytest.approx(value, abs=4.5 * exact.sd / np.sqrt(4000))


def test_a_search_scores_every_order_on_the_same_rows():
    selection = bm.select(as_bvar(8))
    models = selection.models.set_index("lags").sort_index()
    logs = np.array([row[0] for row in REFERENCE.values()])
    assert models.log_bf.tolist() == pytest.approx(logs - logs[0], abs=2e-6)
    assert models.probability[3:].round(3).tolist() == [0.002, 0.012, 0.110, 0.401, 0.475]
    null = ", ".join(f"lag[{lag}] = 0" for lag in range(5, 9))
    assert bm.fit(as_bvar(8)).bayes_factor(null).log == pytest.approx(logs[3] - logs[7], abs=2e-6)
    assert selection.average().probability(null) == pytest.approx(models.probability[:4].sum())
    assert bm.select(as_bvar(8), keep="lag[3]").count == 6


def test_an_average_mixes_its_orders():
    prior = proper(bm.HalfCauchy(0.5))
    selection = bm.select(bm.var(SMALL, 2, prior=prior), seed=1)
    shares, average = selection.models.set_index("lags").probability, selection.average()
    fits = {p: bm.fit(bm.var(SMALL[2 - p :], p, prior=prior)) for p in (1, 2)}
    means = average.summary()["mean"]
    mixed = sum(shares[p] * fits[p].summary()["mean"].reindex(means.index).fillna(0) for p in fits)
    assert means.tolist() == pytest.approx(mixed.tolist(), abs=1e-7)
    assert_draws_match_summary(average)
    null = sum(shares[p] * fits[p].bayes_factor("a:c = 0").value for p in fits)
    assert average.granger_causality().log_bf["c", "a"] == pytest.approx(-np.log(null))


def test_a_flat_intercept_is_the_limit_of_wide_ones():
    flat, wide = (bm.fit(bm.var(SMALL, 2, prior=proper(0.3, v)), seed=1) for v in (None, 1e9))
    # Only the wide prior's density at its centre, which involves Σ, differs.
    sigma = wide.idata.posterior["covariance"].values.reshape(-1, 3, 3)
    ratios = np.sqrt(np.linalg.det(2 * np.pi * 1e9 * sigma))
    assert within_error(ratios, np.exp(flat.evidence().log - wide.evidence().log))
    with pytest.raises(bm.UndefinedBayesFactor, match="flat prior"):
        bm.compare({"flat": flat, "wide": wide})


def test_the_tightness_is_integrated_out():
    expected = log_integral(
        lambda t: log_half_cauchy(t) + chained_evidence(*dense(np.exp(t))), -12, 3, 101
    )
    found = bm.evidence(bm.var(SMALL, 2, prior=proper(bm.HalfCauchy(0.5)))).log
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "data",
    [SMALL, SMALL[:8], RATES.assign(infl=RATES.tbilrate + 0.01 * RATES.infl)],
    ids=["few rows", "more coefficients than rows", "errors that nearly coincide"],
)
def test_draws_match_the_exact_summary(data):
    assert_draws_match_summary(bm.fit(bm.var(data, 2), seed=1, draws=2500))


def test_marginals_at_a_fixed_tightness_are_the_textbook_ones():
    y, x, mean, omega = dense(0.3)
    centre, spread = updated(y, x, mean, omega)
    errors, moves = y - x @ centre, (centre - mean) / np.sqrt(omega)[:, None]
    scatter, df = np.diag(VARIANCES) + errors.T @ errors + moves.T @ moves, 5 + len(y)
    fit, wishart = bm.fit(bm.var(SMALL, 2, prior=proper(0.3))), stats.invwishart(df, scatter)
    covariance = fit.summary().filter(like="covariance", axis=0)
    assert covariance["mean"].to_numpy() == pytest.approx(wishart.mean().ravel())
    assert covariance.sd.to_numpy() == pytest.approx(np.sqrt(wishart.var()).ravel())

    def student(row, column, noise=0):
        scale = np.sqrt((noise + row @ spread @ row) * scatter[column, column] / (df - 2))
        return stats.t(df - 2, row @ centre[:, column], scale)

    slope = student(np.eye(7)[5], 2)
    assert fit.interval("coefficients[2, c, b]") == pytest.approx(slope.interval(0.95))
    assert np.log(fit.probability("coefficients[2, c, b] > 9")) == pytest.approx(slope.logsf(9))
    predicted = fit.predict().loc[(19, "b"), ["lower", "upper"]]
    assert predicted.tolist() == pytest.approx(student(x[-1], 1, noise=1).interval(0.95))


def test_a_far_tail_is_integrated_over_the_tightness_afresh():
    claim = "coefficients[1, unemp, unemp] < 0.01"

    def log_joint(tightness):
        fit = bm.fit(bm.var(RATES, 1, prior=bm.Minnesota(0, tightness)))
        return fit.evidence().log + np.log(fit.probability(claim) + 1e-320)

    expected = log_integral(lambda t: log_half_cauchy(t) + log_joint(np.exp(t)), -9, 1, 81)
    assert log_joint(bm.HalfCauchy(0.5)) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("null", "cells", "value"),
    [
        ("a:c = 0", [(3, 0), (6, 0)], 0),
        ("a:c = 0, b:c = 0", [(3, 0), (6, 0), (3, 1), (6, 1)], 0),
        ("coefficients[1, b, b] = 0.8", [(2, 1)], 0.8),
    ],
)
def test_a_null_conditions_the_coefficients_given_the_covariance(null, cells, value):
    """Average the Savage-Dickey ratio given Σ, by dense normal densities, over Σ's posterior."""
    y, x, mean, omega = dense(0.3)
    fit, (i, j) = bm.fit(bm.var(SMALL, 2, prior=proper(0.3)), seed=1), np.transpose(cells)
    sigma = fit.idata.posterior["covariance"].values.reshape(-1, 3, 3)[:, j][:, :, j]

    def deviance(means, spread):
        covariance, gap = sigma * spread[np.ix_(i, i)], value - means[i, j]
        return np.linalg.slogdet(covariance).logabsdet + np.linalg.inv(covariance) @ gap @ gap

    ratios = np.exp((deviance(mean, np.diag(omega)) - deviance(*updated(y, x, mean, omega))) / 2)
    assert ratios.std() < ratios.mean()
    assert within_error(ratios, fit.bayes_factor(null).value)


def test_granger_causality():
    fit = bm.fit(bm.var(RATES, 4))
    factor, table = fit.bayes_factor("tbilrate:infl != 0"), fit.granger_causality()
    assert table.log_bf["infl", "tbilrate"] == pytest.approx(factor.log)
    assert "infl does not Granger-cause tbilrate" in fit.report("tbilrate:infl != 0")
    # Where the prior already holds the coefficients at 0, the data cannot tell the two apart.
    tight = bm.fit(bm.var(RATES, 4, prior=bm.Minnesota(tightness=1e-7))).granger_causality()
    assert tight.log_bf.abs().max() < 1e-6


def test_a_sign_has_even_prior_odds():
    fit, claim = bm.fit(bm.var(SMALL, 2)), "coefficients[2, a, b] > 0"
    assert fit.bayes_factor(claim).log == pytest.approx(special.logit(fit.probability(claim)))


def test_the_evidence_chooses_own_lags():
    mixed = LEVELS.assign(gdp=LEVELS.gdp.diff())
    model = bm.var(mixed, 2, prior=bm.Minnesota(decay=1))
    assert "on 1 for prices and rate, and on 0 for gdp, as chosen" in repr(model)
    logs = [
        bm.evidence(bm.var(mixed, 2, prior=bm.Minnesota(own, decay=1))).log
        for own in np.ndindex(2, 2, 2)
    ]
    assert bm.evidence(model).log == pytest.approx(max(logs))


@settings(max_examples=8)
@given(st.integers(-8, 8), st.floats(-1e4, 1e4), st.permutations(["a", "b", "c"]))
def test_units_origins_and_the_order_of_columns_do_not_matter(power, origin, order):
    moved = SMALL.assign(c=(SMALL.c + origin) * 10.0**power)[order]
    first, second = (bm.fit(bm.var(data, 2)) for data in (SMALL, moved))
    assert second.bayes_factor("a:c = 0").log == pytest.approx(first.bayes_factor("a:c = 0").log)
    ends = np.array(second.interval("coefficients[1, a, c]")) * 10.0**power
    assert ends == pytest.approx(first.interval("coefficients[1, a, c]"))


def test_a_huge_effect_is_not_overruled():
    rng = np.random.default_rng(0)
    x = rng.normal(size=101)
    model = bm.var({"y": 1000 * x[:-1] + rng.normal(size=100), "x": x[1:]}, 1)
    labels = ["coefficients[1, y, x]", "covariance[y, y]"]
    found, expected = bm.fit(model).summary().loc[labels], bm.classical(model).table.loc[labels]
    assert ((found["mean"] - expected.estimate).abs() < 0.3 * expected.se).all()


@pytest.mark.parametrize(
    ("simulate", "effect", "rows"), [(momentum, 0.1, 2000), (momentum, 1, 200), (season, 1, 80)]
)
def test_null_coefficients_do_not_overrule_real_ones(simulate, effect, rows):
    model, truth = simulate(np.random.default_rng(0), effect, rows)
    peer = bm.classical(model).table.loc[list(truth)]
    found = bm.fit(model, draws=5).estimate(list(truth))
    is_sharp = peer.estimate.abs() > 5 * peer.se
    assert is_sharp.sum() >= 2
    assert ((found["mean"] - peer.estimate).abs() < 0.5 * peer.se)[is_sharp].all()
    assert (found.sd / peer.se).between(0.85, 1.15).all()


def test_the_default_prior_in_error_correction_form():
    """Build the prior on Π and Γ densely, and find its evidence and that of a smaller order."""
    data = LEVELS[["gdp", "prices"]][:60] - LEVELS.iloc[0, :2]
    model = bm.var(data, 3, prior=bm.Minnesota(1, variances=[0.75, 0.65], intercept_variance=9))
    assert "levels and lagged differences, with decay" in repr(model)
    shape, y = spec_of(model).hyperparameters, data.to_numpy()
    x = np.column_stack([np.ones(57), y[2:-1], np.diff(y, axis=0)[1:-1], np.diff(y, axis=0)[:-2]])
    steps = np.outer([1, 16 if shape.season else 2**-shape.decay], 1 / np.array([0.75, 0.65]))
    steps = steps.ravel() * np.where(np.isin(range(2, 6), shape.standouts), 16, 1)
    levels = np.linalg.inv(np.cov(y[2:-1].T, bias=True) + shape.scale)

    def log_evidence(width):
        def log_f(t):
            tightness = 0.15 + np.exp(t)
            omega = linalg.block_diag(9, tightness**2 * levels, np.diag(tightness**2 * steps))
            rows = np.eye(57) + x[:, :width] @ omega[:width, :width] @ x[:, :width].T
            log = stats.matrix_t.logpdf(y[3:], y[2:-1], rows, shape.scale, df=3)
            return log + stats.pareto.logpdf(tightness, 1, scale=0.15) + t

        return log_integral(log_f, -16, 4, 61)

    full, fewer = log_evidence(7), log_evidence(5)
    fit = bm.fit(model, draws=5)
    assert fit.evidence().log == pytest.approx(full, abs=1e-3)
    assert fit.bayes_factor("lag[3] = 0").log == pytest.approx(fewer - full, abs=1e-3)
    logs = bm.select(model).models.set_index("lags").log_bf
    assert logs[2] - logs[3] == pytest.approx(fewer - full, abs=1e-3)


def test_series_that_explode_together_keep_their_posterior():
    y = np.random.default_rng(0).normal(size=(25, 2))
    for t in range(1, 25):
        y[t] += 3 * y[t - 1, 0]
    fit = bm.fit(bm.var(y, 1, prior=bm.Minnesota(0, variances=1)), seed=1)
    assert fit.interval("coefficients[1, y1, y1] + coefficients[1, y1, y2]") == pytest.approx(
        (3, 3)
    )
    assert_draws_match_summary(fit)


def test_classical_is_that_of_statsmodels():
    model, peer = bm.var(LEVELS, 4), VAR(LEVELS.to_numpy()).fit(4)
    found = bm.classical(model, "gdp:rate = 0, gdp:prices = 0")
    estimates = np.concatenate([peer.coefs.ravel(), peer.intercept, peer.sigma_u.ravel()])
    assert found.table.estimate.to_numpy() == pytest.approx(estimates)
    assert found.table.se[:36].to_numpy() == pytest.approx(
        peer.stderr[1:].reshape(4, 3, 3).mT.ravel()
    )
    test = peer.test_causality(0, [1, 2])
    assert (found.statistic, found.p_value) == pytest.approx((test.test_statistic, test.pvalue))
    assert found.log_likelihood == pytest.approx(peer.llf)
    assert found.details == pytest.approx({"aic": peer.aic, "bic": peer.bic, "hqic": peer.hqic})
    orders = VAR(LEVELS.to_numpy()).select_order(8)
    assert bm.select(bm.var(LEVELS, 8), score="bic").models.lags[0] == orders.bic
    path = bm.stepwise(bm.var(LEVELS, 8), criterion="aic").path.aic
    assert np.diff(path) == pytest.approx(195 * np.diff(orders.ics["aic"][1 : len(path) + 1]))


def test_a_long_series_is_factored_in_blocks():
    values = np.random.default_rng(0).normal(size=(40_000, 3)).cumsum(axis=0)
    assert len(list(lagged_blocks(values, 20))) == 3
    ours, theirs = LagRegression.of(values, 20), VAR(values).fit(20)
    np.testing.assert_allclose(ours.estimate, theirs.params, atol=1e-9)
    np.testing.assert_allclose(ours.covariance, theirs.sigma_u, atol=1e-9)


def test_the_pymc_model_has_the_stated_density():
    model = bm.var(SMALL, 2, prior=proper(bm.HalfCauchy(0.5)))
    fit = bm.fit(model, seed=1, draws=5)
    point = {name: values.values[0, 0] for name, values in fit.idata.posterior.items()}
    y, x, mean, omega = dense(point["tightness"])
    stacked = np.vstack([point["intercept"], *point["coefficients"].mT])
    rows = stats.multivariate_normal.logpdf(y - x @ stacked, cov=point["covariance"])
    expected = (
        stats.halfcauchy.logpdf(point["tightness"], scale=0.5)
        + stats.invwishart.logpdf(point["covariance"], 5, np.diag(VARIANCES))
        + stats.matrix_normal.logpdf(stacked, mean, np.diag(omega), point["covariance"])
        + rows.sum()
    )
    assert model_log_density(model)(**point) == pytest.approx(expected)
    assert fit.add_predictive_groups().log_likelihood.y.values[0, 0] == pytest.approx(rows)


def test_the_density_that_samplers_see_integrates_to_the_evidence():
    """This tests the transforms, by importance sampling from near the unit normal they aim at."""
    model = bm.var(RATES[["infl", "unemp"]], 2)
    logp = model.compile_fn(model.logp(), mode=Mode("py", None))
    rng, start = (
        np.random.default_rng(0),
        {
            "tightness_interval__": (),
            "covariance_whitened__": (3,),
            "coefficients_whitened__": (2, 2, 2),
            "intercept_whitened__": (2,),
        },
    )
    fit = bm.fit(model)
    centre = np.log(fit.interval("tightness", 0.01)[0] - 0.15)
    proposals = dict.fromkeys(start, stats.norm()) | {
        "tightness_interval__": stats.t(4, centre, 0.6)
    }
    points = {k: proposals[k].rvs((300, *shape), rng) for k, shape in start.items()}
    logs = np.array([logp({k: np.asarray(v[i]) for k, v in points.items()}) for i in range(300)])
    logs -= sum(proposals[k].logpdf(v).reshape(300, -1).sum(axis=1) for k, v in points.items())
    weights = np.exp(logs - fit.evidence().log)
    assert weights.std() < 1
    assert within_error(weights, 1)
