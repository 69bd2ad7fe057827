"""What a GLM needs to know of the distribution of its response (McCullagh and Nelder, 1989).

Row i has the linear predictor ηᵢ = xᵢ′β + offsetᵢ, the rate link⁻¹(ηᵢ), and a size: a number of
trials, an exposure, or 1. A likelihood may have extra parameters, such as σ, which all rows share.

Everything is batched. ``eta`` has the shape (models, rows) and ``extras`` the shape (models,
values), where a model may be a draw, a submodel or a node of a quadrature.

A new likelihood subclasses `Likelihood`, and joins `families.LIKELIHOODS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import UnionType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.backend.transforms import Tensor
from bayesmodels.errors import InputError
from bayesmodels.models.glm.extras import Extras, Moments
from bayesmodels.models.glm.links import CLOGLOG, LOG, Link
from bayesmodels.numerics.arrays import Array

_MIN_MERGED_ROWS = 200
"""Fewer rows cost less to evaluate than to search for copies."""
_MAX_OBSERVATIONS = 10**7
"""The PyMC model, and so ``fit.idata``, holds each observation that a frequency stands for."""


@dataclass(frozen=True, eq=False)
class Rows:
    """What a prediction needs to know of some rows, besides their linear predictors."""

    size: Array
    zero_matrix: Array | None = None
    """The centred columns on which the chance of a zero depends, if it depends on any."""

    def take(self, rows: Array | slice) -> "Rows":
        return Rows(self.size[rows], _taken(self.zero_matrix, rows))


class RowTerms(NamedTuple):
    """The log likelihood and its derivatives. All but the last have the shape (models, rows)."""

    value: Array
    """Less its constant."""
    gradient: Array
    """In η."""
    curvature: Array
    """Minus the second derivative in η. It is negative where the density is not log-concave."""
    weight: Array
    """A stand-in for the curvature that is never negative, such as the expected information."""
    extra_gradient: Array
    """Of the shape (models, values): the gradient in the extras, summed over all the rows."""


class Pushes(NamedTuple):
    """How the rows' fits depend on some unknowns, for a test of separation."""

    matrix: Array
    signs: Array
    """1 or −1 if the fit improves as that line of matrix · unknowns rises or falls; else 0."""
    rows: Array
    """The row of the data that each line is about."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The response of a GLM, with all that its likelihood needs but Xβ and the extras."""

    likelihood: "Likelihood"
    y: Array
    size: Array
    offset: Array
    frequencies: Array | None = None
    """How many observations each row stands for, if that is not one."""
    zero_matrix: Array | None = None

    @property
    def rows(self) -> Rows:
        return Rows(self.size, self.zero_matrix)

    @cached_property
    def repeats(self) -> Array:
        """The frequencies, or ones."""
        return np.ones(len(self.y)) if self.frequencies is None else self.frequencies

    @property
    def unfolding(self) -> Array | slice:
        """The row of each observation."""
        if self.frequencies is None:
            return slice(None)
        return np.repeat(np.arange(len(self.y)), self.frequencies.astype(np.int64))

    @cached_property
    def count(self) -> float:
        """The number of observations that have any trials or exposure."""
        return float(self.repeats @ (self.size > 0))

    @cached_property
    def constant(self) -> float:
        """The part of the log likelihood that no parameter changes."""
        return float(self.repeats @ self.likelihood.constants(self.y, self.size))

    @cached_property
    def statistics(self) -> tuple[Array, ...]:
        return self.likelihood.statistics(self.y)

    def shifted(self, offset: Array) -> "Outcomes":
        """Add to the offset."""
        return replace(self, offset=self.offset + offset)

    def take(self, rows: Array | slice) -> "Outcomes":
        """Keep some rows, which may be repeated."""
        return Outcomes(
            self.likelihood,
            y=self.y[rows],
            size=self.size[rows],
            offset=self.offset[rows],
            frequencies=_taken(self.frequencies, rows),
            zero_matrix=_taken(self.zero_matrix, rows),
        )

    def merged(self, matrix: Array) -> tuple["Outcomes", Array]:
        """Turn copies of a row into its frequency, if that halves the rows. Also cut the matrix."""
        if len(self.y) < _MIN_MERGED_ROWS or not self.likelihood.is_discrete:
            return self, matrix
        zero_columns = () if self.zero_matrix is None else self.zero_matrix.T
        labels = np.zeros(len(self.y), dtype=np.int64)
        for column in *matrix.T, *zero_columns, self.y, self.size, self.offset:
            codes, levels = pd.factorize(column)
            labels, distinct = pd.factorize(labels * len(levels) + codes)
            if 2 * len(distinct) > len(labels):
                return self, matrix
        kept = np.empty(len(distinct), dtype=int)
        kept[labels] = np.arange(len(labels))
        return replace(self.take(kept), frequencies=np.bincount(labels, self.repeats)), matrix[kept]

    def log_densities(self, linear: Array, extras: Array) -> Array:
        """Return each row's log likelihood, less its constant and times its frequency.

        ``linear`` is η less the offset.
        """
        logs = self.likelihood.log_densities(linear + self.offset, self, extras)
        return logs if self.frequencies is None else logs * self.frequencies

    def terms(self, linear: Array, extras: Array) -> RowTerms:
        """Do as `log_densities` does, with the derivatives."""
        terms = self.likelihood.row_terms(linear + self.offset, self, extras)
        if self.frequencies is None:
            return terms
        value, gradient, curvature, weight = (part * self.frequencies for part in terms[:4])
        return RowTerms(value, gradient, curvature, weight, terms.extra_gradient)

    def average(self, values: Array) -> Array:
        """Average over the observations, which lie along the last axis."""
        return values @ self.repeats / self.repeats.sum()

    def centred(self, matrix: Array) -> Array:
        """Take the means out of some columns, if the extras' points allow for them."""
        return matrix - self.average(matrix.T) if self.likelihood.extras.is_centred else matrix

    def moments(self, linear: Array) -> Moments:
        """Return what the extras need to know of the linear predictors."""
        if not self.likelihood.extras.is_centred:
            return Moments()
        eta = linear + self.offset
        mean = self.average(eta)[:, None]
        return Moments(mean, self.average((eta - mean) ** 2)[:, None])


def require_few_observations(frequencies: Array) -> None:
    """Refuse frequencies that stand for too many observations."""
    if frequencies.sum() > max(_MAX_OBSERVATIONS, len(frequencies)):
        raise InputError(
            f"The frequencies add up to {frequencies.sum():,.0f}, and the limit is "
            f"{_MAX_OBSERVATIONS:,}. Counts of yes and no can be larger: pass them with trials=."
        )


def _taken(values: Array | None, rows: Array | slice) -> Array | None:
    return None if values is None else values[rows]


@dataclass(frozen=True)
class Likelihood(ABC):
    """The distribution of a response given its linear predictor.

    Further fields are what a user may choose, such as the priors of the extras.
    """

    link: Link

    name: ClassVar[str]
    links: ClassVar[tuple[Link, ...]]
    """The default comes first."""
    options: ClassVar[dict[str, type | UnionType]] = {}
    """The fields that are arguments of `glm`, with the types that they take."""
    rate_range: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    is_discrete: ClassVar[bool] = False
    size_name: ClassVar[str | None] = None
    """The argument of `glm` that gives each row's size."""
    size_unit: ClassVar[str] = ""
    has_trials: ClassVar[bool] = False
    """Whether a row of size n stands for n observations."""
    has_normal_errors: ClassVar[bool] = False
    """Whether the one extra parameter is a normal σ, so that t and F tests apply."""
    has_cutpoints: ClassVar[bool] = False
    """Whether cutpoints take the place of the intercept."""
    has_zero_part: ClassVar[bool] = False
    has_bent_ridge: ClassVar[bool] = False
    """Whether the best level of η is far from linear in the extras' points: see `ridge_bend`."""
    is_standard: ClassVar[bool] = False
    """Whether it is one of the four in `kernels`. They are fitted by Fisher scoring, and their PyMC
    model has a density that is fast without compiling."""

    @cached_property
    def extras(self) -> Extras:
        """The parameters other than the coefficients."""
        return Extras()

    # Names and priors

    def describe(self) -> str:
        """Name the likelihood and its link."""
        return f"{self._words} GLM with the {self.link.name} link"

    @property
    def _words(self) -> str:
        return self.name.replace("zero_", "zero-").replace("_", " ")

    @property
    def title(self) -> str:
        """What a paper calls the model."""
        link = "complementary log-log" if self.link is CLOGLOG else self.link.name
        return f"a {self._words.replace('poisson', 'Poisson')} regression ({link} link)"

    @property
    def ratio(self) -> str:
        """What the exponential of a coefficient is, if readers use that scale."""
        if self.link is not LOG:
            return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(self.link.name, "")
        if self.has_trials:
            return "risk ratio"
        return "rate ratio" if self.is_discrete else "ratio of means"

    @property
    def chosen(self) -> dict[str, object]:
        """The value of each of the `options`."""
        return {name: getattr(self, name) for name in self.options}

    def with_options(self, **given: Any) -> Self:
        """Check and set some `options`."""
        for name, value in given.items():
            if name not in self.options:
                raise InputError(f"The {self.name} family takes no {name}.")
            allowed = self.options[name]
            if not isinstance(value, allowed):
                kinds = " or ".join(k.__name__ for k in getattr(allowed, "__args__", [allowed]))
                raise InputError(f"{name} cannot be {value!r:.80}. Use {kinds}.")
        return replace(self, **given)

    def for_maximum(self) -> Self:
        """Return the likelihood in coordinates that no choice of prior restricts."""
        return self

    def prior_sample_size(self, outcomes: Outcomes, rows: float) -> float:
        """Return the n of a g-prior, given the n of BIC."""
        return rows

    def information(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        """Return the information about η that each row is expected to hold, for a g-prior."""
        return self.row_terms(eta, outcomes, extras).weight

    # Data

    @cached_property
    def support(self) -> tuple[float, float]:
        """The interval of linear predictors that give a valid rate."""
        lowest, highest = self.rate_range
        lower = self.link.forward(lowest) if lowest > self.link.rate_range[0] else -np.inf
        upper = self.link.forward(highest) if highest < self.link.rate_range[1] else np.inf
        return float(lower), float(upper)

    @property
    def has_bounded_support(self) -> bool:
        """Whether some linear predictors give no valid rate."""
        return self.support != (-np.inf, np.inf)

    def validate(self, response: pd.Series, size: Array, has_size: bool) -> None:  # noqa: B027
        """Refuse data that this likelihood cannot model. ``has_size`` says if sizes were given."""

    def read_new(self, response: pd.Series) -> pd.Series:
        """Code held-out responses as the fitted ones are."""
        return response

    def as_given(self, y: Array) -> Array | pd.Categorical:
        """Undo `read_new`, for simulated responses."""
        return y

    def one_sided(self, outcomes: Outcomes) -> str:
        """Say what the response is, such as "all zeros", if that leaves no best intercept."""
        return ""

    def pushes(self, outcomes: Outcomes, matrix: Array) -> Pushes | None:
        """Pose the question of separation, or return None if these data cannot be separated."""
        return None

    def may_be_separated(self, outcomes: Outcomes, matrix: Array) -> bool:
        """Tell, without fitting anything, whether `pushes` is worth a look."""
        return False

    def require_posterior(
        self, outcomes: Outcomes, matrix: Array, best_extras: Callable[[], Array], flat: int
    ) -> None:
        """Refuse a fit that leaves no posterior. β's prior is improper in ``flat`` directions."""
        return

    def misfit_warning(
        self, outcomes: Outcomes, best: Callable[[], tuple[Array, Array] | None], df: float
    ) -> str:
        """Return what the user should know of the ``best`` η and extras, if anything."""
        return ""

    # Density

    def constants(self, y: Array, size: Array) -> Array:
        """Return the part of each row's log likelihood that `log_densities` leaves out."""
        return np.zeros(len(y))

    def statistics(self, y: Array) -> tuple[Array, ...]:
        """Return the functions of the response that `Outcomes` should keep for the density."""
        return ()

    @abstractmethod
    def log_densities(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        """Return the log likelihood of one observation in each row. It may overwrite ``eta``."""

    @abstractmethod
    def row_terms(self, eta: Array, outcomes: Outcomes, extras: Array) -> RowTerms:
        """Differentiate `log_densities`. Only the sum over the rows heeds their frequencies."""

    @abstractmethod
    def distribution(
        self, eta: Tensor, size: Tensor, extras: Sequence[Tensor], zero_matrix: Tensor | None
    ) -> tuple[Any, dict[str, Tensor]]:
        """Return the PyMC distribution of the response, and its parameters."""

    def observed(self, y: Array) -> Array:
        """Code the response as `distribution` does."""
        return y

    # Predictions

    def mean(self, eta: Array, rows: Rows, extras: Array) -> Array:
        return rows.size * self.link.inverse(eta)

    @abstractmethod
    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        """Return the variance of a response, in a shape that broadcasts against ``eta``."""

    @abstractmethod
    def draw(self, eta: Array, rows: Rows, extras: Array, rng: np.random.Generator) -> Array:
        """Draw a new response for each linear predictor."""

    def with_errors(self, levels: Array, extras: Array) -> Callable[[Array], Array] | None:
        """Return what turns η into each draw's quantile at its level, if all rows share errors.

        They do in a family of shifts or of multiples, whose errors then need finding only once.
        """
        return None

    @abstractmethod
    def probabilities(self, y: Array, eta: Array, rows: Rows, extras: Array) -> Sequence[Array]:
        """Return the probabilities of a response below, at and above ``y``."""

    def errors(self, y: Array, eta: Array, rows: Rows, extras: Array) -> tuple[Array, Array]:
        """Return residuals that have the mean 0, and their variances, for predictive checks."""
        return y - self.mean(eta, rows, extras), self.variance(eta, rows, extras)

    def quantile_residuals(
        self, y: Array, eta: Array, rows: Rows, extras: Array, rng: np.random.Generator
    ) -> Array:
        """Return residuals that are standard normal under the model (Dunn and Smyth, 1996).

        A count is given a uniform place within its step of the distribution function.
        """
        below, step, above = self.probabilities(y, eta, rows, extras)
        place = rng.random(len(y))
        below, above = below + place * step, above + (1 - place) * step
        # The smaller tail keeps its digits, and is kept from 0 so that the point is drawn.
        tail = np.maximum(np.minimum(below, above), 1e-300)
        return np.sign(above - below) * special.ndtri(tail)

    # Fitting

    def start_rate(self, outcomes: Outcomes) -> float:
        """Guess the rate of a model with an intercept alone."""
        return float(outcomes.average(outcomes.y))

    def linearised(self, y: Array) -> Array | None:
        """Return the response on the scale of η, if least squares on that starts a search well."""
        return None

    def start_extras(self, eta: Array, outcomes: Outcomes) -> Array:
        """Guess the extras, given linear predictors."""
        return np.ones((len(eta), self.extras.size))

    def rival_start(
        self, outcomes: Outcomes, matrix: Array, best: Array, extras: Array
    ) -> Array | None:
        """Return coefficients that may lead to another mode than the ``best`` one so far."""
        return None

    def ridge_bend(self, points: Array, centre: Array) -> Array:
        """Return how far the best level of η at each point lies from its tangent at ``centre``."""
        return np.zeros(len(points))

    def deviance(self, outcomes: Outcomes, eta: Array, extras: Array) -> float | None:
        """Return the deviance of one model, as R reports it, if it has one."""
        return None

    def pearson_dispersion(self, outcomes: Outcomes, eta: Array, df: float) -> float | None:
        """Estimate the dispersion, if that is how classical standard errors are scaled."""
        return None
