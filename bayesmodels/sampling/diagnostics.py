"""The checks that every sampled fit must pass, and the diagnostics that summaries show."""

import numpy as np
from scipy import fft, special

LARGEST_R_HAT = 1.01
LEAST_EFFECTIVE = 400
_CHECKED_DRAWS = 4000


def full_diagnostics(draws: np.ndarray) -> dict[str, np.ndarray]:
    """Compute ArviZ's diagnostics from draws of the shape (parameters, chains, draws)."""
    from arviz_stats.base import array_stats  # Slow to import.

    with np.errstate(all="ignore"):  # Constant draws have no diagnostics.
        return {
            "mcse_mean": array_stats.mcse(draws),
            "ess_bulk": array_stats.ess(draws, method="bulk"),
            "ess_tail": array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
            "r_hat": array_stats.rhat(draws),
        }


def effective_size(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the effective size and R-hat of split chains, for each parameter on axis 0.

    These follow Vehtari et al. (2021), as ArviZ does; ArviZ loops over the parameters and takes
    longer than the sampling that it would check.
    """
    count, chains, length = draws.shape
    half = length // 2
    split = draws[:, :, : 2 * half].reshape(count, 2 * chains, half)
    means = split.mean(axis=2, keepdims=True)
    size = fft.next_fast_len(2 * half, real=True)
    spectrum = fft.rfft(split - means, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, size)[:, :half] / half
    within = covariance[:, :1] * half / (half - 1)
    total = covariance[:, :1] + means.var(axis=1, ddof=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = 1 - (within - covariance) / total
        r_hat = np.sqrt(total / within)[:, 0]
    correlation[:, 0] = 1
    # Geyer's rule: sums of neighbouring lags are positive and decreasing until noise takes over.
    pairs = correlation[:, : half // 2 * 2].reshape(count, -1, 2).sum(axis=2)
    time = 2 * np.maximum(np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1) - 1
    draws_in_all = 2 * chains * half
    return draws_in_all / np.maximum(time, 1 / np.log10(draws_in_all)), r_hat


def convergence_problems(draws: np.ndarray, divergences: int = 0) -> list[str]:
    """List the checks that draws of the shape (chains, draws, parameters) fail."""
    chains, length, _ = draws.shape
    problems = [f"{divergences} of the draws diverged"] if divergences else []
    if not np.isfinite(draws).all():
        return [*problems, "some draws are not finite"]
    if length < 8:
        return [*problems, f"{length} draws in a chain are too few to check"]
    thinned = draws[:, :: -(-chains * length // _CHECKED_DRAWS)].transpose(2, 0, 1)
    varying = thinned[np.ptp(thinned, axis=(1, 2)) > 0]
    if not len(varying):
        return [*problems, "the chains never moved"]
    sizes, r_hats = effective_size(_normal_scores(varying))
    # A short run is held to what its length allows, so that asking for few draws is no failure.
    least = min(LEAST_EFFECTIVE, chains * length / 10)
    if not r_hats.max() <= 1 + (LARGEST_R_HAT - 1) * LEAST_EFFECTIVE / least:
        problems.append(f"R-hat reaches {r_hats.max():.3f}")
    if not sizes.min() >= least:
        problems.append(f"the effective sample size falls to {sizes.min():.0f}")
    return problems


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Replace draws by the normal scores of their ranks, so that heavy tails do no harm."""
    flat = draws.reshape(len(draws), -1)
    order = flat.argsort(axis=1)
    ordered, places = np.take_along_axis(flat, order, axis=1), np.arange(flat.shape[1])
    starts = np.where(np.diff(ordered, axis=1, prepend=-np.inf) > 0, places, 0)
    scores, table = np.empty_like(flat), special.ndtri((places + 0.625) / (len(places) + 0.25))
    np.put_along_axis(scores, order, table[np.maximum.accumulate(starts, axis=1)], axis=1)
    return scores.reshape(draws.shape)
