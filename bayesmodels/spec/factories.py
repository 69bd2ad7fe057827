"""The registry of factories, and the call that made a model, from which it can be made again."""

import importlib
import inspect
from collections.abc import Callable, Collection, Iterator, KeysView, Mapping, ValuesView
from copy import deepcopy
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorConstant, TensorVariable
from pytensor.tensor.sharedvar import TensorSharedVariable

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import pandas_arguments
from bayesmodels.inputs.calls import misfit
from bayesmodels.priors import Prior

MAX_COPIED_CELLS = 2**22
"""A larger table is left to pandas' copy on write: copying it would outlast its regression."""

_FACTORIES: dict[str, Callable[..., pm.Model]] = {}
"""Every factory whose module has been imported, by name. A file can call nothing else."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """A factory's public name and all its arguments, with the defaults that it settled on."""

    name: str
    arguments: dict[str, Any]
    rows: tuple[str, ...]
    """The arguments that have an entry for each observation, in their order of arrival."""
    subsets: tuple[tuple[tuple[str, ...], str], ...] = ()
    """For a model that selections chose: each one's terms, and the score that it went by."""


def factory[**P](
    *rows: str, ndim_by_row: Mapping[str, int] | None = None, planner: Any = None
) -> Callable[[Callable[P, pm.Model]], Callable[P, pm.Model]]:
    """Register a factory under its name. Its models then keep their `Recipe`, and can be saved.

    Parameters
    ----------
    *rows : str
        The arguments that have an entry for each observation, the data first. One that is given
        as a number, a column's name or None holds for all the rows.
    ndim_by_row : mapping of str to int, optional
        Arguments that go by row only when they have this many dimensions. A covariance with 3
        is one matrix for each row, and with 2 is the same for all.
    planner : Planner, optional
        Lets ``design`` simulate the model; see `studies`.

    Returns
    -------
    callable
        The decorator.
    """

    def decorate(function: Callable[P, pm.Model]) -> Callable[P, pm.Model]:
        name = function.__name__
        signature = inspect.signature(function)
        is_own = function.__module__.startswith("bayesmodels.")
        if not is_own and name in importlib.import_module("bayesmodels").__all__:
            raise InputError(f"bayesmodels already has the name {name!r}. Rename the factory.")

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> pm.Model:
            try:
                given = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise misfit(name, signature, kwargs, str(error)) from None
            converted = pandas_arguments(given.arguments)
            given.arguments.update({key: _private(value) for key, value in converted.items()})
            model = function(*given.args, **given.kwargs)
            given.apply_defaults()
            arguments = dict(given.arguments)
            stacked = [
                key for key, ndim in (ndim_by_row or {}).items() if np.ndim(arguments[key]) == ndim
            ]
            model.recipe = Recipe(name, arguments | model.defaults, (*rows, *stacked))
            return model

        vars(call).update(is_factory=True, planner=planner)
        _FACTORIES[name] = call
        return call

    return decorate


def find_factory(name: str) -> Callable[..., pm.Model]:
    """Return the factory that is registered under a name, or raise `InputError`."""
    package = importlib.import_module("bayesmodels")
    if name in package.__all__:
        getattr(package, name)  # Public names are imported, and so registered, on first use.
    if name not in _FACTORIES:
        raise InputError(
            f"There is no factory named {name!r}. If it is your own, import its module first."
        )
    return _FACTORIES[name]


def planned_factories() -> list[str]:
    """Name the library's factories whose studies ``design`` can simulate."""
    package = importlib.import_module("bayesmodels")
    return [name for name in package.__all__ if getattr(getattr(package, name), "planner", None)]


def _private(value: Any) -> Any:
    """Copy an argument, against the caller's later changes.

    Pandas' copy on write misses one case: a frame made with ``copy=False`` views a caller's array.
    """
    match value:
        case None | bool() | int() | float() | str() | Prior():
            return value
        case pd.Series():
            return value.copy()
        case pd.DataFrame():
            return value.copy(deep=value.size <= MAX_COPIED_CELLS)
        case pd.api.typing.SeriesGroupBy():
            return _private(dict(iter(value)))
        case Mapping():
            return {key: _private(item) for key, item in value.items()}
        case Iterator() | list() | ValuesView():
            return [_private(item) for item in value]
        case KeysView():
            return list(value)
        case tuple() if type(value) is tuple:
            return tuple(_private(item) for item in value)
        case TensorVariable():
            return _frozen(value)
    is_data = hasattr(value, "__array__") or isinstance(value, Collection)
    return deepcopy(value) if is_data else value


def _frozen(dist: TensorVariable) -> TensorVariable:
    """Fix the parameters of a PyMC prior that are shared variables, or views of arrays."""
    inputs = list(graph_inputs([dist]))
    values = {v: v.get_value() for v in inputs if isinstance(v, TensorSharedVariable)}
    values |= {v: v.data.copy() for v in inputs if isinstance(v, TensorConstant) and v.ndim}
    constants = {v: TensorConstant(v.type, value) for v, value in values.items()}
    return graph_replace(dist, constants) if constants else dist
