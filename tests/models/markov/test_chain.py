from itertools import pairwise

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import special, stats

import bayesmodels as bm

P = [[0.8, 0.1, 0.1], [0.2, 0.6, 0.2], [0.3, 0.3, 0.4]]
WALK = "aababbbaaacabcaaccbba"


def urn(rows, labels):
    """Multiply each step's predictive probability, given the earlier steps of its row."""
    seen, log, alpha = {}, 0.0, 1 / (labels - 1)
    for row, label in rows:
        earlier = seen.setdefault(row, [])
        log += np.log((earlier.count(label) + alpha) / (len(earlier) + labels * alpha))
        earlier.append(label)
    return log


def test_a_given_matrix():
    chain = bm.TransitionMatrix(P)
    assert np.allclose(
        chain.n_step(2), [[0.69, 0.17, 0.14], [0.34, 0.44, 0.22], [0.42, 0.33, 0.25]]
    )
    assert np.allclose(chain.distribution(0, 10), [0.547129, 0.271502, 0.181370], atol=1e-6)
    for found in chain.stationary(), chain.limiting(), chain.n_step(10**18).iloc[1]:
        assert np.allclose(found, np.array([6, 3, 2]) / 11)
    assert np.array_equal(chain.n_step(0), np.eye(3))
    assert chain.is_irreducible
    assert chain.is_aperiodic


def test_a_periodic_chain_has_a_stationary_distribution_and_no_limit():
    chain = bm.TransitionMatrix([[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]])
    assert (chain.is_irreducible, chain.is_aperiodic) == (True, False)
    assert np.allclose(chain.stationary(), [0.25, 0.5, 0.25])
    with pytest.raises(bm.InputError, match="period 2"):
        chain.limiting()


def test_the_gamblers_ruin():
    matrix = 0.4 * np.eye(5, k=1) + 0.6 * np.eye(5, k=-1)
    matrix[[0, 4]] = np.eye(5)[[0, 4]]
    chain = bm.TransitionMatrix(matrix)
    assert chain.classes().recurrent.tolist() == [True, False, False, False, True]
    assert chain.limiting(1)[4] == pytest.approx((1 - 1.5) / (1 - 1.5**4))
    with pytest.raises(bm.InputError, match="not unique"):
        chain.stationary()
    with pytest.raises(bm.InputError, match="depends on where"):
        chain.limiting()


@given(st.integers(1, 6), st.integers(0, 10**6))
def test_the_structure_of_sparse_matrices_matches_their_powers(size, seed):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((size, size)) < 0.2) + np.eye(size)[rng.integers(size, size=size)]
    matrix /= matrix.sum(axis=1, keepdims=True)
    chain = bm.TransitionMatrix(matrix)
    powers = np.array([np.linalg.matrix_power(matrix, n) for n in range(1, 40)])
    assert chain.is_irreducible == powers.sum(axis=0).all()
    periods = [np.gcd.reduce(np.flatnonzero(powers[:, i, i]) + 1) for i in range(size)]
    assert chain.classes().period.tolist() == periods
    rows = chain.stationary_distributions().to_numpy()
    assert np.allclose(rows @ matrix, rows)
    assert len(rows) == size - np.linalg.matrix_rank(matrix - np.eye(size))
    if chain.is_aperiodic:
        assert np.allclose(chain.limiting(0), np.linalg.matrix_power(matrix, 10**6)[0])


def test_a_table_is_read_by_its_labels():
    table = pd.DataFrame({"wet": [0.1, 0.7], "dry": [0.9, 0.3]}, index=["dry", "wet"])
    assert bm.TransitionMatrix(table).distribution({"wet": 1, "dry": 0}, 1)["wet"] == 0.7


@pytest.mark.parametrize(
    "matrix", [[[0.5, 0.4], [0, 1]], [[2, -1], [0, 1]], [[1, 0]], [], 1, "a", [[np.nan]]]
)
def test_bad_matrices_are_refused(matrix):
    with pytest.raises(bm.InputError, match="matrix"):
        bm.TransitionMatrix(matrix)


def test_a_simulated_path_gives_its_matrix_back():
    path = bm.TransitionMatrix(P, "abc").simulate(20_000, "c", seed=1)
    table = bm.fit(bm.markov_chain(path)).summary()
    assert path[0] == "c"
    assert (table.sd < 0.01).all()
    assert (abs(table["mean"] - np.ravel(P)) < 4 * table.sd).all()


@pytest.mark.filterwarnings("ignore::bayesmodels.DataWarning")
@given(st.lists(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=1), max_size=3))
def test_evidence_counts_no_step_across_an_end_or_a_gap(sequences):
    sequences = [*sequences, ["a", "b"], ["c"]]
    moves = [(a, b) for one in sequences for a, b in pairwise(one) if a and b]
    fit = bm.fit(bm.markov_chain(sequences))
    assert fit.evidence().log == pytest.approx(urn(moves, 3))
    independent = urn([(0, b) for _, b in moves], 3)
    assert fit.bayes_factor("independence").log == pytest.approx(
        independent - urn(moves, 3), abs=1e-9
    )


def test_the_posterior_is_from_row_to_column():
    fit = bm.fit(bm.markov_chain("aaabababbbba" + "aa", prior=bm.Dirichlet([[1, 2], [3, 4]])))
    assert fit.interval("transition[a, b]") == pytest.approx(
        stats.beta(2 + 3, 1 + 4).interval(0.95)
    )


def test_derived_quantities_match_independent_draws():
    fit, rng = bm.fit(bm.markov_chain([*"aaabababbbbaaa", None]), seed=1), np.random.default_rng(0)
    leave_a, leave_b = rng.beta(4, 5, 10**6), rng.beta(4, 4, 10**6)
    twice = (1 - leave_a) * leave_a + leave_a * (1 - leave_b)
    for found, draws in (
        (fit.stationary().loc["a"], leave_b / (leave_a + leave_b)),
        (fit.n_step(2).loc["a", "b"], twice),
        (fit.forecast(1).loc[15, "b"], twice),
    ):
        assert found["mean"] == pytest.approx(draws.mean(), abs=4 * draws.std() / np.sqrt(4000))
        assert np.mean(draws < found.lower) == pytest.approx(0.025, abs=4 * np.sqrt(0.025 / 4000))


def test_states_that_are_never_left_are_flagged():
    with pytest.warns(bm.DataWarning, match="from 'z'"):
        model = bm.markov_chain("ababz")
    assert np.allclose(bm.fit(model).summary()["mean"][-3:], 1 / 3)
    assert bm.classical(model).table.estimate[-3:].isna().all()
    with pytest.warns(bm.DataWarning, match="not unique"):
        fit = bm.fit(bm.markov_chain([list("abbb"), list("accc")]), seed=1)
    assert fit.stationary()["mean"].sum() == pytest.approx(1)


@pytest.mark.parametrize("dtype", ["Int64", "float", "object", "category", "string"])
def test_any_dtype(dtype):
    series = pd.Series([1, 2, 2, None, 1, 1, 2, 1], index=range(10, 26, 2), dtype="Int64")
    table = bm.fit(bm.markov_chain(series.astype(dtype))).summary()
    assert table.loc["transition[1, 2]", "mean"] == pytest.approx(3 / 5)


@pytest.mark.parametrize(
    ("sequences", "options", "message"),
    [
        ([], {}, "empty"),
        (3, {}, "must be a sequence"),
        ("aaa", {}, "one label"),
        ([["a"], ["b"]], {}, "no transitions"),
        ([1, "1", 1], {}, "must differ"),
        ("abc", {"states": ["a", "b"]}, "leaves out"),
        (range(300), {}, "300 labels"),
        ("abab", {"prior": bm.Beta(1, 1)}, "Dirichlet"),
        (pd.Series([1, 2], pd.to_datetime(["2020-02", "2020-01"])), {}, "not in order"),
    ],
)
def test_bad_sequences_are_refused(sequences, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.markov_chain(sequences, **options)


def test_the_classical_test_is_the_g_test():
    counts = pd.crosstab(np.array(list(WALK[:-1])), np.array(list(WALK[1:]))).to_numpy()
    found = bm.classical(bm.markov_chain(WALK), "independence")
    assert found.p_value == pytest.approx(stats.chi2_contingency(counts, lambda_=0).pvalue)
    assert found.log_likelihood == pytest.approx(
        special.xlogy(counts, found.table.estimate.to_numpy().reshape(3, 3)).sum()
    )


def test_the_pymc_density_is_the_evidence_times_the_posterior():
    model = bm.markov_chain(WALK)
    counts = pd.crosstab(np.array(list(WALK[:-1])), np.array(list(WALK[1:]))).to_numpy()
    drawn = pm.draw(model["transition"], random_seed=1, mode="FAST_COMPILE")
    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    posterior = sum(map(stats.dirichlet.logpdf, drawn, counts + 0.5))
    found = plain.compile_logp(mode="FAST_COMPILE")({"transition": drawn})
    assert found == pytest.approx(bm.evidence(model).log + posterior)


def test_replicates_keep_the_form_and_the_first_states():
    given_data = {"x": pd.Series(["a", "a", None, "b", "a"], range(5, 10)), "y": ["a", "b"]}
    family = cloudpickle.loads(cloudpickle.dumps(bm.markov_chain(given_data).spec))
    again = family.replicate({"transition": [[0, 1], [0, 1]]}, np.random.default_rng(0))
    assert again["x"].dropna().to_dict() == {5: "a", 6: "b", 8: "b", 9: "b"}
    assert family.scale_prior(2).alpha[0, 0] == 0.25


def test_the_check_finds_second_order_memory_and_the_plots_show_the_posterior():
    rng = np.random.default_rng(0)
    for path, passed in (bm.TransitionMatrix(P).simulate(500, seed=1), True), ("aabb" * 50, False):
        family = bm.markov_chain(path).spec
        draws = family.posterior.draw(rng, 400)
        assert family.checks(draws, rng)[-1].passed is passed
    image = family.plot("transitions", draws, rng).axes[0].images[0].get_array()
    assert image[0, 0] == pytest.approx(0.5)
    assert len(family.plot("forecast", draws, rng, steps=5).axes[0].lines[0].get_xdata()) == 5
    pyplot.close("all")


def test_the_sequential_bayes_factor_keeps_all_the_states():
    table = bm.fit(bm.markov_chain([list("aabab"), list("cabc")])).sequential("independence").table
    moves = list(pairwise("aaba"))
    assert table.index[-1] == 9
    assert table.log_bf[4] == pytest.approx(urn([(0, b) for _, b in moves], 3) - urn(moves, 3))


def test_the_check_of_memory_is_calibrated_with_many_states():
    def p_value(path):
        return bm.fit(bm.markov_chain(path), seed=1).check().value.iloc[-1]

    rng = np.random.default_rng(0)
    chain = bm.TransitionMatrix(rng.dirichlet(np.ones(12), 12))
    found = [p_value(chain.simulate(400, seed=rng)) for _ in range(15)]
    assert stats.kstest(found, "uniform").pvalue > 0.01
    echo = rng.integers(12, size=400)
    echo[2::4] = echo[:-2:4]
    assert p_value(echo) < 0.01
