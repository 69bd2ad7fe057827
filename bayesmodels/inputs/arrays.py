"""One-dimensional data: numbers and counts, however they are stored."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayesmodels.errors import InputError, warn
from bayesmodels.inputs.options import choice, listing

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_LABELLED = pd.Series, pd.DataFrame, Mapping
_MAX_COUNT = 2**53  # Beyond this a float cannot hold every whole number.
# A sum that is not this many times the largest of its terms may be a value by chance.
_MIN_TOTAL_RATIO = 2.5


def holds_numbers(values: pd.Series) -> bool:
    """Tell whether the values are numbers or booleans, whatever their dtype."""
    return values.dtype.kind in "biuf" or infer_dtype(values, skipna=True) in _NUMERIC


def to_pandas(value: Any) -> Any:
    """Convert a frame or series of another library, such as polars. Leave anything else alone."""
    if not hasattr(value, "__arrow_c_stream__") or has_labels(value):
        return value
    import narwhals  # Late, as it would slow the first fit of those who never need it.

    foreign = narwhals.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(foreign, narwhals.DataFrame):
        return pd.DataFrame({c.name: to_pandas(c.to_native()) for c in foreign.iter_columns()})
    if not isinstance(foreign, narwhals.Series):
        return value
    series = foreign.to_pandas().rename(foreign.name or None)
    if foreign.dtype == narwhals.Categorical:
        # Unlike an Enum's, its categories are in the order in which they happened to be met.
        return series.astype(object).astype("category")
    return series


def pandas_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the arguments of one call with `to_pandas`.

    Rows without labels pair by position, so they take the index of a pandas argument as long.
    """
    converted = {name: to_pandas(value) for name, value in arguments.items()}
    for name, value in converted.items():
        if value is not arguments[name]:
            indexes = (
                v.index for v in arguments.values() if isinstance(v, pd.Series | pd.DataFrame)
            )
            index = next((index for index in indexes if len(index) == len(value)), value.index)
            converted[name] = value.set_axis(index)
    return converted


def as_series(values: Any, name: str) -> pd.Series:
    """View a number, sequence, mapping, array or single column as a Series."""
    values = to_pandas(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if isinstance(values, pd.Series | Mapping | pd.Categorical | pd.CategoricalIndex):
        return values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, Iterator):
        values = list(values)
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else np.array(values)
    if sum(length != 1 for length in array.shape) > 1:
        raise InputError(f"{name} must be one column of values, but has shape {array.shape}.")
    return pd.Series(array.ravel()).infer_objects()


def clean_floats(values: Any) -> np.ndarray | None:
    """Return one column of finite numbers as an array, or None if it needs a closer look.

    Pandas takes longer to inspect a small sample than an exact test takes, and most are clean.
    """
    if isinstance(values, pd.Series):
        values = values.values
    elif type(values) is list and set(map(type, values)) <= {int, float}:
        values = np.array(values)
    if type(values) is not np.ndarray or values.ndim != 1 or values.dtype.kind not in "biuf":
        return None
    return values.astype(float, copy=False) if len(values) and np.isfinite(values).all() else None


def is_count(value: Any) -> bool:
    """Tell whether a value is one integer that `require_counts` would accept."""
    return isinstance(value, int | np.integer) and bool(0 <= value <= _MAX_COUNT)


def numbers(values: Any, name: str) -> pd.Series:
    """Return floats on the input's index. Gaps become NaN; text and infinities are refused."""
    if not isinstance(values, pd.Series) and (floats := clean_floats(values)) is not None:
        return pd.Series(floats, copy=True)
    series = as_series(values, name)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    if not holds_numbers(series) and series.notna().any():
        present = series.dropna()
        unreadable = present[pd.to_numeric(present.astype(str), errors="coerce").isna()]
        suspects = chain(unreadable, present)
        odd = next((v for v in suspects if not isinstance(v, int | float)), present.iloc[0])
        hint = " Convert text with pandas.to_numeric." if isinstance(odd, str) else ""
        raise InputError(f"{name} must hold numbers, but holds values such as {odd!r:.60}.{hint}")
    if series.dtype != np.float64:
        floats = series.to_numpy(dtype=float, na_value=np.nan)
        series = pd.Series(floats, index=series.index, name=series.name, copy=False)
    infinite = np.isinf(series.to_numpy())
    if infinite.any():
        raise InputError(f"{name} is infinite at {listing(series.index[infinite], 5)}.")
    return series


def warn_of_total(values: np.ndarray, name: str) -> None:
    """Warn if the last value is the sum of the others, as in a spreadsheet's row of totals."""
    if len(values) < 2:
        return
    last, others = values[-1], values[:-1]
    is_sum = math.isclose(last, others.sum(), rel_tol=1e-6)
    if is_sum and abs(last) > _MIN_TOTAL_RATIO * np.abs(others).max():
        warn(
            f"The last value of {name} is the sum of the others. If it is a total, remove its row."
        )


def require_counts(values: pd.Series, name: str) -> None:
    """Refuse anything but whole numbers from 0 up."""
    array = values.to_numpy()
    bad = (array < 0) | (array != np.floor(array)) | (array > _MAX_COUNT)
    if bad.any():
        raise InputError(
            f"{name} must hold counts (whole numbers from 0 to 2**53), "
            f"but holds {listing(array[bad], 5)}."
        )


def aligned(values: Any, name: str, index: pd.Index, *, labelled: bool = True) -> pd.Series:
    """Line numbers up with other data: by label if both sides have labels, else by position."""
    series = numbers(values, name)
    if len(series) != len(index):
        raise InputError(f"{name} has {len(series)} values, but {len(index)} are needed.")
    if not (labelled and has_labels(values)) or series.index.equals(index):
        return series.set_axis(index)
    if not (index.is_unique and series.index.is_unique and index.isin(series.index).all()):
        raise InputError(
            f"The index of {name} does not match that of the other data. Give both the same "
            f"labels, or pass {name}.to_numpy() to pair the values by position."
        )
    return series.reindex(index)


def pairs(x: Any, y: Any, missing: str) -> tuple[pd.Series, pd.Series, np.ndarray]:
    """Line y up with x, by label if both have labels, and mark the pairs that are complete."""
    first, second = numbers(x, called(x, "x")), numbers(y, called(y, "y"))
    by_label = has_labels(x) and has_labels(y) and not _are_halves(first.index, second.index)
    warn_of_total(first.to_numpy(), called(x, "x"))
    second = aligned(second, "y", first.index, labelled=by_label)
    return first, second, complete_rows({called(x, "x"): first, called(y, "y"): second}, missing)


def called(values: Any, argument: str) -> str:
    """Name an argument in a message, with the name of the column that it holds."""
    name = getattr(values, "name", None)
    return f"{argument} ({name!r:.60})" if isinstance(name, str) and name != argument else argument


def _are_halves(first: pd.Index, second: pd.Index) -> bool:
    """Tell whether labels are row numbers of two parts of a long table, which pair in order."""
    are_numbers = first.inferred_type == second.inferred_type == "integer"
    return are_numbers and not first.isin(second).any()


def by_order(values: Any) -> Any:
    """Replace ordered categories that are not numbers by their positions. Leave all else alone."""
    dtype = getattr(values, "dtype", None)
    if not isinstance(dtype, pd.CategoricalDtype) or not dtype.ordered:
        return values
    if holds_numbers(dtype.categories):
        return values
    series = as_series(values, "An ordered Categorical")
    return series.cat.codes.astype(float).where(series.notna()).rename(series.name)


def has_labels(values: Any) -> bool:
    """Tell whether the input carries its own index."""
    return isinstance(values, _LABELLED)


def gaps_in(values: pd.Series) -> np.ndarray:
    """Mark the missing values. On a few floats, NumPy takes a tenth of pandas' time."""
    array = values.values
    is_float = isinstance(array, np.ndarray) and array.dtype.kind == "f"
    return np.isnan(array) if is_float else np.asarray(values.array.isna())


def complete_rows(columns: Mapping[str, pd.Series], missing: str) -> np.ndarray:
    """Mark the rows without gaps; a gap is refused unless ``missing`` is ``"drop"``."""
    choice(missing, "missing", ("raise", "drop"))
    complete = np.ones(len(next(iter(columns.values()))), dtype=bool)
    for name, values in columns.items():
        gaps = gaps_in(values)
        if missing == "raise" and gaps.any():
            raise InputError(
                f"{name} has {gaps.sum()} missing value(s), at {listing(values.index[gaps], 5)}. "
                "Fill them in, or pass missing='drop' to leave those rows out."
            )
        complete &= ~gaps
    if not complete.any():
        raise InputError(f"There are no complete observations of {' and '.join(columns)}.")
    return complete


def probabilities(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return an array of a given shape whose last axis holds probabilities that sum to 1."""
    array = finite(values, name, shape)
    totals = array.sum(axis=-1, keepdims=True)
    if (array < 0).any() or np.abs(totals - 1).max() > 1e-6:
        where = " in each row" if array.ndim > 1 else ""
        raise InputError(
            f"{name} must hold probabilities, none negative, that sum to 1{where}. "
            f"The sums are {listing(totals.ravel().round(6))}."
        )
    return array / totals


def finite(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a new array of finite numbers that has a given shape."""
    try:
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers of the shape {shape}.") from None
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers in the shape {shape}.")
    return array
