"""The factory of rank tests, and its planned studies."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import by_order, pairs
from bayesmodels.inputs.formulas import formula_for
from bayesmodels.inputs.frames import as_frame
from bayesmodels.inputs.options import choice, number
from bayesmodels.models.means.long_data import (
    is_by_group,
    named_samples,
    read_long_data,
    require_samples,
    table_of_formula,
)
from bayesmodels.models.means.samples import (
    SUBTRACTION_ERROR,
    Sample,
    Summary,
    difference_name,
    read_sample,
)
from bayesmodels.models.ranks.model import RankTest, rank_likelihood, values_of
from bayesmodels.numerics.arrays import Array
from bayesmodels.priors import EffectSize, Prior
from bayesmodels.sampling.progress import track
from bayesmodels.spec.factories import factory
from bayesmodels.spec.scalar_priors import student_prior
from bayesmodels.spec.studies import LogBayesFactor, Simulated, Study

MAX_VALUES = 50_000
"""At this many values or pairs a Bayes factor takes some seconds, and its log is right to 0.001."""


def _plan(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    """Simulate normal samples, which is no loss: only the order of the values counts."""
    options["reference"] = 0
    template = rank_test([1.0, 4.0], [2.0, 3.0], **options).spec
    study.require(["delta"])
    arms, deltas = study.arms(len(template.samples)), study.numbers("delta")
    _require_size(int(arms[-1].sum()))
    logs = np.empty((len(deltas), len(arms)))
    for i, delta in enumerate(track(deltas, "Simulating studies")):
        values = [study.rng.standard_normal(size) for size in arms[-1]]
        values[0] += delta
        for j, sizes in enumerate(arms):
            heads = [each[:size] for each, size in zip(values, sizes, strict=True)]
            samples = tuple(Sample.of("x", head) for head in heads)
            likelihood = rank_likelihood(heads, 0.0, np.zeros(sizes[0]))
            logs[i, j] = log_bf(replace(template, samples=samples, likelihood=likelihood))
    return logs, template, {"delta": deltas}


@factory(planner=_plan)
def rank_test(
    x: ArrayLike | str,
    y: ArrayLike | str | pd.DataFrame | None = None,
    *,
    data: pd.DataFrame | None = None,
    paired: bool = False,
    subject: str | None = None,
    reference: float = 0,
    prior: Prior | None = None,
    missing: str = "raise",
) -> pm.Model:
    """Compare samples by their ranks: the Bayesian rank-sum and signed-rank tests, exactly.

    Two samples give the rank-sum (Mann–Whitney) test. One sample, or pairs, give the signed-rank
    (Wilcoxon) test. The ranks are taken to be those of normal scores whose means differ
    by ``delta``.

    Parameters
    ----------
    x, y : array-like
        One sample or two, of up to 50,000 values in all. Two independent samples may be ordered
        Categoricals. Or a formula such as ``"len ~ supp"`` and its table, for the first level of
        the factor minus the second.
    data : pandas.DataFrame, optional
        The table of a formula, if it is not given second. Or x and y may name its columns.
    paired : bool
        Whether the values come in pairs, which are matched as in `mean_difference`.
    subject : str, optional
        With a formula, the column that tells whose each row is. The model is then paired.
    reference : float
        The null value of x, or of x − y, in the units of the data.
    prior : EffectSize, StudentT, Cauchy or Normal, optional
        The prior of ``delta``; ``EffectSize()`` by default.
    missing : {"raise", "drop"}
        What to do with missing values. Paired data lose whole pairs.

    Returns
    -------
    pymc.Model
        With the variable ``delta``, the effect size of x − y on the latent scale.

    Notes
    -----
    Tied values may lie in any order. A difference of zero has the lowest rank and an unknown sign,
    whereas `classical` drops it, as R does.

    If two samples do not overlap, or all signs agree, the ranks set no upper limit to the effect.
    The Bayes factor holds, but the far end of the interval comes from the prior, and the mean is
    infinite. The fit says so, and its report gives the median.

    The chance of the observed order is a chain of running integrals. JASP samples this model
    instead, so its Bayes factors vary between runs, and its samplers do not have quite this
    posterior.

    `Fit.check` looks for unequal spreads, or for skew in one sample, and ``fit.plot("data")`` draws
    the distribution functions. `design` fits every simulated study, so start it with
    ``simulations=200`` and a few sizes.

    Examples
    --------
    >>> teeth = bm.datasets.load("tooth_growth")
    >>> fit = bm.fit(bm.rank_test("len ~ supp", teeth))
    >>> round(fit.bayes_factor("delta > 0", against="delta = 0").value, 2)
    1.71
    """
    choice(paired, "paired", (True, False))
    reference = number(reference, "reference")
    prior = EffectSize() if prior is None else prior
    long_data, chosen = None, {}
    if isinstance(x, Summary) or isinstance(y, Summary):
        raise InputError("A summary has no ranks. Pass the values, or use bm.mean_difference.")
    if isinstance(x, str) and not is_by_group(x, y):
        x, y = named_samples(x, y, data)
        data, chosen = None, {"x": x, "y": y, "data": None}
    require_samples(x, y)
    if isinstance(x, str):
        table = table_of_formula(y, data, paired, subject)
        readable = table if subject else _with_ordinal_response(x, table)
        long_data = read_long_data(x, readable, subject, missing)
        samples, chosen = long_data.samples(), {"y": None, "data": table}
        response = long_data.response.to_numpy()
        subtracted = response[long_data.rows[1]] if subject else None
    elif data is not None or subject is not None:
        raise InputError("data= goes only with names, and subject= only with a formula.")
    else:
        samples, subtracted = _read_samples(x, y, paired, missing)

    _require_size(sum(sample.n for sample in samples))
    values = values_of(samples)
    sizes = abs(reference) + (0 * values[0] if subtracted is None else np.abs(subtracted))
    rounding = SUBTRACTION_ERROR * sizes
    spec = RankTest(
        prior=student_prior(prior, "delta"),
        samples=samples,
        reference=reference,
        is_paired=subtracted is not None,
        rounding=rounding,
        likelihood=rank_likelihood(values, reference, rounding),
        long_data=long_data,
    )
    return build(spec, prior=prior, **chosen)


def _read_samples(
    x: Any, y: Any, paired: bool, missing: str
) -> tuple[tuple[Sample, ...], Array | None]:
    """Return the samples and, if the one sample is of differences, what was subtracted."""
    if paired and y is None:
        raise InputError("paired=True needs both x and y. For differences, pass them alone.")
    if paired:
        first, second, complete = pairs(x, y, missing)
        subtracted = second.to_numpy()[complete]
        sample = Sample.of(
            difference_name(x, y), first.to_numpy()[complete] - subtracted, first[complete]
        )
        return (replace(sample, dropped=int((~complete).sum())),), subtracted
    if y is None:
        return (read_sample(x, "x", missing),), None
    first, second = by_order(x), by_order(y)
    if (first is not x or second is not y) and getattr(x, "dtype", 0) != getattr(y, "dtype", 1):
        raise InputError("To be ranked together, x and y need the same ordered categories.")
    return (read_sample(first, "x", missing), read_sample(second, "y", missing)), None


def _with_ordinal_response(formula: str, table: Any) -> pd.DataFrame:
    frame = as_frame(table)
    columns = [name for part in formula_for(formula, frame, []).left for name in part.columns]
    return frame.assign(**{name: by_order(frame[name]) for name in columns})


def _require_size(count: int) -> None:
    if count > MAX_VALUES:
        raise InputError(
            f"A rank test takes at most {MAX_VALUES:,} values or pairs, not {count:,}. At this "
            "size, bm.mean_difference or bm.normal_mean needs no normality to be accurate."
        )
