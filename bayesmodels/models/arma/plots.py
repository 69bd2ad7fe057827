"""The plots of an ARMA fit."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmodels.inputs.options import interval_ends, whole_number
from bayesmodels.models.arma import checks, prediction
from bayesmodels.models.figures import COLOURS, GREY, new_figure, plain
from bayesmodels.models.posterior import Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesmodels.models.arma.model import Arma

_BANDS = {0.95: 0.18, 0.8: 0.25, 0.5: 0.35}
"""The probability of each band of a fan, and its opacity."""


def _positions(model: "Arma", index: pd.Index) -> Any:
    if model.clock.step is None:
        return np.arange(len(index)) if index is model.clock.index else index
    if isinstance(index, pd.TimedeltaIndex):
        return index.total_seconds()
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def _times(model: "Arma") -> Any:
    return _positions(model, model.clock.index)[-len(model.process.y) :]


def _time_label(model: "Arma") -> str:
    is_duration = isinstance(model.clock.index, pd.TimedeltaIndex)
    return plain(model.clock.index.name or "time") + " (seconds)" * is_duration


def forecast_fan(model: "Arma", draws: Draws, steps: Any = None, exog: Any = None) -> "Figure":
    """Draw the end of the series and its forecast, with bands of 50, 80 and 95%."""
    y, usual = model.process.y, max(12, 2 * model.process.orders.period)
    steps = whole_number(
        (usual if exog is None else len(exog)) if steps is None else steps, "steps"
    )
    figure, axis = new_figure()
    shown = max(100, 5 * steps)
    axis.plot(_times(model)[-shown:], y[-shown:], ".-", color="black", lw=1, ms=3, label="observed")
    for prob, opacity in _BANDS.items():
        table = prediction.forecast(model, draws, steps, interval_ends(prob), exog)
        ahead, style = _positions(model, table.index), {"color": COLOURS[0], "alpha": opacity}
        axis.fill_between(ahead, table.lower, table.upper, lw=0, label=f"{prob:.0%}", **style)
    axis.plot(ahead, table["mean"], ".-", color=COLOURS[0], ms=3, label="forecast mean")
    axis.set(xlabel=_time_label(model), ylabel=plain(model.name))
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure


def root_cloud(model: "Arma", draws: Draws) -> "Figure":
    """Draw the posterior of each polynomial's inverse roots in the unit circle."""
    found = checks.roots_of(model.process, prediction.thinned(draws, 1000))
    figure, axes = new_figure(1, len(found), size=(3.6 * len(found), 3.7), squeeze=False)
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    for axis, colour, (name, roots) in zip(axes[0], COLOURS, found.items(), strict=False):
        roots = roots[roots != 0]  # The absent lags of an average.
        axis.plot(circle.real, circle.imag, color=GREY, lw=1)
        axis.scatter(roots.real, roots.imag, s=6, color=colour, alpha=0.25, lw=0)
        axis.set(title=f"Inverse roots of {name}", xlabel="real part", ylabel="imaginary part")
        axis.set(aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    return figure


def residual_panels(model: "Arma", draws: Draws) -> "Figure":
    """Draw the standardised prediction errors, and their autocorrelations with 95% limits."""
    errors, lags = checks.residuals(model.process, draws), checks.checked_lags(model.process)
    correlations, variances = checks.autocorrelations(errors, lags)
    figure, (left, right) = new_figure(1, 2, size=(9, 3.2), width_ratios=[3, 2])
    left.plot(_times(model)[-len(errors) :], errors, lw=0.8)
    left.set(xlabel=_time_label(model), ylabel="standardised residual")
    places, limits = np.arange(1, lags + 1), 1.96 * np.sqrt(variances)
    right.bar(places, 2 * limits, 1, -limits, color=GREY, alpha=0.25, lw=0)
    right.bar(places, correlations, 0.4)
    right.set(xlabel="lag", ylabel="autocorrelation")
    right.locator_params(axis="x", integer=True)
    for axis in left, right:
        axis.axhline(0, color=GREY, lw=0.8)
    return figure


PLOTS: dict[str, Any] = {
    "forecast": forecast_fan,
    "roots": root_cloud,
    "residuals": residual_panels,
}
