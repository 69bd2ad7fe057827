"""The set of models that a search ranges over, and the prior on it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.terms import Term
from bayesmodels.priors import Bernoulli, BetaBinomial

type ModelPrior = BetaBinomial | Bernoulli


@dataclass(frozen=True, eq=False)
class TermSpace:
    """All subsets of the free terms in which each interaction has its main effects.

    A model is a mask whose bit j stands for free term j. Terms come before their interactions.
    """

    terms: tuple[Term, ...]
    forced: frozenset[Term]
    prior: ModelPrior

    @classmethod
    def of(cls, terms: Sequence[Term], kept: Iterable[Term], prior: object) -> "TermSpace":
        """Force in the terms to keep, with those beneath them."""
        if not isinstance(prior, BetaBinomial | Bernoulli):
            raise InputError(f"model_prior must be BetaBinomial or Bernoulli, not {prior!r}.")
        kept = list(kept)
        forced = {term for term in terms if any(k == term or k.contains(term) for k in kept)}
        return cls(tuple(terms), frozenset(forced), prior)

    @cached_property
    def free(self) -> list[Term]:
        return sorted((t for t in self.terms if t not in self.forced), key=lambda t: len(t.factors))

    @cached_property
    def parents(self) -> list[int]:
        """For each free term, the mask of the free terms that it needs."""
        return [
            sum(1 << j for j, other in enumerate(self.free) if term.contains(other))
            for term in self.free
        ]

    @cached_property
    def log_prior(self) -> np.ndarray:
        """The log weight of one model, by its number of free terms. Weights are relative."""
        taken = np.arange(len(self.free) + 1)
        left = len(self.free) - taken
        if isinstance(self.prior, Bernoulli):
            return taken * np.log(self.prior.p) + left * np.log1p(-self.prior.p)
        return special.betaln(self.prior.a + taken, self.prior.b + left)

    def members(self, mask: int) -> list[Term]:
        """List a model's terms in the order of the formula."""
        chosen = {term for j, term in enumerate(self.free) if mask >> j & 1}
        return [term for term in self.terms if term in self.forced or term in chosen]

    def require_at_most(self, terms: int, reason: str = "") -> None:
        """Refuse a space too large to list."""
        if len(self.free) > terms:
            raise InputError(
                f"select scores every subset, and can take at most {terms} free terms{reason}; "
                f"this model has {len(self.free)}. Drop some, or force them in with keep=."
            )

    def require_few_models(self, most: int) -> None:
        """Refuse a space of more models than can be fitted one by one."""
        self.require_at_most(62)
        if len(self._list(most)) > most:
            raise InputError(
                f"select fits every submodel of this family, and can take at most {most:,}. "
                "Drop some terms, or force them in with keep=."
            )

    def _list(self, most: float = np.inf) -> np.ndarray:
        """List the allowed models, stopping once there are more than ``most``."""
        masks = np.zeros(1, dtype=np.int64)
        for j, parents in enumerate(self.parents):
            if len(masks) <= most:
                masks = np.append(masks, masks[masks & parents == parents] | 1 << j)
        return masks

    def masks(self, batch: int = 2**12) -> Iterator[np.ndarray]:
        """Yield every allowed model, in batches."""
        masks = self._list()
        return (masks[start : start + batch] for start in range(0, len(masks), batch))
