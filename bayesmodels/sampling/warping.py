"""Coordinates in which each axis of a posterior is close to normal.

The log of a variance has one steep tail and one exponential one. A Student proposal wastes a
sixth of its draws on such a shape, and over thirty axes nearly all of them. So the density is
tabulated along each axis through its mode, and the axis is stretched to make that slice standard
normal, as in the split proposals of Geweke (1989, Econometrica 57). The engine adapts the rest.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.sampling.crank_nicolson import CrankNicolson
from bayesmodels.sampling.lattice import Lattice
from bayesmodels.sampling.proposals import Adaptation, Mixture
from bayesmodels.sampling.target import Sampler, Target

# A slice is evaluated at 2 sinh(t) standard deviations from the mode, for t up to this: 30.
_REACH = 3.4
_SLICE_POINTS = 35
# It is then interpolated at so many points, for its distribution function.
_FINE_POINTS = 273
# The stretch is linear between normal scores so far apart, and beyond the last of them.
_SCORE_STEP = 0.125
_MAX_SCORE = 3.5
# A slice counts as level this far below its peak, so that an edge of the support has a place.
_MIN_LOG_DENSITY = -40.0
# Slices miss tails that bend away from the axes, so this share of the proposal is much wider.
_BROAD_SHARE = 0.04
_BROAD_SCALE = 1.8
_BROAD_DF = 5.0
# With more axes than this, a round of adaptation costs more draws than it saves, ...
MANY_AXES = 16
# ... once the proposal is this efficient.
_WIDE_EFFICIENCY = 0.3


class Warped(Target):
    """A target with one mode, in normal scores along each of its axes."""

    is_whitened = True

    def __init__(self, inner: Target) -> None:
        self.inner, self.size, self.has_fallback = inner, inner.size, inner.has_fallback
        self.max_se = inner.max_se

    @cached_property
    def lattice(self) -> Lattice | None:
        """That of the inner target, whose density has no kinks and the same integral."""
        return self.inner.lattice

    @cached_property
    def _precision(self) -> Array:
        cov_factor = self.inner.modes.cov_factors[0]
        return np.linalg.inv(cov_factor @ cov_factor.T)

    @cached_property
    def _slices(self) -> tuple[Array, Array]:
        """Return each axis's values at the normal scores, and the log of its slice's width."""
        modes, sds = self.inner.modes, np.diag(self._precision) ** -0.5
        coarse, fine = (np.linspace(-_REACH, _REACH, n) for n in (_SLICE_POINTS, _FINE_POINTS))
        axes, logs = np.diag(sds), np.empty((self.size, _SLICE_POINTS))
        for part in blocks(self.size, _SLICE_POINTS * self.size):
            points = modes.points[0] + 2 * np.sinh(coarse)[:, None] * axes[part, None]
            logs[part] = self.inner.logp(np.concatenate(points)).reshape(-1, _SLICE_POINTS)
        logs = np.fmax(logs - modes.logp[0], _MIN_LOG_DENSITY)
        offsets = 2 * np.sinh(fine)
        levels = special.ndtr(np.arange(-_MAX_SCORE, _MAX_SCORE + _SCORE_STEP / 2, _SCORE_STEP))
        knots, log_widths = np.empty((self.size, len(levels))), np.empty(self.size)
        for axis, along in enumerate(logs):
            heights = np.exp(np.interp(fine, coarse, along) - along.max())
            areas = np.append(0.0, np.cumsum(np.diff(offsets) * (heights[1:] + heights[:-1]) / 2))
            knots[axis] = np.interp(levels * areas[-1], areas, offsets)
            log_widths[axis] = np.log(areas[-1] * sds[axis]) + along.max()
        return modes.points[0][:, None] + sds[:, None] * knots, log_widths

    @cached_property
    def _coupling(self) -> Array:
        """The precision at the mode, scaled to a unit diagonal."""
        sds = np.diag(self._precision) ** -0.5
        return self._precision * np.outer(sds, sds)

    @property
    def rough_log_integral(self) -> float:
        """Laplace's approximation, with each axis's own width in place of a normal's."""
        log_volume = self._slices[1].sum() - np.linalg.slogdet(self._coupling).logabsdet / 2
        return float(self.inner.modes.logp[0] + log_volume)

    def _unwarped(self, scores: Array) -> tuple[Array, Array]:
        """Return the inner target's points, and the slope of each coordinate."""
        knots = self._slices[0]
        places = (scores + _MAX_SCORE) / _SCORE_STEP
        pieces = places.clip(0, knots.shape[1] - 2).astype(np.intp)
        flat = pieces + knots.shape[1] * np.arange(self.size)
        lower = knots.take(flat)
        rises = knots.take(flat + 1) - lower
        return lower + rises * (places - pieces), rises / _SCORE_STEP

    def _scores(self, points: Array) -> Array:
        places = np.empty_like(points)
        for axis, knots in enumerate(self._slices[0]):
            pieces = np.searchsorted(knots[1:-1], points[:, axis])
            places[:, axis] = pieces + (points[:, axis] - knots[pieces]) / np.diff(knots)[pieces]
        return places * _SCORE_STEP - _MAX_SCORE

    def logp(self, points: Array) -> Array:
        inner, slopes = self._unwarped(points)
        return self.inner.logp(inner) + np.log(slopes).sum(axis=1)

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        return self.inner.constrain(self._unwarped(points)[0], rng)

    def unconstrain(self, draws: Draws) -> Array:
        return self._scores(self.inner.unconstrain(draws))

    def joint(self) -> Target | None:
        return self.inner.joint()

    def monitored(self, draws: Draws) -> list[Array]:
        return self.inner.monitored(draws)

    def first_proposal(self, rng: np.random.Generator) -> Adaptation:
        """Take the normal whose slices through the mode are all standard."""
        mode = self._scores(self.inner.modes.points[:1])[0]
        covariance = np.linalg.inv(self._coupling)
        mean, cov_factor = mode - covariance @ mode, np.linalg.cholesky(covariance)
        broad = Mixture.student(mean, _BROAD_SCALE * cov_factor, _BROAD_DF)
        first = Mixture.student(mean, cov_factor).joined(broad, _BROAD_SHARE)
        return Adaptation.start(self.logp, first, rng)

    def sampler(
        self,
        method: str,
        chains: int,
        adaptation: Callable[[], Adaptation],
        rng: np.random.Generator,
    ) -> Sampler:
        if method == "crank-nicolson":
            return CrankNicolson(self, adaptation(), chains, rng)
        return self.inner.sampler(method, chains, adaptation, rng)


class _Wide(Warped):
    """One with so many axes that a random walk would be no remedy if independence steps fail."""

    methods = "metropolis", "crank-nicolson"
    min_efficiency = 0.2
    # A point is costly, so a bridge gets fewer than usual.
    max_draws = 8000
    max_proposals = 2**14

    def first_proposal(self, rng: np.random.Generator) -> Adaptation:
        return replace(super().first_proposal(rng), good_efficiency=_WIDE_EFFICIENCY)


def warped(target: Target) -> Target:
    """Warp a target, unless it has no axes or several modes that matter."""
    if not target.size or len(Mixture.at_modes(target.modes).weights) > 1:
        return target
    return _Wide(target) if target.size > MANY_AXES else Warped(target)
