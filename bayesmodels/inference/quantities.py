"""Expressions of a fit's parameters: their posteriors, their priors, and the table of estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError
from bayesmodels.hypotheses.claims import Claim, Hypothesis
from bayesmodels.hypotheses.expressions import Apply, Expression, Linear, Quotient
from bayesmodels.hypotheses.parsing import read_expressions
from bayesmodels.inference.distributions import (
    Drawn,
    drawn_marginal,
    exact_marginal,
    observed_support,
    within_support,
)
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inputs.options import listing
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.derived import UndefinedError
from bayesmodels.numerics.functions import EXP
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.marginals import Marginal
from bayesmodels.sampling.settings import Stream
from bayesmodels.spec.posterior import (
    SUMMARY_COLUMNS,
    ExactPosterior,
    Posterior,
    summary_row,
)
from bayesmodels.spec.responses import Quantities


@dataclass(frozen=True, eq=False)
class Source:
    """A distribution of the parameters, which is drawn from at most once."""

    distribution: Posterior
    fitted: Fitted

    @cached_property
    def points(self) -> Array:
        return self.distribution.points(self.fitted.settings.rng(Stream.QUANTITIES))

    def marginal(self, label: str, expression: Expression) -> Marginal:
        """Return an expression's distribution: exact if it can be, and else of the draws."""
        try:
            found = exact_marginal(expression, self.distribution)
            return found or drawn_marginal(expression, self.distribution, self.points)
        except UndefinedError as error:
            raise InputError(
                f"{label!r} has no value on {100 * error.share:.3g}% of the posterior, where it "
                "divides by zero or takes a log, root or logit out of its range. Ask about a "
                "quantity that is defined there."
            ) from None


@dataclass(frozen=True, eq=False)
class Quantity:
    """An expression of a fit's parameters."""

    label: str
    expression: Expression
    source: Source

    @cached_property
    def posterior(self) -> Marginal:
        return self.source.marginal(self.label, self.expression)

    @property
    def is_exact(self) -> bool:
        return not isinstance(self.posterior, Drawn)

    @property
    def position(self) -> int | None:
        """The position of the parameter, if it is just one."""
        expression = self.expression
        if (
            not isinstance(expression, Linear)
            or expression.constant
            or len(expression.involved) != 1
        ):
            return None
        position = int(expression.involved[0])
        return position if expression.weights[position] == 1 else None

    @property
    def is_ratio(self) -> bool:
        """Whether it is a positive ratio or an exponential, which suits a log axis."""
        expression = self.expression
        if isinstance(expression, Quotient):
            return self.posterior.log_mass(Interval(upper=0)) == -np.inf
        return isinstance(expression, Apply) and expression.function == EXP

    def prior_masses(self, edges: Array) -> Array | None:
        """Return the prior mass between each pair of edges, well enough to plot, if it has any.

        A prior that is improper only through σ is taken at σ's posterior median.
        """
        try:
            if self._prior:
                return self._prior.masses(edges)
            bins = (Interval(lower, upper, with_upper=False) for lower, upper in pairwise(edges))
            return np.array([self._prior_mass(each) for each in bins])
        except (InputError, NotImplementedError):  # The prior is improper, or has no sampler.
            return None

    @property
    def has_conditional_prior(self) -> bool:
        """Whether `prior_masses` holds σ at its estimate."""
        return self._conditional_prior is not None

    @property
    def _rows(self) -> Array:
        width = len(self.source.fitted.analysis.parameters)
        return np.array([leaf.row(width) for leaf in self.expression.leaves()])

    @cached_property
    def _conditional_prior(self) -> Posterior | None:
        fitted = self.source.fitted
        return None if fitted.posterior.has_atoms else fitted.spec.prior_at_fitted_scale(self._rows)

    @cached_property
    def _prior(self) -> Marginal | None:
        fitted = self.source.fitted
        try:
            prior = self._conditional_prior or fitted.analysis.prior_distribution(self._rows)
            return Source(prior, fitted).marginal(self.label, self.expression)
        except InputError:
            return None

    def _prior_mass(self, interval: Interval) -> float:
        """Ask the family for the probability of a linear region, which it may know exactly."""
        fitted = self.source.fitted
        claim = Claim(self.label, self.expression, interval)
        try:
            hypothesis = Hypothesis.of([claim], len(fitted.analysis.parameters))
        except InputError:  # The expression has no value in this interval.
            return 0.0
        if hypothesis.curved:
            raise NotImplementedError
        regions = within_support(hypothesis, fitted.analysis.posterior).regions
        rng = fitted.probability_rng()
        found = [fitted.analysis.prior_probability(each, rng) for each in regions if len(each)]
        if any(each.error for each in found):  # Each bin would cost an integral of its own.
            raise NotImplementedError
        return sum(np.exp(each.log) for each in found if not each.side) + len(regions) - len(found)


def quantities(fitted: Fitted, text: str, source: Source | None = None) -> list[Quantity]:
    """Read an expression. A name of several parameters gives a quantity for each."""
    source = source or Source(fitted.posterior, fitted)
    found = read_expressions(text, fitted.posterior.parameters, fitted.spec.marginal_mean)
    return [Quantity(label, expression, source) for label, expression in found]


def quantity(fitted: Fitted, text: str) -> Quantity:
    """Read an expression of one number."""
    first, *others = quantities(fitted, text)
    if others:
        labels = listing(each.label for each in (first, *others))
        raise InputError(f"{text!r} stands for several parameters: {labels}. Name one.")
    return first


def tested_quantities(fitted: Fitted, hypothesis: str) -> list[tuple[Quantity, Interval]]:
    """List what a hypothesis is about, each with the point or interval that it is compared with."""
    if fitted.spec.named(hypothesis):
        return []
    source, found = Source(fitted.posterior, fitted), dict[str, tuple[Quantity, Interval]]()
    for claim in fitted.analysis.read(hypothesis).all_claims:
        if claim.label in found and not (both := claim.interval & found[claim.label][1]).is_empty:
            found[claim.label] = found[claim.label][0], both
        elif claim.expression.value is None:
            found[claim.label] = Quantity(claim.label, claim.expression, source), claim.interval
    return list(found.values())


def summarise(
    source: Source,
    values: Quantities,
    index: pd.Index,
    quantiles: Array,
    *,
    is_bounded: bool = False,
) -> pd.DataFrame:
    """Tabulate some quantities. One that the data leave without an estimate has a row of NaN.

    ``is_bounded`` says that values which come from a function have all their moments.
    """
    posterior, table = source.distribution, np.full((len(index), len(SUMMARY_COLUMNS)), np.nan)
    marginals: dict[int, Marginal] = {}
    if callable(values):
        rows = values(source.points, posterior.parameters.unflatten(source.points))
        for i in np.flatnonzero(~np.isnan(rows).any(axis=1)).tolist():
            marginals[i] = Drawn(rows[i], observed_support(rows[i]), is_examined=not is_bounded)
    else:
        known = [i for i, each in enumerate(values) if _is_estimable(each)]
        done = _fill_linear(table, posterior, {i: values[i] for i in known}, quantiles)
        marginals = {i: source.marginal(str(index[i]), values[i]) for i in known if i not in done}
    for i, marginal in marginals.items():
        table[i] = summary_row(marginal, quantiles)
    columns = dict(zip(SUMMARY_COLUMNS, table.T, strict=True))

    if (~np.isfinite(columns["mean"]) & ~np.isnan(columns["lower"])).any():
        columns["median"] = _medians(source, values, index, marginals)
    errors = columns["sd"] * source.fitted.relative_error if source.fitted.relative_error else None
    if drawn := {i: each.values for i, each in marginals.items() if isinstance(each, Drawn)}:
        errors = np.zeros(len(index)) if errors is None else errors
        sizes = posterior.effective_sizes(np.array(list(drawn.values())))
        sds = columns["sd"][list(drawn)]
        errors[list(drawn)] = np.where(np.isfinite(sds), sds / np.sqrt(sizes), sds)
    if errors is not None:
        columns["mcse_mean"] = errors
    return pd.DataFrame(columns, index=index)


def by_median_if_no_mean(table: pd.DataFrame) -> pd.DataFrame:
    """Give the medians in place of the moments, if no row of `summarise` has a mean."""
    if "median" not in table or np.isfinite(table["mean"]).any():
        return table
    others = table.columns.drop(["median", "mean", "sd", "mcse_mean"], errors="ignore")
    return table[["median", *others]]


def _is_estimable(expression: Expression) -> bool:
    return not any(np.isnan(leaf.weights).any() for leaf in expression.leaves())


def _fill_linear(
    table: Array, posterior: Posterior, expressions: dict[int, Expression], quantiles: Array
) -> Sequence[int]:
    """Fill the rows of linear quantities at once, if the posterior can; return their places."""
    linear = {i: each for i, each in expressions.items() if isinstance(each, Linear)}
    linear = {i: each for i, each in linear.items() if each.value is None}
    if not (linear and isinstance(posterior, ExactPosterior)):
        return []
    rows = np.array([each.row(len(posterior.parameters)) for each in linear.values()])
    found = posterior.linear_summaries(rows, quantiles)
    if found is None:
        return []
    table[list(linear)] = found + np.outer(
        [each.constant for each in linear.values()], [1, 0, 1, 1]
    )
    return list(linear)


def _medians(
    source: Source, values: Quantities, index: pd.Index, marginals: dict[int, Marginal]
) -> Array:
    """Find each median, which stands in for a mean that does not exist."""
    medians = np.full(len(index), np.nan)
    for i in range(len(index)):
        if i in marginals:
            medians[i] = marginals[i].quantile(np.array([0.5]))[0]
        elif not callable(values) and _is_estimable(values[i]):
            medians[i] = source.marginal(str(index[i]), values[i]).quantile(np.array([0.5]))[0]
    return medians
