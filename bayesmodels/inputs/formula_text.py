"""The text of a formula: its terms, and the columns that they use."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import formulaic
from formulaic.errors import FormulaicError

from bayesmodels.errors import InputError
from bayesmodels.inputs.expansion import PARSER
from bayesmodels.inputs.options import listing, suggestion
from bayesmodels.inputs.safety import require_safe

_NAME = r"`([^`]+)`|Q\(['\"](.+?)['\"]\)|'[^']*'|\"[^\"]*\"|(?<![\w.])([^\W\d]\w*)\b(?!\s*\()"


def parse_formula(formula: str, columns: Collection[str], hidden: Collection[str]) -> Any:
    """Read a formula. Its dot stands for the columns that are neither hidden nor on its left."""
    if not isinstance(formula, str):
        raise InputError(f"The formula must be text, such as 'y ~ x', not {formula!r:.60}.")
    # Inside a function call formulaic reads M.F as an attribute, and leaves it in "." too.
    for name in (name for name in columns if re.fullmatch(r"[^\W\d]\w*(\.\w+)+", name)):
        unquoted = rf"(`[^`]*`|'[^']*'|\"[^\"]*\")|(?<![\w.])({re.escape(name)})(?![\w.(])"
        formula = re.sub(unquoted, lambda found: found[1] or f"`{found[2]}`", formula)
    taken = {*hidden, *columns_in(formula.partition("~")[0], columns)}
    context = {"__formulaic_variables_available__": [c for c in columns if c not in taken]}
    try:
        parsed = formulaic.Formula.from_spec(formula, parser=PARSER, context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot read the formula {formula!r}: {reason}") from None
    left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", ())
    if isinstance(left, tuple) or isinstance(right, tuple) or len(left) != 1:
        raise InputError(f"The formula must have the form 'response ~ terms', not {formula!r}.")
    if len(right) == 0:
        raise InputError(f"The formula {formula!r} has neither an intercept nor a term.")
    if left[0] in list(right):
        raise InputError(f"The response {str(left[0])!r} is on both sides of the formula.")
    require_safe(parsed, columns)
    return parsed


def columns_in(code: str, columns: Collection[str]) -> set[str]:
    """Find the columns that a piece of formula mentions."""
    if code in columns:
        return {code}
    return {name for found in re.findall(_NAME, code) for name in found if name in columns}


def used_columns(factors: Iterable[Any], columns: Collection[str]) -> list[str]:
    """List the columns that some factors use, and refuse a factor that uses none."""
    used: set[str] = set()
    for factor in factors:
        kind = factor.eval_method.value
        if kind == "lookup" and factor.expr not in columns:
            raise InputError(
                f"The data have no column {factor.expr!r}. {suggestion(factor.expr, columns)}"
            )
        if kind != "literal":
            names = columns_in(factor.expr, columns)
            if not names:
                raise InputError(
                    f"{factor.expr!r} uses no column of the data, which has {listing(columns)}."
                )
            used |= names
    return [name for name in columns if name in used]


def wrapped_in_c(code: str) -> list[str]:
    """List the columns that a piece of formula turns into factors."""
    return [name.strip("`") for name in re.findall(r"\bC\((`[^`]+`|\w+)\s*[,)]", code)]


def predictors_in(
    formula: str, columns: Collection[str], hidden: Collection[str] = ()
) -> list[str]:
    """List the columns that the right side of a formula uses."""
    terms = parse_formula(formula, columns, hidden).rhs
    return used_columns([factor for term in terms for factor in term.factors], columns)


def responses_in(formula: str, columns: Collection[str]) -> list[str]:
    """List the columns that only the left side of a formula uses."""
    left = used_columns(parse_formula(formula, columns, ()).lhs[0].factors, columns)
    right = predictors_in(formula, columns)
    return [name for name in left if name not in right]
