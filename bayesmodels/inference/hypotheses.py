"""Probabilities and Bayes factors of hypotheses, by one set of rules for every model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.inference.analysis import Analysis
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inputs.regions import Region
from bayesmodels.models.posterior import Posterior
from bayesmodels.numerics.logspace import Estimate

UNRESTRICTED = "the unrestricted model"


@dataclass(frozen=True)
class Comparison:
    """P(data | hypothesis) / P(data | against), with the two in words."""

    ratio: Estimate
    hypothesis: str
    against: str
    method: str
    problems: tuple[str, ...] = ()


def probability(posterior: Posterior, region: Region, hypothesis: str) -> Estimate:
    """Return the posterior probability of a hypothesis."""
    if len(region.equalities) and not posterior.has_atoms:
        raise InputError(
            f"{hypothesis!r} has an equality, to which a continuous posterior gives no "
            "probability. Use bayes_factor to test it, or ask about an interval."
        )
    return posterior.probability(region)


def bayes_factor(analysis: Analysis, hypothesis: str, against: str | None) -> Comparison:
    """Compare a hypothesis with another, with its complement, or with the unrestricted model."""
    region, name = analysis.region(hypothesis), hypothesis.strip()
    if against is None and not len(region.equalities):
        prior_odds = _odds(analysis.prior_probability, region)
        if not np.isfinite(prior_odds.log) or prior_odds.side:
            raise _impossible(f"{name!r}, or its complement,")
        ratio = _odds(analysis.posterior.probability, region) / prior_odds
        problems = analysis.posterior.problems
        return Comparison(ratio, name, "its complement", "posterior over prior odds", problems)

    model, share = _constrained(analysis, region, name)
    other, other_share, other_name = analysis, Estimate(0.0), UNRESTRICTED
    if against is not None:
        other_region, other_name = analysis.region(against), against.strip()
        other, other_share = _constrained(analysis, other_region, other_name)
    if model is other:
        method, problems = "posterior over prior probabilities", analysis.posterior.problems
        return Comparison(share / other_share, name, other_name, method, problems)
    names = repr(name), other_name if against is None else repr(other_name)
    ratio = model.evidence.over(other.evidence, names) * share / other_share
    if np.isnan(ratio.log):
        raise UndefinedBayesFactor("The data are impossible under both hypotheses.")
    return Comparison(
        ratio, name, other_name, *_method_and_problems(model.evidence, other.evidence)
    )


def _method_and_problems(*evidences: Evidence) -> tuple[str, tuple[str, ...]]:
    methods = dict.fromkeys(evidence.method for evidence in evidences)
    problems = dict.fromkeys(problem for evidence in evidences for problem in evidence.problems)
    return " and ".join(methods), tuple(problems)


def _constrained(analysis: Analysis, region: Region, name: str) -> tuple[Analysis, Estimate]:
    """Return the model that the equalities name, and the inequalities' factor on its evidence.

    Truncating a prior to a region multiplies the evidence by the region's posterior probability
    over its prior probability.
    """
    inequalities = region.remainder()
    model = analysis.restrict(region.equalities) if len(region.equalities) else analysis
    if not len(inequalities):
        return model, Estimate(0.0)
    prior = model.prior_probability(inequalities)
    if prior.log == -np.inf or prior.side:
        raise _impossible(repr(name))
    return model, model.posterior.probability(inequalities) / prior


def _impossible(subject: str) -> UndefinedBayesFactor:
    return UndefinedBayesFactor(
        f"There is no Bayes factor: {subject} has no prior probability that can be told from 0. "
        "Does it lie outside the range that the parameter or its prior allows?"
    )


def _odds(measure: Callable[[Region], Estimate], region: Region) -> Estimate:
    """Return P / (1 − P), working from the smaller of the two so that neither rounds to 0."""
    inside = measure(region)
    if inside.log < np.log(0.99):
        return _from_probability(inside)
    return _from_probability(Estimate.total(list(map(measure, region.complement())))).inverse()


def _from_probability(p: Estimate) -> Estimate:
    rest = -np.expm1(p.log)
    return Estimate(p.log - np.log(rest), p.error / rest, p.side) if rest > 0 else Estimate(np.inf)
