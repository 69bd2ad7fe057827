"""The columns of an ANOVA, the blocks of its prior, and the random terms that ``subject=`` adds.

A factor's effects are deviations that sum to 0, whatever the sizes of its cells, and a covariate is
centred. So the intercept is the grand mean, and a main effect beneath an interaction is the average
over the other factors. No answer then depends on the order of the levels, or on an origin.
"""

import functools
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayesmodels.errors import InputError
from bayesmodels.inputs.coding import Coding, require_small, term_widths, terms_of
from bayesmodels.inputs.formula_text import Product, RandomFormula
from bayesmodels.inputs.formulas import Design, formula_for, read_design
from bayesmodels.inputs.frames import as_frame
from bayesmodels.inputs.options import suggestion
from bayesmodels.inputs.random_terms import Grouping, sparse_columns
from bayesmodels.inputs.terms import Term
from bayesmodels.inputs.variables import Factor, Values, Variable, as_array
from bayesmodels.models.anova.scales import Names, scale_of, usual
from bayesmodels.models.mixed.priors import Block
from bayesmodels.models.mixed.products import block_roots
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.least_squares import LeastSquares
from bayesmodels.priors import TermScales

COVARIATES = "(covariates)"
"""The name of the block that all the terms with a covariate share."""
# Slopes must leave the residual so many degrees of freedom for each subject. A few repeated rows
# would otherwise decide σ, and with it the scale of every prior.
_MIN_RESIDUAL_DF = 0.5
# A direction of a subject's columns with less than this share of the largest square is rounding.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class EffectCoding(Coding):
    """A factor has a column for each level but the last, which is −1 in all of them."""

    values: Mapping[Variable, Values] = field(kw_only=True, repr=False)
    """Those of the fitted rows."""

    @functools.cached_property
    def centres(self) -> dict[Variable, Array]:
        """The means of the covariates."""
        numbers = {v: found for v, found in self.values.items() if not isinstance(found, Factor)}
        return {variable: as_array(found).mean(axis=0) for variable, found in numbers.items()}

    def new_rows(
        self, values: Mapping[Variable, Values], rows: int, terms: Collection[Term]
    ) -> tuple[Array, dict[str, Array]]:
        coded = {}
        for variable, found in values.items():
            if isinstance(found, Factor):
                coded[variable] = _deviations(len(found.values.categories))[:, found.values.codes]
            else:
                coded[variable] = (as_array(found) - self.centres[variable]).reshape(rows, -1).T
        matrix = np.ones((len(self.all_names), rows))
        for product, term in zip(self.products[1:], self.all_terms, strict=True):
            matrix[list(term.columns)] = functools.reduce(
                lambda left, right: (left[:, None] * right).reshape(-1, rows),
                (coded[variable] for variable in product),
            )
        return matrix.T, {}

    def has_covariate(self, term: Term) -> bool:
        return any(variable.name in term.factors for variable in self.centres)

    def blocks(self, squares: LeastSquares, prior: TermScales) -> tuple[Block, ...]:
        """Give each term of factors orthonormal effects, and the covariates Zellner's g-prior."""
        found, slopes = [], dict[int, float]()
        for product, term in zip(self.products[1:], self.all_terms, strict=True):
            if self.has_covariate(term):
                slopes |= dict.fromkeys(term.columns, scale_of(prior, "covariates", term.name))
                continue
            counts = [len(factor.categories) for factor in _factors(product, self.values).values()]
            roots = (np.linalg.cholesky(np.eye(count - 1) + 1, upper=True) for count in counts)
            rows = np.zeros((len(term.columns), squares.size))
            rows[:, term.columns] = functools.reduce(np.kron, roots)  # type: ignore[arg-type]
            found.append(Block(term.name, rows, scale_of(prior, "fixed", term.name)))
        if slopes:
            # The terms share one g, so a scale of a term's own stretches its slopes.
            scale, columns = usual(prior, "covariates"), list(slopes)
            stretches = np.array(list(slopes.values())) / scale
            rows = np.zeros((len(slopes), squares.size))
            rows[:, columns] = np.linalg.qr(squares.root[1:, columns], mode="r") / stretches
            found.append(Block(COVARIATES, rows / np.sqrt(squares.rows), scale))
        return tuple(found)

    def by_kind(self, terms: Sequence[Term], random: Sequence[str]) -> Names:
        """Sort some fixed terms, and the labels of some random ones, by their kinds of scale."""
        return {
            "fixed": [term.name for term in terms if not self.has_covariate(term)],
            "covariates": [term.name for term in terms if self.has_covariate(term)],
            "random": random,
        }


def _deviations(count: int) -> Array:
    """Return the value of each column, in rows, at each level."""
    return np.hstack([np.eye(count - 1), -np.ones((count - 1, 1))])


def _factors(product: Product, values: Mapping[Variable, Values]) -> dict[str, pd.Categorical]:
    return {v.name: found.values for v in product if isinstance(found := values[v], Factor)}


def _column_names(variable: Variable, values: Values) -> list[str]:
    if isinstance(values, Factor):
        return [f"{variable.name}[S.{level}]" for level in values.values.categories.tolist()[:-1]]
    if isinstance(values, dict):
        return [f"{variable.name}[{key}]" for key in values]
    return [variable.name]


def _code(
    terms: Sequence[Product], has_intercept: bool, values: Mapping[Variable, Values], rows: int
) -> tuple[Array, Coding]:
    if not has_intercept:
        raise InputError(
            "An ANOVA always has a grand mean, so take the 0 or −1 out of the formula. "
            "fit.means gives the mean of each level."
        )
    _require_margins(terms)
    products = ((), *terms)
    for product in terms:
        _require_cells(_factors(product, values))
    require_small(term_widths(products, values), rows, len(values))
    own = {variable: _column_names(variable, found) for variable, found in values.items()}
    names = [
        [":".join(parts) or "Intercept" for parts in itertools.product(*(own[v] for v in product))]
        for product in products
    ]
    all_names = tuple(itertools.chain(*names))
    coding = EffectCoding(products, None, all_names, terms_of(products, names), values=values)
    with np.errstate(all="ignore"):  # Values that are not finite are reported by name.
        return coding.new_rows(values, rows, ())[0], coding


def _require_margins(terms: Sequence[Product]) -> None:
    present = {frozenset(), *map(frozenset, terms)}
    for product in terms:
        for variable in product:
            if frozenset(product) - {variable} not in present:
                names = [v.text for v in product]
                lacking = ":".join(v.text for v in product if v != variable)
                raise InputError(
                    f"The formula has {':'.join(names)} without {lacking}, and an ANOVA needs "
                    f"every term beneath an interaction. Write {' * '.join(names)}. A factor "
                    f"that is nested in another is usually random, as in (1 | {':'.join(names)})."
                )


def _require_cells(factors: Mapping[str, pd.Categorical]) -> None:
    """Refuse an interaction that has a cell with no rows, and name that cell."""
    if len(factors) < 2:
        return
    shape = [len(factor.categories) for factor in factors.values()]
    filled = np.unique(np.ravel_multi_index([f.codes for f in factors.values()], shape))
    if (empty := math.prod(shape) - len(filled)) == 0:
        return
    first = np.append(np.flatnonzero(filled != np.arange(len(filled))), len(filled))[0]
    places = zip(factors.items(), np.unravel_index(first, shape), strict=True)
    cell = ", ".join(f"{name} = {factor.categories[at]}" for (name, factor), at in places)
    raise InputError(
        f"The interaction {':'.join(factors)} has {empty:,} empty cell(s), such as {cell}, so its "
        "effects cannot all be estimated. Drop the interaction, merge levels, or use "
        "bm.regression, which fits the cells that have data."
    )


def read_anova(formula: str, data: pd.DataFrame, subject: str | None, missing: str) -> Design:
    """Apply a formula, and add the random terms of the subjects."""
    frame = as_frame(data, copy=False)
    if isinstance(formula, str) and re.search(r"\bError\s*\(", formula):
        raise InputError(
            "In place of Error(ID / (a * b)), pass subject='ID'. The factors that vary within "
            "subjects are found from the data."
        )
    if subject is not None:
        if not isinstance(subject, str) or subject not in frame.columns:
            raise InputError(
                f"subject={subject!r:.60} is not a column. {suggestion(str(subject), frame)}"
            )
        formula_for(formula, frame)  # Any fault is reported in the user's own text.
        formula = f"{formula} + (1 | {Variable(subject).text})"
    parsed = formula_for(formula, frame)
    if any(subject in variable.columns for variable in parsed.predictors):
        raise InputError(
            f"{subject!r} is both the subject and a fixed term. subject= adds all of its random "
            "terms, so take it out of the formula."
        )
    if any(term.group_columns == (subject,) for term in parsed.random[:-1]):
        raise InputError(
            f"The formula has its own random terms for {subject!r}. Keep either those or subject=."
        )
    plain = [variable.name for variable in parsed.predictors if variable.code is None]
    if flags := [name for name in plain if infer_dtype(frame[name]) == "boolean"]:
        frame = frame.astype(dict.fromkeys(flags, "category"))
    design = read_design(formula, frame, missing=missing, extras={}, takes_random=True, coder=_code)
    return design if subject is None else _with_slopes(design)


def _with_slopes(design: Design) -> Design:
    """Widen the last random term, the subjects' intercept, by their independent slopes."""
    coding, (*others, own) = design.coding, design.parsed.random
    assert isinstance(coding, EffectCoding)
    grouping = Grouping.of(_factors(own.groups, design.random_values))
    if slopes := tuple(_slopes(design, coding, grouping)):
        own = RandomFormula(slopes, True, own.groups, is_correlated=False)
    return replace(
        design,
        parsed=replace(design.parsed, random=(own, *others)),
        random_values={**design.random_values, **{v: coding.values[v] for v in own.slopes}},
    )


def _slopes(design: Design, coding: EffectCoding, grouping: Grouping) -> Iterator[Product]:
    """Yield the terms that vary within subjects, as long as they leave a residual.

    Terms of factors come before those with covariates, and lower orders first. Those of one kind
    and order are taken all or none, so that the order of the formula decides nothing.
    """
    varying = {
        v for v, found in coding.values.items() if grouping.by_level(as_array(found)) is None
    }
    within = {
        product: term
        for product, term in zip(coding.products[1:], design.terms, strict=True)
        if varying.issuperset(product)
    }
    if not within:
        return
    columns = [0, *(j for term in within.values() for j in term.columns)]
    values = design.matrix[:, columns] / np.abs(design.matrix[:, columns]).max(axis=0)
    places = len(columns) * grouping.codes[:, None] + np.arange(len(columns))
    by_subject = sparse_columns(values, places, len(columns) * grouping.count)
    patterns, roots, _ = block_roots(by_subject, len(columns))

    def ranks(products: Sequence[Product]) -> Array:
        chosen = [0, *(j for product in products for j in within[product].columns)]
        squares = np.linalg.svdvals(roots[:, :, np.isin(columns, chosen)]) ** 2
        return np.sum(squares > _NEGLIGIBLE * squares[:, :1], axis=1)[patterns]

    def kind(product: Product) -> tuple[bool, int]:
        return coding.has_covariate(within[product]), len(product)

    taken: list[Product] = []
    for _, alike in itertools.groupby(sorted(within, key=kind), kind):
        present, before = {frozenset(), *map(frozenset, taken)}, ranks(taken)
        offered = [
            product
            for product in alike
            if all(frozenset(product) - {variable} in present for variable in product)
            and np.sum(ranks([*taken, product]) > before) > 1
        ]
        if len(values) - ranks(taken + offered).sum() >= _MIN_RESIDUAL_DF * grouping.count:
            taken += offered
    yield from (product for product in within if product in taken)
