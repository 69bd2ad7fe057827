"""The part of the formula language that may be replayed from a file.

A formula is Python, so one from an unknown source could do anything. While `untrusted` is in
force, a formula may use only columns, literals, arithmetic and a list of known functions.
"""

import ast
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bayesmodels.errors import InputError

_MATHS = {"abs", "cos", "exp", "exp2", "log", "log10", "log1p", "log2", "sin", "sqrt"}
_NUMPY = _MATHS | {"arcsin", "arcsinh", "arctan", "cbrt", "ceil", "clip", "expm1", "floor", "pi"}
_NUMPY |= {"maximum", "minimum", "power", "round", "sign", "square", "tan", "tanh", "where"}
_MODULES = {"np": _NUMPY, "contr": {"SAS", "diff", "helmert", "poly", "sum", "treatment"}}
_METHODS = {"abs", "between", "clip", "isin", "max", "mean", "median", "min", "round", "std"}
_PLAIN = ast.Expression, ast.Constant, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Load
_OPERATORS = ast.operator, ast.unaryop, ast.cmpop

_is_untrusted = ContextVar("untrusted", default=False)


@contextmanager
def untrusted() -> Iterator[None]:
    """Treat the formulas that are parsed within as coming from a stranger."""
    token = _is_untrusted.set(True)
    try:
        yield
    finally:
        _is_untrusted.reset(token)


def require_safe(
    tree: ast.AST, name: str, columns: Collection[str], functions: Collection[str]
) -> None:
    """Refuse an expression that goes beyond the safe part, if it is not trusted."""
    if _is_untrusted.get() and not _is_safe(tree, columns, functions):
        raise InputError(
            f"The formula's term {name!r} is not among those that are safe to "
            "replay from a file. Compute it as a column of the data instead."
        )


def _is_safe(node: ast.AST, columns: Collection[str], functions: Collection[str]) -> bool:
    parts = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(name):
            return name in columns
        case ast.Attribute(ast.Name(module), name) if module in _MODULES:
            return name in _MODULES[module]
        case ast.Call(ast.Name(name)):
            is_known, parts = name in functions, parts[1:]
        case ast.Call(ast.Attribute(ast.Name(module))) if module in _MODULES:
            is_known = True
        case ast.Call(ast.Attribute(owner, name)):
            is_known, parts = name in _METHODS, [owner, *parts[1:]]
        case ast.keyword(name):
            is_known = name is not None and not name.startswith("_")
        case ast.BinOp(left, ast.Pow() | ast.LShift() | ast.Mult(), right):
            # Whole numbers and sequences have no limit on their size, as columns do.
            sides = [_has_column(side, columns) for side in (left, right)]
            is_small = all(
                isinstance(side, ast.Constant)
                and isinstance(side.value, float | int)
                and abs(side.value) <= 1000
                for side in (left, right)
            )
            is_known = any(sides) or is_small
        case _:
            is_known = isinstance(node, (*_PLAIN, *_OPERATORS, ast.BinOp))
    return is_known and all(_is_safe(part, columns, functions) for part in parts)


def _has_column(node: ast.AST, columns: Collection[str]) -> bool:
    match node:
        case ast.Name(name):
            return name in columns
        case (
            ast.List() | ast.Tuple() | ast.Call(ast.Name("c"))
        ):  # Still a sequence, whatever in it.
            return False
    return any(_has_column(part, columns) for part in ast.iter_child_nodes(node))
