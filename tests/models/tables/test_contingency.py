import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import bayesmodels as bm
from tests.oracles import assert_draws_match_summary, model_log_density

STUDENTS = bm.datasets.load("hair_eye_color")
SMALL, WIDE = np.array([[12, 7], [5, 9]]), np.array([[12, 7, 0], [5, 9, 3]])


def association(table, sampling, **options):
    return (
        -bm.fit(bm.contingency(table, sampling=sampling, **options))
        .bayes_factor("independence")
        .log
    )


@pytest.mark.parametrize(
    ("rows", "columns", "logs"),
    [
        ("hair", "eye", [61.06665, 57.50778, 56.81943]),
        ("hair", "sex", [-0.34762, -1.22882, -1.87074]),
        ("eye", "sex", [-3.59123, -4.47243, -5.12594]),
    ],
)
def test_students_match_r_bayesfactor(rows, columns, logs):
    table = STUDENTS.pivot_table("count", rows, columns, aggfunc="sum")
    assert [association(table, plan) for plan in ("poisson", "joint", "rows")] == approx(
        logs, abs=1e-5
    )
    assert association(table.T, "columns") == approx(logs[2], abs=1e-5)
    assert association(table.stack()[::-1], "joint") == approx(logs[1], abs=1e-5)


@pytest.mark.parametrize(
    ("table", "plan", "concentration", "log_bf"),
    [
        (WIDE, "poisson", 2.5, 0.85286199),
        (WIDE, "joint", 2.5, 0.70057624),
        (SMALL, "both", 1, -0.25992703),
    ],
)
def test_other_priors_and_plans_match_r_bayesfactor(table, plan, concentration, log_bf):
    assert association(table, plan, prior=bm.Dirichlet(concentration)) == approx(log_bf)


def test_fixed_rows_of_two_columns_are_two_proportions():
    table, groups = (
        bm.fit(m)
        for m in (bm.contingency(SMALL, sampling="rows"), bm.proportion([12, 5], [19, 14]))
    )
    assert table.evidence().log == approx(groups.evidence().log)
    assert table.bayes_factor("Independence").log == approx(groups.bayes_factor("p[0] = p[1]").log)
    assert table.bayes_factor("p[0, 0] > p[1,0]", "independence").log == approx(
        groups.bayes_factor("p[0] > p[1]", "p[0] = p[1]").log
    )
    assert table.predict().iloc[0].tolist() == approx(groups.predict().iloc[0].tolist())


def test_two_cells_of_one_table_compare_as_a_beta():
    assert bm.fit(bm.contingency(SMALL)).probability("p[0, 1] > p[1, 0]") == approx(
        stats.beta.sf(0.5, 8, 6)
    )


@pytest.mark.parametrize("plan", ["poisson", "joint", "rows", "columns"])
def test_the_declared_model_has_the_same_posterior_and_evidence(plan):
    fit = bm.fit(bm.contingency(WIDE, sampling=plan, prior=bm.Dirichlet(2)), seed=1)
    assert_draws_match_summary(fit)
    alpha = {"rows": WIDE, "columns": WIDE.T}.get(plan, WIDE.reshape(1, -1)) + 2
    for draw in range(3):
        point = {rv.name: fit.idata.posterior[rv.name].values[0, draw] for rv in fit.model.free_RVs}
        vectors = next(iter(point.values())).reshape(alpha.shape)
        posterior = sum(stats.dirichlet.logpdf(p, a) for p, a in zip(vectors, alpha, strict=True))
        if plan == "poisson":
            posterior += stats.gamma.logpdf(point["total"], 48, scale=1 / (1 + 12 / 36))
        assert model_log_density(fit.model)(**point) - posterior == approx(fit.evidence().log)


def test_classical_tests():
    chances = stats.hypergeom.pmf(np.arange(18), 33, 17, 19)
    as_extreme = chances[chances <= chances[12] * (1 + 1e-9)].sum()
    assert bm.classical(bm.contingency(SMALL), "independence").p_value == approx(as_extreme)
    expected = np.outer(WIDE.sum(1), WIDE.sum(0)) / WIDE.sum()
    found = bm.classical(bm.contingency(WIDE), "independence")
    assert found.p_value == approx(stats.chi2.sf(np.sum((WIDE - expected) ** 2 / expected), 2))


def test_a_diagonal_table_and_an_empty_row():
    assert 140 < association(50 * np.eye(3), "joint") < 165
    with pytest.warns(bm.DataWarning, match="no counts"):
        assert association([*SMALL, [0, 0]], "joint") != approx(association(SMALL, "joint"))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([[1, 2]], {}, "two rows"),
        ([[1, -2], [3, 4]], {}, "counts"),
        ([[1, 2.5], [3, 4]], {}, "counts"),
        ([[1, np.nan], [3, 4]], {}, "missing"),
        (STUDENTS, {}, "crosstab"),
        (pd.crosstab(STUDENTS.hair, STUDENTS.eye, margins=True), {}, "totals"),
        (WIDE, {"sampling": "both"}, "2 × 2"),
        (WIDE, {"sampling": "some"}, "sampling"),
        (WIDE, {"prior": bm.Beta(1, 1)}, "Dirichlet"),
    ],
)
def test_bad_input_is_refused(table, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.contingency(table, **options)


def test_plans_are_not_compared():
    with pytest.raises(bm.UndefinedBayesFactor, match="hold fixed"):
        bm.compare({plan: bm.contingency(SMALL, sampling=plan) for plan in ("joint", "rows")})


def test_the_warning_of_an_empty_level_says_whose_it_is():
    with pytest.warns(bm.DataWarning, match="1 of the columns have no counts"):
        bm.contingency([[3, 0, 5], [4, 0, 2]])


@pytest.mark.parametrize("plan", ["joint", "poisson", "rows", "columns"])
def test_estimates_of_a_wide_table_yield_and_its_bayes_factors_stay(plan, tmp_path):
    table = np.random.default_rng(1).multinomial(100, np.where(np.eye(10), 0.95, 0.05 / 9))
    table = table.T if plan == "columns" else table
    fit = bm.fit(bm.contingency(table, sampling=plan))
    usual = bm.fit(bm.contingency(table, sampling=plan, prior=bm.Dirichlet(1)))
    n = 100 if plan in ("rows", "columns") else 1000
    shares = np.diag(table) / n
    ours, diluted = (each.summary().iloc[::11] for each in (fit, usual))
    assert (abs(ours["mean"] - shares) < 0.7 * ours.sd).all()
    assert (abs(diluted["mean"] - shares) > 0.7 * diluted.sd).all()
    for claim in "independence", "p[0, 0] > p[1, 1]", "p[0, 1] * p[1, 0] > 0.00001":
        assert fit.bayes_factor(claim).log == approx(usual.bayes_factor(claim).log, abs=0.1)
    assert fit.evidence().log == usual.evidence().log
    assert "for estimates" in repr(fit)
    fit.save(tmp_path / "table.nc")
    pd.testing.assert_frame_equal(bm.load(tmp_path / "table.nc").summary(), fit.summary())


def test_the_declared_model_has_the_prior_of_the_estimates():
    both = bm.contingency(WIDE, sampling="poisson", estimation_prior=bm.Dirichlet(2))
    one = bm.contingency(WIDE, sampling="poisson", prior=bm.Dirichlet(2))
    point = {"p_vector": np.arange(1, 7) / 21, "total": 30.0}
    assert model_log_density(both)(**point) == approx(model_log_density(one)(**point))
    assert bm.fit(both, seed=1).idata.posterior.equals(bm.fit(one, seed=1).idata.posterior)


def test_rare_events_in_many_groups_keep_the_uniform_prior():
    events = np.random.default_rng(1).poisson(1, 50)
    table = np.column_stack([1000 - events, events])
    means = bm.fit(bm.contingency(table)).summary()["mean"]
    assert means.to_numpy() == approx((table.ravel() + 1) / 50_100)
