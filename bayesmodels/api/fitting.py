"""The verbs that analyse one model."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import replace

import pymc as pm
from xarray import DataTree

from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parsing import parse_hypothesis, read_hypothesis
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.fitting import METHODS, Declared, describe, fit_model, model_evidence
from bayesmodels.inputs.options import Seed, choice, interval_ends, number, seed_value
from bayesmodels.results.classical import Classical
from bayesmodels.results.fit import Fit
from bayesmodels.sampling.progress import showing
from bayesmodels.sampling.settings import Settings


def fit(
    model: pm.Model,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    method: str = "auto",
    progress: bool | None = None,
    target_accept: float | None = None,
    likelihood: str | Iterable[str] = (),
    normalised: str | Iterable[str] = (),
) -> Fit:
    """Find a model's posterior by the fastest method that is right for it.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        From a factory, or any other.
    draws, chains : int
        The draws in each chain, and the number of chains. A sampler that fails its checks draws
        more. An exact fit makes independent draws when its ``idata`` is first read.
    seed : int or numpy.random.Generator, optional
        The same seed gives the same result.
    method : {"auto", "exact", "metropolis", "gibbs", "reversible-jump", "nuts"}
        ``"auto"`` is exact where it can be. Other factory models try their own sampler or
        Metropolis steps, and move to NUTS if those fail their checks. Hand-written and changed
        models go to NUTS.
    progress : bool, optional
        Whether work that lasts over two seconds shows its progress. By default it does in
        terminals and notebooks, and not in pipes.
    target_accept : float, optional
        The acceptance rate that NUTS is tuned to, wherever it runs. By default it is 0.85, and
        rises after a run that fails its checks.
    likelihood, normalised : str or sequence of str
        As for `evidence`. Only evidence and Bayes factors need them.

    Returns
    -------
    Fit

    Notes
    -----
    A fit has its own copy of the model and the data, so ``pm.set_data``, new variables and writes
    to the arrays that were passed do not reach it. ``fit.model`` is still the caller's model, with
    any changes. A table of more than 2²² cells is not copied, as pandas copies it when it is
    written to. Only if it was made with ``copy=False`` can a write to the array behind it reach
    ``sequential``, `simulate`, plots and ``save``. A function given as ``covariance`` is called
    again for new rows.

    A Deterministic with more than 20 elements, and more than there are parameters, is left out of
    the summary. It is in ``fit.idata``, and ``fit.estimate("mu[3]")`` gives an element.

    Examples
    --------
    >>> bm.fit(bm.proportion(26, 100)).method
    'exact'
    """
    settings = Settings.checked(draws, chains, seed)
    if target_accept is not None:
        if not number(target_accept, "target_accept", above=0) < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {target_accept}.")
        settings = replace(settings, target_accept=float(target_accept))
    method, declared = choice(method, "method", METHODS), _declared(likelihood, normalised)
    with showing(progress):
        return Fit(fit_model(model, method, settings, declared=declared))


def _declared(likelihood: str | Iterable[str], normalised: str | Iterable[str]) -> Declared:
    lists = []
    for option, given in ("likelihood", likelihood), ("normalised", normalised):
        names = tuple(given) if isinstance(given, list | tuple | Set | Iterator) else (given,)
        if not all(isinstance(name, str) for name in names):
            raise InputError(f"{option} takes the names of variables, such as ['y'].")
        lists.append(tuple(map(str, names)))
    return Declared(*lists)


def evidence(
    model: pm.Model,
    idata: DataTree | None = None,
    *,
    tolerance: float = 0.02,
    likelihood: str | Iterable[str] = (),
    normalised: str | Iterable[str] = (),
    seed: Seed = None,
) -> Evidence:
    """Find a model's marginal likelihood.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        From a factory, or any model whose free variables are continuous.
    idata : xarray.DataTree, optional
        Posterior draws, from ``pm.sample``, Bambi or a fit. If there are none, or they fail the
        checks or are too few for the tolerance, the model is sampled.
    tolerance : float
        The standard error aimed at in the log. The work is bounded, so read ``error``.
    likelihood : str or sequence of str
        The Potentials that hold data. Any other is part of the prior, which is then normalised.
    normalised : str or sequence of str
        The priors with a custom ``logp`` that you know to integrate to 1.
    seed : int or numpy.random.Generator, optional

    Returns
    -------
    Evidence

    Raises
    ------
    UndefinedBayesFactor
        If the mass of the prior is not known, and cannot be found.

    Examples
    --------
    >>> round(bm.evidence(bm.proportion(26, 100)).log, 4)
    -4.6151
    """
    settings = Settings(seed=seed_value(seed), tolerance=number(tolerance, "tolerance", above=0))
    return model_evidence(model, idata, settings, _declared(likelihood, normalised))


def classical(
    model: pm.Model, hypothesis: str | None = None, *, prob: float = 0.95, **options: object
) -> Classical:
    """Give the frequentist answer for a factory's model, ignoring its prior.

    Parameters
    ----------
    model : pymc.Model
    hypothesis : str, optional
        The null of a test: equalities, or one one-sided inequality.
    prob : float
        The level of the confidence intervals.
    **options
        Proportions take ``interval="wald"`` or ``"exact"``, and hidden Markov models ``starts``,
        ``seed``, ``start``, ``max_iter`` and ``tol``. Mixed models take ``method="reml"`` or
        ``"ml"``, and a meta-analysis also ``"dl"``, and ``test="knha"``.

    Returns
    -------
    Classical

    Examples
    --------
    >>> bm.classical(bm.proportion(26, 100)).table.round(4)
       estimate      se  lower  upper
    p      0.26  0.0439  0.174  0.346
    """
    spec = describe(model)
    if named := spec.named(hypothesis):
        estimates = spec.classical(None, interval_ends(prob), **options)
        estimates = replace(estimates, test=named.test())
    else:
        null = None
        if hypothesis is not None:
            names = spec.parameters, spec.marginal_mean
            hypothesis = read_hypothesis(hypothesis, *names).null or hypothesis
            null = parse_hypothesis(hypothesis, *names)
        estimates = spec.classical(null, interval_ends(prob), **options)
    return Classical(estimates, spec.describe(), hypothesis, prob)
