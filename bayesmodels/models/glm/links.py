"""The links between a linear predictor and a rate: the mean of a trial or a unit of exposure."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayesmodels.backend.transforms import Tensor
from bayesmodels.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Link:
    """A map from the rate to the linear predictor."""

    name: str
    forward: Callable[..., Array]
    backward: Callable[..., Array]
    symbolic_inverse: Callable[[Tensor], Tensor]
    rate_range: tuple[float, float]
    """The rates that some linear predictor gives."""
    shift_rate: Callable[[Array, Array], Array] | None = None
    """Moves observed rates as a change of offset would, if that is possible at the range's ends."""

    def inverse(self, eta: Array) -> Array:
        """Return the rate."""
        with np.errstate(over="ignore", divide="ignore"):
            return self.backward(eta)

    def __reduce__(self) -> str:
        # Each link is a constant of this module, and is pickled by that name.
        return self.name.upper()


IDENTITY = Link("identity", np.positive, np.positive, lambda eta: eta, (-np.inf, np.inf), np.add)
LOG = Link("log", np.log, np.exp, pt.exp, (0.0, np.inf), lambda rate, shift: rate * np.exp(shift))
LOGIT = Link("logit", special.logit, special.expit, pt.sigmoid, (0.0, 1.0))
PROBIT = Link("probit", special.ndtri, special.ndtr, pm.math.invprobit, (0.0, 1.0))
CLOGLOG = Link(
    "cloglog",
    forward=lambda rate: np.log(-np.log1p(-rate)),
    backward=lambda eta: -np.expm1(-np.exp(eta)),
    symbolic_inverse=lambda eta: -pt.expm1(-pt.exp(eta)),
    rate_range=(0.0, 1.0),
)
INVERSE = Link("inverse", np.reciprocal, np.reciprocal, pt.reciprocal, (-np.inf, np.inf))
ERROR_VARIANCE = {LOGIT: np.pi**2 / 3, PROBIT: 1.0, CLOGLOG: np.pi**2 / 6}
"""Of the error in the latent variable whose sign, or bin, is the response."""
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE)}
