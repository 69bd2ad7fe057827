"""Continuous responses: normal, Student's t, gamma and beta.

Student errors make a regression robust (Lange, Little and Taylor, 1989). The beta distribution has
the shapes mean · φ and (1 − mean) · φ (Ferrari and Cribari-Neto, 2004).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayesmodels import priors
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Tensor
from bayesmodels.errors import InputError
from bayesmodels.inputs.options import listing
from bayesmodels.models.glm import family_kernels
from bayesmodels.models.glm.counts import Standard
from bayesmodels.models.glm.extras import Extras, Positive, PositivePrior
from bayesmodels.models.glm.likelihoods import Likelihood, Outcomes, Rows, RowTerms
from bayesmodels.models.glm.links import IDENTITY, INVERSE, LOG, LOGIT
from bayesmodels.models.glm.trimming import TrimmedFit
from bayesmodels.numerics.arrays import Array

DEFAULT_NU_PRIOR = priors.Gamma(2, 0.1, shift=2)
"""The gamma of Juárez and Steel (2010), moved up so that the errors have a variance."""
HEAVY_NU_PRIOR = priors.Gamma(2, 0.1, shift=1)
"""The default for data that press ν against 2. The errors then still have a mean."""
MIN_UNPRESSED_NU = 3.0
"""A posterior mode of ν below this shows such data."""
DEFAULT_PRECISION_PRIOR = priors.Lomax(0.5)
"""For the gamma's shape and the beta's φ. Both tails are powers, so it gives way to any data."""
_MAX_NU = 1e6
"""Beyond this a Student is a normal for any number of rows that fits in memory."""
_MAX_PRECISION = 1e9
"""Beyond this shape or φ, rounding blurs the curvature of the log likelihood."""
_MIN_LOG_GAIN = 20
"""A fit that beats a mean of 0 by this log likelihood leaves it no weight that a sampler finds."""
_RIVAL_DISTANCE = 3.0
"""Two robust fits can be different modes only if they put some row this many σ apart."""
_MIN_SHARE = 1e-6
"""Amounts below this share of their mean come of a tiny shape, or else of huge effects."""
_MIN_START_PRECISION = 0.2
"""A search climbs from a low shape or φ quickly, so it need start no lower."""

_SIGMA_PRIORS = priors.HalfNormal | priors.HalfCauchy
_PRECISION_PRIORS = priors.Lomax | priors.Gamma | priors.InverseGamma


def _require_noise(y: Array, sigma: float) -> None:
    if sigma < 1e-13 * np.median(np.abs(y[y != 0])):
        raise InputError("The formula fits perfectly, which leaves nothing to estimate σ from.")


def _require_moderate(name: str, precision: float, way_out: str) -> None:
    if precision > _MAX_PRECISION / 2:
        raise InputError(
            f"The formula fits all but perfectly: {name} reaches its limit of "
            f"{_MAX_PRECISION:.0e}. If there is any noise, use bm.regression on {way_out}."
        )


def _start_precision(variance: Array) -> Array:
    return 1 / np.clip(variance, 2 / _MAX_PRECISION, 1 / _MIN_START_PRECISION)[:, None]


@dataclass(frozen=True)
class Normal(Standard):
    """Normal errors with one unknown σ."""

    sigma_prior: PositivePrior | None = None

    name = "normal"
    links = (IDENTITY, LOG)
    options: ClassVar = {"sigma_prior": _SIGMA_PRIORS}
    has_normal_errors = True

    @cached_property
    def extras(self) -> Extras:
        return Extras([Positive("sigma", "residual SD", self.sigma_prior)])

    def require_posterior(
        self, outcomes: Outcomes, matrix: Array, best_extras: Callable[[], Array], flat: int
    ) -> None:
        y, (sigma,) = outcomes.y, best_extras()
        _require_noise(np.abs(y).max(keepdims=True), sigma)
        gain = outcomes.count * np.log(np.sqrt(outcomes.average(y**2)) / sigma)
        if self.link is LOG and gain < _MIN_LOG_GAIN and flat:
            raise InputError(
                "The data do not rule out a mean of 0, which the log link never reaches, so an "
                "improper prior gives no posterior. Use a Normal prior."
            )

    def constants(self, y: Array, size: Array) -> Array:
        return np.full(len(y), -np.log(2 * np.pi) / 2)

    def distribution(
        self, eta: Tensor, size: Tensor, extras: Sequence[Tensor], zero_matrix: Tensor | None
    ) -> tuple[Any, dict[str, Tensor]]:
        return pm.Normal, {"mu": self.link.symbolic_inverse(eta), "sigma": extras[0]}

    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        return extras**2

    def draw(self, eta: Array, rows: Rows, extras: Array, rng: np.random.Generator) -> Array:
        return rng.normal(self.link.inverse(eta), extras)

    def with_errors(self, levels: Array, extras: Array) -> Callable[[Array], Array]:
        errors = extras * special.ndtri(levels)
        return lambda eta: self.link.inverse(eta) + errors

    def probabilities(self, y: Array, eta: Array, rows: Rows, extras: Array) -> Sequence[Array]:
        z = (y - self.link.inverse(eta)) / extras
        return special.ndtr(z), 0 * z, special.ndtr(-z)

    def start_rate(self, outcomes: Outcomes) -> float:
        return float(outcomes.average(outcomes.y if self.link is IDENTITY else np.abs(outcomes.y)))

    def linearised(self, y: Array) -> Array | None:
        return y if self.link is IDENTITY else None

    def start_extras(self, eta: Array, outcomes: Outcomes) -> Array:
        variance = outcomes.average((outcomes.y - self.link.inverse(eta)) ** 2)
        return np.maximum(np.sqrt(variance), 1e-15 * np.abs(outcomes.y).max())[:, None]

    def deviance(self, outcomes: Outcomes, eta: Array, extras: Array) -> float:
        return float(outcomes.repeats @ (outcomes.y - self.link.inverse(eta[0])) ** 2)


@dataclass(frozen=True)
class Student(Likelihood):
    """Errors that are σ times a t on ν degrees of freedom. ν is unknown, unless it is given."""

    sigma_prior: PositivePrior | None = None
    nu_prior: priors.Gamma | None = None
    nu: float | None = None

    name = "student"
    links = (IDENTITY,)
    options: ClassVar = {"sigma_prior": _SIGMA_PRIORS, "nu_prior": priors.Gamma, "nu": Real}

    def with_options(self, **given: Any) -> Self:
        chosen = super().with_options(**given)
        if chosen.nu is not None:
            if chosen.nu_prior or not 0 < chosen.nu <= _MAX_NU:
                raise InputError(
                    f"nu fixes the degrees of freedom, so it must lie above 0 and at most "
                    f"{_MAX_NU:.0e}, and come without nu_prior."
                )
            return replace(chosen, nu=float(chosen.nu))
        if chosen.nu_prior and chosen.nu_prior.minimum < 1:
            raise InputError(
                "nu_prior must keep nu at 1 or more, as Gamma(2, 0.1, lower=1) does: near 0, any "
                "tie in the data would leave σ without a posterior."
            )
        return replace(chosen, nu_prior=chosen.nu_prior or DEFAULT_NU_PRIOR)

    def for_maximum(self) -> Self:
        return self if self.nu else replace(self, nu_prior=priors.Gamma(2, 0.1))

    @cached_property
    def extras(self) -> Extras:
        sigma = Positive("sigma", "scale of the errors", self.sigma_prior)
        if self.nu:
            return Extras([sigma])
        prior = self.nu_prior or DEFAULT_NU_PRIOR
        return Extras([sigma, Positive("nu", "degrees of freedom of the errors", prior, _MAX_NU)])

    def describe(self) -> str:
        fixed = f" on {self.nu:g} degrees of freedom" if self.nu else ""
        return f"robust regression with Student errors{fixed}"

    @property
    def title(self) -> str:
        fixed = f" on {self.nu:g} degrees of freedom" if self.nu else ""
        return f"a robust regression (Student t errors{fixed})"

    @property
    def _least_nu(self) -> float:
        return self.nu or (self.nu_prior or DEFAULT_NU_PRIOR).minimum

    def _split(self, extras: Array) -> tuple[Array, Array]:
        """Return σ and ν, as columns."""
        return extras[:, :1], np.full((len(extras), 1), self.nu) if self.nu else extras[:, 1:]

    def information(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        sigma, nu = self._split(extras)
        return np.broadcast_to((nu + 1) / (nu + 3) / sigma**2, eta.shape)

    def _trimmed(self, outcomes: Outcomes, matrix: Array) -> TrimmedFit:
        """Fit the least share of the rows that outweighs the rest, however far off those are."""
        nu = self._least_nu
        share = (nu + matrix.shape[1] / outcomes.count) / (nu + 1)
        return TrimmedFit(matrix, outcomes.y - outcomes.offset, outcomes.repeats, share)

    def require_posterior(
        self, outcomes: Outcomes, matrix: Array, best_extras: Callable[[], Array], flat: int
    ) -> None:
        """Refuse ties that draw σ to 0 (Fernández and Steel, 1999).

        If p coefficients fit k of n rows exactly, the posterior of log σ goes as σ to the power
        ν (n − k) − (k − p).
        """
        count, size = outcomes.count, matrix.shape[1]
        exact = count if size >= len(matrix) else self._trimmed(outcomes, matrix).exact_count()
        if exact < count and exact - size >= self._least_nu * (count - exact):
            raise InputError(
                f"The data are heavily tied: the formula fits {exact:,.0f} of {count:,.0f} "
                "observations exactly. Student errors take the rest for outliers, which leaves σ "
                "without a posterior. Use family='ordinal' for a few distinct values, a count "
                "family for counts, or family='normal'."
            )
        _require_noise(outcomes.y, 0.0 if exact == count else best_extras()[0])

    def log_densities(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        sigma, nu = (column[:, 0].copy() for column in self._split(extras))
        log_peak = np.log(special.poch(nu / 2, 0.5) / np.sqrt(np.pi * nu) / sigma)
        family_kernels.student(eta, outcomes.y, sigma, nu, log_peak)
        return eta

    def row_terms(self, eta: Array, outcomes: Outcomes, extras: Array) -> RowTerms:
        sigma, nu = self._split(extras)
        errors = outcomes.y - eta
        squares = (errors / sigma) ** 2 / nu
        inlying = 1 / (1 + squares)
        # The weights of iterated least squares, with which every step gains.
        weight = (nu + 1) / (nu * sigma**2) * inlying
        outlying = outcomes.average(squares * inlying)[:, None]
        means = [((nu + 1) * outlying - 1) / sigma]
        if not self.nu:
            spread = outcomes.average(np.log1p(squares))[:, None]
            means.append((_digamma_gap(nu) - spread + (nu + 1) / nu * outlying) / 2)
        return RowTerms(
            value=self.log_densities(eta.copy(), outcomes, extras),
            gradient=weight * errors,
            curvature=weight * (2 * inlying - 1),
            weight=weight,
            extra_gradient=outcomes.count * np.hstack(means),
        )

    def distribution(
        self, eta: Tensor, size: Tensor, extras: Sequence[Tensor], zero_matrix: Tensor | None
    ) -> tuple[Any, dict[str, Tensor]]:
        nu = setting(self.nu) if self.nu else extras[1]
        return pm.StudentT, {"nu": nu, "mu": eta, "sigma": extras[0]}

    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        sigma, nu = self._split(extras)
        return np.divide(sigma**2 * nu, nu - 2, where=nu > 2, out=np.full(nu.shape, np.inf))

    def draw(self, eta: Array, rows: Rows, extras: Array, rng: np.random.Generator) -> Array:
        sigma, nu = self._split(extras)
        return rng.normal(eta, sigma / np.sqrt(rng.chisquare(nu, eta.shape) / nu))

    def with_errors(self, levels: Array, extras: Array) -> Callable[[Array], Array]:
        sigma, nu = self._split(extras)
        errors = sigma * special.stdtrit(nu, levels)
        return lambda eta: eta + errors

    def probabilities(self, y: Array, eta: Array, rows: Rows, extras: Array) -> Sequence[Array]:
        sigma, nu = self._split(extras)
        t = (y - eta) / sigma
        return special.stdtr(nu, t), 0 * t, special.stdtr(nu, -t)

    def errors(self, y: Array, eta: Array, rows: Rows, extras: Array) -> tuple[Array, Array]:
        """Draw in the tails, or one outlier would hide every pattern."""
        return np.arcsinh((y - eta) / extras[:, :1]), np.ones((1, 1))

    def linearised(self, y: Array) -> Array:
        return y

    def start_extras(self, eta: Array, outcomes: Outcomes) -> Array:
        gaps = np.abs(outcomes.y - eta)
        typical = np.median(gaps, axis=1)
        floor = 1e-15 * np.abs(outcomes.y).max()
        sigma = np.where(typical > 10 * floor, 1.3 * typical, gaps.mean(axis=1) + floor)
        guesses = np.column_stack([sigma, np.full(len(eta), self._least_nu + 4)])
        return guesses[:, : self.extras.size]

    def rival_start(
        self, outcomes: Outcomes, matrix: Array, best: Array, extras: Array
    ) -> Array | None:
        """Outliers of high leverage can draw least squares, and a search from there, to them."""
        if not 0 < matrix.shape[1] < len(matrix):
            return None
        rival = self._trimmed(outcomes, matrix).beta
        typical = np.median(np.abs(outcomes.y - outcomes.offset - matrix @ rival))
        distance = np.abs(matrix @ (rival - best)).max()
        return rival if distance > _RIVAL_DISTANCE * min(extras[0], 1.5 * typical) else None


def _digamma_gap(nu: Array) -> Array:
    """Return ψ((ν + 1)/2) − ψ(ν/2) − 1/ν, by a series where the terms would cancel."""
    direct = special.digamma((nu + 1) / 2) - special.digamma(nu / 2) - 1 / nu
    return np.where(nu > 300, (1 - (1 - 2 / nu**2) / (2 * nu**2)) / (2 * nu**2), direct)


@dataclass(frozen=True)
class Gamma(Likelihood):
    """Positive amounts whose variance is mean²/shape."""

    shape_prior: PositivePrior = DEFAULT_PRECISION_PRIOR

    name = "gamma"
    links = (LOG, INVERSE, IDENTITY)
    options: ClassVar = {"shape_prior": _PRECISION_PRIORS}
    rate_range = (0.0, np.inf)

    @cached_property
    def extras(self) -> Extras:
        meaning = "variance = mean²/shape"
        return Extras([Positive("shape", "gamma shape", self.shape_prior, _MAX_PRECISION, meaning)])

    @cached_property
    def support(self) -> tuple[float, float]:
        return -np.inf if self.link is LOG else 0.0, np.inf

    def validate(self, response: pd.Series, size: Array, has_size: bool) -> None:
        if (outside := response.to_numpy() <= 0).any():
            raise InputError(
                f"The response {response.name!r} must be positive for the gamma family, but is not "
                f"at {listing(response.index[outside], 5)}. Model the zeros apart, as "
                f'"I({response.name} > 0)" with family="binomial" does, and fit this to the rest.'
            )

    def require_posterior(
        self, outcomes: Outcomes, matrix: Array, best_extras: Callable[[], Array], flat: int
    ) -> None:
        _require_moderate("shape", best_extras()[0], "the response's log")

    def constants(self, y: Array, size: Array) -> Array:
        return -size * np.log(y)

    def statistics(self, y: Array) -> tuple[Array, ...]:
        return (np.log(y),)

    @property
    def _sign(self) -> float:
        """Under a link other than the log, log(mean) is this times log η."""
        return -1.0 if self.link is INVERSE else 1.0

    def log_densities(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        logs = eta if self.link is LOG else self._sign * np.log(np.where(eta > 0, eta, 1.0))
        family_kernels.gamma(logs, *outcomes.statistics, extras[:, 0].copy())
        # Rows of size 0 stand for the prior alone, which the support still truncates.
        return logs if self.link is LOG else np.where(eta > 0, logs * outcomes.size, -np.inf)

    def row_terms(self, eta: Array, outcomes: Outcomes, extras: Array) -> RowTerms:
        shape, ratio = extras * outcomes.size, outcomes.y / self.link.inverse(eta)
        gradient, curvature, weight = shape * (ratio - 1), shape * ratio, shape
        if self.link is not LOG:
            chain = self._sign / eta
            curvature = (curvature + self._sign * gradient) * chain**2
            gradient, weight = gradient * chain, weight * chain**2
        misfit = ((np.log(ratio) + 1 - ratio) * outcomes.size @ outcomes.repeats)[:, None]
        in_shape = misfit + outcomes.count * (np.log(extras) - special.digamma(extras))
        value = self.log_densities(eta.copy(), outcomes, extras)
        return RowTerms(value, gradient, curvature, weight, in_shape)

    def distribution(
        self, eta: Tensor, size: Tensor, extras: Sequence[Tensor], zero_matrix: Tensor | None
    ) -> tuple[Any, dict[str, Tensor]]:
        return pm.Gamma, {"alpha": extras[0], "beta": extras[0] / self.link.symbolic_inverse(eta)}

    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        return self.link.inverse(eta) ** 2 / extras

    def draw(self, eta: Array, rows: Rows, extras: Array, rng: np.random.Generator) -> Array:
        return np.maximum(rng.gamma(extras, self.link.inverse(eta) / extras), np.finfo(float).tiny)

    def with_errors(self, levels: Array, extras: Array) -> Callable[[Array], Array]:
        errors = special.gammaincinv(extras, levels) / extras
        return lambda eta: self.link.inverse(eta) * errors

    def probabilities(self, y: Array, eta: Array, rows: Rows, extras: Array) -> Sequence[Array]:
        scaled = extras * y / self.link.inverse(eta)
        return special.gammainc(extras, scaled), 0 * scaled, special.gammaincc(extras, scaled)

    def linearised(self, y: Array) -> Array | None:
        """Logs that scatter widely lie far below the log of the mean, and start a search badly."""
        return np.log(y) if self.link is LOG and y.min() > _MIN_SHARE * y.mean() else None

    def start_extras(self, eta: Array, outcomes: Outcomes) -> Array:
        gaps = np.log(outcomes.y / self.link.inverse(eta))
        return _start_precision(outcomes.average(gaps**2))

    def deviance(self, outcomes: Outcomes, eta: Array, extras: Array) -> float:
        ratio = outcomes.y / self.link.inverse(eta[0])
        return float(2 * outcomes.repeats @ (ratio - 1 - np.log(ratio)))

    def pearson_dispersion(self, outcomes: Outcomes, eta: Array, df: float) -> float:
        return float(outcomes.repeats @ (outcomes.y / self.link.inverse(eta[0]) - 1) ** 2 / df)


@dataclass(frozen=True)
class Beta(Likelihood):
    """Shares strictly between 0 and 1, whose variance is mean (1 − mean)/(1 + φ)."""

    phi_prior: PositivePrior = DEFAULT_PRECISION_PRIOR

    name = "beta"
    links = (LOGIT,)
    options: ClassVar = {"phi_prior": _PRECISION_PRIORS}
    rate_range = (0.0, 1.0)

    @cached_property
    def extras(self) -> Extras:
        meaning = "variance = mean (1 − mean)/(1 + phi)"
        return Extras([Positive("phi", "precision", self.phi_prior, _MAX_PRECISION, meaning)])

    def validate(self, response: pd.Series, size: Array, has_size: bool) -> None:
        y, name = response.to_numpy(), response.name
        if (outside := (y <= 0) | (y >= 1)).any():
            if ((y < 0) | (y > 1)).any():
                way_out = f'Rescale it, as "I({name} / 100)" does a percentage.'
            else:
                way_out = (
                    "For successes out of trials, use family='binomial'. Otherwise draw it in from "
                    f'the ends, as "I(({name} * {len(y) - 1} + 0.5) / {len(y)})" does.'
                )
            raise InputError(
                f"The response {name!r} must lie strictly between 0 and 1 for the beta family, but "
                f"does not at {listing(response.index[outside], 5)}. {way_out}"
            )

    def require_posterior(
        self, outcomes: Outcomes, matrix: Array, best_extras: Callable[[], Array], flat: int
    ) -> None:
        _require_moderate("phi", best_extras()[0], "the response's logit")

    def constants(self, y: Array, size: Array) -> Array:
        return -np.log(y) - np.log1p(-y)

    def statistics(self, y: Array) -> tuple[Array, ...]:
        return np.log(y), np.log1p(-y)

    def log_densities(self, eta: Array, outcomes: Outcomes, extras: Array) -> Array:
        family_kernels.beta(eta, *outcomes.statistics, extras[:, 0].copy())
        return eta

    def row_terms(self, eta: Array, outcomes: Outcomes, extras: Array) -> RowTerms:
        gradient, curvature, information, in_phi = family_kernels.beta_terms(
            eta, *outcomes.statistics, extras[:, 0].copy()
        )
        value = self.log_densities(eta.copy(), outcomes, extras)
        return RowTerms(value, gradient, curvature, information, in_phi @ outcomes.repeats[:, None])

    def distribution(
        self, eta: Tensor, size: Tensor, extras: Sequence[Tensor], zero_matrix: Tensor | None
    ) -> tuple[Any, dict[str, Tensor]]:
        return pm.Beta, {"alpha": pt.sigmoid(eta) * extras[0], "beta": pt.sigmoid(-eta) * extras[0]}

    def _shapes(self, eta: Array, extras: Array) -> tuple[Array, Array]:
        return special.expit(eta) * extras, special.expit(-eta) * extras

    def variance(self, eta: Array, rows: Rows, extras: Array) -> Array:
        return special.expit(eta) * special.expit(-eta) / (1 + extras)

    def draw(self, eta: Array, rows: Rows, extras: Array, rng: np.random.Generator) -> Array:
        limits = np.finfo(float)
        if (extras <= 0).any():
            raise ValueError("phi must be positive")
        shapes = np.maximum(self._shapes(eta, extras), limits.tiny)
        return np.clip(rng.beta(*shapes), limits.tiny, 1 - limits.epsneg)

    def probabilities(self, y: Array, eta: Array, rows: Rows, extras: Array) -> Sequence[Array]:
        a, b = self._shapes(eta, extras)
        return special.betainc(a, b, y), 0 * a, special.betainc(b, a, 1 - y)

    def linearised(self, y: Array) -> Array:
        return special.logit(y)

    def start_extras(self, eta: Array, outcomes: Outcomes) -> Array:
        gaps = special.logit(outcomes.y) - eta
        return _start_precision(
            outcomes.average(gaps**2 * special.expit(eta) * special.expit(-eta))
        )
