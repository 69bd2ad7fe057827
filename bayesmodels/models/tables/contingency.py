"""Two-way tables, with the exact Bayes factors of Gunel and Dickey.

The cell probabilities are Dirichlet(alpha) over each total that the sampling plan fixes, so the
evidence is a multinomial coefficient times B(alpha + counts) / B(alpha), with B the multivariate
beta function. Conditioning that prior on independence leaves each free margin a Dirichlet, whose
concentrations are 1 + Σ (alpha − 1) over its cells, and so an evidence of the same form.

That needs an alpha of about 1 or more, which adds a count to every cell and can outweigh the data
of a wide table. So estimates have a concentration of their own, which by default yields to them.

Gunel and Dickey (1974), "Bayes factors for independence in contingency tables", Biometrika 61.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import scipy
from numpy.typing import ArrayLike
from scipy import special

from bayesmodels.backend.factory_model import build, data
from bayesmodels.backend.structure import setting
from bayesmodels.errors import InputError, UndefinedBayesFactor, warn
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.options import choice
from bayesmodels.inputs.tables import running_counts, two_way_counts
from bayesmodels.models.linear.plots import cell_residuals
from bayesmodels.models.proportions.model import classical_proportions, predict_count
from bayesmodels.models.tables.association import cramers_v
from bayesmodels.models.tables.dirichlet import (
    DirichletPosterior,
    Over,
    concentrations,
    log_dirichlet_mean,
    yielding_prior,
)
from bayesmodels.models.tables.loglinear import empty_levels
from bayesmodels.numerics.arrays import Draws
from bayesmodels.numerics.logspace import Estimate, log_sum
from bayesmodels.numerics.marginals import Marginal
from bayesmodels.priors import Dirichlet
from bayesmodels.spec.base import ExactSpec, NamedHypothesis
from bayesmodels.spec.checks import Check, count_pull
from bayesmodels.spec.factories import factory
from bayesmodels.spec.frequentist import Estimates, Test
from bayesmodels.spec.posterior import SUMMARY_COLUMNS, summary_row
from bayesmodels.spec.provenance import Improper, Observations
from bayesmodels.spec.responses import Groups, Response
from bayesmodels.spec.story import Name, Story, counted, dirichlet_scale, numbers_words, prior_words
from bayesmodels.spec.studies import LogBayesFactor, Simulated, Study, score_distinct

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLANS = {
    "poisson": "nothing fixed",
    "joint": "the total fixed",
    "rows": "the row totals fixed",
    "columns": "the column totals fixed",
    "both": "both margins fixed",
}
_OVER = {"rows": 1, "columns": 0}
_SYNONYMS = {"fixed-rows": "rows", "fixed_rows": "rows", "hypergeometric": "both"}
# With both margins fixed, the evidence sums over every table that has them, all held in memory.
_MAX_TOTAL = 10**7


def _has_rank_one(truth: Mapping[str, Any]) -> bool:
    return bool(np.linalg.matrix_rank(truth["p"], tol=1e-9) == 1)


def draw_table(
    plan: str, totals: np.ndarray, p: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw tables. ``totals`` holds, for each cell, the total that it is a share of."""
    if plan == "poisson":
        return rng.poisson(totals * p)
    if plan == "columns":
        return draw_table("rows", totals.mT, p.mT, rng).mT
    if plan == "rows":
        return rng.multinomial(totals[..., 0].astype(np.int64), p)
    cells = p.reshape(*p.shape[:-2], -1)
    return rng.multinomial(totals[..., 0, 0].astype(np.int64), cells).reshape(totals.shape)


@dataclass(frozen=True, eq=False)
class Contingency(ExactSpec):
    """A two-way table under one sampling plan.

    Under the Poisson plan the expected total is Gamma(Σ alpha, Σ alpha / n), independently of p.
    Evidence and Bayes factors rest on ``alpha``; the PyMC model and all estimates on
    ``estimation_alpha``.
    """

    table: pd.DataFrame
    plan: str
    alpha: np.ndarray
    estimation_alpha: np.ndarray
    label: str
    note: str

    @cached_property
    def counts(self) -> np.ndarray:
        return self.table.to_numpy(copy=True)

    @property
    def over(self) -> Over:
        return _OVER.get(self.plan)

    @cached_property
    def totals(self) -> np.ndarray:
        """For each cell, the total of the counts that its probability is a share of."""
        return np.broadcast_to(self.counts.sum(self.over, keepdims=True), self.counts.shape)

    def rate(self, alpha: np.ndarray) -> float:
        """Return the rate of the gamma prior on the expected total that goes with ``alpha``."""
        return float(alpha.sum() / self.counts.sum())

    @property
    def _has_two_priors(self) -> bool:
        return not np.array_equal(self.alpha, self.estimation_alpha)

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(
            {"p": {"row": list(self.table.index), "column": list(self.table.columns)}}
        )

    @property
    def observed(self) -> dict[str, np.ndarray]:
        counts = self.counts.astype(np.int64)
        if self.plan == "poisson" or self.over is not None:
            return {"counts": counts.T.copy() if self.over == 0 else counts}
        return {"counts": counts.ravel()}

    @cached_property
    def observations(self) -> Observations:
        given = np.array([list(PLANS).index(self.plan), *self.counts.shape])
        return Observations.of([self.counts], is_discrete=True, given=given)

    @property
    def improper(self) -> frozenset[Improper]:
        return frozenset()

    def describe(self) -> dict[str, str]:
        prior = self.label
        if self.plan == "poisson":
            rate = self.rate(self.alpha)
            prior += f"; Gamma({self.alpha.sum():g}, rate {rate:.4g}) on the expected total"
        if self._has_two_priors:
            lighter = numbers_words(np.unique(self.estimation_alpha))
            prior += f" for Bayes factors; the concentration {lighter} for estimates"
        rows, columns = self.counts.shape
        return {
            "Model": f"two-way table, sampled with {PLANS[self.plan]}",
            "Data": f"{self.counts.sum():,.0f} counts in {rows} rows and {columns} columns",
            "Prior": prior,
        } | ({"Note": self.note} if self.note else {})

    def story(self) -> Story:
        rows, columns = self.counts.shape
        names = self.table.index.name, self.table.columns.name
        crossed = f" of {names[0]} by {names[1]}" if all(names) else ""
        pair = " and ".join(map(str, names)) if all(names) else "the rows and the columns"
        row_name, column_name = names[0] or "row", names[1] or "column"
        cells = itertools.product(*self.table.axes)
        within = {"rows": " within each row", "columns": " within each column"}.get(self.plan, "")
        prior = f"The cell probabilities{within} had {prior_words(Dirichlet(self.alpha))}."
        if self._has_two_priors:
            own = prior_words(Dirichlet(self.estimation_alpha))
            prior = f"{prior[:-1]} for Bayes factors, and {own} for estimates."
        if self.effect_sizes:
            prior += " Cramér's V was estimated from Pearson's χ², under a uniform prior."
        return Story(
            model=f"a model of the {rows} × {columns} table{crossed}, with {PLANS[self.plan]},",
            data=counted(self.counts.sum(), "observation"),
            prior=prior,
            names={
                label: Name("probability", f"{row_name} {row} with {column_name} {column}")
                for label, (row, column) in zip(self.parameters.labels, cells, strict=True)
            },
            hypotheses={"independence": f"{pair} are independent"},
            derived=self._odds_ratio(),
            prior_scale=dirichlet_scale(self.alpha),
            notes=[self.note] if self.note else [],
        )

    @property
    def _filled(self) -> np.ndarray:
        """The counts, less any empty rows and columns."""
        return self.counts[self.counts.any(axis=1)][:, self.counts.any(axis=0)]

    @property
    def effect_sizes(self) -> Mapping[Name, Marginal]:
        if self.counts.shape == (2, 2) or min(self._filled.shape) < 2:
            return {}
        return {Name("strength of association (Cramér's V)"): cramers_v(self._filled)}

    def _odds_ratio(self) -> dict[str, Name]:
        """Spell the cross product of a 2 × 2 table, and say which way it points."""
        if self.counts.shape != (2, 2):
            return {}
        a, b, c, d = self.parameters.labels
        rows, columns = self.table.index, self.table.columns
        row, column = rows.name or "row", columns.name or "column"
        subject = f"{column} = {columns[1]} ({row}: {rows[1]} vs {rows[0]})"
        return {f"({a} * {d}) / ({b} * {c})": Name("odds ratio", subject)}

    def declare(self, model: pm.Model) -> None:
        dims = ("column", "row") if self.over == 0 else ("row", "column")
        alpha = self.estimation_alpha
        counts = data(model, "counts_data", self.observed["counts"].astype(float))
        if self.over == 1:
            p = vectors = pm.Dirichlet("p", setting(alpha), dims=dims)
        else:
            vectors = pm.Dirichlet(
                "p_vector", setting(alpha.T if self.over == 0 else alpha.ravel())
            )
            matrix = vectors.T if self.over == 0 else vectors.reshape(alpha.shape)
            p = pm.Deterministic("p", matrix, dims=("row", "column"))
        if self.plan == "poisson":
            total = pm.Gamma("total", setting(alpha.sum()), setting(self.rate(alpha)))
            pm.Poisson("counts", total * p, observed=counts, dims=dims)
        else:
            trials = data(model, "totals", np.array(self.observed["counts"].sum(axis=-1)))
            pm.Multinomial(
                "counts", trials, vectors, observed=counts, dims=None if self.over is None else dims
            )

    @cached_property
    def posterior(self) -> "TablePosterior":
        return TablePosterior(self.parameters, self.estimation_alpha + self.counts, self.over, self)

    @cached_property
    def posterior_for_tests(self) -> DirichletPosterior:
        return DirichletPosterior(self.parameters, self.alpha + self.counts, self.over)

    def _log_ways(self, over: Over) -> float:
        """Return the log of the multinomial coefficients."""
        return float(
            special.gammaln(self.counts.sum(over) + 1).sum()
            - special.gammaln(self.counts + 1).sum()
        )

    def _log_total(self, shape: float) -> float:
        """Return the log probability of the total, which only the Poisson plan leaves to chance."""
        if self.plan != "poisson":
            return 0.0
        n, rate = self.counts.sum(), self.rate(self.alpha)
        ways = -np.log(n) - special.betaln(n, shape)
        return float(ways - shape * np.log1p(1 / rate) - n * np.log1p(rate))

    @cached_property
    def log_evidence(self) -> float:
        if self.plan == "both":
            counts = self.counts.ravel()
            moves = np.arange(-counts[[0, 3]].min(), counts[[1, 2]].min() + 1)
            tables = counts + moves[:, None] * [1, -1, -1, 1]
            logs = np.sum(
                special.gammaln(tables + self.alpha.ravel()) - special.gammaln(tables + 1), axis=1
            )
            return float(logs[moves == 0][0] - log_sum(logs))
        cells = log_dirichlet_mean(self.alpha, self.counts, self.over)
        return self._log_ways(self.over) + cells + self._log_total(self.alpha.sum())

    @property
    def named_hypotheses(self) -> Sequence[NamedHypothesis]:
        test, log_evidence = self.test_independence, self.log_evidence_of_independence
        return [NamedHypothesis("independence", test, log_evidence, holds=_has_rank_one)]

    def log_evidence_of_independence(self) -> float:
        """Condition the prior on independence, which leaves each margin a Dirichlet."""
        if self.plan == "both":
            margins = sum(special.gammaln(self.counts.sum(axis) + 1).sum() for axis in (0, 1))
            return self._log_ways(None) + margins - 2 * special.gammaln(self.counts.sum() + 1)
        log = self._log_ways(self.over)
        for axis in {0, 1} - {self.over}:
            prior = (self.alpha - 1).sum(axis) + 1
            if (prior <= 0).any():
                raise UndefinedBayesFactor(
                    f"{self.label} leaves no proper prior under independence. "
                    "Use a concentration of 1 or more."
                )
            log += log_dirichlet_mean(prior, self.counts.sum(axis))
        constraints = np.prod(np.subtract(self.counts.shape, 1))
        return log + self._log_total(self.alpha.sum() - constraints)

    @property
    def batch_key(self) -> Hashable:
        return self.plan, self.alpha.tobytes(), *(tuple(axis.tolist()) for axis in self.table.axes)

    def restrict(self, equalities: Region) -> Self:
        raise InputError("The one equality that a two-way table can test is 'independence'.")

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        return self.prior_distribution(inequalities.rows).probability(inequalities, rng)

    def prior_distribution(self, rows: np.ndarray) -> DirichletPosterior:
        if self.plan == "both":
            raise InputError("With both margins fixed, only 'independence' can be tested.")
        return DirichletPosterior(self.parameters, self.alpha, self.over)

    @property
    def responses(self) -> Sequence[Response]:
        """The share of each row that is in the second of two columns.

        Given its row's total it is Beta, and independent of the other rows. If the study fixed the
        columns, or only the rows are two, the roles are swapped.
        """
        is_turned = self.over == 0 or (self.over is None and self.counts.shape[1] > 2)
        table, alpha = self.table, self.posterior.alpha
        if is_turned:
            table, alpha = table.T, alpha.T
        if table.shape[1] != 2:
            return []
        axis, other_axis = ("column", "row") if is_turned else ("row", "column")
        shares = Parameters({"p": {"group": list(table.index), "outcome": list(table.columns)}})
        groups = Groups(
            name=f"{table.columns.name or other_axis} = {table.columns[1]}",
            factor=table.index.name or axis,
            alias=axis,
            labels=list(table.index),
            positions=range(1, table.size, 2),
            is_probability=True,
            is_reported=True,
            posterior=DirichletPosterior(shares, alpha, 1),
            tests=partial(self._pair_tests, int(is_turned)),
        )
        return [groups]

    def _pair_tests(self, axis: int, rows: np.ndarray, scale: float) -> list[float]:
        """Test independence in the 2 × 2 table of each pair of groups."""
        pairs = (np.flatnonzero(row) // 2 for row in rows)
        tables = (
            replace(self, table=self.table.take(pair, axis), alpha=self.alpha.take(pair, axis))
            for pair in pairs
        )
        return [
            t.log_evidence - t.log_evidence_of_independence() if t.counts.any() else 0.0
            for t in tables
        ]

    def classical(self, null: Region | None, quantiles: np.ndarray, **options: Any) -> Estimates:
        if null is not None:
            raise InputError("The classical test of a two-way table is that of 'independence'.")
        cells = self.counts.ravel(), self.totals.ravel()
        found = classical_proportions(self.parameters.labels, *cells, None, quantiles, **options)
        log = (
            self._log_ways(self.over) + special.xlogy(self.counts, self.counts / self.totals).sum()
        )
        if self.plan == "poisson":
            log += scipy.stats.poisson.logpmf(self.counts.sum(), self.counts.sum())
        return Estimates(found.method, found.table, float(log))

    def scale_prior(self, factor: float) -> Self:
        return replace(self, alpha=self.alpha / factor**2)

    def replicate(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
        p = values["p"]
        if not np.allclose(p.sum(self.over), 1):
            raise InputError("p must sum to 1 over each total that the plan fixes.")
        if self.plan == "both":
            first = self.counts.sum(axis=1).astype(int)[0]
            column, other = self.counts.sum(axis=0).astype(int)
            odds = p[0, 0] * p[1, 1] / (p[0, 1] * p[1, 0])
            corner = scipy.stats.nchypergeom_fisher.rvs(
                column + other, column, first, odds, random_state=rng
            )
            return (
                self.table + (corner - self.counts[0, 0]) * np.array([[1, -1], [-1, 1]])
            ).astype(int)
        return pd.DataFrame(draw_table(self.plan, self.totals, p, rng), *self.table.axes)

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        return [count_pull(self.counts, self.totals, draws["p"].mean(axis=0))]

    def first_n(self, outcomes: Any) -> tuple[int, Callable[[int], Self]]:
        total, counts = running_counts(
            outcomes, self.table, "a pair (row, column) for each individual"
        )
        return total, lambda n: replace(self, table=0 * self.table + counts(n))

    @property
    def plot_kinds(self) -> Sequence[str]:
        return ("residuals",)

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        expected = np.outer(self.counts.sum(axis=1), self.counts.sum(axis=0)) / self.counts.sum()
        return cell_residuals(
            ((self.table - expected) / np.sqrt(expected + 1e-300)).stack(),
            "independence",
            **options,
        )

    def test_independence(self) -> Test:
        """Use Fisher's exact test for a 2 × 2 table, and Pearson's χ² for a larger one."""
        counts = self._filled
        if counts.shape == (2, 2):
            return Test("Fisher's exact test", float(scipy.stats.fisher_exact(counts).pvalue))
        found = scipy.stats.chi2_contingency(counts, correction=False)
        return Test("Pearson's χ² test", float(found.pvalue), float(found.statistic), (found.dof,))


@dataclass(frozen=True, eq=False)
class TablePosterior(DirichletPosterior):
    """The posterior of a two-way table."""

    spec: Contingency

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        draws = super().draw(rng, size)
        if self.over != 1:
            draws["p_vector"] = draws["p"].mT if self.over == 0 else draws["p"].reshape(size, -1)
        if self.spec.plan == "poisson":
            rate = 1 + self.spec.rate(self.spec.estimation_alpha)
            draws["total"] = rng.gamma(self.alpha.sum(), 1 / rate, size)
        return draws

    def predict(self, new_data: Any, quantiles: np.ndarray, with_noise: bool) -> pd.DataFrame:
        if new_data is not None:
            raise InputError(
                "predict gives the cells of a new table with the same totals; pass no new_data."
            )
        rows = [
            predict_count(self.marginal(i), total, quantiles)
            if with_noise
            else total * summary_row(self.marginal(i), quantiles)
            for i, total in enumerate(self.spec.totals.flat)
        ]
        return pd.DataFrame(np.array(rows), self.spec.table.stack().index, SUMMARY_COLUMNS)


def _plan(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    p, given = study.probabilities("p"), study.truth["p"]
    if p.ndim != 3:
        raise InputError("The true p must be a table, with a probability for each cell.")
    ones = pd.DataFrame(np.ones(p.shape[1:]))
    if isinstance(given, Mapping | pd.DataFrame):
        ones = 1 + 0 * pd.DataFrame(given)
        p = p.mT if isinstance(given, Mapping) else p  # As in pandas, a mapping holds columns.
    template = contingency(ones, **options).spec
    totals = p.sum((1, 2) if template.over is None else 1 + template.over, keepdims=True)
    if isinstance(given, Dirichlet):
        p, totals = p / totals, totals / totals  # Its shares within a total are Dirichlet too.
    if template.plan == "both" or not np.allclose(totals, 1):
        raise InputError(
            "The true p must sum to 1 over each total that the plan fixes; 'both' has no such p."
        )
    margin = totals.shape[1:]
    steps = study.steps(math.prod(margin)).reshape(-1, *margin)
    totals = np.broadcast_to(steps, (study.simulations, len(steps), *p.shape[1:]))
    tables = draw_table(template.plan, totals, p[:, None], study.rng).cumsum(axis=1).astype(float)

    def score(counts: np.ndarray) -> float:
        return log_bf(replace(template, table=0 * template.table + counts)) if counts.any() else 0.0

    return score_distinct(tables, score), template, {"p": p}


@factory(planner=_plan)
def contingency(
    table: pd.DataFrame | ArrayLike,
    *,
    sampling: str = "joint",
    prior: Dirichlet | None = None,
    estimation_prior: Dirichlet | None = None,
    check_totals: bool = True,
) -> pm.Model:
    """Model a two-way table of counts, to test the hypothesis ``"independence"``.

    Parameters
    ----------
    table : DataFrame or array-like
        The counts, as ``pandas.crosstab`` gives them.
    sampling : {"joint", "poisson", "rows", "columns", "both"}
        What the study fixed: the total, nothing, the row totals, the column totals, or, in a
        2 × 2 table, both margins.
    prior : Dirichlet, optional
        For the evidence and Bayes factors. ``Dirichlet(1)`` by default, as in R's BayesFactor.
    estimation_prior : Dirichlet, optional
        For estimates, probabilities and predictions. It is ``prior``, if that is given. Otherwise
        it is ``Dirichlet(1)`` too, unless a count in every cell would take over half a standard
        deviation from a share. The data then choose a lower concentration.
    check_totals : bool
        Whether to refuse a row or column that is the sum of all the others. Turn it off for a
        table that adds up by chance.

    Returns
    -------
    pymc.Model
        With the variable ``p`` (dimensions ``row`` and ``column``). It sums to 1 over the table,
        or over each row or column whose total is fixed.

    Notes
    -----
    The prior is on all the cells, or on each row or column whose total is fixed. Under
    ``"poisson"`` the expected total also has a Gamma prior, and under ``"both"`` the cells' prior
    is conditioned on the margins.

    An empty row or column is kept, with a `DataWarning`, because it changes the Bayes factor.
    Totals are found by their arithmetic, whatever their name or place, among three or more rows or
    columns. Labels that look like one word typed in two ways are refused, unless they are a
    ``CategoricalIndex``. In a frame with no index, such as one of polars, a first column of words
    holds the rows' labels.

    In a report, Cramér's V has a uniform prior of its own and the likelihood of Pearson's χ²,
    because the prior on the cells all but rules out a weak association.

    Examples
    --------
    >>> students = bm.datasets.load("hair_eye_color")
    >>> table = students.pivot_table("count", "eye", "sex", aggfunc="sum")
    >>> round(bm.fit(bm.contingency(table)).bayes_factor("independence").value, 1)
    87.6
    """
    plan = choice(_SYNONYMS.get(str(sampling), sampling), "sampling", list(PLANS))
    counts = two_way_counts(table, check_totals)
    cells = counts.to_numpy()
    total = cells.sum()
    if not total:
        raise InputError("The table has no counts.")
    if plan == "both" and (counts.shape != (2, 2) or total > _MAX_TOTAL):
        raise InputError(
            f"With both margins fixed the table must be 2 × 2, with at most {_MAX_TOTAL:,} "
            "counts. Otherwise use sampling='rows'."
        )
    note = ""
    if not (cells.any(axis=0).all() and cells.any(axis=1).all()):
        names = [counts.index.name or "the rows", counts.columns.name or "the columns"]
        note = empty_levels(counts.stack().rename_axis(names))
        warn(note)
    if estimation_prior is None:
        estimation_prior = yielding_prior(cells, _OVER.get(plan)) if prior is None else prior
    prior = Dirichlet(1) if prior is None else prior
    alpha, own = (concentrations(each, counts.shape) for each in (prior, estimation_prior))
    spec = Contingency(counts, plan, alpha, own, repr(prior), note)
    return build(spec, prior=prior, estimation_prior=estimation_prior)
