"""Applies a formula to a table, for a response, a design matrix and its terms."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import aligned, complete_rows, numbers
from bayesmodels.inputs.expansion import MOST_COLUMNS
from bayesmodels.inputs.formula_text import columns_in, parse_formula, used_columns, wrapped_in_c
from bayesmodels.inputs.frames import as_frame, blank_rows, conform_column, tidy_column
from bayesmodels.inputs.options import listing, suggestion
from bayesmodels.inputs.terms import Term

_FUNCTIONS = {name: getattr(np, name) for name in ("abs", "cos", "log1p", "sin", "sqrt")}
_BASIS_SIZE = r"(?:poly|bs|c[crs])\([^,]*, *(?:(?:df|degree) *= *)?(\d+)"
_SAMPLE_ROWS = 32


@dataclass(frozen=True, eq=False)
class Design:
    """A formula applied to a table. Column 0 is the intercept, if there is one."""

    response: pd.Series
    matrix: np.ndarray
    columns: tuple[str, ...]
    terms: tuple[Term, ...]
    has_intercept: bool
    extras: dict[str, np.ndarray]
    """Weights and the like, row by row."""
    extra_columns: dict[str, str]
    """The columns that the extras came from, for those given by name."""
    dropped: int
    spec: Any = field(repr=False)
    sample: pd.DataFrame = field(repr=False)
    """The first rows of the predictors, which show their types and how they were coded."""
    frame: pd.DataFrame = field(repr=False)
    """The rows of the user's table that the design uses, with all their columns."""

    def formula(self, terms: Iterable[Term]) -> str:
        """Spell out the formula that has the given terms."""
        names = [term.name for term in terms]
        right = " + ".join(names if self.has_intercept else ["0", *names]) or "1"
        return f"{self.response.name} ~ {right}"

    def for_new_rows(self, data: Any, terms: Iterable[Term]) -> tuple[np.ndarray, pd.DataFrame]:
        """Code new rows as the fitted ones were; also return the rows as a table.

        Only the columns behind ``terms`` are needed: the others get a placeholder.
        """
        frame = as_frame(data, "new_data")
        needed = set().union(
            *(columns_in(f, self.sample.columns) for t in terms for f in t.factors)
        )
        if absent := sorted(needed - set(frame.columns)):
            raise InputError(f"new_data lacks the column(s) {listing(absent)}.")
        rows = self.sample.iloc[np.zeros(len(frame), dtype=int)].set_axis(frame.index)
        for name in needed:
            if frame[name].isna().any():
                raise InputError(f"Column {name!r} of new_data has missing values.")
            rows[name] = conform_column(frame[name], self.sample[name]).array
        known = len(self.sample)
        both = pd.concat([self.sample, rows], ignore_index=True)
        matrix = _matrix(_evaluate(self.spec, both).arrays)
        changed = ~np.isclose(matrix[:known], self.matrix[:known], rtol=1e-9, atol=0).all(axis=0)
        if changed.any():
            raise InputError(
                f"{listing(np.array(self.columns)[changed])} depends on all the rows at once, so "
                "it means something else on new ones. Use center() or scale(), which remember "
                "the fitted data, or compute the column beforehand."
            )
        _require_finite(matrix[known:], self.columns, frame.index)
        return matrix[known:], frame


@dataclass(frozen=True, eq=False)
class _Side:
    """One side of a formula, evaluated. ``spec`` codes other rows in the same way."""

    arrays: list[np.ndarray]
    names: tuple[str, ...]
    positions: Mapping[Any, list[int]]
    spec: Any


def read_design(
    formula: str,
    data: Any,
    *,
    missing: str,
    extras: Mapping[str, Any],
    unless_zero: str | None = None,
    other_responses: Collection[str] | None = None,
) -> Design:
    """Apply a formula to a table.

    Parameters
    ----------
    formula, data, missing
        As the user gave them.
    extras
        Further numbers for each row, by argument name: a column name, an array or None.
    unless_zero
        The extra whose zeros take a row out of the data.
    other_responses
        For an equation of a system, the columns that a dot leaves out. The response may then
        have gaps, which stay as NaN.
    """
    frame = as_frame(data)
    by_name = {key: given for key, given in extras.items() if isinstance(given, str)}
    parsed = parse_formula(
        formula, frame.columns, hidden=[*by_name.values(), *(other_responses or ())]
    )
    factors = [factor for side in (parsed.lhs, parsed.rhs) for t in side for factor in t.factors]
    inputs = used_columns([f for term in parsed.rhs for f in term.factors], frame.columns)
    wrapped = {name for factor in factors for name in wrapped_in_c(factor.expr)}
    columns = {
        name: tidy_column(frame[name], as_factor=name in wrapped)
        for name in used_columns(factors, frame.columns)
    }
    extra = {
        key: read_extra(given, key, frame) for key, given in extras.items() if given is not None
    }

    wanted = ~blank_rows(frame)
    if unless_zero in extra:
        wanted &= extra[unless_zero].to_numpy() != 0
    may_lack = [name for name in columns if other_responses is not None and name not in inputs]
    checked = {f"Column {n!r}": v for n, v in columns.items() if n not in may_lack} | extra
    complete = np.ones(wanted.sum(), dtype=bool)
    if checked:
        complete = complete_rows({key: _rows(v, wanted) for key, v in checked.items()}, missing)
    wanted[wanted] = complete
    index = frame.index[wanted]
    table = pd.DataFrame(
        {name: _model_column(_rows(values, wanted)) for name, values in columns.items()},
        copy=False,
    )

    _require_few_columns(parsed.rhs, table)
    if may_lack and (gaps := table[may_lack].isna().to_numpy().any(axis=1)).any():
        # A transform such as center(y) must see the observed values only.
        values = np.full(len(index), np.nan)
        values[~gaps] = known = _response(parsed.lhs, table[~gaps], index[~gaps])
        response = pd.Series(values, index=index, name=known.name)
    else:
        response = _response(parsed.lhs, table, index)
    right = _evaluate(parsed.rhs, table)
    terms = _terms(right.positions)
    _require_distinct(right.names, formula)
    matrix = _matrix(right.arrays)
    _require_finite(matrix, right.names, index)
    return Design(
        response=response,
        matrix=matrix,
        columns=right.names,
        terms=terms,
        has_intercept=any(term.degree == 0 for term in parsed.rhs),
        extras={key: values.to_numpy()[wanted] for key, values in extra.items()},
        extra_columns=by_name,
        dropped=int((~complete).sum()),
        spec=right.spec,
        sample=table.iloc[:_SAMPLE_ROWS].copy()[inputs],
        frame=frame if wanted.all() else frame[wanted],
    )


def read_extra(given: Any, name: str, frame: pd.DataFrame) -> pd.Series:
    """Read an argument that names a column, or holds a number for each row or for all."""
    if isinstance(given, str):
        if given not in frame.columns:
            raise InputError(f"{name}={given!r} is not a column. {suggestion(given, frame)}")
        return numbers(frame[given], f"Column {given!r}")
    return aligned(np.full(len(frame), given) if np.isscalar(given) else given, name, frame.index)


def _rows(values: pd.Series, wanted: np.ndarray) -> pd.Series:
    return values if wanted.all() else values[wanted]


def _model_column(values: pd.Series) -> pd.Categorical | np.ndarray:
    is_factor = isinstance(values.dtype, pd.CategoricalDtype)
    return values.array.remove_unused_categories() if is_factor else values.to_numpy()


def _require_few_columns(terms: Iterable[Any], table: pd.DataFrame) -> None:
    """Refuse a huge design before it is built: a column of identifiers is the usual cause."""
    levels = {
        name: len(dtype.categories)
        for name, dtype in table.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype)
    }
    widths = {}
    for term in terms:
        names = [n for f in term.factors for n in wrapped_in_c(f.expr) or [f.expr] if n in levels]
        widths[str(term)] = math.prod(max(levels[name] - 1.0, 1.0) for name in names)
        for factor in term.factors:
            if basis := re.match(_BASIS_SIZE, factor.expr):
                widths[str(term)] *= float(basis[1])
    if sum(widths.values()) > MOST_COLUMNS:
        widest = max(widths, key=lambda name: widths[name])
        raise InputError(
            f"The formula makes {sum(widths.values()):,.0f} columns, and the limit is "
            f"{MOST_COLUMNS:,}. Its widest term, {widest!r}, makes {widths[widest]:,.0f}."
        )


def _evaluate(spec: Any, table: pd.DataFrame) -> _Side:
    if isinstance(spec, formulaic.SimpleFormula) and (plain := _looked_up(spec, table)):
        return plain
    try:
        with np.errstate(all="ignore"):  # Values that are not finite are reported by name later.
            found = spec.get_model_matrix(table, context=_FUNCTIONS, na_action="ignore")
    except (FormulaicError, ValueError, TypeError) as error:
        raise InputError(f"Cannot apply the formula to the data: {error}") from None
    arrays, spec = [values.to_numpy() for _, values in found.items()], found.model_spec
    return _Side(arrays, tuple(spec.column_names), spec.term_indices, spec)


def _looked_up(terms: Any, table: pd.DataFrame) -> _Side | None:
    """Take terms that are only numeric columns as they are. Formulaic would outlast most fits."""
    names, arrays = [], []
    for factor, *others in (term.factors for term in terms):
        kind = factor.eval_method.value
        if (kind, factor.expr, others) == ("literal", "1", []):
            names.append("Intercept")
            arrays.append(np.ones(len(table)))
        elif kind == "lookup" and not others and (values := table[factor.expr]).dtype == float:
            names.append(factor.expr)
            arrays.append(values.to_numpy())
        else:
            return None
    return _Side(arrays, tuple(names), {term: [j] for j, term in enumerate(terms)}, terms)


def _matrix(arrays: list[np.ndarray]) -> np.ndarray:
    """Move columns into a matrix, letting go of each so that the data are never held twice."""
    matrix = np.empty((len(arrays[0]), len(arrays)), order="F")
    for position in reversed(range(len(arrays))):
        matrix[:, position] = arrays.pop()
    return matrix


def _response(terms: Any, table: pd.DataFrame, index: pd.Index) -> pd.Series:
    name, left = str(terms[0]), _evaluate(terms, table)
    if getattr(left.spec, "factor_contrasts", None) or len(left.arrays) != 1:
        raise InputError(
            f"The response {name!r} must be one column of numbers, not a factor. For a yes-or-no "
            f"response, name the event, as in \"I({name} == 'yes') ~ x\"."
        )
    values = _matrix(left.arrays)
    _require_finite(values, [name], index)
    return pd.Series(values[:, 0], index=index, name=name, copy=False)


def _terms(columns: Mapping[Any, list[int]]) -> tuple[Term, ...]:
    terms = []
    for term, positions in columns.items():
        factors = tuple(factor.expr for factor in term.factors)
        if not positions:
            raise InputError(
                f"The term {str(term)!r} is constant: a factor needs two or more levels. Remove it."
            )
        if term.degree:
            name = factors[0] if len(factors) == 1 else str(term)
            terms.append(Term(name, frozenset(factors), tuple(positions)))
    return tuple(terms)


def _require_distinct(names: tuple[str, ...], formula: str) -> None:
    if len(set(names)) < len(names):
        twice = pd.Index(names)[pd.Index(names).duplicated()]
        raise InputError(
            f"Two terms of {formula!r} would both be called {listing(twice)}. Rename that column."
        )


def _require_finite(matrix: np.ndarray, names: Iterable[str], index: pd.Index) -> None:
    for name, column in zip(names, matrix.T, strict=True):
        if not np.isfinite(column).all():
            rows = listing(index[~np.isfinite(column)], 5)
            raise InputError(
                f"{name!r} is infinite or undefined at row(s) {rows}. "
                "A log or root of a value outside its range is the usual cause."
            )
