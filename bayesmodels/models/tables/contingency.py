"""Two-way tables, with the exact Bayes factors of Gunel and Dickey (1974)."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import scipy
from scipy import special

from bayesmodels.errors import DataWarning, InputError, UndefinedBayesFactor
from bayesmodels.inputs.options import choice
from bayesmodels.inputs.parameters import Parameters
from bayesmodels.inputs.regions import Region
from bayesmodels.inputs.tables import two_way_counts
from bayesmodels.models.abilities import Estimates, Test
from bayesmodels.models.factory import build, data
from bayesmodels.models.family import ExactFamily
from bayesmodels.models.posterior import SUMMARY_COLUMNS, Draws, summary_row
from bayesmodels.models.proportions.classical import classical_proportions
from bayesmodels.models.proportions.posterior import predict_count
from bayesmodels.models.provenance import Improper, Observations
from bayesmodels.models.recipes import factory
from bayesmodels.models.tables.dirichlet import (
    DirichletPosterior,
    Over,
    concentrations,
    log_dirichlet_mean,
)
from bayesmodels.models.tables.loglinear import empty_levels
from bayesmodels.numerics.logspace import Estimate, log_sum
from bayesmodels.priors import Dirichlet
from bayesmodels.sampling.structure import setting

_PLANS = {
    "poisson": "nothing fixed",
    "joint": "the total fixed",
    "rows": "the row totals fixed",
    "columns": "the column totals fixed",
    "both": "both margins fixed",
}
_SYNONYMS = {"fixed-rows": "rows", "fixed_rows": "rows", "hypergeometric": "both"}
_LARGEST_MARGIN = 10**7


@factory()
def contingency(table: Any, *, sampling: str = "joint", prior: Any = None) -> pm.Model:
    """Model a two-way table of counts, to test the hypothesis ``"independence"``.

    Parameters
    ----------
    table : DataFrame or array-like
        The counts, as ``pandas.crosstab`` gives them.
    sampling : {"joint", "poisson", "rows", "columns", "both"}
        What the study fixed: the total, nothing, the row totals, the column totals, or, in a
        2 × 2 table, both margins.
    prior : Dirichlet, optional
        ``Dirichlet(1)`` by default.

    Returns
    -------
    pymc.Model
        With the variable ``p`` (dimensions ``row`` and ``column``). It sums to 1 over the table,
        or over each row or column whose total is fixed.

    Examples
    --------
    >>> students = bm.datasets.load("hair_eye_color")
    >>> table = students.pivot_table("count", "eye", "sex", aggfunc="sum")
    >>> round(bm.fit(bm.contingency(table)).bayes_factor("independence").value, 1)
    87.6
    """
    plan = choice(_SYNONYMS.get(str(sampling), sampling), "sampling", list(_PLANS))
    counts, prior = two_way_counts(table), Dirichlet(1) if prior is None else prior
    total = counts.to_numpy().sum()
    if not total:
        raise InputError("The table has no counts.")
    if plan == "both" and (counts.shape != (2, 2) or total > _LARGEST_MARGIN):
        raise InputError(
            f"With both margins fixed the table must be 2 × 2, with at most {_LARGEST_MARGIN:,} "
            "counts. Otherwise use sampling='rows'."
        )
    for name in "index", "columns":
        labels = [
            ", ".join(map(str, k)) if isinstance(k, tuple) else k for k in getattr(counts, name)
        ]
        counts = counts.set_axis(labels, axis=name)
    if note := empty_levels(counts.stack()):
        warnings.warn(note, DataWarning, stacklevel=3)
    return build(Contingency(counts, plan, concentrations(prior, counts.shape), repr(prior), note))


@dataclass(frozen=True, eq=False)
class Contingency(ExactFamily):
    """Under the Poisson plan the expected total is Gamma(Σ alpha, Σ alpha / n), apart from p."""

    table: pd.DataFrame
    plan: str
    alpha: np.ndarray
    label: str
    note: str

    @cached_property
    def counts(self) -> np.ndarray:
        return self.table.to_numpy(copy=True)

    @property
    def over(self) -> Over:
        return {"rows": 1, "columns": 0}.get(self.plan)

    @cached_property
    def totals(self) -> np.ndarray:
        """For each cell, the total of the counts that its probability is a share of."""
        return np.broadcast_to(self.counts.sum(self.over, keepdims=True), self.counts.shape)

    @property
    def rate(self) -> float:
        return float(self.alpha.sum() / self.counts.sum())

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
        given = np.array([list(_PLANS).index(self.plan), *self.counts.shape])
        return Observations.of([self.counts], is_discrete=True, given=given)

    @property
    def improper(self) -> frozenset[Improper]:
        return frozenset()

    def describe(self) -> dict[str, str]:
        total = f"; Gamma({self.alpha.sum():g}, rate {self.rate:.4g}) on the expected total"
        rows, columns = self.counts.shape
        return {
            "Model": f"two-way table, sampled with {_PLANS[self.plan]}",
            "Data": f"{self.counts.sum():,.0f} counts in {rows} rows and {columns} columns",
            "Prior": self.label + (total if self.plan == "poisson" else ""),
        } | ({"Note": self.note} if self.note else {})

    def declare(self, model: pm.Model) -> None:
        dims = ("column", "row") if self.over == 0 else ("row", "column")
        counts = data(model, "counts_data", self.observed["counts"])
        if self.over == 1:
            p = vectors = pm.Dirichlet("p", setting(self.alpha), dims=dims)
        else:
            vectors = pm.Dirichlet(
                "p_vector", setting(self.alpha.T if self.over == 0 else self.alpha.ravel())
            )
            matrix = vectors.T if self.over == 0 else vectors.reshape(self.alpha.shape)
            p = pm.Deterministic("p", matrix, dims=("row", "column"))
        if self.plan == "poisson":
            total = pm.Gamma("total", setting(self.alpha.sum()), setting(self.rate))
            pm.Poisson("counts", total * p, observed=counts, dims=dims)
        else:
            trials = data(model, "totals", np.array(self.observed["counts"].sum(axis=-1)))
            pm.Multinomial(
                "counts", trials, vectors, observed=counts, dims=None if self.over is None else dims
            )

    @cached_property
    def posterior(self) -> "TablePosterior":
        return TablePosterior(self.parameters, self.alpha + self.counts, self.over, self)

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
        n = self.counts.sum()
        ways = -np.log(n) - special.betaln(n, shape)
        return float(ways - shape * np.log1p(1 / self.rate) - n * np.log1p(self.rate))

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

    def restrict(self, equalities: Region) -> Self:
        raise InputError("The one equality that a two-way table can test is 'independence'.")

    def prior_probability(self, inequalities: Region) -> Estimate:
        if self.plan == "both":
            raise InputError("With both margins fixed, only 'independence' can be tested.")
        return DirichletPosterior(self.parameters, self.alpha, self.over).probability(inequalities)

    def classical(self, null: Region | None, levels: np.ndarray, **options: Any) -> Estimates:
        if null is not None:
            raise InputError("The classical test of a two-way table is that of 'independence'.")
        cells = self.counts.ravel(), self.totals.ravel()
        found = classical_proportions(self.parameters.labels, *cells, None, levels, **options)
        log = (
            self._log_ways(self.over) + special.xlogy(self.counts, self.counts / self.totals).sum()
        )
        if self.plan == "poisson":
            log += scipy.stats.poisson.logpmf(self.counts.sum(), self.counts.sum())
        return Estimates(found.method, found.table, float(log))

    def test_independence(self) -> Test:
        """Use Fisher's exact test for a 2 × 2 table, and Pearson's χ² for a larger one."""
        counts = self.counts[self.counts.any(axis=1)][:, self.counts.any(axis=0)]
        if counts.shape == (2, 2):
            return Test("Fisher's exact test", float(scipy.stats.fisher_exact(counts).pvalue))
        found = scipy.stats.chi2_contingency(counts, correction=False)
        return Test("Pearson's χ² test", float(found.pvalue), float(found.statistic), (found.dof,))


@dataclass(frozen=True, eq=False)
class TablePosterior(DirichletPosterior):
    """The posterior of a two-way table."""

    family: Contingency

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        draws = super().draw(rng, size)
        if self.over != 1:
            draws["p_vector"] = draws["p"].mT if self.over == 0 else draws["p"].reshape(size, -1)
        if self.family.plan == "poisson":
            draws["total"] = rng.gamma(self.alpha.sum(), 1 / (1 + self.family.rate), size)
        return draws

    def predict(self, new_data: Any, levels: np.ndarray, with_noise: bool) -> pd.DataFrame:
        if new_data is not None:
            raise InputError(
                "predict gives the cells of a new table with the same totals; pass no new_data."
            )
        rows = [
            predict_count(self.marginal(i), total, levels)
            if with_noise
            else total * summary_row(self.marginal(i), levels)
            for i, total in enumerate(self.family.totals.flat)
        ]
        return pd.DataFrame(np.array(rows), self.family.table.stack().index, SUMMARY_COLUMNS)
