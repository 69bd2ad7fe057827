"""How a family describes itself, and the optional abilities that the verbs look for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
import pymc as pm

from bayesmodels.inputs.parameters import Parameters
from bayesmodels.inputs.regions import Region
from bayesmodels.inputs.terms import Term
from bayesmodels.models.posterior import ExactPosterior
from bayesmodels.models.provenance import Improper, Observations
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.space import TermSpace


class Family(ABC):
    """An immutable description of one model, with its data and prior."""

    @property
    @abstractmethod
    def parameters(self) -> Parameters:
        """The variables that summaries show and hypotheses may name."""

    @property
    @abstractmethod
    def observed(self) -> dict[str, np.ndarray]:
        """The values of each observed variable of the PyMC model."""

    @property
    @abstractmethod
    def observations(self) -> Observations:
        """The fingerprint of the data that the evidence is about."""

    @property
    @abstractmethod
    def improper(self) -> frozenset[Improper]:
        """The improper priors that the evidence rests on."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Say what the model, data and prior are, a line for each."""

    @abstractmethod
    def declare(self, model: pm.Model) -> None:
        """Add the variables to a model, which is the current context and has the coordinates."""

    @abstractmethod
    def restrict(self, equalities: Region) -> Self:
        """Return the smaller model that equalities name. It keeps this one's parameter labels."""

    @abstractmethod
    def prior_probability(self, inequalities: Region) -> Estimate:
        """Return a region's prior probability, or raise `UndefinedBayesFactor` if it has none."""

    def restate(self, region: Region) -> Region:
        """Put a region in the terms that the prior and the posterior answer best."""
        return region


class ExactFamily(Family):
    """A family whose posterior needs no sampler."""

    @property
    @abstractmethod
    def posterior(self) -> ExactPosterior: ...

    @property
    @abstractmethod
    def log_evidence(self) -> float: ...


@dataclass(frozen=True, eq=False)
class Estimates:
    """A frequentist answer."""

    method: str
    table: pd.DataFrame
    log_likelihood: float
    test: "Test | None" = None
    details: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Test:
    """A significance test."""

    name: str
    p_value: float
    statistic: float | None = None
    df: tuple[float, ...] = ()


@runtime_checkable
class Frequentist(Protocol):
    """A family that has a classical analysis."""

    def classical(self, null: Region | None, levels: np.ndarray, **options: Any) -> Estimates: ...


class Submodels(Protocol):
    """The models made of some of a family's terms."""

    @property
    def exclusion(self) -> str:
        """Which models of the space are left out, if any are."""

    def scores(self) -> Iterator[Scored]:
        """Yield every allowed model with its log evidence, or with −BIC/2."""

    def family(self, mask: int) -> Family:
        """Return one submodel."""

    def average(self, masks: np.ndarray, probabilities: np.ndarray) -> ExactPosterior:
        """Mix the posteriors of some submodels, under the labels of the full model."""


@runtime_checkable
class Searchable(Protocol):
    """A family whose terms can be selected."""

    @property
    def terms(self) -> Sequence[Term]: ...

    def submodels(self, space: TermSpace, score: str) -> Submodels: ...
