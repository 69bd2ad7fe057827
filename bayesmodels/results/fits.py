"""The fits of many groups as a result."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from bayesmodels.inference.batches import USUAL_PROB, Deferred, Kept, Result, bayes_factors
from bayesmodels.inputs.options import interval_ends, listing
from bayesmodels.results.display import Block, Displayed
from bayesmodels.results.fit import Fit
from bayesmodels.sampling.progress import showing, track

_MAX_SHOWN_GROUPS = 20
"""A printout summarises no more groups than a reader will look at."""


class Fits(Displayed, Mapping[Hashable, Fit]):
    """A mapping from each group's key to its `Fit`. `bayesmodels.fit_each` makes one.

    Only the data and the draws of each group are kept, and an exact fit computes only what is asked
    of it. Looking a key up builds its PyMC model afresh, and samples nothing.

    Attributes
    ----------
    failures : dict
        The error of each group that could not be fitted.

    Examples
    --------
    >>> fits = bm.fit_each(lambda hits: bm.proportion(hits, 10), {"a": 3, "b": 11})
    >>> list(fits), list(fits.failures)
    (['a'], ['b'])
    """

    def __init__(self, results: Iterable[Result], progress: bool | None = None) -> None:
        self._kept: dict[Hashable, Kept | Deferred] = {}
        self._progress = progress
        self.failures: dict[Hashable, Exception] = {}
        for key, result in results:
            if isinstance(result, Exception):
                self.failures[key] = result
            else:
                self._kept[key] = result

    def __getitem__(self, key: Hashable) -> Fit:
        if key in self.failures:
            raise KeyError(f"The group {key!r} could not be fitted: {self.failures[key]}")
        return Fit(self._kept[key].restore())

    def __contains__(self, key: object) -> bool:
        return key in self._kept

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def problems(self) -> dict[Hashable, list[str]]:
        """The failed checks of each group whose sampler had any."""
        return {key: kept.problems for key, kept in self._kept.items() if kept.problems}

    def bayes_factor(self, hypothesis: str, against: str | None = None) -> pd.DataFrame:
        """Find P(data | hypothesis) / P(data | against) in each group.

        Parameters
        ----------
        hypothesis, against : str
            As for `Fit.bayes_factor`.

        Returns
        -------
        pandas.DataFrame
            By ``group``: ``log_bf`` and its standard ``error``, which is 0 if it is exact. A column
            ``note`` is added if some group has only a bound, a sampler that failed its checks, or
            no such Bayes factor. The groups in `failures` have no row.

        Raises
        ------
        InputError
            If no group has this Bayes factor.

        Examples
        --------
        >>> teeth = bm.datasets.load("tooth_growth").groupby("dose")
        >>> fits = bm.fit_each(lambda rows: bm.mean_difference("len ~ supp", rows), teeth)
        >>> fits.bayes_factor("delta != 0").round(2)
               log_bf  error
        group
        0.5      2.11    0.0
        1.0      3.60    0.0
        2.0     -0.92    0.0
        """
        with showing(self._progress):
            table = bayes_factors(list(self._kept.values()), hypothesis, against)
        table = table.set_axis(pd.Index(list(self._kept), name="group", tupleize_cols=False))
        return table if table["note"].any() else table.drop(columns="note")

    def summary(self, prob: float = USUAL_PROB) -> pd.DataFrame:
        """Stack the summaries of all the fits, by ``group`` and ``parameter``.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            The columns of `Fit.summary`.

        Examples
        --------
        >>> fits = bm.fit_each(lambda hits: bm.proportion(hits, 8), {"a": 2, "b": 5})
        >>> fits.summary()["mean"].to_dict()
        {('a', 'p'): 0.3, ('b', 'p'): 0.6}
        """
        interval_ends(prob)
        if prob == USUAL_PROB:
            return self._usual_summary.copy()
        return self._stacked(list(self), prob)

    @cached_property
    def _usual_summary(self) -> pd.DataFrame:
        return self._stacked(list(self), USUAL_PROB)

    def _stacked(self, keys: Sequence[Hashable], prob: float) -> pd.DataFrame:
        if not keys:
            return pd.DataFrame(columns=["mean", "sd", "lower", "upper"])
        with showing(self._progress):
            tables = [
                self._kept[key].summary if prob == USUAL_PROB else self[key].summary(prob)
                for key in track(keys, "Summarising")
            ]
        groups = pd.Index(keys, tupleize_cols=False).repeat([len(table) for table in tables])
        stacked = pd.concat(tables)
        return stacked.set_axis(
            pd.MultiIndex.from_arrays([groups, stacked.index], names=["group", "parameter"])
        )

    def _blocks(self) -> Iterator[Block]:
        yield f"{len(self):,} groups were fitted."
        table = self._stacked(list(self)[:_MAX_SHOWN_GROUPS], USUAL_PROB)
        if len(self):
            first = next(iter(self._kept.values())).restore()
            parameters = first.posterior.parameters
            hidden = np.delete(parameters.labels, first.spec.story().shown(parameters))
            yield table[~table.index.isin(hidden, level="parameter")]
        if len(self) > _MAX_SHOWN_GROUPS:
            yield f"These are the first {_MAX_SHOWN_GROUPS}; .summary() has them all."
        if self.failures:
            yield f"These failed; see .failures: {listing(self.failures)}."
            key, error = next(iter(self.failures.items()))
            yield f"{key!r} raised {type(error).__name__}: {error}"
        if self.problems:
            yield f"Warning: checks failed for {listing(self.problems)}."
