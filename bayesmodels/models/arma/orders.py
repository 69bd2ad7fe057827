"""The orders of a seasonal ARMA model, and how its coefficients lie in one row."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

BLOCKS = ("ar", "ma", "seasonal_ar", "seasonal_ma")
SIGNS = {"ar": 1.0, "ma": -1.0, "seasonal_ar": 1.0, "seasonal_ma": -1.0}
"""A row holds each polynomial as 1 − Σ a_j B^j, so an MA coefficient is −a_j."""


@dataclass(frozen=True)
class Orders:
    """The number of lags in each of `BLOCKS`, the two orders of differencing, and the period."""

    lags: tuple[int, ...]
    d: int = 0
    seasonal_d: int = 0
    period: int = 1

    @cached_property
    def edges(self) -> np.ndarray:
        return np.cumsum([0, *self.lags])

    @property
    def size(self) -> int:
        return sum(self.lags)

    @cached_property
    def blocks(self) -> dict[str, slice]:
        """Where the polynomials that have any lags lie in a row."""
        ends = self.edges.tolist()
        return {name: slice(*ends[i : i + 2]) for i, name in enumerate(BLOCKS) if self.lags[i]}

    @cached_property
    def signs(self) -> np.ndarray:
        return np.repeat(list(SIGNS.values()), self.lags)

    @property
    def longest_ar(self) -> int:
        return self.lags[0] + self.period * self.lags[2]

    @property
    def longest(self) -> int:
        return max(self.longest_ar, self.lags[1] + self.period * self.lags[3])

    @property
    def lost(self) -> int:
        """The number of values that differencing uses up."""
        return self.d + self.period * self.seasonal_d

    @cached_property
    def differencing(self) -> np.ndarray:
        """The weights of (1 − B)^d (1 − B^period)^D, from lag 0 on."""
        steps = [1] * self.d + [self.period] * self.seasonal_d
        return reduce(np.convolve, (np.r_[1, np.zeros(s - 1), -1] for s in steps), np.ones(1))

    def differenced(self, values: np.ndarray) -> np.ndarray:
        """Difference along the first axis."""
        for step in [1] * self.d + [self.period] * self.seasonal_d:
            values = values[step:] - values[:-step]
        return values

    def ar_at_one(self, rows: np.ndarray) -> np.ndarray:
        """Return (1 − Σ ar)(1 − Σ seasonal_ar), which turns the mean into the intercept."""
        _, p, start, end, _ = self.edges
        return (1 - rows[:, :p].sum(axis=1)) * (1 - rows[:, start:end].sum(axis=1))

    def __str__(self) -> str:
        p, q, seasonal_p, seasonal_q = self.lags
        if self.period > 1:
            season = f"({seasonal_p},{self.seasonal_d},{seasonal_q})[{self.period}]"
            return f"ARIMA({p},{self.d},{q}){season}"
        return f"ARIMA({p},{self.d},{q})" if self.d else f"ARMA({p},{q})"
