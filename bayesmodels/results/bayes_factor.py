"""The Bayes factor as a result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesmodels.inference.hypotheses import Comparison
from bayesmodels.plotting.evidence import JEFFREYS
from bayesmodels.results.display import Block, Displayed, from_log

_UNDETERMINED = "undetermined"


def _strength(log: float) -> str:
    return next(word for limit, word in JEFFREYS if abs(log) / np.log(10) <= limit)


class BayesFactor(Displayed):
    """P(data | hypothesis) / P(data | against). Above 1, the data favour the hypothesis.

    Examples
    --------
    >>> factor = bm.fit(bm.proportion(26, 100)).bayes_factor("p = 0.5")
    >>> factor
    The data favour the unrestricted model over p = 0.5 by a factor of 1.79 × 10^4: decisive
    evidence.
    Bayes factor for p = 0.5 against the unrestricted model: 5.57 × 10^-5 (log -9.7948, exact)
    >>> round(factor.inverse().log, 4)
    9.7948
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    @property
    def log(self) -> float:
        """The natural log, which stays finite where the value overflows."""
        return float(self._comparison.ratio.log)

    @property
    def value(self) -> float:
        """The Bayes factor itself."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    @property
    def error(self) -> float:
        """The standard error of `log`: 0 if it is exact, and infinite if it is only a bound."""
        return np.inf if self.bound else float(self._comparison.ratio.error)

    @property
    def bound(self) -> str | None:
        """``"lower"`` or ``"upper"`` if the value is only that kind of bound, and else None."""
        return {1: "lower", -1: "upper", 0: None}[self._comparison.ratio.side]

    @property
    def label(self) -> str:
        """The strength of the evidence, for whichever side it favours, on Jeffreys' scale.

        It is ``"undetermined"`` if the computation failed its checks, or is too rough to tell.
        """
        return _UNDETERMINED if self._doubt() else _strength(self.log)

    @property
    def hypothesis(self) -> str:
        """What is on top of the ratio."""
        return self._comparison.hypothesis

    @property
    def against(self) -> str:
        """What is below."""
        return self._comparison.against

    @property
    def meaning(self) -> str:
        """What the hypothesis that was named says about a table, in words; else empty."""
        return self._comparison.meaning

    @property
    def method(self) -> str:
        """How it was computed."""
        return self._comparison.method

    @property
    def problems(self) -> tuple[str, ...]:
        """Failed checks of any sampler behind it, and any conflict of the prior with the data."""
        return self._comparison.problems + self._comparison.conflicts

    def inverse(self) -> "BayesFactor":
        """Return the Bayes factor the other way up.

        Returns
        -------
        BayesFactor
        """
        ratio = self._comparison.ratio.inverse()
        return BayesFactor(
            replace(self._comparison, ratio=ratio, hypothesis=self.against, against=self.hypothesis)
        )

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def _doubt(self) -> str:
        """Say why the value supports no verdict, or return "" if it supports one."""
        ratio = self._comparison.ratio
        if self._comparison.problems:
            return "the computation failed its checks"
        if not np.isfinite(ratio.error) or np.isnan(ratio.log):
            return "the error of the computation has no bound"
        if ratio.side and ratio.side * ratio.log <= 0:
            return "the value is only a bound, which leaves either side open"
        if self._favoured() is None and _strength(abs(ratio.log) + 2 * ratio.error) != "weak":
            return "the error of the computation is too large"
        return ""

    def _favoured(self) -> str | None:
        """Name the side that leads by more than twice the error of the computation."""
        if abs(self.log) <= 2 * self._comparison.ratio.error + 1e-9:
            return None
        return self.hypothesis if self.log > 0 else self.against

    def _verdict(self) -> str:
        if doubt := self._doubt():
            return f"There is no verdict on {self.hypothesis} against {self.against}: {doubt}."
        if self._favoured() is None:
            return f"The data do not clearly favour either {self.hypothesis} or {self.against}."
        leading = self if self.log >= 0 else self.inverse()
        least = "at least " if leading.bound else ""
        return (
            f"The data favour {leading.hypothesis} over {leading.against} by a factor of "
            f"{least}{from_log(leading.log)}: {least}{self.label} evidence."
        )

    def _blocks(self) -> Iterator[Block]:
        yield self._verdict()
        relation = {"lower": "more than ", "upper": "less than ", None: ""}[self.bound]
        accuracy = f" ± {self.error:.2g}, {self.method}" if self.error else ", exact"
        if self.bound:
            accuracy = ", a bound"
        yield (
            f"Bayes factor for {self.hypothesis} against {self.against}: "
            f"{relation}{from_log(self.log)} (log {self.log:.4f}{accuracy})"
        )
        if self.meaning:
            yield f"The constraint says that {self.meaning}."
        yield from (f"Warning: {problem}." for problem in self.problems)
