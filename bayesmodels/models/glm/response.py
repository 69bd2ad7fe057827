"""The response of a GLM as a PyMC distribution, whose density is the compiled row likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete
from pytensor.gradient import grad_undefined
from pytensor.tensor.random.op import RandomVariable

from bayesmodels.models.transforms import Tensor
from bayesmodels.numerics import glm_likelihood as glm
from bayesmodels.numerics.glm_likelihood import log_likelihoods, row_terms
from bayesmodels.numerics.glm_modes import inverse_link
from bayesmodels.numerics.kernels import kernel
from bayesmodels.sampling.ops import KernelOp

_dense = np.ascontiguousarray
type Array = np.ndarray


@kernel
def _values(kind: Array, eta: Array, y: Array, size: Array, dispersion: Array) -> Array:
    return log_likelihoods(
        int(kind.item()), _dense(eta), _dense(y), _dense(size), dispersion.item()
    )


@kernel
def _slopes(
    kind: Array, eta: Array, y: Array, size: Array, dispersion: Array
) -> tuple[Array, Array]:
    one_model, dispersions = _dense(eta).reshape(1, -1), np.full(1, dispersion.item())
    terms = row_terms(int(kind.item()), one_model, _dense(y), _dense(size), dispersions)
    return terms[1, 0], terms[3, 0]


class RowSlopes(KernelOp):
    """Each row's slope in its linear predictor, and in the dispersion."""

    kernel = staticmethod(_slopes)
    gufunc_signature = "(),(n),(n),(n),()->(n),(n)"


class RowLogLikelihood(KernelOp):
    """Each row's log likelihood, less its constant, from (kind, η, y, size, dispersion)."""

    kernel = staticmethod(_values)
    gufunc_signature = "(),(n),(n),(n),()->(n)"

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Any, cotangents: Sequence[Tensor]
    ) -> list:
        in_eta, in_dispersion = RowSlopes()(*inputs)
        slopes = [grad_undefined(self, i, value) for i, value in enumerate(inputs)]
        slopes[1], slopes[4] = cotangents[0] * in_eta, (cotangents[0] * in_dispersion).sum()
        return slopes


def draw_response(
    kind: int,
    eta: Array,
    size: Array,
    dispersion: Array,
    rng: np.random.Generator,
    shape: Any = None,
) -> Array:
    """Draw new responses."""
    family, mean = kind - kind % 10, inverse_link(kind % 10, eta)
    if family == glm.NORMAL:
        return rng.normal(mean, dispersion, shape)
    if family == glm.BINOMIAL:
        return rng.binomial(size.astype(np.int64), mean, shape)
    if family == glm.NEGATIVE_BINOMIAL:
        mean = rng.gamma(dispersion, mean / dispersion, shape)
    return rng.poisson(np.minimum(size * mean, 9e18), shape)


class CountsRV(RandomVariable):
    """See `Counts`."""

    name = "glm_counts"
    signature = "(),(),(),()->()"
    dtype = "int64"
    _print_name = ("GLM", "\\operatorname{GLM}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, kind: Array, *args: Any) -> Array:
        eta, size, dispersion, shape = args
        return draw_response(int(kind.item()), eta, size, dispersion, rng, shape)


class Counts(Discrete):
    """A vector of binomial, Poisson or negative binomial counts, given their linear predictors.

    PyMC's own distributions take a mean, which overflows where the log likelihood need not.
    """

    rv_op = CountsRV()

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist(parameters, **kwargs)

    def support_point(
        rv: Tensor, shape: Tensor, kind: Tensor, eta: Tensor, *rest: Tensor
    ) -> Tensor:
        return pt.zeros_like(eta, dtype="int64")

    def logp(value: Tensor, kind: Tensor, eta: Tensor, size: Tensor, dispersion: Tensor) -> Tensor:
        y = value.astype("float64")
        ways = pt.gammaln(size + 1) - pt.gammaln(size - y + 1)
        constant = pt.switch(kind < glm.POISSON, ways, y * pt.log(pt.switch(y > 0, size, 1)))
        varying = RowLogLikelihood()(kind[0], eta, y, size, dispersion[0])
        return varying + (constant - pt.gammaln(y + 1))
