"""The fitted model as a result."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like
from xarray import DataArray, DataTree

from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.inference import curves, hypotheses, marginal_means
from bayesmodels.inference.evidence import Evidence, with_problems
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.hypotheses import Comparison
from bayesmodels.inference.quantities import quantity
from bayesmodels.inference.selection import Average
from bayesmodels.inference.trees import add_predictive_groups
from bayesmodels.inputs.options import Seed, choice, interval_ends, number, whole_number
from bayesmodels.numerics.arrays import Draws
from bayesmodels.priors import EffectSize
from bayesmodels.results import plots, tables
from bayesmodels.results.bayes_factor import BayesFactor
from bayesmodels.results.curves import Curve
from bayesmodels.results.display import Block, Displayed
from bayesmodels.results.reports import fit_report
from bayesmodels.results.wording import Vocabulary
from bayesmodels.sampling.settings import Stream
from bayesmodels.spec.scores import average_scores
from bayesmodels.storage.files import FilePath
from bayesmodels.storage.records import save_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Of draws × steps in some paths: a few arrays of this size take a gigabyte.
_MAX_PATH_VALUES = 20_000_000
# Far beyond any prior that is meant, and short of those whose variances overflow.
_MAX_WIDTH = 1e12

type NewData = pd.DataFrame | pd.Series | Mapping[str, ArrayLike] | ArrayLike | None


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
    def model(self) -> pm.Model | None:
        """The PyMC model; None for a loaded fit of a hand-written one."""
        return self._fitted.model

    @property
    def method(self) -> str:
        """``"exact"``, or the sampler that made the draws."""
        return self._fitted.method

    @property
    def seed(self) -> int:
        """The seed that repeats this fit, whether it was given or chosen."""
        return self._fitted.settings.seed

    @property
    def problems(self) -> tuple[str, ...]:
        """The checks that the sampler failed, and any conflict of the prior with the data."""
        return self._fitted.problems

    @cached_property
    def idata(self) -> DataTree:
        """The draws and the observed data, for ArviZ. An exact fit's draws are independent."""
        return self._fitted.make_tree()

    def add_predictive_groups(self) -> DataTree:
        """Add the groups that ``az.loo`` and ``az.plot_ppc_dist`` need to `idata`, and return it.

        Each of the two holds a number for every draw and observation.

        Returns
        -------
        xarray.DataTree

        Examples
        --------
        >>> fit = bm.fit(bm.normal_mean([1.2, 0.4, 2.2, 1.9]), seed=1)
        >>> sorted(fit.add_predictive_groups().children)
        ['log_likelihood', 'observed_data', 'posterior', 'posterior_predictive']
        """
        fitted = self._fitted
        add_predictive_groups(self.idata, fitted.spec, fitted.own_model, fitted.settings)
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
        return self._fitted.summary(interval_ends(prob))

    def estimate(self, quantities: tables.Texts, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the posterior of any functions of the parameters.

        Parameters
        ----------
        quantities : str, sequence of str, or mapping of name to str
            Arithmetic on parameters and marginal means, with ``exp``, ``log``, ``sqrt``, ``abs``,
            ``logit`` and ``expit``: ``"exp(smoke)"``, or ``"mean(group[a]) - mean(group[b])"``.
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``. A moment that does not exist is ``inf`` or
            NaN. If that is a mean, the ``median`` is added, and if no row has one, it takes the
            place of both moments. ``mcse_mean`` is added if any row comes from draws.

        Notes
        -----
        On an exact fit, these are exact: a linear function of the coefficients or of independent
        proportions; a function of one such quantity, or of one parameter; and a sum, product or
        ratio of functions of two independent proportions. Anything else comes from up to 100,000
        independent draws.

        Draws cannot prove that a moment exists, so one is withheld if the largest draws have a
        Pareto shape above 0.6 (the sd) or 0.85 (the mean). An expression that is undefined on some
        of the posterior, such as the log of a coefficient that may be negative, is refused.

        Examples
        --------
        >>> fit = bm.fit(bm.proportion({"A": 26, "B": 41}, 100))
        >>> fit.estimate({"gain": "p[B] - p[A]", "risk ratio": "p[B] / p[A]"}).round(3)
                     mean     sd  lower  upper
        gain        0.147  0.065  0.018  0.274
        risk ratio  1.600  0.335  1.056  2.365
        """
        quantities = [*quantities] if isinstance(quantities, Iterator) else quantities
        return tables.estimates(self._fitted.about(quantities), quantities, interval_ends(prob))

    def means(
        self,
        factor: marginal_means.Names = None,
        by: marginal_means.Names = None,
        prob: float = 0.95,
        *,
        at: Mapping[str, ArrayLike] | None = None,
    ) -> pd.DataFrame:
        """Tabulate marginal means: other factors weighted equally, and covariates at their means.

        Parameters
        ----------
        factor : str or sequence of str, optional
            Several give the mean of each cell. It may be left out if the model has just one.
        by : str or sequence of str, optional
            Factors within each level of which the means are given.
        prob : float
            The probability of the equal-tailed interval.
        at : mapping, optional
            Values of covariates, or the levels of factors to keep: ``{"age": [40, 60]}``.

        Returns
        -------
        pandas.DataFrame
            The columns of `estimate`, on the scale of the response, by ``by`` and then ``factor``.

        Notes
        -----
        - Values in ``at`` are averaged over, unless their predictor is in ``factor`` or ``by``.
        - A True/False column, or a threshold such as ``I(age > 40)``, is a factor. A column of two
          numbers is a covariate at its mean, but can be named as a factor; emmeans weighs its two
          values equally.
        - The mean is for one trial or one unit of exposure, at the mean offset. A row of n trials
          counts n times in a covariate's mean.
        - The levels of a nested factor share the weight of the level that they lie in.
        - A mean that takes in an empty cell of an interaction is NaN, with a warning.
        - Several outputs give the table an outer level, ``response``.

        Examples
        --------
        >>> fit = bm.fit(bm.regression("weight ~ group", bm.datasets.load("plant_growth")))
        >>> fit.means("group")["mean"].round(2).to_dict()
        {'ctrl': 5.03, 'trt1': 4.69, 'trt2': 5.5}
        """
        return marginal_means.means(self._fitted, factor, by, at, interval_ends(prob))

    def contrasts(
        self,
        factor: marginal_means.Names = None,
        by: marginal_means.Names = None,
        prob: float = 0.95,
        *,
        at: Mapping[str, ArrayLike] | None = None,
        kind: str = "difference",
        prior: EffectSize | None = None,
    ) -> pd.DataFrame:
        """Compare each pair of marginal means, and weigh the evidence that they differ.

        Parameters
        ----------
        factor, by, prob, at
            As for `means`.
        kind : {"difference", "ratio", "odds_ratio"}
            How two means are compared. The Bayes factor is the same for all three.
        prior : EffectSize, optional
            The prior of each Bayes factor, on that difference alone, with the other means flat.
            ``EffectSize()`` by default. Proportions and tables keep their own prior.

        Returns
        -------
        pandas.DataFrame
            A row ``"a - b"`` for each pair: the columns of `estimate`, ``log_bf`` for a difference
            (and its ``error``, unless it is exact), and the ``probability`` of one under prior odds
            that allow for the number of means.

        Notes
        -----
        The effect size is the difference over σ. With weights, σ is the sd of a row of average
        weight; in a system, that of the output's errors; and between the groups of a mixed model,
        √(σ² + sd²). A GLM takes 1 on the scale of its link, or under the identity link the sd of
        one observation. In an average over models the tests are those of the full model, and only
        the estimates are averaged.

        With k means, two are equal with the prior probability 0.5^(2/k), so that all are equal with
        probability one half (Westfall, Johnson and Utts, 1997). This applies within each level of
        ``by``. For a response such as ``log(y)``, a ratio is that of the geometric means of y, here
        and in `effects`.

        Examples
        --------
        >>> fit = bm.fit(bm.regression("weight ~ group", bm.datasets.load("plant_growth")))
        >>> fit.contrasts("group")["probability"].round(2).to_dict()
        {'ctrl - trt1': 0.3, 'ctrl - trt2': 0.41, 'trt1 - trt2': 0.84}
        """
        quantiles = interval_ends(prob)
        return marginal_means.contrasts(self._fitted, factor, by, at, kind, prior, quantiles)

    def effects(self, kind: str = "difference", prob: float = 0.95) -> pd.DataFrame:
        """Tabulate each predictor's effect on the mean response, averaged over the data.

        Parameters
        ----------
        kind : {"difference", "ratio", "odds_ratio"}
            For a probability these are the risk difference, the risk ratio and the odds ratio.
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            The columns of `estimate`. Each level of a factor is compared with the first, and a
            number's effect is for one unit.

        Notes
        -----
        Every fitted row is given each level of a factor in turn, or each value of a column of two
        numbers. The difference and the ratio compare the averages of the mean response, and the
        odds ratio is exp of the average change in a row's log odds. For any other number, the slope
        is taken through all the terms that use it. The three are then the average slope,
        exp(average slope / average mean), and exp of the average slope of the log odds.

        In a table the rows are the groups and the second of two columns is the event, unless the
        study fixed the columns or only the rows are two. The heading names the event.

        Examples
        --------
        >>> fit = bm.fit(bm.proportion({"A": 26, "B": 41}, 100))
        >>> fit.effects("odds_ratio")["lower"].round(2).to_dict()
        {'group: B vs A': 1.09}
        """
        return marginal_means.effects(self._fitted, kind, interval_ends(prob))

    def interval(self, name: str, prob: float = 0.95, kind: str = "eti") -> tuple[float, float]:
        """Find a credible interval.

        Parameters
        ----------
        name : str
            A row label of `summary`, or any expression that `estimate` takes.
        prob : float
            The probability that the interval holds.
        kind : {"eti", "hdi"}
            Equal-tailed, or of highest density: the shortest single interval.

        Returns
        -------
        lower, upper : float

        Examples
        --------
        >>> lower, upper = bm.fit(bm.proportion(0, 20)).interval("p", kind="hdi")
        >>> round(lower, 4), round(upper, 4)
        (0.0, 0.1329)
        """
        quantiles = interval_ends(prob)
        choice(kind, "kind", ("eti", "hdi"))
        marginal = quantity(self._fitted.about(name), str(name)).posterior
        lower, upper = (
            marginal.quantile(quantiles) if kind == "eti" else marginal.shortest_interval(prob)
        )
        return float(lower), float(upper)

    def probability(self, hypothesis: str) -> Probability:
        """Find the posterior probability of a hypothesis, such as ``"x1 > x2 > 0"``.

        Parameters
        ----------
        hypothesis : str
            Inequalities between expressions, joined by commas. An average over models takes ``=``
            and ``!=`` too.

        Returns
        -------
        float
            With the attribute ``error``, its standard error.

        Examples
        --------
        >>> round(bm.fit(bm.proportion(8, 10)).probability("p <= 0.6"), 5)
        0.11892
        """
        fitted = self._fitted.about(hypothesis)
        claims, rng = fitted.analysis.read(hypothesis), fitted.probability_rng()
        estimate = hypotheses.probability(fitted.posterior, claims, hypothesis, rng)
        value = float(np.exp(min(estimate.log, 0.0)))
        result = Probability(0.0 if estimate.side else value)
        result.error = value if estimate.side else value * estimate.error
        return result

    def evidence(self) -> Evidence:
        """Find the marginal likelihood.

        Returns
        -------
        Evidence

        Examples
        --------
        >>> round(bm.fit(bm.proportion(26, 100)).evidence().log, 4)
        -4.6151
        """
        return with_problems(self._fitted.evidence, self._fitted.spec.problems)

    def bayes_factor(self, hypothesis: str, against: str | None = None) -> BayesFactor:
        """Find P(data | hypothesis) / P(data | against).

        Parameters
        ----------
        hypothesis : str
            Equalities and inequalities between expressions, joined by commas, or
            ``"unrestricted"``. ``"x != 0"`` gives the usual BF₁₀.
        against : str, optional
            By default the equality that ``!=`` denies; else the complement, if the hypothesis has
            only inequalities; and else the unrestricted model.

        Returns
        -------
        BayesFactor

        Raises
        ------
        UndefinedBayesFactor
            If an improper prior leaves the ratio undefined.

        Examples
        --------
        >>> round(bm.fit(bm.proportion(8, 10)).bayes_factor("p > 0.6").value, 4)
        11.1139
        """
        return BayesFactor(self._fitted.about(hypothesis, against).compare(hypothesis, against))

    def compare(self, hypotheses: tables.Texts, prior: tables.PriorWeights = None) -> pd.DataFrame:
        """Rank hypotheses about this model by their evidence.

        Parameters
        ----------
        hypotheses : mapping of name to str, or sequence of str
            As for `bayes_factor`.
        prior : mapping or sequence, optional
            Their prior probabilities, or numbers in proportion to them. Equal by default.

        Returns
        -------
        pandas.DataFrame
            The table of `bayesmodels.compare`.

        Examples
        --------
        >>> fit = bm.fit(bm.proportion(8, 10))
        >>> fit.compare({"fair": "p = 0.5", "above": "p > 0.5", "any": "unrestricted"}).round(3)
               log_bf  error  probability
        above   0.000    0.0        0.566
        any    -0.660    0.0        0.293
        fair   -1.387    0.0        0.141
        """
        return tables.compared_hypotheses(self._fitted.about(hypotheses), hypotheses, prior)

    def interactions(self) -> pd.DataFrame:
        """Test each interaction, together with any higher ones that contain it.

        Returns
        -------
        pandas.DataFrame
            By term: ``log_bf`` for having it, its ``error``, and, for a table, what its absence
            would mean (``without``). A column ``problems`` lists any failed checks of a sampler.

        Examples
        --------
        >>> students = bm.datasets.load("hair_eye_color")
        >>> fit = bm.fit(bm.loglinear("count ~ (hair + eye + sex)**2", students), seed=1)
        >>> (fit.interactions().log_bf > 0).to_dict()
        {'hair:eye': True, 'hair:sex': False, 'eye:sex': False}
        """
        return tables.interactions(self._fitted)

    def predict(
        self, new_data: NewData = None, prob: float = 0.95, kind: str = "observation"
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
        return self._fitted.predict(new_data, interval_ends(prob), with_noise)

    def forecast(self, steps: int, prob: float = 0.95, **future: NewData) -> pd.DataFrame:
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
            ``mean``, ``sd``, ``lower`` and ``upper``, on the series' index, continued. Several
            series add a level ``series`` to it.

        Examples
        --------
        >>> lake = bm.datasets.load("lake_huron").set_index("year").level
        >>> bm.fit(bm.ar(lake, 2), seed=1).forecast(2)["mean"].round().to_dict()
        {1973: 580.0, 1974: 580.0}
        """
        spec, rng = self._fitted.spec, self._fitted.settings.rng(Stream.FORECAST)
        steps, quantiles = whole_number(steps, "steps"), interval_ends(prob)
        return spec.forecast(self._draws, steps, quantiles, rng, **future)

    def forecast_draws(self, steps: int, **future: NewData) -> pd.DataFrame | DataArray:
        """Draw whole future paths, from which any total, maximum or chance can be read.

        Parameters
        ----------
        steps : int
            How far ahead.
        **future
            As for `forecast`.

        Returns
        -------
        pandas.DataFrame or xarray.DataArray
            A row for each posterior draw and a column for each future time. For several series,
            an array with a further dimension ``series``.

        Examples
        --------
        >>> lake = bm.datasets.load("lake_huron").set_index("year").level
        >>> paths = bm.fit(bm.ar(lake, 2), seed=1).forecast_draws(10)
        >>> float((paths.min(axis=1) < 577).mean().round(1))
        0.2
        """
        draws, rng = self._draws, self._fitted.settings.rng(Stream.FORECAST)
        most = _MAX_PATH_VALUES // len(next(iter(draws.values())))
        steps = whole_number(steps, "With this many draws, steps", most=most)
        return self._fitted.spec.forecast_draws(draws, steps, rng, **future)

    def score(
        self, new_data: pd.DataFrame | pd.Series | ArrayLike, prob: float = 0.95, **future: NewData
    ) -> pd.Series | pd.DataFrame:
        """Score the predictions of data that the fit has not seen.

        Parameters
        ----------
        new_data : pandas.DataFrame, pandas.Series or array-like
            New rows with their response, or the values that follow a series, all of which are
            forecast from its end. A missing value is skipped.
        prob : float
            The probability of the intervals whose coverage is counted.
        **future
            As for `forecast`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The mean ``log_score`` (higher is better) and ``crps`` (lower is better), the ``rmse``
            of the predictive means, and the ``coverage``. Several series each get a row.

        Examples
        --------
        >>> cars = bm.datasets.load("cars")
        >>> fit = bm.fit(bm.regression("dist ~ speed", cars[::2]), seed=1)
        >>> fit.score(cars[1::2])[["crps", "rmse"]].round().to_dict()
        {'crps': 8.0, 'rmse': 13.0}
        """
        spec, rng = self._fitted.spec, self._fitted.settings.rng(Stream.SCORE)
        rows = spec.score(self._draws, new_data, interval_ends(prob), rng, **future)
        return average_scores(rows, [])

    def impulse_response(
        self,
        steps: int,
        prob: float = 0.95,
        *,
        order: Sequence[str] | None = None,
        cumulative: bool = False,
        unit: bool = False,
    ) -> pd.DataFrame:
        """Trace how a shock to each series of a VAR moves them all.

        Parameters
        ----------
        steps : int
            The last step. The shock comes at step 0.
        prob : float
            The probability of the equal-tailed interval.
        order : sequence of str, optional
            All the series, in an order in which no shock moves an earlier series at step 0
            (Cholesky's). By default that of the data's columns.
        cumulative : bool
            Add the responses up, which for a growth rate gives that of the level.
        unit : bool
            Let each shock move its own series by 1, and not by one standard deviation.

        Returns
        -------
        pandas.DataFrame
            By ``shock``, ``series`` and ``step``: ``mean``, ``sd``, ``lower``, ``upper`` and
            ``median``.

        Examples
        --------
        >>> macro = bm.datasets.load("us_macro")[["infl", "unemp", "tbilrate"]]
        >>> responses = bm.fit(bm.var(macro, 4), seed=1).impulse_response(12)
        >>> bool(responses.upper["unemp", "tbilrate", 4] < 0)
        True
        """
        options = {"steps": steps, "order": order, "cumulative": cumulative, "unit": unit}
        return self._fitted.spec.impulse_response(self._draws, interval_ends(prob), **options)

    def variance_decomposition(
        self, steps: int, prob: float = 0.95, *, order: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Split the variance of a VAR's forecast errors among the shocks.

        Parameters
        ----------
        steps : int
            The longest forecast.
        prob, order
            As for `impulse_response`.

        Returns
        -------
        pandas.DataFrame
            The table of `impulse_response`, from step 1. The means add up to 1 over the shocks.

        Examples
        --------
        >>> macro = bm.datasets.load("us_macro")[["infl", "unemp", "tbilrate"]]
        >>> shares = bm.fit(bm.var(macro, 4), seed=1).variance_decomposition(1)
        >>> shares["mean"][:, "infl", 1].to_dict()
        {'infl': 1.0, 'unemp': 0.0, 'tbilrate': 0.0}
        """
        spec, quantiles = self._fitted.spec, interval_ends(prob)
        return spec.variance_decomposition(self._draws, quantiles, steps=steps, order=order)

    def granger_causality(self) -> pd.DataFrame:
        """Weigh, for each pair of a VAR's series, whether the past of one helps predict the other.

        Returns
        -------
        pandas.DataFrame
            By ``cause`` and ``effect``: the ``log_bf`` of ``"effect:cause != 0"``, and its
            ``probability`` at even prior odds. An average over lags gives them over all its orders.

        Examples
        --------
        >>> macro = bm.datasets.load("us_macro")[["infl", "unemp", "tbilrate"]]
        >>> bool(bm.fit(bm.var(macro, 4)).granger_causality().log_bf["infl", "tbilrate"] > 0)
        True
        """
        return self._fitted.spec.granger_causality(self._fitted.analysis.posterior)

    def predict_jointly(self, new_data: NewData = None, seed: Seed = 0) -> DataArray:
        """Draw new rows of outputs, which keep the correlation of their errors.

        Parameters
        ----------
        new_data : optional
            A table of inputs; the fitted rows by default.
        seed : int or numpy.random.Generator

        Returns
        -------
        xarray.DataArray
            With the dimensions ``draw``, ``row`` and ``output``.

        Examples
        --------
        >>> firms = bm.datasets.load("grunfeld")
        >>> model = bm.multi_output(["invest_ge ~ value_ge", "invest_wh ~ value_wh"], firms)
        >>> bm.fit(model, seed=1).predict_jointly(firms.tail(1)).sum("output").shape
        (4000, 1)
        """
        return self._fitted.spec.predict_jointly(self._draws, new_data, seed)

    def impute(self, prob: float = 0.95, seed: Seed = 0) -> pd.DataFrame:
        """Summarise each missing output, given the observed outputs of its row.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.
        seed : int or numpy.random.Generator

        Returns
        -------
        pandas.DataFrame
            By output and row: ``mean``, ``sd``, and the interval ``lower`` to ``upper``.

        Examples
        --------
        >>> firms = bm.datasets.load("grunfeld")
        >>> firms.loc[3, "invest_wh"] = np.nan
        >>> model = bm.multi_output(["invest_ge ~ value_ge", "invest_wh ~ value_wh"], firms)
        >>> bm.fit(model, seed=1).impute().index.tolist()
        [('invest_wh', 3)]
        """
        return self._fitted.spec.impute(self._draws, prob, seed)

    def correlation(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the correlation between the errors of each pair of outputs.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            ``mean``, ``sd``, and the interval ``lower`` to ``upper``.

        Examples
        --------
        >>> firms = bm.datasets.load("grunfeld")
        >>> model = bm.multi_output(["invest_ge ~ value_ge", "invest_wh ~ value_wh"], firms)
        >>> bool(bm.fit(model, seed=1).correlation().lower.iloc[0] > 0)
        True
        """
        return self._fitted.spec.correlation(self._draws, prob)

    def group_effects(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarise how far each level of each grouping factor lies from the fixed effects.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            By ``group``, ``effect`` and ``level``: ``mean``, ``sd``, ``lower`` and ``upper``.

        Examples
        --------
        >>> model = bm.regression("Reaction ~ Days + (1 | Subject)", bm.datasets.load("sleepstudy"))
        >>> bm.fit(model, seed=1).group_effects()["mean"].idxmax()
        ('Subject', 'Intercept', 337)
        """
        return self._fitted.spec.group_effects(self._draws, interval_ends(prob))

    def variance_explained(self, prob: float = 0.95) -> pd.DataFrame:
        """Split the variance among the fixed terms, each grouping factor and the residual.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            Each ``source``'s share: ``mean``, ``sd``, ``lower`` and ``upper``. The first row is the
            marginal R², and the last is the conditional R².

        Examples
        --------
        >>> model = bm.regression("Reaction ~ Days + (1 | Subject)", bm.datasets.load("sleepstudy"))
        >>> bm.fit(model, seed=1).variance_explained()["mean"].round(1).to_dict()
        {'fixed terms': 0.3, 'Subject': 0.4, 'residual': 0.3, 'fixed and random terms': 0.7}
        """
        return self._fitted.spec.variance_explained(self._draws, interval_ends(prob))

    def intraclass_correlation(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the correlation between two rows of one group, given the fixed terms.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            By grouping factor: ``mean``, ``sd``, ``lower`` and ``upper``. Two rows of a nested
            factor's level share the outer level too. Slopes add their variance over the rows.

        Examples
        --------
        >>> model = bm.regression("Reaction ~ Days + (1 | Subject)", bm.datasets.load("sleepstudy"))
        >>> bm.fit(model, seed=1).intraclass_correlation()["mean"].round(1).to_dict()
        {'Subject': 0.6}
        """
        return self._fitted.spec.intraclass_correlation(self._draws, interval_ends(prob))

    def complex_roots(self) -> pd.DataFrame:
        """Tabulate the posterior of the number of complex roots, with a column for each polynomial.

        Returns
        -------
        pandas.DataFrame
            The probability of each number of complex roots.

        Examples
        --------
        >>> fit = bm.fit(bm.ar(bm.datasets.load("lh").lh, 2, prior=bm.InverseRoots()), seed=1)
        >>> fit.complex_roots().round(1)
                        ar
        complex_roots
        0              0.5
        2              0.5
        """
        return self._fitted.spec.complex_roots(self._draws)

    def state_probabilities(self, filtered: bool = False) -> pd.DataFrame:
        """Tabulate P(state at each step | all the data), averaged over the posterior.

        Parameters
        ----------
        filtered : bool
            Use only the values up to each step. The parameters still come from all the data.

        Returns
        -------
        pandas.DataFrame
            A row for each step, and a column for each state.

        Examples
        --------
        >>> fit = bm.fit(bm.hmm(bm.datasets.load("geyser").waiting, 2), seed=1)
        >>> fit.state_probabilities().head(3).round().astype(int).to_numpy().tolist()
        [[0, 1], [0, 1], [1, 0]]
        """
        return self._fitted.spec.state_probabilities(
            self._draws, choice(filtered, "filtered", (False, True))
        )

    def best_path(self) -> pd.Series:
        """Find the most probable sequence of states (Viterbi's), at the posterior mean.

        Returns
        -------
        pandas.Series
            The state at each step.

        Examples
        --------
        >>> fit = bm.fit(bm.hmm(bm.datasets.load("geyser").waiting, 2), seed=1)
        >>> fit.best_path().head(4).tolist()
        [1, 1, 0, 1]
        """
        return self._fitted.spec.best_path(self._draws)

    def n_step(self, steps: int, prob: float = 0.95) -> pd.DataFrame:
        """Summarise Pⁿ, the probabilities of going from each state to each in ``steps`` steps.

        Parameters
        ----------
        steps : int
            How far ahead.
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            By ``from`` and ``to``: ``mean``, ``sd``, ``lower`` and ``upper``.

        Examples
        --------
        >>> fit = bm.fit(bm.markov_chain("aabaaabbbaaab"), seed=1)
        >>> fit.n_step(2)["mean"].unstack().round(1)
        to      a    b
        from
        a     0.6  0.4
        b     0.5  0.5
        """
        return self._fitted.spec.n_step(self._draws, steps, prob)

    def stationary(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the long-run share of each state, the solution of π = πP.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            By state: ``mean``, ``sd``, ``lower`` and ``upper``.

        Examples
        --------
        >>> fit = bm.fit(bm.markov_chain("aaabaaabbaaaaab"), seed=1)
        >>> fit.stationary()["mean"].idxmax()
        'a'
        """
        return self._fitted.spec.stationary(self._draws, prob)

    def sensitivity(
        self, hypothesis: str, against: str | None = None, *, widths: Sequence[float] | None = None
    ) -> Curve:
        """Find how a Bayes factor depends on the width of the prior.

        Parameters
        ----------
        hypothesis, against : str
            As for `bayes_factor`.
        widths : sequence of float, optional
            Multiples of the chosen prior's width: from 1/8 to 8 by default. 1 is always included.

        Returns
        -------
        Curve
            The log Bayes factor by ``width``.

        Examples
        --------
        >>> fit = bm.fit(bm.normal_mean([1.2, 0.4, 2.2, 1.9]))
        >>> fit.sensitivity("mu = 0", widths=[0.5, 2]).table.log_bf.round(2).tolist()
        [-0.82, -1.06, -1.14]
        """
        given = [2 ** (k / 2) for k in range(-6, 7)] if widths is None else widths
        factors = [
            number(w, "Each width", above=0) for w in (given if is_list_like(given) else [given])
        ]
        if any(max(factor, 1 / factor) > _MAX_WIDTH for factor in factors):
            raise InputError(f"Each width must lie between {1 / _MAX_WIDTH:g} and {_MAX_WIDTH:g}.")
        headline = self._headline(hypothesis, against)
        table = curves.sensitivity(self._fitted, headline, (hypothesis, against), factors)
        scale = curves.tested_spec(self._fitted, (hypothesis, against)).story().prior_scale
        contest = Vocabulary(self._fitted).worded(BayesFactor(headline), hypothesis, against)
        return Curve(table, headline.hypothesis, headline.against, contest, scale)

    def sequential(
        self,
        hypothesis: str,
        against: str | None = None,
        *,
        steps: int | None = None,
        outcomes: ArrayLike | pd.DataFrame | None = None,
    ) -> Curve:
        """Find the Bayes factor that the first n observations give, for growing n.

        Parameters
        ----------
        hypothesis, against : str
            As for `bayes_factor`.
        steps : int, optional
            How many evenly spaced values of n. By default every one for a t test, and otherwise
            up to 200 for an exact model and 30 for a sampled one or a VAR.
        outcomes : sequence, optional
            For counts, the trials in their order: 0s and 1s for a proportion, pairs (group, 0
            or 1) or (row, column), or a DataFrame of individuals for a log-linear model.

        Returns
        -------
        Curve
            The log Bayes factor by ``n``. With random terms, n counts the levels of the first
            grouping factor.

        Examples
        --------
        >>> curve = bm.fit(bm.proportion(3, 3)).sequential("p = 0.5", outcomes=[1, 1, 1])
        >>> np.exp(curve.table.log_bf).round(2).tolist()
        [1.0, 0.75, 0.5]
        """
        steps = None if steps is None else whole_number(steps, "steps")
        headline = self._headline(hypothesis, against)
        table = curves.sequential(self._fitted, headline, (hypothesis, against), steps, outcomes)
        contest = Vocabulary(self._fitted).worded(BayesFactor(headline), hypothesis, against)
        _, counted = self._fitted.spec.arrivals() or (None, "observations")
        return Curve(table, headline.hypothesis, headline.against, contest, None, counted)

    def check(self) -> pd.DataFrame:
        """Check that the model suits the data, and that any sampler converged.

        Returns
        -------
        pandas.DataFrame
            By check: its ``value``, a ``verdict`` in words, and whether it ``passed`` (missing
            for a figure that only informs).

        Notes
        -----
        A regression, and each equation of a linear system, is tested on its least-squares
        residuals, standardised by their leverages. A system divides the 1% level by its number of
        outputs. The rows are a series if their index holds distinct dates, periods or durations.

        - Equal variance: Breusch-Pagan, on the columns and on the fitted values. It allows for
          small groups, so its p-value is larger than that of R's ``bptest``.
        - Normality: Shapiro-Wilk, or Jarque-Bera above 5,000 rows.
        - Linearity: RESET and the square of each numeric column, with Bonferroni's correction.
        - Outlier: the largest studentised residual, with Bonferroni's correction.
        - Influence: the largest Cook's distance, against what the leverages allow. It only informs
          if the distance is above 1 within chance, or if one row alone sets a coefficient.
        - Autocorrelation, for a series: Breusch-Godfrey at lag 1.
        - Stability: Chow's test between the halves of the rows. Unless they are a series it only
          informs, and it alone depends on their order.
        - Approximation error, if all outputs are positive: the mean over rows of 100 Σ abs(y − ŷ) /
          Σ y. Under 5 is accurate, and under 15 usable. Only a system can fail it.
        - R² about the posterior mean, and F and t tests at 5%, only inform. So does the held-out
          R², which predicts each row from the rest. A series holds out each consecutive fifth, and
          other systems every fifth row in order of value.

        Examples
        --------
        >>> bm.fit(bm.proportion(26, 100, prior=bm.Beta(900, 100)), seed=1).check().verdict.tolist()
        ['the prior pulls against the data']
        """
        return tables.checks(self._fitted, self._draws)

    def plot(self, kind: str | None = None, **options: object) -> "Figure":
        """Draw the fit, and return the Matplotlib figure for restyling.

        Parameters
        ----------
        kind : str, optional
            ``"posterior"``, ``"forest"``, ``"means"``, ``"trace"``, ``"rank"``, or one of the
            family's own, such as ``"curve"`` or ``"residuals"``. The most telling one by default.
            An expression, such as ``"p[A] - p[B]"``, draws its prior and posterior.
        **options
            ``ax`` is where to draw a plot of one panel, and ``prob`` the intervals' probability.
            ``names`` chooses parameters or expressions, and as a mapping also labels them.
            ``"posterior"`` takes a ``hypothesis`` and ``against``, ``"forest"`` whether to show a
            ``ratio``, ``"means"`` the ``factor``, ``by`` and ``at``, and ``"curve"`` its ``x``.

        Returns
        -------
        matplotlib.figure.Figure

        Notes
        -----
        - By default a plot has the effects, without the intercept or nuisance parameters. It draws
          at most 12 panels, besides those that a hypothesis names, and says what it leaves out.
        - Odds and rate ratios are drawn as such, on a logarithmic axis in a forest. Name a
          coefficient, as in ``plot("smoke")``, to see it on the scale of the link.
        - A g-prior is in units of σ, whose own prior is improper. The line "prior given σ" holds σ
          at its posterior median. It shows how wide the prior is; the Bayes factor does not use it.
        - In an average over models, a stem gives the probability that a coefficient is exactly 0.
        - ``"curve"`` has a line for each level of the factors that interact with ``x``, up to six.
          It averages the linear predictor over other factors, and holds other numbers at their
          means.
        - Residuals are randomised quantile residuals in a GLM, and Pearson's in a table.

        Examples
        --------
        >>> figure = bm.fit(bm.proportion(26, 100)).plot(hypothesis="p = 0.2")
        >>> figure.axes[0].get_xlabel()
        'proportion'
        """
        return plots.plot(self._fitted, lambda: self._draws, kind, options)

    def report(
        self, hypothesis: str | None = None, against: str | None = None, prob: float = 0.95
    ) -> str:
        """Write a paragraph for a paper: the design, the prior, a test, the effects, the method.

        Parameters
        ----------
        hypothesis, against : str, optional
            As for `bayes_factor`, whose result the paragraph then includes as BF₁₀, with the
            estimate of everything that they name.
        prob : float
            The probability of the intervals.

        Returns
        -------
        str

        Notes
        -----
        H₀ is the equality or the bounded interval, and otherwise what is tested against. After what
        the hypothesis names come the other effects, if there are at most eight in all. A factor
        that is tested, or is the only predictor, also has its means or probabilities, and two
        proportions have their difference and their ratio.

        Ratios, and quantities that have no mean, are given by their medians. Estimates are rounded
        to two figures of half their interval's width. The text is plain, but for any character in
        your own names that Markdown would act on, which is written as an entity.

        Examples
        --------
        >>> print(bm.fit(bm.proportion(26, 100), seed=1).report())
        We fitted a binomial model to 26 successes in 100 trials. The proportion had a uniform beta
        prior with shapes 1 and 1. The proportion was 0.265 (95% credible interval 0.184 to 0.354).
        Estimates are posterior means, and intervals are equal-tailed. The posterior was computed
        exactly in bayesmodels ...
        """
        return fit_report(self._fitted.about(hypothesis, against), hypothesis, against, prob)

    def save(self, path: FilePath) -> None:
        """Write one netCDF file, which `bayesmodels.load` and ArviZ can open.

        It holds the draws, the evidence and the columns of the data that the model uses.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced, once the new one is whole.

        Notes
        -----
        A save that fails or is interrupted leaves no other file behind. Saving over a file keeps
        its mode, saving to a symbolic link writes its target, and another hard link keeps the old
        contents. The file is made in memory, which takes about twice its size.

        A regression or GLM that a selection chose keeps only its own columns. A chosen system, and
        a chosen model whose prior has a number for each column, keep those of the full model.

        An exact fit whose draws would hold more than 2²⁴ numbers is saved without them. They follow
        from its seed when `idata` is read. For ArviZ, use ``fit.idata.to_netcdf``.

        Examples
        --------
        >>> import tempfile, xarray
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bm.fit(bm.proportion(26, 100)).save(f"{folder}/fit.nc")
        ...     xarray.load_datatree(f"{folder}/fit.nc").posterior["p"].shape
        (4, 1000)
        """
        save_fit(path, self._fitted, vars(self).get("idata"))

    def _headline(self, hypothesis: str, against: str | None) -> Comparison:
        """Find the Bayes factor that a curve passes through."""
        if isinstance(self._fitted.analysis, Average):
            raise UndefinedBayesFactor(
                "A curve fits one model again and again, and an average is many models. Draw it "
                "for one model's fit, or repeat bm.select with other priors or fewer rows."
            )
        return self._fitted.compare(hypothesis, against)

    @cached_property
    def _draws(self) -> Draws:
        return self._fitted.working_draws()

    def _blocks(self) -> Iterator[Block]:
        yield self._fitted.description | {"Method": self.method}
        shown = self._fitted.spec.story().shown(self._fitted.posterior.parameters)
        table = self.summary()
        table = table.iloc[[*shown, *range(len(self._fitted.posterior.parameters), len(table))]]
        yield table
        yield "lower and upper bound a 95% equal-tailed credible interval."
        if not np.isfinite(table[["mean", "sd"]].to_numpy()).all():
            yield (
                "Where a mean or sd is inf or NaN, the posterior's tails are too heavy for it to "
                "exist. Read the interval."
            )
        yield from (f"Warning: {problem}." for problem in self.problems)
