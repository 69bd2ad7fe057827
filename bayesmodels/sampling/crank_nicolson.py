"""Crank-Nicolson steps, for a density that is roughly a given Student in each of many dimensions.

Small misfits add up over the dimensions, until independence proposals are never accepted. A random
walk ignores the fit altogether. This proposal keeps a part of the current point,

    z′ = √(1 − β²) z + β √s ξ,

in the Student's standard coordinates, with a normal ξ and a draw s of the Student's squared scale
given z. It leaves the Student as it is, so it is accepted by the ratio of two importance weights
(Cotter, Roberts, Stuart and White, 2013, Statistical Science 28, for a normal). Many walkers move
in step, so that the density is evaluated in batches.
"""

import numpy as np

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import log_of
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.proposals import Adaptation, Mixture
from bayesmodels.sampling.target import Chains, Sampler, Target

# Enough to hide the overhead of a call. Each one more has to be warmed up.
_WALKERS = 32
# Those of the Student. Its tails let a walker return from where the density is the wider.
_DF = 30.0
# β is tuned to this rate of acceptance, in so many steps.
_ACCEPTANCE = 0.25
_TUNING_STEPS = 100
# The slowest coordinate forgets its past in about so many steps, over acceptance · β².
_MEMORY = 7.0
# The memories that pass before the first draw, and the draws that are kept in one.
_WARM_UP = 3
_DRAWS_BY_MEMORY = 4
# Steps that mix more slowly than this thinning allows for are left to the convergence gate.
_MAX_THINNING = 40


class CrankNicolson(Sampler):
    """Walkers about the first proposal. Several, one after another, make up each chain."""

    def __init__(
        self, target: Target, adaptation: Adaptation, chains: int, rng: np.random.Generator
    ) -> None:
        self.target, self.chains, self.rng = target, chains, rng
        self._mean, self._cov_factor = adaptation.first.main_component()
        self._student = Mixture.student(np.zeros(target.size), np.eye(target.size), _DF)
        starts = adaptation.resample(rng, -(-_WALKERS // chains) * chains)
        self._z = np.linalg.solve(self._cov_factor, (starts - self._mean).T).T
        self._log_weights, self._step = self._weigh(self._z), 0.5
        for i in range(_TUNING_STEPS):
            excess = self._advance(1).mean() - _ACCEPTANCE
            self._step = min(self._step * np.exp(2 * excess / (i + 1) ** 0.6), 1.0)
        memory = _MEMORY / (_ACCEPTANCE * self._step**2)
        thin = min(round(memory / _DRAWS_BY_MEMORY), _MAX_THINNING)
        self._advance(_WARM_UP * _DRAWS_BY_MEMORY * thin)
        self.thinnings = thin, 2 * thin, 4 * thin

    def _points(self, z: Array) -> Array:
        return self._mean + z @ self._cov_factor.T

    def _weigh(self, z: Array) -> Array:
        return self.target.logp(self._points(z)) - self._student.log_pdf(z)

    def _advance(self, steps: int) -> Array:
        """Move the walkers; return the share of the steps that each one took."""
        z, rng, step = self._z, self.rng, self._step
        accepted = np.zeros(len(z))
        for _ in range(steps):
            scales = np.sqrt((_DF + np.vecdot(z, z)) / rng.chisquare(_DF + z.shape[1], len(z)))
            offers = np.sqrt(1 - step**2) * z + step * rng.normal(0, scales[:, None], z.shape)
            log_weights = self._weigh(offers)
            is_taken = log_weights > self._log_weights + log_of(rng.random(len(z)))
            z[is_taken], self._log_weights[is_taken] = offers[is_taken], log_weights[is_taken]
            accepted += is_taken
        return accepted / steps

    def run(self, draws: int, thin: int) -> Chains:
        walkers, size = self._z.shape
        length = -(-draws * self.chains // walkers)
        points, rates = np.empty((walkers, length, size)), np.empty((walkers, length))
        for i in track(range(length), "Sampling"):
            rates[:, i] = self._advance(thin)
            points[:, i] = self._points(self._z)
        points = points.reshape(self.chains, -1, size)[:, :draws]
        rates = rates.reshape(self.chains, -1)[:, :draws]
        return self.target.chains("metropolis", points, rates, self.rng)
