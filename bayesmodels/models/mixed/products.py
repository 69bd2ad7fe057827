"""The cross-products of a linear mixed model, from which its random effects are integrated out.

With V = I + Σ Zₖ (I ⊗ Gₖ) Zₖ′, where Gₖ = ΛₖΛₖ′ is a term's covariance over σ², the likelihood
needs only log |V| and W′V⁻¹W, for W = [X y]. Both come of eliminating one term after another in the
mixed model equations (Bates, Mächler, Bolker and Walker, 2015, "Fitting linear mixed-effects
models using lme4", Journal of Statistical Software 67).

The first step takes the largest grouping factor, whose levels share no rows. If level j has the
columns Zⱼ = QⱼRⱼ, and Uⱼ = Qⱼ′Wⱼ, where W now holds the other terms' columns too, then

    W′V⁻¹W = (what is left of W′W within the levels) + Σⱼ Uⱼ′ (I + Rⱼ G Rⱼ′)⁻¹ Uⱼ.

Nothing is subtracted, so a huge variance costs no digits. Levels that have the same Rⱼ are summed
beforehand, so in a balanced design the cost does not grow with their number. The other terms are
eliminated by Cholesky's method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesmodels.errors import InputError
from bayesmodels.inputs.random_terms import Grouping, RandomTerm, sparse_columns
from bayesmodels.models.mixed import stacks
from bayesmodels.numerics.arrays import Array

MAX_CROSSED = 5000
"""The most effects outside the largest grouping factor. Their matrix then takes 200 MB."""
NO_RESIDUAL = 1e-22
"""A residual with less than this share of the squares that the fixed terms leave is rounding."""
# So is one with less than this share of the squares that it was subtracted from.
_CANCELLED = 1e-14
# The eigenvectors of so many columns take about as long as a search for the mode.
_MAX_SOLVED = 300
# A term with more effects than this is costly to eliminate.
_MANY_EFFECTS = 32
# A direction of a level's columns with less than this share of the largest square is rounding.
_NEGLIGIBLE = 1e-10
# Levels whose cross-products agree to so many decimals count as alike.
_DECIMALS = 12
# The most products Uⱼ′Uⱼ that are summed and stored beforehand.
_MAX_STORED = 2**23
# BLAS outruns a sparse product once this share of the entries are not 0.
_DENSE_SHARE = 0.15
# The numbers in the levels' matrices, and in the crossed ones, that are worked on at once.
_LEVEL_VALUES = 2**18
_CROSSED_VALUES = 2**18

type Factors = Sequence[Array]
"""For each term, a stack of Λ. A stack of one stands for as many as the others have."""


class Reduced(NamedTuple):
    """log |V| and W′V⁻¹W at each of some points, for the terms eliminated so far."""

    log_det: Array
    squares: Array


def covariance_entries(terms: Sequence[RandomTerm], factors: Factors) -> Array:
    """Return the `RandomTerm.entries` of every term's G, with a column for each point."""
    parts = []
    for term, factor in zip(terms, factors, strict=True):
        if term.is_correlated:
            parts.append(stacks.gram(factor).reshape(len(factor), -1).T)
        else:
            parts.append(np.diagonal(factor, axis1=1, axis2=2).T ** 2)
    return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class _Layout:
    """Some terms whose levels each lie within one level, or block, of a grouping factor."""

    members: tuple[int, ...]
    count: int
    spans: tuple[slice, ...]
    """The columns of a block that each member has: room for as many levels as any block holds."""
    places: tuple[Array, ...]
    """For each member, level and column, its place among the columns of all the blocks."""

    @property
    def width(self) -> int:
        return self.spans[-1].stop

    @classmethod
    def of(cls, terms: Sequence[RandomTerm], outer: Grouping, with_nested: bool) -> Self:
        members, spans, blocks, positions = [], [], [], []
        start = 0
        for k, term in enumerate(terms):
            block = term.grouping.by_level(outer.codes)
            if block is None or (len(block) > outer.count and not with_nested):
                continue
            order = np.argsort(block, kind="stable")
            slots = np.empty_like(block)
            slots[order] = np.arange(len(block)) - np.searchsorted(block[order], block[order])
            members.append(k)
            blocks.append(block[:, None])
            positions.append(start + slots[:, None] * term.width + np.arange(term.width))
            spans.append(slice(start, start + (int(slots.max()) + 1) * term.width))
            start = spans[-1].stop
        places = (block * start + at for block, at in zip(blocks, positions, strict=True))
        return cls(tuple(members), outer.count, tuple(spans), tuple(places))

    @classmethod
    def cheapest(cls, terms: Sequence[RandomTerm]) -> Self:
        """Choose the blocks. Those of schools may take in their classes, if these are few."""

        def cost(layout: _Layout) -> float:
            crossed = sum(t.size for k, t in enumerate(terms) if k not in layout.members)
            # LAPACK does some 60 steps of the crossed matrix in the time of one on a block.
            return 60.0 * layout.count * layout.width**3 + crossed**3 + 400.0 * crossed**2

        groupings = dict.fromkeys(term.grouping for term in terms)
        return min(
            (cls.of(terms, g, nested) for g in groupings for nested in (False, True)), key=cost
        )


def block_diagonal(blocks: Array) -> sparse.bsr_array:
    """Put a stack of square matrices along a diagonal."""
    count = len(blocks)
    return sparse.bsr_array((np.ascontiguousarray(blocks), np.arange(count), np.arange(count + 1)))


@dataclass(frozen=True, eq=False)
class _Blocks:
    """The first step of the elimination."""

    layout: _Layout
    terms: tuple[RandomTerm, ...]
    patterns: Array
    """Which of the distinct Rⱼ each block has."""
    roots: Array
    """The distinct Rⱼ."""
    of_crossed: sparse.csr_array
    """The Uⱼ of the other terms' columns, one below another."""
    of_fixed: Array
    """Those of [X y]."""

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self.patterns)

    @cached_property
    def _own(self) -> tuple[Array, Array, Array]:
        """A triangle of a block's matrix."""
        return stacks.triangle(self.layout.width)

    @cached_property
    def _loadings(self) -> Array:
        """The matrix that turns `covariance_entries` into a triangle of every R G R′."""
        (count, width, _), (first, second, _) = self.roots.shape, self._own
        parts = []
        for term, span in zip(self.terms, self.layout.spans, strict=True):
            own = self.roots[:, :, span].reshape(count, width, -1, term.width)
            rows, columns = term.entries
            whole = np.einsum("cise,cjse->ijce", own[..., rows], own[..., columns])
            parts.append(whole[first, second])
        return np.concatenate(parts, axis=-1).reshape(len(first) * count, -1)

    def _inverses(self, factors: Factors) -> tuple[Array, Array]:
        """Return log |V|, and (I + R G R′)⁻¹ by entry of its triangle, pattern and point."""
        first, _, places = self._own
        entries = covariance_entries(self.terms, [factors[k] for k in self.layout.members])
        triangles = (self._loadings @ entries).reshape(len(first), len(self.roots), -1)
        for place in places.diagonal():
            triangles[place] += 1.0
        return self._counts @ stacks.invert_in_place(triangles, places), triangles

    @cached_property
    def _projections(self) -> Array | sparse.csr_array:
        """Every Uⱼ, one below another."""
        rows, crossed = self.of_crossed.shape
        filled = self.of_crossed.nnz + self.of_fixed.size
        if filled >= _DENSE_SHARE * (rows * crossed + self.of_fixed.size):
            return np.hstack([self.of_crossed.toarray(), self.of_fixed])
        return sparse.hstack([self.of_crossed, sparse.csr_array(self.of_fixed)], format="csr")

    @cached_property
    def _upper(self) -> tuple[Array, Array, Array]:
        """A triangle of W′V⁻¹W."""
        return stacks.triangle(self._projections.shape[1])

    @cached_property
    def _sums(self) -> Array | sparse.csr_array | None:
        """The matrix that turns `_inverses` into that, unless it is too large."""
        count, width, _ = self.roots.shape
        size = self._projections.shape[1]
        by_block = self._projections.reshape((self.layout.count, width * size))
        values = count * (width * size) ** 2 / 2
        if not sparse.issparse(by_block):
            return self._dense_sums(by_block) if values <= _MAX_STORED else None
        by_block = sparse.csr_array(by_block)
        values = min(values, np.sum(np.diff(by_block.indptr) ** 2.0) / 2)
        return self._sparse_sums(by_block) if values <= _MAX_STORED else None

    def _dense_sums(self, by_block: Array) -> Array:
        count, width, _ = self.roots.shape
        rows, columns, places = self._upper
        order, starts = np.argsort(self.patterns), np.cumsum(self._counts) - self._counts
        sums = np.empty((len(rows), width, width, count))
        for blocks in np.unique(self._counts):
            chosen = np.flatnonzero(self._counts == blocks)
            alike = by_block[order[starts[chosen, None] + np.arange(blocks)]]
            products = (alike.mT @ alike).reshape(len(chosen), width, len(places), width, -1)
            sums[..., chosen] = products[:, :, rows, :, columns].transpose(0, 2, 3, 1)
        first, second, _ = self._own
        folded = sums[:, first, second] + (first < second)[:, None] * sums[:, second, first]
        return folded.reshape(len(rows), -1)

    def _sparse_sums(self, by_block: sparse.csr_array) -> sparse.csc_array:
        count, width, _ = self.roots.shape
        rows, _, places = self._upper
        size, length = len(places), by_block.shape[1]
        # With columns of its own for each pattern, one product sums within the patterns.
        shifts = np.repeat(self.patterns * length, np.diff(by_block.indptr))
        parts = by_block.data, by_block.indices + shifts, by_block.indptr
        apart = sparse.csr_array(parts, shape=(by_block.shape[0], count * length))
        products = (apart.T @ by_block).tocoo()
        pattern, a, i = np.unravel_index(products.row, (count, width, size))
        b, j = np.divmod(products.col, size)
        pairs = self._own[2]
        where = places[i, j][i <= j], (pairs[a, b] * count + pattern)[i <= j]
        shape = len(rows), (pairs.max() + 1) * count
        return sparse.csc_array((products.data[i <= j], where), shape)

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that a point takes."""
        count, width, _ = self.roots.shape
        size = self._projections.shape[1]
        work = self._projections if self._sums is None else self._sums
        products = work.size * (size if self._sums is None else 1)
        return count * (width + 1) ** 3 + products / (1 if sparse.issparse(work) else 15)

    def between(self, factors: Factors) -> Reduced:
        """Return log |V| and Σⱼ Uⱼ′ (I + Rⱼ G Rⱼ′)⁻¹ Uⱼ."""
        log_det, inverses = self._inverses(factors)
        if self._sums is not None:
            weights, places = inverses.reshape(-1, len(log_det)), self._upper[2]
            if len(places) > _MANY_EFFECTS:  # LAPACK wants each point's matrix in one piece.
                return Reduced(log_det, (weights.T @ self._sums.T).take(places, axis=1))
            return Reduced(log_det, (self._sums @ weights).take(places, axis=0).transpose(2, 0, 1))
        projections, sums = self._projections, []
        for by_pattern in inverses[self._own[2]].transpose(3, 2, 0, 1):
            found = projections.T @ (block_diagonal(by_pattern[self.patterns]) @ projections)
            sums.append(found.toarray() if sparse.issparse(found) else found)
        return Reduced(log_det, np.array(sums))

    def draw(
        self, factors: Factors, weights: Array, sigma: Array, rng: np.random.Generator
    ) -> list[Array]:
        """Draw the members' effects, given that W · weights is what they and the noise explain.

        A draw of the prior is moved by the regression on what it leaves unexplained, which needs no
        other factorisation than the density's.
        """
        shape = self.layout.count, self.layout.width, len(weights)
        own = [factors[k] for k in self.layout.members]
        roots = self.roots[self.patterns]
        prior = self._times(own, sigma * rng.standard_normal(shape))
        gaps = (self._projections @ weights.T).reshape(shape) - roots @ prior
        gaps -= sigma * rng.standard_normal(shape)
        inverses = self._inverses(factors)[1][self._own[2][..., None], self.patterns]
        pulls = roots.mT @ np.einsum("abjt,jbt->jat", inverses, gaps)
        effects = prior + self._times([stacks.gram(factor) for factor in own], pulls)
        flat = effects.reshape(-1, len(weights))
        return [flat[places].transpose(2, 0, 1) for places in self.layout.places]

    def _times(self, matrices: Factors, vectors: Array) -> Array:
        """Multiply each level's part of some vectors by its term's matrix."""
        count, _, points = vectors.shape
        products = np.empty_like(vectors)
        for matrix, span in zip(matrices, self.layout.spans, strict=True):
            part = vectors[:, span].reshape(count, -1, matrix.shape[1], points)
            along = np.ascontiguousarray(matrix.transpose(1, 2, 0))
            products[:, span] = np.einsum("abt,jsbt->jsat", along, part).reshape(count, -1, points)
        return products


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """All that the likelihood needs of the rows."""

    terms: tuple[RandomTerm, ...]
    blocks: _Blocks | None
    crossed: tuple[int, ...]
    """The terms outside the blocks, the largest first. Their columns lead W, in this order."""
    within: Array
    """What is left of W′W within the blocks."""
    overlaps: tuple[Array, ...]
    """Each term's Z′[X y], by level and column."""

    @classmethod
    def of(cls, terms: Sequence[RandomTerm], fixed: Array, root_weights: Array) -> Self:
        """Sum over the rows. ``fixed`` is [X y], already times the roots of the rows' weights."""
        if not terms:
            return cls((), None, (), fixed.T @ fixed, ())
        layout = _Layout.cheapest(terms)
        others = [k for k in range(len(terms)) if k not in layout.members]
        crossed = tuple(sorted(others, key=lambda k: -terms[k].size))
        ends = np.cumsum([0, *(terms[k].size for k in crossed)])
        _require_few_crossed([terms[k] for k in crossed])
        places = dict(zip(layout.members, layout.places, strict=True))
        for k, start in zip(crossed, ends, strict=False):
            places[k] = start + np.arange(terms[k].size).reshape(terms[k].width, -1).T

        def columns(chosen: Sequence[int], width: int) -> sparse.csr_array:
            if not chosen:
                return sparse.csr_array((len(fixed), 0))
            values = np.hstack([terms[k].matrix for k in chosen]) * root_weights[:, None]
            where = np.hstack([places[k][terms[k].grouping.codes] for k in chosen])
            return sparse_columns(values, where, width)

        inner = columns(layout.members, layout.count * layout.width)
        outer = columns(crossed, ends[-1])
        patterns, roots, inverse_roots = block_roots(inner, layout.width)
        whiten = block_diagonal(inverse_roots[patterns])
        inner_fixed, outer_fixed = inner.T @ fixed, outer.T @ fixed
        of_fixed = whiten @ inner_fixed
        residuals = fixed - inner @ (whiten.T @ of_fixed)
        within = residuals.T @ residuals
        of_crossed = sparse.csr_array((len(of_fixed), 0))
        if crossed:
            of_crossed = sparse.csr_array(whiten @ (inner.T @ outer))
            corner = (outer.T @ outer).toarray() - _squares(of_crossed)
            side = outer.T @ residuals
            within = np.block([[corner, side], [side.T, within]])
        members = tuple(terms[k] for k in layout.members)
        blocks = _Blocks(layout, members, patterns, roots, of_crossed, of_fixed)
        overlaps = tuple(
            (outer_fixed if k in crossed else inner_fixed)[places[k]] for k in range(len(terms))
        )
        return cls(tuple(terms), blocks, crossed, within, overlaps)

    def substituted(self, transform: Array) -> Self:
        """Return the cross-products in which [X y] · transform stands for [X y]."""
        start = len(self.within) - len(transform)
        side = self.within[:start, start:] @ transform
        corner = transform.T @ self.within[start:, start:] @ transform
        blocks = self.blocks and replace(self.blocks, of_fixed=self.blocks.of_fixed @ transform)
        return replace(
            self,
            blocks=blocks,
            within=np.block([[self.within[:start, :start], side], [side.T, corner]]),
            overlaps=tuple(overlap @ transform for overlap in self.overlaps),
        )

    def is_perfect(self, rows: int) -> bool:
        """Tell whether the fixed and random columns give y exactly, with rows to spare.

        With many crossed effects that would take too long to find out, and the answer is no.
        """
        if self.blocks is None or len(self.within) > _MAX_SOLVED:
            return False
        values, vectors = np.linalg.eigh(self.within[:-1, :-1])
        is_real = values > _NEGLIGIBLE * values.max(initial=1.0)
        total = self.within[-1, -1]
        left = total - np.sum((self.within[-1, :-1] @ vectors)[is_real] ** 2 / values[is_real])
        rank = is_real.sum() + self.blocks.roots.any(axis=2)[self.blocks.patterns].sum()
        return bool(rank < rows and left < max(NO_RESIDUAL, _CANCELLED * total))

    @cached_property
    def _large(self) -> tuple[int, ...]:
        return tuple(k for k in self.crossed if self.terms[k].size > _MANY_EFFECTS)

    @property
    def costly_terms(self) -> tuple[int, ...]:
        """The terms that `start` eliminates."""
        return (*self.blocks.layout.members, *self._large) if self.blocks else ()

    @cached_property
    def cost(self) -> float:
        """Roughly the nanoseconds that `start` takes for a point."""
        large = sum(self.terms[k].size for k in self._large)
        return self.blocks.cost + 6 * large**2 + large**3 / 120 if self.blocks else 0.0

    @cached_property
    def batch(self) -> int:
        """How many points to take at once."""
        levels = self.blocks.roots.size if self.blocks else 1
        return max(min(_LEVEL_VALUES // levels, _CROSSED_VALUES // self.within.size), 1)

    @cached_property
    def finish_batch(self) -> int:
        """How many points to take at once in `finish`."""
        left = len(self.within) - sum(self.terms[k].size for k in self._large)
        return max(min(_CROSSED_VALUES // left**2, _LEVEL_VALUES // 64), 1)

    def reduce(self, factors: Factors) -> Reduced:
        """Return log |V| and [X y]′V⁻¹[X y]. With no terms, the stack has one of each."""
        return self.finish(self.start(factors), factors)

    def start(self, factors: Factors) -> Reduced:
        """Eliminate the `costly_terms`. No other term's factor is read."""
        return self._eliminated(self._without_blocks(factors), self._large, factors)[0]

    def finish(self, started: Reduced, factors: Factors) -> Reduced:
        """Eliminate the other terms."""
        return self._eliminated(started, self.crossed[len(self._large) :], factors)[0]

    def _without_blocks(self, factors: Factors) -> Reduced:
        if self.blocks is None:
            return Reduced(np.zeros(1), self.within[None])
        log_det, squares = self.blocks.between(factors)
        squares += self.within
        return Reduced(log_det, squares)

    def _eliminated(
        self, reduced: Reduced, chosen: Sequence[int], factors: Factors
    ) -> tuple[Reduced, list[Array]]:
        """Eliminate the terms whose columns lead; also return each one's Cholesky panel."""
        log_det, squares = reduced
        panels = []
        for k in chosen:
            size = self.terms[k].size
            panel = _scaled(squares, self.terms[k], factors[k])
            panel[:, range(size), range(size)] += 1.0
            panels.append(stacks.cholesky(panel))
            log_det = log_det + stacks.log_det(panels[-1])
            squares = squares[:, size:, size:] - stacks.gram(panels[-1][:, size:])
        return Reduced(log_det, squares), panels

    def draw_effects(
        self, factors: Factors, weights: Array, sigma: Array, rng: np.random.Generator
    ) -> list[Array]:
        """Draw each term's effects, by draw, level and column, from their exact posterior.

        [X y] · weights is the response less its fixed part, with a row of weights for each draw.
        """
        if self.blocks is None:
            return []
        effects: dict[int, Array] = {}
        panels: list[Array] = []
        if self.crossed:
            _, panels = self._eliminated(self._without_blocks(factors), self.crossed, factors)
        for k, panel in zip(self.crossed[::-1], panels[::-1], strict=True):
            term = self.terms[k]
            pulls = np.vecmat(weights, panel[:, term.size :])
            noise = sigma[:, None] * rng.standard_normal(pulls.shape)
            spherical = stacks.back_substitute(panel, pulls + noise)
            by_column = factors[k] @ spherical.reshape(len(weights), term.width, -1)
            effects[k] = by_column.mT
            weights = np.hstack([-by_column.reshape(len(weights), -1), weights])
        drawn = self.blocks.draw(factors, weights, sigma, rng)
        effects |= zip(self.blocks.layout.members, drawn, strict=True)
        return [effects[k] for k in range(len(self.terms))]


def _scaled(squares: Array, term: RandomTerm, factor: Array) -> Array:
    """Return the leading columns of some cross-products, with the term's ZΛ in place of its Z."""
    size, levels = term.size, term.grouping.count
    if not term.is_correlated:
        scales = np.diagonal(factor, axis1=1, axis2=2).repeat(levels, axis=1)
        scaled = squares[:, :, :size] * scales[:, None]
        scaled[:, :size] *= scales[:, :, None]
        return scaled
    # By symmetry the leading rows serve, and those take one long product for each point.
    factor = np.ascontiguousarray(factor)
    rows = factor.mT @ np.ascontiguousarray(squares[:, :size]).reshape(len(squares), term.width, -1)
    scaled = np.ascontiguousarray(rows.reshape(len(rows), size, -1).mT)
    by_row = scaled[:, :size].reshape(len(scaled), term.width, -1)
    scaled[:, :size] = (factor.mT @ by_row).reshape(-1, size, size)
    return scaled


def block_roots(columns: sparse.csr_array, width: int) -> tuple[Array, Array, Array]:
    """Return each block's pattern, and each pattern's R and the pseudo-inverse of its R′."""
    products = (columns.T @ columns).tocoo()
    squares = np.zeros((columns.shape[1], width))
    squares[products.row, products.col % width] = products.data
    squares = squares.reshape(-1, width * width)
    log_sizes = np.log2(np.maximum(squares.max(axis=1, keepdims=True), 1e-300)).round()
    keys = np.hstack([log_sizes, (squares / 2**log_sizes).round(_DECIMALS)]) + 0.0
    as_bytes = keys.view(f"V{keys.itemsize * keys.shape[1]}")[:, 0]
    _, first, patterns = np.unique(as_bytes, return_index=True, return_inverse=True)
    values, vectors = np.linalg.eigh(squares[first].reshape(-1, width, width))
    is_real = values > _NEGLIGIBLE * values[:, -1:]
    lengths = np.sqrt(np.where(is_real, values, 1.0))[:, :, None]
    axes = vectors.mT * is_real[:, :, None]
    return patterns, axes * lengths, axes / lengths


def _squares(columns: sparse.csr_array) -> Array:
    if columns.nnz < _DENSE_SHARE * np.prod(columns.shape):
        return (columns.T @ columns).toarray()
    dense = columns.toarray()
    return dense.T @ dense


def _require_few_crossed(terms: Sequence[RandomTerm]) -> None:
    if (total := sum(term.size for term in terms)) > MAX_CROSSED:
        raise InputError(
            f"Beside the largest grouping factor, the random terms have {total:,} effects, and "
            f"the limit is {MAX_CROSSED:,}. Most are those of {terms[0].grouping.name!r}. Drop "
            "some of its slopes, or fit a sample of its levels."
        )
