"""Lag polynomials 1 − Σ a_j B^j: their orders, their three parametrisations, and two priors.

Functions of many polynomials take one model in each row, cut into blocks at ``edges``.

*Partial autocorrelations.* The Durbin-Levinson recursion a_{k,k} = r_k,
a_{k,j} = a_{k−1,j} − r_k a_{k−1,k−j} maps (−1, 1)^p one-to-one onto the polynomials whose inverse
roots all lie inside the unit circle (Barndorff-Nielsen and Schou, 1973). It serves the MA
polynomial too (Monahan, 1984). The default prior is uniform on the r_k.

*Sets of inverse roots.* A set is a block of a complex row, in any order. Each entry is a real root;
a root above the real axis, which stands for its conjugate too; or NaN for an empty place. The other
prior is uniform on the number of complex pairs, and then on the roots. Huerta and West (1999) also
put the prior on the roots, though not this one.

*Slots.* Samplers that need a fixed number of real coordinates give each two roots a centre c and a
gap t, both in (−1, 1). The roots are c ± t (1 − |c|) if t ≥ 0, and c ± i t √(1 − c²) if not. The
slots of a polynomial are its centres, then its gaps, then a last real root if one is left.

References
----------
Barndorff-Nielsen, O. and Schou, G. (1973). On the parametrization of autoregressive models by
partial autocorrelations. Journal of Multivariate Analysis 3, 408-419.

Monahan, J. F. (1984). A note on enforcing stationarity in autoregressive-moving average models.
Biometrika 71, 403-404.

Huerta, G. and West, M. (1999). Priors and component structures in autoregressive time series
models. Journal of the Royal Statistical Society B 61, 881-899.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.jit import keep_small, kernel, zeros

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


@kernel
def product(first: Array, second: Array, step: int) -> Array:
    """Multiply a polynomial in B by one in B^step."""
    keep_small()
    result = zeros(first, (len(first) + step * len(second),))
    for i in range(len(first)):
        result[i] = first[i]
    for j in range(len(second)):
        lag = step * (j + 1)
        result[lag - 1] += second[j]
        for i in range(len(first)):
            result[lag + i] -= first[i] * second[j]
    return result


@kernel
def from_partials(partials: Array, edges: Array) -> Array:
    """Return the coefficients that have the given partial autocorrelations."""
    keep_small()
    a = partials.copy()
    for row in range(len(a)):
        for block in range(len(edges) - 1):
            first = edges[block]
            for k in range(first + 1, edges[block + 1]):
                for j in range((k - first + 1) // 2):
                    low, high = a[row, first + j], a[row, k - 1 - j]
                    a[row, first + j] = low - a[row, k] * high
                    a[row, k - 1 - j] = high - a[row, k] * low
    return a


@kernel
def to_partials(coefficients: Array, edges: Array) -> Array:
    """Undo `from_partials`. A root on or outside the unit circle leaves NaN in its row."""
    keep_small()
    a = coefficients.copy()
    for row in range(len(a)):
        for block in range(len(edges) - 1):
            first = edges[block]
            for k in range(edges[block + 1] - 1, first - 1, -1):
                if not abs(a[row, k]) < 1:
                    a[row, k] = np.nan
                last = a[row, k]
                for j in range((k - first + 1) // 2):
                    low, high = a[row, first + j], a[row, k - 1 - j]
                    a[row, first + j] = (low + last * high) / (1 - last * last)
                    a[row, k - 1 - j] = (high + last * low) / (1 - last * last)
    return a


def log_volume(partials: Array, edges: Array) -> Array:
    """Return log |∂a/∂r| = Σ_k ⌊k/2⌋ log(1 − r_k) + ⌊(k − 1)/2⌋ log(1 + r_k)."""
    lags = np.arange(1, edges[-1] + 1) - edges[:-1].repeat(edges[1:] - edges[:-1])
    return np.log1p(-partials) @ (lags // 2) + np.log1p(partials) @ ((lags - 1) // 2)


def log_uniform_prior(partials: Array, edges: Array, lags: Array | int) -> Array:
    """Return the density of the coefficients when so many of the partials are uniform.

    Absent lags have partial autocorrelations of 0, which add nothing to the volume.
    """
    return -log_volume(partials, edges) - np.log(2) * lags


def inverse_roots(coefficients: Array) -> Array:
    """Return the λ with 1 − Σ a_j B^j = Π (1 − λ B), for one whole polynomial in each row."""
    count, order = coefficients.shape
    if order < 2:
        return coefficients.astype(complex)
    companion = np.tile(np.eye(order, k=-1), (count, 1, 1))
    companion[:, 0] = coefficients
    return np.linalg.eigvals(companion).astype(complex)


def whole(order: int) -> Array:
    """Return the edges of a single block."""
    return np.array([0, order])


@kernel
def tally(roots: Array) -> tuple[int, int]:
    """Count one set's real roots and its pairs."""
    keep_small()
    reals, pairs = 0, 0
    for root in roots:
        if not np.isnan(root.real):
            reals += root.imag == 0
            pairs += root.imag > 0
    return reals, pairs


@kernel
def log_set_prior(reals: int, pairs: int) -> float:
    """Return the density of an unordered set: reals! pairs! 2^−reals (2/π)^pairs / (⌊k/2⌋ + 1)."""
    orderings = math.lgamma(reals + 1.0) + math.lgamma(pairs + 1.0)
    volume = reals * math.log(2) + pairs * math.log(math.pi / 2)
    return orderings - volume - math.log(reals // 2 + pairs + 1.0)


@kernel
def from_roots(roots: Array, edges: Array) -> tuple[Array, Array]:
    """Return the coefficients, padded with zeros, and the order of each set."""
    keep_small()
    a, orders = np.zeros(roots.shape), np.zeros((len(roots), len(edges) - 1), np.int64)
    for row in range(len(roots)):
        for block in range(len(edges) - 1):
            first, order = edges[block], 0
            for root in roots[row, first : edges[block + 1]]:
                if np.isnan(root.real):
                    continue
                is_pair = root.imag > 0
                linear = 2 * root.real if is_pair else root.real
                square = -(root.real**2 + root.imag**2) if is_pair else 0.0
                order += 1 + is_pair
                for j in range(order - 1, -1, -1):
                    one_back = a[row, first + j - 1] if j > 0 else -1.0
                    two_back = a[row, first + j - 2] if j > 1 else -1.0 * j
                    a[row, first + j] -= linear * one_back + square * two_back
            orders[row, block] = order
    return a, orders


def to_roots(coefficients: Array, edges: Array) -> Array:
    """Undo `from_roots`, for polynomials of full order."""
    blocks = np.split(coefficients, edges[1:-1], axis=1)
    roots = np.hstack([inverse_roots(block) for block in blocks])
    return np.where(roots.imag < 0, np.nan, roots)


@kernel
def log_induced_prior(roots: Array, edges: Array) -> Array:
    """Return the density that the prior on roots gives to the coefficients.

    The Jacobian is 2^pairs Π_{i<j} |λ_i − λ_j|, so the density is infinite at a repeated root.
    """
    keep_small()
    logs = np.zeros(len(roots))
    for row in range(len(roots)):
        for block in range(len(edges) - 1):
            own, jacobian = roots[row, edges[block] : edges[block + 1]], 1.0
            for i in range(len(own)):
                if np.isnan(own[i].real):
                    continue
                if own[i].imag > 0:
                    jacobian *= 4 * own[i].imag
                for j in range(i):
                    if not np.isnan(own[j].real):
                        gap = abs(own[i] - own[j])
                        if own[i].imag > 0 or own[j].imag > 0:
                            gap *= abs(own[i] - own[j].conjugate())
                        jacobian *= gap * gap if own[i].imag > 0 and own[j].imag > 0 else gap
            reals, pairs = tally(own)
            logs[row] += log_set_prior(reals, pairs) - np.log(jacobian)
    return logs


@kernel
def from_slots(slots: Array) -> Array:
    """Return the coefficients of the polynomial in each row."""
    keep_small()
    half, result = slots.shape[1] // 2, np.empty_like(slots)
    factor = np.empty(2, slots.dtype)
    for row in range(len(slots)):
        a = slots[row, 2 * half :]
        for j in range(half):
            centre, gap = slots[row, j], slots[row, half + j]
            room = 1 - centre if centre.real > 0 else 1 + centre
            signed_square = room * room if gap.real >= 0 else centre * centre - 1
            factor[0], factor[1] = 2 * centre, gap * gap * signed_square - centre * centre
            a = product(a, factor, 1)
        for j in range(len(a)):
            result[row, j] = a[j]
    return result


def to_slots(roots: Array, rng: np.random.Generator) -> Array:
    """Deal each row's one set into slots, in any of the equivalent ways with equal probability."""
    half, rows = roots.shape[1] // 2, np.arange(len(roots))[:, None]
    is_pair = roots.imag > 0
    # Pairs come first, then the real roots in a random order, then the empty places.
    ranks = rng.random(roots.shape) - is_pair + np.isnan(roots)
    roots, pairs = roots[rows, ranks.argsort(axis=1)], is_pair.sum(axis=1, keepdims=True)
    slot = rng.permuted(np.tile(np.arange(half), (len(roots), 1)), axis=1)
    first = roots[rows, np.where(slot < pairs, slot, 2 * slot - pairs)]
    second = roots[rows, np.where(slot < pairs, slot, 2 * slot - pairs + 1)]
    centres = (first + second).real / 2
    gaps = np.abs(first - second) / 2 / (1 - np.abs(centres)) - first.imag / np.sqrt(1 - centres**2)
    last = roots[rows, np.arange(2 * half, roots.shape[1]) - pairs].real
    return np.hstack([centres, gaps, last])


def draw_slots(rng: np.random.Generator, shape: tuple[int, ...], order: int) -> Array:
    """Draw slots from the prior."""
    size = (*shape, order // 2)
    # A uniform chance, shared by the slots, makes the number of pairs uniform.
    is_pair = rng.random(size) < rng.random((*shape, 1))
    centres = np.where(is_pair, 2 * rng.beta(1.5, 1.5, size) - 1, rng.triangular(-1, 0, 1, size))
    gaps = np.where(is_pair, -1, 1) * rng.random(size)
    return np.concatenate([centres, gaps, rng.uniform(-1, 1, (*shape, order % 2))], axis=-1)
