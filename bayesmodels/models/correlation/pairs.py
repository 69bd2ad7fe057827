"""Paired values and their controls: how they are read, and their sample correlations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from bayesmodels.errors import InputError
from bayesmodels.inputs import arrays
from bayesmodels.inputs.arrays import aligned, as_series, by_order, clean_floats, has_labels
from bayesmodels.inputs.frames import as_frame, tidy_column
from bayesmodels.inputs.options import choice
from bayesmodels.models.correlation.coefficients import (
    MIN_PAIRS,
    Coefficient,
    EstimatedKendall,
    Kendall,
    Pearson,
    tau_variance,
)
from bayesmodels.numerics.arrays import Array

PERFECT = 1 - 1e-14
"""A correlation of this size differs from 1 by rounding alone."""
MAX_INFLATION = 1.05
"""Ties that widen the null distribution of tau-b by more than this are corrected for by default."""
# A residual, or a control's own part, that is this small beside the whole is rounding error.
_NEGLIGIBLE = 1e-10


def unit_columns(values: Array) -> Array:
    """Centre values along the first axis and scale them to length 1. Constant ones become 0."""
    centred = values - values[0]  # Exactly 0 if they are constant.
    centred -= centred.mean(axis=0)
    centred /= np.maximum(np.abs(centred).max(axis=0), np.finfo(float).tiny)  # Squares stay finite.
    return centred / np.sqrt(np.maximum((centred * centred).sum(axis=0), 1.0))


def control_basis(controls: pd.DataFrame) -> Array:
    """Return orthonormal columns that span the centred controls, with factors as indicators."""
    columns = unit_columns(pd.get_dummies(controls).to_numpy(dtype=float))
    return scipy.linalg.orth(columns, rcond=_NEGLIGIBLE)


def residual_columns(values: Array, basis: Array) -> Array:
    """Do as `unit_columns` does, to what is left of the values beside the controls."""
    residuals = unit_columns(values)
    residuals -= basis @ (basis.T @ residuals)
    return unit_columns(residuals) * (np.linalg.norm(residuals, axis=0) > _NEGLIGIBLE)


def tie_inflation(x: Array, y: Array) -> float:
    """Return the sd of tau-b under independence, over what it would be without ties.

    Kendall (1970), "Rank Correlation Methods", gives the variance of the score given the ties.
    """
    n = float(len(x))
    sums = []
    for values in x, y:
        t = np.unique(values, return_counts=True)[1].astype(float)
        sums.append([np.sum(t * (t - 1) * weight) for weight in (1, t - 2, 2 * t + 5)])
    pairs, triples, weighted = np.transpose(sums)
    ordered = n * (n - 1)
    variance = (ordered * (2 * n + 5) - weighted.sum()) / 18
    variance += triples.prod() / (9 * ordered * (n - 2)) + pairs.prod() / (2 * ordered)
    return float(np.sqrt(4 * variance / np.prod(ordered - pairs)) / Kendall(0.0, n).untied_sd)


def _discordances(x: Array, y: Array) -> Array:
    """Count, for each point, the others that lie on one side of it in x and on the other in y.

    x and y are ranks. The points, in the order of x, are sorted by y one bit at a time. Each pass
    moves a point past only points that are discordant with it, so the distances sum to the count.
    """
    order, places = np.lexsort((y, x)), np.arange(len(x))
    counts = np.zeros_like(places)
    for bit in reversed(range(int(y.max()).bit_length())):
        origins = np.argsort(y[order] >> bit, kind="stable")
        order = order[origins]
        counts[order] += np.abs(origins - places)
    return counts


def tau_b(x: Array, y: Array) -> tuple[float, float]:
    """Return tau-b, and an estimate of its variance that assumes no distribution.

    That is the delta method's (Brown and Benedetti, 1977), less the bias that it has in small
    samples, so that without ties it is the unbiased one of Cliff and Charlin (1991).
    """
    n = float(len(x))
    (x, x_ties), (y, y_ties) = _ranks_and_ties(x), _ranks_and_ties(y)
    both_ties = _ranks_and_ties(x * len(x) + y)[1]
    scores = n - x_ties - y_ties + both_ties - 2 * _discordances(x, y)
    x_untied, y_untied = n - x_ties, n - y_ties
    scores /= np.sqrt(x_untied.sum() * y_untied.sum())
    tau = float(np.clip(scores.sum(), -1, 1))
    influence = 2 * scores - tau * (x_untied / x_untied.sum() + y_untied / y_untied.sum())
    variance = n * (n - 1) * (influence @ influence) - 2 * (1 - tau**2)
    return tau, float(variance / ((n - 2) * (n - 3))) if n > MIN_PAIRS else 0.0


def _ranks_and_ties(values: Array) -> tuple[Array, Array]:
    """Return each value's place among the distinct ones, and how often it occurs."""
    _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ranks, counts[ranks]


def kendall(x: Array, y: Array, correct_ties: bool | None) -> EstimatedKendall:
    """Compute tau-b and its variances. With None, the test of 0 allows only for heavy ties."""
    n, inflation = len(x), tie_inflation(x, y)
    is_corrected = inflation > MAX_INFLATION if correct_ties is None else correct_ties
    tau, variance = tau_b(x, y)
    excess = (variance - tau_variance(tau, n)) / (1 - tau**2) if abs(tau) < PERFECT else 0.0
    # Ratings that agree throughout show no variance. On k levels, one that is a level out takes
    # 2 / (n (k − 1)) from tau-b, as one failure in n (k − 1) trials would.
    levels = max(len(np.unique(x)), len(np.unique(y)))
    least = max(1 / (n * (levels - 1)) - 2 / (n * (n - 1)), 0.0) * tau**2
    return EstimatedKendall(tau, n, inflation if is_corrected else 1.0, max(excess, least))


@dataclass(frozen=True, eq=False)
class Pairs:
    """Complete pairs of values, in their order of arrival."""

    x: Array
    y: Array
    names: tuple[str, str]
    controls: pd.DataFrame | None = None
    """Floats and categorical factors."""
    dropped: int = 0

    def head(self, count: int) -> Self:
        """Keep the first pairs."""
        controls = None if self.controls is None else self.controls.iloc[:count]
        return replace(self, x=self.x[:count], y=self.y[:count], controls=controls)

    @cached_property
    def basis(self) -> Array:
        """The directions that the controls take out."""
        return np.empty((len(self.x), 0)) if self.controls is None else control_basis(self.controls)

    @cached_property
    def residuals(self) -> tuple[Array, Array]:
        """What the mean and the controls leave of x and of y, scaled to length 1."""
        count, controls = len(self.x), self.basis.shape[1]
        if count - controls < MIN_PAIRS:
            why = f", as the controls use up {controls}" if controls else ""
            raise InputError(
                f"A correlation needs {MIN_PAIRS + controls} or more pairs{why}, not {count}."
            )
        if controls:
            x, y = residual_columns(np.column_stack([self.x, self.y]), self.basis).T
        else:
            x, y = unit_columns(self.x), unit_columns(self.y)
        for name, values in zip(self.names, (x, y), strict=True):
            if not values.any():
                beyond = " beyond what the controls explain" if controls else ""
                raise InputError(f"{name!r} does not vary{beyond}, so it has no correlation.")
        return x, y

    def coefficient(self, kind: type[Coefficient], correct_ties: bool | None) -> Coefficient:
        """Compute r, given any controls, or tau-b."""
        x, y = self.residuals  # It refuses too few pairs, and constant values.
        if kind is Pearson:
            return checked_pearson(float(x @ y), len(x) - self.basis.shape[1])
        found = kendall(self.x, self.y, correct_ties)
        return found.under_independence if kind is Kendall else found


def checked_pearson(r: float, n: int) -> Pearson:
    """Refuse a perfect correlation."""
    if abs(r) >= PERFECT:
        raise InputError(
            "The points lie exactly on a line, so the correlation is certain and its Bayes factor "
            "is infinite. Is one variable computed from the other? "
            "method='kendall' takes such data."
        )
    return Pearson(r, n)


def read_pairs(x: Any, y: Any, given: Any, missing: str, is_ordinal: bool) -> Pairs:
    """Pair x with y, and both with their controls: by label where they have labels."""
    choice(missing, "missing", ("raise", "drop"))
    first_name, second_name = (getattr(values, "name", None) for values in (x, y))
    is_named = first_name is not None and second_name is not None and first_name != second_name
    names = (str(first_name), str(second_name)) if is_named else ("x", "y")
    if is_ordinal:
        x, y = by_order(x), by_order(y)
    is_in_step = not (isinstance(x, pd.Series) and isinstance(y, pd.Series)) or x.index.equals(
        y.index
    )
    if given is None and is_in_step:
        clean_x, clean_y = clean_floats(x), clean_floats(y)
        if clean_x is not None and clean_y is not None and len(clean_x) == len(clean_y):
            arrays.warn_of_total(clean_x, arrays.called(x, "x"))
            return Pairs(clean_x, clean_y, names)

    first, second, complete = arrays.pairs(x, y, missing)
    controls = None
    if given is not None:
        labelled = next((each for each in (x, y) if has_labels(each)), None)
        index = first.index if labelled is None else as_series(labelled, "x").index
        controls = read_controls(given, index, labelled is not None)
        columns = {f"The control {name!r}": values for name, values in controls.items()}
        complete = arrays.complete_rows({"x": first, "y": second} | columns, missing)
        controls = controls[complete].reset_index(drop=True)
    dropped = int((~complete).sum())
    return Pairs(first.to_numpy()[complete], second.to_numpy()[complete], names, controls, dropped)


def read_controls(given: Any, index: pd.Index, by_label: bool) -> pd.DataFrame:
    """Read one control or several as a table with these rows. Text is a factor."""
    is_list = isinstance(given, list | tuple)
    if isinstance(given, str) or (is_list and len(given) < len(index) and str in map(type, given)):
        raise InputError(
            "given takes the controls' values, such as data[['age', 'sex']], not their names. "
            "Or name x and y too, and pass data=."
        )
    if isinstance(given, pd.DataFrame | dict):
        columns = dict(as_frame(given, "given").items())
        labelled = by_label and all(has_labels(given[name]) for name in given)
        parts = [(name, values, labelled) for name, values in columns.items()]
    else:
        if (
            is_list
            and given
            and all(np.ndim(part) == 1 and len(part) == len(index) for part in given)
        ):
            listed = list(given)
        else:
            listed = list(np.transpose(given)) if np.ndim(given) == 2 else [given]
        parts = [
            (getattr(part, "name", None), as_series(part, "given"), by_label and has_labels(part))
            for part in listed
        ]
    table = {}
    for number, (name, values, labelled) in enumerate(parts, 1):
        name = f"control {number}" if name is None or str(name) in table else str(name)
        positions = pd.Series(np.arange(len(values)), values.index)
        rows = aligned(positions, "given", index, labelled=labelled).to_numpy(dtype=int)
        table[name] = tidy_column(values.iloc[rows].rename(name), as_factor=False).set_axis(index)
    if not table:
        raise InputError("given has no columns. For an ordinary correlation, leave it out.")
    return pd.DataFrame(table)
