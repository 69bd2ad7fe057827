"""Generalised least squares for a system of equations, from cross products alone.

Rows with the same observed outputs share a precision W. With X_i the block design of row i, the
deviance Σ_i (y_i − X_i u)′ W (y_i − X_i u) then depends on them only through the cross products of
their columns, so conditioning on a covariance costs the same for any number of rows.

The coefficients u are extended by a last element −1, so that the quadratic form of one matrix
holds the precision, the normal equations and the sum of squares. Triangles are upper ones.

The kernels come first: conditioning on one covariance, then fitting many submodels by EM (Dempster,
Laird and Rubin, 1977). `Patterns` and `Reduced` prepare well-conditioned cross products for them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesmodels.numerics.arrays import Array, blocks
from bayesmodels.numerics.jit import keep_small, kernel
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular, log_determinant
from bayesmodels.numerics.linear_algebra import (
    back_substitute,
    cholesky_in_place,
    invert_factored,
    multiply,
)

PRIOR_DF = 2.0
"""ν in the prior of Huang and Wand (2013). At 2, every correlation is uniform on (−1, 1)."""
# The kinds of covariance, as integers that a kernel can take.
KNOWN, DIAGONAL, FULL = range(3)
MAX_INFLATION = 1e9
"""A covariance counts as singular if the other errors leave so small a part of one's variance."""
# EM is slow when most of an output is missing, but a round costs only microseconds.
_MAX_ROUNDS = 50_000


class Moments(NamedTuple):
    """The cross products of some columns, within each pattern of observed outputs.

    A column enters one equation, multiplied by its owner among the extended coefficients.
    """

    grams: Array
    equation: Array
    owner: Array
    observed: Array
    counts: Array


@kernel
def invert_observed(covariance: Array, observed: Array, work: Array, precision: Array) -> float:
    """Invert the observed block, with zeros elsewhere; return that block's log determinant."""
    size = len(observed)
    for i in range(size):
        for j in range(i, size):
            work[i, j] = covariance[i, j] if observed[i] and observed[j] else 1.0 * (i == j)
    log_determinant = cholesky_in_place(work, size)
    invert_factored(work, size, precision)
    for i in range(size):
        if not observed[i]:
            precision[i, i] = 0.0
    return log_determinant


@kernel
def condition(
    moments: Moments, prior: Array, covariance: Array, work: Array, precisions: Array, form: Array
) -> tuple[float, float]:
    """Factor the coefficients' posterior into ``form``, and write each pattern's precision.

    Return the log of likelihood × exp(−prior's form / 2) at its mode, and log det of its Hessian.
    """
    grams, equation, owner, observed, counts = moments
    size, deviance = len(prior) - 1, 0.0
    for i in range(size + 1):
        for j in range(size + 1):
            form[i, j] = prior[i, j]
    for p in range(len(grams)):
        deviance += counts[p] * invert_observed(covariance, observed[p], work, precisions[p])
        for j in range(len(covariance)):
            deviance += counts[p] * observed[p, j] * math.log(2 * math.pi)
        for a in range(len(owner)):
            target, weights, products = form[owner[a]], precisions[p, equation[a]], grams[p, a]
            for b in range(len(owner)):
                target[owner[b]] += weights[equation[b]] * products[b]
    log_det_hessian = cholesky_in_place(form, size)
    return -(deviance + max(form[size, size], 0.0)) / 2, log_det_hessian


@kernel
def residual_products(moments: Moments, pattern: int, second: Array, cross: Array) -> None:
    """Write one pattern's E′E, given the second moments of the extended coefficients."""
    grams, equation, owner, _, _ = moments
    cross.fill(0.0)
    for a in range(len(owner)):
        target, weights, products = cross[equation[a]], second[owner[a]], grams[pattern, a]
        for b in range(len(owner)):
            target[equation[b]] += weights[owner[b]] * products[b]


@kernel
def expected_products(moments: Moments, second: Array, covariance: Array) -> Array:
    """Return E′E over all the rows, with the gaps' share in expectation: the E step of EM.

    With W the precision of a pattern's n rows, they add Σ W (E′E W − n) Σ + n Σ.
    """
    keep_small()
    size = len(covariance)
    total, cross = np.zeros((size, size)), np.empty((size, size))
    work, precision = np.empty((size, size)), np.empty((size, size))
    for p in range(len(moments.counts)):
        residual_products(moments, p, second, cross)
        share, count = cross, 0.0
        if not moments.observed[p].all():
            invert_observed(covariance, moments.observed[p], work, precision)
            inner, count = multiply(cross, precision), moments.counts[p]
            for j in range(size):
                inner[j, j] -= count
            share = multiply(multiply(multiply(covariance, precision), inner), covariance)
        for i in range(size):
            for j in range(size):
                total[i, j] += (share[i, j] + share[j, i]) / 2 + count * covariance[i, j]
    return total


@kernel
def log_densities(moments: Moments, prior: Array, covariances: Array, values: Array) -> Array:
    """Return log likelihood × exp(−prior's form / 2) at each covariance and row of coefficients.

    If ``values`` has no rows, the coefficients are integrated out.
    """
    logs, size, width = np.empty(len(covariances)), covariances.shape[1], len(prior) - 1
    work, precisions = np.empty((size, size)), np.empty((len(moments.counts), size, size))
    form = np.empty(prior.shape)
    for i in range(len(logs)):
        log, log_det_hessian = condition(moments, prior, covariances[i], work, precisions, form)
        if not len(values):
            log += (width * math.log(2 * math.pi) - log_det_hessian) / 2
        for row in range(width if len(values) else 0):
            error = -form[row, width]
            for column in range(row, width):
                error += form[row, column] * values[i, column]
            log -= error * error / 2
        logs[i] = log if log < np.inf else -np.inf
    return logs


@kernel
def draw_coefficients(moments: Moments, prior: Array, covariances: Array, noise: Array) -> None:
    """Turn each row of standard normal noise into coefficients, given that row's covariance."""
    size, width = covariances.shape[1], len(prior) - 1
    work, precisions = np.empty((size, size)), np.empty((len(moments.counts), size, size))
    form = np.empty(prior.shape)
    for i in range(len(noise)):
        condition(moments, prior, covariances[i], work, precisions, form)
        for j in range(width):
            noise[i, j] += form[j, width]
        back_substitute(form, noise[i], width)


@kernel
def invert_each(covariances: Array) -> tuple[Array, Array]:
    """Return the inverses and the log determinants of positive definite matrices."""
    keep_small()
    inverses, logs = np.empty(covariances.shape), np.empty(len(covariances))
    work, everything = np.empty(covariances.shape[1:]), np.ones(covariances.shape[1], np.bool_)
    for i in range(len(logs)):
        logs[i] = invert_observed(covariances[i], everything, work, inverses[i])
    return inverses, logs


@kernel
def _block(matrix: Array, kept: Array, block: Array) -> Array:
    keep_small()
    for i in range(len(kept)):
        for j in range(len(kept)):
            block[i, j] = matrix[kept[i], kept[j]]
    return block


@kernel
def _marked(marks: Array) -> Array:
    keep_small()
    places, count = np.empty(len(marks), dtype=np.int64), 0
    for i in range(len(marks)):
        places[count] = i
        count += marks[i]
    return places[:count]


@kernel
def _restricted(moments: Moments, present: Array) -> Moments:
    """Keep the columns whose owners are present."""
    keep_small()
    places, marks = np.zeros(len(present), np.uint64), np.empty(len(moments.owner), np.bool_)
    for i in range(1, len(present)):
        places[i] = places[i - 1] + np.uint64(present[i - 1])
    for a in range(len(marks)):
        marks[a] = present[moments.owner[a]]
    kept = _marked(marks)
    grams = np.empty((len(moments.counts), len(kept), len(kept)))
    equation, owner = np.empty(len(kept), np.uint64), np.empty(len(kept), np.uint64)
    for p in range(len(grams)):
        _block(moments.grams[p], kept, grams[p])
    for a in range(len(kept)):
        equation[a], owner[a] = moments.equation[kept[a]], places[moments.owner[kept[a]]]
    return Moments(grams, equation, owner, moments.observed, moments.counts)


@kernel
def _prior_constant(prior: Array, present: Array, proper: Array) -> float:
    """Return the log of the factor that makes exp(−prior's form / 2) a density."""
    keep_small()
    marks = present.copy()
    for i in range(len(marks)):
        marks[i] &= proper[i]
    kept = _marked(marks)
    form, size = _block(prior, kept, np.empty((len(kept), len(kept)))), len(kept) - 1
    return (cholesky_in_place(form, size) + form[size, size] - size * math.log(2 * math.pi)) / 2


@kernel
def _alternate(
    moments: Moments, prior: Array, scales: Array, kind: int, integrate: bool, covariance: Array
) -> float:
    """Move ``covariance`` to its best value; return the log likelihood there, or NaN."""
    keep_small()
    size, outputs = len(prior) - 1, len(covariance)
    form, second, u = np.empty(prior.shape), np.empty(prior.shape), np.empty(size + 1)
    work, precision = np.empty((outputs, outputs)), np.empty((outputs, outputs))
    precisions = np.empty((len(moments.counts), outputs, outputs))
    block, everything = outputs if kind == FULL else 1, np.ones(outputs, dtype=np.bool_)
    df = moments.counts.sum() + (PRIOR_DF + block - 1 if len(scales) else 0.0)
    tolerance, last = 1e-4 if integrate else 1e-10, np.inf
    for _ in range(_MAX_ROUNDS):
        log, log_det_hessian = condition(moments, prior, covariance, work, precisions, form)
        if integrate:
            log += (size * math.log(2 * math.pi) - log_det_hessian) / 2
        if kind == KNOWN or abs(log - last) < tolerance + 1e-14 * abs(log):
            break
        last, u[size] = log, -1.0
        for i in range(size):
            u[i] = form[i, size]
        back_substitute(form, u, size)
        second.fill(0.0)
        if integrate:
            invert_factored(form, size, second)
        for i in range(size + 1):
            for j in range(size + 1):
                second[i, j] += u[i] * u[j]
        scatter = expected_products(moments, second, covariance)
        invert_observed(covariance, everything, work, precision)
        for j in range(outputs):
            if not integrate and not 0 < precision[j, j] * covariance[j, j] < MAX_INFLATION:
                return np.nan
            if len(scales):
                rate = PRIOR_DF * precision[j, j] + 1 / scales[j] ** 2
                scatter[j, j] += PRIOR_DF * (PRIOR_DF + block) / rate
        for i in range(outputs):
            for j in range(outputs):
                covariance[i, j] = scatter[i, j] / df if i == j or kind == FULL else 0.0
    return log


@kernel
def fit_subsets(
    moments: Moments,
    prior: Array,
    proper: Array,
    scales: Array,
    kind: int,
    integrate: bool,
    present: Array,
) -> tuple[Array, Array]:
    """Fit the submodels whose extended coefficients are marked in the rows of ``present``.

    Return each one's log likelihood and covariance. With ``integrate``, the coefficients are
    integrated over their prior, which covers the ``proper`` ones, and Σ is at its posterior mode
    against the invariant measure. A known covariance is the identity.
    """
    keep_small()
    outputs = moments.observed.shape[1]
    logs, covariances = np.empty(len(present)), np.zeros((len(present), outputs, outputs))
    for i in range(len(present)):
        for j in range(outputs):
            covariances[i, j, j] = 1.0
        kept = _marked(present[i])
        own = _block(prior, kept, np.empty((len(kept), len(kept))))
        smaller = _restricted(moments, present[i])
        logs[i] = _alternate(smaller, own, scales, kind, integrate, covariances[i])
        if integrate:
            logs[i] += _prior_constant(prior, present[i], proper)
    return logs, covariances


@dataclass(frozen=True, eq=False)
class Patterns:
    """The triangular factor of [X Y] for each pattern of observed outputs, one below another."""

    factor: Array
    ends: Array
    observed: Array
    counts: Array
    equation: Array
    """The equation of each column of X."""

    @classmethod
    def of(cls, matrix: Array, values: Array, equation: Array) -> "Patterns":
        """Group the rows. Where an output is NaN, it and its equation's columns count as 0."""
        seen, factors = ~np.isnan(values), []
        keys = seen @ (1 << np.arange(seen.shape[1]))
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        groups = np.split(np.argsort(keys, kind="stable"), np.cumsum(counts)[:-1])
        some = seen[firsts].any(axis=1)
        firsts, counts = firsts[some], counts[some]
        for rows in (group for group, wanted in zip(groups, some, strict=True) if wanted):
            part = slice(None) if len(rows) == len(values) else rows
            used = np.append(seen[rows[0], equation], seen[rows[0]])
            block = np.asfortranarray(np.hstack([matrix[part], values[part]]))
            block[:, ~used] = 0.0
            factors.append(linalg.qr(block, overwrite_a=True, mode="raw", check_finite=False)[1])
        ends = np.cumsum([len(factor) for factor in factors])
        return cls(np.vstack(factors), ends, seen[firsts], counts.astype(float), equation)

    def tables(self, offset: Array, basis: Array) -> list[Array]:
        """Return each equation's [X y] in β, where X has the coefficients offset + basis β."""
        tables = []
        for j in range(self.observed.shape[1]):
            own = np.flatnonzero(self.equation == j)
            design, response = self.factor[:, own], self.factor[:, len(self.equation) + j]
            tables.append(np.column_stack([design @ basis[own], response - design @ offset[own]]))
        return tables

    def whitened(self, offset: Array, basis: Array, covariance: Array) -> LeastSquares:
        """Do as `whitened` does on the rows themselves, for one covariance."""
        table = np.stack(self.tables(offset, basis), axis=1)
        seen = np.repeat(self.observed, np.diff(self.ends, prepend=0), axis=0)
        found = whitened(lambda rows: table[rows], seen, covariance[None], table.shape[2])
        log_volume = (
            2 * self.counts @ log_determinant(_observed_chols(covariance[None], self.observed))
        )
        return LeastSquares(found.factor, int(self.counts @ self.observed.sum(axis=1)), -log_volume)

    def reduced(self, offset: Array, basis: Array, anchors: Array) -> "Reduced":
        return Reduced.of(
            self.tables(offset, basis), self.ends, self.observed, self.counts, anchors
        )


@dataclass(frozen=True, eq=False)
class Reduced:
    """A system in u, where β = centre + cov_factor · u, with its outputs divided by ``units``."""

    moments: Moments
    centre: Array
    cov_factor: Array
    units: Array

    @classmethod
    def of(
        cls,
        tables: Sequence[Array],
        ends: Array,
        observed: Array,
        counts: Array,
        anchors: Array,
        known_units: Array | None = None,
    ) -> "Reduced":
        """Take the ``anchors`` of each equation out of its other columns, and scale them all.

        Any other coefficient is then 0 exactly when its u is, and the only coefficients that
        enter several equations are still the tied ones.
        """
        size, rows = len(anchors), counts @ observed
        touches = np.array([block[:, :-1].any(axis=0) for block in tables])
        private = touches & anchors & (touches.sum(axis=0) == 1)
        change, units, columns = np.eye(size + 1), np.ones(len(tables)), []
        for j, block in enumerate(tables):
            own, rest = np.flatnonzero(private[j]), np.append(touches[j] & ~private[j], True)
            q, r = np.linalg.qr(block[:, own])
            along, inverse = q.T @ block[:, rest], invert_triangular(r)
            left = block[:, rest] - q @ along
            length = np.linalg.norm(left[:, -1])
            is_noise = length > 1e-14 * np.linalg.norm(block[:, -1])
            units[j] = (length if is_noise else np.linalg.norm(block[:, -1]) or 1) / rows[j] ** 0.5
            units[j] = units[j] if known_units is None else known_units[j]
            change[np.ix_(own, own)], change[np.ix_(own, rest)] = inverse, -inverse @ along
            columns.append((np.hstack([q, left]) / units[j], np.append(own, np.flatnonzero(rest))))
        table, owner = np.hstack([c for c, _ in columns]), np.concatenate([o for _, o in columns])
        equation = np.repeat(np.arange(len(tables)), [len(o) for _, o in columns])
        lengths = np.sqrt(np.bincount(owner, np.sum(table**2, axis=0), size + 1))
        lengths[-1], lengths[lengths == 0] = 1.0, 1.0
        grams = np.array([part.T @ part for part in np.split(table / lengths[owner], ends[:-1])])
        moments = Moments(
            grams, equation.astype(np.uint64), owner.astype(np.uint64), observed, counts
        )
        return cls(moments, -change[:-1, -1], (change / lengths)[:-1, :-1], units)

    @property
    def scales(self) -> Array:
        """The units of each element of a covariance."""
        return np.outer(self.units, self.units)

    @property
    def log_units(self) -> float:
        """What the units of the outputs take from a log likelihood."""
        return float(self.moments.counts @ self.moments.observed @ np.log(self.units))

    @property
    def work(self) -> int:
        """Roughly, the multiplications that conditioning on one covariance takes."""
        patterns, outputs = self.moments.observed.shape
        return 2 * self.moments.grams.size + len(self.centre) ** 3 // 6 + 10 * patterns * outputs**3

    def form(self, rows: Array) -> Array:
        """Restate the sum of squares of rows · (β, −1) as a quadratic form in (u, −1)."""
        design = rows[:, :-1]
        moved = np.column_stack([design @ self.cov_factor, rows[:, -1] - design @ self.centre])
        return moved.T @ moved


def whitened(
    table: Callable[[slice], Array], seen: Array, covariances: Array, width: int
) -> LeastSquares:
    """Turn generalised least squares into ordinary, with one covariance or one for each row.

    ``table`` gives some rows of [X y], in the shape (rows, outputs, ``width``).
    """
    factor, log_volume = np.zeros((width, width)), 0.0
    for rows in blocks(len(seen), seen.shape[1] * max(width, seen.shape[1])):
        weights, log = whitening(
            covariances[rows] if len(covariances) > 1 else covariances, seen[rows]
        )
        block = weights @ np.where(seen[rows, :, None], table(rows), 0.0)
        factor = np.linalg.qr(np.vstack([factor, block.reshape(-1, width)]), mode="r")
        log_volume += log
    return LeastSquares(factor, int(seen.sum()), -log_volume)


def whitening(covariances: Array, seen: Array) -> tuple[Array, float]:
    """Return the matrix that whitens each row, if its gaps hold 0, and Σ log det covariance."""
    chols = _observed_chols(covariances, seen)
    return invert_triangular(chols.mT).mT, float(2 * log_determinant(chols).sum())


def _observed_chols(covariances: Array, seen: Array) -> Array:
    """Factor each row's covariance, with an independent unit variance in place of each gap."""
    both = seen[:, None] & seen[..., None]
    return np.linalg.cholesky(np.where(both, covariances, np.eye(seen.shape[1])))
