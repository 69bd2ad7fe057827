"""Exact distributions of functions of one variable, and of sums and products of independent ones.

f(x) lies in an interval when x lies in its preimage. For independent u and v,
P(u + v ≤ z) = E[F_v(z − u)] and, if u is positive, P(u v ≤ z) = E[F_v(z / u)]: one quadrature over
u. A sum of three or more is convolved on a fine grid.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.functions import Branch, End, Function, Support, affine
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.logspace import log_of, log_sum
from bayesmodels.numerics.marginals import (
    Atoms,
    BetaMarginal,
    Continuous,
    Density,
    Marginal,
    invert,
    weighted_moments,
)
from bayesmodels.numerics.mixtures import StudentMixture
from bayesmodels.numerics.quadrature import gauss_nodes

# A function may be undefined on so little of a distribution, which thousands of draws would miss.
_MAX_UNDEFINED = 1e-4
# Quantiles that sketch a distribution, to start the search for a quantile of a function of it.
_SKETCH = (np.arange(16) + 0.5) / 16
# Quantiles between which a distribution function is smooth, however steep it is.
_LADDER = special.ndtr(np.arange(-8.0, 8.1, 2.0))
# Two places far out on an axis, between which the slope of a log density is that of its tail.
_FAR_OUT = np.array([20.0, 24.0])
# If points less probable than this carry much of a moment, the quadrature has not reached its end.
_OUTERMOST = 1e-36
_MAX_OUTERMOST_SHARE = 1e-3
# Cells of a convolution in each standard deviation, which leave a quantile right to 1e-6 of one.
_CELLS_PER_SD = 400
# A convolution leaves out so much of each tail, which is the rounding of its Fourier transform.
_CUT_TAIL = 1e-14
# Pairs of discrete values, which bounds the memory.
_MAX_PAIRS = 2**22


class UndefinedError(ArithmeticError):
    """A function has no value on some of a distribution, such as the log of a negative number."""

    def __init__(self, share: float) -> None:
        super().__init__(share)
        self.share = share


class Derived(Marginal):
    """A distribution that knows its support, and so which of its moments exist."""

    @property
    @abstractmethod
    def support(self) -> Support: ...

    @property
    def min_log_mass(self) -> float:
        """A smaller log probability is beyond the accuracy of `log_mass`."""
        return -np.inf

    @abstractmethod
    def points(self, breaks: ArrayLike = ()) -> tuple[Array, Array]:
        """Return points and probabilities that integrate what is smooth between ``breaks``."""

    def mean_and_sd(self) -> tuple[float, float]:
        return self.support.existing(self._moments)

    def _inverted(self, quantiles: Array, sketch: Array) -> Array:
        """Solve for quantiles, each from its own tail. ``sketch`` has some typical values."""
        sketch = sketch[np.isfinite(sketch)]
        step = float(np.ptp(np.quantile(sketch, [0.25, 0.75])) or np.ptp(sketch) or 1.0) / 4

        def below(x: float) -> float:
            return float(np.exp(self.log_mass(Interval(upper=x))))

        def less_above(x: float) -> float:
            return -float(np.exp(self.log_mass(Interval(lower=x, with_lower=False))))

        def solve(q: float) -> float:
            if np.isfinite(least := self.support.low.at) and below(least) >= q:
                return least
            guess = float(np.quantile(sketch, q))
            if q <= 0.5:
                return invert(below, q, guess, step)
            return invert(less_above, q - 1, guess, step)

        return np.clip([solve(q) for q in quantiles], self.support.low.at, self.support.high.at)


def support_of(marginal: Marginal) -> Support:
    """Find where a distribution lies, and how heavy its tails are."""
    match marginal:
        case Derived():
            return marginal.support
        case Atoms(values):
            return Support(End(values[0]), End(values[-1]))
        case BetaMarginal(a, b):
            return Support(End(0.0, a), End(1.0, b))
        case Density():
            return Support(_density_end(marginal, -1), _density_end(marginal, 1))
    low = End(0.0) if marginal.is_positive else End(-np.inf, marginal.tail_index)
    return Support(low, End(np.inf, marginal.tail_index))


def _density_end(density: Density, side: int) -> End:
    ends = (density.axis.lower, density.within.lower), (density.axis.upper, density.within.upper)
    at, cut = ends[side > 0]
    if side * cut < side * at:
        return End(cut, 1.0)
    if np.isinf(at):
        return End(at, density.tail_index)
    # Near a finite end, the axis is the log of the distance to it.
    with np.errstate(all="ignore"):
        index = -np.diff(density.log_f(side * _FAR_OUT))[0] / np.ptp(_FAR_OUT)
    return End(at, round(float(index), 3) if index > 0 else np.inf)


def points_of(marginal: Marginal, breaks: ArrayLike = ()) -> tuple[Array, Array]:
    """Return points and probabilities that integrate what is smooth between ``breaks``."""
    if isinstance(marginal, Derived | Density | Atoms | StudentMixture):
        return marginal.points(breaks)
    if isinstance(marginal, Continuous):
        return marginal.density().points(breaks)
    # With no density, the quantile function is integrated over normal scores.
    cuts = [special.ndtri_exp(marginal.log_mass(Interval(upper=x))) for x in np.ravel(breaks)]
    edges = np.unique(np.clip([-6.0, 0.0, 6.0, *cuts], -6, 6))
    scores, log_weights = (part.ravel() for part in gauss_nodes(edges[:-1], edges[1:]))
    return marginal.quantile(special.ndtr(scores)), special.softmax(log_weights - scores**2 / 2)


def _as_atoms(values: Array, log_weights: Array) -> Atoms:
    weights = special.softmax(log_weights)
    if np.isnan(values).any():
        raise UndefinedError(float(weights[np.isnan(values)].sum()))
    distinct, places = np.unique(values, return_inverse=True)
    return Atoms(distinct, log_of(np.bincount(places, weights)))


def mapped(base: Marginal, function: Function) -> Marginal:
    """Return the distribution of f(x), or raise `UndefinedError`."""
    if function == affine(1.0, 0.0):
        return base
    if isinstance(base, Atoms):
        possible = base.log_weights > -np.inf
        return _as_atoms(function(base.values[possible]), base.log_weights[possible])
    found = Mapped(base, function)
    if function.name != "affine":
        share = -np.expm1(found.log_mass(Interval()))
        if share > _MAX_UNDEFINED:
            raise UndefinedError(float(share))
    return found


@dataclass(frozen=True, eq=False)
class Mapped(Derived):
    """The distribution of f(x)."""

    base: Marginal
    function: Function

    @cached_property
    def _base_support(self) -> Support:
        return support_of(self.base)

    @cached_property
    def support(self) -> Support:
        return self.function.support(self._base_support)

    @property
    def min_log_mass(self) -> float:
        return self.base.min_log_mass if isinstance(self.base, Derived) else -np.inf

    @cached_property
    def branch(self) -> Branch | None:
        """The one branch that has mass, if the function is monotone where x lies."""
        branches = self.function.branches_in(self._base_support)
        return branches[0] if len(branches) == 1 else None

    def log_mass(self, interval: Interval) -> float:
        logs = [self.base.log_mass(each) for each in self.function.preimage(interval)]
        return min(float(log_sum(np.array(logs))), 0.0)

    def masses(self, edges: Array) -> Array:
        if not _is_simple(self):
            return super().masses(edges)
        return np.diff(_tail(self, edges, above=False))

    def quantile(self, quantiles: Array) -> Array:
        if not (branch := self.branch):
            return self._inverted(quantiles, self.function(self.base.quantile(_SKETCH)))
        x = self.base.quantile(quantiles if branch.is_increasing else 1 - quantiles)
        values = np.where(x <= branch.domain.lower, branch.limits[0], self.function(x))
        return np.where(x >= branch.domain.upper, branch.limits[1], values)

    def points(self, breaks: ArrayLike = ()) -> tuple[Array, Array]:
        branches = self.function.branches_in(self._base_support)
        cuts = np.concatenate(
            [[*each.solve(np.asarray(breaks)), *each.domain.finite_ends] for each in branches]
        )
        x, probabilities = points_of(self.base, cuts[np.isfinite(cuts)])
        values = self.function(x)
        kept = np.isfinite(values)
        return values[kept], probabilities[kept] / probabilities[kept].sum()

    def _moments(self) -> tuple[float, float]:
        if self.function.name == "affine":
            scale, shift = self.function.numbers
            mean, sd = self.base.mean_and_sd()
            return scale * mean + shift, (scale * sd) ** 2
        x, probabilities = self.points()
        outermost = probabilities < _OUTERMOST
        with np.errstate(over="ignore", invalid="ignore"):
            mean, variance = weighted_moments(x, probabilities)
            terms = probabilities * np.abs([x, x**2])
            is_cut = terms[:, outermost].sum(axis=1) > _MAX_OUTERMOST_SHARE * terms.sum(axis=1)
        return mean * np.inf if is_cut[0] else mean, np.inf if is_cut.any() else variance


def _is_simple(marginal: Marginal) -> bool:
    """Tell whether `_tail` can evaluate a distribution function at many points at once."""
    if isinstance(marginal, Mapped):
        return bool(marginal.branch) and _is_simple(marginal.base)
    return isinstance(marginal, BetaMarginal | Density)


def _tail(marginal: Marginal, x: Array, *, above: bool) -> Array:
    """Return the probabilities below some points, or above them."""
    if isinstance(marginal, Mapped):
        assert marginal.branch
        branch = marginal.branch
        return _tail(marginal.base, branch.solve(x), above=above == branch.is_increasing)
    if isinstance(marginal, BetaMarginal):
        a, b, x = marginal.a, marginal.b, np.clip(x, 0, 1)
        return special.betainc(b, a, 1 - x) if above else special.betainc(a, b, x)
    assert isinstance(marginal, Density)
    t = marginal.axis.to_t(x)
    ends = (t, np.full_like(t, np.inf)) if above else (np.full_like(t, -np.inf), t)
    return np.exp(marginal.panels.log_between(*ends) - marginal.log_total)


def _tabulated(marginal: Marginal) -> Marginal:
    """Tabulate a closed form once, for the many quadratures that follow."""
    if isinstance(marginal, Mapped):
        return replace(marginal, base=_tabulated(marginal.base))
    return marginal.density() if isinstance(marginal, Continuous) else marginal


def independent_sum(parts: Sequence[Marginal]) -> Marginal | None:
    """Return the distribution of a sum of independent variables, if it can be found exactly."""
    if len(parts) == 1:
        return parts[0]
    first, second, *rest = parts
    if isinstance(first, Atoms) and isinstance(second, Atoms):
        found = _paired(first, second, np.add)
        return found and independent_sum([found, *rest])
    if not all(map(_is_simple, parts)):
        return None
    if not rest:
        return Combined(first, second, is_product=False)
    supports = map(support_of, parts)
    is_bounded = all(np.isfinite(each.high.at - each.low.at) for each in supports)
    return Convolved(parts) if is_bounded else None


def independent_product(first: Marginal, second: Marginal) -> Marginal | None:
    """Return the distribution of a product of independent variables, if it can be found exactly."""
    if isinstance(first, Atoms) and isinstance(second, Atoms):
        return _paired(first, second, np.multiply)
    if not (_is_simple(first) and _is_simple(second)):
        return None
    for positive, other in (first, second), (second, first):
        if support_of(positive).low.at >= 0:
            return Combined(positive, other, is_product=True)
    return None


def _paired(first: Atoms, second: Atoms, operation: np.ufunc) -> Atoms | None:
    if len(first.values) * len(second.values) > _MAX_PAIRS:
        return None
    log_weights = np.add.outer(first.log_weights, second.log_weights).ravel()
    return _as_atoms(operation.outer(first.values, second.values).ravel(), log_weights)


@dataclass(frozen=True, eq=False)
class Combined(Derived):
    """The sum of two independent variables or, if the first is positive, their product."""

    first: Marginal
    second: Marginal
    is_product: bool

    @cached_property
    def support(self) -> Support:
        first, second = support_of(self.first), support_of(self.second)
        return first.times(second, are_independent=True) if self.is_product else first.plus(second)

    @property
    def min_log_mass(self) -> float:
        # The points of the first variable reach about 40 further down than this.
        return -60.0

    @property
    def _operation(self) -> np.ufunc:
        return np.multiply if self.is_product else np.add

    @cached_property
    def _first(self) -> Marginal:
        return _tabulated(self.first)

    @cached_property
    def _ladder(self) -> Array:
        ends = support_of(self.second)
        return np.append(self.second.quantile(_LADDER), [ends.low.at, ends.high.at])

    def _tail(self, z: float, *, above: bool) -> float:
        if not self.support.low.at < z < self.support.high.at:
            return float(above == (z <= self.support.low.at))
        undo = np.divide if self.is_product else np.subtract
        with np.errstate(all="ignore"):
            breaks = undo(z, self._ladder)
            u, probabilities = points_of(self._first, breaks[np.isfinite(breaks)])
            needed = np.nan_to_num(undo(z, u))
        return float(probabilities @ _tail(self.second, needed, above=above))

    def log_mass(self, interval: Interval) -> float:
        is_high = interval.upper == np.inf or self._tail(interval.lower, above=False) > 0.5
        lower, upper = (self._tail(end, above=is_high) for end in (interval.lower, interval.upper))
        return min(float(log_of(abs(upper - lower))), 0.0)

    def quantile(self, quantiles: Array) -> Array:
        sketches = self.first.quantile(_SKETCH), self.second.quantile(_SKETCH)
        return self._inverted(quantiles, self._operation.outer(*sketches).ravel())

    def points(self, breaks: ArrayLike = ()) -> tuple[Array, Array]:
        # A kink along a diagonal of these points is averaged over, and costs about 1e-6.
        (u, p), (v, q) = points_of(self._first), points_of(self.second)
        return self._operation.outer(u, v).ravel(), np.outer(p, q).ravel()

    def _moments(self) -> tuple[float, float]:
        (u, u_sd), (v, v_sd) = self.first.mean_and_sd(), self.second.mean_and_sd()
        if not self.is_product:
            return u + v, u_sd**2 + v_sd**2
        return u * v, u_sd**2 * (v_sd**2 + v**2) + u**2 * v_sd**2


@dataclass(frozen=True, eq=False)
class Convolved(Derived):
    """The sum of several independent, bounded variables, each cut into cells of one width."""

    parts: Sequence[Marginal]

    @cached_property
    def support(self) -> Support:
        total, *others = map(support_of, self.parts)
        for other in others:
            total = total.plus(other)
        return total

    @property
    def min_log_mass(self) -> float:
        # The Fourier transform rounds a probability by about 1e-14.
        return -22.0

    def _moments(self) -> tuple[float, float]:
        means, sds = np.transpose([part.mean_and_sd() for part in self.parts])
        return float(means.sum()), float(sds @ sds)

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """The edges of the sum's cells, and their probabilities."""
        mean, variance = self._moments()
        width = np.sqrt(variance / len(self.parts)) / _CELLS_PER_SD
        masses = np.ones(1)
        for part in self.parts:
            lower, upper = part.quantile(np.array([_CUT_TAIL, 1 - _CUT_TAIL]))
            own = np.diff(_tail(part, np.arange(lower, upper + 2 * width, width), above=False))
            size = len(masses) + len(own) - 1
            padded = 1 << size.bit_length()
            masses = np.fft.irfft(np.fft.rfft(masses, padded) * np.fft.rfft(own, padded))[:size]
            masses = np.trim_zeros(np.where(masses > _CUT_TAIL * masses.max(), masses, 0.0))
        masses /= masses.sum()
        edges = width * np.arange(len(masses) + 1)
        return edges + mean - masses @ (edges[1:] - width / 2), masses

    def points(self, breaks: ArrayLike = ()) -> tuple[Array, Array]:
        edges, masses = self._cells
        return (edges[1:] + edges[:-1]) / 2, masses

    def quantile(self, quantiles: Array) -> Array:
        edges, masses = self._cells
        return np.interp(quantiles, np.append(0, np.cumsum(masses)), edges)

    def log_mass(self, interval: Interval) -> float:
        edges, masses = self._cells
        inside = np.diff(np.clip(edges, interval.lower, interval.upper)) / np.diff(edges)
        return min(float(log_of(masses @ inside)), 0.0)
