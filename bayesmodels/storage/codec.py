"""Values as JSON and plain arrays. Only the types listed here can be written or read back."""

import datetime
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable
from xarray import DataArray

from bayesmodels import priors
from bayesmodels.errors import InputError
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.exploration import Exploration
from bayesmodels.inference.integrals import Integral
from bayesmodels.inputs.samples import Summary
from bayesmodels.models.provenance import Improper, Observations
from bayesmodels.models.recipes import Recipe
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.chains import Settings
from bayesmodels.sampling.graphs import interpret
from bayesmodels.search.enumeration import Enumeration, Scored

# The names and fields of these records are part of the file format.
_RECORDS: dict[str, Any] = {
    record.__name__: record
    for record in (
        *(Enumeration, Estimate, Evidence, Exploration, Improper, Integral, Observations),
        *(Recipe, Scored, Settings, Summary, *priors.Prior.__subclasses__()),
    )
}
_COLLECTIONS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "frozenset": frozenset,
    "set": set,
    "ByName": priors.ByName,
}


class Codec:
    """Turns a value into a tree of ``[kind, ...]`` lists, with its arrays set aside by name."""

    def __init__(self, arrays: dict[str, np.ndarray] | None = None) -> None:
        self.arrays = arrays or {}

    def encode(self, value: Any) -> Any:
        """Return the tree, or raise `InputError` for a value that has none."""
        match value:
            case None | bool() | int() | float() | str():
                return value
            case np.bool() | np.number() | Decimal() | Fraction():
                return value.item() if isinstance(value, np.generic) else float(value)
            case _ if value is pd.NA or value is pd.NaT:
                return None
            case _ if type(value) in _COLLECTIONS.values() or isinstance(value, range):
                kind = "list" if isinstance(value, range) else type(value).__name__
                return [kind, *map(self.encode, value)]
            case Mapping():
                return ["dict", *([self.encode(k), self.encode(v)] for k, v in value.items())]
            case _ if is_dataclass(value) and type(value) in _RECORDS.values():
                parts = {
                    field.name: self.encode(getattr(value, field.name)) for field in fields(value)
                }
                return ["record", type(value).__name__, parts]
            case np.ma.MaskedArray():
                return self.encode(value.tolist())
            case np.ndarray() if value.dtype.kind in "biuf":
                self.arrays[name := f"array_{len(self.arrays)}"] = value
                return ["array", name]
            case np.ndarray() if value.dtype.kind in "OU":
                return ["objects", list(value.shape), *map(self.encode, value.ravel().tolist())]
            case TensorVariable():
                return self._distribution(value)
        return self._pandas(value)

    def _pandas(self, value: Any) -> Any:
        def parts(kind: str, *values: Any) -> list[Any]:
            return [kind, *map(self.encode, values)]

        match value:
            case pd.DataFrame():
                return parts(
                    "frame", value.index, value.columns, [c.array for _, c in value.items()]
                )
            case pd.Series():
                return parts("series", value.array, value.index, value.name)
            case DataArray():
                return self.encode(value.to_series())
            case pd.RangeIndex():
                return parts("range", value.start, value.stop, value.step, value.name)
            case pd.MultiIndex():
                return parts("levels", [value.get_level_values(i) for i in range(value.nlevels)])
            case pd.Index():
                frequency = (
                    None if isinstance(value, pd.PeriodIndex) else getattr(value, "freqstr", None)
                )
                return parts("index", value.array, value.name, frequency)
            case pd.Categorical():
                return parts("factor", value.codes, value.categories, value.ordered)
            case pd.arrays.DatetimeArray() | pd.arrays.TimedeltaArray() | pd.arrays.PeriodArray():
                return parts("times", value.view("i8"), str(value.dtype))
            case pd.arrays.NumpyExtensionArray() if value.dtype.name != "str":
                return self.encode(value.to_numpy())
            case pd.api.extensions.ExtensionArray():
                return self.encode(value.to_numpy(dtype=object, na_value=None))
            case pd.Interval():
                return parts("interval", value.left, value.right, value.closed)
            case datetime.datetime() | datetime.timedelta() | pd.Period() | np.datetime64():
                return parts("first", pd.Index([value]))
            case datetime.date():
                return parts("date", value.isoformat())
        raise InputError(f"a {type(value).__name__} cannot be stored without running code")

    def _distribution(self, dist: TensorVariable) -> list[Any]:
        op = dist.owner.op
        for name in pm.distributions.continuous.__all__:
            if type(op) is getattr(getattr(pm, name), "rv_type", None):
                return ["pymc", name, self.encode(interpret([], op.dist_params(dist.owner))())]
        raise InputError("this PyMC distribution cannot be stored without running code")

    def decode(self, tree: Any) -> Any:
        """Undo `encode`."""
        if not isinstance(tree, list):
            return tree
        match tree:
            case ["dict", *pairs]:
                return {self.decode(key): self.decode(value) for key, value in pairs}
            case ["record", name, parts]:
                return _RECORDS[name](**{key: self.decode(part) for key, part in parts.items()})
            case ["array", name]:
                return self.arrays[name]
            case ["objects", shape, *items]:
                return np.fromiter(map(self.decode, items), object, len(items)).reshape(shape)
        kind, *parts = tree[0], *map(self.decode, tree[1:])
        return _COLLECTIONS[kind](parts) if kind in _COLLECTIONS else _BUILDERS[kind](*parts)


def _index(values: Any, name: Any, frequency: str | None) -> pd.Index:
    index = pd.Index(values, name=name, tupleize_cols=False).infer_objects()
    return type(index)(index, freq=frequency) if frequency else index


def _times(ticks: np.ndarray, dtype: str) -> Any:
    kind = pd.api.types.pandas_dtype(dtype)
    if isinstance(kind, pd.PeriodDtype):
        return pd.arrays.PeriodArray(ticks, dtype=kind)
    return pd.Series(ticks).astype(kind).array


def _pymc(name: str, parameters: list[np.ndarray]) -> TensorVariable:
    if name not in pm.distributions.continuous.__all__:
        raise KeyError(name)
    return getattr(pm, name).rv_op(*parameters)


_BUILDERS: dict[str, Any] = {
    "frame": lambda index, columns, arrays: (
        pd.DataFrame(dict(enumerate(arrays))).set_axis(index).set_axis(columns, axis=1)
    ),
    "series": lambda values, index, name: pd.Series(values, name=name).set_axis(index),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": pd.MultiIndex.from_arrays,
    "index": _index,
    "factor": pd.Categorical.from_codes,
    "times": _times,
    "interval": pd.Interval,
    "first": lambda index: index[0],
    "date": datetime.date.fromisoformat,
    "pymc": _pymc,
}
