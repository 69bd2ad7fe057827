"""Distributions of one number: what every exact summary, interval and tail is read from."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.logspace import DEPTH, log_sum, normalised
from bayesmodels.numerics.quadrature import Axis, Panels, gauss_nodes

type LogFunction = Callable[[np.ndarray], np.ndarray]

_SMOOTH_TAIL = 1e-4
"""A sinc series has an absolute error, so smaller tails are left to adaptive quadrature."""
_NEWTON_STEPS = 3
"""From within a tenth of the spacing of the nodes, so many steps reach the rounding error."""


class Marginal(ABC):
    """The distribution of one number."""

    tail_index: float = np.inf
    """Moments of this order and above do not exist."""
    is_positive: bool = False

    @abstractmethod
    def _moments(self) -> tuple[float, float]:
        """Return the mean and the variance; those that do not exist may be anything."""

    @abstractmethod
    def quantile(self, quantiles: np.ndarray) -> np.ndarray:
        """Return the least values that have these probabilities at or below them."""

    @abstractmethod
    def log_mass(self, interval: Interval) -> float:
        """Return the log probability of an interval, however narrow or far out it is."""

    def masses(self, edges: np.ndarray) -> np.ndarray:
        """Return the probability from each edge up to the next, well enough to plot."""
        bins = (Interval(lower, upper, with_upper=False) for lower, upper in pairwise(edges))
        return np.exp([self.log_mass(each) for each in bins])

    def mean_and_sd(self) -> tuple[float, float]:
        """Return both moments: inf for one that diverges, NaN for one that is undefined."""
        if self.tail_index <= 1:
            return (np.inf, np.inf) if self.is_positive else (np.nan, np.nan)
        mean, variance = self._moments()
        return float(mean), float(np.sqrt(max(variance, 0))) if self.tail_index > 2 else np.inf

    def shortest_interval(self, prob: float) -> np.ndarray:
        """Return the shortest interval that holds ``prob``: the one of highest density."""

        def ends(start: np.ndarray) -> np.ndarray:
            quantiles = np.clip(np.append(start, start + prob), 1e-15, 1 - 1e-15)
            return self.quantile(quantiles).reshape(2, -1)

        starts = np.linspace(0, 1 - prob, 21)
        widths = np.diff(ends(starts), axis=0)[0]
        best = int(widths.argmin())
        found = optimize.minimize_scalar(
            lambda start: np.ptp(ends(np.array([start]))),
            bounds=(starts[max(best - 1, 0)], starts[min(best + 1, len(starts) - 1)]),
            options={"xatol": 1e-10},
        )
        return ends(np.array([found.x if found.fun < widths[best] else starts[best]]))[:, 0]


@dataclass(frozen=True, eq=False)
class Density(Marginal):
    """A distribution known by its unnormalised log density in t, the variable of its axis."""

    log_f: LogFunction
    axis: Axis
    hints: ArrayLike = ()
    """Values of x at which the density may have a peak, a kink or a jump."""
    within: Interval = Interval()  # noqa: RUF009
    depth: float = DEPTH
    tail_index: float = np.inf

    @classmethod
    def of_x(cls, log_pdf: LogFunction, axis: Axis, hints: ArrayLike = ()) -> "Density":
        """Make one from a log density in x."""
        return cls(lambda t: log_pdf(axis.to_x(t)) + axis.log_jacobian(t), axis, hints)

    @property
    def is_positive(self) -> bool:  # type: ignore[override]
        return self.axis.lower >= 0

    @cached_property
    def panels(self) -> Panels:
        landmarks = self.axis.landmarks
        ends = self.axis.to_t(np.array([self.within.lower, self.within.upper]))
        ends = np.clip(ends, landmarks[0], landmarks[-1])
        if ends[0] >= ends[1]:
            return Panels.tabulate(lambda t: np.full_like(t, -np.inf), landmarks[:2], self.depth)
        edges = np.concatenate([landmarks, self.axis.to_t(np.asarray(self.hints, dtype=float))])
        return Panels.tabulate(self.log_f, np.unique(np.clip(edges, *ends)), self.depth)

    @property
    def log_total(self) -> float:
        """The log of the integral of the unnormalised density."""
        return self.panels.log_total

    def weighted(self, log_weight: LogFunction, hints: ArrayLike = ()) -> "Density":
        """Multiply the unnormalised density by a function of t."""
        return replace(
            self, log_f=lambda t: self.log_f(t) + log_weight(t), hints=np.append(self.hints, hints)
        )

    def points(self, breaks: ArrayLike = ()) -> tuple[np.ndarray, np.ndarray]:
        """Return points and probabilities that integrate what is smooth between ``breaks``."""
        nodes, log_terms = self.panels.rule
        if np.size(breaks):
            edges = self.panels.edges
            needed = np.flatnonzero(log_terms.max(axis=1) > self.log_total - self.depth)
            ends = edges[needed[0]], edges[needed[-1] + 1]
            edges = np.unique(np.clip(np.append(edges, self.axis.to_t(np.asarray(breaks))), *ends))
            nodes, log_weights = gauss_nodes(edges[:-1], edges[1:])
            log_terms = self.panels.interpolate(nodes) + log_weights
        kept = log_terms > self.log_total - self.depth
        return self.axis.to_x(nodes[kept]), np.exp(log_terms[kept] - self.log_total)

    def _moments(self) -> tuple[float, float]:
        return weighted_moments(*self.points())

    def quantile(self, quantiles: np.ndarray) -> np.ndarray:
        return self.axis.to_x(self.panels.quantile(quantiles))

    def log_mass(self, interval: Interval) -> float:
        ends = self.axis.to_t(np.array([[interval.lower], [interval.upper]]))
        log = self.panels.log_between(*ends)[0]
        if log < self.log_total + 30 - self.depth:
            log = replace(self, within=self.within & interval).log_total
        return min(float(log) - self.log_total, 0.0)

    def masses(self, edges: np.ndarray) -> np.ndarray:
        t = self.axis.to_t(edges)
        return np.exp(self.panels.log_between(t[:-1], t[1:]) - self.log_total)


@dataclass(frozen=True, eq=False)
class SmoothDensity(Density):
    """A density whose summary is read off evenly spaced values of t, in a tenth of the time.

    The ``nodes`` must reach as far as its moments need, and lie so close together that the
    trapezoid rule on every other one is exact. The density is then the sinc series through them,
    and its distribution function a sum of sine integrals.
    """

    nodes: np.ndarray = field(kw_only=True)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return normalised(self.log_f(self.nodes))

    def _moments(self) -> tuple[float, float]:
        return weighted_moments(self.axis.to_x(self.nodes), self._probabilities)

    def quantile(self, quantiles: np.ndarray) -> np.ndarray:
        if not _SMOOTH_TAIL < quantiles.min() <= quantiles.max() < 1 - _SMOOTH_TAIL:
            return super().quantile(quantiles)
        kept = self._probabilities > np.finfo(float).eps * _SMOOTH_TAIL
        nodes, weights = self.nodes[kept], self._probabilities[kept]
        step = self.nodes[1] - self.nodes[0]
        t = np.interp(quantiles, np.cumsum(weights), nodes + step / 2)
        for _ in range(_NEWTON_STEPS):
            places = (t[:, None] - nodes) / step
            below = 0.5 + special.sici(np.pi * places)[0] @ weights / np.pi
            t -= step * (below - quantiles) / (np.sinc(places) @ weights)
        return self.axis.to_x(t)


@dataclass(frozen=True, eq=False)
class Atoms(Marginal):
    """A distribution on a few increasing values, with unnormalised log weights."""

    values: np.ndarray
    log_weights: np.ndarray

    @property
    def log_total(self) -> float:
        return float(log_sum(self.log_weights))

    def points(self, breaks: ArrayLike = ()) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and their probabilities."""
        return self.values, np.exp(self.log_weights - self.log_total)

    def _moments(self) -> tuple[float, float]:
        return weighted_moments(*self.points())

    def quantile(self, quantiles: np.ndarray) -> np.ndarray:
        below = np.searchsorted(np.cumsum(self.points()[1]), quantiles * (1 - 1e-12))
        return self.values[np.minimum(below, len(self.values) - 1)]

    def log_mass(self, interval: Interval) -> float:
        return float(log_sum(self.log_weights[interval.contains(self.values)])) - self.log_total

    def shortest_interval(self, prob: float) -> np.ndarray:
        through = np.cumsum(self.points()[1])
        before = np.append(0, through[:-1])
        last = np.searchsorted(through, (before + prob) * (1 - 1e-12))
        first = np.flatnonzero(last < len(through))
        last = last[first]
        widths = (self.values[last] - self.values[first]) / (np.ptp(self.values) or 1)
        best = np.lexsort((before[first] - through[last], widths.round(9)))[0]
        return self.values[[first[best], last[best]]]


class Continuous(Marginal):
    """A distribution with a closed-form distribution function."""

    @abstractmethod
    def tails(self, x: float) -> tuple[float, float]:
        """Return the probabilities below and above x, each to full relative accuracy."""

    @abstractmethod
    def density(self) -> Density:
        """Return the same distribution, normalised, in a form that quadrature can use."""

    def log_mass(self, interval: Interval) -> float:
        (below_lower, above_lower), (below_upper, above_upper) = map(
            self.tails, (interval.lower, interval.upper)
        )
        larger, smaller = min((below_upper, below_lower), (above_lower, above_upper))
        if larger - smaller > max(1e-4 * larger, 1e-250):
            return min(float(np.log(larger - smaller)), 0.0)
        # The difference has underflowed or cancelled.
        return replace(self.density(), within=interval).log_total


@dataclass(frozen=True)
class BetaMarginal(Continuous):
    """The Beta(a, b) distribution."""

    a: float
    b: float

    def _moments(self) -> tuple[float, float]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))

    def quantile(self, quantiles: np.ndarray) -> np.ndarray:
        return special.betaincinv(self.a, self.b, quantiles)

    def tails(self, x: float) -> tuple[float, float]:
        x = min(max(x, 0.0), 1.0)
        return special.betainc(self.a, self.b, x), special.betaincc(self.a, self.b, x)

    def density(self) -> Density:
        constant = special.betaln(self.a, self.b)
        return Density(
            lambda t: self.a * special.log_expit(t) + self.b * special.log_expit(-t) - constant,
            Axis(0.0, 1.0),
            hints=[self.a / (self.a + self.b)],
        )


def weighted_moments(x: np.ndarray, probabilities: np.ndarray) -> tuple[float, float]:
    """Return the mean and the variance of weighted points."""
    mean = float(probabilities @ x)
    return mean, float(probabilities @ (x - mean) ** 2)


def invert(cdf: Callable[[float], float], q: float, guess: float, step: float) -> float:
    """Solve cdf(x) = q by Brent's method, in a bracket that grows outwards from a guess."""
    cdf = cache(cdf)  # Brent's method starts by asking for the ends of the bracket again.
    lower, upper = guess - step, guess + step
    while cdf(lower) > q:
        lower, upper = lower - 2 * (upper - lower), lower
    while cdf(upper) < q and upper - lower < 1e300:
        lower, upper = upper, upper + 2 * (upper - lower)
    return float(optimize.brentq(lambda x: cdf(x) - q, lower, upper, xtol=1e-9 * step))


def log_mixture(log_weights: np.ndarray, log_pdf: LogFunction, x: np.ndarray) -> np.ndarray:
    """Mix the log densities that ``log_pdf`` gives for a column of x, in bounded memory."""
    blocks = np.array_split(x, 1 + len(x) * len(log_weights) // 2**20)
    return np.concatenate([log_sum(log_weights + log_pdf(block[:, None])) for block in blocks])


def first_integer(cdf: Callable[[int], float], q: float, guess: int) -> int:
    """Find the least integer at which ``cdf`` reaches ``q``, searching out from a guess."""
    q *= 1 - 1e-10
    lower, upper = guess - 1, guess
    while cdf(lower) >= q:
        lower, upper = lower - 2 * (upper - lower), lower
    while cdf(upper) < q:
        lower, upper = upper, upper + 2 * (upper - lower)
    return lower + 1 + bisect_left(range(lower + 1, upper), q, key=cdf)
