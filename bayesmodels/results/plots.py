"""The plots that serve any fit, and those of a selection."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.sampled import SampledPosterior
from bayesmodels.inputs.options import interval_ends
from bayesmodels.inputs.regions import Interval
from bayesmodels.models.figures import COLOURS, GREY, new_figure, plain, shown_once
from bayesmodels.models.posterior import Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS, _MOST_ROWS, _MOST_MODELS = 12, 60, 40


def _positions(fitted: Fitted, names: str | Sequence[str] | None) -> list[int]:
    parameters = fitted.posterior.parameters
    if names is None:
        return list(range(len(parameters)))
    return [
        j
        for name in ([names] if isinstance(names, str) else names)
        for j in parameters.positions(name)
    ]


def prior_and_posterior(
    fitted: Fitted,
    names: str | Sequence[str] | None = None,
    hypothesis: str | None = None,
    prob: float = 0.95,
) -> "Figure":
    """Draw each parameter's posterior and interval, its prior if that is proper, and a null."""
    region = None if hypothesis is None else fitted.analysis.region(hypothesis)
    positions = (
        list(region.involved)
        if names is None and region
        else _positions(fitted, names)[:_MOST_PANELS]
    )
    columns = min(len(positions), 3)
    rows = -(-len(positions) // columns)
    figure, panels = new_figure(
        rows, columns, size=(max(3.2 * columns, 6), 0.6 + 2.4 * rows), squeeze=False
    )
    for position, axes in zip(positions, panels.flat, strict=False):
        own = [
            interval for row, interval in region or () if np.flatnonzero(row).tolist() == [position]
        ]
        _panel(
            axes, fitted, position, [end for interval in own for end in interval.finite_ends], prob
        )
    for axes in panels.flat[len(positions) :]:
        axes.remove()
    entries = {
        name: line
        for axes in figure.axes
        for line, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _panel(axes: Any, fitted: Fitted, position: int, nulls: list[float], prob: float) -> None:
    posterior = fitted.posterior
    marginal = posterior.marginal(position)
    (lower, upper), outer = (
        marginal.quantile(interval_ends(prob)),
        marginal.quantile(np.array([0.002, 0.998])),
    )
    width = (upper - lower) or 1.0
    ends = [*np.clip(outer, lower - width, upper + width), *nulls]
    count = 40 if isinstance(posterior, SampledPosterior) or posterior.has_atoms else 120
    edges = np.linspace(min(ends) - 0.03 * width, max(ends) + 0.03 * width, count + 1)
    bins = [Interval(a, b, with_upper=False) for a, b in pairwise(edges)]
    middles, step = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    heights = np.exp([marginal.log_mass(each) for each in bins]) / step
    style = {"drawstyle": "steps-mid"} if count == 40 else {}
    axes.plot(middles, heights, color=COLOURS[0], label="posterior", **style)
    inside = (lower <= edges[1:]) & (edges[:-1] <= upper)
    shade = {"color": COLOURS[0], "alpha": 0.2, "linewidth": 0, "step": "mid" if style else None}
    axes.fill_between(middles, heights, where=inside, label=f"{100 * prob:g}% interval", **shade)
    with suppress(InputError, NotImplementedError):  # An improper prior has no curve.
        prior = fitted.analysis.prior_masses(position, edges)
        axes.plot(middles, prior / step, "--", color=COLOURS[1], label="prior", **style)
    for null in nulls:
        axes.axvline(null, color="black", linestyle=":", label="hypothesis")
    axes.set(
        xlabel=plain(posterior.parameters.labels[position], 32),
        ylabel="density",
        ylim=(0, 1.15 * heights.max()),
    )


def forest(
    fitted: Fitted, names: str | Sequence[str] | None = None, prob: float = 0.95
) -> "Figure":
    """Draw the median, the central half and the interval of each element of the first variable."""
    posterior, parameters = fitted.posterior, fitted.posterior.parameters
    positions = _positions(fitted, names or next(iter(parameters.variables)))
    if names is None and len(positions) > 1:
        positions = [
            j for j in positions if not parameters.labels[j].endswith("Intercept]")
        ] or positions
    levels = np.array([0.5, 0.25, 0.75, *interval_ends(prob)])
    table = np.array([posterior.marginal(j).quantile(levels) for j in positions])
    strength = np.abs(table[:, 0]) / (table[:, 4] - table[:, 3] + 1e-300)
    shown = np.sort(np.argsort(-strength, kind="stable")[:_MOST_ROWS])
    figure, axes = _rows_figure(
        [parameters.labels[positions[i]] for i in shown], len(positions), "parameter"
    )
    places, (median, *ends) = np.arange(len(shown)), table[shown].T
    axes.hlines(places, *ends[2:], linewidth=1.2, color=COLOURS[0])
    axes.hlines(places, *ends[:2], linewidth=4, color=COLOURS[0])
    axes.plot(median, places, "o", color="white", markeredgecolor="black", markersize=5)
    if table.min() <= 0 <= table.max():
        axes.axvline(0, color=GREY, linestyle="--", linewidth=1, zorder=0)
    axes.set_xlabel(f"median, with 50% and {100 * prob:g}% credible intervals")
    return figure


def _rows_figure(labels: Sequence[str], total: int, what: str) -> Any:
    wrapped = [plain(label, 44) for label in labels]
    figure, axes = new_figure(
        size=(7.5, 1.2 + (0.34 if any("\n" in w for w in wrapped) else 0.22) * len(labels))
    )
    axes.set_yticks(range(len(labels)), wrapped, fontsize="small")
    axes.set(ylim=(len(labels) - 0.4, -0.6), ylabel=what)
    if total > len(labels):
        axes.set_title(f"The {len(labels)} clearest of {total}", fontsize="medium")
    return figure, axes


def chains(
    kind: str, fitted: Fitted, draws: Draws, names: str | Sequence[str] | None = None
) -> "Figure":
    """Draw ArviZ's trace or rank plot."""
    import arviz_plots
    from arviz_base import from_dict

    parameters = fitted.posterior.parameters
    matrix = parameters.flatten(draws).reshape(fitted.settings.chains, -1, len(parameters))
    # Each element is passed as a variable of its own, so that its label is shown as plain text.
    positions = _positions(fitted, names)[:_MOST_PANELS]
    chosen = {plain(parameters.labels[j]).replace("/", "∕"): matrix[..., j] for j in positions}
    columns = min(len(chosen), 3)
    size = {
        "figsize": (max(3.4 * columns, 6), 2.4 * -(-len(chosen) // columns)),
        "layout": "constrained",
    }
    plot = arviz_plots.plot_trace if kind == "trace" else arviz_plots.plot_rank
    options = {"backend": "matplotlib", "color": list(COLOURS), "col_wrap": columns}
    # ArviZ calls a deprecated xarray method, which no user can do anything about.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        drawn = plot(from_dict({"posterior": chosen}), figure_kwargs=size, **options)
    return shown_once(drawn.viz["figure"].item())


def inclusion(table: pd.DataFrame) -> "Figure":
    """Draw each term's posterior inclusion probability, with its prior marked."""
    shown = table.iloc[np.sort(np.argsort(-table.posterior.to_numpy(), kind="stable")[:_MOST_ROWS])]
    figure, axes = _rows_figure(shown.index, len(table), "term")
    axes.barh(range(len(shown)), shown.posterior, color=COLOURS[0], label="posterior")
    axes.plot(
        shown.prior,
        range(len(shown)),
        "|",
        color=COLOURS[4],
        markersize=11,
        markeredgewidth=2.5,
        label="prior",
    )
    axes.set(xlabel="inclusion probability", xlim=(0, 1))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def top_models(table: pd.DataFrame, present: np.ndarray, probabilities: np.ndarray) -> "Figure":
    """Map the terms of the best models, each as wide as it is probable."""
    shown = np.sort(np.argsort(-table.posterior.to_numpy(), kind="stable")[:_MOST_ROWS])
    figure, axes = _rows_figure(table.index[shown], len(table), "term")
    edges = np.append(0, np.cumsum(probabilities[:_MOST_MODELS]))
    filled = np.ma.masked_equal(present[:_MOST_MODELS, shown].T * 1.0, 0)
    axes.pcolormesh(
        edges,
        np.arange(len(shown) + 1) - 0.5,
        filled,
        cmap="Blues",
        vmin=0,
        vmax=1.3,
        edgecolors="white",
        linewidth=0.4,
    )
    axes.set_xlabel(f"cumulative probability of the best {len(edges) - 1} models")
    return figure


def orders(models: pd.DataFrame) -> "Figure":
    """Draw the posterior over one or two numbers that index the models."""
    names = [name for name in models.columns[4:] if models[name].nunique() > 1][:2]
    if not names:
        raise InputError(
            "These models are sets of terms, not orders. Plot 'inclusion' or 'models'."
        )
    figure, axes = new_figure(size=(5.5, 4))
    shares = models.groupby(names).probability.sum()
    if len(names) == 1:
        axes.bar(shares.index, shares)
        axes.set(xlabel=names[0], ylabel="posterior probability", xticks=shares.index)
        return figure
    grid = shares.unstack(fill_value=0.0)
    mesh = axes.pcolormesh(grid.columns, grid.index, grid, cmap="Blues", vmin=0, edgecolors="white")
    for (first, second), share in shares[shares >= 0.005].items():
        colour = "white" if share > 0.6 * shares.max() else "black"
        axes.text(second, first, f"{share:.2f}", ha="center", va="center", color=colour)
    axes.set(xlabel=names[1], ylabel=names[0], xticks=grid.columns, yticks=grid.index)
    figure.colorbar(mesh, label="posterior probability")
    return figure
