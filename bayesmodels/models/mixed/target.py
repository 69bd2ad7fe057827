"""The posterior of a mixed model's variances, with everything else integrated out.

Given the relative covariances, y is N(Xβ, σ² V), and the prior adds k rows to that regression. With
S = [X y]′V⁻¹[X y] plus those rows, and Q what S leaves of y once X is eliminated,

    p(y | θ, σ) = (2πσ²)^(−(n + k − p)/2) exp(−Q / 2σ²) / √(|V| |Ω| |S_XX|).

σ integrates out too, unless some prior is in the response's own units. Given θ, σ² is inverse gamma
and β is normal, so both are drawn exactly. All this is done in the basis that makes [X y]
orthonormal, where β stands as α = R (β − β̂) / s, for the least-squares β̂ and residual length s.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.models.linear.priors import NormalPrior
from bayesmodels.models.mixed import stacks
from bayesmodels.models.mixed.effects import CORRELATION, SD, RandomEffects, coefficients_in
from bayesmodels.models.mixed.priors import ConditionalPrior, positive_factor
from bayesmodels.models.mixed.products import Factors, Reduced
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.least_squares import invert_triangular, log_determinant
from bayesmodels.sampling.lattice import Lattice
from bayesmodels.sampling.modes import Modes
from bayesmodels.sampling.target import Target

# The search for a mode takes time as the square of their number, and here reaches a minute.
_MAX_CORRELATIONS = 100
# No prior has mass beyond this log of a relative sd or a g, and squares there could overflow.
_MAX_LOG = 150.0
# If the residual is less than this share of what the groups leave, over the rows, it is rounding.
_ROUNDING = 1e-14
# Effects e^20 times as large as σ leave it no digits.
_MAX_LOG_RATIO = 20.0
# A prior with light tails can leave the groups to explain the data. A second search starts there,
# with sds so many log units larger.
_CONFLICT_SHIFT = 4.0
# Up to so many coordinates, quadrature costs less than importance sampling.
_MAX_QUADRATURE_SIZE = 2
# By the number of coordinates that the costly terms have: the nanoseconds for a point from which a
# table of them saves time.
_TABULATED_FROM = {1: 4e4, 2: 4e4, 3: 1.5e5, 4: 2e6}
_MAX_TABLE_NODES = 6000
# A table reaches as far as a quadrature with this error would.
_TABLE_SE = 0.01
# From so many nanoseconds for a point, draws of the groups' effects share their factorisations ...
_SHARED_FROM = 5e5
# ... within cells of so many posterior sds, and of at most so many log units.
_CELL_SDS = 0.75
_MAX_CELL = 0.2
# The effects that are drawn at once.
_EFFECT_VALUES = 2**17


class MixedTarget(Target):
    """A point holds those of `RandomEffects`, the log of each g, and log σ if that is needed.

    ``row_sd`` is the residual sd of a typical row, over σ. The random effects are scaled by it.
    """

    has_fallback = True
    max_se = 0.01
    lattice_se = 0.002

    def __init__(self, random: RandomEffects, fixed: ConditionalPrior, row_sd: float) -> None:
        self.random, self.fixed, self.row_sd = random, fixed, row_sd
        self.products, self.squares = fixed.products, fixed.squares
        self.has_sigma = not (random.is_relative and fixed.is_relative)
        self.variances = random.size + len(fixed.mixings)
        """The number of coordinates before any log σ."""
        self.size = self.variances + self.has_sigma
        self.max_nodes = 20_000 if self.size <= _MAX_QUADRATURE_SIZE else 0
        factor = positive_factor(self.squares)
        self.length = factor[-1, -1]
        self.to_beta = invert_triangular(factor[:-1, :-1]) * self.length
        self.to_alpha = factor[:-1, :-1] / self.length
        self.estimate = self.squares.coefficients()
        self.df = self.squares.rows + len(fixed.loadings) - self.squares.size
        prior = fixed.prior
        self.shape = self.rate = 0.0
        """Those of σ²'s inverse gamma prior. With 0 and 0 it is 1/σ²."""
        if isinstance(prior, NormalPrior) and prior.shape is not None:
            self.shape, self.rate = prior.shape, prior.rate

    # The density

    @cached_property
    def _log_constant(self) -> float:
        log = (
            self.fixed.log_constant + self.squares.log_weight / 2 - self.df / 2 * np.log(2 * np.pi)
        )
        if self.shape:
            log += self.shape * np.log(self.rate) - special.gammaln(self.shape)
        return float(log - log_determinant(self.squares.root))

    @cached_property
    def _costly(self) -> Array:
        return self.random.coordinates_of(self.products.costly_terms)

    def _start(self, points: Array, factors: Factors) -> Reduced:
        """Eliminate the costly terms: if they are very costly, once for each value of theirs."""
        if self.products.cost < _TABULATED_FROM[1] or len(points) == 1:
            return self.products.start(factors)
        _, first, places = np.unique(
            points[:, self._costly], axis=0, return_index=True, return_inverse=True
        )
        found = [
            self.products.start([factor[first[part]] for factor in factors])
            for part in blocks(len(first), 1, self.products.batch)
        ]
        return Reduced(*(np.concatenate(parts)[places] for parts in zip(*found, strict=True)))

    def batches(self, count: int) -> Iterator[slice]:
        """Cut some points into as many as are worked on at once."""
        is_costly = self.products.cost >= _TABULATED_FROM[1]
        return blocks(count, 1, self.products.finish_batch if is_costly else self.products.batch)

    def system(self, points: Array, sigma: Array) -> tuple[Array, Array]:
        """Return the log of the terms that hold neither σ's prior nor β, and the factor of S."""
        variances, log_g = (
            points[:, : self.random.size],
            points[:, self.random.size : self.variances],
        )
        factors = self.random.factors(variances)
        data = self.products.finish(self._start(points, factors), factors)
        prior = self.fixed.penalty(log_g, factors, sigma)
        logs = self.random.log_prior(variances, sigma * self.row_sd)
        for mixing, column in zip(self.fixed.mixings, log_g.T, strict=True):
            logs += mixing.log_density(column)
        logs += self._log_constant - (data.log_det + prior.log_det) / 2
        return logs, stacks.cholesky(data.squares + prior.squares)

    def sigma(self, points: Array) -> Array:
        """Return σ where it is a coordinate, and otherwise a value that nothing depends on."""
        if not self.has_sigma:
            return np.ones(len(points))
        return self.length * np.exp(points[:, self.variances])

    def log_given_sigma(self, squares: Array, sigma: Array, df: float) -> Array:
        """Return σ^(−df) exp(−squares / 2σ²) times the prior density of log σ, as a log."""
        return (
            np.log(2) - (df + 2 * self.shape) * np.log(sigma) - (squares / 2 + self.rate) / sigma**2
        )

    def collapsed(self, logs: Array, lower: Array, sigma: Array) -> Array:
        """Integrate β, and σ if it is no coordinate, out of a `system`."""
        logs = logs - stacks.log_det(lower[:, :-1, :-1]) / 2
        squares = (self.length * lower[:, -1, -1]) ** 2
        if self.has_sigma:
            return logs + self.log_given_sigma(squares, sigma, self.df)
        power = self.df / 2 + self.shape
        return logs + special.gammaln(power) - power * np.log(squares / 2 + self.rate)

    def logp(self, points: Array) -> Array:
        def of_batch(part: Array) -> Array:
            sigma = self.sigma(part)
            return self.collapsed(*self.system(part, sigma), sigma)

        return self.evaluated(of_batch, points)

    def evaluated(self, log_density: Callable[[Array], Array], points: Array) -> Array:
        """Evaluate a density in batches. It is 0 wherever floating point cannot tell its value."""
        logs = np.full(len(points), -np.inf)
        usable = np.flatnonzero(self.covers(points))
        with np.errstate(all="ignore"):
            for part in self.batches(len(usable)):
                logs[usable[part]] = log_density(points[usable[part]])
        return np.where(logs < np.inf, logs, -np.inf)

    def covers(self, points: Array) -> Array:
        """Mark the points at which the density is evaluated."""
        return np.abs(points[:, : self.variances]).max(axis=1, initial=0.0) < _MAX_LOG

    def starts(self) -> Array:
        rows = self.squares.rows
        typical = self.random.typical_point(self.row_sd * self.length / np.sqrt(rows))
        starts = np.append(typical, self.fixed.typical_log_g())[None]
        if self.has_sigma or (len(self.fixed.loadings) and not self.fixed.mixings):
            shift = _CONFLICT_SHIFT * (np.arange(self.variances) < len(self.random.priors))
            starts = np.vstack([starts, starts + shift])
        if not self.has_sigma:
            return starts
        # σ starts where the data put it, and the sds whose priors are absolute start at those.
        factors = self.random.factors(starts[:, : self.random.size])
        lengths = stacks.cholesky(self.products.reduce(factors).squares)[:, -1, -1]
        log_sigma = np.log(lengths / np.sqrt(rows)) + np.zeros(len(starts))
        starts[0, : self.random.size] = self.random.typical_point(
            self.row_sd * self.length * np.exp(log_sigma[0])
        )
        return np.column_stack([starts, log_sigma])

    @cached_property
    def modes(self) -> Modes:
        if (count := len(self.random.pair_labels)) > _MAX_CORRELATIONS:
            raise InputError(
                f"The random terms have {count} correlations in all, and the limit is "
                f"{_MAX_CORRELATIONS}. Write || for one of them, or keep fewer slopes."
            )
        needs_noise = self.random.terms and not self.shape
        if needs_noise and self.products.is_perfect(self.squares.rows):
            raise _no_noise()
        modes = super().modes
        if needs_noise and self._is_rounding(modes.points[:1]):
            raise _no_noise()
        return modes

    def _is_rounding(self, point: Array) -> bool:
        """Tell whether the residual at a point has no digits left."""
        log_sds = point[0, : len(self.random.priors)]
        lower = self.system(point, self.sigma(point))[1]
        rounding = _ROUNDING * self.squares.rows * self.products.within[-1, -1]
        return log_sds.max() > _MAX_LOG_RATIO or not lower[0, -1, -1] ** 2 > rounding

    # Draws

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        sigma = self.sigma(points)
        alpha = rng.standard_normal((len(points), self.squares.size))
        gammas = rng.gamma(self.df / 2 + self.shape, size=len(points))
        for part in self.batches(len(points)):
            lower = self.system(points[part], sigma[part])[1]
            if not self.has_sigma:
                squares = (self.length * lower[:, -1, -1]) ** 2
                sigma[part] = np.sqrt((squares / 2 + self.rate) / gammas[part])
            noise = alpha[part] * (sigma[part, None] / self.length)
            alpha[part] = stacks.back_substitute(lower[:, :, :-1], lower[:, -1, :-1] + noise)
        return self.draws(points, sigma, self.estimate + alpha @ self.to_beta.T)

    def draws(self, points: Array, sigma: Array, beta: Array) -> Draws:
        """Name the variables. The groups' effects are left to `draw_effects`."""
        draws = {"beta": beta} if self.squares.size else {}
        draws |= self.random.draws(points[:, : self.random.size], sigma * self.row_sd)
        draws["sigma"] = sigma
        if self.fixed.mixings:
            log_g = points[:, self.random.size : self.variances]
            draws["g"] = np.exp(log_g).reshape(len(points), *self.fixed.g_shape)
        return draws

    def unconstrain(self, draws: Draws) -> Array:
        return self.variances_and_sigma(draws)[:, : self.size]

    def variances_and_sigma(self, draws: Draws) -> Array:
        """Return the points of some draws, with log σ whether it is a coordinate or not."""
        sigma = draws["sigma"]
        columns = [self.random.points(draws, sigma * self.row_sd)]
        if self.fixed.mixings:
            columns.append(np.log(draws["g"]))
        return np.column_stack([*columns, np.log(sigma / self.length)])

    def alpha(self, draws: Draws) -> Array:
        """Return the coefficients of some draws, in the orthonormal basis."""
        return (coefficients_in(draws) - self.estimate) @ self.to_alpha.T

    def monitored(self, draws: Draws) -> list[Array]:
        return [draws[name] for name in ("beta", SD, CORRELATION, "sigma") if name in draws]

    def joint(self) -> Target:
        return _Joint(self)

    def draw_prior(self, rng: np.random.Generator, count: int) -> Draws:
        """Draw from the prior. An improper σ is 1, and a flat direction of β is arbitrary."""
        sigma = (
            np.sqrt(self.rate / rng.gamma(self.shape, size=count)) if self.shape else np.ones(count)
        )
        variances = self.random.draw_points(rng, count, sigma * self.row_sd)
        points = np.hstack([variances, self.fixed.draw_log_g(rng, count)]).clip(-_MAX_LOG, _MAX_LOG)
        z = rng.standard_normal((count, self.squares.size))
        for part in blocks(count, (self.squares.size + 1) ** 2):
            z[part] = stacks.back_substitute(self.prior_factors(points[part], sigma[part]), z[part])
        deviations = sigma[:, None] * z @ self.to_beta.T / self.length
        return self.draws(points, sigma, self.fixed.prior.mean + deviations)

    def prior_factors(self, points: Array, sigma: Array) -> Array:
        """Return the Cholesky factor of the prior precision of α · s / σ, made proper if flat."""
        factors = self.random.factors(points[:, : self.random.size])
        log_g = points[:, self.random.size : self.variances]
        precision = self.fixed.penalty(log_g, factors, sigma).squares[:, :-1, :-1]
        rank = len(self.fixed.loadings)
        flat = np.linalg.qr(self.fixed.loadings[:, :-1].T, mode="complete").Q[:, rank:]
        size = np.trace(precision, axis1=1, axis2=2)[:, None, None] if rank else 1.0
        return stacks.cholesky(precision + size * (flat @ flat.T))

    def draw_effects(self, draws: Draws, rng: np.random.Generator) -> Draws:
        """Draw the variables of the groups' effects, given each draw of the others."""
        sigma = draws["sigma"]
        points = self.random.points(draws, sigma * self.row_sd)
        weights = self.length * np.column_stack([-self.alpha(draws), np.ones(len(sigma))])
        effects: Draws = {}
        for rows, factors in self._effect_batches(points):
            drawn = self.products.draw_effects(factors, weights[rows], sigma[rows], rng)
            own = {name: values[rows] for name, values in draws.items()}
            found = self.random.effect_draws(own, [self.row_sd * part for part in drawn])
            for name, values in found.items():
                if name not in effects:
                    effects[name] = np.empty((len(sigma), *values.shape[1:]))
                effects[name][rows] = values
        return effects

    def _effect_batches(self, points: Array) -> Iterator[tuple[Array | slice, Factors]]:
        """Yield some draws and their factors, for the effects to be drawn together.

        Where a factorisation takes milliseconds, the draws in a small cell of the costly terms'
        coordinates share that of their mean. Such terms have so many levels that their sds are
        known to a few per cent, and their effects hardly change across a cell.
        """
        if self.products.cost < _SHARED_FROM:
            most = min(self.products.batch, max(_EFFECT_VALUES // self.random.effect_count, 16))
            for part in blocks(len(points), 1, most):
                yield part, self.random.factors(points[part])
            return
        costly = points[:, self._costly]
        steps = np.clip(_CELL_SDS * costly.std(axis=0), 1e-9, _MAX_CELL)
        cells = np.unique((costly / steps).round(), axis=0, return_inverse=True)[1]
        for rows in (np.flatnonzero(cells == cell) for cell in range(cells.max() + 1)):
            factors = self.random.factors(points[rows])
            shared = self.random.factors(points[rows].mean(axis=0, keepdims=True))
            for k in self.products.costly_terms:
                factors[k] = shared[k]
            yield rows, factors

    def fastest(self) -> "MixedTarget":
        """Return this target or, if it is costly, one that interpolates the costly part."""
        costly = self._costly
        if self.products.cost < _TABULATED_FROM.get(len(costly), np.inf):
            return self
        if np.ptp(self.modes.points[:, costly], axis=0).max() > _MAX_CELL:
            return self  # A table about one mode would lose another.
        table = _Table.of(self)
        return self if table is None else _Interpolated(self, table)


def _no_noise() -> InputError:
    return InputError(
        "The fixed and random terms together fit the response all but perfectly, which leaves "
        "nothing to estimate σ from. Is the response computed from them, or repeated on every row "
        "of a group?"
    )


class _Table:
    """What the costly terms leave of the cross-products, on a lattice in their coordinates."""

    def __init__(self, lattice: Lattice, values: Array) -> None:
        self.lattice = lattice
        self._origin = values[0]
        self._interpolant = lattice.interpolant(values - self._origin)

    @classmethod
    def of(cls, target: MixedTarget) -> "_Table | None":
        """Cover the posterior, with the other coordinates regressed on the costly ones."""
        modes, costly = target.modes, target._costly
        covariance = modes.cov_factors[0] @ modes.cov_factors[0][costly].T
        slopes = np.linalg.solve(covariance[costly], covariance.T)
        recorder = _Recorder(target)

        def logp(nodes: Array) -> Array:
            points = modes.points[0] + (nodes - modes.points[0, costly]) @ slopes
            points[:, costly] = nodes
            return recorder.logp(points)

        cov_factor = np.linalg.cholesky(covariance[costly])
        mode = Modes(modes.points[:1, costly], modes.logp[:1], cov_factor[None], modes.is_mode[:1])
        lattice = Lattice.coarsest(logp, mode, _TABLE_SE, _MAX_TABLE_NODES)
        if lattice is None or len(recorder.values) != len(lattice.logp):
            return None
        return cls(lattice, np.array(recorder.values))

    def __call__(self, nodes: Array) -> Reduced:
        values = self._origin + self._interpolant(nodes)
        size = round(np.sqrt(values.shape[1] - 1))
        return Reduced(values[:, 0], values[:, 1:].reshape(-1, size, size))


class _Recorder(MixedTarget):
    """Keeps the costly part of every point that it evaluates."""

    def __init__(self, exact: MixedTarget) -> None:
        super().__init__(exact.random, exact.fixed, exact.row_sd)
        self.values: list[Array] = []

    def _start(self, points: Array, factors: Factors) -> Reduced:
        found = super()._start(points, factors)
        self.values.extend(np.column_stack([found.log_det, found.squares.reshape(len(points), -1)]))
        return found


class _Interpolated(MixedTarget):
    """Reads the costly part from a table. Beyond the table the density is 0, or ``is_whole``."""

    def __init__(self, exact: MixedTarget, table: _Table, *, is_whole: bool = False) -> None:
        super().__init__(exact.random, exact.fixed, exact.row_sd)
        self.exact, self.table, self.is_whole = exact, table, is_whole
        self.modes = exact.modes
        self.max_nodes = 0  # The table's edge is a step, which the error of quadrature ignores.

    def covers(self, points: Array) -> Array:
        is_covered = super().covers(points)
        if not self.is_whole:
            is_covered[is_covered] = self.table.lattice.covers(points[is_covered][:, self._costly])
        return is_covered

    def _start(self, points: Array, factors: Factors) -> Reduced:
        found = self.table(points[:, self._costly])
        if self.is_whole and (beyond := ~self.table.lattice.covers(points[:, self._costly])).any():
            exact = super()._start(points[beyond], [factor[beyond] for factor in factors])
            found.log_det[beyond], found.squares[beyond] = exact
        return found

    def joint(self) -> Target:
        """A far tail of β can lie beyond the table."""
        return _Joint(_Interpolated(self.exact, self.table, is_whole=True))


class _Joint(Target):
    """The variances, log σ and α, with only the groups' effects integrated out."""

    def __init__(self, marginal: MixedTarget) -> None:
        self.marginal = marginal
        self.size = marginal.variances + 1 + marginal.squares.size

    def _split(self, points: Array) -> tuple[Array, Array]:
        start = self.marginal.variances
        return self.marginal.length * np.exp(points[:, start]), points[:, start + 1 :]

    def logp(self, points: Array) -> Array:
        marginal = self.marginal
        size = marginal.squares.size

        def of_batch(part: Array) -> Array:
            sigma, alpha = self._split(part)
            logs, lower = marginal.system(part, sigma)
            gaps = lower[:, -1] - np.einsum("ti,tij->tj", alpha, lower[:, :-1])
            squares = marginal.length**2 * np.vecdot(gaps, gaps)
            logs += size * np.log(marginal.length / np.sqrt(2 * np.pi))
            return logs + marginal.log_given_sigma(squares, sigma, marginal.df + size)

        return marginal.evaluated(of_batch, points)

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        marginal = self.marginal
        with np.errstate(all="ignore"):  # A search for a far tail can stray anywhere.
            sigma, alpha = self._split(points)
            return marginal.draws(points, sigma, marginal.estimate + alpha @ marginal.to_beta.T)

    def unconstrain(self, draws: Draws) -> Array:
        return np.hstack([self.marginal.variances_and_sigma(draws), self.marginal.alpha(draws)])
