"""The kinds of emission: their priors, their order, their draws and their forecasts.

Arrays named ``emission`` hold a row of parameters for each state, after any leading axes.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import finite, probabilities
from bayesmodels.models.markov import kernels
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.logspace import draw_rows, log_of, log_sum
from bayesmodels.numerics.marginals import first_integer
from bayesmodels.numerics.mixtures import normal_mixture_summary
from bayesmodels.spec.story import (
    PriorScale,
    dirichlet_scale,
    numbers_words,
    rounded,
    student_words,
)


@dataclass(frozen=True, eq=False)
class Emission(ABC):
    """What the states emit. They share one prior, so that their labels mean nothing."""

    prior: Array
    """For normal states: the mean and sd of μ, the shape and rate of 1/σ², and the low and high of
    a log-uniform σ. Otherwise a gamma's shape and rate, or the categories' concentrations."""
    key: Array
    """The states are numbered by the product of their parameters with this, from the least up."""
    order: str
    """The same in words."""

    kind: ClassVar[int]
    name: ClassVar[str]
    variables: ClassVar[tuple[str, ...]]

    @property
    def coordinates(self) -> dict[str, list[Hashable]]:
        """The dimensions that the variables have beside that of the states."""
        return {}

    @property
    def free(self) -> int:
        """The number of free parameters of one state."""
        return len(self.key)

    def split(self, emission: Array) -> Draws:
        return {name: emission[..., j] for j, name in enumerate(self.variables)}

    def join(self, values: Mapping[str, Array]) -> Array:
        return np.stack([values[name] for name in self.variables], axis=-1)

    def read(self, values: Mapping[str, Any], states: int) -> Array:
        """Check a user's values of the variables."""
        emission = self.join(
            {name: finite(values[name], name, (states,)) for name in self.variables}
        )
        if (emission[:, -1] <= 0).any():
            raise InputError(f"{self.variables[-1]} must be above 0.")
        return emission

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def prior_words(self) -> tuple[str, PriorScale]:
        """Give the prior as a sentence of a report, and what `scale_prior` changes."""

    @abstractmethod
    def scale_prior(self, factor: float) -> Self: ...

    @abstractmethod
    def constants(self, seen: Array) -> Array:
        """Return the part of each value's log density that has no parameter."""

    @abstractmethod
    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def guess(self, groups: list[Array], noise: float) -> Array:
        """Give each state the parameters that suit one group of observations."""


@dataclass(frozen=True, eq=False)
class Numeric(Emission):
    """Emissions that are numbers, whose last parameter is positive."""

    def unconstrain(self, last: Array) -> Array:
        """Map the last parameter to the whole real line."""
        return np.log(last)

    def constrain(self, free: Array) -> Array:
        """Undo `unconstrain`."""
        return np.exp(free.clip(-700, 700))

    def interior(self, last: Array) -> Array:
        """Move values of the last parameter well inside the support of its prior."""
        return last

    @abstractmethod
    def log_prior(self, free: Array) -> Array:
        """Return the density of one state's parameters, with the last of them unconstrained."""

    @abstractmethod
    def mixture_summary(self, emission: Array, weights: Array, quantiles: Array) -> Array:
        """Return the mean, sd and quantiles of a mixture of states."""


def _log_gamma_density(log: Array, shape: float, rate: float) -> Array:
    """Return the density of the log of a gamma variable."""
    return shape * (log + np.log(rate)) - rate * np.exp(log) - special.gammaln(shape)


def _log_normal_density(z: Array) -> Array:
    return -(z**2 + np.log(2 * np.pi)) / 2


@dataclass(frozen=True, eq=False)
class NormalEmission(Numeric):
    """y ~ N(μ, σ²), with μ ~ N(mean, sd²) and, apart from it, a subclass's prior on σ."""

    kind, name, variables = kernels.NORMAL, "normal", ("mu", "sigma")

    @abstractmethod
    def _describe_sigma(self) -> str: ...

    @abstractmethod
    def _sigma_words(self) -> str: ...

    @abstractmethod
    def _draw_sigma(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array: ...

    @abstractmethod
    def _log_prior_of_sigma(self, free: Array) -> Array: ...

    def describe(self) -> str:
        return f"Normal({self.prior[0]:.4g}, {self.prior[1]:.4g}) on mu; {self._describe_sigma()}"

    def prior_words(self) -> tuple[str, PriorScale]:
        mean, sd = self.prior[:2]
        text = (
            f"Each state's mean had {student_words(sd, np.inf, mean)}, and {self._sigma_words()}."
        )
        return text, PriorScale("SD of the prior on the means", sd)

    def scale_prior(self, factor: float) -> Self:
        return replace(self, prior=self.prior * [1, factor, 1, 1, 1, 1])

    def constants(self, seen: Array) -> Array:
        return np.broadcast_to(-np.log(2 * np.pi) / 2, seen.shape)

    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        sigma = self._draw_sigma(rng, shape)
        return np.stack([rng.normal(self.prior[0], self.prior[1], shape), sigma], axis=-1)

    def guess(self, groups: list[Array], noise: float) -> Array:
        return np.array([[group.mean(), np.hypot(group.std(), noise)] for group in groups])

    def log_prior(self, free: Array) -> Array:
        mean, sd = self.prior[:2]
        of_mu = _log_normal_density((free[..., 0] - mean) / sd) - np.log(sd)
        return of_mu + self._log_prior_of_sigma(free[..., 1])

    def mixture_summary(self, emission: Array, weights: Array, quantiles: Array) -> Array:
        means, sds = emission.T[:, None]
        return normal_mixture_summary(weights, means, sds, quantiles)[0]


@dataclass(frozen=True, eq=False)
class InverseGammaNormal(NormalEmission):
    """σ² ~ InverseGamma(shape, rate)."""

    def _describe_sigma(self) -> str:
        return f"InverseGamma({self.prior[2]:g}, {self.prior[3]:.4g}) on sigma²"

    def _sigma_words(self) -> str:
        shape, rate = map(rounded, self.prior[2:4])
        return f"its variance an inverse gamma prior with shape {shape} and rate {rate}"

    def _draw_sigma(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return np.sqrt(self.prior[3] / rng.gamma(self.prior[2], size=shape))

    def _log_prior_of_sigma(self, free: Array) -> Array:
        return np.log(2) + _log_gamma_density(-2 * free, *self.prior[2:4])


def log_uniform_sigma(share: Array, low: float, high: float) -> Array:
    """Return the σ that has a given share of `LogUniformNormal`'s prior above it."""
    return high / np.cbrt(np.expm1(np.maximum(share, 1e-200) * np.log1p((high / low) ** 3)))


@dataclass(frozen=True, eq=False)
class LogUniformNormal(NormalEmission):
    """σ has a density proportional to 1 / (σ (1 + (σ/high)³)), from ``low`` up.

    Between the two no scale is favoured. The tail lets the data show a wider state, yet keeps a
    state of one value from spreading over the others. The free coordinate is standard normal.
    """

    @property
    def bounds(self) -> Array:
        return self.prior[4:]

    def _survival(self, sigma: Array) -> Array:
        low, high = self.bounds
        return np.log1p((high / sigma) ** 3) / np.log1p((high / low) ** 3)

    def unconstrain(self, last: Array) -> Array:
        return -special.ndtri(np.minimum(self._survival(last), 1 - 1e-15))

    def constrain(self, free: Array) -> Array:
        return log_uniform_sigma(special.ndtr(-free), *self.bounds)

    def interior(self, last: Array) -> Array:
        return np.maximum(last, 1.1 * self.bounds[0])

    def _describe_sigma(self) -> str:
        return f"log-uniform from {self.bounds[0]:.4g} to about {self.bounds[1]:.4g} on sigma"

    def _sigma_words(self) -> str:
        lower, upper = map(rounded, self.bounds)
        return f"its SD a log-uniform prior from {lower} to about {upper}"

    def _draw_sigma(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return log_uniform_sigma(rng.random(shape), *self.bounds)

    def _log_prior_of_sigma(self, free: Array) -> Array:
        return _log_normal_density(free)


@dataclass(frozen=True, eq=False)
class PoissonEmission(Numeric):
    """y ~ Poisson(rate), with a gamma prior on the rate."""

    kind, name, variables = kernels.POISSON, "Poisson", ("rate",)

    def describe(self) -> str:
        return f"Gamma({self.prior[0]:g}, rate {self.prior[1]:.4g}) on rate"

    def prior_words(self) -> tuple[str, PriorScale]:
        shape, rate = self.prior[:2]
        text = f"a gamma prior with shape {rounded(shape)} and scale {rounded(1 / rate)}"
        return f"Each state's rate had {text}.", PriorScale("scale of the gamma prior", 1 / rate)

    def scale_prior(self, factor: float) -> Self:
        return replace(self, prior=self.prior / [1, factor])

    def constants(self, seen: Array) -> Array:
        return -special.gammaln(seen + 1)

    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.gamma(self.prior[0], 1 / self.prior[1], (*shape, 1))

    def guess(self, groups: list[Array], noise: float) -> Array:
        return np.array([[group.mean() + 0.05 * noise] for group in groups])

    def log_prior(self, free: Array) -> Array:
        return _log_gamma_density(free[..., 0], *self.prior)

    def mixture_summary(self, emission: Array, weights: Array, quantiles: Array) -> Array:
        rates = emission[:, 0]
        mean = weights @ rates

        def cdf(count: int) -> float:
            return float(weights @ special.pdtr(count, rates)) if count >= 0 else 0.0

        ends = (first_integer(cdf, quantile, round(mean)) for quantile in quantiles)
        return np.array([mean, np.sqrt(mean + weights @ (rates - mean) ** 2), *ends])


@dataclass(frozen=True, eq=False)
class CategoricalEmission(Emission):
    """Each state has its own probabilities of the categories, with a Dirichlet prior."""

    categories: list[Hashable]

    kind, name, variables = kernels.CATEGORICAL, "categorical", ("emission",)

    @property
    def coordinates(self) -> dict[str, list[Hashable]]:
        return {"category": self.categories}

    @property
    def free(self) -> int:
        return len(self.key) - 1

    def split(self, emission: Array) -> Draws:
        return {"emission": emission}

    def join(self, values: Mapping[str, Array]) -> Array:
        return values["emission"]

    def read(self, values: Mapping[str, Any], states: int) -> Array:
        return probabilities(values["emission"], "emission", (states, len(self.key)))

    def describe(self) -> str:
        shown = self.prior if np.ptp(self.prior) else self.prior[:1]
        return f"Dirichlet({', '.join(f'{a:.4g}' for a in shown)}) on each row of emission"

    def prior_words(self) -> tuple[str, PriorScale]:
        text = f"a Dirichlet prior with concentration {numbers_words(self.prior)}"
        scale = replace(dirichlet_scale(self.prior), power=-1)
        return f"Each state's emission probabilities had {text}.", scale

    def scale_prior(self, factor: float) -> Self:
        return replace(self, prior=self.prior / factor)

    def constants(self, seen: Array) -> Array:
        return np.zeros(seen.shape)

    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.dirichlet(self.prior, shape)

    def guess(self, groups: list[Array], noise: float) -> Array:
        size = len(self.key)
        shares = np.array([np.bincount(g.astype(int), minlength=size) / len(g) for g in groups])
        logs = log_of(shares + 0.3 / size)
        return np.exp(logs - log_sum(logs)[:, None])


def emit(kind: int, emission: Array, path: Array, rng: np.random.Generator) -> Array:
    """Draw an observation for each state of a path."""
    if kind == kernels.NORMAL:
        return rng.normal(*emission[path].T)
    if kind == kernels.POISSON:
        return rng.poisson(emission[path, 0])
    drawn = np.empty(len(path), dtype=np.int64)
    for state, shares in enumerate(emission):
        drawn[path == state] = rng.choice(len(shares), np.sum(path == state), p=shares)
    return drawn


def emit_each(kind: int, emissions: Array, rng: np.random.Generator) -> Array:
    """Draw an observation from each row of parameters."""
    if kind == kernels.CATEGORICAL:
        return draw_rows(log_of(emissions), rng)
    return emit(kind, emissions, np.arange(len(emissions)), rng)
