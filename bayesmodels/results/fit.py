"""The fitted model as a result."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from xarray import DataTree

from bayesmodels.inference import hypotheses
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.trees import add_predictive_groups
from bayesmodels.inputs.options import choice, interval_ends
from bayesmodels.results.bayes_factor import BayesFactor
from bayesmodels.results.display import Block, Displayed


class Probability(float):
    """A float that also has ``error``, its standard error: 0 if it is exact."""

    error: float


class Fit(Displayed):
    """A model's posterior. `bayesmodels.fit` makes one.

    Examples
    --------
    >>> bm.fit(bm.proportion(26, 100))
    Model: binomial proportion
    Data: 26 successes in 100 trials
    Prior: Beta(a=1, b=1)
    Method: exact
    <BLANKLINE>
        mean      sd  lower  upper
    p 0.2647 0.04347 0.1841  0.354
    <BLANKLINE>
    lower and upper bound a 95% equal-tailed credible interval.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    @property
    def model(self) -> pm.Model:
        """The PyMC model."""
        return self._fitted.model

    @property
    def method(self) -> str:
        """``"exact"``, or the sampler that made the draws."""
        return self._fitted.method

    @property
    def seed(self) -> int:
        """The seed that repeats this fit, whether it was given or chosen."""
        return self._fitted.seed

    @property
    def problems(self) -> tuple[str, ...]:
        """The checks that the sampler failed; empty if it passed them all."""
        return self._fitted.posterior.problems

    @cached_property
    def idata(self) -> DataTree:
        """The draws and the observed data, for ArviZ. An exact fit's draws are independent."""
        return self._fitted.make_tree()

    def add_predictive_groups(self) -> DataTree:
        """Add the groups that ``az.loo`` and ``az.plot_ppc_dist`` need to `idata`, and return it.

        Each of the two holds a number for every draw and observation.

        Examples
        --------
        >>> fit = bm.fit(bm.normal_mean([1.2, 0.4, 2.2, 1.9]), seed=1)
        >>> sorted(fit.add_predictive_groups().children)
        ['log_likelihood', 'observed_data', 'posterior', 'posterior_predictive']
        """
        add_predictive_groups(self.idata, self.model, self.seed)
        return self.idata

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate each parameter's posterior.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``, then the diagnostics of a sampled fit.
            A moment that does not exist is ``inf`` or NaN.

        Examples
        --------
        >>> bm.fit(bm.proportion(26, 100)).summary().round(4)
             mean      sd   lower  upper
        p  0.2647  0.0435  0.1841  0.354
        """
        table = self._fitted.posterior.summary(interval_ends(prob))
        if self._fitted.relative_error:
            table["mcse_mean"] = self._fitted.relative_error * table["sd"]
        return table

    def interval(self, name: str, prob: float = 0.95, kind: str = "eti") -> tuple[float, float]:
        """Find a credible interval.

        Parameters
        ----------
        name : str
            A row label of `summary`, or the bare name of a coefficient.
        prob : float
            The probability that the interval holds.
        kind : {"eti", "hdi"}
            Equal-tailed, or of highest density: the shortest single interval.

        Examples
        --------
        >>> lower, upper = bm.fit(bm.proportion(0, 20)).interval("p", kind="hdi")
        >>> round(lower, 4), round(upper, 4)
        (0.0, 0.1329)
        """
        levels, posterior = interval_ends(prob), self._fitted.posterior
        choice(kind, "kind", ("eti", "hdi"))
        marginal = posterior.marginal(posterior.parameters.position(name))
        lower, upper = (
            marginal.quantile(levels) if kind == "eti" else marginal.shortest_interval(prob)
        )
        return float(lower), float(upper)

    def probability(self, hypothesis: str) -> Probability:
        """Find the posterior probability of a hypothesis, such as ``"x1 > x2 > 0"``.

        Returns
        -------
        float
            With the attribute ``error``, its standard error.

        Examples
        --------
        >>> round(bm.fit(bm.proportion(8, 10)).probability("p <= 0.6"), 5)
        0.11892
        """
        region = self._fitted.analysis.region(hypothesis)
        estimate = hypotheses.probability(self._fitted.posterior, region, hypothesis)
        value = float(np.exp(min(estimate.log, 0.0)))
        result = Probability(0.0 if estimate.side else value)
        result.error = value if estimate.side else value * estimate.error
        return result

    def evidence(self) -> Evidence:
        """Find the marginal likelihood.

        Examples
        --------
        >>> round(bm.fit(bm.proportion(26, 100)).evidence().log, 4)
        -4.6151
        """
        return self._fitted.analysis.evidence

    def bayes_factor(self, hypothesis: str, against: str | None = None) -> BayesFactor:
        """Find P(data | hypothesis) / P(data | against).

        Parameters
        ----------
        hypothesis : str
            Linear equalities and inequalities, joined by commas.
        against : str, optional
            By default the complement, if the hypothesis has only inequalities, and otherwise
            the unrestricted model.

        Raises
        ------
        UndefinedBayesFactor
            If an improper prior leaves the ratio undefined.

        Examples
        --------
        >>> round(bm.fit(bm.proportion(8, 10)).bayes_factor("p > 0.6").value, 4)
        11.1139
        """
        return BayesFactor(hypotheses.bayes_factor(self._fitted.analysis, hypothesis, against))

    def predict(
        self, new_data: Any = None, prob: float = 0.95, kind: str = "observation"
    ) -> pd.DataFrame:
        """Predict new observations, or their means.

        Parameters
        ----------
        new_data : optional
            For a formula, a table of predictors, matched by name; for proportions, the number
            of new trials. The fitted ones by default.
        prob : float
            The probability of the equal-tailed interval.
        kind : {"observation", "mean"}
            ``"mean"`` leaves out the noise of a new observation.

        Returns
        -------
        pandas.DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``, on the scale of the formula's left side.

        Examples
        --------
        >>> model = bm.regression("waiting ~ eruptions", bm.datasets.load("faithful"))
        >>> bm.fit(model).predict({"eruptions": [2, 4]}).round(1)
           mean   sd  lower  upper
        0  55.0  6.0   43.2   66.7
        1  76.4  6.0   64.7   88.1
        """
        with_noise = choice(kind, "kind", ("observation", "mean")) == "observation"
        return self._fitted.analysis.posterior.predict(new_data, interval_ends(prob), with_noise)

    def _blocks(self) -> Iterator[Block]:
        yield self._fitted.description | {"Method": self.method}
        yield self.summary()
        yield "lower and upper bound a 95% equal-tailed credible interval."
        yield from (f"Warning: {problem}." for problem in self.problems)
