"""One or several sequences of numbers or labels, laid end to end."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import as_series, numbers
from bayesmodels.inputs.frames import require_distinct_levels
from bayesmodels.inputs.options import listing
from bayesmodels.inputs.time_series import Clock, require_time_order, without_blank_rows
from bayesmodels.spec.story import counted


@dataclass(frozen=True, eq=False)
class Sequences:
    """Each row is one step. A missing value is NaN; a label is its position among ``labels``."""

    values: np.ndarray
    bounds: np.ndarray
    """Sequence s covers the positions from ``bounds[s]`` up to ``bounds[s + 1]``."""
    indexes: dict[Hashable, pd.Index]
    container: type | None
    """``list`` or ``dict`` if the caller gave several sequences."""
    name: Hashable
    labels: pd.Index | None = None

    @cached_property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @cached_property
    def seen(self) -> np.ndarray:
        """The values that are not missing."""
        return self.values if self.present.all() else self.values[self.present]

    @cached_property
    def index(self) -> pd.Index:
        """The caller's index, beneath the level ``sequence`` if there are several."""
        if self.container is None:
            return self.indexes[0]
        parts = [pd.Series(0, index) for index in self.indexes.values()]
        keys = pd.Index(list(self.indexes), tupleize_cols=False)
        return (
            pd.concat(parts, keys=range(len(keys)), names=["sequence"])
            .rename(dict(enumerate(keys)), level=0)
            .index
        )

    def runs(self, length: int) -> np.ndarray:
        """List the positions that start ``length`` observed steps within one sequence."""
        breaks = np.cumsum(~self.present)
        owner = np.repeat(np.arange(len(self.indexes)), np.diff(self.bounds))
        first = np.flatnonzero(self.present[: max(len(owner) - length + 1, 0)])
        last = first + length - 1
        return first[(breaks[first] == breaks[last]) & (owner[first] == owner[last])]

    @cached_property
    def moves(self) -> tuple[np.ndarray, np.ndarray]:
        """The label before each observed transition, and the label after."""
        firsts = self.runs(2)
        return self.values[firsts].astype(np.int64), self.values[firsts + 1].astype(np.int64)

    @cached_property
    def pair_counts(self) -> np.ndarray:
        """How often the label of each row is followed by that of each column."""
        assert self.labels is not None
        (before, after), k = self.moves, len(self.labels)
        return np.bincount(before * k + after, minlength=k * k).reshape(k, k).astype(float)

    def one(self, key: Hashable | None) -> "Sequences":
        """Return the sequence that has a key or position, or else the last."""
        keys = list(self.indexes)
        if key is not None and key not in keys:
            raise InputError(f"There is no sequence {key!r}. Choose from {listing(keys)}.")
        s = len(keys) - 1 if key is None else keys.index(key)
        values, index = self.values[self.bounds[s] : self.bounds[s + 1]], self.indexes[keys[s]]
        return Sequences(
            values, np.array([0, len(values)]), {0: index}, None, self.name, self.labels
        )

    def head(self, count: int) -> "Sequences":
        """Keep the first steps, taking the sequences one after another."""
        bounds = np.append(self.bounds[self.bounds < count], count)
        parts = zip(self.indexes.items(), np.diff(bounds), strict=False)
        indexes = {key: index[:length] for (key, index), length in parts}
        return replace(self, values=self.values[:count], bounds=bounds, indexes=indexes)

    @cached_property
    def clock(self) -> Clock:
        """The index of one sequence if it is regular, or else its positions."""
        try:
            return Clock.of(self.index)
        except InputError:  # Each row is a step here, so an uneven index is no fault.
            return Clock(self.index, None)

    def future(self, steps: int) -> pd.Index:
        """Continue the clock."""
        return self.clock.following(steps)

    def like(self, values: np.ndarray) -> Any:
        """Give new values the form of these: their indexes, their labels and their gaps."""
        whole = pd.Series(values, name=self.name)
        if self.labels is not None:
            whole = pd.Series(pd.Categorical.from_codes(values, self.labels), name=self.name)
        whole = whole.where(self.present)
        parts = {
            key: whole.iloc[first : first + len(index)].set_axis(index)
            for first, (key, index) in zip(self.bounds, self.indexes.items(), strict=False)
        }
        if self.container is None:
            return parts[0]
        return parts if self.container is dict else list(parts.values())

    def describe(self) -> str:
        gaps, count = len(self.values) - len(self.seen), len(self.indexes)
        text = f"{len(self.values):,} steps" + (f" in {count:,} sequences" if count > 1 else "")
        return text + (f", {gaps:,} of them missing" if gaps else "")

    def in_words(self) -> str:
        """Say in a report how much was observed."""
        gaps, count = len(self.values) - len(self.seen), len(self.indexes)
        text = counted(len(self.seen), "observation")
        text += f" in {counted(count, 'sequence')}" if count > 1 else ""
        return text + (f", with {counted(gaps, 'value')} missing" if gaps else "")


def numeric_sequences(given: Any, name: str) -> Sequences:
    """Read sequences of numbers."""
    parts, container = _split(given, name)
    values = np.concatenate([numbers(part, name).to_numpy() for part in parts.values()])
    return _assemble(values, parts, container, name, None)


def labelled_sequences(given: Any, name: str, known: Any = None) -> Sequences:
    """Read sequences of labels. They are ``known``, a Categorical's, or those seen, sorted."""
    parts, container = _split(given, name)
    whole = pd.concat(parts.values(), ignore_index=True)
    try:
        is_named = known is not None or isinstance(whole.dtype, pd.CategoricalDtype)
        codes, seen = pd.factorize(whole if is_named else whole.mask(whole.isin([""])))
        labels = _labels(whole, seen, known)
        positions = labels.get_indexer(pd.Index(list(seen), dtype=object, tupleize_cols=False))
    except TypeError:
        raise InputError(f"{name} must hold labels such as strings or integers.") from None
    if not is_named:
        require_distinct_levels(labels, name, "make it a Categorical", 3)
    if (positions < 0).any():
        raise InputError(f"{name} holds {listing(seen[positions < 0])}, which states= leaves out.")
    return _assemble(np.append(positions, np.nan)[codes], parts, container, name, labels)


def _labels(whole: pd.Series, seen: pd.Index, known: Any) -> pd.Index:
    if known is not None:
        if not is_list_like(known):
            raise InputError(f"states must list the labels, as in ['dry', 'wet'], not {known!r}.")
        labels = list(known)
    elif isinstance(whole.dtype, pd.CategoricalDtype):
        labels = list(whole.cat.categories)
    else:
        # A gap turns a column of integers into floats.
        labels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in seen]
        labels.sort(key=lambda v: (0, v) if isinstance(v, int | float) else (1, str(v)))
    index = pd.Index(labels, dtype=object, tupleize_cols=False)
    if index.hasnans or not index.is_unique or len(set(map(str, labels))) < len(labels):
        raise InputError(f"The labels must differ, also when printed, but are {listing(labels)}.")
    return index


def _split(given: Any, name: str) -> tuple[dict[Hashable, pd.Series], type | None]:
    if isinstance(given, pd.api.typing.SeriesGroupBy):
        given = dict(iter(given))
    if isinstance(given, Iterator | str):
        given = list(given)
    if isinstance(given, np.ndarray) and given.ndim == 2 and given.shape[1] > 1:
        if given.shape[0] > given.shape[1]:
            raise InputError(
                f"{name} has the shape {given.shape}, so either its rows or its columns could be "
                f"the sequences. Pass one column, list({name}.T) for a sequence in each column, "
                f"or list({name}) for one in each row."
            )
        given = list(given)
    container: type | None = None
    parts: dict[Hashable, Any] = {0: given}
    if isinstance(given, Mapping) and any(map(is_list_like, given.values())):
        container, parts = dict, dict(given)
    elif isinstance(given, list | tuple) and len(given) and is_list_like(given[0]):
        container, parts = list, dict(enumerate(given))
    for key, part in parts.items():
        where = f"{name}[{key!r}]" if container else name
        if not is_list_like(part) or isinstance(part, set | frozenset):
            raise InputError(f"{where} must be a sequence, not {part!r:.40}.")
        parts[key] = series = _in_time_order(as_series(part, where), where, container is not None)
        if series.empty:
            raise InputError(f"{where} is empty.")
    return parts, container


def _in_time_order(series: pd.Series, name: str, is_one_of_several: bool) -> pd.Series:
    """Drop blank rows, and refuse an index that is not known to be in order."""
    # There may be thousands of sequences, and rising numbers or dates need no closer look.
    if series.index.dtype.kind in "iufmM" and series.index.is_monotonic_increasing:
        return series
    series = without_blank_rows(series)
    try:
        require_time_order(series.index, name)
    except InputError as error:
        if not is_one_of_several:
            raise
        raise InputError(
            f"{error} If you sorted a table before grouping it, use reset_index(drop=True) there."
        ) from None
    return series


def _assemble(
    values: np.ndarray,
    parts: dict[Hashable, pd.Series],
    container: type | None,
    name: str,
    labels: pd.Index | None,
) -> Sequences:
    bounds = np.cumsum([0, *map(len, parts.values())])
    indexes = {key: part.index for key, part in parts.items()}
    found = Sequences(values, bounds, indexes, container, next(iter(parts.values())).name, labels)
    if not found.present.any():
        raise InputError(f"Every value of {name} is missing.")
    return found
