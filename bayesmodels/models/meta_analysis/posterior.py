"""The exact posterior of a meta-analysis without publication bias, and of an average of such.

Given tau, the estimates follow a regression with the known weights w = 1 / (se² + tau²). A Student
prior is a normal one whose variance is inverse gamma: g for the whitened slopes gamma, and h for
mu. Given tau, g and h, the coefficients are therefore normal, and integrate out in closed form.

The integral over tau is adaptive, and those over log g and log h use the trapezoid rule. The
posterior of the coefficients is then a finite mixture of normals.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.hypotheses.regions import Region
from bayesmodels.models.meta_analysis.priors import tail_index
from bayesmodels.models.meta_analysis.problem import Problem
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.derived import mapped
from bayesmodels.numerics.functions import affine
from bayesmodels.numerics.g_mixtures import InverseGammaG
from bayesmodels.numerics.intervals import ROUNDING, Interval
from bayesmodels.numerics.logspace import (
    Estimate,
    deepening,
    draw_rows,
    log_of,
    log_sum,
    normalised,
)
from bayesmodels.numerics.marginals import Atoms, Density, Marginal, invert, log_mixture
from bayesmodels.numerics.mixtures import StudentMixture
from bayesmodels.numerics.polytope import log_normal_mass
from bayesmodels.numerics.quadrature import gauss_rule
from bayesmodels.spec.posterior import SUMMARY_COLUMNS, ExactPosterior, share_of_points, summary_row
from bayesmodels.spec.scalar_priors import DiscretePrior, FlatPrior, StudentPrior, with_tail_index

# Summaries drop the components that lie this far below the whole, in logs.
_BULK_DEPTH = 30.0
# Summaries of the slopes keep so many values of h, which keep the first 7 moments of its effect.
_BULK_VARIANCES = 4
# The spacing in the log of a variance. The trapezoid rule then errs by 2e-8 on a Cauchy prior.
_MAX_STEP = 0.5
# An information below this share of the largest is rounding.
_EPSILON = 1e-16
# A curve's lattice passes the largest estimate by so much in log tau, which serves four studies.
_TAU_REACH = 6.0
# A point whose log evidence may err by more than this is integrated adaptively.
_MAX_LATTICE_ERROR = 1e-7
# Bounds the memory of a curve of very many points.
_MAX_LATTICE_TERMS = 2**24


def _variance_rule(scale: float, df: float, size: int, reach: float) -> tuple[Array, Array]:
    """Return variances and log weights that make ``size`` normal coefficients Student.

    Past the square of ``reach``, the largest coefficient that the data could ask for, the integrand
    falls like that of a gamma function. Both ends of the rule leave out about 1e-9 of it.
    """
    if df == np.inf or not size:
        return np.array([scale**2]), np.zeros(1)
    mixing, shape = InverseGammaG(df * scale**2 / 2, df / 2), (df + size) / 2
    start = np.log(mixing.rate / (shape + 7 * np.sqrt(shape) + 16))
    stop = 2 * np.log(max(scale, reach)) + 15 / shape + 6 / np.sqrt(shape)
    step = min(_MAX_STEP, 0.7 / np.sqrt(shape))
    logs = np.arange(start, stop, step)
    return np.exp(logs), mixing.log_density(logs) + np.log(step)


def _log_normal(gap: Array, variance: Array) -> Array:
    return -(gap**2 / variance + np.log(2 * np.pi * variance)) / 2


@dataclass(frozen=True, eq=False)
class Components:
    """Values of tau and g, each with the normal posterior that a flat prior on mu would give.

    Along its ``axes``, gamma has independent elements. mu is ``level`` − ``centre`` · gamma, plus
    an independent error of the variance ``level_variance``. Each array has a row for a component.
    """

    log_weight: Array
    """Of g's prior times the likelihood, with the coefficients integrated out."""
    tau: Array
    level: Array
    level_variance: Array
    centre: Array
    gamma_mean: Array
    gamma_variance: Array
    axes: Array

    def take(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def mu_mean(self) -> Array:
        return self.level - np.vecdot(self.centre, self.gamma_mean)

    @cached_property
    def mu_variance(self) -> Array:
        return self.level_variance + np.vecdot(self.centre**2, self.gamma_variance)

    def given_mu(self, row: Array) -> tuple[Array, Array, Array]:
        """Return the a, b and v for which ``row @ gamma`` is N(a + b · mu, v), given mu."""
        turned = row @ self.axes
        slope = -np.vecdot(turned * self.centre, self.gamma_variance) / self.mu_variance
        rest = turned + slope[:, None] * self.centre
        variance = np.vecdot(rest**2, self.gamma_variance) + slope**2 * self.level_variance
        return np.vecdot(turned, self.gamma_mean) - slope * self.mu_mean, slope, variance

    def draw_gamma(self, mu: Array, rng: np.random.Generator) -> Array:
        """Draw gamma given mu, by drawing both and moving gamma along its regression on mu."""
        gamma = rng.normal(self.gamma_mean, np.sqrt(self.gamma_variance))
        own = rng.normal(self.level - np.vecdot(self.centre, gamma), np.sqrt(self.level_variance))
        gamma -= self.centre * self.gamma_variance * ((mu - own) / self.mu_variance)[:, None]
        return np.matvec(self.axes, gamma)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The posterior: components, each with a row of normal distributions of mu, one for each h."""

    components: Components
    log_weights: Array
    mu_mean: Array
    mu_variance: Array

    def linear(self, mu_weight: float, row: Array, tau_weight: float = 0.0) -> tuple[Array, Array]:
        """Return the means and variances of a weighted sum of mu, gamma and tau."""
        intercept, slope, variance = (part[:, None] for part in self.components.given_mu(row))
        slope = slope + mu_weight
        mean = intercept + slope * self.mu_mean + tau_weight * self.components.tau[:, None]
        return mean, variance + slope**2 * self.mu_variance

    def draw_from(self, places: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Draw mu, tau and gamma once from each of some normals, counted along the rows."""
        mu = rng.normal(self.mu_mean.flat[places], np.sqrt(self.mu_variance.flat[places]))
        chosen = self.components.take(places // self.log_weights.shape[1])
        return mu, chosen.tau, chosen.draw_gamma(mu, rng)


class _Predicting(ExactPosterior):
    """What one model and an average of models do alike."""

    problem: Problem

    @abstractmethod
    def effect(self, row: Array, se: float | None = None) -> Marginal:
        """Return the distribution of ``row`` @ parameters or, given ``se``, of a study about it.

        The row picks out tau, or else gives it no weight.
        """

    def marginal(self, position: int) -> Marginal:
        return self.effect(np.eye(1, len(self.parameters), position)[0])

    def linear_marginal(self, row: Array) -> Marginal | None:
        """A sum that takes in tau would show the nodes of its quadrature, and is drawn instead."""
        if row[1] or np.count_nonzero(row) == 1:
            return super().linear_marginal(row)
        return self.effect(row)

    def predict(self, new_data: Any, quantiles: Array, with_noise: bool) -> pd.DataFrame:
        matrix, se, index = self.problem.studies.new_rows(new_data)
        table = np.column_stack([se, np.ones(len(se)), np.zeros(len(se)), matrix])
        distinct, places = np.unique(table, axis=0, return_inverse=True)
        effects = (self.effect(row[1:], row[0] if with_noise else None) for row in distinct)
        rows = np.array([summary_row(effect, quantiles) for effect in effects])
        return pd.DataFrame(rows[places], index=index, columns=SUMMARY_COLUMNS)


class MetaPosterior(_Predicting):
    """The posterior of one model, whose prior on mu is Student, normal, flat or one value."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.parameters = problem, problem.parameters
        slopes = problem.slope_prior
        is_fixed = problem.fixed_mu is not None or problem.fixed_tau is not None
        self.has_atoms = is_fixed or slopes.size < len(slopes.offset)
        self._typical = float(np.hypot(problem.net_y.std(), problem.studies.se.mean()))
        prior = problem.mu_prior
        self._location = prior.location if isinstance(prior, StudentPrior) else problem.fixed_mu

    # Integration

    @cached_property
    def _reach(self) -> float:
        gaps = self.problem.net_y - (self._location or 0.0)
        return float(np.abs(gaps).max() + self.problem.studies.se.max())

    @cached_property
    def _g_rule(self) -> tuple[Array, Array]:
        problem, slopes = self.problem, self.problem.slope_prior
        least_sd = (
            np.linalg.svdvals(problem.whitened).min(initial=np.inf) / len(problem.net_y) ** 0.5
        )
        return _variance_rule(1.0, slopes.df, slopes.size, self._reach / least_sd)

    @cached_property
    def _h_rule(self) -> tuple[Array, Array]:
        prior = self.problem.mu_prior
        if isinstance(prior, StudentPrior):
            return _variance_rule(prior.scale, prior.df, 1, self._reach)
        return np.zeros(1), np.zeros(1)

    def _blocks(self, count: int) -> list[slice]:
        """Cut values of tau into blocks of bounded memory."""
        studies, size = self.problem.whitened.shape
        width = studies * (1 + size) + len(self._g_rule[0]) * (size**2 + len(self._h_rule[0]))
        return list(blocks(count, width))

    def _components(self, tau: Array) -> Components:
        """Regress at each tau, and shrink the slopes by each g. The values of g vary fastest."""
        y, columns = self.problem.net_y, self.problem.whitened
        weights = 1 / (self.problem.studies.se**2 + tau[:, None] ** 2)
        total = weights.sum(axis=1)
        level, centre = weights @ y / total, weights @ columns / total[:, None]
        residuals, centred = y - level[:, None], columns - centre[:, None]
        weighted = centred.mT * weights[:, None]
        information, axes = np.linalg.eigh(weighted @ centred)
        information = np.maximum(information, _EPSILON * information[:, -1:])
        slopes = np.vecmat(np.matvec(weighted, residuals), axes) / information
        if columns.size:
            residuals -= np.matvec(centred, np.matvec(axes, slopes))
        deviance = np.vecdot(weights * residuals, residuals) - np.log(weights).sum(axis=1)
        deviance += np.log(total) + (len(y) - 1) * np.log(2 * np.pi)

        g, log_prior = self._g_rule
        information, slopes = information[:, None], slopes[:, None]
        gain = 1 + g[:, None] * information
        penalty = (np.log(gain) + slopes**2 * information / gain).sum(axis=2)
        shape = len(tau) * len(g), columns.shape[1]
        return Components(
            log_weight=(log_prior - (deviance[:, None] + penalty) / 2).ravel(),
            tau=tau.repeat(len(g)),
            level=level.repeat(len(g)),
            level_variance=(1 / total).repeat(len(g)),
            centre=np.vecmat(centre, axes).repeat(len(g), axis=0),
            gamma_mean=(slopes * g[:, None] * information / gain).reshape(shape),
            gamma_variance=(g[:, None] / gain).reshape(shape),
            axes=axes.repeat(len(g), axis=0),
        )

    def _log_by_h(self, components: Components) -> Array:
        """Return what mu's prior multiplies each component's weight by, at each h."""
        if self._location is None:
            return np.zeros((len(components.tau), 1))
        h, log_prior = self._h_rule
        gap = components.mu_mean - self._location
        return log_prior + _log_normal(gap[:, None], components.mu_variance[:, None] + h)

    def _log_joint(self, components: Components) -> Array:
        """Return the log weights under mu's own prior, by tau and g."""
        prior = self.problem.mu_prior
        if isinstance(prior, StudentPrior) and prior.df == 1:
            # A normal convolved with a Cauchy is Voigt's profile, which spares the sum over h.
            gap, sd = components.mu_mean - prior.location, np.sqrt(components.mu_variance)
            log_factor = log_of(special.voigt_profile(gap, sd, prior.scale))
        else:
            log_factor = log_sum(self._log_by_h(components))
        return (components.log_weight + log_factor).reshape(-1, len(self._g_rule[0]))

    def _log_likelihood(self, tau: Array) -> Array:
        parts = (self._components(tau[block]) for block in self._blocks(len(tau)))
        return np.concatenate([log_sum(self._log_joint(part)) for part in parts])

    @cached_property
    def tau(self) -> Density | Atoms:
        """The posterior of tau, whose total is the evidence."""
        problem = self.problem
        found = problem.tau_prior.update(self._log_likelihood, self._typical, self._typical)
        return with_tail_index(found, self._tail_index)

    @cached_property
    def _tail_index(self) -> float:
        """Far out, each study adds 1/tau to the density, but for one that a flat mu takes."""
        is_flat = isinstance(self.problem.mu_prior, FlatPrior)
        return tail_index(self.problem.tau_prior) + len(self.problem.studies) - is_flat

    @property
    def _mu_df(self) -> float:
        """What mu's prior adds to the tail index that a coefficient has from tau."""
        prior = self.problem.mu_prior
        return prior.df if isinstance(prior, StudentPrior) else 0.0

    @property
    def log_evidence(self) -> float:
        return self.tau.log_total

    def log_evidence_of_first(self, counts: Array) -> Array:
        """Integrate the first studies, for a model without moderators, on one lattice in log tau.

        Give NaN where half the nodes, or the lattice's ends, show that it does not serve.
        """
        prior, se = self.problem.tau_prior, self.problem.studies.se
        if isinstance(prior, DiscretePrior):
            return log_sum(self._running_joint(prior.values, counts) + prior.log_pdf(prior.values))
        # k studies leave log tau an sd of at least 1 / √(2k).
        step = min(0.5 / np.sqrt(2 * len(se)), _MAX_STEP / 5)
        nodes = np.arange(np.log(se.min()) - _BULK_DEPTH, np.log(self._reach) + _TAU_REACH, step)
        tau = np.exp(nodes)
        tau = tau[(prior.support[0] < tau) & (tau < prior.support[1])]
        if len(tau) < 2 or len(tau) * len(counts) > _MAX_LATTICE_TERMS:
            return np.full(len(counts), np.nan)
        terms = np.hstack(
            [self._running_joint(tau[b], counts) for b in blocks(len(tau), len(se), 2**16)]
        )
        terms += prior.log_pdf(tau) + np.log(step * tau)
        logs, coarse = log_sum(terms), log_sum(terms[:, ::2]) + np.log(2)
        errors = (
            np.abs(logs - coarse) + np.exp(terms[:, [0, -1]] - logs[:, None]).sum(axis=1) / step
        )
        return np.where(errors < _MAX_LATTICE_ERROR, logs, np.nan)

    def _running_joint(self, tau: Array, counts: Array) -> Array:
        """Return `_log_joint` by number of studies and tau, from Welford's running sums."""
        y = self.problem.net_y[:, None]
        weights = 1 / (self.problem.studies.se[:, None] ** 2 + tau**2)
        total = weights.cumsum(axis=0)
        level = (weights * y).cumsum(axis=0) / total
        gains = np.log(2 * np.pi / weights)
        gains[1:] += weights[1:] * total[:-1] / total[1:] * (y[1:] - level[:-1]) ** 2
        total, level, deviance = (
            a[counts - 1].ravel() for a in (total, level, gains.cumsum(axis=0))
        )
        no_slopes = np.empty((len(total), 0))
        components = Components(
            log_weight=-(deviance + np.log(total / (2 * np.pi))) / 2,
            tau=np.tile(tau, len(counts)),
            level=level,
            level_variance=1 / total,
            centre=no_slopes,
            gamma_mean=no_slopes,
            gamma_variance=no_slopes,
            axes=no_slopes[..., None],
        )
        return self._log_joint(components).reshape(len(counts), len(tau))

    def _mixture_of(self, components: Components, log_weights: Array) -> Mixture:
        """Spread each component's posterior weight over h."""
        by_h = self._log_by_h(components)
        log_weights = by_h + (log_weights - log_sum(by_h))[:, None]
        if self._location is None:
            return self._shrunk(components, log_weights, np.ones_like(by_h))
        h = self._h_rule[0]
        return self._shrunk(components, log_weights, h / (h + components.mu_variance[:, None]))

    def _shrunk(self, components: Components, log_weights: Array, kept: Array) -> Mixture:
        """Shrink mu towards its prior's centre, keeping a share of its distance and variance."""
        location = self._location or 0.0
        mean = location + kept * (components.mu_mean - location)[:, None]
        return Mixture(components, log_weights, mean, kept * components.mu_variance[:, None])

    def _nodes(self, tau: Density | Atoms, depth: float) -> tuple[Components, Array]:
        """Return the components of some of tau's posterior, with their log probabilities."""
        if isinstance(tau, Atoms):
            values, logs = tau.values, tau.log_weights
        else:
            nodes, logs = (part.ravel() for part in tau.panels.rule)
            values = tau.axis.to_x(nodes)
        floor = tau.log_total - depth
        values, logs = values[logs > floor], logs[logs > floor]
        parts, log_weights = [], []
        for block in self._blocks(len(values)):
            components = self._components(values[block])
            joint = self._log_joint(components)
            joint = (joint + (logs[block] - log_sum(joint))[:, None]).ravel()
            # Without tau to deepen, a far tail may need any g.
            is_kept = joint > (floor if isinstance(tau, Density) else -np.inf)
            parts.append(components.take(is_kept))
            log_weights.append(joint[is_kept] - self.log_evidence)
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Components))
        return Components(*map(np.concatenate, columns)), np.concatenate(log_weights)

    # Summaries

    @cached_property
    def _bulk_nodes(self) -> tuple[Components, Array]:
        return self._nodes(self.tau, _BULK_DEPTH)

    @cached_property
    def _bulk(self) -> Mixture:
        """A mixture that is small enough for quantiles."""
        mixture = self._mixture_of(*self._bulk_nodes)
        if mixture.log_weights.shape[1] <= _BULK_VARIANCES:
            return mixture
        components, log_weights = self._bulk_nodes
        kept = mixture.mu_variance / components.mu_variance[:, None]
        kept, shares = gauss_rule(kept, normalised(mixture.log_weights), _BULK_VARIANCES)
        return self._shrunk(components, log_weights[:, None] + log_of(shares), kept)

    @cached_property
    def _mu(self) -> Marginal:
        """The prior of mu times its likelihood, which is a mixture of normals."""
        components, log_weights = self._bulk_nodes
        mean, variance = components.mu_mean, components.mu_variance
        log_weights = log_weights - log_sum(self._log_by_h(components))

        def log_likelihood(mu: Array) -> Array:
            return log_mixture(log_weights, lambda x: _log_normal(x - mean, variance), mu)

        typical = self.approximation
        found = self.problem.mu_prior.update(log_likelihood, typical.mu, typical.mu_sd)
        return with_tail_index(found, self._tail_index + self._mu_df)

    def _loadings(self, row: Array) -> tuple[float, float, Array, float]:
        """Write ``row`` @ parameters as a constant, plus weights on mu, gamma and tau if free."""
        problem, slopes = self.problem, self.problem.slope_prior
        on_beta = row[problem.slopes]
        constant = on_beta @ slopes.offset
        constant += row[0] * (problem.fixed_mu or 0.0) + row[1] * (problem.fixed_tau or 0.0)
        on_gamma = on_beta @ slopes.basis
        if np.linalg.norm(on_gamma) <= ROUNDING * np.linalg.norm(abs(on_beta) @ abs(slopes.basis)):
            on_gamma = np.zeros(slopes.size)
        on_mu, on_tau = row[0] * (problem.fixed_mu is None), row[1] * (problem.fixed_tau is None)
        return constant, on_mu, on_gamma, on_tau

    def effect(self, row: Array, se: float | None = None) -> Marginal:
        constant, on_mu, on_gamma, on_tau = self._loadings(row)
        has_noise = se is not None and (se > 0 or self.problem.fixed_tau != 0)
        if not (has_noise or on_gamma.any()):
            if not (on_mu or on_tau):
                return Atoms(np.array([constant]), np.zeros(1))
            return mapped(self._mu if on_mu else self.tau, affine(on_mu or on_tau, constant))
        # Without slopes the whole mixture is small, and a sum over a few h would show in mu.
        mixture = (
            self._bulk if self.problem.slope_prior.size else self._mixture_of(*self._bulk_nodes)
        )
        mean, variance = mixture.linear(on_mu, on_gamma)
        if se is not None:
            variance = variance + mixture.components.tau[:, None] ** 2 + se**2
        sources = (
            (has_noise, 0.0),
            (on_mu, self._mu_df),
            (on_gamma.any(), self.problem.slope_prior.df),
        )
        df = min(df for is_involved, df in sources if is_involved)
        return StudentMixture(
            mixture.log_weights.ravel(),
            constant + mean.ravel(),
            np.sqrt(variance).ravel(),
            np.inf,
            self._tail_index + df,
        )

    @cached_property
    def approximation(self) -> "Approximation":
        """Where the posterior lies: the likeliest normal at the median of tau."""
        tau = self.tau.quantile(np.array([0.5]))
        components = self._components(tau)
        best = components.take(self._log_joint(components).argmax(axis=1))
        mixture = self._mixture_of(best, np.zeros(1))
        h = mixture.log_weights.argmax()
        mu = mixture.mu_mean[0, h]
        given_mu = [best.given_mu(row) for row in np.eye(self.problem.slope_prior.size)]
        return Approximation(
            tau=float(tau[0]),
            mu=float(mu),
            mu_sd=float(np.sqrt(mixture.mu_variance[0, h])),
            gamma=np.array([intercept[0] + slope[0] * mu for intercept, slope, _ in given_mu]),
            gamma_cov_factor=best.axes[0] * np.sqrt(best.gamma_variance[0]),
        )

    # Probabilities and draws

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        """Integrate over tau's part of a region. Several other constraints are counted in draws."""
        within, constraints = Interval(), []
        for row, interval in region:
            constant, on_mu, on_gamma, on_tau = self._loadings(row)
            if not (on_mu or on_gamma.any() or on_tau):
                if not interval.contains(constant):
                    return Estimate(-np.inf)
            elif interval.is_point:
                return Estimate(-np.inf)
            elif on_mu or on_gamma.any():
                constraints.append(((on_mu, on_gamma, on_tau), interval.mapped(1, -constant)))
            else:
                within &= interval.mapped(1 / on_tau, -constant / on_tau)
        log_within = -np.inf if within.is_empty else self.tau.log_mass(within)
        if not constraints or log_within == -np.inf:
            return Estimate(log_within)

        def mixture_to(depth: float) -> Mixture:
            tau = self.tau
            if isinstance(tau, Density) and (within.finite_ends or depth > tau.depth):
                tau = replace(tau, within=within, depth=max(depth, tau.depth))
            return self._mixture_of(*self._nodes(tau, depth))

        if len(constraints) > 1:
            return Estimate(log_within) * _share(mixture_to(_BULK_DEPTH), constraints, rng)
        ((weights, interval),) = constraints

        def given_tau_within(depth: float) -> Estimate:
            mixture = mixture_to(depth)
            mean, variance = mixture.linear(*weights)
            ends = ((end - mean) / np.sqrt(variance) for end in (interval.lower, interval.upper))
            log = log_sum(mixture.log_weights + log_normal_mass(*ends), axis=None)
            return Estimate(min(float(log) - log_within, 0.0))

        is_whole = isinstance(self.tau, Atoms)
        found = given_tau_within(np.inf) if is_whole else deepening(given_tau_within)
        return Estimate(log_within) * found

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        taus = self.tau.quantile(rng.random(size))
        parts = []
        for block in self._blocks(size):
            components = self._components(taus[block])
            joint = self._log_joint(components)
            rows = np.arange(len(joint))
            chosen = components.take(rows * joint.shape[1] + draw_rows(joint, rng))
            mixture = self._mixture_of(chosen, np.zeros(len(rows)))
            places = rows * mixture.log_weights.shape[1] + draw_rows(mixture.log_weights, rng)
            parts.append(mixture.draw_from(places, rng))
        return self.problem.named(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Approximation:
    """Typical values and spreads, from which samplers take their coordinates."""

    tau: float
    mu: float
    mu_sd: float
    gamma: Array
    gamma_cov_factor: Array


def _share(
    mixture: Mixture,
    constraints: Sequence[tuple[tuple[float, Array, float], Interval]],
    rng: np.random.Generator,
) -> Estimate:
    """Count the draws of a mixture that meet some constraints on mu, gamma and tau."""
    rows = np.array([np.hstack(weights) for weights, _ in constraints])
    region = Region(rows, tuple(interval for _, interval in constraints))
    chances = normalised(mixture.log_weights.ravel())

    def draw(count: int) -> Array:
        mu, tau, gamma = mixture.draw_from(rng.choice(len(chances), count, p=chances), rng)
        return np.column_stack([mu, gamma, tau])

    return share_of_points(region, draw)


class AveragedPosterior(_Predicting):
    """A mixture of posteriors that all have the parameters of ``problem``."""

    has_atoms = True

    def __init__(self, problem: Problem, parts: Sequence[MetaPosterior], weights: Array) -> None:
        self.problem, self.parameters = problem, problem.parameters
        self.parts, self.weights = parts, weights

    def effect(self, row: Array, se: float | None = None) -> Marginal:
        return _Mixed([part.effect(row, se) for part in self.parts], self.weights)

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        pairs = zip(self.parts, np.log(self.weights), strict=True)
        return Estimate.total(
            [Estimate(log) * part.probability(region, rng) for part, log in pairs]
        )

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        counts = rng.multinomial(size, self.weights)
        draws = [part.draw(rng, n) for part, n in zip(self.parts, counts, strict=True) if n]
        order = rng.permutation(size)
        return {name: np.concatenate([each[name] for each in draws])[order] for name in draws[0]}


@dataclass(frozen=True, eq=False)
class _Mixed(Marginal):
    """A mixture of distributions, some of which may be single values."""

    parts: Sequence[Marginal]
    weights: Array

    @property
    def tail_index(self) -> float:  # type: ignore[override]
        return min(part.tail_index for part in self.parts)

    @property
    def is_positive(self) -> bool:  # type: ignore[override]
        return any(part.is_positive for part in self.parts)

    def _moments(self) -> tuple[float, float]:
        means, sds = np.array([part.mean_and_sd() for part in self.parts]).T
        mean = self.weights @ means
        return mean, self.weights @ (sds**2 + (means - mean) ** 2)

    def log_mass(self, interval: Interval) -> float:
        logs = [part.log_mass(interval) for part in self.parts]
        return min(float(log_sum(np.log(self.weights) + logs)), 0.0)

    def _below(self, x: float, inclusive: bool = True) -> float:
        return float(np.exp(self.log_mass(Interval(upper=x, with_upper=inclusive))))

    def quantile(self, quantiles: Array) -> Array:
        atoms = {float(part.values[0]) for part in self.parts if isinstance(part, Atoms)}
        jumps = [(at, self._below(at, inclusive=False), self._below(at)) for at in atoms]
        # The mixture's quantile lies among those of its parts.
        own = np.array([part.quantile(quantiles) for part in self.parts]).T

        def one(q: float, candidates: Array) -> float:
            for at, below, through in jumps:
                if below < q <= through:
                    return at
            spread = np.ptp(candidates)
            return (
                invert(self._below, q, self.weights @ candidates, spread / 8)
                if spread
                else candidates[0]
            )

        return np.array([one(q, candidates) for q, candidates in zip(quantiles, own, strict=True)])
