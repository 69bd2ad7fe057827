"""The prior on a mixed model's coefficients, given its variances.

Each has the form N (β − mean) ~ N(0, σ² Ω), where N holds the rows of the prior's
``precision_chol`` that are not flat. They differ in Ω.

Under a g-prior, N β are the slopes of orthonormal centred columns Q. Zellner's Ω = g I makes the
prior as wide as g times the sampling variance of least squares. With random terms that variance
has a part Q′Zₖ(I ⊗ Gₖ)Zₖ′Q from each, which falls with the Jₖ levels and not with the n rows. So

    Ω = g (I + Σₖ (Jₖ / n) Q′Zₖ(I ⊗ Gₖ)Zₖ′Q),

and g = n is still worth one row, and also one level. Scaled by σ alone, the prior would shrink a
difference between groups whose sd is many times σ.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Tensor
from bayesmodels.inputs.random_terms import RandomTerm
from bayesmodels.inputs.terms import Term
from bayesmodels.models.linear.coefficients import nearest_centre
from bayesmodels.models.linear.priors import (
    CoefficientPrior,
    NormalPrior,
    ZellnerPrior,
    log_flat_density,
)
from bayesmodels.models.linear.scales import declare_g, has_random_g
from bayesmodels.models.mixed import stacks
from bayesmodels.models.mixed.products import CrossProducts, Factors, Reduced, covariance_entries
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.g_mixtures import FixedG, InverseGammaG, Mixing
from bayesmodels.numerics.least_squares import DEPENDENT, LeastSquares, invert_triangular


@dataclass(frozen=True, eq=False)
class Block:
    """Effects ``rows · β`` that are independent N(0, g σ²), with g ~ InverseGamma(½, scale²/2)."""

    name: str
    rows: Array
    scale: float


@dataclass(frozen=True, eq=False)
class BlockPrior(ZellnerPrior):
    """A flat intercept, and a g of its own for each block of effects.

    This is the prior of Rouder, Morey, Speckman and Province (2012), "Default Bayes factors for
    ANOVA designs", Journal of Mathematical Psychology 56. Its ``mixing`` is not used.
    """

    blocks: tuple[Block, ...] = ()

    def _on(self, basis: Array) -> tuple[Block, ...]:
        """Restate the blocks in γ, where β = basis · γ, and drop those that are then 0."""
        if not self.blocks:
            return ()
        sizes = np.linalg.norm(np.vstack([b.rows for b in self.blocks]), axis=0) @ np.abs(basis)
        moved = (replace(block, rows=block.rows @ basis) for block in self.blocks)
        return tuple(block for block in moved if (np.abs(block.rows) > DEPENDENT * sizes).any())

    def subsets(self, columns: Array) -> Self:
        blocks = self._on(np.eye(len(self.mean))[:, columns])
        return replace(super().subsets(columns), blocks=blocks)

    def restrict(
        self, offset: Array, basis: Array, free: Array, gram_chol: Array, terms: Sequence[Term] = ()
    ) -> Self:
        """Keep each g for the effects that the equalities leave."""
        centre = nearest_centre(self.mean, offset, basis, self.precision_chol(gram_chol), ())
        return replace(self, mean=centre, blocks=self._on(basis))

    def scale_prior(self, factor: float) -> Self:
        return replace(self, blocks=tuple(replace(b, scale=factor * b.scale) for b in self.blocks))

    def precision_chol(self, gram_chol: Array) -> Array:
        root = np.zeros((len(self.mean),) * 2)
        if self.blocks:
            rows = np.vstack([block.rows for block in self.blocks])
            root[1:, 1:] = np.linalg.qr(rows[:, 1:], mode="r")
        return root


def positive_factor(squares: LeastSquares) -> Array:
    """Return the triangular factor of [X y] that has a positive diagonal."""
    return squares.factor * np.where(np.diag(squares.factor) < 0, -1.0, 1.0)[:, None]


def group_spread(
    terms: Sequence[RandomTerm], overlaps: Sequence[Array], directions: Array, rows: float
) -> Array:
    """Return the matrices which, weighted by `covariance_entries`, add up to Ω / g − I.

    ``directions`` are orthonormal columns in the span of the orthonormal X. ``overlaps`` begin
    with each term's Z′X, by level and column.
    """
    parts = [np.empty((0, directions.shape[1], directions.shape[1]))]
    for term, overlap in zip(terms, overlaps, strict=True):
        along = (overlap[..., : len(directions)] @ directions).transpose(1, 0, 2)
        first, second = term.entries
        parts.append(along[first].mT @ along[second] * (term.grouping.count / rows))
    return np.concatenate(parts)


def declared_entries(terms: Sequence[RandomTerm], factors: Sequence[Tensor]) -> Tensor:
    """Return the `covariance_entries` of the factors of a PyMC model."""
    pairs = zip(terms, factors, strict=True)
    return pt.concatenate([(factor @ factor.T)[term.entries] for term, factor in pairs])


def widened_root(
    root: Array, spread: Array, terms: Sequence[RandomTerm], factors: Sequence[Tensor]
) -> Tensor:
    """Return the root of a PyMC model's prior precision, given the `group_spread`."""
    added = (declared_entries(terms, factors)[:, None, None] * setting(spread)).sum(axis=0)
    covariance = setting(np.eye(spread.shape[1])) + added
    return _root_times(root, pt.linalg.cholesky(pt.linalg.inv(covariance)).T)


def _root_times(root: Array, upper: Tensor) -> Tensor:
    """Put ``upper`` · N in the place of N, the rows of a root that are not 0."""
    is_proper = root.any(axis=1)
    return setting(np.eye(len(root))[:, is_proper]) @ upper @ setting(root[is_proper])


@dataclass(frozen=True, eq=False)
class ConditionalPrior(ABC):
    """Ω as a function of the variances, and of the g's that the prior adds to them."""

    prior: CoefficientPrior
    squares: LeastSquares
    products: CrossProducts

    @cached_property
    def root(self) -> Array:
        """N, with a row of zeros for each flat direction."""
        return self.prior.precision_chol(self.squares.root)

    @cached_property
    def is_proper(self) -> Array:
        """Which rows of `root` are those of N."""
        return self.root.any(axis=1)

    @cached_property
    def log_constant(self) -> float:
        """The log Jacobian from β to N β and the flat directions."""
        diagonal = np.diag(self.root)[self.is_proper]
        return float(np.log(np.abs(diagonal)).sum()) + log_flat_density(self.prior)

    @cached_property
    def loadings(self) -> Array:
        """The rows that the prior adds below [X y], in the basis that makes those orthonormal."""
        rows = self.root[self.is_proper]
        stacked = np.column_stack([rows, rows @ self.prior.mean])
        return stacked @ invert_triangular(positive_factor(self.squares))

    @property
    def mixings(self) -> Sequence[Mixing]:
        """The distribution of each g that is random."""
        return ()

    @property
    def g_shape(self) -> tuple[int, ...]:
        """The shape of the PyMC variable ``g``."""
        return ()

    @property
    def is_relative(self) -> bool:
        """Whether Ω is the same for any σ."""
        return True

    def typical_log_g(self) -> Array:
        """Return a value in the bulk of each g's prior."""
        rows = self.squares.rows
        return np.log(
            [m.rate / m.shape if isinstance(m, InverseGammaG) else rows for m in self.mixings]
        )

    def draw_log_g(self, rng: np.random.Generator, count: int) -> Array:
        """Draw each g from its prior, in a column of its own."""
        logs = np.empty((count, len(self.mixings)))
        for column, mixing in zip(logs.T, self.mixings, strict=True):
            if isinstance(mixing, InverseGammaG):
                column[:] = np.log(mixing.rate / rng.gamma(mixing.shape, size=count))
            else:
                column[:] = np.log(rng.pareto(mixing.tail_rate, count))
        return logs

    @abstractmethod
    def penalty(self, log_g: Array, factors: Factors, sigma: Array) -> Reduced:
        """Return log |Ω|, and loadings′ Ω⁻¹ loadings. ``sigma`` matters unless `is_relative`."""

    @abstractmethod
    def declare(self, factors: Sequence[Tensor], sigma: Tensor) -> tuple[Tensor, Tensor]:
        """Add any ``g`` to the current model; return `LinearNormal`'s precision_chol and scale."""


@dataclass(frozen=True, eq=False)
class _Fixed(ConditionalPrior):
    """Ω = I, or I / σ² for a normal prior in the response's own units. Or all of β is flat."""

    @property
    def is_relative(self) -> bool:
        return not (isinstance(self.prior, NormalPrior) and self.prior.shape is None)

    def penalty(self, log_g: Array, factors: Factors, sigma: Array) -> Reduced:
        precision = np.ones(len(log_g)) if self.is_relative else sigma**2
        squares = np.multiply.outer(self.loadings.T @ self.loadings, precision)
        return Reduced(-len(self.loadings) * np.log(precision), squares.transpose(2, 0, 1))

    def declare(self, factors: Sequence[Tensor], sigma: Tensor) -> tuple[Tensor, Tensor]:
        return setting(self.root), sigma if self.is_relative else setting(1.0)


@dataclass(frozen=True, eq=False)
class _Grouped(ConditionalPrior):
    """The g-prior that allows for the random terms."""

    prior: ZellnerPrior

    @property
    def mixings(self) -> Sequence[Mixing]:
        return [self.prior.mixing] if has_random_g(self.prior) else []

    @cached_property
    def _spread(self) -> Array:
        products, directions = self.products, self.loadings[:, :-1].T
        return group_spread(products.terms, products.overlaps, directions, self.squares.rows)

    def penalty(self, log_g: Array, factors: Factors, sigma: Array) -> Reduced:
        size, count = len(self.loadings), len(log_g)
        panels = np.empty((size + self.loadings.shape[1], size, count))
        panels[:size] = np.eye(size)[..., None]
        panels[size:] = self.loadings.T[..., None]
        if factors:
            entries = covariance_entries(self.products.terms, factors)
            panels[:size] += self._spread.transpose(1, 2, 0) @ entries
        mixing = self.prior.mixing
        panels[:size] *= mixing.g if isinstance(mixing, FixedG) else np.exp(log_g[:, 0])
        lower = stacks.cholesky(panels.transpose(2, 0, 1))
        return Reduced(stacks.log_det(lower), stacks.gram(lower[:, size:]))

    def declare(self, factors: Sequence[Tensor], sigma: Tensor) -> tuple[Tensor, Tensor]:
        scale = sigma * pt.sqrt(declare_g(self.prior))
        if not factors:
            return setting(self.root), scale
        return widened_root(self.root, self._spread, self.products.terms, factors), scale


@dataclass(frozen=True, eq=False)
class _Blocked(ConditionalPrior):
    """Ω⁻¹ is a sum of one matrix for each block, over its g."""

    prior: BlockPrior

    @property
    def mixings(self) -> Sequence[Mixing]:
        return [InverseGammaG(block.scale**2 / 2) for block in self.prior.blocks]

    @property
    def g_shape(self) -> tuple[int, ...]:
        return (len(self.prior.blocks),)

    @cached_property
    def _precisions(self) -> Array:
        """Each block's part of Ω⁻¹ at g = 1, along the last axis."""
        upper = self.root[1:, 1:]
        rows = [
            linalg.solve_triangular(upper, b.rows[:, 1:].T, trans="T") for b in self.prior.blocks
        ]
        return np.stack([each @ each.T for each in rows], axis=-1)

    @cached_property
    def _penalties(self) -> Array:
        parts = self.loadings.T @ self._precisions.transpose(2, 0, 1) @ self.loadings
        return np.ascontiguousarray(parts.transpose(1, 2, 0))

    @cached_property
    def _ranks(self) -> Array | None:
        """The rank of each block's part of Ω⁻¹, unless an equality ties several blocks."""
        # The parts add up to I, so they are projections unless they overlap.
        traces = np.trace(self._precisions)
        squares = np.sum(self._precisions**2, axis=(0, 1))
        return traces.round() if np.abs(traces - squares).max() < DEPENDENT else None

    def penalty(self, log_g: Array, factors: Factors, sigma: Array) -> Reduced:
        weights = np.exp(-log_g.T)
        squares = (self._penalties @ weights).transpose(2, 0, 1)
        if self._ranks is not None:
            return Reduced(log_g @ self._ranks, squares)
        precision = (self._precisions @ weights).transpose(2, 0, 1)
        return Reduced(-stacks.log_det(stacks.cholesky(precision)), squares)

    def declare(self, factors: Sequence[Tensor], sigma: Tensor) -> tuple[Tensor, Tensor]:
        blocks = self.prior.blocks
        pm.modelcontext(None).add_coord("block", [block.name for block in blocks])
        rates = np.array([block.scale**2 / 2 for block in blocks])
        g = pm.InverseGamma("g", setting(0.5), setting(rates), dims="block")
        precision = (setting(self._precisions) / g).sum(axis=-1)
        return _root_times(self.root, pt.linalg.cholesky(precision).T), sigma


def conditional_prior(
    prior: CoefficientPrior, squares: LeastSquares, products: CrossProducts
) -> ConditionalPrior:
    """Choose how a prior on the coefficients depends on the variances."""
    if isinstance(prior, NormalPrior) or prior.flat >= squares.size:
        return _Fixed(prior, squares, products)
    if isinstance(prior, BlockPrior):
        return _Blocked(prior, squares, products)
    return _Grouped(prior, squares, products)
