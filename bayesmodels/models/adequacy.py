"""Checks of the adequacy of one regression, or of a system of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.inputs.options import listing
from bayesmodels.models.abilities import Check
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular

ACCURATE, USABLE = 5.0, 15.0
"""Limits of the mean approximation error, in per cent."""
LEVEL = 0.05
_FOLDS = 5

type Refit = Callable[[np.ndarray], np.ndarray]
"""Fits the rows that are not marked, and returns the means of those that are, by output."""


@dataclass(frozen=True, eq=False)
class Equation:
    """One response, which is NaN at its gaps, with its design. Weights are precisions."""

    response: pd.Series
    matrix: np.ndarray
    columns: Sequence[str]
    has_intercept: bool
    weights: np.ndarray | None = None

    @cached_property
    def rows(self) -> np.ndarray:
        """The positions of the rows that were observed."""
        return np.flatnonzero(self.response.notna())

    def squares(self, rows: np.ndarray) -> LeastSquares:
        weights = None if self.weights is None else self.weights[rows]
        values = self.response.to_numpy()[rows]
        return LeastSquares.of(self.matrix[rows], values, weights, self.has_intercept)

    def solve(self, rows: np.ndarray) -> tuple[np.ndarray, float, int]:
        """Fit some rows, in which columns may coincide: coefficients, residual squares and rank."""
        factor = self.squares(rows).factor
        design, response, first = factor[:, :-1], factor[:, -1], int(self.has_intercept)
        # The intercept's row is solved apart, so that a column far from 0 keeps its digits.
        lengths = np.linalg.norm(design[first:, first:], axis=0)
        lengths[lengths <= 1e-13 * np.linalg.norm(design[:, first:], axis=0)] = np.inf
        slopes, _, rank, _ = np.linalg.lstsq(
            design[first:, first:] / lengths, response[first:], rcond=1e-10
        )
        coefficients = np.append(np.zeros(first), slopes / lengths)
        if first:
            coefficients[0] = (response[0] - design[0] @ coefficients) / design[0, 0]
        return coefficients, float(np.sum((response - design @ coefficients) ** 2)), rank + first


def adequacy_checks(
    equations: Sequence[Equation],
    fitted: np.ndarray,
    refit: Refit | None = None,
    *,
    with_tests: bool = True,
) -> list[Check]:
    """Check equations whose means are the columns of ``fitted``.

    The tests are those of least squares on each equation alone, and so is ``refit`` by default.
    """
    observed = np.column_stack([equation.response for equation in equations])
    suffixes = [f", {e.response.name}" if len(equations) > 1 else "" for e in equations]
    checks = [*_approximation(observed, fitted), *_determination(observed, fitted, suffixes)]
    if with_tests:
        for equation, suffix in zip(equations, suffixes, strict=True):
            checks += _significance(equation, suffix)
        for equation, suffix in zip(equations, suffixes, strict=True):
            checks += _stability(equation, suffix, LEVEL / len(equations))
    return [*checks, *_held_out(observed, fitted, refit or _least_squares_refit(equations))]


def approximation_error(observed: np.ndarray, fitted: np.ndarray) -> float | None:
    """Average 100 Σ_j |y_j − ŷ_j| / Σ_j y_j over the rows. It has no meaning unless y > 0."""
    if (observed <= 0).any():
        return None
    errors, totals = np.nansum(np.abs(observed - fitted), axis=1), np.nansum(observed, axis=1)
    return float(100 * np.mean(errors[totals > 0] / totals[totals > 0]))


def r_squared(observed: np.ndarray, fitted: np.ndarray) -> list[float]:
    """Return each output's R², NaN for a constant one, and last 1 − tr E′E / tr E₀′E₀."""
    residual = np.nansum((observed - fitted) ** 2, axis=0)
    total = np.nansum((observed - np.nanmean(observed, axis=0)) ** 2, axis=0)
    pairs = *zip(residual, total, strict=True), (residual.sum(), total.sum())
    return [float(1 - left / whole) if whole > 0 else np.nan for left, whole in pairs]


def _approximation(observed: np.ndarray, fitted: np.ndarray) -> Iterator[Check]:
    if (value := approximation_error(observed, fitted)) is None:
        return
    verdict = f"usable: under {USABLE:g}%" if value < USABLE else f"too large: {USABLE:g}% or more"
    if value < ACCURATE:
        verdict = f"accurate: under {ACCURATE:g}%"
    yield Check("approximation error, %", value, verdict, value < USABLE)


def _determination(
    observed: np.ndarray, fitted: np.ndarray, suffixes: list[str]
) -> Iterator[Check]:
    suffixes = suffixes + [" by trace"] * (len(suffixes) > 1)
    for suffix, value in zip(suffixes, r_squared(observed, fitted), strict=False):
        if not np.isnan(value):
            verdict = f"explains {value:.0%} of the variance" if value > 0 else "explains nothing"
            yield Check(f"R²{suffix}", value, verdict, None)


def _significance(equation: Equation, suffix: str) -> Iterator[Check]:
    """Test all the slopes by F, and each of them by t."""
    squares, first = equation.squares(equation.rows), int(equation.has_intercept)
    slopes, df = squares.size - first, squares.rows - squares.size
    if min(slopes, df) < 1 or squares.is_dependent(bool(first)).any() or squares.is_perfect():
        return
    variance = float(squares.residual_squares) / df
    f = float(np.mean(squares.effects[first:] ** 2)) / variance
    p = float(special.fdtrc(slopes, df, f))
    verdict = "the inputs explain the output" if p < LEVEL else "no sign that the inputs matter"
    verdict += f" (F = {f:.3g} on {slopes} and {df} df)"
    yield Check(f"F test p-value{suffix}", p, verdict, p < LEVEL)
    se = np.sqrt(variance) * np.linalg.norm(invert_triangular(squares.root), axis=1)
    p_values = 2 * special.stdtr(df, -np.abs(squares.coefficients() / se))[first:]
    weak = np.array(equation.columns[first:])[p_values >= LEVEL]
    verdict = f"not significant at {LEVEL:.0%}: {listing(weak, 5)}"
    if not len(weak):
        verdict = f"every slope is significant at {LEVEL:.0%}"
    yield Check(f"largest t test p-value{suffix}", float(p_values.max()), verdict, None)


def _stability(equation: Equation, suffix: str, level: float) -> Iterator[Check]:
    """Test one set of coefficients against one for each half of the rows (Chow's test)."""
    rows = equation.rows
    if len(rows) < 4:
        return
    _, pooled, rank = equation.solve(rows)
    halves = [equation.solve(half) for half in np.array_split(rows, 2)]
    apart, ranks = sum(half[1] for half in halves), sum(half[2] for half in halves)
    added, df = ranks - rank, len(rows) - ranks
    if min(added, df) < 1 or pooled <= 1e-24 * np.nansum(equation.response**2):
        return
    p = float(special.fdtrc(added, df, max(pooled - apart, 0) / added / (apart / df or 1e-300)))
    verdict = "no clear change" if p >= level else "the coefficients change"
    verdict += f" between the halves of the rows, at the {100 * level:.2g}% level"
    yield Check(f"stability p-value{suffix}", p, verdict, p >= level)


def _least_squares_refit(equations: Sequence[Equation]) -> Refit:
    def refit(held: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [e.matrix[held] @ e.solve(e.rows[~held[e.rows]])[0] for e in equations]
        )

    return refit


def _held_out(observed: np.ndarray, fitted: np.ndarray, refit: Refit) -> Iterator[Check]:
    """Predict each fifth of the rows from the rest, against the mean of the rest.

    The outputs' R² are averaged, so that their units do not matter.
    """
    count = len(observed)
    folds = np.arange(count) * min(_FOLDS, count) // count
    predicted, baseline = np.empty_like(observed), np.empty_like(observed)
    for held in (folds == fold for fold in np.unique(folds)):
        if np.isnan(observed[~held]).all(axis=0).any():
            return
        predicted[held], baseline[held] = refit(held), np.nanmean(observed[~held], axis=0)
    errors, plain, within = (
        np.nansum((observed - means) ** 2, axis=0) for means in (predicted, baseline, fitted)
    )
    if not (plain.all() and within.all()):
        return
    value, growth = float(1 - np.mean(errors / plain)), np.sqrt(np.mean(errors / within))
    passed = value > -1e-9
    verdict = "no worse" if abs(value) <= 1e-9 else "better" if passed else "worse"
    verdict = f"predicts {verdict} than the mean, with {growth:.2f} times the error of the fit"
    yield Check("held-out R²", value, verdict, passed)
