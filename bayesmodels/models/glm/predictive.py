"""Predictions of a GLM, and its residuals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import require_counts
from bayesmodels.inputs.formulas import Design, read_extra
from bayesmodels.inputs.options import listing
from bayesmodels.models.glm.likelihoods import Likelihood, Outcomes, Rows
from bayesmodels.models.glm.ordinal import Ordinal
from bayesmodels.numerics.arrays import Array, blocks
from bayesmodels.spec.posterior import SUMMARY_COLUMNS, even_levels, summarise_draws
from bayesmodels.spec.scores import score_draws

_BLOCK_VALUES = 2**17
"""The predictions held at once, which then stay in the processor's cache."""
_MAX_REPEATED = 100_000
"""Checks and residuals unfold frequencies into about so many observations at most."""


@dataclass(frozen=True, eq=False)
class GlmDraws:
    """Draws in rows: of the coefficients, and of the extras side by side."""

    beta: Array
    extras: Array


def unfolded(outcomes: Outcomes, matrix: Array, rng: np.random.Generator) -> tuple[Outcomes, Array]:
    """Give each observation a row of its own. Of very many, keep a random sample."""
    if outcomes.frequencies is None:
        return outcomes, matrix
    share = min(max(_MAX_REPEATED, len(matrix)) / outcomes.frequencies.sum(), 1.0)
    kept = rng.binomial(outcomes.frequencies.astype(np.int64), share)
    rows = np.repeat(np.arange(len(matrix)), kept)
    return replace(outcomes.take(rows), frequencies=None), matrix[rows]


def quantile_residuals(
    outcomes: Outcomes, matrix: Array, draws: GlmDraws, rng: np.random.Generator
) -> pd.DataFrame:
    """Tabulate the fitted means and randomised quantile residuals."""
    outcomes, matrix = unfolded(outcomes, matrix, rng)
    likelihood, rows = outcomes.likelihood, outcomes.rows
    eta = (matrix @ draws.beta.mean(axis=0) + outcomes.offset)[None]
    # Cutpoints move with the coefficients, so they are averaged as those are.
    typical = np.mean if likelihood.has_cutpoints else np.median
    extras = typical(draws.extras, axis=0)[None]
    residuals = likelihood.quantile_residuals(outcomes.y, eta, rows, extras, rng)
    table = {
        "fitted mean": likelihood.mean(eta, rows, extras)[0],
        "quantile residual": residuals[0],
    }
    return pd.DataFrame(table)[rows.size > 0]


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows to predict."""

    matrix: Array
    offset: Array
    rows: Rows
    index: pd.Index

    def linear_predictors(self, beta: Array) -> Iterator[tuple[slice, Array]]:
        """Yield some rows at a time, with their linear predictors by draw and row."""
        for part in blocks(len(self.index), len(beta), _BLOCK_VALUES):
            yield part, (self.matrix[part] @ beta.T).T + self.offset[part]  # Rows are contiguous.

    def in_blocks(self, likelihood: Likelihood, beta: Array) -> Iterator[tuple[slice, Array, Rows]]:
        """Add the rows' sizes to `linear_predictors`, and refuse those that give no valid mean."""
        lowest, highest = likelihood.support
        for part, eta in self.linear_predictors(beta):
            if (outside := (eta.min(axis=0) < lowest) | (eta.max(axis=0) > highest)).any():
                raise InputError(
                    f"At the row(s) {listing(self.index[part][outside], 5)} this link can give a "
                    "mean outside its range, so the model makes no prediction there."
                )
            yield part, eta, self.rows.take(part)


def score_rows(
    likelihood: Likelihood,
    new: NewRows,
    y: pd.Series,
    draws: GlmDraws,
    quantiles: Array,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Score held-out responses, as `scores.score_draws` does."""
    tables = []
    for part, eta, rows in new.in_blocks(likelihood, draws.beta):
        values = np.array(y.iloc[part], dtype=float)
        seen = Outcomes(likelihood, values, rows.size, 0 * values, None, rows.zero_matrix)
        logs = seen.log_densities(eta, draws.extras) + likelihood.constants(values, rows.size)
        simulated = likelihood.draw(eta, rows, draws.extras, rng)
        means = likelihood.mean(eta, rows, draws.extras)
        tables.append(score_draws(y.iloc[part], simulated.T, logs.T, means.T, quantiles))
    return pd.concat(tables)


def predict_rows(
    likelihood: Likelihood,
    new: NewRows,
    draws: GlmDraws,
    quantiles: Array,
    rng: np.random.Generator | None,
) -> pd.DataFrame:
    """Summarise each row's count or value or, if ``rng`` is None, its mean.

    An ordinal response is summarised by its score, and by the probability of each category.
    """
    levels = likelihood.scale.levels if isinstance(likelihood, Ordinal) else ()
    table, extras = np.empty((len(new.index), 4 + len(levels))), draws.extras
    with_errors = (
        likelihood.with_errors(even_levels(len(extras), rng)[:, None], extras) if rng else None
    )
    for part, eta, own in new.in_blocks(likelihood, draws.beta):
        if isinstance(likelihood, Ordinal):
            by_category = likelihood.category_probabilities(eta, extras)
            table[part, 4:] = np.transpose([share.mean(axis=0) for share in by_category])
            if rng:
                scores = np.array(likelihood.scale.scores)
                table[part, :4] = _summarise_shares(scores, table[part, 4:], quantiles)
                continue
        means = likelihood.mean(eta, own, extras).T
        if rng is None:
            table[part, :4] = summarise_draws(means, quantiles)
        elif likelihood.has_trials and (own.size == 1).all():
            shares = np.transpose([1 - (chance := means.mean(axis=1)), chance])
            table[part] = _summarise_shares(np.arange(2), shares, quantiles)
        else:
            values = with_errors(eta) if with_errors else likelihood.draw(eta, own, extras, rng)
            noise = likelihood.variance(eta, own, extras).mean(axis=0)
            table[part] = summarise_draws(values.T, quantiles, means, noise)
    return pd.DataFrame(table, new.index, [*SUMMARY_COLUMNS, *(f"P({level})" for level in levels)])


def _summarise_shares(values: Array, shares: Array, quantiles: Array) -> Array:
    """Summarise increasing values, whose probabilities are in rows. That needs no drawing."""
    mean = shares @ values
    sd = np.sqrt(np.vecdot(shares, (values - mean[:, None]) ** 2))
    places = (shares.cumsum(axis=1)[:, :-1, None] < quantiles).sum(axis=1)
    return np.column_stack([mean, sd, values[places]])


def new_sizes(design: Design, frame: pd.DataFrame, key: str | None) -> np.ndarray:
    """Read the exposure, trials or frequencies of new rows. The last two are 1 if absent."""
    if key is None:
        return np.ones(len(frame))
    name, fitted = design.extra_columns.get(key, key), design.extras.get(key)
    if fitted is None or name not in frame.columns:
        # An exposure of zeros and ones only says which of the fitted rows were observed.
        if key != "exposure" or fitted is None or np.isin(fitted, (0, 1)).all():
            return np.ones(len(frame))
        raise InputError(f"The model has an {key}, so new_data needs the column {name!r}.")
    values = read_extra(name, key, frame)
    if values.isna().any() or (key == "exposure" and (values < 0).any()):
        raise InputError(f"Column {name!r} of new_data has missing or negative values.")
    if key != "exposure":
        require_counts(values, f"Column {name!r} of new_data")
    return values.to_numpy()
