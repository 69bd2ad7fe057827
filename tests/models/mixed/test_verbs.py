"""What a fit says of its groups, and what input a mixed model refuses."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmodels as bm
from tests.models.mixed.dense import grouped
from tests.oracles import assert_log_close, assert_sampled_matches, tolerance, within_error

SLEEP, DATA = bm.datasets.load("sleepstudy"), grouped(rows=60)
SLOPES = "Reaction ~ Days + (Days | Subject)"


@pytest.fixture(scope="module")
def fit():
    return bm.fit(bm.regression(SLOPES, SLEEP), seed=1)


def drawn(fit, name):
    values = fit.idata.posterior[name].values
    return values.reshape(-1, *values.shape[2:]).T


def test_the_summary_leaves_the_groups_to_a_table_of_their_own(fit):
    assert len(fit.summary()) == 6
    expected = fit.idata.posterior["group_effect"].sel(effect="Days|Subject[309]").mean()
    assert fit.group_effects().loc[("Subject", "Days", 309), "mean"] == pytest.approx(expected)
    assert len(fit.plot("groups").axes) == 2


def test_predictions_tell_known_new_and_typical_groups_apart(fit):
    (a, b), (sd_a, sd_b), (rho,) = (drawn(fit, name) for name in ("beta", "sd", "correlation"))
    own, noise = drawn(fit, "group_effect")[:2], np.mean(drawn(fit, "sigma") ** 2)
    typical, known = a + 8 * b, a + 8 * b + own[0] + 3.5 * own[1]
    of_new = np.mean(sd_a**2 + 2 * 3.5 * rho * sd_a * sd_b + 3.5**2 * sd_b**2)
    variances = np.array([known.var(), typical.var() + of_new, typical.var()])
    rows = {"Days": [8, 8, 8], "Subject": ["308", "newcomer", None]}
    means, values = fit.predict(rows, kind="mean"), fit.predict(rows)
    assert means["mean"].tolist() == pytest.approx([known.mean(), typical.mean(), typical.mean()])
    assert (means.sd**2).tolist() == pytest.approx(variances, rel=1e-3)
    assert (values.sd**2).tolist() == pytest.approx(variances[[0, 1, 1]] + noise, rel=1e-3)
    assert fit.predict({"Days": [8]}).sd[0] == values.sd[1]
    assert fit.predict().iloc[8]["mean"] == pytest.approx(known.mean())

    density = stats.norm.pdf(400, known, drawn(fit, "sigma")).mean()
    scores = fit.score({"Days": [8], "Subject": [308], "Reaction": [400]})
    assert scores["log_score"] == pytest.approx(np.log(density))


def test_shares_of_variance_are_those_of_the_draws(fit):
    (sd_a, sd_b), spread = drawn(fit, "sd"), SLEEP.Days.var(ddof=0)
    parts = np.array(
        [drawn(fit, "beta")[1] ** 2 * spread, sd_a**2 + sd_b**2 * spread, drawn(fit, "sigma") ** 2]
    )
    shares = (parts / parts.sum(axis=0)).mean(axis=1)
    assert fit.variance_explained()["mean"].tolist() == pytest.approx([*shares, 1 - shares[2]])


def test_rows_of_a_nested_level_share_the_outer_level_too():
    nested = bm.fit(bm.regression("y ~ x + (1 | g/room)", DATA), seed=1)
    outer, inner = drawn(nested, "sd") ** 2
    shares = np.array([outer, outer + inner]) / (outer + inner + drawn(nested, "sigma") ** 2)
    assert nested.intraclass_correlation()["mean"].tolist() == pytest.approx(shares.mean(axis=1))


def test_an_inequality_is_weighed_by_its_prior_probability(fit):
    """A half Cauchy is below 2 with the probability 2 arctan(2) / π."""
    hypothesis, prior = "sd[Subject] < 2 * sigma", 2 * np.arctan(2) / np.pi
    posterior = fit.probability(hypothesis)
    found = fit.bayes_factor(hypothesis, against="unrestricted")
    assert_log_close(found, np.log(posterior / prior), known_to=posterior.error)
    for hypothesis in "sd[Subject] < 30", "Days > 5", "Days * sigma > 100":
        with pytest.raises(bm.UndefinedBayesFactor):
            fit.bayes_factor(hypothesis)


def test_a_prior_in_the_responses_units_lets_an_sd_be_tested_against_a_number():
    fit = bm.fit(bm.regression("y ~ x + (1 | g)", DATA, sd_prior=bm.HalfNormal(2)), seed=1)
    posterior = fit.probability("sd[g] > 1")
    found = fit.bayes_factor("sd[g] > 1", against="unrestricted")
    assert_log_close(found, np.log(posterior / stats.halfnorm.sf(1, scale=2)))


def test_the_sensitivity_of_a_variance_widens_that_prior_alone(fit):
    hypothesis = "sd[Days|Subject] = 0"
    point = fit.sensitivity(hypothesis, widths=[8]).table.loc[8]
    wide = bm.regression(SLOPES, SLEEP, sd_prior={"Days|Subject": bm.EffectSize(8)})
    assert_log_close(
        bm.fit(wide, seed=2).bayes_factor(hypothesis), point.log_bf, known_to=point.error
    )


def test_subjects_arrive_whole_whatever_the_order_of_the_rows():
    data = SLEEP.sort_values("Days", kind="stable").reset_index(drop=True)
    data.loc[3, "Reaction"] = np.nan
    weights = np.linspace(1, 2, 180)
    options = {"formula": "Reaction ~ Days + (1 | Subject)", "missing": "drop"}
    whole = bm.fit(bm.regression(data=data, weights=list(weights), **options), seed=1)
    curve = whole.sequential("Days = 0", steps=2)
    first = data.Subject.isin(data.dropna().Subject.unique()[:9])
    half = bm.fit(bm.regression(data=data[first], weights=weights[first], **options), seed=1)
    assert curve.table.index.tolist() == [9, 18]
    point = curve.table.loc[9]
    assert point.error < 0.05
    assert_log_close(half.bayes_factor("Days = 0"), point.log_bf, known_to=point.error)
    assert "levels of Subject" in curve.plot().axes[0].get_xlabel()


def test_selection_keeps_the_random_terms_and_agrees_with_a_test():
    model = bm.regression("y ~ x + b + (x | g)", DATA)
    selection = bm.select(model, seed=1)
    models = selection.models.set_index("model")
    found = bm.fit(model, seed=2).bayes_factor("b = 0")
    expected = models.log_bf["x"] - models.log_bf["x + b"]
    assert_log_close(found, expected, known_to=np.hypot(models.error["x"], models.error["x + b"]))
    assert np.isfinite(selection.average().predict()).all(axis=None)


def test_checks_find_missing_slopes_and_pass_a_true_model(fit):
    checks = bm.fit(bm.regression("Reaction ~ Days + (1 | Subject)", SLEEP), seed=1).check()
    assert "add (Days | Subject)" in checks.verdict["missing random slopes p-value"]
    assert bm.fit(bm.regression(SLOPES, bm.simulate(fit, seed=1)), seed=1).check().passed.all()


def test_simulated_groups_have_the_given_covariance():
    data = pd.DataFrame({"g": np.arange(6000) // 3, "x": np.tile([4, 5, 6], 2000)})
    model = bm.regression("y ~ x + (x | g)", data.assign(y=np.sin(np.arange(6000))))
    values = {"beta": [1, 2], "sd": [3, 0.5], "correlation": -0.6, "sigma": 1e-9}
    y = bm.simulate(model, seed=1, **values).y.to_numpy().reshape(-1, 3)
    level, slope = y[:, 1] - 11, y[:, 2] - y[:, 1] - 2
    assert within_error(level**2, 9)
    assert within_error(slope**2, 0.25)
    assert within_error(level * slope, -0.9)


def test_a_planned_study_has_the_power_of_the_t_test_that_it_nearly_is():
    """With little noise within subjects, a difference between them is a two-sample test."""
    layout = {"subject": np.arange(8) // 2, "arm": list("aaaabbbb")}
    options = {"formula": "y ~ arm + (1 | subject)", "data": layout, "sizes": [40], "seed": 1}
    truth = {"beta": {"arm[T.b]": 0.9}, "sd": 1, "sigma": 0.01}
    found = bm.design(bm.regression, "arm = 0", truth=truth, simulations=60, **options).table
    # The slope's Cauchy scale of 1 is for half the difference.
    plain = {"prior": bm.EffectSize(2), "sizes": [20], "seed": 1}
    expected = bm.design(bm.mean_difference, "delta = 0", truth={"delta": 0.9}, **plain).table
    assert abs(found.compelling[40] - expected.compelling[20]) < tolerance(found.error[40], 0.07)


def test_no_answer_depends_on_units_origins_or_orders():
    formula = "y ~ x + f + (x || g) + (0 + f | item)"
    other = DATA.assign(
        y=1e6 + 1e3 * DATA.y,
        x=2000 - 1e-2 * DATA.x,
        g=DATA.g.map(lambda level: f"g{5 - level}"),
        f=pd.Categorical(DATA.f, list("cab")),
    ).sample(frac=1, random_state=1)
    first, second = (bm.fit(bm.regression(formula, d), seed=1) for d in (DATA, other))
    found = first.bayes_factor("x = 0")
    assert_log_close(second.bayes_factor("x = 0"), found.log, known_to=found.error)
    summary = second.summary()
    summary[["mean", "sd", "mcse_mean"]] /= 1e3
    summary["mcse_mean"] = np.hypot(summary.mcse_mean, first.summary().mcse_mean)
    assert_sampled_matches(summary, first.summary(), ["sd[g]", "sigma"])


def test_a_difference_between_groups_that_dwarf_sigma_is_not_shrunk():
    rng, g = np.random.default_rng(0), np.arange(120) // 6
    y = 300 * (g % 2) + rng.normal(0, 100, 20)[g] + rng.normal(size=120)
    model = bm.regression("y ~ b + (1 | g)", {"y": y, "b": g % 2, "g": g})
    best, found = bm.classical(model).table.loc["beta[b]"], bm.fit(model, seed=1).summary()
    assert abs(found["mean"]["beta[b]"] - best.estimate) < 0.5 * best.se


def test_an_identifier_as_a_covariate_is_pointed_out():
    with pytest.warns(bm.DataWarning, match="'Subject' looks like an identifier"):
        bm.regression("Reaction ~ Days + Subject + (1 | Subject)", SLEEP)


def test_an_empty_cell_is_named():
    model = bm.regression("y ~ f * C(room) + (1 | g)", DATA.query("f != 'c' or room == 0"))
    assert "empty cells leave no estimate of 'f[T.c]:C(room)[T.1]'" in repr(bm.fit(model, seed=1))


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x + (1 | row)", {}, "'row' has only one row at each level"),
        ("y ~ x + (1 | one)", {}, "'one' has only one level"),
        ("y ~ x + (b | g)", {}, "'b' never changes within a level of 'g'"),
        ("b ~ x + (1 | g)", {}, "'b' never changes within a level of 'g'"),
        ("y ~ C(g) + (1 | g)", {}, "fixed or random, but not both"),
        ("y ~ (1 | g) + (x | g)", {}, "Two random terms"),
        ("y ~ (x | pair)", {}, "no more rows than"),
        ("y ~ x + 1 | g", {}, "brackets"),
        ("y ~ x + (1 | gg)", {}, "gg"),
        ("y ~ x + (1 | gappy)", {}, "gappy"),
        ("y ~ (poly(x, 12) | room)", {}, "the limit is 12"),
        ("y ~ (1 | g)", {"sd_prior": bm.Normal(0, 1)}, "positive"),
        ("y ~ (1 | g)", {"sd_prior": {"item": bm.HalfNormal(1)}}, "no sd 'item'"),
        ("y ~ x", {"sd_prior": bm.HalfNormal(1)}, "there are none"),
    ],
)
def test_a_model_that_cannot_be_meant_is_refused(formula, options, cause):
    data = DATA.assign(
        row=range(60), pair=np.arange(60) // 2, one=1, gappy=DATA.g.where(DATA.x > 0)
    )
    with pytest.raises(bm.InputError, match=cause):
        bm.regression(formula, data, **options)


def test_a_response_that_the_groups_explain_wholly_is_refused():
    with pytest.raises(bm.InputError, match="perfectly"):
        bm.fit(bm.regression("y ~ x + (1 | g)", DATA.assign(y=DATA.x + DATA.b)))


def test_too_many_crossed_effects_are_refused():
    rows = np.arange(10_004)
    data = {"y": np.sin(rows), "a": rows // 2, "b": rows % 5002}
    with pytest.raises(bm.InputError, match="the limit is 5,000"):
        bm.regression("y ~ (1 | a) + (1 | b)", data)


def test_too_many_correlations_in_all_are_refused_before_any_search():
    rng, slopes = np.random.default_rng(0), " + ".join("abcdefghij")
    rows = pd.DataFrame(rng.normal(size=(144, 11)), columns=[*"abcdefghij", "y"])
    rows["s"], rows["t"] = np.divmod(np.arange(144), 12)
    with pytest.raises(bm.InputError, match="110 correlations in all"):
        bm.fit(bm.regression(f"y ~ ({slopes} | s) + ({slopes} | t)", rows))


@pytest.mark.parametrize("random", ["(1 | s)", "(x || s)", "(x | s)", "(1 | s) + (1 | t)"])
def test_a_response_that_the_terms_give_exactly_is_refused_though_a_row_is_missing(random):
    s, t = np.divmod(np.arange(1, 72), 6)
    rows = pd.DataFrame({"s": s, "t": t, "x": t % 2, "y": s + t % 2})
    with pytest.raises(bm.InputError, match="all but perfectly"):
        bm.fit(bm.regression(f"y ~ x + {random}", rows))
    rows["y"] += 1e-4 * np.random.default_rng(0).normal(size=71)
    found = bm.fit(bm.regression(f"y ~ x + {random}", rows), seed=1).summary().loc["sigma"]
    assert abs(found["mean"] - 1e-4) < 4.5 * found.sd
