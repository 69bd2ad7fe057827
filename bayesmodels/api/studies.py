"""The verbs that simulate data, fit many groups, and read saved results."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from bayesmodels.errors import InputError
from bayesmodels.inference.batches import fit_groups
from bayesmodels.inference.fitting import METHODS, Fitted, describe
from bayesmodels.inference.planning import Plan
from bayesmodels.inference.simulation import checked_values, overridden, replicate
from bayesmodels.inputs.options import Seed, choice, number, seed_value, whole_number
from bayesmodels.results.curves import Design
from bayesmodels.results.fit import Fit
from bayesmodels.results.fits import Fits
from bayesmodels.results.selection import Selection
from bayesmodels.sampling.progress import showing
from bayesmodels.sampling.settings import Settings
from bayesmodels.spec.factories import planned_factories
from bayesmodels.spec.story import joined
from bayesmodels.spec.studies import describe_truth, read_sizes
from bayesmodels.storage import records
from bayesmodels.storage.files import FilePath

# Each has a Bayes factor at every size, and a few arrays of them are held at once.
_MAX_STUDIES = 10**7
# From a pilot study to a large one.
_USUAL_SIZES = (10, 20, 50, 100, 200, 500)


def simulate(source: pm.Model | Fit, /, *, seed: Seed = None, **values: ArrayLike) -> object:
    """Draw one replicate of the data, from the prior or from the posterior.

    Parameters
    ----------
    source : pymc.Model or Fit
        A model draws its parameters from the prior, and a fit from the posterior.
    seed : int or numpy.random.Generator, optional
    **values
        Parameters to hold fixed, by variable. Those with improper priors must be given.

    Returns
    -------
    object
        Data in the form that the model's factory takes: counts, a Series, a pair of samples, a
        table. Any other PyMC model gives a dict of its observed variables.

    Examples
    --------
    >>> bm.simulate(bm.proportion(0, 50), p=1.0)
    50
    """
    rng = np.random.default_rng(seed_value(seed))
    if not isinstance(source, Fit):
        return replicate(source, describe(source), checked_values(source, values), rng)
    model = source._fitted.own_model
    chosen = rng.integers(len(next(iter(source._draws.values()))))
    given = {name: draws[chosen] for name, draws in source._draws.items()}
    return replicate(
        model, source._fitted.spec, overridden(model, given, checked_values(model, values)), rng
    )


def design(
    factory: Callable[..., pm.Model],
    hypothesis: str,
    *,
    truth: Mapping[str, object],
    sizes: Sequence[int | Sequence[int]] = _USUAL_SIZES,
    against: str | None = None,
    threshold: float = 10,
    stopping: bool = False,
    simulations: int = 1000,
    seed: Seed = None,
    **options: object,
) -> Design:
    """Find the chance of compelling, and of misleading, evidence before collecting any data.

    Parameters
    ----------
    factory : callable
        Any but those of series, systems and log-linear models: ``bm.mean_difference``, say.
    hypothesis, against : str
        As for `Fit.bayes_factor`.
    truth : mapping
        What to simulate from, such as ``{"delta": 0.5}`` or ``{"p": {"A": 0.2, "B": 0.4}}``.
        In place of any number, give a distribution, from which each study draws its own truth:
        a proper prior such as ``bm.Normal(0.5, 0.1)``, a PyMC ``.dist()``, or one of SciPy's.
    sizes : sequence of int or of tuples
        Sample sizes: in each group, or of each total that a table's plan fixes. A tuple such as
        ``(40, 80)`` is one design with unequal groups; ``expected_n`` is then their average.
    threshold : float
        A Bayes factor beyond this, or beyond its reciprocal, counts as a verdict.
    stopping : bool
        Whether the study looks at each size in turn, and stops at its first verdict.
    simulations : int
    seed : int or numpy.random.Generator, optional
    **options
        For the factory, such as ``prior``. A regression needs its ``formula``, and as ``data`` the
        predictors of a few subjects, who are repeated to make up each size.

    Returns
    -------
    Design
        The chances at these sizes. Its ``sample_size`` finds the size for a wanted chance.

    Examples
    --------
    >>> truth = {"delta": 0.5}
    >>> plan = bm.design(bm.mean_difference, "delta = 0", truth=truth, sizes=[20, 300], seed=1)
    >>> plan.table.compelling.round(1).tolist()
    [0.1, 1.0]
    """
    planner = getattr(factory, "planner", None)
    if planner is None:
        names = [f"bm.{name}" for name in planned_factories()]
        known = joined(names, len(names), "or")
        raise InputError(f"design takes a factory itself, uncalled: one of {known}.")
    if not isinstance(truth, Mapping):
        raise InputError(f"truth must be a mapping, such as {{'delta': 0.5}}, not {truth!r:.60}.")
    counts = read_sizes(sizes)
    plan = Plan(
        planner=planner,
        hypothesis=hypothesis,
        against=against,
        truth=dict(truth),
        threshold=number(threshold, "threshold", above=1),
        stopping=choice(stopping, "stopping", (False, True)),
        simulations=whole_number(simulations, "simulations", most=_MAX_STUDIES // len(counts)),
        seed=seed_value(seed),
        options=options,
    )
    table = plan.table(counts)
    rule = "stop at the first" if stopping else "a fixed size; a verdict is a"
    description = {
        "Hypothesis": hypothesis if against is None else f"{hypothesis} against {against}",
        "Truth": ", ".join(f"{name} = {describe_truth(value)}" for name, value in truth.items()),
        "Rule": f"{rule} Bayes factor beyond {threshold:g} or 1/{threshold:g}",
    }
    return Design(table, description, plan)


def fit_each[Key: Hashable, Group](
    factory: Callable[[Group], pm.Model],
    groups: Mapping[Key, Group] | DataFrameGroupBy | SeriesGroupBy,
    *,
    executor: Executor | None = None,
    seed: Seed = None,
    draws: int = 1000,
    chains: int = 4,
    method: str = "auto",
    progress: bool | None = None,
) -> Fits:
    """Fit one kind of model to each of many groups.

    Parameters
    ----------
    factory : callable
        Makes a model from one group's data.
    groups : mapping or pandas groupby
    executor : concurrent.futures.Executor, optional
        Such as a ``ProcessPoolExecutor`` or Dask's ``Client().get_executor()``. The results are
        the same with any number of workers, or with none.
    seed, draws, chains, method, progress
        As for `fit`. Each group's seed follows from this one and the group's key.

    Returns
    -------
    Fits
        A group whose data are refused is in its ``failures``, and does not affect the others.

    Examples
    --------
    >>> sleep = bm.datasets.load("sleep")
    >>> fits = bm.fit_each(bm.normal_mean, sleep.groupby("group").extra)
    >>> fits.bayes_factor("mu = 0").log_bf.round(2).to_dict()
    {1: 0.48, 2: -2.37}
    """
    if not callable(factory) or not isinstance(groups, Mapping | DataFrameGroupBy | SeriesGroupBy):
        raise InputError(
            "fit_each takes a function of one group's data, then a mapping or a groupby."
        )
    settings = Settings.checked(draws, chains, seed)
    items, count = (
        (groups.items(), len(groups)) if isinstance(groups, Mapping) else (groups, groups.ngroups)
    )
    with showing(progress):
        method = choice(method, "method", METHODS)
        return Fits(fit_groups(factory, items, count, method, settings, executor), progress)


def load(path: FilePath) -> Fit | Selection:
    """Read a result that ``save`` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Fit or Selection

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bm.fit(bm.proportion(8, 10)).save(path := pathlib.Path(folder, "fit.nc"))
    ...     round(bm.load(path).probability("p <= 0.6"), 5)
    0.11892
    """
    record = records.load(path)
    return Fit(record) if isinstance(record, Fitted) else Selection(record)
