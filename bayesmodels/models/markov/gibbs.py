"""The posterior of a hidden Markov model: its density, and its Gibbs sampler.

A sweep draws the whole path given θ, by forward filtering and backward sampling, and then θ given
the path (Chib, 1996). It is slow along a ridge and cannot cross between modes, both of which come
with states that the data do not need. A jump then chooses among the present θ and fresh draws of a
mixture fitted to the posterior, by importance weight. That is iterated sampling importance
resampling, which leaves the posterior invariant (Andrieu, Doucet and Holenstein, 2010).

The jumps and the evidence use unconstrained coordinates in which the posterior is near normal. A
probability vector is broken like a stick, and each fraction enters as its probit. That makes a
uniform fraction exactly normal, and skews one of few counts less than a logit would.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from bayesmodels.models.markov import em
from bayesmodels.models.markov.emissions import Numeric
from bayesmodels.models.markov.kernels import gibbs_sweeps
from bayesmodels.models.markov.problem import Problem
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.logspace import draw_rows
from bayesmodels.sampling.diagnostics import effective_size
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.proposals import Adaptation, Mixture, Proposal, fit_to_draws
from bayesmodels.sampling.target import Chains, Sampler, Target

_PILOT_CHAINS = 12
"""Each sets out from its own start of EM, so that together they find the main modes."""
_PILOT_EM_ITERATIONS = 50
"""A pilot chain need only start near a mode."""
_WARM_UP_DRAWS = 30
"""Few are needed, since the chains start near modes."""
_PILOT_DRAWS = 120
"""For each pilot chain: enough for a rough autocorrelation time."""
_MAX_AUTOCORRELATION_TIME = 8
"""Sweeps that mix more slowly than this are helped by jumps."""
_DRAWS_BETWEEN_JUMPS = 4
"""Jumps are spaced out because each costs some Python."""
_MAX_WORK = 10**10
"""Thinning and bridging stop growing when one run would cost this much: about ten seconds."""


def _probits(shares: Array) -> Array:
    shares = np.maximum(shares, 1e-300)
    rest = np.cumsum(shares[..., :0:-1], axis=-1)[..., ::-1]
    taken = shares[..., :-1]
    return np.copysign(special.ndtri(np.minimum(taken, rest) / (taken + rest)), taken - rest)


def _shares(probits: Array, concentration: Array) -> tuple[Array, Array]:
    """Return the probabilities, and the density of the probits under a Dirichlet prior."""
    taken, left = special.log_ndtr(probits), special.log_ndtr(-probits)
    logs = np.zeros((*probits.shape[:-1], probits.shape[-1] + 1))
    logs[..., :-1] = taken
    logs[..., 1:] += np.cumsum(left, axis=-1)
    # Each fraction is Beta(a, b), where b is the concentration of all that follows it.
    a, b = concentration[..., :-1], np.cumsum(concentration[..., :0:-1], axis=-1)[..., ::-1]
    density = (a - 1) * taken + (b - 1) * left - special.betaln(a, b)
    return np.exp(logs), (density - (probits**2 + np.log(2 * np.pi)) / 2).sum(axis=-1)


class HiddenMarkovPosterior(Target):
    """The density of θ with the states in order, and the path summed out.

    It is K! times as high as in any one labelling. Its integral is then that over all K! of them,
    whether or not a sampler would visit them.
    """

    methods = ("gibbs",)

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.size = problem.free
        self.max_proposals = _MAX_WORK // (2 * problem.cost)
        self.max_draws = min(20_000, _MAX_WORK // (2 * problem.cost))

    def points(self, thetas: Array) -> Array:
        """Map draws of θ, which have one leading axis, to unconstrained points."""
        k = self.problem.states
        chain = np.concatenate([thetas[..., :k], thetas[:, None, :, k]], axis=1)
        emission = thetas[..., k + 1 :].copy()
        if isinstance(self.problem.emission, Numeric):
            emission[..., -1] = self.problem.emission.unconstrain(emission[..., -1])
        else:
            emission = _probits(emission)
        return np.hstack([part.reshape(len(thetas), -1) for part in (_probits(chain), emission)])

    def with_prior(self, points: Array) -> tuple[Array, Array]:
        """Return θ at some points, and the log prior density of the points."""
        problem = self.problem
        k, count = problem.states, len(points)
        probits = points[:, : k * k - 1].reshape(count, k + 1, k - 1)
        chain, logs = _shares(probits, problem.concentration.T)
        free = points[:, k * k - 1 :].reshape(count, k, problem.emission.free)
        with np.errstate(over="ignore"):
            if isinstance(problem.emission, Numeric):
                emission, more = free.copy(), problem.emission.log_prior(free)
                emission[..., -1] = problem.emission.constrain(free[..., -1])
            else:
                emission, more = _shares(free, problem.emission.prior)
        thetas = np.concatenate([chain[:, :k], chain[:, k, :, None], emission], axis=-1)
        return thetas, logs.sum(axis=1) + more.sum(axis=1) + special.gammaln(k + 1)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """Return θ at some points, and the log of prior × likelihood, or −∞ out of order."""
        problem = self.problem
        thetas, logs = self.with_prior(points)
        inside = (np.diff(problem.ranks(thetas)) >= 0).all(axis=1) & (logs > -np.inf)
        logs[inside] += problem.filter(thetas[inside])[0]
        return thetas, np.where(inside & ~np.isnan(logs), logs, -np.inf)

    def logp(self, points: Array) -> Array:
        return self.evaluate(points)[1]

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        return self.problem.split(self.with_prior(points)[0])

    def unconstrain(self, draws: Draws) -> Array:
        return self.points(self.problem.join(draws))

    def joint(self) -> Target:
        return self

    def sampler(
        self,
        method: str,
        chains: int,
        adaptation: Callable[[], Adaptation],
        rng: np.random.Generator,
    ) -> Sampler:
        return GibbsSampler(self.problem, chains, rng)

    @property
    def min_fitting_draws(self) -> int:
        return max(1000, 10 * self.size)

    def bridge_proposals(self, points: Array, rng: np.random.Generator) -> Iterator[Proposal]:
        yield fit_to_draws(points, rng)


class GibbsSampler(Sampler):
    """Pilot chains set out from EM's maxima, and show whether jumps and thinning are needed."""

    def __init__(self, problem: Problem, chains: int, rng: np.random.Generator) -> None:
        self.problem = problem
        self.posterior = HiddenMarkovPosterior(problem)
        self.rng = rng
        self.thin = 1
        self.mixture: Mixture | None = None
        runs = em.short_runs(problem, _PILOT_CHAINS, rng, _PILOT_EM_ITERATIONS)
        self.thetas = np.array([run.theta for run in runs])
        self._sweeps(_WARM_UP_DRAWS)
        count = max(chains, _PILOT_CHAINS if problem.cost < 10**6 else 4)
        self._regroup(count)
        draws = self._sweeps(_PILOT_DRAWS)[0]
        if (time := self._correlation_time(draws)) > _MAX_AUTOCORRELATION_TIME:
            for thin in 3, 6, 6:
                self.thin = self._affordable(thin, 4 * count * _PILOT_DRAWS)
                self._regroup(count)
                draws = self._sweeps(2 * _PILOT_DRAWS)[0]
                self.mixture = fit_to_draws(np.concatenate(self._points(draws)), rng)
            time = self._correlation_time(draws)
        self.thetas = self.thetas[rng.permutation(count)[:chains]]
        first = max(round(self.thin * min(time, 16) / 4), 1)
        wanted = [self._affordable(first * factor, 4000) for factor in (1, 3, 9, 27)]
        # A second run is worth making at any thinning, because it has the jumps.
        self.thinnings = [wanted[0], *sorted(set(wanted[1:]))]

    def _affordable(self, thin: int, draws: int) -> int:
        return max(min(thin, _MAX_WORK // (draws * self.problem.cost)), 1)

    def _regroup(self, count: int) -> None:
        """Drop the chains in modes of negligible mass, and repeat the rest up to ``count``."""
        draws, log_likelihoods = self._sweeps(_WARM_UP_DRAWS)
        points = self._points(draws)
        log_priors = self.posterior.with_prior(np.concatenate(points))[1]
        logp = log_likelihoods + log_priors.reshape(len(points), -1)
        # Density times volume is a rough measure of the mass, so the margin is generous.
        masses = logp.mean(axis=1) + np.log(points.std(axis=1)).sum(axis=1)
        near = np.sum(masses >= masses.max() - 12 - 2 * self.problem.states)
        self.thetas = self.thetas[np.resize(np.argsort(-masses)[:near], count)]

    def _points(self, draws: Array) -> Array:
        points = self.posterior.points(draws.reshape(-1, *draws.shape[2:]))
        return points.reshape(*draws.shape[:2], -1)

    def _correlation_time(self, draws: Array) -> float:
        ess = effective_size(self._points(draws).transpose(2, 0, 1))
        return float(draws[..., 0, 0].size / ess.min())

    def run(self, draws: int, thin: int) -> Chains:
        self.thin = thin
        thetas = self._sweeps(draws)[0]
        values = self.problem.split(np.concatenate(thetas))
        return Chains("gibbs", values, len(thetas), points=self._points(thetas))

    def retune(self, failed: Chains) -> None:
        assert failed.points is not None
        if len(points := np.concatenate(failed.points)) >= 100:
            self.mixture = fit_to_draws(points, self.rng)

    def _sweeps(self, draws: int) -> tuple[Array, Array]:
        """Return more draws, with their states in order, and their log likelihoods, by chain."""
        problem, chains = self.problem, len(self.thetas)
        priors = problem.concentration, problem.emission.prior
        arguments = problem.arguments()
        kept, logs = [], []
        batches = problem.batches(
            draws, 2 * chains * self.thin, _DRAWS_BETWEEN_JUMPS if self.mixture else draws
        )
        for batch in track(list(batches), "Gibbs sampling"):
            length = batch.stop - batch.start
            if self.mixture:
                self._jump(self.mixture, length * self.thin)
            kept.append(np.empty((chains, length, *self.thetas.shape[1:])))
            logs.append(np.empty((chains, length)))
            gibbs_sweeps(*arguments, self.thetas, priors, self.rng, self.thin, kept[-1], logs[-1])
        return problem.ordered(np.concatenate(kept, axis=1)), np.hstack(logs)

    def _jump(self, mixture: Mixture, tries: int) -> None:
        chains = len(self.thetas)
        present = self.posterior.points(self.problem.ordered(self.thetas))
        points = np.vstack([present, mixture.draw(self.rng, tries * chains)])
        thetas, logs = self.posterior.evaluate(points)
        weights = np.maximum(logs - mixture.log_pdf(points), -1e300).reshape(-1, chains).T
        chosen = draw_rows(weights - weights.max(axis=1, keepdims=True), self.rng)
        self.thetas = thetas[chosen * chains + np.arange(chains)]
