"""Coordinates in which a posterior is near a standard normal, fitted to draws and their gradients.

The covariance of n draws in d dimensions is off by d²/4n in Kullback and Leibler's divergence:
30 for 2,000 draws of 500 parameters. But the gradients g of a normal are linear in the draws x, so

    Σ Cov(g) Σ = Cov(x)

holds exactly in any sample of more than d. Its solution minimises Fisher's divergence, as nutpie's
mass matrix does, and is noisy only as far as the posterior is not normal.

A hierarchy is not normal: the spread of its effects x changes with its hyperparameters h. So the
effects are first replaced by (x − c) exp(−λ·h), which centres or uncentres them as far as the draws
ask (compare Gorinova, Moore and Hoffman, 2020). A gradient is inversely proportional to that
spread, so −λ is the slope of log |g| on h.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bayesmodels.numerics.arrays import Array, thinned
from bayesmodels.sampling.evidence import WarpedNormal
from bayesmodels.sampling.modes import LogDensity
from bayesmodels.sampling.proposals import Proposal

type WithGradients = Callable[[Array], tuple[Array, Array]]
"""A log density at points in rows, with its gradients there."""

# A slope counts from this t value up. It is high because draws are correlated, and slopes many.
_MIN_T = 4.5
# Draws needed for each hyperparameter that spreads are regressed on.
_DRAWS_PER_DRIVER = 8
# The hyperparameters that are tried as the centre of a group of effects.
_MAX_ANCHORS = 8
# The draws on which proposals are compared.
_JUDGED_DRAWS = 500
# A normal whose log weights have no more variance than this needs no mending.
NEARLY_NORMAL = 0.25


@dataclass(frozen=True, eq=False)
class Stretch:
    """Replaces the ``effects`` x by (x − c) exp(−s), for c and s linear in the ``drivers``."""

    drivers: Array
    effects: Array
    driver_means: Array
    slopes: Array
    """Of s, by driver and effect."""
    anchors: Array
    anchor_slopes: Array

    @classmethod
    def fit(cls, points: Array, gradients: Array, groups: Sequence[slice]) -> Self | None:
        """Let each group's spreads follow the other coordinates; return None if none does."""
        places = np.arange(points.shape[1])
        effects = np.concatenate([places[:0], *(places[group] for group in groups)])
        drivers = np.setdiff1d(places, effects)
        if not (len(effects) and 0 < len(drivers) * _DRAWS_PER_DRIVER <= len(points)):
            return None
        means = points[:, drivers].mean(axis=0)
        h = points[:, drivers] - means
        solver = np.linalg.pinv(h)
        slopes, anchors, anchor_slopes = [], [], []
        for group in groups:
            slopes.append(_spread_slopes(h, solver, gradients[:, group]))
            anchor = _anchor(h, solver, means, points[:, group], slopes[-1])
            anchors.append(anchor[0])
            anchor_slopes.append(anchor[1])
        if not any(each.any() for each in slopes):
            return None
        return cls(drivers, effects, means, *map(np.hstack, (slopes, anchors, anchor_slopes)))

    def _centres_and_logs(self, points: Array) -> tuple[Array, Array]:
        h = points[:, self.drivers] - self.driver_means
        return self.anchors + h @ self.anchor_slopes, h @ self.slopes

    def forward(self, points: Array) -> tuple[Array, Array]:
        """Return the images of points in rows, and log |∂ point / ∂ image|."""
        centres, logs = self._centres_and_logs(points)
        images = points.copy()
        images[:, self.effects] = (points[:, self.effects] - centres) * np.exp(-logs)
        return images, logs.sum(axis=1)

    def backward(self, images: Array) -> tuple[Array, Array]:
        """Undo `forward`, and return the same log Jacobian."""
        centres, logs = self._centres_and_logs(images)
        points = images.copy()
        points[:, self.effects] = centres + images[:, self.effects] * np.exp(logs)
        return points, logs.sum(axis=1)

    def pull(self, points: Array, gradients: Array) -> Array:
        """Turn the gradients of a log density at points into those of their images' density."""
        centres, logs = self._centres_and_logs(points)
        own, result = gradients[:, self.effects], gradients.copy()
        result[:, self.effects] = own * np.exp(logs)
        in_logs = own * (points[:, self.effects] - centres) + 1
        result[:, self.drivers] += in_logs @ self.slopes.T + own @ self.anchor_slopes.T
        return result


def _spread_slopes(h: Array, solver: Array, gradients: Array) -> Array:
    """Give a group one slope on each driver, and an effect its own only where that clearly differs.

    Hundreds of free slopes would add more noise than they remove.
    """
    sizes = np.abs(gradients)
    logs = -np.log(sizes + 1e-3 * np.median(sizes, axis=0) + 1e-300)
    logs -= logs.mean(axis=0)
    own, leverage = solver @ logs, np.linalg.norm(solver, axis=1)[:, None]
    residuals = logs - h @ own
    shared = np.median(own, axis=1, keepdims=True)
    shared[np.abs(shared) < _MIN_T * leverage * residuals.mean(axis=1).std()] = 0
    return np.where(np.abs(own - shared) > _MIN_T * leverage * residuals.std(axis=0), own, shared)


def _anchor(h: Array, solver: Array, means: Array, x: Array, slopes: Array) -> tuple[Array, Array]:
    """Choose what effects spread about: their own means, zero, or a driver, such as their mean."""
    shrinkage = np.exp(-h @ slopes)
    nothing = np.zeros(slopes.shape)
    choices = [(x.mean(axis=0), nothing)]
    if slopes.any():
        choices.append((np.zeros(x.shape[1]), nothing))
        nearest = np.argsort(np.abs(means - x.mean()))[:_MAX_ANCHORS]
        unit = np.eye(len(means))
        choices += [(np.full(x.shape[1], means[j]), nothing + unit[:, [j]]) for j in nearest]

    def log_volume(choice: tuple[Array, Array]) -> float:
        images = (x - choice[0] - h @ choice[1]) * shrinkage
        return float(np.log((images - h @ (solver @ images)).std(axis=0) + 1e-300).sum())

    return min(choices, key=log_volume)


@dataclass(frozen=True, eq=False)
class Whitening(Proposal):
    """Points as mean + cov_factor · w for a standard normal w, with any `Stretch` undone after.

    As a proposal it makes the density symmetric in w, as `WarpedNormal` does.
    """

    mean: Array
    cov_factor: Array
    stretch: Stretch | None = None
    df: float = np.inf
    """As a proposal, w may be a Student t instead."""

    @classmethod
    def fit(
        cls,
        points: Array,
        logp: Array,
        gradients: Array,
        groups: Sequence[slice] = (),
        are_settled: bool = True,
    ) -> Self:
        """Fit with and without stretching the ``groups``, and keep what is nearer the density.

        Points that are not yet settled may be far narrower than the density.
        """
        with np.errstate(all="ignore"):
            plain = cls(*_normal(points, gradients, are_settled))
            misfit = plain.misfit(points, logp)
            stretch = Stretch.fit(points, gradients, groups) if misfit > NEARLY_NORMAL else None
            if stretch is None:
                return plain
            images, pulled = stretch.forward(points)[0], stretch.pull(points, gradients)
            if not np.isfinite(images.std(axis=0) + pulled.std(axis=0)).all():
                return plain
            stretched = cls(*_normal(images, pulled, are_settled), stretch)
            return stretched if stretched.misfit(points, logp) < misfit else plain

    def as_proposal(self, points: Array, logp: LogDensity) -> Self:
        """Try the moments of some draws too, and heavier tails; keep what weighs them most evenly.

        A fit to gradients follows a skewed density's steep side, and is too narrow for the other.
        """
        images = self.stretch.forward(points)[0] if self.stretch else points
        moments = WarpedNormal.fit(images)
        judged = thinned(points, _JUDGED_DRAWS)
        misfits, heights = {}, logp(judged)
        for each in self, replace(self, mean=moments.mean, cov_factor=moments.cov_factor):
            white, log_jacobians = each.forward(judged)
            symmetric = each._symmetric(logp, judged, heights, white, log_jacobians)
            for df in np.inf, 10.0 + 4 * len(self.mean), 4.0 + len(self.mean):
                tried = replace(each, df=df)
                misfits[tried] = np.nan_to_num(
                    np.var(symmetric - tried._log_standard(white)), nan=np.inf
                )
        return min(misfits, key=misfits.__getitem__)

    def misfit(self, points: Array, logp: Array) -> float:
        """Return the variance of the log weights of some draws."""
        return float(np.var(logp - self.log_pdf(points)))

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self.cov_factor)

    @cached_property
    def _log_volume(self) -> float:
        return float(np.linalg.slogdet(self.cov_factor).logabsdet)

    def forward(self, points: Array) -> tuple[Array, Array]:
        """Return points in rows in white coordinates, and log |∂ point / ∂ white|."""
        with np.errstate(all="ignore"):
            images, logs = self.stretch.forward(points) if self.stretch else (points, 0.0)
            white = (images - self.mean) @ self._inverse.T
        return white, np.full(len(points), self._log_volume) + logs

    def backward(self, white: Array) -> tuple[Array, Array]:
        """Undo `forward`, and return the same log Jacobian."""
        with np.errstate(all="ignore"):
            images = self.mean + white @ self.cov_factor.T
            points, logs = self.stretch.backward(images) if self.stretch else (images, 0.0)
        return points, np.full(len(white), self._log_volume) + logs

    def pull(self, points: Array, gradients: Array) -> Array:
        """Turn the gradients of a log density at points into those in white coordinates."""
        with np.errstate(all="ignore"):
            pulled = self.stretch.pull(points, gradients) if self.stretch else gradients
            return pulled @ self.cov_factor

    def density(self, with_gradients: WithGradients) -> WithGradients:
        """Restate a density in white coordinates."""

        def in_white(white: Array) -> tuple[Array, Array]:
            points, log_jacobians = self.backward(white)
            logp, gradients = with_gradients(points)
            gradients = self.pull(points, gradients)
            is_valid = np.isfinite(logp) & np.isfinite(gradients).all(axis=1)
            gradients[~is_valid] = 0
            return np.where(is_valid, logp + log_jacobians, -np.inf), gradients

        return in_white

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.backward(self._draw_white(rng, count))[0]

    def _draw_white(self, rng: np.random.Generator, count: int) -> Array:
        white = rng.standard_normal((count, len(self.mean)))
        if self.df < np.inf:
            white *= np.sqrt((self.df - 2) / rng.chisquare(self.df, (count, 1)))
        return white

    def _log_standard(self, white: Array) -> Array:
        """Return the log density of w, which has unit variances."""
        df, size = self.df, len(self.mean)
        with np.errstate(over="ignore"):
            squares = np.vecdot(white, white)
        if df == np.inf:
            return -(squares + size * np.log(2 * np.pi)) / 2
        constant = special.gammaln((df + size) / 2) - special.gammaln(df / 2)
        constant -= size / 2 * np.log((df - 2) * np.pi)
        return constant - (df + size) / 2 * np.log1p(squares / (df - 2))

    def log_pdf(self, points: Array) -> Array:
        white, log_jacobians = self.forward(points)
        return self._log_standard(white) - log_jacobians

    def log_weights(self, logp: LogDensity, points: Array) -> Array:
        white, log_jacobians = self.forward(points)
        symmetric = self._symmetric(logp, points, logp(points), white, log_jacobians)
        return symmetric - self._log_standard(white)

    def weigh(self, logp: LogDensity, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        white = self._draw_white(rng, count)
        points, log_jacobians = self.backward(white)
        symmetric = self._symmetric(logp, points, logp(points), white, log_jacobians)
        return points, symmetric - self._log_standard(white)

    def _symmetric(
        self, logp: LogDensity, points: Array, heights: Array, white: Array, log_jacobians: Array
    ) -> Array:
        """Average the density of w at points, where ``logp`` has these ``heights``, and at −w."""
        mirrored, log_mirrored = (
            self.backward(-white) if self.stretch else (2 * self.mean - points, log_jacobians)
        )
        return np.logaddexp(heights + log_jacobians, logp(mirrored) + log_mirrored) - np.log(2)


def _normal(points: Array, gradients: Array, are_settled: bool) -> tuple[Array, Array]:
    """Return the mean and a covariance factor that minimise Fisher's divergence."""
    count, size = points.shape
    mean, mean_gradient = points.mean(axis=0), gradients.mean(axis=0)
    x, g = points - mean, gradients - mean_gradient
    sds = np.sqrt(np.mean(x**2, axis=0))
    sds = np.where(sds > 0, sds, 1e-6 * np.maximum(np.abs(mean), 1e-3))
    x, g = x / sds, g * sds
    # In units of the draws' own spread, a gradient's variance is at least 1 but for chance. Less
    # comes of a hard bound, where the spread should be trusted, or of draws that are yet to spread.
    least = 0.2 * max(1 - np.sqrt(size / count), 0.2) ** 4 if are_settled else 1e-6
    if len(np.unique(x[:, 0])) < 2 * size + 2:
        variances = np.clip(np.mean(g**2, axis=0), least, 1e200)
        return mean, np.diag(sds * variances**-0.25)
    factor = np.linalg.cholesky(x.T @ x / count + 1e-13 * size * np.eye(size))
    g = np.clip(g, -1e100, 1e100) @ factor
    variances, axes = np.linalg.eigh(g.T @ g / count)
    variances = np.maximum(variances, max(least, 1e-14 * variances[-1]))
    cov_factor = sds[:, None] * (factor @ axes) * variances**-0.25
    # The mean gradient is 0 but for the same chance that moves the mean of the draws. A larger one
    # comes of a hard bound.
    shift = mean_gradient @ cov_factor
    is_chance = shift @ shift < 10 * (size + 2) / count
    return mean + is_chance * cov_factor @ shift, cov_factor
