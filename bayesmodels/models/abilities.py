"""The optional abilities of a family. A verb that needs one refuses a family that lacks it.

Draws are always of the variables of the PyMC model, chain after chain along one leading axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from bayesmodels.inputs.regions import Region
from bayesmodels.inputs.terms import Term
from bayesmodels.models.family import Family
from bayesmodels.models.posterior import Draws, Posterior
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.priors import BetaBinomial
from bayesmodels.sampling.chains import Settings
from bayesmodels.sampling.tails import JointDensity
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.mcmc import ModelChains
from bayesmodels.search.space import ModelPrior, TermSpace

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@runtime_checkable
class KnowsIndependence(Protocol):
    """An exact family that can test the hypothesis "independence"."""

    def log_evidence_of_independence(self) -> float: ...

    def test_independence(self) -> "Test": ...


@runtime_checkable
class Decouples(Protocol):
    """A sampled family in which the hypothesis "independence" names a smaller model."""

    def independent(self) -> Family: ...

    def test_independence(self) -> "Test": ...


@runtime_checkable
class PredictsFromDraws(Protocol):
    """A sampled family that can predict."""

    def predict(
        self, draws: Draws, new_data: Any, levels: np.ndarray, rng: np.random.Generator | None
    ) -> pd.DataFrame:
        """Summarise new observations or, if ``rng`` is None, their means."""


@dataclass(frozen=True, eq=False)
class Estimates:
    """A frequentist answer."""

    method: str
    table: pd.DataFrame | Callable[[], pd.DataFrame]
    """Or a function that makes it, if its standard errors are costly."""
    log_likelihood: float
    test: "Test | None" = None
    details: dict[str, Any] = field(default_factory=dict)
    """Further figures. An iterative method gives ``converged`` and ``history``."""
    methods: dict[str, Callable[..., Any]] = field(default_factory=dict)
    """What the family offers at the estimate, as ``result.name(...)``."""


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


@dataclass(frozen=True, eq=False)
class Sampled:
    """Draws of every free variable and deterministic, with the checks that they failed."""

    method: str
    draws: Draws
    problems: list[str]
    stats: Draws = field(default_factory=dict)
    """Statistics of the sampler, each of the shape (chains, draws)."""


@runtime_checkable
class SamplesItself(Protocol):
    """A family with a sampler of its own."""

    def own_draws(self, method: str, settings: Settings) -> Sampled | None:
        """Sample by the method that the user named, or return None for the general samplers."""


@runtime_checkable
class IntegratesItself(Protocol):
    """A sampled family that has a better way to its evidence than bridge sampling."""

    def estimate_evidence(
        self, draws: Callable[[], Draws], rng: np.random.Generator
    ) -> tuple[Estimate, str] | None:
        """Return the evidence and the method's name, or None to leave it to the general estimator.

        ``draws`` samples the posterior, if that has not been done already.
        """

    def joint_density(self, draws: Draws) -> JointDensity:
        """Return a density that needs no compiling, for the mass of regions that draws miss."""


@runtime_checkable
class DrawsPrior(Protocol):
    """A sampled family whose prior probabilities are counted."""

    def draw_prior(self, rng: np.random.Generator, count: int) -> Draws:
        """Draw the parameters that have proper priors."""


@runtime_checkable
class Forecasts(Protocol):
    """A family of series."""

    def forecast(
        self, draws: Draws, steps: int, levels: np.ndarray, rng: np.random.Generator, **future: Any
    ) -> pd.DataFrame: ...


@runtime_checkable
class Replicates(Protocol):
    """A family that can simulate its data."""

    def replicate(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Any:
        """Draw data in the form that the factory takes, at one value of each variable."""


@dataclass(frozen=True)
class Check:
    """One check of a model's adequacy. ``passed`` is None for a figure that only informs."""

    name: str
    value: float
    verdict: str
    passed: bool | None


@runtime_checkable
class Checks(Protocol):
    """A family that can check its fit."""

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]: ...


@runtime_checkable
class Widens(Protocol):
    """A family whose prior on what it tests has a width."""

    def widened(self, factor: float) -> Self:
        """Multiply the prior's standard deviation, or the like, by a factor; 1 changes nothing."""


@runtime_checkable
class Arrives(Protocol):
    """A family of counts, which does not know the order in which they came."""

    def arrival(self, outcomes: Any) -> tuple[int, Callable[[int], Family]]:
        """Check the outcomes in their order; return their number, and the model of the first n."""


@runtime_checkable
class Accumulates(Protocol):
    """A family that can follow its evidence through running statistics."""

    def running_evidence(self, region: Region | None) -> np.ndarray | None:
        """Return a hypothesis's log evidence after each step, less any term that all share.

        A region of None is the unrestricted model. Return None for a region that is too hard.
        """


@runtime_checkable
class Plots(Protocol):
    """A family with plots of its own."""

    @property
    def plot_kinds(self) -> Sequence[str]:
        """Their names. The first is what ``fit.plot()`` draws."""

    def plot(
        self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any
    ) -> "Figure": ...


def fit_method[F: Callable[..., Any]](method: F) -> F:
    """Offer a family's method ``name(self, draws, ...)`` to users as ``fit.name(...)``."""
    method.is_fit_method = True  # type: ignore[attr-defined]
    return method


class Submodels(ABC):
    """The models made of some of a family's terms."""

    exclusion: str = ""
    """Which models of the space are left out, if any are."""
    is_screened: bool = False
    """Whether the scores are only rough, so that those that matter must be found by sampling."""
    problems: tuple[str, ...] = ()
    arrivals: Mapping[int, int] = MappingProxyType({})
    """By mask, how often a search of the family's own jumped into each model."""
    most_enumerated: int = 2**13
    """``select`` samples a space of more models than this, unless it is told to list them."""
    parts: int = 1
    most_free_columns: int = 2**31
    rows: float = 0
    forced_columns: int = 0
    """If ``rows`` is given, −BIC/2 is the log likelihood − log(rows)/2 for each column."""
    has_normal_errors: bool = False
    """Whether one equation with one σ makes the F test exact."""

    @abstractmethod
    def scores(self) -> Iterator[Scored]:
        """Yield every allowed model with its log evidence, or with −BIC/2, the same each time."""

    def scores_of_part(self, part: int) -> Iterator[Scored]:
        """Yield one of the ``parts`` of `scores`, which workers can score side by side."""
        return self.scores()

    def score_masks(self, masks: np.ndarray) -> Scored:
        """Score any allowed models, giving −inf to those that cannot be fitted."""
        logs = self._all_scores.reindex(masks, fill_value=-np.inf)
        return Scored(masks, logs.to_numpy())

    @cached_property
    def _all_scores(self) -> pd.Series:
        return pd.concat([pd.Series(batch.log_scores, batch.masks) for batch in self.scores()])

    def chains(self, rng: np.random.Generator) -> ModelChains | None:
        """Return chains over the models, if the family has faster ones than the general."""
        return None

    @abstractmethod
    def family(self, mask: int) -> Family:
        """Return one submodel. Its parameters have the labels that they have in the full model."""

    def average(
        self, masks: np.ndarray, probabilities: np.ndarray, settings: Settings
    ) -> Posterior | None:
        """Mix some submodels' posteriors, or return None to have them sampled and padded with 0."""
        return None

    def names(self, masks: np.ndarray) -> dict[str, Sequence[Any]] | None:
        """Return the column ``model`` and others such as ``p``, if a sum of terms will not do."""
        return None


@dataclass(frozen=True)
class Search:
    """How the user asked for a space to be scored."""

    space: TermSpace
    score: str
    method: str
    seed: int


class Searchable(Family):
    """A family whose terms can be selected. Orders and states are terms that nest."""

    model_prior: ClassVar[ModelPrior] = BetaBinomial()
    """The default prior over the submodels."""

    search_methods: ClassVar[Sequence[str]] = ()
    """The methods of ``select`` that the family runs itself, such as reversible jump."""

    @property
    @abstractmethod
    def terms(self) -> Sequence[Term]: ...

    @property
    def required_terms(self) -> Sequence[str]:
        """The terms that every submodel must have."""
        return ()

    @abstractmethod
    def submodels(self, search: Search) -> Submodels: ...
