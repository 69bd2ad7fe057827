"""The tables of marginal means, of their contrasts, and of average effects.

Among k means, any two are equal with the prior probability 0.5^(2/k), which leaves one chance in
two that all are equal (Westfall, Johnson and Utts, 1997, "A Bayesian perspective on the Bonferroni
adjustment", Biometrika 84). It changes the prior odds of a contrast, and not its Bayes factor.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import special

from bayesmodels.errors import InputError, warn
from bayesmodels.hypotheses.expressions import cancelling_sum
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.hypotheses import UNRESTRICTED, Constrained
from bayesmodels.inference.quantities import Source, by_median_if_no_mean, summarise
from bayesmodels.inputs.options import choice, listing, suggestion
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.priors import EffectSize
from bayesmodels.sampling.engine import Integral
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.settings import Settings, Stream
from bayesmodels.spec.responses import KINDS, ContrastTest, Groups, Input, Response

# All the pairs of 100 means. Each row of a sampled fit holds a value for every draw.
MAX_CONTRASTS = 5000

type Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class _Cells:
    """A response's marginal means on the scale of the link, by stratum and then by level."""

    response: Response
    factors: dict[str, list[Hashable]]
    strata: dict[str, list[Hashable]]
    rows: Array
    shift: float


def means(
    fitted: Fitted, factor: Names, by: Names, at: Mapping[str, Any] | None, quantiles: Array
) -> pd.DataFrame:
    """Tabulate the marginal means on the scale of the response."""
    tables = {}
    for cells in _cells(fitted, "means", factor, by, at):
        response = cells.response
        tables[response.name] = summarise(
            _source(fitted, response),
            response.means(cells.rows, cells.shift),
            _index(cells.strata | cells.factors),
            quantiles,
            is_bounded=response.is_probability,
        )
    return _stacked(fitted, tables)


def contrasts(
    fitted: Fitted,
    factor: Names,
    by: Names,
    at: Mapping[str, Any] | None,
    kind: str,
    prior: EffectSize | None,
    quantiles: Array,
) -> pd.DataFrame:
    """Tabulate each pair of marginal means, with the evidence that they differ."""
    chosen = EffectSize() if prior is None else prior
    if not isinstance(chosen, EffectSize) or chosen != EffectSize(chosen.scale):
        raise InputError(
            f"The prior of a contrast is EffectSize(scale), a Cauchy about 0, not {prior!r:.80}."
        )
    tables, known = {}, dict[tuple[object, bytes], Integral]()
    for cells in _cells(fitted, "contrasts", factor, by, at):
        response = cells.response
        _require_kind(response, kind)
        if prior is not None and isinstance(response, Groups):
            raise InputError("These groups are compared under the model's own prior. Set it there.")
        levels = [", ".join(map(str, cell)) for cell in product(*cells.factors.values())]
        pairs = _pairs(len(levels), len(cells.rows))
        sign = "-" if kind == "difference" else "/"
        labels = [f"{first} {sign} {second}" for first, second in combinations(levels, 2)]
        table = summarise(
            _source(fitted, response),
            response.contrasts(cells.rows, cells.shift, pairs, kind),
            _index(cells.strata | {"contrast": list(labels)}),
            quantiles,
            is_bounded=response.is_probability and kind == "difference",
        )
        rows = cancelling_sum(cells.rows[pairs[:, 0]], -cells.rows[pairs[:, 1]])
        found = _tested(fitted, response, rows, chosen.scale, known)
        columns: dict[str, Any] = {"log_bf": np.array([each.value.log for each in found])}
        if any(each.value.error for each in found):
            columns["error"] = [each.value.error for each in found]
        counts = np.isfinite(cells.rows[:, 0]).reshape(-1, len(levels)).sum(axis=1)
        log_odds = np.log(2 ** (2 / np.maximum(counts, 2)) - 1).repeat(len(labels))
        columns["probability"] = special.expit(columns["log_bf"] + log_odds)
        if any(each.problems for each in found):
            columns["problems"] = ["; ".join(dict.fromkeys(each.problems)) for each in found]
        tables[response.name] = pd.concat([table, pd.DataFrame(columns, table.index)], axis=1)
    return by_median_if_no_mean(_stacked(fitted, tables))


def effects(fitted: Fitted, kind: str, quantiles: Array) -> pd.DataFrame:
    """Tabulate the average effect of each predictor."""
    tables = {}
    for response in _responses(fitted, "effects"):
        _require_kind(response, kind)
        labels, values = response.effects(kind)
        tables[response.name] = summarise(
            _source(fitted, response),
            values,
            pd.Index(labels, name="effect"),
            quantiles,
            is_bounded=response.is_probability and kind == "difference",
        )
    table = by_median_if_no_mean(_stacked(fitted, tables))
    if table.index.nlevels > 1:
        return table
    return table.rename_axis(f"effect on {next(iter(tables))}")


def _responses(fitted: Fitted, verb: str) -> list[Response]:
    responses = [response for response in fitted.spec.responses if response.inputs]
    if not responses:
        raise InputError(
            f"{verb} needs an unchanged model with predictors or groups: one with a formula, "
            "groups of proportions, or a table whose outcome has two levels. For any other, "
            "write the quantity out in fit.estimate."
        )
    return responses


def _source(fitted: Fitted, response: Response) -> Source:
    return Source(response.posterior or fitted.posterior, fitted)


def _require_kind(response: Response, kind: str) -> None:
    choice(kind, "kind", KINDS)
    if kind == "odds_ratio" and not (response.is_probability or response.is_log_odds):
        raise InputError(
            f"The mean of {response.name!r} is no probability, so it has no odds. "
            "Use kind='ratio' or 'difference'."
        )


def _cells(
    fitted: Fitted, verb: str, factor: Names, by: Names, at: Mapping[str, Any] | None
) -> list[_Cells]:
    """Lay out the means of each response that has the factors."""
    responses = _responses(fitted, verb)
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must map predictors to their values, as in {{'x': 2}}, not {at!r}.")
    known = {each.name: each for response in responses for each in response.inputs}
    factors, strata = _names(factor, responses), _names(by, responses)
    if not factors:
        factors = [name for name, each in known.items() if each.is_factor and name not in strata]
        if len(factors) != 1:
            raise InputError(
                f"Name the factor, as in {verb}('group'). Choose from {listing(known)}."
            )
    for name in *factors, *strata, *map(str, at or ()):
        if not any(response.find(name) for response in responses):
            raise InputError(f"The model has no predictor {name!r}. {suggestion(name, known)}")
    having = [each for each in responses if all(map(each.find, [*factors, *strata]))]
    if not having:
        raise InputError(f"No single equation has all of {listing([*factors, *strata])}.")
    return [_cells_of(response, factors, strata, at or {}) for response in having]


def _names(given: Names, responses: Sequence[Response]) -> list[str]:
    """Read one name, a list of them, or an interaction such as ``a:b``."""
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [str(name) for name in given]
    if any(response.find(str(given)) for response in responses):
        return [str(given)]
    return [name.strip() for name in str(given).replace("*", ":").split(":")]


def _cells_of(
    response: Response, factors: Sequence[str], strata: Sequence[str], at: Mapping[str, Any]
) -> _Cells:
    chosen = {}
    for name, given in at.items():
        if each := response.find(str(name)):
            values = [each.level(value) for value in (given if is_list_like(given) else [given])]
            chosen[each.name] = list(dict.fromkeys(values))
            if not values:
                raise InputError(f"at gives no value of {name!r}.")

    def settings(names: Sequence[str]) -> dict[str, list[Hashable]]:
        inputs = filter(None, map(response.find, names))
        return {each.name: chosen.get(each.name) or _levels(each) for each in inputs}

    own, within = settings(factors), settings(strata)
    if len(own | within) < len(factors) + len(strata):
        raise InputError(f"A predictor is named twice in {listing([*factors, *strata])}.")
    rows, shift = response.links(within | own | chosen)
    count = math.prod(map(len, (within | own).values()))
    return _Cells(
        response, own, within, rows.reshape(count, -1, rows.shape[-1]).mean(axis=1), shift
    )


def _levels(predictor: Input) -> list[Hashable]:
    if predictor.levels is None:
        name = predictor.name
        raise InputError(
            f"{name!r} is a number, so it has no levels. Choose some values, as in "
            f"at={{{name!r}: [1, 2]}}, or write C({name}) in the formula if it is a factor."
        )
    return predictor.levels.tolist()


def _pairs(levels: int, cells: int) -> Array:
    """Return the places of each pair of levels, stratum after stratum."""
    count = math.comb(levels, 2) * (cells // levels)
    if not 0 < count <= MAX_CONTRASTS:
        raise InputError(
            f"That makes {count:,} contrasts, and there must be 1 to {MAX_CONTRASTS:,}. "
            "Choose the levels to compare with at=."
        )
    within = np.column_stack(np.triu_indices(levels, 1))
    return np.concatenate([start + within for start in range(0, cells, levels)])


def _index(levels: Mapping[str, list[Hashable]]) -> pd.Index:
    if len(levels) == 1:
        ((name, values),) = levels.items()
        return pd.Index(values, name=name, tupleize_cols=False)
    # Codes in the order of the levels keep the index sorted, so that pandas can slice it.
    codes = np.indices([len(values) for values in levels.values()]).reshape(len(levels), -1)
    return pd.MultiIndex(list(levels.values()), list(codes), names=list(levels))


def _stacked(fitted: Fitted, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Put the responses' tables together, and speak of any rows that have no estimate."""
    is_single = len(tables) == 1 and len(fitted.spec.responses) == 1
    table = next(iter(tables.values())) if is_single else pd.concat(tables, names=["response"])
    unknown = table["lower"].isna()
    if not unknown.any():
        return table
    way_out = "Put the other factor in by=, choose its levels with at=, or drop the interaction."
    if unknown.all():
        raise InputError(f"Every row averages over a cell that has no data. {way_out}")
    warn(f"{listing(table.index[unknown], 5)} take in a cell with no data, and are NaN. {way_out}")
    return table


def _tested(
    fitted: Fitted,
    response: Response,
    rows: Array,
    scale: float,
    known: dict[tuple[object, bytes], Integral],
) -> list[Integral]:
    """Find each row's Bayes factor. Strata with no interaction share a row, and so its test."""
    keys = [(response.tests, (row + 0.0).tobytes()) for row in rows]
    is_testable = rows.any(axis=1) & ~np.isnan(rows).any(axis=1)
    new = {keys[i]: rows[i] for i in np.flatnonzero(is_testable) if keys[i] not in known}
    if new:
        tests = response.tests(np.array(list(new.values())), scale)
        settings = Settings(seed=fitted.settings.branch(Stream.CONTRASTS).seed)
        for key, test in zip(new, track(tests, "Testing contrasts"), strict=True):
            known[key] = _run(fitted, test, settings)
    return [known.get(key, Integral(Estimate(np.nan), "")) for key in keys]


def _run(fitted: Fitted, test: ContrastTest, settings: Settings) -> Integral:
    if isinstance(test, Region):
        analysis = fitted.analysis
        equal = Constrained(
            "no difference", analysis.restrict(test.widened(len(analysis.parameters)))
        )
        found = Constrained(UNRESTRICTED, analysis).over(equal)
        return Integral(found.ratio, found.method, found.problems)
    return test(settings) if callable(test) else Integral(Estimate(test), "exact")
