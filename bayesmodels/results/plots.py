"""The plots that serve any fit."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError
from bayesmodels.hypotheses.expressions import Expression, Quotient, are_same, arguments_of
from bayesmodels.inference import marginal_means
from bayesmodels.inference.distributions import Drawn
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.quantities import Quantity, quantities, quantity
from bayesmodels.inference.selection import Average
from bayesmodels.inputs.options import choice, interval_ends
from bayesmodels.numerics.arrays import Array, Draws, greatest
from bayesmodels.numerics.functions import EXP
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.marginals import Atoms
from bayesmodels.plotting import densities, figures
from bayesmodels.plotting.figures import COLOURS, MAX_ROWS, plain, shown_once
from bayesmodels.plotting.means import draw_means
from bayesmodels.results.prose import percent, with_interval
from bayesmodels.results.reports import estimate_of
from bayesmodels.results.wording import Contest, Vocabulary
from bayesmodels.sampling.settings import Stream
from bayesmodels.spec.story import Name, joined

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Names = str | Sequence[str] | Mapping[str, str] | None

_GENERAL = ("posterior", "forest", "means", "trace", "rank")
# As many as fit on a page.
_MAX_PANELS = 12
# Beyond so many effects, a forest tells more than a panel for each.
_MAX_USUAL_PANELS = 6
# Draws of more distinct values than this are drawn as a density.
_MAX_STEMS = 200
# A logarithmic axis pads its range, which would overflow beyond this.
_MAX_LOG_RATIO = 200


def plot(
    fitted: Fitted, draws: Callable[[], Draws], kind: str | None, options: dict[str, Any]
) -> "Figure":
    """Draw one of the plots here, or one of the family's own. Only some need the draws."""
    kinds = list(dict.fromkeys([*fitted.spec.plot_kinds, *_GENERAL]))
    texts = [options.get(key, "") for key in ("names", "hypothesis", "against")]
    if (whole := fitted.about("" if kind is None or kind in kinds else kind, *texts)) is not fitted:
        fitted, draws = whole, whole.working_draws
    spec, words = fitted.spec, Vocabulary(fitted)
    if kind is None:
        kind = _usual_kind(words, options)
    elif isinstance(kind, str) and kind not in kinds and "names" not in options:
        with suppress(InputError):
            quantities(fitted, kind)
            kind, options = "posterior", options | {"names": kind}
    match choice(kind, "kind, unless it is an expression of the parameters,", kinds):
        case "posterior":
            return prior_and_posterior(words, **options)
        case "forest" if "names" in options or not spec.has_own_forest:
            return forest(words, **options)
        case "forest":
            return spec.forest(fitted.posterior, draws(), **options)
        case "interaction":
            return interaction(fitted, **options)
        case "means":
            return means(fitted, **options)
        case "trace" | "rank" as chosen:
            return chains(chosen, words, draws(), **options)
        case chosen:
            return spec.plot(chosen, draws(), fitted.settings.rng(Stream.PLOT), **options)


def _usual_kind(words: Vocabulary, options: Mapping[str, Any]) -> str:
    if "hypothesis" in options:
        return "posterior"
    if "factor" in options or "by" in options:
        return "means"
    own = words.fitted.spec.plot_kinds
    if "names" in options:
        return "forest" if "forest" in own[:1] else "posterior"
    is_few = len(words.story.leading(words.parameters)) <= _MAX_USUAL_PANELS
    return [*own, "posterior" if is_few else "forest"][0]


@dataclass(frozen=True, eq=False)
class _Shown:
    """A quantity with its name."""

    quantity: Quantity
    name: Name


def _named(words: Vocabulary, found: Quantity) -> _Shown:
    return _Shown(found, words.name(found))


def _as_read(words: Vocabulary, found: Quantity) -> _Shown:
    """Put a quantity on the scale that readers use, such as that of an odds ratio."""
    name = words.name(found)
    if name.ratio:
        ratio = replace(found, label=f"exp({found.label})", expression=found.expression.apply(EXP))
        # An axis cannot hold the ratio for a predictor in tiny units, or of separated groups.
        if np.abs(found.posterior.quantile(np.array([1e-9, 1 - 1e-9]))).max() < _MAX_LOG_RATIO:
            return _Shown(ratio, name.exponentiated())
    return _Shown(found, name)


def _chosen(words: Vocabulary, names: Names) -> list[_Shown]:
    """Read what the user asked for. By default that is the story's effects."""
    fitted, parameters = words.fitted, words.parameters
    if names is None:
        return [_named(words, words.parameter(j)) for j in words.story.leading(parameters)]
    if not len(names):
        raise InputError("names is empty. Give a parameter or an expression, or leave it out.")
    if isinstance(names, Mapping):
        return [_Shown(quantity(fitted, text), Name("", str(key))) for key, text in names.items()]
    texts = [names] if isinstance(names, str) else names
    return [
        _named(words, found) for text in texts for found in quantities(fitted, text, words.source)
    ]


def _name_left_out(figure: "Figure", names: Sequence[Name]) -> None:
    if names:
        text = (
            f"Left out: {joined((name.subject or name for name in names), 4)}. Choose with names=."
        )
        figure.supxlabel(plain(text, 110), fontsize="medium")


def prior_and_posterior(
    words: Vocabulary,
    names: Names = None,
    hypothesis: str | None = None,
    against: str | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw each quantity's posterior, interval and proper prior, and a hypothesis's evidence."""
    fitted, contest = words.fitted, None
    tested = words.tested(hypothesis, against)
    if hypothesis is not None:
        with suppress(InputError):  # A hypothesis that has no Bayes factor can still be marked.
            contest = words.contest(hypothesis, against)

    if names is None and hypothesis is not None and not tested:
        names = list(words.story.derived) or None  # They sum up what a named hypothesis is about.
    wanted = [] if names is None and tested else _chosen(words, names)
    shown = wanted[:_MAX_PANELS]
    if names is None:
        shown = [_as_read(words, each.quantity) for each in shown]
    for found, interval in tested if ax is None or not shown else ():
        if not any(_marks(each.quantity, [(found, interval)]) for each in shown):
            shown.append(_as_read(words, found))
    if ax is not None and len(shown) > 1:
        raise InputError(
            f"One ax has room for one quantity, and not for {joined(each.name for each in shown)}. "
            "Choose one with names=."
        )

    figure, panels = figures.grid(len(shown), (3.7, 3 if len(shown) == 1 else 2.5), ax)
    for each, axes in zip(shown, panels, strict=True):
        _panel(axes, fitted, each, _marks(each.quantity, tested), prob)
        axes.set_xlabel(plain(each.name, 60 if len(shown) == 1 and ax is None else 36))
    heading = "" if contest is None else _heading(contest)
    if len(panels) == 1:
        panels[0].set_title(f"{heading}\n{panels[0].get_title()}".strip(), fontsize="medium")
    figures.legend(*panels, title=heading if len(panels) > 1 else None, is_below=len(panels) == 1)
    drawn = {each.name for each in shown}
    rest = (each.name for each in wanted[_MAX_PANELS:])
    _name_left_out(figure, [name for name in rest if not {name, name.exponentiated()} & drawn])
    return figure


def _marks(shown: Quantity, tested: Sequence[tuple[Quantity, Interval]]) -> list[Interval]:
    """Return what a hypothesis says of a quantity."""
    found = (_restated(each.expression, interval, shown) for each, interval in tested)
    return [interval for interval in found if interval is not None]


def _restated(tested: Expression, interval: Interval, shown: Quantity) -> Interval | None:
    """Carry an interval over to a multiple, an exponential or a log, or to a ratio of its parts."""

    def through(function: Callable[[Array], Array], ends: Interval) -> Interval:
        with np.errstate(over="ignore", divide="ignore"):
            lower, upper = function(np.array([ends.lower, ends.upper]))
        return replace(ends, lower=lower, upper=upper)

    expression = shown.expression
    if are_same(expression, tested):
        return interval
    if inner := arguments_of(EXP, tested):
        tested, interval = inner[0], through(np.log, interval & Interval(lower=0))
    is_exponential = False
    if inner := arguments_of(EXP, expression):
        expression, is_exponential = inner[0], True
    elif isinstance(expression, Quotient) and shown.is_ratio and not any(interval.finite_ends):
        # The log of a ratio has the sign of the difference.
        expression, is_exponential = expression.left - expression.right, True
    (core, a, b), (tested_core, c, d) = expression.affine_parts(), tested.affine_parts()
    if not are_same(core, tested_core):
        return None
    interval = interval.mapped(a / c, b - a * d / c)
    return through(np.exp, interval) if is_exponential else interval


def _heading(contest: Contest) -> str:
    """Write the Bayes factor, and the hypotheses that need saying."""
    factor, value = contest.factor, contest.value()
    if factor.label == "undetermined":
        value += " (no verdict)"
    elif not factor.bound and factor.error >= 0.005:
        value += f" (± {factor.error:.0%})"
    return "\n".join([*contest.lines(), value])


def _panel(
    axes: "Axes", fitted: Fitted, shown: _Shown, marks: Sequence[Interval], prob: float
) -> None:
    found, marginal = shown.quantity, shown.quantity.posterior
    estimate = estimate_of(replace(shown.name, ratio=""), marginal, prob, found.is_ratio)
    if isinstance(marginal, Drawn):
        values, weights = marginal.points()
        marginal = Atoms(values, np.log(weights))
    interval, label = marginal.quantile(interval_ends(prob)), f"{percent(prob)} interval"
    prior_label = "prior given σ" if found.has_conditional_prior else "prior"
    panel = densities.Panel(marginal, found.prior_masses, interval, label, marks, prior_label)
    is_discrete = (
        fitted.posterior.has_atoms
        and not isinstance(fitted.analysis, Average)
        and isinstance(marginal, Atoms)
        and (len(marginal.values) <= _MAX_STEMS or fitted.method == "exact")
    )
    if is_discrete:
        densities.draw_probabilities(axes, panel)
    else:
        # Where its term is out, a coefficient is 0 and a ratio 1.
        absent = float(found.is_ratio)
        has_atom = (
            fitted.posterior.has_atoms and marginal.log_mass(Interval(absent, absent)) > -np.inf
        )
        densities.draw_density(axes, panel, found.is_ratio, absent if has_atom else None)
    centre = "median" if estimate.is_median else "mean"
    title = f"{centre} {estimate.centre}, {percent(prob)} CrI {estimate.interval}"
    axes.set_title(title, fontsize="medium")


def forest(
    words: Vocabulary,
    names: Names = None,
    prob: float = 0.95,
    ratio: bool | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw the median, the central half and the interval of each quantity."""
    chosen = _chosen(words, names)
    if names is None:  # One axis can hold only what is measured alike.
        chosen = [each for each in chosen if each.name.measure == chosen[0].name.measure]
    quantiles = np.array([0.5, 0.25, 0.75, *interval_ends(prob)])
    table = np.array([each.quantity.posterior.quantile(quantiles) for each in chosen])
    found = [each.name for each in chosen]
    is_given = np.array([each.quantity.is_ratio for each in chosen])
    if choice(ratio, "ratio", (None, True, False)) is None:
        ratio = all(name.ratio or given for name, given in zip(found, is_given, strict=True))
    centres = table[:, 0] - is_given
    shown = greatest(np.abs(centres) / (table[:, 4] - table[:, 3] + 1e-300), MAX_ROWS)
    if ratio:
        table[~is_given] = np.exp(table[~is_given].clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        found = [
            n if given else n.exponentiated() for n, given in zip(found, is_given, strict=True)
        ]

    measures = {name.measure for name in found}
    is_alike = len(measures) == 1 and all(name.subject for name in found)
    labels, rows = [found[i].subject if is_alike else str(found[i]) for i in shown], table[shown].T
    figure, axes = figures.forest(
        labels, rows[0], (rows[3:], rows[1:3]), len(chosen), "", is_ratio=bool(ratio), ax=ax
    )
    figures.quote_rows(
        axes,
        [
            "{} ({} to {})".format(*with_interval(centre, lower, upper, bool(ratio)))
            for centre, lower, upper in rows[[0, 3, 4]].T
        ],
    )
    measure = (measures.pop() if is_alike else "") or "estimate"
    axes.set_xlabel(f"{plain(measure)} (median, 50% and {percent(prob)} credible intervals)")
    return figure


def interaction(
    fitted: Fitted, factor: str | None = None, by: str | Sequence[str] | None = None, **options: Any
) -> "Figure":
    """Draw the means along one factor, with a line for each level of another.

    By default they are the factors of the first interaction, and that with more levels runs along.
    """
    response, spec = fitted.spec.responses[0], fitted.spec
    crossed = spec.interactions[0].factors if spec.interactions else frozenset()
    given = [by] if isinstance(by, str) else by or ()
    named = [response.find(name) for name in (factor, *given) if name is not None]
    levels = {i: len(i.levels) for i in response.inputs if i.levels is not None and i not in named}
    pair = sorted(levels, key=lambda each: each.name not in crossed)[:2]
    names = [each.name for each in sorted(pair, key=lambda each: -levels[each])]
    if factor is None and names:
        factor = names.pop(0)
    return means(fitted, factor, names[-1:] if by is None else by, **options)


def means(
    fitted: Fitted,
    factor: str | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw marginal means with their intervals and the observations, a panel a response."""
    responses = fitted.spec.responses
    if factor is None:
        grouping = [by] if isinstance(by, str) else by or ()
        inputs = [(r, each) for r in responses for each in r.inputs if each.levels is not None]
        free = [each.name for r, each in inputs if each not in map(r.find, grouping)]
        if not free:
            raise InputError("This model has no factor whose means could be drawn.")
        factor = free[0]
    table = marginal_means.means(fitted, factor, by, at, interval_ends(prob))
    tables = {responses[0].name: table}
    if len(responses) > 1:
        tables = {name: part.droplevel(0) for name, part in table.groupby(level=0, sort=False)}
    figure, panels = figures.grid(len(tables), (4, 3.4), ax)
    predictors, observed = fitted.spec.raw_data() or (None, None)
    for axes, (name, part) in zip(panels, tables.items(), strict=True):
        values = observed.get(name) if isinstance(observed, pd.DataFrame) else observed
        if len(responses) > 1 and not isinstance(observed, pd.DataFrame):
            values = None  # One column of observations is on the scale of none of several means.
        rng = fitted.settings.rng(Stream.PLOT)
        draw_means(axes, part, predictors, None if values is None else values.to_numpy(), rng)
        label = fitted.spec.story().names.get(name, name) if values is None else values.name
        axes.set_ylabel(f"{plain(label, 30)} (mean, {percent(prob)} CrI)")
    if len(panels[0].get_legend_handles_labels()[1]) > 1:
        figures.legend(*panels)
    return figure


def chains(kind: str, words: Vocabulary, draws: Draws, names: Names = None) -> "Figure":
    """Draw ArviZ's trace or rank plot."""
    import arviz_plots
    from arviz_base import from_dict

    parameters, count = words.parameters, words.fitted.settings.chains
    wanted = [_named(words, words.parameter(j)) for j in words.story.shown(parameters)]
    wanted, points = wanted if names is None else _chosen(words, names), parameters.flatten(draws)
    # Each is passed as a variable of its own, so that its name is shown as plain text.
    chosen = {
        plain(each.name).replace("/", "∕"): each.quantity.expression.evaluate(points).reshape(
            count, -1
        )
        for each in wanted[:_MAX_PANELS]
    }
    columns = min(len(chosen), 3)
    size = {
        "figsize": (max(3.4 * columns, 6), 2.4 * -(-len(chosen) // columns)),
        "layout": "constrained",
    }
    draw = arviz_plots.plot_trace if kind == "trace" else arviz_plots.plot_rank
    options = {"backend": "matplotlib", "color": list(COLOURS), "col_wrap": columns}
    # ArviZ calls a deprecated xarray method, which no user can do anything about.
    warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
    drawn = draw(from_dict({"posterior": chosen}), figure_kwargs=size, **options)
    figure = drawn.viz["figure"].item()
    _name_left_out(figure, [each.name for each in wanted[_MAX_PANELS:]])
    return shown_once(figure)
