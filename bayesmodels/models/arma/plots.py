"""The plots of an ARMA fit."""

from typing import TYPE_CHECKING

import numpy as np

from bayesmodels.inputs.time_series import Clock
from bayesmodels.models.arma import prediction
from bayesmodels.models.arma.process import Process
from bayesmodels.numerics.arrays import Draws
from bayesmodels.plotting.figures import COLOURS, GREY, grid, new_figure
from bayesmodels.plotting.series import label_time, times_of
from bayesmodels.spec.posterior import thinned_draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

KINDS = ("forecast", "roots", "residuals")


def root_cloud(process: Process, draws: Draws, ax: "Axes | None" = None) -> "Figure":
    """Draw the posterior of each polynomial's inverse roots in the unit circle."""
    found = prediction.roots_of(process, thinned_draws(draws, 1000))
    figure, axes = grid(len(found), (3.6, 3.1), ax)
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    for axis, colour, (name, roots) in zip(axes, COLOURS, found.items(), strict=False):
        roots = roots[roots != 0]  # The absent lags of an average.
        axis.plot(circle.real, circle.imag, color=GREY, lw=1)
        axis.scatter(roots.real, roots.imag, s=6, color=colour, alpha=0.25, lw=0)
        axis.set(title=f"Inverse roots of {name}", xlabel="real part", ylabel="imaginary part")
        axis.set(aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    return figure


def residual_panels(
    process: Process, clock: Clock, draws: Draws, ax: "Axes | None" = None
) -> "Figure":
    """Draw the standardised prediction errors, and their autocorrelations with 95% limits."""
    errors = prediction.residuals(process, draws)
    lags = prediction.checked_lags(process)
    correlations, variances = prediction.autocorrelations(errors, lags)
    figure, (left, right) = new_figure(1, 2, size=(9, 3.2), ax=ax, width_ratios=[3, 2])
    times = times_of(clock.index)[-len(errors) :]
    left.plot(times, errors, lw=0.8)
    left.set_ylabel("standardised residual")
    label_time(left, times)
    places, limits = np.arange(1, lags + 1), 1.96 * np.sqrt(variances)
    right.bar(places, 2 * limits, 1, -limits, color=GREY, alpha=0.25, lw=0)
    right.bar(places, correlations, 0.4)
    right.set(xlabel="lag", ylabel="autocorrelation")
    right.locator_params(axis="x", integer=True)
    for axis in left, right:
        axis.axhline(0, color=GREY, lw=0.8)
    return figure
