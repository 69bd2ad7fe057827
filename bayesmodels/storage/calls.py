"""The call that a file holds: every default spelled out, and only the data that the model used.

What was used is learnt from the model's design. A row that was left out becomes a blank one, so
that the model still counts it, and a row's label is kept only if it is a time.

A factory that the schema does not list is stored under its own names, with its arguments whole.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import as_series, by_order, has_labels, numbers
from bayesmodels.inputs.formula_text import sides, used_columns
from bayesmodels.inputs.frames import as_frame, without_blank_text
from bayesmodels.inputs.time_series import Clock, as_times
from bayesmodels.models.markov.inputs import Sequences
from bayesmodels.models.means.long_data import LongData
from bayesmodels.models.means.samples import Summary
from bayesmodels.models.var.inputs import read_table
from bayesmodels.spec.factories import Recipe, find_factory
from bayesmodels.storage.codec import Ragged
from bayesmodels.storage.schema import MODELS, Entry

type Arguments = dict[str, Any]

_DROPPED = "(dropped)"
"""A column that tells the rows that were dropped for a gap from those that were blank."""
_IMPOSSIBLE = "(structural zero)"


def stored_call(recipe: Recipe, spec: Any) -> dict[str, Any]:
    """Describe a model in the file's words. ``spec`` is what the recipe's factory made."""
    kind = next((kind for kind, entry in MODELS.items() if entry.maker == recipe.name), recipe.name)
    fields = _entry(kind).fields
    if set(recipe.arguments) != set(fields.values()):
        raise InputError(f"the file format has no entry for this model of {recipe.name}")
    arguments = recipe.arguments
    if kind in DATA:
        arguments = arguments | DATA[kind](arguments, spec)
    return {
        "kind": kind,
        "arguments": {key: arguments[name] for key, name in fields.items()},
        "chosen": [{"terms": list(terms), "score": score} for terms, score in recipe.subsets],
    }


def recipe_of(call: Mapping[str, Any]) -> Recipe:
    """Undo `stored_call`."""
    entry = _entry(call["kind"])
    if call["kind"] not in MODELS and set(call["arguments"]) != set(entry.fields):
        raise InputError(f"the factory {entry.maker} no longer takes the arguments in the file")
    # A file from before an argument was added leaves it at its default.
    given = call["arguments"]
    arguments = {name: given[key] for key, name in entry.fields.items() if key in given}
    subsets = tuple((tuple(each["terms"]), each["score"]) for each in call["chosen"])
    return Recipe(entry.maker, arguments, (), subsets)


def _entry(kind: str) -> Entry:
    """Return the names that the schema fixes for a kind of model, or else its factory's own."""
    if kind in MODELS:
        return MODELS[kind]
    return Entry(kind, {name: name for name in inspect.signature(find_factory(kind)).parameters})


def is_time(index: pd.Index) -> bool:
    """Tell whether labels are dates, periods or durations."""
    return isinstance(as_times(index), pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)


def _row_labels(index: pd.Index) -> pd.Index:
    return index if is_time(index) else pd.RangeIndex(len(index))


def _step_labels(index: pd.Index) -> pd.Index:
    """In a series, evenly spaced numbers such as years are times too: forecasts continue them."""
    try:
        clock = Clock.of(index)
    except InputError:
        return _row_labels(index)
    return _row_labels(index) if clock.step is None else clock.index


def _in_order(values: Any, index: pd.Index) -> np.ndarray:
    """Line up an argument, which a factory has accepted, with the rows that it goes with."""
    series = as_series(values, "An argument")
    if has_labels(values) and not series.index.equals(index) and index.isin(series.index).all():
        series = series.reindex(index)
    return series.to_numpy(dtype=float, na_value=np.nan)


def _proportion(given: Arguments, spec: Any) -> Arguments:
    if spec.groups is None:
        return {"successes": spec.successes.item(), "trials": spec.trials.item()}
    groups = pd.Index([*spec.groups, *[None] * spec.dropped], object, tupleize_cols=False)
    gaps = np.full(spec.dropped, np.nan)
    return {
        "successes": pd.Series(np.append(spec.successes, gaps), pd.CategoricalIndex(groups)),
        "trials": np.append(spec.trials, gaps),
    }


def _sample(given: Any) -> pd.Series | Summary:
    if isinstance(given, Summary):
        return given
    values = numbers(given, "A sample")
    return values.set_axis(_row_labels(values.index))


def _normal_mean(given: Arguments, spec: Any) -> Arguments:
    return {"y": _sample(given["y"])}


def _long_samples(long_data: LongData) -> Arguments:
    """Store the columns of the formula, and a number in place of each subject's name."""
    frame, parsed, subject = long_data.frame, long_data.parsed, long_data.subject
    names = used_columns(parsed.variables, frame.columns)
    if subject is not None:
        numbered = np.zeros(len(frame))
        numbered[long_data.used_rows] = frame[subject][long_data.used_rows].factorize()[0]
        frame = frame.assign(**{subject: numbered})
        names.append(subject)
    used = {name: frame[name] for name in names}
    return {
        "x": parsed.spelled([long_data.factor.text], quoted=True),
        "data": _table(frame, used, long_data.used_rows, long_data.dropped),
    }


def _mean_difference(given: Arguments, spec: Any) -> Arguments:
    if spec.long_data:
        return _long_samples(spec.long_data)
    if not given["paired"]:
        return {"x": _sample(given["x"]), "y": _sample(given["y"])}
    x, y = numbers(given["x"], "x"), given["y"]
    y = _in_order(y, x.index) if has_labels(given["x"]) else numbers(y, "y").to_numpy()
    has_gap = np.isnan(x.to_numpy() + y)
    second = pd.Series(y, x.index, name=getattr(given["y"], "name", None))
    return {"x": _sample(x.mask(has_gap)), "y": _sample(second.mask(has_gap))}


def _rank_test(given: Arguments, spec: Any) -> Arguments:
    if spec.long_data or given["paired"]:
        return _mean_difference(given, spec)
    return {name: _sample(by_order(given[name])) for name in "xy" if given[name] is not None}


def _correlation(given: Arguments, spec: Any) -> Arguments:
    """Store the complete pairs, and after them a blank row for each one that was dropped."""
    if (pairs := spec.pairs) is None:
        return {}
    rows = range(len(pairs.x) + pairs.dropped)
    x, y = (
        pd.Series(values, name=name).reindex(rows)
        for values, name in zip((pairs.x, pairs.y), pairs.names, strict=True)
    )
    if pairs.controls is None:
        return {"x": x, "y": y}
    return {"x": x, "y": y, "given": pairs.controls.apply(_column).reindex(rows)}


def _ab_test(given: Arguments, spec: Any) -> Arguments:
    return _proportion(given, spec.counts)


def _contingency(given: Arguments, spec: Any) -> Arguments:
    rows, columns = (pd.CategoricalIndex(labels) for labels in spec.table.axes)
    table = pd.DataFrame(spec.table.to_numpy(), rows, columns)
    return {"table": table, "sampling": spec.plan, "check_totals": False}


def _loglinear(given: Arguments, spec: Any) -> Arguments:
    """Store the count of each cell, and never the records that were counted."""
    design = spec.design
    counts = design.frame.set_index(list(design.sample))[design.response.name]
    cells = counts.groupby(level=counts.index.names, observed=False).sum(min_count=1).reset_index()
    cells[_IMPOSSIBLE] = cells[counts.name].isna()
    gaps = pd.DataFrame({_IMPOSSIBLE: np.zeros(design.dropped, dtype=bool)})
    return {
        "formula": design.explicit_formula,
        "data": pd.concat([cells, gaps], ignore_index=True),
        "fixed": list(spec.fixed),
        "structural_zeros": _IMPOSSIBLE,
        "check_totals": False,
    }


def _table(
    data: Any, used: Mapping[str, pd.Series], kept: np.ndarray, dropped: int
) -> pd.DataFrame:
    """Gather the columns that were used, with blanks in the rows that were not ``kept``."""
    frame = as_frame(data)
    columns = {}
    for name, values in used.items():
        # A design's own columns may have been mended, or may have been computed, as lags are.
        given = frame[name][kept] if name in frame.columns else values
        columns[name] = _column(given).set_axis(np.flatnonzero(kept))
    table = pd.DataFrame(columns, copy=False).reindex(range(len(kept)))
    if not kept.all():
        table[_DROPPED] = pd.Series(1.0, np.flatnonzero(~kept)[:dropped])
    if is_time(frame.index):
        return table.set_axis(frame.index)
    return table.reset_index(drop=True)


def _column(values: pd.Series) -> pd.Series:
    """Make text a factor, which is short to store, and leave out the levels that are not used."""
    values = without_blank_text(values)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_unused_categories()
    return values.astype("category") if pd.api.types.is_string_dtype(values) else values


def _formula_model(
    given: Arguments, spec: Any, others: Mapping[str, pd.Series] | None = None
) -> Arguments:
    design, index = spec.design, as_frame(given["data"]).index
    used = {name: design.frame[name] for name in design.columns_used_by(spec.design_terms)}
    used |= others or {}
    found = {
        "formula": design.spelled(spec.design_terms),
        "data": _table(given["data"], used, design.used_rows, design.dropped),
    }
    for name in "weights", "trials", "offset", "exposure", "frequencies":
        if given.get(name) is not None and not np.isscalar(given[name]):
            found[name] = np.where(design.used_rows, _in_order(given[name], index), np.nan)
    return found


def _glm(given: Arguments, spec: Any) -> Arguments:
    """Add the predictors of any zero part, and keep an ordinal response's empty categories."""
    design, zero = spec.design, getattr(spec, "zero_design", None)
    if zero is not None:
        found = _formula_model(given, spec, {name: zero.frame[name] for name in zero.used_columns})
        return found | {"zero": "~ " + sides(zero.explicit_formula)[1].strip()}
    found, name = _formula_model(given, spec), design.response.name
    if name in design.frame and getattr(design.frame[name].dtype, "ordered", False):
        found["data"][name] = found["data"][name].astype(design.frame[name].dtype)
    return found


def _multi_output(given: Arguments, spec: Any) -> Arguments:
    system, covariance = spec.system, given["covariance"]
    if np.ndim(covariance) == 3:
        covariance = np.where(system.kept[:, None, None], covariance, np.nan)
    used = {name: d.frame[name] for d in system.designs for name in d.used_columns}
    return {
        "formulas": [design.explicit_formula for design in system.designs],
        "data": _table(given["data"], used, system.kept, system.dropped),
        "covariance": "full" if covariance is None else covariance,
    }


def _arma(given: Arguments, spec: Any) -> Arguments:
    arguments, index = spec.data_arguments(), _step_labels(spec.clock.index)
    # The model starts at the first value that is not missing, and its clock at the first row.
    is_used = np.arange(len(index)) >= spec.exog.first
    for name in "exog", "data":
        if isinstance(table := arguments[name], pd.DataFrame):
            arguments[name] = pd.DataFrame(
                {key: _column(values.where(is_used)) for key, values in table.items()}
            ).set_axis(index)
    return arguments | {"y": arguments["y"].set_axis(index)}


def _var(given: Arguments, spec: Any) -> Arguments:
    """Rows that were cut from the ends become empty, so that the model still counts them."""
    table, kept = read_table(given["data"])
    used = table.reset_index(drop=True).iloc[kept].reindex(range(len(table)))
    return {"data": used.set_axis(_step_labels(table.index))}


def _sequences(data: Sequences) -> pd.Series | Ragged:
    values: Any = data.values
    if data.labels is not None:
        values = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), data.labels)
    indexes = [_step_labels(index) for index in data.indexes.values()]
    if data.container is None:
        return pd.Series(values, indexes[0], name=data.name)
    return Ragged(
        values, indexes, list(data.indexes) if data.container is dict else None, data.name
    )


def _markov_chain(given: Arguments, spec: Any) -> Arguments:
    return {"sequences": _sequences(spec.sequences), "states": spec.state_labels}


def _hmm(given: Arguments, spec: Any) -> Arguments:
    return {"y": _sequences(spec.problem.data)}


def _meta_analysis(given: Arguments, spec: Any) -> Arguments:
    studies = spec.problem.studies
    used, labels = studies.used_rows, _row_labels(given["estimates"].index)
    moderators = None
    if studies.terms:
        names = studies.design.inputs_of(studies.design_terms)
        columns = {name: studies.design.frame[name] for name in names}
        moderators = _table(given["moderators"], columns, used, 0)[names].set_axis(labels)
    return {
        "estimates": pd.Series(np.where(used, given["estimates"], np.nan), labels),
        "se": np.where(used, given["se"], np.nan),
        "moderators": moderators,
    }


DATA: dict[str, Callable[[Arguments, Any], Arguments]] = {
    "proportion": _proportion,
    "normal_mean": _normal_mean,
    "mean_difference": _mean_difference,
    "rank_test": _rank_test,
    "correlation": _correlation,
    "ab_test": _ab_test,
    "contingency": _contingency,
    "loglinear": _loglinear,
    "anova": _formula_model,
    "regression": _formula_model,
    "glm": _glm,
    "ar": _arma,
    "ma": _arma,
    "arma": _arma,
    "var": _var,
    "markov_chain": _markov_chain,
    "hmm": _hmm,
    "meta_analysis": _meta_analysis,
    "multi_output": _multi_output,
}
"""For each kind of model, what takes the place of the arguments that hold its data."""
