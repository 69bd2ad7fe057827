"""The factories for one mean and for a difference of means, and their planned studies."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import pairs
from bayesmodels.inputs.options import choice, number
from bayesmodels.models.means.known_sigma import KnownSigmaMean
from bayesmodels.models.means.long_data import (
    is_by_group,
    named_samples,
    read_long_data,
    require_samples,
    table_of_formula,
)
from bayesmodels.models.means.model import Means
from bayesmodels.models.means.samples import (
    Sample,
    Summary,
    difference_name,
    paired_sample,
    read_sample,
    require_variation,
)
from bayesmodels.priors import EffectSize, Flat, Prior
from bayesmodels.spec.factories import factory
from bayesmodels.spec.scalar_priors import FlatPrior, ScalarPrior, scalar_prior
from bayesmodels.spec.studies import (
    LogBayesFactor,
    Simulated,
    Study,
    score_by_spline,
    score_distinct,
)


def _plan_mean(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    return _plan(study, log_bf, normal_mean([0.0, 1.0], **options).spec, is_one_sample=True)


def _plan_difference(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    template = mean_difference([0.0, 2.0], [0.0, 1.0], **options).spec
    return _plan(study, log_bf, template, is_one_sample=len(template.samples) == 1)


@factory("y", planner=_plan_mean)
def normal_mean(
    y: ArrayLike | Summary | str,
    data: pd.DataFrame | None = None,
    *,
    sigma: float | None = None,
    reference: float = 0,
    prior: Prior | TensorVariable | None = None,
    missing: str = "raise",
) -> pm.Model:
    """Model a sample as N(mu, sigma²).

    Parameters
    ----------
    y : array-like, Summary or str
        The observations, their summary statistics, or the name of their column.
    data : pandas.DataFrame, optional
        The table that has that column.
    sigma : float, optional
        The standard deviation, if it is known. Otherwise σ² has the prior 1/σ².
    reference : float
        The value that ``delta = (mu − reference) / sigma`` is measured from: the null value
        under `EffectSize`.
    prior : EffectSize, Flat, Normal, Discrete, Piecewise or a PyMC ``.dist()``, optional
        The prior of ``mu``: by default ``Flat()`` if σ is known, and ``EffectSize()`` if not.
    missing : {"raise", "drop"}
        What to do with missing values.

    Returns
    -------
    pymc.Model
        With the variable ``mu``, and also ``sigma`` and ``delta`` when σ is unknown.

    Examples
    --------
    >>> sleep = bm.datasets.load("sleep")
    >>> fit = bm.fit(bm.normal_mean(sleep.extra[sleep.group == 2]))
    >>> round(fit.bayes_factor("mu = 0").inverse().value, 2)
    10.72
    """
    if data is not None and np.ndim(data) < 2 and not isinstance(data, Mapping):
        raise InputError(
            "normal_mean takes one sample. Give its null value as reference=, or compare two "
            "samples with bm.mean_difference."
        )
    chosen: dict[str, Any] = {}
    if isinstance(y, str):
        y, other = named_samples(y, None, data)
        if other is not None:
            raise InputError(
                "normal_mean takes one column. For two groups, use bm.mean_difference."
            )
        chosen = {"y": y, "data": None}
    elif data is not None:
        raise InputError("With data, y is the name of one of its columns.")
    sample = read_sample(y, "y", missing)
    reference = number(reference, "reference")
    if sigma is None:
        require_variation([sample], equal_variance=True)
        prior = EffectSize() if prior is None else prior
        return build(Means((sample,), "mu", reference, _prior(prior, "mu")), prior=prior, **chosen)
    sigma = number(sigma, "sigma", above=0)
    if isinstance(prior, EffectSize):
        flat = KnownSigmaMean(sample, sigma, FlatPrior(""))
        return build(flat.with_effect(prior, reference), **chosen)
    prior = Flat() if prior is None else prior
    return build(KnownSigmaMean(sample, sigma, scalar_prior(prior, "mu")), prior=prior, **chosen)


@factory("x", "y", planner=_plan_difference)
def mean_difference(
    x: ArrayLike | Summary | str,
    y: ArrayLike | Summary | str | pd.DataFrame | None = None,
    *,
    data: pd.DataFrame | None = None,
    paired: bool = False,
    subject: str | None = None,
    equal_variance: bool = True,
    prior: Prior | TensorVariable | None = None,
    missing: str = "raise",
) -> pm.Model:
    """Model the difference between the means of two normal samples, x minus y.

    Parameters
    ----------
    x, y : array-like or Summary
        The two samples. Or a formula such as ``"len ~ supp"`` and its table, for the first level
        of the factor minus the second: in a Categorical's order, and otherwise sorted.
    data : pandas.DataFrame, optional
        The table of a formula, if it is not given second. Or x and y may name two of its columns.
    paired : bool
        Whether the values come in pairs, so that the model is that of their differences. Two
        Series pair by label, but two parts of a table, with other row numbers, by position.
    subject : str, optional
        With a formula, the column that tells whose each row is. The model is then paired.
    equal_variance : bool
        Whether unpaired samples share one σ. If not, each has its own, and ``delta`` is
        measured in the root of the mean of the two variances.
    prior : EffectSize, Flat, Normal, Discrete, Piecewise or a PyMC ``.dist()``, optional
        The prior of ``difference``; ``EffectSize()`` by default.
    missing : {"raise", "drop"}
        What to do with missing values. Paired data lose whole pairs.

    Returns
    -------
    pymc.Model
        With the variables ``difference``, ``sigma`` and ``delta = difference / sigma``. Unpaired
        samples also have ``mu``, the mean of the two groups weighted by their sizes.

    Notes
    -----
    Unpaired samples have a flat prior on their common level, and each σ² has the prior 1/σ². A
    sample needs two different values.

    A formula's factor may hold text, numbers or booleans, and must have two values. With
    ``subject``, rows pair by that column and never by their order, so each subject needs one row in
    each group.

    `Fit.sequential` takes a table's rows in their order, and its pairs in the order in which the
    subjects first appear. Two separate samples grow in proportion.

    Examples
    --------
    >>> sleep = bm.datasets.load("sleep")
    >>> x, y = sleep.extra[sleep.group == 1], sleep.extra[sleep.group == 2]
    >>> fit = bm.fit(bm.mean_difference(x, y, paired=True))
    >>> round(fit.bayes_factor("delta = 0").inverse().value, 2)
    17.26
    >>> fit = bm.fit(bm.mean_difference("extra ~ group", sleep, subject="ID"))
    >>> round(fit.bayes_factor("delta = 0").inverse().value, 2)
    17.26
    """
    choice(equal_variance, "equal_variance", (True, False))
    choice(paired, "paired", (True, False))
    long_data, chosen = None, {}
    if isinstance(x, str) and not is_by_group(x, y):
        x, y = named_samples(x, y, data)
        data, chosen = None, {"x": x, "y": y, "data": None}
    require_samples(x, y)
    if isinstance(x, str):
        table = table_of_formula(y, data, paired, subject)
        long_data = read_long_data(x, table, subject, missing)
        samples = long_data.samples()
        chosen = {"y": None, "data": table}
    elif y is None or data is not None or subject is not None:
        raise InputError(
            "mean_difference takes two samples, or else a formula such as 'len ~ supp' and a "
            "table. data= goes only with names, and subject= only with a formula. For one sample, "
            "use bm.normal_mean."
        )
    elif paired:
        samples = (_differences(x, y, missing),)
    else:
        samples = read_sample(x, "x", missing), read_sample(y, "y", missing)
    equal_variance = equal_variance or len(samples) == 1
    require_variation(samples, equal_variance)
    prior = EffectSize() if prior is None else prior
    spec = Means(samples, "difference", 0.0, _prior(prior, "difference"), equal_variance, long_data)
    return build(spec, prior=prior, **chosen)


def _prior(prior: Any, name: str) -> EffectSize | ScalarPrior:
    if isinstance(prior, Real | str):
        raise InputError(
            f"{prior!r:.60} is not a prior. For a Cauchy prior on the effect size, pass its scale "
            "to bm.EffectSize: BayesFactor's 'medium' is 0.707, 'wide' 1 and 'ultrawide' 1.414."
        )
    return prior if isinstance(prior, EffectSize) else scalar_prior(prior, name)


def _differences(x: Any, y: Any, missing: str) -> Sample:
    if isinstance(x, Summary) or isinstance(y, Summary):
        raise InputError(
            "Two summaries do not tell how pairs vary. Pass the raw pairs, or give "
            "normal_mean a Summary of their differences."
        )
    first, second, complete = pairs(x, y, missing)
    kept = first[complete]
    sample = paired_sample(difference_name(x, y), kept.to_numpy(), second.to_numpy()[complete])
    return replace(sample, source=kept, dropped=int((~complete).sum()))


def _plan(study: Study, log_bf: LogBayesFactor, template: Any, is_one_sample: bool) -> Simulated:
    """Simulate normal samples of each size, in each group, through their running sums."""
    name = template.parameters.labels[0]
    reference = getattr(template, "reference", 0.0)
    is_known = "sigma" not in template.parameters.variables
    if is_known:
        study.require([name])
    else:
        study.require(["delta"], ["delta", "sigma"], [name, "sigma"])
    sigma = np.full(study.simulations, template.sigma if is_known else 1.0)
    if "sigma" in study.truth:
        sigma = study.numbers("sigma")
    if (sigma <= 0).any():
        raise InputError("The true sigma must be above 0.")
    theta = (
        study.numbers(name) if name in study.truth else reference + study.numbers("delta") * sigma
    )
    truth = {"mu": 0 * theta, name: theta, "delta": (theta - reference) / sigma}
    if not is_known:
        truth["sigma"] = sigma if template.equal_variance else sigma[:, None]

    groups = 1 if is_one_sample else 2
    arms = study.arms(groups)
    sizes, steps = arms.T[:, None], study.steps(groups).T[:, None]
    shape = groups, study.simulations, len(arms)
    sums = study.rng.normal(0, np.sqrt(steps), shape)
    added = np.maximum(steps, 1)  # A group that does not grow has sums of 0.
    within = 2 * study.rng.gamma((added - 1) / 2, size=shape)
    means = sums.cumsum(axis=2) / sizes
    squares = sigma[:, None] ** 2 * ((within + sums**2 / added).cumsum(axis=2) - sizes * means**2)
    means *= sigma[:, None]
    means[0] += theta[:, None]

    def score(ns: np.ndarray, *statistics: float) -> float:
        pairs = zip(statistics[::2], statistics[1::2], strict=True)
        samples = tuple(Sample("y", int(n), *pair) for n, pair in zip(ns, pairs, strict=True))
        return log_bf(
            replace(template, sample=samples[0]) if is_known else replace(template, samples=samples)
        )

    gaps = means[0] - means[1:].sum(axis=0) - reference
    if is_known:
        logs = [score_by_spline(gaps[:, i], partial(score, n), 0.0) for i, n in enumerate(arms)]
    elif isinstance(template.prior, EffectSize) and template.equal_variance:
        # Only the standardised gap matters, so the groups can share one unit of spread.
        effects = reference + gaps / np.sqrt(squares.sum(axis=0))
        share = 1 / len(means)
        rest = [0.0, share] * (len(means) - 1)
        logs = [
            score_by_spline(effects[:, i], partial(score, n), share, *rest)
            for i, n in enumerate(arms)
        ]
    else:
        pairs = [part for group in zip(means, squares, strict=True) for part in group]
        statistics = np.stack([*np.broadcast_to(sizes, shape), *pairs], axis=2)
        logs = list(score_distinct(statistics, lambda row: score(row[:groups], *row[groups:])).T)
    return np.column_stack(logs), template, truth
