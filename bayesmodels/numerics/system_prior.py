"""The prior of Huang and Wand (2013) on a covariance, in blocks of d = m outputs or of d = 1.

Each standard deviation is half Student with ν degrees of freedom and the scale A_j. The density
is proportional to |Σ|^(−(ν + 2d)/2) Π_j (ν (Σ⁻¹)_jj + 1/A_j²)^(−(ν + d)/2).
"""

import numpy as np
from scipy import special

from bayesmodels.numerics.system_algebra import DEGREES, Array


def log_prior_constant(scales: Array, block: int) -> float:
    """Return the log of the factor that normalises the density."""
    df = DEGREES + block - 1
    each = df / 2 * np.log(DEGREES) + special.gammaln((df + 1) / 2) - np.log(np.pi) / 2
    wishart = special.multigammaln(df / 2, block) / block
    return float(np.sum(each - wishart - np.log(scales)))


def log_invariant_prior(covariances: Array, scales: Array, block: int) -> Array:
    """Return the log density against Jeffreys' measure |Σ|^(−(d + 1)/2) dΣ; 0 without scales."""
    if not len(scales):
        return np.zeros(len(covariances))
    rates = DEGREES * np.diagonal(np.linalg.inv(covariances), axis1=1, axis2=2) + 1 / scales**2
    powers = (DEGREES + block - 1) * np.linalg.slogdet(covariances).logabsdet
    powers += (DEGREES + block) * np.log(np.abs(rates)).sum(axis=1)
    return log_prior_constant(scales, block) - powers / 2


def draw_covariances(
    scales: Array, is_diagonal: bool, shape: tuple[int, ...], rng: np.random.Generator
) -> Array:
    """Draw from the prior, by Bartlett's decomposition."""
    size = len(scales)
    spread = scales * np.sqrt(2 * DEGREES * rng.standard_gamma(0.5, (*shape, size)))
    df = DEGREES + (0 if is_diagonal else np.arange(size))
    triangle = np.sqrt(rng.chisquare(df, (*shape, size)))[..., None] * np.eye(size)
    if not is_diagonal:
        triangle += np.triu(rng.standard_normal((*shape, size, size)), 1)
    root = np.linalg.inv(triangle) * spread[..., None, :]
    return root.mT @ root


class PrecisionChart:
    """Coordinates in which a Wishart precision has independent, nearly normal elements.

    With C′C a guess at Σ, they fill the triangle T of C Σ⁻¹ C′ = TT′, its diagonal in logs.
    """

    def __init__(self, guess: Array, is_diagonal: bool) -> None:
        size, self.root = len(guess), np.linalg.cholesky(guess, upper=True)
        self.rows, self.columns = np.diag_indices(size) if is_diagonal else np.triu_indices(size)
        self.is_log = self.rows == self.columns
        # Jeffreys' measure is 2^m Π T_ii^(i + 1 − m) in these coordinates, counting i from 0.
        self.powers = self.is_log * (self.rows + 1 - size) * (not is_diagonal)

    def points(self, covariances: Array) -> Array:
        triangles = self.root @ np.linalg.inv(np.linalg.cholesky(covariances, upper=True))
        points = triangles[..., self.rows, self.columns]
        points[..., self.is_log] = np.log(points[..., self.is_log])
        return points

    def covariances(self, points: Array) -> tuple[Array, Array]:
        """Return the covariances, and the log density of Jeffreys' measure, at points in rows."""
        triangles, values = np.zeros((len(points), *self.root.shape)), points.copy()
        values[:, self.is_log] = np.exp(points[:, self.is_log])
        triangles[:, self.rows, self.columns] = values
        roots = np.linalg.inv(triangles) @ self.root
        return roots.mT @ roots, points @ self.powers + len(self.root) * np.log(2)
