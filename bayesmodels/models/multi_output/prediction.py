"""What follows from a system's draws: predictions, missing outputs and replicates.

Given a draw, a row is N(μ, Σ). Its missing outputs m, given the observed ones o, are normal with
the mean μ_m + Σ_mo Σ_oo⁻¹ (y_o − μ_o) and the covariance Σ_mm − Σ_mo Σ_oo⁻¹ Σ_om.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from xarray import DataArray

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import Seed, interval_ends, seed_value
from bayesmodels.inputs.terms import Term
from bayesmodels.models.linear.responses import with_response
from bayesmodels.models.multi_output.inputs import System
from bayesmodels.models.multi_output.noise import Noise
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.spec.posterior import SUMMARY_COLUMNS, even_levels, summarise_draws

# Joint draws are held whole, and this many numbers take a gigabyte.
_MAX_VALUES = 2**27
# Predictions are summarised so many at a time, which stay in the processor's cache.
_BLOCK_VALUES = 2**17
# These methods take their own seed, not the fit's. Each joins it to a number of its own.
_JOINT_DRAWS_STREAM = 14
_IMPUTATION_STREAM = 15


def by_output(table: Array, outputs: Sequence[str], index: pd.Index) -> pd.DataFrame:
    """Label summaries of the shape (rows, outputs, 4), one output after another."""
    labels = pd.MultiIndex.from_product(
        [outputs, index.to_flat_index()], names=["output", index.name or "row"]
    )
    return pd.DataFrame(table.swapaxes(0, 1).reshape(-1, 4), labels, SUMMARY_COLUMNS)


def _at(covariances: Array, rows: Any) -> Array:
    return covariances[:, rows] if covariances.shape[1] > 1 else covariances


def _summary(means: Array, variances: Array | float, values: Array, quantiles: Array) -> Array:
    return summarise_draws(
        np.moveaxis(values, 0, -1), quantiles, np.moveaxis(means, 0, -1), variances
    )


@dataclass(frozen=True, eq=False)
class Predictive:
    """The distribution of a system's outputs, given some draws of its parameters."""

    system: System
    noise: Noise
    terms: Sequence[Sequence[Term]]
    """The terms of each equation, whose columns new rows must have."""
    means: Callable[[Array, Array], Array]
    """From coefficients and rows of the designs to means of the shape (draws, rows, outputs)."""
    draws: Draws
    coefficients: Array
    """The coefficients among `draws`, side by side."""

    def summarise(
        self,
        new_data: Any,
        quantiles: Array,
        rng: np.random.Generator | None,
        part: slice = slice(None),
    ) -> pd.DataFrame:
        """Summarise each new output or, if ``rng`` is None, its mean, in a ``part`` of the rows."""
        system, coefficients = self.system, self.coefficients
        matrix, frame = system.rows(new_data, self.terms)
        matrix, index = matrix[part], frame.index[part]
        table = np.empty((len(index), len(system.outputs), 4))
        variances = np.zeros((1, 1, 1))
        if rng is not None:
            covariances = _at(self.noise.covariances(self.draws, system, frame), part)
            variances = np.diagonal(covariances, axis1=2, axis2=3)
            scores = special.ndtri(even_levels(len(coefficients), rng))[:, None, None]
        for rows in blocks(len(index), len(coefficients) * len(system.outputs), _BLOCK_VALUES):
            values = means = self.means(coefficients, matrix[rows])
            if rng is not None:
                values = means + np.sqrt(_at(variances, rows)) * scores
            table[rows] = _summary(means, _at(variances, rows).mean(axis=0), values, quantiles)
        return by_output(table, system.outputs, index)

    def _draw(self, new_data: Any, rng: np.random.Generator) -> tuple[Array, pd.Index]:
        system, coefficients = self.system, self.coefficients
        matrix, frame = system.rows(new_data, self.terms)
        count = len(coefficients) * len(frame) * len(system.outputs)
        if count > max(_MAX_VALUES, system.values.size):
            raise InputError(
                f"Joint draws of {len(frame):,} rows would take over a gigabyte. "
                "Pass fewer at a time."
            )
        means = self.means(coefficients, matrix)
        cov_factors = np.linalg.cholesky(self.noise.covariances(self.draws, system, frame))
        return means + np.matvec(cov_factors, rng.standard_normal(means.shape)), frame.index

    def joint_draws(self, new_data: Any, seed: Seed) -> DataArray:
        """Draw whole rows, once for each posterior draw."""
        rng = np.random.default_rng([seed_value(seed), _JOINT_DRAWS_STREAM])
        values, index = self._draw(new_data, rng)
        coords = {"row": index.to_flat_index().to_numpy(), "output": self.system.outputs}
        return DataArray(values, coords, ("draw", "row", "output"), name="y")

    def replicate(self, rng: np.random.Generator) -> pd.DataFrame:
        """Replace the outputs in the table by new ones from the first draw, with the same gaps."""
        system = self.system
        try:
            outputs = np.where(np.isnan(system.values), np.nan, self._draw(None, rng)[0][0])
        except np.linalg.LinAlgError:
            raise InputError("covariance must be a positive definite matrix.") from None
        frame = system.frame
        for name, column in zip(system.outputs, outputs.T, strict=True):
            frame = with_response(frame, name, column)
        return frame

    def impute(self, prob: float, seed: Seed) -> pd.DataFrame:
        """Condition the gaps of each row on its observed outputs."""
        system, coefficients = self.system, self.coefficients
        quantiles = interval_ends(prob)
        rng = np.random.default_rng([seed_value(seed), _IMPUTATION_STREAM])
        gaps = np.isnan(system.values)
        table = np.full((*system.values.shape, 4), np.nan)
        covariances = self.noise.covariances(self.draws, system, system.frame)
        for lost in np.unique(gaps[gaps.any(axis=1)], axis=0):
            alike = np.flatnonzero((gaps == lost).all(axis=1))
            for part in blocks(len(alike), len(coefficients) * len(lost)):
                rows = alike[part]
                covariance = _at(covariances, rows)
                means = self.means(coefficients, system.matrix[rows])
                across = covariance[..., ~lost, :][..., lost]
                regression = np.linalg.solve(covariance[..., ~lost, :][..., ~lost], across)
                residuals = (system.values[rows] - means)[..., ~lost]
                given = means[..., lost] + np.vecmat(residuals, regression)
                variances = np.diagonal(covariance, axis1=2, axis2=3)[..., lost]
                variances = variances - np.sum(across * regression, axis=2)
                values = given + np.sqrt(variances) * rng.standard_normal(given.shape)
                table[np.ix_(rows, lost)] = _summary(
                    given, variances.mean(axis=0), values, quantiles
                )
        return by_output(table, system.outputs, system.frame.index)[gaps.T.ravel()]


def correlations(outputs: Sequence[str], covariances: Array, prob: float) -> pd.DataFrame:
    """Summarise the correlation of each pair of outputs."""
    first, second = np.triu_indices(len(outputs), 1)
    sd = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    values = covariances[:, first, second] / sd[:, first] / sd[:, second]
    index = pd.MultiIndex.from_arrays(np.array(outputs)[[first, second]], names=["output", "with"])
    return pd.DataFrame(_summary(values, 0.0, values, interval_ends(prob)), index, SUMMARY_COLUMNS)
