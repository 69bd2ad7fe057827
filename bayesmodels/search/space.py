"""The set of models that a search ranges over, and the prior on it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.terms import Term
from bayesmodels.numerics.logspace import log_of, log_sum, normalised
from bayesmodels.priors import Bernoulli, BetaBinomial

_PRIOR_DRAWS = 2000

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
    def needs(self) -> np.ndarray:
        """Whether free term i needs free term j."""
        needs = np.zeros((len(self.free),) * 2, dtype=bool)
        for i, term in enumerate(self.free):
            if len(term.factors) > 1:
                needs[i] = [term.contains(other) for other in self.free]
        return needs

    @cached_property
    def parents(self) -> list[int]:
        """For each free term, the mask of the free terms that it needs."""
        return self.masks_of(self.needs).tolist()

    @property
    def dtype(self) -> type:
        """Of masks: Python's own integers once there are too many terms for 64 bits."""
        return np.int64 if len(self.free) < 63 else object

    def masks_of(self, states: np.ndarray) -> np.ndarray:
        """Turn rows of booleans, one for each free term, into masks."""
        if self.dtype is np.int64:
            return states @ (1 << np.arange(len(self.free)))
        packed = np.packbits(states, axis=1, bitorder="little")
        return np.array([int.from_bytes(row.tobytes(), "little") for row in packed], dtype=object)

    def states_of(self, masks: np.ndarray) -> np.ndarray:
        """Undo `masks_of`."""
        if self.dtype is np.int64:
            return masks[:, None] >> np.arange(len(self.free)) & 1 == 1
        length = len(self.free) // 8 + 1
        packed = np.frombuffer(b"".join(int(m).to_bytes(length, "little") for m in masks), np.uint8)
        return (
            np.unpackbits(
                packed.reshape(-1, length), axis=1, count=len(self.free), bitorder="little"
            )
            == 1
        )

    def sizes(self, masks: np.ndarray) -> np.ndarray:
        """Count the free terms of each model."""
        return np.bitwise_count(masks).astype(int)

    def allows(self, states: np.ndarray) -> np.ndarray:
        """Tell which rows of booleans keep the parents of all their terms."""
        children, parents = np.nonzero(self.needs)
        return ~(states[:, children] & ~states[:, parents]).any(axis=1)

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
        chosen = {term for j, term in enumerate(self.free) if int(mask) >> j & 1}
        return [term for term in self.terms if term in self.forced or term in chosen]

    def members_of(self, masks: np.ndarray) -> np.ndarray:
        """Mark the terms of each model, forced ones too, in the order of the formula."""
        places = {term: j for j, term in enumerate(self.free)}
        present = np.column_stack([self.states_of(masks), np.ones(len(masks), bool)])
        return present[:, [places.get(term, -1) for term in self.terms]]

    def columns_of(self, masks: np.ndarray, count: int) -> np.ndarray:
        """Mark each model's columns among so many. One that no free term has is always there."""
        owner = np.full(count, len(self.free))
        for j, term in enumerate(self.free):
            owner[list(term.columns)] = j
        return np.column_stack([self.states_of(masks), np.ones(len(masks), bool)]).take(owner, 1)

    def has_more_than(self, models: int) -> bool:
        """Tell whether the space holds more than so many models."""
        if 2 ** len(self.free) <= models or not self.needs.any():
            return 2 ** len(self.free) > models
        return len(self.free) > 62 or len(self._list(min(models, 2**22))) > min(models, 2**22)

    def require_few_models(self, most: int) -> None:
        """Refuse to list a space that is too large for it."""
        if self.has_more_than(most):
            raise InputError(
                f"select can score at most {most:,} submodels of this model one by one. Drop some "
                "terms, force them in with keep=, or use method='mcmc'."
            )

    def sample_prior(
        self, widths: np.ndarray, most_columns: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Estimate the prior's log sums by term, and its log total, over the models that fit.

        Terms are drawn in order, each only if its parents are in, at one of many rates. Weighing
        the draws against the mixture of those rates corrects for that.
        """
        rates = special.expit(np.linspace(-7, 7, 57))
        rate, states = (
            rates.repeat(_PRIOR_DRAWS),
            np.zeros((len(rates) * _PRIOR_DRAWS, len(widths)), bool),
        )
        declined = np.zeros(len(rate))
        for j, needs in enumerate(self.needs):
            is_open = states[:, needs].all(axis=1)
            states[:, j] = is_open & (rng.random(len(rate)) < rate)
            declined += is_open & ~states[:, j]
        taken = states.sum(axis=1)
        proposal = log_sum(np.outer(taken, np.log(rates)) + np.outer(declined, np.log1p(-rates)))
        logs = np.where(states @ widths <= most_columns, self.log_prior[taken] - proposal, -np.inf)
        weights, total = normalised(logs), float(log_sum(logs) - np.log(_PRIOR_DRAWS))
        return log_of(np.column_stack([weights @ ~states, weights @ states])) + total, total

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
