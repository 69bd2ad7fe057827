"""A frequentist analysis as a result."""

from collections.abc import Iterator

import pandas as pd

from bayesmodels.models.abilities import Estimates
from bayesmodels.results.display import Block, Displayed


class Classical(Displayed):
    """Estimates with confidence intervals, and a test. `bayesmodels.classical` makes one.

    Attributes
    ----------
    table : pandas.DataFrame
        ``estimate``, ``se``, ``lower`` and ``upper``, labelled as in a fit's summary.
    log_likelihood : float
        At its maximum.
    p_value, statistic : float or None
        Of the test, if there was a hypothesis. Exact tests have no statistic.
    df : tuple of float
        The statistic's degrees of freedom.
    details : dict
        Further figures of the family, such as ``r_squared`` or ``deviance``.

    Examples
    --------
    >>> round(bm.classical(bm.proportion(10, 15), "p = 0.5").p_value, 5)
    0.30176
    """

    def __init__(
        self, estimates: Estimates, description: dict[str, str], null: str | None, prob: float
    ) -> None:
        test = estimates.test
        self.table: pd.DataFrame = estimates.table
        self.log_likelihood = estimates.log_likelihood
        self.p_value = test.p_value if test else None
        self.statistic = test.statistic if test else None
        self.df = test.df if test else ()
        self.details = estimates.details
        self._lines = {key: description[key] for key in ("Model", "Data")}
        self._lines["Method"] = estimates.method
        self._test, self._prob = f"{test.name} of the null {null}" if test else "", prob

    def _blocks(self) -> Iterator[Block]:
        yield self._lines
        yield self.table
        yield f"lower and upper bound a {100 * self._prob:g}% confidence interval."
        figures = {"log_likelihood": self.log_likelihood} | self.details
        yield ", ".join(f"{name} {value:.6g}" for name, value in figures.items())
        if self._test:
            df = f" on {' and '.join(f'{df:.4g}' for df in self.df)} df" if self.df else ""
            statistic = "" if self.statistic is None else f"statistic {self.statistic:.4g}{df}, "
            yield f"{self._test}: {statistic}p-value {self.p_value:.4g}"
