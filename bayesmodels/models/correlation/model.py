"""The model of one correlation, its factory and its planned studies; see `coefficients`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import scipy
from numpy.typing import ArrayLike
from scipy import special

from bayesmodels.backend import factory_model
from bayesmodels.backend.factory_model import build
from bayesmodels.backend.structure import setting
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.columns import named_columns, names_in
from bayesmodels.inputs.options import choice, no_options, no_outcomes, number, whole_number
from bayesmodels.models.correlation.coefficients import (
    AXIS,
    MIN_PAIRS,
    Coefficient,
    EstimatedKendall,
    Kendall,
    Pearson,
    RhoPrior,
    tau_variance,
)
from bayesmodels.models.correlation.distributions import SampleCorrelation, draw_r
from bayesmodels.models.correlation.pairs import (
    PERFECT,
    Pairs,
    checked_pearson,
    read_pairs,
    tie_inflation,
)
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.marginals import Density
from bayesmodels.plotting.figures import COLOURS, new_figure, plain
from bayesmodels.priors import Beta
from bayesmodels.spec import frequentist
from bayesmodels.spec.checks import Check, by_p_value, normality_test, prior_pull
from bayesmodels.spec.factories import factory
from bayesmodels.spec.frequentist import Estimates, Test
from bayesmodels.spec.one_parameter import EffectPosterior, OneParameter
from bayesmodels.spec.posterior import ExactPosterior
from bayesmodels.spec.provenance import Observations
from bayesmodels.spec.story import (
    Name,
    Story,
    counted,
    dropped_words,
    joined,
    prior_words,
    rounded,
    scale_of,
)
from bayesmodels.spec.studies import MAX_SIZE, LogBayesFactor, Simulated, Study, score_by_spline

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DEFAULT_PRIOR = Beta(1, 1)
# Fewer untied pairs than this have Kendall's exact p-value, as in R.
_MAX_EXACT = 50
# Data in another order give the same sample value to so many decimals, and so the same evidence.
_DECIMALS = 10
# The points of a scatter plot fade once there are more than this.
_MAX_OPAQUE = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class Correlation(OneParameter[RhoPrior]):
    """The observation is the sample correlation: all that the pairs say of the true one."""

    coefficient: Coefficient
    estimation_prior: RhoPrior
    """That of the PyMC model and all estimates. ``prior`` is for evidence and Bayes factors."""
    controls: int = 0
    """The degrees of freedom that the controls take."""
    pairs: Pairs | None = None
    correct_ties: bool | None = None

    @property
    def name(self) -> str:
        return self.coefficient.name

    @property
    def log_null(self) -> float:
        return float(self.coefficient.log_null)

    def log_ratio(self, effects: Array) -> Array:
        return self.coefficient.log_ratio(AXIS.to_t(effects))

    @cached_property
    def density(self) -> Density:
        return self.prior.distribution.weighted(
            self.coefficient.log_ratio, [self.coefficient.value]
        )

    @property
    def _has_two_priors(self) -> bool:
        return (self.prior.a, self.prior.b) != (self.estimation_prior.a, self.estimation_prior.b)

    @cached_property
    def posterior(self) -> ExactPosterior:
        if self._has_two_priors:
            return replace(self, prior=self.estimation_prior).posterior
        return self.posterior_for_tests

    @cached_property
    def posterior_for_tests(self) -> ExactPosterior:
        return EffectPosterior(self, is_prior=False)

    @property
    def log_bayes_factor(self) -> float:
        closed_form = self.coefficient.closed_form(self.prior)
        return self.density.log_total if closed_form is None else closed_form

    @cached_property
    def tests_of_zero(self) -> "Correlation | None":
        if not isinstance(self.coefficient, EstimatedKendall):
            return None
        return replace(self, coefficient=self.coefficient.under_independence)

    @property
    def observed(self) -> dict[str, Array]:
        return {"r": np.array(self.coefficient.value)}

    @cached_property
    def observations(self) -> Observations:
        coefficient = self.coefficient
        facts = [round(coefficient.value, _DECIMALS), coefficient.n, self.name == "tau"]
        return Observations.of([np.array(facts)])

    @property
    def _given(self) -> str:
        """The controls in words, or "" if there are none."""
        if self.pairs and self.pairs.controls is not None:
            return f" given {joined(self.pairs.controls.columns)}"
        return f" given {counted(self.controls, 'control')}" if self.controls else ""

    @property
    def _kind(self) -> str:
        return f"{'partial' if self._given else self.coefficient.title} correlation"

    @property
    def _notes(self) -> list[str]:
        if not isinstance(self.coefficient, Kendall):
            return []
        ties = "with no correction for ties"
        if (inflation := self.coefficient.inflation) != 1:
            ties = f"with its SD multiplied by {rounded(inflation)} for ties"
        if self.tests_of_zero is None:
            return [f"The likelihood is a normal approximation for tau-b, {ties}."]
        return [
            "The likelihood is a normal approximation for tau-b. Bayes factors about zero take its "
            f"spread under independence, {ties}."
        ]

    def describe(self) -> dict[str, str]:
        coefficient, pairs = self.coefficient, self.pairs
        subject = f" of {' and '.join(pairs.names)}" if pairs else ""
        dropped = f" ({pairs.dropped} dropped as missing)" if pairs and pairs.dropped else ""
        symbol = "r" if isinstance(coefficient, Pearson) else "tau-b"
        count = coefficient.n + self.controls
        lines = {
            "Model": f"{self._kind}{subject}{self._given}",
            "Data": f"{count:,} pairs{dropped}, with {symbol} = {coefficient.value:.4g}",
            "Prior": self.prior.label,
        }
        if self._has_two_priors:
            lines["Prior"] += f", for Bayes factors; {self.estimation_prior.beta!r} for estimates"
        return lines | ({"Note": " ".join(self._notes)} if self._notes else {})

    def story(self) -> Story:
        coefficient, pairs = self.coefficient, self.pairs
        subject = f" of {' and '.join(pairs.names)}" if pairs else ""
        count = counted(coefficient.n + self.controls, "pair")
        tested = "The correlation" if self.name == "rho" else "The equivalent Pearson correlation"
        prior = f"{tested} had {prior_words(self.prior.beta)}, stretched from −1 to 1"
        if self._has_two_priors:
            own = prior_words(self.estimation_prior.beta)
            prior += f", for Bayes factors, and {own} for estimates"
        return Story(
            model=f"a model of the {self._kind}{subject}{self._given}",
            data=f"{count} with a sample correlation of {rounded(coefficient.value)}"
            + dropped_words(pairs.dropped if pairs else 0, "pair"),
            prior=f"{prior}.",
            names={self.name: Name(self._kind)},
            prior_scale=scale_of(self.prior.beta),
            notes=self._notes,
        )

    def declare(self, model: pm.Model) -> None:
        coefficient = self.coefficient
        effect = self.estimation_prior.declare(self.name, None, coefficient.value, 1.0)
        observed = factory_model.data(model, "r_data", np.array(coefficient.value))
        if isinstance(coefficient, Kendall):
            pm.Normal("r", *coefficient.moments(effect, setting), observed=observed)
        else:
            SampleCorrelation("r", effect, setting(coefficient.n), observed=observed)

    def first_n(self, outcomes: Any) -> tuple[int, Callable[[int], "Correlation"]] | None:
        if (pairs := self.pairs) is None:
            return None
        no_outcomes(outcomes)

        def first(n: int) -> Correlation:
            head = pairs.head(n)
            found = head.coefficient(type(self.coefficient), self.correct_ties)
            return replace(self, coefficient=found, controls=head.basis.shape[1], pairs=head)

        return len(pairs.x), first

    def replicate(self, values: Mapping[str, Array], rng: np.random.Generator) -> Any:
        """Draw x and y on their own scales, or else the sample correlation, from a normal pair."""
        effect, pairs = float(values[self.name]), self.pairs
        if abs(effect) > 1:
            raise InputError(f"{self.name} must lie between −1 and 1.")
        if pairs is None:
            return float(_draw_values(self.coefficient, effect, self.coefficient.n, rng))
        rho = effect if self.name == "rho" else np.sin(np.pi * effect / 2)
        first, noise = rng.standard_normal((2, len(pairs.x)))
        scores = first, rho * first + np.sqrt(1 - rho**2) * noise
        drawn = []
        for name, seen, unit, z in zip(
            pairs.names, (pairs.x, pairs.y), pairs.residuals, scores, strict=True
        ):
            if self.name == "tau":
                new = np.sort(seen)[np.argsort(np.argsort(z))]
            else:
                length = (seen - seen.mean()) @ unit
                new = seen + length * (z / np.sqrt(self.coefficient.n - 1) - unit)
            drawn.append(pd.Series(new, name=name))
        return tuple(drawn)

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        coefficient, pairs = self.coefficient, self.pairs
        median = np.median(draws[self.name])
        checks = [prior_pull(coefficient.value, coefficient.standard_error, median)]
        if pairs is None or isinstance(coefficient, Kendall):
            return checks
        for name, residuals in zip(pairs.names, pairs.residuals, strict=True):
            _, statistic, p_value = normality_test(residuals)
            trouble = "the values are not normal; method='kendall' does not need them to be"
            if self._given:
                trouble = "the residuals are not normal; look for outliers, or take logs or ranks"
            fine = "no clear departure from normality"
            checks.append(by_p_value(f"normality of {name}", statistic, p_value, fine, trouble))
        return checks

    def classical(self, null: Region | None, quantiles: Array, **options: Any) -> Estimates:
        no_options("classical", options)
        coefficient = self.coefficient
        value, se = coefficient.value, coefficient.standard_error
        table = frequentist.estimate_table([self.name], value, se, np.inf, quantiles)
        if isinstance(coefficient, Kendall):
            kind = "a score interval"
            if self.tests_of_zero is None:
                kind = "a Wald interval from its sd under independence"
            method = f"tau-b, with {kind}"
            table["lower"], table["upper"] = coefficient.interval(quantiles)
        else:
            method = "Pearson's r, with Fisher's interval"
            ends = np.arctanh(value) + special.ndtri(quantiles) * self._fisher_se
            table["lower"], table["upper"] = np.tanh(ends)
        log_likelihood = self.log_null + float(self.log_ratio(np.array([value]))[0])
        test = None if null is None else self._test(frequentist.single_null(null)[1])
        return Estimates(method, table, log_likelihood, test)

    @property
    def _fisher_se(self) -> float:
        """The standard error of atanh r."""
        return (self.coefficient.n - 3) ** -0.5 if self.coefficient.n > 3 else np.inf

    def _test(self, null: Interval) -> Test:
        coefficient, pairs, edge = self.coefficient, self.pairs, null.finite_ends[0]
        value, n = coefficient.value, coefficient.n
        if abs(edge) >= 1:
            raise InputError(f"The null value of {self.name} must lie strictly between −1 and 1.")
        if isinstance(coefficient, Kendall):
            inflation = tie_inflation(pairs.x, pairs.y) if pairs else 1.0
            sd = inflation * coefficient.untied_sd
            if edge and self.tests_of_zero:
                sd = coefficient.moments(edge)[1]
            test = frequentist.t_test(null, value, sd, np.inf)
            if edge or not pairs or n >= _MAX_EXACT or len({*pairs.x}) + len({*pairs.y}) < 2 * n:
                return test
            tails = (
                scipy.stats.kendalltau(pairs.x, pairs.y, method="exact", alternative=side).pvalue
                for side in ("less", "greater")
            )
            return Test("Kendall's exact test", frequentist.sided(null, *tails))
        if edge:
            shifted = null.mapped(1, np.arctanh(edge) - edge)
            return frequentist.t_test(shifted, np.arctanh(value), self._fisher_se, np.inf)
        return frequentist.t_test(null, value, np.sqrt((1 - value**2) / (n - 2)), n - 2)

    @property
    def plot_kinds(self) -> Sequence[str]:
        return ("posterior", "data") if self.pairs else ()

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        return self._plot_data(**options)

    def _plot_data(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the pairs or, given controls, what those leave of them."""
        assert self.pairs
        pairs = self.pairs
        x, y = (
            (seen - seen.mean()) @ unit * unit if self._given else seen
            for seen, unit in zip((pairs.x, pairs.y), pairs.residuals, strict=True)
        )
        figure, axes = new_figure(size=(5, 4), ax=ax)
        opacity = np.clip(_MAX_OPAQUE / len(x), 0.1, 0.8)
        axes.plot(x, y, "o", color=COLOURS[0], alpha=opacity, markersize=4, markeredgewidth=0)
        across, up = (
            f"residual of {name}{self._given}" if self._given else name for name in pairs.names
        )
        axes.set(xlabel=plain(across, 50), ylabel=plain(up))
        return figure


def _draw_values(like: Coefficient, effects: Any, n: int, rng: np.random.Generator) -> Array:
    """Draw the sample correlation of n normal pairs, at each true one."""
    if isinstance(like, Pearson):
        return np.clip(draw_r(rng, effects, n), -PERFECT, PERFECT)
    return np.clip(rng.normal(effects, np.sqrt(tau_variance(effects, n))), -1, 1)


def _plan(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    """Simulate the sample correlation of normal pairs as they accumulate."""
    template = correlation(r=0.0, n=MAX_SIZE, **options).spec
    name, coefficient, rng = template.name, template.coefficient, study.rng
    study.require([name])
    effects = study.numbers(name)
    if (np.abs(effects) >= 1).any():
        raise InputError(f"The true {name} must lie strictly between −1 and 1.")
    sizes = study.arms(1)[:, 0] - template.controls
    if sizes[-1] < MIN_PAIRS:
        raise InputError(f"A correlation needs {MIN_PAIRS + template.controls} or more pairs.")
    # Too few pairs give no verdict.
    unusable, sizes = np.zeros((len(effects), np.sum(sizes < MIN_PAIRS))), sizes[sizes >= MIN_PAIRS]
    if isinstance(coefficient, Pearson):
        values = _running_r(effects, sizes, rng)
    else:
        # To first order, the coefficient is a running mean, which has independent increments.
        steps = rng.normal(0, np.sqrt(np.diff(sizes, prepend=0)), (len(effects), len(sizes)))
        errors = steps.cumsum(axis=1) * np.sqrt(tau_variance(effects[:, None], sizes) / sizes)
        values = effects[:, None] + errors

    def score(n: int, statistic: float) -> float:
        value = np.tanh(statistic) if name == "rho" else np.clip(statistic, -1, 1)
        return log_bf(replace(template, coefficient=replace(coefficient, value=float(value), n=n)))

    statistics = np.arctanh(np.clip(values, -PERFECT, PERFECT)) if name == "rho" else values
    logs = [score_by_spline(statistics[:, i], partial(score, n)) for i, n in enumerate(sizes)]
    return np.column_stack([unusable, *logs]), template, {name: effects}


def _running_r(rho: Array, sizes: Array, rng: np.random.Generator) -> Array:
    """Draw r at growing sizes, from the sums of squares and products that each step adds."""
    df = np.diff(sizes, prepend=1)
    shape = len(rho), len(sizes)
    # Bartlett's decomposition, for x and a noise that is independent of it.
    length = np.sqrt(2 * rng.gamma(df / 2, size=shape))
    along = rng.standard_normal(shape) * (df > 0)
    across = 2 * rng.gamma(np.maximum(df - 1, 0) / 2, size=shape)
    rho, rest = rho[:, None], np.sqrt(1 - rho[:, None] ** 2)
    y_along = rho * length + rest * along
    xx, xy, yy = np.cumsum([length**2, length * y_along, y_along**2 + rest**2 * across], axis=2)
    return xy / np.sqrt(xx * yy)


def read_method(
    method: str, has_controls: bool, correct_ties: bool | None, variance: str
) -> type[Coefficient]:
    """Look a method up, and refuse the options that it cannot honour."""
    if str(method).lower() == "spearman":
        raise InputError(
            "Spearman's coefficient has no likelihood here. For a correlation of ranks, pass "
            "method='kendall'."
        )
    is_pearson = choice(method, "method", ("pearson", "kendall")) == "pearson"
    is_null = choice(variance, "variance", ("estimated", "null")) == "null"
    choice(correct_ties, "correct_ties", (None, True, False))
    if has_controls and not is_pearson:
        raise InputError(
            "Only Pearson's correlation has a partial form. Leave out given= or method=."
        )
    if is_pearson and (correct_ties is not None or is_null):
        raise InputError("correct_ties and variance go only with method='kendall'.")
    return Pearson if is_pearson else Kendall if is_null else EstimatedKendall


@factory(planner=_plan)
def correlation(
    x: ArrayLike | str | None = None,
    y: ArrayLike | str | pd.DataFrame | None = None,
    *,
    data: pd.DataFrame | None = None,
    r: float | None = None,
    n: int | None = None,
    method: str = "pearson",
    given: ArrayLike | pd.DataFrame | int | None = None,
    prior: Beta | None = None,
    estimation_prior: Beta | None = None,
    correct_ties: bool | None = None,
    variance: str = "estimated",
    missing: str = "raise",
) -> pm.Model:
    """Model the correlation of two variables. For every pair in a table, see `correlations`.

    Parameters
    ----------
    x, y : array-like or str
        The paired values. Two Series pair by label. Kendall's may be ordered Categoricals.
    data : pandas.DataFrame, optional
        A table, whose columns ``x``, ``y`` and ``given`` then name. A formula such as ``"~ a + b"``
        or ``"a ~ b"`` names two at once, and its table may come second.
    r, n : float and int, optional
        In place of the data: the sample correlation, and the number of pairs.
    method : {"pearson", "kendall"}
    given : array-like, DataFrame or int, optional
        Variables to control for, which makes Pearson's correlation partial. Text and Categoricals
        are factors. With ``r`` and ``n``, the number of controls.
    prior : Beta, optional
        Stretched to (−1, 1). The default, ``Beta(1, 1)``, is JASP's; BayesFactor's is
        ``Beta(3, 3)``. For Kendall's τ, it is the prior of sin(πτ/2).
    estimation_prior : Beta, optional
        For estimates and probabilities, which leaves ``prior`` the evidence and Bayes factors. It
        is ``prior``, if that is given. Otherwise it is ``Beta(1, 1)`` too, unless r² is over a half
        and there are under 200 pairs, or for Kendall's under 200 discordant ones. The uniform prior
        would then pull the estimate towards 0, so both shapes fall towards 2 (1 − r²).
    correct_ties : bool, optional
        Whether Kendall's test of zero allows for ties. JASP's never does. By default it does if
        they widen the distribution of the sample value by more than 5%.
    variance : {"estimated", "null"}
        The variance of tau-b behind Kendall's estimates. ``"null"`` is that under independence,
        which gives JASP's intervals. Those are several times too wide for a strong τ.
    missing : {"raise", "drop"}
        What to do with a pair that lacks a value or a control.

    Returns
    -------
    pymc.Model
        With the variable ``rho``, or ``tau`` for Kendall's.

    Notes
    -----
    Pearson's model takes the pair to be bivariate normal, which `Fit.check` tests. Its likelihood
    is the exact density of r, and with k controls it is that of n − k pairs. Points that lie
    exactly on a line are refused. JASP's prior of width κ is ``Beta(1 / κ, 1 / κ)``.

    Kendall's likelihood is a normal approximation for tau-b, and has no partial form. Its variance
    is that of normal pairs at each τ, raised to the sample's own estimate if outliers or ties make
    that larger. Bayes factors among ``tau = 0``, ``tau > 0`` and ``tau < 0`` are JASP's, which take
    the variance under independence. So they can differ from the odds that `Fit.probability` gives.
    To ignore heavy ties there, as JASP does, overstates the evidence.

    Examples
    --------
    >>> cars = bm.datasets.load("mtcars")
    >>> fit = bm.fit(bm.correlation(cars.hp, cars.drat))
    >>> round(fit.bayes_factor("rho < 0", against="rho = 0").value, 2)
    10.46
    >>> round(bm.fit(bm.correlation(r=0.3, n=80)).probability("rho > 0.1"), 2)
    0.96
    """
    kind = read_method(method, given is not None, correct_ties, variance)
    named: dict[str, Any] = {}
    if isinstance(x, str) and r is None and n is None:
        x, y, given = _columns(x, y, data, given)
        named = {"x": x, "y": y, "given": given, "data": None}
    elif data is not None:
        raise InputError(
            "With data=, name two columns, as in correlation('a', 'b', data=data). For all the "
            "pairs in a table, use bm.correlations(data)."
        )
    pairs = None
    if x is not None and y is not None and r is None and n is None and not isinstance(x, Real):
        pairs = read_pairs(x, y, given, missing, is_ordinal=kind is not Pearson)
        coefficient, controls = pairs.coefficient(kind, correct_ties), pairs.basis.shape[1]
    elif x is not None or y is not None or r is None or n is None:
        raise InputError(
            "correlation takes two columns, as in correlation(data.x, data.y), or a sample value, "
            "as in correlation(r=0.3, n=80). For all the pairs in a table, "
            "use bm.correlations(data)."
        )
    elif correct_ties:
        raise InputError("r and n do not tell the ties. Pass the data, or leave out correct_ties.")
    else:
        coefficient, controls = _reported(kind, r, n, given)

    if estimation_prior is None:
        shape = float(coefficient.estimation_shape)
        estimation_prior = Beta(shape, shape) if prior is None else prior
    prior = DEFAULT_PRIOR if prior is None else prior
    spec = Correlation(
        prior=kind.prior_kind.of(prior),
        estimation_prior=kind.prior_kind.of(estimation_prior),
        coefficient=coefficient,
        controls=controls,
        pairs=pairs,
        correct_ties=correct_ties,
    )
    return build(spec, prior=prior, estimation_prior=estimation_prior, **named)


def _columns(x: str, y: Any, data: Any, given: Any) -> tuple[pd.Series, pd.Series, Any]:
    """Look up the two variables, and any controls that are given by name."""
    names, table = names_in(x, y, data)
    if len(names) != 2:
        raise InputError(
            f"A correlation is of two columns, but {x!r} names {len(names)}. Write "
            "correlation('a', 'b', data=data), with any controls in given=."
        )
    listed = [given] if isinstance(given, str) else given
    are_names = isinstance(listed, list | tuple) and set(map(type, listed)) == {str}
    first, second, *controls = named_columns(table, [*names, *(listed if are_names else [])])
    return first, second, pd.concat(controls, axis=1) if are_names else given


def _reported(kind: type[Coefficient], r: Any, n: Any, given: Any) -> tuple[Coefficient, int]:
    """Check a published correlation; return it and the number of its controls."""
    if abs(value := number(r, "r")) > 1:
        raise InputError(f"r must lie between −1 and 1, not {value:g}.")
    what = "With r and n, given is the number of controls, and"
    controls = 0 if given is None else whole_number(given, what, least=0)
    count = whole_number(n, "n", least=MIN_PAIRS + controls, most=MAX_SIZE) - controls
    return checked_pearson(value, count) if kind is Pearson else kind(value, count), controls
