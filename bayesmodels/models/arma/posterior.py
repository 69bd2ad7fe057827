"""The posterior of the ARMA coefficients alone: its modes, a proposal, its draws and its integral.

Points are z = artanh(partial autocorrelations), in which the posterior has no walls.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.models.arma.process import Process
from bayesmodels.numerics import lag_polynomials as lags
from bayesmodels.numerics.climbing import climb
from bayesmodels.numerics.logspace import Estimate, normalised
from bayesmodels.numerics.root_sets import log_induced_prior, to_roots
from bayesmodels.sampling.chains import Chains, Settings
from bayesmodels.sampling.diagnostics import convergence_problems
from bayesmodels.sampling.importance import BLOCK, Target, Weights
from bayesmodels.sampling.metropolis import Independence, Walkers, run
from bayesmodels.sampling.mixtures import Mixture, adapt_mixture

type Array = np.ndarray

_FARTHEST = 15.0
"""Beyond this z, a partial autocorrelation cannot be told from ±1."""
_PRIOR_SHARE, _NEGLIGIBLE, _LONGEST_THINNING = 0.03, 15.0, 150


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The chart from z to the coefficients, in which cancelling roots make a straight ridge."""

    edges: Array

    def rows(self, points: Array) -> Array:
        return lags.from_partials(np.tanh(np.clip(points, -_FARTHEST, _FARTHEST)), self.edges)

    def forward(self, points: Array) -> tuple[Array, Array]:
        partials = np.tanh(np.clip(points, -_FARTHEST, _FARTHEST))
        volumes = lags.log_volume(partials, self.edges) + np.log1p(-(partials**2)).sum(axis=1)
        return lags.from_partials(partials, self.edges), volumes

    def backward(self, images: Array) -> Array:
        return np.arctanh(lags.to_partials(np.ascontiguousarray(images), self.edges))


def starting_points(process: Process, count: int) -> Array:
    """Start at the sample partial autocorrelations, then at scattered points, always the same."""
    orders, (level, scale) = process.orders, process.level_and_scale
    starts = np.random.default_rng(0).normal(0, 0.7, (count, orders.size))
    starts[0], p = 0.0, orders.lags[0]
    if p:
        x = np.nan_to_num((process.differences - level) / scale)
        covariances = np.array([x[k:] @ x[: len(x) - k] for k in range(p + 1)])
        toeplitz = covariances[np.abs(np.subtract.outer(range(p), range(p)))]
        ar = np.linalg.solve(toeplitz, covariances[1:])
        starts[0, :p] = np.arctanh(lags.to_partials(ar[None], lags.whole(p)))
    return starts


class Collapsed:
    """The posterior under uniform partial autocorrelations, with a proposal that can be improved."""

    def __init__(self, process: Process, rng: np.random.Generator) -> None:
        self.process, self.rng = process, rng
        self.chart, self.size = Coefficients(process.orders.edges), process.orders.size
        self.proposal, self.efficiency = self._around_modes, 0.0

    def target(self, points: Array) -> Array:
        distances = np.abs(points)
        prior = np.log(2) - 2 * distances - 2 * np.log1p(np.exp(-2 * distances))
        prior[distances > _FARTHEST] = -np.inf
        return self.process.log_marginal(self.chart.rows(points)) + prior @ np.ones(self.size)

    def log_root_ratio(self, points: Array, roots: Array | None = None) -> Array:
        """Return the log of the prior on roots over that on partial autocorrelations."""
        edges, partials = self.chart.edges, np.tanh(np.clip(points, -_FARTHEST, _FARTHEST))
        roots = to_roots(self.chart.rows(points), edges) if roots is None else roots
        volumes = lags.log_volume(partials, edges) + self.size * np.log(2)
        return log_induced_prior(roots, edges) + volumes

    @cached_property
    def _around_modes(self) -> Mixture:
        """Laplace's approximation at each mode that matters, and a component like the prior."""
        p, q, seasonal_p, seasonal_q = self.process.orders.lags
        count = 1 + 2 * bool(q + seasonal_q) + 3 * min(min(p, q) + min(seasonal_p, seasonal_q), 3)
        found = climb(self.target, starting_points(self.process, count), 0.02)
        if found.heights[0] == -np.inf:
            raise InputError("The likelihood cannot be evaluated: y has next to no noise.")
        bends, axes = np.linalg.eigh(found.curvatures)
        bends = np.maximum(np.abs(bends), 1.0)
        masses = found.heights - np.log(bends).sum(axis=1) / 2
        kept: list[int] = []
        for i in np.flatnonzero(masses > masses.max() - _NEGLIGIBLE):
            gaps = np.vecmat(found.points[i] - found.points[kept], axes[kept])
            if (np.vecdot(gaps**2, bends[kept]) > 1).all():
                kept.append(i)
        spreads, plain = axes[kept] / np.sqrt(bends[kept, None]), np.zeros(len(kept), dtype=bool)
        shares, df = normalised(masses[kept] / 2), 6.0 + self.size
        modes = Mixture(self.chart, shares, found.points[kept], spreads, plain, df)
        unit = np.eye(self.size)[None]
        prior = Mixture(self.chart, np.ones(1), 0 * unit[:, 0], unit, plain[:1], df)
        return modes.joined(prior, _PRIOR_SHARE)

    def adapt(self, rounds: int, target: Target | None = None) -> None:
        """Improve the proposal, in at most so many rounds."""
        self.proposal, self.efficiency = adapt_mixture(
            target or self.target, self._around_modes, self.rng, rounds, self.proposal
        )

    def resampled(self, count: int, target: Target | None = None) -> Array:
        """Draw points that lie apart and roughly follow the posterior."""
        size = max(int(min(4 / max(self.efficiency, 1e-9), 64) * count), 256)
        points, log_weights = self.proposal.weigh(target or self.target, self.rng, size)
        return points[self.rng.choice(size, count, p=normalised(log_weights))]

    def integral(self, aim: float, target: Target | None = None) -> Estimate:
        """Integrate by importance sampling, adapting afresh whenever the aim is out of reach.

        Only draws made after the last adaptation count, so the proposal never depends on them.
        """
        target, is_rough = target or self.target, aim > 0.1
        for budget in (2, 8) if is_rough else (8, 24, 128):
            weights = Weights(self.proposal)
            for block in range(1, budget + 1):
                size = BLOCK // 4 if is_rough else BLOCK
                weights.add(self.proposal.weigh(target, self.rng, size)[1])
                # Uneven weights hide larger ones, so they are held to a stricter standard.
                error = weights.mean.error
                if error <= (aim if weights.count * error**2 < 2 else aim / 2):
                    return weights.mean
                if budget < 128 and block > 1 and error * np.sqrt(block / budget) > aim:
                    break
            self.adapt(1 if is_rough else 4, target)
        return weights.mean

    def sample(self, settings: Settings) -> Chains:
        """Run independence chains, with a better proposal and more thinning until they pass."""
        for factor in 1, 3, 9:
            self.adapt(8)
            thin = 1 if self.efficiency > 0.7 else round(1.3 / max(self.efficiency, 0.01))
            thin = min(factor * thin, _LONGEST_THINNING)
            kernel = Independence(self.proposal)  # type: ignore[arg-type]
            walkers = Walkers.at(self.target, self.resampled(settings.chains))
            points, rates = run(kernel, self.target, walkers, settings.draws, thin, self.rng)
            chains = Chains("metropolis", points, [], {"acceptance_rate": rates})
            if not (problems := convergence_problems(points)):
                break
        return replace(chains, problems=problems)
