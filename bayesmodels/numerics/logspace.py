"""Arithmetic on numbers that are kept as logs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

DEPTH = 100.0
"""How far below its peak, in log units, a density is resolved unless a tail is asked for."""
_MAX_DEPTH = 2e6
"""Bounds the work on a far tail. A smaller probability is reported as an upper bound."""


@dataclass(frozen=True)
class Estimate:
    """A positive number, as its log and the standard error of that log."""

    log: float
    error: float = 0.0
    side: int = 0
    """For a number that is only bounded: +1 if it is above ``log``, −1 if below."""

    def __mul__(self, other: "Estimate") -> "Estimate":
        error = np.inf if self.side * other.side < 0 else math.hypot(self.error, other.error)
        return Estimate(self.log + other.log, error, max(-1, min(self.side + other.side, 1)))

    def __truediv__(self, other: "Estimate") -> "Estimate":
        return self * other.inverse()

    def inverse(self) -> "Estimate":
        """Return the reciprocal."""
        return Estimate(-self.log, self.error, -self.side)

    @staticmethod
    def total(parts: "Sequence[Estimate]") -> "Estimate":
        """Add independent estimates. An upper bound beside real estimates joins the error."""
        logs = np.array([part.log for part in parts])
        bounds = np.array([part.side for part in parts], dtype=bool)
        log = float(log_sum(logs[~bounds]))
        if log == -np.inf:
            return Estimate(float(log_sum(logs)), side=-int(bounds.any()))
        errors = np.where(bounds, 1.0, [part.error for part in parts])
        return Estimate(log, float(np.linalg.norm(errors * np.exp(np.minimum(logs - log, 300)))))

    @staticmethod
    def share(hits: float, trials: float) -> "Estimate":
        """Estimate a probability from independent trials; with no hits, bound it at 95%."""
        if hits == 0:
            return Estimate(float(np.log(3 / max(trials, 3))), side=-1)
        # Trials that all hit do not show that none can miss.
        variance = max(1 / hits - 1 / trials, 1 / trials**2)
        return Estimate(float(np.log(hits / trials)), float(np.sqrt(variance)))

    @staticmethod
    def mean(log_replicates: np.ndarray) -> "Estimate":
        """Average independent, unbiased replicates."""
        log = float(log_sum(log_replicates) - np.log(len(log_replicates)))
        if log == -np.inf:
            return Estimate(log)
        sd = np.exp(log_replicates - log).std(ddof=1)
        return Estimate(log, float(sd / np.sqrt(len(log_replicates))))


def log_of(values: ArrayLike) -> np.ndarray:
    """Take logs, giving −inf for 0 without a warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_sum(logs: np.ndarray, axis: int | None = -1) -> np.ndarray:
    """Return log Σ exp(logs). SciPy's ``logsumexp`` takes ten times as long on small arrays."""
    peak = np.max(logs, axis=axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    return log_of(np.exp(logs - peak).sum(axis=axis)) + peak.squeeze(axis)


def log_difference(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """Return log(exp(larger) − exp(smaller)), or −inf where that is not positive."""
    with np.errstate(invalid="ignore"):
        gap = np.where(smaller < larger, smaller - larger, 0.0)
    return larger + log_of(-np.expm1(gap))


def normalised(logs: np.ndarray) -> np.ndarray:
    """Turn log weights into probabilities along the last axis."""
    weights = np.exp(logs - log_sum(logs)[..., None])
    return weights / weights.sum(axis=-1, keepdims=True)  # Huge logs leave the sum rounded off 1.


def draw_rows(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one position from each row, in proportion to its weights."""
    cumulative = np.cumsum(normalised(log_weights), axis=1)
    return (cumulative < rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)


def deepening(probability: Callable[[float], Estimate]) -> Estimate:
    """Compute a probability from densities resolved deep enough into their tails for it."""
    depth = DEPTH
    while (estimate := probability(depth)).log < 40 - depth:
        if depth >= _MAX_DEPTH:
            return estimate if estimate.log == -np.inf else Estimate(40 - depth, side=-1)
        depth = min(max(4 * depth, min(-1.2 * estimate.log, 30 * depth)), _MAX_DEPTH)
    return estimate
