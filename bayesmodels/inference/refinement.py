"""Submodels that have no exact answers: sampled evidence where it matters, and sampled averages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.parallel import spread
from bayesmodels.inference.sampled_analysis import SampledAnalysis
from bayesmodels.numerics.logspace import normalised
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.settings import Settings, Stream
from bayesmodels.sampling.target import Chains
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.space import ModelSpace
from bayesmodels.spec.base import ModelSpec
from bayesmodels.spec.posterior import Posterior
from bayesmodels.spec.submodels import SAMPLED_WHOLE, Submodels

_ROUND = 8
"""Models sampled between checks. It is fixed, so that the result does not depend on the workers."""
_MAX_REFINED = 200
"""Bounds the time when the probability is spread over very many models."""
_TARGET_SE = 0.002
"""Refining stops when the screened models can move a probability by no more than this."""


class Refined(Submodels):
    """Submodels whose screened scores have been replaced, or corrected, by sampled evidence."""

    def __init__(
        self, screened: Submodels, scored: Scored, sampled: np.ndarray, problems: tuple[str, ...]
    ) -> None:
        self.screened = screened
        self.scored = scored
        self.sampled = sampled
        self.problems = problems
        self.exclusion = screened.exclusion

    def scores(self) -> Iterator[Scored]:
        yield self.scored

    def spec(self, mask: int) -> ModelSpec:
        return self.screened.spec(mask)

    def average(
        self, masks: np.ndarray, probabilities: np.ndarray, settings: Settings
    ) -> Posterior | None:
        return self.screened.average(masks, probabilities, settings)

    def names(self, masks: np.ndarray) -> dict[str, Sequence[Any]] | None:
        return self.screened.names(masks)


def _analysis(submodels: Submodels, mask: int, settings: Settings) -> SampledAnalysis:
    return SampledAnalysis(submodels.spec(mask), settings.branch(Stream.SUBMODEL, mask))


def sampled_evidence(submodels: Submodels, mask: int, seed: int) -> Evidence:
    """Sample one model for its evidence."""
    return _analysis(submodels, mask, Settings(draws=500, seed=seed)).evidence


def _first_to_refine(
    masks: np.ndarray, log_weights: np.ndarray, terms: int, rng: np.random.Generator
) -> set[int]:
    order = np.argsort(-log_weights, kind="stable")
    chosen = set(order if len(masks) <= SAMPLED_WHOLE else order[:_ROUND])
    # The best model with each term, and without it, decide the Bayes factors for inclusion.
    bits = masks[order] >> np.arange(terms)[:, None] & 1
    chosen |= {*order[bits.argmax(axis=1)], *order[bits.argmin(axis=1)]}
    # Of each size, the best and one at random show how far the screen's error varies.
    sizes = np.bitwise_count(masks[order])
    for alike in (order[sizes == size] for size in np.unique(sizes)):
        chosen |= {alike[0], rng.choice(alike)}
    return chosen


def refine(
    submodels: Submodels, space: ModelSpace, seed: int, executor: Executor | None
) -> Refined:
    """Sample the evidence of the models that carry the mass, and learn the screen's error there.

    The rest keep their screened score, plus the mean correction among the sampled models of
    their size. The scatter about those means is their error.
    """
    batches = list(submodels.scores())
    masks = np.concatenate([batch.masks for batch in batches])
    screen = np.concatenate([batch.log_scores for batch in batches])
    sizes = np.bitwise_count(masks)
    log_prior = space.log_prior_of(masks)
    pending = _first_to_refine(
        masks, screen + log_prior, len(space.free), np.random.default_rng(seed)
    )
    found: dict[int, Evidence] = {}
    while pending:
        task = partial(sampled_evidence, submodels, seed=seed)
        places = sorted(pending)
        results = spread(task, masks[places].tolist(), executor)
        found |= zip(places, track(results, "Sampling models", len(places)), strict=True)
        done = np.array(list(found))
        sampled = np.array([evidence.log for evidence in found.values()])
        corrections = sampled - screen[done]
        counts = np.maximum(np.bincount(sizes[done]), 1)
        logs = screen + (np.bincount(sizes[done], corrections) / counts)[sizes]
        freedom = max(len(done) - len(np.unique(sizes)), 1)
        scatter = np.sqrt(np.sum((sampled - logs[done]) ** 2) / freedom)
        errors = scatter * np.sqrt(1 + 1 / counts[sizes])
        logs[done], errors[done] = sampled, [evidence.error for evidence in found.values()]
        probabilities = normalised(logs + log_prior)
        rest = np.setdiff1d(np.arange(len(masks)), done)
        is_enough = probabilities[rest].sum() * scatter <= _TARGET_SE or len(done) >= _MAX_REFINED
        pending = set() if is_enough else set(rest[np.argsort(-probabilities[rest])[:_ROUND]])
    problems = tuple(dict.fromkeys(p for evidence in found.values() for p in evidence.problems))
    return Refined(submodels, Scored(masks, logs, errors), masks[done], problems)


def sample_average(
    full: ModelSpec,
    submodels: Submodels,
    masks: np.ndarray,
    probabilities: np.ndarray,
    settings: Settings,
) -> Chains:
    """Give each model its share of the draws, with zeros for the parameters that it lacks."""
    settings.require_room(len(full.parameters))
    rng = settings.rng(Stream.AVERAGE)
    total = settings.draws * settings.chains
    parameters = full.parameters
    # Systematic resampling: each count is within one of its expectation.
    edges = np.floor(rng.random() + total * np.cumsum(probabilities))
    counts = np.diff(edges, prepend=0).astype(int)
    counts[counts.argmax()] += total - counts.sum()
    matrix = np.zeros((total, len(parameters)))
    hidden: dict[str, list[np.ndarray]] = {name: [] for name in full.hidden_variables}
    start = 0
    methods: Counter[str] = Counter()
    problems: dict[str, None] = {}
    for mask, count in track(
        list(zip(masks[counts > 0], counts[counts > 0], strict=True)), "Sampling models"
    ):
        analysis = _analysis(
            submodels,
            int(mask),
            Settings(draws=max(-(-count // 4), 125), chains=4, seed=settings.seed),
        )
        posterior = analysis.posterior
        problems |= dict.fromkeys(posterior.problems)
        methods[analysis.chains.method] += count
        if len(posterior.parameters):
            draws = posterior.parameters.flatten(posterior.draws)
            kept = np.arange(count) * len(draws) // count
            columns = [parameters.names[label][0] for label in posterior.parameters.labels]
            matrix[start : start + count, columns] = draws[kept]
            for name, parts in hidden.items():
                parts.append(posterior.draws[name][kept])
        for label, value in submodels.indicators(int(mask)).items():
            matrix[start : start + count, parameters.position(label)] = value
        start += count
    order = rng.permutation(total)
    mixed = full.completed(parameters.unflatten(matrix[order]))
    mixed |= {name: np.concatenate(parts)[order] for name, parts in hidden.items()}
    # A model with nothing left to sample is exact, but that does not make the average so.
    method = max(methods, key=lambda name: (name != "exact", methods[name]))
    return Chains(method, mixed, settings.chains, tuple(problems))
