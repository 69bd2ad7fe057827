"""The sampling of a GLM with many coefficients, such as those of a factor of many levels.

Each level's coefficient is a little skewed, and the skews add up until a normal proposal is never
accepted. Along the columns of the covariance's Cholesky factor, the intercept's first, each axis
moves about one level. So warping the axes to normal scores takes out nearly all of the skew.
"""

from collections.abc import Iterator

import numpy as np

from bayesmodels.numerics.arrays import Array
from bayesmodels.sampling.evidence import WarpedNormal
from bayesmodels.sampling.proposals import MAX_REFITTED_SIZE, Proposal
from bayesmodels.sampling.target import Target
from bayesmodels.sampling.warping import Warped

# With too many axes to refit, less even weights hide a tail in which independence chains stick.
_MIN_EFFICIENCY = 0.4


class Wide(Warped):
    """If independence steps still fail, Crank-Nicolson ones cost far less than NUTS does."""

    methods = "metropolis", "crank-nicolson", "nuts"

    def __init__(self, inner: Target) -> None:
        super().__init__(inner)
        if self.size > MAX_REFITTED_SIZE:
            self.min_efficiency = _MIN_EFFICIENCY

    def bridge_proposals(self, points: Array, rng: np.random.Generator) -> Iterator[Proposal]:
        """The axes are nearly uncorrelated, and so many fitted correlations would be noise."""
        yield WarpedNormal(points.mean(axis=0), np.diag(points.std(axis=0)))
        yield from super().bridge_proposals(points, rng)
