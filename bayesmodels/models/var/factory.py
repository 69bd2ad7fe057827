"""The factory of vector autoregressions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from bayesmodels import priors
from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError
from bayesmodels.inputs.options import listing, whole_number
from bayesmodels.inputs.time_series import Clock
from bayesmodels.models.var import shapes
from bayesmodels.models.var.inputs import read_table
from bayesmodels.models.var.lags import LagRegression
from bayesmodels.models.var.minnesota import DEFAULT_TIGHTNESS, Hyperparameters
from bayesmodels.models.var.model import Var
from bayesmodels.numerics.arrays import Array
from bayesmodels.spec.factories import factory
from bayesmodels.spec.scalar_priors import ScalarPrior, scalar_prior

_MAX_SERIES = 40
_MAX_LAGS = 60
# Series × lags: the coefficients in one equation.
_MAX_WIDTH = 400
# Rows × series × lags: 800 MB.
_MAX_CELLS = 100_000_000
# After the first lags. With fewer, not even a series' own first lag leaves errors to scale by.
_MIN_ROWS = 4


@factory("data")
def var(
    data: pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike,
    lags: int,
    *,
    prior: priors.Minnesota | None = None,
) -> pm.Model:
    """Model several series, each by a regression on the recent past of them all.

    Parameters
    ----------
    data : pandas.DataFrame, mapping or array-like
        A column for each series, in levels or as growth rates, and a row for each time. Rows with
        gaps are dropped from the two ends. Impulse responses take the columns' order by default.
    lags : int
        How many earlier rows each row depends on. For `bayesmodels.select`, the most to try.
    prior : Minnesota, optional
        ``Minnesota()`` by default.

    Returns
    -------
    pymc.Model
        With ``coefficients[lag, equation, series]``, ``intercept``, ``covariance`` and
        ``tightness``. In a hypothesis, ``a:b`` is every lag of b in the equation of a, and
        ``lag[2]`` is every coefficient of that lag.

    Notes
    -----
    Each row is ``intercept`` + Σ ``coefficients[lag]`` · (the row so many steps before) + a normal
    error with the matrix ``covariance``. The first ``lags`` rows are taken as given, and at least
    four more are needed. A gap inside the series is refused, as is a column that follows exactly
    from the rest. The printout leaves out the covariance, which `Fit.summary` has.

    A null keeps the priors on the covariance and the tightness and, given those, conditions the
    coefficients' prior on its equalities. Under a tightness near 0, both hypotheses hold the
    coefficients near 0, so the Bayes factor is near 1 whatever the p-value. Equalities must say the
    same of each equation that they involve, so ``"a:b = 0, b:a = 0"`` is refused. They cannot be
    mixed with inequalities, nor be about intercepts or covariances.

    The plots are ``"forecast"``, ``"impulse_response"``, ``"variance_decomposition"`` and
    ``"residuals"``. They show the first 12 series, or the first 6 series and shocks, unless
    ``series=`` and ``shocks=`` choose others. Bands hold at each step separately, and long horizons
    use fewer draws, down to 200.

    `classical` gives least squares, with statsmodels' F test and information criteria. `stepwise`
    and ``score="bic"`` use least squares too.

    Examples
    --------
    >>> macro = bm.datasets.load("us_macro")
    >>> fit = bm.fit(bm.var(macro[["infl", "unemp", "tbilrate"]], 4))
    >>> fit.bayes_factor("tbilrate:infl != 0").log > 0
    True
    """
    prior = priors.Minnesota() if prior is None else prior
    if not isinstance(prior, priors.Minnesota):
        raise InputError(f"The prior of a VAR must be a bm.Minnesota, not {prior!r:.60}.")
    lags = whole_number(lags, "lags", most=_MAX_LAGS)
    table, kept = read_table(data)
    series = table.iloc[kept]
    (rows, size), names = series.shape, series.columns.tolist()
    whole_number(size, "The number of series, which are the columns of data,", most=_MAX_SERIES)
    whole_number(size * lags, "Series × lags", most=_MAX_WIDTH)
    whole_number(rows * size * lags, "Rows × series × lags", most=_MAX_CELLS)
    if rows < lags + _MIN_ROWS:
        raise InputError(f"With lags={lags} a VAR needs {lags + _MIN_ROWS} rows, not {rows}.")
    if constant := [name for name in names if not np.ptp(series[name].to_numpy()[lags:])]:
        raise InputError(f"A series must vary, and {listing(constant)} does not. Drop it.")
    clock = Clock.of(series.index, "data")
    regression = LagRegression.of(series.to_numpy(), lags)
    numbers = _hyperparameters(prior, regression, names)
    spec = Var(series.set_axis(clock.index), clock, regression, prior, numbers, len(table) - rows)
    # What the data chose stays out of the recipe, so that a back-test chooses it afresh.
    return build(spec, prior=prior)


def _hyperparameters(
    prior: priors.Minnesota, regression: LagRegression, names: list[str]
) -> Hyperparameters:
    if prior.variances is None:
        scale = regression.error_scale(names)
    elif isinstance(prior.variances, priors.ByName) or np.array(prior.variances).ndim < 2:
        scale = np.diag(_by_series(prior.variances, "variances", names))
    elif len(scale := np.array(prior.variances)) != len(names):
        raise InputError(f"Minnesota's variances must have a row for each of {len(names)} series.")
    if prior.own_lag is None:
        own_lag = (regression.persistence() > 0.5).astype(float)
    else:
        own_lag = _by_series(prior.own_lag, "own_lag", names)
    tightness, decay = _tightness(prior.tightness), 2.0 if prior.decay is None else prior.decay
    plain = Hyperparameters(own_lag, scale, tightness, decay, prior.intercept_variance)
    return shapes.choose(prior, regression, plain)


def _tightness(given: priors.Prior | float | None) -> ScalarPrior | float:
    if given is None:
        return DEFAULT_TIGHTNESS
    if not isinstance(given, priors.Prior):
        return given
    found = scalar_prior(given, "tightness")
    if found.support != (0, np.inf):
        raise InputError(
            f"The tightness takes a number, or a prior on all the positive numbers such as "
            f"bm.HalfCauchy(0.5), not {given!r}."
        )
    return found


def _by_series(values: priors.ByTerm, setting: str, names: list[str]) -> Array:
    if isinstance(values, priors.ByName):
        if set(named := dict(values)) != set(names):
            raise InputError(f"Minnesota's {setting} must name just the series {listing(names)}.")
        return np.array([named[name] for name in names])
    if (given := np.array(values, dtype=float)).ndim and given.size != len(names):
        raise InputError(f"Minnesota's {setting} needs one number, or {len(names)}: one a series.")
    return np.broadcast_to(given, len(names))
