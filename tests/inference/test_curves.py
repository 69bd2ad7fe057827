from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import bayesmodels as bm
from bayesmodels.inference.repeated import log_bayes_factors
from tests.oracles import tolerance

rng = np.random.default_rng(0)
X, Y = rng.normal(0.5, 1, 40), rng.normal(0, 1, 25)


@pytest.mark.parametrize(
    ("build", "hypothesis", "against"),
    [
        (lambda t, w: bm.normal_mean(X, prior=bm.EffectSize(w)), "delta > 0", "delta = 0"),
        (lambda t, w: bm.normal_mean(X, sigma=1, prior=bm.EffectSize(w)), "mu = 0", None),
        (lambda t, w: bm.mean_difference(X, Y, prior=bm.Normal(0.3, w)), "difference = 0", None),
        (lambda t, w: bm.proportion(7, 30, prior=bm.Beta(4 / w**2, 8 / w**2)), "p = 0.5", None),
        (lambda t, w: bm.regression("y ~ x1 + x2", t, prior=bm.ZellnerSiow(w)), "x2 = 0", None),
        (lambda t, w: bm.regression("y ~ x1 + x2", t, prior=bm.GPrior(9 * w**2)), "x2 = 0", None),
        (
            lambda t, w: bm.contingency([[3, 9], [8, 2]], prior=bm.Dirichlet(8 / w**2)),
            "independence",
            None,
        ),
        (
            lambda t, w: bm.glm("I(y > 1) ~ x1", t, family="binomial", prior=bm.Normal(0, w)),
            "x1 = 0",
            None,
        ),
    ],
)
def test_sensitivity_is_the_bayes_factor_under_the_wider_prior(table, build, hypothesis, against):
    fit = bm.fit(build(table, 1.0), seed=1)
    curve = fit.sensitivity(hypothesis, against).table
    assert curve.log_bf[1.0] == fit.bayes_factor(hypothesis, against).log
    for width in 0.25, 2.0:
        expected = bm.fit(build(table, width), seed=2).bayes_factor(hypothesis, against)
        error = np.hypot(expected.error, curve.error[width])
        assert curve.log_bf[width] == approx(expected.log, abs=tolerance(error, 0.04) + 1e-9)


def test_a_prior_without_a_width_is_refused():
    with pytest.raises(bm.InputError, match="no single width"):
        bm.fit(bm.proportion(3, 9, prior=bm.Discrete([0.2, 0.5]))).sensitivity("p = 0.5")


@pytest.mark.parametrize(
    ("hypothesis", "against"),
    [
        ("delta = 0", None),
        ("delta < 0", "delta = 0"),
        ("delta > 0", None),
        ("-0.1 < delta < 0.1", None),
    ],
)
@pytest.mark.parametrize(
    "build",
    [
        lambda n: bm.normal_mean(1e6 + X[:n], reference=1e6),
        lambda n: bm.mean_difference(X[:n], Y[: -(-n * 25 // 40)]),
    ],
)
def test_sequential_t_tests_equal_fits_to_the_first_rows(build, hypothesis, against):
    fit = bm.fit(build(40))
    curve = fit.sequential(hypothesis, against).table
    assert curve.index.tolist() == list(range(1, 41))
    assert np.isnan(curve.log_bf[1])
    assert curve.note[1]
    for n in 2, 3, 17, 39, 40:
        assert curve.log_bf[n] == approx(
            bm.fit(build(n)).bayes_factor(hypothesis, against).log, abs=1e-7
        )


def test_ten_thousand_steps_far_on_the_wrong_side():
    y = np.random.default_rng(1).normal(1, 1, 10_000)
    curve = bm.fit(bm.normal_mean(y)).sequential("mu < 0", "mu = 0").table
    assert curve.log_bf[9000] == approx(
        bm.fit(bm.normal_mean(y[:9000])).bayes_factor("mu < 0", "mu = 0").log
    )


def test_sequential_regression_follows_a_chosen_model_and_its_weights(table):
    weights = pd.Series(np.linspace(1, 2, 30))
    best = bm.select(bm.regression("y ~ x1 + x3", table, weights=weights[::-1])).best()
    curve = bm.fit(best).sequential("x1 = 0").table
    first = bm.regression("y ~ x1", table[:12], weights=weights[:12])
    assert curve.log_bf[12] == approx(bm.fit(first).bayes_factor("x1 = 0").log)
    assert "constant" in curve.note[1]


def test_sequential_glm_matches_a_fit_to_the_first_rows(table):
    fit = bm.fit(bm.glm("I(y > 1) ~ x1", table, family="binomial"), seed=1)
    curve = fit.sequential("x1 = 0", steps=3).table
    assert curve.index.tolist() == [10, 20, 30]
    first = bm.glm("I(y > 1) ~ x1", table[:20], family="binomial")
    expected = bm.fit(first, seed=2).bayes_factor("x1 = 0")
    error = np.hypot(expected.error, curve.error[20])
    assert curve.log_bf[20] == approx(expected.log, abs=tolerance(error, 0.04))


def test_counts_need_their_order():
    fit, outcomes = bm.fit(bm.proportion(3, 5)), [True, False, True, True, False]
    hits, n = np.cumsum(outcomes), np.arange(1, 6)
    expected = n * np.log(0.5) - special.betaln(hits + 1, n - hits + 1)
    assert fit.sequential("p = 0.5", outcomes=outcomes).table.log_bf.tolist() == approx(expected)
    for wrong, message in (None, "outcomes="), ([1, 1, 1, 1, 0], "add up"):
        with pytest.raises(bm.InputError, match=message):
            fit.sequential("p = 0.5", outcomes=wrong)
    people = pd.DataFrame({"a": list("xxyyxy"), "b": list("pqpqpp")})
    curve = bm.fit(bm.contingency(pd.crosstab(people.a, people.b))).sequential(
        "independence", outcomes=people
    )
    assert curve.table.log_bf[4] == approx(
        bm.fit(bm.contingency(np.ones((2, 2)))).bayes_factor("independence").log
    )


def test_design_for_a_proportion_against_exact_sums():
    def verdicts(n):
        hits = np.arange(n + 1)
        return n * np.log(0.5) - special.betaln(hits + 1, n - hits + 1) < -np.log(10)

    options = {"truth": {"p": 0.75}, "sizes": [20, 50], "simulations": 4000, "seed": 1}
    fixed = bm.design(bm.proportion, "p = 0.5", **options).table
    exact = stats.binom.pmf(np.arange(51), 50, 0.75) @ verdicts(50)
    assert fixed.compelling[50] == approx(exact, abs=tolerance(fixed.error[50], 0.01))
    early = stats.binom.pmf(np.arange(21), 20, 0.75)
    late = np.convolve(early * ~verdicts(20), stats.binom.pmf(np.arange(31), 30, 0.75)) @ verdicts(
        50
    )
    stopped = bm.design(bm.proportion, "p = 0.5", stopping=True, **options).table
    assert stopped.compelling[50] == approx(
        early @ verdicts(20) + late, abs=tolerance(stopped.error[50], 0.01)
    )
    assert stopped.expected_n[50] == approx(20 + 30 * stopped.inconclusive[20])


@pytest.mark.parametrize("delta", [0.0, 0.5])
def test_design_for_a_t_test_against_the_noncentral_t(delta):
    from scipy.optimize import brentq

    def critical(log_bf):
        def excess(t):
            samples = bm.Summary(t / np.sqrt(30), 60, 1), bm.Summary(0, 60, 1)
            return bm.fit(bm.mean_difference(*samples)).bayes_factor("delta = 0").log - log_bf

        return brentq(excess, 0, 9)

    t, options = (
        stats.nct(118, delta * np.sqrt(30)),
        {"threshold": 3, "simulations": 4000, "seed": 1},
    )
    row = bm.design(
        bm.mean_difference, "delta = 0", truth={"delta": delta}, sizes=[10, 60], **options
    ).table.loc[60]
    for_null, for_effect = (
        t.cdf(c) - t.cdf(-c) for c in (critical(np.log(3)), critical(-np.log(3)))
    )
    expected = [for_null, 1 - for_effect][:: 1 if delta == 0 else -1]
    assert [row.compelling, row.misleading] == approx(expected, abs=tolerance(row.error, 0.01))


def test_design_for_a_table_with_fixed_rows_is_that_of_two_proportions():
    options = {"sizes": [30], "threshold": 3, "simulations": 1500}
    p = [[0.3, 0.7], [0.6, 0.4]]
    table = bm.design(
        bm.contingency, "independence", truth={"p": p}, sampling="rows", seed=1, **options
    ).table
    groups = bm.design(
        bm.proportion, "p[A] = p[B]", truth={"p": {"A": 0.3, "B": 0.6}}, seed=2, **options
    ).table
    assert table.compelling[30] == approx(
        groups.compelling[30], abs=tolerance(2**0.5 * table.error[30], 0.02)
    )


@pytest.mark.parametrize("options", [{"sigma": 2.0}, {}])
def test_design_under_a_normal_prior_rarely_misleads(options):
    truth = {"mu": 1.0} if options else {"mu": 1.0, "sigma": 2.0}
    plan = bm.design(
        bm.normal_mean,
        "mu = 0",
        truth=truth,
        sizes=[200],
        prior=bm.Normal(0, 1),
        simulations=50,
        seed=1,
        **options,
    )
    assert plan.table.loc[200, ["compelling", "misleading"]].tolist() == [1, 0]


def test_a_log_linear_table_grows_by_individuals_and_never_by_cells():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"a": rng.choice(["p", "q"], 80), "b": rng.integers(3, size=80)})
    fit = bm.fit(bm.loglinear("~ a*b", pd.crosstab(people.a, people.b)), seed=1)
    with pytest.raises(bm.InputError, match="outcomes="):
        fit.sequential("a:b = 0")
    with pytest.raises(bm.InputError, match="do not add up"):
        fit.sequential("a:b = 0", outcomes=people[1:])
    half = fit.sequential("a:b = 0", outcomes=people, steps=2).table.loc[40]
    expected = bm.fit(bm.loglinear("~ a*b", people[:40]), seed=2).bayes_factor("a:b = 0")
    assert abs(half.log_bf - expected.log) < 4 * np.hypot(half.error, expected.error) < 0.15


@pytest.mark.parametrize(
    ("formula", "options", "hypothesis", "is_at_once"),
    [
        ("y ~ x + z + g", {}, "x = 0", True),
        ("y ~ x + z + g", {"weights": "w", "missing": "drop"}, "x > 0", True),
        ("y ~ x", {}, "x != 0", True),
        ("y ~ log(w) * C(g)", {"prior": bm.GPrior()}, "log(w):C(g) = 0", True),
        ("y ~ x + z + offset(w)", {"prior": bm.GPrior(40)}, "x = z", True),
        ("y ~ x + lag(y)", {"prior": bm.HyperG(), "missing": "drop"}, "x < 0", True),
        ("y ~ x + z", {}, "x = 0.5", False),
        ("y ~ x + bs(z, df=4)", {}, "x = 0", False),
        ("center(y) ~ x", {"prior": bm.ZellnerSiow(intercept="shrunk")}, "x = 0", False),
    ],
)
def test_a_regressions_curve_is_that_of_refits(formula, options, hypothesis, is_at_once):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.normal(1e5, 1, 40), "z": rng.normal(size=40)})
    data["g"], data["w"] = [*"ab" * 8, *"abc" * 8], rng.uniform(0.5, 2, 40)
    data["y"] = 3 * data.x + data.z + rng.normal(size=40)
    if "weights" in options:
        data.loc[[0, 11], "z"], data.loc[20, "w"] = np.nan, 0.0
    fit = bm.fit(bm.regression(formula, data, **options))
    curve = fit.sequential(hypothesis, steps=8).table
    for n in curve.index:
        try:
            first = bm.fit(bm.regression(formula, data[:n], **options))
            log, note = first.bayes_factor(hypothesis).log, ""
        except bm.InputError as error:
            log, note = np.nan, str(error)
        assert (curve.log_bf[n], curve.note[n]) == (approx(log, abs=1e-7, nan_ok=True), note)
    at_once = partial(fit.model.spec.log_evidence_of_first, np.array([30]))
    assert (log_bayes_factors(fit.model.spec, hypothesis, None, at_once) is not None) == is_at_once


@pytest.mark.parametrize(
    ("options", "hypothesis"),
    [
        ({}, "mu = 0"),
        ({"prior": bm.StudentT(3, 0.2, 0.5), "tau_prior": bm.HalfCauchy(0.3)}, "tau = 0"),
        ({"prior": bm.Flat()}, "tau != 0.1"),
        ({"prior": bm.Normal(0, 1), "tau_prior": bm.Piecewise([0, 0.2, 1], [1, 2, 1])}, "mu = 0.1"),
    ],
)
def test_a_cumulative_meta_analysis_is_that_of_refits(options, hypothesis):
    rng = np.random.default_rng(3)
    se = np.exp(rng.normal(-2, 1, 30))
    y = rng.normal(0.2, np.hypot(se, 0.3))

    def first(n):
        return bm.fit(bm.meta_analysis(y[:n], se[:n], measure="smd", **options))

    curve = first(30).sequential(hypothesis).table
    for n in 2, 3, 7, 29:
        assert curve.log_bf[n] == approx(first(n).bayes_factor(hypothesis).log, abs=1e-6)
