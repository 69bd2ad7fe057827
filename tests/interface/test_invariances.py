"""What must not depend on how a question is put."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmodels as bm

SEEDS = st.integers(0, 2**32 - 1)
PRIORS = st.sampled_from([bm.GPrior(), bm.ZellnerSiow(), bm.HyperG(), bm.InverseG()])
HYPOTHESES = st.sampled_from(["a = 0", "a > 0", "a > b", "a = b", "a = 0, b = 0", "a = 0, b < 0"])


def rows(seed, count=12):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(count, 2)), columns=["a", "b"])
    return data.assign(y=data @ rng.normal(size=2) + rng.normal(size=count))


@given(SEEDS, PRIORS, HYPOTHESES, HYPOTHESES)
def test_swapping_the_hypotheses_inverts_the_factor(seed, prior, first, second):
    fit = bm.fit(bm.regression("y ~ a + b", rows(seed), prior=prior))
    there, back = fit.bayes_factor(first, second), fit.bayes_factor(second, first)
    assert there.log + back.log == pytest.approx(0, abs=1e-9)


@given(SEEDS, PRIORS)
def test_bayes_factor_compare_and_select_agree_in_any_order_of_rows(seed, prior):
    data = rows(seed)
    full = bm.regression("y ~ a + b", data, prior=prior)
    small = bm.regression("y ~ b", data.sample(frac=1, random_state=seed), prior=prior)
    compared = bm.compare({"full": full, "small": small}).log_bf
    selected = bm.select(full).models.set_index("model").log_bf
    expected = pytest.approx(bm.fit(full).bayes_factor("a = 0").log, abs=1e-5)
    assert compared["small"] - compared["full"] == expected
    assert selected["b"] - selected["a + b"] == expected


@given(SEEDS)
def test_a_table_may_be_transposed_and_its_rows_shuffled(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 30, (3, 4))
    by_rows = bm.fit(bm.contingency(counts, sampling="rows"))
    by_columns = bm.fit(bm.contingency(rng.permutation(counts).T, sampling="columns"))
    expected = by_rows.bayes_factor("independence").log
    assert by_columns.bayes_factor("independence").log == pytest.approx(expected)
