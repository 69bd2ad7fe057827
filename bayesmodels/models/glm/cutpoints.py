"""The cutpoints of an ordinal model, with their priors and PyMC distributions.

The default prior is Dirichlet on the categories' shares F(tⱼ) − F(tⱼ₋₁), where t = (c − mean η)/s,
so it means the same under either link and at any origin of a predictor. With equal chances s = 1,
for the shares at the average row, or s² = 1 + var η / var F, for those among all the rows. The
second lets the cutpoints spread out with a large effect, and the first keeps a few far rows from
forcing them to.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pymc.distributions.transforms import ordered
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from bayesmodels import priors
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Reparametrised, Tensor
from bayesmodels.models.glm.extras import Extra, Moments
from bayesmodels.models.glm.links import ERROR_VARIANCE, LOGIT, PROBIT, Link
from bayesmodels.numerics.arrays import Array
from bayesmodels.spec.story import prior_words

_FAR = 1e100
"""Stands for the infinite ends of the outer categories, and still has a finite square."""


@dataclass(frozen=True)
class Scale:
    """The categories of a response, from the lowest up."""

    levels: tuple[Any, ...] = ()
    scores: tuple[float, ...] = ()
    """What a mean averages: the levels if they are increasing numbers, and otherwise 1, 2, 3, …"""
    counts: tuple[float, ...] = ()

    @property
    def empty(self) -> list[Any]:
        return [level for level, count in zip(self.levels, self.counts, strict=True) if not count]


@dataclass(frozen=True)
class Cutpoints(Extra):
    """The points are one cutpoint, the best determined, and the gaps from there outwards.

    A gap is ∛(1 + u³) − 1, where u is its point, bent to stay positive. The narrow gap of a rare
    category is nearly a gamma variable, whose cube root is nearly normal (Wilson and Hilferty,
    1931). Wide gaps grow in step with a large effect, and are linear in u.
    """

    scale: Scale
    link: Link
    prior: priors.Dirichlet | priors.Normal

    name = "cutpoints"
    words = "cutpoint"
    max_step = np.inf

    @cached_property
    def coords(self) -> dict[str, Sequence[str]]:
        levels = self.scale.levels
        return {"cutpoint": [f"{levels[j]}|{levels[j + 1]}" for j in range(len(levels) - 1)]}

    @property
    def is_centred(self) -> bool:  # type: ignore[override]
        return isinstance(self.prior, priors.Dirichlet)

    @property
    def prior_label(self) -> str:
        subject = "the categories' shares" if self.is_centred else "each cutpoint, sorted"
        return f"{self.prior!r} on {subject}"

    @property
    def prior_words(self) -> str:
        if self.is_centred:
            return (
                f"The cutpoints followed from {prior_words(self.prior)} on the categories' shares."
            )
        return f"The cutpoints were sorted draws from {prior_words(self.prior)}."

    @cached_property
    def middle(self) -> int:
        """The cutpoint whose point is no gap, and moves them all."""
        below = np.cumsum(self.scale.counts)
        return int(np.abs(below[:-1] - below[-1] / 2).argmin())

    @cached_property
    def _is_gap(self) -> Array:
        return np.arange(self.width) != self.middle

    @cached_property
    def _sums(self) -> Array:
        """The matrix that adds gaps to the middle cutpoint, or takes them from it."""
        middle = self.middle
        gap, cutpoint = np.indices((self.width, self.width))
        above, below = (middle < gap) & (gap <= cutpoint), (cutpoint <= gap) & (gap < middle)
        return 1.0 * (gap == middle) + above - 1.0 * below

    @cached_property
    def _bend(self) -> float:
        """The scale of the softplus: well below the u of a category with one observation."""
        return 0.25 / np.cbrt(sum(self.scale.counts))

    def _gaps(self, points: Array) -> tuple[Array, Array]:
        """Return the gaps that points would stand for, and the logs of their derivatives."""
        u = self._bend * np.logaddexp(0, points / self._bend) + 1e-100
        growth = np.log1p(u**3) / 3
        return np.expm1(growth), 2 * (np.log(u) - growth) + special.log_expit(points / self._bend)

    def constrain(self, points: Array, moments: Moments) -> Array:
        return moments.mean + np.where(self._is_gap, self._gaps(points)[0], points) @ self._sums

    def unconstrain(self, values: Array, moments: Moments) -> Array:
        u = np.cbrt(np.expm1(3 * np.log1p(np.diff(values))))
        middle = self.middle
        level = values[..., middle : middle + 1] - moments.mean
        points = u + self._bend * np.log(-np.expm1(-u / self._bend))
        return np.concatenate([points[..., :middle], level, points[..., middle:]], axis=-1)

    def pullback(self, points: Array, gradient: Array) -> Array:
        return gradient @ self._sums.T * np.exp(self._gaps(points)[1] * self._is_gap)

    @cached_property
    def _concentration(self) -> Array:
        assert isinstance(self.prior, priors.Dirichlet)
        return np.broadcast_to(self.prior.concentration, self.width + 1)

    def _spread(self, moments: Moments) -> Any:
        return (1 + moments.variance / ERROR_VARIANCE[self.link]) ** 0.5

    def log_prior(self, points: Array, moments: Moments) -> Array:
        values, jacobian = (
            self.constrain(points, Moments()),
            self._gaps(points)[1] @ self._is_gap,
        )
        if isinstance(self.prior, priors.Normal):
            mean, sd = np.asarray(self.prior.mean), np.asarray(self.prior.sd)
            logs = log_error_density(PROBIT, (values - mean) / sd)
            orders = special.gammaln(self.width + 1) - self.width * np.log(sd)
            return logs.sum(axis=-1) + orders + jacobian
        both = (self._log_density(values, spread) for spread in (1.0, self._spread(moments)))
        return np.logaddexp(*both) - np.log(2) + jacobian

    def _log_density(self, centred: Array, spread: Array | float) -> Array:
        """Return the density of cutpoints, less the mean of η, under which shares are Dirichlet."""
        standard, concentration = centred / spread, self._concentration
        logs = (log_error_density(self.link, standard) - np.log(spread)).sum(axis=-1)
        if (concentration != 1).any():
            logs += special.xlogy(concentration - 1, shares_of(self.link, standard)).sum(axis=-1)
        return logs - special.gammaln(concentration).sum() + special.gammaln(concentration.sum())

    def declare(self, start: Array, moments: Moments) -> Tensor:
        options = {"dims": "cutpoint", "shape": self.width}
        if isinstance(self.prior, priors.Normal):
            settings = map(setting, (self.prior.mean, self.prior.sd, start))
            return SortedNormal(self.name, *settings, default_transform=ordered, **options)
        concentration, is_probit = setting(self._concentration), setting(self.link is PROBIT)
        parameters = moments.mean, self._spread(moments), concentration, is_probit
        return SharedOut(self.name, *parameters, default_transform=_Standardised(), **options)


def log_error_density(link: Link, x: Array) -> Array:
    """Return log F′(x)."""
    if link is PROBIT:
        return -(x**2 + np.log(2 * np.pi)) / 2
    return -np.abs(x) - 2 * np.log1p(np.exp(-np.abs(x)))


def edges_of(cutpoints: Array) -> Array:
    """Add the outer ends of the first and last categories."""
    far = np.full((*cutpoints.shape[:-1], 1), _FAR)
    return np.concatenate([-far, cutpoints, far], axis=-1)


def between(link: Link, lower: Array, upper: Array) -> Array:
    """Return F(upper) − F(lower), from the smaller tail."""
    sign = np.where(lower + upper > 0, -1.0, 1.0)
    return sign * (link.inverse(sign * upper) - link.inverse(sign * lower))


def shares_of(link: Link, cutpoints: Array) -> Array:
    """Return the probability of each category at η = 0."""
    edges = edges_of(cutpoints)
    return between(link, edges[..., :-1], edges[..., 1:])


class SortedNormalRV(RandomVariable):
    """See `SortedNormal`."""

    name = "sorted_normal"
    signature = "(),(),(k)->(k)"
    dtype = "floatX"
    _print_name = ("SortedNormal", "\\operatorname{SortedNormal}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *args: Any) -> Array:
        mean, sd, start, size = args
        shape = *(mean.shape if size is None else size), start.shape[-1]
        return np.sort(rng.normal(mean[..., None], sd[..., None], shape))


class SortedNormal(Continuous):
    """Independent normal draws, put in increasing order. Samplers start at ``start``."""

    rv_op = SortedNormalRV()

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist(parameters, **kwargs)

    def support_point(rv: Tensor, size: Tensor, mean: Tensor, sd: Tensor, start: Tensor) -> Tensor:
        return start

    def logp(value: Tensor, mean: Tensor, sd: Tensor, start: Tensor) -> Tensor:
        logs = pm.logp(pm.Normal.dist(mean, sd), value).sum(axis=-1)
        return _if_increasing(value, logs + pt.gammaln(value.shape[-1] + 1.0))


def _if_increasing(value: Tensor, logp: Tensor) -> Tensor:
    return pt.switch(pt.all(value[..., 1:] >= value[..., :-1], axis=-1), logp, -np.inf)


class SharedOutRV(RandomVariable):
    """See `SharedOut`."""

    name = "shared_out"
    signature = "(),(),(j),()->(k)"
    dtype = "floatX"
    _print_name = ("DirichletCutpoints", "\\operatorname{DirichletCutpoints}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[Tensor]:
        return (dist_params[2].shape[-1] - 1,)

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *args: Any) -> Array:
        centre, spread, concentration, is_probit, size = args
        shares = rng.dirichlet(concentration.ravel(), centre.shape if size is None else size)
        standard = (PROBIT if is_probit.item() else LOGIT).forward(shares.cumsum(axis=-1)[..., :-1])
        spread = np.where(rng.random(standard.shape[:-1]) < 0.5, 1.0, spread)
        return centre[..., None] + spread[..., None] * standard


class SharedOut(Continuous):
    """Cutpoints centre + s · t. The shares that t cuts are Dirichlet, and s is 1 or ``spread``."""

    rv_op = SharedOutRV()

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist(parameters, **kwargs)

    def support_point(
        rv: Tensor, size: Tensor, centre: Tensor, spread: Tensor, concentration: Tensor, *_: Tensor
    ) -> Tensor:
        below = pt.cumsum(concentration)[:-1] / concentration.sum()
        return centre + spread * pt.log(below / (1 - below))

    def logp(
        value: Tensor, centre: Tensor, spread: Tensor, concentration: Tensor, is_probit: Tensor
    ) -> Tensor:
        def given(s: Tensor | float) -> Tensor:
            t = (value - centre) / s
            normal, logistic = -(t**2 + np.log(2 * np.pi)) / 2, -pt.softplus(t) - pt.softplus(-t)
            below = pt.switch(is_probit, pm.math.invprobit(t), pt.sigmoid(t))
            shares = pt.concatenate([below[:1], below[1:] - below[:-1], 1 - below[-1:]])
            powers = (concentration - 1) * pt.log(pt.switch(pt.eq(concentration, 1), 1, shares))
            return powers.sum() + (pt.switch(is_probit, normal, logistic) - pt.log(s)).sum()

        total = pt.gammaln(concentration).sum() - pt.gammaln(concentration.sum()) + np.log(2)
        wide = given(spread)
        return _if_increasing(value, wide + pt.softplus(given(1.0) - wide) - total)


class _Standardised(Reparametrised):
    """Lets samplers work on the first t of `SharedOut` and the logs of the gaps after it."""

    name = "standardised"
    ndim_supp = 1

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        centre, spread = inputs[2:4]
        return ordered.forward((value - centre) / spread)

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        centre, spread = inputs[2:4]
        return centre + spread * ordered.backward(value)

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        return ordered.log_jac_det(value) + value.shape[-1] * pt.log(inputs[3])
