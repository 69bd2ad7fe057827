"""Densities with many axes, whose moments and integral are known."""

import numpy as np
from pytest import approx
from scipy import special

from bayesmodels.sampling.diagnostics import effective_size
from bayesmodels.sampling.engine import Engine
from bayesmodels.sampling.modes import Modes, finite_differences
from bayesmodels.sampling.settings import Settings
from bayesmodels.sampling.target import Target
from bayesmodels.sampling.warping import warped
from tests.oracles import assert_log_close


class Funnels(Target):
    """Pairs of a log precision, whose exponential is Gamma(4), and a normal value that has it."""

    size = 60

    def logp(self, points):
        logs, values = np.split(points, 2, axis=1)
        terms = 4.5 * logs - np.exp(logs) * (1 + values**2 / 2) - np.log(6 * np.sqrt(2 * np.pi))
        return terms.sum(axis=1)

    def constrain(self, points, rng):
        return {"x": points}

    def unconstrain(self, draws):
        return draws["x"]


def test_walkers_sample_and_integrate_what_independence_steps_cannot():
    # At 1,000 draws, about one seed in six reports too few effective draws.
    engine = Engine(warped(Funnels()), Settings(seed=1, draws=3000))
    chains = engine.sample()
    assert chains.weights is None
    assert not chains.problems
    logs, values = np.split(chains.draws["x"], 2, axis=1)
    for draws, expected in (logs, special.digamma(4)), (values**2, 1 / 3):
        means = draws.mean(axis=1)
        error = means.std() / np.sqrt(effective_size(means.reshape(1, 4, -1))[0])
        assert abs(means.mean() - expected) < 4.5 * error
    assert_log_close(engine.integrate(chains).value, 0.0, 0.05)


def test_the_jacobian_of_a_thousand_wide_axes_does_not_overflow():
    class Normal(Funnels):
        size = 1000
        modes = Modes(np.zeros((1, size)), np.zeros(1), 10 * np.eye(size)[None], np.ones(1, bool))

        def logp(self, points):
            return -np.vecdot(points, points) / 200

    found = warped(Normal()).logp(np.zeros((1, Normal.size)))
    assert found / Normal.size == approx(np.log(10), abs=0.05)


def test_differences_in_many_coordinates_give_a_quadratic_its_derivatives():
    rng = np.random.default_rng(0)
    matrix, point = np.cov(rng.normal(size=(20, 40))), rng.normal(size=20)
    _, gradient, hessian = finite_differences(lambda x: np.vecdot(x @ matrix, x) / 2, point[None])
    assert gradient[0] == approx(matrix @ point, abs=1e-8)
    assert hessian[0] == approx(matrix, abs=1e-6)
