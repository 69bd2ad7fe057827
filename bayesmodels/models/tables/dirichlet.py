"""The exact posterior of a matrix of probabilities under Dirichlet priors.

Multinomial counts turn Dirichlet(alpha) into Dirichlet(alpha + counts), in which each cell is Beta.
Two-way tables and the transition matrices of Markov chains share this.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.hypotheses.orderings import Factor, ordering_probability
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.derived import independent_product, mapped
from bayesmodels.numerics.functions import affine
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.marginals import Atoms, BetaMarginal, Density, Marginal
from bayesmodels.numerics.quadrature import Axis
from bayesmodels.priors import Dirichlet
from bayesmodels.spec.posterior import ExactPosterior, share_of_points

type Over = int | None
"""The axis along which probabilities sum to 1, or None if the whole matrix does."""

# A shift of so many sds leaves a 95% interval covering 92% of the time.
_MAX_DILUTION = 0.5
# The concentration with the highest evidence suits each small cell, but in simulations it makes
# their sum too large. This share of it keeps the first and mostly mends the second.
_EVIDENCE_SHARE = 0.5
# Neighbours on the grid of concentrations differ by a third in a table of 100 cells.
_GRID_SIZE = 17


def concentrations(prior: object, shape: tuple[int, ...]) -> np.ndarray:
    """Spread a Dirichlet prior over a matrix."""
    if not isinstance(prior, Dirichlet):
        raise InputError(f"The prior must be a Dirichlet, not {prior!r:.80}.")
    given = np.array(prior.concentration)
    if given.shape not in ((), shape):
        raise InputError(f"The concentration must be one number or have the shape {shape}.")
    return np.broadcast_to(given, shape).copy()


def yielding_prior(counts: Array, over: Over) -> Dirichlet:
    """Return Dirichlet(1), but for a lower concentration in each vector whose data it would dilute.

    That concentration follows the one with the highest evidence (Good, 1965, The Estimation of
    Probabilities), which is low where a few cells hold most of the counts. A vector of k cells gets
    at least 1/(k − 1), which is worth about one count in all.
    """
    is_diluted = _dilution(counts, over) > _MAX_DILUTION
    if not is_diluted.any():
        return Dirichlet(1)
    cells = counts.size // is_diluted.size
    grid = np.array([float(f"{a:.2g}") for a in np.geomspace(1, 1 / (cells - 1), _GRID_SIZE)])
    logs = [_log_means(np.full(counts.shape, a / _EVIDENCE_SHARE), counts, over) for a in grid]
    found = np.where(is_diluted, grid[np.argmax(logs, axis=0)], 1.0)
    return Dirichlet(np.broadcast_to(found, counts.shape) if np.ptp(found) else found.max())


def _dilution(counts: Array, over: Over) -> Array:
    """Return, for each vector, the most posterior sds that Dirichlet(1) takes from a share.

    The shares are each cell's, and that of all the cells that are fuller than under independence.
    """
    n = counts.sum(over, keepdims=True)
    weight = n + counts.size / n.size

    def loss(part: Array, added: Array | float) -> Array:
        mean = (part + added) / weight
        return (part / np.maximum(n, 1) - mean) / np.sqrt(mean * (1 - mean) / weight + 1e-300)

    is_full = counts * counts.sum() > np.outer(counts.sum(axis=1), counts.sum(axis=0))
    of_cells = loss(counts, 1.0).max(axis=over, keepdims=True)
    held, added = (each.sum(over, keepdims=True) for each in (counts * is_full, is_full))
    return np.maximum(of_cells, loss(held, added))


def _log_means(prior: Array, counts: Array, over: Over) -> Array:
    total = partial(np.sum, axis=over, keepdims=True)
    cells = special.gammaln(prior + counts) - special.gammaln(prior)
    return total(cells) - special.gammaln(total(prior + counts)) + special.gammaln(total(prior))


def log_dirichlet_mean(prior: np.ndarray, counts: np.ndarray, over: Over = None) -> float:
    """Return log E[Π p^counts] under the prior, which is log B(prior + counts) − log B(prior)."""
    return float(_log_means(prior, counts, over).sum())


@dataclass(frozen=True, eq=False)
class DirichletPosterior(ExactPosterior):
    """Independent Dirichlet vectors that make up the first variable of ``parameters``."""

    parameters: Parameters
    alpha: np.ndarray
    over: Over

    @cached_property
    def _vectors(self) -> Array:
        """For each cell, the number of the vector that it belongs to."""
        places = np.indices(self.alpha.shape).reshape(2, -1)
        return 0 * places[0] if self.over is None else places[1 - self.over]

    @cached_property
    def _totals(self) -> Array:
        return np.bincount(self._vectors, self.alpha.ravel())

    def marginal(self, position: int) -> BetaMarginal:
        own = self.alpha.flat[position]
        return BetaMarginal(own, self._totals[self._vectors[position]] - own)

    @property
    def independent_sets(self) -> Array:
        return self._vectors

    def linear_marginal(self, row: Array) -> Marginal | None:
        """Within one vector, merge the cells of equal weight; up to three are then exact."""
        vectors = self._vectors[np.flatnonzero(row)]
        if len(vectors) == 1 or np.ptp(vectors):
            return super().linear_marginal(row)
        own = self._vectors == vectors[0]
        weights, places = np.unique(row[own], return_inverse=True)
        alpha = np.bincount(places, self.alpha.ravel()[own])
        if len(weights) == 1:
            return Atoms(weights, np.zeros(1))
        if len(weights) > 3:
            return None
        # The share of the last two, and its split between them, are independent.
        start = weights[0] if len(weights) == 3 else 0.0
        split = BetaMarginal(alpha[-1], alpha[-2])
        found = mapped(split, affine(weights[-1] - weights[-2], weights[-2] - start))
        if len(weights) == 2:
            return found
        product = independent_product(BetaMarginal(alpha[1:].sum(), alpha[0]), found)
        return product and mapped(product, affine(1.0, start))

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        cells, narrow = region.involved, region.narrowed()
        if len(cells) == 1:
            return super().probability(region, rng)
        vectors = self._vectors[cells]
        variables: list[Factor] = []
        if len(set(vectors)) == len(cells):
            variables = [self.marginal(cell) for cell in cells]
        elif all(not any(i.finite_ends) and len(set(vectors[row != 0])) == 1 for row, i in narrow):
            # A Dirichlet vector is independent gammas over their sum, which a ratio cancels.
            variables = [_gamma(self.alpha.flat[cell]) for cell in cells]
        draw = partial(self._draw_cells, cells, rng)
        exact = variables and ordering_probability(variables, narrow)
        return exact or self.linear_probability(region) or share_of_points(narrow, draw)

    def _draw_cells(self, cells: Array, rng: np.random.Generator, count: int) -> Array:
        """Draw some cells alone. The rest of each vector counts as one more cell."""
        shares = np.empty((count, len(cells)))
        for vector in np.unique(self._vectors[cells]):
            own = self._vectors[cells] == vector
            alpha = self.alpha.flat[cells[own]]
            alpha = np.append(alpha, max(self._totals[vector] - alpha.sum(), 1e-100))
            shares[:, own] = special.softmax(_log_gammas(alpha, count, rng), axis=1)[:, :-1]
        return shares

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        axes = (1, 2) if self.over is None else self.over + 1
        draws = np.empty((size, *self.alpha.shape))
        for part in blocks(size, self.alpha.size):
            draws[part] = special.softmax(_log_gammas(self.alpha, len(draws[part]), rng), axis=axes)
        return {next(iter(self.parameters.variables)): draws}


def _log_gammas(alpha: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw in logs, as a gamma draw of a small shape underflows."""
    shape = count, *alpha.shape
    return np.log(rng.gamma(alpha + 1, size=shape)) - rng.exponential(size=shape) / alpha


def _gamma(shape: float) -> Density:
    return Density(lambda t: shape * t - np.exp(t), Axis(0.0), hints=[shape])
