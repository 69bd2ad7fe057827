"""Random terms as columns: whose effects vary, and over which levels.

Terms are written as in lme4, and coded so that no answer depends on an origin, a unit or the order
of some levels. A covariate is centred, and a factor has orthonormal contrasts, wherever the term
also holds what lies beneath them: in ``(x | g)`` that is the intercept. In ``(0 + x | g)`` the
groups agree at x = 0, so x stays as it is, and in ``(0 + f | g)`` each level has a column.
"""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from bayesmodels.errors import InputError, warn
from bayesmodels.inputs.coding import require_small
from bayesmodels.inputs.formula_text import Product, RandomFormula
from bayesmodels.inputs.formulas import Design
from bayesmodels.inputs.frames import without_blank_text
from bayesmodels.inputs.options import listing
from bayesmodels.inputs.variables import Factor, Values, Variable, as_array
from bayesmodels.numerics.arrays import Array

INTERCEPT = "Intercept"
UNNAMED = -1
"""The code of a new row that does not say which group it is in."""
MAX_CORRELATED = 12
"""A correlated term of so many columns has 78 variances and correlations."""
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?id|(subj(ect)?|participant|patient|person|item)[\W_]?(id|no|nr|number)?)"
    r"|.*[a-z](ID|Id)"
)


@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor: each combination of some columns' values that occurs is a level."""

    columns: tuple[str, ...]
    codes: Array
    """The level of each row."""
    values: tuple[pd.Categorical, ...]
    """For each column, its value at each level."""

    @classmethod
    def of(cls, factors: Mapping[str, pd.Categorical]) -> Self:
        """Cross some columns, which have no gaps."""
        codes = np.zeros(1, dtype=np.intp)
        for factor in factors.values():
            crossed = codes * len(factor.categories) + factor.codes
            _, first, codes = np.unique(crossed, return_index=True, return_inverse=True)
        return cls(tuple(factors), codes, tuple(factor[first] for factor in factors.values()))

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def count(self) -> int:
        """The number of levels."""
        return len(self.values[0])

    @cached_property
    def labels(self) -> list[str]:
        return [":".join(map(str, level)) for level in zip(*self.values, strict=True)]

    @cached_property
    def sizes(self) -> Array:
        """The number of rows at each level."""
        return np.bincount(self.codes)

    def by_level(self, values: Array) -> Array | None:
        """Return the one value that the rows of each level have, or None if some differ."""
        found = np.empty((self.count, *values.shape[1:]), values.dtype)
        found[self.codes] = values
        return found if np.array_equal(found[self.codes], values) else None

    def codes_in(self, frame: pd.DataFrame) -> Array:
        """Find the level of new rows. New levels are numbered from `count`; see also `UNNAMED`."""
        if not set(self.columns) <= set(frame.columns):
            return np.full(len(frame), UNNAMED)
        parts = [
            _positions(frame[name], known.categories)
            for name, known in zip(self.columns, self.values, strict=True)
        ]
        levels = np.column_stack([known.codes for known in self.values])
        rows = np.column_stack(parts)
        # The fitted levels come first, so they keep their numbers.
        codes, _ = pd.MultiIndex.from_arrays(np.vstack([levels, rows]).T).factorize()
        return np.where((rows == UNNAMED).any(axis=1), UNNAMED, codes[self.count :])


def _positions(given: pd.Series, known: pd.Index) -> Array:
    """Number labels by their places among the known ones, and the others from there on.

    A label that is a known one typed otherwise, as "308" is 308, must not become a new group.
    """
    codes, labels = pd.factorize(without_blank_text(given).astype(object))
    exact = {label: place for place, label in enumerate(known)}
    loose = {_as_typed(label): place for label, place in exact.items()}
    fresh = itertools.count(len(known))
    places = [
        exact[label] if label in exact else loose.setdefault(_as_typed(label), next(fresh))
        for label in labels
    ]
    return np.array([*places, UNNAMED])[codes]


def _as_typed(label: object) -> str:
    if isinstance(label, Real) and float(label).is_integer():
        return str(math.floor(label))
    return " ".join(str(label).split()).casefold()


@dataclass(frozen=True, eq=False)
class Coded:
    """One variable's share of a component: (values · weights − centre) / scale."""

    variable: Variable
    name: str
    column_names: tuple[str, ...]
    weights: Array
    """A row for each level of a factor, or for each column of numbers."""
    centre: float = 0.0
    scale: float = 1.0
    unit: float = 1.0
    """What a reported effect is multiplied by to be that of the coded column."""

    def apply(self, values: Values) -> Array:
        """Code the variable's values."""
        if isinstance(values, Factor):
            return self.weights[values.values.codes]
        numbers = as_array(values).reshape(-1, len(self.weights))
        return (numbers @ self.weights - self.centre) / self.scale


@dataclass(frozen=True, eq=False)
class Component:
    """Columns whose effects share one standard deviation: a slope, or a factor's contrasts."""

    parts: tuple[Coded, ...]

    @property
    def name(self) -> str:
        return ":".join(part.name for part in self.parts) or INTERCEPT

    @cached_property
    def column_names(self) -> list[str]:
        names = itertools.product(*(part.column_names for part in self.parts))
        return [":".join(each) or INTERCEPT for each in names]

    @property
    def width(self) -> int:
        return len(self.column_names)

    @property
    def unit(self) -> float:
        """The standardised effect that a reported effect of 1 amounts to.

        Slopes are reported per unit of their covariate, and contrasts as differences of levels.
        """
        return math.prod(part.unit for part in self.parts)

    def columns(self, values: Mapping[Variable, Values], rows: int) -> Array:
        """Multiply out the parts, row by row."""
        matrix = np.ones((rows, 1))
        for part in self.parts:
            coded = part.apply(values[part.variable])
            matrix = (matrix[:, :, None] * coded[:, None]).reshape(rows, -1)
        return matrix


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Effects that each level of a grouping factor draws from one normal distribution."""

    grouping: Grouping
    components: tuple[Component, ...]
    is_correlated: bool
    matrix: Array
    """The standardised columns of the components, side by side."""

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    @property
    def size(self) -> int:
        """The number of effects."""
        return self.grouping.count * self.width

    @property
    def column_names(self) -> list[str]:
        return [name for component in self.components for name in component.column_names]

    @cached_property
    def owners(self) -> Array:
        """The component that each column belongs to."""
        return np.repeat(np.arange(len(self.components)), [c.width for c in self.components])

    @cached_property
    def units(self) -> Array:
        """`Component.unit`, by column."""
        return np.array([component.unit for component in self.components])[self.owners]

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The rows and columns of the effects' covariance that need not be 0."""
        is_free = np.eye(self.width, dtype=bool) | self.is_correlated
        rows, columns = np.nonzero(is_free)
        return rows, columns

    @property
    def variables(self) -> list[Variable]:
        """What the slopes are computed from."""
        return list(dict.fromkeys(p.variable for c in self.components for p in c.parts))

    def label(self, name: str) -> str:
        """Name a component or a column together with its grouping factor."""
        return self.grouping.name if name == INTERCEPT else f"{name}|{self.grouping.name}"

    def only(self, components: Sequence[int], is_correlated: bool) -> Self:
        """Keep some of the components."""
        matrix = self.matrix[:, np.isin(self.owners, components)]
        return replace(
            self,
            components=tuple(self.components[j] for j in components),
            is_correlated=is_correlated and matrix.shape[1] > 1,
            matrix=matrix,
        )

    def new_rows(self, design: Design, frame: pd.DataFrame) -> Array:
        """Code new rows as `matrix` codes the fitted ones."""
        values = design.evaluate_new(self.variables, frame)
        matrix = np.hstack([c.columns(values, len(frame)) for c in self.components])
        if not np.isfinite(matrix).all():
            raise InputError(f"A slope of {self.grouping.name!r} is undefined in new_data.")
        return matrix


def sparse_columns(values: Array, places: Array, width: int) -> sparse.csr_array:
    """Make the matrix in which each row has its ``values`` at its ``places``."""
    starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), places.ravel(), starts), shape=(len(values), width))


def read_random_terms(design: Design) -> tuple[RandomTerm, ...]:
    """Code the random terms of a design, and refuse those that no data could inform."""
    values, rows = design.random_values, len(design.response)
    groupings: dict[frozenset[Variable], Grouping] = {}
    terms = []
    for formula in design.parsed.random:
        key = frozenset(formula.groups)
        if key not in groupings:
            groupings[key] = _grouping(formula, values)
        components = _components(formula, values, groupings[key])
        widths = {component.name: component.width for component in components}
        require_small(widths, rows)
        _require_few_correlations(formula, sum(widths.values()))
        matrix = np.hstack([component.columns(values, rows) for component in components])
        is_correlated = formula.is_correlated and matrix.shape[1] > 1
        terms.append(RandomTerm(groupings[key], components, is_correlated, matrix))
    _require_distinct(terms)
    return tuple(terms)


def _grouping(formula: RandomFormula, values: Mapping[Variable, Values]) -> Grouping:
    factors = {
        variable.columns[0]: found.values
        for variable in formula.groups
        if isinstance(found := values[variable], Factor)
    }
    grouping = Grouping.of(factors)
    if grouping.count < 2:
        raise InputError(
            f"The grouping factor {grouping.name!r} has only one level in these rows, so nothing "
            f"can vary over it. Remove {formula.text}."
        )
    return grouping


def _components(
    formula: RandomFormula, values: Mapping[Variable, Values], grouping: Grouping
) -> tuple[Component, ...]:
    products: list[Product] = [(), *formula.terms] if formula.has_intercept else [*formula.terms]
    present = set(map(frozenset, products))
    # Without an intercept, the first factor has a column for each level, and so stands in for one.
    lone = [p for p in products if len(p) == 1 and isinstance(values[p[0]], Factor)]
    spanning = lone[0] if lone and not formula.has_intercept else None
    if spanning:
        present.add(frozenset())
    components: list[Component] = []
    for product in products:
        choices = []
        for variable in product:
            is_relative = product != spanning and frozenset(product) - {variable} in present
            found = values[variable]
            _require_usable(variable, found, grouping, is_relative)
            coder = _factor_codes if isinstance(found, Factor) else _covariate_codes
            choices.append(coder(variable, found, is_relative))  # type: ignore[arg-type]
        components += map(Component, itertools.product(*choices))
    return tuple(components)


def _factor_codes(variable: Variable, factor: Factor, as_contrasts: bool) -> list[Coded]:
    """Code a factor as Helmert's contrasts, which share a component, or else level by level."""
    levels, name = factor.values.categories, variable.name
    require_small({name: len(levels)}, len(factor.values))
    if not as_contrasts:
        names = [f"{name}[{level}]" for level in levels]
        picks = np.eye(len(levels))[:, :, None]
        return [Coded(variable, n, (n,), pick) for n, pick in zip(names, picks, strict=True)]
    names = [f"{name}[{level} vs earlier]" for level in levels[1:]] if len(levels) > 2 else [name]
    # With orthonormal contrasts, a difference of two levels has √2 times the effects' sd.
    contrasts = -linalg.helmert(len(levels)).T
    return [Coded(variable, name, tuple(names), contrasts, unit=math.sqrt(0.5))]


def _covariate_codes(variable: Variable, values: Values, is_centred: bool) -> list[Coded]:
    """Give each column of numbers a root mean square of 1."""
    names = [variable.name]
    if isinstance(values, dict):
        names = [f"{variable.name}[{key}]" for key in values]
    numbers = as_array(values).reshape(-1, len(names))
    codes = []
    for name, column, pick in zip(names, numbers.T, np.eye(len(names)), strict=True):
        centre = float(column.mean()) if is_centred else 0.0
        scale = float(np.sqrt(np.mean((column - centre) ** 2)))
        if not scale:
            raise InputError(f"{name!r} is constant in these rows, so it has no slope to vary.")
        codes.append(Coded(variable, name, (name,), pick[:, None], centre, scale, scale))
    return codes


def _require_usable(
    variable: Variable, values: Values, grouping: Grouping, is_relative: bool
) -> None:
    numbers = as_array(values)
    if not np.isfinite(numbers).all():
        raise InputError(
            f"{variable.name!r} is infinite or undefined in some rows. A log or root of a value "
            "outside its range is the usual cause."
        )
    if is_relative and grouping.by_level(numbers) is not None:
        raise InputError(
            f"{variable.name!r} never changes within a level of {grouping.name!r}, so a level has "
            "no slope of its own for it. Keep it among the fixed terms, and take it out of the "
            "random one. The grouping factor goes on the right of the bar: (x | group)."
        )


def _require_few_correlations(formula: RandomFormula, width: int) -> None:
    if formula.is_correlated and width > MAX_CORRELATED:
        raise InputError(
            f"{formula.text} has {width} correlated effects for each level, and the limit is "
            f"{MAX_CORRELATED}. Write || for independent ones, or keep fewer slopes."
        )


def _require_distinct(terms: Iterable[RandomTerm]) -> None:
    """Refuse one effect that varies twice over the same groups, under whatever names."""
    for first, second in itertools.combinations(terms, 2):
        one, other = first.grouping, second.grouping
        if one.count != other.count or one.by_level(other.codes) is None:
            continue
        shared = {c.name for c in first.components} & {c.name for c in second.components}
        if shared and one is other:
            raise InputError(
                f"Two random terms let {listing(sorted(shared))} vary over {one.name!r}. A term "
                f"has an intercept unless it says 0, as (0 + x | {one.name}) does. Keep one."
            )
        if shared:
            raise InputError(
                f"{one.name!r} and {other.name!r} divide the rows into the same groups, so their "
                "variances cannot be told apart. Keep one of them."
            )


def require_replicates(terms: Iterable[RandomTerm]) -> None:
    """Refuse effects that could take the place of a residual with a free variance."""
    for term in terms:
        name, largest = term.grouping.name, term.grouping.sizes.max()
        if largest == 1:
            raise InputError(
                f"The grouping factor {name!r} has only one row at each level, so its variance "
                "cannot be told from the residual one. Remove its random term, or give the data "
                "in long form, with a row for each measurement."
            )
        if largest <= term.width:
            raise InputError(
                f"Each level of {name!r} has {term.width} random effects and no more rows than "
                "that, so their variances cannot be told from the residual one. Remove the "
                "highest slope, or give the single trials in place of their means."
            )


def warn_of_identifiers(design: Design, terms: Iterable[RandomTerm]) -> None:
    """Warn of whole numbers that are fitted as a covariate, but seem only to label some units."""
    groups = {name for term in terms for name in term.grouping.columns}
    slopes = [variable for formula in design.parsed.random for variable in formula.slopes]
    for variable in dict.fromkeys([*design.parsed.predictors, *slopes]):
        name = variable.name
        is_suspect = variable.code is None and (name in groups or _IDENTIFIER.fullmatch(name))
        if not is_suspect or isinstance(design.sample[name].dtype, pd.CategoricalDtype):
            continue
        numbers = design.frame[name].to_numpy(dtype=float)
        if (numbers % 1 == 0).all() and (count := len(np.unique(numbers))) > 2:
            advice = f"If it labels groups, write C({variable.text}) or (1 | {variable.text})."
            if name in groups:
                advice = "It has a random term already, so drop it from the fixed ones."
            elif count == len(numbers):
                advice = "If it only labels the rows, leave it out of the formula."
            warn(
                f"{name!r} looks like an identifier, but it holds numbers, so it is fitted as a "
                f"covariate with one slope. {advice} If a trend is meant, write I({variable.text})."
            )
