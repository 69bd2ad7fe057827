"""Counts with a separate chance π of a zero, on top of a Poisson or negative binomial p(y).

Zero-inflated (Lambert, 1992): P(0) = π + (1 − π) p(0), and P(y) = (1 − π) p(y) otherwise.
Hurdle (Mullahy, 1986): P(0) = π, and P(y) = (1 − π) p(y) / (1 − p(0)) otherwise.

π is the variable ``zero``. With its own predictors, logit πᵢ = logit(zero) + (zᵢ − z̄)′ zero_beta.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from bayesmodels import priors
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Tensor
from bayesmodels.errors import InputError
from bayesmodels.models.glm import family_kernels, kernels
from bayesmodels.models.glm.counts import (
    DEFAULT_ALPHA_PRIOR,
    Counting,
    NegativeBinomial,
    Poisson,
    counting_of,
    overdispersion_warning,
)
from bayesmodels.models.glm.extras import Extras, Probability, Slopes
from bayesmodels.models.glm.likelihoods import Likelihood, Outcomes, Pushes, Rows, RowTerms
from bayesmodels.models.glm.links import LOG
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.least_squares import LeastSquares

DEFAULT_ZERO_PRIOR = priors.Beta(1, 1)
"""It is positive at 0, so the model holds the plain counts as a limit."""
_MIN_HURDLE_ETA = -600.0
"""Below this a positive count is surely 1, and the chance of one would soon underflow."""
_RIDGE_ALPHA = 0.5
"""The c of `ridge_bend`. It falls from 1 for positive counts that average 1, to 0.2 for 20."""


@dataclass(frozen=True)
class WithZeros(Likelihood):
    """What both kinds share. The extras are ``zero``, any ``zero_beta``, and any ``alpha``."""

    zero_prior: priors.Beta = DEFAULT_ZERO_PRIOR
    slopes: Slopes | None = None

    links = (LOG,)
    options: ClassVar = {"zero_prior": priors.Beta}
    rate_range = (0.0, np.inf)
    is_discrete = True
    size_name = Counting.size_name
    size_unit = Counting.size_unit
    has_zero_part = True
    is_hurdle: ClassVar[bool]
    zero_words: ClassVar[str]
    lowest_count: ClassVar[int]
    """The count that is fitted ever better as η falls."""

    @cached_property
    def counts(self) -> Counting:
        """The likelihood of the count part."""
        return Poisson(self.link)

    @cached_property
    def extras(self) -> Extras:
        words = self.zero_words + (" at the mean predictors" if self.slopes else "")
        slopes = [self.slopes] if self.slopes else []
        return Extras([Probability("zero", words, self.zero_prior), *slopes, *self.counts.extras])

    @property
    def ratio(self) -> str:
        return "rate ratio of the count part" if self.slopes or self.is_hurdle else "rate ratio"

    def _split(self, zero_matrix: Array | None, extras: Array) -> tuple[Array, Array]:
        """Return logit π, with one column unless it has predictors, and the counts' own extras."""
        logits, end = special.logit(extras[:, :1]), self.extras.size - self.counts.extras.size
        if zero_matrix is not None:
            logits = logits + extras[:, 1:end] @ zero_matrix.T
        return logits, extras[:, end:]

    def _extra_gradient(
        self, outcomes: Outcomes, extras: Array, in_logit: Array, in_alpha: Array
    ) -> Array:
        """Add up each row's gradients in logit π and in alpha."""
        zero, weighted = extras[:, :1], in_logit * outcomes.repeats
        parts = [weighted.sum(axis=1, keepdims=True) / (zero * (1 - zero))]
        if outcomes.zero_matrix is not None:
            parts.append(weighted @ outcomes.zero_matrix)
        if self.counts.extras:
            parts.append((in_alpha @ outcomes.repeats)[:, None])
        return np.hstack(parts)

    def _count_terms(self, eta: Array, y: Array, size: Array, own: Array) -> Array:
        return kernels.row_terms(self.counts.kernel_code, eta, y, size, self.counts.dispersion(own))

    @abstractmethod
    def _count_weight(self, eta: Array, rows: Rows, extras: Array) -> tuple[Array, Array]:
        """Return the w for which P(y) = w p(y) at every positive y, and the counts' extras."""

    def prior_sample_size(self, outcomes: Outcomes, rows: float) -> float:
        return self.counts.prior_sample_size(outcomes, rows)

    def information(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        """Return the count part's information, times the chance of reaching that part."""
        logits, own = self._split(outcomes.zero_matrix, extras)
        return special.expit(-logits) * self.counts.information(eta, outcomes, own)

    def validate(self, response: pd.Series, size: Array, has_size: bool) -> None:
        self.counts.validate(response, size, has_size)

    def one_sided(self, outcomes: Outcomes) -> str:
        if (outcomes.y > self.lowest_count).any():
            return ""
        return "all zeros and ones" if outcomes.y.any() else "all zeros"

    def may_be_separated(self, outcomes: Outcomes, matrix: Array) -> bool:
        return not _has_full_rank(matrix[outcomes.y > self.lowest_count])

    def pushes(self, outcomes: Outcomes, matrix: Array) -> Pushes:
        used = np.flatnonzero((outcomes.size > 0) & (outcomes.y >= self.lowest_count))
        return Pushes(matrix[used], -1.0 * (outcomes.y[used] == self.lowest_count), used)

    def require_posterior(
        self, outcomes: Outcomes, matrix: Array, best_extras: Callable[[], Array], flat: int
    ) -> None:
        if flat > 1 and not _has_full_rank(matrix[outcomes.y > 0, :flat]):
            raise InputError(
                "The rows with positive counts do not determine every coefficient, so a flat "
                "prior gives no posterior. Use the default prior, or Normal."
            )

    def misfit_warning(
        self, outcomes: Outcomes, best: Callable[[], tuple[Array, Array] | None], df: float
    ) -> str:
        if self.counts.extras:
            return ""
        kind = self._words.replace("poisson", "Poisson")
        remedy = f"family={self.name.replace('poisson', 'negative_binomial')!r}"
        return overdispersion_warning(outcomes, best(), df, kind, remedy)

    def constants(self, y: Array, size: Array) -> Array:
        return self.counts.constants(y, size)

    def distribution(
        self, eta: Tensor, size: Tensor, extras: Sequence[Tensor], zero_matrix: Tensor | None
    ) -> tuple[Any, dict[str, Tensor]]:
        logits, own = pt.log(extras[0]) - pt.log1p(-extras[0]), extras[1:]
        if zero_matrix is not None:
            logits, own = logits + pt.dot(zero_matrix, extras[1]), extras[2:]
        _, parameters = self.counts.distribution(eta, size, own, None)
        return ZeroCounts, parameters | {"logits": logits, "is_hurdle": setting(self.is_hurdle)}

    def mean(self, eta: Array, rows: Rows, extras: Array) -> Array:
        weight, own = self._count_weight(eta, rows, extras)
        return weight * self.counts.mean(eta, rows, own)

    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        weight, own = self._count_weight(eta, rows, extras)
        mean, variance = self.counts.mean(eta, rows, own), self.counts.variance(eta, rows, own)
        return np.maximum(weight * variance + weight * mean * ((1 - weight) * mean), 0.0)

    def draw(self, eta: Array, rows: Rows, extras: Array, rng: np.random.Generator) -> Array:
        logits, own = self._split(rows.zero_matrix, extras)
        dispersion = self.counts.dispersion(own)[:, None]
        return _draw(self.counts, eta, rows.size, dispersion, logits, self.is_hurdle, rng)

    def probabilities(self, y: Array, eta: Array, rows: Rows, extras: Array) -> Sequence[Array]:
        weight, own = self._count_weight(eta, rows, extras)
        _, at, above = self.counts.probabilities(y, eta, rows, own)
        at, above = np.where(y > 0, weight * at, 1 - weight * above), weight * above
        return np.maximum(1 - at - above, 0.0), at, above

    def start_rate(self, outcomes: Outcomes) -> float:
        positive = outcomes.y > 0
        return self.counts.start_rate(outcomes.take(positive) if positive.any() else outcomes)

    def start_extras(self, eta: Array, outcomes: Outcomes) -> Array:
        zeros = (outcomes.repeats @ (outcomes.y == 0) + 1) / (outcomes.repeats.sum() + 2)
        slopes = np.zeros(self.slopes.width if self.slopes else 0)
        zero = zeros if self.is_hurdle else zeros / 2
        return np.tile([zero, *slopes, *np.ones(self.counts.extras.size)], (len(eta), 1))


def _has_full_rank(matrix: Array) -> bool:
    if len(matrix) < matrix.shape[1]:
        return False
    return not LeastSquares.of(matrix, np.zeros(len(matrix)), None, False).is_dependent(False).any()


class ZeroInflatedPoisson(WithZeros):
    """A row is a certain zero with the chance π, and otherwise a count that may be 0 too."""

    name = "zero_inflated_poisson"
    is_hurdle = False
    zero_words = "probability of an extra zero"
    lowest_count = 0

    def _count_weight(self, eta: Array, rows: Rows, extras: Array) -> tuple[Array, Array]:
        logits, own = self._split(rows.zero_matrix, extras)
        return special.expit(-logits), own

    def log_densities(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        logits, own = self._split(outcomes.zero_matrix, extras)
        logs = self.counts.log_densities(eta, outcomes, own)
        family_kernels.inflate(logs, outcomes.y, logits)
        return logs

    def row_terms(self, eta: Array, outcomes: Outcomes, extras: Array) -> RowTerms:
        logits, own = self._split(outcomes.zero_matrix, extras)
        terms = self._count_terms(eta, outcomes.y, outcomes.size, own)
        in_logit = family_kernels.inflate_terms(terms, outcomes.y, logits)
        value, gradient, curvature, weight, in_alpha = terms
        in_extras = self._extra_gradient(outcomes, extras, in_logit, in_alpha)
        return RowTerms(value, gradient, curvature, weight, in_extras)


class HurdlePoisson(WithZeros):
    """A row is 0 with the chance π, and otherwise a count that is known to be positive."""

    name = "hurdle_poisson"
    is_hurdle = True
    zero_words = "probability of a zero"
    lowest_count = 1

    def _count_weight(self, eta: Array, rows: Rows, extras: Array) -> tuple[Array, Array]:
        logits, own = self._split(rows.zero_matrix, extras)
        mean = rows.size * np.exp(eta)
        positive = -np.expm1(-own * np.log1p(mean / own) if self.counts.extras else -mean)
        return special.expit(-logits) / np.where(positive > 0, positive, np.inf), own

    def log_densities(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        logits, own = self._split(outcomes.zero_matrix, extras)
        eta = np.maximum(eta, _MIN_HURDLE_ETA, out=eta)
        logs = self.counts.log_densities(eta.copy(), outcomes, own)
        family_kernels.hurdle(logs, eta, outcomes.y, outcomes.size, logits, own.copy())
        return logs

    def row_terms(self, eta: Array, outcomes: Outcomes, extras: Array) -> RowTerms:
        y, size, eta = outcomes.y, outcomes.size, np.maximum(eta, _MIN_HURDLE_ETA)
        logits, own = self._split(outcomes.zero_matrix, extras)
        value, gradient, curvature, weight, in_alpha = self._count_terms(eta, y, size, own)
        log_zero, at_zero, bend, _, alpha_at_zero = self._count_terms(eta, 0 * y, size, own)
        family_kernels.hurdle(value, eta, y, size, logits, own.copy())
        # Truncating adds −log(1 − p(0)), whose gradient is the odds of 0 times that of log p(0).
        odds = np.exp(log_zero) / np.where(y > 0, -np.expm1(log_zero), np.inf)
        pull = odds * at_zero
        by_row = [
            gradient + pull,
            curvature + odds * bend - pull * (at_zero + pull),
            weight,
            in_alpha + odds * alpha_at_zero,
        ]
        gradient, curvature, weight, in_alpha = (np.where(y > 0, part, 0.0) for part in by_row)
        in_logit = ((y == 0) - special.expit(logits)) * (size > 0)
        in_extras = self._extra_gradient(outcomes, extras, in_logit, in_alpha)
        return RowTerms(value, gradient, curvature, weight, in_extras)


@dataclass(frozen=True)
class _Overdispersed(WithZeros):
    """The count part is negative binomial."""

    alpha_prior: priors.Lomax | priors.InverseGamma = DEFAULT_ALPHA_PRIOR

    options: ClassVar = WithZeros.options | NegativeBinomial.options

    @cached_property
    def counts(self) -> Counting:
        return NegativeBinomial(self.link, self.alpha_prior)


class ZeroInflatedNegativeBinomial(_Overdispersed, ZeroInflatedPoisson):
    """See `ZeroInflatedPoisson`."""

    name = "zero_inflated_negative_binomial"


class HurdleNegativeBinomial(_Overdispersed, HurdlePoisson):
    """See `HurdlePoisson`."""

    name = "hurdle_negative_binomial"
    has_bent_ridge = True

    def ridge_bend(self, points: Array, centre: Array) -> Array:
        """Positive counts keep their mean where the rate goes as alpha / (alpha + c).

        As both fall to 0, the counts tend to Fisher's logarithmic series, and still fit.
        """
        x, at = points[:, -1] - np.log(_RIDGE_ALPHA), centre[-1] - np.log(_RIDGE_ALPHA)
        return special.log_expit(x) - special.log_expit(at) - special.expit(-at) * (x - at)


def with_predictors(outcomes: Outcomes, matrix: Array, columns: Sequence[str]) -> Outcomes:
    """Let logit π depend on some columns, under a prior that is worth one toss of a fair coin."""
    assert isinstance(outcomes.likelihood, WithZeros)
    if not columns:
        likelihood = replace(outcomes.likelihood, slopes=None)
        return replace(outcomes, likelihood=likelihood, zero_matrix=None)
    centred = matrix - outcomes.average(matrix.T)
    information = outcomes.repeats / (4 * outcomes.repeats.sum())
    root = LeastSquares.of(centred, outcomes.y, information, False).root
    slopes = Slopes("zero_beta", "coefficient of the zero part", "zero_term", columns, root)
    likelihood = replace(outcomes.likelihood, slopes=slopes)
    return replace(outcomes, likelihood=likelihood, zero_matrix=centred)


def _draw(
    counts: Counting,
    eta: Array,
    size: Array,
    dispersion: Array,
    logits: Array,
    is_hurdle: bool,
    rng: np.random.Generator,
) -> Array:
    rate = counts.link.inverse(eta)
    is_count = rng.binomial(1, special.expit(-logits), eta.shape)
    if not is_hurdle:
        return is_count * counts.draw_counts(rate, size, dispersion, rng)
    # Wait for the first event of the process, given that there is one, and count the rest.
    mean, uniform = np.maximum(size * rate, 1e-300), rng.random(eta.shape)
    if counts.extras:
        positive = -np.expm1(-dispersion * np.log1p(mean / dispersion))
        waited = dispersion * np.expm1(-np.log1p(-uniform * positive) / dispersion)
        rest = np.maximum(mean - waited, 0.0) * (dispersion + 1) / (dispersion + waited)
    else:
        rest = np.maximum(mean + np.log1p(uniform * np.expm1(-mean)), 0.0)
    return is_count * (size > 0) * (1 + counts.draw_counts(rest, np.ones(()), dispersion + 1, rng))


class ZeroCountsRV(RandomVariable):
    """See `ZeroCounts`."""

    name = "glm_zero_counts"
    signature = "(),(),(),(),(),()->()"
    dtype = "int64"
    _print_name = ("GLMWithZeros", "\\operatorname{GLMWithZeros}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, code: Array, *args: Any) -> Array:
        eta, size, dispersion, logits, is_hurdle, shape = args
        eta = np.broadcast_to(eta, eta.shape if shape is None else shape)
        return _draw(counting_of(code), eta, size, dispersion, logits, is_hurdle.item(), rng)


class ZeroCounts(Discrete):
    """A vector of zero-inflated or hurdle counts, given their linear predictors and logit π.

    PyMC's own distributions take a mean, which may neither overflow nor be 0.
    """

    rv_op = ZeroCountsRV()

    @classmethod
    def dist(
        cls,
        code: Tensor,
        eta: Tensor,
        sizes: Tensor,
        dispersion: Tensor,
        logits: Tensor,
        is_hurdle: Tensor,
        **kwargs: Any,
    ) -> Tensor:
        return super().dist([code, eta, sizes, dispersion, logits, is_hurdle], **kwargs)

    def support_point(
        rv: Tensor, shape: Tensor, code: Tensor, eta: Tensor, *rest: Tensor
    ) -> Tensor:
        return pt.zeros_like(eta, dtype="int64")

    def logp(
        value: Tensor,
        code: Tensor,
        eta: Tensor,
        size: Tensor,
        dispersion: Tensor,
        logits: Tensor,
        is_hurdle: Tensor,
    ) -> Tensor:
        counted = kernels.count_logp(value, code, eta, size, dispersion)
        log_zero = kernels.count_logp(pt.zeros_like(value), code, eta, size, dispersion)
        # Where a branch is not taken, a harmless argument keeps its gradient finite.
        truncation = pt.log1mexp(pt.switch(value > 0, log_zero, -1.0))
        hurdle = pt.switch(value > 0, counted - truncation, logits)
        inflated = pt.switch(value > 0, counted, logits + pt.softplus(log_zero - logits))
        return (pt.switch(is_hurdle, hurdle, inflated) - pt.softplus(logits)) * (size > 0)
