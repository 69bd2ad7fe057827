import itertools

import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, special, stats

import bayesmodels as bm
from calibration import sweep
from calibration.sweeps.exact import rare_event
from tests.oracles import assert_draws_match_summary, model_log_density, within_error

TRAPEZOID = bm.Piecewise([0, 0.1, 0.3, 0.5], [0, 2, 2, 0])


def fit(*args, **options):
    return bm.fit(bm.proportion(*args, **options), seed=1)


@pytest.mark.parametrize(
    ("prior", "row", "evidence"),
    [
        (bm.Beta.from_moments(0.2, 0.08), [0.2484, 0.0386, 0.1767, 0.3278], 0.029954),
        (None, [0.2647, 0.0435, 0.1841, 0.3540], 0.009901),
        (TRAPEZOID, [0.2624, 0.0416, 0.1837, 0.3461], 0.027515),
    ],
)
def test_three_priors_on_26_of_100(prior, row, evidence):
    result = fit(26, 100, prior=prior)
    assert result.summary().loc["p"].tolist() == approx(row, abs=5e-5)
    assert np.exp(result.evidence().log) == approx(evidence, abs=5e-7)
    assert_draws_match_summary(result)


def test_discrete_prior():
    result = fit(3, 4, prior=bm.Discrete(np.arange(4, 7) * 0.1))
    masses = [result.probability(f"p = {p}") for p in (0.4, 0.5, 0.6)]
    assert masses == approx([0.2050, 0.3337, 0.4613], abs=5e-5)
    assert np.exp(result.evidence().log) == approx(0.2497, abs=5e-5)
    assert result.probability("p < 0.6") == approx(1 - masses[2])
    assert result.probability("p <= 0.6") == approx(1)
    assert result.interval("p", 0.7, kind="hdi") == approx((0.5, 0.6))
    assert result.bayes_factor("p = 0.5").value == approx(3 * masses[1])


def test_one_and_two_sided_tests():
    assert fit(8, 10).probability("p <= 0.6") == approx(0.11892, abs=5e-6)
    assert fit(8, 10).bayes_factor("p > 0.6").value == approx(11.1139, abs=5e-5)
    assert fit(10, 15).bayes_factor("p = 0.5").inverse().value == approx(0.68198, abs=5e-6)


@pytest.mark.parametrize(
    ("y", "n", "null", "log_bf"),
    [(26, 100, 0.5, 9.84176), (10, 15, 0.5, -0.02682), (8, 10, 0.6, 0.08731)],
)
def test_logistic_prior_matches_r_bayesfactor(y, n, null, log_bf):
    def prior(centre, size):
        return pm.math.sigmoid(pm.Logistic.dist(centre, 0.5, size=size))

    result = fit(y, n, prior=pm.CustomDist.dist(special.logit(null), dist=prior))
    assert -result.bayes_factor(f"p = {null}").log == approx(log_bf, abs=2e-5)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (lambda: pm.Beta.dist(0.1, 0.2), stats.beta(0.1, 0.2).pdf),
        (lambda: pm.Uniform.dist(0.2, 0.3), stats.uniform(0.2, 0.1).pdf),
        (lambda: pm.Triangular.dist(0, 1, 0.25), stats.triang(0.25).pdf),
        (lambda: bm.Normal(0.1, 0.2), stats.truncnorm(-0.5, 4.5, 0.1, 0.2).pdf),
        (lambda: pm.Exponential.dist(2), stats.truncexpon(2, scale=0.5).pdf),
        (
            lambda: pm.Mixture.dist([0.5, 0.5], [pm.Beta.dist(3e4, 7e4), pm.Beta.dist(1, 1)]),
            lambda p: (stats.beta.pdf(p, 3e4, 7e4) + 1) / 2,
        ),
    ],
)
def test_any_pymc_prior_against_scipy_quadrature(prior, density):
    def moment(k):
        def f(p):
            return p**k * density(p) * stats.binom.pmf(26, 100, p)

        return integrate.quad(f, 0, 1, points=[0.2, 0.25, 0.29, 0.3, 0.31], epsabs=0)[0]

    result = fit(26, 100, prior=prior())
    assert result.method == "exact"
    assert result.evidence().log == approx(np.log(moment(0)), abs=1e-7)
    assert result.summary().loc["p", "mean"] == approx(moment(1) / moment(0), rel=1e-7)


@pytest.mark.parametrize(
    ("y", "n", "log_bf"),
    [
        (0, 20, 10.81842),
        (20, 20, 10.81842),
        (0, 0, 0),
        (0, 10**6, 1e6 * np.log(2) - np.log(1e6 + 1)),
    ],
)
@pytest.mark.parametrize("prior", [None, bm.Piecewise([0, 1], [1, 1])])
def test_extreme_counts(y, n, log_bf, prior):
    result = fit(y, n, prior=prior)
    assert -result.bayes_factor("p = 0.5").log == approx(log_bf, abs=1e-5)
    assert result.interval("p") == approx(stats.beta(y + 1, n - y + 1).interval(0.95), rel=1e-8)
    lower, upper = result.interval("p", kind="hdi")
    assert 0 <= lower < upper <= 1


@pytest.mark.parametrize("prior", [None, bm.Piecewise([0, 1], [1, 1])])
def test_a_tail_far_below_the_smallest_float(prior):
    exact = mpmath.log(mpmath.betainc(4001, 1001, 0, 0.2, regularized=True))
    assert fit(4000, 5000, prior=prior).bayes_factor("p < 0.2").log == approx(
        float(exact) - np.log(0.25), abs=1e-7
    )


def test_highest_density_interval_has_equal_density_at_its_ends():
    lower, upper = fit(3, 20).interval("p", 0.9, kind="hdi")
    beta = stats.beta(4, 18)
    assert beta.cdf(upper) - beta.cdf(lower) == approx(0.9)
    assert beta.pdf(lower) == approx(beta.pdf(upper), rel=1e-5)


def test_a_narrow_interval_tends_to_the_point_null():
    result = fit(26, 100)
    narrow = result.bayes_factor("0.2999999999999 < p < 0.3000000000001")
    assert narrow.log == approx(result.bayes_factor("p = 0.3").log, abs=1e-6)


@given(st.integers(0, 60), st.integers(0, 60), st.floats(0.05, 0.95))
def test_quadrature_agrees_with_the_conjugate_update(hits, misses, cut):
    closed = fit(hits, hits + misses, prior=bm.Beta(2, 1))
    numeric = fit(hits, hits + misses, prior=bm.Piecewise([0, 1], [0, 2]))
    pd.testing.assert_frame_equal(numeric.summary(), closed.summary(), rtol=1e-8)
    assert numeric.bayes_factor(f"p < {cut}").log == approx(
        closed.bayes_factor(f"p < {cut}").log, abs=1e-7
    )


def exceeds(first, second):
    """P(Beta(a, b) > Beta(c, d)) for whole a, by the finite sum of Altham (1969)."""
    (_, b), (c, d), i = first, second, np.arange(first[0])
    terms = special.betaln(c + i, b + d) - np.log(b + i) - special.betaln(1 + i, b)
    return special.logsumexp(terms) - special.betaln(c, d)


@pytest.mark.parametrize(("a", "b", "n"), [(26, 41, 100), (0, 20, 20), (2000, 8000, 10000)])
def test_two_groups_in_order(a, b, n):
    result = fit({"A": a, "B": b}, n)
    log_p = exceeds((a + 1, n - a + 1), (b + 1, n - b + 1))
    factor = result.bayes_factor("p[A] > p[B]")
    assert factor.log == approx(log_p - np.log1p(-np.exp(log_p)), abs=1e-7)
    assert factor.error == 0
    assert result.bayes_factor("p[B] > p[A]").log == approx(-factor.log)


def test_groups_whose_proportions_round_to_one():
    assert fit([20, 20], 20, prior=bm.Beta(0.01, 0.01)).probability("p[0] > p[1]") == approx(0.5)


def test_equal_groups_share_one_proportion():
    result = fit({"A": 26, "B": 41, "C": 5}, {"C": 9, "A": 100, "B": 90})
    shared = special.betaln(68, 124) - special.betaln(27, 75) - special.betaln(42, 50)
    assert result.bayes_factor("p[A] = p[B]").log == approx(shared)
    at_half = 199 * np.log(0.5) - special.betaln([27, 42, 6], [75, 50, 5]).sum()
    assert result.bayes_factor("p = 0.5").log == approx(at_half)
    mixed = shared + exceeds((6, 5), (68, 124)) + np.log(2)
    assert result.bayes_factor("p[A] = p[B] < p[C]").log == approx(mixed)


@pytest.mark.parametrize(
    ("text", "holds", "exact"),
    [
        ("p[0] < p[1] < p[2]", lambda a, b, c: (a < b) & (b < c), True),
        ("p[1] - p[0] > 0.1, p[2] > 0.5", lambda a, b, c: (b - a > 0.1) & (c > 0.5), True),
        (
            "p[2] > 2*p[0], p[2] > p[1] > 0.4",
            lambda a, b, c: (c > 2 * a) & (c > b) & (b > 0.4),
            True,
        ),
        ("-0.1 < p[0] - p[1] < 0.1", lambda a, b, c: abs(a - b) < 0.1, True),
        ("p[0] + p[2] > 2*p[1]", lambda a, b, c: a + c > 2 * b, True),
        ("p[0] + p[2] > 2*p[1] > 1", lambda a, b, c: (a + c > 2 * b) & (b > 0.5), False),
    ],
)
def test_hypotheses_between_groups_against_simulation(text, holds, exact):
    draws = np.random.default_rng(0).beta([4, 6, 8], [8, 6, 4], size=(100_000, 3))
    probability = fit([3, 5, 7], 10).probability(text)
    assert (probability.error == 0) == exact
    assert probability.error < 0.002
    assert abs(probability - holds(*draws.T).mean()) < 4.5 * np.hypot(probability.error, 0.0016)


def test_the_six_orders_of_three_groups_are_a_partition():
    result = fit([3, 50, 7], [10, 90, 10])
    orders = [f"p[{a}] > p[{b}] > p[{c}]" for a, b, c in itertools.permutations(range(3))]
    assert sum(map(result.probability, orders)) == approx(1, abs=1e-9)
    p = result.probability(orders[1])
    assert result.bayes_factor(orders[1]).value == approx(5 * p / (1 - p))


def test_discrete_groups_by_brute_force():
    values = np.array([0.2, 0.5, 0.7])
    a, b = (stats.binom.pmf(y, 10, values) for y in (3, 6))
    joint = np.outer(a, b) / a.sum() / b.sum()
    result = fit([3, 6], 10, prior=bm.Discrete(values))
    assert result.probability("p[0] < p[1]") == approx(np.triu(joint, 1).sum())
    assert result.probability("p[0] = p[1]") == approx(np.trace(joint))


@pytest.mark.parametrize("trials", [1, 10, 5000])
@pytest.mark.parametrize("prior", [None, bm.Piecewise([0, 1], [1, 1])])
def test_prediction_is_beta_binomial(trials, prior):
    expected = stats.betabinom(trials, 27, 75)
    row = fit(26, 100, prior=prior).predict(trials).iloc[0]
    assert row.tolist() == approx([expected.mean(), expected.std(), *expected.interval(0.95)])


def test_group_draws_follow_their_posteriors():
    draws = fit({"A": 1, "B": 9}, 10).idata.posterior["p"]
    assert within_error(draws.sel(group="B"), 10 / 12)


def test_classical_intervals_and_tests():
    wald = bm.classical(bm.proportion(26, 100))
    assert wald.table.loc["p", ["lower", "upper"]].tolist() == approx([0.1740, 0.3460], abs=5e-5)
    assert wald.log_likelihood == approx(stats.binom.logpmf(26, 100, 0.26))
    exact = bm.classical(bm.proportion(26, 100), interval="exact", prob=0.9).table
    assert tuple(exact.loc["p", ["lower", "upper"]]) == approx(
        stats.binomtest(26, 100).proportion_ci(0.9)
    )
    assert bm.classical(bm.proportion(0, 20)).table.upper.iloc[0] == approx(1 - 0.025 ** (1 / 20))
    assert bm.classical(bm.proportion(8, 10), "p <= 0.6").p_value == approx(0.16729, abs=5e-6)
    assert bm.classical(bm.proportion(10, 15), "p = 0.5").p_value == approx(0.30176, abs=5e-6)


def test_classical_tests_between_groups():
    model = bm.proportion([8, 2, 5], 10)
    assert bm.classical(model, "p[0] <= p[1]").p_value == approx(stats.hypergeom.sf(7, 20, 10, 10))
    assert bm.classical(model, "p[1] >= p[0]").p_value == approx(stats.hypergeom.sf(7, 20, 10, 10))
    g_test = stats.chi2_contingency([[8, 2, 5], [2, 8, 5]], lambda_="log-likelihood")
    assert bm.classical(model, "p[0] = p[1] = p[2]").p_value == approx(g_test.pvalue)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((11, 10), {}, "more successes"),
        ((-1, 10), {}, "counts"),
        ((2.5, 10), {}, "counts"),
        (("3", 10), {}, "numbers"),
        (([0, 1, 1],), {}, r"its sum\(\)"),
        ((np.nan, 10), {}, "missing"),
        (([], []), {}, "no complete"),
        (([1, 2], [3, 4, 5]), {}, "3 values"),
        (({"a": 1}, {"b": 2}), {}, "index"),
        ((pd.Series([1, 2], index=["a", "a"]), 5), {}, "more than once"),
        ((1, 2), {"prior": bm.Discrete([0.5, 1.5])}, "outside"),
        ((1, 2), {"prior": bm.Discrete([0, 1])}, "impossible"),
        ((1, 2), {"prior": bm.EffectSize()}, "not a prior"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.proportion(*arguments, **options)


def test_raw_outcomes_are_not_silently_groups():
    outcomes = np.arange(20) % 2
    with pytest.warns(bm.DataWarning, match="pass their sum"):
        bm.proportion(outcomes, len(outcomes))
    with pytest.raises(bm.InputError, match="values of 0 and 1"):
        bm.ab_test(outcomes, outcomes[1:])


@pytest.mark.parametrize("text", ["p = 1.5", "p > 1.5", "p > -1", "0.6 < p < 0.4", "q = 0.5"])
def test_impossible_hypotheses_are_refused(text):
    with pytest.raises(bm.InputError):
        fit(3, 10).bayes_factor(text)


def test_small_integer_types_do_not_overflow():
    result = fit(np.array([200, 250], dtype=np.uint8), np.array([255, 255], dtype=np.uint8))
    assert result.bayes_factor("p[0] = p[1]").log == approx(
        fit([200, 250], 255).bayes_factor("p[0] = p[1]").log
    )
    assert fit(3 * 10**9, 10**10).summary().loc["p", "mean"] == approx(0.3)


def test_the_default_prior_yields_to_a_rare_event():
    table = sweep.cell(rare_event, 1000, 200, trials=10)
    assert table.is_sharp.all()
    assert not table.fails.any()


def test_the_pymc_model_keeps_counts_beyond_32_bits():
    model = bm.proportion(3 * 10**9, 6 * 10**9)
    expected = stats.binom.logpmf(3 * 10**9, 6 * 10**9, 0.5)
    assert model_log_density(model)(p=0.5) == approx(expected, abs=1e-3)
