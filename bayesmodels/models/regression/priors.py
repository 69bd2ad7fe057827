"""From the user's prior to the numbers of a linear prior, and to its PyMC variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesmodels import priors
from bayesmodels.errors import InputError
from bayesmodels.models.coefficients import by_column
from bayesmodels.models.distributions import (
    LinearNormal,
    Lomax,
    RootInverseGamma,
    ScaleInvariant,
    ScaleMixedNormal,
    Whitened,
)
from bayesmodels.models.factory import setting
from bayesmodels.numerics.g_mixtures import FixedG, HarmonicG, HyperGDensity, InverseGammaG
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular
from bayesmodels.numerics.linear_updates import NormalPrior, ZellnerPrior

type CoefficientPrior = ZellnerPrior | NormalPrior

_LARGEST_LOG_GAIN = 80.0
"""No fit in double precision has a total sum of squares beyond e^80 times its residual one."""


def interpret(
    prior: Any, columns: Sequence[str], has_intercept: bool, rows: int
) -> tuple[CoefficientPrior, str]:
    """Return a prior's numbers for these columns, and a description that shows the defaults."""
    zero, flat = np.zeros(len(columns)), int(has_intercept)
    rest = "; flat intercept; 1/σ² on σ²" if flat else "; 1/σ² on σ²"
    match prior:
        case priors.GPrior(g, mean, intercept):
            if intercept == "shrunk":
                flat, rest = 0, "; 1/σ² on σ²"
            mean = by_column(mean or 0.0, columns, "GPrior's mean", skip=flat, default=0.0)
            label = f"{prior!r}, with g = n = {rows}" if g is None else repr(prior)
            return ZellnerPrior(mean, flat, FixedG(g or rows)), label + rest
        case priors.ZellnerSiow(scale):
            mixing = InverseGammaG(rows * scale**2 / 2)
            return ZellnerPrior(zero, flat, mixing), f"{prior!r}, with n = {rows}{rest}"
        case priors.HyperG(a):
            return ZellnerPrior(zero, flat, HyperGDensity(a)), f"{prior!r}{rest}"
        case priors.InverseG():
            return ZellnerPrior(zero, 0, HarmonicG()), f"{prior!r}; 1/σ² on σ²"
        case priors.Flat() | priors.Jeffreys():
            return ZellnerPrior(zero, len(columns), FixedG(1.0)), f"{prior!r}; 1/σ² on σ²"
        case priors.Normal(mean, sd):
            spread = np.diag(by_column(sd, columns, "Normal's sd"))
            mean = by_column(mean, columns, "Normal's mean", default=0.0)
            return NormalPrior(mean, spread), f"{prior!r}; 1/σ² on σ²"
        case priors.NormalInverseGamma(mean, precision, shape, rate):
            mean = by_column(mean, columns, "NormalInverseGamma's mean", default=0.0)
            return NormalPrior(mean, _spread(precision, columns), shape, rate), repr(prior)
    raise InputError(
        f"{prior!r:.80} is not a prior for regression coefficients. Use ZellnerSiow, GPrior, "
        "HyperG, InverseG, NormalInverseGamma, Normal, Flat or Jeffreys."
    )


def _spread(precision: Any, columns: Sequence[str]) -> np.ndarray:
    if isinstance(precision, priors.ByName) or np.ndim(precision) < 2:
        return np.diag(by_column(precision, columns, "NormalInverseGamma's precision") ** -0.5)
    if len(precision) != len(columns):
        raise InputError(
            f"The precision matrix has {len(precision)} rows, but the model has {len(columns)} "
            "coefficients, counting the intercept."
        )
    return invert_triangular(np.linalg.cholesky(precision, upper=True))


def has_random_g(prior: CoefficientPrior) -> bool:
    """Tell whether g is a variable of the model."""
    if not isinstance(prior, ZellnerPrior):
        return False
    return prior.mixing.is_continuous and len(prior.mean) > prior.flat


def declare_priors(
    prior: CoefficientPrior, data: LeastSquares, whitening: tuple[np.ndarray, np.ndarray, float]
) -> tuple[TensorVariable, TensorVariable]:
    """Add ``beta``, ``sigma`` and any ``g`` to the current model, and return the first two.

    ``whitening`` roughly gives the posterior's centre, a root of its covariance, and σ.
    """
    centre, spread, typical_sigma = whitening
    start = setting(centre)
    options = {"dims": "term", "default_transform": Whitened(centre, spread)}
    if isinstance(prior, NormalPrior) and prior.shape is not None:
        sigma = RootInverseGamma("sigma", *map(setting, (prior.shape, prior.rate, typical_sigma)))
    else:
        sigma = ScaleInvariant("sigma", setting(typical_sigma))

    if isinstance(prior, NormalPrior):
        root, proper = np.linalg.inv(prior.spread), np.full(data.size, True)
        scale = setting(1.0) if prior.shape is None else sigma
    elif isinstance(prior.mixing, HarmonicG):
        lattice = prior.mixing.lattice(data.size, data.size + 1, _LARGEST_LOG_GAIN)
        arguments = setting(data.root), sigma, *map(setting, lattice), start
        return ScaleMixedNormal("beta", *arguments, **options), sigma
    else:
        root, proper = data.root.copy(), np.arange(data.size) >= prior.flat
        root[~proper] = np.eye(data.size)[~proper]
        scale = sigma * pt.sqrt(_declare_g(prior))
    arguments = setting(prior.mean), setting(root), setting(proper), scale, start
    return LinearNormal("beta", *arguments, **options), sigma


def _declare_g(prior: ZellnerPrior) -> TensorVariable:
    match prior.mixing:
        case InverseGammaG(rate) if has_random_g(prior):
            return pm.InverseGamma("g", 0.5, setting(rate))
        case HyperGDensity() if has_random_g(prior):
            return Lomax("g", setting(prior.mixing.tail_rate))
        case FixedG(g):
            return setting(g)
    return setting(1.0)
