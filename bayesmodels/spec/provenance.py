"""What evidence is about and rests on. Two evidences have a ratio only if both match."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesmodels.errors import UndefinedBayesFactor


@dataclass(frozen=True)
class Improper:
    """An improper prior. Its arbitrary constant cancels only against an equal one."""

    description: str
    units: str = ""
    """Tells apart priors of one description on different scales."""


SCALE = Improper("1/σ² on the variance")
LEVEL = Improper("a flat prior on the overall mean")
NAMED_SCALES = "the named scales of its random terms"
"""These are proper, but were as a rule fitted to one model, which they would favour."""
_UNCOUNTED = -1


def digest(*arrays: np.ndarray) -> str:
    """Fingerprint the values in some arrays, whatever their dtype and shape."""
    fingerprint = hashlib.sha256()
    for array in arrays:
        fingerprint.update(np.add(array, 0.0, dtype=float).ravel().data)  # −0 + 0 is +0.
    return fingerprint.hexdigest()


@dataclass(frozen=True)
class Observations:
    """A fingerprint of the data whose probability a model gives."""

    count: int
    is_discrete: bool
    in_order: str
    by_label: int | None = None
    """The same for any order of labelled rows, or of a model's observed variables."""
    given: str | None = None
    """What is held fixed, such as numbers of trials, where that is known."""

    @classmethod
    def of(
        cls,
        values: Sequence[pd.Series | np.ndarray],
        *,
        is_discrete: bool = False,
        given: np.ndarray | None = None,
    ) -> "Observations":
        by_label = None
        if len(values) == 1 and isinstance(values[0], pd.Series):
            table = pd.DataFrame({"value": values[0] + 0.0, "given": 0 if given is None else given})
            by_label = int(pd.util.hash_pandas_object(table).to_numpy().sum())
        arrays = [np.asarray(part) for part in values]
        fixed = None if given is None else digest(given)
        return cls(sum(a.size for a in arrays), is_discrete, digest(*arrays), by_label, fixed)

    @classmethod
    def among(cls, arrays: Sequence[np.ndarray]) -> "Observations":
        """Fingerprint a likelihood that does not say which of its arrays are the observations."""
        return cls(_UNCOUNTED, False, " ".join(sorted({digest(array) for array in arrays})))

    def difference(self, other: "Observations") -> str:
        """Say how two sets of observations differ, or return "" if they are the same."""
        if _UNCOUNTED in (self.count, other.count):
            own, others = set(self.in_order.split()), set(other.in_order.split())
            return "they have no data in common" if own and others and not own & others else ""
        if self.count != other.count:
            return f"one explains {self.count} values and the other {other.count}"
        if self.is_discrete != other.is_discrete:
            return "one gives a probability of counts and the other a density"
        if self.by_label is not None and self.by_label == other.by_label:
            return ""
        if self.in_order != other.in_order:
            return "their rows, responses or transforms of the response differ"
        if self.given and other.given and self.given != other.given:
            return "their numbers of trials, or the totals that they hold fixed, differ"
        return ""


@dataclass(frozen=True)
class Differences:
    """Says that an evidence is a density of some differences of a series.

    A model with a flat mean gives the same differences as one with a further difference and no
    constant, so the two have a ratio, although they explain different values.
    """

    fingerprint: str
    is_log: bool
    log_jacobian: float = field(compare=False)
    """What the evidence has beside that density, if the differences are those of logs."""


def require_same_improper(
    first: frozenset[Improper], second: frozenset[Improper], names: tuple[str, str]
) -> None:
    """Refuse a ratio that would depend on the arbitrary constant of an improper prior."""
    if any(prior.description == NAMED_SCALES for prior in first ^ second):
        raise UndefinedBayesFactor(
            f"There is no Bayes factor: {names[0]} and {names[1]} differ in the scales that were "
            "chosen for their random terms, which would decide it. bm.select and fit.bayes_factor "
            "test fixed terms under one prior. Or give both ANOVAs one scale for all random terms, "
            "such as prior=bm.TermScales(random=0.1)."
        )
    for own, other, (name, other_name) in (first, second, names), (second, first, names[::-1]):
        if extra := sorted({prior.description for prior in own - other}):
            raise UndefinedBayesFactor(
                f"There is no Bayes factor: {name} has {' and '.join(extra[:4])}, which is "
                f"improper, and {other_name} does not have it in the same role and units. "
                "Give the parameters in which they differ a proper prior."
            )
