"""Several series as a regression on their own lags, and its least squares.

Every order up to the largest explains the same rows, so one QR factorisation serves them all.
Series in levels make X′X ill-conditioned, and it is never formed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import listing
from bayesmodels.numerics.arrays import Array, blocks

# Errors this small beside the values themselves are those of rounding.
_ROUNDING = 1e-11


def lagged(values: Array, lags: int) -> Array:
    """Return 1, then all the series at lag 1, at lag 2 and so on, for each row that has them."""
    columns = [values[lags - lag : -lag] for lag in range(1, lags + 1)]
    return np.column_stack([np.ones(len(values) - lags), *columns])


def lagged_blocks(values: Array, lags: int) -> Iterator[tuple[Array, Array]]:
    """Yield `lagged` and the rows that it explains in blocks, as the whole may take a gigabyte."""
    for part in blocks(len(values) - lags, lags * values.shape[1]):
        window = values[part.start : part.stop + lags]
        yield lagged(window, lags), window[lags:]


def triangle_of(matrix: Array) -> Array:
    """Return the square R with R′R = matrix′ matrix, however few the rows."""
    upper = np.linalg.qr(matrix, mode="r")
    return np.pad(upper, ((0, upper.shape[1] - len(upper)), (0, 0)))


@dataclass(frozen=True, eq=False)
class LagRegression:
    """The regression of ``size`` series on a constant and their lags."""

    triangle: Array
    """R of the columns of `lagged`, followed by the series themselves."""
    rows: int
    size: int

    @classmethod
    def of(cls, values: Array, lags: int) -> "LagRegression":
        rows, size = values.shape
        triangle = np.empty((0, 1 + (lags + 1) * size))
        for block in lagged_blocks(values, lags):
            triangle = triangle_of(np.vstack([triangle, np.hstack(block)]))
        return cls(triangle, rows - lags, size)

    @property
    def width(self) -> int:
        """The number of coefficients in one equation, with its intercept."""
        return len(self.triangle) - self.size

    @property
    def lags(self) -> int:
        return (self.width - 1) // self.size

    @property
    def df(self) -> int:
        return self.rows - self.width

    def with_lags(self, lags: int) -> "LagRegression":
        """Keep the first lags, and all the rows."""
        dropped = slice(1 + lags * self.size, self.width)
        return replace(self, triangle=triangle_of(np.delete(self.triangle, dropped, axis=1)))

    @property
    def residuals(self) -> Array:
        """A triangle with the same sums of squares and products as the residuals."""
        return self.triangle[self.width :, self.width :]

    @property
    def covariance(self) -> Array:
        """The unbiased estimate of the errors' covariance."""
        return self.residuals.T @ self.residuals / self.df

    @cached_property
    def estimate(self) -> Array:
        """A column of coefficients for each equation."""
        top = self.triangle[: self.width]
        return linalg.solve_triangular(top[:, : self.width], top[:, self.width :])

    @property
    def log_likelihood(self) -> float:
        """At its maximum."""
        log_determinant = np.log(np.diag(self.residuals) ** 2 / self.rows).sum()
        return float(-self.rows / 2 * (log_determinant + self.size * (1 + np.log(2 * np.pi))))

    def require_least_squares(self) -> None:
        """Refuse a regression whose likelihood has no single maximum."""
        if self.df < self.size:
            raise InputError(
                f"Least squares needs {self.width + self.size} rows after the first lags, and "
                f"there are {self.rows}. Use fewer lags, or bm.fit, whose prior needs no more rows."
            )
        if self._is_determined.any():
            raise InputError("Some lags or series are collinear, so least squares has no answer.")

    @property
    def _is_determined(self) -> Array:
        """Mark the columns that follow exactly from those before them."""
        lengths = np.linalg.norm(self.triangle, axis=0)
        return np.abs(np.diag(self.triangle)) <= _ROUNDING * lengths

    def _own_lag_only(self) -> "list[LagRegression]":
        """Regress each series on its own first lag."""
        columns = ([0, 1 + j, self.width + j] for j in range(self.size))
        return [LagRegression(triangle_of(self.triangle[:, c]), self.rows, 1) for c in columns]

    def persistence(self) -> Array:
        """Return each series' slope on its own first lag, or 0 if that never varies."""
        singles = self._own_lag_only()
        return np.array([0.0 if s._is_determined[1] else s.estimate[1, 0] for s in singles])

    def level_root(self, scale: Array) -> Array:
        """Return a square root of the inverse of ``scale`` plus the first lags' covariance."""
        first = slice(1, 1 + self.size)
        rows = self.triangle[first, first] / np.sqrt(self.rows), np.linalg.cholesky(scale).T
        return linalg.solve_triangular(triangle_of(np.vstack(rows)), np.eye(self.size))

    def error_scale(self, names: list[str]) -> Array:
        """Estimate the errors' covariance, with as many lags as leave half the rows to spare.

        A scale from each series alone would overrule the data wherever another series predicts it
        well, or their errors nearly coincide. So that serves only if the rows are too few.
        """
        spare = max(self.rows // 2, 2 * self.size)
        lags = min(self.lags, (self.rows - 1 - spare) // self.size)
        fits = [self.with_lags(lags)] if lags > 0 else self._own_lag_only()
        is_exact = np.concatenate([fit._is_determined[fit.width :] for fit in fits])
        if is_exact.any():
            raise InputError(
                f"There is no noise in {listing(np.array(names)[is_exact])}: it follows exactly "
                "from the past and the other series, as a column of times or a total does. Drop "
                "it, or make it the index."
            )
        return linalg.block_diag(*(fit.covariance for fit in fits))
