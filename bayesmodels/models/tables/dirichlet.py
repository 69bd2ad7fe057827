"""The exact posterior of a matrix of probabilities under Dirichlet priors."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.parameters import Parameters
from bayesmodels.inputs.regions import Region
from bayesmodels.models.posterior import Draws, ExactPosterior
from bayesmodels.numerics.axes import Axis
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.marginals import BetaMarginal, Density
from bayesmodels.numerics.orderings import Factor, ordering_probability
from bayesmodels.priors import Dirichlet

type Over = int | None
"""The axis along which probabilities sum to 1, or None if the whole matrix does."""


def concentrations(prior: object, shape: tuple[int, ...]) -> np.ndarray:
    """Spread a Dirichlet prior over a matrix."""
    if not isinstance(prior, Dirichlet):
        raise InputError(f"The prior must be a Dirichlet, not {prior!r:.80}.")
    given = np.array(prior.concentration)
    if given.shape not in ((), shape):
        raise InputError(f"The concentration must be one number or have the shape {shape}.")
    return np.broadcast_to(given, shape).copy()


def log_dirichlet_mean(prior: np.ndarray, counts: np.ndarray, over: Over = None) -> float:
    """Return log E[Π p^counts] under the prior, which is log B(prior + counts) − log B(prior)."""
    cells = special.gammaln(prior + counts) - special.gammaln(prior)
    totals = special.gammaln((prior + counts).sum(over)) - special.gammaln(prior.sum(over))
    return float(cells.sum() - totals.sum())


@dataclass(frozen=True, eq=False)
class DirichletPosterior(ExactPosterior):
    """Independent Dirichlet vectors that make up the first variable of ``parameters``."""

    parameters: Parameters
    alpha: np.ndarray
    over: Over

    def marginal(self, position: int) -> BetaMarginal:
        row, column = divmod(position, self.alpha.shape[1])
        vector = (
            self.alpha
            if self.over is None
            else self.alpha[row]
            if self.over
            else self.alpha[:, column]
        )
        return BetaMarginal(self.alpha[row, column], vector.sum() - self.alpha[row, column])

    def probability(self, region: Region) -> Estimate:
        cells = region.involved
        vectors = (
            np.zeros(len(cells))
            if self.over is None
            else np.unravel_index(cells, self.alpha.shape)[1 - self.over]
        )
        narrow = Region(region.rows[:, cells], region.intervals)
        variables: list[Factor] = []
        if len(set(vectors)) == len(cells) > 1:
            variables = [self.marginal(cell) for cell in cells]
        elif all(not any(i.finite_ends) and len(set(vectors[row != 0])) == 1 for row, i in narrow):
            # A Dirichlet vector is independent gammas over their sum, which a ratio cancels.
            variables = [_gamma(self.alpha.flat[cell]) for cell in cells]
        return (variables and ordering_probability(variables, narrow)) or super().probability(
            region
        )

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        # In logs, as a gamma draw of a small shape underflows.
        shape = size, *self.alpha.shape
        logs = (
            np.log(rng.gamma(self.alpha + 1, size=shape)) - rng.exponential(size=shape) / self.alpha
        )
        axes = (1, 2) if self.over is None else self.over + 1
        return {next(iter(self.parameters.variables)): special.softmax(logs, axis=axes)}


def _gamma(shape: float) -> Density:
    return Density(lambda t: shape * t - np.exp(t), Axis(0.0), hints=[shape])
