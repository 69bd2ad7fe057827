"""A series with its orders and regressors, and its likelihood given the ARMA coefficients.

The differenced series is w = X b + σ u, where b holds mu and β, and u is an ARMA process with unit
noise and the covariance Σ. One pass of the Kalman filter over the columns [X w] gives log |Σ| and
the triangular R with R′R = [X w]′ Σ⁻¹ [X w], by the prediction-error decomposition. The likelihood,
its maximum and its integral over b and σ, and draws of b and σ, all follow from those two.

A value that is missing among those that differencing uses up is filled in, and its departure from
that fill is one more coefficient with a flat prior (Gómez and Maravall, 1994).

References
----------
Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. Journal of the Royal
Statistical Society B 26, 211-252.

Gómez, V. and Maravall, A. (1994). Estimation, prediction, and interpolation for nonstationary
series with the Kalman filter. Journal of the American Statistical Association 89, 611-624.

Harvey, A. C. and Phillips, G. D. A. (1979). Maximum likelihood estimation of regression models with
autoregressive-moving average disturbances. Biometrika 66, 49-58.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesmodels.models.arma.filter import SMALL_STATE, run_filter
from bayesmodels.models.arma.lag_polynomials import SIGNS, Orders, to_partials
from bayesmodels.models.arma.regressors import RegressorPrior
from bayesmodels.models.linear.updates import log_scale_integral
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.lanes import WIDTH, whole_groups
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular

_WORK_PER_CALL = 2**29
"""A fraction of a second of filtering, after which an interrupt can be seen."""
_MIN_SORTED_LENGTH = 300
"""In a shorter series, too few steps are left to save once a row has settled."""


@dataclass(frozen=True, eq=False)
class Process:
    """The differences of y − exog · β are mu plus ARMA noise.

    Given the ARMA coefficients this is a linear model, so mu, β and σ integrate out.
    """

    orders: Orders
    y: Array
    exog: Array
    has_mean: bool
    is_conditional: bool
    given: int
    """How many differences the likelihood conditions on. Submodels keep the full model's."""
    beta_prior: RegressorPrior | None = None
    """None if there are no regressors."""
    unknown: tuple[int, ...] = ()
    """Which of the values that differencing uses up are missing. ``y`` holds a fill for each."""
    log_unit: float | None = None
    """If ``y`` is the log of the series, the mean of its modelled values."""
    stationary: "Process | None" = None
    """In a search over unit roots, the process that has a mean in place of one difference."""

    @classmethod
    def of(
        cls,
        orders: Orders,
        series: Array,
        exog: Array,
        *,
        has_mean: bool,
        is_conditional: bool,
        is_log: bool,
    ) -> Self:
        """Describe a series, whose first value is not missing."""
        y = np.log(series) if is_log else series.copy()
        seen = np.flatnonzero(~np.isnan(y))
        unknown = np.flatnonzero(np.isnan(y[: orders.lost]))
        y[unknown] = np.interp(unknown, seen, y[seen])
        given = orders.longest_ar if is_conditional else 0
        modelled = y[seen[seen >= orders.lost + given]]
        return cls(
            orders=orders,
            y=y,
            exog=exog,
            has_mean=has_mean,
            is_conditional=is_conditional,
            given=given,
            unknown=tuple(unknown.tolist()),
            log_unit=float(modelled.sum() / max(len(modelled), 1)) if is_log else None,
        )

    @property
    def is_log(self) -> bool:
        return self.log_unit is not None

    @property
    def log_constant(self) -> float:
        """What turns the evidence of log y into that of y.

        It is the evidence of log y times y's geometric mean. That has the Jacobian 1 and the units
        of y, so its flat priors are those of a model of the levels (Box and Cox, 1964).
        """
        return -(self.count - self.flat) * (self.log_unit or 0.0)

    @cached_property
    def is_modelled(self) -> Array:
        """Mark the times whose values the likelihood is about."""
        return ~np.isnan(self.y) & (np.arange(len(self.y)) >= self.orders.lost + self.given)

    @cached_property
    def count(self) -> int:
        return int(self.is_modelled.sum())

    @property
    def flat(self) -> int:
        """The number of linear coefficients with a flat prior: mu, then the unknown values."""
        return self.has_mean + len(self.unknown)

    @property
    def width(self) -> int:
        """The number of linear coefficients: the flat ones, then β."""
        return self.flat + self.exog.shape[1]

    @cached_property
    def fills(self) -> Array:
        """What each linear coefficient is a departure from."""
        fills = np.zeros(self.width)
        fills[self.has_mean : self.flat] = self.y[list(self.unknown)]
        return fills

    @cached_property
    def _regular(self) -> Array:
        """The positions of mu and β among the linear coefficients."""
        return np.delete(np.arange(self.width), np.s_[self.has_mean : self.flat])

    @cached_property
    def form(self) -> Array:
        """The orders and the kind of start, packed as `run_filter` takes them."""
        return np.array([*self.orders.edges, self.orders.period, self.is_conditional, self.given])

    @cached_property
    def differences(self) -> Array:
        return self.orders.differenced(self.y)

    @cached_property
    def level_and_scale(self) -> tuple[float, float]:
        """The mean and standard deviation of the differences."""
        seen = self.differences[~np.isnan(self.differences)]
        level = float(seen.mean()) if self.has_mean else 0.0
        return level, float(np.sqrt(np.mean((seen - level) ** 2)))

    def with_lags(self, lags: tuple[int, ...]) -> Self:
        """Return the process of other orders, about the same observations."""
        return replace(self, orders=replace(self.orders, lags=lags))

    def substituted(self, offset: Array, basis: Array, kept: Array) -> Self:
        """Return the process of the regressors at ``kept``, given that β = offset + basis γ."""
        assert self.beta_prior is not None
        prior = self.beta_prior.restrict(offset, basis, kept) if len(kept) else None
        y = self.y - self.exog @ offset
        return replace(self, y=y, exog=self.exog @ basis, beta_prior=prior)

    def design(self, exog: Array) -> Array:
        """Return the differenced columns of the linear coefficients."""
        is_unknown = np.arange(len(exog))[:, None] == self.unknown
        changes = self.orders.differenced(np.hstack([-1.0 * is_unknown, exog]))
        return np.hstack([np.ones((len(changes), int(self.has_mean))), changes])

    @cached_property
    def design_chol(self) -> Array:
        """The upper Cholesky factor of X′X / n, for the columns of mu and β at modelled times."""
        chol = np.eye(self.width)
        if self.exog.shape[1]:
            rows = self.design(self.exog)[self.is_modelled[self.orders.lost :]][:, self._regular]
            root = np.linalg.qr(rows / np.sqrt(self.count), mode="r")
            chol[np.ix_(self._regular, self._regular)] = root * np.sign(np.diag(root))[:, None]
        return chol

    @cached_property
    def basis(self) -> Array:
        """The triangular T that makes design · T centred, with orthogonal columns of variance 1."""
        return invert_triangular(self.design_chol)

    @cached_property
    def centre(self) -> Array:
        """The least-squares estimates of mu and β, with the unknown values at their fills."""
        centre = np.zeros(self.width)
        centre[: self.has_mean] = self.level_and_scale[0]
        if self.exog.shape[1]:
            seen = ~np.isnan(self.differences)
            design = self.design(self.exog)[seen][:, self._regular]
            squares = LeastSquares.of(design, self.differences[seen], None, self.has_mean)
            centre[self._regular] = squares.coefficients()
        return centre

    @cached_property
    def residuals(self) -> Array:
        """What least squares leaves of the differences."""
        return self.differences - self.design(self.exog) @ self.centre

    @cached_property
    def scale(self) -> float:
        """The root mean square of those residuals."""
        return float(np.sqrt(np.nanmean(self.residuals**2)))

    def undifferenced(self, exog: Array) -> tuple[Array, Array]:
        """Return the part of y that its first values fix, and the design that explains the rest.

        Both start after the values that differencing uses up, and end where ``exog`` does.
        """
        design, weights = self.design(exog), self.orders.differencing
        if not self.orders.lost:
            return np.zeros(len(design)), design
        from scipy import signal  # Slow to import.

        past = signal.lfiltic([1.0], weights, self.y[: self.orders.lost][::-1])
        fixed, _ = signal.lfilter([1.0], weights, np.zeros(len(design)), zi=past)
        return fixed, signal.lfilter([1.0], weights, design, axis=0) if self.width else design

    @cached_property
    def filter_inputs(self) -> tuple[Array, Array]:
        """The polynomial that is left for the filter to difference by, and its columns.

        The filter sums squares, so it gets the residuals of least squares in place of y. It then
        loses no digits, however large the effects are against the noise.
        """
        orders = self.orders
        difference, design, response = np.empty(0), self.design(self.exog), self.differences
        # Differencing beforehand would lose the change across each gap.
        if orders.lost and np.isnan(self.y).any():
            fixed, design = self.undifferenced(self.exog)
            difference, response = -orders.differencing[1:], self.y[orders.lost :] - fixed
        residuals = (response - design @ self.centre) / self.scale
        return difference, np.ascontiguousarray(np.column_stack([design @ self.basis, residuals]))

    def _slowest_first(self, rows: Array) -> Array:
        """Order the rows so that those which are slow to filter share their groups of lanes.

        An MA root near the unit circle keeps P from settling. In a large state any such root also
        rules out the quick recursion.
        """
        is_large = self.orders.longest > SMALL_STATE
        matters = (self.orders.signs < 0) | is_large
        is_long = is_large or len(self.y) >= _MIN_SORTED_LENGTH
        if len(rows) <= WIDTH or not (is_long and matters.any()):
            return np.arange(len(rows))
        partials = to_partials(np.ascontiguousarray(rows), self.orders.edges)[:, matters]
        return np.argsort(np.prod(1 - partials**2, axis=1))

    def factors(self, rows: Array) -> tuple[Array, Array]:
        """Return the triangular factor of the whitened columns, and the log determinant of Σ."""
        difference, columns = self.filter_inputs
        work = columns.size * (self.orders.longest + len(difference) + 2) ** 2
        order = self._slowest_first(rows)
        factors = np.empty((len(rows), self.width + 1, self.width + 1))
        logs = np.empty(len(rows))
        for part in whole_groups(len(rows), work, _WORK_PER_CALL):
            own = order[part]
            factors[own], logs[own], _ = run_filter(rows[own], self.form, difference, columns)
        return factors, logs

    def regressions(self, factors: Array) -> LeastSquares:
        """Return the whitened regressions of y on exog in the data's units, less the flat part."""
        first = self.flat
        design_chol = self.design_chol[first:, first:]
        to_units = np.zeros((len(design_chol) + 1,) * 2)
        to_units[:-1, :-1] = design_chol
        to_units[:, -1] = np.append(design_chol @ self.centre[first:], self.scale)
        return LeastSquares(factors[:, first:, first:] @ to_units, self.count - first)

    def walk_chol(self) -> Array:
        """Return the Cholesky factor of the information about β under nearly a random walk."""
        orders = replace(self.orders, lags=(1, 0, 0, 0))
        walk = replace(self, orders=orders, is_conditional=False, given=0)
        factors, _ = walk.factors(np.array([[1 - 1 / self.count]]))
        return walk.regressions(factors).root[0]

    def log_marginal(self, rows: Array) -> Array:
        """Integrate mu, β and σ out of the likelihood at the ARMA coefficients in each row.

        A flat mu leaves |Σ|^(−1/2) (1′Σ⁻¹1)^(−1/2) times the evidence of a regression on n − 1
        whitened rows. With no regressors and the sum of squares S, that evidence is
        Γ(ν/2) (π S)^(−ν/2), where ν = n − 1.
        """
        factors, logs = self._weighted_factors(rows)
        logs += self.log_constant
        for i in range(self.flat):
            logs -= np.log(factors[:, i, i])
        if self.beta_prior is None:
            squares = (factors[:, -1, -1] * self.scale) ** 2
            logs += log_scale_integral(self.count - self.flat, squares)
        elif (is_valid := np.isfinite(logs + factors[:, -1, -1])).any():
            logs[is_valid] += self.beta_prior.log_evidence(self.regressions(factors[is_valid]))
        return np.where(np.isfinite(logs + factors[:, -1, -1]), logs, -np.inf)

    def log_joint(self, rows: Array, linear: Array, sigma: Array) -> Array:
        """Return what `log_marginal` integrates, as a density of mu, β and log σ."""
        factors, logs = self._weighted_factors(rows)
        values = (linear - self.centre) @ self.design_chol.T / self.scale
        errors = np.matvec(factors, np.column_stack([values, -np.ones(len(rows))]))
        logs += self.log_constant + np.log(2) - self.count * np.log(np.sqrt(2 * np.pi) * sigma)
        with np.errstate(over="ignore"):
            logs -= np.vecdot(errors, errors) * (self.scale / sigma) ** 2 / 2
            if self.beta_prior is not None:
                beta = linear[:, self.flat :]
                logs += self.beta_prior.logp(self.regressions(factors), beta, sigma)
        return np.fmax(logs, -np.inf)

    def _weighted_factors(self, rows: Array) -> tuple[Array, Array]:
        """Return the factors, and log |Σ|^(−1/2) with the Jacobian of any intercept."""
        factors, log_determinants = self.factors(rows)
        logs = -log_determinants / 2
        if self.is_conditional and self.has_mean:
            with np.errstate(all="ignore"):
                logs += np.log(self.orders.ar_at_one(rows))
        return factors, logs

    def log_profile(self, rows: Array) -> Array:
        """Maximise the likelihood over mu, β and σ, at the ARMA coefficients in each row."""
        factors, log_determinants = self.factors(rows)
        sigma = factors[:, -1, -1] * (self.scale / np.sqrt(self.count))
        logs = -self.count * (np.log(sigma) + (1 + np.log(2 * np.pi)) / 2) - log_determinants / 2
        return np.fmax(logs - self.count * (self.log_unit or 0.0), -np.inf)

    def linear_coefficients(self, factors: Array) -> Array:
        """Return the generalised least-squares estimates of the linear coefficients."""
        values = factors[:, :-1, -1].copy()
        for i in reversed(range(self.width)):
            values[:, i] /= factors[:, i, i]
            values[:, :i] -= factors[:, :i, i] * values[:, i, None]
        return self.centre + self.scale * values @ self.basis.T

    def draw_linear(self, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the linear coefficients and σ, given the ARMA coefficients in each row."""
        is_new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
        factors = self.factors(rows[is_new])[0][np.cumsum(is_new) - 1]
        if self.beta_prior is None:
            chi = np.sqrt(rng.chisquare(self.count - self.flat, len(rows)))
            beta, sigma = np.empty((len(rows), 0)), self.scale * factors[:, -1, -1] / chi
        else:
            beta, sigma = self.beta_prior.draw(self.regressions(factors), rng)
        # Given β and σ, the flat coefficients are normal: solve their rows of the triangle.
        departures = np.hstack([np.zeros((len(rows), self.flat)), beta - self.centre[self.flat :]])
        for i in reversed(range(self.flat)):
            row = factors[:, i, :-1] @ self.design_chol
            known = self.scale * factors[:, i, -1] - np.vecdot(row, departures)
            departures[:, i] = (known + sigma * rng.standard_normal(len(rows))) / row[:, i]
        return np.hstack([self.centre[: self.flat] + departures[:, : self.flat], beta]), sigma


def as_draws(process: Process, rows: Array, linear: Array, sigma: Array) -> Draws:
    """Name rows of ARMA coefficients, rows of linear ones, and σ, as the model's variables."""
    draws = {name: SIGNS[name] * rows[:, place] for name, place in process.orders.blocks.items()}
    if process.has_mean:
        draws["mu"] = linear[:, 0]
    if process.unknown:
        draws["missing"] = (linear + process.fills)[:, process.has_mean : process.flat]
    if process.exog.shape[1]:
        draws["beta"] = linear[:, process.flat :]
    return draws | {"sigma": sigma}


def as_rows(process: Process, draws: Draws) -> tuple[Array, Array, Array]:
    """Undo `as_draws`."""
    sigma = draws["sigma"]
    nothing = np.empty((len(sigma), 0))
    rows = np.hstack([nothing, *(SIGNS[name] * draws[name] for name in process.orders.blocks)])
    names = (name for name in ("mu", "missing", "beta") if name in draws)
    linear = np.column_stack([nothing, *(draws[name] for name in names)]) - process.fills
    return np.ascontiguousarray(rows), linear, sigma
