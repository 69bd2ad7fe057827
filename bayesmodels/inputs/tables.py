"""Tables of counts, from long counts, raw records, a crosstab or an array."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from xarray import DataArray

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import complete_rows, holds_numbers, numbers, require_counts
from bayesmodels.inputs.formula_text import predictors_in
from bayesmodels.inputs.frames import as_frame, blank_rows, require_distinct_levels, tidy_column
from bayesmodels.inputs.options import listing, suggestion

MOST_CELLS = 200_000


def two_way_counts(table: Any) -> pd.DataFrame:
    """Read a two-way table as a DataFrame of floats with distinct labels."""
    if isinstance(table, DataArray):
        table = table.to_series()
    if isinstance(table, pd.Series) and table.index.nlevels == 2:
        table = table.groupby(level=[0, 1], observed=True).sum(skipna=False).unstack(fill_value=0)
    try:
        frame = pd.DataFrame(table)
    except ValueError as error:
        raise InputError(f"The table must have two dimensions: {error}") from None
    frame = frame[~blank_rows(frame)] if frame.columns.is_unique else frame
    if min(frame.shape) < 2 or frame.size > MOST_CELLS:
        raise InputError(
            f"A table needs at least two rows and two columns, and at most {MOST_CELLS:,} cells, "
            f"but has the shape {frame.shape}."
        )
    for labels in frame.index, frame.columns:
        if labels.has_duplicates:
            raise InputError(
                f"The table repeats the label(s) {listing(labels[labels.duplicated()])}."
            )
        if labels.nlevels == 1 and not isinstance(labels, pd.CategoricalIndex):
            require_distinct_levels(labels, "The table", "make them a CategoricalIndex", 3)
    cells = numbers(frame.to_numpy(dtype=object).ravel(), "The table (make one with pd.crosstab)")
    if cells.isna().any():
        raise InputError(
            "The table has missing cells. If they are counts of zero, fill them with 0."
        )
    require_counts(cells, "The table")
    counts = pd.DataFrame(cells.to_numpy().reshape(frame.shape), frame.index, frame.columns)
    _refuse_totals(counts)
    return counts


def running_counts(
    outcomes: Any, table: pd.DataFrame, shape: str
) -> tuple[int, Callable[[int], np.ndarray]]:
    """Check pairs of labels against a table; return their number, and the table of the first n."""
    try:
        pairs = pd.DataFrame(outcomes if isinstance(outcomes, pd.DataFrame) else list(outcomes))
        rows, columns = (
            labels.astype(object).get_indexer(
                [int(v) if isinstance(v, bool) else v for v in pairs.iloc[:, i]]
            )
            for i, labels in enumerate(table.axes)
        )
        cells = np.ravel_multi_index((rows, columns), table.shape)
    except (TypeError, ValueError, IndexError):
        raise InputError(
            f"Counts do not tell the order of their trials. Pass outcomes=, with {shape}."
        ) from None

    def counts(n: int) -> np.ndarray:
        return np.bincount(cells[:n], minlength=table.size).reshape(table.shape).astype(float)

    if not np.array_equal(counts(len(cells)), table):
        raise InputError("The outcomes do not add up to the model's counts.")
    return len(cells), counts


def cells_of_records(records: Any, counts: pd.Series) -> np.ndarray:
    """Check individuals against the counts of cells; return the position of each one's cell."""
    names = list(counts.index.names)
    frame = as_frame(records) if isinstance(records, pd.DataFrame) else pd.DataFrame()
    if not set(names) <= set(frame.columns):
        raise InputError(
            "A table does not keep the order of its individuals. Pass outcomes=, a DataFrame "
            f"with a row for each of them and the columns {listing(names)}."
        )
    labels = pd.MultiIndex.from_frame(counts.index.to_frame())
    places = labels.get_indexer(pd.MultiIndex.from_frame(frame[names]))
    if not np.array_equal(np.bincount(places + 1, minlength=len(counts) + 1), [0, *counts]):
        raise InputError("The outcomes do not add up to the model's counts.")
    return places


def _refuse_totals(counts: pd.DataFrame) -> None:
    for table in counts, counts.T:
        is_named = re.fullmatch(r"all|sum|(grand )?totals?", str(table.index[-1]).strip().lower())
        if is_named and table.iloc[-1].equals(table.iloc[:-1].sum()):
            raise InputError(f"{table.index[-1]!r} holds the table's totals. Remove it.")


def _long(data: Any, formula: str, count: str) -> pd.DataFrame:
    """Turn an array or a crosstab into a row for each cell. Any other table is left as it is."""
    if isinstance(data, np.ndarray | list):
        found = re.findall(r"`([^`]+)`|([^\W\d][\w.]*)", formula.partition("~")[2])
        names, array = list(dict.fromkeys(a or b for a, b in found)), np.asarray(data)
        if len(names) != array.ndim:
            raise InputError(
                f"The array has {array.ndim} axes, but the formula names {listing(names)}."
            )
        data = DataArray(array, dims=names)
    if isinstance(data, DataArray):
        data = data.to_series()
    is_named = isinstance(data, pd.DataFrame) and all([*data.columns.names, *data.index.names])
    if is_named and count not in data.columns:
        _refuse_totals(data)
        data = data.stack(list(range(data.columns.nlevels)))
    if isinstance(data, pd.Series):
        return as_frame(data.rename(count).reset_index())
    return as_frame(
        data.reset_index() if isinstance(data, pd.DataFrame) and data.index.nlevels > 1 else data
    )


def read_cells(
    formula: str, data: Any, impossible: Any, missing: str
) -> tuple[str, pd.DataFrame, int]:
    """Tabulate the factors of a formula.

    Returns
    -------
    formula : str
        With the name of the count on its left.
    cells : pandas.DataFrame
        A row for each possible combination of levels, in one order whatever that of the data.
        Repeated cells are summed, and absent ones count as zero.
    dropped : int
        The rows left out for missing values.
    """
    if not isinstance(formula, str) or "~" not in formula:
        raise InputError(f"The formula must be text such as 'count ~ a*b', not {formula!r:.60}.")
    left, _, right = formula.partition("~")
    count = left.strip().strip("`") or "count"
    frame = _long(data, formula, count)
    frame = frame[~blank_rows(frame)]
    formula, hidden = f"`{count}` ~{right}", [impossible] if isinstance(impossible, str) else []
    factors = sorted(
        predictors_in(formula, [*frame.columns.drop(count, errors="ignore"), count], hidden)
    )
    if count not in frame.columns:
        others = frame.columns.drop([*factors, *hidden], errors="ignore")
        if left.strip() and (count != "count" or any(holds_numbers(frame[c]) for c in others)):
            raise InputError(
                f"The data have no column {count!r}. {suggestion(count, frame.columns)} If each "
                f"row is one individual, leave the left side empty: '~{right}'."
            )
        frame = frame.assign(**{count: 1})
    if not factors:
        raise InputError("The formula names no factor.")
    columns = {name: tidy_column(frame[name], as_factor=True) for name in factors}
    is_impossible = _flags(frame, impossible)
    columns[count] = numbers(frame[count], f"Column {count!r}")
    columns[count] = columns[count].mask(is_impossible & columns[count].isna(), 0.0)
    complete = complete_rows({f"Column {k!r}": v for k, v in columns.items()}, missing)
    table = pd.DataFrame({name: values.array for name, values in columns.items()})[complete]
    require_counts(table[count], f"Column {count!r}")
    return (
        formula,
        _cells(table, factors, count, is_impossible[complete], impossible),
        int((~complete).sum()),
    )


def _flags(frame: pd.DataFrame, impossible: Any) -> np.ndarray:
    """Read a column or array that marks the rows of impossible cells."""
    if impossible is None or _is_cell_list(impossible):
        return np.zeros(len(frame), dtype=bool)
    if isinstance(impossible, str) and impossible not in frame.columns:
        raise InputError(f"structural_zeros={impossible!r} is not a column.")
    flags = np.ravel(frame[impossible] if isinstance(impossible, str) else impossible)
    if len(flags) != len(frame) or not np.isin(flags, (0, 1)).all():
        raise InputError(
            "structural_zeros must be a list of cells such as [{'a': 'x', 'b': 'y'}], or hold "
            "True or False for each row or cell of the data."
        )
    return flags.astype(bool)


def _is_cell_list(impossible: Any) -> bool:
    return isinstance(impossible, list | tuple) and all(isinstance(c, Mapping) for c in impossible)


def _cells(
    table: pd.DataFrame, factors: Sequence[str], count: str, flags: np.ndarray, impossible: Any
) -> pd.DataFrame:
    levels = [table[name].cat.remove_unused_categories() for name in factors]
    if (size := math.prod(len(values.cat.categories) for values in levels)) > MOST_CELLS:
        raise InputError(f"The table would have {size:,} cells, and the limit is {MOST_CELLS:,}.")
    counts = table[count].groupby(levels, observed=False).sum()
    # A cell is impossible if all the rows that fall in it are.
    excluded = pd.Series(flags, table.index).groupby(levels, observed=False).mean().to_numpy() == 1
    cells = counts.reset_index().set_axis(counts.index.set_names([None] * len(factors)))
    for cell in impossible if _is_cell_list(impossible) else ():
        matches = [cells[k] == v if k in factors else np.zeros(size, bool) for k, v in cell.items()]
        if not (inside := np.all(matches, axis=0)).any():
            raise InputError(f"The structural zero {dict(cell)} is not a cell of the table.")
        excluded |= inside
    if counts[excluded].any() or table[count][flags].any():
        raise InputError("A cell that is marked as a structural zero has a positive count.")
    return cells[~excluded].rename_axis(index=factors)
