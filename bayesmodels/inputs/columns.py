"""Samples that are named as columns of a table, as R's and pingouin's tests take them."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import holds_numbers
from bayesmodels.inputs.frames import as_frame, blank_rows, without_blank_text
from bayesmodels.inputs.options import suggestion

# Beside a column with more distinct values than this, one with two is on another scale.
_MANY_VALUES = 10
_NAME = re.compile(r"`([^`]+)`|([^\s~+`][^~+`]*)")


def names_in(first: str, second: Any, data: Any) -> tuple[list[str], pd.DataFrame]:
    """Read two names, one, or a formula that only lists some; and the table, second or ``data``."""
    texts = [first, second] if isinstance(second, str) else [first]
    tables = [each for each in (second, data) if each is not None and not isinstance(each, str)]
    if len(tables) != 1:
        raise InputError(
            f"{first!r:.60} names columns, so it needs one table, as data=. Otherwise pass the "
            "values themselves, such as data['score']."
        )
    frame = as_frame(tables[0], copy=False)
    if len(texts) == 1 and "~" in first and first not in frame.columns:
        listed = (quoted or bare.strip() for quoted, bare in _NAME.findall(first))
        texts = [name for name in listed if name != "1"]
    return texts, frame


def named_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[pd.Series]:
    """Look columns up, without the rows that are empty right across the table."""
    for name in names:
        if name not in frame.columns:
            advice = suggestion(name, frame.columns)
            if re.search(r"[(~*/]| - ", name):
                advice = "This test reads bare names only, so compute it as a column first."
            raise InputError(f"{name!r:.60} is not a column. {advice}")
    columns = [without_blank_text(frame[name]) for name in names]
    if all(column.hasnans for column in columns):
        is_filled = ~blank_rows(frame)
        return [column[is_filled] for column in columns]
    return columns


def looks_like_groups(values: Any, beside: Any) -> bool:
    """Tell whether a table's column seems to sort another's rows into groups, and be no sample."""
    if not (isinstance(values, pd.Series) and isinstance(beside, pd.Series)):
        return False
    if not values.index.equals(beside.index) or not holds_numbers(beside):
        return False
    if not holds_numbers(values):
        return values.nunique() == 2
    return len(values.unique()) == 2 and beside.nunique() > _MANY_VALUES
