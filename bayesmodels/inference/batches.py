"""Fits one model to each of many groups, and tests one hypothesis in them all.

Only what is needed to show each fit is kept. An exact model that has a `batch_key` computes nothing
until it is asked, and then all the models that share a key are tested at once.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any, cast

import numpy as np
import pandas as pd
import pymc as pm

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError, silenced
from bayesmodels.inference.analysis import ExactAnalysis
from bayesmodels.inference.fitting import Fitted, Outcome, fit_model, private_copy
from bayesmodels.inference.hypotheses import bayes_factor
from bayesmodels.inference.parallel import spread
from bayesmodels.inference.repeated import comparison_row, log_bayes_factors
from bayesmodels.inference.replay import replay
from bayesmodels.inference.sampled_analysis import Known
from bayesmodels.inputs.options import interval_ends
from bayesmodels.sampling.progress import showing, track
from bayesmodels.sampling.settings import Settings
from bayesmodels.spec.base import ExactSpec, ModelSpec, spec_of
from bayesmodels.spec.factories import Recipe

USUAL_PROB = 0.95
_TARGET_TASKS = 64
"""Enough tasks to keep a pool's workers evenly busy, and few enough to be cheap to send."""
_MAX_GROUPS_PER_TASK = 50
"""Bounds the work that is lost with a worker, and the wait between steps of the progress bar."""
_MAX_GROUPS_PER_BATCH = 2000
"""Bounds the memory for groups × nodes of a quadrature, and for models that are made again."""
_MIN_GROUPS_PER_BATCH = 3
"""Fewer are tested sooner one by one."""

type Group = tuple[Hashable, Any]


@dataclass(frozen=True, eq=False)
class Kept:
    """A fit without its PyMC model, which takes far more memory than its data do."""

    source: Recipe | pm.Model
    outcome: Outcome
    summary: pd.DataFrame
    has_batch_key: bool
    problems: list[str]

    def _model(self) -> pm.Model:
        with silenced():  # The data were warned of when they were fitted.
            source = self.source
            return replay(source) if isinstance(source, Recipe) else private_copy(source)

    @property
    def spec(self) -> ModelSpec | None:
        """The model's description, made again only if it can be tested along with others."""
        return spec_of(self._model()) if self.has_batch_key else None

    def restore(self) -> Fitted:
        outcome = self.outcome
        return fit_model(self._model(), outcome.method, outcome.settings, outcome.known)


@dataclass(frozen=True, eq=False, slots=True)
class Deferred:
    """An exact model, of whose fit nothing has been computed."""

    key: Hashable
    spec: ExactSpec
    recipe: Recipe | None
    settings: Settings

    @property
    def problems(self) -> list[str]:
        return []

    @property
    def summary(self) -> pd.DataFrame:
        return copy(self.spec).posterior.summary(interval_ends(USUAL_PROB))

    def restore(self) -> Fitted:
        # A spec holds on to all that it computes, so the work is done on a copy.
        model = build(copy(self.spec))
        model.recipe = self.recipe
        return fit_model(model, "auto", _own_settings(self.settings, self.key))


type Result = tuple[Hashable, Kept | Deferred | Exception]


def _own_settings(settings: Settings, key: Hashable) -> Settings:
    """Let a group's seed follow from its key alone, and so not from the order or the workers."""
    return settings.branch(int.from_bytes(hashlib.sha256(str(key).encode()).digest()[:8]))


def _source(fitted: Fitted) -> Recipe | pm.Model:
    """Keep the recipe, unless it holds a function, which might answer otherwise the next time."""
    recipe = fitted.recipe
    if recipe and not any(map(callable, recipe.arguments.values())):
        return recipe
    return private_copy(fitted.model)


def _fit_group(
    key: Hashable, model: pm.Model, method: str, settings: Settings, may_defer: bool
) -> Kept | Deferred:
    spec = spec_of(model)
    has_batch_key = isinstance(spec, ExactSpec) and spec.batch_key is not None
    if has_batch_key and may_defer:
        return Deferred(key, cast(ExactSpec, spec), model.recipe, settings)
    fitted = fit_model(model, method, _own_settings(settings, key))
    summary = fitted.posterior.summary(interval_ends(USUAL_PROB))
    outcome = replace(fitted.outcome, known=Known(fitted.outcome.known.chains))
    return Kept(_source(fitted), outcome, summary, has_batch_key, list(fitted.problems))


def _fit_groups(
    factory: Callable[[Any], pm.Model],
    method: str,
    settings: Settings,
    may_defer: bool,
    groups: Iterable[Group],
) -> list[Result]:
    results: list[Result] = []
    with showing(False):
        for key, data in groups:
            try:
                results.append((key, _fit_group(key, factory(data), method, settings, may_defer)))
            except Exception as error:
                results.append((key, error.with_traceback(None)))
    return results


def fit_groups(
    factory: Callable[[Any], pm.Model],
    groups: Iterable[Group],
    count: int,
    method: str,
    settings: Settings,
    executor: Executor | None,
) -> Iterator[Result]:
    """Yield each group's fit, or the error that it met."""
    # Workers will be gone by the time that a summary is asked for, so they make it now.
    may_defer = executor is None and method in ("auto", "exact")
    task = partial(_fit_groups, factory, method, settings, may_defer)
    size = min(max(count // _TARGET_TASKS, 1), _MAX_GROUPS_PER_TASK)

    def on_loss(lost: tuple[Group, ...], error: Exception) -> list[Result]:
        """Try a lost task's groups one by one, so that one that kills its worker fails alone."""
        if len(lost) == 1:
            return [(lost[0][0], error)]
        return [
            result
            for results in spread(task, batched(lost, 1), executor, on_loss)
            for result in results
        ]

    done = spread(task, batched(groups, size), executor, on_loss)
    return track((result for results in done for result in results), "Fitting", count)


def bayes_factors(
    fits: Sequence[Kept | Deferred], hypothesis: str, against: str | None
) -> pd.DataFrame:
    """Tabulate a Bayes factor in each fit, or say why it has none. If none has one, refuse."""
    refusals: list[InputError] = []

    def alone(fit: Kept | Deferred) -> tuple[float, float, str]:
        try:
            with showing(False):
                found = fit.restore().compare(hypothesis, against)
        except InputError as error:
            refusals.append(error.with_traceback(None))
            return np.nan, np.nan, str(error)
        row = comparison_row(replace(found, problems=found.problems + found.conflicts))
        return row["log_bf"], row["error"], row["note"]

    def each() -> Iterator[tuple[float, float, str]]:
        for batch in batched(fits, _MAX_GROUPS_PER_BATCH):
            logs = _at_once([fit.spec for fit in batch], hypothesis, against)
            for fit, log in zip(batch, logs.tolist(), strict=True):
                yield (log, 0.0, "") if math.isfinite(log) else alone(fit)

    rows = list(track(each(), "Testing", len(fits)))
    if refusals and len(refusals) == len(fits):
        raise refusals[0]
    return pd.DataFrame(rows, columns=["log_bf", "error", "note"])


def _at_once(specs: Sequence[ModelSpec | None], hypothesis: str, against: str | None) -> np.ndarray:
    """Find the log Bayes factors that families can batch, and leave the others NaN."""
    alike: defaultdict[Hashable, dict[int, ExactSpec]] = defaultdict(dict)
    for place, spec in enumerate(specs):
        if isinstance(spec, ExactSpec) and (key := spec.batch_key) is not None:
            alike[type(spec), key][place] = spec
    logs = np.full(len(specs), np.nan)
    for by_place in alike.values():
        if len(by_place) < _MIN_GROUPS_PER_BATCH:
            continue
        members = list(by_place.values())
        first = copy(members[0])
        # The general rules decide whether such models have this Bayes factor. Where they do not,
        # each group's own test says why.
        with suppress(InputError):
            bayes_factor(ExactAnalysis(first), hypothesis, against, np.random.default_rng(0))
            log_evidence = partial(first.batch_log_evidence, members)
            if (found := log_bayes_factors(first, hypothesis, against, log_evidence)) is not None:
                logs[list(by_place)] = found
    return logs
