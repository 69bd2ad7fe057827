"""One-step predictions and forecasts: normal given each draw, and mixed over the draws."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import listing
from bayesmodels.inputs.time_series import read_regressors
from bayesmodels.models.arma.process import Process
from bayesmodels.models.arma.variables import as_rows
from bayesmodels.models.posterior import SUMMARY_COLUMNS, Draws
from bayesmodels.numerics.arma_filter import run_filter
from bayesmodels.numerics.arrays import Array

if TYPE_CHECKING:
    from bayesmodels.models.arma.model import Arma


_MOST_VALUES, _LEAST_DRAWS, _MOST_STEPS = 2**20, 200, 100_000


def thinned(draws: Draws, most: int) -> Draws:
    """Keep at most so many draws, evenly spaced."""
    return {name: values[:: -(-len(values) // most)] for name, values in draws.items()}


def moments(process: Process, draws: Draws, future: Array, recorded: int) -> tuple[Array, Array]:
    """Return the mean and sd of the last values given their past, by time and draw.

    The series is first extended by one missing value for each row of the future's regressors.
    """
    rows, linear, sigma = as_rows(process, draws)
    fixed, design = process.undifferenced(np.vstack([process.exog, future]))
    response = np.append(process.y[process.orders.lost :], np.full(len(future), np.nan)) - fixed
    columns = np.ascontiguousarray(np.column_stack([design, response]))
    difference, means, sds = -process.orders.differencing[1:], [], []
    for part in (slice(start, start + 128) for start in range(0, len(rows), 128)):
        path = run_filter(rows[part], process.form, difference, columns, recorded)[2]
        unforeseen = design[-recorded:, :, None] - path[:, :-2]
        means.append(path[:, -2] + np.einsum("tcd,dc->td", unforeseen, linear[part]))
        sds.append(np.sqrt(path[:, -1]) * sigma[part])
    return fixed[-recorded:, None] + np.hstack(means), np.hstack(sds)


def _summary(means: Array, sds: Array, levels: Array) -> Array:
    """Summarise an equal mixture of normals in each row."""
    mean, sd = means.mean(axis=1), np.sqrt(means.var(axis=1) + np.mean(sds**2, axis=1))
    return np.column_stack([mean, sd, *(_quantile(means, sds, level) for level in levels)])


def _quantile(means: Array, sds: Array, level: float) -> Array:
    """Run Newton's method, and bisect whenever it leaves the bracket."""
    own = means + sds * special.ndtri(level)
    x, low, high = own.mean(axis=1), own.min(axis=1), own.max(axis=1)
    active = np.arange(len(x))
    for _ in range(60):
        at, z = x[active], (x[active, None] - means[active]) / sds[active]
        excess = special.ndtr(z).mean(axis=1) - level
        density = np.mean(np.exp(-(z**2) / 2) / sds[active], axis=1) / np.sqrt(2 * np.pi)
        low[active[excess < 0]], high[active[excess > 0]] = at[excess < 0], at[excess > 0]
        moved = at - excess / np.maximum(density, 1e-300)
        is_inside = (low[active] <= moved) & (moved <= high[active])
        x[active] = np.where(is_inside, moved, (low[active] + high[active]) / 2)
        active = active[~is_inside | (np.abs(excess) > 1e-3 * min(level, 1 - level))]
        if not len(active):
            break
    return x


def predict(model: "Arma", draws: Draws, levels: Array, with_noise: bool) -> pd.DataFrame:
    """Predict each value from those before it. Values that are only given have no prediction."""
    process, index = model.process, model.clock.index
    count = len(process.y) - process.orders.lost - process.given
    draws = thinned(draws, max(_MOST_VALUES // count, _LEAST_DRAWS))
    means, sds = moments(process, draws, process.exog[:0], count)
    table = np.full((len(index), 4), np.nan)
    if with_noise:
        table[-count:] = _summary(means, sds, levels)
    else:
        ends = np.quantile(means, levels, axis=1)
        table[-count:] = np.column_stack([means.mean(axis=1), means.std(axis=1), *ends])
    return pd.DataFrame(table, index=index, columns=SUMMARY_COLUMNS)


def forecast(
    model: "Arma", draws: Draws, steps: int, levels: Array, exog: Any = None, **others: Any
) -> pd.DataFrame:
    """Forecast the series on its own scale."""
    if others:
        raise InputError(f"forecast has no option {listing(others)}. It takes prob and exog.")
    if steps > _MOST_STEPS:
        raise InputError(f"steps can be at most {_MOST_STEPS:,}, not {steps:,}.")
    index = model.clock.following(steps)
    future = _future_regressors(model.columns, exog, index)
    draws = thinned(draws, max(4 * _MOST_VALUES // steps, _LEAST_DRAWS))
    table = _summary(*moments(model.process, draws, future, steps), levels)
    return pd.DataFrame(table, index=index, columns=SUMMARY_COLUMNS)


def _future_regressors(names: tuple[str, ...], exog: Any, index: pd.Index) -> Array:
    if exog is None and not names:
        return np.empty((len(index), 0))
    if not names:
        raise InputError("The model has no regressors, so forecast takes no exog.")
    if exog is None:
        raise InputError(
            f"A forecast needs the future of {listing(names)}: pass exog= with {len(index)} rows."
        )
    is_pandas = isinstance(exog, pd.Series | pd.DataFrame)
    frame = read_regressors(exog, index, is_pandas and bool(exog.index.isin(index).all()))
    if set(names) <= set(frame.columns):
        return frame[list(names)].to_numpy()
    is_unnamed = list(frame.columns) == [f"x{j + 1}" for j in range(len(names))]
    if not is_unnamed:
        raise InputError(f"exog needs the columns {listing(names)}, not {listing(frame.columns)}.")
    return frame.to_numpy()
