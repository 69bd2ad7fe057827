"""The default priors yield to the data, and still keep a state from collapsing."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesmodels as bm
from bayesmodels.models.markov import priors
from calibration import sweep
from calibration.sweeps import markov
from tests.models.markov.paths import log_path_weights, sigma_density

GEYSER = bm.datasets.load("geyser")


def least_sigma(y):
    return bm.hmm(y, 1).recipe.arguments["prior"]["sigma"][0]


@pytest.mark.parametrize(
    ("simulate", "effect", "rows"),
    [
        (markov.switching, 1000, 100),
        (markov.spreads, 1000, 600),
        (markov.rare, 1000, 600),
        (markov.chain, 30, 100),
    ],
)
def test_a_slice_of_the_sweep(simulate, effect, rows):
    table = sweep.cell(simulate, effect, rows, trials=3)
    assert table.is_sharp.all()
    assert not table.fails.any()
    assert sweep.cell(partial(simulate, is_control=True), effect, rows, trials=3).fails.any()


def test_twelve_states_in_a_cycle_have_the_noise_of_their_own_values():
    phase = np.arange(240) % 12
    y = pd.Series(100 * phase + np.random.default_rng(0).normal(size=240))
    table = bm.fit(bm.hmm(y, 12), seed=1).summary()
    # Under the prior 1/σ, the mean of σ on 19 degrees of freedom is 1.042 times the sample's sd.
    expected = 1.042 * y.groupby(phase).std().to_numpy()
    sigma = table.filter(like="sigma", axis=0)
    assert (sigma.mcse_mean < 0.015).all()
    assert (abs(sigma["mean"] - expected) < 4 * sigma.mcse_mean).all()
    assert table.loc["transition[0, 1]", "mean"] > 0.85


@given(st.integers(0, 10**6), st.integers(1, 12), st.floats(-1, 3), st.floats(-8, 8), st.booleans())
def test_the_bound_is_below_the_noise_in_any_order_and_units(seed, states, gap, unit, is_rounded):
    rng = np.random.default_rng(seed)
    y = rng.normal(10**gap * (np.arange(40 * states) % states))
    y = y.round(1) if is_rounded else y
    bound = least_sigma(y)
    assert bound < 0.6
    assert least_sigma(rng.permutation(y)) < 0.6
    assert least_sigma(y * 2.0 ** round(unit)) == pytest.approx(bound * 2.0 ** round(unit))


def test_repeated_values_get_no_state_of_their_own():
    # 53 of these durations were noted at night as exactly 4 minutes.
    sigma = bm.fit(bm.hmm(GEYSER.duration, 3), seed=1).summary().filter(like="sigma", axis=0)
    assert (sigma["mean"] > 0.1).all()
    holidays = np.random.default_rng(0).normal(size=1000) * (np.arange(1000) % 25 > 0)
    assert least_sigma(holidays) > 0.1
    assert least_sigma(GEYSER.waiting) == 0.5


def with_calm_spell(sd, steps, zeros, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=1000)
    y[300 : 300 + steps] = rng.normal(0.6, sd, steps)
    y[rng.choice(np.r_[:300, 300 + steps : 1000], zeros, replace=False)] = 0
    return y


@pytest.mark.parametrize(("sd", "steps", "zeros"), [(0.01, 15, 0), (0.02, 40, 0), (0.08, 150, 40)])
def test_a_narrow_state_among_the_values_of_a_wide_one_has_its_own_sd(sd, steps, zeros):
    y = with_calm_spell(sd, steps, zeros)
    found = bm.fit(bm.hmm(y, 2, order="sigma"), draws=300, seed=1).summary().loc["sigma[0]"]
    assert abs(found["mean"] - y[300 : 300 + steps].std(ddof=1)) < found.sd < 0.3 * sd


def test_a_state_that_the_default_bound_would_widen_is_refused(monkeypatch):
    monkeypatch.setattr(priors, "min_sigma", lambda seen: 0.2)
    y = with_calm_spell(0.1, 150, 0)
    with pytest.raises(bm.InputError, match=r"about 0\.1.*prior=\{'sigma': \(0\.03"):
        bm.fit(bm.hmm(y, 2, order="sigma"), draws=200, seed=1)


@pytest.mark.parametrize(("low", "high"), [(0.05, 30), (2, 3)])
def test_the_evidence_under_the_log_uniform_prior_matches_a_sum_over_paths(low, high):
    y = np.array([0, 0, 1, 7, 9.5, 6])

    def log_marginal(group):
        def height(log_sigma):
            sigma = np.exp(log_sigma)
            normal = stats.multivariate_normal(
                np.full(len(group), 3), 16 + sigma**2 * np.eye(len(group))
            )
            return normal.pdf(group) * sigma

        if not len(group):
            return 0.0
        grid = np.linspace(np.log(low), np.log(high) + 4, 81)
        heights = [height(at) for at in grid] * sigma_density(np.exp(grid), low, high)
        return np.log(integrate.simpson(heights, x=grid))

    exact = special.logsumexp(log_path_weights(y, 2, log_marginal)[1])
    found = bm.evidence(bm.hmm(y, 2, prior={"mu": bm.Normal(3, 4), "sigma": (low, high)}), seed=1)
    assert abs(found.log - exact) < 4 * found.error < 0.1


@pytest.mark.parametrize(("low", "high"), [(0.01, 0.1), (0.5, 3), (2, 20)])
def test_the_sampler_and_the_pymc_prior_of_sigma_match_quadrature(low, high):
    y = np.random.default_rng(0).normal(size=8)
    model = bm.hmm(y, 1, prior={"mu": bm.Normal(0, 1e6), "sigma": (low, high)})
    grid = np.geomspace(low, 1e3, 20_001)
    prior = sigma_density(grid, low, high)
    posterior = prior * grid**-7 * np.exp(-4 * y.var() / grid**2)
    mean = np.trapezoid(grid * posterior, grid) / np.trapezoid(posterior, grid)
    found = bm.fit(model, seed=1).summary().loc["sigma[0]"]
    assert abs(found["mean"] - mean) < 4 * found.mcse_mean < 0.04 * mean
    cdf = partial(np.interp, xp=grid, fp=integrate.cumulative_trapezoid(prior, grid, initial=0))
    drawn = pm.draw(model["sigma"], 1000, random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(drawn.ravel(), cdf).pvalue > 0.001


def test_many_common_categories_do_not_make_the_states_switch():
    rng = np.random.default_rng(0)
    path = markov.walk(rng, markov.sticky(2, 0.95), 2000)
    y = (rng.random((2000, 1)) > rng.dirichlet(np.ones(100), 2).cumsum(axis=1)[path]).sum(axis=1)
    model = bm.hmm(y, 2, emission="categorical")
    stays = bm.fit(model, seed=1).summary().loc[["transition[0, 0]", "transition[1, 1]"]]
    assert (abs(stays["mean"] - 0.95) < 3 * stays.sd).all()
    assert (stays.sd < 0.03).all()


def test_a_selection_gives_each_number_of_states_the_prior_it_has_alone():
    y, options = np.array([0, 1, 0, 7, 9, 6, 2, 0]), {"emission": "poisson"}
    smaller = bm.hmm(y, 7, **options).spec.problem.fewer(5).concentration
    assert (smaller == 3 / 4).all()
    assert "Dirichlet(0.75) on each row" in repr(bm.hmm(y, 5, **options))
    assert "Dirichlet(1) on each row" in repr(bm.hmm(y, 4, **options))


@pytest.mark.parametrize("emission", ["normal", "poisson", "categorical"])
def test_the_recorded_defaults_make_the_same_model(emission):
    model = bm.hmm(GEYSER.waiting, 5, emission=emission)
    assert repr(bm.hmm(**model.recipe.arguments)) == repr(model)
    assert {"transition", "initial"} < set(model.recipe.arguments["prior"])
