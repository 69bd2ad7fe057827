"""The posterior of an ARMA model, as the targets and samplers that the engine drives.

`CollapsedPosterior` integrates mu, β and σ out, and draws them exactly afterwards. Its points are
z = artanh(r) for the partial autocorrelations r, so its support is all of R^k. With r uniform,

    p(z | y) ∝ p(y | z) Π (1 − tanh² z_k) / 2.

`ArmaDensity` is the joint density of all the parameters. Where independence Metropolis does not
serve, `JumpEnsemble` mixes its proposals with the moves of `jumps`, at fixed orders.

References
----------
Monahan, J. F. (1983). Fully Bayesian analysis of ARMA time series models. Journal of Econometrics
21, 307-331.

Tierney, L. (1994). Markov chains for exploring posterior distributions. Annals of Statistics 22,
1701-1728.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from bayesmodels.models.arma import lag_polynomials as lags
from bayesmodels.models.arma.distributions import completed
from bayesmodels.models.arma.jumps import JumpKernel, root_target
from bayesmodels.models.arma.lag_polynomials import from_roots, log_induced_prior, to_roots
from bayesmodels.models.arma.process import Process, as_draws, as_rows
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.sampling.diagnostics import effective_size
from bayesmodels.sampling.proposals import Adaptation, Bijector
from bayesmodels.sampling.target import Chains, Sampler, Target

_MAX_Z = 15.0
"""Beyond this z, a partial autocorrelation cannot be told from ±1."""
# Scattered starts are always the same, so that a search for modes does not depend on the seed.
_START_SEED = 0
# At this sd of z, the starts cover the partial autocorrelations about evenly.
_START_SD = 0.7
# The walkers that a bridge estimate starts from. Their first run gives an error near 0.03, which is
# all that most orders of a search need; the engine runs them on for a smaller one.
_BRIDGE_WALKERS = 64
# The sweeps that each of those discards. Few are needed, as it starts from an importance resample.
_BRIDGE_WARM_UP = 12
# Walkers move side by side, so that many short ones cost less than one long one.
_WALKERS_PER_CHAIN = 32
# The fewest draws from which a walker's autocorrelation is estimated; also its warm-up.
_MIN_WALKER_DRAWS = 32
# Short walkers all lean towards their start, which R-hat cannot see, so each must also span so
# many times its autocorrelation.
_MIN_ESS_PER_WALKER = 6


@dataclass(frozen=True, eq=False)
class Coefficients(Bijector):
    """The map from z to the coefficients, in which cancelling roots make a straight ridge."""

    edges: Array

    def rows(self, points: Array) -> Array:
        return lags.from_partials(np.tanh(np.clip(points, -_MAX_Z, _MAX_Z)), self.edges)

    def forward(self, points: Array) -> tuple[Array, Array]:
        partials = np.tanh(np.clip(points, -_MAX_Z, _MAX_Z))
        log_jacobians = lags.log_volume(partials, self.edges) + np.log1p(-(partials**2)).sum(axis=1)
        return lags.from_partials(partials, self.edges), log_jacobians

    def backward(self, images: Array) -> Array:
        return np.arctanh(lags.to_partials(np.ascontiguousarray(images), self.edges))


def starting_points(process: Process, count: int) -> Array:
    """Start at the residuals' partial autocorrelations, then at scattered points, always the same.

    Regressors add one more start, at those of y itself: a near unit root may explain y instead.
    """
    orders, p = process.orders, process.orders.lags[0]
    starts = np.random.default_rng(_START_SEED).normal(0, _START_SD, (count, orders.size))
    starts[0] = 0.0
    if not p:
        return starts
    starts[0, :p] = np.arctanh(_sample_partials(process.residuals / process.scale, p))
    if process.exog.shape[1]:
        level, scale = process.level_and_scale
        partials = _sample_partials((process.differences - level) / scale, p)
        starts = np.vstack([starts, np.pad(np.arctanh(partials), (0, orders.size - p))])
    return starts


def _sample_partials(values: Array, order: int) -> Array:
    """Solve the Yule-Walker equations, with zeros in the gaps."""
    x = np.nan_to_num(values)
    covariances = np.array([x[k:] @ x[: len(x) - k] for k in range(order + 1)])
    ar = linalg.solve_toeplitz(covariances[:-1], covariances[1:])
    return lags.to_partials(ar[None], lags.whole(order))[0]


class CollapsedPosterior(Target):
    """The density of z. With ``jumps_only``, or a prior on roots, only the walkers sample it."""

    # Uneven weights are the sign of a ridge or a spike that the proposal has only half found.
    min_efficiency = 0.4
    max_draws = 768 * _BRIDGE_WALKERS
    bijector: Coefficients

    def __init__(self, process: Process, on_roots: bool, jumps_only: bool = False) -> None:
        self.process = process
        self.size = process.orders.size
        self.bijector = Coefficients(process.orders.edges)
        self.declares_roots = on_roots
        self.on_roots = on_roots and max(process.orders.lags) > 1  # Else the priors are the same.
        if self.size:
            # The prior on roots has poles, which give importance weights an infinite variance.
            is_jumping = on_roots or jumps_only
            self.methods = ("reversible-jump",) if is_jumping else ("metropolis", "reversible-jump")

    def smooth_logp(self, points: Array) -> Array:
        """Return the log density under uniform partial autocorrelations."""
        distances = np.abs(points)
        prior = np.log(2) - 2 * distances - 2 * np.log1p(np.exp(-2 * distances))
        prior[distances > _MAX_Z] = -np.inf
        return self.process.log_marginal(self.bijector.rows(points)) + prior @ np.ones(self.size)

    def logp(self, points: Array) -> Array:
        if not self.on_roots:
            return self.smooth_logp(points)
        rows, log_jacobians = self.bijector.forward(points)
        edges = self.bijector.edges
        prior = log_induced_prior(to_roots(rows, edges), edges) + log_jacobians
        prior[(np.abs(points).max(axis=1) > _MAX_Z) | (prior == np.inf)] = -np.inf
        return self.process.log_marginal(rows) + prior

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        process, rows = self.process, self.bijector.rows(points)
        draws = as_draws(process, rows, *process.draw_linear(rows, rng))
        return completed(process, self.declares_roots, draws)

    def unconstrain(self, draws: Draws) -> Array:
        return self.bijector.backward(as_rows(self.process, draws)[0])

    def monitored(self, draws: Draws) -> list[Array]:
        return list(as_rows(self.process, draws))

    def joint(self) -> Target:
        return ArmaDensity(self.process, self.declares_roots)

    def starts(self) -> Array:
        """Start more often where an MA part, or roots that can cancel, make several modes."""
        p, q, seasonal_p, seasonal_q = self.process.orders.lags
        cancelling = min(min(p, q) + min(seasonal_p, seasonal_q), 3)
        for_ma = 2 if q + seasonal_q else 0
        return starting_points(self.process, 1 + for_ma + 3 * cancelling)

    def sampler(
        self,
        method: str,
        chains: int,
        adaptation: Callable[[], Adaptation],
        rng: np.random.Generator,
    ) -> Sampler:
        return JumpChains(self, adaptation(), chains, rng)

    def ensemble(self, adaptation: Callable[[], Adaptation], rng: np.random.Generator) -> Sampler:
        walkers = JumpEnsemble(self, adaptation(), _BRIDGE_WALKERS, rng)
        walkers.run(_BRIDGE_WARM_UP, 1)
        return walkers


class ArmaDensity(Target):
    """A point holds the coefficients of the polynomials, then mu and β, then log σ."""

    def __init__(self, process: Process, on_roots: bool) -> None:
        self.process, self.on_roots = process, on_roots
        self.size = process.orders.size + process.width + 1

    def _parts(self, points: Array) -> tuple[Array, Array, Array]:
        size, sigma = self.process.orders.size, np.exp(points[:, -1].clip(-300, 300))
        return np.ascontiguousarray(points[:, :size]), points[:, size:-1], sigma

    def logp(self, points: Array) -> Array:
        edges = self.process.orders.edges
        logs = np.full(len(points), -np.inf)
        partials = lags.to_partials(self._parts(points)[0], edges)
        is_valid = ~np.isnan(partials).any(axis=1)
        rows, linear, sigma = self._parts(points[is_valid])
        if self.on_roots:
            prior = log_induced_prior(to_roots(rows, edges), edges)
        else:
            prior = lags.log_uniform_prior(partials[is_valid], edges, edges[-1])
        logs[is_valid] = self.process.log_joint(rows, linear, sigma) + prior
        return np.where(logs < np.inf, logs, -np.inf)

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        return as_draws(self.process, *self._parts(points))

    def unconstrain(self, draws: Draws) -> Array:
        rows, linear, sigma = as_rows(self.process, draws)
        return np.column_stack([rows, linear, np.log(sigma)])


class JumpEnsemble(Sampler):
    """Many short chains at fixed orders, which start near the posterior.

    Moves of single roots alternate with fresh draws of all the coefficients from the proposal.
    The first reach spikes that the proposal misses, and the second cross long ridges.
    """

    thinnings = (1,)

    def __init__(
        self,
        posterior: CollapsedPosterior,
        adaptation: Adaptation,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self.bijector = posterior.bijector
        self.proposal = adaptation.proposal
        self.count = count
        self.rng = rng
        edges = posterior.bijector.edges
        target = root_target(posterior.process.log_marginal, edges, posterior.on_roots)
        start = to_roots(self.bijector.rows(adaptation.resample(rng, count)), edges)
        self.jump_kernel = JumpKernel(target, start, edges, np.diff(edges))

    def _prior_over_proposal(self, points: Array, roots: Array) -> Array:
        prior = log_induced_prior(roots, self.bijector.edges) + self.bijector.forward(points)[1]
        return prior - self.proposal.log_pdf(points)

    def _sweep(self) -> tuple[Array, Array, Array]:
        """Return each walker's z, its acceptance rate, and its number of complex pairs."""
        bijector, jump_kernel, rng = self.bijector, self.jump_kernel, self.rng
        rate = np.mean([jump_kernel.move(rng) for _ in range(2 + 2 * bijector.edges[-1])], axis=0)
        here = bijector.backward(from_roots(jump_kernel.roots, bijector.edges)[0])
        points = self.proposal.draw(rng, self.count)
        is_valid = np.isfinite(points).all(axis=1)
        points[~is_valid] = 0.0
        roots = to_roots(bijector.rows(points), bijector.edges)
        with np.errstate(invalid="ignore"):
            ratios = self._prior_over_proposal(points, roots)
            ratios -= self._prior_over_proposal(here, jump_kernel.roots)
        accepted = jump_kernel.offer(
            roots, np.where(is_valid & np.isfinite(ratios), ratios, -np.inf), rng
        )
        return (
            np.where(accepted[:, None], points, here),
            rate,
            (jump_kernel.roots.imag > 0).sum(axis=1),
        )

    def run(self, draws: int, thin: int) -> Chains:
        kept = [[self._sweep() for _ in range(thin)][-1] for _ in range(draws)]
        points, rates, pairs = (np.stack(part, axis=1) for part in zip(*kept, strict=True))
        stats = {"acceptance_rate": rates, "pairs": pairs}
        return Chains("reversible-jump", {}, self.count, stats=stats, points=points)


class JumpChains(Sampler):
    """Chains that are each made of several walkers, end to end. Each run warms up the next."""

    thinnings = (1, 2, 4, 8, 16, 32)

    def __init__(
        self,
        posterior: CollapsedPosterior,
        adaptation: Adaptation,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        self.posterior = posterior
        self.chains = chains
        self.rng = rng
        self.walkers = JumpEnsemble(posterior, adaptation, chains * _WALKERS_PER_CHAIN, rng)
        self.walkers.run(_MIN_WALKER_DRAWS, 1)

    def run(self, draws: int, thin: int) -> Chains:
        walks = self.walkers.run(max(-(-draws // _WALKERS_PER_CHAIN), _MIN_WALKER_DRAWS), thin)
        assert walks.points is not None

        def joined(values: Array) -> Array:
            return values.reshape(self.chains, -1, *values.shape[2:])[:, :draws]

        rates = joined(walks.stats["acceptance_rate"])
        chains = self.posterior.chains(walks.method, joined(walks.points), rates, self.rng)
        series = np.vstack([np.tanh(walks.points).transpose(2, 0, 1), walks.stats["pairs"][None]])
        if effective_size(series).min() < _MIN_ESS_PER_WALKER * walks.count:
            return replace(chains, problems=("the moves of the roots mix too slowly",))
        return chains
