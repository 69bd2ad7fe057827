"""Chooses how to fit a model, and runs that method."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from xarray import Dataset, DataTree

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import ConvergenceWarning, InputError, warn
from bayesmodels.inference.analysis import Analysis, ExactAnalysis
from bayesmodels.inference.evidence import Evidence, with_problems
from bayesmodels.inference.handwritten import HandwrittenAnalysis
from bayesmodels.inference.hypotheses import Comparison, bayes_factor, meaning
from bayesmodels.inference.sampled import SampledPosterior
from bayesmodels.inference.sampled_analysis import Known, SampledAnalysis, analysis_of
from bayesmodels.inference.trees import build_tree
from bayesmodels.models.handwritten import bambi
from bayesmodels.models.handwritten.model import Handwritten, snapshot, with_deterministics
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.sampling.engine import checked
from bayesmodels.sampling.nuts import draws_in
from bayesmodels.sampling.settings import Settings, Stream
from bayesmodels.sampling.target import Chains
from bayesmodels.spec.base import ExactSpec, ModelSpec, spec_of
from bayesmodels.spec.factories import Recipe
from bayesmodels.spec.posterior import ExactPosterior, Posterior

METHODS = ("auto", "exact", "metropolis", "gibbs", "reversible-jump", "nuts")
# The most numbers that an exact posterior draws for a plot, a check or a forecast.
_WORKING_VALUES = 2**24


@dataclass(frozen=True)
class Declared:
    """What a user says of a hand-written model: see `Handwritten`."""

    likelihood: tuple[str, ...] = ()
    normalised: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Outcome:
    """What was asked for and what sampling found: with the model, enough to have the fit again."""

    method: str
    settings: Settings
    known: Known = field(default_factory=Known)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted model. One that was loaded from a file may have only its draws."""

    model: pm.Model | None
    """The user's, who may have changed it since. Nothing is computed from it: see `own_model`."""
    recipe: Recipe | None
    method: str
    settings: Settings
    posterior: Posterior
    """What summaries, intervals and probabilities are read from."""
    analysis: Analysis
    """What evidence and Bayes factors are computed from: exact wherever it can be."""
    sampler: SampledAnalysis | None = None
    relative_error: float = 0.0
    """The error of an average that samples its least probable models, in posterior sd."""
    remarks: dict[str, str] = field(default_factory=dict)
    """Lines to print after the model's own."""
    saved_groups: dict[str, Dataset] = field(default_factory=dict)
    """ArviZ's groups that came from a file."""
    saved_evidence: Evidence | None = None
    """Its fingerprint still knows the rows by their labels, which a loaded model has lost."""
    extended: Handwritten | None = None
    """A factory's model with the Deterministics that a user added to it, which are ``listed``."""

    @cached_property
    def _whole(self) -> "Fitted":
        """The same draws as those of a hand-written model, with every Deterministic."""
        if self.extended:
            spec, draws = self.extended, self._all_draws()
            known = Known(Chains(self.method, draws, self.settings.chains, self.posterior.problems))
        else:
            assert isinstance(self.spec, Handwritten)
            spec, known = self.spec, self.outcome.known
            assert known.chains is not None
            draws = known.chains.draws
        listed = tuple(name for name in spec.initial_values if name in draws)
        whole = HandwrittenAnalysis(replace(spec, listed=listed), self.settings, known=known)
        return Fitted(self.model, None, self.method, self.settings, whole.posterior, whole, whole)

    def about(self, *texts: object) -> "Fitted":
        """Return the fit that knows every name in some expressions or hypotheses."""
        if self.extended:
            others = set(self.extended.listed or ())
        elif isinstance(self.spec, Handwritten):
            others = self.spec.initial_values.keys() - self.spec.parameters.variables.keys()
        else:
            return self
        text = " ".join(str([*t.values()] if isinstance(t, Mapping) else t) for t in texts)
        is_named = (re.search(rf"(?<![\w\[]){re.escape(name)}(?![\w(])", text) for name in others)
        return self._whole if any(is_named) else self

    def summary(self, quantiles: Array) -> pd.DataFrame:
        """Summarise the parameters, and then any short Deterministics that a user added."""
        table = self.posterior.summary(quantiles)
        if self.relative_error:
            table["mcse_mean"] = self.relative_error * table["sd"]
        if not (self.extended and (short := self.extended.short(self.extended.listed or ()))):
            return table
        whole = self._whole.posterior
        assert isinstance(whole, SampledPosterior)
        added = replace(whole, spec=replace(self.extended, listed=short)).summary(quantiles)
        if "mcse_mean" not in table:
            table["mcse_mean"] = 0.0
        return pd.concat([table, added.reindex(columns=table.columns)])

    def _all_draws(self) -> Draws:
        """Return the draws for ArviZ. An exact fit makes them only now."""
        posterior, settings = self.posterior, self.settings
        if isinstance(posterior, SampledPosterior):
            draws = self.spec.with_latent(deepcopy(posterior.draws))
        else:
            assert isinstance(posterior, ExactPosterior)
            settings.require_room(len(posterior.parameters))
            draws = posterior.draw(settings.rng(), settings.draws * settings.chains)
            draws = self.spec.with_latent(draws)
        return with_deterministics(self.extended, draws) if self.extended else draws

    @property
    def evidence(self) -> Evidence:
        evidence = self.saved_evidence or self.analysis.evidence
        if evidence.differences == self.spec.differences:
            return evidence
        return replace(evidence, differences=self.spec.differences)

    @property
    def spec(self) -> ModelSpec:
        return self.analysis.spec

    @property
    def problems(self) -> tuple[str, ...]:
        """The failed checks of the sampler, and of the model itself."""
        return tuple(dict.fromkeys(self.posterior.problems + self.spec.problems))

    @cached_property
    def description(self) -> dict[str, str]:
        return self.spec.describe() | self.remarks

    @property
    def outcome(self) -> Outcome:
        if self.sampler:
            return Outcome(self.sampler.method, self.settings, self.sampler.known)
        return Outcome("auto", self.settings)

    @cached_property
    def own_model(self) -> pm.Model:
        """The model as it was fitted, in a copy that is never handed out."""
        return self.sampler.model if self.sampler else self.spec.pymc_model()

    def make_tree(self) -> DataTree:
        """Build ArviZ's tree from copies, which the user may edit. An exact fit draws only now."""
        posterior, settings, saved = self.posterior, self.settings, deepcopy(self.saved_groups)
        if self.model is None:
            return DataTree.from_dict(saved)
        stats: Draws = {}
        draws = draws_in(saved["posterior"]) if "posterior" in saved else self._all_draws()
        if isinstance(posterior, SampledPosterior) and "posterior" not in saved:
            stats = deepcopy(posterior.chains.stats)
        model = self.extended.model if self.extended else self.own_model
        tree = build_tree(model, draws, settings.chains, self.spec.observed, stats)
        tree.update({name: DataTree(group) for name, group in saved.items() if name not in tree})
        return tree

    def working_draws(self) -> Draws:
        """Return the draws for plots, checks and forecasts. A large exact posterior makes fewer."""
        posterior, settings = self.posterior, self.settings
        if isinstance(posterior, SampledPosterior):
            return posterior.draws
        assert isinstance(posterior, ExactPosterior)
        most = max(_WORKING_VALUES // len(posterior.parameters), 100)
        return posterior.draw(settings.rng(), min(settings.draws * settings.chains, most))

    def predict(self, new_data: Any, quantiles: np.ndarray, with_noise: bool) -> pd.DataFrame:
        """Summarise new observations, or their means."""
        spec = self.spec
        if isinstance(spec, ExactSpec) and spec.has_sampled_parts:
            rng = self.settings.rng(Stream.PREDICTION) if with_noise else None
            return spec.predict(self.working_draws(), new_data, quantiles, rng)
        return self.analysis.posterior.predict(new_data, quantiles, with_noise)

    def probability_rng(self) -> np.random.Generator:
        """Start the stream for Monte Carlo probabilities, so that a question has one answer."""
        return self.settings.rng(Stream.PROBABILITY)

    def compare(self, hypothesis: str, against: str | None = None) -> Comparison:
        """Find a Bayes factor, with what the family can say of its meaning."""
        found = bayes_factor(self.analysis, hypothesis, against, self.probability_rng())
        return replace(
            found, meaning=meaning(self.analysis, hypothesis), conflicts=self.spec.problems
        )


def describe(model: pm.Model) -> ModelSpec:
    """Return the description that a factory gave a model, or read one off any other."""
    return spec_of(model) or Handwritten(model)


def private_copy(model: pm.Model) -> pm.Model:
    """Copy a model, so that neither of the two feels a change to the other."""
    if not (spec := spec_of(model)) or model.added:
        return snapshot(model)
    twin = build(spec)
    twin.recipe = model.recipe
    return twin


def _opened(model: pm.Model, declared: Declared) -> tuple[pm.Model, ModelSpec | None]:
    """Return the PyMC model, which may be inside one of Bambi's, and any factory's spec of it."""
    if bambi.is_bambi(model):
        return bambi.pymc_model(model), None
    if (spec := spec_of(model)) and (declared.likelihood or declared.normalised):
        raise InputError("likelihood and normalised are for your own models, and not a factory's.")
    return model, spec


def warn_of_problems(spec: ModelSpec) -> None:
    """Say at once what a result would show only when it is printed."""
    for problem in spec.problems:
        warn(f"{problem[0].upper()}{problem[1:]}.")


def fit_model(
    model: pm.Model,
    method: str,
    settings: Settings,
    known: Known | None = None,
    declared: Declared = Declared(),
) -> Fitted:
    """Fit a model by the given method, or by the fastest one that is right for it."""
    model, spec = _opened(model, declared)
    recipe = model.recipe if spec else None
    added = tuple(variable.name for variable in model.added) if spec else ()
    extended = Handwritten(snapshot(model), listed=added) if added else None
    exact = analysis_of(spec, settings) if isinstance(spec, ExactSpec) else None
    if spec and known is None:
        warn_of_problems(spec)
    if exact:
        posterior = exact.posterior  # One that does not exist is refused before any sampling.
        if method in ("auto", "exact"):
            return Fitted(model, recipe, "exact", settings, posterior, exact, extended=extended)
    if method == "exact":
        raise InputError(
            "This model has no exact posterior: only unchanged models from factories such as "
            "bm.regression do. Use method='auto'."
        )
    if not (len(spec.parameters) if spec else model.free_RVs):
        raise InputError("The model has no free variables, so there is nothing to fit.")
    if spec:
        settings.require_room(len(spec.parameters))
        sampler = SampledAnalysis(spec, settings, method, known)
    else:
        spec = Handwritten(snapshot(model), declared.likelihood, declared.normalised)
        settings.require_room(sum(value.size for value in spec.initial_values.values()))
        sampler = HandwrittenAnalysis(spec, settings, method, known)
    chains = sampler.sample()
    if chains.problems:
        warn(f"The sampler failed its checks: {'; '.join(chains.problems)}.", ConvergenceWarning)
    if not (known and known.chains) and (advice := spec.advice(chains.draws)):
        warn(advice)
    method, analysis = chains.method, exact or sampler
    return Fitted(
        model, recipe, method, settings, sampler.posterior, analysis, sampler, extended=extended
    )


def model_evidence(
    given: pm.Model, idata: DataTree | None, settings: Settings, declared: Declared
) -> Evidence:
    """Find a model's evidence, starting from its posterior draws if there are any."""
    # The answer is found at once, so the model needs no private copy.
    model, spec = _opened(given, declared)
    if isinstance(spec, ExactSpec):
        return with_problems(ExactAnalysis(spec).evidence, spec.problems)
    if spec:
        analysis = SampledAnalysis(spec, settings)
    else:
        own = Handwritten(model, declared.likelihood, declared.normalised)
        analysis = HandwrittenAnalysis(own, settings)
    if idata is None or not model.free_RVs:
        return with_problems(analysis.evidence, analysis.spec.problems)
    chains, target = _given_chains(model, analysis.spec, idata), analysis.model_target
    if model is not given:
        chains = replace(chains, draws=bambi.completed(given, model, chains.draws))
    elif idata.posterior.attrs.get("modeling_interface") == "bambi":
        bambi.require_offsets(model, chains.draws)
    points = target.unconstrain(chains.draws).reshape(chains.count, -1, target.size)
    if isinstance(analysis, HandwrittenAnalysis):
        if model is given and idata.posterior.attrs.get("modeling_interface") == "bambi":
            analysis.near = chains.draws  # Their intercept may not be the model's.
        else:  # These are checked once any labellings have been sorted out.
            analysis.known = Known(replace(chains, points=points))
    else:
        chains = chains if analysis.spec.target("auto") else replace(chains, points=points)
        analysis.known = Known(checked(target, chains))
    return with_problems(analysis.evidence, analysis.spec.problems)


def _given_chains(model: pm.Model, spec: ModelSpec, idata: DataTree) -> Chains:
    """Read a user's draws, which must be about the model's data."""
    if not isinstance(idata, DataTree) or "posterior" not in idata.children:
        raise InputError("idata must be what pm.sample returns, with its posterior group.")
    stored = idata.children.get("observed_data", DataTree()).dataset
    for name, values in spec.observed.items():
        if name in stored and not np.array_equal(
            np.ravel(values), stored[name].values.ravel(), equal_nan=True
        ):
            raise InputError(f"idata was sampled with other values of {name!r} than the model has.")
    stats, posterior = idata.children.get("sample_stats", DataTree()).dataset, idata.posterior
    draws = draws_in(posterior.dataset, model.named_vars_to_dims)
    diverging = np.asarray(stats.get("diverging", 0))
    return Chains("given", draws, posterior.sizes["chain"], stats={"diverging": diverging})
