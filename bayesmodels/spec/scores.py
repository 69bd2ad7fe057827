"""Scores of predictive distributions against values that the model has not seen.

For a predictive distribution with the density p, independent draws X and X′, and a value y:

    log score = log p(y),    CRPS = E|X − y| − E|X − X′| / 2.

Both are proper: no other distribution does better on average than the true one. A higher log score
is better, and a lower CRPS, which is in the units of y.

References
----------
Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring rules, prediction, and estimation.
Journal of the American Statistical Association 102, 359-378.
"""

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import log_sum
from bayesmodels.spec.posterior import even_levels, summarise_draws


def score_draws(
    observed: pd.Series, simulated: Array, log_densities: Array, means: Array, quantiles: Array
) -> pd.DataFrame:
    """Score each row's mixture over the posterior draws.

    The arrays go by row and draw: a simulated value, the log density of the observed one, and the
    mean. A row whose observed value is missing has no scores.
    """
    y, count = observed.to_numpy(dtype=float), simulated.shape[1]
    errors = np.sort(simulated, axis=1) - y[:, None]
    # In sorted draws, E|X − X′| / 2 is a weighted sum.
    weights = (2 * np.arange(count) - count + 1) / (count * max(count - 1, 1))
    lower, upper = summarise_draws(simulated, quantiles)[:, 2:].T
    table = {
        "observed": y,
        "mean": means.mean(axis=1),
        "lower": lower,
        "upper": upper,
        "log_score": np.where(np.isnan(y), np.nan, log_sum(log_densities) - np.log(count)),
        "crps": np.abs(errors).mean(axis=1) - errors @ weights,
    }
    return pd.DataFrame(table, index=observed.index)


def score_normals(
    observed: pd.Series,
    means: Array,
    sds: Array,
    quantiles: Array,
    rng: np.random.Generator,
    is_log: bool = False,
) -> pd.DataFrame:
    """Score mixtures of normals, which with ``is_log`` are those of the log of each value."""
    y, count = observed.to_numpy(dtype=float)[:, None], means.shape[1]
    simulated = means + sds * special.ndtri(even_levels(count, rng))
    z = ((np.log(y) if is_log else y) - means) / sds
    log_densities = -(z**2 + np.log(2 * np.pi)) / 2 - np.log(sds)
    if is_log:
        simulated, means = np.exp(simulated), np.exp(means + sds**2 / 2)
        log_densities -= np.log(y)
    return score_draws(observed, simulated, log_densities, means, quantiles)


def average_scores(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame | pd.Series:
    """Average the scores of rows within some levels of their index, or over them all.

    The series of a model of several have their own units, so they are always kept apart.
    """
    rows = rows[rows["log_score"].notna()]
    if rows.empty:
        raise InputError("There is nothing to score: all the held-out values are missing.")
    is_covered = rows["observed"].between(rows["lower"], rows["upper"])
    terms = rows[["log_score", "crps"]].assign(
        rmse=(rows["observed"] - rows["mean"]) ** 2,
        coverage=is_covered.astype(float).where(rows["lower"].notna()),
    )
    if rows.index.nlevels > 1 and rows.index.names[-1] == "series":
        by = [*by, "series"]
    averages = terms.groupby(level=by, sort=False).mean() if by else terms.mean()
    averages["rmse"] = np.sqrt(averages["rmse"])
    return averages
