"""Series in time: evenly spaced values, the index that continues them, and their regressors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import aligned, has_labels, numbers
from bayesmodels.inputs.frames import as_frame
from bayesmodels.inputs.options import listing

_WAYS_OUT = (
    "Put NaN at the absent times, as y.asfreq(...) or y.reindex(...) does, or pass y.to_numpy() "
    "if the values are consecutive steps."
)


@dataclass(frozen=True, eq=False)
class Clock:
    """An evenly spaced index and its step, which is None for labels that are not times."""

    index: pd.Index
    step: Any

    @classmethod
    def of(cls, index: pd.Index) -> "Clock":
        """Find the step, and refuse times that repeat, go back or skip."""
        if isinstance(index, pd.RangeIndex) and index.step > 0:
            return cls(index, index.step)
        times = _as_times(index)
        if times.has_duplicates:
            twice = listing(map(str, times[times.duplicated()].unique()), 3)
            raise InputError(f"The index of y repeats {twice}. Keep one value for each time.")
        is_dated = isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex)
        if not (is_dated or isinstance(times, pd.PeriodIndex) or times.dtype.kind in "iuf"):
            return cls(index, None)
        if not times.is_monotonic_increasing:
            raise InputError("The index of y is not in order of time. Use y.sort_index().")
        if len(times) < 3:
            return cls(index, None)
        step = _frequency(times) if is_dated else _even_step(times)
        if step is None:
            raise InputError(f"The index of y skips some times, or is uneven. {_WAYS_OUT}")
        return cls(times, step)

    def following(self, steps: int) -> pd.Index:
        """Continue the index. Labels that are not times are continued by position."""
        index, ahead = self.index, np.arange(1, steps + 1)
        if self.step is None:
            return pd.RangeIndex(len(index), len(index) + steps)
        if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
            span = pd.date_range if isinstance(index, pd.DatetimeIndex) else pd.timedelta_range
            return span(index[-1], periods=steps + 1, freq=self.step, name=index.name)[1:]
        return pd.Index(index[[-1] * steps] + self.step * ahead, name=index.name)


def _as_times(index: pd.Index) -> pd.Index:
    """Read dates that are stored as objects or as ISO text."""
    kind = infer_dtype(index)
    is_iso = kind == "string" and index.str.match(r"\d{4}-\d\d(-\d\d|$)").all()
    if is_iso or kind in ("date", "datetime"):
        try:
            return pd.DatetimeIndex(index)
        except ValueError:
            pass
    return index


def _frequency(times: pd.Index) -> Any:
    if found := times.freq or type(times)(times, freq="infer").freq:
        return found
    if isinstance(times, pd.DatetimeIndex) and times.day.nunique() == 1:
        months = _even_step(12 * times.year + times.month)  # Such as the 15th of each month.
        return pd.DateOffset(months=int(months)) if months else None
    return None


def _even_step(times: pd.Index) -> Any:
    is_period = isinstance(times, pd.PeriodIndex)
    gaps = np.diff(times.asi8 if is_period else times.to_numpy())
    if gaps.dtype.kind == "f":
        return gaps.mean() if np.ptp(gaps) <= 0.02 * gaps.mean() else None
    return None if np.ptp(gaps) else int(gaps[0]) // (times.freq.n if is_period else 1)


def read_regressors(exog: Any, index: pd.Index, labelled: bool) -> pd.DataFrame:
    """Return complete columns of floats on an index. Unnamed ones are x1, x2, ..."""
    is_labelled = isinstance(exog, pd.Series | pd.DataFrame) or (
        isinstance(exog, Mapping) and any(map(has_labels, exog.values()))
    )
    if isinstance(exog, pd.Series):
        exog = exog.to_frame("x1" if exog.name is None else exog.name)
    elif not isinstance(exog, pd.DataFrame | Mapping):
        try:
            exog = pd.DataFrame(exog).rename(columns=lambda j: f"x{j + 1}")
        except (ValueError, TypeError):
            raise InputError("exog must be a table, a Series or an array of columns.") from None
    frame, columns = as_frame(exog, "exog"), {}
    for name in frame.columns:
        where = f"Column {name!r} of exog"
        values = aligned(frame[name], where, index, labelled=labelled and is_labelled)
        if values.isna().any():
            raise InputError(
                f"{where} is missing at {listing(map(str, index[values.isna()]), 5)}. "
                "Only y may have gaps: fill these in."
            )
        columns[name] = values.to_numpy()
    return pd.DataFrame(columns, index=index)


def read_series(y: Any, exog: Any) -> tuple[np.ndarray, Clock, pd.DataFrame]:
    """Return a series from its first value on, its clock, and its regressors."""
    series = numbers(y, "y")
    values = series.to_numpy(copy=True)
    if np.isnan(values).all():
        raise InputError("y has no values.")
    clock, first = Clock.of(series.index), int(np.isnan(values).argmin())
    if exog is None:
        regressors = pd.DataFrame(np.empty((len(values), 0)))
    else:
        regressors = read_regressors(exog, series.index, has_labels(y))
    return values[first:], clock, regressors.iloc[first:]
