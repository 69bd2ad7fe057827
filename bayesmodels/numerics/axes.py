"""Changes of variable that stretch a support over the real line and tame heavy tails."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesmodels.numerics.logspace import log_of


@dataclass(frozen=True)
class Axis:
    """Maps t on the real line to x in (lower, upper), by a logistic, exponential or sinh curve.

    ``centre`` and ``scale`` say roughly where the mass lies on an unbounded support.
    """

    lower: float = -np.inf
    upper: float = np.inf
    centre: float = 0.0
    scale: float = 1.0

    @property
    def _bounded(self) -> tuple[bool, bool]:
        return self.lower > -np.inf, self.upper < np.inf

    @property
    def landmarks(self) -> np.ndarray:
        """Edges of panels that reach as far as any mass can lie."""
        reach = 4.0 ** np.arange(4, 12) if all(self._bounded) else [200.0]
        positive = np.array([1.5, 4.0, 16.0, 64.0, *reach])
        return np.concatenate([-positive[::-1], [0.0], positive])

    def to_x(self, t: np.ndarray) -> np.ndarray:
        match self._bounded:
            case True, True:
                return self.lower + (self.upper - self.lower) * special.expit(t)
            case True, False:
                return self.lower + self.scale * np.exp(t)
            case False, True:
                return self.upper - self.scale * np.exp(-t)
        return self.centre + self.scale * np.sinh(t)

    def to_t(self, x: np.ndarray) -> np.ndarray:
        x = np.clip(x, self.lower, self.upper)
        match self._bounded:
            case True, True:
                return log_of(x - self.lower) - log_of(self.upper - x)
            case True, False:
                return log_of((x - self.lower) / self.scale)
            case False, True:
                return -log_of((self.upper - x) / self.scale)
        return np.arcsinh((x - self.centre) / self.scale)

    def log_slope(self, t: np.ndarray) -> np.ndarray:
        """Return log dx/dt."""
        match self._bounded:
            case True, True:
                width = self.upper - self.lower
                return np.log(width) + special.log_expit(t) + special.log_expit(-t)
            case True, False:
                return np.log(self.scale) + t
            case False, True:
                return np.log(self.scale) - t
        return np.log(self.scale / 2) + np.logaddexp(t, -t)
