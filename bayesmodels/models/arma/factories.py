"""The factories for AR, MA and ARMA models, and their checks of the series."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from bayesmodels import priors
from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError, warn
from bayesmodels.inputs.options import choice, whole_number
from bayesmodels.inputs.time_series import read_series
from bayesmodels.models.arma.exog import TREND, Exog
from bayesmodels.models.arma.lag_polynomials import Orders, inverse_roots
from bayesmodels.models.arma.model import Arma
from bayesmodels.models.arma.prediction import require_positive
from bayesmodels.models.arma.process import Process
from bayesmodels.models.arma.regressors import read_regressor_prior
from bayesmodels.models.linear.coefficients import require_independent
from bayesmodels.numerics.least_squares import DEPENDENT, LeastSquares
from bayesmodels.spec.factories import factory
from bayesmodels.spec.provenance import Observations

# The samplers work in one dimension for each AR or MA coefficient, and slow down with their number.
MAX_COEFFICIENTS = 40
# The filter's state has an element for each step of memory, and its covariance the square of that.
MAX_LAG = 200
# Each difference amplifies the noise, and practice needs two at most, beside a seasonal one.
MAX_DIFFERENCES = 3
# Under a unit root, n (1 − the estimated root) stays below this 99 times in 100 (Dickey-Fuller).
_DICKEY_FULLER = 20
# A short series cannot rule a unit root out, but an estimate farther from 1 does not suggest one.
_MAX_DISTANCE = 0.15


@factory("y", "exog", "data")
def arma(
    y: ArrayLike | pd.Series | str,
    p: int,
    q: int,
    *,
    d: int | tuple[int, int] = 0,
    seasonal: tuple[int, int, int, int] | None = None,
    exog: str | ArrayLike | pd.Series | pd.DataFrame | None = None,
    data: pd.DataFrame | None = None,
    transform: str | None = None,
    mean: bool | None = None,
    likelihood: str = "exact",
    prior: priors.Prior | Mapping[str, priors.Prior | float | None] | None = None,
) -> pm.Model:
    """Model a series as y[t] − mu = Σ ar[i] (y[t−i] − mu) + e[t] + Σ ma[j] e[t−j].

    Parameters
    ----------
    y : array-like or str
        Evenly spaced values, with NaN where one is missing, or the name of a column of ``data``.
        Forecasts continue a pandas index.
    p, q : int
        The numbers of AR and MA lags; for `select`, the largest to consider.
    d : int or (0, 1)
        How often y is differenced first. With 1, ``mu`` is the drift. With (0, 1), `select` weighs
        both, each with and without a ``trend``; the model itself has the difference and the trend.
    seasonal : (P, D, Q, period), optional
        The orders of seasonal polynomials, which multiply the others.
    exog : str, DataFrame, Series or array, optional
        Regressors, or a formula of them such as ``"law + time + season"``. It is then
        y − exog · beta that follows the model. Beside the columns of ``data``, a formula may use
        ``time``, ``season`` and, with dates, ``year``, ``quarter``, ``month``, ``day``,
        ``weekday`` and ``hour``, whose future is known.
    data : DataFrame, optional
        The table of that formula, with a row for each value of y.
    transform : {None, "log"}
        ``"log"`` models log y. Forecasts, scores and evidence are still those of y.
    mean : bool, optional
        False fixes ``mu`` at 0, as for a differenced series without drift. By default there is a
        ``mu`` unless y is differenced twice or more (d + D), where it would bend the trend.
    likelihood : {"exact", "conditional"}
        ``"conditional"`` takes as given as many first values as the AR side looks back.
    prior : dict, optional
        ``"lags"``: ``PartialAutocorrelations()``, the default, or ``InverseRoots()``. Both keep
        every draw stationary and invertible, and either may be passed without the dict.
        ``"beta"``: ``ZellnerSiow()``, the default, on the regressors as the ARMA filter whitens
        them; ``GPrior()``, on the regressors as given; or ``Normal(mean, sd)``.
        ``"walk"``: the probability with which `ZellnerSiow` is scaled to errors that are nearly a
        random walk instead. For k regressors it is k / (k + 9) by default.

    Returns
    -------
    pymc.Model
        With ``ar``, ``ma``, ``seasonal_ar`` and ``seasonal_ma`` (lags count from 1), ``mu``,
        ``beta`` and ``sigma``, as far as they apply. ``intercept`` is mu (1 − Σ ar).

    Warns
    -----
    DataWarning
        If the series seems to have a unit root, as a trend or a random walk has.

    Notes
    -----
    **The series.** A ``MultiIndex`` such as (year, month), or an index of ordered categories, must
    be sorted and unique, and each row is a step. A row with neither a time nor a value is dropped,
    as are last rows in which y and all of ``exog`` are missing. The likelihood integrates over
    other gaps. One among the values that differencing uses up becomes a parameter ``missing``, with
    a flat prior. A series that follows exactly from its past has no posterior, and is refused.

    **Regressors** cannot be missing once y has begun. Their future values are matched by name, or
    by position if they have none, and rows with dates must have those of the forecast. Under the
    default prior, with ``mean=False`` and no differencing, several that add up to a constant are
    refused: drop one, and use ``mean=True``.

    **Likelihoods.** The exact one takes the first d + D · period values as given. The conditional
    one takes the next p + P · period too, which cannot be missing, and integrates out the earlier
    MA errors. Conditional models of different AR orders thus explain different observations, and
    `compare` refuses them. The PyMC likelihood has gradients in the parameters, but not in y.

    **Priors.** ``mu`` is flat, and σ² has the prior 1/σ². The conditional likelihood is flat on the
    intercept instead, because a flat ``mu`` would make its posterior improper. That intercept can
    stand in for a trend if a short series rises by hundreds of σ in a step; use the exact
    likelihood there. `GPrior` can overrule a strong trend or step, and put a unit root in its
    place. `Fit.sensitivity` varies only the prior on ``beta``. PyMC's free variables are
    ``ar_pacf``, ``ma_pacf`` and so on, or ``ar_roots`` and ``ma_roots`` under `InverseRoots`.

    **Orders.** In `select`, all orders are equally likely beforehand, and ``keep="ar[1]"`` sets a
    least one. With ``d=(0, 1)`` the trend has the prior of ``beta``, and none is added after a
    seasonal difference, where the mean already is one.

    `Fit.predict` predicts each value from those before it, under the posterior from the whole
    series; long series use as few as 200 draws. `Fit.check` gives Ljung-Box tests of the residuals
    and their squares, a Jarque-Bera test, and each polynomial's largest inverse root. `simulate`
    keeps the gaps and the given values. `classical` gives maximum likelihood, from ``starts=4``
    starts if there are MA terms, with standard errors from the observed information. Lower orders
    and equalities on ``beta`` get a likelihood-ratio test, and other nulls a Wald test.

    Examples
    --------
    >>> lake = bm.datasets.load("lake_huron").set_index("year").level
    >>> bm.fit(bm.arma(lake, 1, 1), seed=1).forecast(2).round()
           mean   sd  lower  upper
    year
    1973  580.0  1.0  578.0  581.0
    1974  580.0  1.0  578.0  582.0
    """
    is_conditional = choice(likelihood, "likelihood", ("exact", "conditional")) == "conditional"
    seeks_unit_root = _seeks_unit_root(d, mean, is_conditional)
    orders = _read_orders(p, q, 1 if seeks_unit_root else d, seasonal)
    if mean is None:
        mean = orders.d + orders.seasonal_d < 2 and not seeks_unit_root
    has_mean = bool(choice(mean, "mean", (True, False)))
    is_log = choice(transform, "transform", (None, "log")) == "log"

    series, clock, table = read_series(y, exog, data)
    series = series.rename(series.name if isinstance(series.name, str) else "y")
    if is_log:
        require_positive(series, "y")
    first = int(series.isna().argmin())
    formula = exog if isinstance(exog, str) else None
    regressors = Exog.of(formula, table, clock, first, orders.period)
    # After a seasonal difference, the mean already is a trend.
    if seeks_unit_root and not orders.seasonal_d:
        regressors = regressors.with_trend()
    columns = tuple(regressors.columns)
    settled = _read_priors(prior, has_regressors=bool(columns))

    values, matrix = series.to_numpy()[first:], regressors.columns.to_numpy(float)
    options = {"is_conditional": is_conditional, "is_log": is_log}
    process = Process.of(orders, values, matrix, has_mean=has_mean, **options)
    _require_enough(process)
    notes = _unit_root_notes(process, _unexplained(process, columns))
    process = _with_prior(process, settled, columns)
    if seeks_unit_root:
        twin = Process.of(replace(orders, d=0), values, matrix, has_mean=True, **options)
        if twin.unknown != process.unknown:
            time = series.index[first + twin.orders.lost]
            raise InputError(f"d=(0, 1) needs the value at {time}. Start y one step later.")
        process = replace(process, stationary=_with_prior(twin, settled, columns))
    for note in notes:
        warn(note)
    spec = Arma(
        process=process,
        prior=settled["lags"],
        beta_prior=settled.get("beta"),
        columns=columns,
        exog=regressors,
        series=series,
        fingerprint=Observations.of([values[process.is_modelled]]),
        notes=notes,
    )
    return build(
        spec, **spec.data_arguments(), mean=None if seeks_unit_root else has_mean, prior=settled
    )


@factory("y", "exog", "data")
def ar(
    y: ArrayLike | pd.Series | str,
    p: int,
    *,
    d: int | tuple[int, int] = 0,
    seasonal: tuple[int, int, int, int] | None = None,
    exog: str | ArrayLike | pd.Series | pd.DataFrame | None = None,
    data: pd.DataFrame | None = None,
    transform: str | None = None,
    mean: bool | None = None,
    likelihood: str = "exact",
    prior: priors.Prior | Mapping[str, priors.Prior | float | None] | None = None,
) -> pm.Model:
    """Model a series as y[t] − mu = Σ ar[i] (y[t−i] − mu) + e[t]. This is `arma` with q = 0.

    Parameters
    ----------
    y : array-like or str
        Evenly spaced values, with NaN where one is missing, or the name of a column of ``data``.
        Forecasts continue a pandas index.
    p : int
        The number of AR lags; for `select`, the largest to consider.
    d, seasonal, exog, data, transform, mean, likelihood, prior
        As in `arma`.

    Returns
    -------
    pymc.Model
        With ``ar`` (lags count from 1), ``sigma``, and the others of `arma` that apply.

    Examples
    --------
    >>> bm.select(bm.ar(bm.datasets.load("lh").lh, 3), seed=1).models.model[0]
    'ARMA(1,0)'
    """
    return arma(
        y,
        p,
        0,
        d=d,
        seasonal=seasonal,
        exog=exog,
        data=data,
        transform=transform,
        mean=mean,
        likelihood=likelihood,
        prior=prior,
    )


@factory("y", "exog", "data")
def ma(
    y: ArrayLike | pd.Series | str,
    q: int,
    *,
    d: int | tuple[int, int] = 0,
    seasonal: tuple[int, int, int, int] | None = None,
    exog: str | ArrayLike | pd.Series | pd.DataFrame | None = None,
    data: pd.DataFrame | None = None,
    transform: str | None = None,
    mean: bool | None = None,
    likelihood: str = "exact",
    prior: priors.Prior | Mapping[str, priors.Prior | float | None] | None = None,
) -> pm.Model:
    """Model a series as y[t] = mu + e[t] + Σ ma[j] e[t−j]. This is `arma` with p = 0.

    Parameters
    ----------
    y : array-like or str
        Evenly spaced values, with NaN where one is missing, or the name of a column of ``data``.
        Forecasts continue a pandas index.
    q : int
        The number of MA lags; for `select`, the largest to consider.
    d, seasonal, exog, data, transform, mean, likelihood, prior
        As in `arma`.

    Returns
    -------
    pymc.Model
        With ``ma`` (lags count from 1), ``sigma``, and the others of `arma` that apply.

    Examples
    --------
    >>> bm.classical(bm.ma(bm.datasets.load("lh").lh, 1)).table.estimate.round(3).to_dict()
    {'ma[1]': 0.481, 'mu': 2.405, 'sigma': 0.461}
    """
    return arma(
        y,
        0,
        q,
        d=d,
        seasonal=seasonal,
        exog=exog,
        data=data,
        transform=transform,
        mean=mean,
        likelihood=likelihood,
        prior=prior,
    )


def _seeks_unit_root(d: object, mean: bool | None, is_conditional: bool) -> bool:
    if not isinstance(d, tuple | list | range):
        return False
    if list(d) != [0, 1]:
        raise InputError(f"d must be one number, or (0, 1) for select to weigh both, not {d!r}.")
    if mean is not None or is_conditional:
        raise InputError(
            "d=(0, 1) sets a flat mean against a difference, under the exact likelihood. Leave out "
            "mean= and likelihood=."
        )
    return True


def _with_prior(process: Process, settled: dict[str, Any], columns: tuple[str, ...]) -> Process:
    """Scale the prior on beta to the regressors, if there are any."""
    if not columns:
        return process
    gram_chol = np.sqrt(process.count) * process.design_chol[process.flat :, process.flat :]
    prior, walk = settled["beta"], settled.get("walk")
    numbers = read_regressor_prior(
        prior, walk, columns, gram_chol, process.walk_chol(), process.count
    )
    if isinstance(prior, priors.ZellnerSiow):
        _require_no_hidden_mean(process)
    return replace(process, beta_prior=numbers)


def _read_orders(p: Any, q: Any, d: Any, seasonal: Any) -> Orders:
    p, q, d = (whole_number(v, name, least=0) for v, name in ((p, "p"), (q, "q"), (d, "d")))
    orders = Orders((p, q, 0, 0), d)
    if seasonal is not None:
        if not isinstance(seasonal, tuple | list | np.ndarray) or len(seasonal) != 4:
            raise InputError(
                f"seasonal must be (P, D, Q, period), such as (0, 1, 1, 12), not {seasonal!r}."
            )
        own = [whole_number(v, "A seasonal order", least=0) for v in seasonal[:3]]
        period = whole_number(seasonal[3], "The seasonal period", least=2)
        orders = Orders((p, q, own[0], own[2]), d, own[1], period)
    for found, most, what in (
        (orders.size, MAX_COEFFICIENTS, "AR and MA coefficients"),
        (orders.d + orders.seasonal_d, MAX_DIFFERENCES, "differences"),
        (orders.longest + orders.lost, MAX_LAG, "steps of memory, differencing included"),
    ):
        if found > most:
            raise InputError(f"A model can have at most {most} {what}; {orders} has {found}.")
    return orders


def _read_priors(prior: Any, *, has_regressors: bool) -> dict[str, Any]:
    """Return the entries of ``prior`` that apply, with their defaults."""
    given = prior if isinstance(prior, Mapping) else {"lags": prior}
    for key in given:
        choice(key, "A key of prior", ("lags", "beta", "walk"))
    on_lags, on_beta = given.get("lags"), given.get("beta")
    if on_lags is None:
        on_lags = priors.PartialAutocorrelations()
    if not isinstance(on_lags, priors.PartialAutocorrelations | priors.InverseRoots):
        raise InputError(
            f"{on_lags!r:.80} is not a prior for the lags. Use PartialAutocorrelations() or "
            "InverseRoots(). A prior on the regressors goes in prior={'beta': ...}."
        )
    if on_beta is not None and not has_regressors:
        raise InputError("prior['beta'] is for regressors, and there are none. Pass exog=.")
    if on_beta is None and has_regressors:
        on_beta = priors.ZellnerSiow()
    settled = {"lags": on_lags, "beta": on_beta} if has_regressors else {"lags": on_lags}
    walk, is_mixed = given.get("walk"), isinstance(on_beta, priors.ZellnerSiow)
    if walk is not None and not (is_mixed and isinstance(walk, Real) and 0 < float(walk) < 1):
        raise InputError(
            "prior['walk'] is a probability between 0 and 1, for regressors under ZellnerSiow()."
        )
    return settled | {"walk": walk} if is_mixed else settled


def _require_no_hidden_mean(process: Process) -> None:
    """Refuse regressors that span the constant: its size would set the prior of all the others."""
    if process.has_mean or process.orders.lost or process.width < 2:
        return
    rows = process.exog[process.is_modelled]
    squares = LeastSquares.of(rows, np.ones(len(rows)), None, False)
    if squares.residual_squares < DEPENDENT**2 * len(rows):
        raise InputError(
            "The columns of exog add up to a constant, so Bayes factors would depend on the origin "
            "of y. Drop the constant column, or one of a full set of dummies, and use mean=True."
        )


def _require_enough(process: Process) -> None:
    orders = process.orders
    given = orders.lost + process.given
    if process.is_conditional and (process.unknown or np.isnan(process.y[:given]).any()):
        raise InputError(
            f"The conditional likelihood takes the first {given} values of y as given, but some of "
            "them are missing. Use likelihood='exact'."
        )
    needed = max(orders.size + process.width + 2, orders.longest + 1 - process.given)
    if process.count < needed:
        raise InputError(
            f"The order is too high for the length of y: {orders} needs at least "
            f"{needed + given} values, and there are {np.sum(~np.isnan(process.y))}."
        )
    if np.sum(~np.isnan(process.differences[process.given :])) < process.width + 2:
        raise InputError("y has too few neighbouring values to be differenced.")
    if process.unknown:
        design = process.undifferenced(process.exog)[1][process.is_modelled[orders.lost :]]
        if np.linalg.matrix_rank(design[:, : process.flat]) < process.flat:
            raise InputError(
                "Some season has too few values for a seasonal difference. Fill one in, or use "
                "seasonal AR terms in place of that difference."
            )


def _unexplained(process: Process, columns: tuple[str, ...]) -> np.ndarray:
    """Return what least squares leaves of the differences, refusing designs that leave nothing."""
    what = "y, once differenced," if process.orders.lost else "y"
    level, scale = process.level_and_scale
    if scale <= 1e-14 * np.nanmax(np.abs(process.y)):
        raise InputError(f"{what} is constant, so there is no noise to model.")
    if not columns:
        return (process.differences - level) / scale
    seen = ~np.isnan(process.differences) & process.is_modelled[process.orders.lost :]
    design = np.delete(
        process.design(process.exog)[seen], np.s_[process.has_mean : process.flat], 1
    )
    squares = LeastSquares.of(design, process.differences[seen], None, process.has_mean)
    names = ("mu", *columns) if process.has_mean else columns
    try:
        require_independent(squares, names, process.has_mean)
    except InputError as error:
        message = str(error).replace("the formula", "exog")
        if process.orders.lost:
            message = f"After differencing: {message}"
        if process.orders.lost and process.has_mean:
            message += " A trend is already there, as the drift mu."
        if columns[-1] == TREND and process.orders.d and not process.has_mean:
            message += " d=(0, 1) adds a trend of its own; keep='trend' in select forces it in."
        raise InputError(message) from None
    if np.nanmax(np.abs(process.residuals)) < 1e-7 * scale:
        raise InputError(f"exog explains {what} perfectly, so there is no noise to model.")
    return process.residuals / process.scale


def _unit_root_notes(process: Process, rest: np.ndarray) -> tuple[str, ...]:
    """Fit an autoregression by least squares. Refuse a perfect fit, and note a root near 1.

    Differencing removes only that root. A cycle's roots may lie as near the unit circle, but
    elsewhere on it.
    """
    p, q = process.orders.lags[:2]
    order = p or min(q, 1)
    windows = np.lib.stride_tricks.sliding_window_view(rest, order + 1)
    windows = windows[~np.isnan(windows.sum(axis=1))]
    if not order or len(windows) < 2 * order + 4:
        return ()
    windows = windows - windows.mean(axis=0) * process.has_mean
    weights = np.linalg.lstsq(windows[:, -2::-1], windows[:, -1])[0]
    # One stationary lag cannot follow a straight line, so its exact likelihood stays bounded.
    is_line = p == 1 and weights[0] > 0.999 and process.has_mean and not process.is_conditional
    if p and not is_line and np.abs(windows[:, -1] - windows[:, -2::-1] @ weights).max() < 1e-9:
        raise InputError(
            "Each value of y follows exactly from those before it, so there is no noise to model "
            "and no posterior."
        )
    # Predicting backwards too keeps an outlier at either end from passing for a root.
    both_ways = np.vstack([windows, windows[:, ::-1]])
    both_ways = both_ways - both_ways.mean()
    weights = np.linalg.lstsq(both_ways[:, -2::-1], both_ways[:, -1])[0]
    distance = np.abs(1 - inverse_roots(weights[None])[0]).min()
    if distance > min(_DICKEY_FULLER / len(windows), _MAX_DISTANCE):
        return ()
    note = "The series has a root near the unit circle, at 1, so it may not be stationary."
    if process.has_mean and p:
        note += " mu then has very heavy tails."
    if process.orders.d + process.orders.seasonal_d < MAX_DIFFERENCES:
        note += f" Consider differencing it, with d={process.orders.d + 1}."
    return (note,)
