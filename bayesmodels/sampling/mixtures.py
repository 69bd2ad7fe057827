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

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import log_sum
from bayesmodels.sampling.importance import Target


class Chart(Protocol):
    """A second system of coordinates."""

    def forward(self, points: Array) -> tuple[Array, Array]:
        """Return the images of points in rows, and log |∂ image / ∂ point|."""

    def backward(self, images: Array) -> Array:
        """Undo `forward`. The row of what is no point's image has a NaN."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components centre + spread · t, with the same degrees of freedom for each t."""

    chart: Chart | None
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

    def distances(self, views: "Views") -> tuple[Array, Array]:
        """Return squared distances and the densities' log factors, by component and point."""
        roots, log_factors = self._roots
        squares = np.empty((len(roots), views.count))
        for k, root in enumerate(roots):
            z = root @ (views.columns[int(self.is_charted[k])] - self.centres[k, :, None])
            np.einsum("ij,ij->j", z, z, out=squares[k])
        return squares, log_factors[:, None] + self.is_charted[:, None] * views.log_volumes

    def log_parts(self, points: Array) -> Array:
        """Return the log of each component's share times its density, by component and point."""
        size, half = points.shape[1], (self.df + points.shape[1]) / 2
        views = Views(points, self.chart if any(self.is_charted) else None)
        squares, log_factors = self.distances(views)
        constant = special.gammaln(half) - special.gammaln(self.df / 2)
        constant -= size / 2 * np.log(self.df * np.pi)
        return log_factors + constant - half * np.log(1 + squares / self.df)

    def log_pdf(self, points: Array) -> Array:
        return log_sum(self.log_parts(points), axis=0)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Draw points in rows. One that falls outside the chart has a NaN."""
        points = rng.standard_normal((count, self.centres.shape[1]))
        points *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        counts = rng.multinomial(count, self.shares)
        for k, part in enumerate(np.split(points, np.cumsum(counts)[:-1])):
            part[:] = self.centres[k] + part @ self.spreads[k].T
        if self.chart and (charted := np.repeat(self.is_charted, counts)).any():
            points[charted] = self.chart.backward(points[charted])
        return points[rng.permutation(count)]

    def weigh(self, target: Target, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draw points, and return them with their log importance weights."""
        points, log_weights = self.draw(rng, count), np.full(count, -np.inf)
        inside = np.flatnonzero(np.isfinite(points.sum(axis=1)))
        logs = target(points[inside])
        inside, logs = inside[logs > -np.inf], logs[logs > -np.inf]
        log_weights[inside] = logs - self.log_pdf(points[inside])
        return points, log_weights


class Views:
    """Points in both systems of coordinates, one in each column."""

    def __init__(self, points: Array, chart: Chart | None) -> None:
        self.log_volumes: Array
        images, self.log_volumes = chart.forward(points) if chart else (points, np.zeros(1))
        self.columns, self.count = np.array([points.T, images.T]), len(points)
