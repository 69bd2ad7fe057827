"""The tables of a fit's estimates, hypotheses, checks and interactions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError
from bayesmodels.inference import hypotheses
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.quantities import Source, by_median_if_no_mean, quantities, summarise
from bayesmodels.inference.sampled import SampledPosterior
from bayesmodels.inputs.arrays import aligned
from bayesmodels.inputs.options import interval_ends
from bayesmodels.numerics.arrays import Draws
from bayesmodels.numerics.logspace import Estimate, log_of, normalised
from bayesmodels.results.display import ProseTable
from bayesmodels.sampling.settings import Stream
from bayesmodels.spec.checks import Check

type Texts = str | Sequence[str] | Mapping[Hashable, str]
type PriorWeights = Mapping[Hashable, float] | Sequence[float] | None


def _by_name(given: Texts, what: str) -> list[tuple[Hashable | None, str]]:
    """Read one text, a list or a mapping. Only a mapping gives names."""
    if isinstance(given, Mapping):
        found: list[tuple[Hashable | None, str]] = list(given.items())
    elif isinstance(given, Iterable) and not isinstance(given, str):
        found = [(None, text) for text in given]
    else:
        found = [(None, given)]
    if not found:
        raise InputError(f"Give at least one {what}.")
    return found


def estimates(fitted: Fitted, given: Texts, quantiles: np.ndarray) -> pd.DataFrame:
    """Tabulate expressions, each under its name or else its text."""
    source, labels, expressions = Source(fitted.posterior, fitted), list[Hashable](), []
    for name, text in _by_name(given, "quantity"):
        found = quantities(fitted, text, source)
        expressions += [each.expression for each in found]
        if name is None:
            labels += [each.label for each in found]
        else:
            labels += [name] if len(found) == 1 else [f"{name}: {each.label}" for each in found]
    index = pd.Index(labels, tupleize_cols=False)
    return by_median_if_no_mean(summarise(source, expressions, index, quantiles))


def prior_weights(prior: PriorWeights, names: pd.Index) -> np.ndarray:
    """Read the prior probabilities of some models, which by default are equal."""
    weights = aligned(np.ones(len(names)) if prior is None else prior, "prior", names).to_numpy()
    if not (weights >= 0).all() or not weights.any():
        raise InputError("The prior probabilities of the models must be 0 or more, and not all 0.")
    return weights


def ranking(
    names: pd.Index,
    log_weights: np.ndarray,
    ratios: Sequence[Estimate],
    problems: Sequence[tuple[str, ...]],
) -> pd.DataFrame:
    """Tabulate models, the most probable first, given each one's Bayes factor against that one."""
    columns = {
        "log_bf": [ratio.log for ratio in ratios],
        "error": [np.inf if ratio.side else ratio.error for ratio in ratios],
        "probability": normalised(log_weights),
    }
    bounds = {0: (), 1: ("log_bf is a lower bound",), -1: ("log_bf is an upper bound",)}
    notes = ["; ".join(own + bounds[r.side]) for own, r in zip(problems, ratios, strict=True)]
    if any(notes):
        columns["problems"] = notes
    return pd.DataFrame(columns, index=names).iloc[np.argsort(-log_weights, kind="stable")]


def compared_hypotheses(fitted: Fitted, given: Texts, prior: PriorWeights) -> pd.DataFrame:
    """Rank hypotheses about one model."""
    texts = _by_name(given, "hypothesis")
    analysis = hypotheses.for_testing(fitted.analysis, *(text for _, text in texts))
    # Each starts the random stream afresh, so that its place in the list does not matter.
    sides = [hypotheses.constrained(analysis, t, fitted.probability_rng()) for _, t in texts]
    names = pd.Index([text if name is None else name for name, text in texts], tupleize_cols=False)
    anchor = max(sides, key=lambda side: side.share.log)
    logs = np.array([side.over(anchor).ratio.log for side in sides])
    log_weights = logs + log_of(prior_weights(prior, names))
    found = [side.over(sides[log_weights.argmax()]) for side in sides]
    problems = [each.problems + fitted.spec.problems for each in found]
    return ranking(names, log_weights, [each.ratio for each in found], problems)


def checks(fitted: Fitted, draws: Draws) -> pd.DataFrame:
    """Tabulate the family's checks, and then the sampler's."""
    spec, posterior = fitted.spec, fitted.posterior
    found = spec.checks(draws, fitted.settings.rng(Stream.CHECKS))
    if isinstance(posterior, SampledPosterior):
        size = posterior.summary(interval_ends(0.95))["ess_bulk"].min()
        verdict = "; ".join(posterior.problems) or "the sampler passed its checks"
        found.append(Check("least effective sample size", size, verdict, not posterior.problems))
    table = ProseTable(found, columns=["name", "value", "verdict", "passed"])
    return (
        table.set_index("name").rename_axis("check").astype({"value": float, "passed": "boolean"})
    )


def interactions(fitted: Fitted) -> pd.DataFrame:
    """Test each interaction against the model without it and those that contain it."""
    spec, labels = fitted.spec, fitted.posterior.parameters.labels
    rows, problems = {}, []
    for term in spec.interactions:
        if term.name not in spec.required_terms:
            columns = (j for t in spec.terms if t == term or t.contains(term) for j in t.columns)
            found = fitted.compare(", ".join(f"{labels[j]} = 0" for j in columns))
            rows[term.name] = -found.ratio.log, found.ratio.error, found.meaning
            problems.append("; ".join(found.problems + found.conflicts))
    table = ProseTable(list(rows.values()), list(rows), ["log_bf", "error", "without"])
    if any(problems):
        table["problems"] = problems
    return table.rename_axis("term")
