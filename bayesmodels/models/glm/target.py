"""The posterior of a GLM as a batched NumPy density, so that a fit needs no PyMC graph.

A point z gives θ = (β, the extras' points) = mode + L · stretch(z), where LL′ is the covariance of
Laplace's approximation. Separated data leave ridges, along which the posterior falls only like a
power. The stretch multiplies those coordinates by sinh(t)/t, with t in proportion to their length,
which gives z exponential tails (compare Johnson and Geyer, 2012).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pymc as pm
from scipy import linalg, sparse

from bayesmodels.models.glm.extras import Moments
from bayesmodels.models.glm.fitting import Mode
from bayesmodels.models.glm.likelihoods import Outcomes
from bayesmodels.models.glm.wide import Wide
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.least_squares import DEPENDENT
from bayesmodels.numerics.mixtures import standard_log_pdf
from bayesmodels.sampling.model_target import ModelTarget
from bayesmodels.sampling.modes import Modes
from bayesmodels.sampling.proposals import Adaptation, Mixture
from bayesmodels.sampling.target import Chains, Sampler, Target
from bayesmodels.sampling.warping import MANY_AXES

_BLOCK_ROWS = 1024
"""So many rows of the design stay in the cache while every point passes over them."""
_BLOCK_VALUES = 2**16
"""So many linear predictors fit in the cache beside those rows."""
_SPARSE_SHARE = 0.04
"""If a lesser share of the design is not zero, a sparse product is the faster."""


@dataclass(frozen=True, eq=False)
class CoefficientDensity:
    """The prior under which root · (β − mean) is a standard Student. Rows of zeros are flat."""

    mean: Array
    root: Array
    df: float
    log_flat: float

    def log_pdf(self, beta: Array) -> Array:
        is_proper = self.root.any(axis=1)
        standard = (beta - self.mean) @ self.root.T
        log_det = np.log(np.abs(np.diag(self.root)[is_proper])).sum()
        logs = standard_log_pdf(np.vecdot(standard, standard), self.df, int(is_proper.sum()))
        return logs + log_det + self.log_flat


@dataclass(frozen=True, eq=False)
class Ridges:
    """The directions of β that only the prior holds."""

    directions: Array
    """In columns."""
    shifts: Array
    """How far each moves the rows that are not separated, against the mean of all the rows."""
    reach: float
    """The length of z at which t is 1."""
    is_complete: bool
    """Whether every row is separated."""

    @classmethod
    def of(
        cls, outcomes: Outcomes, matrix: Array, held: Array, mode: Mode, df: float, flat: int
    ) -> "Ridges":
        """Find the directions that leave the fit to the ``held`` rows as it is."""
        directions, size = mode.cov_factor, matrix.shape[1]
        shifts = np.zeros(size)
        if held.any():
            columns = outcomes.take(held).centred(matrix[held]) @ directions
            directions = directions @ linalg.null_space(np.linalg.qr(columns, "r"), DEPENDENT)
            shifts = outcomes.centred(matrix)[held.argmax()] @ directions
        # Given the coefficients that the data hold, the prior is a Student on more degrees.
        reach = np.sqrt(df + max(size - len(shifts) - flat, 0))
        return cls(directions, shifts, reach, is_complete=not held.any())


def along_ridges(cov_factor: Array, ridges: Array) -> tuple[Array, Array]:
    """Turn a factor so that its first columns span some directions, and mark those columns."""
    axes = np.linalg.qr(np.linalg.solve(cov_factor, ridges), mode="complete").Q
    return cov_factor @ axes, np.arange(len(axes)) < ridges.shape[1]


class GlmTarget(Target):
    """``modes`` come best first. ``model`` makes the PyMC model, in case NUTS is needed."""

    is_whitened = True

    def __init__(
        self,
        outcomes: Outcomes,
        matrix: Array,
        prior: CoefficientDensity,
        modes: Sequence[Mode],
        methods: Sequence[str],
        model: Callable[[], pm.Model],
        ridges: Ridges | None,
    ) -> None:
        self.outcomes, self.matrix, self.prior, self.methods = outcomes, matrix, prior, methods
        self.extras, self._modes, self._model = outcomes.likelihood.extras, modes, model
        best = modes[0]
        self._centre = np.append(best.centre, best.points)
        self.size = len(self._centre)
        self._reach = ridges.reach if ridges else 1.0
        directions = self._with_points(ridges) if ridges else np.empty((self.size, 0))
        # Slices along the axes describe neither a second mode nor the cone of a full separation.
        is_simple = not (self._rivals or (ridges and ridges.is_complete))
        self._is_wide = self.size > MANY_AXES and "nuts" in methods and is_simple
        factor = np.linalg.qr(best.joint_factor.T, "r").T if self._is_wide else best.joint_factor
        self._factor, self._is_heavy = along_ridges(factor, directions)
        self._constant = outcomes.constant + np.linalg.slogdet(self._factor).logabsdet

    def warped_if_wide(self) -> Target:
        return Wide(self) if self._is_wide else self

    @cached_property
    def modes(self) -> Modes:
        """The best one, on which the coordinates are centred."""
        origin = np.zeros((1, self.size))
        return Modes(origin, self.logp(origin), np.eye(self.size)[None], np.ones(1, dtype=bool))

    def _with_points(self, ridges: Ridges) -> Array:
        """Extend directions of β to the points, where a cutpoint must follow the held rows."""
        if ridges.is_complete and self.extras.is_centred:  # Their gaps then grow with the slopes.
            return np.eye(self.size)
        best, moves = self._modes[0], np.zeros((len(ridges.shifts), self.extras.size))
        if self.extras.is_centred:
            values, moments = best.extras + ridges.shifts[:, None], self._moments(best.centre[None])
            moves = self.extras.unconstrain(values, moments) - best.points
        return np.vstack([ridges.directions, moves.T])

    @cached_property
    def _rivals(self) -> list[Mode]:
        """The other searches that did not end at the best mode."""
        best, *others = self._modes
        gaps = [np.linalg.solve(best.cov_factor, other.centre - best.centre) for other in others]
        return [other for other, gap in zip(others, gaps, strict=True) if gap @ gap > 1]

    @cached_property
    def _blocks(self) -> list[tuple[Outcomes, Array | sparse.csc_array]]:
        """Some rows each, with their columns and then their offset in the rows of a matrix."""
        outcomes, matrix = self.outcomes.merged(self.matrix)
        is_sparse = np.count_nonzero(matrix) < _SPARSE_SHARE * matrix.size
        stored = sparse.csc_array if is_sparse else np.asarray
        return [
            (outcomes.take(rows), stored(np.vstack([matrix[rows].T, outcomes.offset[rows]])))
            for rows in blocks(len(matrix), 1, _BLOCK_ROWS)
        ]

    @cached_property
    def _moment_factors(self) -> tuple[Array, Array]:
        """The means of the columns and the offset, and a triangular root of their covariance."""
        columns = np.column_stack([self.matrix, self.outcomes.offset])
        means, repeats = self.outcomes.average(columns.T), self.outcomes.repeats
        weighted = (columns - means) * np.sqrt(repeats / repeats.sum())[:, None]
        return means, np.linalg.qr(weighted, mode="r")

    def _moments(self, beta: Array) -> Moments:
        if not self.extras.is_centred:
            return Moments()
        (means, root), with_offset = self._moment_factors, _with_one(beta)
        variance = np.sum((with_offset @ root.T) ** 2, axis=1, keepdims=True)
        return Moments(with_offset @ means[:, None], variance)

    def _radius(self, points: Array) -> Array:
        return np.sqrt(points**2 @ self._is_heavy + 1e-20) / self._reach

    def _scaled(self, points: Array, factors: Array) -> Array:
        return np.where(self._is_heavy, points * factors[:, None], points)

    def _parameters(self, points: Array) -> tuple[Array, Array, Moments]:
        """Return β, the extras' points, and the moments that turn those into values."""
        if self._is_heavy.any():
            t = self._radius(points)
            points = self._scaled(points, np.sinh(t) / t)
        theta = self._centre + points @ self._factor.T
        beta, own = np.split(theta, [self.matrix.shape[1]], axis=1)
        beta = beta + self._bend(own)
        return beta, own, self._moments(beta)

    @cached_property
    def _level(self) -> Array:
        """The direction of β that comes nearest to moving every row alike."""
        return np.linalg.lstsq(self.matrix, np.ones(len(self.matrix)))[0]

    def _bend(self, own: Array) -> Array | float:
        """Return the shift of β that straightens a ridge. Its Jacobian is 1."""
        likelihood = self.outcomes.likelihood
        if not likelihood.has_bent_ridge:
            return 0.0
        return np.outer(likelihood.ridge_bend(own, self._modes[0].points), self._level)

    def log_likelihood(self, beta: Array, extras: Array) -> Array:
        """Sum over the rows, less the constant, for coefficients and extras' values in rows."""
        likelihood, with_offset, totals = (
            self.outcomes.likelihood,
            _with_one(beta),
            np.zeros(len(beta)),
        )
        for outcomes, columns in self._blocks:
            for part in blocks(len(beta), len(outcomes.y), _BLOCK_VALUES):
                eta = np.ascontiguousarray(with_offset[part] @ columns)
                logs = likelihood.log_densities(eta, outcomes, extras[part])
                totals[part] += logs @ outcomes.repeats
        return totals

    def logp(self, points: Array) -> Array:
        with np.errstate(all="ignore"):  # What overflows has no mass.
            beta, own, moments = self._parameters(points)
            logs = self.prior.log_pdf(beta) + self.extras.log_prior(own, moments)
            if heavy := self._is_heavy.sum():
                t = self._radius(points)
                logs += (heavy - 1) * np.log(np.sinh(t) / t) + np.log(np.cosh(t))
            logs += self.log_likelihood(beta, self.extras.constrain(own, moments)) + self._constant
        return np.where(logs < np.inf, logs, -np.inf)

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        with np.errstate(over="ignore", invalid="ignore"):
            beta, own, moments = self._parameters(points)
            draws = self.extras.named(self.extras.constrain(own, moments))
        return {"beta": beta} | draws if beta.shape[1] else draws

    def unconstrain(self, draws: Draws) -> Array:
        count = len(next(iter(draws.values())))
        beta = draws.get("beta", np.empty((count, 0)))
        own = self.extras.unconstrain(self.extras.gathered(draws, count), self._moments(beta))
        whitened = self._whitened(np.hstack([beta - self._bend(own), own]))
        radius = self._radius(whitened)
        return self._scaled(whitened, np.arcsinh(radius) / radius)

    def _whitened(self, theta: Array) -> Array:
        return np.linalg.solve(self._factor, (theta - self._centre).T).T

    def joint(self) -> Target:
        return self

    def first_proposal(self, rng: np.random.Generator) -> Adaptation:
        first = Mixture.student(np.zeros(self.size), np.eye(self.size))
        if self._rivals:
            modes = [self._modes[0], *self._rivals]
            points = self._whitened(np.array([np.append(m.centre, m.points) for m in modes]))
            factors = np.linalg.solve(self._factor, np.array([m.joint_factor for m in modes]))
            is_mode = np.ones(len(modes), dtype=bool)
            first = Mixture.at_modes(Modes(points, self.logp(points), factors, is_mode))
        return Adaptation.start(self.logp, first, rng)

    def sampler(
        self,
        method: str,
        chains: int,
        adaptation: Callable[[], Adaptation],
        rng: np.random.Generator,
    ) -> Sampler:
        on_model = ModelTarget(self._model(), method, is_whitened=True)
        return WithoutPoints(on_model.sampler(method, chains, adaptation, rng))


def _with_one(beta: Array) -> Array:
    """Add the coefficient of the offset."""
    return np.column_stack([beta, np.ones(len(beta))])


class WithoutPoints(Sampler):
    """A sampler of the PyMC model, whose points are in other coordinates than the target's."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self.thinnings = sampler, sampler.thinnings
        self.target_accept = sampler.target_accept

    def run(self, draws: int, thin: int) -> Chains:
        self._sampler.target_accept = self.target_accept
        return replace(self._sampler.run(draws, thin), points=None)
