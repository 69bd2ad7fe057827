"""Maximum likelihood for a hidden Markov model, by EM from several starts, with Wald intervals.

A step of EM replaces θ by the maximizer of the complete log likelihood, averaged over the paths
given θ, and never lowers the likelihood (the Baum–Welch algorithm; Baum, Petrie, Soules and Weiss,
1970). The steps are accelerated by SQUAREM (Varadhan and Roland, 2008). The likelihood has many
local maxima, so every start gets a short run and only the best is run to convergence (Biernacki,
Celeux and Govaert, 2003). Standard errors come from the observed information.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.errors import ConvergenceWarning, InputError, warn
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.inputs.options import Seed, listing, no_options, number, seed_value, whole_number
from bayesmodels.models.markov import paths
from bayesmodels.models.markov.emissions import Numeric
from bayesmodels.models.markov.kernels import CATEGORICAL, NORMAL, em_step, with_gradient
from bayesmodels.models.markov.problem import Problem
from bayesmodels.numerics.arrays import Array
from bayesmodels.spec.frequentist import Estimates, estimate_table

STARTS = 10
"""Enough for each kind of start in `starting_point` to be tried."""
MAX_ITERATIONS = 2000
"""Generous, because EM is slow along the ridges that needless states make."""
TOLERANCE = 1e-10
"""The gain in log likelihood for each observation below which EM has converged."""
_SHORT_TOLERANCE = 3e-6
"""The same for a short run, which need only rank the starts."""
_SHORT_ITERATIONS = 150
"""Keeps a start that lies on a ridge from taking most of the time."""
_SIGMA_FLOOR = 0.03
"""No σ falls below this share of `Problem.noise`. At σ = 0 the likelihood has no bound."""
_WINDOWS = 40
"""Short runs see long data through about this many windows, so that their cost is bounded."""
_WINDOW = 250
"""The steps in a window: enough to show how long the states last."""
_MAX_SAMPLE = 2000
"""Starts are made from at most this many observations, since they need only be rough."""
_EDGE = 0.01
"""A probability or rate that is expected to show fewer times than this lies on the boundary."""
_ORDER_STARTS = 3
"""Enough to see what separates the states, which needs no global maximum."""
_UNSEEN_PATH = 2.0
"""About how much larger an estimate's variance is than if the states were seen."""
_NEGLIGIBLE_SWAPS = 1e-3
"""Where the means are as seldom out of order as this, they order the states."""


# Starting values.


def starting_point(problem: Problem, number: int, rng: np.random.Generator) -> Array:
    """Give each state a group of observations: clusters, quantiles or stretches of time."""
    k, seen = problem.states, problem.data.seen
    sample = _sorted_sample(seen)
    if number == 1:
        groups = np.array_split(sample, k)
    elif number == 3 and k > 1 and problem.emission.kind != CATEGORICAL:
        # One wild value can be worth a state, and no other start is likely to give it one.
        ends = np.array([seen.min(), seen.max()])
        wildest = ends[[np.abs(ends - np.median(sample)).argmax()]]
        groups = [*_clusters(sample[1:-1] if len(sample) > 2 else sample, k - 1, rng, 4), wildest]
    elif number % 3 == 2:
        length = int(rng.integers(3, max(min(len(seen) // k, 60), 4)))
        groups = [seen[first : first + length] for first in rng.integers(len(seen), size=k)]
    else:
        groups = _clusters(sample, k, rng, 8 if number == 0 else 1 + number % 2)
    stay = 0.5 if number < 2 else rng.uniform(0, 0.95)
    moves = rng.dirichlet(np.full(k, 100 if number < 2 else 2), k)
    emission = problem.emission.guess(groups, problem.noise)
    return np.column_stack([stay * np.eye(k) + (1 - stay) * moves, np.full(k, 1 / k), emission])


def _sorted_sample(seen: Array) -> Array:
    return np.sort(seen[:: len(seen) // _MAX_SAMPLE + 1])


def _clusters(values: Array, k: int, rng: np.random.Generator, tries: int) -> list[Array]:
    """Cut sorted values by k-means, from the best of ``tries`` seedings by k-means++.

    The seeding is that of Arthur and Vassilvitskii (2007). Here all the seedings are made at once,
    and Lloyd's steps use the order of the values. That gains on `scipy.cluster.vq.kmeans2`, as
    measured on 80 series of 1,000 steps for each of 2, 4 and 8 states:

    - With one call of kmeans2 for each seeding, EM from ten starts finds the best maximum equally
      often, and takes 1.2 to 1.5 times as long. From one start it takes 1.1 to 2.5 times as long,
      though with 8 states it then finds the best maximum in 65 series, against 50 here.
    - With one call in all, EM from ten starts takes 1.1 times as long, and one start finds the
      best maximum of 8 states in only 31 series.
    """
    centres = np.empty((tries, k))
    squares = np.full((tries, len(values)), np.ptp(values) ** 2)
    for j in range(k):
        cumulative = np.cumsum(squares + 1e-300, axis=1)
        chosen = (cumulative < rng.random((tries, 1)) * cumulative[:, -1:]).sum(axis=1)
        centres[:, j] = values[chosen]
        squares = np.minimum(squares, (values - centres[:, j, None]) ** 2)
    best = np.sort(centres[squares.sum(axis=1).argmin()])
    sums = np.append(0, np.cumsum(values))
    for _ in range(min(2 * tries, 6)):
        ends = np.array([0, *np.searchsorted(values, (best[1:] + best[:-1]) / 2), len(values)])
        sizes = ends[1:] - ends[:-1]
        best = np.where(sizes > 0, (sums[ends[1:]] - sums[ends[:-1]]) / np.maximum(sizes, 1), best)
    return [values[a:b] if b > a else values for a, b in pairwise(ends)]


def first_guess(problem: Problem) -> Array:
    """Return emissions from the data's quantiles, strictly in order, for samplers to start at."""
    seen, k, emission = problem.data.seen, problem.states, problem.emission
    groups = np.array_split(_sorted_sample(seen), k)
    guess, steps = emission.guess(groups, problem.noise), np.arange(k)[:, None]
    guess = guess[np.argsort(guess @ emission.key)]
    if not isinstance(emission, Numeric):
        return guess + steps / (2 * k) * ((emission.key == emission.key.max()) - guess)
    # Equal guesses are parted by small steps.
    free = emission.unconstrain(emission.interior(guess[:, -1]))
    guess[:, -1] = emission.constrain(free + steps[:, 0] / 1000)
    guess[:, :-1] += steps * problem.noise / 10
    return guess


# EM itself.


@dataclass(frozen=True, eq=False)
class Run:
    """Where EM stopped, and its log likelihood at the start and after each iteration."""

    theta: Array
    history: list[float]
    converged: bool
    collapsed: int
    """The number of states whose σ is at its floor."""

    @property
    def merit(self) -> tuple[int, float]:
        """A collapsed state's likelihood is set by the floor, so any true maximum beats it."""
        return -self.collapsed, self.history[-1]


def iterate(problem: Problem, theta: Array, iterations: int, tolerance: float) -> Run:
    """Iterate until three iterations gain less than ``tolerance`` for each observation.

    After every two steps of EM it extrapolates along their path (SQUAREM). The extrapolated θ is
    kept only if the likelihood is no lower there.
    """
    arguments = problem.arguments()
    floor = _SIGMA_FLOOR * problem.noise
    min_gain = tolerance * len(problem.data.seen)
    max_length = 4.0
    log, following = em_step(*arguments, theta, floor)
    history = [log]
    earlier = None
    converged = False
    while len(history) <= iterations and np.isfinite(log) and not converged:
        found = None
        if earlier is not None and len(history) % 3 == 0:
            proposed, length = _extrapolate(problem, earlier, theta, following, max_length)
            found = em_step(*arguments, proposed, floor)
            if found[0] >= log:
                following, max_length = proposed, max(max_length, 2 * length)
            else:
                found, max_length = None, max(length / 2, 2.0)
        log, after = found or em_step(*arguments, following, floor)
        if not log >= history[-1]:  # Only rounding, at the top, or a NaN can make a step fall.
            converged = bool(log >= history[-1] - min_gain - 1e-11 * abs(history[-1]))
            break
        earlier, theta, following = theta, following, after
        history.append(log)
        is_still = found is None and log - history[-2] <= min_gain / 100
        converged = is_still or (len(history) > 3 and log - history[-4] <= min_gain)
    collapsed = np.sum(theta[:, -1] <= 1.001 * floor) if problem.emission.kind == NORMAL else 0
    history = [log + problem.constant for log in history]
    return Run(theta, history, converged=converged, collapsed=int(collapsed))


def _extrapolate(
    problem: Problem, first: Array, second: Array, third: Array, max_length: float
) -> tuple[Array, float]:
    """Return SQUAREM's extrapolation from three iterates, and its step length."""
    k, kind = problem.states, problem.emission.kind
    step = second - first
    change = third - 2 * second + first
    # Each state's emission is measured against its own variance.
    units = np.ones(first.shape)
    if kind == NORMAL:
        units[:, k + 1 :] = third[:, -1:] ** -2
    elif kind != CATEGORICAL:
        units[:, k + 1 :] = 1 / (1 + third[:, -1:])
    lengths = np.vdot(step * step, units), np.vdot(change * change, units) + 1e-300
    length = min(max(np.sqrt(lengths[0] / lengths[1]), 1.0), max_length)
    free = first + 2 * length * step + length**2 * change
    # EM is slow to revive a probability near 0, so an extrapolation may cut one only so far.
    proposed = np.maximum(free, third / 10)
    proposed[:, :k] /= proposed[:, :k].sum(axis=1, keepdims=True)
    proposed[:, k] /= proposed[:, k].sum()
    if kind == NORMAL:
        proposed[:, -2] = free[:, -2]
        proposed[:, -1] = np.maximum(proposed[:, -1], _SIGMA_FLOOR * problem.noise)
    elif kind == CATEGORICAL:
        proposed[:, k + 1 :] /= proposed[:, k + 1 :].sum(axis=1, keepdims=True)
    return proposed, length


def _excerpt(problem: Problem) -> Problem:
    """Cut long data down to evenly spaced windows, and those that hold its extremes."""
    data = problem.data
    if len(data.values) <= 2 * _WINDOWS * _WINDOW:
        return problem
    windows = np.arange(len(data.values) // _WINDOW + 1)
    extremes = np.array([np.nanargmin(data.values), np.nanargmax(data.values)]) // _WINDOW
    firsts = np.union1d(windows[:: len(windows) // _WINDOWS], extremes) * _WINDOW
    positions = (firsts[:, None] + np.arange(_WINDOW)).ravel()
    positions = positions[positions < len(data.values)]
    starts = np.flatnonzero(np.isin(positions, np.append(firsts, data.bounds), kind="sort"))
    bounds = np.append(starts, len(positions))
    return replace(problem, data=replace(data, values=data.values[positions], bounds=bounds))


def short_runs(
    problem: Problem, starts: int, rng: np.random.Generator, iterations: int = _SHORT_ITERATIONS
) -> list[Run]:
    """Take each start near its maximum; return them best first."""
    excerpt = _excerpt(problem)
    iterations = min(iterations, _SHORT_ITERATIONS)
    points = (starting_point(problem, number, rng) for number in range(starts))
    runs = [iterate(excerpt, theta, iterations, _SHORT_TOLERANCE) for theta in points]
    if excerpt is not problem:
        # The windows may lack a rare event, so the whole of the data rank the distinct maxima.
        distinct = {round(one.history[-1]): one for one in runs}.values()
        thetas = np.array([_softened(problem, one.theta) for one in distinct])
        logs = problem.filter(thetas)[0] if len(thetas) > 1 else [-np.inf]
        runs = [
            Run(theta, [log], converged=False, collapsed=one.collapsed)
            for theta, log, one in zip(thetas, logs, distinct, strict=True)
        ]
    return sorted(runs, key=lambda one: one.merit, reverse=True)


def differ_in_spread(problem: Problem) -> bool:
    """Tell whether an order of normal states by σ would mix them up less than one by μ."""
    seen, k = problem.data.seen, problem.states
    squares = ((seen - seen.mean()) / seen.std()) ** 2
    # States that differ mainly in spread make tails heavier than a normal's.
    if k == 1 or squares @ squares < 3 * len(seen):
        return False
    # The order is part of the model, so it must not depend on the seed of a fit.
    theta = short_runs(problem, _ORDER_STARTS, np.random.default_rng(0))[0].theta
    counts = np.maximum(next(problem.smooth([theta])) @ problem.data.present, 1)
    mu, sigma = theta[:, -2:].T

    # Swapping two states does harm as far as both are used and they differ (by Hellinger's H²).
    first, second = np.triu_indices(k, 1)
    spread = sigma[first] ** 2 + sigma[second] ** 2
    overlap = np.sqrt(2 * sigma[first] * sigma[second] / spread)
    overlap *= np.exp(-((mu[first] - mu[second]) ** 2) / (4 * spread))
    harm = (1 - overlap + 1e-12) * np.minimum(counts[first], counts[second])

    def swaps(values: Array, variances: Array) -> float:
        errors = np.sqrt(_UNSEEN_PATH * (variances[first] + variances[second]))
        chances = special.ndtr(-np.abs(values[first] - values[second]) / errors)
        return float(np.average(chances, weights=harm))

    by_sigma = swaps(np.log(sigma), 1 / (2 * counts))
    return swaps(mu, sigma**2 / counts) > by_sigma + _NEGLIGIBLE_SWAPS


def _softened(problem: Problem, theta: Array) -> Array:
    """Give back a little probability to whatever the windows ruled out."""
    k = problem.states
    theta = theta.copy()
    share = 1 / (_WINDOWS * _WINDOW)
    blocks = [theta[:, :k], theta[None, :, k]]
    if problem.emission.kind == CATEGORICAL:
        blocks.append(theta[:, k + 1 :])
    for block in blocks:
        block += share * (1 / block.shape[1] - block)
    return theta


def maximize(
    problem: Problem,
    rng: np.random.Generator,
    starts: int = STARTS,
    iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> Run:
    """Finish the best of several starts. A start whose σ then collapses gives way to the next."""
    best = None
    for short in short_runs(problem, starts, rng, iterations):
        if best and best.collapsed <= short.collapsed:
            break
        before = short.history[:-1]
        last = iterate(problem, short.theta, iterations - len(before), tolerance)
        last = replace(last, theta=problem.ordered(last.theta), history=before + last.history)
        best = last if best is None or last.merit > best.merit else best
    assert best is not None
    return best


# Estimates and their intervals.


def bic(problem: Problem, log_likelihood: float) -> float:
    """Return −2 log L + (free parameters) · log(observations)."""
    return float(problem.free * np.log(len(problem.data.seen)) - 2 * log_likelihood)


def maximum_likelihood(
    problem: Problem,
    parameters: Parameters,
    quantiles: Array,
    starts: int = STARTS,
    seed: Seed = 0,
    start: Mapping[str, Any] | None = None,
    max_iter: int = MAX_ITERATIONS,
    tol: float = TOLERANCE,
    **options: Any,
) -> Estimates:
    """Run EM from ``starts`` points of its own, or from the values in ``start``."""
    no_options("classical", options, "starts", "seed", "start", "max_iter", "tol")
    limits = whole_number(max_iter, "max_iter", least=0), number(tol, "tol", above=0)
    starts = whole_number(starts, "starts", most=10_000)
    rng = np.random.default_rng(seed_value(seed))
    if start is None:
        found = maximize(problem, rng, starts, *limits)
    elif isinstance(start, Mapping) and set(start) == set(parameters.variables):
        found, starts = iterate(problem, problem.read(start), *limits), 1
    else:
        raise InputError(f"start must be a dict of values for {listing(parameters.variables)}.")
    theta, log = problem.ordered(found.theta), found.history[-1]
    if not np.isfinite(log):
        raise InputError("The data are impossible at the values where EM starts.")
    noun = "start" if starts == 1 else "starts"
    method = f"EM from {starts} {noun}, Wald intervals"
    if not found.converged:
        method += "; not converged"
        message = f"EM had not converged after {len(found.history) - 1} iterations. Raise max_iter."
        warn(message, ConvergenceWarning)
    if found.collapsed:
        method += "; sigma at its floor"
        warn(
            f"{found.collapsed} state(s) collapsed on one value, so their sigma and the likelihood "
            "are set by a floor. Use fewer states, or bm.fit, whose prior prevents this.",
        )
    visits = paths.smoothed(problem, theta[None]).sum(axis=1)
    details = {
        "bic": bic(problem, log),
        "iterations": len(found.history) - 1,
        "converged": found.converged,
        "empty_states": int(np.sum(visits < 0.5)),
        "collapsed_states": found.collapsed,
        "history": np.array(found.history),
    }
    methods: dict[str, Callable[..., Any]] = {
        "state_probabilities": partial(paths.state_probabilities, problem, theta[None], False),
        "best_path": partial(paths.best_path, problem, theta[None]),
    }
    table = partial(_table, problem, parameters, theta, quantiles)
    return Estimates(method, table, log, None, details, methods)


def _table(
    problem: Problem, parameters: Parameters, theta: Array, quantiles: Array
) -> pd.DataFrame:
    """Take the information from differences of the gradient, holding fixed what is on an edge."""
    evaluate = partial(with_gradient, *problem.arguments())
    moves = _small_moves(problem, theta, *evaluate(theta)[1:])
    flat = moves.reshape(len(moves), theta.size)
    changes = [evaluate(theta - move)[1] - evaluate(theta + move)[1] for move in moves]
    information = np.reshape(changes, flat.shape) @ flat.T / 2
    values, vectors = np.linalg.eigh((information + information.T) / 2)
    se = np.full(theta.size, np.nan)
    # A flat or rising direction means that the data do not pin the parameters down.
    if len(values) and values[0] > 1e-7 * values[-1]:
        se = np.where(flat.any(axis=0), np.sqrt((flat.T @ vectors) ** 2 @ (1 / values)), np.nan)
    estimate, se = parameters.flatten(problem.split(np.array([theta, se.reshape(theta.shape)])))
    table = estimate_table(parameters.labels, estimate, se, np.inf, quantiles)
    variable = table.index.str.partition("[").get_level_values(0)
    lower = np.where(variable == "mu", -np.inf, 0.0)
    upper = np.where(variable.isin(["mu", "sigma", "rate"]), np.inf, 1.0)
    return table.assign(lower=np.maximum(table.lower, lower), upper=np.minimum(table.upper, upper))


def _small_moves(problem: Problem, theta: Array, gradient: Array, sums: Array) -> Array:
    """List a change of θ for each free parameter, each about a thousandth of a standard error."""
    k, kind = problem.states, problem.emission.kind
    cells, counts = np.arange(theta.size).reshape(theta.shape), (theta * gradient).ravel()
    moves = []

    def add(size: float, cell: int, against: int | None = None) -> None:
        moves.append(np.zeros(theta.size))
        moves[-1][cell] = 1e-3 * size
        if against is not None:
            moves[-1][against] = -1e-3 * size

    vectors = [*cells[:, :k], cells[:, k], *(cells[:, k + 1 :] if kind == CATEGORICAL else ())]
    for vector in vectors:
        largest = vector[counts[vector].argmax()]
        for cell in vector[(counts[vector] > _EDGE) & (vector != largest)]:
            add(theta.flat[cell] / np.sqrt(counts[cell]), cell, largest)
    if kind == CATEGORICAL:
        return np.reshape(moves, (-1, *theta.shape))
    for state in np.flatnonzero(sums[:, 0] > _EDGE):
        last, visits = theta[state, -1], sums[state, 0]
        if kind == NORMAL and last > 1.001 * _SIGMA_FLOOR * problem.noise:
            for cell in cells[state, -2:]:
                add(last / np.sqrt(visits), cell)
        elif kind != NORMAL and last * visits > _EDGE:
            add(np.sqrt(last / visits), cells[state, -1])
    return np.reshape(moves, (-1, *theta.shape))
