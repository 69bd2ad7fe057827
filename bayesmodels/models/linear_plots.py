"""The fitted curve of a model with a formula, and the residuals of a table."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import suggestion
from bayesmodels.models.figures import COLOURS, GREY, new_figure, plain
from bayesmodels.models.posterior import Draws
from bayesmodels.numerics.arrays import greatest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesmodels.models.linear import LinearFamily

_MOST_POINTS, _MOST_CELLS = 3000, 50


def curve(
    family: "LinearFamily", draws: Draws, rng: np.random.Generator, x: str | None = None
) -> "Figure":
    """Draw the response against one predictor, with the others at their mean or commonest value."""
    table = family.predictors()
    if table.columns.empty:
        raise InputError("The model has no predictor to draw a curve along.")
    numeric = table.select_dtypes(float).columns
    x = str([*numeric, *table.columns][0] if x is None else x)
    if x not in table.columns:
        raise InputError(f"The model has no predictor {x!r}. {suggestion(x, table.columns)}")
    typical = {
        name: table[name].mean() if name in numeric else table[name].mode()[0] for name in table
    }
    grid = (
        np.linspace(table[x].min(), table[x].max(), 120)
        if x in numeric
        else table[x].cat.categories
    )
    matrix, _ = family.design.for_new_rows(typical | {x: grid}, family.design_terms)
    means, new = family.curve_draws(family.select_columns(matrix), draws, rng)

    figure, axes = new_figure()
    places, seen = (grid, table[x]) if x in numeric else (np.arange(len(grid)), table[x].cat.codes)
    shown = rng.permutation(len(table))[:_MOST_POINTS]
    jitter = 0 if x in numeric else rng.uniform(-0.2, 0.2, len(shown))
    rates, rate_label = family.observed_rates()
    axes.scatter(
        seen.to_numpy()[shown] + jitter, rates[shown], s=12, color=GREY, alpha=0.6, label="observed"
    )
    for values, label, width in (new, "new observation", 2), (means, "mean", 6):
        if values is not None:
            band, style = (
                np.quantile(values, [0.025, 0.975], axis=1),
                {"color": COLOURS[0], "label": f"{label}, 95%"},
            )
            if x in numeric:
                axes.fill_between(places, *band, alpha=0.06 * width, linewidth=0, **style)
            else:
                axes.vlines(places, *band, linewidth=width, alpha=0.6, **style)
    axes.plot(
        places, means.mean(axis=1), "-" if x in numeric else "_", color="black", markersize=16
    )
    if x not in numeric:
        axes.set_xticks(places, [plain(level, 14) for level in grid], rotation=90 * (len(grid) > 8))
    axes.set(xlabel=plain(x, 70), ylabel=plain(rate_label))
    if table.shape[1] > 1:
        axes.set_title("Other predictors at their typical values", fontsize="medium")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def cell_residuals(residuals: pd.Series, reference: str) -> "Figure":
    """Draw the Pearson residuals of a table's cells; of a large table, the largest."""
    shown = residuals.iloc[greatest(residuals.abs(), _MOST_CELLS)]
    figure, axes = new_figure(size=(7, 1.3 + 0.2 * len(shown)))
    labels: list[Any] = [
        ", ".join(map(str, key)) if isinstance(key, tuple) else key for key in shown.index
    ]
    axes.barh(range(len(shown)), shown, color=np.where(shown > 0, COLOURS[0], COLOURS[1]))
    for limit in -2, 2:
        axes.axvline(limit, color=GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(shown)), [plain(label, 60) for label in labels], fontsize="small")
    axes.set(
        xlabel=f"Pearson residual from {reference}", ylabel="cell", ylim=(len(shown) - 0.3, -0.7)
    )
    return figure
