"""Least squares, with t and F tests."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.parameters import Parameters
from bayesmodels.inputs.regions import Region
from bayesmodels.models import frequentist
from bayesmodels.models.abilities import Estimates, Test
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular


def least_squares_estimates(
    squares: LeastSquares,
    parameters: Parameters,
    null: Region | None,
    levels: np.ndarray,
    **options: Any,
) -> Estimates:
    """Estimate β by (X′WX)⁻¹X′Wy and σ² by SSE / (n − k)."""
    frequentist.no_options(options)
    df, residual = squares.rows - squares.size, float(squares.residual_squares)
    if df < 1 or squares.is_perfect():
        raise InputError(
            f"Least squares fits these {squares.rows} rows perfectly with {squares.size} "
            "coefficients, so it has no standard errors."
        )
    estimate, sigma = squares.coefficients(), np.sqrt(residual / df)
    spread = sigma * invert_triangular(squares.root)
    labels, se = parameters.labels[: squares.size], np.linalg.norm(spread, axis=1)
    slopes = frequentist.estimate_table(labels, estimate, se, df, levels)
    table = pd.concat([slopes, frequentist.sigma_table(["sigma"], sigma, df, levels)])
    log_likelihood = frequentist.normal_log_likelihood(squares.rows, residual)
    test = None if null is None else _test(null, estimate, spread, df)
    total = squares.lengths(labels[0] == "beta[Intercept]")[-1] ** 2
    details = {"r_squared": float(1 - residual / total)}
    return Estimates("least squares", table, log_likelihood + squares.log_weight / 2, test, details)


def _test(null: Region, estimate: np.ndarray, spread: np.ndarray, df: int) -> Test:
    if null.involved[-1] >= len(estimate):
        raise InputError("The classical tests of a regression are about its coefficients.")
    null = null.leading(len(estimate))
    if len(null) == 1 or len(null.inequalities):
        row, interval = frequentist.single_null(null)
        return frequentist.t_test(interval, row @ estimate, float(np.linalg.norm(row @ spread)), df)
    # Solving first leaves one equation for each coefficient that the null really determines.
    offset, basis, free = null.solve()
    rows = np.eye(len(estimate))
    rows[:, free] -= basis
    rows, offset = np.delete(rows, free, axis=0), np.delete(offset, free)
    root = np.linalg.qr((rows @ spread).T, mode="r")
    f = float(np.mean(((rows @ estimate - offset) @ invert_triangular(root)) ** 2))
    return Test("F test", float(special.fdtrc(len(rows), df, f)), f, (len(rows), df))
