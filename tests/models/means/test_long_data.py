"""`mean_difference` from a formula."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import bayesmodels as bm

TEETH, SLEEP = bm.datasets.load("tooth_growth"), bm.datasets.load("sleep")
PLANTS = bm.datasets.load("plant_growth")
OJ, VC = (TEETH.len[TEETH.supp == level] for level in ("OJ", "VC"))


def log_bf(model):
    return -bm.fit(model).bayes_factor("delta = 0").log


@pytest.mark.parametrize(
    ("left_out", "expected"), [("trt2", -0.430720), ("trt1", 0.573625), ("ctrl", 1.854797)]
)
@pytest.mark.parametrize("dtype", ["str", "category", "string", object])
def test_pairs_of_groups_match_ttestbf(left_out, expected, dtype):
    plants = PLANTS.astype({"group": dtype})
    model = bm.mean_difference("weight ~ group", plants[plants.group != left_out])
    assert log_bf(model) == approx(expected, abs=1e-6)


@pytest.mark.parametrize("equal", [True, False])
def test_it_is_the_first_level_minus_the_second(equal):
    model = bm.mean_difference("len ~ supp", data=TEETH, equal_variance=equal)
    summary = bm.fit(model).summary()
    expected = bm.fit(bm.mean_difference(OJ, VC, equal_variance=equal)).summary()
    np.testing.assert_allclose(summary, expected)
    assert equal or {"sigma[OJ]", "sigma[VC]"} < set(summary.index)
    assert bm.fit(model).predict().index.tolist() == ["OJ", "VC"]
    assert "len, OJ − VC" in repr(model)
    p_value = stats.ttest_ind(OJ, VC, equal_var=equal, alternative="greater").pvalue
    assert bm.classical(model, "difference <= 0").p_value == approx(p_value)


@pytest.mark.parametrize(
    ("formula", "change", "sign", "words"),
    [
        ("len ~ supp", {"supp": pd.Categorical(TEETH.supp, ["VC", "no", "OJ"])}, -1, "VC − OJ"),
        ("len ~ relevel(supp, 'VC')", {}, -1, "VC − OJ"),
        ("len ~ supp", {"supp": np.where(TEETH.supp == "OJ", 2.0, 10.0)}, 1, "supp 2 − supp 10"),
        ("len ~ supp", {"supp": TEETH.supp == "VC"}, 1, "supp False − supp True"),
        ("len ~ I(supp == 'OJ')", {}, -1, "supp == 'OJ'"),
        ("log(`my len`) ~ C(supp)", {"my len": np.exp(TEETH.len)}, 1, "OJ − VC"),
    ],
)
def test_any_two_valued_column_is_a_factor(formula, change, sign, words, tmp_path):
    fit = bm.fit(bm.mean_difference(formula, TEETH.assign(**change), prior=bm.Flat()), draws=9)
    assert fit.summary().loc["difference", "mean"] == approx(sign * 3.7)
    assert words in repr(fit)
    fit.save(tmp_path / "fit.nc")
    assert repr(bm.load(tmp_path / "fit.nc")) == repr(fit)


def test_it_compares_with_a_regression_on_the_same_rows():
    models = {
        "t test": bm.mean_difference("len ~ supp", TEETH, prior=bm.EffectSize(1)),
        "regression": bm.regression("len ~ supp", TEETH, prior=bm.ZellnerSiow(0.5)),
    }
    assert bm.compare(models).probability.tolist() == approx([0.5, 0.5])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.permutations(range(20)))
def test_pairs_go_by_subject_in_any_order_of_rows(order):
    rows = SLEEP.iloc[order].set_axis([0] * 20)
    fit = bm.fit(bm.mean_difference("extra ~ group", rows, subject="ID"))
    assert fit.bayes_factor("delta < 0", "delta = 0").log == approx(3.53855, abs=1e-5)


def test_a_gap_drops_its_pair_and_a_file_holds_neither_nor_any_name(tmp_path):
    rows = SLEEP.assign(ID="patient-" + SLEEP.ID.astype(str), note="confidential")
    rows.loc[0, "extra"], rows.loc[10, "extra"] = np.nan, 777.125
    rows = rows.drop(index=4).reindex([*range(20), 99]).drop(index=4)
    fit = bm.fit(bm.mean_difference("extra ~ group", rows, subject="ID", missing="drop"), draws=9)
    wide = SLEEP.pivot(index="ID", columns="group", values="extra").drop(index=[1, 5])
    assert log_bf(fit.model) == approx(log_bf(bm.normal_mean(wide[1] - wide[2])))
    assert "8 values of group 1 − group 2 (3 rows dropped" in repr(fit)
    fit.save(path := tmp_path / "fit.nc")
    loaded = bm.load(path)
    assert repr(loaded) == repr(fit)
    stored = loaded.model.recipe.arguments["data"]
    assert "note" not in stored
    assert 777.125 not in stored.extra.tolist()
    assert stored.ID.dropna().unique().tolist() == list(range(8))


@pytest.mark.parametrize("options", [{}, {"equal_variance": False}])
def test_a_sequence_follows_the_rows(options):
    rows = TEETH.iloc[[0, 1, 2, 30, 3, 31, 32, 4, 5, 33]]
    fit = bm.fit(bm.mean_difference("len ~ supp", rows, **options))
    curve = fit.sequential("delta = 0").table.log_bf
    assert curve.index.tolist() == list(range(1, 11))
    assert curve.loc[:3].isna().all()
    assert curve[7] == approx(-log_bf(bm.mean_difference("len ~ supp", rows[:7], **options)))


def test_a_sequence_of_pairs_follows_the_subjects():
    fit = bm.fit(bm.mean_difference("extra ~ group", SLEEP, subject="ID"))
    first = bm.mean_difference("extra ~ group", SLEEP[SLEEP.ID <= 4], subject="ID")
    assert fit.sequential("delta = 0").table.log_bf[4] == approx(-log_bf(first))


@pytest.mark.parametrize("options", [{}, {"subject": "ID"}])
def test_a_replicate_is_a_table_for_the_same_call(options):
    truth = {"delta": 1e6, "sigma": 1e-6} | ({} if options else {"mu": 0})
    table = bm.simulate(bm.mean_difference("extra ~ group", SLEEP, **options), seed=1, **truth)
    estimates = bm.classical(bm.mean_difference("extra ~ group", table, **options)).table
    assert estimates.estimate["difference"] == approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("factory", "names", "options"),
    [
        (bm.mean_difference, ("after", "before"), {"paired": True}),
        (bm.rank_test, ("after", "before"), {}),
        (bm.rank_test, ("after ~ 1",), {"reference": 1}),
        (bm.normal_mean, ("after",), {}),
    ],
)
def test_columns_of_a_wide_table_can_be_named(factory, names, options, tmp_path):
    wide = SLEEP.pivot(index="ID", columns="group", values="extra")
    wide = wide.set_axis(["before", "after"], axis=1).assign(who="private")
    fit = bm.fit(factory(*names, data=wide.reindex(range(12)), **options))
    expected = bm.fit(factory(*(wide[name.split()[0]] for name in names), **options))
    assert repr(fit) == repr(expected)
    fit.save(tmp_path / "fit.nc")
    assert b"private" not in (tmp_path / "fit.nc").read_bytes()
    assert bm.load(tmp_path / "fit.nc").evidence().log == approx(expected.evidence().log)


def test_a_column_of_group_numbers_is_not_silently_a_sample():
    with pytest.warns(bm.DataWarning, match="'extra ~ group'"):
        bm.mean_difference(SLEEP.extra, SLEEP.group)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("weight ~ group", PLANTS), {}, "has 3: 'ctrl', 'trt1', 'trt2'"),
        (("weight ~ group", PLANTS[:10]), {}, "has 1"),
        (("len ~ supp + dose", TEETH), {}, "response ~ group"),
        (("len ~ 1", TEETH), {}, "bm.normal_mean"),
        (("supp ~ len", TEETH), {}, "two groups"),
        (("len ~ supp",), {}, "needs one table"),
        (("len", "supp"), {"data": TEETH}, "the formula 'len ~ supp'"),
        ((TEETH, "len ~ supp"), {}, "names first"),
        (("log(len)", "dose"), {"data": TEETH}, "as a column first"),
        ((OJ, 20), {}, "reference=20"),
        ((OJ, VC), {"prior": "wide"}, "EffectSize"),
        ((OJ, VC), {"var_equal": False}, "that is equal_variance="),
        ((OJ, VC), {"pared": True}, "Did you mean 'paired'"),
        ((OJ, VC, TEETH), {}, "mean_difference: too many"),
        ((OJ,), {}, "two samples"),
        ((OJ, VC), {"subject": "ID"}, "only with a formula"),
        (("extra ~ group", SLEEP), {"paired": True}, "subject='ID'"),
        (("extra ~ group", SLEEP), {"subject": "id"}, "Did you mean 'ID'"),
        (("extra ~ group", SLEEP), {"subject": "group"}, "cannot be in the formula"),
        (("extra ~ group + (1 | ID)", SLEEP), {}, "subject=|random"),
        (("extra ~ group", SLEEP[1:]), {"subject": "ID"}, "only one group"),
        (("extra ~ group", SLEEP.assign(ID=range(20))), {"subject": "ID"}, "no pairs"),
        (("len ~ supp", TEETH), {"subject": "dose"}, "several rows"),
        (("len ~ supp", TEETH.assign(supp=TEETH.supp.shift())), {}, "missing value"),
    ],
)
def test_what_is_no_t_test_is_refused(arguments, options, words):
    with pytest.raises(bm.InputError, match=words):
        bm.mean_difference(*arguments, **options)
