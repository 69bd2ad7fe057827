"""The PyMC distributions and the transform that the factories need and PyMC lacks."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import BoundedContinuous, PositiveContinuous
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import Interval, _default_transform
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from bayesmodels.errors import InputError
from bayesmodels.models.factory import setting

type Tensor = TensorVariable


class Whitened(Transform):
    """Lets samplers work on z, where x = centre + spread · z and z is near a unit normal.

    It makes them indifferent to the units of the data and to correlated columns. ``spread`` is
    a number or a matrix.
    """

    name = "whitened"

    def __init__(self, centre: np.ndarray | float, spread: np.ndarray | float) -> None:
        self.ndim_supp = np.ndim(spread) // 2
        root = np.linalg.inv(np.atleast_2d(spread)).reshape(np.shape(spread))
        self.centre, self.spread, self.root = setting(centre), setting(spread), setting(root)
        self.log_volume = setting(np.linalg.slogdet(np.atleast_2d(spread)).logabsdet)

    def _apply(self, matrix: Tensor, vector: Tensor) -> Tensor:
        return row_products(matrix, vector) if self.ndim_supp else matrix * vector

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        return self._apply(self.root, value - self.centre)

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        return self.centre + self._apply(self.spread, value)

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        return self.log_volume + pt.zeros_like(value[..., 0] if self.ndim_supp else value)


def row_products(matrix: Tensor, vector: Tensor) -> Tensor:
    """Multiply vectors, which may have leading axes, by one matrix."""
    return pt.dot(vector, matrix.T) if matrix.ndim == 2 else pt.matvec(matrix, vector)


def _filled(point: Tensor, size: Tensor) -> Tensor:
    return point if rv_size_is_none(size) else pt.full(size, point)


class ImproperRV(RandomVariable):
    """A variable whose prior has no finite total, so that it cannot be drawn from."""

    signature = "()->()"
    dtype = "floatX"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *args: Any) -> np.ndarray:
        raise _no_draws()


def _no_draws() -> InputError:
    return InputError("An improper prior cannot be drawn from. Choose a proper prior.")


class FlatNearRV(ImproperRV):
    """See `FlatNear`."""

    name = "flat_near"
    _print_name = ("Flat", "\\operatorname{Flat}")


class FlatNear(Continuous):
    """Density 1 on the real line. Samplers start at ``start``."""

    rv_op = FlatNearRV()

    @classmethod
    def dist(cls, start: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([start], **kwargs)

    def support_point(rv: Tensor, size: Tensor, start: Tensor) -> Tensor:
        return _filled(start, size)

    def logp(value: Tensor, start: Tensor) -> Tensor:
        return pt.zeros_like(value)


class ScaleInvariantRV(ImproperRV):
    """See `ScaleInvariant`."""

    name = "scale_invariant"
    _print_name = ("ScaleInvariant", "\\operatorname{ScaleInvariant}")


class ScaleInvariant(PositiveContinuous):
    """The prior dσ²/σ² = 2 dσ/σ. Samplers start at ``start``."""

    rv_op = ScaleInvariantRV()

    @classmethod
    def dist(cls, start: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([start], **kwargs)

    def support_point(rv: Tensor, size: Tensor, start: Tensor) -> Tensor:
        return _filled(start, size)

    def logp(value: Tensor, start: Tensor) -> Tensor:
        return pt.switch(value > 0, np.log(2) - pt.log(value), -np.inf)


class RootInverseGammaRV(RandomVariable):
    """See `RootInverseGamma`."""

    name = "root_inverse_gamma"
    signature = "(),(),()->()"
    dtype = "floatX"
    _print_name = ("RootInverseGamma", "\\operatorname{RootInverseGamma}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, shape: Any, rate: Any, _: Any, size: Any) -> Any:
        return np.sqrt(rate / rng.gamma(shape, size=size))


class RootInverseGamma(PositiveContinuous):
    """The distribution of σ when σ² is inverse gamma. Samplers start at ``start``."""

    rv_op = RootInverseGammaRV()

    @classmethod
    def dist(cls, alpha: Tensor, rate: Tensor, start: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([alpha, rate, start], **kwargs)

    def support_point(
        rv: Tensor, size: Tensor, alpha: Tensor, rate: Tensor, start: Tensor
    ) -> Tensor:
        return _filled(start, size)

    def logp(value: Tensor, alpha: Tensor, rate: Tensor, start: Tensor) -> Tensor:
        constant = np.log(2) + alpha * pt.log(rate) - pt.gammaln(alpha)
        log = constant - (2 * alpha + 1) * pt.log(value) - rate / value**2
        return pt.switch(value > 0, log, -np.inf)


class LomaxRV(RandomVariable):
    """See `Lomax`."""

    name = "lomax"
    signature = "()->()"
    dtype = "floatX"
    _print_name = ("Lomax", "\\operatorname{Lomax}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, alpha: Any, size: Any) -> Any:
        return rng.pareto(alpha, size=size)


class Lomax(PositiveContinuous):
    """The density α (1 + x)^(−α − 1) on x > 0."""

    rv_op = LomaxRV()

    @classmethod
    def dist(cls, alpha: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([alpha], **kwargs)

    def support_point(rv: Tensor, size: Tensor, alpha: Tensor) -> Tensor:
        return _filled(1 / alpha, size)

    def logp(value: Tensor, alpha: Tensor) -> Tensor:
        return pt.switch(value >= 0, pt.log(alpha) - (alpha + 1) * pt.log1p(value), -np.inf)


class PiecewiseLinearRV(RandomVariable):
    """See `PiecewiseLinear`."""

    name = "piecewise_linear"
    signature = "(k),(k)->()"
    dtype = "floatX"
    _print_name = ("PiecewiseLinear", "\\operatorname{PiecewiseLinear}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, knots: Any, heights: Any, size: Any) -> Any:
        # The density is a mixture of triangles, one around each knot.
        knots, heights = np.pad(knots.ravel(), 1, mode="edge"), heights.ravel()
        areas = heights * (knots[2:] - knots[:-2])
        chosen = rng.choice(len(areas), size, p=areas / areas.sum())
        return rng.triangular(knots[chosen], knots[chosen + 1], knots[chosen + 2])


class PiecewiseLinear(BoundedContinuous):
    """The density that joins ``heights`` at ``knots`` by straight lines; its area must be 1."""

    rv_op = PiecewiseLinearRV()
    bound_args_indices = (None, None)

    @classmethod
    def dist(cls, knots: Tensor, heights: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([knots, heights], **kwargs)

    def support_point(rv: Tensor, size: Tensor, knots: Tensor, heights: Tensor) -> Tensor:
        knots, heights = knots.ravel(), heights.ravel()
        highest = pt.argmax(heights[1:] + heights[:-1])
        return _filled((knots[highest] + knots[highest + 1]) / 2, size)

    def logp(value: Tensor, knots: Tensor, heights: Tensor) -> Tensor:
        knots, heights, x = knots.ravel(), heights.ravel(), value[..., None]
        share = (x - knots[:-1]) / (knots[1:] - knots[:-1])
        lines = (1 - share) * heights[:-1] + share * heights[1:]
        return pt.log(pt.switch((share >= 0) & (share < 1), lines, 0).sum(axis=-1))


@_default_transform.register(PiecewiseLinear)
def _between_the_end_knots(op: RandomVariable, rv: Tensor) -> Transform:
    return Interval(bounds_fn=_end_knots)


def _end_knots(rng: Any, size: Any, knots: Tensor, heights: Tensor) -> tuple[Tensor, Tensor]:
    return knots.ravel()[0], knots.ravel()[-1]


class LinearNormalRV(RandomVariable):
    """See `LinearNormal`."""

    name = "linear_normal"
    signature = "(k),(k,k),(k),(),(k)->(k)"
    dtype = "floatX"
    _print_name = ("LinearNormal", "\\operatorname{LinearNormal}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *args: Any) -> np.ndarray:
        mean, root, proper, scale, _, size = args
        if not proper.all():
            raise _no_draws()
        z = rng.standard_normal((*(scale.shape if size is None else size), mean.shape[-1]))
        return mean + scale[..., None] * np.matvec(np.linalg.inv(root), z)


class LinearNormal(Continuous):
    """A vector for which each element of root · (x − mean) is N(0, scale²), or else flat.

    ``root`` is triangular, so no factorisation enters the graph. ``proper`` is 0 for the flat
    elements, whose diagonal entries in ``root`` are 1. Samplers start at ``start``.
    """

    rv_op = LinearNormalRV()

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist(parameters, **kwargs)

    def support_point(rv: Tensor, size: Tensor, *parameters: Tensor) -> Tensor:
        return parameters[-1]

    def logp(
        value: Tensor, mean: Tensor, root: Tensor, proper: Tensor, scale: Tensor, start: Tensor
    ) -> Tensor:
        squares, log_volume = _quadratic_form(value - mean, root, proper)
        count = proper.sum(axis=-1)
        return log_volume - squares / (2 * scale**2) - count * pt.log(np.sqrt(2 * np.pi) * scale)


class ScaleMixedNormalRV(ImproperRV):
    """See `ScaleMixedNormal`."""

    name = "scale_mixed_normal"
    signature = "(k,k),(),(j),(j),(k)->(k)"
    _print_name = ("ScaleMixedNormal", "\\operatorname{ScaleMixedNormal}")


class ScaleMixedNormal(Continuous):
    """Σ_j weight_j N(root · x; 0, g_j scale² I), for weights that have no finite sum."""

    rv_op = ScaleMixedNormalRV()

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist(parameters, **kwargs)

    def support_point(rv: Tensor, size: Tensor, *parameters: Tensor) -> Tensor:
        return parameters[-1]

    def logp(
        value: Tensor,
        root: Tensor,
        scale: Tensor,
        log_g: Tensor,
        log_weights: Tensor,
        start: Tensor,
    ) -> Tensor:
        squares, log_volume = _quadratic_form(value, root, 1.0)
        log_variance = log_g + 2 * pt.log(scale)[..., None]
        terms = value.shape[-1] * (np.log(2 * np.pi) + log_variance)
        terms += squares[..., None] * pt.exp(-log_variance)
        return log_volume + pt.logsumexp(log_weights - terms / 2, axis=-1)


def _quadratic_form(gap: Tensor, root: Tensor, proper: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sum of squares of the proper elements of root · gap, and log |det root|."""
    diagonal = pt.abs(pt.diagonal(root, axis1=-2, axis2=-1))
    log_volume = check_parameters(
        pt.log(diagonal).sum(axis=-1), diagonal > 0, msg="the columns are linearly independent"
    )
    return (proper * row_products(root, gap) ** 2).sum(axis=-1), log_volume
