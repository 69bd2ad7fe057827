"""Fits a `Mixture` by EM: to its own weighted draws, or to the draws of a Markov chain."""

from dataclasses import replace

import numpy as np

from bayesmodels.numerics.arrays import Array, thinned
from bayesmodels.numerics.logspace import normalised
from bayesmodels.sampling.importance import Target, efficiency
from bayesmodels.sampling.mixtures import Mixture, Views

_MOST_COMPONENTS, _FITTED_POINTS, _EM_STEPS, _POOLED_ROUNDS = 16, 1500, 6, 3
_KEPT_SHARE = 0.1
"""The share that the first proposal keeps, so that no fit can lose a mode or the far tails."""
_DF, _ROUNDS, _MOST_DRAWS = 12.0, 10, 8000


def adapt_mixture(
    target: Target, first: Mixture, rng: np.random.Generator, rounds: int, start: Mixture
) -> tuple[Mixture, float]:
    """Refit ``start`` to its own weighted draws; return the result and its efficiency."""
    size, proposal, pool = first.centres.shape[1], start, []
    plain = 0.0
    for attempt in range(rounds + 1):
        count = (512 if attempt == 0 and start is first else 1024) * (1 + size // 4)
        points, log_weights = proposal.weigh(target, rng, count)
        found = efficiency(log_weights)
        if proposal is first:
            plain = found
        # Modes alone can look like a good fit to a ridge whose far parts they never reach.
        if attempt == rounds or found > (0.7 if proposal is first else 0.55):
            break
        inside = log_weights > -np.inf
        points, log_weights = points[inside], log_weights[inside]
        # Levelling the largest weights leaves enough points to estimate covariances from.
        cap = np.sort(log_weights)[-min(10 + 3 * size, len(points))]
        weights = normalised(np.minimum(log_weights, cap))
        pool.append((points, weights / np.sum(weights**2)))
        points, weights = map(np.concatenate, zip(*pool[-_POOLED_ROUNDS:], strict=True))
        proposal = _fitted_to_weights(first, points, weights, rng).joined(first, _KEPT_SHARE)
    # In many dimensions, the noise of a fit can cost more than it gains.
    return (first, plain) if plain > max(0.4, 1.2 * found) else (proposal, found)


def _fitted_to_weights(
    like: Mixture, points: Array, weights: Array, rng: np.random.Generator
) -> Mixture:
    """Fit normal components by EM. The weights sum to the points' effective number."""
    size, total = points.shape[1], weights.sum()
    marks = np.floor(rng.random() + np.cumsum(weights) * _FITTED_POINTS / total)
    copies = np.diff(marks, prepend=0.0)
    points, weights = points[copies > 0], copies[copies > 0] * total / _FITTED_POINTS
    views = Views(points, like.chart)
    count = int(np.clip(total / max(8 * size + 8, size**3 / 4), 2, _MOST_COMPONENTS))
    means = views.columns @ weights / total
    gaps = views.columns - means[..., None]
    overall = (gaps * weights) @ gaps.mT / total + 1e-12 * np.eye(size)
    is_charted = np.arange(count) % 2 == 0
    side, seeds = is_charted.astype(int), rng.choice(len(points), count, p=weights / weights.sum())
    spreads = np.linalg.cholesky(overall)[side]
    centres = views.columns[side, :, seeds]
    mixture = Mixture(like.chart, np.ones(count) / count, centres, spreads, is_charted, like.df)
    for _ in range(_EM_STEPS):
        squares, log_factors = mixture.distances(views)
        logs = log_factors - squares / 2
        claims = np.exp(logs - logs.max(axis=0))
        claims *= weights / claims.sum(axis=0)
        masses = claims.sum(axis=1) + 1e-9
        centres, covariances = np.empty((count, size)), np.empty((count, size, size))
        for k, claim in enumerate(claims):
            own = gaps[side[k]]
            centres[k] = own @ claim / masses[k]
            own = own - centres[k, :, None]
            # Two points' worth of the overall covariance keeps a small component from collapsing.
            covariances[k] = ((own * claim) @ own.T + 2 * overall[side[k]]) / (masses[k] + 2)
        shares, spreads = (masses + 1) / (masses + 1).sum(), np.linalg.cholesky(covariances)
        mixture = replace(mixture, shares=shares, centres=centres + means[side], spreads=spreads)
    return mixture


def fitted_to_draws(points: Array, most: int, rng: np.random.Generator) -> Mixture:
    """Fit up to ``most`` components, as many as the number of points can support."""
    points = thinned(points, _MOST_DRAWS)
    count = int(np.clip(len(points) // (12 * points.shape[1]), 1, most))
    claims = np.eye(count)[_clusters(points, count, rng)].T
    for _ in range(_ROUNDS if count > 1 else 1):
        mixture = _matching(points, claims[claims.sum(axis=1) >= min(5, len(points))])
        claims = normalised(mixture.log_parts(points).T).T
    return mixture


def _matching(points: Array, claims: Array) -> Mixture:
    masses, size = claims.sum(axis=1), points.shape[1]
    centres, spreads = claims @ points / masses[:, None], []
    least = 1e-8 * points.var(axis=0)
    for claim, mass, centre in zip(claims, masses, centres, strict=True):
        gaps = (points - centre) * np.sqrt(claim / mass)[:, None]
        covariance = gaps.T @ gaps
        # Correlations that few points attest are shrunk, which also keeps the matrix regular.
        trust = mass / (mass + size)
        shrunk = trust * covariance + np.diag((1 - trust) * np.diag(covariance) + least)
        spreads.append(np.linalg.cholesky(shrunk * (1 - 1 / _DF)))
    plain = np.zeros(len(masses), dtype=bool)
    return Mixture(None, masses / masses.sum(), centres, np.array(spreads), plain, _DF)


def _clusters(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Label standardised points by a few rounds of k-means."""
    z = (points - points.mean(axis=0)) / points.std(axis=0)
    centres = z[rng.choice(len(z), count, replace=False)]
    for _ in range(5):
        labels = (z @ centres.T - np.vecdot(centres, centres) / 2).argmax(axis=1)
        members = np.eye(count)[labels].T
        centres = members @ z / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return labels
