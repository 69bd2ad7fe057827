"""The engine on densities whose integrals and quantiles are known."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import bayesmodels as bm
from bayesmodels.sampling import engine
from bayesmodels.sampling.engine import Engine
from bayesmodels.sampling.evidence import Weights
from bayesmodels.sampling.modes import maximize
from bayesmodels.sampling.proposals import Adaptation, Mixture
from bayesmodels.sampling.settings import Settings
from bayesmodels.sampling.target import Chains, Target
from tests.oracles import tolerance

# Monthly accidental deaths in the USA, 1973 to 1977 (Brockwell and Davis, 1991; R's USAccDeaths).
DEATHS = np.array([
    9007, 8106, 8928, 9137, 10017, 10826, 11317, 10744, 9713, 9938, 9161, 8927,
    7750, 6981, 8038, 8422, 8714, 9512, 10120, 9823, 8743, 9129, 8710, 8680,
    8162, 7306, 8124, 7870, 9387, 9556, 10093, 9620, 8285, 8466, 8160, 8034,
    7717, 7461, 7767, 7925, 8623, 8945, 10078, 9179, 8037, 8488, 7874, 8647,
    7792, 6957, 7726, 8106, 8890, 9299, 10625, 9302, 8314, 8850, 8265, 8796,
], dtype=float)  # fmt: skip


class Known(Target):
    """Seven times a normalised density."""

    def __init__(self, log_pdf, size, starts=None):
        self.log_pdf, self.size, self._starts = log_pdf, size, starts

    def logp(self, points):
        return self.log_pdf(*points.T) + np.log(7)

    def starts(self):
        return super().starts() if self._starts is None else np.array(self._starts, float)

    def constrain(self, points, rng):
        return {"x": points}

    def unconstrain(self, draws):
        return draws["x"]


def banana(x, y):
    return stats.norm.logpdf(x) + stats.norm.logpdf(y, x**2 / 2, 0.3)


def two_modes(x):
    return np.logaddexp(
        *(stats.norm.logpdf(x, [[-2], [3]], [[0.05], [0.5]]) + np.log([[0.3], [0.7]]))
    )


TARGETS = {
    "banana": (Known(banana, 2), 1.0, stats.norm.cdf(1)),
    "two modes": (Known(two_modes, 1, [[-2.1], [2]]), 0.0, 0.3),
    "exponential tail": (
        Known(stats.loggamma(0.3).logpdf, 1),
        -5.0,
        special.gammainc(0.3, np.exp(-5)),
    ),
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_density_alone_gives_draws_and_its_integral(name):
    target, edge, below = TARGETS[name]
    scores = []
    for seed in range(12):
        run = Engine(target, Settings(seed=seed))
        chains = run.sample()
        found = run.integrate(chains)
        assert chains.problems == found.problems == ()
        assert found.value.error <= 0.02
        scores.append((found.value.log - np.log(7)) / found.value.error)
        # The gate promises 400 effective draws.
        assert np.mean(chains.draws["x"][:, 0] < edge) == approx(below, abs=4.5 * 0.5 / 20)
    assert stats.chi2.sf(np.sum(np.square(scores)), 12) > 1e-4


def test_draws_of_another_density_are_replaced():
    target = Known(banana, 2)
    target.min_efficiency = 1.0  # Only a bridge will do.
    wrong = Chains("given", {"x": np.random.default_rng(0).normal(1, 2, (4000, 2))}, 4)
    found = Engine(target, Settings(seed=1)).integrate(wrong)
    assert (found.method, found.problems) == ("bridge sampling", ())
    assert found.value.log == approx(np.log(7), abs=tolerance(found.value.error, 0.02))


@pytest.mark.parametrize("variance", [1.2, 2, 3])
def test_the_error_of_heavy_weights_covers_what_they_miss(variance):
    """Against a standard normal, the weights have the Pareto shape 1 − 1 / variance, up to 2/3."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(100):
        weights = Weights(Mixture.student(np.zeros(1), np.eye(1), 1e6))
        weights.draw(lambda x: stats.norm.logpdf(x[:, 0], 0, np.sqrt(variance)), rng, 2048)
        scores.append(weights.integral.log / weights.integral.error)
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.5


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_mode_is_found_in_any_units(unit):
    scales = np.array([unit, 1 / unit])

    def with_gradient(x):
        z = x / scales - 3
        return -np.sum(np.cosh(z)), -np.sinh(z) / scales

    def logp(points):
        return np.array([with_gradient(point)[0] for point in points])

    with np.errstate(over="ignore", invalid="ignore"):
        found = maximize(logp, np.zeros((1, 2)), 1e-8, with_gradient)
    assert found.is_mode[0]
    assert found.points[0] / scales == approx(3, abs=1e-3)
    assert np.linalg.norm(found.cov_factors[0], axis=1) / scales == approx(1, abs=0.01)


def test_the_tail_of_a_moving_average_near_its_unit_root():
    """Quadrature puts the 2.5% point of the seasonal coefficient at −0.945."""
    model = bm.arma(DEATHS, 0, 1, d=1, seasonal=(0, 1, 1, 12), mean=False)
    summaries = [bm.fit(model, seed=seed).summary() for seed in range(1, 9)]
    assert min(summary.ess_tail.min() for summary in summaries) >= 400
    lower = [summary.lower["seasonal_ma[1]"] for summary in summaries]
    assert np.mean(lower) == approx(-0.945, abs=tolerance(stats.sem(lower), 0.006))


@pytest.mark.parametrize(
    "build",
    [
        lambda: bm.hmm(bm.datasets.load("geyser").waiting[:60], 2),
        lambda: bm.multi_output(["invest_ge ~ 1", "invest_wh ~ 1"], bm.datasets.load("grunfeld")),
    ],
)
def test_an_inconsistent_bridge_is_a_problem(monkeypatch, build):
    bridge = engine.bridge
    monkeypatch.setattr(engine, "bridge", lambda *a: replace(bridge(*a), is_consistent=False))
    monkeypatch.setattr(engine, "_MAX_EXTENSIONS", 0)
    found = bm.fit(build(), method="gibbs", seed=1).evidence()
    assert found.error == np.inf
    assert "do not match the density" in found.problems[0]


def test_leading_coordinates_are_refitted_among_many_normal_ones():
    def logp(points):
        return banana(*points.T[:2]) + stats.norm.logpdf(points[:, 2:], 0.1).sum(axis=1)

    rng, first = np.random.default_rng(1), Mixture.student(np.zeros(60), np.eye(60))
    found = replace(Adaptation.start(logp, first, rng), leading=2).improved(rng, 8)
    weights = np.exp(found.proposal.weigh(logp, rng, 4000)[1])
    assert found.efficiency > 0.4 > found.first_efficiency
    assert weights.mean() == approx(1, abs=4 * stats.sem(weights))


def test_a_proposal_is_patched_where_one_weight_dwarfs_the_rest():
    rng = np.random.default_rng(0)
    points, log_weights = rng.normal(50, 1, (100, 3)), 1e4 * np.arange(100.0)
    patched = Mixture.student(np.zeros(3), np.eye(3)).patched(points, log_weights, rng)
    # The patch has a share of 0.15, and is fitted to the heaviest points.
    assert patched.log_pdf(points[-10:]).min() > np.log(0.15) - 10
