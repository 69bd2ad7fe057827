"""A stepwise selection as a result."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import pymc as pm

from bayesmodels.results.display import Block, Displayed


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Displayed):
    """Where a stepwise selection ended, and how it got there. `bayesmodels.stepwise` makes one.

    Attributes
    ----------
    terms : list of str
        The chosen terms in the order of the formula, without the intercept.
    path : pandas.DataFrame
        By step: the ``action``, the ``term``, and the criterion or the test.
    model : pymc.Model
        The chosen model, under the prior of the full one.

    Examples
    --------
    >>> model = bm.regression("log(y) ~ Ed + Po1 + Ineq + Pop", bm.datasets.load("uscrime"))
    >>> bm.stepwise(model).path.term.tolist()
    ['', 'Po1', 'Ineq', 'Ed']
    """

    terms: list[str]
    path: pd.DataFrame
    model: pm.Model

    def _blocks(self) -> Iterator[Block]:
        yield {"Terms": ", ".join(self.terms) or "none"}
        yield self.path
