"""Tables and tests that the classical analyses of several families share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.regions import Interval, Region
from bayesmodels.models.abilities import Test


def estimate_table(
    labels: Sequence[str], estimate: ArrayLike, se: ArrayLike, df: ArrayLike, levels: np.ndarray
) -> pd.DataFrame:
    """Tabulate estimates with the intervals estimate ± t · se; ``df=inf`` gives Wald's."""
    lower, upper = (estimate + special.stdtrit(df, level) * se for level in levels)
    columns = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
    return pd.DataFrame(columns, index=list(labels))


def sigma_table(
    labels: Sequence[str], sigma: np.ndarray | float, df: np.ndarray | float, levels: np.ndarray
) -> pd.DataFrame:
    """Tabulate standard deviations with their exact χ² intervals."""
    table = estimate_table(labels, sigma, sigma / np.sqrt(2 * df), df, levels)
    table["lower"], table["upper"] = (sigma * np.sqrt(df / special.chdtri(df, q)) for q in levels)
    return table


def normal_log_likelihood(rows: ArrayLike, squares: ArrayLike) -> float:
    """Return the normal log likelihood at the best σ, summed over groups with their own."""
    return float(np.sum(-np.divide(rows, 2) * (np.log(2 * np.pi * np.divide(squares, rows)) + 1)))


def single_null(null: Region) -> tuple[np.ndarray, Interval]:
    """Return the one equality or one-sided inequality that a simple test can have as its null."""
    if len(null) != 1 or not (
        null.intervals[0].is_point or len(null.intervals[0].finite_ends) == 1
    ):
        raise InputError(
            "A classical test takes equalities, or a single one-sided inequality, as its null. "
            "Interval and order hypotheses need fit.bayes_factor or fit.probability."
        )
    return null.rows[0], null.intervals[0]


def sided(null: Interval, at_most: float, at_least: float) -> float:
    """Choose the p-value from the chances, at the null's edge, of a result as low and as high."""
    if null.is_point:
        return float(min(2 * min(at_most, at_least), 1.0))
    return float(at_least if null.upper < np.inf else at_most)


def t_test(null: Interval, estimate: float, se: float, df: float, name: str = "t test") -> Test:
    """Test one number by its distance from the null's edge, in standard errors."""
    t = (estimate - null.finite_ends[0]) / se
    p_value = sided(null, special.stdtr(df, t), special.stdtr(df, -t))
    return Test(name if df < np.inf else "z test", p_value, float(t), (df,) if df < np.inf else ())


def no_options(options: dict[str, object], *known: str) -> None:
    """Refuse the options that a family's classical analysis does not take."""
    if options:
        raise InputError(
            f"classical has no option {next(iter(options))!r} for this model. "
            f"It takes {', '.join(('prob', *known))}."
        )
