"""Binomial, Poisson and negative binomial counts, and their PyMC distribution."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import scipy
from pymc.distributions.distribution import Discrete
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from bayesmodels import priors
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Tensor
from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import require_counts
from bayesmodels.inputs.formulas import Design
from bayesmodels.inputs.options import listing
from bayesmodels.models.glm import kernels
from bayesmodels.models.glm.extras import Extras, Positive
from bayesmodels.models.glm.likelihoods import Likelihood, Outcomes, Pushes, Rows, RowTerms
from bayesmodels.models.glm.links import CLOGLOG, IDENTITY, LINKS, LOG, LOGIT, PROBIT, Link
from bayesmodels.numerics.arrays import Array

DEFAULT_ALPHA_PRIOR = priors.Lomax(0.5)
"""Both tails are powers, so it reaches from Poisson counts to counts that are nearly all 0."""
MAX_ALPHA = 1e7
"""Beyond this the negative binomial is a Poisson for any count that it would be used on."""
_NO_AND_YES = ("no", "yes"), ("false", "true")
_MAX_EVENTS = 1e13
"""Beyond this the rounding error of a log likelihood passes 0.05, and blurs the posterior."""
_MAX_POISSON_MEAN = 9e18
"""NumPy refuses a mean whose draws could overflow a 64-bit integer."""
_MIN_OVERDISPERSION = 1.5
"""A smaller ratio of variance to mean is not worth a warning, however sure it is."""
_MAX_OVERDISPERSION_P = 1e-3
"""Poisson counts draw a false warning at most about this often."""


class Standard(Likelihood):
    """A likelihood from `kernels`, which has at most one extra parameter."""

    is_standard = True

    @cached_property
    def kernel_code(self) -> int:
        return kernels.encode(self.name, self.link.name)

    def dispersion(self, extras: Array) -> Array:
        """Return the extra parameter of each model, or 1."""
        return extras[:, 0].copy() if self.extras else np.ones(len(extras))

    def log_densities(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        y, size, dispersion = outcomes.y, outcomes.size, self.dispersion(extras)
        kernels.log_likelihoods(self.kernel_code, eta, np.zeros(len(y)), y, size, dispersion)
        return eta

    def row_terms(self, eta: Array, outcomes: Outcomes, extras: Array) -> RowTerms:
        value, gradient, curvature, information, in_dispersion = kernels.row_terms(
            self.kernel_code, eta, outcomes.y, outcomes.size, self.dispersion(extras)
        )
        in_extras = (in_dispersion @ outcomes.repeats)[:, None] if self.extras else extras
        return RowTerms(value, gradient, curvature, information, in_extras)


class Counting(Standard):
    """Counts, by default of events in some exposure."""

    rate_range: ClassVar[tuple[float, float]] = (0.0, np.inf)
    links: ClassVar[tuple[Link, ...]] = (LOG, IDENTITY)
    is_discrete = True
    size_name = "exposure"
    size_unit = "unit of exposure"

    @abstractmethod
    def in_scipy(self, rate: Array, size: Array, dispersion: Array) -> Any:
        """Return SciPy's distribution, whose upper tail keeps its digits."""

    @abstractmethod
    def draw_counts(
        self, rate: Array, size: Array, dispersion: Array, rng: np.random.Generator
    ) -> Array:
        """Draw a count for each rate. The other arguments broadcast against the rates."""

    def validate(self, response: pd.Series, size: Array, has_size: bool) -> None:
        require_counts(response, f"The response {response.name!r}")
        if (impossible := (size < 0) | ((size == 0) & (response.to_numpy() > 0))).any():
            raise InputError(
                f"The exposure is negative, or is zero although there are events, at "
                f"{listing(response.index[impossible], 5)}."
            )

    def is_full(self, outcomes: Outcomes) -> Array:
        """Mark the rows whose response is as large as it can be."""
        return np.zeros(len(outcomes.y), dtype=bool)

    def one_sided(self, outcomes: Outcomes) -> str:
        if not outcomes.y.any():
            return "all zeros"
        return "all successes" if self.is_full(outcomes).all() else ""

    def may_be_separated(self, outcomes: Outcomes, matrix: Array) -> bool:
        return self.link.rate_range[0] == self.rate_range[0]

    def pushes(self, outcomes: Outcomes, matrix: Array) -> Pushes:
        used = np.flatnonzero(outcomes.size)
        upward = self.is_full(outcomes) & (self.support[1] == np.inf)
        return Pushes(matrix[used], np.where(outcomes.y == 0, -1.0, upward)[used], used)

    def constants(self, y: Array, size: Array) -> Array:
        return special.xlogy(y, size) - special.gammaln(y + 1)

    def distribution(
        self, eta: Tensor, size: Tensor, extras: Sequence[Tensor], zero_matrix: Tensor | None
    ) -> tuple[Any, dict[str, Tensor]]:
        code, dispersion = setting(self.kernel_code), extras[0] if extras else setting(1.0)
        return Counts, {"code": code, "eta": eta, "sizes": size, "dispersion": dispersion}

    def draw(self, eta: Array, rows: Rows, extras: Array, rng: np.random.Generator) -> Array:
        dispersion = self.dispersion(extras)[:, None]
        return self.draw_counts(self.link.inverse(eta), rows.size, dispersion, rng)

    def probabilities(self, y: Array, eta: Array, rows: Rows, extras: Array) -> Sequence[Array]:
        counts = self.in_scipy(self.link.inverse(eta), rows.size, self.dispersion(extras)[:, None])
        return counts.cdf(y - 1), counts.pmf(y), counts.sf(y)

    def start_rate(self, outcomes: Outcomes) -> float:
        """Half an event keeps it from 0."""
        events, size = outcomes.repeats @ outcomes.y, outcomes.repeats @ outcomes.size
        return float((events + 0.5) / (size + self.has_trials))


def require_few_events(outcomes: Outcomes) -> None:
    """Refuse counts whose log likelihood would be lost in rounding."""
    events = outcomes.repeats @ outcomes.y if outcomes.likelihood.size_name else 0
    if (total := max(events, outcomes.count)) > _MAX_EVENTS:
        raise InputError(
            f"The counts add up to {total:.3g}, and the limit is {_MAX_EVENTS:.0e}. "
            "Treat numbers so large as measurements: use bm.regression on their logs."
        )


@dataclass(frozen=True)
class Binomial(Counting):
    """Successes in a known number of trials."""

    labels: tuple[Hashable, ...] = ()
    """What the data call a failure and a success, if the response is not numbers."""

    name = "binomial"
    links = (LOGIT, PROBIT, CLOGLOG, IDENTITY, LOG)
    rate_range = (0.0, 1.0)
    size_name = "trials"
    size_unit = "trial"
    has_trials = True

    @property
    def title(self) -> str:
        own = {LOGIT: "a logistic regression", PROBIT: "a probit regression"}
        event = f', with "{self.labels[1]}" as the event,' if self.labels else ""
        return own.get(self.link, super().title) + event

    def describe(self) -> str:
        return super().describe() + (f" for the event {self.labels[1]!r}" if self.labels else "")

    def read_labels(self, design: Design) -> tuple[Design, Self]:
        """Code a response of no and yes, or of two categories, as 0 and 1."""
        response, name = design.response, str(design.response.name)
        if not isinstance(response.dtype, pd.CategoricalDtype):
            return design, self
        levels = response.cat.categories
        words = {str(level).strip().casefold(): level for level in levels}
        pairs = [pair for pair in _NO_AND_YES if words.keys() <= set(pair)]
        is_plain = name in design.frame and "trials" not in design.extras
        if is_plain and pairs and len(words) == len(levels):
            labels = tuple(words.get(word, word) for word in pairs[0])
        elif is_plain and len(levels) == 2 and design.frame[name].dtype == "category":
            labels = tuple(levels.tolist())
        else:
            raise InputError(
                f"The response {name!r} has the categories {listing(levels)}. For a yes-or-no "
                f'response, name the event, as in "I({name} == {levels.tolist()[-1]!r}) ~ x".'
            )
        found = replace(self, labels=labels)
        return replace(design, response=found.read_new(response)), found

    def read_new(self, response: pd.Series) -> pd.Series:
        if not self.labels:
            return response
        if (unknown := ~response.isin(self.labels)).any():
            raise InputError(
                f"The response of new_data holds {listing(response[unknown].unique(), 5)}, but "
                f"the model knows only {listing(self.labels)}."
            )
        return response.isin(self.labels[1:]).astype(float)

    def as_given(self, y: Array) -> Array | pd.Categorical:
        return pd.Categorical.from_codes(y, self.labels) if self.labels else y

    def is_full(self, outcomes: Outcomes) -> Array:
        return outcomes.y == outcomes.size

    def validate(self, response: pd.Series, size: Array, has_size: bool) -> None:
        name = f"The response {response.name!r}"
        require_counts(response, name)
        require_counts(pd.Series(size), "trials")
        if (over := response.to_numpy() > size).any():
            limit = "its trials" if has_size else "1"
            raise InputError(
                f"{name} exceeds {limit} at {listing(response.index[over], 5)}. Code a binary "
                f'response as 0 and 1, as "I({response.name} == 2)" does, or pass trials=.'
            )

    def misfit_warning(
        self, outcomes: Outcomes, best: Callable[[], tuple[Array, Array] | None], df: float
    ) -> str:
        if outcomes.size.max() == 1:  # The mean fixes the variance of 0s and 1s.
            return ""
        remedy = "an intercept for each row: add row=range(len(data)), and the term (1 | row)"
        return overdispersion_warning(outcomes, best(), df, "binomial", remedy)

    def constants(self, y: Array, size: Array) -> Array:
        return -np.log1p(size) - special.betaln(y + 1, size - y + 1)

    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        rate = self.link.inverse(eta)
        return rows.size * rate * (1 - rate)

    def draw_counts(
        self, rate: Array, size: Array, dispersion: Array, rng: np.random.Generator
    ) -> Array:
        return rng.binomial(size.astype(np.int64), rate)

    def in_scipy(self, rate: Array, size: Array, dispersion: Array) -> Any:
        return scipy.stats.binom(size, rate)

    def deviance(self, outcomes: Outcomes, eta: Array, extras: Array) -> float:
        y, size, mean = outcomes.y, outcomes.size, self.mean(eta, outcomes.rows, extras)[0]
        gaps = special.kl_div(y, mean) + special.kl_div(size - y, size - mean)
        return float(2 * outcomes.repeats @ gaps)


class Poisson(Counting):
    """Counts whose variance is their mean."""

    name = "poisson"

    def prior_sample_size(self, outcomes: Outcomes, rows: float) -> float:
        """Counts have as much information as they have events, however few rows hold them."""
        return float(outcomes.repeats @ outcomes.y)

    def misfit_warning(
        self, outcomes: Outcomes, best: Callable[[], tuple[Array, Array] | None], df: float
    ) -> str:
        return overdispersion_warning(outcomes, best(), df, "Poisson", "family='negative_binomial'")

    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        return self.mean(eta, rows, extras)

    def draw_counts(
        self, rate: Array, size: Array, dispersion: Array, rng: np.random.Generator
    ) -> Array:
        return rng.poisson(np.minimum(size * rate, _MAX_POISSON_MEAN))

    def in_scipy(self, rate: Array, size: Array, dispersion: Array) -> Any:
        return scipy.stats.poisson(size * rate)

    def deviance(self, outcomes: Outcomes, eta: Array, extras: Array) -> float:
        mean = self.mean(eta, outcomes.rows, extras)[0]
        return float(2 * outcomes.repeats @ special.kl_div(outcomes.y, mean))


def overdispersion_warning(
    outcomes: Outcomes, best: tuple[Array, Array] | None, df: float, kind: str, remedy: str
) -> str:
    """Word Pearson's test of the variance at the best η and extras, if it clearly fails."""
    if best is None or df < 1:
        return ""
    with np.errstate(all="ignore"):  # Where there is no maximum, a mean may have run off.
        errors, variance = outcomes.likelihood.errors(outcomes.y, best[0], outcomes.rows, best[1])
        squares = errors[0] ** 2 / np.where(variance > 0, variance, np.inf)[0]
    pearson = float(squares[np.isfinite(squares)] @ outcomes.repeats[np.isfinite(squares)])
    if pearson < _MIN_OVERDISPERSION * df or special.chdtrc(df, pearson) > _MAX_OVERDISPERSION_P:
        return ""
    return (
        f"The counts are overdispersed: they vary {pearson / df:.3g} times as much as {kind} "
        f"counts would, which inflates Bayes factors. Consider {remedy}."
    )


@dataclass(frozen=True)
class NegativeBinomial(Counting):
    """Counts whose variance is mean + mean²/α: Poisson counts at a gamma-distributed rate."""

    alpha_prior: priors.Lomax | priors.InverseGamma = DEFAULT_ALPHA_PRIOR

    name = "negative_binomial"
    options: ClassVar = {"alpha_prior": priors.Lomax | priors.InverseGamma}

    @cached_property
    def extras(self) -> Extras:
        words, meaning = "negative binomial shape", "variance = mean + mean²/alpha"
        return Extras([Positive("alpha", words, self.alpha_prior, MAX_ALPHA, meaning)])

    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        mean = self.mean(eta, rows, extras)
        return mean + mean**2 / extras

    def draw_counts(
        self, rate: Array, size: Array, dispersion: Array, rng: np.random.Generator
    ) -> Array:
        own_rate = rng.gamma(dispersion, rate / dispersion)
        return rng.poisson(np.minimum(size * own_rate, _MAX_POISSON_MEAN))

    def in_scipy(self, rate: Array, size: Array, dispersion: Array) -> Any:
        alpha = np.minimum(dispersion, MAX_ALPHA)  # SciPy's success probability would round to 1.
        return scipy.stats.nbinom(alpha, alpha / (alpha + size * rate))

    def deviance(self, outcomes: Outcomes, eta: Array, extras: Array) -> float:
        y, mean, alpha = outcomes.y, self.mean(eta, outcomes.rows, extras)[0], extras.item()
        gaps = special.kl_div(y, mean) - special.kl_div(y + alpha, mean + alpha)
        return float(2 * outcomes.repeats @ gaps)


def counting_of(code: Array) -> Counting:
    """Return the likelihood that has a kernel's code."""
    name, link = kernels.decode(int(code.item()))
    kinds = {kind.name: kind for kind in (Binomial, Poisson, NegativeBinomial)}
    return kinds[name](LINKS[link])


class CountsRV(RandomVariable):
    """See `Counts`."""

    name = "glm_counts"
    signature = "(),(),(),()->()"
    dtype = "int64"
    _print_name = ("GLM", "\\operatorname{GLM}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, code: Array, *args: Any) -> Array:
        eta, size, dispersion, shape = args
        counts = counting_of(code)
        rate = np.broadcast_to(counts.link.inverse(eta), eta.shape if shape is None else shape)
        return counts.draw_counts(rate, size, dispersion, rng)


class Counts(Discrete):
    """A vector of binomial, Poisson or negative binomial counts, given their linear predictors.

    PyMC's own distributions take a mean, which overflows where the log likelihood need not.
    """

    rv_op = CountsRV()

    @classmethod
    def dist(
        cls, code: Tensor, eta: Tensor, sizes: Tensor, dispersion: Tensor, **kwargs: Any
    ) -> Tensor:
        return super().dist([code, eta, sizes, dispersion], **kwargs)

    def support_point(
        rv: Tensor, shape: Tensor, code: Tensor, eta: Tensor, *rest: Tensor
    ) -> Tensor:
        return pt.zeros_like(eta, dtype="int64")

    def logp(value: Tensor, code: Tensor, eta: Tensor, size: Tensor, dispersion: Tensor) -> Tensor:
        return kernels.count_logp(value, code, eta, size, dispersion)
