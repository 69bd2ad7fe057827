"""Mixtures of Student proposals, for densities with ridges and several modes.

A ridge that curves in one system of coordinates may be straight in another. Each component is
therefore a Student distribution either in the target's own coordinates or in those of a `Chart`,
and fitting the mixture finds which serves where.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from scipy import special

from bayesmodels.numerics.logspace import normalised
from bayesmodels.sampling.importance import Target, efficiency

type Array = np.ndarray

_MOST_COMPONENTS, _FITTED_POINTS, _EM_STEPS, _POOLED_ROUNDS = 16, 1500, 6, 3
_KEPT_SHARE = 0.1
"""The share that the first proposal keeps, so that no fit can lose a mode or the far tails."""


class Chart(Protocol):
    """A second system of coordinates."""

    def forward(self, points: Array) -> tuple[Array, Array]:
        """Return the images of points in rows, and log |∂ image / ∂ point|."""

    def backward(self, images: Array) -> Array:
        """Undo `forward`. The row of what is no point's image has a NaN."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components centre + spread · t, with the same degrees of freedom for each t."""

    chart: Chart
    shares: Array
    centres: Array
    spreads: Array
    is_charted: Array
    df: float

    def joined(self, other: Self, share: float) -> Self:
        """Give a share of the mass to the components of another mixture."""
        names = "centres", "spreads", "is_charted"
        parts: dict[str, Any] = {
            n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in names
        }
        shares = np.append((1 - share) * self.shares, share * other.shares)
        return replace(self, shares=shares, **parts)

    @cached_property
    def _roots(self) -> tuple[Array, Array]:
        """Each component's inverse spread, and the log of its share over its volume."""
        volumes = np.linalg.slogdet(self.spreads).logabsdet
        return np.linalg.inv(self.spreads), np.log(self.shares) - volumes

    def _distances(self, views: "_Views") -> tuple[Array, Array]:
        """Return squared distances and the densities' log factors, by component and point."""
        roots, log_factors = self._roots
        squares = np.empty((len(roots), views.count))
        for k, root in enumerate(roots):
            z = root @ (views.columns[int(self.is_charted[k])] - self.centres[k, :, None])
            np.einsum("ij,ij->j", z, z, out=squares[k])
        return squares, log_factors[:, None] + self.is_charted[:, None] * views.log_volumes

    def log_pdf(self, points: Array) -> Array:
        size, half = points.shape[1], (self.df + points.shape[1]) / 2
        squares, log_factors = self._distances(_Views(points, self.chart, any(self.is_charted)))
        logs = log_factors - half * np.log(1 + squares / self.df)
        peak = logs.max(axis=0)
        constant = special.gammaln(half) - special.gammaln(self.df / 2)
        constant -= size / 2 * np.log(self.df * np.pi)
        return np.log(np.exp(logs - peak).sum(axis=0)) + peak + constant

    def weigh(self, target: Target, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draw points, and return them with their log importance weights."""
        points = rng.standard_normal((count, self.centres.shape[1]))
        points *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        counts = rng.multinomial(count, self.shares)
        for k, part in enumerate(np.split(points, np.cumsum(counts)[:-1])):
            part[:] = self.centres[k] + part @ self.spreads[k].T
        if (charted := np.repeat(self.is_charted, counts)).any():
            points[charted] = self.chart.backward(points[charted])
        points, log_weights = points[rng.permutation(count)], np.full(count, -np.inf)
        inside = np.flatnonzero(np.isfinite(points.sum(axis=1)))
        logs = target(points[inside])
        inside, logs = inside[logs > -np.inf], logs[logs > -np.inf]
        log_weights[inside] = logs - self.log_pdf(points[inside])
        return points, log_weights


class _Views:
    """Points in both systems of coordinates, one in each column."""

    def __init__(self, points: Array, chart: Chart, is_needed: bool = True) -> None:
        self.log_volumes: Array
        images, self.log_volumes = chart.forward(points) if is_needed else (points, np.zeros(1))
        self.columns, self.count = np.array([points.T, images.T]), len(points)


def adapt_mixture(
    target: Target, first: Mixture, rng: np.random.Generator, rounds: int, start: Mixture
) -> tuple[Mixture, float]:
    """Refit ``start`` to its own weighted draws; return the result and its efficiency."""
    size, proposal, pool = first.centres.shape[1], start, []
    plain = 0.0
    for attempt in range(rounds + 1):
        count = (512 if attempt == 0 and start is first else 1024) * (1 + size // 4)
        points, log_weights = proposal.weigh(target, rng, count)
        found = efficiency(log_weights)
        if proposal is first:
            plain = found
        # Modes alone can look like a good fit to a ridge whose far parts they never reach.
        if attempt == rounds or found > (0.7 if proposal is first else 0.55):
            break
        inside = log_weights > -np.inf
        points, log_weights = points[inside], log_weights[inside]
        # Levelling the largest weights leaves enough points to estimate covariances from.
        cap = np.sort(log_weights)[-min(10 + 3 * size, len(points))]
        weights = normalised(np.minimum(log_weights, cap))
        pool.append((points, weights / np.sum(weights**2)))
        points, weights = map(np.concatenate, zip(*pool[-_POOLED_ROUNDS:], strict=True))
        proposal = _fitted(first, points, weights, rng).joined(first, _KEPT_SHARE)
    # In many dimensions, the noise of a fit can cost more than it gains.
    return (first, plain) if plain > max(0.4, 1.2 * found) else (proposal, found)


def _fitted(like: Mixture, points: Array, weights: Array, rng: np.random.Generator) -> Mixture:
    """Fit normal components by EM. The weights sum to the points' effective number."""
    size, total = points.shape[1], weights.sum()
    marks = np.floor(rng.random() + np.cumsum(weights) * _FITTED_POINTS / total)
    copies = np.diff(marks, prepend=0.0)
    points, weights = points[copies > 0], copies[copies > 0] * total / _FITTED_POINTS
    views = _Views(points, like.chart)
    count = int(np.clip(total / max(8 * size + 8, size**3 / 4), 2, _MOST_COMPONENTS))
    means = views.columns @ weights / total
    gaps = views.columns - means[..., None]
    overall = (gaps * weights) @ gaps.mT / total + 1e-12 * np.eye(size)
    is_charted = np.arange(count) % 2 == 0
    side, seeds = is_charted.astype(int), rng.choice(len(points), count, p=weights / weights.sum())
    spreads = np.linalg.cholesky(overall)[side]
    centres = views.columns[side, :, seeds]
    mixture = Mixture(like.chart, np.ones(count) / count, centres, spreads, is_charted, like.df)
    for _ in range(_EM_STEPS):
        squares, log_factors = mixture._distances(views)
        logs = log_factors - squares / 2
        claims = np.exp(logs - logs.max(axis=0))
        claims *= weights / claims.sum(axis=0)
        masses = claims.sum(axis=1) + 1e-9
        centres, covariances = np.empty((count, size)), np.empty((count, size, size))
        for k, claim in enumerate(claims):
            own = gaps[side[k]]
            centres[k] = own @ claim / masses[k]
            own = own - centres[k, :, None]
            # Two points' worth of the overall covariance keeps a small component from collapsing.
            covariances[k] = ((own * claim) @ own.T + 2 * overall[side[k]]) / (masses[k] + 2)
        shares, spreads = (masses + 1) / (masses + 1).sum(), np.linalg.cholesky(covariances)
        mixture = replace(mixture, shares=shares, centres=centres + means[side], spreads=spreads)
    return mixture
