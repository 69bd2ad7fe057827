"""Log-linear models: Poisson GLMs of the cells of a table (Bishop, Fienberg and Holland, 1975).

The log of a cell's mean is a sum of effects of factors and their interactions. A margin that the
study fixed gets a flat prior, which makes inference on the other effects that of the multinomial.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.formulas import Design, read_design
from bayesmodels.inputs.options import listing
from bayesmodels.inputs.tables import cells_of_records, read_cells
from bayesmodels.inputs.terms import Term, find_terms, spelling
from bayesmodels.models.glm.assembly import DEFAULT_PRIOR, GlmPrior, assemble, checked, noting
from bayesmodels.models.glm.checks import predictive_checks
from bayesmodels.models.glm.counts import Poisson
from bayesmodels.models.glm.likelihoods import Outcomes
from bayesmodels.models.glm.links import LOG
from bayesmodels.models.glm.model import Glm
from bayesmodels.models.linear import wording
from bayesmodels.models.linear.plots import cell_residuals
from bayesmodels.numerics.arrays import Draws
from bayesmodels.numerics.logspace import normalised
from bayesmodels.spec.checks import Check
from bayesmodels.spec.factories import factory
from bayesmodels.spec.story import Story, counted, dropped_words, joined

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@factory()
def loglinear(
    formula: str,
    data: pd.DataFrame | pd.Series | ArrayLike,
    *,
    prior: GlmPrior | None = None,
    fixed: str | Iterable[str] = (),
    structural_zeros: str | Sequence[Mapping[str, Hashable]] | ArrayLike | None = None,
    missing: str = "raise",
    check_totals: bool = True,
) -> pm.Model:
    """Model the cells of a table as Poisson counts whose log means add up effects of factors.

    Parameters
    ----------
    formula : str
        A hierarchical formula such as ``"count ~ (a + b + c)**2"``. Every variable on the right
        is a factor. For raw records, leave the left side empty.
    data : DataFrame, Series or array
        Long counts, raw records, a crosstab with named axes, or an array whose axes follow the
        order in which the formula names them. Counts are summed over any other columns, and a
        cell that is absent counts as zero.
    prior : ZellnerSiow, GPrior, Normal, Flat or InverseG, optional
        ``ZellnerSiow(df=3)`` by default, with n the total count.
    fixed : str or sequence of str
        Margins that the design of the study fixed, as terms such as ``"sex"`` or ``"a:b"``.
    structural_zeros : optional
        Cells that cannot occur, which leave the likelihood: a list such as
        ``[{"a": "x", "b": "y"}]``, the name of a boolean column, or a mask shaped like the data.
        A mask with labels is matched by them.
    missing : {"raise", "drop"}
        What to do with rows that lack a level or a count.
    check_totals : bool
        Whether to refuse a level whose counts are the sums of the other levels' counts. Turn it
        off for a table that adds up by chance.

    Returns
    -------
    pymc.Model
        With the variable ``beta`` (dimension ``term``). Each factor's first level is its baseline.

    Notes
    -----
    Levels are sorted, unless the column is categorical. No constant is added to any cell, and a
    positive count in a structural zero is refused. `select` searches the interactions, and keeps
    the main effects and the ``fixed`` terms in every submodel.

    Examples
    --------
    >>> days = bm.datasets.load("airquality_table")
    >>> fit = bm.fit(bm.loglinear("count ~ (ozone + temperature + month)**2", days), seed=1)
    >>> fit.bayes_factor("ozone:month = 0").meaning
    'ozone and month are independent given temperature'
    """
    formula, cells, dropped = read_cells(formula, data, structural_zeros, missing, check_totals)
    design = replace(read_design(formula, cells, missing=missing, extras={}), dropped=dropped)
    _require_hierarchical(design)
    margins = find_terms(fixed, design.terms)
    held = [t for t in design.terms if any(m == t or m.contains(t) for m in margins)]
    terms = (*held, *(term for term in design.terms if term not in held))
    prior = DEFAULT_PRIOR if prior is None else prior
    model = _assembled(design, terms, prior, [t.name for t in margins], [t.name for t in held])
    return build(checked(noting(model, empty_levels(design.response))), prior=prior)


def _assembled(
    design: Design,
    terms: Sequence[Term],
    prior: GlmPrior,
    fixed: Sequence[str],
    held: Sequence[str],
) -> "LogLinear":
    counts = design.response.to_numpy(copy=True)
    ones = np.ones(len(counts))
    outcomes = Outcomes(Poisson(LOG), counts, ones, 0 * ones)
    flat = sum(len(term.columns) for term in terms if term.name in held)
    model = assemble(LogLinear, design, terms, outcomes, prior, counts.sum(), flat)
    return replace(model, fixed=tuple(fixed), held=tuple(held), given_prior=prior)


def empty_levels(counts: pd.Series) -> str:
    """Report the levels that nobody falls in."""
    totals = (counts.groupby(level=i, observed=True).sum() for i in range(counts.index.nlevels))
    empty = [
        f"{listing(total.index[total == 0])} of {total.index.name}"
        for total in totals
        if not total.all()
    ]
    if not empty:
        return ""
    return (
        f"The level(s) {' and '.join(empty)} have no counts. They are kept, which changes the "
        "Bayes factors; remove them if they could not have occurred."
    )


def _require_hierarchical(design: Design) -> None:
    present: set[frozenset[str]] = {term.factors for term in design.terms} | (
        {frozenset()} if design.has_intercept else set()
    )
    for term in design.terms:
        for lower in itertools.combinations(sorted(term.factors), len(term.factors) - 1):
            if frozenset(lower) not in present:
                raise InputError(
                    f"A log-linear model must be hierarchical, but it has {term.name!r} without "
                    f"{':'.join(lower) or 'the intercept'!r}. Write a*b for a + b + a:b."
                )


@dataclass(frozen=True, eq=False)
class LogLinear(Glm):
    """A Poisson GLM whose rows are the cells of a table."""

    fixed: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    """The terms of the fixed margins, and those beneath them."""
    given_prior: GlmPrior = DEFAULT_PRIOR

    @property
    def required_terms(self) -> Sequence[str]:
        return [t.name for t in self.terms if len(t.factors) == 1 or t.name in self.held]

    def describe(self) -> dict[str, str]:
        counts, design = self.design.response, self.design
        cells = np.prod([design.sample[name].cat.categories.size for name in design.sample])
        data = f"{counts.sum():,.0f} counts in {len(counts):,} cells ({(counts == 0).sum()} empty)"
        if cells > len(counts):
            data += f"; {cells - len(counts)} structural zeros"
        if design.dropped:
            data += f"; {design.dropped} rows dropped for missing values"
        plan = (
            f"the margin(s) {' and '.join(self.fixed)} fixed" if self.fixed else "no margin fixed"
        )
        model = f"log-linear, {design.formula(self.design_terms)}; Poisson sampling with {plan}"
        return super().describe() | {"Model": model, "Data": data}

    def story(self) -> Story:
        design, terms, counts = self.design, self.design_terms, self.design.response
        highest = [term for term in terms if not any(other.contains(term) for other in terms)]
        margins = joined(wording.term_names(design, highest).values())
        fixed = f", with the totals of {joined(self.fixed).replace(':', ' × ')} fixed,"
        # Between two factors' treatment contrasts, the exponential is the ratio of cross products.
        pairs = [term for term in terms if len(term.factors) == 2]
        names = wording.coefficient_names(design, terms)
        names |= wording.coefficient_names(design, pairs, "odds ratio")
        return replace(
            super().story(),
            model=f"a hierarchical log-linear model of {margins}{fixed if self.fixed else ''}",
            data=f"{counted(counts.sum(), 'count')} in {counted(len(counts), 'cell')}"
            + dropped_words(design.dropped),
            names={f"beta[{column}]": name for column, name in names.items()},
            effects=[
                f"beta[{design.columns[j]}]" for t in terms if len(t.factors) > 1 for j in t.columns
            ],
        )

    def restrict(self, equalities: Region) -> Self:
        held = [
            t.name
            for t in self.terms
            if t.name in self.held and np.isin(t.columns, equalities.involved).any()
        ]
        if held:
            raise InputError(f"{listing(held)} belongs to a fixed margin, so it is in every model.")
        return super().restrict(equalities)

    def first_n(self, outcomes: Any) -> tuple[int, Callable[[int], "LogLinear"]]:
        """Every step has all the cells, and scales the prior to its own counts."""
        design, cells = self.design, self.design.response
        places = cells_of_records(outcomes, cells)

        def first(count: int) -> LogLinear:
            counts = 0 * cells + np.bincount(places[:count], minlength=len(cells))
            parts = self.design_terms, self.given_prior, self.fixed, self.held
            return checked(_assembled(replace(design, response=counts), *parts))

        return len(places), first

    def replicate(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
        cells = super().replicate(values, rng).reset_index(drop=True)
        name = self.design.response.name
        if len(self.fixed) > 1:
            raise InputError("Tables with several separate fixed margins cannot be simulated.")
        if self.fixed:
            margin = list(find_terms(self.fixed, self.terms)[0].factors)
            logs = self.matrix @ values["beta"]
            for places in cells.groupby(margin, observed=True).indices.values():
                cells.loc[places, name] = rng.multinomial(
                    self.outcomes.y[places].sum(), normalised(logs[places])
                )
        return cells

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        """A table has no other family to turn to."""
        return predictive_checks(self.outcomes, self.matrix, self.gathered(draws), rng)

    @property
    def plot_kinds(self) -> Sequence[str]:
        return ("residuals",)

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        means = np.exp(self.matrix @ draws["beta"][:: 1 + len(self.matrix) // 500].T).mean(axis=1)
        return cell_residuals(
            (self.design.response - means) / np.sqrt(means), "the model", **options
        )

    def meaning(self, region: Region) -> str:
        zeroed = set(region.involved)
        if len(region.inequalities) or len(region) != len(zeroed) or region.lower.any():
            return ""
        removed = [term for term in self.terms if zeroed.issuperset(term.columns)]
        if sum(len(term.columns) for term in removed) != len(zeroed):
            return ""
        lowest = [term for term in removed if not any(term.contains(other) for other in removed)]
        return "; ".join(self._without(term) for term in lowest)

    def _without(self, term: Term) -> str:
        names = [
            spelling(name)[0] if name.startswith("C(") else name for name in term.name.split(":")
        ]
        if len(term.factors) == 1:
            return f"the levels of {term.name} are equally likely"
        if len(term.factors) > 2:
            *first, last = names
            return f"the association of {joined(first)} is the same at every level of {last}"
        others = [t.name for t in self.terms if len(t.factors) == 1 and not term.contains(t)]
        given = f" given {joined(others)}" if others else ""
        return f"{joined(names)} are independent{given}"
