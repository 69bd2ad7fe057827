"""Tables as people keep them, turned into the few column types that formulas need."""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import holds_numbers, numbers, to_pandas
from bayesmodels.inputs.options import listing

_MAX_REMEMBERED_LEVELS = 100
"""A column with more is tidied afresh each time, which keeps the memory of levels small."""


def as_frame(data: Any, name: str = "data", *, copy: bool = True) -> pd.DataFrame:
    """View a DataFrame or a mapping of columns as a DataFrame with distinct text names.

    Without ``copy`` the view may be ``data`` itself, and so must never be assigned to.
    """
    data = to_pandas(data)
    if isinstance(data, Mapping):
        try:
            single_row = all(np.ndim(column) == 0 for column in data.values())
            data = pd.DataFrame([data] if single_row else dict(data))
        except ValueError as error:
            raise InputError(f"The columns of {name} do not form a table: {error}") from None
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"{name} must be a DataFrame, not {type(data).__name__}.")
    names = data.columns.tolist()
    if data.columns.dtype == "str" and data.columns.name is None and set(map(type, names)) == {str}:
        frame = data.copy(deep=False) if copy else data
    else:
        names = [str(name) for name in names]
        frame = data.set_axis(names, axis="columns")
    if len(set(names)) < len(names):
        twice = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"{name} has more than one column named {listing(twice)}. Rename them.")
    if len(frame) == 0:
        raise InputError(f"{name} has no rows.")
    return frame


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    """Mark rows that are empty right across a table, as spreadsheets leave them.

    In a table of one column such a row may as well be a missing value, so it is not marked.
    """
    blank = np.full(len(frame), frame.shape[1] > 1)
    for name in frame.columns:
        if not blank.any():
            break
        blank &= without_blank_text(frame[name]).isna().to_numpy()
    return blank


def without_blank_text(values: pd.Series) -> pd.Series:
    """Turn cells that hold only white space into missing values."""
    if values.dtype.kind in "biufcmM":
        return values
    is_factor = isinstance(values.dtype, pd.CategoricalDtype)
    distinct = values.dtype.categories if is_factor else values.unique()
    blanks = [v for v in distinct.tolist() if isinstance(v, str) and not v.strip()]
    return values.mask(values.isin(blanks)) if blanks else values


def tidy_column(values: pd.Series, *, as_factor: bool) -> pd.Series:
    """Return a column as floats, or as a categorical if it is a factor. Gaps stay."""
    column = _remembered(values, as_factor)
    if column is None:
        return _tidy(values, as_factor)
    return pd.Series(column, values.index, name=values.name, copy=False)


def tidy_array(values: pd.Series, *, as_factor: bool) -> pd.Categorical | np.ndarray:
    """Return the values of `tidy_column`, which for a few rows take less time than a Series."""
    column = _remembered(values, as_factor)
    return _tidy(values, as_factor).values if column is None else column


def _remembered(values: pd.Series, as_factor: bool) -> Any:
    """Tidy a column by its distinct values, or return None if that would be no quicker."""
    is_plain_factor = (
        as_factor and isinstance(values.dtype, np.dtype) and values.dtype.kind in "bif"
    )
    if is_plain_factor or isinstance(values.dtype, pd.StringDtype):
        codes, distinct = values.array.factorize()
        if 0 < len(distinct) <= _MAX_REMEMBERED_LEVELS:
            levels = _tidy_levels(tuple(distinct.tolist()), values.dtype, values.name, as_factor)
            return levels.take(codes, allow_fill=True)
    return None


@lru_cache(maxsize=64)
def _tidy_levels(levels: tuple[Any, ...], dtype: Any, name: Hashable, as_factor: bool) -> Any:
    """Tidy a column's distinct values: once, however many groups of rows have them."""
    return _tidy(pd.Series(levels, dtype=dtype, name=name), as_factor).array


def _tidy(values: pd.Series, as_factor: bool) -> pd.Series:
    where = f"Column {values.name!r}"
    values = without_blank_text(values)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    if holds_numbers(values) or values.array.isna().all():
        if not as_factor:
            return numbers(values, where)
        # A gap turns whole numbers into floats; their levels should not depend on that.
        return values.astype(object).convert_dtypes().astype("category")
    if not as_factor:
        require_text(values, where)
    factor = values.astype("category")
    require_distinct_levels(factor.cat.categories, where, "give the column the dtype 'category'")
    return factor


def require_text(values: pd.Series, where: str) -> None:
    """Refuse a column that would become a factor although it was probably meant as numbers."""
    levels = pd.Series(values.dropna().unique())
    as_factor = f"write C({values.name}) if it is a factor"
    if infer_dtype(levels) != "string":
        raise InputError(
            f"{where} holds {infer_dtype(levels)} values, such as {listing(levels, 3)}. "
            f"Convert it to numbers, or {as_factor}."
        )
    digits = levels.astype(str).str.replace(r"[,\s%$€£]", "", regex=True)
    numeric = pd.to_numeric(digits, errors="coerce").notna()
    if numeric.mean() > 0.5:
        others = f", beside {listing(levels[~numeric], 3)}" if not numeric.all() else ""
        raise InputError(
            f"{where} holds numbers stored as text, such as {listing(levels[numeric], 3)}{others}. "
            f"Convert it with pandas.to_numeric, or {as_factor}."
        )


def require_distinct_levels(levels: pd.Index, where: str, way_out: str, shortest: int = 0) -> None:
    """Refuse levels that are one word typed in two ways.

    Letter case counts in those below the ``shortest`` length, such as the genotypes AA and Aa.
    """
    texts = (_as_read(str(level)) for level in levels.tolist())
    plain = [text.casefold() if len(text) >= shortest else text for text in texts]
    counts = Counter(filter(None, plain))
    if any(alike := [counts[text] > 1 for text in plain]):
        raise InputError(
            f"{where} has the levels {listing(levels[alike])}, which differ only in letter case "
            "or spaces, in final punctuation or in how a character is encoded. Spell each level "
            f"one way or, if they really differ, {way_out}."
        )


def _as_read(text: str) -> str:
    """Strip a label of what a reader would overlook. Signs stay: A+ is not A-."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = "".join(c for c in text if unicodedata.category(c) != "Cf")  # Zero-width marks.
    return " ".join(text.split()).rstrip(" .,;:。")


def conform_column(values: pd.Series, template: pd.Series) -> pd.Series:
    """Give a column of new data the type, and the levels, of the fitted column."""
    where = f"Column {values.name!r} of new_data"
    if not isinstance(template.dtype, pd.CategoricalDtype):
        return numbers(values, where)
    return pd.Series(conform_levels(values.array, template.dtype, where), index=values.index)


def conform_levels(values: Any, dtype: pd.CategoricalDtype, where: str) -> pd.Categorical:
    """Give values the levels of a fitted factor, and refuse any other."""
    labels = np.asarray(values, dtype=object)
    codes = pd.Index(dtype.categories, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    unseen = labels[(codes < 0) & pd.notna(labels)]
    if len(unseen):
        raise InputError(
            f"{where} has the level(s) {listing(pd.unique(unseen))}, which were not in the fitted "
            f"data, so the model has no coefficient for them. It knows {listing(dtype.categories)}."
        )
    return pd.Categorical.from_codes(codes, dtype=dtype)
