"""The exact posterior of a VAR, or of an average over its orders.

Given the order and the tightness, any ``row @ A @ direction`` is Student and a variance is inverse
gamma. Their marginals mix those over the orders and the nodes of the tightness.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.models.var.conjugate import Conjugate
from bayesmodels.models.var.lags import lagged_blocks
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.derived import mapped
from bayesmodels.numerics.functions import power
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.logspace import Estimate, log_difference, log_of, log_sum, normalised
from bayesmodels.numerics.marginals import Density, Marginal
from bayesmodels.numerics.mixtures import (
    ScaleMixture,
    StudentMixture,
    student_log_cdf,
    student_summary,
)
from bayesmodels.numerics.quadrature import gauss_rule
from bayesmodels.spec.posterior import (
    SUMMARY_COLUMNS,
    ExactPosterior,
    summary_row,
    summary_table,
)

# A smaller log probability may be decided by a tightness that the posterior's nodes leave out.
_FAR_TAIL = -15.0
# S(λ) changes so slowly that a Gauss rule of so many nodes serves the covariances.
_SCATTER_NODES = 12
# The quadrature over a variance leaves out this much of each tail, in at most so many nodes.
_VARIANCE_TAIL = 1e-14
_MAX_VARIANCE_NODES = 2000


def as_stacked(draws: Draws) -> Array:
    """Return each draw's A: the intercepts above the coefficients, with a column per equation."""
    coefficients = draws["coefficients"].mT
    lags = coefficients.reshape(len(coefficients), -1, coefficients.shape[-1])
    return np.concatenate([draws["intercept"][:, None], lags], axis=1)


def as_variables(stacked: Array) -> Draws:
    """Undo `as_stacked`."""
    count, _, size = stacked.shape
    coefficients = stacked[:, 1:].reshape(count, -1, size, size).mT
    return {"coefficients": coefficients, "intercept": stacked[:, 0]}


def stacked_rows(rows: Array, parameters: Parameters) -> Array | None:
    """Lay linear functions out like A, or return None if they involve anything else."""
    weights = parameters.unflatten(rows)
    stacked = as_stacked(weights)
    return stacked if np.count_nonzero(stacked) == np.count_nonzero(rows) else None


def by_time_and_series(times: pd.Index, names: Sequence[str]) -> pd.MultiIndex:
    """Index a table of several series, which keep their own order when it is unstacked."""
    return product_index(**{"time": times.to_flat_index(), "series": pd.Index(names)}).rename(
        [times.name if times.name not in (None, "series") else "time", "series"]
    )


def product_index(**levels: Any) -> pd.MultiIndex:
    """Do as ``MultiIndex.from_product`` does, without sorting the levels."""
    codes = np.indices([len(level) for level in levels.values()]).reshape(len(levels), -1)
    return pd.MultiIndex(list(levels.values()), list(codes), names=list(levels))


@dataclass(frozen=True, eq=False)
class VarPosterior(ExactPosterior):
    """A mixture of orders, in which the lags that an order lacks are 0."""

    parameters: Parameters
    series: pd.DataFrame
    """From the first row that the largest order is conditioned on."""
    orders: Sequence[Conjugate]
    log_weights: Array

    @property
    def has_atoms(self) -> bool:  # type: ignore[override]
        return any(order.lags < self._lags for order in self.orders)

    @property
    def _size(self) -> int:
        return self.series.shape[1]

    @property
    def _lags(self) -> int:
        return len(self.parameters.variables["coefficients"]["lag"])

    @property
    def _width(self) -> int:
        return 1 + self._lags * self._size

    @property
    def _df(self) -> float:
        return self.orders[0].df

    def _weighted(self) -> Iterator[tuple[Conjugate, float]]:
        return zip(self.orders, self.log_weights, strict=True)

    @cached_property
    def _log_shares(self) -> Array:
        """Of every order's nodes, one order after another."""
        return np.concatenate([w + o.rule[1] - o.log_total for o, w in self._weighted()])

    def _students(self, rows: Array, directions: Array, with_noise: bool = False) -> list[Array]:
        parts = (o.students(rows, directions, o.nodes, with_noise) for o in self.orders)
        return [np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)]

    def _factors(self, row: Array) -> tuple[Array, Array] | None:
        """Write a linear function as ``rows @ A @ directions``, if it has that form."""
        stacked = stacked_rows(row[None], self.parameters)
        if stacked is None:
            return None
        weights = stacked[0]
        i, j = np.unravel_index(np.abs(weights).argmax(), weights.shape)
        left, right = weights[:, j], weights[i] / weights[i, j]
        is_product = np.allclose(np.outer(left, right), weights, rtol=1e-12, atol=0)
        return (left[None], right[:, None]) if is_product else None

    def linear_marginal(self, row: Array) -> Marginal | None:
        if not (factors := self._factors(row)):
            return super().linear_marginal(row)
        loc, scale = self._students(*factors)
        return StudentMixture(self._log_shares, loc[0, 0], scale[0, 0], self._df)

    def marginal(self, position: int) -> Marginal:
        place = position - self._width * self._size
        if place < 0:
            found = self.linear_marginal(np.eye(1, len(self.parameters), position)[0])
            assert found is not None
            return found
        if place < self._size**2:
            return self._covariance(*sorted(divmod(place, self._size)))
        return self._tightness

    @cached_property
    def _tightness(self) -> Density:
        def log_f(t: Array) -> Array:
            return log_sum(np.array([w + o.log_density(t) for o, w in self._weighted()]), axis=0)

        modes = [order.mode[0] for order in self.orders]
        return Density(log_f, self.orders[0].hyperparameters.axis, hints=modes)

    @cached_property
    def _scatters(self) -> tuple[Array, Array]:
        """A few values of S(λ), and their probabilities."""
        scatters, probabilities = [], []
        for order, log_weight in self._weighted():
            t, weights = order.rule[0], normalised(order.rule[1])
            if len(t) > 1:
                mode = t[weights.argmax()]
                bounded = special.expit(np.clip(t - mode, -30, 30))
                (points,), (weights,) = gauss_rule(bounded[None], weights[None], _SCATTER_NODES)
                t = mode + special.logit(points)
            scatters.append(order.ridge.scatter(order.hyperparameters.axis.to_x(t)))
            probabilities.append(np.exp(log_weight) * weights)
        return np.concatenate(scatters), np.concatenate(probabilities)

    def _covariance(self, i: int, j: int) -> Marginal:
        """Write Σ_ij as Σ_ii times the slope of error j on error i: an independent Student."""
        (scatters, weights), df = self._scatters, self._df
        own = scatters[:, i, i]
        if i == j:
            variance = mapped(ScaleMixture(weights, own, df), power(2))
            assert variance is not None
            return variance
        slope = scatters[:, i, j] / own
        spread = np.sqrt((scatters[:, j, j] / own - slope**2) / (df + 1))
        # The step in log χ² resolves its own density, and each component's against the next.
        step = 0.7 / np.sqrt(df / 2 + np.max((slope / spread) ** 2))
        low, high = np.log(special.chdtri(df, [1 - _VARIANCE_TAIL, _VARIANCE_TAIL]))
        logs = np.linspace(low, high, min(int((high - low) / step) + 2, _MAX_VARIANCE_NODES))
        shares = np.outer(weights, normalised(df / 2 * logs - np.exp(logs) / 2)).ravel()
        loc, scale = (np.outer(own * part, np.exp(-logs)).ravel() for part in (slope, spread))
        return StudentMixture(log_of(shares), loc, scale, df + 1, moments_below=df / 2)

    def _summaries(self, rows: Array, quantiles: Array, with_noise: bool = False) -> Array:
        """Summarise ``rows @ A``, by row and equation."""
        size, weights, tables = self._size, np.exp(self._log_shares), []
        for part in blocks(len(rows), size * len(weights), 2**18):
            found = self._students(rows[part], np.eye(size), with_noise)
            loc, scale = (each.reshape(-1, len(weights)) for each in found)
            table, is_smooth = np.empty((len(loc), 4)), scale.all(axis=1)
            if is_smooth.any():
                smooth = loc[is_smooth], scale[is_smooth]
                table[is_smooth] = student_summary(weights, *smooth, self._df, quantiles)
            for k in np.flatnonzero(~is_smooth):
                mixture = StudentMixture(self._log_shares, loc[k], scale[k], self._df)
                table[k] = summary_row(mixture, quantiles)
            tables.append(table)
        return np.vstack(tables).reshape(len(rows), size, 4)

    def summary(self, quantiles: Array) -> pd.DataFrame:
        size = self._size
        linear = self._summaries(np.eye(self._width), quantiles)
        covariance = np.empty((4, size, size))
        for i, j in combinations_with_replacement(range(size), 2):
            row = summary_row(self._covariance(i, j), quantiles)
            covariance[:, i, j] = covariance[:, j, i] = row
        columns = as_variables(linear.transpose(2, 0, 1)) | {"covariance": covariance}
        if "tightness" in self.parameters.variables:
            columns["tightness"] = summary_row(self._tightness, quantiles)
        return summary_table(self.parameters.flatten(columns).T, self.parameters.labels)

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        if len(region) > 1 and not len(region.inequalities):
            # Equalities hold only among the lags that an order lacks.
            holds = [
                order.lags * self._size**2 <= region.involved[0]
                and region.involved[-1] < self._lags * self._size**2
                and not region.lower.any()
                for order in self.orders
            ]
            return Estimate(float(log_sum(self.log_weights[holds])))
        found = super().probability(region, rng)
        factors = self._factors(region.rows[0]) if len(region) == 1 else None
        if not factors or found.log > _FAR_TAIL or self.has_atoms:
            return found
        logs = [w + _log_tail(order, *factors, *region.intervals) for order, w in self._weighted()]
        return Estimate(max(float(log_sum(np.array(logs))), found.log))

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        if len(self.orders) == 1 and not self.has_atoms:
            tightness, covariance, stacked = self.orders[0].draw(rng, size)
        else:
            chosen = rng.choice(len(self.orders), size, p=normalised(self.log_weights))
            tightness, covariance = np.empty(size), np.empty((size, self._size, self._size))
            stacked = np.zeros((size, self._width, self._size))
            for k in np.unique(chosen):
                order, own = self.orders[k], chosen == k
                drawn = order.draw(rng, int(own.sum()))
                tightness[own], covariance[own], stacked[own, : order.width] = drawn
        draws = as_variables(stacked) | {"covariance": covariance, "tightness": tightness}
        return {name: draws[name] for name in self.parameters.variables}

    def predict(self, new_data: Any, quantiles: Array, with_noise: bool) -> pd.DataFrame:
        if new_data is not None:
            raise InputError(
                "For a VAR, predict gives each fitted row's prediction from those before it, and "
                "takes no new data. For the future, use fit.forecast(steps)."
            )
        parts = lagged_blocks(self.series.to_numpy(), self._lags)
        table = np.vstack([self._summaries(design, quantiles, with_noise) for design, _ in parts])
        index = by_time_and_series(self.series.index[self._lags :], self.series.columns.tolist())
        return pd.DataFrame(table.reshape(-1, 4), index, SUMMARY_COLUMNS)

    def granger_causality(self) -> pd.DataFrame:
        """Weigh, for each pair, the model against the one without the cause in that equation."""
        size, names = self._size, self.series.columns
        logs = np.zeros((len(self.orders), size, size))
        for k, (order, log_weight) in enumerate(self._weighted()):
            for cause in range(size):
                rows = np.eye(order.width - 1)[cause::size]
                null = order.restricted(rows, np.zeros((len(rows), size)))
                for effect in np.delete(np.arange(size), cause):
                    log = order.log_evidence_given(null, np.eye(size)[:, [effect]])
                    logs[k, cause, effect] = log_weight + log - order.log_evidence
        log_bf = -log_sum(logs, axis=0).ravel()
        table = pd.DataFrame(
            {"log_bf": log_bf, "probability": special.expit(log_bf)},
            product_index(cause=names, effect=names),
        )
        return table[~np.eye(size, dtype=bool).ravel()]


def _log_tail(order: Conjugate, rows: Array, directions: Array, interval: Interval) -> float:
    """Integrate the probability of a far interval over the tightness, at nodes of its own."""

    def log_f(tightness: Array) -> Array:
        loc, scale = (part[0, 0] for part in order.students(rows, directions, tightness))
        ends = (np.clip([[interval.lower], [interval.upper]], -1e100, 1e100) - loc) / scale
        # By symmetry the interval lies in the lower tail, where the logs keep their digits.
        ends = np.clip(np.where(ends.sum(axis=0) > 0, -ends[::-1], ends), -1e140, 1e140)
        lower, upper = student_log_cdf(ends, np.array(order.df))
        return order.ridge.log_kernel(tightness) + np.maximum(log_difference(upper, lower), -1e9)

    return float(log_sum(order.hyperparameters.integrate(log_f)[1])) - order.log_total
