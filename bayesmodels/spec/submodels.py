"""The smaller models that a search ranges over, as a family scores and builds them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.sampling.settings import Settings
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.mcmc import ModelChains
from bayesmodels.search.space import ModelSpace
from bayesmodels.spec.posterior import Posterior

SAMPLED_WHOLE = 32
"""A screened space this small is cheap enough to sample whole, whatever its `scores` say."""


class Submodels[Spec](ABC):
    """The models of a space, each of which is a ``Spec``: the family's kind of `ModelSpec`."""

    exclusion: str = ""
    """Which models of the space are left out, if any are."""
    is_screened: bool = False
    """Whether the scores are only rough, so that those that matter must be found by sampling."""
    problems: tuple[str, ...] = ()
    arrivals: Mapping[int, int] = MappingProxyType({})
    """By mask, how often a search of the family's own jumped into each model."""
    max_enumerated: int = 2**13
    """``select`` samples a space of more models than this, unless it is told to list them."""
    parts: int = 1
    """Into how many parts `scores_of_part` cuts an enumeration."""
    max_free_columns: int = 2**31
    """Models whose free terms have more columns than this cannot be fitted."""
    rows: float = 0
    forced_columns: int = 0
    """If ``rows`` is given, −BIC/2 is the log likelihood − log(rows)/2 for each column."""
    averaged: Spec | None = None
    """The model whose parameters an average has, if the largest model lacks some."""
    has_normal_errors: bool = False
    """Whether one equation with one σ makes the F test exact."""

    @abstractmethod
    def scores(self) -> Iterator[Scored]:
        """Yield every allowed model with its log evidence, or with −BIC/2, the same each time."""

    def scores_of_part(self, part: int) -> Iterator[Scored]:
        """Yield one of the ``parts`` of `scores`, which workers can score side by side."""
        return self.scores()

    def score_masks(self, masks: np.ndarray) -> Scored:
        """Score any allowed models, giving −inf to those that cannot be fitted."""
        logs = self._all_scores.reindex(masks, fill_value=-np.inf)
        return Scored(masks, logs.to_numpy())

    @cached_property
    def _all_scores(self) -> pd.Series:
        return pd.concat([pd.Series(batch.log_scores, batch.masks) for batch in self.scores()])

    def chains(self, rng: np.random.Generator) -> ModelChains | None:
        """Return chains over the models, if the family has faster ones than the general."""
        return None

    @abstractmethod
    def spec(self, mask: int) -> Spec:
        """Return one submodel. Its parameters have the labels that they have in the full model."""

    def average(
        self, masks: np.ndarray, probabilities: np.ndarray, settings: Settings
    ) -> Posterior | None:
        """Mix some submodels' posteriors, or return None to have them sampled and padded with 0."""
        return None

    def indicators(self, mask: int) -> Mapping[str, float]:
        """Return the parameters of `averaged` that are fixed in one submodel, other than at 0."""
        return {}

    def names(self, masks: np.ndarray) -> dict[str, Sequence[Any]] | None:
        """Return the column ``model`` and others such as ``p``, if a sum of terms will not do."""
        return None


@dataclass(frozen=True)
class Search[Space: ModelSpace]:
    """How the user asked for a space to be scored."""

    space: Space
    score: str
    method: str
    seed: int
    spread: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]] = map
    """Runs tasks in order as ``map`` does, on the user's workers if there are any."""
