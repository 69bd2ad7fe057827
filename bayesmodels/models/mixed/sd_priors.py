"""Priors on the standard deviation of some random effects.

A relative prior is on the sd of the standardised effects, over the model's scale: σ, or 1 for a
link. It therefore needs no units. The default is half Cauchy, whose density is positive at 0, so
that a small variance is estimated as small (Gelman, 2006, "Prior distributions for variance
parameters in hierarchical models", Bayesian Analysis 1). Any other prior is on the sd as reported.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pymc as pm

from bayesmodels import priors
from bayesmodels.backend.distributions import RootInverseGamma
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Tensor
from bayesmodels.errors import InputError
from bayesmodels.inputs.options import suggestion
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.g_mixtures import InverseGammaG
from bayesmodels.numerics.mixtures import student_log_pdf
from bayesmodels.spec.scalar_priors import DiscretePrior, ScalarPrior, scalar_prior
from bayesmodels.spec.story import PriorScale, prior_words, rounded, scale_of

DEFAULT = priors.EffectSize(1.0)


class SdPrior(ABC):
    """A prior on one standard deviation, or on each of several."""

    is_relative: ClassVar[bool] = True

    @property
    @abstractmethod
    def typical(self) -> float:
        """A value in the bulk of the prior."""

    @abstractmethod
    def log_density(self, logs: Array) -> Array:
        """Return the log density of the sd's log."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Draw values of the sd."""

    @abstractmethod
    def declare(self, name: str, unit: Tensor, dims: str | None) -> Tensor:
        """Add the reported sd to the current model. It is ``unit`` where the relative sd is 1."""

    @abstractmethod
    def scale_prior(self, factor: float) -> Self:
        """Multiply the prior's scale by a factor."""

    @abstractmethod
    def label(self, scale: str) -> str:
        """Write it for a printout, in which the model's scale is called ``scale``."""

    @abstractmethod
    def words(self, scale: str) -> str:
        """Complete "The SD had …"."""

    @property
    def width(self) -> PriorScale | None:
        """What `scale_prior` changes."""
        return PriorScale("scale of the prior on the SD", self.typical)


@dataclass(frozen=True)
class HalfStudent(SdPrior):
    """scale · |t|, where t is Student on ``df``."""

    scale: float
    df: float = 1.0

    @property
    def typical(self) -> float:
        return self.scale

    def log_density(self, logs: Array) -> Array:
        standard = logs - np.log(self.scale)
        return student_log_pdf(np.exp(standard), self.df) + standard + np.log(2)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        t = rng.standard_normal(count) if self.df == np.inf else rng.standard_t(self.df, count)
        return self.scale * np.abs(t)

    def declare(self, name: str, unit: Tensor, dims: str | None) -> Tensor:
        scale = setting(self.scale) * unit
        if self.df == 1:
            return pm.HalfCauchy(name, scale, dims=dims)
        if self.df == np.inf:
            return pm.HalfNormal(name, scale, dims=dims)
        return pm.HalfStudentT(name, nu=setting(self.df), sigma=scale, dims=dims)

    def scale_prior(self, factor: float) -> Self:
        return replace(self, scale=factor * self.scale)

    @property
    def _shape(self) -> str:
        return {1.0: "Cauchy", np.inf: "normal"}.get(self.df, f"Student({self.df:g})")

    def label(self, scale: str) -> str:
        return f"half {self._shape} with the scale {f'{self.scale:.6g} {scale}'.strip()}"

    def words(self, scale: str) -> str:
        units = f", in units of {scale}" if scale else ""
        return f"a half-{self._shape} prior with scale {rounded(self.scale)}{units}"


@dataclass(frozen=True)
class InverseChi(SdPrior):
    """scale / |z| for a normal z: the variance is InverseGamma(1/2, scale²/2).

    The effects are then Cauchy. It all but rules out an sd below a third of ``scale``.
    """

    scale: float

    @property
    def typical(self) -> float:
        return self.scale

    def log_density(self, logs: Array) -> Array:
        return InverseGammaG(self.scale**2 / 2).log_density(2 * logs) + np.log(2)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.scale / np.abs(rng.standard_normal(count))

    def declare(self, name: str, unit: Tensor, dims: str | None) -> Tensor:
        scale = setting(self.scale) * unit
        return RootInverseGamma(name, setting(0.5), scale**2 / 2, scale, dims=dims)

    def scale_prior(self, factor: float) -> Self:
        return replace(self, scale=factor * self.scale)

    def label(self, scale: str) -> str:
        return f"inverse chi with the scale {f'{self.scale:.6g} {scale}'.strip()}"

    def words(self, scale: str) -> str:
        units = f", in units of {scale}" if scale else ""
        return f"an inverse chi prior with scale {rounded(self.scale)}{units}"


@dataclass(frozen=True)
class Absolute(SdPrior):
    """A prior in the units in which the sd is reported."""

    prior: ScalarPrior
    is_relative = False

    @cached_property
    def typical(self) -> float:
        return float(self.prior.distribution.quantile(np.array([0.5]))[0])

    def log_density(self, logs: Array) -> Array:
        sds, (lower, upper) = np.exp(logs), self.prior.support
        return np.where((lower < sds) & (sds < upper), self.prior.log_pdf(sds) + logs, -np.inf)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.prior.draw(rng, count)

    def declare(self, name: str, unit: Tensor, dims: str | None) -> Tensor:
        return self.prior.declare(name, dims, self.typical, self.typical)

    def scale_prior(self, factor: float) -> Self:
        return replace(self, prior=self.prior.scale_prior(factor))

    def label(self, scale: str) -> str:
        return self.prior.label

    def words(self, scale: str) -> str:
        return prior_words(self.prior)

    @property
    def width(self) -> PriorScale | None:
        return scale_of(self.prior)


def read_sd_priors(given: object, labels: Sequence[str]) -> tuple[SdPrior, ...]:
    """Read ``sd_prior=``: one prior for all the sds, or some by label beside the default."""
    if not isinstance(given, Mapping):
        return (_read(given),) * len(labels)
    found = dict.fromkeys(labels, _read(DEFAULT))
    for name, prior in given.items():
        if not (matches := matching_sds(str(name), labels)):
            raise InputError(f"sd_prior names no sd {name!r}. {suggestion(str(name), labels)}")
        found[matches[0]] = _read(prior)
    return tuple(found.values())


def matching_sds(name: str, labels: Sequence[str]) -> list[str]:
    """Return the labels that a name can mean, as "sd[1 | g]" does "g"."""
    spelling = name.replace(" ", "")
    if spelling.startswith("sd[") and spelling.endswith("]"):
        spelling = spelling[3:-1]
    spellings = spelling, spelling.removeprefix("1|")
    return [label for label in labels if label.replace(" ", "") in spellings]


def _read(prior: object) -> SdPrior:
    if isinstance(prior, priors.EffectSize):
        if prior.location:
            raise InputError(
                "As an sd_prior, EffectSize is folded at 0, so its location must be 0."
            )
        return HalfStudent(prior.scale, prior.df)
    found = scalar_prior(prior, "an sd")
    if found.support[0] < 0 or isinstance(found, DiscretePrior):
        raise InputError(
            f"sd_prior must be a density on positive numbers, and {found.label} is not. Use "
            "HalfNormal or HalfCauchy for an sd in its own units, or EffectSize for a relative one."
        )
    return Absolute(found)
