"""Chooses how to fit a model, and runs that method."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from xarray import DataTree

from bayesmodels.errors import ConvergenceWarning, InputError, UndefinedBayesFactor
from bayesmodels.inference.analysis import Analysis, ExactAnalysis
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.sampled import SampledPosterior
from bayesmodels.inference.trees import build_tree, parameters_of
from bayesmodels.inputs.regions import Region
from bayesmodels.models.factory import family_of
from bayesmodels.models.family import ExactFamily, Family
from bayesmodels.models.posterior import ExactPosterior, Posterior
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.nuts import sample_with_pymc

METHODS = ("auto", "exact", "nuts")


@dataclass(frozen=True)
class Settings:
    """How many draws to make, and from which seed."""

    draws: int
    chains: int
    seed: int
    progress: bool = False


@dataclass(frozen=True, eq=False)
class Fitted:
    """The outcome of fitting a model."""

    model: pm.Model
    method: str
    seed: int
    description: dict[str, str]
    posterior: Posterior
    """What summaries, intervals and probabilities are read from."""
    analysis: Analysis
    """What evidence and Bayes factors are computed from: exact wherever it can be."""
    make_tree: Callable[[], DataTree]
    relative_error: float = 0.0
    """The error of an average that samples its least probable models, in posterior sd."""


def fit_model(model: pm.Model, method: str, settings: Settings) -> Fitted:
    """Fit a model by the given method, or by the fastest one that is right for it."""
    family = family_of(model)
    analysis = ExactAnalysis(family) if isinstance(family, ExactFamily) else None
    if analysis and method in ("auto", "exact"):
        return exact_fit(model, analysis.family, analysis, analysis.posterior, settings)
    if method == "exact":
        raise InputError(
            "Only an unchanged model from a factory such as bm.regression has an exact "
            "posterior. Use method='auto'."
        )
    if not model.free_RVs:
        raise InputError("The model has no free variables, so there is nothing to fit.")
    idata, problems = sample_with_pymc(
        model, settings.draws, settings.chains, settings.seed, settings.progress
    )
    if problems:
        warnings.warn(f"The sampler failed: {'; '.join(problems)}.", ConvergenceWarning, 3)
    group = idata.posterior.dataset
    draws = {str(k): v.values.reshape(-1, *v.shape[2:]) for k, v in group.data_vars.items()}
    parameters = family.parameters if family else parameters_of(group)
    has_atoms = bool(model.discrete_value_vars)
    posterior = SampledPosterior(parameters, draws, settings.chains, tuple(problems), has_atoms)
    description = family.describe() if family else {"Model": "a PyMC model"}
    analysis_ = analysis or _DrawsOnly(posterior)
    return Fitted(model, "nuts", settings.seed, description, posterior, analysis_, lambda: idata)


def exact_fit(
    model: pm.Model,
    family: Family,
    analysis: Analysis,
    posterior: ExactPosterior,
    settings: Settings,
) -> Fitted:
    """Wrap an exact posterior. Its independent draws are made only when they are asked for."""

    def make_tree() -> DataTree:
        rng = np.random.default_rng(settings.seed)
        draws = posterior.draw(rng, settings.draws * settings.chains)
        return build_tree(model, draws, settings.chains, family.observed)

    return Fitted(model, "exact", settings.seed, family.describe(), posterior, analysis, make_tree)


@dataclass(frozen=True, eq=False)
class _DrawsOnly(Analysis):
    sampled: Posterior

    @property
    def posterior(self) -> Posterior:
        return self.sampled

    @property
    def evidence(self) -> Evidence:
        raise self._refusal()

    def restrict(self, equalities: Region) -> Analysis:
        raise self._refusal()

    def prior_probability(self, inequalities: Region) -> Estimate:
        raise self._refusal()

    def _refusal(self) -> InputError:
        return UndefinedBayesFactor("Evidence needs an unchanged model from a factory.")
