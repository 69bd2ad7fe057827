"""Two samples that are rows of one table, named by a formula such as ``len ~ supp``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError, warn
from bayesmodels.inputs.arrays import complete_rows, holds_numbers
from bayesmodels.inputs.columns import looks_like_groups, named_columns, names_in
from bayesmodels.inputs.formula_text import Formula
from bayesmodels.inputs.formulas import (
    TidyTable,
    formula_for,
    require_no_running_values,
)
from bayesmodels.inputs.frames import as_frame, blank_rows, tidy_array, tidy_column
from bayesmodels.inputs.options import choice, listing, suggestion
from bayesmodels.inputs.variables import Factor, Variable
from bayesmodels.models.linear.responses import with_response
from bayesmodels.models.means.samples import Sample, paired_sample


@dataclass(frozen=True, eq=False)
class LongData:
    """A response, and the rows in which a factor has each of its two levels."""

    parsed: Formula
    values: np.ndarray
    """The response in the rows that are used."""
    levels: list[Any]
    rows: tuple[np.ndarray, np.ndarray]
    """Positions in ``values``. With a ``subject``, the two arrays pair up."""
    subject: str | None
    frame: pd.DataFrame
    used_rows: np.ndarray
    """Which rows of ``frame``, the user's table, make up ``values``."""
    dropped: int

    @property
    def response(self) -> pd.Series:
        return pd.Series(
            self.values, self.frame.index[self.used_rows], name=self.parsed.left[0].name
        )

    @property
    def factor(self) -> Variable:
        return self.parsed.predictors[0]

    @property
    def level_names(self) -> list[str]:
        """The levels for a reader, to whom "1 − 2" would look like a sum."""
        named = self.factor.columns[0] if self.factor.factor_aliases else self.factor.name
        return [level if isinstance(level, str) else f"{named} {level}" for level in self.levels]

    def samples(self) -> tuple[Sample, ...]:
        """Return a sample for each level, or the one sample of the pairs' differences."""
        first, second = (self.values[rows] for rows in self.rows)
        if self.subject is not None:
            return (paired_sample(" − ".join(self.level_names), first, second),)
        return Sample.of(str(self.levels[0]), first), Sample.of(str(self.levels[1]), second)

    def with_samples(self, samples: list[np.ndarray]) -> pd.DataFrame:
        """Return the table that has other `samples`. Pairs keep their second values."""
        values = self.values.copy()
        if self.subject is not None:
            samples = [values[self.rows[1]] + samples[0]]
        for rows, sample in zip(self.rows, samples, strict=False):
            values[rows] = sample
        return with_response(self.frame[self.used_rows], str(self.response.name), values)


def spoken(samples: Sequence[Sample], table: LongData | None) -> Sequence[Sample]:
    """Give the samples of a table's two groups the names that a reader knows them by."""
    if table is None or len(samples) == 1:
        return samples
    named = zip(samples, table.level_names, strict=True)
    return [replace(sample, name=name) for sample, name in named]


def sizes_so_far(samples: Sequence[Sample], table: LongData | None) -> list[np.ndarray]:
    """Count each sample after each step: a table's rows come in order, others in proportion."""
    if table and len(samples) == 2:
        counts = np.arange(1, len(table.values) + 1)
        return [np.searchsorted(rows, counts) for rows in table.rows]
    total = max(sample.n for sample in samples)
    return [-(-np.arange(1, total + 1) * sample.n // total) for sample in samples]


def is_by_group(first: str, second: Any) -> bool:
    """Tell a formula such as ``len ~ supp`` from the names of samples, and from ``len ~ 1``."""
    return not isinstance(second, str) and first.partition("~")[2].strip() not in ("", "1")


def named_samples(first: str, second: Any, data: Any) -> tuple[pd.Series, pd.Series | None]:
    """Look up the one or two columns that hold samples."""
    names, frame = names_in(first, second, data)
    if len(names) not in (1, 2):
        raise InputError(f"Name one column or two, not {first!r:.60}.")
    x, *others = named_columns(frame, names)
    return x, others[0] if others else None


def require_samples(x: Any, y: Any) -> None:
    """Catch a null value, or a column of group labels, in the place of the second sample."""
    if isinstance(y, str) and not isinstance(x, str):
        raise InputError(f"y is the text {y!r:.60}. Give a formula or names first, and then data=.")
    if isinstance(y, Real) and not isinstance(x, str):
        raise InputError(
            f"y is the single number {y:g}. To test one sample against it, pass reference={y:g} to "
            f"bm.normal_mean or bm.rank_test. For a sample of one value, pass [{y:g}]."
        )
    if looks_like_groups(y, x):
        advice = f"To compare its groups, write the formula '{x.name} ~ {y.name}' and its table."
        if not holds_numbers(y):
            raise InputError(f"Column {y.name!r} holds labels, and not a second sample. {advice}")
        warn(f"Column {y.name!r} has only two values, and is taken as a second sample. {advice}")


def table_of_formula(second: Any, data: Any, paired: bool, subject: str | None) -> Any:
    """Return the table that a factory was given with a formula, second or as ``data``."""
    if (second is None) == (data is None):
        raise InputError("A formula needs one table, given second or as data=.")
    if paired and subject is None:
        raise InputError(
            "The order of a table's rows is no safe guide to which of them are pairs. Name the "
            "column that tells whose each row is, as in subject='ID'. For a table with a row for "
            "each pair, name its two columns, as in ('before', 'after', data=data)."
        )
    return data if second is None else second


def read_long_data(formula: str, data: Any, subject: str | None, missing: str) -> LongData:
    """Split a table's response by the two levels of a factor, pairing rows by any ``subject``."""
    frame = as_frame(data, copy=False)
    if subject is not None and not (isinstance(subject, str) and subject in frame.columns):
        raise InputError(
            f"subject={subject!r:.60} is not the name of a column. "
            f"{suggestion(str(subject), frame.columns)}"
        )
    parsed = formula_for(formula, frame, [] if subject is None else [subject])
    _require_one_factor(parsed, formula, subject)
    factor = parsed.predictors[0]
    # A bare column on the right is a factor whatever it holds, as is the subject.
    computed = parsed.left if factor.code is None else parsed.variables
    plain = {name for variable in computed for name in variable.plain_columns}
    names = [*parsed.left[0].columns, *factor.columns, *([] if subject is None else [subject])]
    arrays = {name: tidy_array(frame[name], as_factor=name not in plain) for name in names}

    def series() -> dict[str, pd.Series]:
        return {name: pd.Series(values, frame.index, name=name) for name, values in arrays.items()}

    choice(missing, "missing", ("raise", "drop"))
    wanted, filled = np.ones(len(frame), dtype=bool), len(frame)
    if all(map(_is_whole, arrays.values())):
        table = TidyTable(arrays)
    else:
        wanted = ~blank_rows(frame)
        filled = int(wanted.sum())
        checked = {f"Column {name!r}": values[wanted] for name, values in series().items()}
        wanted[wanted] = complete_rows(checked, missing)
        table = TidyTable.of(series(), wanted)
    levels, codes = _two_levels(factor, table)
    if subject is None:
        rows = np.flatnonzero(codes == 0), np.flatnonzero(codes == 1)
    else:
        is_paired, rows = _pairs(pd.Categorical(table.columns[subject]), codes, subject, missing)
        wanted[wanted] = is_paired
        table = TidyTable.of(series(), wanted)
    dropped = filled - int(wanted.sum())
    if dropped:
        require_no_running_values(parsed.variables, table.frame)
    index = frame.index if wanted.all() else frame.index[wanted]
    return LongData(
        parsed=parsed,
        values=table.response_array(parsed.left[0], index),
        levels=levels,
        rows=rows,
        subject=subject,
        frame=frame,
        used_rows=wanted,
        dropped=dropped,
    )


def _is_whole(values: pd.Categorical | np.ndarray) -> bool:
    """Tell whether a column has no gap and no unused level."""
    if isinstance(values, np.ndarray):
        return not np.isnan(values).any()
    return set(values.codes.tolist()) == set(range(len(values.categories)))


def _require_one_factor(parsed: Formula, formula: str, subject: str | None) -> None:
    is_plain = parsed.has_intercept and not any(variable.lags for variable in parsed.variables)
    if not is_plain or len(parsed.left) != 1 or len(parsed.variables) != 2 or parsed.offsets:
        raise InputError(
            f"Two groups need a formula of the form 'response ~ group', not {formula!r}. "
            "For pairs, add subject=; for more terms, use bm.regression."
        )
    if parsed.predictors[0].name in parsed.left[0].columns:
        raise InputError(f"{parsed.predictors[0].name!r} is on both sides of the formula.")
    if any(subject in variable.columns for variable in parsed.variables):
        raise InputError(
            f"subject={subject!r} tells whose each row is, so it cannot be in the formula."
        )


def _two_levels(factor: Variable, table: TidyTable) -> tuple[list[Any], np.ndarray]:
    """Return the levels in order, and the position among them of each row's."""
    found = table.evaluate(factor, {})
    if type(found) is np.ndarray:
        found = Factor(tidy_column(pd.Series(found, name=factor.name), as_factor=True).array)
    if not isinstance(found, Factor) or (found.values.codes < 0).any():
        raise InputError(f"{factor.name!r} must put each row in one of two groups.")
    groups = found.values if factor.code is None else found.values.remove_unused_categories()
    levels = groups.categories.tolist()
    if len(levels) != 2:
        way_out = "Keep the rows of two of them or, to compare them all, use bm.anova."
        if len(levels) == 1:
            way_out = "For one sample, use bm.normal_mean or bm.rank_test on its values."
        raise InputError(
            f"The comparison needs two groups, but {factor.name!r} has {len(levels):,}: "
            f"{listing(levels, 6)}. {way_out}"
        )
    return levels, groups.codes


def _pairs(
    subjects: pd.Categorical, codes: np.ndarray, name: str, missing: str
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Mark the rows that have a partner, and pair them in the order in which subjects appear."""
    who, labels = subjects.factorize()
    counts = np.bincount(2 * who + codes, minlength=2 * len(labels)).reshape(-1, 2)
    if (is_repeated := (counts > 1).any(axis=1)).any():
        raise InputError(
            f"In column {name!r}, {listing(labels[is_repeated], 5)} have several rows in one "
            "group, so they form no pair. Average each subject's rows in each group first."
        )
    is_whole = counts.all(axis=1)
    if not is_whole.any():
        raise InputError(
            f"No value of {name!r} occurs in both groups, so there are no pairs. For independent "
            "groups, leave out subject= and paired=."
        )
    if missing == "raise" and not is_whole.all():
        raise InputError(
            f"In column {name!r}, {listing(labels[~is_whole], 5)} have a row in only one group. "
            "Add the other, or pass missing='drop' to leave those subjects out."
        )
    is_paired = is_whole[who]
    order = np.lexsort((codes[is_paired], who[is_paired]))
    return is_paired, (order[::2], order[1::2])
