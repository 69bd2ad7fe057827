"""Step methods for ``pm.sample(step=...)``."""

from bayesmodels.sampling.steps import FisherRandomWalk, LaplaceMetropolis

__all__ = ["FisherRandomWalk", "LaplaceMetropolis"]
