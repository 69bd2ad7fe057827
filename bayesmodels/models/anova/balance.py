"""Tells whether a model falls into independent strata, and finds their sums of squares.

The test is on the columns and not on the counts of cells, so it also passes Latin squares, blocks
that are confounded with an interaction, and a covariate on which all subjects have the same values.
It asks that the columns of all effects be orthogonal, and of one length within each block; that
each subject's random columns be so too; and that each block lie wholly in one stratum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from bayesmodels.errors import InputError
from bayesmodels.models.anova.strata import Effect, Strata, Stratum
from bayesmodels.models.mixed.model import MixedModel
from bayesmodels.models.mixed.priors import Block, BlockPrior, positive_factor
from bayesmodels.models.mixed.products import NO_RESIDUAL
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.least_squares import DEPENDENT, invert_triangular

# Products of columns of unit length that are below this are rounding.
_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Balance:
    """A model in orthonormal coordinates a: the constant, and then each block's effects.

    β = centre + to_beta · a. Squares and coordinates are in units of ``length``.
    """

    strata: Strata
    estimates: Array
    spans: tuple[slice, ...]
    """The coordinates of each effect."""
    constant: int
    """The stratum of the constant."""
    centre: Array
    to_beta: Array
    length: float
    rows: int

    @classmethod
    def of(cls, model: MixedModel) -> Self | None:
        """Return None for a model that is not balanced."""
        prior, factor = model.prior, positive_factor(model.squares)
        assert isinstance(prior, BlockPrior)
        length, root = factor[-1, -1], factor[:-1, :-1]
        rows = [_independent_rows(block) for block in prior.blocks]
        widths = [len(each) for each in rows]
        if sum(widths) != len(root) - 1:  # An equality ties the effects of several terms.
            return None
        columns = root[1:, 1:] @ np.linalg.inv(np.vstack([root[:0, 1:], *rows]))
        sizes = _equal_squares(columns.T @ columns, widths)
        if sizes is None:
            return None
        axes = linalg.block_diag(1.0, columns / np.sqrt(np.repeat(sizes, widths)))
        found = _errors(model, axes)
        if found is None:
            return None
        errors, owners = found
        ends = np.cumsum([1, *widths])
        spans = tuple(map(slice, ends[:-1], ends[1:]))
        if any(np.ptp(owners[span]) for span in spans):
            return None
        estimates = (factor[:-1, -1] - root @ prior.mean) @ axes / length
        effects = tuple(
            Effect(int(owners[at.start]), width, np.sum(estimates[at] ** 2), size, block.scale)
            for block, at, width, size in zip(prior.blocks, spans, widths, sizes, strict=True)
        )
        balance = cls(
            strata=Strata(errors, effects),
            estimates=estimates,
            spans=spans,
            constant=int(owners[0]),
            centre=prior.mean,
            to_beta=length * invert_triangular(root) @ axes,
            length=length,
            rows=model.squares.rows,
        )
        # Where several terms have unequal groups, the grand mean has no exact marginal.
        return balance if len(balance.effects_in(balance.to_beta[0])[1]) < 2 else None

    def log_evidence(self, models: Array) -> Array:
        """Return the log evidence of the models that have the marked effects."""
        constant = self.strata.df * np.log(self.length) + np.log(self.rows) / 2
        return self.strata.log_evidence(models) - constant

    def effects_in(self, loadings: Array) -> tuple[bool, list[int]]:
        """Tell whether some weights on the coordinates reach the constant, and which effects."""
        sizes = np.abs(np.atleast_2d(loadings))
        is_used = (sizes > DEPENDENT * sizes.max(axis=1, keepdims=True)).any(axis=0)
        return bool(is_used[0]), [k for k, span in enumerate(self.spans) if is_used[span].any()]

    def stratum_of(self, rows: Array) -> int | None:
        """Return the stratum in which ``rows · β`` are estimated, if that is a single one."""
        has_constant, effects = self.effects_in(rows @ self.to_beta)
        found = {self.strata.effects[k].stratum for k in effects}
        found |= {self.constant} if has_constant else set()
        return found.pop() if len(found) == 1 else None

    def contrast_log_bf(self, row: Array, scale: float, coupling: float) -> float | None:
        """Test a contrast that lies in one stratum, with all other directions of β flat."""
        if (stratum := self.stratum_of(row)) is None:
            return None
        loadings = row @ self.to_beta
        size = self.length**2 / (loadings @ loadings)
        estimate = (row @ self.centre + loadings @ self.estimates) / self.length
        effect = Effect(stratum, 1, size * estimate**2, size, scale, coupling)
        alone = replace(self.strata, effects=(effect,))
        return float(np.diff(alone.log_evidence(np.array([[False], [True]])))[0])


def _independent_rows(block: Block) -> Array:
    """Return as many rows as the block has free effects, which are independent under the prior."""
    rows = block.rows[:, 1:]
    lengths = np.linalg.norm(rows, axis=0)
    lengths[lengths == 0] = 1.0  # Scaled so, the rank does not depend on a covariate's units.
    left, values, _ = np.linalg.svd(rows / lengths, full_matrices=False)
    is_real = values > DEPENDENT * values[0]
    return rows if is_real.sum() == len(rows) else left[:, is_real].T @ rows


def _equal_squares(products: Array, widths: Sequence[int]) -> Array | None:
    """Return the squared length of each set's columns, if they have one and are orthogonal.

    Any leading axis holds further matrices, which must all agree.
    """
    first = products.reshape(-1, *products.shape[-2:])[0] if products.size else products
    sizes = np.diag(first)[np.cumsum([0, *widths])[:-1]]
    lengths = np.sqrt(np.repeat(sizes, widths))
    gaps = np.abs(products - np.diag(lengths**2))
    return sizes if (gaps < _TOLERANCE * np.outer(lengths, lengths)).all() else None


def _errors(model: MixedModel, axes: Array) -> tuple[tuple[Stratum, ...], Array] | None:
    """Return the strata, and the one that holds each of the ``axes`` of the fixed terms."""
    terms, rows = model.random.terms, model.squares.rows
    if not terms:
        return (Stratum(rows - len(axes), 1.0),), np.zeros(len(axes), dtype=int)
    if len(model.random.groupings) > 1 or any(term.is_correlated for term in terms):
        return None
    products, count = model.products, terms[0].grouping.count
    assert products.blocks is not None
    widths = [component.width for term in terms for component in term.components]
    sizes = _equal_squares(products.blocks.roots.mT @ products.blocks.roots, widths)
    if sizes is None:
        return None
    # The basis ends in the residuals of the fixed terms, so nothing has to be subtracted.
    along = np.concatenate(products.overlaps, axis=1) @ linalg.block_diag(axes, 1.0)
    shares = np.add.reduceat(np.sum(along**2, axis=0), np.cumsum([0, *widths])[:-1])
    shares /= sizes[:, None]
    is_inside = shares[:, :-1] > 0.5
    if np.abs(shares[:, :-1] - is_inside).max() > _TOLERANCE:
        return None
    owners = np.arange(1, len(widths) + 1) @ is_inside
    dimensions = count * np.array(widths)
    df = np.append(rows - dimensions.sum(), dimensions)
    df -= np.bincount(owners, minlength=len(df))
    if df[0] < 1 or products.within[-1, -1] < NO_RESIDUAL:
        raise InputError(
            "The fixed and random terms together fit the response perfectly, which leaves nothing "
            "to estimate σ from. Are some rows copies of others, or is the response computed "
            "from the factors?"
        )
    scales = [prior.typical for prior in model.random.priors]
    others = map(Stratum, df[1:].tolist(), shares[:, -1].tolist(), sizes.tolist(), scales)
    return (Stratum(int(df[0]), float(products.within[-1, -1])), *others), owners
