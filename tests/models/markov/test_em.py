import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from statsmodels.tools.numdiff import approx_hess

import bayesmodels as bm
from tests.models.markov.paths import log_joint

GEYSER = bm.datasets.load("geyser")
EMISSIONS = "normal", "poisson", "categorical"
unconverged = pytest.mark.filterwarnings("ignore::bayesmodels.ConvergenceWarning")


def random_values(emission, k, rng):
    chain = {"transition": rng.dirichlet(np.ones(k), k), "initial": rng.dirichlet(np.ones(k))}
    if emission == "categorical":
        rows = rng.dirichlet(np.ones(3), k)
        return chain | {"emission": rows[np.argsort(rows @ [0, 1, 2])]}
    means = np.sort(rng.uniform(0.2, 3, k))
    normal = {"mu": means, "sigma": rng.uniform(0.3, 2, k)}
    return chain | (normal if emission == "normal" else {"rate": means})


def at(model, values):
    return bm.classical(model, start=values, max_iter=0)


@unconverged
@pytest.mark.parametrize("emission", EMISSIONS)
@given(k=st.integers(1, 5), seed=st.integers(0, 10**6))
def test_likelihood_smoothing_and_best_path_match_enumeration(emission, k, seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation([0, 1, 2, np.nan, *rng.integers(3, size=2)])
    sequences = np.split(y, np.unique(rng.integers(1, 6, rng.integers(3))))
    values = random_values(emission, k, rng)
    found = at(bm.hmm(sequences, k, emission=emission), values)
    paths, logs = log_joint(sequences, values)
    assert found.log_likelihood == pytest.approx(special.logsumexp(logs), abs=1e-10)
    expected = np.einsum("p,ptk->tk", special.softmax(logs), np.eye(k)[paths])
    assert np.allclose(found.state_probabilities(), expected, atol=1e-10)
    assert logs[(paths == found.best_path().to_numpy()).all(axis=1)] == pytest.approx(logs.max())


@unconverged
def test_a_long_series_with_a_wild_outlier_matches_log_space():
    values = {
        "transition": np.array([[0.99, 0.01], [0.02, 0.98]]),
        "initial": np.array([0.5, 0.5]),
        "mu": np.array([0.0, 3.0]),
        "sigma": np.ones(2),
    }
    path = bm.TransitionMatrix(values["transition"]).simulate(100_000, seed=1).to_numpy()
    y = np.random.default_rng(0).normal(3.0 * path)
    y[[500, 501]] = 53, -5000
    peer = hmm.GaussianHMM(2, implementation="log")
    peer.transmat_, peer.startprob_ = values["transition"], values["initial"]
    peer.means_, peer.covars_ = values["mu"][:, None], np.ones((2, 1))
    found = at(bm.hmm(y, 2), values)
    assert found.log_likelihood == pytest.approx(peer.score(y[:, None]), rel=1e-11)
    assert np.allclose(found.state_probabilities(), peer.predict_proba(y[:, None]), atol=1e-6)
    assert np.array_equal(found.best_path(), peer.predict(y[:, None]))
    y[501] = 0
    means = bm.classical(bm.hmm(y, 2)).table.loc[["mu[0]", "mu[1]"]]
    assert (means.se < 0.01).all()
    assert (abs(means.estimate - [0, 3]) < 4 * means.se).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:hmmlearn")
@pytest.mark.parametrize(
    ("emission", "k", "y", "peer", "options"),
    [
        ("normal", 2, GEYSER.waiting, hmm.GaussianHMM, {"covars_prior": 0}),
        ("normal", 3, GEYSER.waiting, hmm.GaussianHMM, {"covars_prior": 0}),
        ("poisson", 2, GEYSER.waiting, hmm.PoissonHMM, {}),
        ("categorical", 2, GEYSER.duration.round().astype(int) - 1, hmm.CategoricalHMM, {}),
    ],
)
def test_the_maximum_is_that_of_hmmlearn(emission, k, y, peer, options):
    x, settings = y.to_numpy()[:, None], {"n_iter": 500, "tol": 1e-8, "implementation": "scaling"}
    runs = [peer(k, random_state=seed, **settings, **options).fit(x) for seed in range(5)]
    found = bm.classical(bm.hmm(y, k, emission=emission))
    assert found.converged
    assert found.log_likelihood == pytest.approx(max(run.score(x) for run in runs), abs=1e-4)


@unconverged
@pytest.mark.filterwarnings("ignore::bayesmodels.DataWarning")
@pytest.mark.parametrize("emission", EMISSIONS)
@given(k=st.integers(1, 4), seed=st.integers(0, 10**6))
def test_the_likelihood_never_falls_and_is_that_of_the_estimate(emission, k, seed):
    y = np.append([0, 1, 2], np.random.default_rng(seed).integers(3, size=4))
    found = bm.classical(bm.hmm(y, k, emission=emission), starts=2, seed=seed)
    assert (np.diff(found.history) >= 0).all()
    estimate = found.table.estimate
    names = estimate.index.str.partition("[").get_level_values(0)
    values = {name: part.to_numpy().reshape(k, -1) for name, part in estimate.groupby(names)}
    values = {n: v if n in ("transition", "emission") else v[:, 0] for n, v in values.items()}
    assert found.history[-1] == found.log_likelihood
    assert found.log_likelihood == pytest.approx(
        special.logsumexp(log_joint([y], values)[1]), abs=1e-8
    )


def test_the_iteration_limit_is_not_convergence():
    with pytest.warns(bm.ConvergenceWarning, match="after 2 iterations"):
        found = bm.classical(bm.hmm(GEYSER.waiting, 3), max_iter=2)
    assert not found.converged
    assert len(found.history) == 3
    assert "not converged" in repr(found)


def test_more_starts_never_do_worse():
    model = bm.hmm(GEYSER.waiting, 4)
    logs = [bm.classical(model, starts=n, seed=1).log_likelihood for n in (1, 5, 20)]
    assert (np.diff(logs) > -1e-4).all()


def test_a_collapsed_state_is_held_by_a_floor_and_reported(tmp_path):
    y = np.append(np.random.default_rng(0).normal(size=60), np.full(40, 9.0))
    with pytest.warns(bm.DataWarning, match="collapsed"):
        found = bm.classical(bm.hmm(y, 2))
    assert found.details["collapsed_states"] == 1
    assert np.isfinite(found.log_likelihood)
    bm.select(bm.hmm(y, 2), score="bic", seed=1).save(tmp_path / "counts.nc")
    assert "collapsed" in repr(bm.load(tmp_path / "counts.nc"))
    with pytest.warns(bm.DataWarning, match="value 9, which occurs 40 times"):
        assert bm.fit(bm.hmm(y, 2), seed=1).interval("sigma[1]")[0] > 0.05


@unconverged
def test_standard_errors_match_the_curvature_of_the_likelihood():
    model = bm.hmm(bm.datasets.load("lake_huron").iloc[:, -1], 2)
    table = bm.classical(model).table
    free = ["transition[0, 1]", "transition[1, 0]", "mu[0]", "mu[1]", "sigma[0]", "sigma[1]"]

    def log_likelihood(x):
        chain = {"transition": [[1 - x[0], x[0]], [x[1], 1 - x[1]]], "initial": [0, 1]}
        return at(model, chain | {"mu": x[2:4], "sigma": x[4:]}).log_likelihood

    curvature = approx_hess(table.estimate[free].to_numpy(), log_likelihood, 1e-4)
    assert np.allclose(table.se[free], np.sqrt(np.diag(np.linalg.inv(-curvature))), rtol=1e-3)
    assert np.isnan(table.se["initial[0]"])


def test_bic_counts_the_free_parameters():
    models = bm.select(bm.hmm(GEYSER.waiting, 3), score="bic", seed=1).models.set_index("states")
    logs = [bm.classical(bm.hmm(GEYSER.waiting, k)).log_likelihood for k in (1, 3)]
    assert models.log_bf[3] == pytest.approx(
        logs[1] - logs[0] - (14 - 2) / 2 * np.log(299), abs=1e-4
    )
    kept = bm.select(bm.hmm(GEYSER.waiting, 3), keep="2 states", score="bic", seed=1)
    assert sorted(kept.models.states) == [2, 3]


@pytest.mark.parametrize(
    ("y", "states", "options", "message"),
    [
        ([1, 1, 1], 2, {}, "constant"),
        ([1, 2], 3, {}, "cannot show"),
        ([1, 2, np.inf], 2, {}, "infinite"),
        ([np.nan, np.nan], 1, {}, "missing"),
        (["1", "2"], 2, {}, "numbers"),
        (range(99), 21, {}, "at most 20"),
        ([1, 2], 0, {}, "states"),
        (pd.DataFrame(np.eye(3)), 2, {}, "one column"),
        ([1, 2.5], 2, {"emission": "poisson"}, "counts"),
        ([1, 2], 2, {"emission": "gamma"}, "emission"),
        ([1, 2], 2, {"order": "rate"}, "order"),
        ([1, 2], 2, {"prior": bm.Flat()}, "prior must"),
        ([1, 2], 2, {"prior": {"variance": (1, -1)}}, "rate above 0"),
        ([1, 2], 2, {"prior": {"sigma": (2, 1)}}, "low < high"),
        ([1, 2], 2, {"prior": {"sigma": (1, 2), "variance": (1, 1)}}, "not for both"),
        ([1, 2], 2, {"prior": {"transition": -1}}, "weight"),
        ([1, 2], 2, {"prior": bm.Dirichlet([[1, 2], [3, 4]])}, "alike"),
    ],
)
def test_bad_input_is_refused(y, states, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.hmm(y, states, **options)
