"""The exact posterior of two proportions with a prior on their log odds ratio.

The groups' log odds are β − ψ/2 and β + ψ/2, and ψ and β have independent priors, as in Kass and
Vaidyanathan (1992), "Approximate Bayes factors and orthogonal parameters, with application to
testing equality of two binomial proportions", JRSS B 54. The null has ψ = 0 and the same prior
on β.

The density of ψ, of each proportion, of their difference and of their ratio is each an integral
along the curves on which it is constant, which the trapezoid rule takes for many values at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.models.proportions.model import predict_counts
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.derived import mapped
from bayesmodels.numerics.functions import affine
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.logspace import Estimate, log_of
from bayesmodels.numerics.marginals import Atoms, Density, Marginal
from bayesmodels.numerics.quadrature import Axis, LogIntegrand, Rule, draw_on_lattice, peak_rule
from bayesmodels.spec.one_parameter import DEPTH
from bayesmodels.spec.posterior import ExactPosterior
from bayesmodels.spec.scalar_priors import NormalPrior, StudentPrior

# The baseline's prior has no mass that matters beyond so many standard deviations.
_PRIOR_REACH = 10.0
# Nor has the likelihood, this far in log odds beyond the estimates, unless it is level there.
_LIKELIHOOD_REACH = 40.0
# A curve whose peak is this far below the best one's adds nothing, so its rule is not refined.
_IGNORED = 120.0
# Draws of the baseline made at once, which bounds the memory for draws × nodes.
_BLOCK_DRAWS = 2000

type Curves = Callable[[Array, Array], tuple[Array, Array, Array | float]]
"""From a quantity's t and a place u on its curve, to the two log odds and the log Jacobian."""


@dataclass(frozen=True, eq=False)
class TwoArms:
    """The counts and the baseline's prior, which make the likelihood of ψ."""

    successes: Array
    trials: Array
    baseline: NormalPrior

    @cached_property
    def log_odds(self) -> Array:
        """Each group's estimate, kept finite by half a count."""
        return np.log((self.successes + 0.5) / (self.trials - self.successes + 0.5))

    @cached_property
    def errors(self) -> Array:
        """The standard errors of `log_odds`."""
        return np.sqrt(1 / (self.successes + 0.5) + 1 / (self.trials - self.successes + 0.5))

    @cached_property
    def axis(self) -> Axis:
        """Roughly where the likelihood of ψ peaks, and how wide it is."""
        return Axis(centre=self.log_odds[1] - self.log_odds[0], scale=np.hypot(*self.errors))

    @cached_property
    def reach(self) -> float:
        """A bound on the size of β when ψ is 0."""
        prior_reach = abs(self.baseline.mean) + _PRIOR_REACH * self.baseline.sd
        return max(prior_reach, np.abs(self.log_odds).max() + _LIKELIHOOD_REACH)

    @cached_property
    def against(self) -> Array:
        """The trials that speak against ψ = −∞, and against ψ = +∞."""
        failures = self.trials - self.successes
        return np.array([failures[0] + self.successes[1], self.successes[0] + failures[1]])

    def log_joint(self, first: Array, second: Array, beta: Array | None = None) -> Array:
        """Return the log of the baseline's prior times the binomial kernels, at two log odds.

        Where their mean ``beta`` is known it should be given, as a huge ψ rounds it out of them.
        """
        log = self.baseline.log_pdf((first + second) / 2 if beta is None else beta)
        for log_odds, successes, trials in zip(
            (first, second), self.successes, self.trials, strict=True
        ):
            log -= trials * np.log1p(np.exp(-np.abs(log_odds)))
            log += np.minimum(successes * log_odds, (successes - trials) * log_odds)
        return log

    def given(self, psi: Array) -> LogIntegrand:
        """Return the log density of β, with a row for each ψ."""
        half = psi[:, None] / 2
        return lambda beta: self.log_joint(beta - half, beta + half, beta)

    def rule(self, psi: Array, log_weights: Array | None = None) -> Rule:
        """Integrate β out at each ψ. With weights, only the rows that then matter are refined."""
        # The likelihood's slope is below the number of trials, so it can pull β only so far.
        reach = self.reach + np.minimum(np.abs(psi) / 2, self.trials.sum() * self.baseline.sd**2)
        log_f = self.given(psi)
        if log_weights is None:
            return peak_rule(log_f, -reach, reach)
        column = log_weights[:, None]
        return peak_rule(lambda beta: log_f(beta) + column, -reach, reach, ignore_below=_IGNORED)

    @cached_property
    def log_null(self) -> float:
        """The log evidence of ψ = 0, without the binomial coefficients."""
        return float(self.rule(np.zeros(1)).log_total[0])

    def posterior(self, prior: StudentPrior) -> Density:
        """Return the prior of ψ times its likelihood ratio."""
        axis = self.axis

        def log_f(t: Array) -> Array:
            psi = axis.to_x(t)
            log_prior = prior.log_pdf(psi) + axis.log_jacobian(t)
            return self.rule(psi, log_prior).log_total - self.log_null

        tail_index = np.inf if self.against.all() else prior.df
        # At the full depth, since the mean of an odds ratio can come from far out in the tail.
        return Density(log_f, axis, prior.hints, tail_index=tail_index)


@dataclass(frozen=True, eq=False)
class AbPosterior(ExactPosterior):
    """Of the log odds ratio and the two proportions, in that order."""

    parameters: Parameters
    arms: TwoArms
    prior: StudentPrior
    effect: Density | Atoms

    def marginal(self, position: int) -> Marginal:
        return self._proportions[position - 1] if position else self.effect

    @cached_property
    def _proportions(self) -> list[Density]:
        return [self._proportion(group) for group in range(2)]

    def _proportion(self, group: int) -> Density:
        hints = special.expit(self.arms.log_odds)
        if isinstance(self.effect, Atoms):
            shift = (1 - 2 * group) * self.effect.values[0]

            def log_f(t: Array) -> Array:
                return self.arms.log_joint(*_own_first(group, t, t + shift)[:2])

            return Density(log_f, Axis(0.0, 1.0), hints)
        return Density(self._along(partial(_own_first, group)), Axis(0.0, 1.0), hints, depth=DEPTH)

    @cached_property
    def difference(self) -> Density:
        """Of the second proportion less the first."""
        p = special.expit(self.arms.log_odds)
        error = np.hypot(*(p * (1 - p) * self.arms.errors))
        hints = np.append(p[1] - p[0] + error * np.array([-8, -3, 0, 3, 8]), 0.0)
        return Density(self._along(_at_difference), Axis(-1.0, 1.0), hints, depth=DEPTH)

    def ratio(self, top: int) -> Density:
        """Return the distribution of one group's proportion over the other's."""
        sign = 2 * top - 1
        log_p = special.log_expit(self.arms.log_odds)
        return _Ratio(
            self._along(lambda t, u: _at_log_ratio(sign * t, u)),
            Axis(0.0, np.inf),
            hints=[np.exp(log_p[top] - log_p[1 - top]), 1.0],
            depth=DEPTH,
            # A huge ratio needs ψ as large as twice its log, which a Student prior allows.
            tail_index=np.inf if self.prior.df == np.inf else self.arms.against[top],
        )

    def _along(self, curves: Curves) -> LogIntegrand:
        """Return the unnormalised log density of the quantity that is constant on some curves."""

        def log_density(t: Array) -> Array:
            def log_f(u: Array) -> Array:
                first, second, log_jacobian = curves(t[:, None], u)
                log_prior = self.prior.log_pdf(second - first)
                return self.arms.log_joint(first, second) + log_prior + log_jacobian

            reach = 2 * self.arms.reach + np.abs(t)
            return peak_rule(log_f, -reach, reach, ignore_below=_IGNORED).log_total

        return log_density

    def linear_marginal(self, row: Array) -> Marginal | None:
        if row[0] == 0 and row[2] == -row[1] != 0 and not self._is_fixed:
            return mapped(self.difference, affine(row[2], 0.0))
        return super().linear_marginal(row)

    def ratio_marginal(self, top: Array, bottom: Array) -> Marginal | None:
        positions = [*np.flatnonzero(top), *np.flatnonzero(bottom)]
        if sorted(positions) != [1, 2] or self._is_fixed:
            return None
        return mapped(self.ratio(positions[0] - 1), affine(top.sum() / bottom.sum(), 0.0))

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        """Use the difference or the ratio of the proportions, if one of them settles the region."""
        if len(region) == 1 and region.involved.tolist() == [1, 2] and not self._is_fixed:
            ((row, interval),) = region
            if row[2] == -1:
                return Estimate(self.difference.log_mass(interval.mapped(-1)))
            if row[2] < 0 and interval.finite_ends == [0]:
                edge = -1 / row[2]
                above = Interval(lower=edge) if interval.upper == 0 else Interval(upper=edge)
                return Estimate(self.ratio(1).log_mass(above))
        return super().probability(region, rng)

    @property
    def _is_fixed(self) -> bool:
        return isinstance(self.effect, Atoms)

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        psi = self.effect.quantile(rng.random(size))
        beta = np.empty(size)
        for block in blocks(size, 1, _BLOCK_DRAWS):
            nodes = self.arms.rule(psi[block]).nodes
            beta[block] = draw_on_lattice(self.arms.given(psi[block]), nodes, rng)
        p = special.expit(beta[:, None] + psi[:, None] * [-0.5, 0.5])
        return {"log_odds_ratio": psi, "baseline": beta, "p": p}

    def predict(self, new_data: Any, quantiles: Array, with_noise: bool) -> pd.DataFrame:
        groups = pd.Index(self.parameters.variables["p"]["group"])
        trials = self.arms.trials if new_data is None else new_data
        return predict_counts(self._proportions, groups, trials, quantiles, with_noise)


@dataclass(frozen=True, eq=False)
class _Ratio(Density):
    """A density of a log, whose moments can come from far deeper in the tail than its mass does."""

    def _moments(self) -> tuple[float, float]:
        mean = np.exp(self.weighted(lambda t: t).log_total - self.log_total)
        if self.tail_index <= 2:
            return mean, np.inf
        with np.errstate(over="ignore"):
            square = np.exp(self.weighted(lambda t: 2 * t).log_total - self.log_total)
        return mean, square - mean**2


def _own_first(group: int, own: Array, other: Array) -> tuple[Array, Array, float]:
    return (other, own, 0.0) if group else (own, other, 0.0)


def _in_order(t: Array, smaller: Array, larger: Array) -> tuple[Array, Array]:
    return np.where(t > 0, smaller, larger), np.where(t > 0, larger, smaller)


def _at_difference(t: Array, u: Array) -> tuple[Array, Array, Array]:
    """Hold the difference d = tanh(t/2). The smaller proportion is (1 − |d|) expit(u)."""
    log_gap = log_of(np.tanh(np.abs(t) / 2))
    log_room = np.log(2) + special.log_expit(-np.abs(t))
    log_smaller, log_beyond = log_room + special.log_expit(u), log_room + special.log_expit(-u)
    log_larger, log_rest = np.logaddexp(log_gap, log_smaller), np.logaddexp(log_gap, log_beyond)
    log_jacobian = Axis(-1.0, 1.0).log_jacobian(t) - log_room - log_larger - log_rest
    return *_in_order(t, log_smaller - log_rest, log_larger - log_beyond), log_jacobian


def _at_log_ratio(t: Array, u: Array) -> tuple[Array, Array, Array]:
    """Hold the log t of the second proportion over the first. The larger one is expit(u)."""
    size = np.abs(t)
    log_rest = np.logaddexp(log_of(-np.expm1(-size)), special.log_expit(-u) - size)
    return *_in_order(t, special.log_expit(u) - size - log_rest, u), -log_rest
