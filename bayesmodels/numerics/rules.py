"""Quadrature rules for many smooth, peaked integrands at once, one in each row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayesmodels.numerics.logspace import draw_rows, log_of, log_sum

type LogIntegrand = Callable[[np.ndarray], np.ndarray]

_SCOUTS = 25
_MOST_NODES = 2**13


@dataclass(frozen=True, eq=False)
class Rule:
    """Nodes, with the log of each one's share of the integral. Both have a row per integrand."""

    nodes: np.ndarray
    log_terms: np.ndarray

    @property
    def log_total(self) -> np.ndarray:
        return log_sum(self.log_terms)


def peak_rule(
    log_f: LogIntegrand,
    lower: ArrayLike,
    upper: ArrayLike,
    depth: float = 32.0,
    ignore_below: float = np.inf,
) -> Rule:
    """Apply the trapezoid rule where each integrand is within ``depth`` of its peak.

    For an analytic integrand that vanishes at both ends the error falls geometrically with the
    spacing, so once two spacings agree to 1e-5, the finer is right to about 1e-10. Rows that
    peak more than ``ignore_below`` under the highest row are not refined for their own sake.
    """
    lower, upper = np.broadcast_arrays(np.atleast_1d(lower), np.atleast_1d(upper))
    rows = np.arange(len(lower))
    for _ in range(30):
        nodes = np.linspace(lower, upper, _SCOUTS, axis=1)
        values = log_f(nodes)
        # A narrow peak can hide between nodes, by no more than the curvature around it allows.
        middle, before, after = values[:, 1:-1], values[:, :-2], values[:, 2:]
        hidden = np.where((middle >= before) & (middle >= after), middle - (before + after) / 2, 0)
        possible = values + np.pad(hidden, ((0, 0), (1, 1)))
        peaks = values.max(axis=1)
        best = np.fmax.reduce(peaks)
        matter = (possible.max(axis=1) >= best - ignore_below) & (
            peaks >= best - 1e9 * ignore_below
        )
        wanted = possible >= peaks[:, None] - depth
        first = np.maximum(wanted.argmax(axis=1) - 1, 0)
        last = np.minimum(_SCOUTS - wanted[:, ::-1].argmax(axis=1), _SCOUTS - 1)
        if ((last - first)[matter] > 0.7 * _SCOUTS).all():
            break
        lower, upper = nodes[rows, first], nodes[rows, last]
    while nodes.shape[1] < _MOST_NODES:
        gaps = log_sum(values[matter, ::2]) - log_sum(values[matter, 1::2])
        if not (np.abs(gaps) > 2e-5 + 1e-13 * np.abs(peaks[matter])).any():
            break
        between = (nodes[:, 1:] + nodes[:, :-1]) / 2
        nodes, values = _interleave(nodes, between), _interleave(values, log_f(between))
    return Rule(nodes, values + log_of(nodes[:, 1:2] - nodes[:, :1]))


def _interleave(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    both = np.empty((len(outer), 2 * outer.shape[1] - 1))
    both[:, ::2], both[:, 1::2] = outer, inner
    return both


def draw_on_lattice(log_f: LogIntegrand, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a continuous value from each row's density, given a trapezoid rule that resolves it.

    The rule gives the same total wherever it is placed, so shifting it at random and then
    choosing a node in proportion to the density gives a draw from that density.
    """
    shifted = nodes + rng.uniform(-0.5, 0.5, (len(nodes), 1)) * (nodes[:, 1:2] - nodes[:, :1])
    return shifted[np.arange(len(nodes)), draw_rows(log_f(shifted), rng)]


def gauss_rule(x: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Replace each row's distribution by ``count`` points that share its first 2·count − 1 moments.

    The Lanczos recurrence gives the Jacobi matrix, whose eigenvalues are the points
    (Golub and Welsch, 1969). Each row of ``weights`` sums to 1.
    """
    mean = np.sum(weights * x, axis=1, keepdims=True)
    centred = x - mean
    jacobi = np.zeros((len(weights), count, count))
    previous, current, length = np.zeros_like(weights), np.sqrt(weights), np.zeros_like(mean)
    for k in range(count):
        following = centred * current - length * previous
        jacobi[:, k, k] = np.vecdot(following, current)
        if k + 1 < count:
            following -= jacobi[:, k, k, None] * current
            length = np.sqrt(np.vecdot(following, following))[:, None]
            jacobi[:, k + 1, k] = length[:, 0]
            previous, current = current, following / np.where(length > 0, length, 1.0)
    points, vectors = np.linalg.eigh(jacobi)
    ends = x.min(axis=-1, keepdims=True), x.max(axis=-1, keepdims=True)
    return np.clip(points + mean, *ends), vectors[:, 0] ** 2
