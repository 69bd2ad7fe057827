"""Reads text such as ``"exp(x1)"`` or ``"x1 > x2 > 0, x3 = 0"``, by recursive descent.

    hypothesis  = chain ("," chain)*
    chain       = sum (relation sum)+
    sum         = product (("+" | "-") product)*
    product     = signed (("*" | "/") signed)*
    signed      = ("+" | "-")* atom ("^" signed)?
    atom        = number | name | "mean(" cell ")" | function "(" sum ")" | "(" sum ")"

A name may stand for several parameters, so each rule gives a list of expressions.
"""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.hypotheses.claims import Claim, Hypothesis
from bayesmodels.hypotheses.expressions import Expression, Linear, constant
from bayesmodels.hypotheses.parameters import Naming, Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.options import listing
from bayesmodels.inputs.terms import matching
from bayesmodels.numerics import functions
from bayesmodels.numerics.intervals import Interval

# Far beyond any real hypothesis; it bounds the time spent on text from a saved file.
_MAX_LENGTH = 100_000
# Nested brackets and operations. The parser and the tree recurse, within Python's limit.
_MAX_NESTING = 50
# Hypotheses are kept for models of up to so many parameters, which bounds the cache's memory.
_MAX_CACHED_WIDTH = 100
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?(?![\w.])")
_SYMBOL = re.compile(r"<=|>=|==|!=|\*\*|[-+*/^(),<>=≤≥≠−&]")
_CALL = re.compile(r"([\w.]+)\((.*)\)", re.DOTALL)
_SYNONYMS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "**": "^", "&": ","}
_RELATIONS = {
    "=": Interval(0, 0),
    "!=": Interval(0, 0),
    "<": Interval(upper=0, with_upper=False),
    "<=": Interval(upper=0),
    ">": Interval(lower=0, with_lower=False),
    ">=": Interval(lower=0),
}
_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}
_FUNCTIONS: dict[str, Callable[[Expression], Expression]] = {
    "exp": lambda x: x.apply(functions.EXP),
    "log": lambda x: x.apply(functions.LOG),
    "sqrt": lambda x: x.apply(functions.power(0.5)),
    "abs": lambda x: x.apply(functions.ABS),
    "logit": lambda x: x.apply(functions.LOGIT),
    "expit": lambda x: x.apply(functions.EXPIT),
    "tanh": lambda x: x.scaled(2.0).apply(functions.EXPIT).scaled(2.0, -1.0),
}

type MeanLookup = Callable[[str, bool], Linear | None]
"""Finds the marginal mean of a cell, such as ``group[a]``, given whether ``mean()`` was written.

Without ``mean()`` it returns None for text that names no factor, which may be any other mistake.
"""


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.text)


def read_hypothesis(
    text: str, parameters: Parameters, means: MeanLookup | None = None
) -> Hypothesis:
    """Read comparisons of expressions, chained or joined by commas."""
    _require_text(text, "A hypothesis", "x = 0")
    if text.strip().casefold() == "unrestricted":
        return Hypothesis.of([], len(parameters))
    if len(parameters) <= _MAX_CACHED_WIDTH:
        # Marginal means depend on the data, so only what can be read without them is kept.
        with suppress(InputError):
            return _cached_hypothesis(text, parameters.naming)
    return _hypothesis(text, parameters, means)


@lru_cache(maxsize=256)
def _cached_hypothesis(text: str, naming: Naming) -> Hypothesis:
    return _hypothesis(text, Parameters.from_naming(naming), None)


def _hypothesis(text: str, parameters: Parameters, means: MeanLookup | None) -> Hypothesis:
    with _explained(text):
        found = _Parser(text, parameters, means).hypothesis()
    if any(part.is_unrestricted for part in found.excluded or [found]):
        raise InputError(f"The hypothesis {text!r} says nothing about any parameter.")
    return found


def parse_hypothesis(text: str, parameters: Parameters, means: MeanLookup | None = None) -> Region:
    """Read a hypothesis that must be one linear region."""
    return plain_region(read_hypothesis(text, parameters, means), text)


def plain_region(hypothesis: Hypothesis, text: str) -> Region:
    """Return the one linear region that a hypothesis is, or refuse it."""
    if not hypothesis.region:
        raise InputError(f"Here a hypothesis must be a linear constraint, which {text!r} is not.")
    return hypothesis.region


def read_expressions(
    text: str, parameters: Parameters, means: MeanLookup | None = None
) -> list[tuple[str, Expression]]:
    """Read an expression, with its label: one for each element, if a name in it has several."""
    _require_text(text, "A quantity", "a - b")
    with _explained(text):
        found = _Parser(text, parameters, means).expressions()
    if all(expression.value is not None for _, expression in found):
        raise InputError(f"The quantity {text!r} does not depend on any parameter.")
    return found


def _require_text(text: object, what: str, example: str) -> None:
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        raise InputError(
            f"{what} must be text of at most {_MAX_LENGTH:,} characters, such as {example!r}."
        )


@contextmanager
def _explained(text: str) -> Iterator[None]:
    try:
        with np.errstate(all="raise", under="ignore"):
            yield
    except (FloatingPointError, OverflowError):
        raise InputError(
            f"In {text!r}: a number is too large, is divided by zero, or is outside the range "
            "of its function."
        ) from None
    except InputError as error:
        raise InputError(f"In {text!r}: {error}") from None


def _tokens(whole: str, parameters: Parameters) -> Iterator[_Token]:
    known = sorted(filter(None, parameters.names), key=len, reverse=True)
    text = whole.lstrip()
    while text:
        # A known name may hold anything, such as the bracket in p[(0, 5]], so those come first.
        name = next((k for k in known if text.startswith(k) and _ends_name(text[len(k) :])), "")
        literal = _NUMBER.match(text) or _SYMBOL.match(text)
        if literal and literal.end() >= len(name):
            piece = literal[0]
            kind = "number" if literal.re is _NUMBER else _SYNONYMS.get(piece, piece)
        else:
            piece, kind = name or text[: _name_length(text)], "name"
            if not piece:
                raise InputError(f"The character {text[0]!r} has no meaning here.")
            # A term such as log(x), however it is spaced, wins over a call.
            if (call := _CALL.fullmatch(piece)) and not matching(piece, known):
                if call[1] == "mean":
                    kind = "mean"
                elif call[1].removeprefix("np.") in _FUNCTIONS:
                    piece = call[1]
        yield _Token(kind, piece, len(whole) - len(text))
        text = text[len(piece) :].lstrip()


def _ends_name(rest: str) -> bool:
    return not re.match(r"[\w.:\[(`]", rest)


def _name_length(text: str) -> int:
    """Measure a name with its backticks, calls and subscripts."""
    depth, quoted = 0, False
    for position, character in enumerate(text):
        if character == "`":
            quoted = not quoted
        elif quoted:
            continue
        elif character in "([":
            depth += 1
            _require_shallow(depth)
        elif depth:
            depth -= character in ")]"
        elif _ends_name(character):
            return position
    if depth or quoted:
        raise InputError(f"A bracket or backtick in {text!r} is never closed.")
    return len(text)


def _require_shallow(depth: int) -> None:
    if depth > _MAX_NESTING:
        raise InputError(f"Expected at most {_MAX_NESTING} nested brackets or operations.")


@dataclass(frozen=True, eq=False)
class _Side:
    """A whole expression, with what its names were."""

    expressions: list[Expression]
    labels: list[str]
    ambiguous: str
    """A name in it that is both a term and a variable, if there is one."""
    names_parameters: bool
    names_several: int
    """How many of its names stand for several parameters."""


class _Parser:
    def __init__(self, text: str, parameters: Parameters, means: MeanLookup | None) -> None:
        self.text = text
        self.parameters = parameters
        self.means = means
        self.tokens = [*_tokens(text, parameters), _Token("end", "", len(text))]
        self.place = 0
        self.depth = 0
        self.prefers_terms = True
        self.named: list[tuple[_Token, Sequence[int]]] = []

    def hypothesis(self) -> Hypothesis:
        width, claims, excluded = len(self.parameters), [], []
        while True:
            for relation, own in self._chain():
                if relation == "!=":
                    excluded.append(Hypothesis.of(own, width))
                else:
                    claims += own
            if not self._take(","):
                break
        if not self._take("end"):
            raise self._expected("a comma or a comparison")
        found = Hypothesis.of(claims, width)
        if not excluded:
            return found
        null = self.text
        for token in reversed(self.tokens):
            if token.kind == "!=":
                null = f"{null[: token.start]}={null[token.stop :]}"
        return replace(found, excluded=tuple(excluded), null=null.strip())

    def expressions(self) -> list[tuple[str, Expression]]:
        # A bare name is then the row of the summary, which for a variable is the variable.
        self.prefers_terms = False
        whole = self.text.strip()
        if whole in self.parameters.names:  # Even one that looks like a number.
            self.tokens[:-1] = [_Token("name", whole, self.text.index(whole))]
        side = self._side()
        if self._next.kind in _RELATIONS:
            raise InputError("A quantity has no comparison. Use probability or bayes_factor.")
        if not self._take("end"):
            raise self._expected("an operator")
        if side.names_several > 1:
            raise InputError("Only one name in a quantity can stand for several parameters.")
        return list(zip(side.labels, side.expressions, strict=True))

    @property
    def _next(self) -> _Token:
        return self.tokens[self.place]

    def _take(self, *kinds: str) -> _Token | None:
        token = self._next
        if token.kind not in kinds:
            return None
        self.place += 1
        return token

    def _expected(self, what: str) -> InputError:
        text = self._next.text
        return InputError(f"Expected {what} before {repr(text) if text else 'the end'}.")

    def _chain(self) -> Iterator[tuple[str, list[Claim]]]:
        left = self._side()
        if self._next.kind not in _RELATIONS:
            raise self._expected("=, < or >")
        while relation := self._take(*_RELATIONS):
            right = self._side()
            interval = _RELATIONS[relation.kind]
            if (name := left.ambiguous or right.ambiguous) and not interval.is_point:
                raise InputError(
                    f"{name!r} is both a term and a parameter. Write "
                    f"`{name}` for the term, or {name}[] for the parameter."
                )
            if (left.names_several or right.names_several) and not interval.is_point:
                raise InputError(
                    "A name that stands for several parameters can be used only with '=' or "
                    "'!='. Name the elements one by one."
                )
            yield relation.kind, list(_claims(left, right, interval))
            left = right

    def _side(self) -> _Side:
        start, self.named = self._next.start, []
        expressions = self._sum()
        stop = self.tokens[self.place - 1].stop
        labels = [self.text[start:stop]] * len(expressions)
        several = [(token, positions) for token, positions in self.named if len(positions) > 1]
        if len(several) == 1:
            ((token, positions),) = several
            before, after = self.text[start : token.start], self.text[token.stop : stop]
            labels = [before + self.parameters.labels[j] + after for j in positions]
        ambiguous = (token.text for token, _ in self.named if self._is_ambiguous(token.text))
        return _Side(expressions, labels, next(ambiguous, ""), bool(self.named), len(several))

    def _sum(self) -> list[Expression]:
        value = self._product()
        while sign := self._take("+", "-"):
            value = _combined(sign.kind, value, self._product())
        return value

    def _product(self) -> list[Expression]:
        value = self._signed()
        while sign := self._take("*", "/"):
            value = _combined(sign.kind, value, self._signed())
        return value

    def _signed(self) -> list[Expression]:
        is_negative = False
        while sign := self._take("+", "-"):
            is_negative ^= sign.kind == "-"
        value = self._atom()
        if self._take("^"):
            value = _combined("^", value, self._nested(self._signed))
        return [-each for each in value] if is_negative else value

    def _nested(self, rule: Callable[[], list[Expression]]) -> list[Expression]:
        self.depth += 1
        _require_shallow(self.depth)
        value = rule()
        self.depth -= 1
        return value

    def _atom(self) -> list[Expression]:
        if number := self._take("number"):
            if not np.isfinite(float(number.text)):
                raise InputError(f"The number {number.text} is too large.")
            return [constant(float(number.text))]
        if mean := self._take("mean"):
            found = self.means(mean.text[len("mean(") : -1], True) if self.means else None
            if found is None:
                raise InputError("This model has no marginal means.")
            return [found]
        if not (name := self._take("name")):
            return self._bracketed()
        if self._next.kind == "(" and (function := _FUNCTIONS.get(name.text.removeprefix("np."))):
            return [function(each) for each in self._bracketed()]
        return self._lookup(name)

    def _bracketed(self) -> list[Expression]:
        if not self._take("("):
            raise self._expected("a parameter or a number")
        value = self._nested(self._sum)
        if not self._take(")"):
            raise self._expected("')'")
        return value

    def _is_ambiguous(self, name: str) -> bool:
        return name in self.parameters.terms and name in self.parameters.variables

    def _lookup(self, token: _Token) -> list[Expression]:
        name, parameters = token.text, self.parameters
        try:
            if self.prefers_terms and self._is_ambiguous(name):
                positions = parameters.terms[name]
            else:
                positions = parameters.positions(name.removesuffix("[]"))
        except InputError as error:
            if self.means and "[" in name and (mean := self.means(name, False)):
                return [mean]
            if _CALL.fullmatch(name):
                raise InputError(f"{error} The functions are {listing(_FUNCTIONS)}.") from None
            raise
        self.named.append((token, positions))
        return [Linear(np.eye(1, len(parameters), position)[0]) for position in positions]


def _combined(symbol: str, left: list[Expression], right: list[Expression]) -> list[Expression]:
    found = [_OPERATORS[symbol](left[i], right[j]) for i, j in _pairs(len(left), len(right))]
    _require_shallow(max((expression.depth for expression in found), default=0))
    return found


def _pairs(left: int, right: int) -> list[tuple[int, int]]:
    """Match the elements of two names: one to one if they are as many, and else each with each."""
    if left == right:
        return [(i, i) for i in range(left)]
    return [(i, j) for i in range(left) for j in range(right)]


def _claims(left: _Side, right: _Side, interval: Interval) -> Iterator[Claim]:
    """Compare two sides. A number moves into the interval, so that the claim is about the rest."""
    is_of_means = not (left.names_parameters or right.names_parameters)
    for i, j in _pairs(len(left.expressions), len(right.expressions)):
        first, second = left.expressions[i], right.expressions[j]
        if second.value is not None:
            yield Claim(left.labels[i], first, interval.mapped(1, second.value), is_of_means)
        elif first.value is not None:
            yield Claim(right.labels[j], second, interval.mapped(-1, first.value), is_of_means)
        else:
            other = right.labels[j]
            is_sum = re.search(r"[-+−]", re.sub(r"\[.*?\]|`.*?`", "", other))
            label = f"{left.labels[i]} - {f'({other})' if is_sum else other}"
            yield Claim(label, first - second, interval, is_of_means)
