"""Log Bayes factors against known values.

Those in the tables come from separate quadrature in each log g, and agree with long runs of R's
BayesFactor 0.9.12-4.4 wherever it has the model.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import bayesmodels as bm
from bayesmodels.sampling.engine import Engine
from bayesmodels.sampling.settings import Settings
from tests.models.anova.designs import contrasts, crossed, dense_log_evidence, indicators, within
from tests.oracles import assert_log_close, tolerance

load = bm.datasets.load

BALANCED = [
    ("plant_growth", "weight ~ group", 1.360206),
    ("plant_growth", "weight ~ (1 | group)", 1.118704),
    ("tooth_growth", "len ~ supp", 0.181285),
    ("tooth_growth", "len ~ C(dose)", 29.237181),
    ("tooth_growth", "len ~ supp + C(dose)", 33.292142),
    ("tooth_growth", "len ~ supp * C(dose)", 34.295099),
    ("warpbreaks", "breaks ~ wool", -0.200322),
    ("warpbreaks", "breaks ~ tension", 3.065771),
    ("warpbreaks", "breaks ~ wool + tension", 3.127728),
    ("warpbreaks", "breaks ~ wool * tension", 4.243005),
    ("cats", "Hwt ~ Sex", 10.542154),
    ("cats", "Hwt ~ Bwt", 69.983515),
    ("anorexia", "Postwt ~ Prewt", 2.197340),
    ("penicillin", "diameter ~ (1 | plate)", -4.214180),
    ("penicillin", "diameter ~ (1 | sample)", 87.509074),
    ("machines", "score ~ (1 | Worker)", 3.968001),
    ("machines", "score ~ Machine + (1 | Worker)", 34.623668),
    ("machines", "score ~ (Machine || Worker)", 62.188305),
    ("machines", "score ~ Machine + (Machine || Worker)", 66.173329),
    ("puzzles", "RT ~ (1 | ID)", 11.621928),
    ("puzzles", "RT ~ (shape + color || ID)", 7.869186),
    ("puzzles", "RT ~ shape * color + (shape + color || ID)", 8.190438),
    ("sleepstudy", "Reaction ~ Days", 27.021319),
    ("sleepstudy", "Reaction ~ (1 | Subject)", 24.541574),
    ("sleepstudy", "Reaction ~ Days + (1 | Subject)", 78.831731),
    ("sleepstudy", "Reaction ~ (Days || Subject)", 85.116969),
    ("sleepstudy", "Reaction ~ Days + (Days || Subject)", 93.510455),
]
OTHERS = [
    ("chickwts", "weight ~ feed", 16.459404),
    ("genotype", "Wt ~ Litter * Mother", -0.110342),
    ("cats", "Hwt ~ Sex * Bwt", 68.109284),
    ("anorexia", "Postwt ~ Treat * Prewt", 7.918429),
    ("penicillin", "diameter ~ (1 | plate) + (1 | sample)", 137.825348),
    ("sleepstudy", "Reaction ~ (Days | Subject)", 87.710019),
    ("sleepstudy", "Reaction ~ Days + (Days | Subject)", 96.585792),
]


def against_the_mean(formula, data, **options):
    found = bm.evidence(bm.anova(formula, data, **options), seed=1)
    null = bm.evidence(bm.anova(formula.partition("~")[0] + "~ 1", data))
    return found.over(null, ("the model", "the mean"))


@pytest.mark.parametrize(("name", "formula", "expected"), BALANCED)
def test_balanced_designs_are_exact(name, formula, expected):
    found = against_the_mean(formula, load(name))
    assert (found.log, found.error) == (approx(expected, abs=2e-6), 0)


@pytest.mark.parametrize(("name", "formula", "expected"), OTHERS)
def test_other_designs_are_within_their_errors(name, formula, expected):
    assert_log_close(against_the_mean(formula, load(name)), expected, 0.01, known_to=1e-6)


def test_cell_means_and_a_paired_design():
    means = load("machines").groupby(["Worker", "Machine"], as_index=False).score.mean()
    assert against_the_mean("score ~ 1", means, subject="Worker").log == approx(-1.125580, abs=2e-6)
    found = against_the_mean("score ~ Machine", means, subject="Worker")
    assert found.log == approx(3.942338, abs=2e-6)
    fit = bm.fit(bm.anova("extra ~ C(group)", load("sleep"), subject="ID"))
    assert fit.bayes_factor("group != 0").log == approx(2.457836, abs=2e-6)


SEARCHES = [
    ("puzzles", "RT ~ shape * color + (1 | ID)", [1.052513, 1.052513, 2.475533, 1.489801]),
    (
        "puzzles",
        "RT ~ shape * color + (shape + color || ID)",
        [0.514555, 0.680517, 1.306985, 0.321252],
    ),
    ("genotype", "Wt ~ Litter * Mother", [-2.135899, 1.819916, -0.259393, -0.110342]),
    ("cats", "Hwt ~ Sex * Bwt", [10.542154, 69.983515, 68.482162, 68.109284]),
    ("anorexia", "Postwt ~ Treat * Prewt", [4.124040, 2.197340, 5.897497, 7.918429]),
]


@pytest.mark.parametrize(("name", "formula", "expected"), SEARCHES)
def test_select_scores_each_model(name, formula, expected):
    selection = bm.select(bm.anova(formula, load(name)), seed=1)
    a, b, both = selection.inclusion.index
    models = selection.models.set_index("model").loc[[a, b, f"{a} + {b}", f"{a} + {b} + {both}"]]
    assert (abs(models.log_bf - expected) <= tolerance(models.error, 0.007) + 2e-6).all()


@pytest.mark.parametrize(
    ("name", "formula", "subject", "over_all", "matched"),
    [
        (
            "tooth_growth",
            "len ~ supp*C(dose)",
            None,
            [143.30, 3.2630e14, 10.720],
            [57.683, 1.3301e14, 2.7263],
        ),
        (
            "warpbreaks",
            "breaks ~ wool*tension",
            None,
            [2.7692, 41.753, 6.0416],
            [1.0530, 24.346, 3.0504],
        ),
        (
            "genotype",
            "Wt ~ Litter*Mother",
            None,
            [0.1660, 4.6735, 0.4444],
            [0.1241, 6.2093, 1.1607],
        ),
        (
            "puzzles",
            "RT ~ shape*color + (1|ID)",
            None,
            [3.3100, 3.3100, 0.9531],
            [3.8172, 3.8172, 0.3732],
        ),
        ("puzzles", "RT ~ shape*color", "ID", [1.5119, 1.7581, 0.6611], [1.8044, 2.1213, 0.3732]),
    ],
)
def test_both_inclusion_bayes_factors(name, formula, subject, over_all, matched):
    selection = bm.select(bm.anova(formula, load(name), subject=subject), seed=1)
    allowed = 2e-4 + tolerance(selection.models.error.max(), 0.007)
    assert selection.inclusion.log_bf.to_numpy() == approx(np.log(over_all), abs=allowed)
    assert selection.inclusion.matched_log_bf.to_numpy() == approx(np.log(matched), abs=allowed)


@settings(max_examples=6)
@given(st.integers(0, 99), st.floats(0.1, 2), st.floats(0.1, 2), st.sampled_from([0, 1, 8]))
def test_strata_agree_with_dense_matrices(seed, fixed, random, effect):
    rows = within(4, (3,), groups=2, seed=seed, effect=effect)
    prior = bm.TermScales(fixed, random)
    found = bm.evidence(bm.anova("y ~ group", rows, subject="id", prior=prior))
    blocks = contrasts(rows.group), indicators(rows.id)
    assert found.log == approx(dense_log_evidence(rows.y, blocks, (fixed, random)), abs=1e-3)


def test_scales_by_name_agree_with_dense_matrices():
    rows = within(6, (3,), groups=2).assign(x=lambda t: np.sin(t.id))
    prior = bm.TermScales(random={"1 | id": 0.2}, covariates={"x": 3})
    found = bm.evidence(bm.anova("y ~ x + (1 | id)", rows, prior=prior))
    blocks = (
        ((rows.x - rows.x.mean()) / rows.x.std(ddof=0)).to_numpy()[:, None],
        indicators(rows.id),
    )
    assert found.log == approx(dense_log_evidence(rows.y, blocks, (3, 0.2)), abs=1e-3)


def test_a_mixed_design_agrees_with_the_general_integral():
    rows = within(6, (2, 3), trials=2, groups=2)
    model = bm.anova("y ~ group * a * b", rows, subject="id")
    general = model.spec.target("auto")
    found = Engine(general, Settings(seed=1)).integrate()
    assert_log_close(found.value, bm.evidence(model).log, 0.01, known_to=1e-6)


def test_missing_trials_agree_with_dense_matrices():
    rows = within(5, (3,), trials=2).iloc[np.r_[0:4, 7:27]]
    model = bm.anova("y ~ 1 + (a || id)", rows)
    blocks = indicators(rows.id), crossed(indicators(rows.id), contrasts(rows.a))
    assert_log_close(bm.evidence(model), dense_log_evidence(rows.y, blocks, (1, 1)), 0.01, 1e-4)


@pytest.mark.parametrize("subjects", [2, 30, 3000])
@pytest.mark.parametrize("effect", [0, 1000])
def test_submodels_that_share_their_nodes_score_as_they_do_alone(subjects, effect):
    model = bm.anova("y ~ a * b", within(subjects, effect=effect), subject="id")
    scores = bm.select(model).models.set_index("model").log_bf
    fit = bm.fit(model)
    for name, zeros in {"a + b": "a:b = 0", "b": "a = 0, a:b = 0"}.items():
        assert scores[name] - scores["a + b + a:b"] == approx(fit.bayes_factor(zeros).log, abs=1e-5)


def test_an_unbalanced_search_agrees_with_each_fit_even_if_terms_are_confounded():
    rng = np.random.default_rng(2)
    rows = within(10, (2, 3)).sample(45, random_state=1)
    rows["x"] = 3 * (rows.a == "a1") + 0.3 * rng.normal(size=45)
    rows["y"] += 2 * rows.x
    models = bm.select(bm.anova("y ~ a * b + x", rows), seed=1).models.set_index("model")
    for name in "a + x", "a + b + x + a:b":
        alone = against_the_mean(f"y ~ {name}", rows)
        error = np.hypot(alone.error, models.error[name])
        assert abs(models.log_bf[name] - alone.log) <= tolerance(error, 0.012) + 1e-6


@settings(max_examples=5)
@given(st.integers(0, 99), st.sampled_from([1e-10, 1e10]), st.booleans())
def test_no_evidence_depends_on_units_origin_or_order(seed, unit, is_balanced):
    rows = within(6, seed=seed).assign(x=np.random.default_rng(seed).normal(size=36))
    formula, subject = ("y ~ a * b", "id") if is_balanced else ("y ~ b * x", None)
    other = rows.sample(frac=1, random_state=seed).assign(
        y=lambda t: unit * (t.y + 1000),
        x=lambda t: (t.x - 50) / unit,
        b=lambda t: t.b.replace("b0", "z"),
    )
    first, second = (
        bm.select(bm.anova(formula, each, subject=subject), seed=1)
        .models.set_index("model")
        .sort_index()
        for each in (rows, other)
    )
    allowed = 1e-6 + tolerance(np.hypot(first.error, second.error), 0.01)
    assert ((first.log_bf - second.log_bf).abs() <= allowed).all()
