"""The regressions on a table's first rows, for many numbers of rows at once.

The triangular factor of the first n rows follows from the last one and the rows since, so the
table is read once (Golub and Van Loan, Matrix Computations, section 6.5).
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesmodels.inputs.formulas import Design, TidyTable, tidy_columns
from bayesmodels.models.linear.priors import CoefficientPrior, ZellnerPrior
from bayesmodels.models.linear.updates import ZellnerUpdate
from bayesmodels.numerics.arrays import Array, blocks
from bayesmodels.numerics.least_squares import LeastSquares
from bayesmodels.numerics.quadrature import Rule

# A column with less than this share of its length outside the others' span is for the factory to
# judge, which may drop it or refuse.
_MIN_NEW_SHARE = 1e-6


def is_row_by_row(design: Design) -> bool:
    """Tell whether a row's columns are the same in any table, unlike a spline's or ``center``'s."""
    for variable in design.parsed.variables:
        state: dict[str, Any] = {}
        if variable.code is not None and variable.is_rowwise:
            columns = tidy_columns(design.frame, [variable])
            TidyTable.of(columns, np.ones(len(design.frame), dtype=bool)).evaluate(variable, state)
        if not variable.is_rowwise or any(state.values()):
            return False
    return True


def running_squares(
    matrix: Array, y: Array, weights: Array | None, ends: Array
) -> tuple[LeastSquares, Array]:
    """Factor the rows up to each end, for a design with an intercept.

    Return the problems that have full rank and residuals, and a mark on the ends that gave them.
    Their ``rows`` are an array, and they lack the ``log_weight``, which no hypothesis changes.
    """
    size = matrix.shape[1] + 1
    level = np.append(matrix[0], y[0]) * (np.arange(size) > 0)  # It would cost digits.
    factors, factor = np.empty((len(ends), size, size)), np.zeros((size, size))
    for place, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        for part in blocks(end - start, size):
            rows = slice(start + part.start, start + part.stop)
            block = np.column_stack([matrix[rows], y[rows]]) - level
            if weights is not None:
                block *= np.sqrt(weights[rows, None])
            factor = np.linalg.qr(np.vstack([factor, block]), mode="r")
        factors[place] = factor
    pivots = np.abs(np.diagonal(factors, axis1=1, axis2=2))
    is_sound = (pivots > _MIN_NEW_SHARE * np.linalg.norm(factors, axis=1)).all(axis=1)
    factors[:, 0] += factors[:, 0, :1] * level
    return LeastSquares(factors[is_sound], ends[is_sound]), is_sound  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class RunningUpdate(ZellnerUpdate):
    """Each model has its own ``df``, in a column, and its own multiple of the prior's g."""

    log_multiples: Array

    @classmethod
    def of(cls, prior: CoefficientPrior, squares: LeastSquares, total: int) -> "RunningUpdate":
        """Condition on each of `running_squares`, given the prior of all ``total`` rows."""
        assert isinstance(prior, ZellnerPrior)
        update = prior.update(squares)
        own = {field.name: getattr(update, field.name) for field in fields(update)}
        logs = np.log(np.reshape(squares.rows, (-1, 1)) / total) * prior.grows_with_rows
        own["df"] = np.reshape(update.df, (-1, 1))
        return cls(**own, log_multiples=logs)

    def rule(self, depth: float) -> Rule:
        log_gain = np.max(np.log(self.total / self.residual) - self.log_multiples[:, 0])
        nodes, log_weights = self.mixing.lattice(self.shrunk, np.max(self.df), log_gain)
        nodes = nodes + self.log_multiples
        return Rule(nodes, self.log_likelihood(nodes) + log_weights)
