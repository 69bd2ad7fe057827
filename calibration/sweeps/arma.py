"""Fixed truths for the regressors and the drift of a series, whose noise is AR(1)."""

from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd

import bayesmodels as bm
from calibration.series_cases import series
from calibration.sweep import Sweep

AR = 0.5
CONTROL = {"beta": bm.GPrior()}


def trend(rng, effect, rows, prior=None):
    """The effect is the rise in one step."""
    t = np.arange(rows)
    y = 7 + effect * t + series(rng, [AR], [], rows)
    return bm.ar(y, 1, exog={"t": t}, prior=prior), {"beta[t]": effect, "ar[1]": AR}


def step(rng, effect, rows, prior=None):
    after = np.arange(rows) >= rows // 2
    y = 7 + effect * after + series(rng, [AR], [], rows)
    return bm.ar(y, 1, exog={"after": after}, prior=prior), {"beta[after]": effect, "ar[1]": AR}


def seasons(rng, effect, rows, prior=None):
    """The effect is the height of a yearly wave, in quarterly data."""
    quarter = np.arange(rows) % 4
    y = 7 + effect * np.array([0, 1, 0, -1])[quarter] + series(rng, [AR], [], rows)
    dummies = pd.get_dummies(quarter, prefix="q", drop_first=True)
    return bm.ar(y, 1, exog=dummies, prior=prior), {"beta[q_1]": effect, "ar[1]": AR}


def trend_beside_months(rng, effect, rows, prior=None):
    """One effect dwarfs the other eleven, though they all share one g."""
    t = np.arange(rows)
    y = 7 + effect * t + 2 * np.sin(np.pi * t / 6) + series(rng, [AR], [], rows)
    exog = pd.get_dummies(t % 12, prefix="m", drop_first=True).assign(t=t)
    return bm.ar(y, 1, exog=exog, prior=prior), {"beta[t]": effect, "beta[m_3]": 2, "ar[1]": AR}


def short_trend_beside_months(rng, effect, rows, prior=None):
    """Wald's intervals ignore that the AR coefficient may be near 1, so a flat prior's stand in.

    At 50 rows Wald's cover the trend about 85 times in 100, and those are 1.6 times as wide.
    """
    flat, _ = trend_beside_months(deepcopy(rng), effect, rows, {"beta": bm.Normal(0, 1e5)})
    reference = bm.fit(flat, seed=1, progress=False).summary()
    reference = reference.rename(columns={"mean": "estimate", "sd": "se"})
    return *trend_beside_months(rng, effect, rows, prior), reference


def drift(rng, effect, rows):
    y = np.cumsum(effect + series(rng, [AR], [], rows))
    return bm.ar(y, 1, d=1), {"mu": effect, "ar[1]": AR, "sigma": 1}


def _with_control(simulate, **options):
    return Sweep(simulate, control=partial(simulate, prior=CONTROL), **options)


SWEEPS = {
    "ARMA, a trend": _with_control(trend, rows=(80, 400)),
    "ARMA, a step": _with_control(step, rows=(80, 400)),
    "ARMA, quarterly dummies": _with_control(seasons, rows=(60, 400)),
    "ARMA, a trend beside monthly dummies": _with_control(trend_beside_months, rows=(120,)),
    "ARMA, the same in 50 rows, against a flat prior": _with_control(
        short_trend_beside_months, rows=(50,)
    ),
    "ARIMA, a drift": Sweep(drift, rows=(50, 400)),
}
