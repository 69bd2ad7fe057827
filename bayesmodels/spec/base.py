"""What a model says about itself: the one contract between the families and everything above.

A family must name its parameters, data and priors, and declare its PyMC variables. Every other
method is optional, and refuses in words that a user can act on until the family overrides it.
Draws are always of the variables of the PyMC model, chain after chain along one leading axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import pymc as pm
from xarray import DataArray

from bayesmodels.backend.factory_model import FactoryModel, build
from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.hypotheses.expressions import Linear
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.options import Seed
from bayesmodels.inputs.terms import Term
from bayesmodels.internals.pymc import BaseModel
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.marginals import Marginal
from bayesmodels.sampling.target import Target
from bayesmodels.search.space import ModelPrior, ModelSpace, TermSpace
from bayesmodels.spec.checks import Check
from bayesmodels.spec.frequentist import Estimates, Test
from bayesmodels.spec.posterior import DrawnPrior, ExactPosterior, Posterior
from bayesmodels.spec.provenance import Differences, Improper, Observations
from bayesmodels.spec.responses import Response, marginal_mean
from bayesmodels.spec.story import Name, Story
from bayesmodels.spec.submodels import Search, Submodels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GROUPED = "a model with random terms, such as (1 | group)"


@dataclass(frozen=True)
class NamedHypothesis:
    """A hypothesis that is no linear constraint on the parameters, such as "independence".

    An exact model gives its ``log_evidence``, and a sampled one its ``submodel``.
    """

    name: str
    test: Callable[[], Test]
    log_evidence: Callable[[], float] | None = None
    submodel: Callable[[], "ModelSpec"] | None = None
    holds: Callable[[Mapping[str, Any]], bool] | None = None
    """Whether it is true at given values of the variables, for planning a study."""


class ModelSpec(ABC):
    """An immutable description of one model, with its data and prior."""

    @property
    @abstractmethod
    def parameters(self) -> Parameters:
        """The variables that summaries show and hypotheses may name."""

    @property
    @abstractmethod
    def observed(self) -> dict[str, Array]:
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

    @property
    def differences(self) -> Differences | None:
        """Which differences of a series the evidence is a density of, if it is."""
        return None

    # Sampling

    is_whitened: ClassVar[bool] = True
    """Whether the PyMC model starts near its mode, in coordinates that make the posterior round."""

    @property
    def has_atoms(self) -> bool:
        """Whether a single value of a sampled parameter can have positive probability."""
        return False

    @property
    def has_hard_bounds(self) -> bool:
        """Whether the likelihood drops to zero at edges that lie inside the prior's support."""
        return False

    def pymc_model(self) -> pm.Model:
        """Return a PyMC model that no user holds, and so none can change."""
        return build(self)

    def target(self, method: str) -> Target | None:
        """Return the family's own density for this method, or None to sample the PyMC model."""
        return None

    def truncated_prior(self) -> "ModelSpec | None":
        """Return the model without its data, if its prior has finite mass within hard bounds."""
        return None

    def completed(self, draws: Draws) -> Draws:
        """Add to draws of the parameters those of any other variables that follow from them."""
        return draws

    @property
    def hidden_variables(self) -> Sequence[str]:
        """Variables outside `parameters` that every submodel has, and an average must keep."""
        return ()

    def with_latent(self, draws: Draws) -> Draws:
        """Add the variables that are drawn only when they are wanted, such as groups' effects."""
        return draws

    @property
    def problems(self) -> tuple[str, ...]:
        """What is wrong with this model of these data, by whichever method it is fitted."""
        return ()

    def advice(self, draws: Draws) -> str:
        """Say what the user should know of a posterior that has just been sampled, if anything."""
        return ""

    # Hypotheses

    def restrict(self, equalities: Region) -> "ModelSpec":
        """Return the smaller model that equalities name. What they leave free keeps its label."""
        raise _no_equalities()

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        """Return a region's prior probability, or raise `UndefinedBayesFactor` if it has none."""
        raise UndefinedBayesFactor("This model tests no inequalities. Use fit.probability.")

    def draw_prior(self, rng: np.random.Generator, count: int) -> Draws:
        """Draw the parameters that have proper priors, if `prior_probability` counts draws."""
        raise UndefinedBayesFactor(
            "There is no Bayes factor: a nonlinear inequality needs a prior that is proper and "
            "can be drawn from. Use fit.probability, or a hypothesis that is linear."
        )

    def prior_distribution(self, rows: Array) -> Posterior:
        """Return a prior that is right for each ``row @ parameters``, for what is not linear."""
        return DrawnPrior(self.parameters, rows, self.draw_prior)

    def prior_at_fitted_scale(self, rows: Array) -> Posterior | None:
        """For a plot: the prior of each ``row @ parameters`` given σ, if σ makes it improper."""
        return None

    @property
    def tests_of_zero(self) -> "ExactSpec | None":
        """The model for Bayes factors that name no value but 0, if convention has its own."""
        return None

    def require_testable(self, region: Region) -> None:  # noqa: B027
        """Refuse a hypothesis whose Bayes factor would answer another question than it seems to."""

    def restate(self, region: Region) -> Region:
        """Put a region in the terms that the prior and the posterior answer best."""
        return region

    def meaning(self, region: Region) -> str:
        """Say in words what a hypothesis claims, if there is more to say than its text."""
        return ""

    @property
    def named_hypotheses(self) -> Sequence[NamedHypothesis]:
        return ()

    def named(self, text: str | None) -> NamedHypothesis | None:
        """Look a hypothesis up among `named_hypotheses`."""
        name = text.strip().casefold() if isinstance(text, str) else None
        return next((each for each in self.named_hypotheses if each.name == name), None)

    def testing(self, positions: Sequence[int]) -> Self:
        """Aim `scale_prior` at the parameters that a hypothesis names, where that matters."""
        return self

    def scale_prior(self, factor: float) -> Self:
        """Multiply the scale of the prior on what is tested by a factor; 1 changes nothing."""
        raise InputError(
            "This model's prior has no single width to vary. Fit it under other priors, "
            "and compare their Bayes factors."
        )

    def first_n(self, outcomes: Any) -> "tuple[int, Callable[[int], ModelSpec]] | None":
        """Return the number of observations and a function that makes the model of the first n.

        Counts take their order from ``outcomes``. With None, the factory is called on fewer rows.
        """
        return None

    def arrivals(self) -> tuple[Array, str] | None:
        """If rows arrive in groups, return each row's turn, and what the turns count.

        The rows are those that the factory was given. One that the model left out has −1.
        """
        return None

    def sequential_log_evidence(self, region: Region | None) -> Array | None:
        """Return a hypothesis's log evidence after each observation, less any term that all share.

        A region of None is the unrestricted model. With None, each step is fitted on its own.
        """
        return None

    def log_evidence_of_first(self, counts: Array, region: Region | None) -> Array | None:
        """Do as `sequential_log_evidence` does, for some increasing numbers of observations.

        Those that get NaN are fitted on their own.
        """
        return None

    # Marginal means, contrasts and effects

    @property
    def responses(self) -> Sequence[Response]:
        """The responses whose means depend on predictors or groups."""
        return ()

    def marginal_mean(self, cell: str, is_explicit: bool) -> Linear | None:
        """Find what ``mean(cell)`` stands for in an expression."""
        return marginal_mean(self.responses, cell, is_explicit)

    # Selection

    search_methods: ClassVar[Sequence[str]] = ()
    """The methods of ``select`` that the family runs itself, such as reversible jump."""

    @property
    def terms(self) -> Sequence[Term]:
        """The terms of the formula, which can enter and leave the model."""
        raise InputError(
            "Selection needs an unchanged model from a factory that has terms, such as "
            "bm.regression. To rank other models, use bm.compare."
        )

    @property
    def required_terms(self) -> Sequence[str]:
        """The terms that every submodel must have."""
        return ()

    @property
    def interactions(self) -> Sequence[Term]:
        """The terms that are products of others."""
        raise InputError(
            "Only an unchanged linear model with a formula has interactions: a regression, a GLM, "
            "a log-linear model or a system. To weigh lags or states, use bm.select."
        )

    def model_space(self, keep: str | Iterable[str], prior: ModelPrior | None) -> ModelSpace:
        """Return the models that have the terms to ``keep``. A prior of None is the default one."""
        return TermSpace.of(self.terms, keep, prior, required=self.required_terms)

    def submodels(self, search: Search) -> Submodels:
        raise InputError("This model has no submodels to search. Use bm.compare.")

    # Reports, predictions, checks and plots

    def story(self) -> Story:
        """Tell the model in a reader's words. By default they are those of `describe`."""
        lines = self.describe()
        return Story(
            model=lines["Model"] if lines["Model"].startswith("a ") else f"a {lines['Model']}",
            data=lines.get("Data", "the data"),
            prior=f"The prior was {lines['Prior']}." if "Prior" in lines else "",
            notes=[lines["Note"]] if "Note" in lines else [],
        )

    @property
    def effect_sizes(self) -> Mapping[Name, Marginal]:
        """What a report also quotes, and which is no expression of the parameters."""
        return {}

    def raw_data(self) -> tuple[pd.DataFrame, pd.Series] | None:
        """Return the predictors and the named response, row by row, to draw beside the means.

        Factors are categorical columns, and the response is on the scale of the marginal means.
        """
        return None

    def classical(self, null: Region | None, quantiles: Array, **options: Any) -> Estimates:
        """Return the frequentist estimates, with intervals between the ``quantiles``."""
        raise InputError(
            "classical needs an unchanged model from a factory, such as bm.regression."
        )

    def predict(
        self, draws: Draws, new_data: Any, quantiles: Array, rng: np.random.Generator | None
    ) -> pd.DataFrame:
        """Summarise new observations or, if ``rng`` is None, their means."""
        raise InputError(
            "predict needs a model as its factory made it. For any other PyMC model, use "
            "pm.sample_posterior_predictive(fit.idata, model=fit.model)."
        )

    def forecast(
        self, draws: Draws, steps: int, quantiles: Array, rng: np.random.Generator, **future: Any
    ) -> pd.DataFrame:
        raise InputError("Only a model of a series has a future to forecast. Use predict.")

    def forecast_draws(
        self, draws: Draws, steps: int, rng: np.random.Generator, **future: Any
    ) -> pd.DataFrame | DataArray:
        raise _only("forecast_draws", "an ARMA model, an HMM or a VAR")

    def score(
        self, draws: Draws, new_data: Any, quantiles: Array, rng: np.random.Generator, **future: Any
    ) -> pd.DataFrame:
        """Score each held-out value, as `scores.score_draws` does.

        A model of several series indexes the rows by time and then by a level ``series``.
        """
        raise _only("score", "a regression, a GLM, an ARMA model, an HMM or a VAR")

    @property
    def history(self) -> pd.Series | pd.DataFrame:
        """The whole series, in the form in which `score` takes later values."""
        raise _only("backtest", "an ARMA model, an HMM or a VAR")

    def rewound(self, arguments: Mapping[str, Any], count: int) -> dict[str, Any]:
        """Cut the factory's arguments to the first rows, and drop what it chose from the rest."""
        raise NotImplementedError

    def known_future(self, rows: slice) -> dict[str, Any]:
        """Return the options that a forecast of some rows of `history` needs."""
        return {}

    def log_likelihood(self, draws: Draws) -> Draws | None:
        """Return each observation's log likelihood by draw, or None to use the PyMC model's."""
        return None

    def replicate(self, values: Mapping[str, Array], rng: np.random.Generator) -> Any:
        """Draw data in the form that the factory takes, at one value of each variable.

        By default they are the PyMC model's observed variables, which ``values`` draws on demand.
        """
        return {name: values[name] for name in self.observed}

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        return []

    has_own_forest: ClassVar[bool] = False
    """Whether `forest` draws the forest, unless the user names parameters for it."""

    def forest(self, posterior: Posterior, draws: Draws, **options: Any) -> "Figure":
        """Draw the family's own forest. It writes numbers out, so it gets the posterior itself."""
        raise InputError("This model has no forest of its own.")

    @property
    def plot_kinds(self) -> Sequence[str]:
        """The names of the family's own plots. The first is what ``fit.plot()`` draws."""
        return ()

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        raise InputError(f"This model has no plot {kind!r}.")

    # What only some kinds of model have. The methods of `Fit` with these names document them.

    def group_effects(self, draws: Draws, quantiles: Array) -> pd.DataFrame:
        raise _only("group_effects", _GROUPED)

    def variance_explained(self, draws: Draws, quantiles: Array) -> pd.DataFrame:
        raise _only("variance_explained", _GROUPED)

    def intraclass_correlation(self, draws: Draws, quantiles: Array) -> pd.DataFrame:
        raise _only("intraclass_correlation", _GROUPED)

    def complex_roots(self, draws: Draws) -> pd.DataFrame:
        raise _only("complex_roots", "an AR, MA or ARMA model")

    def impulse_response(self, draws: Draws, quantiles: Array, **options: Any) -> pd.DataFrame:
        raise _only("impulse_response", "a VAR")

    def variance_decomposition(
        self, draws: Draws, quantiles: Array, **options: Any
    ) -> pd.DataFrame:
        raise _only("variance_decomposition", "a VAR")

    def granger_causality(self, posterior: Posterior) -> pd.DataFrame:
        raise _only("granger_causality", "a VAR")

    def n_step(self, draws: Draws, steps: int, prob: float) -> pd.DataFrame:
        raise _only("n_step", "a Markov chain or an HMM")

    def stationary(self, draws: Draws, prob: float) -> pd.DataFrame:
        raise _only("stationary", "a Markov chain or an HMM")

    def state_probabilities(self, draws: Draws, filtered: bool) -> pd.DataFrame:
        raise _only("state_probabilities", "an HMM")

    def best_path(self, draws: Draws) -> pd.Series:
        raise _only("best_path", "an HMM")

    def predict_jointly(self, draws: Draws, new_data: Any, seed: Seed) -> DataArray:
        raise _only("predict_jointly", "a system of several outputs")

    def impute(self, draws: Draws, prob: float, seed: Seed) -> pd.DataFrame:
        raise _only("impute", "a system of several outputs")

    def correlation(self, draws: Draws, prob: float) -> pd.DataFrame:
        raise _only("correlation", "a system whose errors' covariance is unknown")


def _no_equalities() -> InputError:
    return InputError("This model tests no equalities. Fit the smaller one, and use bm.compare.")


def _only(method: str, kind: str) -> InputError:
    return InputError(f"{method} needs {kind}, unchanged from its factory.")


class ExactSpec(ModelSpec):
    """A model whose posterior needs no sampler."""

    has_sampled_parts: ClassVar[bool] = False
    """Whether predictions come from draws, and some smaller models and far tails from `target`."""
    is_slow_to_build: ClassVar[bool] = False
    """Whether making it and its evidence costs as much as sampling a small model does."""

    @property
    @abstractmethod
    def posterior(self) -> ExactPosterior: ...

    @property
    def posterior_for_tests(self) -> ExactPosterior:
        """The posterior under the prior of the evidence, if estimates have another."""
        return self.posterior

    @property
    @abstractmethod
    def log_evidence(self) -> float: ...

    def restrict(self, equalities: Region) -> "ExactSpec":
        raise _no_equalities()

    @property
    def batch_key(self) -> Hashable | None:
        """What is equal in models of this class that differ in their data alone.

        A key promises that the posterior exists, so ``fit_each`` keeps the spec and computes
        nothing until it is asked to. With None it fits and summarises the model at once.
        """
        return None

    def batch_log_evidence(self, specs: Sequence[Self], region: Region | None) -> Array | None:
        """Return a hypothesis's log evidence in each model that has this one's `batch_key`.

        As in `sequential_log_evidence`, a term that all hypotheses share may be left out, and a
        region of None is the unrestricted model. With None, each model is tested on its own.
        """
        return None


def spec_of(model: pm.Model) -> ModelSpec | None:
    """Return the description of a factory's model, or None for any other or changed model."""
    if not isinstance(model, BaseModel):
        name = type(model).__name__
        hint = {"Fit": " Pass its .model.", "Selection": " Pass its .best()."}.get(name, "")
        raise InputError(
            f"Expected a PyMC model, such as bm.proportion(26, 100), not {name}.{hint}"
        )
    if isinstance(model, FactoryModel) and model.is_unchanged():
        return cast(ModelSpec, model.spec)
    return None
