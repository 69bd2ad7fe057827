"""Runs a search over a model's terms, and averages over what it finds."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pymc as pm

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.hypotheses.claims import Hypothesis
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inference.analysis import Analysis
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.exploration import Exploration, corrected_score, explore_models
from bayesmodels.inference.fitting import Fitted, describe, warn_of_problems
from bayesmodels.inference.parallel import spread
from bayesmodels.inference.refinement import Refined, refine, sample_average
from bayesmodels.inference.sampled import SampledPosterior
from bayesmodels.inputs.options import choice
from bayesmodels.inputs.terms import Term
from bayesmodels.numerics.logspace import Estimate, normalised
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.settings import Settings, Stream
from bayesmodels.sampling.target import Chains
from bayesmodels.search import matched
from bayesmodels.search.enumeration import Enumeration, enumerate_models, merged, models_to_average
from bayesmodels.search.space import ModelPrior, ModelSpace, SubsetSpace, TermSpace
from bayesmodels.spec.base import ModelSpec
from bayesmodels.spec.factories import Recipe
from bayesmodels.spec.posterior import ExactPosterior, Posterior
from bayesmodels.spec.submodels import Search, Submodels

_HALF = Estimate(float(np.log(0.5)))


@dataclass(frozen=True, eq=False)
class Selected:
    """The outcome of a search."""

    model: pm.Model
    spec: ModelSpec
    recipe: Recipe | None
    space: ModelSpace
    submodels: Submodels
    walk: Enumeration
    score: str
    method: str
    seed: int
    exploration: Exploration | None = None
    """Set if the models were sampled, not listed."""

    @property
    def scope(self) -> str:
        """Which models were scored, in words."""
        return (
            "submodels sampled by MCMC"
            if self.exploration
            else f"all {self.walk.count:,} submodels"
        )

    @property
    def problems(self) -> tuple[str, ...]:
        of_chains = self.exploration.problems if self.exploration else ()
        return self.spec.problems + self.submodels.problems + of_chains

    def inclusion(self) -> pd.DataFrame:
        """Tabulate each term's prior and posterior probability, and the ratio of their odds."""
        walk = self.walk
        with np.errstate(invalid="ignore"):  # A term that no model can hold has no odds.
            log_bf = np.diff(walk.posterior_sums - walk.prior_sums)[:, 0]
        free = {
            "prior": np.exp(walk.prior_sums[:, 1] - np.logaddexp(*walk.prior_sums.T)),
            "posterior": np.exp(walk.posterior_sums[:, 1] - np.logaddexp(*walk.posterior_sums.T)),
            "log_bf": log_bf,
        }
        if self.exploration:
            free["log_bf"] = self.exploration.log_odds - np.diff(walk.prior_sums)[:, 0]
            free["error"] = self.exploration.errors
            free["bound"] = np.array(["", "lower", "upper"])[self.exploration.bounds]
        if found := self._matched:
            free["matched_out"], free["matched_in"] = np.exp(found.log_probabilities.T)
            free["matched_log_bf"] = found.log_bf
            if found.errors is not None:
                free["matched_error"] = found.errors
        table = pd.DataFrame(free, index=[term.name for term in self.space.free])
        table = table.reindex(pd.Index([term.name for term in self.space.terms], name="term"))
        return table.fillna({"prior": 1.0, "posterior": 1.0, "error": 0.0, "bound": ""})

    def term_probabilities(self, term: Term) -> tuple[list[Estimate], list[Estimate]]:
        """Return a free term's prior and posterior probabilities of being out, and of being in."""
        j, top = self.space.free.index(term), self.walk.top
        prior, sums = self.walk.prior_sums[j], self.walk.posterior_sums[j]
        if not np.isfinite(prior).all():
            raise UndefinedBayesFactor(f"Every model has {term.name!r}, or none has.")
        errors, sides = np.zeros(2), np.zeros(2, dtype=int)
        if found := self.exploration:
            sums, rarer = np.array([0.0, found.log_odds[j]]), int(found.log_odds[j] < 0)
            # The two sides err together, so the error of their odds is given to one of them.
            if found.bounds[j]:
                sides[rarer] = -1
            else:
                errors[rarer] = found.errors[j] * (2 + 2 * np.cosh(found.log_odds[j]))
        elif (each := np.broadcast_to(top.errors, len(top.masks))).any():
            # At worst the models of one side all err together.
            log_weights = top.log_scores + self.space.log_prior_of(top.masks)
            states = self.space.states_of(top.masks)[:, j]
            for side in range(2):
                own = (states == side) & np.isfinite(log_weights)
                errors[side] = normalised(log_weights[own]) @ each[own] if own.any() else each.max()
        logs = (sums - np.logaddexp(*sums)).tolist()
        return (
            list(map(Estimate, (prior - np.logaddexp(*prior)).tolist())),
            list(map(Estimate, logs, errors.tolist(), sides.tolist())),
        )

    @cached_property
    def _matched(self) -> matched.Matched | None:
        """The sums over matched models, if some terms are interactions of others."""
        space, walk, submodels = self.space, self.walk, self.submodels
        if not isinstance(space, TermSpace) or all(len(t.factors) < 2 for t in space.terms):
            return None
        if found := self.exploration:
            rng = np.random.default_rng(self.seed)
            score, room = corrected_score(space, submodels, walk), submodels.max_free_columns
            return matched.sampled(space, found.masks, found.shares, score, room, rng)
        is_listed = len(walk.top.masks) == walk.count
        return matched.enumerated(
            space, [walk.top] if is_listed else submodels.scores(), walk.log_total
        )

    def models(self) -> pd.DataFrame:
        """Tabulate the most probable models."""
        top, smallest, space = self.walk.top, self.walk.smallest, self.space
        log_prior = space.log_prior_of(top.masks)
        names = self.submodels.names(top.masks) or {"model": space.labels(top.masks)}
        table = {
            "model": names["model"],
            "log_bf": top.log_scores - smallest.log_scores,
            "error": np.where(top.masks == 0, 0.0, np.hypot(top.errors, smallest.errors)),
            "probability": np.exp(top.log_scores + log_prior - self.walk.log_total),
        }
        return pd.DataFrame(table | names)

    @cached_property
    def error(self) -> float:
        """The largest standard error of any probability.

        Sampled models err independently. Those that were only screened may all err together.
        """
        if self.exploration:
            return float(self.exploration.errors.max())
        top = self.walk.top
        log_prior = self.space.log_prior_of(top.masks)
        shares = np.exp(top.log_scores + log_prior - self.walk.log_total)
        # An error in one model's score moves an event's probability by share × (in it − P).
        events = np.hstack([self.space.states_of(top.masks), np.eye(len(shares), 10)])
        gradient = np.abs(events - shares @ events).T * shares
        errors = gradient * np.where(gradient > 0, top.errors, 0)
        sampled = self.submodels.sampled if isinstance(self.submodels, Refined) else top.masks
        is_sampled = np.isin(top.masks, sampled)
        apart, together = errors[:, is_sampled], errors[:, ~is_sampled]
        return float(np.hypot(np.linalg.norm(apart, axis=1), together.sum(axis=1)).max())

    def submodel(self, mask: int) -> pm.Model:
        """Build one of the models."""
        return build_submodel(self.recipe, self.space, self.submodels, mask, self.score)

    def median_mask(self) -> int:
        """Return the model of the terms that are more likely in than out, with their parents."""
        chosen = np.flatnonzero(np.diff(self.walk.posterior_sums)[:, 0] > 0)
        mask = self.space.smallest_with(sum(1 << j for j in chosen.tolist()))
        return self.space.best_variant(mask, self.walk.top.masks)

    def average(self, settings: Settings, known: Chains | None = None) -> Fitted:
        """Mix the posteriors of all the models. Draws that are ``known`` are not made again."""
        if found := self.exploration:
            # Kept states are far enough apart to count as half an independent draw each.
            masks, probabilities = found.masks, found.shares
            error = float(np.sqrt(2 * found.shares.min()))
        else:
            scores, rng = self.submodels.scores(), settings.rng(Stream.MODELS_TO_AVERAGE)
            masks, probabilities, error = models_to_average(self.space, scores, self.walk, rng)
        spec = self.submodels.averaged or self.spec
        mixture = self.submodels.average(masks, probabilities, settings)
        if isinstance(mixture, ExactPosterior):
            analysis = Average(spec, self, mixture)
            fitted = Fitted(self.model, self.recipe, "exact", settings, mixture, analysis)
        else:
            sampled = known or sample_average(spec, self.submodels, masks, probabilities, settings)
            fitted = self._sampled_average(spec, sampled, settings)
            if not self.exploration:
                error = 0.0  # The draws carry their own Monte Carlo error.
        weights = "BIC" if self.score == "bic" else "evidence"
        lines = {"Average": f"over {self.scope}, weighted by {weights}"}
        return replace(fitted, remarks=lines, relative_error=error)

    def _sampled_average(self, spec: ModelSpec, chains: Chains, settings: Settings) -> Fitted:
        posterior = SampledPosterior(spec, chains, settings, has_atoms=True)
        analysis = Average(spec, self, posterior)
        return Fitted(self.model, self.recipe, chains.method, settings, posterior, analysis)


def open_search(
    model: pm.Model,
    keep: str | Iterable[str],
    prior: ModelPrior | None,
    score: str,
    method: str,
    seed: int,
    executor: Executor | None = None,
) -> tuple[ModelSpec, ModelSpace, Submodels]:
    """Lay out the submodels of a model."""
    spec = describe(model)
    space = spec.model_space(keep, prior)
    methods = ["auto", "enumerate"]
    if isinstance(space, SubsetSpace):
        methods.append("mcmc")
    choice(method, "method", (*methods, *spec.search_methods))
    return (
        spec,
        space,
        spec.submodels(Search(space, score, method, seed, partial(spread, executor=executor))),
    )


def search_terms(
    model: pm.Model,
    keep: str | Iterable[str],
    prior: ModelPrior | None,
    score: str,
    method: str,
    seed: int,
    executor: Executor | None,
) -> Selected:
    """Score every submodel or, if that would be slow, sample them."""
    spec, space, submodels = open_search(model, keep, prior, score, method, seed, executor)
    warn_of_problems(spec)
    is_large = method == "auto" and space.has_more_than(submodels.max_enumerated)
    found = None
    if isinstance(space, SubsetSpace) and space.free and (method == "mcmc" or is_large):
        found = explore_models(space, submodels, np.random.default_rng(seed))
        walk = found.walk
    else:
        if submodels.is_screened:
            submodels = refine(submodels, space, seed, executor)
        task = partial(_enumerate_part, space, submodels)
        parts = range(submodels.parts)
        walks = spread(task, parts, executor if len(parts) > 1 else None)
        walk = merged(space, track(walks, "Scoring models", len(parts)), not submodels.exclusion)
    return Selected(
        model=model,
        spec=spec,
        recipe=model.recipe,
        space=space,
        submodels=submodels,
        walk=walk,
        score=score,
        method=method,
        seed=seed,
        exploration=found,
    )


def _enumerate_part(space: ModelSpace, submodels: Submodels, part: int) -> Enumeration:
    return enumerate_models(space, submodels.scores_of_part(part), not submodels.exclusion)


def build_submodel(
    recipe: Recipe | None, space: ModelSpace, submodels: Submodels, mask: int, score: str
) -> pm.Model:
    """Make the PyMC model of one submodel, given the recipe of the full one."""
    spec = submodels.spec(mask)
    if not len(spec.parameters):
        raise InputError("That model has no parameters, so there is nothing to fit.")
    model = build(spec)
    chosen = space.names_of(mask), score
    model.recipe = recipe and replace(recipe, subsets=(*recipe.subsets, chosen))
    return model


@dataclass(frozen=True, eq=False)
class Average(Analysis):
    """The analysis of a mixture of submodels."""

    spec: ModelSpec
    selected: Selected
    mixture: Posterior

    @property
    def posterior(self) -> Posterior:
        return self.mixture

    @property
    def parameters(self) -> Parameters:
        return self.mixture.parameters

    @property
    def problems(self) -> tuple[str, ...]:
        found = dict.fromkeys(self.selected.problems + self.mixture.problems)
        return tuple(problem for problem in found if problem not in self.spec.problems)

    @cached_property
    def evidence(self) -> Evidence:
        spec, walk = self.selected.spec, self.selected.walk
        if self.selected.score == "bic":
            raise UndefinedBayesFactor("An average weighted by BIC has no evidence.")
        found = self.selected.exploration
        error = float(np.hypot(np.max(walk.top.errors), found.total_error if found else 0))
        log = walk.log_total - walk.log_prior_total
        return Evidence(
            log,
            error,
            "MCMC" if found else "enumeration",
            spec.observations,
            spec.improper,
            self.selected.problems,
        )

    def restrict(self, equalities: Region) -> Analysis:
        raise self._refusal()

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        raise self._refusal()

    def prior_distribution(self, rows: np.ndarray) -> Posterior:
        raise self._refusal()

    def updates(
        self, hypothesis: Hypothesis, rng: np.random.Generator
    ) -> tuple[Estimate, Estimate]:
        """Test whether one term is in the model, or the sign of its coefficient."""
        if self.selected.score == "bic":
            raise UndefinedBayesFactor("An average weighted by BIC has no Bayes factors.")
        if hypothesis.excluded:
            if hypothesis.claims or len(hypothesis.excluded) > 1:
                raise self._refusal()
            absent, present = self.updates(hypothesis.excluded[0], rng)
            return present, absent
        region = hypothesis.region
        if region is None or any(each.finite_ends[0] for each in region.intervals):
            raise self._refusal()
        term = self._term_of(region)
        prior, posterior = self.selected.term_probabilities(term)
        if len(region.equalities) == len(region.involved):
            return posterior[0] / prior[0], posterior[1] / prior[1]

        # Only a prior that is symmetric about 0 gives a sign the same chance in every model.
        if len(region.involved) > 1 or term.name not in self.parameters.terms:
            raise self._refusal()
        self.spec.require_testable(region)
        full, interval = self.selected.spec, region.intervals[0]
        own = region.relabelled(self.parameters.labels, full.parameters.labels)
        if len(interval.finite_ends) > 1 or not np.isclose(
            full.prior_probability(own, rng).log, _HALF.log
        ):
            raise self._refusal()
        signed = prior[1] * _HALF
        with_zero = Estimate.total([signed, prior[0]])
        inside, outside = (with_zero, signed) if interval.contains(0.0) else (signed, with_zero)
        rough = Estimate(0.0, posterior[1].error if self.selected.exploration else 0.0)
        return (
            self.mixture.probability(region, rng) * rough / inside,
            self.mixture.probability(next(region.complement()), rng) / outside,
        )

    def _term_of(self, region: Region) -> Term:
        """Find the free term whose coefficients are those that a region involves."""
        for term in self.selected.space.free:
            if sorted(term_positions(self.parameters, term.name)) == region.involved.tolist():
                return term
        raise self._refusal()

    def _refusal(self) -> UndefinedBayesFactor:
        return UndefinedBayesFactor(
            "An average tests whether one of the searched terms is in the model, as in 'x != 0', "
            "or the sign of its coefficient. Test any other hypothesis on one model's fit."
        )


def term_positions(parameters: Parameters, term: str) -> Sequence[int]:
    """Find a term's coefficients. A lag is one itself, and a hidden state has none."""
    if term in parameters.terms:
        return parameters.terms[term]
    return parameters.names[term] if term in parameters.labels else ()
