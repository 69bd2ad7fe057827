"""Formulaic's parser, with products of terms that stop at the limit on columns.

Its own ``(a + b + ...)**k`` lists all nᵏ tuples before it drops the repeats.
"""

from collections.abc import Iterable
from itertools import chain, product
from typing import Any

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import OrderedSet

from bayesmodels.errors import InputError

MOST_COLUMNS = 2000


def _interactions(left: Iterable[Any], right: Iterable[Any]) -> Any:
    terms: dict[Any, None] = {}
    for first, second in product(left, right):
        terms[first * second] = None
        if len(terms) > MOST_COLUMNS:
            raise InputError(
                f"The formula's interactions make more than {MOST_COLUMNS:,} columns, the limit."
            )
    return OrderedSet(terms)


def _crossed(left: Any, right: Any) -> Any:
    return OrderedSet(chain(left, right, _interactions(left, right)))


def _power(base: Any, exponent: Any) -> Any:
    text = " + ".join(map(str, exponent))
    if not text.isdecimal() or not int(text):
        raise InputError(f"In a formula, ** takes a positive whole number, not {text}. Use I().")
    terms = base
    for _ in range(min(int(text), len(base)) - 1):
        terms = _interactions(terms, base)
    return terms


class _Resolver(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Any]:
        own = {":": _interactions, "*": _crossed, "**": _power, "^": _power}
        operators = super().operators
        for operator in operators:
            operator._to_terms = own.get(operator.symbol, operator._to_terms)
        return operators


PARSER = DefaultFormulaParser(_Resolver())
