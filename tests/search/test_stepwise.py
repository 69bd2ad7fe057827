import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import bayesmodels as bm


@pytest.mark.parametrize(
    ("direction", "criterion", "steps"),
    [
        ("forward", "aic", "+Po1 +Ineq +Ed +M +U2 +Prob +NW +Time +GDP"),
        ("forward", "bic", "+Po1 +Ineq +Ed +M +U2 +Prob +NW +Time"),
        ("backward", "aic", "-Po2 -U1 -So -LF"),
        ("backward", "bic", "-Po2 -U1 -So -LF -M.F -Pop -GDP"),
        ("both", "aic", "+Po1 +Ineq +Ed +M +U2 +Prob +NW +Time +GDP"),
        ("both", "bic", "+Po1 +Ineq +Ed +M +U2 +Prob +NW +Time"),
    ],
)
def test_paths_match_r_step(crime, direction, criterion, steps):
    found = bm.stepwise(bm.regression("y ~ .", crime), direction=direction, criterion=criterion)
    signs = found.path.action.map({"add": "+", "drop": "-"})
    assert " ".join((signs + found.path.term)[1:]) == steps
    ols = smf.ols("y ~ " + " + ".join(f"Q('{term}')" for term in found.terms), crime).fit()
    assert found.path[criterion].iloc[-1] == approx(getattr(ols, criterion))
    assert found.model.coords["term"][1:] == tuple(found.terms)


def test_f_tests_drop_a_term_that_later_ones_make_useless():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    data = data.assign(both=data.a + data.b + 0.5 * rng.normal(size=100))
    data["y"] = data.a + data.b + 0.3 * rng.normal(size=100)
    model = bm.regression("y ~ .", data)
    found = bm.stepwise(model, criterion="F")
    assert found.path.term.iloc[[1, -1]].tolist() == ["both", "both"]
    assert found.terms == ["a", "b"]
    assert found.path.statistic[1] == approx(smf.ols("y ~ both", data).fit().fvalue)
    assert found.path.p_value.iloc[-1] == approx(
        smf.ols("y ~ a + b + both", data).fit().pvalues.both
    )
    assert bm.stepwise(model, criterion="f", direction="forward").terms == ["a", "b", "both"]


def test_factors_heredity_and_keep(table):
    data = table.assign(y=table.y + 4 * table.x3 * (table.f == "a"))
    model = bm.regression("y ~ x2 + x3*f", data)
    found = bm.stepwise(model, direction="backward", criterion="evidence", keep="x2")
    assert found.terms == ["x2", "x3", "f", "x3:f"]
    assert found.path.log_evidence.tolist() == approx([bm.evidence(model).log])


@pytest.mark.parametrize("criterion", ["aic", "bic", "f", "evidence"])
def test_a_table(criterion):
    model = bm.loglinear(
        "count ~ (ozone + temperature + month)**2", bm.datasets.load("airquality_table")
    )
    found = bm.stepwise(model, direction="backward", criterion=criterion, seed=1)
    assert found.path.term.tolist() == ["", "ozone:month"]
    if criterion == "f":
        assert found.path.statistic[1] == approx(9.1921 - 4.7311, abs=1e-4)


def test_more_predictors_than_rows_go_forward_only():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 80))).add_prefix("x")
    model = bm.regression("y ~ .", data.assign(y=5 * data.x77 + np.sin(np.arange(30))))
    assert bm.stepwise(model, criterion="evidence").path.term[1] == "x77"
    with pytest.raises(bm.InputError, match="forward"):
        bm.stepwise(model, direction="backward")
