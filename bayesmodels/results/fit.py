"""The fitted model as a result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial, update_wrapper
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from xarray import DataTree

from bayesmodels.errors import InputError
from bayesmodels.inference import hypotheses
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.sampled import SampledPosterior
from bayesmodels.inference.trees import add_predictive_groups, draws_in
from bayesmodels.inputs.options import choice, interval_ends, whole_number
from bayesmodels.models.abilities import Forecasts, Searchable
from bayesmodels.models.posterior import Draws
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
        analysis, family = self._fitted.analysis, self._fitted.family
        comparison = hypotheses.bayes_factor(analysis, hypothesis, against)
        if family and not analysis.named(hypothesis):
            comparison = replace(comparison, meaning=family.meaning(analysis.region(hypothesis)))
        return BayesFactor(comparison)

    def interactions(self) -> pd.DataFrame:
        """Test each interaction, together with any higher ones that contain it.

        Returns
        -------
        pandas.DataFrame
            By term: ``log_bf`` for having it, its ``error``, and, for a table, what its absence
            would mean (``without``).

        Examples
        --------
        >>> students = bm.datasets.load("hair_eye_color")
        >>> fit = bm.fit(bm.loglinear("count ~ (hair + eye + sex)**2", students), seed=1)
        >>> (fit.interactions().log_bf > 0).to_dict()
        {'hair:eye': True, 'hair:sex': False, 'eye:sex': False}
        """
        family, labels = self._fitted.family, self._fitted.posterior.parameters.labels
        if not isinstance(family, Searchable):
            raise InputError("Only an unchanged model with a formula has interactions.")
        rows = {}
        for term in family.terms:
            if len(term.factors) > 1 and term.name not in family.required_terms:
                columns = (
                    j for t in family.terms if t == term or t.contains(term) for j in t.columns
                )
                factor = self.bayes_factor(", ".join(f"{labels[j]} = 0" for j in columns))
                rows[term.name] = -factor.log, factor.error, factor.meaning
        table = pd.DataFrame(list(rows.values()), list(rows), ["log_bf", "error", "without"])
        return table.rename_axis("term")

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

    def forecast(self, steps: int, prob: float = 0.95, **future: Any) -> pd.DataFrame:
        """Forecast a series, with the uncertainty of its parameters.

        Parameters
        ----------
        steps : int
            How far ahead.
        prob : float
            The probability of the equal-tailed interval.
        **future
            What the family needs to know of the future, such as ``exog``.

        Returns
        -------
        pandas.DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``, on the series' index, continued.
        """
        family, rng = self._fitted.family, np.random.default_rng([self.seed, 12])
        if not isinstance(family, Forecasts):
            raise InputError("Only a model of a series has a future to forecast. Use predict.")
        steps, levels = whole_number(steps, "steps"), interval_ends(prob)
        return family.forecast(self._draws, steps, levels, rng, **future)

    @cached_property
    def _draws(self) -> Draws:
        posterior = self._fitted.posterior
        return posterior.draws if isinstance(posterior, SampledPosterior) else draws_in(self.idata)

    def _family_methods(self) -> list[str]:
        kind = type(self._fitted.family)
        return [name for name in dir(kind) if hasattr(getattr(kind, name, None), "is_fit_method")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._family_methods():
            raise AttributeError(f"This fit has no attribute {name!r}.")
        method = getattr(self._fitted.family, name)
        return update_wrapper(partial(method, self._draws), method)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._family_methods()]

    def _blocks(self) -> Iterator[Block]:
        yield self._fitted.description | {"Method": self.method}
        yield self.summary()
        yield "lower and upper bound a 95% equal-tailed credible interval."
        yield from (f"Warning: {problem}." for problem in self.problems)
