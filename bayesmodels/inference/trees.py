"""ArviZ trees: built from draws, and extended with the groups that checks need."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from xarray import Dataset, DataTree

from bayesmodels.backend.forward import parents
from bayesmodels.backend.interpreter import Interpreter, NeedsCompiling, Source
from bayesmodels.models.handwritten.model import Handwritten, coordinates
from bayesmodels.numerics.arrays import Draws, blocks
from bayesmodels.sampling.nuts import draws_in
from bayesmodels.sampling.settings import Settings, Stream
from bayesmodels.spec.base import ModelSpec

# The values of so many draws × observations stay in the processor's cache.
_BLOCK_VALUES = 2**17
_SAMPLED = ("chain", "draw")


def build_tree(
    model: pm.Model,
    draws: Draws,
    chains: int,
    observed: Mapping[str, np.ndarray],
    stats: Draws | None = None,
) -> DataTree:
    """Label draws, which lie chain after chain along their first axis, as ``pm.sample`` does."""
    # ArviZ shows a single observation as an array of one.
    data = {name: np.array(values, ndmin=1) for name, values in observed.items()}
    groups = {
        "posterior": _labelled(model, _by_chain(draws, chains), _SAMPLED),
        "observed_data": _labelled(model, data, ()),
    }
    if stats:
        groups["sample_stats"] = _labelled(model, stats, _SAMPLED)
    if constants := _constant_data(model):
        groups["constant_data"] = _labelled(model, constants, ())
    return DataTree.from_dict(groups)


def _by_chain(draws: Draws, chains: int) -> Draws:
    return {name: a.reshape(chains, -1, *a.shape[1:]) for name, a in draws.items()}


def _constant_data(model: pm.Model) -> Draws:
    """View the model's data, other than the observed, without copying a large design matrix."""
    observed = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    values = {
        v.name: v.get_value(borrow=True) if isinstance(v, SharedVariable) else v.data
        for v in model.data_vars
        if v not in observed and v.owner is None
    }
    return {name: np.broadcast_to(array, array.shape) for name, array in values.items()}


def _labelled(model: pm.Model, arrays: Draws, leading: tuple[str, ...]) -> Dataset:
    # arviz_base.from_dict is no faster (1.2 ms for a small tree, against 1.0 ms), and importing
    # it would add about 75 ms to the first fit.
    variables = {}
    coords: dict[str, Sequence[Hashable]] = {}
    for name, values in arrays.items():
        sampled = dict(zip(leading, map(range, values.shape), strict=False))
        own = {**sampled, **coordinates(model, name, values.shape[len(leading) :])}
        variables[name] = (list(own), values)
        coords |= own
    indexes = {
        dim: pd.Index(labels, tupleize_cols=False).to_numpy() for dim, labels in coords.items()
    }
    return Dataset(variables, indexes, attrs={"inference_library": "bayesmodels"})


def add_predictive_groups(
    idata: DataTree, spec: ModelSpec, model: pm.Model, settings: Settings
) -> None:
    """Add the pointwise log likelihood, and replicates of the data, to a tree."""
    posterior = idata.posterior
    draws = draws_in(posterior.dataset, model.named_vars_to_dims)
    # An average over models leaves out hyperparameters, which the likelihood does not involve.
    absent = [v for v in model.free_RVs if v.name not in draws]
    if absent:
        model = pm.do(model, {v: np.ones(v.type.shape, v.dtype) for v in absent})

    def add(group: str, arrays: Draws | None) -> None:
        if arrays:
            labels = {dim: posterior[dim] for dim in _SAMPLED}
            by_chain = _by_chain(arrays, posterior.sizes["chain"])
            idata[group] = _labelled(model, by_chain, _SAMPLED).assign_coords(labels)

    # NumPy is many times as fast, but only PyMC knows all that a hand-written model may hold.
    if not isinstance(spec, Handwritten):
        if "log_likelihood" not in idata.children:
            add("log_likelihood", spec.log_likelihood(draws) or _observed_at(model, draws, None))
        if "posterior_predictive" not in idata.children:
            add("posterior_predictive", _observed_at(model, draws, settings.rng(Stream.REPLICATES)))
    _add_by_pymc(idata, model, settings.seed)


def _observed_at(model: pm.Model, draws: Draws, rng: np.random.Generator | None) -> Draws | None:
    """Replicate each observed variable by draw or, without ``rng``, give its log likelihood.

    Return None if one has a loop, or depends on another.
    """
    count, results = len(next(iter(draws.values()))), {}
    for rv in model.observed_RVs:
        inputs, value = {v: v.type() for v in parents(model, rv)}, model.rvs_to_values[rv]
        if any(v.name not in draws for v in inputs):
            return None
        (alone,) = graph_replace([rv], inputs, strict=False)
        try:
            function = Interpreter([*inputs.values()], [alone if rng else pm.logp(alone, value)])
        except NeedsCompiling:
            return None
        twice = [np.moveaxis(draws[v.name][[0, 0]], 0, -1) for v in inputs]
        (observed,) = Interpreter([], [value])()
        width = max(function.width(*twice, source=Source(rng, 2) if rng else None), observed.size)
        for part in blocks(count, width, _BLOCK_VALUES):
            length, given = part.stop - part.start, [draws[v.name][part] for v in inputs]
            source = Source(rng, length) if rng else None
            (values,) = function.on_rows(length, *given, source=source)
            if not part.start:
                results[rv.name] = np.empty((count, *values.shape[1:]), values.dtype)
            results[rv.name][part] = values
    return results


def _add_by_pymc(idata: DataTree, model: pm.Model, seed: int) -> None:
    """Add whichever of the two groups is still missing."""
    options = {"model": model, "progressbar": False, "extend_inferencedata": True}
    if "log_likelihood" not in idata.children:
        pm.compute_log_likelihood(idata, **options)
    if "posterior_predictive" not in idata.children:
        known = [variable.name for variable in model.free_RVs]
        # Our distributions draw with NumPy, which Numba would only wrap, slowly and with a warning.
        options["compile_kwargs"] = {"mode": "FAST_COMPILE"}
        pm.sample_posterior_predictive(idata, random_seed=seed, freeze_vars=known, **options)
    # ArviZ's checks need a single observation to be an array of one, and PyMC makes it none.
    for group in "observed_data", "log_likelihood", "posterior_predictive":
        arrays = idata[group].to_dataset()
        for name in [name for name in arrays if set(arrays[name].dims) <= set(_SAMPLED)]:
            arrays[name] = arrays[name].expand_dims({f"{name}_dim_0": [0]}, axis=-1)
        idata[group] = arrays
