"""Probabilities and Bayes factors of hypotheses, by one set of rules for every model.

Equalities name a smaller model, which has its own evidence. Inequalities truncate the prior, which
multiplies the evidence by the region's posterior probability over its prior probability: the
encompassing prior of Klugkist, Kato and Hoijtink (2005). ``!=`` takes nothing from a continuous
prior, and only says which equality to compare with.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.hypotheses.claims import Hypothesis
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inference.analysis import Analysis, ExactAnalysis
from bayesmodels.inference.distributions import probability_of, total, within_support
from bayesmodels.inference.evidence import Evidence
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.spec.posterior import Posterior

UNRESTRICTED = "the unrestricted model"
# A count of draws with a larger relative error is replaced by an integral over each region.
_MAX_COUNTED_ERROR = 0.02


@dataclass(frozen=True)
class Comparison:
    """P(data | hypothesis) / P(data | against), with the two in words."""

    ratio: Estimate
    hypothesis: str
    against: str
    method: str
    problems: tuple[str, ...] = ()
    meaning: str = ""
    """What the hypothesis that the user named says about the data, if the family can tell."""
    conflicts: tuple[str, ...] = ()
    """Of the prior with the data. The ratio is still right for that prior, so it has a verdict."""


@dataclass(frozen=True, eq=False)
class Constrained:
    """The model that a hypothesis's equalities name, and the factor that its inequalities add."""

    name: str
    model: Analysis | Evidence
    share: Estimate = Estimate(0.0)  # noqa: RUF009

    @property
    def evidence(self) -> Evidence:
        return self.model.evidence if isinstance(self.model, Analysis) else self.model

    def over(self, other: "Constrained") -> Comparison:
        """Return the Bayes factor. Two parts of one model need no evidence."""
        names = self.name, other.name
        if self.model is other.model and isinstance(self.model, Analysis):
            if self is other or self.share == other.share == Estimate(0.0):
                return Comparison(Estimate(0.0), *names, "exact")
            ratio, method = self.share / other.share, "posterior over prior probabilities"
            return Comparison(ratio, *names, method, self.model.problems)
        if isinstance(self.model, ExactAnalysis) and isinstance(other.model, ExactAnalysis):
            top, bottom = self.model.evidence_among_submodels, other.model.evidence_among_submodels
        else:
            top, bottom = self.evidence, other.evidence
        first, second = (name if name == UNRESTRICTED else repr(name) for name in names)
        ratio = top.over(bottom, (first, second)) * self.share / other.share
        if np.isnan(ratio.log):
            raise UndefinedBayesFactor("The data are impossible under both hypotheses.")
        method = " and ".join(dict.fromkeys([top.method, bottom.method]))
        return Comparison(
            ratio, *names, method, tuple(dict.fromkeys(top.problems + bottom.problems))
        )


def probability(
    posterior: Posterior, hypothesis: Hypothesis, text: str, rng: np.random.Generator
) -> Estimate:
    """Return the posterior probability of a hypothesis."""
    if (hypothesis.has_equalities or hypothesis.excluded) and not posterior.has_atoms:
        raise InputError(
            f"{text!r} has an equality, to which a continuous posterior gives no probability. "
            "Use bayes_factor or compare to test it, or ask about an interval."
        )
    return probability_of(hypothesis, posterior, rng)


def for_testing(analysis: Analysis, *texts: str | None) -> Analysis:
    """Choose the one model in which all of some hypotheses are weighed."""
    if (conventional := analysis.spec.tests_of_zero) is None:
        return analysis
    read = [analysis.read(text) for text in texts if text is not None]
    parts = [part for each in read for part in (each, *each.excluded)]
    intervals = (each for part in parts for region in part.regions for each in region.intervals)
    if any(part.curved for part in parts) or any(any(each.finite_ends) for each in intervals):
        return analysis
    return ExactAnalysis(conventional)


def bayes_factor(
    analysis: Analysis, hypothesis: str, against: str | None, rng: np.random.Generator
) -> Comparison:
    """Compare a hypothesis with another, with its complement, or with the unrestricted model."""
    analysis = for_testing(analysis, hypothesis, against)
    if against is None and not analysis.named(hypothesis):
        found = analysis.read(hypothesis)
        against = found.null
        if against is None and found.is_unrestricted:
            raise InputError(
                "Say what to compare the unrestricted model with, as in against='x = 0'."
            )
        if against is None and (updates := analysis.updates(found, rng)):
            names, method = (hypothesis.strip(), "its complement"), "posterior over prior odds"
            return Comparison(updates[0] / updates[1], *names, method, analysis.problems)
        if against is None and not found.has_equalities:
            return _against_complement(
                analysis, _testable(analysis, found), hypothesis.strip(), rng
            )
    top = constrained(analysis, hypothesis, rng)
    if against is None:
        return top.over(Constrained(UNRESTRICTED, analysis))
    return top.over(constrained(analysis, against, rng))


def meaning(analysis: Analysis, hypothesis: str) -> str:
    """Say what the constraint in a hypothesis claims, or the one that it denies."""
    if analysis.spec.named(hypothesis):
        return ""
    found = analysis.read(hypothesis)
    region = (found if found.null is None else analysis.read(found.null)).region
    return analysis.spec.meaning(region) if region else ""


def constrained(analysis: Analysis, text: str, rng: np.random.Generator) -> Constrained:
    """Apply a hypothesis to a model.

    Truncating a prior to a region multiplies the evidence by the region's posterior probability
    over its prior probability.
    """
    if named := analysis.named(text):
        return Constrained(text.strip(), named)
    hypothesis, name = analysis.read(text), text.strip()
    if hypothesis.all_claims and (updates := analysis.updates(hypothesis, rng)):
        return Constrained(name, analysis, updates[0])
    if hypothesis.is_unrestricted:
        return Constrained(name if hypothesis.excluded else UNRESTRICTED, analysis)
    hypothesis, model = _testable(analysis, replace(hypothesis, excluded=())), analysis
    if not hypothesis.regions:
        raise _impossible(repr(text))
    if hypothesis.has_equalities:
        equalities = _equalities(hypothesis, text)
        if len(hypothesis.claims) == 1 and hypothesis.is_linear:
            return Constrained(name, analysis.restrict(equalities))
        rest = hypothesis.remainder(equalities)
        model = analysis.restrict(equalities)
        if rest.is_unrestricted:
            return Constrained(name, model)
        rest = rest.relabelled(analysis.parameters.labels, model.parameters.labels)
        hypothesis = _within_support(model, rest)
    prior = _prior_probability(model, hypothesis, rng)
    if prior.log == -np.inf or prior.side:
        raise _impossible(repr(text))
    return Constrained(name, model, _posterior_probability(model, hypothesis, rng) / prior)


def _testable(analysis: Analysis, hypothesis: Hypothesis) -> Hypothesis:
    for region in hypothesis.coded_regions():
        analysis.spec.require_testable(region)
    return _within_support(analysis, hypothesis)


def _within_support(analysis: Analysis, hypothesis: Hypothesis) -> Hypothesis:
    if hypothesis.is_linear or not isinstance(analysis, ExactAnalysis):
        return hypothesis
    return within_support(hypothesis, analysis.posterior)


def _equalities(hypothesis: Hypothesis, text: str) -> Region:
    """Return the linear equalities, which must be the same in every region."""
    first, *others = (region.equalities for region in hypothesis.regions)
    is_one_model = all(
        np.array_equal(first.rows, other.rows) and first.intervals == other.intervals
        for other in others
    )
    if not is_one_model or any(claim.interval.is_point for claim in hypothesis.curved):
        raise UndefinedBayesFactor(
            f"There is no Bayes factor: {text!r} has an equality that is not linear in the "
            "parameters, and so names no single smaller model. Test a narrow interval, or a "
            "linear equality."
        )
    return first


def _against_complement(
    analysis: Analysis, hypothesis: Hypothesis, name: str, rng: np.random.Generator
) -> Comparison:
    prior_odds = _odds(partial(_prior_probability, analysis, rng=rng), analysis, hypothesis)
    if not np.isfinite(prior_odds.log) or prior_odds.side:
        raise _impossible(f"{name!r}, or its complement,")
    odds = _odds(partial(_posterior_probability, analysis, rng=rng), analysis, hypothesis)
    method, problems = "posterior over prior odds", analysis.problems
    return Comparison(odds / prior_odds, name, "its complement", method, problems)


def _prior_probability(
    analysis: Analysis, hypothesis: Hypothesis, rng: np.random.Generator
) -> Estimate:
    if not hypothesis.curved:
        return _sum_over_regions(partial(analysis.prior_probability, rng=rng), hypothesis)
    leaves = (leaf for claim in hypothesis.claims for leaf in claim.expression.leaves())
    prior = analysis.prior_distribution(np.array([leaf.row(hypothesis.width) for leaf in leaves]))
    return probability_of(hypothesis, prior, rng)


def _posterior_probability(
    analysis: Analysis, hypothesis: Hypothesis, rng: np.random.Generator
) -> Estimate:
    measure = partial(analysis.probability, rng=rng)
    if hypothesis.region is not None:
        return _sum_over_regions(measure, hypothesis)
    found = probability_of(hypothesis, analysis.posterior_for_tests, rng)
    is_rough = found.side or found.error > _MAX_COUNTED_ERROR
    if hypothesis.curved or isinstance(analysis, ExactAnalysis) or not is_rough:
        return found
    summed = _sum_over_regions(measure, hypothesis)
    return summed if not summed.side and (found.side or summed.error < found.error) else found


def _sum_over_regions(measure: Callable[[Region], Estimate], hypothesis: Hypothesis) -> Estimate:
    return total([measure(each) if len(each) else Estimate(0.0) for each in hypothesis.regions])


def _impossible(subject: str) -> UndefinedBayesFactor:
    return UndefinedBayesFactor(
        f"There is no Bayes factor: {subject} has no prior probability that can be told from 0. "
        "Does it lie outside the range that the parameter or its prior allows?"
    )


def _odds(
    measure: Callable[[Hypothesis], Estimate], analysis: Analysis, hypothesis: Hypothesis
) -> Estimate:
    """Return P / (1 − P), working from the smaller of the two so that neither rounds to 0."""
    inside = measure(hypothesis)
    odds = _from_probability(inside)
    if inside.log < np.log(0.5) or (inside.log < np.log(0.99) and odds.error < 1e-3):
        return odds
    outside = [measure(_within_support(analysis, part)) for part in hypothesis.complement()]
    return _from_probability(total(outside)).inverse()


def _from_probability(p: Estimate) -> Estimate:
    rest = -np.expm1(p.log)
    return Estimate(p.log - np.log(rest), p.error / rest, p.side) if rest > 0 else Estimate(np.inf)
