"""The reversible-jump sampler on inverse roots, within one order and between orders."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesmodels.models.arma.posterior import Collapsed
from bayesmodels.numerics import lag_polynomials as lags
from bayesmodels.numerics.logspace import Estimate, log_of
from bayesmodels.numerics.root_moves import propose
from bayesmodels.numerics.root_sets import from_roots, log_induced_prior, to_roots
from bayesmodels.sampling.chains import Chains, Settings
from bayesmodels.sampling.diagnostics import convergence_problems, effective_size

type Array = np.ndarray
type RootTarget = Callable[[Array], Array]
"""The log of a density over that of the prior on roots, for sets of roots in rows."""

_WALKERS_IN_A_CHAIN, _SHORTEST_WALK, _LEAST_EFFECTIVE_IN_A_WALKER = 32, 32, 10


@dataclass(eq=False)
class Jumper:
    """Walkers that move side by side, so that one pass of the filter serves them all."""

    target: RootTarget
    roots: Array
    edges: Array
    lowest: Array
    """The least order of each polynomial. The greatest is its number of places."""

    def __post_init__(self) -> None:
        self.logs = self.target(self.roots)

    def move(self, rng: np.random.Generator) -> Array:
        """Make one reversible-jump step; return which walkers moved."""
        return self.offer(*propose(self.roots, self.edges, self.lowest, rng), rng)

    def offer(self, roots: Array, log_ratios: Array, rng: np.random.Generator) -> Array:
        """Accept each proposal with probability min(1, its target ratio × its other ratios)."""
        logs, possible = np.full(len(roots), -np.inf), log_ratios > -np.inf
        if possible.any():
            logs[possible] = self.target(roots[possible])
        taken = logs + log_ratios > self.logs + log_of(rng.random(len(roots)))
        self.roots[taken], self.logs[taken] = roots[taken], logs[taken]
        return taken


def root_target(log_likelihood: Callable[[Array], Array], edges: Array, on_roots: bool) -> RootTarget:
    """Restate a likelihood of the coefficients, under either prior, as a target on roots."""

    def target(roots: Array) -> Array:
        rows, orders = from_roots(roots, edges)
        if on_roots:
            return log_likelihood(rows)
        # Absent lags have partial autocorrelations of 0, which add nothing to the volume.
        prior = -lags.log_volume(lags.to_partials(rows, edges), edges) - np.log(2) * orders.sum(1)
        return np.fmax(log_likelihood(rows) + prior - log_induced_prior(roots, edges), -np.inf)

    return target


def sample_roots(posterior: Collapsed, on_roots: bool, settings: Settings) -> Chains:
    """Sample at fixed orders. The points are z, and each chain is several walkers end to end.

    Moves of single roots alternate with fresh draws of all the coefficients from the proposal,
    which cross ridges that those moves would only creep along.
    """
    chart, rng, edges = posterior.chart, posterior.rng, posterior.chart.edges
    walkers = min(_WALKERS_IN_A_CHAIN, -(-settings.draws // _SHORTEST_WALK))
    count, length = settings.chains * walkers, max(-(-settings.draws // walkers), _SHORTEST_WALK)
    guide = _capped(posterior, None) if on_roots else posterior.target
    posterior.adapt(5, guide)
    target = root_target(posterior.process.log_marginal, edges, on_roots)
    start = to_roots(chart.rows(posterior.resampled(count, guide)), edges)
    jumper = Jumper(target, start, edges, np.diff(edges))

    def prior_over_proposal(points: Array, roots: Array) -> Array:
        volumes = chart.forward(points)[1]
        return log_induced_prior(roots, edges) + volumes - posterior.proposal.log_pdf(points)

    def sweep() -> tuple[Array, Array, Array]:
        rate = np.mean([jumper.move(rng) for _ in range(2 + 2 * posterior.size)], axis=0)
        here = chart.backward(from_roots(jumper.roots, edges)[0])
        points, log_weights = posterior.proposal.weigh(lambda z: np.zeros(len(z)), rng, count)
        points[log_weights == -np.inf] = here[log_weights == -np.inf]
        roots = to_roots(chart.rows(points), edges)
        with np.errstate(invalid="ignore"):
            ratios = prior_over_proposal(points, roots) - prior_over_proposal(here, jumper.roots)
        ratios[~np.isfinite(ratios + log_weights)] = -np.inf
        points = np.where(jumper.offer(roots, ratios, rng)[:, None], points, here)
        return points, rate, (jumper.roots.imag > 0).sum(axis=1)

    def run(thin: int) -> list[Array]:
        """Return the points, acceptance rates and numbers of pairs, by walker and draw."""
        kept = [[sweep() for _ in range(thin)][-1] for _ in range(length)]
        return [np.stack(part, axis=1) for part in zip(*kept, strict=True)]

    def by_chain(values: Array) -> Array:
        return values.reshape(settings.chains, -1, *values.shape[2:])[:, : settings.draws]

    # Each run is the warm-up of the next. Short walkers all lean towards their start, which R-hat
    # cannot see, so each must also span many times its autocorrelation.
    run(1)
    for thin in 1, 2, 4, 8, 16, 48:
        points, rates, pairs = run(thin)
        sizes, _ = effective_size(np.vstack([np.tanh(points).transpose(2, 0, 1), pairs[None]]))
        problems = convergence_problems(by_chain(points))
        if np.nanmin(sizes) < _LEAST_EFFECTIVE_IN_A_WALKER * count:
            problems.append("the moves between real and complex roots mix too slowly")
        elif not problems or settings.draws < 8:
            break
    return Chains("reversible-jump", by_chain(points), problems, {"acceptance_rate": by_chain(rates)})


def _capped(posterior: Collapsed, cap: float | None) -> Callable[[Array], Array]:
    """Return the posterior under the prior on roots, with the spikes of that prior cut off."""
    if cap is None:
        cap = float(np.quantile(posterior.log_root_ratio(posterior.resampled(64)), 0.9))
    return lambda z: posterior.target(z) + np.minimum(posterior.log_root_ratio(z), cap)


def integrate_roots(posterior: Collapsed, aim: float) -> Estimate:
    """Find the evidence under the prior on roots.

    That prior is infinite at repeated roots, which would give importance weights an infinite
    variance. So a capped density is integrated, and chains find the share that the cap leaves.
    """
    if max(np.diff(posterior.chart.edges)) < 2:  # The two priors are then the same.
        posterior.adapt(5)
        return posterior.integral(aim)
    draws = int(np.clip(0.3 / aim**2, 128, 2000))
    points = sample_roots(posterior, True, Settings(draws)).points
    ratios = posterior.log_root_ratio(points.reshape(-1, posterior.size))
    cap = float(np.quantile(ratios, 0.8))
    # Stretches of at least a walker's length are nearly independent.
    shares = np.exp(np.minimum(cap - ratios, 0)).reshape(4, -1)
    means = [part.mean() for chain in shares for part in np.array_split(chain, 4)]
    return posterior.integral(0.8 * aim, _capped(posterior, cap)) / Estimate.mean(np.log(means))


def visit_orders(jumper: Jumper, steps: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Count each walker's steps at each order, and all the jumps into each order.

    Orders are numbered as ``np.ravel_multi_index`` numbers their lags.
    """
    shape, walkers = np.diff(jumper.edges) + 1, np.arange(len(jumper.roots))
    visits, arrivals = np.zeros((len(walkers), shape.prod())), np.zeros(shape.prod(), dtype=int)

    def places() -> Array:
        return np.ravel_multi_index(tuple(from_roots(jumper.roots, jumper.edges)[1].T), shape)

    now = places()
    for _ in range(steps):
        jumper.move(rng)
        before, now = now, places()
        visits[walkers, now] += 1
        arrivals += np.bincount(now[now != before], minlength=len(arrivals))
    return visits, arrivals
