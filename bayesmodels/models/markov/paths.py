"""What draws of θ say of the hidden states, past and future.

An average over numbers of states pads θ with zeros. A padded state is never entered.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesmodels.models.markov import derived
from bayesmodels.models.markov.emissions import Numeric, emit_each
from bayesmodels.models.markov.kernels import (
    MIN_PROBABILITY,
    fill_log_densities,
    filter_each,
    viterbi,
)
from bayesmodels.models.markov.problem import Problem
from bayesmodels.numerics.arrays import Array, thinned
from bayesmodels.numerics.logspace import draw_rows, log_of, log_sum
from bayesmodels.sampling.progress import track
from bayesmodels.spec.scores import score_draws

_MAX_WORK = 4 * 10**9
"""In the units of `Problem.cost`: about two seconds for one pass with every draw."""
_MIN_DRAWS = 200
"""Kept however long the data, so that the result is still an average over the posterior."""


def by_states(problem: Problem, thetas: Array) -> Iterator[tuple[Array, Problem, Array]]:
    """Yield which draws have each number of states, their model, and their θ without padding."""
    counts = derived.state_counts(thetas[..., : problem.states])
    for k in np.unique(counts):
        columns = [*range(k), *range(problem.states, thetas.shape[-1])]
        yield counts == k, problem.fewer(k), np.take(thetas[counts == k, :k], columns, axis=-1)


def affordable(problem: Problem, thetas: Array) -> Array:
    """Thin the draws if the data are long, when they also differ little."""
    return thinned(thetas, max(_MAX_WORK // problem.cost, _MIN_DRAWS))


def smoothed(problem: Problem, thetas: Array) -> Array:
    """Average P(state | data, θ) over the draws, in the shape (states, steps)."""
    thetas = affordable(problem, thetas)
    total = np.zeros((problem.states, len(problem.data.values)))
    for _, smaller, group in by_states(problem, thetas):
        for shares in smaller.smooth(track(group, "Smoothing")):
            total[: smaller.states] += shares
    total /= len(thetas)
    return total


def _filtered(problem: Problem, thetas: Array) -> Iterator[Array]:
    """Yield each θ's P(state | the data so far), in the shape (states, steps)."""
    arguments = problem.arguments()
    alpha = arguments[-1][1]
    for theta in track(thetas, "Filtering"):
        filter_each(*arguments, theta[None])
        yield alpha / alpha.sum(axis=0)


def filtered(problem: Problem, thetas: Array) -> Array:
    """Average P(state | the data so far, θ) over the draws, in the shape (states, steps)."""
    thetas = affordable(problem, thetas)
    total = np.zeros((problem.states, len(problem.data.values)))
    for _, smaller, group in by_states(problem, thetas):
        total[: smaller.states] += sum(_filtered(smaller, group))
    return total / len(thetas)


def state_probabilities(problem: Problem, thetas: Array, is_filtered: bool) -> pd.DataFrame:
    """Tabulate the probability of each state at each step, given the data so far or all."""
    states = pd.RangeIndex(problem.states, name="state")
    shares = (filtered if is_filtered else smoothed)(problem, thetas)
    return pd.DataFrame(shares.T, problem.data.index, states)


def _log_densities(problem: Problem, values: Array, emissions: Array) -> Array:
    """Return the log density of each value, in columns, under each row of parameters."""
    logs = np.empty((len(emissions), len(values)))
    fill_log_densities(problem.emission.kind, values, emissions, logs)
    return logs + problem.emission.constants(values)


def one_step_log_densities(problem: Problem, thetas: Array) -> Array:
    """Return log p(y_t | the values before it, θ), by draw and observed step."""
    data = problem.data
    logs = np.empty((len(thetas), len(data.seen)))
    for chosen, smaller, group in by_states(problem, thetas):
        k, rows = smaller.states, np.flatnonzero(chosen)
        for row, theta, shares in zip(rows, group, _filtered(smaller, group), strict=True):
            predicted = theta[:, :k].T @ np.roll(shares, 1, axis=1)
            predicted[:, data.bounds[:-1]] = theta[:, k, None]
            weights = np.log(np.maximum(predicted[:, data.present], MIN_PROBABILITY))
            logs[row] = log_sum(weights + _log_densities(smaller, data.seen, theta[:, k + 1 :]), 0)
    return logs


def best_path(problem: Problem, thetas: Array) -> pd.Series:
    """Find the most probable path at the mean θ of the most probable number of states."""
    _, problem, group = max(by_states(problem, thetas), key=lambda found: len(found[2]))
    theta = group.mean(axis=0)
    k, data = problem.states, problem.data
    densities = np.empty((k, len(data.values)))
    fill_log_densities(problem.emission.kind, data.values, theta[:, k + 1 :], densities)
    path = viterbi(densities, log_of(theta[:, :k]), log_of(theta[:, k]), data.bounds)
    return pd.Series(path, data.index, name="state")


def _last_states(problem: Problem, thetas: Array) -> Array:
    """Return each draw's probabilities of the state at the last step."""
    now = np.zeros(thetas.shape[:2])
    for chosen, smaller, group in by_states(problem, thetas):
        now[chosen, : smaller.states] = smaller.filter(group)[1]
    return now


def _simulated(
    problem: Problem, thetas: Array, now: Array, steps: int, rng: np.random.Generator
) -> Array:
    """Draw a path of states from each θ, and return what it emits by draw and step."""
    k, draws = problem.states, np.arange(len(thetas))
    log_transitions, states = log_of(thetas[..., :k]), draw_rows(log_of(now), rng)
    values = []
    for _ in range(steps):
        states = draw_rows(log_transitions[draws, states], rng)
        values.append(emit_each(problem.emission.kind, thetas[draws, states, k + 1 :], rng))
    return np.column_stack(values)


def forecast_draws(
    problem: Problem, thetas: Array, steps: int, rng: np.random.Generator, sequence: Hashable | None
) -> pd.DataFrame:
    """Draw one future path for each posterior draw."""
    problem = replace(problem, data=problem.data.one(sequence))
    values = _simulated(problem, thetas, _last_states(problem, thetas), steps, rng)
    if problem.data.labels is not None:
        values = problem.data.labels.to_numpy()[values]
    index = pd.RangeIndex(len(thetas), name="draw")
    return pd.DataFrame(values, index, problem.data.future(steps))


def score(
    problem: Problem, thetas: Array, observed: pd.Series, quantiles: Array, rng: np.random.Generator
) -> pd.DataFrame:
    """Score the forecast of each later value of one sequence. Labels have only a log score."""
    thetas = affordable(problem, thetas)
    k, values = problem.states, observed.to_numpy(dtype=float, copy=True)
    shares = _last_states(problem, thetas)
    simulated = _simulated(problem, thetas, shares, len(values), rng).T
    transitions, parts = thetas[..., :k], thetas[..., k + 1 :]
    exists = transitions.any(axis=-1)
    logs, means = np.empty((2, len(values), len(thetas)))
    densities = np.full(shares.shape, -np.inf)
    for t in range(len(values)):
        shares = np.vecmat(shares, transitions)
        densities[exists] = _log_densities(problem, values[t : t + 1], parts[exists])[:, 0]
        logs[t] = log_sum(log_of(shares) + densities)
        means[t] = np.vecdot(shares, parts[..., 0])
    table = score_draws(observed, simulated, logs, means, quantiles)
    if not isinstance(problem.emission, Numeric):
        table[["mean", "lower", "upper", "crps"]] = np.nan
    return table


def forecast(
    problem: Problem, thetas: Array, steps: int, quantiles: Array, sequence: Hashable | None
) -> pd.DataFrame:
    """Summarise the mixture over draws and states, or the probability of each category."""
    problem = replace(problem, data=problem.data.one(sequence))
    thetas = affordable(problem, thetas)
    k, emission = problem.states, problem.emission
    now = _last_states(problem, thetas)
    transitions, parts = thetas[..., :k], thetas[..., k + 1 :]
    exists = transitions.any(axis=-1)
    components = parts[exists]

    def summarise(shares: Array) -> Array:
        if isinstance(emission, Numeric):
            return emission.mixture_summary(components, shares[exists] / len(shares), quantiles)
        return derived.summary_rows(np.vecmat(shares, parts), quantiles)

    rows = derived.summarise_ahead(now, transitions, steps, summarise)
    if isinstance(emission, Numeric):
        return pd.DataFrame(rows, problem.data.future(steps), derived.SUMMARY_COLUMNS, dtype=float)
    return derived.summary_table(rows, step=problem.data.future(steps), **emission.coordinates)
