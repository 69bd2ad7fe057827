"""A Bayes factor as the prior's width varies, and as the observations arrive."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError, silenced
from bayesmodels.inference import replay
from bayesmodels.inference.analysis import Analysis, ExactAnalysis
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.hypotheses import Comparison, bayes_factor
from bayesmodels.inference.repeated import comparison_row, log_bayes_factors
from bayesmodels.inference.reweighting import Guide, ReweightedAnalysis
from bayesmodels.inputs.options import no_outcomes
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.progress import showing, track
from bayesmodels.sampling.settings import Settings, Stream
from bayesmodels.spec.base import ExactSpec, ModelSpec
from bayesmodels.spec.factories import Recipe

_EXACT_STEPS = 200
"""Points on a sequential curve when each is cheap: enough for it to look smooth."""
_SAMPLED_STEPS = 30
"""Points on a sequential curve when each needs a sample or a search."""
_MAX_Z = 4.0
"""A curve's last point may differ from the fit's own Bayes factor by so many standard errors."""


type Row = dict[str, Any]
type Step = tuple[Callable[[], ModelSpec], int]
"""What makes the model of one point, and its seed."""


def _attempt(
    make: Callable[[], Analysis], seed: int, hypotheses: tuple[str, str | None]
) -> tuple[Row, Guide | None]:
    """Compute one point of a curve, or say why it does not exist; also return any draws."""
    rng = np.random.default_rng(seed)
    try:
        with silenced(), showing(False):
            analysis = make()
            row = comparison_row(bayes_factor(analysis, *hypotheses, rng))
            return row, analysis.guide() if isinstance(analysis, ReweightedAnalysis) else None
    except InputError as error:
        return {"log_bf": np.nan, "error": np.nan, "note": str(error)}, None


def _analyse(step: Step, guide: Guide | None) -> Analysis:
    spec = step[0]()
    if isinstance(spec, ExactSpec):
        return ExactAnalysis(spec)
    return ReweightedAnalysis(spec, Settings(seed=step[1]), guide)


def _follow(
    steps: Sequence[Step], headline: Comparison, hypotheses: tuple[str, str | None], title: str
) -> list[Row]:
    """Compute a run of points, each from the draws of the last, that ends at the fit's own model.

    Weights cannot show a mode that was lost on the way. The last point can, since the fit knows
    its answer. If the two disagree, every point is computed on its own.
    """
    rows, guide = [], None
    for step in track(steps if len(steps) > 1 else [], title):
        row, passed = _attempt(partial(_analyse, step, guide), step[1], hypotheses)
        rows.append(row)
        guide = passed or guide
    if guide and not _agrees(rows[-1], headline.ratio):
        rows = [
            _attempt(partial(_analyse, step, None), step[1], hypotheses)[0]
            for step in track(steps, title)
        ]
    return [*rows[:-1], comparison_row(headline)]


def _agrees(row: Row, known: Estimate) -> bool:
    if known.side or row["error"] == np.inf:
        return True  # A bound can be checked against nothing.
    return bool(abs(row["log_bf"] - known.log) <= _MAX_Z * np.hypot(row["error"], known.error))


def tested_spec(fitted: Fitted, hypotheses: tuple[str, str | None]) -> ModelSpec:
    """Return the model with its ``scale_prior`` aimed at what some hypotheses name."""
    texts = [text for text in hypotheses if text is not None and not fitted.spec.named(text)]
    return fitted.spec.testing([j for text in texts for j in fitted.analysis.read(text).involved])


def sensitivity(
    fitted: Fitted,
    headline: Comparison,
    hypotheses: tuple[str, str | None],
    factors: Sequence[float],
) -> pd.DataFrame:
    """Tabulate the Bayes factor against the factor by which the prior is widened."""
    spec = tested_spec(fitted, hypotheses)
    spec.scale_prior(2.0)  # A prior without a width is refused, not marked at every step.
    widths = sorted({1.0, *factors})
    steps = [
        (partial(spec.scale_prior, width), fitted.settings.branch(Stream.SENSITIVITY, i).seed)
        for i, width in enumerate(widths)
    ]
    own = widths.index(1.0)
    narrower, wider = (
        _follow(side, headline, hypotheses, "Varying the prior")
        for side in (steps[: own + 1], steps[own:][::-1])
    )
    table = pd.DataFrame(narrower[:-1] + wider[::-1], pd.Index(widths, name="width"))
    if scale := spec.story().prior_scale:
        table["scale"] = scale.value * table.index**scale.power
    return table


def sequential(
    fitted: Fitted,
    headline: Comparison,
    hypotheses: tuple[str, str | None],
    steps: int | None,
    outcomes: Any,
) -> pd.DataFrame:
    """Tabulate the Bayes factor against the number of observations so far."""
    spec, recipe = fitted.spec, fitted.recipe
    if own := spec.first_n(outcomes):
        total, make = own
    elif recipe and (arrivals := spec.arrivals()):
        no_outcomes(outcomes)
        total, make = int(arrivals[0].max()) + 1, partial(_first_groups, recipe, arrivals[0])
    elif recipe and (total := replay.row_count(recipe)):
        no_outcomes(outcomes)
        make = partial(_first_rows, recipe)
    else:
        raise InputError("The data of this model have no order of arrival to follow.")

    running = None if steps else log_bayes_factors(spec, *hypotheses, spec.sequential_log_evidence)
    if running is not None:
        notes = np.where(np.isnan(running), "too few distinct values", "")
        table = pd.DataFrame({"log_bf": running, "error": 0 * np.abs(running), "note": notes})
        table = table.set_axis(np.arange(1, len(table) + 1))
    else:
        is_cheap = isinstance(spec, ExactSpec) and not spec.is_slow_to_build
        max_steps = steps or (_EXACT_STEPS if is_cheap else _SAMPLED_STEPS)
        counts = np.unique(
            np.ceil(np.linspace(0, total, min(max_steps, total) + 1)[1:]).astype(int)
        )
        known = log_bayes_factors(spec, *hypotheses, partial(spec.log_evidence_of_first, counts))
        logs = np.append(np.full(len(counts) - 1, np.nan) if known is None else known[:-1], np.nan)
        points = [
            (partial(make, n), fitted.settings.branch(Stream.SEQUENTIAL, n).seed)
            for n in counts[np.isnan(logs)].tolist()
        ]
        others = iter(_follow(points, headline, hypotheses, "Adding observations"))
        rows = [
            next(others) if np.isnan(log) else {"log_bf": log, "error": 0.0, "note": ""}
            for log in logs
        ]
        table = pd.DataFrame(rows, counts)
    table.iloc[-1] = list(comparison_row(headline).values())
    return table.rename_axis("n")


def _first_groups(recipe: Recipe, turns: np.ndarray, count: int) -> ModelSpec:
    return replay.replay(replay.some_rows(recipe, (turns >= 0) & (turns < count))).spec


def _first_rows(recipe: Recipe, count: int) -> ModelSpec:
    return replay.replay(replay.head(recipe, count)).spec
