"""Proposals for importance and independence sampling: Student mixtures, fitted and adapted.

A mixture starts as Laplace's approximation at the modes. It is adapted by population Monte Carlo
(Cappé, Douc, Guillin, Marin and Robert, 2008): draw, weigh, and refit by EM to the weighted draws.
The largest weights are clipped (Koblents and Míguez, 2015), and the first proposal keeps a
defensive share (Hesterberg, 1995), so that no fit can lose a mode or the far tails.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import log_sum, normalised
from bayesmodels.sampling.modes import LogDensity, Modes

# Above this many dimensions, learning a covariance takes more draws than a poor proposal wastes.
MAX_REFITTED_SIZE = 50
# Enough for a curved ridge; each component adds to the cost of every later draw.
_MAX_COMPONENTS = 16
# EM need not converge: the next round, or the bridge, corrects what it leaves.
_EM_STEPS = 6
# A mode whose log mass is this far below the greatest gets no component.
_NEGLIGIBLE_LOG_MASS = 15.0
# The share of the first proposal in an adapted one, which bounds how far any weight can rise.
_DEFENSIVE_SHARE = 0.1
# Draws that show whether the first proposal needs adapting at all.
_PILOT_DRAWS = 512
# Each refit uses the draws of so many rounds.
_POOLED_ROUNDS = 3
# The efficiency at which adaptation stops. Modes alone can look like a good fit to a ridge whose
# far parts they never reach, so the first proposal must do better.
_GOOD_EFFICIENCY = 0.55
_GOOD_FIRST_EFFICIENCY = 0.8
# From this efficiency up, a proposal is not refitted once that makes next to no difference.
_FAIR_EFFICIENCY = 0.4
# The components that `Mixture.patched` adds, and their share.
_PATCH_COMPONENTS = 4
_PATCH_SHARE = 0.15
# A log weight this far below the median is a broad component's, and would swamp a regression.
_MAX_LOG_SHORTFALL = 15.0
# The wider copy of a component reaches as far as a Student on a few degrees of freedom does.
_WIDE_SCALE = 2.0


class Proposal(ABC):
    """A distribution against which a density is weighed."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Draw points in rows. A row with a NaN stands for a draw that has no mass."""

    @abstractmethod
    def log_pdf(self, points: Array) -> Array:
        """Return the log density at points in rows."""

    def log_weights(self, logp: LogDensity, points: Array) -> Array:
        """Return the log importance weights of some points."""
        weights = np.full(len(points), -np.inf)
        is_valid = np.isfinite(points.sum(axis=1))
        weights[is_valid] = logp(points[is_valid])
        has_mass = weights > -np.inf
        weights[has_mass] -= self.log_pdf(points[has_mass])
        return weights

    def weigh(self, logp: LogDensity, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draw points, and return them with their log importance weights."""
        points = self.draw(rng, count)
        return points, self.log_weights(logp, points)


def efficiency(log_weights: Array) -> float:
    """Return the effective share of some weights: (mean w)² / mean w²."""
    if log_weights.max() == -np.inf:
        return 0.0
    return float(1 / np.sum(normalised(log_weights) ** 2) / len(log_weights))


class Bijector(ABC):
    """A second system of coordinates. A ridge that curves in one may be straight in the other."""

    @abstractmethod
    def forward(self, points: Array) -> tuple[Array, Array]:
        """Return the images of points in rows, and log |∂ image / ∂ point|."""

    @abstractmethod
    def backward(self, images: Array) -> Array:
        """Undo `forward`. The row of what is no point's image has a NaN."""


@dataclass(frozen=True, eq=False)
class Mixture(Proposal):
    """Components mean + cov_factor · t, each for a standard Student t.

    Those marked ``is_mapped`` live in the coordinates of the ``bijector``.
    """

    weights: Array
    means: Array
    cov_factors: Array
    dfs: Array
    is_mapped: Array
    bijector: Bijector | None = None

    @classmethod
    def student(cls, mean: Array, cov_factor: Array, df: float | None = None) -> Self:
        """Make one component. By default its tails are as heavy as its dimension makes cheap."""
        df = 10.0 + 3 * len(mean) if df is None else df
        return cls(np.ones(1), mean[None], cov_factor[None], np.array([df]), np.zeros(1, bool))

    @classmethod
    def at_modes(cls, modes: Modes) -> Self:
        """Put a component at each distinct mode that has any mass to speak of."""
        log_masses = modes.logp + np.linalg.slogdet(modes.cov_factors).logabsdet
        precision_chols = np.linalg.inv(modes.cov_factors)
        kept: list[int] = []
        for i in np.flatnonzero(log_masses > log_masses.max() - _NEGLIGIBLE_LOG_MASS):
            gaps = np.matvec(precision_chols[kept], modes.points[i] - modes.points[kept])
            if (np.vecdot(gaps, gaps) > 1).all():
                kept.append(int(i))
        # Laplace's masses are rough, so the weights are drawn towards equality.
        weights = normalised(log_masses[kept] / 2)
        dfs = np.full(len(kept), 6.0 + modes.points.shape[1])
        is_mapped = np.zeros(len(kept), dtype=bool)
        return cls(weights, modes.points[kept], modes.cov_factors[kept], dfs, is_mapped)

    @property
    def size(self) -> int:
        return self.means.shape[1]

    def main_component(self) -> tuple[Array, Array]:
        """Return the mean and the covariance factor of the heaviest unmapped component."""
        heaviest = np.argmax(np.where(self.is_mapped, 0.0, self.weights))
        return self.means[heaviest], self.cov_factors[heaviest]

    def marginal(self, kept: Array) -> Self:
        """Return the distribution of some coordinates, for a mixture without a bijector."""
        cov_factors = np.linalg.qr(self.cov_factors[:, kept].mT, mode="r").mT
        return replace(self, means=self.means[:, kept], cov_factors=cov_factors)

    def joined(self, other: "Mixture", share: float) -> Self:
        """Give a share of the mass to the components of another mixture."""
        return replace(
            self,
            weights=np.append((1 - share) * self.weights, share * other.weights),
            means=np.concatenate([self.means, other.means]),
            cov_factors=np.concatenate([self.cov_factors, other.cov_factors]),
            dfs=np.append(self.dfs, other.dfs),
            is_mapped=np.append(self.is_mapped, other.is_mapped),
        )

    def patched(self, points: Array, log_weights: Array, rng: np.random.Generator) -> "Mixture":
        """Add components where a long run found its largest weights (Raftery and Bao, 2010).

        A refit levels those weights, and so can keep missing a rare spike or the end of a ridge.
        """
        if self.size > MAX_REFITTED_SIZE or len(points) < 5 * self.size + 10:
            return self
        weights = normalised(log_weights / 2) * len(points)
        if efficiency(log_weights / 2) * len(points) < 2:  # One point has no covariance.
            points, weights = _clipped(points, log_weights)
        patch = fit_mixture(points, weights, _PATCH_COMPONENTS, rng, self.bijector)
        return self.joined(patch, _PATCH_SHARE)

    @cached_property
    def _precision_chols(self) -> Array:
        return np.linalg.inv(self.cov_factors)

    @cached_property
    def _log_constants(self) -> Array:
        logs = special.gammaln((self.dfs + self.size) / 2) - special.gammaln(self.dfs / 2)
        logs -= self.size / 2 * np.log(self.dfs * np.pi)
        return logs + np.log(self.weights) - np.linalg.slogdet(self.cov_factors).logabsdet

    def log_pdf(self, points: Array) -> Array:
        views, log_jacobians = _views(points, self.bijector if self.is_mapped.any() else None)
        sides, dfs = self.is_mapped.astype(int), self.dfs[:, None]
        squares = _squared_distances(views, sides, self.means, self._precision_chols)
        logs = self._log_constants[:, None] - (dfs + self.size) / 2 * np.log(1 + squares / dfs)
        logs[self.is_mapped] += log_jacobians
        return log_sum(logs, axis=0)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        counts = rng.multinomial(count, self.weights)
        dfs = self.dfs.repeat(counts)
        points = rng.standard_normal((count, self.size))
        points *= np.sqrt(dfs / rng.chisquare(dfs))[:, None]
        for k, part in enumerate(np.split(points, np.cumsum(counts)[:-1])):
            part[:] = self.means[k] + part @ self.cov_factors[k].T
        if self.bijector and (is_mapped := self.is_mapped.repeat(counts)).any():
            points[is_mapped] = self.bijector.backward(points[is_mapped])
        return points if len(counts) == 1 else points[rng.permutation(count)]


def _views(points: Array, bijector: Bijector | None) -> tuple[Array, Array]:
    """Return the points as columns in each system of coordinates, and the log Jacobians."""
    if bijector is None:
        return np.array([points.T]), np.zeros(len(points))
    images, log_jacobians = bijector.forward(points)
    return np.array([points.T, images.T]), log_jacobians


def _squared_distances(views: Array, sides: Array, means: Array, precision_chols: Array) -> Array:
    """Return Mahalanobis's squared distance by component and point."""
    squares = np.empty((len(means), views.shape[2]))
    for k, side in enumerate(sides):
        z = precision_chols[k] @ (views[side] - means[k, :, None])
        np.einsum("ij,ij->j", z, z, out=squares[k])
    return squares


def fit_mixture(
    points: Array,
    weights: Array,
    components: int,
    rng: np.random.Generator,
    bijector: Bijector | None = None,
) -> Mixture:
    """Fit normal components by EM, and give them Student tails.

    The weights sum to the points' effective number. With a bijector, every second component is in
    its coordinates.
    """
    size = points.shape[1]
    points, weights = resampled(
        points, weights, max(1500, 12 * size * components, 4 * size**2), rng
    )
    total = weights.sum()
    views, log_jacobians = _views(points, bijector)

    # EM runs on whitened points, so that neither units nor correlations cost it any digits.
    centres = views @ weights / total
    views = views - centres[..., None]
    scales = np.linalg.qr(views.mT * np.sqrt(weights / total)[:, None], mode="r").mT
    scales += 1e-12 * np.eye(size) * np.linalg.norm(scales, axis=2)[..., None]
    views = np.linalg.inv(scales) @ views
    log_scales = np.linalg.slogdet(scales).logabsdet

    sides = np.arange(components) % len(views)
    log_factors = sides[:, None] * log_jacobians - log_scales[sides, None]
    means = views[sides, :, rng.choice(len(points), components, p=weights / total)]
    cov_factors = np.tile(np.eye(size), (components, 1, 1))
    shares = np.full(components, 1 / components)
    for _ in range(_EM_STEPS if components > 1 else 1):
        squares = _squared_distances(views, sides, means, np.linalg.inv(cov_factors))
        log_constants = np.log(shares) - np.linalg.slogdet(cov_factors).logabsdet
        logs = log_constants[:, None] + log_factors - squares / 2
        responsibilities = np.exp(logs - logs.max(axis=0))
        responsibilities *= weights / responsibilities.sum(axis=0)
        masses = responsibilities.sum(axis=1) + 1e-9
        covariances = np.empty((components, size, size))
        for k, own in enumerate(responsibilities):
            means[k] = views[sides[k]] @ own / masses[k]
            gaps = views[sides[k]] - means[k, :, None]
            # Two points' worth of the overall covariance keeps a small component from collapsing.
            covariances[k] = ((gaps * own) @ gaps.T + 2 * np.eye(size)) / (masses[k] + 2)
        shares = (masses + 1) / (masses + 1).sum()
        cov_factors = np.linalg.cholesky(covariances)

    df = 6.0 + size / 2
    return Mixture(
        weights=shares,
        means=centres[sides] + np.matvec(scales[sides], means),
        # A Student's variance is df / (df − 2) times its scale's, so this is still a little wide.
        cov_factors=scales[sides] @ cov_factors * np.sqrt(1 - 1 / df),
        dfs=np.full(components, df),
        is_mapped=sides == 1,
        bijector=bijector,
    )


def fit_to_draws(points: Array, rng: np.random.Generator, max_components: int = 12) -> Mixture:
    """Fit as many components as the draws of a Markov chain can support."""
    components = int(np.clip(len(points) // (12 * points.shape[1]), 1, max_components))
    return fit_mixture(points, np.ones(len(points)), components, rng)


def resampled(
    points: Array, weights: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Keep at most so many points by systematic resampling; their weights keep their sum."""
    if len(points) <= count:
        return points, weights
    total = weights.sum()
    copies = np.diff(np.floor(rng.random() + np.cumsum(weights) * count / total), prepend=0.0)
    return points[copies > 0], copies[copies > 0] * total / count


@dataclass(frozen=True, eq=False)
class Adaptation:
    """A proposal for a density, its efficiency, and what `improved` needs to go on from it."""

    logp: LogDensity
    first: Mixture
    first_efficiency: float
    proposal: Mixture
    efficiency: float
    pool: tuple[tuple[Array, Array], ...]
    """The points and log weights of the latest rounds."""
    leading: int = 0
    """So many first coordinates are refitted even if the whole is too large for that. The first
    proposal's covariance factor must then be lower triangular."""
    good_efficiency: float = _GOOD_EFFICIENCY

    @classmethod
    def start(cls, logp: LogDensity, first: Mixture, rng: np.random.Generator) -> Self:
        """Try a proposal on a few draws."""
        pilot = first.weigh(logp, rng, _PILOT_DRAWS)
        found = efficiency(pilot[1])
        return cls(logp, first, found, first, found, (pilot,))

    @property
    def is_good(self) -> bool:
        is_first = self.proposal is self.first
        return self.efficiency > (_GOOD_FIRST_EFFICIENCY if is_first else self.good_efficiency)

    def improved(self, rng: np.random.Generator, rounds: int, enough: float = np.inf) -> Self:
        """Refit the proposal until it is good, or efficient enough, in at most so many rounds."""
        state, size = self, self.first.size
        count = 1024 * (1 + size // 4) if size <= MAX_REFITTED_SIZE else max(2048, 8 * size)
        for _ in range(rounds):
            if state.is_good or state.efficiency >= enough:
                break
            if (lacking := count // 2 - len(state.pool[-1][0])) > 0:
                more = state.proposal.weigh(self.logp, rng, lacking)
                points, log_weights = map(np.concatenate, zip(state.pool[-1], more, strict=True))
                state = replace(state, pool=((points, log_weights),))
            proposal = state._refitted(rng)
            weighed = proposal.weigh(self.logp, rng, count)
            pool = (*state.pool, weighed)[-_POOLED_ROUNDS:]
            last = state
            state = replace(state, proposal=proposal, efficiency=efficiency(weighed[1]), pool=pool)
            if size > MAX_REFITTED_SIZE and state.efficiency < 1.2 * last.efficiency:
                return state if state.efficiency > last.efficiency else last
            if state.efficiency > _FAIR_EFFICIENCY and 1 < state.efficiency / last.efficiency < 1.1:
                break
        # In many dimensions, the noise of a fit can cost more than it gains.
        if self.first_efficiency > max(_FAIR_EFFICIENCY, 1.2 * state.efficiency):
            return replace(state, proposal=self.first, efficiency=self.first_efficiency)
        return state

    def _refitted(self, rng: np.random.Generator) -> Mixture:
        size, bijector = self.first.size, self.first.bijector
        if np.sum(self.pool[-1][1] > -np.inf) < 5 * size + 10:
            return replace(self.proposal, cov_factors=self.proposal.cov_factors / 4)
        if size > MAX_REFITTED_SIZE:
            return self._recentred(rng)
        rounds = [_clipped(*each) for each in self.pool if each[1].max() > -np.inf]
        return _fit_to_rounds(rounds, rng, bijector).joined(self.first, _DEFENSIVE_SHARE)

    def _recentred(self, rng: np.random.Generator) -> Mixture:
        """Refit the `leading` coordinates. Given them, the others keep their covariance.

        Their means move by the slope of the log weights, which is exact for two normals.
        """
        (points, log_weights), k = self.pool[-1], self.leading
        mean, factor = self.proposal.main_component()
        is_near = log_weights > np.median(log_weights[log_weights > -np.inf]) - _MAX_LOG_SHORTFALL
        z = np.linalg.solve(factor, (points[is_near] - points[is_near].mean(axis=0)).T).T
        gradient = np.linalg.lstsq(z, log_weights[is_near])[0]
        if not k:
            return replace(self.proposal, means=self.proposal.means + factor @ gradient)
        rounds = [_clipped(own[:, :k], logs) for own, logs in self.pool if logs.max() > -np.inf]
        fitted = _fit_to_rounds(rounds, rng, None)
        # So many dimensions afford no Student tails, so wider copies stand in for those.
        wide = replace(fitted, cov_factors=_WIDE_SCALE * fitted.cov_factors)
        fitted = fitted.joined(wide, _DEFENSIVE_SHARE)
        slopes = factor[:, :k] @ np.linalg.inv(factor[:k, :k])
        cov_factors = np.tile(factor, (len(fitted.weights), 1, 1))
        cov_factors[..., :k] = slopes @ fitted.cov_factors
        means = mean + (fitted.means - mean[:k]) @ slopes.T + factor[:, k:] @ gradient[k:]
        dfs = np.full(len(means), self.first.dfs.max())
        whole = replace(fitted, means=means, cov_factors=cov_factors, dfs=dfs)
        return whole.joined(self.first, _DEFENSIVE_SHARE)

    def resample(self, rng: np.random.Generator, count: int) -> Array:
        """Draw points that lie apart and roughly follow the density, for chains to start at."""
        tries = max(int(min(4 / max(self.efficiency, 1e-9), 64) * count), 128)
        for shrinkage in 1, 10, 100, 1e4:
            narrower = replace(self.proposal, cov_factors=self.proposal.cov_factors / shrinkage)
            points, log_weights = narrower.weigh(self.logp, rng, tries)
            if log_weights.max() > -np.inf:
                return points[rng.choice(tries, count, p=normalised(log_weights))]
        raise InputError("The model's density is zero almost everywhere around its best point.")


def _fit_to_rounds(
    rounds: list[tuple[Array, Array]], rng: np.random.Generator, bijector: Bijector | None
) -> Mixture:
    """Fit as many components as some weighted points support."""
    points, weights = map(np.concatenate, zip(*rounds, strict=True))
    size = points.shape[1]
    # A component has size² / 2 covariances, and the error of each costs efficiency.
    supported = weights.sum() / max(8 * size + 8, size**3 / 4)
    components = int(np.clip(supported, 2 if bijector else 1, _MAX_COMPONENTS))
    return fit_mixture(points, weights, components, rng, bijector)


def _clipped(points: Array, log_weights: Array) -> tuple[Array, Array]:
    """Level enough of the largest weights to estimate a covariance; they then sum to their ESS."""
    size, has_mass = points.shape[1], log_weights > -np.inf
    points, log_weights = points[has_mass], log_weights[has_mass]
    levelled = min(max(10 + 3 * size, size**2 // 3), len(points))
    weights = normalised(np.minimum(log_weights, np.sort(log_weights)[-levelled]))
    return points, weights / np.sum(weights**2)
