"""Student proposals, adapted to a density by importance weights, and the integral they give."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import optimize, special

from bayesmodels.numerics.logspace import Estimate, log_sum, normalised

type Target = Callable[[np.ndarray], np.ndarray]
"""A log density, evaluated on points in rows."""

BLOCK = 4096
_PILOT, _MOST_ROUNDS, _GOOD_ENOUGH = 512, 12, 0.8
LARGEST_REFITTED = 50
"""In more dimensions, learning a covariance takes more draws than a poor proposal wastes."""
_KEPT_WEIGHTS, _MOST_DRAWS = 2**16, 2**19


class Proposal(Protocol):
    """A distribution that importance samplers and independence samplers can draw from."""

    def log_pdf(self, points: np.ndarray) -> np.ndarray: ...

    def weigh(
        self, target: Target, rng: np.random.Generator, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw points, and return them with their log importance weights."""


@dataclass(frozen=True, eq=False)
class Student:
    """The multivariate Student distribution of centre + spread · z."""

    centre: np.ndarray
    spread: np.ndarray
    df: float

    @classmethod
    def around(cls, centre: np.ndarray, spread: np.ndarray) -> "Student":
        """Give a normal approximation tails as heavy as its dimension makes cheap."""
        return cls(centre, spread, 10.0 + 3 * len(centre))

    @classmethod
    def matching(cls, points: np.ndarray, weights: np.ndarray) -> "Student":
        """Match the moments of weighted points, a little widened, with heavy tails."""
        centre, df = weights @ points, 4.0 + points.shape[1] / 2
        root = np.linalg.qr((points - centre) * np.sqrt(weights)[:, None], mode="r")
        return cls(centre, root.T * np.sqrt(1 - 1.5 / df), df)

    @cached_property
    def _log_constant(self) -> float:
        size = len(self.centre)
        ratio = special.gammaln((self.df + size) / 2) - special.gammaln(self.df / 2)
        return ratio - size / 2 * np.log(self.df * np.pi) - np.linalg.slogdet(self.spread).logabsdet

    def _log_pdf(self, z: np.ndarray) -> np.ndarray:
        return self._log_constant - (self.df + z.shape[1]) / 2 * np.log1p(np.vecdot(z, z) / self.df)

    def log_pdf(self, points: np.ndarray) -> np.ndarray:
        return self._log_pdf(np.linalg.solve(self.spread, (points - self.centre).T).T)

    def weigh(
        self, target: Target, rng: np.random.Generator, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw points, and return them with their log importance weights."""
        z = rng.standard_normal((count, len(self.centre)))
        z *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        points = self.centre + z @ self.spread.T
        return points, target(points) - self._log_pdf(z)


def efficiency(log_weights: np.ndarray) -> float:
    """Return the effective share of some weights: (mean w)² / mean w²."""
    if log_weights.max() == -np.inf:
        return 0.0
    return float(1 / np.sum(normalised(log_weights) ** 2) / len(log_weights))


def pilot(target: Target, proposal: Student, rng: np.random.Generator) -> float:
    """Return a proposal's efficiency, as a few draws show it."""
    return efficiency(proposal.weigh(target, rng, _PILOT)[1])


def adapt(
    target: Target, proposal: Student, rng: np.random.Generator, piloted: float | None = None
) -> tuple[Student, float]:
    """Refit a proposal to its own weighted draws while that helps; return it and its efficiency.

    Weights too uneven to estimate a covariance from are first flattened by a power, which moves
    the proposal part of the way. ``piloted`` is the first efficiency, if that is known.
    """
    size = len(proposal.centre)
    found = pilot(target, proposal, rng) if piloted is None else piloted
    if found > _GOOD_ENOUGH:
        return proposal, found
    if size > LARGEST_REFITTED:
        return _recentred(target, proposal, rng)
    count, best, last = max(BLOCK, 4 * size**2), (proposal, 0.0), 0.0
    wanted = max(0.05, 12 * size / count)
    for attempt in range(_MOST_ROUNDS):
        points, log_weights = proposal.weigh(target, rng, count)
        found, inside = efficiency(log_weights), log_weights > -np.inf
        # The first proposal has light tails, and may look better than it is.
        if found > best[1] or (attempt == 1 and found > 0.7 * best[1]):
            best = proposal, found
        if attempt >= 2 and wanted < found < 1.1 * last:
            break
        last = found
        if inside.sum() < 5 * size + 10:
            proposal = Student(proposal.centre, proposal.spread / 4, proposal.df)
            continue
        share = min(wanted / inside.mean(), 0.5)
        proposal = Student.matching(points[inside], _flattened(log_weights[inside], share))
    return best


def _recentred(
    target: Target, proposal: Student, rng: np.random.Generator
) -> tuple[Student, float]:
    """Move the centre alone, by the slope of the log weights, which is exact for two normals."""
    best, count = (proposal, 0.0), max(BLOCK // 2, 8 * len(proposal.centre))
    for _ in range(_MOST_ROUNDS):
        points, log_weights = proposal.weigh(target, rng, count)
        found, last = efficiency(log_weights), best[1]
        best = (proposal, found) if found > last else best
        if found < 1.2 * last or found > _GOOD_ENOUGH or log_weights.min() == -np.inf:
            break
        z = np.linalg.solve(proposal.spread, (points - proposal.centre).T).T
        slopes = np.linalg.lstsq(z - z.mean(axis=0), log_weights)[0]
        proposal = replace(proposal, centre=proposal.centre + proposal.spread @ slopes)
    return best


def _flattened(log_weights: np.ndarray, share: float) -> np.ndarray:
    def excess(log_power: float) -> float:
        return efficiency(np.exp(log_power) * log_weights) - share

    log_power = 0.0 if excess(0.0) >= 0 else optimize.brentq(excess, -720, 0, xtol=0.05)
    return normalised(np.exp(log_power) * log_weights)


@dataclass(eq=False)
class Weights:
    """Running sums of the importance weights of one proposal, and a bounded sample of them."""

    proposal: Proposal
    count: int = 0
    _sums: np.ndarray = field(default_factory=lambda: np.full(2, -np.inf))
    _kept: np.ndarray = field(default_factory=lambda: np.empty(0))

    def add(self, log_weights: np.ndarray) -> None:
        self.count += len(log_weights)
        self._sums = np.logaddexp(self._sums, log_sum(np.outer([1, 2], log_weights.clip(-1e300))))
        self._kept = np.append(self._kept, log_weights[: _KEPT_WEIGHTS - len(self._kept)])

    @property
    def mean(self) -> Estimate:
        """The integral of the target, with its standard error."""
        if self._sums[0] < -1e299:
            return Estimate(-np.inf, np.inf)
        variance = max(np.exp(self._sums[1] - 2 * self._sums[0]) - 1 / self.count, 0.0)
        return Estimate(float(self._sums[0] - np.log(self.count)), float(np.sqrt(variance)))

    @property
    def tail_shape(self) -> float:
        """Pareto's k̂ (Vehtari et al., 2024). Above 0.5 the weights' variance cannot be trusted."""
        finite = self._kept[self._kept > -np.inf]
        if len(finite) < 100:
            return np.inf
        if finite.max() < log_sum(finite) - np.log(len(finite) / 8):
            return 0.0  # No weight is far above the mean, so the fitted shape would be noise.
        from arviz_stats.base import array_stats  # Slow to import.

        return float(array_stats.psislw(-finite)[1])

    def refine(self, target: Target, rng: np.random.Generator, error: float) -> Estimate:
        """Draw until the integral has the given error, or the effort is spent."""
        while self.count < _MOST_DRAWS and not (self.count and self.mean.error <= error):
            self.add(self.proposal.weigh(target, rng, BLOCK)[1])
        return self.mean
