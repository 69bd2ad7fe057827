"""A series with its orders and regressors, and its likelihood given the ARMA coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesmodels.models.arma.orders import Orders
from bayesmodels.numerics.arma_filter import factorise, run_filter
from bayesmodels.numerics.arrays import Array, blocks
from bayesmodels.numerics.lag_polynomials import to_partials

_WORK_PER_CALL = 2**29
"""About half a second of filtering, after which an interrupt can be seen."""


@dataclass(frozen=True, eq=False)
class Process:
    """The differences of y − exog · β are mu plus ARMA noise.

    Given the ARMA coefficients this is a linear model, so mu, β and σ have closed forms.
    """

    orders: Orders
    y: Array
    exog: Array
    has_mean: bool
    is_conditional: bool
    given: int
    """How many differences the likelihood conditions on. Submodels keep the full model's."""
    g: float = 1.0
    """The prior variance of β, in units of the unit-information prior's."""

    @cached_property
    def is_modelled(self) -> Array:
        """Mark the times whose values the likelihood is about."""
        return ~np.isnan(self.y) & (np.arange(len(self.y)) >= self.orders.lost + self.given)

    @cached_property
    def count(self) -> int:
        return int(self.is_modelled.sum())

    @property
    def width(self) -> int:
        """The number of linear coefficients: mu, then β."""
        return self.has_mean + self.exog.shape[1]

    @cached_property
    def form(self) -> Array:
        return np.array([*self.orders.edges, self.orders.period, self.is_conditional, self.given])

    @cached_property
    def differences(self) -> Array:
        return self.orders.differenced(self.y)

    @cached_property
    def level_and_scale(self) -> tuple[float, float]:
        """The mean and spread of the differences, which keep the filter's numbers near 1."""
        seen = self.differences[~np.isnan(self.differences)]
        level = float(seen.mean()) if self.has_mean else 0.0
        return level, float(np.sqrt(np.mean((seen - level) ** 2)))

    def design(self, exog: Array) -> Array:
        """Return the differenced columns of mu and β."""
        changes = self.orders.differenced(exog)
        return np.hstack([np.ones((len(changes), int(self.has_mean))), changes])

    @cached_property
    def basis(self) -> Array:
        """The triangular T that makes design · T centred, with orthogonal columns of variance 1.

        The unit-information prior on those columns' coefficients is N(0, σ² I), after the first.
        """
        if not self.exog.shape[1]:
            return np.eye(self.width)
        rows = self.design(self.exog)[self.is_modelled[self.orders.lost :]]
        root = np.linalg.qr(rows / np.sqrt(self.count), mode="r")
        return np.linalg.inv(root * np.sign(np.diag(root))[:, None])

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
    def _filtered(self) -> tuple[Array, Array]:
        """The polynomial that is left for the filter to difference by, and its columns."""
        (level, scale), orders = self.level_and_scale, self.orders
        difference, design, response = np.empty(0), self.design(self.exog), self.differences
        # Differencing beforehand would lose the change across each gap.
        if orders.lost and np.isnan(self.y).any():
            fixed, design = self.undifferenced(self.exog)
            difference, response = -orders.differencing[1:], self.y[orders.lost :] - fixed
        if self.has_mean:
            response = response - level * design[:, 0]
        columns = np.column_stack([design @ self.basis, response / scale])
        return difference, np.ascontiguousarray(columns)

    def _slowest_first(self, rows: Array) -> Array:
        """Order the rows roughly by how near an MA root comes to the unit circle."""
        is_ma = self.orders.signs < 0
        if len(rows) <= 32 or len(self.y) < 300 or not is_ma.any():
            return np.arange(len(rows))
        partials = to_partials(np.ascontiguousarray(rows), self.orders.edges)[:, is_ma]
        return np.argsort(np.prod(1 - partials**2, axis=1))

    def factors(self, rows: Array, with_prior: bool = True) -> tuple[Array, Array]:
        """Return the triangular factor of the whitened columns, and the log determinant of Σ."""
        difference, columns = self._filtered
        work = columns.size * (self.orders.longest + len(difference) + 2) ** 2
        order, grams = self._slowest_first(rows), np.empty((len(rows), *[self.width + 1] * 2))
        logs = np.empty(len(rows))
        for part in blocks(len(rows), min(work, _WORK_PER_CALL // 16), _WORK_PER_CALL):
            own = order[part]
            grams[own], logs[own], _ = run_filter(rows[own], self.form, difference, columns, 0)
        ridge = np.zeros(self.width + 1)
        ridge[int(self.has_mean) : -1] = with_prior / self.g
        factorise(grams, ridge)
        return grams, logs

    def log_marginal(self, rows: Array) -> Array:
        """Integrate mu, β and σ out of the likelihood at the ARMA coefficients in each row.

        With ν = n − 1 and the penalised sum of squares S, that leaves
        Γ(ν/2) (π S)^(−ν/2) |Σ|^(−1/2) |X′Σ⁻¹X + Λ|^(−1/2) |Λ_β|^(1/2).
        """
        factors, logs = self._weighted_factors(rows)
        df, diagonal = self.count - self.has_mean, np.log(np.diagonal(factors, axis1=1, axis2=2))
        constant = special.gammaln(df / 2) - df * np.log(np.sqrt(np.pi) * self.level_and_scale[1])
        return np.fmax(logs + constant - diagonal @ np.append(np.ones(self.width), df), -np.inf)

    def log_joint(self, rows: Array, linear: Array, sigma: Array) -> Array:
        """Return what `log_marginal` integrates, as a density of mu, β and log σ."""
        (factors, logs), (level, scale) = self._weighted_factors(rows), self.level_and_scale
        inverse, df = np.linalg.inv(self.basis), self.count + self.exog.shape[1]
        values = (linear - level * np.eye(1, self.width)) @ inverse.T / scale
        errors = np.matvec(factors, np.column_stack([values, -np.ones(len(rows))]))
        logs += np.log(2) + np.linalg.slogdet(inverse).logabsdet
        logs -= df * np.log(np.sqrt(2 * np.pi) * sigma)
        with np.errstate(over="ignore"):
            return np.fmax(logs - np.vecdot(errors, errors) * (scale / sigma) ** 2 / 2, -np.inf)

    def _weighted_factors(self, rows: Array) -> tuple[Array, Array]:
        """Return the factors, and log |Σ|^(−1/2) |Λ_β|^(1/2) with the Jacobian of any intercept."""
        factors, log_determinants = self.factors(rows)
        logs = -(log_determinants + self.exog.shape[1] * np.log(self.g)) / 2
        if self.is_conditional and self.has_mean:
            with np.errstate(all="ignore"):
                logs += np.log(self.orders.ar_at_one(rows))
        return factors, logs

    def log_profile(self, rows: Array) -> Array:
        """Maximise the likelihood over mu, β and σ, at the ARMA coefficients in each row."""
        factors, log_determinants = self.factors(rows, with_prior=False)
        sigma = factors[:, -1, -1] * (self.level_and_scale[1] / np.sqrt(self.count))
        logs = -self.count * (np.log(sigma) + np.log(2 * np.pi * np.e) / 2) - log_determinants / 2
        return np.fmax(logs, -np.inf)

    def linear_coefficients(self, factors: Array, noise: Array | float = 0.0) -> Array:
        """Solve for mu and β in the data's units, after adding noise to the whitened response."""
        (level, scale), values = self.level_and_scale, factors[:, :-1, -1] + noise
        for i in reversed(range(self.width)):
            values[:, i] /= factors[:, i, i]
            values[:, :i] -= factors[:, :i, i] * values[:, i, None]
        return scale * values @ self.basis.T + level * np.eye(1, self.width)

    def draw_linear(self, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw mu and β, and σ, given the ARMA coefficients in each row."""
        is_new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
        factors = self.factors(rows[is_new])[0][np.cumsum(is_new) - 1]
        sigma = factors[:, -1, -1] / np.sqrt(rng.chisquare(self.count - self.has_mean, len(rows)))
        noise = sigma[:, None] * rng.standard_normal((len(rows), self.width))
        return self.linear_coefficients(factors, noise), sigma * self.level_and_scale[1]
