"""The posterior of a generalised mixed model, with the main factor's effects integrated out.

A point holds those of `RandomEffects`, the extras' points, and a vector w. At those variances the
working model gives γ a mean m and a precision L L′, and γ = m + L′⁻¹ w. This is only a change of
variables, so the density stays exact. It makes w close to standard normal, whatever the variances,
which undoes both the funnel of an intercept over few groups and that of a crossed factor's effects.
Importance sampling then works in hundreds of dimensions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg

from bayesmodels.errors import InputError
from bayesmodels.models.glm.extras import Moments
from bayesmodels.models.glm.fitting import Mode
from bayesmodels.models.glm.glmm.priors import GroupedPrior
from bayesmodels.models.glm.glmm.quadrature import Integrands, Rule, hermite, ladder
from bayesmodels.models.glm.glmm.working import Layout, Working, conditional_mode
from bayesmodels.models.glm.likelihoods import Outcomes
from bayesmodels.models.glm.target import Ridges, along_ridges
from bayesmodels.models.mixed import stacks
from bayesmodels.models.mixed.effects import (
    CORRELATION,
    SD,
    STANDARD_EFFECTS,
    RandomEffects,
    coefficients_in,
)
from bayesmodels.models.mixed.products import covariance_entries
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.least_squares import invert_triangular
from bayesmodels.numerics.logspace import normalised
from bayesmodels.numerics.mixtures import standard_log_pdf
from bayesmodels.sampling.modes import Modes, maximize
from bayesmodels.sampling.settings import Settings
from bayesmodels.sampling.target import Target

# The error that quadrature may leave in the log likelihood, on average over the posterior.
_QUADRATURE_ERROR = 0.002
# The error is measured at so many posterior sds along each log sd, whose upper tail is long.
_PROBES = np.array([-2.0, 0.0, 2.0, 4.0, 7.0])
# Newton steps for the levels end at so many sds: for the density, and for its differences.
_LEVEL_TOLERANCE = 0.15
FINE_TOLERANCE = 1e-3
# Differences take steps so many times the usual, beside which quadrature's error is smooth.
WIDENING = 100.0
_MODE_TOLERANCE = 0.02
_MAX_ROUNDS = 12
# With more fixed coefficients than this, the working model's curvature in them is not measured.
_MAX_MEASURED = 30
# By the number of a level's effects, the nodes on each axis with which a search starts.
_FIRST_NODES = {1: 7, 2: 4, 3: 3}
# NUTS is faster with more nodes than this, unless they make only so many rows in all.
_MAX_NODES = 100
_MAX_NODE_ROWS = 2**17
# No prior has mass beyond this log of an sd, and squares there could overflow.
_MAX_LOG = 40.0
# The numbers that a batch of points holds in one array, which stay in the cache.
_BATCH_VALUES = 2**16
_MIN_BATCH = 16


@dataclass(frozen=True, eq=False)
class Problem:
    """A model in the coordinates of the sampler, before anything is known of its posterior.

    The fixed part of γ is α, with β = basis · α. An ordinal model's middle cutpoint acts as an
    intercept does, so it is the last of α, and not among the extras' points.
    """

    outcomes: Outcomes
    matrix: Array
    random: RandomEffects
    scale: float
    prior: GroupedPrior
    start: Mode
    """That of the model without its random terms."""
    weights: Array
    ridges: Ridges | None = None
    """The directions in which separated data leave β the prior's heavy tails. They lead α."""
    is_conical: bool = False
    """Whether every rating is separated. The cutpoints' gaps and α can then grow together without
    bound, so the points hold the gaps' asinh, and α in units of the gaps."""

    @property
    def has_level(self) -> bool:
        return self.outcomes.likelihood.has_cutpoints

    @cached_property
    def basis(self) -> Array:
        """It makes the columns orthonormal, under the null's weights and the prior."""
        weighted = self.outcomes.centred(self.matrix) * np.sqrt(self.weights)[:, None]
        size = self.matrix.shape[1]
        basis = invert_triangular(np.linalg.qr(np.vstack([weighted, self.prior.rows]), mode="r"))
        if self.ridges:
            basis, _ = along_ridges(basis, self.ridges.directions)
        return np.pad(basis.reshape(size, size), ((0, 0), (0, int(self.has_level))))

    @cached_property
    def _ridge_frame(self) -> tuple[slice, Array, float]:
        """The ridges' part of γ, its centre, and the distance at which the stretch sets in."""
        assert self.ridges is not None
        count, first = self.ridges.directions.shape[1], self.layout.other_size
        inverse = np.linalg.inv(self.basis)[:count]
        sd = np.linalg.norm(inverse @ self.start.cov_factor) / np.sqrt(max(count, 1))
        return slice(first, first + count), inverse @ self.start.centre, sd * self.ridges.reach

    def _along_cone(self, gamma: Array, own: Array, undo: bool) -> tuple[Array, Array]:
        at_start = np.hypot(1, np.delete(self.start.points, self._level_place))
        slopes, others = np.cosh(own), self.layout.other_size
        factors = slopes.sum(axis=1, keepdims=True) / at_start.sum()
        alpha = gamma[:, others:] / factors if undo else gamma[:, others:] * factors
        log_jacobian = alpha.shape[1] * np.log(factors[:, 0]) + np.log(slopes).sum(axis=1)
        return np.hstack([gamma[:, :others], alpha]), log_jacobian

    def stretched(
        self, gamma: Array, own: Array, undo: bool = False
    ) -> tuple[Array, Array | float]:
        """Stretch the ridges as `glm.target` does; also return the log Jacobian of doing so."""
        if self.is_conical:
            return self._along_cone(gamma, own, undo)
        if not self.ridges:
            return gamma, 0.0
        (span, centre, reach), gamma = self._ridge_frame, gamma.copy()
        gaps = gamma[:, span] - centre
        t = np.sqrt(np.vecdot(gaps, gaps) + 1e-20) / reach
        factors = (np.arcsinh(t) if undo else np.sinh(t)) / t
        gamma[:, span] = centre + gaps * factors[:, None]
        return gamma, (len(centre) - 1) * np.log(factors) + np.log(np.cosh(t))

    @cached_property
    def layout(self) -> Layout:
        fixed = self.outcomes.centred(self.matrix) @ self.basis
        if self.has_level:
            fixed[:, -1] = -1.0
        return Layout.of(self.random.terms, self.outcomes, fixed)

    @cached_property
    def _level_place(self) -> list[int]:
        """The extras' point that moves them all, if there is one."""
        return [self.outcomes.likelihood.extras[0].middle] if self.has_level else []  # type: ignore[attr-defined]

    @property
    def extra_size(self) -> int:
        return self.outcomes.likelihood.extras.size - self.has_level

    def factors(self, variances: Array) -> list[Array]:
        return [self.scale * factor for factor in self.random.factors(variances)]

    def extra_points(self, own: Array, alpha: Array) -> Array:
        """Put the level back among the extras' points."""
        own = np.sinh(own) if self.is_conical else own
        return np.insert(own, self._level_place, alpha[:, -1:], axis=1) if self.has_level else own

    def working_extras(self, own: Array) -> Array:
        """Return the extras' values that go with the `layout`, whose columns hold the level."""
        points = self.extra_points(own, np.zeros((len(own), 1)))
        extras = self.outcomes.likelihood.extras
        return extras.constrain(points, Moments(self._moment_factors[0][-1] * extras.is_centred))

    def coordinates(self, beta: Array, points: Array) -> tuple[Array, Array]:
        """Turn β and all the extras' points into α and their own."""
        alpha = np.linalg.solve(self.basis[:, : beta.shape[1]], beta.T).T
        own = np.delete(points, self._level_place, axis=1)
        alpha = np.hstack([alpha, points[:, self._level_place]])
        return alpha, np.arcsinh(own) if self.is_conical else own

    @cached_property
    def _moment_factors(self) -> tuple[Array, Array]:
        """The means of the columns and the offset, and their covariance."""
        columns = np.column_stack([self.matrix, self.outcomes.offset])
        means, repeats = self.outcomes.average(columns.T), self.outcomes.repeats
        return means, (columns - means).T * (repeats / repeats.sum()) @ (columns - means)

    @cached_property
    def mean_squares(self) -> Array:
        """What `covariance_entries` weigh to give the variance that groups add to a row."""
        products = (
            t.matrix[:, t.entries[0]] * t.matrix[:, t.entries[1]] for t in self.random.terms
        )
        return np.concatenate([self.outcomes.average(each.T) for each in products])

    def moments(self, beta: Array, factors: Sequence[Array]) -> Moments:
        """Return those of the linear predictor, over the rows and over new groups."""
        if not self.outcomes.likelihood.extras.is_centred:
            return Moments()
        (means, covariance), whole = self._moment_factors, np.pad(beta, ((0, 0), (0, 1)))
        whole[:, -1] = 1.0
        of_groups = self.mean_squares @ covariance_entries(self.random.terms, factors)
        variance = np.vecdot(whole @ covariance, whole) + of_groups
        return Moments(whole @ means[:, None], variance[:, None])

    def batches(self, count: int, rule: Rule) -> Iterator[slice]:
        """Cut some points into as many as are worked on at once."""
        levels = self.layout.levels
        width = max(len(self.matrix), levels.count * levels.width * len(rule) // 2)
        least = min(_MIN_BATCH, 64 * _BATCH_VALUES // width + 1)
        return blocks(count, 1, max(_BATCH_VALUES // max(width, self.layout.size**2 // 8), least))


@dataclass(eq=False)
class GlmmTarget(Target):
    """The density under one working model and one rule."""

    problem: Problem
    working: Working
    prior_weight: float
    """The Student prior counts in the working model as a normal whose precision has this factor."""
    rule: Rule
    tolerance: float = _LEVEL_TOLERANCE
    draws_effects: bool = True
    """Whether the draws of a model with several grouping factors hold all their effects."""

    max_se = 0.012

    def __post_init__(self) -> None:
        self.outer = self.problem.random.size + self.problem.extra_size
        """The number of coordinates before w."""
        self.size = self.outer + self.problem.layout.size

    def _given(self, points: Array) -> tuple[list[Array], Array, Array, Array]:
        """Return each Λ, the prior's loadings and log Jacobian, and L above (L′m)′."""
        problem = self.problem
        factors = problem.factors(points[:, : problem.random.size])
        loadings, log_jacobian = problem.prior.loadings(factors, problem.basis)
        prior = self.prior_weight * stacks.gram(loadings)[..., :-1]
        # Along a slice of w the variances stay the same, and one factorisation serves.
        part = slice(None if np.ptp(points[:, : problem.random.size], axis=0).any() else 1)
        system = self.working.system([factor[part] for factor in factors], prior[part])
        return factors, loadings, log_jacobian, stacks.cholesky(system)

    def _gamma(self, points: Array, lower: Array) -> tuple[Array, Array | float]:
        normal = stacks.back_substitute(lower, lower[:, -1] + points[:, self.outer :])
        return self.problem.stretched(normal, points[:, self.problem.random.size : self.outer])

    def gamma(self, points: Array) -> Array:
        return self._gamma(points, self._given(points)[-1])[0]

    def _integrands(self, points: Array, gamma: Array, factors: Sequence[Array]) -> Integrands:
        problem = self.problem
        extras = problem.working_extras(points[:, problem.random.size : self.outer])
        return problem.layout.integrands(gamma, factors, extras, self.working, self.tolerance)

    def _parts(self, points: Array) -> tuple[Array, Integrands]:
        """Return the log of all but the likelihood, and what that is the integral of."""
        problem, others = self.problem, self.problem.layout.other_size
        factors, loadings, logs, lower = self._given(points)
        gamma, log_stretch = self._gamma(points, lower)
        z, alpha = gamma[:, :others], gamma[:, others:]
        standard = np.einsum("ti,tij->tj", alpha, loadings[:, :-1]) - loadings[:, -1]
        squares, df = np.vecdot(standard, standard), problem.prior.plain.df
        logs = logs + log_stretch + standard_log_pdf(squares, df, standard.shape[1])
        logs += standard_log_pdf(np.vecdot(z, z), np.inf, others)
        logs += problem.random.log_prior(points[:, : problem.random.size], problem.scale)
        own = problem.extra_points(points[:, problem.random.size : self.outer], alpha)
        moments = problem.moments(alpha @ problem.basis.T, factors)
        logs += problem.outcomes.likelihood.extras.log_prior(own, moments)
        logs += self._log_constant - stacks.log_det(lower[:, :-1]) / 2
        return logs, self._integrands(points, gamma, factors)

    @cached_property
    def _log_constant(self) -> float:
        problem = self.problem
        square = problem.basis[:, : len(problem.basis)]
        return problem.outcomes.constant + np.linalg.slogdet(square).logabsdet

    def logp(self, points: Array) -> Array:
        logs = np.full(len(points), -np.inf)
        usable = np.flatnonzero(
            np.abs(points[:, : self.problem.random.size]).max(axis=1) < _MAX_LOG
        )
        with np.errstate(all="ignore"):  # What overflows has no mass.
            for part in self.problem.batches(len(usable), self.rule):
                rest, integrands = self._parts(points[usable[part]])
                logs[usable[part]] = rest + integrands.log_integral(self.rule)
        return np.where(logs < np.inf, logs, -np.inf)

    # Draws

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        problem, layout = self.problem, self.problem.layout
        variances, own = np.split(points[:, : self.outer], [problem.random.size], axis=1)
        width = max(layout.levels.count * layout.levels.width**2, layout.size**2 // 8)
        with np.errstate(all="ignore"):  # A search for a far tail can stray anywhere.
            parts = blocks(len(points), width, _BATCH_VALUES)
            gamma = np.vstack([self.gamma(points[part]) for part in parts])
            alpha = gamma[:, layout.other_size :]
            beta, extras = alpha @ problem.basis.T, problem.outcomes.likelihood.extras
            moments = problem.moments(beta, problem.factors(variances))
            draws = {"beta": beta} if beta.shape[1] else {}
            draws |= extras.named(extras.constrain(problem.extra_points(own, alpha), moments))
            draws |= problem.random.draws(variances, problem.scale)
        if layout.other_size and self.draws_effects:
            draws |= self._effects(draws, points, gamma, rng)
        return draws

    def _read(self, draws: Draws) -> tuple[Array, Array]:
        """Return the coordinates before w, and γ."""
        problem, layout, random = self.problem, self.problem.layout, self.problem.random
        beta, extras = coefficients_in(draws), problem.outcomes.likelihood.extras
        variances = random.points(draws, problem.scale)
        moments = problem.moments(beta, problem.factors(variances))
        points = extras.unconstrain(extras.gathered(draws, len(beta)), moments)
        alpha, own = problem.coordinates(beta, points)
        spans = (span for k, span in enumerate(random.effect_spans) if k not in layout.main)
        gamma = np.hstack([*(draws[STANDARD_EFFECTS][:, span] for span in spans), alpha])
        return np.hstack([variances, own]), gamma

    def whitened(self, outer: Array, gamma: Array) -> Array:
        """Return the points that have some coordinates before w, and some γ."""
        with np.errstate(over="ignore"):
            gamma, _ = self.problem.stretched(
                gamma, outer[:, self.problem.random.size :], undo=True
            )
        w = np.empty_like(gamma)
        for part in self.problem.batches(len(gamma), self.rule):
            lower = self._given(outer[part])[-1]
            w[part] = np.vecmat(gamma[part], lower[:, :-1]) - lower[:, -1]
        return np.hstack([outer, w])

    def unconstrain(self, draws: Draws) -> Array:
        return self.whitened(*self._read(draws))

    def draw_effects(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """Draw the variables of the groups' effects, for a model with one grouping factor."""
        return self._effects(draws, *self._read(draws), rng)

    def _effects(
        self, draws: Draws, points: Array, gamma: Array, rng: np.random.Generator
    ) -> Draws:
        problem, layout, random = self.problem, self.problem.layout, self.problem.random
        Settings(draws=len(points), chains=1).require_room(2 * random.effect_count)
        factors = problem.factors(points[:, : random.size])
        z = np.empty((len(points), layout.levels.count, layout.levels.width))
        with np.errstate(all="ignore"):
            for part in problem.batches(len(points), self.rule):
                own = [factor[part] for factor in factors]
                z[part] = self._integrands(points[part], gamma[part], own).draw(self.rule, rng).T
        effects = []
        for k, (term, factor) in enumerate(zip(random.terms, factors, strict=True)):
            standard = (z if k in layout.main else gamma)[..., layout.spans[k]]
            standard = standard.reshape(len(points), -1, term.width)
            effects.append(standard * factor if term.width == 1 else standard @ factor.mT)
        return random.effect_draws(draws, effects)

    def monitored(self, draws: Draws) -> list[Array]:
        names = "beta", *(e.name for e in self.problem.outcomes.likelihood.extras), SD, CORRELATION
        return [draws[name] for name in names if name in draws]

    def joint(self) -> Target:
        return replace(self, draws_effects=False)

    # The mode and the rule

    def searched(self, start: Array) -> Modes:
        """Maximise over all but the other factors' w, and take those as standard normal."""
        fixed = np.arange(self.outer + self.problem.layout.other_size, self.size)
        free = np.append(
            np.arange(self.outer), fixed[: _MAX_MEASURED * (len(fixed) <= _MAX_MEASURED)]
        )
        places, fine = np.eye(self.size)[free], replace(self, tolerance=FINE_TOLERANCE)
        found = maximize(
            lambda x: fine.logp(x @ places), start[None, free], _MODE_TOLERANCE, widening=WIDENING
        )
        cov_factor = np.eye(self.size)
        cov_factor[np.ix_(free, free)] = found.cov_factors[0]
        return replace(found, points=found.points @ places, cov_factors=cov_factor[None])

    def accurate_rule(self, modes: Modes) -> Rule | None:
        """Return the cheapest rule that is accurate over the posterior, if any is."""
        covariance = (modes.cov_factors[0] @ modes.cov_factors[0].T)[
            : len(self.problem.random.priors)
        ]
        directions = covariance / np.sqrt(np.diag(covariance))[:, None]
        probes = modes.points[0] + (_PROBES[:, None, None] * directions).reshape(-1, self.size)
        if len(rules := ladder(self.problem.layout.levels.width)) < 2:
            return None
        with np.errstate(all="ignore"):
            rest, integrands = self._parts(probes)
            # Two rules can agree by chance, so a rule must also agree with the one after next.
            values = map(integrands.log_integral, rules)
            triples = pairwise(pairwise(_padded(values)))
            for rule, ((own, finer), (_, finest)) in zip(rules, triples, strict=False):
                if not self._affords(rule):
                    break
                shares = normalised(np.fmax(rest + finest, -np.inf))
                errors = np.maximum(np.abs(own - finer), np.abs(own - finest))
                if np.sum(shares * errors, where=shares > 0) <= _QUADRATURE_ERROR:
                    return rule
        return None

    def _affords(self, rule: Rule) -> bool:
        return len(rule) <= max(_MAX_NODES, _MAX_NODE_ROWS // len(self.problem.matrix))


def _padded(values: Iterator[Array]) -> Iterator[Array]:
    """Repeat the last value once."""
    last = None
    for last in values:
        yield last
    if last is not None:
        yield last


@dataclass(frozen=True, eq=False)
class Located:
    """A target whose working model was made at its mode."""

    target: GlmmTarget
    is_accurate: bool
    """Whether its rule meets the tolerance. If not, it still serves as a start."""

    @classmethod
    def of(cls, problem: Problem) -> "Located":
        start, random, layout = problem.start, problem.random, problem.layout
        alpha, own = problem.coordinates(start.centre[None], start.points[None])
        outer = np.append(random.typical_point(problem.scale), own)
        gamma = np.append(np.zeros(layout.other_size), alpha)
        width = layout.levels.width
        with np.errstate(all="ignore"):
            target = _refined(problem, outer, gamma, hermite(_FIRST_NODES.get(width, 1), width))
            rule = target.accurate_rule(target.modes)
            if rule and len(rule) > 3 * len(target.rule):  # The first rule may have misled.
                mode = target.modes.points
                target = _refined(problem, mode[0, : target.outer], target.gamma(mode)[0], rule)
                rule = target.accurate_rule(target.modes)
        target.rule = rule or target.rule
        return cls(target, rule is not None)


def _refined(problem: Problem, outer: Array, gamma: Array, rule: Rule) -> GlmmTarget:
    """Make the working model at a point, and seek the mode from there, until that stays put."""
    layout, plain, size, working = problem.layout, problem.prior.plain, problem.random.size, None
    for _ in range(_MAX_ROUNDS):
        factors, extras = problem.factors(outer[None, :size]), outer[None, size:]
        loadings = problem.prior.loadings(factors, problem.basis)[0][0]
        standard = np.append(gamma[layout.other_size :], -1.0) @ loadings
        weight = (1 + len(standard) / plain.df) / (1 + standard @ standard / plain.df)
        found = conditional_mode(
            *(layout, gamma, factors, problem.working_extras(extras)),
            prior=weight * loadings @ loadings[:-1].T,
            guide=working,
            rule=rule,
            tolerance=_MODE_TOLERANCE,
        )
        working = found.working
        target = GlmmTarget(problem, working, weight, rule)
        start = target.whitened(outer[None], found.gamma[None])[0]
        target.modes = modes = target.searched(start)
        if modes.logp[0] == -np.inf:
            raise InputError("The likelihood cannot be evaluated: the data have next to no noise.")
        outer, gamma = modes.points[0, : target.outer], target.gamma(modes.points)[0]
        moves = linalg.solve(modes.cov_factors[0], modes.points[0] - start)
        if moves @ moves < 1:
            break
    return target
