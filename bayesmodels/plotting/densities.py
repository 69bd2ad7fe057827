"""One panel with the posterior of a number, its prior, and what a hypothesis says of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.marginals import Atoms, Marginal
from bayesmodels.plotting.figures import COLOURS, GREY, ratio_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type PriorMasses = Callable[[Array], Array | None]
"""Gives the prior's mass between each pair of edges, or None if it is improper."""

# A curve looks smooth with so many bins.
_BINS = 120
# The quantiles that set a panel's range: the support, the visible tails, the 95% interval, the box.
_LANDMARKS = np.array([1e-9, 0.001, 0.025, 0.25, 0.75, 0.975, 0.999, 1 - 1e-9])
# The interquartile range of a normal, in sd.
_NORMAL_IQR = 1.35


@dataclass(frozen=True, eq=False)
class Panel:
    """What to draw of one number."""

    posterior: Marginal
    prior_masses: PriorMasses
    interval: Array
    interval_label: str
    hypotheses: Sequence[Interval]
    prior_label: str = "prior"


def draw_density(axes: "Axes", panel: Panel, is_ratio: bool, atom: float | None) -> None:
    """Draw curves. ``atom`` is a value with a probability of its own, such as an average's 0."""
    forward, backward = (np.log, np.exp) if is_ratio else (np.positive, np.positive)
    marginal = panel.posterior
    mass = 0.0 if atom is None else float(np.exp(marginal.log_mass(Interval(atom, atom))))
    marks = [end for each in panel.hypotheses for end in each.finite_ends]
    marks = [end for end in (*marks, *([] if atom is None else [atom])) if end > 0 or not is_ratio]

    least, far_low, low, left, right, high, far_high, most = forward(
        _continuous_quantiles(marginal, atom, mass)
    )
    width = (high - low) or 1.0
    # Heavy tails would squeeze the bulk, and a bin across a bound would show half its height.
    start = max(max(far_low, low - 0.3 * width) - 0.1 * width, least if most > least else -np.inf)
    stop = min(min(far_high, high + 0.3 * width) + 0.1 * width, most if most > least else np.inf)
    edges = np.linspace(start, stop, _BINS + 1)
    masses = _masses(marginal, backward(edges), atom)
    bandwidth = 0.0
    if isinstance(marginal, Atoms):  # Draws are smoothed, by Silverman's rule of thumb.
        bandwidth = (right - left) / _NORMAL_IQR * len(marginal.values) ** -0.2
    x, heights = _curve(edges, masses, bandwidth)
    axes.plot(backward(x), heights, color=COLOURS[0], label="posterior")
    lower, upper = np.clip(forward(panel.interval), start, stop)
    inside = np.linspace(lower, upper, _BINS)
    shade: dict[str, Any] = {
        "color": COLOURS[0],
        "alpha": 0.25,
        "linewidth": 0,
        "label": panel.interval_label,
    }
    axes.fill_between(backward(inside), np.interp(inside, x, heights), **shade)

    ends = np.append([start, stop], forward(marks))
    whole = np.linspace(ends.min(), ends.max(), _BINS + 1)
    if (prior := panel.prior_masses(backward(whole))) is not None:
        x, prior = _curve(whole, prior, bandwidth and np.ptp(whole) / 25)
        axes.plot(backward(x), prior, "--", color=COLOURS[1], label=panel.prior_label)
    margin = 0.04 * np.ptp(ends)
    limits = backward([ends.min() - margin, ends.max() + margin])
    _mark_hypotheses(axes, panel.hypotheses, limits)
    if is_ratio:
        ratio_axis(axes, limits)
    ylabel = "density of the log" if is_ratio else "density"
    axes.set(xlim=limits, ylim=(0, 1.1 * heights.max() or 1), ylabel=ylabel)
    if atom is not None:
        _draw_atom(axes, atom, mass)


def _continuous_quantiles(marginal: Marginal, atom: float | None, mass: float) -> Array:
    """Return the `_LANDMARKS` of what is left without the atom."""
    if atom is None:
        return marginal.quantile(_LANDMARKS)
    if mass > 1 - 1e-5:
        return np.full(len(_LANDMARKS), atom)
    below = np.exp(marginal.log_mass(Interval(upper=atom, with_upper=False)))
    levels = _LANDMARKS * (1 - mass)
    return marginal.quantile(np.clip(np.where(levels < below, levels, levels + mass), 0, 1 - 1e-12))


def _masses(marginal: Marginal, edges: Array, atom: float | None) -> Array:
    """Return the probability of each bin, less that of the atom."""
    if isinstance(marginal, Atoms):
        values, weights = marginal.points()
        return np.histogram(values, edges, weights=weights * (values != atom))[0]
    if atom is None:
        return marginal.masses(edges)
    cuts = np.union1d(edges, atom) if edges[0] < atom < edges[-1] else edges
    pieces = (Interval(a, b, with_lower=False, with_upper=False) for a, b in pairwise(cuts))
    masses = np.exp([marginal.log_mass(piece) for piece in pieces])
    return np.add.reduceat(masses, np.searchsorted(cuts, edges[:-1]))


def _curve(edges: Array, masses: Array, bandwidth: float) -> tuple[Array, Array]:
    """Turn even bins into a density. Smoothing reflects at the ends, which may be bounds."""
    step = edges[1] - edges[0]
    if bandwidth:
        masses = ndimage.gaussian_filter1d(masses, bandwidth / step, mode="reflect")
    return edges[:-1] + step / 2, masses / step


def _draw_atom(axes: "Axes", atom: float, mass: float) -> None:
    twin = axes.twinx()
    twin.plot([atom, atom], [0, mass], "o-", markevery=[1], color="black", linewidth=2)
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    above: dict[str, Any] = {
        "xytext": (0, 7),
        "textcoords": "offset points",
        "ha": "center",
        "bbox": box,
    }
    twin.annotate(f"{mass:.2f}" if mass >= 0.005 else "< 0.01", (atom, mass), **above)
    twin.set(ylim=(0, 1.12), yticks=[0, 0.5, 1], ylabel=f"probability of exactly {atom:g}")
    twin.spines[["top", "left"]].set_visible(False)


def draw_probabilities(axes: "Axes", panel: Panel) -> None:
    """Draw a stem at each value of a discrete number."""
    assert isinstance(panel.posterior, Atoms)
    values, probabilities = panel.posterior.points()
    is_inside = Interval(*panel.interval).contains(values)
    axes.plot(values, probabilities, "o", color=COLOURS[0], markersize=4, label="posterior")
    axes.vlines(values, 0, probabilities, color=COLOURS[0], linewidth=1)
    axes.vlines(
        values[is_inside],
        0,
        probabilities[is_inside],
        color=COLOURS[0],
        alpha=0.25,
        linewidth=7,
        label=panel.interval_label,
    )
    gap = np.diff(values).min(initial=1.0)
    if (prior := panel.prior_masses(np.add.outer(values, [-gap / 4, gap / 4]).ravel())) is not None:
        axes.plot(values, prior[::2], "D", color=COLOURS[1], fillstyle="none", label="prior")
    _mark_hypotheses(axes, panel.hypotheses, np.array(axes.get_xlim()))
    axes.set(ylim=(0, None), ylabel="probability")


def _mark_hypotheses(axes: "Axes", hypotheses: Sequence[Interval], limits: Array) -> None:
    shading = "range tested" if any(each.is_point for each in hypotheses) else "hypothesis"
    for each in hypotheses:
        if each.is_point:
            axes.axvline(each.lower, color="black", linestyle=":", label="hypothesis")
        else:
            ends = np.clip([each.lower, each.upper], *limits)
            axes.axvspan(*ends, color=GREY, alpha=0.25, linewidth=0, zorder=0, label=shading)
