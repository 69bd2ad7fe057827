"""The submodels of a mixed model, which keep all its random terms and its cross-products."""

from collections.abc import Callable, Iterator

import numpy as np

from bayesmodels.models.linear.coefficients import renumbered
from bayesmodels.models.linear.spec import LinearSpec
from bayesmodels.models.mixed.classical import Maximum
from bayesmodels.models.mixed.target import MixedTarget
from bayesmodels.numerics.arrays import Array
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.warping import Warped
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.space import TermSpace
from bayesmodels.spec.submodels import SAMPLED_WHOLE, Submodels

# Each submodel needs a search for its mode, so more than this cannot be listed.
_MAX_MODELS = 2**16


class MixedSubmodels[Spec: LinearSpec](Submodels[Spec]):
    """Scored by BIC, or screened by a rough integral over each one's variances."""

    max_enumerated = 2**12

    def __init__(
        self, full: Spec, space: TermSpace, score: str, density: Callable[[Spec], MixedTarget]
    ) -> None:
        self.full, self.space, self.density = full, space, density
        self.is_screened = score == "evidence"
        if self.is_screened:
            full.require_comparable(space)
        self.rows = full.squares.rows
        self.forced_columns = len(renumbered(space.members(0), full.has_intercept)[0])
        self._known: dict[int, float] = {}

    def scores(self) -> Iterator[Scored]:
        self.space.require_few_models(_MAX_MODELS)
        if self.is_screened and not self.space.has_more_than(SAMPLED_WHOLE):
            return (Scored(masks, np.zeros(len(masks))) for masks in self.space.masks())
        return map(self.score_masks, self.space.masks())

    def score_masks(self, masks: Array) -> Scored:
        for mask in track(sorted(set(masks.tolist()) - self._known.keys()), "Screening models"):
            self._known[mask] = self._score(self.density(self.spec(mask)))
        return Scored(masks, np.array([self._known[mask] for mask in masks.tolist()]))

    def _score(self, density: MixedTarget) -> float:
        if not self.is_screened:
            penalty = density.squares.size / 2 * np.log(self.rows)
            return Maximum(density, is_restricted=False).log_likelihood - penalty
        if not density.size:
            return float(density.logp(np.empty((1, 0)))[0])
        return Warped(density).rough_log_integral

    def spec(self, mask: int) -> Spec:
        return self.full.submodel(self.space.members(mask))
