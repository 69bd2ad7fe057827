"""A mixture of Student distributions, fitted to draws: a proposal for several modes or a ridge."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bayesmodels.numerics.logspace import log_sum, normalised

_DF, _ROUNDS, _MOST_POINTS = 12.0, 10, 8000


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """Component c is the distribution of centres[c] + spreads[c] · z, for a Student vector z."""

    weights: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, most: int, rng: np.random.Generator) -> Self:
        """Fit up to ``most`` components by EM, as many as the number of points can support."""
        points = points[:: -(-len(points) // _MOST_POINTS)]
        count = int(np.clip(len(points) // (12 * points.shape[1]), 1, most))
        shares = np.eye(count)[_clusters(points, count, rng)].T
        for _ in range(_ROUNDS if count > 1 else 1):
            mixture = cls._matching(points, shares[shares.sum(axis=1) >= min(5, len(points))])
            shares = normalised(mixture._log_parts(points).T).T
        return mixture

    @classmethod
    def _matching(cls, points: np.ndarray, shares: np.ndarray) -> Self:
        sizes, size = shares.sum(axis=1), points.shape[1]
        centres, spreads = shares @ points / sizes[:, None], []
        least = 1e-8 * points.var(axis=0)
        for share, total, centre in zip(shares, sizes, centres, strict=True):
            gaps = (points - centre) * np.sqrt(share / total)[:, None]
            covariance = gaps.T @ gaps
            # Correlations that few points attest are shrunk, which also keeps the matrix regular.
            trust = total / (total + size)
            shrunk = trust * covariance + np.diag((1 - trust) * np.diag(covariance) + least)
            spreads.append(np.linalg.cholesky(shrunk * (1 - 1 / _DF)))
        return cls(sizes / sizes.sum(), centres, np.array(spreads))

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(self.spreads).mT.copy()

    @cached_property
    def _log_constants(self) -> np.ndarray:
        size = self.centres.shape[1]
        ratio = special.gammaln((_DF + size) / 2) - special.gammaln(_DF / 2)
        volumes = np.linalg.slogdet(self.spreads).logabsdet + size / 2 * np.log(_DF * np.pi)
        return (np.log(self.weights) + ratio - volumes)[:, None]

    def _log_parts(self, points: np.ndarray) -> np.ndarray:
        z = (points - self.centres[:, None]) @ self._whitening
        return self._log_constants - (_DF + points.shape[1]) / 2 * np.log1p(np.vecdot(z, z) / _DF)

    def log_pdf(self, points: np.ndarray) -> np.ndarray:
        return log_sum(self._log_parts(points), axis=0)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        points = rng.standard_normal((count, self.centres.shape[1]))
        points *= np.sqrt(_DF / rng.chisquare(_DF, (count, 1)))
        for c, (centre, spread) in enumerate(zip(self.centres, self.spreads, strict=True)):
            points[chosen == c] = centre + points[chosen == c] @ spread.T
        return points


def _clusters(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Label standardised points by a few rounds of k-means."""
    z = (points - points.mean(axis=0)) / points.std(axis=0)
    centres = z[rng.choice(len(z), count, replace=False)]
    for _ in range(5):
        labels = (z @ centres.T - np.vecdot(centres, centres) / 2).argmax(axis=1)
        members = np.eye(count)[labels].T
        centres = members @ z / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return labels
