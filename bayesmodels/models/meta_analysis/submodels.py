"""The models with and without an effect, heterogeneity, each moderator and publication bias.

Averaging over the first two is the model-averaged meta-analysis of Gronau, Heck, Berkhout, Haaf and
Wagenmakers (2021), "A primer on Bayesian model-averaged meta-analysis", Advances in Methods and
Practices in Psychological Science 4. Each account of bias is one variant of the term ``bias``.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.inputs.terms import Term
from bayesmodels.models.meta_analysis.posterior import (
    Approximation,
    AveragedPosterior,
    MetaPosterior,
)
from bayesmodels.models.meta_analysis.priors import is_normal_mixture
from bayesmodels.models.meta_analysis.problem import BIAS, EFFECT, HETEROGENEITY, Problem
from bayesmodels.models.meta_analysis.target import EVIDENCE_SE, MetaTarget
from bayesmodels.priors import Bernoulli
from bayesmodels.sampling.engine import TARGET_SE, Engine
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.settings import Settings, Stream
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.space import ListedModel, ListedSpace, ModelPrior
from bayesmodels.spec.posterior import Posterior
from bayesmodels.spec.scalar_priors import DiscretePrior, FlatPrior
from bayesmodels.spec.submodels import Search, Submodels

# The most moderators in a search, without and with bias. Either takes up to about a minute.
_MAX_MODERATORS = 8
_MAX_MODERATORS_WITH_BIAS = 3
# An exact average costs as much as a fit of each model. One of more models than this is sampled.
_MAX_EXACT_AVERAGE = 32


def model_space(
    problem: Problem, keep: str | Iterable[str], prior: ModelPrior | None
) -> ListedSpace:
    """List every combination of the terms. By default each is as likely in as out."""
    prior = Bernoulli(0.5) if prior is None else prior
    if not isinstance(prior, Bernoulli):
        raise InputError(f"For a meta-analysis, model_prior must be Bernoulli(p), not {prior!r}.")
    most = _MAX_MODERATORS_WITH_BIAS if problem.bias else _MAX_MODERATORS
    if len(problem.moderators) > most:
        raise InputError(
            f"select takes at most {_MAX_MODERATORS} moderators, or {_MAX_MODERATORS_WITH_BIAS} "
            f"with bias=, and this model has {len(problem.moderators)}. Drop some, or test each "
            "with fit.bayes_factor."
        )
    terms = [EFFECT] if problem.fixed_mu is None else []
    if problem.fixed_tau is None:
        terms.append(HETEROGENEITY)
    terms += problem.moderators
    if problem.bias:
        terms.append(BIAS)
    if not terms:
        raise InputError("This model has no free parameter, so it has no submodels to search.")
    models = []
    # The first term varies fastest, which puts the terms in this order in the table of inclusion.
    for has in itertools.product((False, True), repeat=len(terms)):
        chosen = list(itertools.compress(terms, has[::-1]))
        name, weight = " + ".join(chosen) or "null", (prior.p / (1 - prior.p)) ** len(chosen)
        if problem.bias is None or BIAS not in chosen:
            models.append(ListedModel(name, chosen, weight))
            continue
        for account, share in zip(problem.bias.accounts, problem.bias.probabilities, strict=True):
            models.append(
                ListedModel(f"{name} ({account.name})", chosen, weight * share, account.name)
            )
    return replace(ListedSpace.of(models, keep), prior=prior)


class MetaSubmodels[Spec](Submodels[Spec]):
    """Every model is scored once, when a score is first needed."""

    def __init__(
        self, full: Problem, make: Callable[[Problem], Spec], search: Search[ListedSpace]
    ) -> None:
        self._full, self._make, self._search = full, make, search
        if search.score == "bic":
            raise InputError(
                "The models of a meta-analysis are all weighed, by their evidence. Use bm.select, "
                "without score=."
            )

    def _problem(self, mask: int) -> tuple[Problem, list[Term]]:
        """Return one model with all the moderators still in it, and those that it keeps."""
        problem, model = self._full, self._search.space.by_mask[mask]
        if EFFECT not in model.features and problem.fixed_mu is None:
            problem = replace(problem, mu_prior=DiscretePrior.at(0.0))
        if HETEROGENEITY not in model.features and problem.fixed_tau is None:
            problem = replace(problem, tau_prior=DiscretePrior.at(0.0))
        if bias := problem.bias:
            chosen = (bias.only(each) for each in bias.accounts if each.name == model.variant)
            problem = replace(problem, bias=next(chosen, None))
        return problem, [t for name, t in problem.moderators.items() if name in model.features]

    def spec(self, mask: int) -> Spec:
        problem, kept = self._problem(mask)
        return self._make(problem.keeping(kept))

    @cached_property
    def _scored(self) -> Scored:
        space = self._search.space
        if isinstance(self._full.mu_prior, FlatPrior) and any(t.name == EFFECT for t in space.free):
            raise UndefinedBayesFactor(
                "A flat prior on mu is improper, so it gives no Bayes factor for an effect. Choose "
                "a proper prior, or pass keep='effect'."
            )
        # Moderators multiply the models and rule out most lattices, so they get the usual error.
        target_se = TARGET_SE if self._full.moderators else EVIDENCE_SE
        masks = np.array(list(space.by_mask))
        logs, errors, problems = np.zeros(len(masks)), np.zeros(len(masks)), []
        located: dict[frozenset[str], Approximation] = {}
        for i, mask in enumerate(track(masks.tolist(), "Scoring models")):
            problem, kept = self._problem(mask)
            problem = problem.keeping(kept)
            if problem.bias is None and is_normal_mixture(problem.mu_prior):
                logs[i] = MetaPosterior(problem).log_evidence
                continue
            settings = Settings(seed=self._search.seed).branch(Stream.SUBMODEL, mask)
            unbiased = frozenset(space.by_mask[mask].features) - {BIAS}
            target = MetaTarget(problem, located.get(unbiased))
            located[unbiased] = target.typical
            found = Engine(target, settings).integrate(target_se=target_se)
            logs[i], errors[i] = found.value.log, found.value.error
            problems += [f"for {space.by_mask[mask].name}, {text}" for text in found.problems]
        self.problems = tuple(problems)
        return Scored(masks, logs, errors)

    def scores(self) -> Iterator[Scored]:
        yield self._scored

    def average(
        self, masks: np.ndarray, probabilities: np.ndarray, settings: Settings
    ) -> Posterior | None:
        full = self._full
        if full.bias or not is_normal_mixture(full.mu_prior) or len(masks) > _MAX_EXACT_AVERAGE:
            return None
        problems = map(self._problem, masks.tolist())
        parts = [MetaPosterior(problem.with_zero_slopes(kept)) for problem, kept in problems]
        return AveragedPosterior(full, parts, probabilities)

    def names(self, masks: np.ndarray) -> dict[str, Sequence[Any]] | None:
        if self._full.bias is None:
            return None
        models = [self._search.space.by_mask[mask] for mask in masks.tolist()]
        accounts = [model.variant or "none" for model in models]
        return {"model": [model.name for model in models], "bias": accounts}
