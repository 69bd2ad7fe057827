"""The posterior of a linear system with an unknown covariance: its Gibbs sampler and its density.

A sweep draws the coefficients given Σ with the gaps integrated out, then the gaps' share of E′E,
then Σ (Percy, 1992). It costs the same for any number of rows. The prior of Huang and Wand (2013)
is Σ ~ InverseWishart(ν + d − 1, 2ν diag(1/a)) with a_j ~ InverseGamma(1/2, 1/A_j²), on the whole
matrix (d = m) or on each variance (d = 1). With no scales A, it is Jeffreys'.

For the evidence the coefficients are integrated out. That leaves a density of Σ alone, which is
written in the coordinates of Bartlett's decomposition.

References
----------
Percy (1992). Prediction for seemingly unrelated regressions. Journal of the Royal Statistical
Society B 54, 243–252.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.models.multi_output.coefficients import SystemPrior, coefficient_draws
from bayesmodels.models.multi_output.distributions import log_invariant_prior
from bayesmodels.models.multi_output.gls import (
    PRIOR_DF,
    Moments,
    Reduced,
    condition,
    draw_coefficients,
    invert_observed,
    log_densities,
    residual_products,
)
from bayesmodels.models.multi_output.noise import UnknownNoise
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.jit import keep_small, kernel, zeros
from bayesmodels.numerics.linear_algebra import back_substitute, cholesky_in_place, multiply
from bayesmodels.sampling.evidence import WarpedNormal
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.proposals import Adaptation, Mixture, Proposal
from bayesmodels.sampling.target import Chains, Sampler, Target

type Generator = np.random.Generator

# A pivot below this, relative to its variance, is rounding error.
_MIN_PIVOT = 1e-13
# The blocks are nearly independent, so a chain forgets its start within a few sweeps.
_WARM_UP_DRAWS = 100
# The draws that are discarded, and then averaged, for a central covariance; and the most thinning.
_CENTRE_DRAWS = 30
_MAX_CENTRE_THIN = 200
# The work of one call of the kernel, after which an interrupt can get through.
_CALL_WORK = 10**8
# The numbers in, and the work of, the draws that are made for an evidence.
_MAX_VALUES = 2**22
_MAX_WORK = 10**10
# Up to so many parameters, the PyMC model can take over where nearly all of an output is missing.
_MAX_FALLBACK_SIZE = 300
# Above so many outputs, a normal has too many covariances to learn, and a Wishart is tried first.
_FEW_OUTPUTS = 8
# The error of a covariance that is averaged over `_CENTRE_DRAWS` spoils a proposal in more axes.
_MAX_WHITENED_SIZE = 21
# The share of a first proposal that is so many times as wide, with so heavy a tail.
_BROAD_SHARE = 0.04
_BROAD_SCALE = 1.6
_BROAD_DF = 4.0


@kernel
def _complete(
    cross: Array, count: float, covariance: Array, precision: Array, rng: Generator
) -> None:
    """Turn a pattern's observed E′E into a draw of the whole.

    Rotating the rows leaves at most m of them with residuals e, and the noise ξ of all the others
    has Bartlett's factor. A row is completed as ξ + (e − ξ) W Σ.
    """
    keep_small()
    size = len(cross)
    chol, rows, noise = covariance.copy(), np.zeros((2 * size, size)), np.zeros((2 * size, size))
    cholesky_in_place(chol, size)
    used = 0
    for k in range(size):
        chol[k, :k] = 0.0
        # Rounding leaves tiny pivots where the rank is spent, which must not be divided by.
        if used < count and cross[k, k] * precision[k, k] > _MIN_PIVOT:
            for j in range(size):
                rows[used, j] = cross[k, j] / math.sqrt(cross[k, k])
                noise[used, j] = rng.standard_normal()
            for i in range(size):
                for j in range(size):
                    cross[i, j] -= rows[used, i] * rows[used, j]
            used += 1
    for k in range(min(size, int(count) - used)):
        noise[used + k, k] = math.sqrt(2 * rng.standard_gamma((count - used - k) / 2))
        for j in range(k + 1, size):
            noise[used + k, j] = rng.standard_normal()
    noise = multiply(noise, chol)
    for k in range(2 * size):
        for j in range(size):
            rows[k, j] -= noise[k, j]
    rows = multiply(rows, multiply(precision, covariance))
    cross.fill(0.0)
    for k in range(2 * size):
        for i in range(size):
            for j in range(size):
                cross[i, j] += (rows[k, i] + noise[k, i]) * (rows[k, j] + noise[k, j])


@kernel
def _inverse_wishart(scatter: Array, df: float, rng: Generator, covariance: Array) -> None:
    """Draw Σ = V′V with V = T⁻¹U, where U′U is the scatter and T is Bartlett's triangle."""
    keep_small()
    size = len(scatter)
    cholesky_in_place(scatter, size)
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            weight = rng.standard_normal()
            for j in range(k, size):
                scatter[i, j] -= weight * scatter[k, j]
        scale = 1 / math.sqrt(2 * rng.standard_gamma((df - (size - 1 - i)) / 2))
        for j in range(i, size):
            scatter[i, j] *= scale
    for i in range(size):
        for j in range(i, size):
            total = 0.0
            for k in range(i + 1):
                total += scatter[k, i] * scatter[k, j]
            covariance[i, j] = covariance[j, i] = total


@kernel
def sweep(
    moments: Moments,
    prior: Array,
    scales: Array,
    is_diagonal: bool,
    has_gaps: Array | None,
    covariance: Array,
    thin: int,
    rng: Generator,
    coefficient_draws: Array,
    covariance_draws: Array,
) -> None:
    """Fill the draws, keeping one sweep in ``thin``. ``covariance`` is the chain's state.

    ``has_gaps`` marks the patterns to complete. With None, the code for that is not compiled.
    """
    keep_small()
    size, outputs, patterns = len(prior) - 1, len(covariance), len(moments.counts)
    form, second, u = (
        zeros(prior, prior.shape),
        zeros(prior, prior.shape),
        zeros(prior, (size + 1,)),
    )
    work, cross = zeros(prior, covariance.shape), zeros(prior, covariance.shape)
    scatter, precisions = zeros(prior, covariance.shape), zeros(prior, (patterns, outputs, outputs))
    everything, df = zeros(moments.observed, (outputs,)), zeros(prior, (outputs,))
    for j in range(outputs):
        everything[j] = True
    block, whole = 1 if is_diagonal else outputs, -1
    for p in range(patterns):
        seen = 0
        for j in range(outputs):
            seen += moments.observed[p, j]
            df[j] += moments.counts[p] * (moments.observed[p, j] or not is_diagonal)
        whole = p if seen == outputs else whole
    extra = PRIOR_DF + block - 1 if len(scales) else 0.0
    u[size] = -1.0
    for step in range(len(coefficient_draws) * thin):
        condition(moments, prior, covariance, work, precisions, form)
        for i in range(size):
            u[i] = form[i, size] + rng.standard_normal()
        back_substitute(form, u, size)
        for i in range(size + 1):
            for j in range(size + 1):
                second[i, j] = u[i] * u[j]

        scatter.fill(0.0)
        if len(scales) and whole < 0:
            invert_observed(covariance, everything, work, cross)
        for j in range(len(scales)):
            rate = PRIOR_DF * (cross[j, j] if whole < 0 else precisions[whole, j, j])
            inverse_a = rng.standard_gamma((PRIOR_DF + block) / 2) / (rate + 1 / scales[j] ** 2)
            scatter[j, j] = 2 * PRIOR_DF * inverse_a
        for p in range(patterns):
            residual_products(moments, p, second, cross)
            if has_gaps is not None and has_gaps[p]:
                _complete(cross, moments.counts[p], covariance, precisions[p], rng)
            for i in range(outputs):
                for j in range(i, outputs):
                    scatter[i, j] += cross[i, j]
        if is_diagonal:
            for j in range(outputs):
                covariance[j, j] = scatter[j, j] / (2 * rng.standard_gamma((df[j] + extra) / 2))
        else:
            _inverse_wishart(scatter, df[0] + extra, rng, covariance)

        draw = step // thin
        for i in range(size):
            coefficient_draws[draw, i] = u[i]
        for i in range(outputs):
            for j in range(outputs):
                covariance_draws[draw, i, j] = covariance[i, j]


class Bartlett:
    """With C′C a central covariance, a point fills the upper triangle T of C Σ⁻¹ C′ = TT′.

    The diagonal of T is in logs. Under a standard Wishart, a point's elements are independent.
    """

    def __init__(self, centre: Array, is_diagonal: bool) -> None:
        self.outputs = len(centre)
        self._chol = np.linalg.cholesky(centre, upper=True)
        self._places = (
            np.diag_indices(self.outputs) if is_diagonal else np.triu_indices(self.outputs)
        )
        self.is_log = self._places[0] == self._places[1]
        self.size = len(self.is_log)
        self.lost = np.arange(self.outputs)[::-1] * (not is_diagonal)
        """How many degrees of freedom each element of the diagonal lacks."""

    def triangles(self, points: Array) -> Array:
        triangles, values = np.zeros((len(points), self.outputs, self.outputs)), points.copy()
        # A search can stray to where there is no mass, and a diagonal of 0 has no inverse.
        values[:, self.is_log] = np.exp(points[:, self.is_log].clip(-100, 100))
        triangles[:, *self._places] = values
        return triangles

    def of_triangles(self, triangles: Array) -> Array:
        points = triangles[..., *self._places]
        points[..., self.is_log] = np.log(points[..., self.is_log])
        return points

    def points(self, covariances: Array) -> Array:
        inverses = np.linalg.inv(np.linalg.cholesky(covariances, upper=True))
        return self.of_triangles(self._chol @ inverses)

    def covariances(self, points: Array) -> tuple[Array, Array]:
        """Return the covariances at points in rows, and the log density of Jeffreys' measure."""
        factors = np.linalg.inv(self.triangles(points)) @ self._chol
        log_measures = self.outputs * np.log(2) - points[:, self.is_log].clip(-100, 100) @ self.lost
        return factors.mT @ factors, log_measures


class FittedWishart(Proposal):
    """TT′ is Wishart, by maximum likelihood: T = M U, where MM′ is the mean and UU′ is standard."""

    def __init__(self, bijector: Bartlett, points: Array) -> None:
        self._bijector, triangles, lost = bijector, bijector.triangles(points), bijector.lost
        mean = np.mean(triangles @ triangles.mT, axis=0)
        self._factor = np.linalg.inv(np.linalg.cholesky(np.linalg.inv(mean), upper=True))
        self._log_diagonal = np.log(np.diag(self._factor))
        gap = 2 * np.sum(self._log_diagonal - points[:, bijector.is_log].mean(axis=0))

        def score(log_excess: float) -> float:
            df = lost[0] + np.exp(log_excess)
            return float(np.sum(special.digamma((df - lost) / 2) - np.log(df / 2)) + gap)

        self._df = lost[0] + np.exp(optimize.brentq(score, -10, 25))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        bijector, df = self._bijector, self._df
        standard = rng.standard_normal((count, bijector.size)) / np.sqrt(df)
        squares = rng.chisquare(df - bijector.lost, (count, bijector.outputs)) / df
        standard[:, bijector.is_log] = np.log(squares) / 2
        return bijector.of_triangles(self._factor @ bijector.triangles(standard))

    def log_pdf(self, points: Array) -> Array:
        bijector, df = self._bijector, self._df
        standard = np.linalg.inv(self._factor) @ bijector.triangles(points)
        logs, shapes = points[:, bijector.is_log] - self._log_diagonal, (df - bijector.lost) / 2
        constant = np.sum(np.log(2) + shapes * np.log(df / 2) - special.gammaln(shapes))
        constant += (bijector.size - bijector.outputs) / 2 * np.log(df / (2 * np.pi))
        # Row i of U has lost[i] elements beside its diagonal, each stretched by M[i, i].
        constant -= bijector.lost @ self._log_diagonal
        return constant + 2 * logs @ shapes - df / 2 * np.sum(standard**2, axis=(1, 2))


@dataclass(frozen=True, eq=False)
class StandardisedSystem:
    """A linear system as the kernels take it, with its coefficients and outputs standardised."""

    reduced: Reduced
    noise: UnknownNoise
    prior: SystemPrior
    coefficients: Parameters

    @cached_property
    def arrays(self) -> tuple[Moments, Array, Array]:
        """The cross products, the prior's quadratic form, and the covariance prior's scales."""
        scales = self.noise.scales / self.reduced.units[: len(self.noise.scales)]
        return self.reduced.moments, self.reduced.form(self.prior.rows), scales

    @cached_property
    def mode(self) -> Array:
        """A covariance near the posterior's mode, in the outputs' own units.

        It only centres coordinates, so a short chain with a fixed seed serves, and EM need not
        be compiled. The more of an output is missing, the more slowly the chain moves.
        """
        moments = self.reduced.moments
        slowness = moments.counts.sum() / (moments.counts @ moments.observed).min()
        chain = GibbsSampler(self, 1, np.random.default_rng(0))
        covariances = chain.sweeps(2 * _CENTRE_DRAWS, min(int(slowness**2), _MAX_CENTRE_THIN))[1]
        precision = np.linalg.inv(covariances[0, _CENTRE_DRAWS:]).mean(axis=0)
        return np.linalg.inv(precision) * self.reduced.scales

    def in_units(self, u: Array, covariances: Array) -> Draws:
        """Turn standardised draws into those of the model's variables."""
        draws = {}
        if u.size:
            draws["beta"] = u @ self.reduced.cov_factor.T + self.reduced.centre
        draws["covariance"] = covariances * self.reduced.scales
        return draws


class CovariancePosterior(Target):
    """The density of the standardised covariance, in Bartlett's coordinates about its mode."""

    methods = ("gibbs",)

    def __init__(self, system: StandardisedSystem) -> None:
        self.system = system
        outputs = system.noise.outputs
        self.coordinates = Bartlett(system.mode / system.reduced.scales, system.noise.is_diagonal)
        self.size = self.coordinates.size
        self.has_fallback = len(system.coefficients) + outputs**2 <= _MAX_FALLBACK_SIZE
        room = _MAX_VALUES // (outputs**2 + len(system.coefficients))
        self.max_draws = min(room, _MAX_WORK // system.reduced.work)
        self.is_whitened = bool(
            self.size <= _MAX_WHITENED_SIZE and system.reduced.moments.observed.all()
        )

    def first_proposal(self, rng: np.random.Generator) -> Adaptation:
        """Take the moments of a Wishart whose mean is the centre, which suit data without gaps.

        With ν degrees of freedom, ν T² on the diagonal is χ², and √ν T beside it standard normal.
        """
        system, is_log, outputs = self.system, self.coordinates.is_log, self.coordinates.outputs
        spare = max(system.reduced.moments.counts.sum() - len(system.coefficients) / outputs, 1.0)
        df = spare + system.noise.block - 1 + PRIOR_DF * bool(len(system.noise.scales))
        shapes = (df - self.coordinates.lost) / 2
        mean, sds = np.zeros(self.size), np.full(self.size, df**-0.5)
        mean[is_log] = (special.digamma(shapes) - np.log(df / 2)) / 2
        sds[is_log] = np.sqrt(special.polygamma(1, shapes)) / 2
        broad = Mixture.student(mean, _BROAD_SCALE * np.diag(sds), _BROAD_DF)
        first = Mixture.student(mean, np.diag(sds)).joined(broad, _BROAD_SHARE)
        return Adaptation.start(self.logp, first, rng)

    def log_density(self, points: Array, coefficients: Array) -> Array:
        """Evaluate at standardised coefficients or, if those are empty, integrate over them."""
        system, reduced = self.system, self.system.reduced
        moments, prior, scales = system.arrays
        logs = np.empty(len(points))
        for part in blocks(len(points), reduced.work // 100):
            covariances, log_volumes = self.coordinates.covariances(points[part])
            values = np.ascontiguousarray(coefficients[part])
            own = log_densities(moments, prior, covariances, values)
            valid = own > -np.inf
            own[valid] += log_invariant_prior(covariances[valid], scales, system.noise.block)
            logs[part] = own + log_volumes
        volume = np.linalg.slogdet(reduced.cov_factor).logabsdet
        return logs + volume + system.prior.log_constant - reduced.log_units

    def logp(self, points: Array) -> Array:
        return self.log_density(points, np.empty((0, 0)))

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        covariances, _ = self.coordinates.covariances(points)
        u = rng.standard_normal((len(points), len(self.system.coefficients)))
        draw_coefficients(*self.system.arrays[:2], covariances, u)
        return self.system.in_units(u, covariances)

    def unconstrain(self, draws: Draws) -> Array:
        return self.coordinates.points(draws["covariance"] / self.system.reduced.scales)

    def monitored(self, draws: Draws) -> list[Array]:
        upper = np.triu_indices(self.system.noise.outputs)
        return [coefficient_draws(self.system.coefficients, draws), draws["covariance"][:, *upper]]

    def joint(self) -> Target:
        return JointPosterior(self)

    def sampler(
        self,
        method: str,
        chains: int,
        adaptation: Callable[[], Adaptation],
        rng: np.random.Generator,
    ) -> Sampler:
        return GibbsSampler(self.system, chains, rng)

    @property
    def min_fitting_draws(self) -> int:
        return max(200, self.size)

    def bridge_proposals(self, points: Array, rng: np.random.Generator) -> Iterator[Proposal]:
        is_small = self.system.noise.block <= _FEW_OUTPUTS
        if not is_small:
            yield FittedWishart(self.coordinates, points)
        if is_small or self.size**2 < 2 * len(points):
            yield WarpedNormal.fit(points)


class JointPosterior(Target):
    """A point holds the standardised coefficients, then a point of the covariance's posterior."""

    def __init__(self, collapsed: CovariancePosterior) -> None:
        self.collapsed, self.system = collapsed, collapsed.system
        self.width = len(self.system.coefficients)
        self.size = self.width + collapsed.size

    def logp(self, points: Array) -> Array:
        return self.collapsed.log_density(points[:, self.width :], points[:, : self.width])

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        covariances, _ = self.collapsed.coordinates.covariances(points[:, self.width :])
        return self.system.in_units(points[:, : self.width], covariances)

    def unconstrain(self, draws: Draws) -> Array:
        reduced = self.system.reduced
        beta = coefficient_draws(self.system.coefficients, draws)
        values = np.linalg.solve(reduced.cov_factor, (beta - reduced.centre).T).T
        return np.hstack([values, self.collapsed.unconstrain(draws)])


class GibbsSampler(Sampler):
    """Chains that start from scattered diagonal covariances."""

    thinnings = (1, 4, 16, 64)

    def __init__(self, system: StandardisedSystem, chains: int, rng: np.random.Generator) -> None:
        self.system, self.rng = system, rng
        stretch = np.exp(rng.normal(0, 0.5, (chains, system.noise.outputs)))
        self.states = np.eye(system.noise.outputs) * stretch[:, None] ** 2

    def run(self, draws: int, thin: int) -> Chains:
        self.sweeps(_WARM_UP_DRAWS, thin)
        coefficients, covariances = map(np.concatenate, self.sweeps(draws, thin))
        return Chains("gibbs", self.system.in_units(coefficients, covariances), len(self.states))

    def sweeps(self, draws: int, thin: int) -> tuple[Array, Array]:
        """Return more standardised coefficients and covariances, by chain and draw."""
        system, chains = self.system, len(self.states)
        coefficients = np.empty((chains, draws, len(system.coefficients)))
        covariances = np.empty((chains, draws, *self.states.shape[1:]))
        has_gaps = ~system.reduced.moments.observed.all(axis=1) & (not system.noise.is_diagonal)
        stretches = list(blocks(draws, thin * system.reduced.work, _CALL_WORK))
        jobs = [(chain, stretch) for chain in range(chains) for stretch in stretches]
        for chain, stretch in track(jobs, "Sampling"):
            sweep(
                *system.arrays,
                system.noise.is_diagonal,
                has_gaps if has_gaps.any() else None,
                self.states[chain],
                thin,
                self.rng,
                coefficients[chain, stretch],
                covariances[chain, stretch],
            )
        return coefficients, covariances
