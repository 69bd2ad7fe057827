"""Reading a design, refusing one, the F table, conflicts of the prior, and the other verbs."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import bayesmodels as bm
from tests.models.anova.designs import within

load = bm.datasets.load


def random_part(formula, rows):
    return bm.anova(formula, rows, subject="id").spec.design.parsed.random[0].text


def test_subjects_get_the_slopes_that_leave_a_residual():
    once, twice = within(groups=2), within(trials=2)
    assert random_part("y ~ group", once) == "(1 | id)"
    assert random_part("y ~ group * a * b", once) == "(a + b || id)"
    assert random_part("y ~ a", once) == "(a || id)"
    assert random_part("y ~ a * b", twice) == "(a + b + a:b || id)"
    assert random_part("y ~ a * b", twice[3:]) == "(a + b + a:b || id)"
    assert random_part("y ~ a * b", pd.concat([once, twice[:1]])) == "(a + b || id)"
    assert random_part("y ~ b", once[once.a == "a0"]) == "(1 | id)"
    with_x = once.assign(x=np.random.default_rng(0).normal(size=48))
    assert random_part("y ~ a * b + x", with_x) == "(a + b + x || id)"
    assert random_part("y ~ a * b + x", with_x[with_x.b != "b2"]) == "(a + b || id)"


def test_numbers_are_covariates_and_booleans_are_factors():
    rows = load("tooth_growth")
    assert "dose: a numeric column is a covariate" in repr(bm.anova("len ~ dose", rows))
    assert "C(dose) makes it a factor" in repr(bm.anova("len ~ dose", rows))
    flagged = bm.anova("len ~ supp", rows.assign(supp=rows.supp == "OJ"))
    assert bm.evidence(flagged).log == approx(bm.evidence(bm.anova("len ~ supp", rows)).log)
    with pytest.warns(bm.DataWarning, match="'ID' looks like an identifier"):
        bm.anova("extra ~ C(group) + ID", load("sleep"))


ROWS = within().assign(row=range(48), copy=lambda t: t.id + 0.5 * (t.a == "a0"))


@pytest.mark.parametrize(
    ("formula", "rows", "options", "message"),
    [
        ("y ~ a * b", ROWS.query("a == 'a0' or b != 'b1'"), {}, "empty cell.*a = a1, b = b1"),
        ("y ~ a", ROWS, {"subject": "row"}, "only one row at each level"),
        ("y ~ a + id", ROWS, {"subject": "id"}, "both the subject and a fixed term"),
        ("y ~ a + (a | id)", ROWS, {"subject": "id"}, "its own random terms"),
        ("y ~ a", ROWS, {"subject": "Id"}, "not a column.*'id'"),
        ("y ~ a + Error(id/a)", ROWS, {}, "pass subject="),
        ("y ~ a + a:b", ROWS, {}, r"a:b without b.*a \* b"),
        ("y ~ 0 + a", ROWS, {}, "always has a grand mean"),
        ("y ~ group", ROWS, {}, "two or more levels"),
        ("trial ~ a", ROWS, {}, "is constant"),
        ("copy ~ a * b", ROWS, {"subject": "id"}, "perfectly"),
        ("y ~ a * b", ROWS[:6], {}, "perfectly"),
        ("y ~ a", ROWS, {"prior": bm.ZellnerSiow()}, "TermScales"),
        ("y ~ a", ROWS, {"prior": bm.TermScales({"b": 1})}, "fixed names no term 'b'.*'a'"),
        ("y ~ a", ROWS, {"prior": bm.TermScales(random={"id": 1})}, "none of that kind"),
    ],
)
def test_refusals_name_their_cause(formula, rows, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.anova(formula, rows, **options)


def test_the_f_table_is_that_of_aov():
    """From R 4.2.2: aov(RT ~ shape * color + Error(ID / (shape * color)), puzzles)."""
    model = bm.anova("RT ~ shape * color", load("puzzles"), subject="ID")
    found = bm.classical(model, "color = 0")
    assert found.f_table.squares.to_numpy() == approx([12, 12, 0], abs=1e-9)
    assert found.f_table.error_squares.to_numpy() == approx([17.5, 9.5, 30.5])
    assert found.f_table.error_df.tolist() == [11, 11, 11]
    assert found.p_value == approx(stats.f.sf(12 / (9.5 / 11), 1, 11))
    assert found.f_table.p_value["color"] == approx(found.p_value)
    assert "error_squares" in repr(found)


def test_an_unbalanced_f_table_has_type_three_tests():
    """From R 4.2.2: car::Anova(lm(Wt ~ Litter * Mother), type = 3), under contr.sum."""
    table = bm.classical(bm.anova("Wt ~ Litter * Mother", load("genotype"))).f_table
    assert table.squares.to_numpy() == approx([27.66, 671.74, 824.07], abs=0.006)
    assert table.error_df.tolist() == [45, 45, 45]


def unlike_subjects(sd=100):
    rows = within(30, (2,), groups=2, sd=sd, seed=1)
    return rows.assign(y=rows.y + 0.7 * sd * (rows.group == "group1"), age=rows.id * 1e5)


def alike_slopes():
    return within(20, (2,), trials=100, effect=0.1)


@pytest.mark.parametrize("first", [0, 1], ids=["balanced", "incomplete"])
def test_an_effect_between_very_different_subjects_has_the_t_test_of_their_means(first):
    rows = unlike_subjects()[first:]
    fit = bm.fit(bm.anova("y ~ group + a", rows, subject="id"), seed=1)
    means = rows.groupby(["id", "group"], as_index=False).y.mean()
    t_test = bm.fit(bm.mean_difference("y ~ group", means))
    found = fit.estimate({"d": "group[group0] - group[group1]"}).iloc[0]
    expected = t_test.summary().loc["difference"]
    assert found[["mean", "sd"]].to_numpy() == approx(expected[["mean", "sd"]], abs=found.sd / 10)
    # One prior is scaled by the subjects' sd, and the other by its estimate on 28 df.
    gap = fit.bayes_factor("group = 0").log - t_test.bayes_factor("delta = 0").log
    assert abs(gap) < (2 * 28) ** -0.5
    assert not fit.problems


def test_only_the_covariate_between_subjects_is_widened():
    rows = unlike_subjects().assign(x=np.random.default_rng(0).normal(size=60))
    model = bm.anova("y ~ age + x + (1 | id)", rows.assign(y=rows.y + 10 * rows.id + rows.x))
    found, expected = bm.fit(model, seed=1).summary()[1:3], bm.classical(model).table[1:3]
    assert (abs(found["mean"] - expected.estimate) < expected.se / 2).all()
    assert [name for name, _ in model.recipe.arguments["prior"].covariates] == ["age"]


@pytest.mark.parametrize("first", [0, 1], ids=["balanced", "incomplete"])
def test_slopes_that_do_not_vary_over_many_trials_widen_no_interval(first, tmp_path):
    rows = alike_slopes()[first:]
    fit = bm.fit(bm.anova("y ~ a", rows, subject="id"), seed=1)
    assert fit.summary().sd.iloc[1] == approx(len(rows) ** -0.5, rel=0.15)
    assert "but 0.032 for the slopes of a by id" in fit.report()
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert loaded.report("a = 0") == fit.report("a = 0")
    assert not loaded.problems


@pytest.mark.parametrize(
    ("formula", "rows", "message"),
    [
        ("y ~ group + a", unlike_subjects(), "shrinks the effects of group too far"),
        ("y ~ a", alike_slopes(), r"holds up the variance of a\|id"),
    ],
    ids=["between", "within"],
)
def test_a_given_prior_is_kept_and_its_conflict_names_a_better_one(formula, rows, message):
    model = bm.anova(formula, rows, subject="id", prior=bm.TermScales())
    with pytest.warns(bm.DataWarning, match=message):
        fit = bm.fit(model, seed=1)
    assert not fit.check().passed["conflicts of the prior"]
    with pytest.warns(bm.DataWarning, match=message):
        bm.select(model)
    default = bm.anova(formula, rows, subject="id").recipe.arguments["prior"]
    assert f"prior=bm.{default!r}" in fit.problems[0]
    hypothesis = f"{model.spec.terms[0].name} = 0"
    factor = fit.bayes_factor(hypothesis)
    assert factor.problems == fit.problems == bm.evidence(model, seed=1).problems
    assert factor.label != "undetermined"
    assert fit.problems[0] in repr(factor)
    for table in fit.compare([hypothesis, "unrestricted"]), bm.compare({"fit": fit}):
        assert table.problems.str.contains(message).all()


def test_models_whose_random_scales_were_chosen_apart_are_not_compared():
    rows, formulas = alike_slopes(), ("y ~ a + (a || id)", "y ~ (a || id)")
    with pytest.raises(bm.UndefinedBayesFactor, match=r"TermScales\(random=0.1\)"):
        bm.compare({formula: bm.anova(formula, rows) for formula in formulas})
    full, null = (bm.anova(formula, rows, prior=bm.TermScales(random=0.1)) for formula in formulas)
    expected = bm.fit(full).bayes_factor("a != 0").log
    assert bm.evidence(full).over(bm.evidence(null), formulas).log == approx(expected)


def test_checks_find_unequal_spreads_and_a_lack_of_sphericity():
    rows = within(30, (3,))
    noise = np.random.default_rng(1).normal(size=90)
    spread = rows.assign(y=noise * np.where(rows.a == "a1", 6, 1))
    for subject, name in (None, "equal variance of the cells"), ("id", "sphericity"):
        for table, expected in (rows.assign(y=noise), True), (spread, False):
            checks = bm.fit(bm.anova("y ~ a", table, subject=subject), seed=1).check()
            assert checks.passed[checks.index.str.startswith(name)].tolist() == [expected]
    differences = np.cov(spread.pivot(index="id", columns="a", values="y").T)
    centred = (np.eye(3) - 1 / 3) @ differences @ (np.eye(3) - 1 / 3)
    epsilon = np.trace(centred) ** 2 / (2 * np.sum(centred**2))
    assert f"ε of {epsilon:.2f}" in checks.verdict["sphericity (Mauchly's W)"]


@pytest.fixture(scope="module", params=[48, 45], ids=["balanced", "incomplete"])
def fit(request):
    rows = load("puzzles").sort_values("ID", kind="stable")[: request.param]
    return bm.fit(bm.anova("RT ~ shape * color", rows, subject="ID"), seed=1)


def test_a_curve_is_made_of_refits(fit):
    rows = fit.model.recipe.arguments["data"]
    first = rows[rows.ID.isin(rows.ID.unique()[:6])]
    half = bm.fit(bm.anova("RT ~ shape * color", first, subject="ID")).bayes_factor("shape = 0")
    assert fit.sequential("shape = 0", steps=2).table.log_bf[6] == approx(half.log)
    wide = bm.anova("RT ~ shape * color", rows, subject="ID", prior=bm.TermScales(1))
    point = fit.sensitivity("shape = 0", widths=[2]).table.loc[2]
    expected = bm.fit(wide, seed=2).bayes_factor("shape = 0")
    assert point.scale == 1
    assert abs(point.log_bf - expected.log) <= 4.5 * np.hypot(point.error, expected.error) + 1e-7


def test_a_fit_survives_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    assert loaded.summary().equals(fit.summary())
    assert loaded.report("color = 0") == fit.report("color = 0")


def test_predictions_know_their_subject(fit):
    rows = fit.model.recipe.arguments["data"]
    known = fit.predict(rows, kind="mean")["mean"]
    assert np.corrcoef(known, rows.RT)[0, 1] > 0.85
    cells = fit.means(["shape", "color"])["mean"]
    typical = fit.predict(cells.index.to_frame(index=False), kind="mean")
    assert (abs(typical["mean"] - cells.to_numpy()) <= 0.1 * typical.sd).all()
    assert (fit.predict(rows.assign(ID="new")).sd > fit.predict(rows).sd).all()


def test_random_variances_are_not_reported(fit):
    assert not fit.summary().index.str.startswith(("sd", "g")).any()
    shares = fit.variance_explained()["mean"]
    assert shares["fixed terms"] + shares["groups and residual"] == approx(1)
    with pytest.raises(bm.InputError, match=r"bm\.regression"):
        fit.intraclass_correlation()


def test_a_test_of_the_grand_mean_points_to_regression(fit):
    with pytest.raises(bm.UndefinedBayesFactor, match=r"grand mean.*bm\.regression"):
        fit.bayes_factor("Intercept = 40")


def test_the_default_plot_has_a_line_for_each_level_of_the_second_factor():
    axes = bm.fit(bm.anova("breaks ~ wool * tension", load("warpbreaks")), seed=1).plot().axes[0]
    assert (axes.get_xlabel(), [len(line.get_xdata()) for line in axes.lines]) == (
        "tension",
        [3, 3],
    )


def test_simulated_data_have_the_given_effects():
    model = bm.anova("y ~ a", within(200, (2,)), subject="id")
    rows = bm.simulate(model, beta=[10, 3], sigma=0.1, sd=[0.0], seed=1)
    assert rows.groupby("a").y.mean().to_numpy() == approx([13, 7], abs=4.5 * 0.1 / 200**0.5)


def test_a_plan_counts_subjects():
    truth = {"beta": {"a[S.a0]": 0.3}, "sigma": 1, "sd": [1]}
    layout = {"formula": "y ~ a", "data": within(4, (2,)), "subject": "id"}
    plan = bm.design(
        bm.anova, "a = 0", truth=truth, sizes=[6, 300], simulations=10, seed=1, **layout
    )
    assert plan.table.compelling[6] <= 0.3
    assert plan.table.compelling[300] == 1
