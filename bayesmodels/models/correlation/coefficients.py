"""The likelihood of a correlation given its sample value, and the priors on it.

Pearson. For a bivariate normal pair, with flat priors on the means and the log standard deviations,
the likelihood of ρ is the density of r (Hotelling, 1953). Against ρ = 0 it is

    L(ρ) = (1 − ρ²)^((n − 1)/2) (1 − ρr)^(3/2 − n) F((1 + ρr)/2) / F(1/2),

where F(x) = ₂F₁(1/2, 1/2; n − 1/2; x). With k controls, a partial correlation is distributed as an
ordinary one of n − k pairs. (1 + ρ)/2 has a beta prior, as in Ly, Verhagen and Wagenmakers (2016),
"Harold Jeffreys's default Bayes factor hypothesis tests", Journal of Mathematical Psychology 72.

Kendall. sin(πτ/2) has Pearson's prior. To test τ against 0, the sample's tau-b, divided by its sd
under independence, is taken to be N(1.5 τ √n, 1): van Doorn, Ly, Marsman and Wagenmakers (2018),
"Bayesian inference for Kendall's rank correlation coefficient", The American Statistician 72. That
holds only near 0, so for all else tau-b is N(τ, V(τ)), with the V of `EstimatedKendall`.

Beta(a, a) is (1 − ρ²)^a in atanh ρ, and so is worth about 2a uncorrelated pairs. That suits a test,
but a few pairs that lie near a line cannot outweigh it, so their estimates have a lower a.

Everything is a function of t = logit((1 + ρ)/2) = 2 atanh ρ, in which no correlation rounds to ±1.
The sample values may be columns, for many pairs at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pymc.distributions.transforms import Interval
from pytensor.tensor import TensorVariable
from scipy import optimize, special

from bayesmodels import priors
from bayesmodels.backend.structure import setting
from bayesmodels.errors import InputError
from bayesmodels.models.correlation.distributions import BetaOfSine, StretchedBeta
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.marginals import Density
from bayesmodels.numerics.quadrature import Axis
from bayesmodels.spec.scalar_priors import ScalarPrior

AXIS = Axis(-1.0, 1.0)
"""Maps t to a correlation."""
MIN_PAIRS = 3
"""Two points lie on a line, whatever the correlation."""

# SciPy's ₂F₁ overflows at exactly 1, where F is smooth enough to be taken just below.
_BELOW_ONE = 1 - 1e-12
# Up to this r², and this shape of the prior, the series of the closed form is short and finite.
_MAX_SERIES_SQUARE = 0.9
_MAX_SERIES_SHAPE = 100.0
# A prior that is worth this share of the pairs needs no lightening.
_HARMLESS_SHARE = 0.01
# At this shape, the prior on the share of discordant pairs is Jeffreys's near 0.
_LEAST_TAU_SHAPE = 0.25

type Numbers = Array | float


def _log_cosh(x: Numbers) -> Array:
    size = np.abs(x)
    return size + np.log1p(np.exp(-2 * size)) - np.log(2)


def _yielding_shape(rho: Numbers, n: Numbers, least: float = 0.0) -> Array:
    """Return 1 while ρ² is below a half, and then fall in proportion to 1 − ρ²."""
    shape = np.maximum(2 * (1 - rho**2), _HARMLESS_SHARE * n / 2)
    return np.clip(shape, least, 1).round(2)


@dataclass(frozen=True, eq=False)
class RhoPrior(ScalarPrior):
    """(1 + ρ)/2 is Beta(a, b). For `log_pdf_of_t`, the shapes may be columns."""

    a: Any
    b: Any
    support = (-1.0, 1.0)
    variable: ClassVar[Any] = StretchedBeta

    @classmethod
    def of(cls, prior: object) -> Self:
        """Interpret a user's prior."""
        if not isinstance(prior, priors.Beta):
            raise InputError(
                f"The prior of a correlation is a bm.Beta, stretched to (−1, 1), not "
                f"{prior!r:.60}. Beta(1, 1) is uniform, and Beta(1/k, 1/k) has JASP's width or "
                "BayesFactor's rscale k."
            )
        return cls(prior.a, prior.b)

    @property
    def beta(self) -> priors.Beta:
        return priors.Beta(self.a, self.b)

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{self.beta!r}, stretched to (−1, 1)"

    def log_pdf_of_t(self, t: Array) -> Array:
        total = self.a + self.b
        log_constant = total * np.log(2) + special.betaln(self.a, self.b)
        return (self.a - self.b) * t / 2 - total * _log_cosh(t / 2) - log_constant

    def log_pdf(self, x: Array) -> Array:
        t = AXIS.to_t(x)
        return self.log_pdf_of_t(t) - AXIS.log_jacobian(t)

    @property
    def hints(self) -> Array:
        return np.array([(self.a - self.b) / (self.a + self.b)])

    @cached_property
    def distribution(self) -> Density:
        return Density(self.log_pdf_of_t, AXIS, self.hints)

    def scale_prior(self, factor: float) -> Self:
        return replace(self, a=self.a / factor**2, b=self.b / factor**2)

    def declare(self, name: str, dims: str | None, estimate: Any, error: float) -> TensorVariable:
        shapes = setting(self.a), setting(self.b)
        return self.variable(name, *shapes, default_transform=Interval(*self.support))


@dataclass(frozen=True, eq=False)
class TauPrior(RhoPrior):
    """sin(πτ/2), which is ρ for a normal pair, has a `RhoPrior`."""

    variable: ClassVar[Any] = BetaOfSine

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{super().label}, on sin(π tau / 2)"

    def log_pdf_of_t(self, t: Array) -> Array:
        """Use that (1 + ρ)/2 is sin²(πu/2), where u = (1 + τ)/2."""
        log = np.log(np.pi) - special.betaln(self.a, self.b)
        for shape, log_u in (self.a, special.log_expit(t)), (self.b, special.log_expit(-t)):
            log_sine = log_u + np.log(np.pi / 2 * np.sinc(np.exp(log_u) / 2))
            log = log + (2 * shape - 1) * log_sine + log_u
        return log

    @property
    def hints(self) -> Array:
        return 2 / np.pi * np.arcsin(super().hints)


@dataclass(frozen=True, eq=False)
class Coefficient(ABC):
    """A sample correlation, and the number of pairs that it is worth."""

    value: Any
    n: Any

    name: ClassVar[str]
    """The parameter that it estimates."""
    title: ClassVar[str]
    prior_kind: ClassVar[type[RhoPrior]]

    @property
    @abstractmethod
    def log_null(self) -> Numbers:
        """The log density of the value when there is no correlation."""

    @property
    @abstractmethod
    def standard_error(self) -> Numbers: ...

    @property
    def estimation_shape(self) -> Numbers:
        """The a of the Beta(a, a) that estimates have by default."""
        return 1.0

    @abstractmethod
    def log_kernel(self, t: Array) -> Array:
        """Return the part of `log_ratio` that is cheap, and that decides where its mass lies."""

    def log_factor(self, t: Array) -> Numbers:
        """Return the rest of `log_ratio`, which is nearly level."""
        return 0.0

    def log_ratio(self, t: Array) -> Array:
        """Return the log likelihood at each t, less that at 0."""
        return self.log_kernel(t) + self.log_factor(t)

    def closed_form(self, prior: RhoPrior) -> float | None:
        """Return the log Bayes factor against 0, if there is a quicker way than quadrature."""
        return None


@dataclass(frozen=True, eq=False)
class Pearson(Coefficient):
    """Pearson's r. For a partial correlation, ``n`` is the pairs less the controls."""

    name = "rho"
    title = "Pearson"
    prior_kind = RhoPrior

    @property
    def _log_unexplained(self) -> Numbers:
        """log(1 − r²)."""
        return np.log1p(-self.value) + np.log1p(self.value)

    @property
    def log_null(self) -> Numbers:
        return (self.n - 4) / 2 * self._log_unexplained - special.betaln(0.5, (self.n - 2) / 2)

    @property
    def standard_error(self) -> Numbers:
        return (1 - self.value**2) / np.sqrt(np.maximum(self.n - 3, 1))

    @property
    def estimation_shape(self) -> Numbers:
        return _yielding_shape(self.value, self.n)

    def log_kernel(self, t: Array) -> Array:
        z, observed = t / 2, np.arctanh(self.value)
        return (self.n - 1.5) * (_log_cosh(observed) - _log_cosh(z - observed)) - _log_cosh(z) / 2

    def log_factor(self, t: Array) -> Array:
        x = np.minimum((1 + self.value * np.tanh(t / 2)) / 2, _BELOW_ONE)
        c = self.n - 0.5
        return np.log(special.hyp2f1(0.5, 0.5, c, x) / special.hyp2f1(0.5, 0.5, c, 0.5))

    def closed_form(self, prior: RhoPrior) -> float | None:
        """Sum the series of a symmetric prior, after Euler's transformation, which shortens it."""
        a, n, square = prior.a, self.n, self.value**2
        if a != prior.b or a > _MAX_SERIES_SHAPE or square > _MAX_SERIES_SQUARE:
            return None
        log_constant = special.betaln(0.5, a + (n - 1) / 2) - special.betaln(0.5, a)
        series = special.hyp2f1(a + 0.5, a + 0.5, a + n / 2, square)
        return float(log_constant + (a + 1 - n / 2) * self._log_unexplained + np.log(series))


@dataclass(frozen=True, eq=False)
class Kendall(Coefficient):
    """Kendall's tau-b, with the variance that it has under independence."""

    inflation: Any = 1.0
    """The factor by which the likelihood is widened for ties."""

    name = "tau"
    title = "Kendall"
    prior_kind = TauPrior

    @property
    def untied_sd(self) -> Numbers:
        """The sd of the sample value under independence, if there are no ties."""
        return np.sqrt(2 * (2 * self.n + 5) / (9 * self.n * (self.n - 1.0)))

    @property
    def standard_error(self) -> Numbers:
        return self.inflation * self.untied_sd

    @property
    def slope(self) -> Numbers:
        """The mean of the sample value, over τ. It tends to 1."""
        return 1.5 * np.sqrt(self.n) * self.untied_sd

    @property
    def log_null(self) -> Numbers:
        sd = self.standard_error
        return -((self.value / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2

    def log_kernel(self, t: Array) -> Array:
        mean = self.slope * np.tanh(t / 2)
        return mean * (self.value - mean / 2) / self.standard_error**2

    def moments(self, tau: Any, number: Callable[[Any], Any] = np.asarray) -> tuple[Any, Any]:
        """Return the mean and sd of the sample value. For a tensor τ, ``number`` is `setting`."""
        return number(self.slope) * tau, number(self.standard_error)

    def interval(self, quantiles: Array) -> Array:
        """Return the ends of a confidence interval."""
        return np.clip(self.value + special.ndtri(quantiles) * self.standard_error, -1, 1)


def tau_variance(tau: Any, n: Any) -> Any:
    """Return the variance of Kendall's coefficient in n normal pairs (Esscher, 1924)."""
    shared = 1 / 9 - (2 / np.pi * np.arcsin(np.sin(np.pi * tau / 2) / 2)) ** 2
    return 2 * (1 - tau**2 + 2 * (n - 2) * abs(shared)) / (n * (n - 1.0))


@dataclass(frozen=True, eq=False)
class EstimatedKendall(Kendall):
    """Kendall's tau-b, with a variance that shrinks as τ nears ±1.

    V(τ) is `tau_variance`, plus ``excess`` (1 − τ²). The second term has the form of a binomial
    variance, as outliers and ties act through the share of the rows that are out of order.
    """

    excess: Any = 0.0
    """What makes V match the sample's own estimate of it, where that is the larger."""

    @property
    def under_independence(self) -> Kendall:
        return Kendall(self.value, self.n, self.inflation)

    @property
    def estimation_shape(self) -> Numbers:
        """Near ±1 the data are worth no more than the count of those that are out of order."""
        count = np.minimum(self.n, (1 - np.abs(self.value)) / self._step)
        return _yielding_shape(np.sin(np.pi * self.value / 2), count, _LEAST_TAU_SHAPE)

    @property
    def _step(self) -> Numbers:
        """The gap between the possible values of tau-b near ±1."""
        return 4 / (self.n * (self.n - 1.0)) + 2 * self.excess

    def moments(self, tau: Any, number: Callable[[Any], Any] = np.asarray) -> tuple[Any, Any]:
        variance = tau_variance(tau, number(1.0 * self.n)) + number(self.excess) * (1 - tau**2)
        # Sheppard's variance of rounding keeps the density finite when no pair is out of order.
        return tau, (variance + number(self._step**2 / 12)) ** 0.5

    @property
    def standard_error(self) -> Numbers:
        """As Agresti and Coull do, add two pairs of each kind, or it would all but vanish at ±1."""
        return self.moments(self.value / (1 + 2 * self._step))[1]

    def _log_density(self, tau: Numbers) -> Array:
        sd = self.moments(tau)[1]
        return -(((self.value - tau) / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2

    @property
    def log_null(self) -> Numbers:
        return self._log_density(0.0)

    def log_kernel(self, t: Array) -> Array:
        return self._log_density(np.tanh(t / 2)) - self.log_null

    def interval(self, quantiles: Array) -> Array:
        """Invert the score test, as Wilson's interval of a proportion does."""

        def gap(tau: float, z: float) -> float:
            return tau - self.value - z * self.moments(tau)[1]

        def end(z: float) -> float:
            bound = np.sign(z)
            is_inside = bound * gap(bound, z) > 0
            return optimize.brentq(gap, self.value, bound, (z,)) if is_inside else bound

        return np.array([end(z) for z in special.ndtri(quantiles)])
