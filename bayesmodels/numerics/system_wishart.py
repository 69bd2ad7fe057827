"""A Wishart distribution fitted to draws of a precision, in the coordinates of Bartlett."""

import numpy as np
from scipy import optimize, special

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.system_algebra import invert_each


class FittedWishart:
    """With (C′C)⁻¹ the mean precision, a point fills the triangle T of C Σ⁻¹ C′ = TT′.

    The diagonal of T is in logs. The elements of a point are independent and nearly normal.
    """

    def __init__(self, covariances: Array, is_diagonal: bool) -> None:
        precisions, log_determinants = invert_each(covariances)
        mean, size = precisions.mean(axis=0), covariances.shape[1]
        self._root = np.linalg.cholesky(np.linalg.inv(mean), upper=True)
        self._places = np.diag_indices(size) if is_diagonal else np.triu_indices(size)
        self._is_log = self._places[0] == self._places[1]
        self._lost = np.arange(size)[::-1] * (not is_diagonal)
        """How many degrees of freedom each element of the diagonal lacks."""
        gap = log_determinants.mean() + np.linalg.slogdet(mean).logabsdet

        def score(log_excess: float) -> float:
            df = self._lost[0] + np.exp(log_excess)
            return float(np.sum(special.digamma((df - self._lost) / 2) - np.log(df / 2)) + gap)

        self._df = self._lost[0] + np.exp(optimize.brentq(score, -10, 25))

    def points(self, covariances: Array) -> Array:
        triangles = self._root @ np.linalg.inv(np.linalg.cholesky(covariances, upper=True))
        points = triangles[..., *self._places]
        points[..., self._is_log] = np.log(points[..., self._is_log])
        return points

    def covariances(self, points: Array) -> tuple[Array, Array]:
        """Return the covariances at points in rows, and the log density of Jeffreys' measure."""
        triangles, values = np.zeros((len(points), *self._root.shape)), points.copy()
        # A search can stray to where there is no mass, and a diagonal of 0 has no inverse.
        logs = points[:, self._is_log].clip(-100, 100)
        values[:, self._is_log] = np.exp(logs)
        triangles[:, *self._places] = values
        roots = np.linalg.inv(triangles) @ self._root
        return roots.mT @ roots, len(self._root) * np.log(2) - logs @ self._lost

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        points = rng.standard_normal((count, len(self._is_log))) / np.sqrt(self._df)
        squares = rng.chisquare(self._df - self._lost, (count, len(self._root))) / self._df
        points[:, self._is_log] = np.log(squares) / 2
        return points

    def log_pdf(self, points: Array) -> Array:
        df, shapes = self._df, (self._df - self._lost) / 2
        logs, rest = points[:, self._is_log], points[:, ~self._is_log]
        constant = np.sum(np.log(2) + shapes * np.log(df / 2) - special.gammaln(shapes))
        constant += rest.shape[1] / 2 * np.log(df / (2 * np.pi))
        squares = np.exp(2 * logs).sum(axis=1) + np.vecdot(rest, rest)
        return constant + 2 * logs @ shapes - df / 2 * squares
