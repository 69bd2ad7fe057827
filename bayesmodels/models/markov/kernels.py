"""The compiled recursions of a hidden Markov model, and its steps of EM and of Gibbs sampling.

With the transition matrix P and the emission densities f, the forward pass
α_t(j) = f_j(y_t) Σ_i α_{t−1}(i) P_ij gives the likelihood Σ_j α_T(j). The backward pass
β_{t−1}(i) = Σ_j P_ij f_j(y_t) β_t(j) gives P(state | data) ∝ α_t β_t. Both are rescaled against
underflow (Rabiner, 1989). On them rest

- the Baum–Welch step of EM (Baum, Petrie, Soules and Weiss, 1970; Welch, 2003), and the gradient,
  which is the expected gradient given the states (Fisher's identity);
- the Gibbs sweep, by forward filtering and backward sampling (Chib, 1996).

The most probable path takes maxima in place of the forward sums (Viterbi, 1967).

The parameters are one matrix θ with a row for each of the K states: its K transition
probabilities, its initial probability, then its ``emission``, which is (μ, σ), a rate, or the
probabilities of the categories. Arrays over time have the shape (K, steps), and ``work`` is scratch
space for two of them. Sequence s covers the steps from ``bounds[s]`` up to ``bounds[s + 1]``. A
missing observation is NaN. Log likelihoods lack the terms that have no parameter.
"""

import numpy as np

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.jit import exp, inlined, keep_small, kernel, zeros

NORMAL, POISSON, CATEGORICAL = range(3)
"""The kinds of emission, as integers on which compiled code can branch."""
MIN_PROBABILITY = 1e-100
"""Transition and initial probabilities must be at least this. Every state then stays within
reach, so that what underflows in the scaled recursions can never matter later."""
_RESCALE_BELOW = 1e-50
"""High enough that α cannot underflow in one more step of `MIN_PROBABILITY`."""


# The recursions over the states, which know nothing of the emissions.


@kernel
def _exponentiate(densities: Array, peaks: Array) -> float:
    """Turn log densities into densities whose largest is 1; return the log of what was taken."""
    peaks[:] = -np.inf
    for row in densities:
        for t in range(len(peaks)):
            peaks[t] = row[t] if row[t] > peaks[t] else peaks[t]
    for i in range(len(densities)):
        row = densities[i]
        for t in range(len(peaks)):
            row[t] = exp(row[t] - peaks[t])
    total = 0.0
    for t in range(len(peaks)):
        total += peaks[t]
    return total


@inlined
def _forward(
    k: int, densities: Array, transition: Array, initial: Array, bounds: Array, alpha: Array
) -> float:
    log = 0.0
    for s in range(len(bounds) - 1):
        # Unsigned positions spare each access a test for negative indexing.
        first, end, total = np.uint64(bounds[s]), np.uint64(bounds[s + 1]), 1.0
        for t in range(first, end):
            total, before = 0.0, t - np.uint64(1)
            for j in range(k):
                predicted = initial[j]
                if t > first:
                    predicted = 0.0
                    for i in range(k):
                        predicted += alpha[i, before] * transition[i, j]
                alpha[j, t] = predicted * densities[j, t]
                total += predicted * densities[j, t]
            # Dividing only now and then keeps division and log out of the chain of dependence.
            if total < _RESCALE_BELOW or t + np.uint64(1) == end:
                log += np.log(total)
                for j in range(k):
                    alpha[j, t] /= total
                    densities[j, t] /= total
    return log


@kernel
def forward(
    densities: Array, transition: Array, initial: Array, bounds: Array, alpha: Array
) -> float:
    """Return the log likelihood, by α_t(j) = f_j(y_t) Σ_i α_{t−1}(i) P_ij.

    ``densities`` comes as log f and leaves as f, scaled as `backward` needs it. Each column of
    ``alpha`` becomes proportional to P(state | the data so far), and equal to it at the end of
    a sequence.
    """
    k = len(initial)
    log = _exponentiate(densities, alpha[0])
    if not np.isfinite(log):
        return -np.inf
    # The compiler unrolls the loops over a number of states that it can see.
    if k == 2:
        return log + _forward(2, densities, transition, initial, bounds, alpha)
    if k == 3:
        return log + _forward(3, densities, transition, initial, bounds, alpha)
    if k == 4:
        return log + _forward(4, densities, transition, initial, bounds, alpha)
    return log + _forward(k, densities, transition, initial, bounds, alpha)


@inlined
def _backward(k: int, densities: Array, transition: Array, bounds: Array, alpha: Array) -> Array:
    gradient, ahead, beta = zeros(alpha, (k, k + 1)), zeros(alpha, (k,)), zeros(alpha, (k,))
    for s in range(len(bounds) - 1):
        for i in range(k):
            beta[i] = 1.0
        for back in range(1, bounds[s + 1] - bounds[s]):
            t, before = np.uint64(bounds[s + 1] - back), np.uint64(bounds[s + 1] - back - 1)
            for j in range(k):
                ahead[j] = densities[j, t] * beta[j]
            for i in range(k):
                total, weight = 0.0, alpha[i, before]
                for j in range(k):
                    total += transition[i, j] * ahead[j]
                    gradient[i, j] += weight * ahead[j]
                beta[i], alpha[i, before] = total, weight * total
        for j in range(k):
            gradient[j, k] += densities[j, bounds[s]] * beta[j]
    return gradient


@kernel
def backward(densities: Array, transition: Array, bounds: Array, alpha: Array) -> Array:
    """After `forward`, turn ``alpha`` into P(state | all data), by β_{t−1} = P (f(y_t) β_t).

    Returns the gradient of the log likelihood in the transition matrix and, as a last column, in
    the initial distribution. An entry times its probability is that move's expected count.
    """
    k = len(transition)
    if k == 2:
        return _backward(2, densities, transition, bounds, alpha)
    if k == 3:
        return _backward(3, densities, transition, bounds, alpha)
    if k == 4:
        return _backward(4, densities, transition, bounds, alpha)
    return _backward(k, densities, transition, bounds, alpha)


@kernel
def sample_path(transition: Array, bounds: Array, alpha: Array, rng: np.random.Generator) -> Array:
    """After `forward`, draw a path from its end backwards, and mark it by ones in ``alpha``.

    Returns the counts of its moves, laid out as the gradient of `backward` is.
    """
    k = len(transition)
    counts, cumulative = zeros(alpha, (k, k + 1)), zeros(alpha, (k,))
    for s in range(len(bounds) - 1):
        later = np.uint64(0)
        for back in range(bounds[s + 1] - bounds[s]):
            t, total = np.uint64(bounds[s + 1] - 1 - back), 0.0
            for i in range(k):
                total += alpha[i, t] * (transition[i, later] if back else 1.0)
                cumulative[i], alpha[i, t] = total, 0.0
            state, threshold = np.uint64(0), total * rng.random()
            for i in range(k - 1):
                state += np.uint64(cumulative[i] <= threshold)
            alpha[state, t] = 1.0
            counts[state, later] += back > 0
            later = state
        counts[later, k] += 1
    return counts


@kernel
def viterbi(
    log_densities: Array, log_transition: Array, log_initial: Array, bounds: Array
) -> Array:
    """Return the most probable path, by δ_t(j) = log f_j(y_t) + max_i (δ_{t−1}(i) + log P_ij)."""
    keep_small()
    k, steps = log_densities.shape
    path, sources = np.empty(steps, np.int64), np.zeros((steps, k), np.uint8)
    best, following = np.empty(k), np.empty(k)
    for s in range(len(bounds) - 1):
        first, last = bounds[s], bounds[s + 1] - 1
        for j in range(k):
            best[j] = log_initial[j] + log_densities[j, first]
        for t in range(first + 1, last + 1):
            for j in range(k):
                top = -np.inf
                for i in range(k):
                    if best[i] + log_transition[i, j] > top:
                        top, sources[t, j] = best[i] + log_transition[i, j], i
                following[j] = top + log_densities[j, t]
            best, following = following, best
        path[last] = best.argmax()
        for t in range(last, first, -1):
            path[t - 1] = sources[t, path[t]]
    return path


# The emissions: log densities, sufficient statistics, and the updates from those.


@kernel
def fill_log_densities(kind: int, y: Array, emission: Array, out: Array) -> None:
    """Write log f_i(y_t), less its terms that have no parameter, or 0 where y_t is missing."""
    for i in range(len(emission)):
        row, first = out[i], emission[i, 0]
        if kind == NORMAL:
            precision, constant = 1 / emission[i, 1], -np.log(emission[i, 1])
            for t in range(len(y)):
                z = (y[t] - first) * precision
                row[t] = constant - 0.5 * z * z if y[t] == y[t] else 0.0
        elif kind == POISSON:
            log_rate = np.log(max(first, MIN_PROBABILITY))
            for t in range(len(y)):
                row[t] = y[t] * log_rate - first if y[t] == y[t] else 0.0
        else:
            logs = zeros(out, (emission.shape[1],))
            for c in range(len(logs)):
                logs[c] = np.log(emission[i, c])
            for t in range(len(y)):
                row[t] = logs[int(y[t])] if y[t] == y[t] else 0.0


@kernel
def _sufficient_statistics(kind: int, y: Array, emission: Array, weights: Array) -> Array:
    """Sum each state's weights by category, or its weights times 1, d and d², for d = y − mean."""
    sums = zeros(y, (len(emission), emission.shape[1] if kind == CATEGORICAL else 3))
    for i in range(len(emission)):
        row, mean = weights[i], emission[i, 0]
        if kind == CATEGORICAL:
            for t in range(len(y)):
                if y[t] == y[t]:
                    sums[i, int(y[t])] += row[t]
            continue
        count = gaps = squares = 0.0
        for t in range(len(y)):
            if y[t] == y[t]:
                gap = y[t] - mean
                count += row[t]
                gaps += row[t] * gap
                squares += row[t] * gap**2
        sums[i, 0], sums[i, 1], sums[i, 2] = count, gaps, squares
    return sums


@kernel
def _fill_gradient(kind: int, sums: Array, emission: Array, out: Array) -> None:
    """Write the log likelihood's gradient in the parameters of the emissions."""
    keep_small()
    for i in range(len(emission)):
        if kind == NORMAL:
            sigma = emission[i, 1]
            out[i, 0] = sums[i, 1] / sigma**2
            out[i, 1] = (sums[i, 2] / sigma**2 - sums[i, 0]) / sigma
        elif kind == POISSON:
            out[i, 0] = sums[i, 1] / max(emission[i, 0], MIN_PROBABILITY)
        else:
            for c in range(emission.shape[1]):
                out[i, c] = sums[i, c] / max(emission[i, c], MIN_PROBABILITY)


@kernel
def _normalize(weights: Array, out: Array) -> None:
    """Write each row of weights as probabilities. A row without weight keeps those it had."""
    keep_small()
    for i in range(len(out)):
        total = 0.0
        for j in range(out.shape[1]):
            total += weights[i, j]
        if total > 0:
            for j in range(out.shape[1]):
                out[i, j] = max(weights[i, j] / total, MIN_PROBABILITY)


@kernel
def _set_probabilities(kind: int, moves: Array, sums: Array, theta: Array) -> None:
    """Make θ's probability vectors proportional to the weights of the moves and the categories."""
    keep_small()
    k, width = len(theta), sums.shape[1]
    # All these are slices, so that one compiled version serves them.
    _normalize(moves[:, :k], theta[:, :k])
    _normalize(moves.T[k:], theta.T[k : k + 1])
    if kind == CATEGORICAL:
        _normalize(sums[:, :width], theta[:, k + 1 :])


@kernel
def _maximize_emission(kind: int, sums: Array, min_sigma: float, emission: Array) -> None:
    """Replace normal or Poisson parameters by those that fit the weighted observations best."""
    keep_small()
    for i in range(len(emission)):
        if sums[i, 0] > 0:
            shift = sums[i, 1] / sums[i, 0]
            emission[i, 0] += shift
            if kind == NORMAL:
                emission[i, 1] = np.sqrt(max(sums[i, 2] / sums[i, 0] - shift**2, min_sigma**2))
            else:
                emission[i, 0] = max(emission[i, 0], MIN_PROBABILITY)


@kernel
def _draw_sigma(
    shape: float, rate: float, low: float, high: float, sigma: float, rng: np.random.Generator
) -> float:
    """Update σ, whose density is that of 1/σ² ~ Gamma(shape, rate) over 1 + (σ/high)³, from low up.

    One try of rejection sampling nearly always gives an exact draw. If it fails, whatever σ was,
    u = log(1 + (high/σ)³) takes a step of slice sampling (Neal, 2003). Its prior is uniform.
    """
    keep_small()
    if shape > 0:
        drawn = np.sqrt(rate / rng.standard_gamma(shape))
        if drawn >= low and rng.random() * (1 + (drawn / high) ** 3) <= 1:
            return drawn
    sigma = max(sigma, low)
    left, now, right = 0.0, np.log1p((high / sigma) ** 3), np.log1p((high / low) ** 3)
    depth = rng.standard_exponential()
    while right - left > 1e-14 * now:
        u = right - (right - left) * rng.random()
        drawn = max(high * np.expm1(u) ** (-1 / 3), low)
        if 2 * shape * np.log(drawn / sigma) + rate * (drawn**-2 - sigma**-2) <= depth:
            return drawn
        if u < now:
            left = u
        else:
            right = u
    return sigma


@kernel
def _draw_emission(
    kind: int, sums: Array, prior: Array, rng: np.random.Generator, emission: Array
) -> None:
    """Replace normal or Poisson parameters by a draw from their conditional posterior."""
    keep_small()
    for i in range(len(emission)):
        count, gaps, mean = sums[i, 0], sums[i, 1], emission[i, 0]
        if kind == POISSON:
            events = np.rint(gaps + count * mean)
            rate = rng.standard_gamma(prior[0] + events) / (prior[1] + count)
            emission[i, 0] = max(rate, MIN_PROBABILITY)
            continue
        precision = count / emission[i, 1] ** 2 + 1 / prior[1] ** 2
        shift = (gaps / emission[i, 1] ** 2 + (prior[0] - mean) / prior[1] ** 2) / precision
        shift += rng.standard_normal() / np.sqrt(precision)
        squares = max(sums[i, 2] - 2 * shift * gaps + count * shift**2, 0.0)
        emission[i, 0] = mean + shift
        shape, rate = prior[2] + count / 2, prior[3] + squares / 2
        emission[i, 1] = _draw_sigma(shape, rate, prior[4], prior[5], emission[i, 1], rng)


# Whole steps, on θ.


@kernel
def _filter(kind: int, y: Array, bounds: Array, work: Array, theta: Array) -> tuple[float, Array]:
    """Run the forward pass; return the log likelihood and the transition matrix."""
    keep_small()
    k = len(theta)
    transition, initial = zeros(theta, (k, k)), zeros(theta, (k,))
    for i in range(k):
        initial[i] = max(theta[i, k], MIN_PROBABILITY)
        for j in range(k):
            transition[i, j] = max(theta[i, j], MIN_PROBABILITY)
    fill_log_densities(kind, y, theta[:, k + 1 :], work[0])
    return forward(work[0], transition, initial, bounds, work[1]), transition


@kernel
def filter_each(
    kind: int, y: Array, bounds: Array, work: Array, thetas: Array
) -> tuple[Array, Array]:
    """Return each θ's log likelihood, and its probabilities of the state at the last step."""
    keep_small()
    logs, last = zeros(y, (len(thetas),)), zeros(y, thetas.shape[:2])
    for d in range(len(thetas)):
        logs[d] = _filter(kind, y, bounds, work, thetas[d])[0]
        for i in range(thetas.shape[1]):
            last[d, i] = work[1, i, -1]
    return logs, last


@kernel
def _smooth(
    kind: int, y: Array, bounds: Array, work: Array, theta: Array
) -> tuple[float, Array, Array]:
    """Return the log likelihood, the gradient of `backward`, and the emissions' expected sums."""
    keep_small()
    log, transition = _filter(kind, y, bounds, work, theta)
    moves = backward(work[0], transition, bounds, work[1])
    return log, moves, _sufficient_statistics(kind, y, theta[:, len(theta) + 1 :], work[1])


@kernel
def with_gradient(
    kind: int, y: Array, bounds: Array, work: Array, theta: Array
) -> tuple[float, Array, Array]:
    """Return the log likelihood, its gradient in θ, and the expected sums of the emissions."""
    keep_small()
    k = len(theta)
    gradient = zeros(theta, theta.shape)
    log, moves, sums = _smooth(kind, y, bounds, work, theta)
    _fill_gradient(kind, sums, theta[:, k + 1 :], gradient[:, k + 1 :])
    for i in range(k):
        for j in range(k + 1):
            gradient[i, j] = moves[i, j]
    return log, gradient, sums


@kernel
def em_step(
    kind: int, y: Array, bounds: Array, work: Array, theta: Array, min_sigma: float
) -> tuple[float, Array]:
    """Return the log likelihood at θ, and the θ that maximizes the expected complete one.

    It leaves P(state | data, θ) in ``work[1]``.
    """
    keep_small()
    k = len(theta)
    better = theta.copy()
    log, counts, sums = _smooth(kind, y, bounds, work, theta)
    for i in range(k):
        for j in range(k + 1):
            counts[i, j] *= max(theta[i, j], MIN_PROBABILITY)
    _set_probabilities(kind, counts, sums, better)
    if kind != CATEGORICAL:
        _maximize_emission(kind, sums, min_sigma, better[:, k + 1 :])
    return log, better


@kernel
def _draw_gammas(counts: Array, prior: Array, rng: np.random.Generator) -> None:
    """Replace counts by weights whose shares are a draw of Dirichlet(prior + counts)."""
    keep_small()
    for j in range(len(counts)):
        counts[j] = rng.standard_gamma(prior[j] + counts[j])


@kernel
def gibbs_sweeps(
    kind: int,
    y: Array,
    bounds: Array,
    work: Array,
    thetas: Array,
    priors: tuple[Array, Array],
    rng: np.random.Generator,
    thin: int,
    kept: Array,
    logs: Array,
) -> None:
    """Advance each chain's θ in place, by drawing a path and then θ in turn.

    Every thin-th θ goes into ``kept``, and its log likelihood into ``logs``, by chain and draw.
    ``priors`` are the concentrations of θ's first K + 1 columns, and `Emission.prior`.
    """
    keep_small()
    chains, k, width = thetas.shape
    concentration, prior = priors
    for chain in range(chains):
        theta = thetas[chain]
        emission = theta[:, k + 1 :]
        for sweep in range(logs.shape[1] * thin):
            draw = sweep // thin
            logs[chain, draw], transition = _filter(kind, y, bounds, work, theta)
            for i in range(k):
                for j in range(width):
                    kept[chain, draw, i, j] = theta[i, j]
            counts = sample_path(transition, bounds, work[1], rng)
            sums = _sufficient_statistics(kind, y, emission, work[1])
            for i in range(k):
                _draw_gammas(counts[i], concentration[i], rng)
                if kind == CATEGORICAL:
                    _draw_gammas(sums[i], prior, rng)
            _set_probabilities(kind, counts, sums, theta)
            if kind != CATEGORICAL:
                _draw_emission(kind, sums, prior, rng, emission)
